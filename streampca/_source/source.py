"""Data that has been opened, and stays in its storage."""

from collections.abc import Iterator, Mapping
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._protocols import Matrix
from .open import open_matrix
from .reading import Columns, Reading, SampleAxes
from .views.rows import Rows


def open(
    data: Any,
    *,
    dataset: str | None = None,
    sample_axes: SampleAxes | None = None,
    columns: Columns | None = None,
    rows: Columns | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    encoding: str | None = None,
    image_size: tuple[int, int] | None = None,
    gray: bool = False,
) -> "Source":
    """Open data lazily, saying how to read it.

    Parameters
    ----------
    data
        A path, URL or glob; a folder of images; an array (NumPy, SciPy sparse, h5py, Zarr, Dask,
        xarray); a pandas frame; or a list of these, whose samples are joined in order.
    dataset
        The array within a file. By default, the file's one plausible matrix.
    sample_axes
        The axes that run over samples, by number or name; axis 0 by default. The other axes are
        flattened to features.
    columns
        The features to keep: indices, ranges, names, a boolean mask, or the name of such a mask
        in the file.
    rows
        The samples to keep, spelt in the same ways.
    delimiter, decimal, header, encoding
        For a text table, where what is found from the file itself is wrong or ambiguous.
        `header` is the line of names, counted from 1, or 0 for none.
    image_size, gray
        For image files: the (height, width) to resize each to, and whether to make it grey first.
    """
    return Source(as_matrix(data, Reading.of(locals())))


def as_matrix(data: Any, reading: Reading) -> Matrix:
    if isinstance(data, list | tuple):
        data = [item._matrix if isinstance(item, Source) else item for item in data]
    return open_matrix(data._matrix if isinstance(data, Source) else data, reading)


def matrix_of(source: "Source") -> Matrix:
    return source._matrix


class Source:
    """A read-only array that stays in its storage. Indexing reads the samples that it needs."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix

    @property
    def name(self) -> str:
        return self._matrix.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._matrix.axes.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._matrix.dtype

    @property
    def n_samples(self) -> int:
        return prod(self.sample_shape)

    @property
    def n_features(self) -> int:
        return prod(self.feature_shape)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self._matrix.axes.sample_shape

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self._matrix.axes.feature_shape

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._matrix.axes.feature_names

    @property
    def attrs(self) -> Mapping[str, Any]:
        return MappingProxyType(dict(self._matrix.attrs))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        kind = "" if self._matrix.nonzeros is None else "sparse "
        return (
            f"<Source {self.name}: {self.shape} {kind}{self.dtype}, "
            f"{self.n_samples:,} samples × {self.n_features:,} features>"
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A Source cannot become an array without being read into a copy.")
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        axes = self._matrix.axes
        wanted, key = _split(key, self.shape)
        order = axes.sample_axes + axes.feature_axes
        held = np.empty([len(wanted[axis]) for axis in order], self.dtype)
        if held.size:
            samples = _flat([wanted[axis] for axis in axes.sample_axes], axes.sample_shape)
            features = _flat([wanted[axis] for axis in axes.feature_axes], axes.feature_shape)
            Rows(self._matrix, samples).fill(features, held.reshape(len(samples), len(features)))
        result = held.transpose(np.argsort(order))[key]
        # The result owns its memory, and is copied only if it is not all that was read.
        if result.base is held and (result.shape, result.strides) == (held.shape, held.strides):
            return held
        return result if result.base is None else result.copy()


def _flat(positions: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """The flat index of every combination of positions on the axes."""
    if len(shape) == 1:
        return positions[0]
    return np.ravel(np.ravel_multi_index(np.ix_(*positions), shape) if shape else 0)


def _split(key: Any, shape: tuple[int, ...]) -> tuple[list[np.ndarray], tuple[Any, ...]]:
    """The positions that a key needs on each axis, and the key to use on just those."""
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
    """A slice or an array of integers for each axis, with any `None` and `...` left in place."""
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
