"""Weights, masks and labels that the caller gives, with the labels that they came with."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from .._axes import Axes
from .._internals import is_instance
from .._stores.declared_sizes import check_declared
from .._stores.detect import open_item
from .._stores.files import File
from .._workspace import Workspace
from .align import Labelled, index_texts
from .features import numeric_on_axes
from .reader import Reader
from .reading import Reading
from .samples import Samples
from .source import Source
from .times import Times


def labelled(given: Any) -> Labelled:
    """Return the values of a source, a DataArray, a pandas Series or any array, on their grid."""
    if is_instance(given, "xarray", "DataArray") and given.ndim:
        with open_item(given) as reader:
            assert isinstance(reader, Reader)
            part = reader.source(given, Reading()).features.part
        places = numeric_on_axes(part.stored_coordinates(part.axes.dims or ()))
        return Labelled(np.asarray(given), whole_grid(part.axes), auxiliary=places)
    if is_instance(given, "pandas", "Series"):
        index = given.index
        numbered = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
        return Labelled(np.asarray(given), series_grid(given), numbered=numbered)
    if isinstance(given, Source):
        return _of_source(given)
    values = np.ma.filled(given.astype(float), np.nan) if np.ma.is_masked(given) else given
    return Labelled(np.asarray(values), Axes(np.shape(values), ()))


def with_labels(wanted: Any, strict: bool = True, shape: tuple[int, ...] | None = None) -> Any:
    """Return a mask with the labels that it came with, and any other selection as it is.

    Zeros and ones are a mask unless they can be distinct indices, as [0, 1] can. If they are as
    few as that, only the `shape` of the samples or features can show that they are a mask.
    """
    values = _numbers(wanted)
    if values is None or not values.ndim:
        return wanted
    if values.dtype.kind != "b":
        is_list = values.shape == (values.size,) and {*values[:2].tolist()} == {*range(values.size)}
        fits = values.size > 2 or (values.shape == shape and not is_list)
        if not fits or not ((values == 0) | (values == 1)).all():
            return wanted
    mask = labelled(wanted)
    return replace(mask, values=mask.values.astype(bool), strict=strict)


def _numbers(wanted: Any) -> np.ndarray | None:
    """Return an array, or nested lists, as an array of numbers. Return None for anything else."""
    first = wanted
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if not (hasattr(first, "dtype") or isinstance(first, Real)):
        return None
    try:
        values = np.asarray(wanted)
    except ValueError:  # a list may mix indices with ranges
        return None
    return values if values.dtype.kind in "biuf" else None


def whole_grid(axes: Axes) -> Axes:
    """Return all the axes of an array as one grid, without the names of its features."""
    return replace(axes, sample_axes=(), feature_names=None)


def series_grid(series: Any) -> Axes:
    """Return the index of a Series as a grid.

    Its labels become names, and dates become times too.
    """
    index, dim = series.index, series.index.name
    coords = {}
    if index.dtype.kind == "M":
        dim = dim or "time"
        coords[dim] = Times.of_datetimes(index.values).as_coordinate()
    dims = (dim,) if isinstance(dim, str) else None
    return Axes((len(index),), (), dims, coords, tuple(index_texts(index).tolist()))


def named_grid(samples: Samples) -> Axes:
    """Return the grid of some samples, with their names if they lie along one axis."""
    grid = samples.grid
    names = samples.names() if len(grid.shape) == 1 else None
    return grid if names is None else replace(grid, feature_names=tuple(names.tolist()))


def _of_source(source: Source) -> Labelled:
    axes, matrix, (n, d) = source.axes, source.matrix, source.matrix.shape
    if files := [File.at(path) for path, _ in matrix.places]:
        check_declared(source.name, f"{n * d:,} values", 8 * n * d, files)
    with Workspace() as workspace:
        block = matrix.read(slice(0, n), slice(0, d), workspace)
        values = np.array(block if matrix.nonzeros is None else block.toarray())
    if d == 1 and not axes.dims:
        return Labelled(values, replace(named_grid(source.samples), shape=(n,)))
    if n == 1 and axes.feature_names:
        return Labelled(values, axes.feature_grid)
    values = values.reshape(axes.sample_shape + axes.feature_shape)
    order = np.argsort(axes.sample_axes + axes.feature_axes)
    return Labelled(values.transpose(order), whole_grid(axes))
