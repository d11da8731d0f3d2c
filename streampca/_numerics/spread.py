"""The accumulator: the mean, and the sums of squares or products about it.

Each block is centred on its own, and blocks merge by the update of Chan, Golub and LeVeque (1983),
so one read gives what two passes would.
"""

from dataclasses import dataclass

import numpy as np

from .._protocols import Block
from .._workspace import Workspace
from . import byte_products, sparse_products, tiles
from .centring import buffer_like, origin_of, shifted
from .gaps import Intake, refuse


@dataclass(frozen=True)
class Spread:
    count: int  # of samples with a positive weight
    weight: float
    # The mean is origin + offset, kept apart since their sum would round the offset away.
    origin: np.ndarray  # (d,)
    offset: np.ndarray  # (d,)
    scatter: np.ndarray
    """Σ (x − mean)ᵀ(x − mean): the upper triangle of (d, d), or only its diagonal, (d,)."""

    @staticmethod
    def zero(d: int, *, full: bool) -> "Spread":
        return Spread(0, 0.0, np.zeros(d), np.zeros(d), np.zeros((d, d) if full else d))

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    @property
    def squares(self) -> np.ndarray:
        return np.maximum(self.scatter.diagonal() if self.scatter.ndim == 2 else self.scatter, 0)


def merge(left: Spread, right: Spread) -> Spread:
    """Both as one, in the memory of `left`."""
    np.add(left.scatter, right.scatter, out=left.scatter)
    return _absorb(left, right.count, right.weight, right.origin, right.offset, excess=0)


def _absorb(
    state: Spread, count: int, weight: float, origin: np.ndarray, offset: np.ndarray, excess: float
) -> Spread:
    """Take in samples whose products are already in `state.scatter`.

    Products about `origin`, not about their own mean, are too large by weight · offsetᵀ offset:
    `excess` is then that weight.
    """
    if not weight:
        return state
    if not state.weight:
        state = Spread(0, 0.0, origin.astype(np.float64), offset, state.scatter)
    total = state.weight + weight
    step = (origin - state.origin) + (offset - state.offset)
    vectors = np.stack([step, offset])
    scaled = vectors * np.array([[state.weight * weight / total], [-excess]])
    if state.scatter.ndim == 2:
        tiles.add_outer(state.scatter, scaled, vectors)
    else:
        np.add(state.scatter, (scaled * vectors).sum(axis=0), out=state.scatter)
    offset = state.offset + step * (weight / total)
    return Spread(state.count + count, total, state.origin, offset, state.scatter)


@dataclass(frozen=True)
class Accumulator:
    """The pass that finds a `Spread`."""

    d: int
    intake: Intake
    full: bool
    """Whether to find all products, or only each feature's squares."""

    dtype: type = np.float64
    """Of the multiplication. Blocks are always summed in float64."""

    densify: bool = False
    """Whether sparse blocks are full enough for the dense product to be faster."""

    origin: np.ndarray | None = None
    """The mean, if an earlier pass has found it."""

    def empty(self) -> Spread:
        return Spread.zero(self.d, full=self.full)

    def add(self, state: Spread, start: int, block: Block, workspace: Workspace) -> Spread:
        return self.add_clean(state, start, *self.intake(start, block, workspace), workspace)

    def merge(self, left: Spread, right: Spread) -> Spread:
        return merge(left, right)

    @np.errstate(all="ignore")
    def add_clean(
        self,
        state: Spread,
        start: int,
        block: Block,
        weights: np.ndarray | None,
        workspace: Workspace,
    ) -> Spread:
        count = block.shape[0] if weights is None else int(np.count_nonzero(weights))
        if not count:
            return state
        if self.densify:
            block = block.toarray()
        origin = origin_of(block, weights, self.dtype) if self.origin is None else self.origin
        z = shifted(block, origin, workspace)
        each = np.ones(block.shape[0], z.dtype) if weights is None else weights.astype(z.dtype)
        weight = float(count if weights is None else weights.sum())
        offset = (each @ z).astype(np.float64) / weight
        if not np.isfinite(offset).all():
            refuse(start, block)
        if weights is not None:
            z = _scale_rows(z, np.sqrt(each), workspace)
        _add_products(state.scatter, z, workspace.threads)
        return _absorb(state, count, weight, origin, offset, excess=weight)


def _scale_rows(z: Block, factors: np.ndarray, workspace: Workspace) -> Block:
    if isinstance(z, np.ndarray):
        return np.multiply(z, factors[:, None], out=buffer_like(z, z.dtype, workspace))
    values = z.data * np.repeat(factors, np.diff(z.indptr))
    return type(z)((values, z.indices, z.indptr), shape=z.shape)


def _add_products(scatter: np.ndarray, z: Block, threads: int) -> None:
    dense = isinstance(z, np.ndarray)
    if scatter.ndim == 2:
        (tiles if dense else sparse_products).add_products(scatter, z, threads)
    elif dense:
        scatter += np.einsum("ij,ij->j", z, z)
    else:
        scatter += np.bincount(z.indices, z.data**2, len(scatter))


@dataclass(frozen=True)
class Tally:
    """Sums over 8-bit rows. All are whole numbers, exact in float64 up to 10¹¹ rows."""

    count: int
    sums: np.ndarray  # (d,)
    products: np.ndarray  # (d, d), the upper triangle

    def spread(self, origin: float) -> Spread:
        """Centre the products, in place. Whole steps are exact, and leave at most half a unit."""
        count = max(self.count, 1)
        whole = np.rint(self.sums / count)
        rest = self.sums - count * whole
        tiles.add_outer(self.products, -np.stack([whole, rest]), np.stack([self.sums, whole]))
        tiles.add_outer(self.products, -rest[None] / count, rest[None])
        return Spread(self.count, float(self.count), origin + whole, rest / count, self.products)


@dataclass(frozen=True)
class ByteAccumulator:
    """The pass that finds a `Tally`."""

    d: int

    def empty(self) -> Tally:
        return Tally(0, np.zeros(self.d), np.zeros((self.d, self.d)))

    def add(self, state: Tally, start: int, block: Block, workspace: Workspace) -> Tally:
        byte_products.add_products(state.products, state.sums, block, workspace, workspace.threads)
        return Tally(state.count + len(block), state.sums, state.products)

    def merge(self, left: Tally, right: Tally) -> Tally:
        products = np.add(left.products, right.products, out=left.products)
        return Tally(left.count + right.count, left.sums + right.sums, products)
