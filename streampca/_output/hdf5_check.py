"""Checks whether an existing HDF5 file can take an output."""

import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .._errors import InputError, StreamPCAError, warn
from .._format_table import NETCDF_SUFFIXES
from .._stores.hdf5.files import own_handle
from .._stores.tree import plain
from .._system import has_reflinks
from .._system.locks import claimed
from .._text import size_text
from .conventions import Outline, check_conventions, indexes_of, rules_above
from .labels import labels_for, labels_of
from .paths import Places, groups_above, is_same_file, is_vacant, suffix_of
from .refusals import check_is_file, is_input, not_replaceable, open_elsewhere
from .stage import stage_of
from .writer import Destination, Indexes

_OTHER_SIGNATURES = {
    b"MATLAB": "a MATLAB file",
    b"CDF": "a classic NetCDF file",
    b"PK": "a zip file",
}
_LONGEST_WAIT = 60  # seconds

CF_VERSION = "CF-1.9"
"""The version of CF that NetCDF outputs follow, which is the first to allow 64-bit integers."""


def check(out: Destination) -> None:
    """Refuse an existing file that cannot safely take the output's datasets and elements."""
    path = out.path
    if is_vacant(path):
        return
    check_is_file(path)
    _check_is_hdf5(path)
    with inspected(path) as file:
        is_added = not is_replaced_whole(file, out.shapes)
        is_copied = is_added and file.mode == "r"
        for name, shape in out.nodes.items():
            _check_name(file, path, name, out.inputs, name in out.extras.elements)
            if is_added:
                check_conventions(outline(file, path), name, shape)
            if not out.overwrite and file.get(name, getlink=True) is not None:
                raise out.exists(f"{path}:/{name}")
        if is_added:
            labels = labels_for(out, outline(file, path))
            for name, column in () if labels.table else labels.new.items():
                _check_name(file, path, name, out.inputs, is_element=False)
                check_conventions(outline(file, path), name, column.shape)
    if is_copied and not stage_of(path).exists():  # clearing a killed job's stage may make room
        check_room_for_copy(path)


def _check_is_hdf5(path: Path) -> None:
    """Refuse a file of another format. Locks come first, since on Windows they stop reading."""
    if shared_handle(path):
        return
    if _is_locked(path):
        raise InputError(open_elsewhere(path))
    with path.open("rb") as handle:
        head = handle.read(8)
    for signature, what in _OTHER_SIGNATURES.items():
        if head.startswith(signature):
            raise not_replaceable(path, f"{what}, to which streampca cannot add")
    if not h5py.is_hdf5(path):
        raise not_replaceable(path, "not an HDF5 file")


def indexes(out: Destination) -> dict[str, Indexes]:
    """Return the indexes of each dataset, unless the output makes a new file."""
    if not out.path.is_file() or not h5py.is_hdf5(out.path):
        return {}
    with inspected(out.path) as file:
        is_new = is_replaced_whole(file, out.shapes)
        return {} if is_new else indexes_of(outline(file, out.path), out)


def check_room_for_copy(path: Path, more: int = 0) -> None:
    """Refuse to add to a file unless its disk has room for a copy of it, and for `more` bytes."""
    needed, free = path.stat().st_size + more, shutil.disk_usage(path.parent).free
    if more <= free < needed and has_reflinks(path):
        needed = more
    if needed > free:
        raise StreamPCAError(
            f"Cannot write {path}: results are added to a copy of it, which needs "
            f"{size_text(needed)} of disk space, and {size_text(free)} is free. Free some space, "
            "or write the result to a file of its own."
        )


def check_types(path: Path, dtypes: Collection[np.dtype]) -> None:
    """Refuse float16 for a NetCDF file, because netCDF-C crashes when it opens such a file."""
    if np.dtype(np.float16) not in dtypes:
        return
    is_netcdf = suffix_of(path) in NETCDF_SUFFIXES
    if not is_netcdf and not is_vacant(path):
        with inspected(path) as file:
            is_netcdf = follows_netcdf(file)
    if is_netcdf:
        raise InputError(
            f'NetCDF has no float16, so its library could not open {path}. Use `dtype="float32"`.'
        )


def follows_netcdf(file: h5py.File) -> bool:
    """Return whether a file says that it is NetCDF, or that it follows the CF conventions."""
    return "_NCProperties" in file.attrs or "CF" in str(plain(file.attrs.get("Conventions")))


