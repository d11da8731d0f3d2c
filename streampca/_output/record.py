"""Model and moments files, in HDF5 or Zarr: written whole, and checked as they are read."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np

from .._errors import InputError, StreamPCAError
from .._privacy import shown
from .._stores.arrays.chunks import overlaps
from .._stores.checksums import crc32, pieces
from .._stores.files import File, write_at
from .._stores.hdf5.remote import RemoteHdf5
from .._stores.read_errors import raise_if_passing
from .conventions import CONTENTS, listed_arrays
from .hdf5 import allocate, offset, open_draft
from .publish import publish
from .stage import check_writable, staging, writing
from .suffixes import check_record_name
from .writer import (
    PathLike,
    Places,
    already_exists,
    check_not_input,
    groups_above,
    not_replaceable,
    resolve,
)
from .zarr_array import CHUNK_BYTES, box
from .zarr_folder import Folder, is_zarr

_KIND = "streampca_kind"
_MOST_ATTRS = 256
_MOST_TEXT = 16 * 2**20  # bytes in one attribute or metadata file
_UNFINISHED = "unfinished"  # the kind of a store while it is uploaded
_ARRAY_CHECKSUM = "crc32"
_ATTRS_CHECKSUM = "streampca_crc32"  # of the attributes, which Zarr leaves unguarded
_CODECS = {"bytes", "vlen-utf8", "crc32c"}
_MOST_PADDING = 1024  # times the stored size, once text is padded to its longest string


@dataclass(frozen=True)
class Record:
    """The contents of a model or moments file."""

    attrs: Mapping[str, Any]  # JSON scalars
    arrays: Mapping[str, np.ndarray]  # of real numbers or text; a name may hold "/"


def write_record(path: PathLike, record: Record, overwrite: bool) -> None:
    """Write HDF5, or Zarr for a name that ends in ".zarr", to a path or a URL."""
    check_record_target(path, overwrite)
    place = resolve(path)
    record = Record({**record.attrs, CONTENTS: json.dumps(list(record.arrays))}, record.arrays)
    folder = staging(place) if isinstance(place, Path) else TemporaryDirectory()
    with writing(place), folder as stage:
        draft = Path(stage, "draft")
        if is_zarr(place):
            _write_zarr(draft, record)
        else:
            _write_hdf5(draft, record, place if isinstance(place, Path) else draft)
        _check_replaceable(place, overwrite)
        if isinstance(place, Path):
            publish(draft, place)
        else:
            _upload(draft, Folder(place))


def _upload(draft: Path, folder: Folder) -> None:
    if draft.is_file():
        folder.fs.put_file(str(draft), folder.path())
        return
    # Until the real root comes, last, the store does not load and the next job may replace it.
    root = {"zarr_format": 3, "node_type": "group", "attributes": {_KIND: _UNFINISHED}}
    folder.write("zarr.json", json.dumps(root).encode())
    for key in folder.files().keys() - {"zarr.json"}:
        folder.fs.rm_file(folder.path(key))
    for key in sorted(Folder(draft).files(), key="zarr.json".__eq__):
        folder.fs.put_file(str(draft / key), folder.path(key))


def check_record_target(path: PathLike, overwrite: bool, inputs: Places = ()) -> None:
    """Make every refusal that needs no writing."""
    place = resolve(path)
    _check_replaceable(place, overwrite, inputs)
    with writing(place):
        if Folder(place).is_vacant():
            check_record_name(path)


def _check_replaceable(place: Path | str, overwrite: bool, inputs: Places = ()) -> None:
    """Refuse to replace anything but a record, and that only if it is all that the file holds."""
    with writing(place):
        if isinstance(place, Path):
            check_writable(place)
        if Folder(place).is_vacant():
            return
    kind = record_kind(place)
    if kind == _UNFINISHED:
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


def record_kind(path: PathLike) -> str | None:
    """What a file says it is, such as "model"; None if it is not a record or cannot be read."""
    with suppress(InputError), _reading(resolve(path)) as reader:
        kind = reader.attr(_KIND)
        return kind if isinstance(kind, str) else None
    return None


def read_record(path: PathLike) -> Record:
    """Read a file from anywhere, in time and memory in proportion to the bytes that it has."""
    with _reading(resolve(path)) as reader:
        attrs = {key: reader.attr(key) for key in reader.attr_names()}
        if not isinstance(attrs.get(_KIND), str) or CONTENTS not in attrs:
            raise InputError(
                f"{shown(path)} is not a model or moments file of streampca's. "
                "Give one that `fit` or `accumulate` made."
            )
        arrays = {name: reader.array(name) for name in listed_arrays(attrs)}
    del attrs[CONTENTS]
    return Record(attrs, arrays)


@contextmanager
def _reading(place: Path | str) -> Iterator["_Hdf5Record | _ZarrRecord"]:
    file = File.at(place)
    try:
        if file.is_file():
            # Given a Python file, libhdf5 takes no lock and cannot follow links to other files.
            with (
                # Buffered, because one raw read stops at 2 GB and h5py does not ask again.
                RemoteHdf5(file.open()) if file.remote else Path(place).open("rb") as handle,
                h5py.File(handle, "r") as opened,
            ):
                yield _Hdf5Record(opened, handle.seek(0, os.SEEK_END))
        elif file.exists():
            yield _ZarrRecord(Folder(place))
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


def _check_stored(name: str, declared: int, stored: int) -> None:
    if declared > stored:
        raise ValueError(
            f"{name} declares {declared:,} bytes but stores {stored:,}; "
            "its arrays must be whole and uncompressed"
        )


def _write_hdf5(draft: Path, record: Record, path: Path) -> None:
    """Uses only structures that carry checksums, since libhdf5 can crash on damaged metadata.

    Those are the format of version 1.10, and strings of fixed length, which avoid the global heap.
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


