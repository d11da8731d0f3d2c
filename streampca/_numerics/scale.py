"""Standardises and weights the features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._protocols import Block
from .._step import Step
from .._workspace import Workspace
from .blocks import by_feature, scaled


@dataclass(frozen=True, eq=False)
class Scale(Step):
    """Divides each feature by its scale, and multiplies it by its weight.

    It is linear. So where the data next meets a matrix (a covariance, a probe, the components),
    `factor` is put into that matrix instead, and costs nothing for each sample.
    """

    scale: np.ndarray  # (d,)
    weights: np.ndarray | None = None  # (d,)

    @staticmethod
    def of(
        mean: np.ndarray, std: np.ndarray, standardize: bool, weights: np.ndarray | None
    ) -> "Scale":
        """Return the scaling for these statistics. A constant feature keeps the scale 1."""
        return Scale(np.where(varies(mean, std) & standardize, std, 1.0), weights)

    @cached_property
    def factor(self) -> np.ndarray:
        return (1.0 if self.weights is None else self.weights) / self.scale

    @cached_property
    def inverse(self) -> np.ndarray:
        """Return the factors that undo the scaling. A feature of weight 0 is lost, and gets 0."""
        return self.scale if self.weights is None else self.scale * reciprocal(self.weights)

    def dtype(self, given: np.dtype) -> np.dtype:
        return np.dtype(np.float64)

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        if ((factor := self.factor[features]) == 1).all():
            return block
        return scaled(block, by_feature(block, factor), workspace)


def varies(mean: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Mark the features that are not constant to within rounding."""
    return std > 4 * np.finfo(np.float64).eps * abs(mean)


def reciprocal(values: np.ndarray) -> np.ndarray:
    """Return 1 / values, with 0 wherever a value is not positive."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
