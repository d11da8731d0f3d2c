"""Steps that scale each sample by a statistic of the whole sample, such as its sum or norm."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._numerics.blocks import by_feature, by_sample, dense, scaled, values_of, with_values
from .._numerics.missing import refuse_infinity
from .._numerics.scale import reciprocal, varies
from .._numerics.weights import SampleWeights
from .._protocols import FEATURES, SAMPLES, Block, Demand, Matrix, Pass, Run
from .._step import LARGEST, Step
from .._workspace import Workspace
from .learning import FeatureSums, Learner, ones, positive, slice_demand
from .values import refuse_negative


@dataclass(frozen=True, eq=False)
class BySample(Step):
    """A step that needs numbers from each whole sample, such as the sample's sum.

    A subclass finds those numbers in `of_samples`. A solver that reads blocks of features first
    finds them for all the samples, which costs one more read for each such step.
    """

    known: np.ndarray | None = field(default=None, compare=False, kw_only=True)
    """The result of `of_samples` for all the data, if an earlier pass found it.

    With it, the step can be applied to blocks that hold only some of the features.
    """

    numbers: ClassVar[int] = 1
    """The count of numbers that `of_samples` returns for each sample."""
    needs_sample: ClassVar[bool] = True

    @property
    def whole_samples(self) -> bool:
        return self.known is None

    def per_value(self, given: np.dtype) -> int:
        return 2 * given.itemsize + 1  # the result, a copy without NaN, and the mask of NaN

    @abstractmethod
    def of_samples(self, start: int, block: Block) -> np.ndarray: ...

    def _taken(self, block: Block, samples: slice) -> np.ndarray:
        return self.of_samples(samples.start, block) if self.known is None else self.known[samples]


@dataclass(frozen=True, eq=False)
class DivideSamples(BySample):
    """A step that divides each sample by a number. A sample whose divisor is 0 is unchanged."""

    narrow: ClassVar[bool] = True

    def _divisors(self, taken: np.ndarray) -> np.ndarray:
        return taken[:, 0]

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        divisors = self._divisors(self._taken(block, samples))
        factors = (1 / np.where(divisors == 0, 1, divisors)).astype(block.dtype)
        return scaled(block, by_sample(block, factors), workspace)

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        return np.multiply(block, self._divisors(taken)[:, None], out=block)


@dataclass(frozen=True, eq=False)
class Total(DivideSamples, Learner):
    total: float | None = None

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        return cls(None if argument is None else positive(argument))

    @property
    def learns(self) -> bool:
        return self.total is None

    @property
    def by_feature(self) -> bool:
        return False

    def demand(self, matrix: Matrix) -> Demand:
        return FindBySample.demand(self, matrix)

    def statistics(self, run: Run, weights: SampleWeights) -> Pass[Any]:
        return FindBySample(run.matrix.shape[SAMPLES], self, weights)

    def learnt(self, state: "SampleNumbers") -> Self:
        """Return the step with `total` set to the median of the samples' sums that are not 0.

        The median is weighted, so that a weight of 2 counts as a repeated sample.
        """
        sums, weights = state.taken[:, 0], state.weights
        order = np.flatnonzero((sums != 0) & (weights > 0))
        if not order.size:
            raise self.refusal("found no sample whose sum is not 0. Check `dataset=`.")
        order = order[np.argsort(sums[order])]
        reached = np.cumsum(weights[order])
        middle = [reached.searchsorted(reached[-1] / 2, side) for side in ("left", "right")]
        return replace(self, total=float(sums[order[middle]].mean()), known=state.taken)

    def planned(self, n: int, d: int) -> Self:
        return replace(self, total=1.0, known=ones(n, 1))

    def of_samples(self, start: int, block: Block) -> np.ndarray:
        return _row_sums(start, block, 1)[:, None]

    def _divisors(self, taken: np.ndarray) -> np.ndarray:
        return taken[:, 0] / self.total

    def formula(self, x: Any) -> Any:
        return _divided(x, _sums(x) / self.total)


@dataclass(frozen=True, eq=False)
class L2(DivideSamples):
    makes_unit_vectors: ClassVar[bool] = True

    def of_samples(self, start: int, block: Block) -> np.ndarray:
        return np.sqrt(_row_sums(start, block, 2))[:, None]


@dataclass(frozen=True, eq=False)
class Poisson(DivideSamples, Learner):
    """Scales counts for Poisson noise (Keenan and Kotula, 2004).

    Each value is divided by the square roots of its sample's sum and of its feature's sum.
    """

    roots: np.ndarray | None = None  # (d,) the square root of each feature's sum

    narrow: ClassVar[bool] = False

    @property
    def learns(self) -> bool:
        return self.roots is None

    def learnt(self, state: FeatureSums) -> Self:
        return replace(self, roots=np.sqrt(np.maximum(state.weight * state.mean, 0)))

    def planned(self, n: int, d: int) -> Self:
        return replace(self, roots=ones(d))

    @property
    def domain(self) -> tuple[float, float]:
        return 0, LARGEST

    def formula(self, x: Any) -> Any:
        assert self.roots is not None
        return _divided(x, np.sqrt(_sums(x))) * reciprocal(self.roots)

    def of_samples(self, start: int, block: Block) -> np.ndarray:
        refuse_negative(self, block, slice(start, None), slice(0, None))
        return np.sqrt(_row_sums(start, block, 1))[:, None]

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        assert self.roots is not None
        block = super().apply(block, samples, features, workspace)
        return scaled(block, by_feature(block, reciprocal(self.roots[features])), workspace)

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        assert self.roots is not None
        return super().undo(np.multiply(block, self.roots, out=block), samples, taken)


@dataclass(frozen=True, eq=False)
class Snv(BySample):
    """The standard normal variate: each sample is centred and divided by its own deviation.

    A constant sample becomes 0.
    """

    numbers: ClassVar[int] = 2

    @property
    def keeps_zeros(self) -> bool:
        return False

    def of_samples(self, start: int, block: Block) -> np.ndarray:
        block = dense(block)
        counts = block.shape[FEATURES] - np.isnan(block).sum(axis=1)
        mean = _row_sums(start, block, 1) / np.maximum(counts, 1)
        squares = _row_sums(start, block - mean[:, None], 2)
        std = np.sqrt(squares / np.maximum(counts - 1, 1))
        return np.column_stack([mean, std * varies(mean, std)])

    def formula(self, x: Any) -> Any:
        counts = _sums((~np.isnan(x)).astype(np.float64))
        mean = _divided(_sums(x), counts)
        mean = mean + _divided(_sums(x - mean), counts)  # so that a constant sample gives 0 exactly
        z = x - mean
        std = np.sqrt(_divided(_sums(z * z), counts - 1))
        return z * np.where(varies(mean, std), 1 / std, 0)

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        mean, std = self._taken(block, samples).T
        result = block - mean[:, None]
        return np.multiply(result, reciprocal(std)[:, None], out=result)

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        block *= taken[:, 1:]
        return np.add(block, taken[:, :1], out=block)


def _sums(x: Any) -> Any:
    """Return each sample's sum as a column, ignoring NaN. It serves a `formula`."""
    return np.nansum(x, axis=1, keepdims=True)