class _Hdf5Record:
    def __init__(self, file: h5py.File, size: int) -> None:
        self._file, self._unread = file, size

    def attr_names(self) -> list[str]:
        if len(self._file.attrs) > _MOST_ATTRS:
            raise ValueError(f"it has more than {_MOST_ATTRS} attributes")
        return list(self._file.attrs)

    def attr(self, key: str) -> Any:
        """None for what is absent or is no scalar, as an attribute of the user's may be."""
        if key not in self._file.attrs:
            return None
        found = self._file.attrs.get_id(key)
        is_text = h5py.check_string_dtype(found.dtype)
        if found.shape != () or not (is_text or found.dtype.kind in "biuf"):
            return None
        if found.dtype.itemsize > _MOST_TEXT:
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
        _check_stored(name, size, min(dataset.id.get_storage_size(), self._unread))
        self._unread -= size
        array = dataset[...]
        if _ARRAY_CHECKSUM in dataset.attrs and dataset.attrs[_ARRAY_CHECKSUM] != crc32(array):
            raise ValueError(f"{name} does not match its checksum")
        if array.dtype.kind == "S":
            return np.asarray(np.strings.decode(array, "utf-8"), str)
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def _encoded(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind != "U":
        return array
    text = np.asarray(np.strings.encode(array, "utf-8", "backslashreplace"), bytes)
    return text.astype(h5py.string_dtype("utf-8", max(text.itemsize, 1)))


def _write_zarr(draft: Path, record: Record) -> None:
    """A Zarr 3 group, uncompressed so that sizes can be checked before reading."""
    import zarr
    from zarr.codecs import Crc32cCodec

    root = zarr.create_group(draft, zarr_format=3)
    for name, array in record.arrays.items():
        is_text = array.dtype.kind == "U"
        chunks = box(array.shape, array.size if is_text else CHUNK_BYTES // array.itemsize)
        stored = root.create_array(
            name,
            shape=array.shape,
            dtype=str if is_text else array.dtype,
            chunks=chunks,
            compressors=Crc32cCodec(),
            attributes={"shape": list(array.shape)},  # a damaged digit could be a valid shape
            config={"write_empty_chunks": True},
        )
        for _, _, region in overlaps(tuple(slice(0, length) for length in array.shape), chunks):
            stored[region] = array[region]
    attrs = {key: np.array(it).item() for key, it in record.attrs.items()}
    root.update_attributes(
        attrs | {_ATTRS_CHECKSUM: {key: _crc32(it) for key, it in attrs.items()}}
    )


class _ZarrRecord:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._attrs = dict(self._metadata("zarr.json").get("attributes", {}))

    def _metadata(self, key: str) -> Any:
        if self._folder.fs.info(self._folder.path(key))["size"] > _MOST_TEXT:
            raise ValueError(f"{key} is too long")
        return json.loads(self._folder.read(key, _MOST_TEXT) or "")

    def attr_names(self) -> list[str]:
        if len(self._attrs) > _MOST_ATTRS:
            raise ValueError(f"it has more than {_MOST_ATTRS} attributes")
        attrs = dict(self._attrs)
        for key, checksum in attrs.pop(_ATTRS_CHECKSUM, {}).items():
            if key not in attrs or _crc32(attrs[key]) != checksum:
                raise ValueError(f"its attribute {key} does not match its checksum")
        return [key for key, value in attrs.items() if not isinstance(value, list | dict)]

    def attr(self, key: str) -> Any:
        return self._attrs.get(key)

    def names(self) -> Iterator[str]:
        """The folder of every array, and every file that is not Zarr's."""
        for key in self._folder.files():
            parent, _, leaf = key.rpartition("/")
            if leaf != "zarr.json":
                yield key
            elif self._metadata(key)["node_type"] == "array":
                yield parent

    def array(self, name: str) -> np.ndarray:
        folder, meta = self._folder / name, self._metadata(f"{name}/zarr.json")
        if isinstance(folder.place, Path) and any(
            path.resolve() != path for path in (folder.place, *folder.place.rglob("*"))
        ):
            raise ValueError(f"{name} has a link to somewhere else")
        if not {codec["name"] for codec in meta["codecs"]} <= _CODECS:
            raise ValueError(f"{name} is compressed or filtered, which a record's arrays never are")
        if meta.get("attributes", {}).get("shape", meta["shape"]) != meta["shape"]:
            raise ValueError(f"{name} no longer has the shape that it was written with")
        array = folder.open_array()
        is_text = meta["data_type"] == "string"
        if not is_text and array.dtype.kind not in "biuf":
            raise ValueError(f"{name} holds neither real numbers nor text")
        files, count = folder.files(), prod(array.chunks)
        # Each string is at least the four bytes of its length.
        least, stored = count * (4 if is_text else array.dtype.itemsize), sum(files.values())
        _check_stored(name, array.nchunks * least, stored)
        for index in np.ndindex(array.cdata_shape):
            key = array.metadata.encode_chunk_key(index)
            _check_stored(f"{name}/{key}", least, files.get(key, 0))
            if is_text and folder.read(key, 4) != count.to_bytes(4, "little"):
                raise ValueError(f"{name}/{key} has the wrong number of strings")
        values = np.asarray(array[...])
        if not is_text:
            return values
        strings = values.ravel().tolist()
        _check_stored(
            name, len(strings) * max(map(len, strings), default=0), stored * _MOST_PADDING
        )
        return np.array(strings, str).reshape(array.shape)


def _crc32(value: Any) -> int:
    return zlib.crc32(json.dumps(value).encode())
