"""Sums of products in fixed point, which is twice as fast as float32.

Each run of samples is centred on its own mean, scaled feature by feature, rounded to integers and
multiplied exactly. The runs' means are multiplied in float64. `c/pack.c` rounds with dither, so
that whatever the data, each value's error is independent noise with the variance step² / 12.

Along a component with the variance λ and the scores y, noise e adds 2 Σ y e / n. If e has at most
the variance N in any run, that has at most the standard deviation 2 √(N / λ n), relative to λ. So
the error falls as the data grows. Shorter runs have finer steps, and cost more.
"""

from dataclasses import dataclass, replace
from functools import partial
from math import ceil, isfinite
from typing import Self

import numpy as np

from ..._protocols import Block, Demand, Run
from ..._workspace import Workspace
from ..blocks import buffer_like, origin_of
from ..missing import refuse
from ..moments import Sums
from ..problem import Solution
from . import forecast, panels
from .float32 import Float32
from .kernel import WORTHWHILE, Audit, Kernel
from .raw_sums import RawSums

# The bound is this many standard deviations. A normal error exceeds it once in 150,000 times.
_DEVIATIONS = 4.5
_UNIT = 2.0**-24  # the rounding unit of float32, in which values are centred and scaled
_FINEST = 6e-5  # the noise in the shortest runs, relative to a normal feature's deviation
_NATIVE = "feE"  # the type codes of float32, float16 and ml_dtypes' bfloat16

_SETTINGS = (
    (8, 512, 1.5),
    (16, 512, 1.5),
    (16, 256, 1.3),
    (16, 128, 1.1),
    (16, 96, 1.05),
    (16, 64, 1.05),
)
"""The settings to try, fastest first: the bits, the samples in a run, and a margin on the forecast.
The margin is wider where the setting gains less."""


@dataclass(frozen=True)
class _RoundedSums:
    raw: RawSums
    steps: np.ndarray
    """(m, d). Row i has each feature's largest step in the runs i, i + m, i + 2m and so on."""


