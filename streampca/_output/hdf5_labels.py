"""Stores carried labels in an HDF5 file."""

import posixpath
from typing import Any

import h5py
import numpy as np

from .._axes import TEXT
from .._stores.tree import decoded, plain
from .label_arrays import LabelArray
from .labels import MARK, Labels
from .writer import Element


def label_elements(labels: Labels, is_netcdf: bool) -> dict[str, Element]:
    """Return each new label in the form in which the file stores it, by path."""
    elements = {}
    for path, column in labels.new.items():
        if labels.table:
            element = labels.table.element(column)
        else:
            element = Element(column.as_array(has_booleans=not is_netcdf), {})
        elements[path] = Element(element.value, {**element.attrs, **MARK})
    return elements


def create(group: h5py.Group, name: str | None, value: Any) -> h5py.Dataset:
    """Create the dataset for the value of an element."""
    if not isinstance(value, LabelArray):
        return group.create_dataset(name, data=value)
    dtype = h5py.string_dtype() if value.dtype == TEXT else value.dtype
    made = group.create_dataset(name, value.shape, dtype)
    for region, values in value.boxes():
        made[region] = values.astype(dtype)
    for key, item in value.attrs.items():
        made.attrs[key] = np.full(1, item, dtype) if key == "_FillValue" else item
    return made


def attach_labels(
    file: h5py.File, labels: Labels, result: h5py.Dataset, sample_axes: tuple[int, ...]
) -> None:
    """Make the new labels columns of their table, or give them the dimensions of a result."""
    if labels.table and labels.new:
        attrs, key = file[labels.table.group].attrs, labels.table.listing
        names = [*decoded(attrs[key]).ravel().tolist(), *map(posixpath.basename, labels.new)]
        attrs[key] = np.array(list(dict.fromkeys(names)), h5py.string_dtype())
        return
    for path in labels.new:
        for own, axis in zip(file[path].dims, sample_axes, strict=True):
            for scale in result.dims[axis].values():
                own.attach_scale(scale)


def list_labels(result: h5py.Dataset, labels: Labels) -> None:
    """Name a result's labels in its attributes."""
    result.attrs.update(labels.attrs(plain(result.attrs.get("coordinates", ""))))
