"""An iterable of row blocks, regrouped into matrices of a size that is worth a pass."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from .._axes import Axes, Coordinate
from .._engine.resources import Resources
from .._errors import InputError, warn
from .._numerics.blocks import dense
from .._privacy import without_folders
from .._protocols import Block, Matrix
from .._stores.spool import spool
from .._workspace import Workspace
from .align import LooseNames, is_transposed, match
from .join_warnings import MANY, whole_samples_warning
from .open import conversion_of, selection
from .reading import AS_STORED, Conversion, Reading
from .source import Source, as_matrix
from .views.columns import Preselected
from .views.joined import joined_coordinate
from .views.reshaped import arranged

_NAME = "the iterable"
_BATCH = 2**26  # bytes


def is_stream(data: Any) -> bool:
    if hasattr(data, "shape") or hasattr(data, "__array__"):
        return False
    whole = str, bytes, os.PathLike, list, tuple, range, Mapping
    return isinstance(data, Iterable) and not isinstance(data, whole)


def blocks_of(stream: Iterable[Any]) -> Iterator[Any]:
    """At least one block. Of a loader's `(x, y)`, only x."""
    number = -1
    for number, item in enumerate(stream):
        x, *others = item if isinstance(item, tuple | list) and item else [None]
        shape = getattr(x, "shape", ())
        if shape and any(_is_target(y, x) for y in others):
            item = x
        elif not number and shape[1:] and [getattr(y, "shape", ()) for y in others] == [shape]:
            warn(
                "The iterable yields two arrays of one shape, and both were taken as samples. "
                "If they are (x, y), give (x for x, y in loader)."
            )
        yield item
    if number < 0:
        raise InputError("The iterable gave no blocks of samples. Was it already used up?")


def _is_target(y: Any, x: Any) -> bool:
    """Whether y says something of the samples in x, and is not more samples like them."""
    if not hasattr(y, "shape"):  # a class, a name, a list of them, or a dictionary
        return not (isinstance(y, list | tuple) and y and np.shape(y[0]) == tuple(x.shape[1:]))
    ours, theirs = tuple(x.shape), tuple(y.shape)
    return len(theirs) != len(ours) or (theirs[:1] == ours[:1] and theirs[1:] != ours[1:])


@dataclass(frozen=True, eq=False)
class _Batch(Matrix):
    values: np.ndarray
    axes: Axes
    dtype: np.dtype
    warnings: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    conversion: Conversion = AS_STORED
    name: str = _NAME
    in_memory: bool = True
    portable: bool = False

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self.values[samples, features]

    def footprint(self, axis: int, length: int) -> int:
        return 0

    def stamp(self) -> str:
        return ""


def refuse_checkpoint(resources: Resources) -> None:
    if resources.checkpoint is not None:
        raise InputError(
            "An iterable cannot be read again, so it cannot resume. Leave out `checkpoint=`."
        )


def batches(stream: Iterable[Any], reading: Reading, resources: Resources) -> Iterator[Matrix]:
    """The stream opened and regrouped, with all its samples: `rows` counts over the whole."""
    return regrouped(_opened(blocks_of(stream), replace(reading, rows=None)), resources)


def regrouped(matrices: Iterator[Matrix], resources: Resources) -> Iterator[Matrix]:
    """At least one matrix, each of which lasts until the next is asked for.

    Rows are copied as they come, since a generator may reuse its buffer.
    """
    first = next(matrices)
    d, axes, attrs = first.shape[1], first.axes, first.attrs
    warnings = tuple(without_folders(warning, first.places) for warning in first.warnings)
    rows = _batch_rows(d, resources)
    values, filled, chosen = np.empty((rows, d), first.dtype), 0, selection(first)
    labels: list[Coordinate | None] = []

    def batch() -> Matrix:
        stacked = _stacked(axes, filled, labels)
        matrix = _Batch(
            values[:filled], stacked, values.dtype, warnings, attrs, conversion_of(first)
        )
        return Preselected(matrix, *chosen) if chosen else matrix

    with Workspace() as workspace:
        for number, matrix in enumerate(chain([first], matrices)):
            matrix, start = _in_order_of(axes, matrix, number), 0
            if not np.can_cast(matrix.dtype, values.dtype):
                values = values.astype(np.result_type(matrix.dtype, values.dtype))
            while start < matrix.shape[0]:
                if filled == rows:
                    yield batch()
                    filled, labels = 0, []
                stop = matrix.block_end(0, start, rows - filled)
                block = matrix.read(slice(start, stop), slice(0, d), workspace)
                values[filled : filled + stop - start] = dense(block)
                labels.append(_labels_of(matrix.axes, slice(start, stop)))
                start, filled = stop, filled + stop - start
    yield batch()


