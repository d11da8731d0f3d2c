"""The step that turns the number given as `fill_value` into NaN."""

from dataclasses import dataclass

import numpy as np

from ..._numerics.blocks import buffer_like, equal_to, values_of, with_values
from ..._protocols import Block
from ..._step import Step
from ..._workspace import Workspace


@dataclass(frozen=True, eq=False)
class FillToNan(Step):
    """A step that makes every value that equals `fill` missing."""

    fill: float

    @property
    def keeps_zeros(self) -> bool:
        return self.fill != 0

    @property
    def stamp(self) -> str:
        return f" without {self.fill!r}"

    def dtype(self, given: np.dtype) -> np.dtype:
        return given if given.kind == "f" else np.dtype(np.float64)

    def per_value(self, given: np.dtype) -> int:
        return self.dtype(given).itemsize + 1  # the result, and a mask of the fills

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        result = buffer_like(block, self.dtype(block.dtype), workspace)
        np.copyto(result, values_of(block))
        np.copyto(result, np.nan, where=equal_to(result, self.fill))
        return with_values(block, result)
