"""Steps that learn from the data, and the pass that finds each feature's mean and deviation."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._numerics.blocks import buffer_like, dense, values_of, with_values
from .._numerics.fill import presence
from .._numerics.weights import SampleWeights
from .._protocols import FEATURES, SAMPLES, Block, Demand, Matrix, Pass, Run
from .._step import Step
from .._workspace import Workspace

SLICE = 2**18  # values; a slice of this size stays in the CPU's cache through several steps
# A difference of squares that is this small, relative to its terms, has lost four digits.
_CANCELLED = 1e-4


class Learner(Step):
    """A step that is fitted in one pass over the data. By default the pass finds `FeatureSums`.

    A subclass writes `learns`, `learnt` and `planned`. `learnt` gets each feature's mean and
    variance, or the state of the pass that an override of `statistics` gives.
    """

    @property
    def by_feature(self) -> bool:
        """Whether the statistics are separate for each feature, so that `restricted` applies."""
        return True

    def after(self, earlier: Sequence[Step]) -> Self:
        """Return the step, completed with what it needs to know about the steps before it."""
        return self

    def demand(self, matrix: Matrix) -> Demand:
        # Each value needs a boolean mask and three float64: without NaN, centred, and squared. The
        # state allows for two `FeatureSums` and their merge.
        return slice_demand(matrix, 3 * 8 + 1, state=12 * 8 * matrix.shape[FEATURES])

    def statistics(self, run: Run, weights: SampleWeights) -> Pass[Any]:
        return FindFeatureSums(run.matrix.shape[FEATURES], weights)

    @abstractmethod
    def learnt(self, state: Any) -> Self: ...

    @abstractmethod
    def planned(self, n: int, d: int) -> Self:
        """Return the step as if it had learnt from n samples of d features, with made-up values.

        Plans are made with this stand-in, so it has every field that the fitted step will have.
        """


def ones(*shape: int) -> np.ndarray:
    """Return ones for `planned`. The array's `nbytes` count in a plan, but it takes no memory."""
    return np.broadcast_to(1.0, shape)


def slice_demand(matrix: Matrix, per_value: int, state: int, per_row: int = 0) -> Demand:
    n, d = matrix.shape
    values = max(d if matrix.nonzeros is None else matrix.nonzeros // max(n, 1) + 1, 1)
    return Demand(max(16, SLICE // values), values * per_value + per_row + 32, state, axis=SAMPLES)


def positive(argument: str | None) -> float:
    try:
        if math.isfinite(number := float(argument or "")) and number > 0:
            return number
    except ValueError:
        pass
    raise ValueError("a number above 0")


@dataclass(frozen=True)
class FeatureSums:
    """Each feature's total weight, mean and sum of squares, over the samples that have it."""

    weight: np.ndarray  # (d,)
    mean: np.ndarray  # (d,) 0 for a feature that is missing in every sample
    squares: np.ndarray  # (d,) the sum of squared deviations from the mean

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.where(self.weight > 1, self.weight - 1, np.inf)


@dataclass(frozen=True)
class FindFeatureSums:
    d: int
    weights: SampleWeights
    base: float | None = None
    """The base b of logged values, if the sums are to be of the original values, bˣ − 1."""

    def empty(self) -> FeatureSums:
        return FeatureSums(*np.zeros((3, self.d)))

    def add(
        self, state: FeatureSums, start: int, block: Block, workspace: Workspace
    ) -> FeatureSums:
        weights = self.weights.read(slice(start, start + block.shape[0]), workspace)
        if self.base:
            values, out = values_of(block), buffer_like(block, block.dtype, workspace)
            if self.base != math.e:
                values = np.multiply(values, math.log(self.base), out=out)
            # `expm1` is three times as slow, and its extra digits would not change which features
            # are chosen.
            with np.errstate(over="ignore"):
                values = np.exp(values, out=out)
            block = with_values(block, np.subtract(values, 1, out=values))
        each = np.ones(block.shape[0]) if weights is None else weights
        return self.merge(state, _sums(start, block, each)) if each.any() else state

    def merge(self, left: FeatureSums, right: FeatureSums) -> FeatureSums:
        weight, step = left.weight + right.weight, right.mean - left.mean
        share = right.weight / np.where(weight > 0, weight, 1)
        squares = left.squares + right.squares + step**2 * left.weight * share
        return FeatureSums(weight, left.mean + share * step, squares)


@np.errstate(all="ignore")
def _sums(start: int, block: Block, weights: np.ndarray) -> FeatureSums:
    weight = np.full(block.shape[FEATURES], weights.sum())
    mean, values = weights @ block / weight, values_of(block)
    if not (clean := np.isfinite(mean).all()):
        found = presence(start, block, weights)
        weight, mean = found.weight, found.mean
    if isinstance(block, np.ndarray):
        z = block - mean if clean else np.nan_to_num(block - mean, copy=False)
        # This corrects the rounding error of a large mean.
        rest = weights @ z / np.where(weight > 0, weight, 1)
        squares = weights @ np.square(z, out=z) - weight * rest**2
        return FeatureSums(weight, mean + rest, np.maximum(squares, 0))
    raw = weights @ with_values(block, np.square(values if clean else np.nan_to_num(values)))
    squares = raw - weight * mean**2
    if (full := np.flatnonzero(squares < _CANCELLED * raw)).size:
        again = _sums(start, dense(block[:, full]), weights)
        mean[full], squares[full] = again.mean, again.squares
    return FeatureSums(weight, mean, squares)


@dataclass(frozen=True)
class Both:
    """A pair of passes that run during one read of the data, or the pair of their states."""

    first: Any
    second: Any

    @staticmethod
    def demand(first: Demand, second: Demand) -> Demand:
        rows, per_row = min(first.rows, second.rows), max(first.per_row, second.per_row)
        return Demand(rows, per_row, first.state + second.state, after=first.after + second.after)

    def empty(self) -> "Both":
        return Both(self.first.empty(), self.second.empty())

    def add(self, state: "Both", start: int, block: Block, workspace: Workspace) -> "Both":
        first = self.first.add(state.first, start, block, workspace)
        return Both(first, self.second.add(state.second, start, block, workspace))

    def merge(self, left: "Both", right: "Both") -> "Both":
        first = self.first.merge(left.first, right.first)
        return Both(first, self.second.merge(left.second, right.second))
