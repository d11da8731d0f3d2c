"""Sources from arrays that the caller already holds."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._internals import is_instance
from .._protocols import Matrix
from .._stores.arrays.array import Array, Folded, block_dtype
from .._stores.arrays.dask_array import DaskMatrix, reduction_warnings, with_known_chunks
from .._stores.arrays.memory import Copied, Foreign, InMemory, realised, shared_map
from .._stores.arrays.strided import Strided, extent
from .._stores.files import File
from .._stores.lazy_inputs import Backed
from .reading import SampleAxes, check_sparse_axes, fold
from .source import Source


def object_source(data: Any, sample_axes: SampleAxes | None, name: str) -> Source:
    if is_instance(data, "scipy.sparse", "sparray", "spmatrix"):
        return _sparse(data, sample_axes)
    if is_instance(data, "dask.array", "Array"):
        data = with_known_chunks(data)
        axes = fold(name, data.shape, sample_axes)
        matrix = Backed(DaskMatrix(data, "the Dask array", axes), data)
        return Source.bare(matrix, axes).warned(*reduction_warnings(data, matrix.name))
    sliceable = all(hasattr(data, each) for each in ("shape", "dtype", "__getitem__"))
    is_series = is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series")
    if sliceable and not isinstance(data, np.ndarray) and not is_series:
        axes = fold(name, tuple(data.shape), sample_axes)
        return Source.bare(sliceable_matrix(data, name, axes), axes)
    if not isinstance(data, list | tuple | range) and not hasattr(data, "__array__"):
        raise InputError(
            f"The data is of the type {type(data).__name__}. Give a path, a URL, a glob, an array "
            "or a list of them."
        )
    values = numbers(data)
    axes = fold(name, values.shape, sample_axes)
    if is_instance(data, "polars", "DataFrame") and axes.sample_axes == (0,):
        axes = replace(axes, feature_names=tuple(data.columns))
    return Source.bare(dense_matrix(values, name, axes), axes)


def numbers(data: Any) -> np.ndarray:
    try:
        values = data if np.ma.isMaskedArray(data) else np.asarray(data)
        if values.dtype == object and values.ndim == 1 and any(map(np.ndim, values[:1])):
            return np.array(values.tolist())  # a frame's column of vectors, after `to_numpy`
        if values.dtype == object and not any(isinstance(v, str | bytes) for v in values.flat):
            return values.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"The data is not a rectangular array of numbers: {error}") from error
    return values


def dense_matrix(values: np.ndarray, name: str, axes: Axes) -> Matrix:
    dtype = block_dtype(values.dtype, name)
    if np.ma.is_masked(values):
        dtype = dtype if dtype.kind == "f" else np.dtype(np.float64)
    else:
        values = np.asarray(values)
        if mapped := _mapped(values):
            return Folded(mapped, axes)
        turned = values.transpose(axes.sample_axes + axes.feature_axes)
        one_axis = len(axes.sample_axes) == 1
        folds = turned.flags.c_contiguous or (
            one_axis and (turned.ndim <= 2 or turned[:1].flags.c_contiguous)
        )
        if folds and dtype == values.dtype and values.flags.aligned and not shared_map(values):
            return InMemory(turned.reshape(axes.flat_shape), name)
    fortran = bool(values.flags.fnc)
    array = Copied(name=name, shape=values.shape, dtype=dtype, fortran=fortran, values=values)
    matrix = Folded(array, axes)
    return Backed(matrix, values) if shared_map(values) else matrix


def _mapped(values: np.ndarray) -> Array | None:
    """Return a view of a memmap as an array in its file, which other processes can read too.

    Return None if the values are no such view.
    """
    if not values.size or min(values.strides) <= 0 or not (mapped := shared_map(values)):
        return None
    whole, pages = mapped
    if not whole.filename or not (path := Path(whole.filename)).is_file():
        return None
    offset = whole.offset + values.ctypes.data - whole.ctypes.data
    file = File.at(path)
    head = np.asarray(whole).ravel("K")[:4096].tobytes()
    try:
        with file.open() as stream:  # another file may have taken that name since it was mapped
            stream.seek(whole.offset)
            if path.stat().st_size != pages.size() or stream.read(len(head)) != head:
                return None
    except PermissionError:  # Windows lets nobody else open a temporary file
        return None
    if extent(values.shape, values.strides, values.itemsize) + offset > pages.size():
        return None
    return Strided(
        name=file.name,
        shape=values.shape,
        dtype=values.dtype,
        file=file,
        fortran=values.strides[0] < values.strides[-1],
        offset=offset,
        strides=values.strides,
    )


def sliceable_matrix(
    data: Any, name: str, axes: Axes, chunks: tuple[int, ...] | None = None
) -> Matrix:
    """Return a matrix that reads any object that can be sliced.

    Its type is that of the first value, since netCDF4 unpacks and masks values as it reads them.
    """
    shape = tuple(map(int, data.shape))
    first = realised(data[(slice(0, 1),) * len(shape)])
    dtype = block_dtype(first.dtype, name)
    if np.ma.isMaskedArray(first) and dtype.kind != "f":
        dtype = np.dtype(np.float64)
    array = Foreign(name=name, shape=shape, dtype=dtype, chunks=chunks, values=data)
    return Backed(Folded(array, axes), data)


def _sparse(data: Any, sample_axes: SampleAxes | None) -> Source:
    from .._stores.arrays.sparse import Lines, SparseRows

    name = "the sparse matrix"
    axes = fold(name, data.shape, sample_axes)
    check_sparse_axes(axes, name)
    turned = (
        data.reshape((-1, 1)) if data.ndim == 1 else data.T if axes.sample_axes == (1,) else data
    )
    rows = turned.tocsr()
    vectors = rows.data, rows.indices, rows.indptr
    data_, indices, indptr = (
        Copied(name=name, shape=v.shape, dtype=v.dtype, values=v) for v in vectors
    )
    matrix = SparseRows(Lines.of(name, data_, indices, indptr, axes.flat_shape[1]), axes)
    matrix.resident = 0 if rows is turned else sum(vector.nbytes for vector in vectors)
    return Source.bare(matrix, axes)
