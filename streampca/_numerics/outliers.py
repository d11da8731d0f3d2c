"""Measures how far each sample lies from a model: within its subspace (T²), and off it (Q)."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._blas import matmul
from .._protocols import Block, Demand
from .._workspace import Workspace
from . import infer
from .blocks import dense, shifted
from .fill import Fill
from .infer import Infer
from .missing import dropped
from .scale import Scale

_SLICE = 2**19  # values in a slice of a block
_PIECE = 2**15  # values in the residuals that are formed at once

# A difference of squares this far below its terms still has some eleven digits.
_CANCELLED = 1e-4
_ROUNDS = 12  # of the iteration for the degrees of freedom of a sample with gaps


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
    # (k, k) basisᵀ basis − 2 I, which is −I only to the solver's precision. None takes it to be so.
    overlap: np.ndarray | None

    @staticmethod
    def of(
        origin: np.ndarray,
        centre: np.ndarray,
        scale: Scale,
        components: np.ndarray,
        variances: np.ndarray,
        drops: bool,
        brief: bool = False,
    ) -> "Distances":
        """Build the map. A `brief` one is for a few samples: it is quick to build, but rougher."""
        offset, basis, overlap = (origin - centre) * scale.factor, components.T, None
        if not brief:
            basis = np.ascontiguousarray(basis)
            overlap = matmul(components, basis)
            overlap[np.diag_indices(len(overlap))] -= 2
        return Distances(origin, scale, offset, basis, variances, drops, offset @ basis, overlap)

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        return self.paired(*self.scores_and_q(start, block, workspace))

    @np.errstate(all="ignore")
    def paired(self, scores: np.ndarray, q: np.ndarray) -> np.ndarray:
        """Return T² and Q as the two columns of an array."""
        return np.column_stack([np.where(np.isnan(q), q, scores**2 @ (1 / self.variances)), q])

    @np.errstate(all="ignore")
    def scores_and_q(
        self, start: int, block: Block, workspace: Workspace
    ) -> tuple[np.ndarray, np.ndarray]:
        place = slice(start, start + block.shape[0]), slice(0, block.shape[1])
        z = self.scale.apply(shifted(block, self.origin, workspace), *place, workspace)
        size = np.einsum("ij,ij->i", z, z) if isinstance(z, np.ndarray) else z.power(2).sum(axis=1)
        skipped = dropped(start, block, size, self.drops)
        scores = z @ self.basis + self.bias
        q = self._q(z, size, scores)
        q[skipped] = np.nan
        return scores, q

    def _q(self, z: Block, size: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return Q by expanding the square, which needs no dense residual.

        The residual is formed only for samples where the expansion cancels too many digits.
        """
        if len(self.variances) == np.count_nonzero(self.scale.factor):  # no direction is left
            return np.zeros(len(size))
        size = size + self.offset @ self.offset
        taken = -scores if self.overlap is None else scores @ self.overlap
        q = size + 2 * (z @ self.offset) + np.einsum("ij,ij->i", taken, scores)
        close, step = np.flatnonzero(q <= _CANCELLED * size), max(_PIECE // z.shape[1], 1)
        for at in range(0, len(close), step):
            rows = close[at : at + step]
            residual = dense(z[rows])
            residual += self.offset
            residual -= scores[rows] @ self.basis.T
            q[rows] = np.einsum("ij,ij->i", residual, residual)
        return q


class Measured(NamedTuple):
    """What the r samples of a block show, each by the values that it has."""

    scores: np.ndarray  # (r, k)
    q: np.ndarray  # (r,) scaled up to stand for all the features; NaN for a dropped sample
    share: np.ndarray  # (r,) the share of a whole sample's Q that the present features hold
    blur: np.ndarray  # (r,) the relative variance that the gaps add to the cube root of `q`


@dataclass(frozen=True)
class Gaps:
    """Measures a sample that has gaps by the features that it has.

    The gaps are inferred, so they add nothing to Q. Filled with means, they would swamp it.
    """

    fill: Infer
    residuals: np.ndarray  # (d,) each feature's share of Q; 0 for one that takes no part
    signals: np.ndarray  # (k,) each component's variance beyond the noise, relative to the noise

    def share_and_blur(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return those fields of `Measured`, for samples whose present features are marked."""
        whole, most = self._moments(self.residuals[None] > 0)
        part, freedom = self._moments(present & (self.residuals > 0))
        # The cube root of χ²(f) / f has the variance 2 / 9f (Wilson and Hilferty, 1931).
        return part / whole, np.maximum(2 / 9 * (1 / freedom - 1 / most), 0)

    def _moments(self, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the degrees of freedom of Q over the present features.

        Of a sample's p values, a strong component uses up one and a weak one less. The f d that are
        free solve f d = p − Σ s f / (1 + s f), where s are the signals. Of those, Σ f / (1 + s f)
        still lie along the components.
        """
        s, d = self.signals, np.count_nonzero(self.residuals)
        p = np.count_nonzero(present, axis=1)
        f = np.maximum(p - len(s), 0.5) / d
        for _ in range(_ROUNDS):
            f = p / (d + (1 / (1 + np.outer(f, s))) @ s)
        spare = f * np.maximum(d - (1 / (1 + np.outer(f, s))).sum(axis=1), 0.5) / p
        total, squares = (present @ self.residuals**power for power in (1, 2))
        return total * spare, total**2 / squares * spare


@np.errstate(all="ignore")  # a sample with no values gives NaN
def measure(
    distances: Distances, gaps: Gaps | None, start: int, block: Block, workspace: Workspace
) -> Measured:
    """Measure a block. With `gaps`, the samples that `distances` drops are measured as well."""
    scores, q = distances.scores_and_q(start, block, workspace)
    share, blur = np.ones(len(q)), np.zeros(len(q))
    if gaps and len(rows := np.flatnonzero(np.isnan(q))):
        values = dense(block[rows])
        share[rows], blur[rows] = gaps.share_and_blur(~np.isnan(values))
        filled = gaps.fill.apply(values, slice(None), slice(None), workspace.part("gaps"))
        scores[rows], q[rows] = distances.scores_and_q(start, filled, workspace)
        q /= share
    return Measured(scores, q, share, blur)


@dataclass(frozen=True)
class DistancesWithGaps:
    """Maps each sample to its (T², Q), so that one limit of Q serves whatever its gaps are.

    Q from fewer features is less sure, and would exceed the limit more often. So its cube root,
    which is nearly normal, is drawn towards the median until it varies as much as it usually does.
    """

    distances: Distances
    gaps: Gaps
    median: float  # of the cube root of Q
    variance: float  # of the cube root of Q, relative to its median
    usual_blur: float  # the part of that variance which came from gaps in the fitted samples
    means: Fill | None  # fills the gaps for T², if the model's scores are found in that way

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        found = measure(self.distances, self.gaps, start, block, workspace)
        rows = np.flatnonzero((found.blur > self.usual_blur) & (found.q > 0))
        kept = np.sqrt(self.variance / (self.variance + found.blur[rows] - self.usual_blur))
        found.q[rows] = (self.median + kept * (np.cbrt(found.q[rows]) - self.median)) ** 3
        scores = found.scores
        if self.means and (found.share < 1).any():
            filled = self.means.apply(block, slice(None), slice(None), workspace)
            scores = self.distances.scores_and_q(start, filled, workspace)[0]
        return self.distances.paired(scores, found.q)


def with_gaps(plain: Demand, d: int, k: int) -> Demand:
    """Return the demand of `Distances` plus what `Gaps` needs if every sample has some."""
    per_row, fixed = infer.footprint(k, d, 8)
    return replace(
        plain,
        rows=min(plain.rows, infer.slice_rows(k, d)),
        # Dense copies of a sample: as read, twice while it is filled, filled, and centred.
        per_row=plain.per_row + per_row + d * (5 * 8 + 2) + 4 * 8 * k,
        state=plain.state + fixed,
        constants=plain.constants + 8 * (k + 4) * d,
        seconds=2 * plain.seconds + infer.seconds(k, d),
    )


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
