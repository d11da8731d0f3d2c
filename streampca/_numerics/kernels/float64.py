"""Sums of products by BLAS in float64, which serves any data."""

from ..._protocols import Block
from ..._workspace import Workspace
from .. import tiles
from ..blocks import dense
from ..moments import Sums, add_block, merge
from .kernel import Kernel
from .products import FloatProducts


class Float64(Kernel[Sums]):
    @staticmethod
    def name() -> str:
        return "float64"

    @property
    def speed(self) -> float:
        return 4e10

    def accepts(self) -> bool:
        return self.problem.options.precision != "float32"

    def products(self, width: int) -> FloatProducts | None:
        return FloatProducts(self.problem, self.dtype) if Float64.accepts(self) else None

    def footprint(self) -> tuple[int, int]:
        return blas_footprint(self)

    def empty(self) -> Sums:
        return Sums.zero(self.problem.d, full=True)

    def add(self, state: Sums, start: int, block: Block, workspace: Workspace) -> Sums:
        block, weights = self.problem.weights.weigh(start, block, workspace)
        return add_block(state, start, dense(block), weights, workspace, self.origin)

    def merge(self, left: Sums, right: Sums) -> Sums:
        return merge(left, right)

    def result(self, state: Sums) -> tuple[Sums, None]:
        return state, None


def blas_footprint(kernel: Kernel) -> tuple[int, int]:
    problem, size = kernel.problem, kernel.dtype.itemsize
    # Each row is copied to be centred. A sparse row is first made dense.
    row = problem.d * (size + 8 * problem.sparse)
    return tiles.footprint(problem.d, size), row + problem.weights.per_row(problem.row_values)
