"""Infers a sample's scores from the features that it has, and its gaps from those scores.

In probabilistic PCA (Tipping and Bishop, 1999) a sample is z = t L + e, where the k factors t and
the noise e are standard normal. Given the present features P, t is normal with

    covariance C = (I + L_P L_Pᵀ)⁻¹   and mean   C L_P z_P.

That is least squares where a sample has many values, and I draws it to 0 where it has few.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from .._protocols import FEATURES, SAMPLES, Block, Matrix
from .._step import Step, Stepped
from .._workspace import Workspace
from .missing import replaced, zeroed

_SLICE = 2**18  # values; a slice of that size stays in cache
# These limit how many products of loadings are formed at once.
_TILE, _TILE_PAIRS = 2**16, 256
# Above this order, calling LAPACK for each matrix is quicker than inverting all at once.
_MOST_SWEPT = 20

LEAST_NOISE = 1e-12
"""The least noise variance, relative to the largest variance. With less, rounding would outweigh
the I in the formula for C."""


@dataclass(frozen=True)
class Posterior:
    """The distribution of the factors of r samples, given their present features."""

    centred: np.ndarray  # (r, d) in the data's units, and 0 in the gaps
    present: np.ndarray  # (r, d) 1 where a value is present, and 0 in the gaps
    empty: np.ndarray  # (r,) marks the samples with no feature that takes part
    means: np.ndarray  # (k, r)
    covariances: np.ndarray  # (k, k, r)


@dataclass(frozen=True)
class Factors:
    """A probabilistic PCA model of z = (x − centre) · unit.

    It computes in the type of its loadings.
    """

    centre: np.ndarray  # (d,)
    unit: np.ndarray  # (d,) 1 over the deviation of the noise; 0 for a feature that takes no part
    loadings: np.ndarray  # L (k, d)

    @staticmethod
    def of(
        centre: np.ndarray, factor: np.ndarray, rows: np.ndarray, signal: np.ndarray, noise: float
    ) -> "Factors":
        """Build the model of (x − centre) · factor.

        That data has the variances signal + noise along the orthonormal `rows`.
        """
        loadings = rows * np.sqrt(signal / noise)[:, None]
        loadings[:, factor == 0] = 0
        return Factors(centre, factor / np.sqrt(noise), loadings)

    def posterior(
        self, block: np.ndarray, workspace: Workspace, kept: np.ndarray | None = None
    ) -> Posterior:
        """Infer the factors of some samples. Values that `kept` does not mark count as gaps."""
        (k, d), dtype = self.loadings.shape, self.loadings.dtype
        z = workspace.buffer("centred", block.shape, dtype)
        present = workspace.buffer("present", block.shape, dtype)
        np.subtract(block, self.centre, out=z, casting="same_kind")
        marks = z == z
        if kept is not None:
            marks &= kept
        np.copyto(present, marks)
        zeroed(z, marks, out=z)
        first, second, places = pairs(k)
        packed, projections = np.zeros((len(z), len(first)), dtype), np.zeros((len(z), k), dtype)
        for some, strip in tiles(len(first), d):
            rows = self.loadings[:, strip]
            packed[:, some] += present[:, strip] @ (rows[first[some]] * rows[second[some]]).T
        for some, strip in tiles(k, d):
            projections[:, some] += z[:, strip] @ (self.loadings[some, strip] * self.unit[strip]).T
        packed = np.ascontiguousarray(packed.T)
        packed[places.diagonal()] += 1
        covariances = inverted(packed[places])
        means = np.einsum("abr,br->ar", covariances, np.ascontiguousarray(projections.T))
        return Posterior(z, present, present @ self.unit == 0, means, covariances)


def slice_rows(k: int, d: int) -> int:
    """Return how many samples to take at a time.

    Each slice forms the products of the loadings anew, so it must be long enough to repay that.
    """
    return max(_SLICE // max(d, k * k), min(128, 16 * _SLICE // k**2), 1)


def footprint(k: int, d: int, itemsize: int) -> tuple[int, int]:
    """Return the bytes that `posterior` takes: for each sample, and a fixed amount."""
    per_row = d * (2 * itemsize + 1) + 3 * (k + 2) ** 2 * itemsize
    return per_row, 3 * min(_TILE, (k + 2) ** 2 * d) * itemsize + 4 * 8 * k * k


def seconds(k: int, d: int) -> float:
    """Return roughly how long `posterior` takes for one sample on one core."""
    return d * (1.5e-9 + k * (k + 3) / 4e10) + k**3 / 2e9


@cache
def pairs(k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the indices that pack a symmetric (k, k) matrix into its lower triangle.

    They are the row and the column of each packed entry, and a (k, k) array that gives each entry's
    position in the packed form.
    """
    first, second = np.tril_indices(k)
    places = np.empty((k, k), np.intp)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


