"""Whether float32 products keep the promise: a forecast before the pass, and an audit after it.

Their rounding mostly averages out, to about 2e-9 of the largest variance. It does not where a
column repeats a few values, as counts do, or values with a mean far above their spread: the same
error is then made again and again. Nor does it where one block holds much of a variance, as with
a wild outlier. Both are measured.
"""

from dataclasses import dataclass

import numpy as np

from .._protocols import Block, Run
from .._workspace import Workspace
from . import scatter, tiles
from .problem import Eigenpairs, Features, Problem
from .rank import count_for_fraction
from .spread import Accumulator, Spread

LIMIT = 8e-7
"""The largest estimated error that is let stand."""

_NOISE = 2e-9  # relative to the largest variance
_BLOCK_NOISE = 1e-7  # relative to the squares of one block
_UNIT = 2.0**-24  # relative to each variance: one rounding, which two blocks may by chance hide
_ROWS = 2048  # enough for a bias to show: BLAS sums only a few hundred rows in one register


@np.errstate(all="ignore")
def looks_safe(problem: Problem, run: Run) -> bool:
    """A guess from the first samples. All it does is save a pass that the audit would reject."""
    options = problem.options
    block = _dense(run.peek(0, _rows(problem, run.memory)))
    finite = np.flatnonzero(np.isfinite(block[0]))
    some = block[:, finite[:: len(finite) // 64 + 1]].astype(np.float32)
    some -= some.mean(axis=0, dtype=np.float64).astype(np.float32)
    exact = np.square(some, dtype=np.float64).sum(axis=0)
    drift = np.divide((some.T @ some).diagonal(), exact, out=np.ones(len(exact)), where=exact > 0)
    if not abs(np.sum(drift - 1)) <= LIMIT / 2 * len(drift):
        return False

    z = np.nan_to_num(block[: np.clip(4 * problem.planned, 256, 1024), finite].astype(np.float64))
    z -= z.mean(axis=0)
    if options.standardize:
        z /= np.where(z.std(axis=0) > 0, z.std(axis=0), 1)
    values = np.linalg.eigvalsh(z @ z.T if len(z) < len(finite) else z.T @ z)[::-1]
    k = options.n_components
    k = count_for_fraction(k, values, values.sum()) if isinstance(k, float) else k
    if not isinstance(k, int) or 2 * k > len(z):  # too few samples to tell
        return True
    return k <= len(values) and _NOISE * values[0] <= LIMIT * values[k - 1]


@np.errstate(all="ignore")
def accumulate(problem: Problem, run: Run, after: int) -> tuple[Spread, np.ndarray]:
    """The spread, and by how much each feature's largest block stands out in its squares."""
    watcher = _Watcher(scatter.surveyed(problem, run, "float32"))
    state = run.fold("Accumulating", watcher, scatter.demands(problem, "float32", after)[-1])
    usual = state.spread.squares / max(state.blocks, 1)
    return state.spread, np.maximum(state.peak - min(4, (state.blocks + 1) / 2) * usual, 0)


@dataclass(frozen=True)
class _Watched:
    spread: Spread
    peak: np.ndarray  # (d,) the most that one block added to each feature's squares
    blocks: int


@dataclass(frozen=True)
class _Watcher:
    accumulator: Accumulator

    def empty(self) -> _Watched:
        return _Watched(self.accumulator.empty(), np.zeros(self.accumulator.d), 0)

    @np.errstate(all="ignore")
    def add(self, state: _Watched, start: int, block: Block, workspace: Workspace) -> _Watched:
        before = state.spread.squares
        spread = self.accumulator.add(state.spread, start, block, workspace)
        return _Watched(spread, np.maximum(state.peak, spread.squares - before), state.blocks + 1)

    def merge(self, left: _Watched, right: _Watched) -> _Watched:
        spread = self.accumulator.merge(left.spread, right.spread)
        return _Watched(spread, np.maximum(left.peak, right.peak), left.blocks + right.blocks)


def audit(
    problem: Problem, run: Run, features: Features, pairs: Eigenpairs, bursts: np.ndarray
) -> np.ndarray:
    """The relative error that float32 may have left in each variance.

    Two blocks are multiplied again, and their variance along each component is compared with
    float64's. Twice that difference is taken to recur in every block.
    """
    d, axes = problem.d, pairs.vectors * features.factor
    rows = _rows(problem, run.memory - 8 * d * (d + 3 * len(axes)))
    accumulator = scatter.accumulator_for(problem, "float32")
    difference, weight = np.zeros(len(axes)), 0.0
    for start in (problem.n // 4, 3 * problem.n // 4):
        with Workspace() as workspace:
            block, weights = problem.intake(start, run.peek(start, rows), workspace)
            single = accumulator.add_clean(accumulator.empty(), start, block, weights, workspace)
        tiles.mirror(single.scatter)
        squares = ((_dense(block) - single.mean) @ axes.T) ** 2
        exact = squares.sum(axis=0) if weights is None else weights @ squares
        difference += ((axes @ single.scatter) * axes).sum(axis=1) - exact
        weight += single.weight
        del single, block
    burst = bursts @ features.factor**2 / features.weight
    absolute = 2 * abs(difference) / (weight or 1) + _NOISE * pairs.values[0] + _BLOCK_NOISE * burst
    return _UNIT + np.divide(absolute, pairs.values, out=np.ones(len(axes)), where=pairs.values > 0)


def _rows(problem: Problem, memory: int) -> int:
    return int(np.clip(memory // (24 * problem.d), 16, _ROWS))


def _dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()
