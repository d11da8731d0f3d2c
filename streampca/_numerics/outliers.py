"""How far each sample lies from a model: within its subspace (T²), and off it (Q)."""

from dataclasses import dataclass

import numpy as np

from .._protocols import Block, Demand
from .._workspace import Workspace
from .centring import buffer_like, shifted
from .gaps import Gaps, refuse

_SLICE = 2**19  # values in a slice of a block
_PIECE = 2**15  # values in the residuals that are formed at once

# A difference of squares this far below its terms still has some eleven digits.
_CANCELLED = 1e-4


@dataclass(frozen=True)
class Distances:
    """From a block to its (T², Q), in float64. A dropped sample gives NaN.

    The sample that was decomposed is z + offset, where z = (x − origin) · factor stays sparse if
    x is. With its scores t, T² = Σ t² / variance and Q = |z + offset − t basisᵀ|².
    """

    origin: np.ndarray  # (d,)
    factor: np.ndarray  # (d,) 0 for a feature that takes no part
    offset: np.ndarray  # (d,)
    basis: np.ndarray  # (d, k)
    variances: np.ndarray  # (k,) all positive
    gaps: Gaps
    bias: np.ndarray  # (k,) offset @ basis
    overlap: np.ndarray  # (k, k) basisᵀ basis − 2 I, which is −I only to the solver's precision

    @staticmethod
    def of(
        origin: np.ndarray,
        centre: np.ndarray,
        factor: np.ndarray,
        components: np.ndarray,
        variances: np.ndarray,
        gaps: Gaps,
    ) -> "Distances":
        offset, basis = (origin - centre) * factor, np.ascontiguousarray(components.T)
        overlap = components @ basis
        overlap[np.diag_indices(len(overlap))] -= 2
        return Distances(origin, factor, offset, basis, variances, gaps, offset @ basis, overlap)

    @np.errstate(all="ignore")
    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        block, keep = self.gaps.mend(start, block)
        z = shifted(block, self.origin, workspace)
        if isinstance(z, np.ndarray):
            z = np.multiply(z, self.factor, out=buffer_like(z, z.dtype, workspace))
            size = np.einsum("ij,ij->i", z, z)
        else:
            z = type(z)((z.data * self.factor[z.indices], z.indices, z.indptr), shape=z.shape)
            size = z.power(2).sum(axis=1)
        if not np.isfinite(size).all():
            refuse(start, block)
        scores = z @ self.basis + self.bias
        result = np.column_stack([scores**2 @ (1 / self.variances), self._q(z, size, scores)])
        if keep is not None:
            result[~keep] = np.nan
        return result

    def _q(self, z: Block, size: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """By expanding the square, which needs no dense residual, unless that loses the digits."""
        if len(self.variances) == np.count_nonzero(self.factor):  # no direction is left
            return np.zeros(len(size))
        size = size + self.offset @ self.offset
        q = size + 2 * (z @ self.offset) + np.einsum("ij,ij->i", scores @ self.overlap, scores)
        close, step = np.flatnonzero(q <= _CANCELLED * size), max(_PIECE // z.shape[1], 1)
        for at in range(0, len(close), step):
            rows = close[at : at + step]
            residual = z[rows] if isinstance(z, np.ndarray) else z[rows].toarray()
            residual += self.offset
            residual -= scores[rows] @ self.basis.T
            q[rows] = np.einsum("ij,ij->i", residual, residual)
        return q


def demand(values: int, d: int, k: int, mends: bool) -> Demand:
    """For rows that store so many `values`."""
    return Demand(
        rows=max(64, _SLICE // max(values, k)),
        per_row=values * (8 + 24 * mends) + 24 * k + 96,
        state=24 * max(_PIECE, d),
        constants=8 * ((k + 8) * d + k * k),
    )
