"""Reading the part of a source that a NumPy index asks for."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._axes import Axes
from .._protocols import Matrix
from .views.rows import Rows


def indexed(matrix: Matrix, axes: Axes, key: Any) -> Any:
    """Return `array[key]`, where the array has these axes and the values of the matrix."""
    wanted, key = _split(key, axes.shape)
    order = axes.sample_axes + axes.feature_axes
    held = np.empty([len(wanted[axis]) for axis in order], matrix.dtype)
    if held.size:
        samples = _flat([wanted[axis] for axis in axes.sample_axes], axes.sample_shape)
        features = _flat([wanted[axis] for axis in axes.feature_axes], axes.feature_shape)
        Rows(matrix, samples).fill(features, held.reshape(len(samples), len(features)))
    result = held.transpose(np.argsort(order))[key]
    # The result owns its memory, and is copied only if it is not all that was read.
    if result.base is held and (result.shape, result.strides) == (held.shape, held.strides):
        return held
    return result if result.base is None else result.copy()


def _flat(positions: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return the flat index of every combination of these positions on the axes."""
    if len(shape) == 1:
        return positions[0]
    return np.ravel(np.ravel_multi_index(np.ix_(*positions), shape) if shape else 0)


def _split(key: Any, shape: tuple[int, ...]) -> tuple[list[np.ndarray], tuple[Any, ...]]:
    """Return the positions that a key needs on each axis, and a key for an array of only those."""
    items = list(_plain_items(key, shape))
    indexing = [at for at, item in enumerate(items) if item is not None and item is not ...]
    wanted = []
    for axis, (at, length) in enumerate(zip(indexing, shape, strict=True)):
        if isinstance(item := items[at], slice):
            positions = range(length)[item]
            items[at] = slice(None, None, 1 if positions.step > 0 else -1)
            wanted.append(np.arange(positions.start, positions.stop, positions.step)[items[at]])
        elif not item.ndim and -length <= item < length:
            items[at] = 0
            wanted.append(np.array([int(item) % length]))
        else:
            if (outside := item[(item < -length) | (item >= length)]).size:
                raise IndexError(f"index {outside[0]} is outside axis {axis}, of length {length}")
            needed, places = np.unique(item % length, return_inverse=True)
            items[at] = places.reshape(item.shape)[()]
            wanted.append(needed)
    return wanted, tuple(items)


def _plain_items(key: Any, shape: tuple[int, ...]) -> Iterator[Any]:
    """Yield a slice or an array of integers for each axis, with `None` and `...` left in place."""
    items: list[Any] = [
        item if item is None or item is ... or isinstance(item, slice) else np.asarray(item)
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    is_mask = [isinstance(item, np.ndarray) and item.dtype == bool for item in items]
    widths = [
        item.ndim if mask else int(item is not None and item is not ...)
        for item, mask in zip(items, is_mask, strict=True)
    ]
    if (spare := len(shape) - sum(widths)) < 0:
        raise IndexError(f"too many indices for the shape {shape}")
    axis = 0
    for item, mask, width in zip(items, is_mask, widths, strict=True):
        if item is ...:
            yield from [item, *[slice(None)] * spare]
            axis, spare = axis + spare, 0
        elif mask:
            if item.shape != shape[axis : axis + width] or not width:
                raise IndexError(f"a mask of the shape {item.shape} does not fit {shape}")
            yield from item.nonzero()
        elif not isinstance(item, np.ndarray):
            yield item
        elif item.dtype.kind in "iu" or not item.size:
            yield item.astype(np.intp)
        else:
            raise IndexError("indices are integers, slices, and arrays of integers or booleans")
        axis += width
    yield from [slice(None)] * spare