@dataclass(frozen=True)
class FixedPoint(Kernel[_RoundedSums]):
    bits: int = 16
    run: int = 256

    error = 1e-10

    @staticmethod
    def name() -> str:
        return "fixed-point"

    @property
    def speed(self) -> float:
        return 0.9 * self._variant.speed

    def accepts(self) -> bool:
        problem, options = self.problem, self.problem.options
        # The work must repay the forecast, whose cost grows with its eigenproblem.
        forecasting = max(1, (forecast.order(problem) / 200) ** 3)
        return (
            panels.variant_for(self.bits) is not None
            and (self._variant.outruns_float32 or not Float32(problem).accepts())
            and options.precision == options.passes == "auto"
            and not isinstance(options.n_components, str)
            and not (problem.sparse or problem.weights.drops or problem.weights.given is not None)
            and problem.d >= 16
            and self.terms >= WORTHWHILE * forecasting
            and problem.promise >= max(1e-6, _DEVIATIONS * self._error_at_best)
        )

    @property
    def _error_at_best(self) -> np.ndarray:
        """Return the least relative error that rounding is likely to give the last kept variance.

        That variance is seldom above a quarter of its share of the total.
        """
        problem = self.problem
        return _relative(_FINEST**2, problem.d / (4 * problem.planned), problem.n)

    def footprint(self) -> tuple[int, int]:
        d, shortest = self.problem.d, _SETTINGS[-1][1]
        fixed, per_row = panels.footprint(self._variant, d, shortest)
        widened = 0 if self.problem.dtype.char in _NATIVE else 4 * d
        return fixed, per_row + widened

    def demand(self, after: int = 0) -> Demand:
        """Ask for slices of whole runs, with about two million values.

        That is enough to hide the time that Python holds the GIL for each slice. Longer ones gain
        nothing, since the sums are swept once for every 2048 samples anyway.
        """
        rows = 2048 * min(ceil(2**10 / self.problem.d), 16)
        return replace(super().demand(after), rows=rows - rows % self.run)

    def empty(self) -> _RoundedSums:
        d = self.problem.d
        return _RoundedSums(RawSums.zero(d), _table(self._groups, d))

    @np.errstate(all="ignore")
    def add(
        self, state: _RoundedSums, start: int, block: Block, workspace: Workspace
    ) -> _RoundedSums:
        panels.request_variant(self.bits)  # if it is refused, `_round` packs for the next one
        raw = state.raw
        raw = raw.near_mean() if raw.count else raw.about(origin_of(block, None, np.float64))
        z, (sums, steps_squared) = self._round(start, block, raw.origin, state.steps, workspace)
        if not isfinite(sums.dot(steps_squared)):
            refuse(start, block)
        panels.add_symmetric(raw.products, z, workspace.threads)
        # The noise, and the dither that stays in, each add step² / 12 to a value's square.
        raw.products.reshape(-1)[:: len(sums) + 1] -= steps_squared / 6
        return _RoundedSums(raw.counting(len(block), sums), state.steps)

    @np.errstate(all="ignore")
    def merge(self, left: _RoundedSums, right: _RoundedSums) -> _RoundedSums:
        steps = np.maximum(left.steps, right.steps, out=left.steps)
        return _RoundedSums(left.raw.merge(right.raw), steps)

    @np.errstate(all="ignore")
    def result(self, state: _RoundedSums) -> tuple[Sums, Audit]:
        return state.raw.centred(), partial(_audit, state.steps[:, : self.problem.d])

    @np.errstate(all="ignore")
    def tuned(self, first: np.ndarray) -> Self | None:
        """Return the kernel with the fastest setting that is likely to pass the audit, or None."""
        problem = self.problem
        if (last := forecast.last_components(problem, first)) is None:
            return None
        axes, value = last
        for bits, length, margin in _SETTINGS:
            variant = panels.variant_for(bits)
            if not variant or bits * variant.depth != 32 or length > variant.fastest_run:
                continue
            kernel = replace(self, bits=bits, run=length)
            noise = kernel.likely_noise(first, axes)
            if margin * _DEVIATIONS * _relative(noise, value, problem.n) + _UNIT <= problem.promise:
                return kernel
        return None

    def likely_noise(self, block: np.ndarray, axes: np.ndarray) -> float:
        """Estimate the largest noise variance N along some axes (m, d), from a few samples.

        Among normal values, no run is much coarser than the coarsest here. Heavy tails, which show
        in its distance from the mean, have worse to come.
        """
        d = self.problem.d
        table = _table(-(-len(block) // self.run), d)
        with Workspace() as workspace:
            self._round(0, block, np.zeros(d), table, workspace)
        squares = np.square(table[:, :d], dtype=np.float64)
        usual, coarsest = axes**2 @ squares.mean(axis=0), axes**2 @ squares.max(axis=0)
        return np.max(coarsest * np.maximum(coarsest / (1.5 * usual), 1) ** 2) / 12

    @property
    def audit_size(self) -> int:
        return 4 * self._groups * panels.padded(self.problem.d)

    def audit_footprint(self, memory: int) -> int:
        return forecast.footprint(self.problem, memory)

    @property
    def _variant(self) -> panels.Variant:
        variant = panels.variant_for(self.bits)
        assert variant
        return variant

    @property
    def _groups(self) -> int:
        """Return the number of rows in the table of steps. More make the audit's bound tighter."""
        problem = self.problem
        return int(np.clip(min(2**20 // problem.d, problem.n // 256), 32, 1024))

    def _round(
        self,
        start: int,
        block: np.ndarray,
        origin: np.ndarray,
        steps: np.ndarray,
        workspace: Workspace,
    ) -> tuple[panels.Packed, np.ndarray]:
        if block.dtype.char not in _NATIVE:
            first = block[0].astype(np.float64)
            moved = buffer_like(block, np.float32, workspace)
            block, origin = (
                np.subtract(block, first, out=moved, casting="same_kind"),
                origin - first,
            )
        z = panels.Packed.of(self._variant, block.shape, self.run, workspace)
        return z, z.round(block, origin, start, steps, start // self.run)


def _table(rows: int, d: int) -> np.ndarray:
    return np.zeros((rows, panels.padded(d)), np.float32)


def _relative(noise: np.ndarray | float, value: np.ndarray | float, n: float) -> np.ndarray:
    """Return the standard deviation of a variance's relative error."""
    return 2 * np.sqrt(noise / (value * n))


@np.errstate(all="ignore")
def _audit(steps: np.ndarray, run: Run, solution: Solution) -> np.ndarray:
    features, pairs = solution.features, solution.pairs
    values, shares = pairs.values, (pairs.vectors * features.scale.factor) ** 2
    noise = np.zeros(len(values))
    for top in range(0, len(steps), 64):
        squares = np.square(steps[top : top + 64], dtype=np.float64)
        noise = np.maximum(noise, (squares @ shares.T).max(axis=0) / 12)
    deviation = _relative(noise, values, features.weight)
    # The noise's own products matter only where it is as large as the variance. The dither's do
    # not average out within a run.
    own = 16 * deviation * np.sqrt(noise / values)
    rounding = _UNIT * np.sqrt(np.maximum(shares @ features.std**2 / values, 1))
    ties = _ties(values, deviation * values, _spectrum(solution))
    errors = (_DEVIATIONS + np.sqrt(2 * ties)) * (deviation + own) + rounding
    return np.where(values > 0, errors, 1.0)


def _ties(values: np.ndarray, deviations: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    """Count the other variances that lie within each variance's error.

    Noise spreads m equal variances by √(2m).
    """
    ascending, ties = np.sort(spectrum), np.full(len(values), len(spectrum))
    for _ in range(4):
        reach = (_DEVIATIONS + np.sqrt(2 * ties)) * deviations
        below, above = np.searchsorted(ascending, [values - reach, values + reach])
        ties = np.maximum(above - below - 1, 0)
    return ties


def _spectrum(solution: Solution) -> np.ndarray:
    """Return all the variances, taking those that the solver did not find to be equal."""
    pairs, variances = solution.pairs, solution.features.variances(center=True)
    if pairs.spectrum is not None:
        return pairs.spectrum
    others = solution.features.count_varying() - len(pairs.values)
    each = (variances.sum() - pairs.values.sum()) / max(others, 1)
    return np.r_[pairs.values, np.full(max(others, 0), each)]
