"""Saves and loads records, which are the files of models and moments, in HDF5 or Zarr.

A record is always written whole, and is checked for damage as it is read.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py

from .._errors import InputError, StreamPCAError
from .._privacy import shown
from .._source.own_files import KIND
from .._stores.files import File
from .._stores.hdf5.remote import RemoteHdf5
from .._stores.read_errors import raise_if_passing
from .paths import PathLike, Places, resolve
from .publish import publish
from .record_contents import (
    CONTENTS,
    UNFINISHED,
    Record,
    listed_arrays,
)
from .record_hdf5 import Hdf5Record, write_hdf5
from .record_zarr import ZarrRecord, write_zarr
from .refusals import already_exists, check_closed, check_not_input, not_replaceable
from .stage import check_writable, staging, writing
from .suffixes import check_record_name
from .zarr_folder import Folder, is_zarr


def write_record(path: PathLike, record: Record, overwrite: bool) -> None:
    """Save a record to a path or a URL: as Zarr if the name ends in ".zarr", else as HDF5."""
    check_record_target(path, overwrite)
    place = resolve(path)
    record = Record({**record.attrs, CONTENTS: json.dumps(list(record.arrays))}, record.arrays)
    folder = staging(place) if isinstance(place, Path) else TemporaryDirectory()
    with writing(place), folder as stage:
        draft = Path(stage, "draft")
        if is_zarr(place):
            write_zarr(draft, record)
        else:
            write_hdf5(draft, record, place if isinstance(place, Path) else draft)
        _check_replaceable(place, overwrite)
        if isinstance(place, Path):
            publish(draft, place)
        else:
            _upload(draft, Folder(place))


def _upload(draft: Path, folder: Folder) -> None:
    """Copy a finished local draft to object storage."""
    if draft.is_file():
        folder.fs.put_file(str(draft), folder.path())
        return
    # The real root is uploaded last. Until then this one stops the store from loading, and lets
    # the next job replace it.
    root = {"zarr_format": 3, "node_type": "group", "attributes": {KIND: UNFINISHED}}
    folder.write("zarr.json", json.dumps(root).encode())
    for key in folder.files().keys() - {"zarr.json"}:
        folder.fs.rm_file(folder.path(key))
    for key in sorted(Folder(draft).files(), key="zarr.json".__eq__):
        folder.fs.put_file(str(draft / key), folder.path(key))


def check_record_target(path: PathLike, overwrite: bool, inputs: Places = ()) -> None:
    """Refuse a path to which a record cannot be saved, without writing anything."""
    place = resolve(path)
    _check_replaceable(place, overwrite, inputs)
    with writing(place):
        if Folder(place).is_vacant():
            check_record_name(path)


def _check_replaceable(place: Path | str, overwrite: bool, inputs: Places = ()) -> None:
    """Refuse to replace anything but a file that holds a record and nothing else."""
    with writing(place):
        if isinstance(place, Path):
            check_writable(place)
        if Folder(place).is_vacant():
            return
    kind = record_kind(place)
    if kind == UNFINISHED:
        return
    if kind not in ("model", "moments"):
        raise not_replaceable(place, "not a model or moments file, and may hold other data")
    check_not_input(place, inputs)
    with _reading(place) as reader:
        own = listed_arrays({CONTENTS: reader.attr(CONTENTS) or "[]"})
        below = tuple(f"{name}/" for name in own)
        other = next((it for it in reader.names() if not f"{it}/".startswith(below)), None)
    if other is not None:
        raise not_replaceable(place, f"a {kind} file that also holds {other}")
    if not overwrite:
        raise already_exists(place)
    if isinstance(place, Path):
        check_closed(place)


def record_kind(path: PathLike) -> str | None:
    """Return the kind of a record, such as "model", or None if the file is not a readable one."""
    with suppress(InputError), _reading(resolve(path)) as reader:
        kind = reader.attr(KIND)
        return kind if isinstance(kind, str) else None
    return None


def read_record(path: PathLike) -> Record:
    """Read and check a record.

    The file need not be trusted: time and memory stay in proportion to the bytes that it has.
    """
    with _reading(resolve(path)) as reader:
        attrs = {key: reader.attr(key) for key in reader.attr_names()}
        if not isinstance(attrs.get(KIND), str) or CONTENTS not in attrs:
            raise InputError(
                f"{shown(path)} is not a model or moments file of streampca's. "
                "Give one that `fit` or `accumulate` made."
            )
        arrays = {name: reader.array(name) for name in listed_arrays(attrs)}
    del attrs[CONTENTS]
    return Record(attrs, arrays)


@contextmanager
def _reading(place: Path | str) -> Iterator[Hdf5Record | ZarrRecord]:
    """Open a record, and turn any error in reading it into a message that names the file."""
    file = File.at(place)
    try:
        if file.is_file():
            # Given a Python file, libhdf5 takes no lock and cannot follow links to other files.
            with (
                # Buffered, because one raw read stops at 2 GB and h5py does not ask again.
                RemoteHdf5(file.open()) if file.remote else Path(place).open("rb") as handle,
                h5py.File(handle, "r") as opened,
            ):
                yield Hdf5Record(opened, handle.seek(0, os.SEEK_END))
        elif file.exists():
            yield ZarrRecord(Folder(place))
        else:
            raise InputError(f"{file.name} does not exist. Check the path.")
    except StreamPCAError:
        raise
    except Exception as error:  # damage surfaces as any kind of error from h5py, Zarr or NumPy
        raise_if_passing(file.name, error)
        if isinstance(error, PermissionError):
            raise InputError(f"{file.name} may not be read. Check your access.") from None
        raise InputError(
            f"{file.name} is not a model or moments file, or is a damaged one: {error}. "
            "Check the path, or get another copy."
        ) from None
