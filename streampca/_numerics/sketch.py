"""The Krylov solver's first pass: each feature's statistics and, from the same read, a good start.

The start comes from power iteration whose basis is renewed within the pass, as in PCAone (Li,
Meisner and Albrechtsen, 2023), so that one read does the work of several. It need only be roughly
right: it is centred and scaled by the statistics so far, and no promise rests on it.
"""

from dataclasses import dataclass

import numpy as np

from .._protocols import Block
from .._workspace import Workspace
from .centring import origin_for, shifted
from .gaps import Intake
from .problem import EPS, Options
from .spread import Accumulator, Spread, merge


@dataclass(frozen=True)
class Sketch:
    spread: Spread
    image: np.ndarray  # (b, d): the sum of P Zᵀ Z over the blocks, P as it was at each
    probe: np.ndarray  # P (b, d)
    renew_at: int  # the count of samples at which P next follows the image

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """Rows (b, d), with a trace of every direction that the sketch may have missed."""
        rows = rng.standard_normal(self.image.shape)
        rows *= 0.01 / np.sqrt(rows.shape[1])
        rows += _whitening(self.image) @ self.image
        return rows


@dataclass(frozen=True)
class Sketcher:
    d: int
    width: int
    intake: Intake
    options: Options
    feature_weights: np.ndarray | None
    dtype: np.dtype

    def empty(self) -> Sketch:
        shape = self.width, self.d
        probe = np.random.default_rng([self.options.seed, 1]).standard_normal(shape, self.dtype)
        probe /= np.sqrt(self.d)
        return Sketch(
            Spread.zero(self.d, full=False), np.zeros(shape, self.dtype), probe, self.width
        )

    @np.errstate(all="ignore")
    def add(self, state: Sketch, start: int, block: Block, workspace: Workspace) -> Sketch:
        block, weights = self.intake(start, block, workspace)
        survey = Accumulator(self.d, self.intake, full=False)
        spread = survey.add_clean(state.spread, start, block, weights, workspace)
        if spread.count < 2:
            return Sketch(spread, state.image, state.probe, state.renew_at)
        mean, std = spread.mean * self.options.center, np.sqrt(spread.squares / spread.weight)
        origin = origin_for(mean, std, self.dtype)
        z, probe, factor = shifted(block, origin, workspace), state.probe, self._factor(spread, std)
        if factor is not None:
            probe = probe * factor
        rest = (mean - origin).astype(self.dtype)
        scores = z @ probe.T - probe @ rest
        if weights is not None:
            scores *= weights[:, None]
        scores -= scores.mean(axis=0) * self.options.center
        image = scores.T @ z
        if factor is not None:
            image *= factor
        np.add(state.image, image, out=state.image)
        if spread.count < state.renew_at:
            return Sketch(spread, state.image, state.probe, state.renew_at)
        np.matmul(_whitening(state.image), state.image, out=state.probe)
        return Sketch(spread, state.image, state.probe, spread.count * 5 // 4 + self.width)

    def merge(self, left: Sketch, right: Sketch) -> Sketch:
        """The images lie near one subspace but in different bases: keep the best of both."""
        both = np.vstack([left.image, right.image])
        leading = np.linalg.eigh(_gram(both))[1][:, -self.width :].astype(self.dtype)
        np.matmul(leading.T, both, out=left.image)
        return Sketch(merge(left.spread, right.spread), left.image, left.probe, left.renew_at)

    def _factor(self, spread: Spread, std: np.ndarray) -> np.ndarray | None:
        factor = self.feature_weights
        if self.options.standardize:
            scale = np.where(std > 4 * EPS * abs(spread.mean), std, np.inf)
            factor = (1 if factor is None else factor) / scale
        return None if factor is None else factor.astype(self.dtype)


@np.errstate(all="ignore")
def _gram(rows: np.ndarray) -> np.ndarray:
    """Their inner products. An image that has overflowed is wiped, as no guide at all."""
    gram = (rows @ rows.T).astype(np.float64)
    if not np.isfinite(gram).all():
        rows[:], gram[:] = 0, 0
    return gram


def _whitening(rows: np.ndarray) -> np.ndarray:
    """(R Rᵀ)^(−1/2), which gives the orthonormal rows nearest to R (Löwdin)."""
    values, vectors = np.linalg.eigh(_gram(rows))
    floor = np.finfo(rows.dtype).eps * values[-1] + 1e-30
    return (vectors / np.sqrt(np.maximum(values, floor)) @ vectors.T).astype(rows.dtype)
