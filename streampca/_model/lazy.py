"""Projection, recovery and denoising of a Dask array, as another Dask array."""

import pickle
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

from .._axes import Axes
from .._blas import check_blas
from .._engine.resources import Resources
from .._errors import InputError
from .._numerics.missing import locating
from .._protocols import Matrix, Transform
from .._stores.arrays.memory import InMemory
from .._workspace import Workspace

_CHUNK = 2**27  # bytes; Dask's own default


def mapped(
    matrix: Matrix,
    names: tuple[str, ...] | None,
    transform: Transform,
    axes: Axes,
    dtype: np.dtype,
    remedy: str,
    resources: Resources,
) -> Any:
    """Return a Dask array that applies `transform` to the matrix.

    Nothing is computed yet. The result is chunked along the samples as the input is, except that
    chunks too large for the budget are split.
    """
    import dask.array as da
    from dask.delayed import delayed

    if resources.checkpoint is not None:
        raise InputError("A lazy result has nothing to resume. Give `out=` with `checkpoint=`.")
    lazy, width = matrix.lazy(), axes.flat_shape[1]
    # Each thread holds a chunk in pieces and joined, its centred copy in float64, and the result.
    row = matrix.shape[1] * (2 * matrix.dtype.itemsize + 8) + width * (dtype.itemsize + 8)
    most = max(min(resources.budget // resources.threads, 4 * _CHUNK) // row, 1)
    rows = tuple(part for length in lazy.chunks[0] for part in _parts(length, most)) or (0,)
    starts = np.cumsum([0, *rows[:-1]])[:, None]

    # This empty matrix names the data in messages, so that the data need not go into every task.
    named = InMemory(np.empty((0, 0)), matrix.name)
    flat = da.map_blocks(
        _map_chunk,
        lazy.rechunk((rows, -1), method="tasks"),
        da.from_array(starts, chunks=1),
        delayed(bytes, pure=True)(pickle.dumps((transform, named, names, remedy))),
        chunks=(rows, (width,)),
        meta=np.empty((0, 0), dtype),
    )
    folded = flat.reshape(axes.sample_shape + axes.feature_shape)
    return folded.transpose(np.argsort(axes.sample_axes + axes.feature_axes).tolist())


def _parts(length: int, most: int) -> list[int]:
    count = ceil(length / most)
    cuts = [length * part // count for part in range(count)]
    return [stop - start for start, stop in pairwise([*cuts, length])]


def _map_chunk(chunk: np.ndarray, start: np.ndarray, payload: bytes) -> np.ndarray:
    check_blas()
    transform, named, names, remedy = pickle.loads(payload)
    with Workspace() as workspace, locating(named, names, remedy):
        return transform(start.item(), chunk, workspace)
