"""Data that has been opened but not read."""

from collections.abc import Iterator, Mapping
from math import prod
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._protocols import SAMPLES, Matrix
from ._storage.opening import open_matrix
from ._storage.reading import Columns, Reading, SampleAxes
from ._workspace import Workspace

_BLOCK = 2**24


def open(
    data: Any,
    *,
    dataset: str | None = None,
    sample_axes: SampleAxes | None = None,
    columns: Columns | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    encoding: str | None = None,
) -> "Source":
    """Open data lazily, saying how to read it.

    Parameters
    ----------
    data
        A path, URL or glob; an array (NumPy, SciPy sparse, h5py, Zarr, Dask, xarray); a pandas
        frame; or a list of these, whose samples are joined in order.
    dataset
        The array within a file. By default, the file's one plausible matrix.
    sample_axes
        The axes that run over samples, by number or name; axis 0 by default. The other axes are
        flattened to features.
    columns
        The features to keep: indices, ranges, names, a boolean mask, or the name of such a mask
        in the file.
    delimiter, decimal, header, encoding
        For a text table, where what is found from the file itself is wrong or ambiguous.
        `header` is the line of names, counted from 1, or 0 for none.
    """
    reading = Reading(dataset, sample_axes, columns, delimiter, decimal, header, encoding)
    return Source(as_matrix(data, reading))


def as_matrix(data: Any, reading: Reading) -> Matrix:
    if isinstance(data, list | tuple):
        data = [item._matrix if isinstance(item, Source) else item for item in data]
    return open_matrix(data._matrix if isinstance(data, Source) else data, reading)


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
            _gather(self._matrix, samples, features, held.reshape(len(samples), len(features)))
        result = held.transpose(np.argsort(order))[key]
        if result.base is held and (result.shape, result.strides) == (held.shape, held.strides):
            return held
        return result if result.base is None else result.copy()


def _gather(matrix: Matrix, samples: np.ndarray, features: np.ndarray, out: np.ndarray) -> None:
    """Read at these ascending indices. Samples that lie within a block are read together."""
    cover = slice(int(features[0]), int(features[-1]) + 1)
    length = max(1, _BLOCK // ((cover.stop - cover.start) * out.itemsize))
    done = 0
    with Workspace() as workspace:
        while done < len(samples):
            start = int(samples[done])
            end = int(np.searchsorted(samples, matrix.block_end(SAMPLES, start, length)))
            block = matrix.read(slice(start, int(samples[end - 1]) + 1), cover, workspace)
            if end - done < block.shape[0]:
                block = block[samples[done:end] - start]
            if len(features) < block.shape[1]:
                block = block[:, features - cover.start]
            out[done:end] = block if matrix.nonzeros is None else block.toarray()
            done = end


def _flat(positions: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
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
