"""Scores from the features that a sample has, and its gaps from those scores.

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
_TILE, _TILE_PAIRS = 2**16, 256  # products of loadings that are formed at once
_MOST_SWEPT = 20  # the order above which LAPACK, called for each matrix, is the quicker

LEAST_NOISE = 1e-12
"""Relative to the largest variance. With less, rounding would outweigh I."""


@dataclass(frozen=True)
class Posterior:
    """Of the factors of r samples, which lie along the last axis."""

    centred: np.ndarray  # (r, d) in the data's units, and 0 in the gaps
    present: np.ndarray  # (r, d) 1 or 0
    empty: np.ndarray  # (r,) marks the samples with no feature that takes part
    means: np.ndarray  # (k, r)
    covariances: np.ndarray  # (k, k, r)


@dataclass(frozen=True)
class Factors:
    """A model of z = (x − centre) · unit. It computes in the type of its loadings."""

    centre: np.ndarray  # (d,)
    unit: np.ndarray  # (d,) 1 over the deviation of the noise; 0 for a feature that takes no part
    loadings: np.ndarray  # L (k, d)

    @staticmethod
    def of(
        centre: np.ndarray, factor: np.ndarray, rows: np.ndarray, signal: np.ndarray, noise: float
    ) -> "Factors":
        """For (x − centre) · factor, with the variances signal + noise along orthonormal rows."""
        loadings = rows * np.sqrt(signal / noise)[:, None]
        loadings[:, factor == 0] = 0
        return Factors(centre, factor / np.sqrt(noise), loadings)

    def posterior(self, block: np.ndarray, workspace: Workspace) -> Posterior:
        (k, d), dtype = self.loadings.shape, self.loadings.dtype
        z = workspace.buffer("centred", block.shape, dtype)
        present = workspace.buffer("present", block.shape, dtype)
        np.subtract(block, self.centre, out=z, casting="same_kind")
        np.copyto(present, marks := z == z)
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
    """Enough samples to pay for the products of the loadings, which each slice forms anew."""
    return max(_SLICE // max(d, k * k), min(128, 16 * _SLICE // k**2), 1)


def footprint(k: int, d: int, itemsize: int) -> tuple[int, int]:
    """The bytes that `posterior` takes for each sample, and however few those are."""
    per_row = d * (2 * itemsize + 1) + 3 * (k + 2) ** 2 * itemsize
    return per_row, 3 * min(_TILE, (k + 2) ** 2 * d) * itemsize + 4 * 8 * k * k


def seconds(k: int, d: int) -> float:
    """Roughly, what `posterior` takes for one sample on one core."""
    return d * (1.5e-9 + k * (k + 3) / 4e10) + k**3 / 2e9


@cache
def pairs(k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row and column of each entry of a triangle; and (k, k), the place of each entry there."""
    first, second = np.tril_indices(k)
    places = np.empty((k, k), np.intp)
    places[first, second] = places[second, first] = np.arange(len(first))
    return first, second, places


def tiles(count: int, d: int) -> Iterator[tuple[slice, slice]]:
    """Parts of a (count, d) matrix."""
    height = min(count, _TILE_PAIRS)
    width = _TILE // height
    for left in range(0, d, width):
        for top in range(0, count, height):
            yield slice(top, top + height), slice(left, left + width)


def inverted(matrices: np.ndarray) -> np.ndarray:
    """Of positive definite matrices (k, k, r), which are overwritten.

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
        return False  # it does, but works on dense blocks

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
    """Its step also takes work space for one slice, however long a block is."""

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
