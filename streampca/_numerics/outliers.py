"""Measures how far each sample lies from a model: within its subspace (T²), and off it (Q)."""

from dataclasses import dataclass

import numpy as np

from .._protocols import Block, Demand
from .._workspace import Workspace
from .blocks import dense, shifted
from .missing import dropped
from .scale import Scale

_SLICE = 2**19  # values in a slice of a block
_PIECE = 2**15  # values in the residuals that are formed at once

# A difference of squares this far below its terms still has some eleven digits.
_CANCELLED = 1e-4


@dataclass(frozen=True)
class Distances:
    """Maps each sample of a block to its (T², Q), in float64. A dropped sample gives NaN.

    The sample that was decomposed is z + offset, where z = scale(x − origin) stays sparse if
    x is. With its scores t, T² = Σ t² / variance and Q = |z + offset − t basisᵀ|².
    """

    origin: np.ndarray  # (d,)
    scale: Scale  # its factor is 0 for a feature that takes no part
    offset: np.ndarray  # (d,)
    basis: np.ndarray  # (d, k)
    variances: np.ndarray  # (k,) all positive
    drops: bool
    bias: np.ndarray  # (k,) offset @ basis
    overlap: np.ndarray  # (k, k) basisᵀ basis − 2 I, which is −I only to the solver's precision

    @staticmethod
    def of(
        origin: np.ndarray,
        centre: np.ndarray,
        scale: Scale,
        components: np.ndarray,
        variances: np.ndarray,
        drops: bool,
    ) -> "Distances":
        offset, basis = (origin - centre) * scale.factor, np.ascontiguousarray(components.T)
        overlap = components @ basis
        overlap[np.diag_indices(len(overlap))] -= 2
        return Distances(origin, scale, offset, basis, variances, drops, offset @ basis, overlap)

    @np.errstate(all="ignore")
    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        place = slice(start, start + block.shape[0]), slice(0, block.shape[1])
        z = self.scale.apply(shifted(block, self.origin, workspace), *place, workspace)
        size = np.einsum("ij,ij->i", z, z) if isinstance(z, np.ndarray) else z.power(2).sum(axis=1)
        skipped = dropped(start, block, size, self.drops)
        scores = z @ self.basis + self.bias
        result = np.column_stack([scores**2 @ (1 / self.variances), self._q(z, size, scores)])
        result[skipped] = np.nan
        return result

    def _q(self, z: Block, size: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return Q by expanding the square, which needs no dense residual.

        The residual is formed only for samples where the expansion cancels too many digits.
        """
        if len(self.variances) == np.count_nonzero(self.scale.factor):  # no direction is left
            return np.zeros(len(size))
        size = size + self.offset @ self.offset
        q = size + 2 * (z @ self.offset) + np.einsum("ij,ij->i", scores @ self.overlap, scores)
        close, step = np.flatnonzero(q <= _CANCELLED * size), max(_PIECE // z.shape[1], 1)
        for at in range(0, len(close), step):
            rows = close[at : at + step]
            residual = dense(z[rows])
            residual += self.offset
            residual -= scores[rows] @ self.basis.T
            q[rows] = np.einsum("ij,ij->i", residual, residual)
        return q


def demand(values: int, d: int, k: int) -> Demand:
    """Return what a pass of `Distances` needs, if each row stores `values` numbers."""
    return Demand(
        rows=max(64, _SLICE // max(values, k)),
        # The centred values and their marks; the scores and two terms of them; a dozen sums.
        per_row=values * (8 + 1) + 3 * 8 * k + 12 * 8,
        state=3 * 8 * max(_PIECE, d),  # a piece of residuals, and its two terms
        constants=8 * ((k + 8) * d + k * k),  # the basis, eight vectors and the overlap
        seconds=(values + k) * k / 2e10,
    )