def tiles(count: int, d: int) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and columns of each tile of a (count, d) matrix."""
    height = min(count, _TILE_PAIRS)
    width = _TILE // height
    for left in range(0, d, width):
        for top in range(0, count, height):
            yield slice(top, top + height), slice(left, left + width)


def inverted(matrices: np.ndarray) -> np.ndarray:
    """Invert r positive definite matrices, given as (k, k, r). The input may be overwritten.

    Small ones go through Gauss–Jordan elimination all at once. They need no pivoting.
    """
    if len(matrices) > _MOST_SWEPT:
        return np.linalg.inv(matrices.T).T
    update = np.empty_like(matrices)
    for at in range(len(matrices)):
        column = matrices[:, at].copy()
        matrices[:, at] = 0
        matrices[at, at] = 1
        matrices[at] /= column[at]
        column[at] = 0
        matrices -= np.multiply(column[:, None], matrices[at], out=update)
    return matrices


@dataclass(frozen=True, eq=False)
class Infer(Step):
    """Replaces NaN by what the sample's other features predict. An empty sample stays NaN."""

    factors: Factors

    @property
    def keeps_zeros(self) -> bool:
        return False  # zeros do stay zero, but the step needs dense blocks

    @property
    def whole_samples(self) -> bool:
        return True

    def view(self, matrix: Matrix) -> Matrix:
        return _Inferred(matrix, self)

    def dtype(self, given: np.dtype) -> np.dtype:
        return np.dtype(np.float64)

    def per_value(self, given: np.dtype) -> int:
        return 8 + 1  # the result, and the marks of NaN

    @np.errstate(all="ignore")  # infinity is refused by whatever multiplies the result
    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        if not (marks := np.isnan(block)).any():
            return block
        factors, height = self.factors, slice_rows(*self.factors.loadings.shape)
        result, takes_part = workspace.buffer("filled", block.shape, np.float64), factors.unit > 0
        np.copyto(result, block)
        np.copyto(result, factors.centre, where=marks & ~takes_part)
        gappy = np.flatnonzero(np.logical_and(marks, takes_part, out=marks).any(axis=FEATURES))
        for start in range(0, len(gappy), height):
            values = result[rows := gappy[start : start + height]]
            found = factors.posterior(values, workspace)
            fills = np.matmul(found.means.T, factors.loadings, out=found.centred)
            fills /= np.where(takes_part, factors.unit, 1)
            fills += factors.centre
            fills[found.empty] = np.nan
            result[rows] = replaced(values, marks[rows], fills)
        return result


class _Inferred(Stepped):
    """A matrix filled by `Infer`. Its footprint adds work space for one slice of a block."""

    def __init__(self, matrix: Matrix, step: Infer) -> None:
        super().__init__(matrix, step)
        self.size = step.factors.loadings.shape
        self.resident += step.factors.loadings.nbytes
        self.decoding += seconds(*self.size)  # as if every sample had gaps

    def footprint(self, axis: int, length: int) -> int:
        k, d = self.size
        per_row, fixed = footprint(k, d, 8)
        per_row += d * (2 * 8 + 1)  # a slice before and after it is filled, and its marks
        rows = min(length, slice_rows(k, d), self.shape[SAMPLES])
        return super().footprint(axis, length) + fixed + rows * per_row
