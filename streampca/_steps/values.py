"""Steps that change each value on its own."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._numerics.blocks import buffer_like, values_of, with_values
from .._numerics.missing import refuse_marked
from .._protocols import Block
from .._step import LARGEST, Step
from .._workspace import Workspace
from .learning import positive


def mapped(function: np.ufunc, block: Block, workspace: Workspace) -> Block:
    out = buffer_like(block, block.dtype, workspace)
    return with_values(block, function(values_of(block), out=out))


def refuse_negative(step: Step, block: Block, samples: slice, features: slice) -> None:
    values = values_of(block)
    if values.size and np.fmin.reduce(values, axis=None) < 0:
        why = f'The step "{step.text}" takes no negative values. Give it raw counts or intensities.'
        refuse_marked(samples.start, block, values < 0, why, features.start)


@dataclass(frozen=True, eq=False)
class Cast(Step):
    """Converts a block to the type `to`.

    This step runs first, since every other step works in the type that it is given.
    """

    to: np.dtype

    def dtype(self, given: np.dtype) -> np.dtype:
        return self.to

    def per_value(self, given: np.dtype) -> int:
        return 0 if given == self.to else self.to.itemsize

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        if block.dtype == self.to:
            return block
        np.copyto(result := buffer_like(block, self.to, workspace), values_of(block))
        return with_values(block, result)


@dataclass(frozen=True, eq=False)
class Log1p(Step):
    @property
    def domain(self) -> tuple[float, float]:
        return 0, LARGEST

    def formula(self, x: Any) -> Any:
        return np.log1p(x)

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        refuse_negative(self, block, samples, features)
        return mapped(np.log1p, block, workspace)

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        return np.expm1(block, out=block)


@dataclass(frozen=True, eq=False)
class Sqrt(Step):
    @property
    def domain(self) -> tuple[float, float]:
        return 0, LARGEST

    def formula(self, x: Any) -> Any:
        return np.sqrt(x)

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        refuse_negative(self, block, samples, features)
        return mapped(np.sqrt, block, workspace)

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        """Square the values. A recovered root can be negative, and is then taken as 0."""
        return np.square(np.maximum(block, 0, out=block), out=block)


@dataclass(frozen=True, eq=False)
class Asinh(Step):
    cofactor: float

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        return cls(positive(argument))

    def formula(self, x: Any) -> Any:
        return np.arcsinh(x / self.cofactor)

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        values = values_of(block) / self.cofactor
        return with_values(block, np.arcsinh(values, out=values))

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        return np.multiply(np.sinh(block, out=block), self.cofactor, out=block)
