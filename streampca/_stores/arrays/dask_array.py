"""A Dask array as a matrix: lazy for a cluster, or computed block by block by local workers."""

import sys
from bisect import bisect_right
from collections.abc import Mapping
from functools import cached_property, partial
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from ..._axes import Axes
from ..._internals import empty_chunk
from ..._protocols import Matrix
from ..._workspace import Workspace
from .array import block_dtype, flat_chunks
from .memory import Once, assign, realised

_SHARED = 2**23  # the most bytes of reductions whose results are kept for all the chunks
_LARGE = 2**25  # bytes; a smaller array gets no warning that Dask may hold all of it


def with_known_chunks(array: Any) -> Any:
    """Return the array with known chunk sizes, and compute the sizes if they are unknown.

    `compute_chunk_sizes` changes its array in place, so it is called on a copy.
    """
    if not np.isnan(array.shape).any():
        return array
    import dask

    held = _futures(array)
    with dask.config.set({"scheduler": held[0].client} if held else {}):
        return array.copy().compute_chunk_sizes()


def reduction_warnings(array: Any, name: str) -> tuple[str, ...]:
    """Return a warning if computing a large array may hold all of it in memory."""
    if array.nbytes <= _LARGE or not _reductions(dict(array.__dask_graph__())):
        return ()
    return (
        f"Chunks of {name} wait for a reduction over others, as after polyfit or "
        "mean. Dask computes that outside `memory=`, and may hold all the data for it. "
        'Give the plain data with a step such as `steps="detrend"` or '
        '`steps="anomaly=month"`, or compute the reduction first.',
    )


class DaskMatrix(Matrix):
    portable = False

    def __init__(self, array: Any, name: str, axes: Axes) -> None:
        self.array, self.name, self.axes = array, name, axes.unlabelled
        self.shape, self.flattened = axes.flat_shape, axes.flattened
        self.dtype = block_dtype(array.dtype, name)
        if isinstance(empty_chunk(array), np.ma.MaskedArray) and self.dtype.kind != "f":
            self.dtype = np.dtype(np.float64)
        self.chunks = flat_chunks(axes, array.chunksize)
        self._local = Once(partial(_for_this_process, array))

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        from dask.local import get_sync

        shape = samples.stop - samples.start, features.stop - features.start
        block = workspace.buffer("stored block", shape, self.dtype)
        for region, view in self.axes.regions(samples, block, features):
            assign(view, realised(self._local()[region].compute(scheduler=get_sync)))
        return block

    def lazy(self) -> Any:
        axes, meta = self.axes, np.empty((0,) * self.array.ndim, self.dtype)
        plain = self.array.map_blocks(partial(_plain, self.dtype), meta=meta)
        return plain.transpose(axes.sample_axes + axes.feature_axes).reshape(axes.flat_shape)

    def block_end(self, axis: int, start: int, length: int) -> int:
        stop, edges = min(start + length, self.shape[axis]), self._edges[axis]
        edge = edges[bisect_right(edges, stop) - 1]
        return edge if edge > start else stop

    def footprint(self, axis: int, length: int) -> int:
        """Count the block, Dask's pieces of it, their concatenation, and a chunk with its input."""
        chunk = prod(self.array.chunksize) * self.dtype.itemsize
        return 3 * super().footprint(axis, min(length, self.shape[axis])) + 2 * chunk

    def stamp(self) -> str:
        return str(self.array.name) + self.axes.stamp

    @cached_property
    def _edges(self) -> list[list[int]]:
        """The sample numbers and the feature numbers at which chunks begin and end.

        Only the outermost sample axis and the outermost feature axis are considered.
        """
        edges = []
        for group in (self.axes.sample_axes, self.axes.feature_axes):
            inner = prod(self.axes.shape[other] for other in group[1:])
            sides = self.array.chunks[group[0]] if group else ()
            edges.append([0, *accumulate(side * inner for side in sides)])
        return edges


def _plain(dtype: np.dtype, chunk: Any) -> np.ndarray:
    chunk = realised(chunk)
    if type(chunk) is np.ndarray and chunk.dtype == dtype:
        return chunk
    assign(plain := np.empty(chunk.shape, dtype), chunk)
    return plain


def _futures(collection: Any) -> list[Any]:
    distributed = sys.modules.get("distributed")
    return distributed.futures_of(collection) if distributed else []


def _for_this_process(array: Any) -> Any:
    """Return a version of the array that this process can compute block by block.

    Its graph fetches persisted chunks from the cluster, and its reductions are already computed.
    """
    fetching = {future.key: (future.result,) for future in _futures(array)}
    graph = {**array.__dask_graph__(), **fetching}
    if not _compute_reductions(graph) and not fetching:
        return array
    return type(array)(graph, array.name, array.chunks, meta=empty_chunk(array))


def _compute_reductions(graph: dict[Any, Any]) -> bool:
    """Replace the reductions in a graph by their values, and return whether there were any.

    Each block is computed on its own, so every block would otherwise read all the data again.
    """
    from dask.local import get_sync
    from dask.optimization import cull
    from dask.sizeof import sizeof

    size = 0
    for key in _reductions(graph):
        value = get_sync(cull(graph, [key])[0], key)
        if (size := size + sizeof(value)) > _SHARED:
            break
        graph[key] = value
    return size > 0


def _reductions(graph: Mapping[Any, Any]) -> list[Any]:
    """Return the keys of the tasks that depend on many chunks and that many tasks depend on.

    An example is the mean in x − x.mean(0).
    """
    from dask.core import get_deps, toposort

    needs, needed_by = get_deps(graph)
    reduced: dict[Any, None] = {}  # an ordered set
    for key in toposort(graph, needs):
        # A task counts if it needs several chunks of one array, or needs a task that counts.
        arrays = [each[0] for each in needs[key] if isinstance(each, tuple)]
        if len(set(arrays)) < len(arrays) or not reduced.keys().isdisjoint(needs[key]):
            reduced[key] = None
    # Up to three tasks may need a result merely because neighbouring chunks overlap.
    return [key for key in reduced if len(needed_by[key]) > 3]
