"""Model and moments files: named arrays and attributes, written whole and read with suspicion."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..._errors import InputError, StreamPCAError
from ..files import File, shown
from . import record_hdf5, record_zarr
from .claim import claimed
from .publish import check_writable, publish
from .record_format import CONTENTS, KIND, Record, listed_arrays
from .target import PathLike, foreign, is_vacant, resolve, taken
from .zarr_folder import Folder, is_zarr, storing

_UNFINISHED = "unfinished"  # the kind of a store while it is uploaded


def write_record(path: PathLike, record: Record, overwrite: bool) -> None:
    """Write HDF5, or Zarr for a name that ends in ".zarr", to a path or a URL."""
    check_record_target(path, overwrite)
    place = resolve(path)
    record = Record({**record.attrs, CONTENTS: json.dumps(list(record.arrays))}, record.arrays)
    staging = claimed(place) if isinstance(place, Path) else TemporaryDirectory()
    with storing(place), staging as stage:
        draft = Path(stage, "draft")
        if is_zarr(place):
            record_zarr.write(draft, record)
        else:
            record_hdf5.write(draft, record, place if isinstance(place, Path) else draft)
        check_record_target(path, overwrite)
        if isinstance(place, Path):
            publish(draft, place, Path(stage))
        else:
            _upload(draft, Folder(place))


def _upload(draft: Path, folder: Folder) -> None:
    if draft.is_file():
        folder.fs.put_file(str(draft), folder.path())
        return
    # No reader takes a store with this root, and the next job may replace it.
    root = {"zarr_format": 3, "node_type": "group", "attributes": {KIND: _UNFINISHED}}
    folder.write("zarr.json", json.dumps(root).encode())
    for key in folder.files().keys() - {"zarr.json"}:
        folder.fs.rm_file(folder.path(key))
    for key in sorted(Folder(draft).files(), key="zarr.json".__eq__):
        folder.fs.put_file(str(draft / key), folder.path(key))


def check_record_target(path: PathLike, overwrite: bool) -> None:
    """Refuse to replace anything but a record, and that only if it is all that the file holds."""
    place = resolve(path)
    with storing(place):
        if isinstance(place, Path):
            check_writable(place)
        if is_vacant(place) if isinstance(place, Path) else not Folder(place).members():
            return
    kind = record_kind(place)
    if kind == _UNFINISHED:
        return
    if kind not in ("model", "moments"):
        raise foreign(place, "not a model or moments file, and may hold other data")
    with _reading(place) as reader:
        own = listed_arrays({CONTENTS: reader.attr(CONTENTS) or "[]"})
        below = tuple(f"{name}/" for name in own)
        other = next((it for it in reader.names() if not f"{it}/".startswith(below)), None)
    if other is not None:
        raise foreign(place, f"a {kind} file that also holds {other}")
    if not overwrite:
        raise taken(place)


def record_kind(path: PathLike) -> str | None:
    """What a file says it is, such as "model"; None if it is not a record or cannot be read."""
    with suppress(StreamPCAError), _reading(resolve(path)) as reader:
        kind = reader.attr(KIND)
        return kind if isinstance(kind, str) else None
    return None


def read_record(path: PathLike) -> Record:
    """Read a file from anywhere, in time and memory in proportion to the bytes that it has."""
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
def _reading(place: Path | str) -> Iterator[record_hdf5.Reader | record_zarr.Reader]:
    file = File.at(place)
    try:
        if file.is_file():
            # A Python file takes no lock, and gives libhdf5 no way to open another.
            with (
                # Buffered, because one raw read stops at 2 GB and h5py does not ask again.
                file.open() if file.remote else Path(place).open("rb") as handle,
                record_hdf5.reading(handle) as reader,
            ):
                yield reader
        elif file.exists():
            yield record_zarr.Reader(Folder(place))
        else:
            raise InputError(f"{file.name} does not exist. Check the path.")
    except StreamPCAError:
        raise
    except Exception as error:  # damage surfaces as any kind of error from h5py, Zarr or NumPy
        if isinstance(error, PermissionError):
            raise InputError(f"{file.name} may not be read. Check your access.") from None
        raise InputError(
            f"{file.name} is not a model or moments file, or is a damaged one: {shown(error)}. "
            "Check the path, or get another copy."
        ) from None
