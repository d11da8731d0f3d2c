"""Sums of products by BLAS in float32, with a forecast before the pass and an audit after it.

Their rounding mostly averages out, to about 2e-9 of the largest variance. It does not where a
feature repeats a few values, as counts and periodic rows do, or values with a mean far above their
deviation: the same error is then made again and again. Nor does it where one block holds much of a
variance, as with a wild outlier. Both are measured.

Values may repeat in only some of the samples, which the audit's two blocks would miss. So the pass
itself measures the error of each feature's squares in every block.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ..._blas import matmul
from ..._parallel import in_parallel
from ..._protocols import SAMPLES, Block, Run
from ..._workspace import Workspace
from .. import sweeps, tiles
from ..blocks import dense, shifted
from ..moments import Shifted, Sums, merge
from ..problem import Problem, Solution
from ..scale import reciprocal
from . import forecast
from .float64 import blas_footprint
from .kernel import WORTHWHILE, Audit, Kernel
from .products import FloatProducts

# From this many samples, the forecast and the audit read under a tenth of the data.
_TALL = 2**15
_MARGIN = 1.25  # a safety factor on the audit, which sees only two blocks
_BLOCK_NOISE = 1e-7  # the rounding error of one block, relative to its squares
# One rounding of each variance is always counted, since two blocks may hide it by chance.
_UNIT = 2.0**-24
_LONGEST = 8192  # the most samples in one product, since BLAS adds up its parts in float32
_STRETCH = 61  # the consecutive samples, in each seven times as many, that give a block's origin


@dataclass(frozen=True)
class _SumsAndPeaks:
    sums: Sums
    peak: np.ndarray  # (d,) the most that one block added to each feature's squares
    drift: np.ndarray  # (d,) what rounding added to each feature's squares
    blocks: int


class Float32(Kernel[_SumsAndPeaks]):
    dtype = np.dtype(np.float32)
    error = 2e-9

    @staticmethod
    def name() -> str:
        return "float32"

    @property
    def speed(self) -> float:
        return 8e10

    def accepts(self) -> bool:
        problem, options = self.problem, self.problem.options
        return options.precision == "float32" or (
            options.precision == options.passes == "auto"
            and problem.promise >= 1e-6
            and isinstance(options.n_components, int | float)
            and problem.d >= 16
            and (self.terms >= WORTHWHILE or (problem.n >= _TALL and self.terms >= WORTHWHILE / 8))
        )

    def products(self, width: int) -> FloatProducts | None:
        problem = self.problem
        enough = np.can_cast(problem.dtype, self.dtype) or problem.promise >= 1e-6
        if problem.options.precision == "float32" or (enough and self.rounding_pays(width)):
            return FloatProducts(problem, self.dtype)
        return None

    def footprint(self) -> tuple[int, int]:
        per_thread, per_row = blas_footprint(self)
        # Without the C code, each run of samples has its sums in float32 and in float64.
        return per_thread, per_row + (4 + 8) * self.problem.d // sweeps.RUN + 1

    def empty(self) -> _SumsAndPeaks:
        d = self.problem.d
        return _SumsAndPeaks(Sums.zero(d, full=True), np.zeros(d), np.zeros(d), 0)

    @np.errstate(all="ignore")
    def add(
        self, state: _SumsAndPeaks, start: int, block: Block, workspace: Workspace
    ) -> _SumsAndPeaks:
        block, weights = self.problem.weights.weigh(start, block, workspace)
        block, origin = dense(block), self.origin
        if origin is None and weights is None:
            origin = _origin(block)
        if not (moved := Shifted.of(start, block, weights, workspace, self.dtype, origin)):
            return state
        before, scatter = state.sums.squares, state.sums.scatter
        expected = scatter.diagonal() + moved.squares()
        for top in range(0, len(block), _LONGEST):
            tiles.add_products(scatter, moved.z[top : top + _LONGEST], workspace.threads)
        drift = state.drift + (scatter.diagonal() - expected)
        sums = moved.counted_in(state.sums)
        peak = np.maximum(state.peak, sums.squares - before)
        return _SumsAndPeaks(sums, peak, drift, state.blocks + 1)

    @np.errstate(all="ignore")
    def merge(self, left: _SumsAndPeaks, right: _SumsAndPeaks) -> _SumsAndPeaks:
        peak, drift = np.maximum(left.peak, right.peak), left.drift + right.drift
        return _SumsAndPeaks(merge(left.sums, right.sums), peak, drift, left.blocks + right.blocks)

    @np.errstate(all="ignore")
    def result(self, state: _SumsAndPeaks) -> tuple[Sums, Audit]:
        usual = state.sums.squares / max(state.blocks, 1)
        bursts = np.maximum(state.peak - min(4, (state.blocks + 1) / 2) * usual, 0)
        return state.sums, partial(_audit, replace(self, origin=None), bursts, state.drift)

    @np.errstate(all="ignore")
    def tuned(self, first: np.ndarray) -> Self | None:
        """Return this kernel, or None if the first samples suggest that the audit would fail.

        That is so if float32 biases their squares, or if a kept variance is too small.
        """
        problem, limit = self.problem, self.problem.promise / _MARGIN
        block = first[: _rows(problem)]
        if not abs(_bias(block)) <= limit / 2:
            return None
        ratio = forecast.ratio(problem, block)
        return self if ratio is None or self.error <= limit * ratio else None

    def audit_footprint(self, memory: int) -> int:
        problem = self.problem
        return forecast.footprint(problem, memory, _matrices(problem.d, problem.planned))


def _origin(block: np.ndarray) -> np.ndarray:
    """Return the mean of a seventh of the samples, in float32.

    They are taken in stretches, since every seventh sample of weekly data would be the same day.
    """
    groups, d = len(block) // (7 * _STRETCH), block.shape[1]
    if not groups:
        return block.mean(axis=0, dtype=np.float64).astype(np.float32)
    some = block[: groups * 7 * _STRETCH].reshape(groups, -1, d)[:, :_STRETCH]
    return some.mean(axis=0, dtype=np.float64).mean(axis=0).astype(np.float32)


def _bias(block: np.ndarray) -> float:
    """Return the mean relative error that float32 makes in the squares of some features."""
    used = np.flatnonzero(block.any(axis=0))
    some = block[:, used[:: len(used) // 64 + 1]].astype(np.float32)
    some -= some.mean(axis=0, dtype=np.float64).astype(np.float32)
    exact = np.square(some, dtype=np.float64).sum(axis=0)
    rounded = matmul(some.T, some).diagonal()
    drift = np.divide(rounded, exact, out=np.ones(len(exact)), where=exact > 0)
    return np.sum(drift - 1) / max(len(drift), 1)


def _audit(
    kernel: Float32, bursts: np.ndarray, drift: np.ndarray, run: Run, solution: Solution
) -> np.ndarray:
    """Estimate the relative error that float32 has left in each variance.

    Two blocks are multiplied again, and their variance along each component is compared with
    float64's. Twice that difference is taken to recur in every block. `bursts` gives, for each
    feature, how far the squares of its largest block exceed the usual, and `drift` gives the error
    that the pass measured in its squares.
    """
    problem, features, pairs = kernel.problem, solution.features, solution.pairs
    d, axes = problem.d, pairs.vectors * features.scale.factor
    rows = min(_rows(problem), forecast.rows_within(problem, run.memory - _matrices(d, len(axes))))

    def check(start: int) -> tuple[np.ndarray, float]:
        """Return one block's error in the squares along each axis, and the block's weight."""
        block = run.peek(start, rows)
        with Workspace() as workspace:
            sums = kernel.add(kernel.empty(), start, block, workspace).sums
            block, weights = problem.weights.weigh(start, block, workspace)
            halves = np.array_split(dense(block), 2)  # each fits the buffer that float32 took
            squares = np.vstack([shifted(it, sums.mean, workspace) @ axes.T for it in halves]) ** 2
        tiles.mirror(sums.scatter)
        exact = squares.sum(axis=0) if weights is None else weights @ squares
        return ((axes @ sums.scatter) * axes).sum(axis=1) - exact, sums.weight

    each = forecast.footprint(problem, run.memory, _matrices(d, len(axes)))
    threads = run.threads_within(each + run.matrix.footprint(SAMPLES, 1), 8 * d * d)
    checks = in_parallel(check, [problem.n // 4, 3 * problem.n // 4], threads)
    difference, weight = map(sum, zip(*checks, strict=True))
    burst = bursts @ features.scale.factor**2 / features.weight
    noise = kernel.error * pairs.values[0]
    # Features that move together round alike, so the drift of a component's features is also taken
    # relative to their variances.
    shares, variances = axes**2, features.std**2
    drifted = abs(shares @ drift) / features.weight
    drifted *= np.maximum(pairs.values * reciprocal(shares @ variances), 1)
    measured = np.maximum(2 * abs(difference) / (weight or 1), drifted)
    absolute = measured + noise + _BLOCK_NOISE * burst
    relative = np.divide(absolute, pairs.values, out=np.ones(len(axes)), where=pairs.values > 0)
    return _MARGIN * (_UNIT + relative)


def _rows(problem: Problem) -> int:
    """Return how many samples to check, if memory allows.

    A bias needs several hundred to show, since BLAS sums only that many rows in one register.
    """
    return max(problem.n // 64, 768, 4 * problem.planned)


def _matrices(d: int, k: int) -> int:
    """Return the bytes of one block's sums, and of three copies of the components."""
    return 8 * d * (d + 3 * k)
