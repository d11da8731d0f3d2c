"""Finding the datasets of records in an HDF5 file, which are read as tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py

from ..._internals import h5py_lock
from ..arrays.array import is_complex


@contextmanager
def alone() -> Iterator[None]:
    """Hold h5py's lock. This decorates each function that opens a dataset of records and drops it.

    Two handles of one file share any dataset that both have open. If its records hold text, HDF5
    crashes when the second handle reads it after the first is closed.
    """
    with h5py_lock():
        yield


def is_table(item: Any) -> bool:
    """Return whether an item is a named, one-dimensional dataset of records."""
    if not isinstance(item, h5py.Dataset) or not item or not _is_compound(item.id):
        return False
    return item.ndim == 1 and bool(item.name and item.dtype.names) and not is_complex(item.dtype)


@alone()
def record_tables(root: h5py.File, dataset: str | None) -> list[str]:
    """Return the paths of the tables that `dataset` may mean, or none if it may mean an array.

    It may name a table, a field of one, or a group. In a group or a whole file, records are the
    data only if there is no array of numbers, since beside one they usually describe it.
    """
    path = (dataset or "").strip("/")
    for key in filter(None, (path, path.rpartition("/")[0])):
        if is_table(root.get(key)):
            return [key]
    group = root.get(path) if path else root
    if not isinstance(group, h5py.Group):
        return []
    keys: list[str] = []

    def is_array(name: bytes, link: Any) -> bool | None:
        """Note a table. Returning True ends the visit."""
        if link.type != h5py.h5l.TYPE_HARD:  # another file may hold an array
            return link.type == h5py.h5l.TYPE_EXTERNAL or None
        found = h5py.h5o.open(group.id, name)
        if not isinstance(found, h5py.h5d.DatasetID) or b"/_i_" in b"/" + name:  # PyTables' index
            return None
        if _is_compound(found) and is_table(h5py.Dataset(found)):
            keys.append(f"{path}/{name.decode(errors='surrogateescape')}".strip("/"))
            return None
        is_data = found.rank and found.get_type().get_class() != h5py.h5t.STRING
        return True if is_data and not h5py.h5a.exists(found, b"streampca_kind") else None

    # Links are visited, because a visit of objects walks each dataset's whole index of chunks.
    return [] if group.id.links.visit(is_array, info=True) else keys


def _is_compound(dataset: h5py.h5d.DatasetID) -> bool:
    return dataset.get_type().get_class() == h5py.h5t.COMPOUND
