"""Writes and reads a record as a Zarr store."""

import json
import zlib
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from .._stores.arrays.chunks import overlaps
from .record_contents import (
    MOST_ATTRS,
    MOST_PADDING,
    MOST_TEXT,
    Record,
    check_stored,
)
from .writer import box
from .zarr_array import CHUNK_BYTES
from .zarr_folder import Folder

_ATTRS_CHECKSUM = "streampca_crc32"  # Zarr itself keeps no checksums of attributes
_CODECS = {"bytes", "vlen-utf8", "crc32c"}


def write_zarr(draft: Path, record: Record) -> None:
    """Write a record as a Zarr 3 group, uncompressed so that a reader can check sizes first."""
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


class ZarrRecord:
    """Reads the parts of a Zarr record, and raises ValueError for any that is unsafe."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._attrs = dict(self._metadata("zarr.json").get("attributes", {}))

    def _metadata(self, key: str) -> Any:
        if self._folder.fs.info(self._folder.path(key))["size"] > MOST_TEXT:
            raise ValueError(f"{key} is too long")
        return json.loads(self._folder.read(key, MOST_TEXT) or "")

    def attr_names(self) -> list[str]:
        if len(self._attrs) > MOST_ATTRS:
            raise ValueError(f"it has more than {MOST_ATTRS} attributes")
        attrs = dict(self._attrs)
        for key, checksum in attrs.pop(_ATTRS_CHECKSUM, {}).items():
            if key not in attrs or _crc32(attrs[key]) != checksum:
                raise ValueError(f"its attribute {key} does not match its checksum")
        return [key for key, value in attrs.items() if not isinstance(value, list | dict)]

    def attr(self, key: str) -> Any:
        return self._attrs.get(key)

    def names(self) -> Iterator[str]:
        """Yield the path of every array, and of every file that is not Zarr's metadata."""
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
        # Each string takes at least the four bytes that store its length.
        least, stored = count * (4 if is_text else array.dtype.itemsize), sum(files.values())
        check_stored(name, array.nchunks * least, stored)
        for index in np.ndindex(array.cdata_shape):
            key = array.metadata.encode_chunk_key(index)
            check_stored(f"{name}/{key}", least, files.get(key, 0))
            if is_text and folder.read(key, 4) != count.to_bytes(4, "little"):
                raise ValueError(f"{name}/{key} has the wrong number of strings")
        values = np.asarray(array[...])
        if not is_text:
            return values
        strings = values.ravel().tolist()
        check_stored(name, len(strings) * max(map(len, strings), default=0), stored * MOST_PADDING)
        return np.array(strings, str).reshape(array.shape)


def _crc32(value: Any) -> int:
    return zlib.crc32(json.dumps(value).encode())
