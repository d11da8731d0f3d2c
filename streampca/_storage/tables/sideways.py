"""A table with a sample in each column, as genes × samples and spectra are often saved."""

from ..._axes import Axes
from ..._protocols import Block, Matrix
from ..._workspace import Workspace
from ..views import View


class Sideways(View):
    def __init__(self, table: Matrix) -> None:
        super().__init__(table)
        self.axes = Axes(table.shape, sample_axes=(1,))
        self.chunks = table.chunks[::-1]

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self.matrix.read(features, samples, workspace).T

    def block_end(self, axis: int, start: int, length: int) -> int:
        return self.matrix.block_end(1 - axis, start, length)

    def footprint(self, axis: int, length: int) -> int:
        return self.matrix.footprint(1 - axis, length)
