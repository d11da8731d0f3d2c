"""The step that turns the number given as `fill_value` into NaN."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._numerics.blocks import buffer_like, values_of, with_values
from ..._protocols import Block, Matrix
from ..._step import Step, Stepped
from ..._workspace import Workspace


def without_fill(matrix: Matrix, fill_value: float) -> Matrix:
    """Return a view of the matrix in which every value that equals `fill_value` is missing."""
    # A float32 of −999.9 equals the float64 only once that has been rounded in the same way.
    with np.errstate(over="ignore"):
        fill = matrix.dtype.type(fill_value) if matrix.dtype.kind == "f" else fill_value
    return Stepped(matrix, _FillToNan(fill))


@dataclass(frozen=True, eq=False)
class _FillToNan(Step):
    fill: Any

    @property
    def keeps_zeros(self) -> bool:
        return bool(self.fill != 0)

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
        np.copyto(result, np.nan, where=result == self.fill)
        return with_values(block, result)
