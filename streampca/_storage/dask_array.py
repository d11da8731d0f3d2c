"""A Dask array, computed block by block in the thread that asks."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from .._axes import Axes
from .._protocols import Matrix
from .._workspace import Workspace
from .arrays.array import block_dtype, flat_chunks
from .arrays.memory import assign, realised


def with_known_chunks(array: Any) -> Any:
    """`compute_chunk_sizes` changes its array, so it gets a copy."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


class DaskMatrix(Matrix):
    portable = False

    def __init__(self, array: Any, name: str, axes: Axes, attrs: Mapping[str, Any]) -> None:
        self.array, self.name, self.axes, self.attrs = array, name, axes, attrs
        self.dtype = block_dtype(array.dtype, name)
        if isinstance(array._meta, np.ma.MaskedArray) and self.dtype.kind != "f":
            self.dtype = np.dtype(np.float64)
        self.chunks = flat_chunks(axes, array.chunksize)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        shape = samples.stop - samples.start, features.stop - features.start
        block = workspace.buffer("stored block", shape, self.dtype)
        for region, view in self.axes.regions(samples, block, features):
            assign(view, realised(self.array[region].compute(scheduler="synchronous")))
        return block

    def block_end(self, axis: int, start: int, length: int) -> int:
        stop = min(start + length, self.shape[axis])
        group = (self.axes.sample_axes, self.axes.feature_axes)[axis]
        if not group:
            return stop
        inner = prod(self.axes.shape[other] for other in group[1:])
        edges = [0, *accumulate(side * inner for side in self.array.chunks[group[0]])]
        edge = edges[bisect_right(edges, stop) - 1]
        return edge if edge > start else stop

    def footprint(self, axis: int, length: int) -> int:
        """The block, the pieces that Dask joins, their join, and a chunk with its input."""
        chunk = prod(self.array.chunksize) * self.dtype.itemsize
        return 3 * super().footprint(axis, min(length, self.shape[axis])) + 2 * chunk

    def stamp(self) -> str:
        return str(self.array.name)