def full_batch(like: Matrix, resources: Resources) -> Matrix:
    """Return a stand-in for the longest batch that `regrouped` gives under this budget."""
    shape = _batch_rows(like.shape[1], resources), like.shape[1]
    values = np.broadcast_to(np.zeros((), like.dtype), shape)
    return _Batch(values, _stacked(like.axes, len(values), []), like.dtype)


def _batch_rows(d: int, resources: Resources) -> int:
    return max(min(_BATCH, resources.budget // 4) // (8 * max(d, 1)), 1)


def spooled(matrices: Iterator[Matrix]) -> Matrix:
    """What `regrouped` gives, in scratch space, for work that must read it more than once."""
    first, labels = next(matrices), []

    def blocks() -> Iterator[np.ndarray]:
        for matrix in chain([first], matrices):
            labels.append(_labels_of(matrix.axes, slice(None)))
            yield matrix.read(slice(None), slice(None), Workspace()).reshape(matrix.axes.shape)

    whole = spool(blocks(), _NAME)
    axes = _stacked(first.axes, whole.shape[0], labels)
    whole = replace(whole, axes=axes, warnings=first.warnings, conversion=conversion_of(first))
    return Preselected(whole, *chosen) if (chosen := selection(first)) else whole


def _labels_of(axes: Axes, samples: slice) -> Coordinate | None:
    found = axes.coords.get(axes.sample_dims[0]) if len(axes.sample_axes) == 1 else None
    return found and replace(found, values=found.values[samples].copy())


def _stacked(axes: Axes, count: int, labels: list[Coordinate | None]) -> Axes:
    """So many samples along one axis, with these features, and labels if every piece has them."""
    stacked = axes.feature_grid.stacked(count)
    if stacked.dims and len(axes.sample_axes) == 1:
        whole = labels and all(labels) and joined_coordinate([*filter(None, labels)])
        coords = {**stacked.coords, **({axes.sample_dims[0]: whole} if whole else {})}
        stacked = replace(stacked, dims=axes.sample_dims + axes.feature_dims, coords=coords)
    return replace(stacked, feature_names=axes.feature_names)


def _opened(blocks: Iterator[Any], reading: Reading) -> Iterator[Matrix]:
    first, few = None, []
    for number, block in enumerate(blocks):
        matrix = as_matrix(block, reading)
        if len((axes := matrix.axes).shape) < 2:
            raise InputError(
                f"Block {number} of the iterable has shape {axes.shape}. Each block must be "
                "samples × features: give a single sample the shape (1, features), or say "
                "`sample_axes=()`."
            )
        first = first or axes
        if is_transposed(first, axes) and not isinstance(block, Source):
            matrix = as_matrix(block, replace(reading, sample_axes=first.sample_dims))
        if reading.sample_axes is None and number < MANY:
            few.append(_Batch(np.empty(0), matrix.axes, matrix.dtype))  # without its values
            if number == MANY - 1:
                for warning in whole_samples_warning(few, "The blocks of the iterable"):
                    warn(warning)
        yield matrix


def _in_order_of(first: Axes, matrix: Matrix, number: int) -> Matrix:
    name, axes = f"Block {number} of the iterable", matrix.axes
    found = match(first.feature_grid, axes.feature_grid)
    if not found or len(axes.feature_shape) != len(first.feature_shape):
        raise InputError(
            f"{name} has samples of shape {axes.feature_shape}, but those before it have "
            f"{first.feature_shape}."
        )
    names = axes.feature_names, first.feature_names
    loose = any(isinstance(each, LooseNames) for each in names)
    if any(names) and not loose and (not all(names) or found.unlike):
        raise InputError(f"{name} names its features unlike the first.")
    for unlike in found.unlike:
        warn(unlike.warning("A block of the iterable", "the first"))
    return arranged(matrix, first, replace(found, unlike=()), "")