def _divided(x: Any, divisors: Any) -> Any:
    return x / np.where(divisors == 0, 1, divisors)


@np.errstate(all="ignore")
def _row_sums(start: int, block: Block, power: int) -> np.ndarray:
    """Return each row's sum of values (`power` 1) or of squares (2) in float64, ignoring NaN."""

    def sums(block: Block) -> np.ndarray:
        if isinstance(block, np.ndarray):
            return np.vecdot(block, block) if power == 2 else block.sum(axis=1)
        return with_values(block, block.data**power if power > 1 else block.data).sum(axis=1)

    found = sums(block).astype(np.float64)
    vanishing = block.dtype == np.float32 and (abs(found) < 1e-25).any()
    if np.isfinite(found).all() and not vanishing:
        return found
    refuse_infinity(start, block)
    return sums(with_values(block, np.nan_to_num(values_of(block).astype(np.float64))))


@dataclass(frozen=True)
class SampleNumbers:
    taken: np.ndarray  # (n, numbers) the results of `of_samples`; 0 for samples not read
    weights: np.ndarray  # (n,)


@dataclass(frozen=True)
class FindBySample:
    """The pass that finds a step's `of_samples` for all the data."""

    n: int
    step: BySample
    weights: SampleWeights

    @staticmethod
    def demand(step: BySample, matrix: Matrix) -> Demand:
        state = 8 * matrix.shape[SAMPLES] * (step.numbers + 1)
        # Each value needs two copies and a boolean mask.
        demand = slice_demand(matrix, 3 * 8 + 1, state)
        return replace(demand, after=3 * state)  # finding a median sorts the state

    def empty(self) -> SampleNumbers:
        return SampleNumbers(np.zeros((self.n, self.step.numbers)), np.zeros(self.n))

    def add(
        self, state: SampleNumbers, start: int, block: Block, workspace: Workspace
    ) -> SampleNumbers:
        samples = slice(start, start + block.shape[0])
        weights = self.weights.read(samples, workspace)
        state.taken[samples] = self.step.of_samples(start, block)
        state.weights[samples] = 1 if weights is None else weights
        return state

    def merge(self, left: SampleNumbers, right: SampleNumbers) -> SampleNumbers:
        return SampleNumbers(left.taken + right.taken, left.weights + right.weights)
