"""Views that pad a matrix with missing features, or present a whole matrix as one sample."""

from typing import Any

import numpy as np

from ..._axes import Axes
from ..._protocols import FEATURES, SAMPLES, Block, Matrix, View
from ..._workspace import Workspace


class Padded(View):
    """A matrix with more features at the end, which are NaN in every sample."""

    def __init__(self, matrix: Matrix, more: int) -> None:
        super().__init__(matrix)
        n, d = matrix.shape
        self.shape, self.flattened = (n, d + more), (matrix.flattened[SAMPLES], False)
        self.dtype = np.result_type(matrix.dtype, np.float32)
        self.nonzeros = None if matrix.nonzeros is None else matrix.nonzeros + n * more

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        own = slice(
            *(min(at, self.matrix.shape[FEATURES]) for at in (features.start, features.stop))
        )
        block = self.matrix.read(samples, own, workspace)
        more = features.stop - features.start - block.shape[FEATURES]
        padding = np.full((block.shape[SAMPLES], more), np.nan, self.dtype)
        if self.nonzeros is None:
            return np.concatenate([block, padding], axis=1, dtype=self.dtype)
        from scipy import sparse

        return sparse.hstack([block, sparse.csr_array(padding)], format="csr", dtype=self.dtype)

    def most_values(self, axis: int, length: int) -> int:
        more = self.shape[FEATURES] - self.matrix.shape[FEATURES]
        n = self.shape[SAMPLES]
        padding = more * (min(length, n) if axis == SAMPLES else n)
        return self.matrix.most_values(axis, length) + padding

    def footprint(self, axis: int, length: int) -> int:
        length = min(length, self.shape[axis])
        dense = 2 * Matrix.footprint(self, axis, length)  # the padding, and the padded block
        own = dense if self.nonzeros is None else 48 * self.most_values(axis, length)
        return self.matrix.footprint(axis, length) + own

    def lazy(self) -> Any:
        if (whole := self.matrix.lazy()) is None:
            return None
        more = self.shape[FEATURES] - self.matrix.shape[FEATURES]
        return np.pad(whole.astype(self.dtype), ((0, 0), (0, more)), constant_values=np.nan)


class OneSample(View):
    """A view of a whole array as one sample.

    `matrix` must have the array's leading axes as its samples, so that its rows are in C order.
    """

    def __init__(self, matrix: Matrix, grid: Axes) -> None:
        super().__init__(matrix)
        self.shape, self.flattened = (1, grid.flat_shape[FEATURES]), (False, len(grid.shape) > 1)
        self.nonzeros = None
        self._width = max(matrix.shape[FEATURES], 1)
        self.chunks = 1, matrix.chunks[SAMPLES] * self._width

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        first, skipped = divmod(features.start, self._width)
        rows = slice(first, -(-features.stop // self._width))
        block = self.matrix.read(rows, slice(0, self.matrix.shape[FEATURES]), workspace)
        values = block if self.matrix.nonzeros is None else block.toarray()
        return values.reshape(1, -1)[samples, skipped : skipped + features.stop - features.start]

    def block_end(self, axis: int, start: int, length: int) -> int:
        return Matrix.block_end(self, axis, start, length)

    def footprint(self, axis: int, length: int) -> int:
        rows = self.matrix.shape[SAMPLES]
        if axis == FEATURES:  # a range of features may begin and end inside a row
            rows = min(length // self._width + 2, rows)
        # Count the rows that are read, and a copy in case they are sparse or not in C order.
        return self.matrix.footprint(SAMPLES, rows) + Matrix.footprint(self.matrix, SAMPLES, rows)

    def locate(self, sample: int) -> tuple[str, int]:
        return self.name, 0

    def lazy(self) -> Any:
        whole = self.matrix.lazy()
        return None if whole is None else whole.reshape(1, -1)
