"""One array in an open HDF5 file: its storage, its name, its attributes and its dimensions."""

import posixpath
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from ..conventions.cf import UNLABELLED
from . import anndata
from .dimensions import Dimension, Naming, name_axes
from .target import Layout, lineage

_DIMENSION_ID = "_Netcdf4Dimid"


def allocate(file: h5py.File, shape: tuple[int, ...], dtype: DTypeLike) -> h5py.Dataset:
    """A nameless contiguous dataset, whose bytes libhdf5 sets aside and leaves to us."""
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    plist.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    plist.set_obj_track_times(False)
    kind, space = h5py.h5t.py_create(np.dtype(dtype), logical=True), h5py.h5s.create_simple(shape)
    return h5py.Dataset(h5py.h5d.create(file.id, None, kind, space, plist))


def offset(array: h5py.Dataset) -> int:
    return array.id.get_offset() if array.size else 0


def link(
    file: h5py.File, arrays: Mapping[str, h5py.Dataset], layouts: Mapping[str, Layout]
) -> None:
    """Name and describe allocated arrays, in place of any that have their names."""
    annotated = anndata.is_root(file.attrs, file)
    orphans = [scale for name in arrays for scale in _unlink(file, name)]
    for name, array in arrays.items():
        for group in lineage(name):
            if group not in file:
                made = file.create_group(group, track_order=True)
                made.attrs.update(anndata.GROUP if annotated else {})
        file[name] = array
        _set_attrs(array, layouts[name].attrs)
        if annotated:  # anndata would take a dimension scale for one more element
            array.attrs.update(anndata.ARRAY)
            continue
        parent, leaf = posixpath.split(name)
        home = file[parent or "/"]
        namings = name_axes(leaf, layouts[name].axes, _dimensions(home, orphans), list(home))
        for axis, naming in enumerate(namings):
            if naming.new:
                _make_scale(home, naming)
            array.dims[axis].attach_scale(home[naming.name])


def _unlink(file: h5py.File, name: str) -> list[str]:
    """Remove a name, and give the names of the dimension scales that its array had."""
    found = file.get(name, getlink=True)
    scales = []
    if isinstance(found, h5py.HardLink) and h5py.h5o.get_info(file[name].id).rc == 1:
        for axis in file[name].dims:
            for scale in axis.values():
                scales.append(scale.name)
                axis.detach_scale(scale)
    if found is not None:
        del file[name]
    return scales


def _dimensions(group: h5py.Group, orphans: Collection[str]) -> dict[str, Dimension]:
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
    if (h5py.h5ds.get_scale_name(scale.id) or b"").startswith(UNLABELLED.encode()):
        return None
    return scale.asstr(errors="replace")[:] if h5py.check_string_dtype(scale.dtype) else scale[:]


def _make_scale(group: h5py.Group, naming: Naming) -> None:
    if naming.name in group:
        del group[naming.name]
    if naming.coordinate is None:
        scale = group.create_dataset(naming.name, (naming.length,), ">f4")
        scale.make_scale(f"{UNLABELLED}{naming.length:10d}")
    else:
        values = naming.coordinate.values
        if values.dtype.kind in "UT":
            values = np.array(values.tolist(), h5py.string_dtype())
        scale = group.create_dataset(naming.name, data=values)
        scale.make_scale(naming.name)
        _set_attrs(scale, naming.coordinate.attrs)
    if "_NCProperties" in group.file.attrs:
        # netCDF-C numbers the dimensions across the whole file, and confuses two with one number.
        numbers = [-1]
        group.file.visititems(lambda _, node: numbers.append(node.attrs.get(_DIMENSION_ID, -1)))
        scale.attrs[_DIMENSION_ID] = np.int32(max(numbers) + 1)


def _set_attrs(array: h5py.Dataset, attrs: Mapping[str, Any]) -> None:
    for key, value in attrs.items():
        if isinstance(value, str):  # a file's name need not be valid Unicode
            array.attrs[key] = value.encode(errors="backslashreplace").decode()
        elif value is not None:  # NetCDF has neither null nor booleans
            array.attrs[key] = np.int8(value) if isinstance(value, bool) else value
