"""An iterable of row blocks, regrouped into matrices of a size that is worth a pass."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from .._axes import Axes
from .._engine.resources import Resources
from .._errors import InputError
from .._protocols import Block, Matrix
from .._source import as_matrix
from .._storage.reading import Reading
from .._storage.spool import spool
from .._workspace import Workspace

_NAME = "the iterable"
_BATCH = 2**26  # bytes


def is_stream(data: Any) -> bool:
    whole = str, bytes, os.PathLike, list, tuple, Mapping
    return isinstance(data, Iterable) and not isinstance(data, whole) and not hasattr(data, "shape")


@dataclass(frozen=True, eq=False)
class _Batch(Matrix):
    values: np.ndarray
    axes: Axes
    dtype: np.dtype
    doubts: tuple[str, ...]
    name: str = _NAME
    portable: bool = False

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self.values[samples, features]

    def footprint(self, axis: int, length: int) -> int:
        return 0

    def stamp(self) -> str:
        return ""


def batches(blocks: Iterable[Any], reading: Reading, resources: Resources) -> Iterator[Matrix]:
    """At least one matrix, each of which lasts until the next is asked for.

    Rows are copied as they come, since a generator may reuse its buffer.
    """
    matrices = _matrices(blocks, reading)
    first = next(matrices, None)
    if first is None:
        raise InputError("The iterable gave no blocks of samples. Was it already used up?")
    d, axes, doubts = first.shape[1], first.axes, first.doubts
    rows = max(min(_BATCH, resources.budget // 4) // (8 * max(d, 1)), 1)
    values, filled = np.empty((rows, d), first.dtype), 0

    def batch() -> Matrix:
        shaped = Axes((filled, *axes.feature_shape), feature_names=axes.feature_names)
        return _Batch(values[:filled], shaped, values.dtype, doubts)

    with Workspace() as workspace:
        for matrix in chain([first], matrices):
            if not np.can_cast(matrix.dtype, values.dtype):
                values = values.astype(np.result_type(matrix.dtype, values.dtype))
            start = 0
            while start < matrix.shape[0]:
                if filled == rows:
                    yield batch()
                    filled = 0
                stop = matrix.block_end(0, start, rows - filled)
                block = matrix.read(slice(start, stop), slice(0, d), workspace)
                dense = block if isinstance(block, np.ndarray) else block.toarray()
                values[filled : filled + len(dense)] = dense
                start, filled = stop, filled + len(dense)
    yield batch()


def _matrices(blocks: Iterable[Any], reading: Reading) -> Iterator[Matrix]:
    expected = None
    for number, block in enumerate(blocks):
        matrix = as_matrix(block, reading)
        axes = matrix.axes
        if len(axes.shape) < 2:
            raise InputError(
                f"Block {number} of the iterable has shape {axes.shape}. Each block must be "
                "samples × features: give a single sample the shape (1, features)."
            )
        expected = expected or axes
        if axes.feature_shape != expected.feature_shape:
            raise InputError(
                f"Block {number} of the iterable has samples of shape {axes.feature_shape}, but "
                f"those before it have {expected.feature_shape}."
            )
        if axes.feature_names != expected.feature_names:
            raise InputError(f"Block {number} of the iterable names its features unlike the first.")
        yield matrix


def spooled(matrices: Iterator[Matrix]) -> Matrix:
    """The stream in scratch space, for work that must read it more than once."""
    first = next(matrices)

    def blocks() -> Iterator[np.ndarray]:
        for matrix in chain([first], matrices):
            assert isinstance(matrix, _Batch)
            yield matrix.values.reshape(matrix.axes.shape)

    return replace(spool(blocks(), _NAME, first.axes.feature_names), doubts=first.doubts)
