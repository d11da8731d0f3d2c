"""Whether an existing HDF5 file can take an output."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from ..._errors import InputError, warn
from . import anndata
from .claim import try_lock
from .publish import check_is_file
from .record_format import listed_arrays
from .target import Places, foreign, is_input, is_same_file, is_vacant, lineage, taken

_CLOSED_FORMATS = {b"MATLAB": "a MATLAB file", b"CDF": "a classic NetCDF file", b"PK": "a zip file"}
_PATIENCE = 60  # seconds


def check(
    path: Path, shapes: Mapping[str, tuple[int, ...]], overwrite: bool, places: Places
) -> None:
    if is_vacant(path):
        if path.suffix.lower() in (".mat", ".npz", ".parquet", ".xlsx", ".zip"):
            raise InputError(
                f"Cannot write {path}: streampca writes no {path.suffix} files. "
                'End the name in ".h5", ".zarr", ".npy" or ".csv".'
            )
        return
    check_is_file(path)
    with path.open("rb") as handle:
        head = handle.read(8)
    for signature, what in _CLOSED_FORMATS.items():
        if head.startswith(signature):
            raise foreign(path, f"{what}, to which streampca cannot add")
    if not h5py.is_hdf5(path):
        raise foreign(path, "not an HDF5 file")
    with inspected(path) as file:
        for name, shape in shapes.items():
            _check_name(file, path, name, overwrite, places)
            if anndata.is_root(file.attrs, file):
                sizes = (_length(file[table]) for table in ("obs", "var"))
                anndata.check_slot(str(path), name, shape, *sizes)


def held(path: Path) -> str:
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


def is_held(path: Path) -> bool:
    with path.open("r+b") as handle:
        return shared_handle(path) is None and not try_lock(handle.fileno())


def wait_for(path: Path | str) -> None:
    """Give a program that opened the file during the job time to let go, not to lose the work."""
    if isinstance(path, Path) and h5py.is_hdf5(path) and is_held(path):
        start, warned = time.monotonic(), False
        while is_held(path) and (waited := time.monotonic() - start) < _PATIENCE:
            if waited > 1 and not warned:
                warn(f"{path} is open in another program. Waiting {_PATIENCE} s for it to close.")
                warned = True
            time.sleep(0.05)


@contextmanager
def inspected(path: Path) -> Iterator[h5py.File]:
    if is_held(path):
        raise InputError(held(path))
    try:
        if file := shared_handle(path):
            yield file
        else:
            with h5py.File(path, "r", locking=False) as file:
                yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise foreign(path, f"an HDF5 file that is damaged or being written ({error})") from error


def _check_name(file: h5py.File, path: Path, name: str, overwrite: bool, places: Places) -> None:
    own = [dataset for place, dataset in places if is_same_file(path, place)]
    inputs = [file.get(dataset) for dataset in own if dataset.strip("/")]
    for group in lineage(name):
        if file.get(group, getlink=True) is None:
            return
        node = file.get(group)
        if not isinstance(node, h5py.Group) or node.id.fileno != file.id.fileno:
            raise foreign(f"{path}:/{group}", "not a group of this file")
        if node in inputs:  # a sparse matrix is a group
            raise is_input(f"{path}:/{group}")
    if file.get(name, getlink=True) is None:
        return
    node, where = file.get(name), f"{path}:/{name}"
    if node is not None and node in inputs:
        raise is_input(where)
    if not isinstance(node, h5py.Dataset | None):
        raise foreign(where, "a group, not an array")
    if name in listed_arrays(file.attrs):
        raise foreign(where, "part of the model or moments in that file")
    if node is not None and node.is_scale:
        raise foreign(where, "a dimension of other arrays")
    if not overwrite:
        raise taken(where, "choose another `out_dataset=`")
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


def _length(table: h5py.Group | h5py.Dataset) -> int:
    if isinstance(table, h5py.Dataset):  # records, before version 0.7
        return len(table)
    index = table[table.attrs["_index"]]
    return len(index["values"] if isinstance(index, h5py.Group) else index)
