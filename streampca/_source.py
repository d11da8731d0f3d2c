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
    header: bool | None = None,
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
        wanted, key = _split(key, self.shape, axes.sample_axes)
        numbers = np.ravel_multi_index(np.ix_(*wanted), axes.sample_shape).ravel()
        held = self._samples(numbers).reshape(*map(len, wanted), *axes.feature_shape)
        result = held.transpose(np.argsort(axes.sample_axes + axes.feature_axes))[key]
        # A part must not keep alive all that was read for it.
        return result.copy() if result.size < held.size else result

    def _samples(self, numbers: np.ndarray) -> np.ndarray:
        """The samples with these ascending numbers; those within a block are read together."""
        matrix, features = self._matrix, slice(0, self.n_features)
        out = np.empty((len(numbers), self.n_features), self.dtype)
        length = max(1, _BLOCK // max(1, out[:1].nbytes))
        done = 0
        with Workspace() as workspace:
            while done < len(numbers) and out.size:
                start = int(numbers[done])
                end = int(np.searchsorted(numbers, matrix.block_end(SAMPLES, start, length)))
                block = matrix.read(slice(start, int(numbers[end - 1]) + 1), features, workspace)
                if end - done < block.shape[0]:
                    block = block[numbers[done:end] - start]
                out[done:end] = block if matrix.nonzeros is None else block.toarray()
                done = end
        return out


def _split(
    key: Any, shape: tuple[int, ...], sample_axes: tuple[int, ...]
) -> tuple[list[np.ndarray], tuple[Any, ...]]:
    """The positions that a key needs on each sample axis, and the key to use on just those."""
    items = list(_plain_items(key, shape))
    wanted, axis = [], 0
    for at, item in enumerate(items):
        if item is None or item is ...:
            continue
        if axis in sample_axes and isinstance(item, slice):
            positions = range(shape[axis])[item]
            order = slice(None, None, 1 if positions.step > 0 else -1)
            wanted.append(np.arange(positions.start, positions.stop, positions.step)[order])
            items[at] = order
        elif axis in sample_axes:
            if ((item < -shape[axis]) | (item >= shape[axis])).any():
                raise IndexError(f"index {item} is outside axis {axis}, of length {shape[axis]}")
            needed, places = np.unique(item.astype(np.intp) % shape[axis], return_inverse=True)
            wanted.append(needed)
            items[at] = places.reshape(item.shape)[()]
        axis += 1
    return wanted, tuple(items)


def _plain_items(key: Any, shape: tuple[int, ...]) -> Iterator[Any]:
    """A slice or an array of integers for each axis, with any `None` and `...` left in place."""
    items = [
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
