"""Writes and reads a record as an HDF5 file."""

from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .._stores.checksums import crc32, pieces
from .._system import write_at
from .hdf5 import allocate, offset, open_draft
from .paths import groups_above
from .record_contents import MOST_ATTRS, MOST_TEXT, Record, check_stored

_ARRAY_CHECKSUM = "crc32"


def write_hdf5(draft: Path, record: Record, path: Path) -> None:
    """Write a record into `draft`. `path` names the output in messages.

    libhdf5 can crash on damaged metadata, so only structures with checksums are used. Those are the
    format of version 1.10, and strings of fixed length, which avoid the global heap.
    """
    arrays = {name: _encoded(array) for name, array in record.arrays.items()}
    attrs = {
        key: _encoded(np.array(value)) for key, value in record.attrs.items() if value is not None
    }
    room = sum(it.nbytes for it in (*arrays.values(), *attrs.values()))
    with open_draft(draft, room, path, libver=("v110", "v110")) as file:
        for key in record.attrs:
            file.attrs[key] = attrs.get(key, h5py.Empty("f4"))
        for name, array in arrays.items():
            file[name] = dataset = allocate(file, array.shape, array.dtype)
            dataset.attrs[_ARRAY_CHECKSUM] = np.uint32(crc32(array))
            at = offset(dataset)
            for piece in pieces(array):  # h5py would copy the whole of an array that has strides
                write_at(file.id.get_vfd_handle(), piece, at)
                at += len(piece)


def _encoded(array: np.ndarray) -> np.ndarray:
    """Return text as UTF-8 of fixed length, and numbers as they are."""
    if array.dtype.kind != "U":
        return array
    text = np.asarray(np.strings.encode(array, "utf-8", "backslashreplace"), bytes)
    return text.astype(h5py.string_dtype("utf-8", max(text.itemsize, 1)))


class Hdf5Record:
    """Reads the parts of an open HDF5 record, and raises ValueError for any that is unsafe."""

    def __init__(self, file: h5py.File, size: int) -> None:
        self._file, self._unread = file, size

    def attr_names(self) -> list[str]:
        if len(self._file.attrs) > MOST_ATTRS:
            raise ValueError(f"it has more than {MOST_ATTRS} attributes")
        return list(self._file.attrs)

    def attr(self, key: str) -> Any:
        """Return an attribute, or None if it is absent or not a scalar, as a user's own may be."""
        if key not in self._file.attrs:
            return None
        found = self._file.attrs.get_id(key)
        is_text = h5py.check_string_dtype(found.dtype)
        if found.shape != () or not (is_text or found.dtype.kind in "biuf"):
            return None
        if found.dtype.itemsize > MOST_TEXT:
            raise ValueError(f"its attribute {key} is too long")
        value = self._file.attrs[key]
        return value.decode() if isinstance(value, bytes) else value if is_text else value.item()

    def names(self) -> Iterator[str]:
        """Return the path of everything in the file but its groups."""
        names: list[str] = []
        self._file.visit_links(names.append)
        return (name for name in names if not self._is_group(name))

    def _is_group(self, name: str) -> bool:
        is_own = isinstance(self._file.get(name, getlink=True), h5py.HardLink)
        return is_own and isinstance(self._file[name], h5py.Group)

    def array(self, name: str) -> np.ndarray:
        for step in (*groups_above(name), name):
            if not isinstance(self._file.get(step, getlink=True), h5py.HardLink):
                raise ValueError(f"{step} is missing, or is a link to somewhere else")
        dataset = self._file[name]
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
            raise ValueError(f"{name} is not an array")
        if dataset.dtype.kind not in "biufS":
            raise ValueError(f"{name} holds neither real numbers nor text of fixed length")
        if dataset.is_virtual or dataset.external:
            raise ValueError(f"{name} is stored in another file")
        if dataset.id.get_create_plist().get_nfilters():
            raise ValueError(f"{name} is compressed or filtered, which a record's arrays never are")
        size = prod(dataset.shape) * dataset.dtype.itemsize
        # Many arrays could claim the same bytes, so together they must also fit in the file.
        check_stored(name, size, min(dataset.id.get_storage_size(), self._unread))
        self._unread -= size
        array = dataset[...]
        if _ARRAY_CHECKSUM in dataset.attrs and dataset.attrs[_ARRAY_CHECKSUM] != crc32(array):
            raise ValueError(f"{name} does not match its checksum")
        if array.dtype.kind == "S":
            return np.asarray(np.strings.decode(array, "utf-8"), str)
        return array.astype(array.dtype.newbyteorder("="), copy=False)
