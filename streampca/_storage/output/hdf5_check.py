"""Whether an existing HDF5 file can take an output."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..._errors import InputError, warn
from . import h5ad
from .conventions import Outline, check_conventions
from .format import (
    Destination,
    Places,
    check_is_file,
    groups_above,
    is_input,
    is_same_file,
    is_vacant,
    not_replaceable,
    suffix_of,
)
from .stage import try_lock

_OTHER_SIGNATURES = {
    b"MATLAB": "a MATLAB file",
    b"CDF": "a classic NetCDF file",
    b"PK": "a zip file",
}
_LONGEST_WAIT = 60  # seconds


def check(out: Destination) -> None:
    path = out.path
    if is_vacant(path):
        h5ad.check(out)
        return
    check_is_file(path)
    with path.open("rb") as handle:
        head = handle.read(8)
    for signature, what in _OTHER_SIGNATURES.items():
        if head.startswith(signature):
            raise not_replaceable(path, f"{what}, to which streampca cannot add")
    if not h5py.is_hdf5(path):
        raise not_replaceable(path, "not an HDF5 file")
    with inspected(path) as file:
        for name, shape in out.nodes.items():
            _check_name(file, path, name, out.inputs, name in out.extras.elements)
            if not is_replaced_whole(file, path, out.shapes):
                check_conventions(outline(file, path), name, shape)
            if not out.overwrite and file.get(name, getlink=True) is not None:
                raise out.exists(f"{path}:/{name}")


def check_types(path: Path, dtypes: Collection[np.dtype]) -> None:
    """netCDF-C crashes as it opens a file that has an array of float16."""
    if np.dtype(np.float16) not in dtypes:
        return
    fault = f'NetCDF has no float16, so its library could not open {path}. Use `dtype="float32"`.'
    is_named = suffix_of(path) in (".nc", ".nc4")
    if is_vacant(path):
        if is_named:
            warn(fault)
        return
    with inspected(path) as file:
        if is_named or "_NCProperties" in file.attrs:
            raise InputError(fault)


def outline(file: h5py.File, path: Path) -> Outline:
    def node(name: str) -> Any:
        return file.get(name or "/")

    return Outline(
        str(path),
        attrs=lambda name: getattr(node(name), "attrs", {}),
        shape=lambda name: getattr(node(name), "shape", None),
        members=lambda name: group if isinstance(group := node(name), h5py.Group) else (),
    )


def is_replaced_whole(file: h5py.File, path: Path, names: Collection[str]) -> bool:
    """Whether a file holds only what is being replaced, so that a new file can take its place."""
    if path.stat().st_nlink > 1 or file.mode != "r" or file.userblock_size:
        return False
    return (set(file) <= set(names) and not file.attrs) or h5ad.holds_only(file, names)


def open_elsewhere(path: Path) -> str:
    return (
        f"{path} is open in another program, or in another library of this one. "
        "Close it there, or write to another file."
    )


def shared_handle(path: Path) -> h5py.File | None:
    """The file, if this process has it open for writing: then only that handle may change it."""
    kinds = h5py.h5f.OBJ_FILE | h5py.h5f.OBJ_GROUP | h5py.h5f.OBJ_DATASET
    for node in h5py.h5f.get_obj_ids(types=kinds):
        file = h5py.File(h5py.h5i.get_file_id(node))
        if file.driver == "sec2" and is_same_file(path, f"/dev/fd/{file.id.get_vfd_handle()}"):
            if file.mode == "r":
                raise InputError(
                    f"{path} is open for reading in this program, so it cannot be written. "
                    'Close it and pass its path, open it with mode "r+", or write to another file.'
                )
            return file
    return None


def _is_locked(path: Path) -> bool:
    with path.open("r+b") as handle:
        return shared_handle(path) is None and not try_lock(handle.fileno())


def wait_for(path: Path) -> None:
    """Wait for a program that opened the file during the job, since a refusal loses the work."""
    if h5py.is_hdf5(path) and _is_locked(path):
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
    """The file, open for a look at what it holds."""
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
    # An input without a dataset is the whole file, apart from earlier outputs.
    if node is not None and (node in inputs or ("" in own and "streampca_kind" not in node.attrs)):
        raise is_input(where)
    if isinstance(node, h5py.Group) and is_element:
        return
    if not isinstance(node, h5py.Dataset | None):
        raise not_replaceable(where, "a group, not an array")
    if node is not None and node.is_scale:
        raise not_replaceable(where, "a dimension of other arrays")
    if node is not None and any(_reaches(Path(place), dataset, node) for place, dataset in places):
        raise is_input(where)


def _reaches(path: Path, dataset: str, node: h5py.Dataset, depth: int = 8) -> bool:
    """Whether an input reads `node`, through an external link or as a virtual dataset."""
    with suppress(OSError, KeyError, ValueError), h5py.File(path, "r", locking=False) as file:
        found = file[dataset]
        if not isinstance(found, h5py.Dataset):
            return False
        home = Path(found.file.filename)
        if found.name == node.name and is_same_file(home, node.file.filename):
            return True
        return (
            depth > 0
            and found.is_virtual
            and any(
                _reaches(home if at == "." else home.parent / at, name, node, depth - 1)
                for at, name in {
                    (part.file_name, part.dset_name) for part in found.virtual_sources()
                }
            )
        )
    return False
