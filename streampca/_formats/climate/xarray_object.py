"""Reading an xarray DataArray or Dataset, whose values may be in memory, Dask or their file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._axes import Auxiliary, Axes, Coordinate
from ..._errors import InputError
from ..._internals import is_loaded
from ..._protocols import Matrix
from ..._source.objects import dense_matrix, numbers, sliceable_matrix
from ..._source.packing import PACKING, POINTERS, coordinate, unpacked_attrs, unpacking
from ..._source.part import NoSuchLabel, Part
from ..._source.projections import projections
from ..._source.reader import Reader
from ..._source.reading import Reading, fold
from ..._source.source import Source
from ..._source.tree_source import LONGEST_COORDINATE
from ..._source.valid_range import within_valid_range
from ..._step import Stepped
from ..._stores.arrays.dask_array import DaskMatrix, reduction_warnings
from ..._stores.arrays.memory import realised
from ..._stores.lazy_inputs import Backed
from ..._stores.tree import plain_attrs
from .cf import is_label
from .time_axis import time_axis


class XarrayReader(Reader):
    format = "xarray"

    def __init__(self, data: Any) -> None:
        self.data, self.is_dataset = data, hasattr(data, "data_vars")

    def holds(self, dataset: str) -> bool:
        return dataset in (map(str, self.data) if self.is_dataset else [str(self.data.name)])

    def variables(self) -> list[str]:
        return _data_variables(self.data) if self.is_dataset else []

    def source(self, item: Any, reading: Reading) -> Source:
        whole, dataset = item, None
        if self.is_dataset:
            dataset = self._chosen(reading)
            item = whole[next(key for key in whole if str(key) == dataset)]
        if reading.dataset and self.holds(reading.dataset):
            reading = replace(reading, dataset=None)
        reading.refuse_for_array()
        name = f"the DataArray {item.name}" if item.name else "the DataArray"
        coords = {
            str(dim): _coordinate(item[dim].variable)
            for dim in item.dims
            if dim in item.coords and item.sizes[dim] <= LONGEST_COORDINATE
        }
        dims, attrs = tuple(map(str, item.dims)), plain_attrs(item.attrs)
        sample_axes = reading.sample_axes_among(dims, reading.sample_axes)
        if sample_axes is None and attrs.get("streampca_kind") != "scores":
            sample_axes = time_axis(
                dims, item.shape, lambda it: getattr(coords.get(it), "attrs", {})
            )
        axes = fold(name, item.shape, sample_axes, dims, coords)
        matrix = _matrix(item, name, axes)
        stored, packing = _as_in_file(item, matrix.dtype)
        # If xarray has already unpacked the values, it has removed the attributes for unpacking.
        if unpack := unpacking(matrix.dtype, item.attrs, name):
            matrix, attrs = Stepped(matrix, unpack), unpacked_attrs(attrs, unpack)
        warnings = reduction_warnings(item.data, name) if item.chunks else ()
        if not warnings:  # values that wait for a reduction are not those that a range describes
            # After arithmetic xarray keeps the attributes, but forgets the encoding.
            is_derived = "dtype" not in item.encoding
            matrix, warnings = within_valid_range(matrix, stored, packing, reading, is_derived)
        part = _XarrayPart(name, axes, whole, item=item, dataset=dataset)
        return Source.of(matrix, part, attrs, warnings)

    def _chosen(self, reading: Reading) -> str:
        """Return the name of the one variable of a Dataset that is to be read."""
        if (name := reading.dataset or reading.remembered_dataset) and self.holds(name):
            return name
        if not reading.dataset and len(usual := self.variables()) == 1:
            return usual[0]
        fault = f'has no variable "{name}"' if name else "has no one variable that is the data"
        listed = ", ".join(map(str, self.data)) or "none"
        raise InputError(f"The xarray Dataset {fault}. Choose with `dataset=` from: {listed}.")


def _data_variables(dataset: Any) -> list[str]:
    """Return the variables of a Dataset that have values for each sample, and are not labels.

    As in a file, a vector beside a matrix is a label. So are bounds and fields that never change.
    """
    pointed = {
        word
        for each in (dataset, *dataset.variables.values())
        for pointer in POINTERS
        for word in str(each.attrs.get(pointer) or each.encoding.get(pointer) or "").split()
    }
    found = {
        str(name): each
        for name, each in dataset.data_vars.items()
        if each.ndim
        and each.dtype.kind in "biuf"
        and not is_label(str(name), each.dims, each.attrs, pointed)
    }
    if not found:
        return []
    widest = max(found.values(), key=lambda each: each.ndim)
    coords = {
        dim: _coordinate(widest[dim].variable[:1]) for dim in widest.dims if dim in widest.coords
    }
    dims = tuple(map(str, widest.dims))
    axis = time_axis(dims, widest.shape, lambda it: getattr(coords.get(it), "attrs", {})) or 0
    least = min(widest.ndim, 2)
    return [name for name, it in found.items() if it.ndim >= least and widest.dims[axis] in it.dims]


def _as_in_file(data: Any, dtype: np.dtype) -> tuple[np.dtype, dict[str, Any]]:
    """Return the type and the attributes that values had before xarray unpacked them."""
    moved = {key: data.encoding[key] for key in PACKING if key in data.encoding}
    return np.dtype(data.encoding.get("dtype", dtype) if moved else dtype), moved | data.attrs


def _matrix(data: Any, name: str, axes: Axes) -> Matrix:
    if data.chunks:
        return Backed(DaskMatrix(data.data, name, axes), data.data)
    if is_loaded(data.variable):
        return dense_matrix(numbers(realised(data.data)), name, axes)
    preferred = data.encoding.get("preferred_chunks", {})
    chunks = tuple(preferred.get(dim, 1) for dim in data.dims) if preferred else None
    return sliceable_matrix(data.variable, name, axes, chunks)


@dataclass(frozen=True, eq=False)
class _XarrayPart(Part):
    whole: Any  # the Dataset that holds the DataArray, or else the DataArray itself

    @property
    def variable(self) -> str:
        return "" if self.item.name is None else str(self.item.name)

    def stored_labels(self, name: str) -> Auxiliary:
        labels = getattr(self.whole, "variables", self.item.coords)
        if name not in labels:
            raise NoSuchLabel(f'There is no coordinate "{name}" in {self.name}.')
        variable = self.whole[name].variable
        return Auxiliary(tuple(map(str, variable.dims)), _coordinate(variable))

    def stored_coordinate_names(self) -> list[str]:
        return [str(name) for name in self.item.coords if name not in self.item.dims]

    def stored_coordinates(self, dims: Sequence[str]) -> dict[str, Auxiliary]:
        found = {}
        for name in sorted(self.stored_coordinate_names()):
            own = self.item.coords[name]
            too_long = {*own.dims} <= {*self.axes.sample_dims} and own.size > LONGEST_COORDINATE
            if {*own.dims} <= {*dims} and not too_long:
                found[name] = self.stored_labels(name)
        return found

    def stored_bounds(self, name: str) -> np.ndarray | None:
        """Return NaN for bounds that a coordinate names, since a DataArray cannot hold them."""
        times = self.whole[name]
        is_named = "bounds" in times.attrs or "bounds" in times.encoding
        return np.full((times.size, 2), np.nan) if is_named else None

    def stored_projection(self) -> dict[str, Auxiliary]:
        coords = getattr(self.whole, "variables", self.item.coords)
        text = self.item.attrs.get("grid_mapping") or self.item.encoding.get("grid_mapping") or ""
        return projections(
            str(text), lambda name: plain_attrs(coords[name].attrs) if name in coords else None
        )


def _coordinate(variable: Any) -> Coordinate:
    """Return the labels of a variable. Times become numbers with units, as a file holds them."""
    from xarray.conventions import encode_cf_variable

    shape = variable.shape
    if variable.dtype.kind in "mM" or hasattr(next(variable.values.flat, None), "calendar"):
        variable = encode_cf_variable(variable.to_base_variable().compute())
    return coordinate(variable.values.reshape(shape), variable.attrs, "A coordinate")
