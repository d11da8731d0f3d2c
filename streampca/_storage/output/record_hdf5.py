"""A record as an HDF5 file.

libhdf5 can crash or spin on damaged metadata, so a record uses only structures that carry
checksums: the format of version 1.10, and strings of fixed length, which avoid the global heap.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from ..checksums import PIECE, crc32, pieces
from ..files import write_at
from .faults import uninterrupted
from .hdf5_array import allocate, offset
from .overlay import Overlay, apply
from .raw import reserve
from .record_format import MOST_ATTRS, MOST_TEXT, Record, check_stored
from .target import lineage

_CHECKSUM = "crc32"
_PIECES_IN_FLUSH = 2**26 // PIECE  # Ctrl-C cannot cut a flush short, so none is long


def write(draft: Path, record: Record, path: Path) -> None:
    arrays = {name: _encoded(array) for name, array in record.arrays.items()}
    checksums = {name: crc32(array) for name, array in arrays.items()}
    overlay, offsets = Overlay(), {}
    with uninterrupted(), h5py.File(overlay, "w", libver=("v110", "v110")) as file:
        for key, value in record.attrs.items():
            file.attrs[key] = h5py.Empty("f4") if value is None else _encoded(np.array(value))
        for name, array in arrays.items():
            file[name] = dataset = allocate(file, array.shape, array.dtype)
            dataset.attrs[_CHECKSUM] = np.uint32(checksums[name])
            offsets[name] = offset(dataset)
    reserve(draft, overlay.size, path)
    with draft.open("r+b") as handle:
        for name, array in arrays.items():
            at = offsets[name]
            for count, piece in enumerate(pieces(array), 1):
                write_at(handle.fileno(), piece, at)
                at += len(piece)
                if count % _PIECES_IN_FLUSH == 0:
                    os.fsync(handle.fileno())
        apply(handle.fileno(), overlay.changes())
        os.fsync(handle.fileno())


class Reader:
    def __init__(self, file: h5py.File, size: int) -> None:
        self._file, self._unread = file, size

    def attr_names(self) -> list[str]:
        if len(self._file.attrs) > MOST_ATTRS:
            raise ValueError(f"it has more than {MOST_ATTRS} attributes")
        return list(self._file.attrs)

    def attr(self, key: str) -> Any:
        """None for what is absent or is no scalar, as an attribute of the user's may be."""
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
        """Everything in the file but its groups."""
        names: list[str] = []
        self._file.visit_links(names.append)
        return (name for name in names if not self._is_group(name))

    def _is_group(self, name: str) -> bool:
        is_own = isinstance(self._file.get(name, getlink=True), h5py.HardLink)
        return is_own and isinstance(self._file[name], h5py.Group)

    def array(self, name: str) -> np.ndarray:
        for step in (*lineage(name), name):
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
        if _CHECKSUM in dataset.attrs and dataset.attrs[_CHECKSUM] != crc32(array):
            raise ValueError(f"{name} does not match its checksum")
        if array.dtype.kind == "S":
            return np.asarray(np.strings.decode(array, "utf-8"), str)
        return array.astype(array.dtype.newbyteorder("="), copy=False)


@contextmanager
def reading(handle: IO[bytes]) -> Iterator[Reader]:
    with h5py.File(handle, "r") as file:
        yield Reader(file, handle.seek(0, os.SEEK_END))


def _encoded(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind != "U":
        return array
    text = np.asarray(np.strings.encode(array, "utf-8", "backslashreplace"), bytes)
    return text.astype(h5py.string_dtype("utf-8", max(text.itemsize, 1)))
