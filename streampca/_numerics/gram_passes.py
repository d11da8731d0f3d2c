"""The Gram solver's passes, which run over blocks of features.

A block holds every sample, so it has all that is needed to mend, centre and scale it.
"""

from dataclasses import dataclass

import numpy as np

from .._protocols import Block
from .._workspace import Workspace
from . import tiles
from .centring import buffer_like
from .gaps import NotFinite, presence, refuse
from .problem import Features
from .spread import Spread

STATISTICS = 3  # mean, squares and absence, which come back beside the components


@dataclass(frozen=True)
class Columns:
    """Turns a block of features into columns of Z, and finds their statistics."""

    center: bool
    standardize: bool
    missing: str
    weights: np.ndarray | None  # (n,)
    feature_weights: np.ndarray | None  # (d,)

    @np.errstate(all="ignore")
    def __call__(
        self, start: int, block: Block, workspace: Workspace
    ) -> tuple[np.ndarray, np.ndarray]:
        """Z (n, c), and the statistics (3, c)."""
        x, absent = self._mended(
            start, (block if isinstance(block, np.ndarray) else block.toarray()).T
        )
        weights = np.ones(len(x)) if self.weights is None else self.weights
        weight = weights.sum()
        z = buffer_like(x, np.float64, workspace)
        np.copyto(z, x)
        mean = weights @ z / weight
        z -= mean
        if x.dtype.itemsize > 1:  # a second round takes out the rounding of a large mean
            offset = weights @ z / weight
            z -= offset
            mean += offset
        if self.weights is not None:
            z *= np.sqrt(weights)[:, None]
        squares = np.einsum("ij,ij->j", z, z)
        spread = Spread(int(np.count_nonzero(weights)), weight, mean, 0 * mean, squares)
        given = self.feature_weights
        here = Features.of(
            spread, self.standardize, given if given is None else given[start : start + len(mean)]
        )
        z[:, ~here.varying] = 0
        if not self.center:
            z += mean if self.weights is None else np.outer(np.sqrt(weights), mean)
        if (here.factor != 1).any():
            z *= here.factor
        return z, np.stack([mean, squares, absent])

    def _mended(self, start: int, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if x.dtype.kind != "f" or np.isfinite(x.sum(dtype=np.float64)):
            return x, np.zeros(x.shape[1], bool)
        try:
            gaps = presence(0, x, self.weights).gaps(self.missing)
            if gaps.idle:
                refuse(0, x)
            x, _ = gaps.mend(0, x)
        except NotFinite as error:
            raise NotFinite(error.sample, start + error.feature, error.value) from None
        return x, np.zeros(x.shape[1], bool) if gaps.absent is None else gaps.absent


@dataclass(frozen=True)
class _Gram:
    matrix: np.ndarray  # (n, n), the upper triangle


@dataclass(frozen=True)
class Products:
    """The pass that sums Z Zᵀ."""

    n: int
    columns: Columns
    dtype: np.dtype

    def empty(self) -> _Gram:
        return _Gram(np.zeros((self.n, self.n)))

    def add(self, state: _Gram, start: int, block: Block, workspace: Workspace) -> _Gram:
        z, _ = self.columns(start, block, workspace)
        tiles.add_products(state.matrix, z.T.astype(self.dtype, copy=False), workspace.threads)
        return state

    def merge(self, left: _Gram, right: _Gram) -> _Gram:
        return _Gram(np.add(left.matrix, right.matrix, out=left.matrix))


@dataclass(frozen=True)
class _Marked:
    samples: np.ndarray  # (n,) bool


@dataclass(frozen=True)
class Incomplete:
    """The pass that marks the samples with a gap in a feature that others have."""

    n: int
    weights: np.ndarray | None

    def empty(self) -> _Marked:
        return _Marked(np.zeros(self.n, bool))

    def add(self, state: _Marked, start: int, block: Block, workspace: Workspace) -> _Marked:
        gaps = np.isnan(block if isinstance(block, np.ndarray) else block.toarray())
        absent = (gaps if self.weights is None else gaps[:, self.weights > 0]).all(axis=1)
        return _Marked(state.samples | gaps[~absent].any(axis=0))

    def merge(self, left: _Marked, right: _Marked) -> _Marked:
        return _Marked(left.samples | right.samples)


@dataclass(frozen=True)
class Components:
    """From a block of features to their entries in Uᵀ Z, followed by their statistics."""

    columns: Columns
    left: np.ndarray  # (k, n)

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        z, statistics = self.columns(start, block, workspace)
        return np.vstack([self.left @ z, statistics]).T


@dataclass(frozen=True)
class Table:
    """A sink that stores each feature as a column, so that the components need no copy."""

    rows: np.ndarray
    alignment: int = 1
    portable: bool = False

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        self.rows[:, start : start + len(block)] = block.T
