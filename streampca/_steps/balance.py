"""The step "balance", which makes each of several joined arrays count equally."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._numerics.scale import varies
from .._protocols import FEATURES, Matrix
from .._source.features import Features, owners
from .learning import FeatureSums
from .standard import Standardize


@dataclass(frozen=True, eq=False)
class Balance(Standardize):
    """Divides each joined array by the root of its total variance. The mean stays as it is."""

    arrays: np.ndarray | None = field(default=None, compare=False)
    """The number of the array that each feature comes from."""

    @property
    def keeps_zeros(self) -> bool:
        return True

    def for_centring(self) -> Self:
        return self

    def sized(self, matrix: Matrix, features: Features | None) -> Self:
        if not self.learns:
            return self
        if features is None:
            raise self.refusal("must come before a function that makes new features.")
        if not features.variables:
            return replace(self, arrays=np.zeros(matrix.shape[FEATURES], np.intp))
        return replace(self, arrays=owners(features.variables, features.indices))

    def learnt(self, state: FeatureSums) -> Self:
        assert self.arrays is not None
        variance = state.variance * varies(state.mean, np.sqrt(state.variance))
        totals = np.bincount(self.arrays, variance)
        deviation = np.sqrt(np.where(totals > 0, totals, 1))[self.arrays]
        return replace(self, mean=np.zeros_like(deviation), deviation=deviation)
