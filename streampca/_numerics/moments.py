"""Moments: the count, the mean, and the sums of squares or products about it.

Each block is centred on its own, and blocks merge by the update of Chan, Golub and LeVeque (1983),
so one read gives what two passes would.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from .._protocols import Block, Demand
from .._workspace import Workspace
from . import sweeps, tiles
from .blocks import SPARSE_SHIFT, buffer_like, by_sample, origin_of, scaled, shifted
from .missing import refuse
from .weights import SampleWeights

VECTORS = 20
"""How many float64 vectors of d entries the sums and their update hold at once, at most."""

_SLICE = 2**18  # values; a slice of that size stays in cache


@dataclass(frozen=True)
class Sums:
    count: int  # the number of samples with a positive weight
    weight: float
    # The mean is origin + offset, kept apart since their sum would round the offset away.
    origin: np.ndarray  # (d,)
    offset: np.ndarray  # (d,)
    scatter: np.ndarray
    """Σ (x − mean)ᵀ(x − mean): the upper triangle of (d, d), or only its diagonal, (d,)."""

    @staticmethod
    def zero(d: int, *, full: bool) -> "Sums":
        return Sums(0, 0.0, np.zeros(d), np.zeros(d), np.zeros((d, d) if full else d))

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def squares(self) -> np.ndarray:
        return np.maximum(self.scatter.diagonal() if self.scatter.ndim == 2 else self.scatter, 0)

    def copy(self) -> "Sums":
        return replace(self, scatter=self.scatter.copy())

    def reordered(self, order: np.ndarray) -> "Sums":
        tiles.mirror(self.scatter)
        scatter = self.scatter[np.ix_(order, order)]
        return Sums(self.count, self.weight, self.origin[order], self.offset[order], scatter)

    def reflected(self, mask: np.ndarray, total: float) -> "Sums":
        """Return the sums of data in which each x of the masked features is `total` − x."""
        signs = np.where(mask, -1.0, 1.0)
        scatter = self.scatter * signs
        scatter *= signs[:, None]
        origin = total * mask + signs * self.origin
        return Sums(self.count, self.weight, origin, signs * self.offset, scatter)


def merge(left: Sums, right: Sums) -> Sums:
    """Return the sums of both sets of samples, reusing the memory of `left`."""
    np.add(left.scatter, right.scatter, out=left.scatter)
    return _absorb(left, right.count, right.weight, right.origin, right.offset, excess=0)


def _absorb(
    state: Sums, count: int, weight: float, origin: np.ndarray, offset: np.ndarray, excess: float
) -> Sums:
    """Update the count, the mean and the scatter for samples whose products are already added.

    Products about `origin`, not about their own mean, are too large by weight · offsetᵀ offset:
    `excess` is then that weight.
    """
    if not weight:
        return state
    if not state.weight:
        state = Sums(0, 0.0, origin.astype(np.float64), offset, state.scatter)
    total = state.weight + weight
    step = (origin - state.origin) + (offset - state.offset)
    vectors = np.stack([step, offset])
    weighted = vectors * np.array([[state.weight * weight / total], [-excess]])
    if state.scatter.ndim == 2:
        tiles.add_outer(state.scatter, weighted, vectors)
    else:
        np.add(state.scatter, (weighted * vectors).sum(axis=0), out=state.scatter)
    offset = state.offset + step * (weight / total)
    return Sums(state.count + count, total, state.origin, offset, state.scatter)


@dataclass(frozen=True)
class Shifted:
    """A block that has been moved to an origin, and is ready to be multiplied."""

    z: Block  # x − origin, times the square root of each sample's weight
    count: int
    weight: float
    origin: np.ndarray  # (d,)
    offset: np.ndarray  # (d,) the mean of x − origin
    summed_squares: np.ndarray | None  # (d,) Σ z², or None if it has not been summed yet

    @staticmethod
    @np.errstate(all="ignore")
    def of(
        start: int,
        block: Block,
        weights: np.ndarray | None,
        workspace: Workspace,
        dtype: DTypeLike = np.float64,
        origin: np.ndarray | None = None,
    ) -> "Shifted | None":
        """Move a block to an origin in `dtype`, or return None if no sample has any weight.

        By default the origin is near the block's own mean.
        """
        count = block.shape[0] if weights is None else int(np.count_nonzero(weights))
        if not count:
            return None
        weight = float(count if weights is None else weights.sum())
        origin = origin_of(block, weights, dtype) if origin is None else origin
        # At an origin of 0, as in the Gram solver, `shifted` may return the block without a copy.
        if weights is None and isinstance(block, np.ndarray) and origin.any():
            z = buffer_like(block, origin.dtype, workspace)
            total, squares = sweeps.shift_and_sum(block, origin, z)
        else:
            z = shifted(block, origin, workspace)
            each = np.ones(count, z.dtype) if weights is None else weights.astype(z.dtype)
            total, squares = sweeps.weighted_sum(each, z), None
            if weights is not None:
                z = scaled(z, by_sample(z, np.sqrt(each)), workspace)
        if not np.isfinite(total).all():
            refuse(start, block)
        return Shifted(z, count, weight, origin, total / weight, squares)

    def squares(self) -> np.ndarray:
        """Return each feature's Σ z²."""
        if self.summed_squares is not None:
            return self.summed_squares
        if isinstance(self.z, np.ndarray):
            return sweeps.sum_of_squares(self.z)
        return np.bincount(self.z.indices, self.z.data**2, self.z.shape[1])

    def counted_in(self, state: Sums) -> Sums:
        """Return the sums with this block's count and mean added.

        The caller must first add the block's products zᵀz, or their diagonal, to `state.scatter`.
        """
        return _absorb(state, self.count, self.weight, self.origin, self.offset, self.weight)


@np.errstate(all="ignore")
def add_block(
    state: Sums,
    start: int,
    block: Block,
    weights: np.ndarray | None,
    workspace: Workspace,
    origin: np.ndarray | None = None,
) -> Sums:
    """Add a block to the sums in float64, whether they hold all products or only the squares."""
    if not (moved := Shifted.of(start, block, weights, workspace, origin=origin)):
        return state
    if state.scatter.ndim == 2:
        tiles.add_products(state.scatter, moved.z, workspace.threads)
    else:
        np.add(state.scatter, moved.squares(), out=state.scatter)
    return moved.counted_in(state)


@dataclass(frozen=True)
class Statistics:
    """The pass that finds each feature's mean and squares, in memory that grows only with d."""

    d: int
    weights: SampleWeights

    def demand(self, values: int, sparse: bool) -> Demand:
        """Return what the pass needs, if each row stores `values` numbers."""
        per_row = values * (SPARSE_SHIFT if sparse else 8) + self.weights.per_row(values)
        return Demand(max(64, _SLICE // values), per_row, state=8 * VECTORS * self.d)

    def empty(self) -> Sums:
        return Sums.zero(self.d, full=False)

    def add(self, state: Sums, start: int, block: Block, workspace: Workspace) -> Sums:
        block, weights = self.weights.weigh(start, block, workspace)
        return add_block(state, start, block, weights, workspace)

    def merge(self, left: Sums, right: Sums) -> Sums:
        return merge(left, right)
