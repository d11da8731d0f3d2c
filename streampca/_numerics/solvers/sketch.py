"""The Krylov solver's first pass: each feature's statistics and, from the same read, a good start.

The start comes from power iteration whose basis is renewed within the pass, as in PCAone (Li,
Meisner and Albrechtsen, 2023), so that one read does the work of several. It need only be roughly
right: it is centred and scaled by the statistics so far, and no promise rests on it.
"""

from dataclasses import dataclass

import numpy as np

from ..._blas import matmul
from ..._protocols import Block
from ..._workspace import Workspace
from ..kernels.products import Products
from ..moments import Sums, merge
from ..problem import Problem
from ..scale import Scale, varies


@dataclass(frozen=True)
class Sketch:
    sums: Sums
    image: np.ndarray  # (b, d): the sum of P Zᵀ Z over the blocks, P as it was at each
    probe: np.ndarray  # P (b, d)
    renew_at: int  # the count of samples at which P is next renewed from the image

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """Return starting rows (b, d), with slight noise for directions that the sketch missed."""
        rows = rng.standard_normal(self.image.shape)
        rows *= 0.01 / np.sqrt(rows.shape[1])
        rows += _whitening(self.image, by_size=True) @ self.image
        return rows


@dataclass(frozen=True)
class Sketcher:
    problem: Problem
    width: int
    products: Products

    @property
    def dtype(self) -> np.dtype:
        return self.products.dtype

    def empty(self) -> Sketch:
        shape = self.width, self.problem.d
        probe = np.random.default_rng([self.problem.options.seed, 1]).standard_normal(
            shape, self.dtype
        )
        probe /= np.sqrt(self.problem.d)
        return Sketch(
            Sums.zero(self.problem.d, full=False), np.zeros(shape, self.dtype), probe, self.width
        )

    @np.errstate(all="ignore")
    def add(self, state: Sketch, start: int, block: Block, workspace: Workspace) -> Sketch:
        block, weights = self.problem.weights.weigh(start, block, workspace)
        sums = self.products.add_statistics(state.sums, start, block, weights, workspace)
        if sums.count < 2:
            return Sketch(sums, state.image, state.probe, state.renew_at)
        mean, std = sums.mean * self.problem.options.center, np.sqrt(sums.squares / sums.weight)
        origin, factor = self.products.origin(mean, std), self._factor(sums, std)
        z, probe = (
            self.products.shifted(block, origin, workspace),
            self.products.probe(state.probe, factor),
        )
        scores = z.scores(probe)
        scores -= probe.times(mean - origin)
        if weights is not None:
            scores *= weights[:, None]
        scores -= scores.mean(axis=0) * self.problem.options.center
        z.add_image(state.image, scores, factor)
        del probe
        if sums.count < state.renew_at:
            return Sketch(sums, state.image, state.probe, state.renew_at)
        np.matmul(_whitening(state.image), state.image, out=state.probe)
        return Sketch(sums, state.image, state.probe, sums.count * 5 // 4 + self.width)

    def merge(self, left: Sketch, right: Sketch) -> Sketch:
        """Keep the leading directions of both images, which span nearly the same subspace."""
        both = np.vstack([left.image, right.image])
        leading = np.linalg.eigh(_gram(both))[1][:, -self.width :].astype(self.dtype)
        np.matmul(leading.T, both, out=left.image)
        return Sketch(merge(left.sums, right.sums), left.image, left.probe, left.renew_at)

    def _factor(self, sums: Sums, std: np.ndarray) -> np.ndarray | None:
        """Return the features' scale factors from the statistics so far, or None without scaling.

        When standardising, a feature that has not yet varied gets 0.
        """
        standardize, weights = self.problem.options.standardize, self.problem.feature_weights
        if not standardize and weights is None:
            return None
        factor = Scale.of(sums.mean, std, standardize, weights).factor
        return (factor * varies(sums.mean, std) if standardize else factor).astype(self.dtype)


@np.errstate(all="ignore")
def _gram(rows: np.ndarray) -> np.ndarray:
    """Return the rows' inner products. Rows that have overflowed are useless, and are set to 0."""
    gram = matmul(rows, rows.T).astype(np.float64)
    if not np.isfinite(gram).all():
        rows[:], gram[:] = 0, 0
    return gram


def _whitening(rows: np.ndarray, by_size: bool = False) -> np.ndarray:
    """Return (R Rᵀ)^(−1/2), which turns the rows R into the nearest orthonormal ones (Löwdin).

    With `by_size`, return the matrix that turns R into its singular vectors instead. Rounding then
    does not mix large variances into small ones.
    """
    values, vectors = np.linalg.eigh(_gram(rows))
    floor = np.finfo(rows.dtype).eps * values[-1] + 1e-30
    scaled = vectors / np.sqrt(np.maximum(values, floor))
    return (scaled.T[::-1] if by_size else scaled @ vectors.T).astype(rows.dtype)
