"""Reading datasets that may hold the booleans of PyTables, which pandas also writes.

Since version 3.12, PyTables stores them as bitfields of one bit, which h5py cannot convert. The
HDF5 library can convert them to bitfields of eight bits, which are the bytes 0 and 1.
"""

from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t

from ..._axes import Region


def has_booleans(dataset: h5py.Dataset) -> bool:
    return dataset.id.get_type().detect_class(h5t.BITFIELD)


def read(dataset: h5py.Dataset, region: Region = (), field: str | None = None) -> Any:
    """Return `dataset[region]`, or one field of its records."""
    if not has_booleans(dataset):
        return (dataset.fields(field) if field else dataset)[region]
    dtype = np.dtype([(field, dataset.dtype[field])]) if field else dataset.dtype
    shape = tuple(map(len, _ranges(dataset.shape, region)))
    out = np.zeros(shape, dtype)
    _read(dataset, region, out, _space(shape, ()), dtype)
    return out[field] if field else out


def read_into(dataset: h5py.Dataset, out: np.ndarray, region: Region, part: Region | None) -> None:
    """Do `out[part] = dataset[region]` without a temporary copy. `out` must be contiguous."""
    if has_booleans(dataset):
        _read(dataset, region, out, _space(out.shape, part or ()), out.dtype)
    else:
        dataset.read_direct(out, region, part)


def _read(
    dataset: h5py.Dataset, region: Region, out: np.ndarray, space: h5s.SpaceID, dtype: np.dtype
) -> None:
    wanted = _memory_type(dataset.id.get_type(), dtype)
    dataset.id.read(space, _space(dataset.shape, region), out, wanted)


def _ranges(shape: tuple[int, ...], region: Region) -> list[range]:
    return [
        range(n)[region[axis] if axis < len(region) else slice(n)] for axis, n in enumerate(shape)
    ]


def _space(shape: tuple[int, ...], region: Region) -> h5s.SpaceID:
    space = h5s.create_simple(shape)
    if region:
        sides = _ranges(shape, region)
        space.select_hyperslab(tuple(side.start for side in sides), tuple(map(len, sides)))
    return space


def _memory_type(stored: h5t.TypeID, dtype: np.dtype) -> h5t.TypeID:
    """Return h5py's type for `dtype`, but with a bitfield wherever the stored type has one."""
    if not stored.detect_class(h5t.BITFIELD):
        return h5t.py_create(dtype)
    if dtype.shape:
        return h5t.array_create(_memory_type(stored.get_super(), dtype.base), dtype.shape)
    if dtype.fields:
        record = h5t.create(h5t.COMPOUND, dtype.itemsize)
        for name, (kind, offset, *_) in dtype.fields.items():
            member = stored.get_member_type(stored.get_member_index(name.encode()))
            record.insert(name.encode(), offset, _memory_type(member, kind))
        return record
    return h5t.NATIVE_B8 if dtype == np.uint8 else h5t.py_create(dtype)
