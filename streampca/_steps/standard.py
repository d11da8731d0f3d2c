"""Steps that subtract each feature's mean and divide by a deviation."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._numerics.blocks import buffer_like, by_feature, values_of, with_values
from .._numerics.missing import refuse_infinity, refuse_marked
from .._numerics.scale import reciprocal, varies
from .._numerics.weights import SampleWeights
from .._protocols import FEATURES, SAMPLES, Block, Demand, Matrix, Pass, Run
from .._source.features import Features
from .._step import Standardizing
from .._workspace import Workspace
from .learning import FeatureSums, Learner, ones, positive

_SLICE = 2**20  # the values in one slice of a pass over features


@dataclass(frozen=True, eq=False)
class Standardize(Learner):
    """A step that gives (x − mean) / deviation, limited to ±clip. A deviation of 0 gives 0."""

    clip: float | None = None
    mean: np.ndarray | None = None  # (d,)
    deviation: np.ndarray | None = None  # (d,)
    sparse: bool = field(default=False, compare=False)
    """Whether `offset` is subtracted from the result, so that 0 stays 0.

    This is allowed only if the result will be centred, which removes any constant.
    """

    near_zero: ClassVar[bool] = False

    @property
    def learns(self) -> bool:
        return self.mean is None or self.deviation is None

    @property
    def keeps_zeros(self) -> bool:
        return self.sparse

    @property
    def offset(self) -> np.ndarray:
        """The value that the step gives for 0, for each of the d features."""
        assert self.mean is not None and self.deviation is not None
        limit = self.clip or np.inf
        return np.clip(-self.mean * reciprocal(self.deviation), -limit, limit)

    @property
    def affine(self) -> Standardizing | None:
        if self.clip or self.mean is None or self.deviation is None:
            return None
        return Standardizing(self.mean, self.deviation, self.near_zero)

    def formula(self, x: Any) -> Any:
        assert self.mean is not None and self.deviation is not None
        limit = self.clip or np.inf
        return np.clip((x - self.mean) * reciprocal(self.deviation), -limit, limit)

    @property
    def left_out(self) -> np.ndarray | float:
        return self.offset if self.sparse else 0.0

    def for_centring(self) -> Self:
        return replace(self, sparse=True)

    def planned(self, n: int, d: int) -> Self:
        return replace(self, mean=ones(d), deviation=ones(d))

    def per_value(self, given: np.dtype) -> int:
        return 2 * 8 + 1  # the result, the mean or deviation for each sparse value, and a mask

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        assert self.mean is not None and self.deviation is not None
        self.check(block, samples, features)
        values = values_of(block)
        out = buffer_like(block, block.dtype, workspace) if values is block else None
        z = np.subtract(values, by_feature(block, self.mean[features]), out=out)
        z *= by_feature(block, reciprocal(self.deviation[features]))
        if self.clip:
            np.clip(z, -self.clip, self.clip, out=z)
        if self.sparse:
            z -= by_feature(block, self.offset[features])
        return with_values(block, z)

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        block *= self.deviation
        block += self.mean
        return block

    def check(self, block: Block, samples: slice, features: slice) -> None:
        if self.clip:  # clipping would hide an infinite value
            refuse_infinity(samples.start, block, features.start)


@dataclass(frozen=True, eq=False)
class Zscore(Standardize):
    """Standardizes each feature by its mean and standard deviation.

    A constant feature gets the deviation 1.
    """

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        return cls(None if argument is None else positive(argument))

    def learnt(self, state: FeatureSums) -> Self:
        std = np.sqrt(state.variance)
        return replace(self, mean=state.mean, deviation=np.where(varies(state.mean, std), std, 1))


@dataclass(frozen=True, eq=False)
class Binomial(Standardize):
    """Standardizes genotypes by √(ploidy · p(1 − p)), where p is the variant's allele frequency.

    The method is that of Patterson and others, 2006.

    With `missing="mean"`, the variances times (people − 1) / variants are the eigenvalues of
    `plink2 --pca meanimpute`.
    """

    ploidy: int = 2

    near_zero: ClassVar[bool] = True

    @property
    def domain(self) -> tuple[float, float]:
        return 0, self.ploidy

    def usual_features(self, features: Features) -> np.ndarray | None:
        """Return the autosomes, since the sexes carry the other chromosomes in other numbers."""
        return features.alleles.autosomal if features.alleles and self.learns else None

    def sized(self, matrix: Matrix, features: Features | None) -> Self:
        declared = features and features.alleles
        return replace(self, ploidy=declared.ploidy) if declared and self.learns else self

    def demand(self, matrix: Matrix) -> Demand:
        demand = super().demand(matrix)
        if not is_stored_by_feature(matrix):
            return demand
        n = matrix.shape[SAMPLES]
        per_value = 4 * 8  # a missing value needs three indices and a weight
        return Demand(max(64, _SLICE // n), per_value * n, demand.state, axis=FEATURES)

    def statistics(self, run: Run, weights: SampleWeights) -> Pass[Any]:
        if not is_stored_by_feature(run.matrix):
            return super().statistics(run, weights)
        return _FindMeans(self, run.matrix.shape[FEATURES], weights)

    def learnt(self, state: FeatureSums) -> Self:
        p = state.mean / self.ploidy
        variance = np.maximum(self.ploidy * p * (1 - p), 0)
        return replace(self, mean=state.mean, deviation=np.sqrt(variance))

    def check(self, block: Block, samples: slice, features: slice) -> None:
        why = (
            f'The step "{self.text}" takes genotypes from 0 to {self.ploidy}. '
            'Make a missing call NaN, and use `missing="mean"`.'
        )
        values, most = values_of(block), self.ploidy
        if values.size and (
            np.fmin.reduce(values, None) < 0 or np.fmax.reduce(values, None) > most
        ):
            wrong = (values < 0) | (values > most)
            refuse_marked(samples.start, block, wrong, why, features.start)


def is_stored_by_feature(matrix: Matrix) -> bool:
    """Return whether a matrix is dense and wide, and is quicker to read feature by feature.

    The chunks of such a matrix span many samples, so reading a few samples would read many more.
    """
    (n, d), (samples, features) = matrix.shape, matrix.chunks
    return matrix.nonzeros is None and d > n and samples >= min(n, 1000) and 4 * features <= d


@dataclass(frozen=True)
class _FindMeans:
    """The pass that finds only the means of `FeatureSums`, from blocks of features."""

    step: Binomial
    d: int
    weights: SampleWeights

    def empty(self) -> FeatureSums:
        return FeatureSums(*np.zeros((3, self.d)))

    def add(
        self, state: FeatureSums, start: int, block: Block, workspace: Workspace
    ) -> FeatureSums:
        c, n = block.shape
        weights = self.weights.read(slice(0, n), workspace)
        weights = np.ones(n) if weights is None else weights
        self.step.check(block.T, slice(0, n), features := slice(start, start + c))
        variants, people = np.divmod(np.flatnonzero(np.isnan(block)), n)
        present = weights.sum() - np.bincount(variants, weights[people], c)
        # `fmax` turns NaN into 0.
        state.mean[features] = np.fmax(block, 0) @ weights * reciprocal(present)
        return state

    def merge(self, left: FeatureSums, right: FeatureSums) -> FeatureSums:
        return replace(left, mean=left.mean + right.mean)