def outline(file: h5py.File, path: Path) -> Outline:
    """Return the outline of an open file."""

    def node(name: str) -> Any:
        return file.get(name or "/")

    return Outline(
        str(path),
        attrs=lambda name: getattr(node(name), "attrs", {}),
        shape=lambda name: getattr(node(name), "shape", None),
        members=lambda name: group if isinstance(group := node(name), h5py.Group) else (),
    )


def is_replaced_whole(file: h5py.File, names: Collection[str]) -> bool:
    """Return whether a file holds only the named arrays, so that a new file can replace it.

    Their labels do not count, nor does what streampca added to follow a convention, such as an
    AnnData's index.
    """
    if file.mode != "r" or file.userblock_size:
        return False
    is_bare = all(
        key == "Conventions" and plain(file.attrs[key]) == CF_VERSION for key in file.attrs
    )
    contents = outline(file, Path(file.filename))
    labels = [label for name in names for label in labels_of(contents, name)]
    if set(file) <= {*names, *labels} and is_bare:
        return True
    scaffolding = [
        it for _, rules in rules_above(contents, "") for it in rules.scaffolding(contents)
    ]
    if not scaffolding:
        return False
    found: list[str] = []
    file.visit_links(found.append)
    arrays = {*names, *scaffolding}
    return set(found) == arrays | {group for name in arrays for group in groups_above(name)}


def shared_handle(path: Path) -> h5py.File | None:
    """Return the handle with which this process has a file open for writing, or None.

    Only that handle may then change the file. A file that is open for reading is refused.
    """
    file = own_handle(path)
    if file and file.mode == "r":
        del file  # the traceback must not keep the file open
        raise InputError(
            f"{path} is open for reading in this program, so it cannot be written. "
            'Close it and pass its path, open it with mode "r+", or write to another file.'
        )
    return file


def _is_locked(path: Path) -> bool:
    """Return whether another program or library is working in a file."""
    if shared_handle(path):
        return False
    with claimed(path) as is_free:
        return not is_free


def wait_for(path: Path) -> None:
    """Wait for another program to close the file, since refusing now would waste the whole job."""
    if path.is_file() and _is_locked(path):
        start, warned = time.monotonic(), False
        while _is_locked(path) and (waited := time.monotonic() - start) < _LONGEST_WAIT:
            if waited > 1 and not warned:
                warn(
                    f"{path} is open in another program. Waiting {_LONGEST_WAIT} s for it to close."
                )
                warned = True
            time.sleep(0.05)


@contextmanager
def inspected(path: Path) -> Iterator[h5py.File]:
    """Open a file to look at its structure. Refuse one that is locked or damaged."""
    if _is_locked(path):
        raise InputError(open_elsewhere(path))
    try:
        if file := shared_handle(path):
            yield file
        else:
            with h5py.File(path, "r", locking=False) as file:
                yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise not_replaceable(
            path, f"an HDF5 file that is damaged or being written ({error})"
        ) from error


def _check_name(file: h5py.File, path: Path, name: str, places: Places, is_element: bool) -> None:
    """Refuse a name that would replace the job's input, or anything but an ordinary array.

    An element may also replace a group.
    """
    own = [dataset for place, dataset in places if is_same_file(path, place)]
    inputs = [file.get(dataset) for dataset in own if dataset.strip("/")]
    for group in groups_above(name):
        if file.get(group, getlink=True) is None:
            return
        node = file.get(group)
        if not isinstance(node, h5py.Group) or node.id.fileno != file.id.fileno:
            raise not_replaceable(f"{path}:/{group}", "not a group of this file")
        if node in inputs:  # a sparse matrix is a group
            raise is_input(f"{path}:/{group}")
    if file.get(name, getlink=True) is None:
        return
    node, where = file.get(name), f"{path}:/{name}"
    # If an input names no dataset, everything in the file but earlier outputs counts as input.
    if node is not None and (node in inputs or ("" in own and "streampca_kind" not in node.attrs)):
        raise is_input(where)
    if isinstance(node, h5py.Group) and is_element:
        return
    if not isinstance(node, h5py.Dataset | None):
        raise not_replaceable(where, "a group, not an array")
    if node is not None and node.is_scale:
        raise not_replaceable(where, "a dimension of other arrays")
