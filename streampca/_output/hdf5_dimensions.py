"""Gives an HDF5 array named dimensions and coordinates, in the way that NetCDF-4 stores them."""

import posixpath
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import h5py
import numpy as np

from .._axes import Auxiliary, Coordinate
from .._stores.tree import UNLABELLED
from .dimensions import Dimension, Naming, is_same, name_auxiliary, name_axes
from .writer import Layout

_DIMENSION_ID = "_Netcdf4Dimid"


def attach_dimensions(
    file: h5py.File, name: str, array: h5py.Dataset, layout: Layout, orphans: Collection[str]
) -> None:
    """Attach dimension scales and coordinates to an array, and create any that its group lacks.

    `orphans` are the scales of the arrays that were just removed. A scale among them is replaced
    if no other array uses it.
    """
    parent, leaf = posixpath.split(name)
    group = file[parent or "/"]
    namings = name_axes(leaf, layout.axes, _dimensions(group, orphans), list(group))
    for axis, naming in enumerate(namings):
        if naming.new:
            _make_scale(group, naming)
        array.dims[axis].attach_scale(group[naming.name])
    new, pointers = name_auxiliary(layout, namings, list(group), partial(_holds, group))
    for key, each in new.items():
        made = _make_coordinate(group, key, each.coordinate)
        if made.dtype.kind == "f" and np.isnan(each.coordinate.values).any():
            declare_nan(made)
        for axis, dim in enumerate(each.dims):
            made.dims[axis].attach_scale(group[dim])
    set_attrs(array, pointers)


def _holds(group: h5py.Group, name: str, wanted: Auxiliary) -> bool:
    """Return whether the member `name` of a group already is the wanted coordinate."""
    if not isinstance(node := group.get(name), h5py.Dataset):
        return False
    dims = tuple(posixpath.basename(scale.name) for axis in node.dims for scale in axis.values())
    return dims == wanted.dims and is_same(node, node.attrs, wanted.coordinate)


def _dimensions(group: h5py.Group, orphans: Collection[str]) -> dict[str, Dimension]:
    """Return the dimensions that a group already has, by name."""
    own = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    return {
        name: Dimension(
            len(scale),
            partial(_labels, scale),
            spare=scale.name in orphans and "REFERENCE_LIST" not in scale.attrs,
        )
        for name in own
        if isinstance(scale := group[name], h5py.Dataset) and scale.ndim == 1 and scale.is_scale
    }


def _labels(scale: h5py.Dataset) -> np.ndarray | None:
    """Read the labels of a dimension scale, or return None if it has only a length."""
    if (h5py.h5ds.get_scale_name(scale.id) or b"").startswith(UNLABELLED.encode()):
        return None
    return scale.asstr(errors="replace")[:] if h5py.check_string_dtype(scale.dtype) else scale[:]


def _make_coordinate(group: h5py.Group, name: str, coordinate: Coordinate) -> h5py.Dataset:
    values = coordinate.values
    if values.dtype.kind in "UT":
        values = np.array(values.tolist(), h5py.string_dtype())
    made = group.create_dataset(name, data=values)
    set_attrs(made, coordinate.attrs)
    return made


def _make_scale(group: h5py.Group, naming: Naming) -> None:
    """Create a dimension scale, in place of any member that has its name."""
    if naming.name in group:
        del group[naming.name]
    if naming.coordinate is None:
        scale = group.create_dataset(naming.name, (naming.length,), ">f4")
        scale.make_scale(f"{UNLABELLED}{naming.length:10d}")
    else:
        scale = _make_coordinate(group, naming.name, naming.coordinate)
        scale.make_scale(naming.name)
    if "_NCProperties" in group.file.attrs:
        # netCDF-C numbers the dimensions across the whole file, so each needs a new number.
        numbers = [-1]
        group.file.visititems(lambda _, node: numbers.append(node.attrs.get(_DIMENSION_ID, -1)))
        scale.attrs[_DIMENSION_ID] = np.int32(max(numbers) + 1)


def declare_nan(array: h5py.Dataset) -> None:
    """Declare that NaN is missing, which by CF it is only if an attribute says so."""
    array.attrs["_FillValue"] = np.full(1, np.nan, array.dtype)


def set_attrs(array: h5py.Dataset, attrs: Mapping[str, Any]) -> None:
    """Store attributes in types that NetCDF can read."""
    for key, value in attrs.items():
        if isinstance(value, str):  # a file's name need not be valid Unicode
            array.attrs[key] = value.encode(errors="backslashreplace").decode()
        elif value is not None:  # NetCDF has neither null nor booleans
            array.attrs[key] = np.int8(value) if isinstance(value, bool) else value
