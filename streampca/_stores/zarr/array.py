"""Reading a Zarr array.

zarr-python passes every chunk through one event loop and copies it twice, so it does not scale
over threads. Chunks in a local folder are therefore decoded by the worker that wants them. The
library reads every other store, and any codec that is not a plain compressor.
"""

import json
import re
import struct
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from math import prod
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import numcodecs
import numpy as np
import zarr
from numcodecs.checksum32 import CRC32C
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore

from ..._axes import Region
from ..._internals import on_zarr_loop, stored_objects, zip_store
from ..._workspace import Workspace
from ..arrays.array import Array
from ..arrays.chunks import Index, chunk_count, chunk_region, fill_from_chunks, slabs
from ..arrays.memory import sampled_stamp
from ..arrays.strided import Bytes
from ..compressors import check_blosc, decompress
from ..files import File
from ..read_errors import changed, faults

_DECODER = 2**20  # bytes of a decompressor's own tables and buffers
_REQUEST = 2**23  # the bytes asked of zarr-python at once, which fetches them concurrently

_COMPRESSORS = ("zstd", "blosc", "gzip", "zlib", "lz4")
_PLAIN_BYTES = ({"name": "bytes"}, {"name": "bytes", "configuration": {"endian": "little"}})
_REMEMBERED = 2**10  # the most shards for which a worker remembers that their index was checked
ABSENT = 2**64 - 1
_LOST = (
    "a chunk is missing, though streampca stores them all (if another program has saved it again "
    "without its empty chunks, delete its attribute streampca_kind)"
)


@contextmanager
def open_store(file: File) -> Iterator[Any]:
    if file.is_one_file():
        with file.open() as stream, closing(zip_store(stream)) as store:
            yield store
    elif file.remote:
        url, query = file.split_query()  # the query is sent with the request for each key
        options = {"params": parse_qsl(query, keep_blank_values=True)} if query else None
        yield FsspecStore.from_url(url, options, read_only=True)
    else:
        yield LocalStore(file.path, read_only=True)


def open_array(store: Any, key: str) -> Any:
    try:
        item = zarr.open_array(store=store, path=key, mode="r")
    except ValueError as error:
        if not re.search(r"bfloat16|<V2", str(error)):
            raise
        item = _as_raw_bytes(StorePath(store, key))
    codecs = (*item.filters, *item.compressors)
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs):
        raise ValueError("it holds pickles, which are never loaded")
    return item


def fill_of(item: Any) -> Any:
    return np.zeros((), item.dtype)[()] if item.fill_value is None else item.fill_value


def _as_raw_bytes(place: StorePath) -> Any:
    """Open an array of bfloat16 as raw bytes. TensorStore writes that type, but zarr lacks it."""
    stored = on_zarr_loop((place / "zarr.json").get()) or on_zarr_loop((place / ".zarray").get())
    assert stored
    metadata = json.loads(stored.to_bytes())
    fill = metadata["fill_value"] or 0
    is_number = not isinstance(fill, str) or fill in ("NaN", "Infinity", "-Infinity")
    if is_number:
        metadata["fill_value"] = b64encode(struct.pack("<f", float(fill))[2:]).decode()
    if metadata["zarr_format"] == 2:
        attrs = on_zarr_loop((place / ".zattrs").get())
        metadata |= {"dtype": "|V2", "attributes": json.loads(attrs.to_bytes()) if attrs else {}}
    elif '"big"' in json.dumps(metadata["codecs"]):
        raise ValueError("it holds big-endian bfloat16")
    else:
        metadata["data_type"] = {"name": "raw_bytes", "configuration": {"length_bytes": 2}}
    return zarr.Array(zarr.AsyncArray(metadata, place))


def compressor_names(item: Any) -> list[str]:
    return [
        getattr(codec, "codec_id", None) or codec.to_dict()["name"] for codec in item.compressors
    ]


@dataclass(frozen=True, kw_only=True, eq=False)
class ZarrArray(Array):
    chunks: tuple[int, ...]
    key: str  # its path in the store
    compression: str | None
    local: bool  # whether `local_chunks` decodes it
    whole: bool = False  # whether its writer stored every chunk, as streampca does
    live: Any = None  # the caller's own array, if its store is not a folder

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        store, arrays = workspace.opened(("zarr", self.file, self.live is None), self._open)
        if self not in arrays:
            item = self._reopen(store) if self.live is None else self.live
            arrays[self] = _with_chunks_checked(item, self.whole), local_chunks(item)
        item, local = arrays[self]
        if local:
            fill_from_chunks(self, partial(self._decode, local, workspace), region, out, workspace)
        elif self._chunks_at_once == 1:
            fill_from_chunks(self, partial(self._fetch, item), region, out, workspace)
        else:
            for box, part in slabs(region, self.chunks, self._chunks_at_once):
                out[part] = item[box]

    def scratch(self, size: int) -> int:
        chunk = prod(self.chunks) * self.dtype.itemsize
        if not self.local:
            # Each requested chunk is held five times: as stored, decoded, in two copies by codecs,
            # and cached. The array that the library returns comes on top.
            request = min(self._chunks_at_once, chunk_count(self.shape, self.chunks)) * chunk
            return 5 * request + min(_REQUEST, request + _DECODER)
        # Decoding holds the cached chunk, its stored bytes, and the decoder's result. gzip also
        # copies its input and, from Python 3.12 on, its result.
        return (5 if self.compression == "gzip" else 3) * chunk + _DECODER

    def stamp(self) -> str:
        if self.live is None:
            return super().stamp()
        if not self.file:
            return sampled_stamp(self)
        # Only the live store has the caller's credentials.
        found = stored_objects(self.live.store, self.key)
        return sha256(repr(sorted(found.items())).encode()).hexdigest()

    @property
    def _chunks_at_once(self) -> int:
        return max(1, min(256, _REQUEST // (prod(self.chunks) * self.dtype.itemsize)))

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, dict["ZarrArray", Any]]]:
        if self.file and self.live is None:
            with open_store(self.file) as store:
                yield store, {}
        else:
            yield None, {}

    def _reopen(self, store: Any) -> Any:
        item = open_array(store, self.key)
        if not self.fits(item.shape, item.dtype) or item.chunks != self.chunks:
            raise changed(self.name)
        return item

    def _fetch(self, item: Any, index: Index, out: np.ndarray) -> None:
        region, part = chunk_region(self, index)
        with faults(f"Chunk {index} of {self.name}"):
            out[part] = item[region]

    def _decode(
        self, local: "LocalChunks", workspace: Workspace, index: Index, out: np.ndarray
    ) -> None:
        name = f"Chunk {index} of {self.name}"
        with faults(name):
            if not local.decode(index, out, name, workspace):
                assert self.file
                if not self.file.exists():  # a deleted store must not read as fill values
                    raise FileNotFoundError
                if self.whole:
                    raise ValueError(_LOST)
                out[...] = fill_of(local.item)


@dataclass(frozen=True)
class LocalChunks:
    """Decodes the chunks of an array in a local folder, if it has at most one plain compressor."""

    item: Any
    compressor: Any
    per_shard: Index | None = None
    index_first: bool = False
    _sound: set[str] = field(default_factory=set)

    def decode(self, index: Index, out: np.ndarray, name: str, workspace: Workspace) -> bool:
        """Fill a contiguous array with a chunk. Return False if the chunk is not stored."""
        target = out.reshape(-1).view(np.uint8)
        outer = index
        if self.per_shard:
            outer = tuple(at // count for at, count in zip(index, self.per_shard, strict=True))
        key = self.item.metadata.encode_chunk_key(outer)
        try:
            stream = Path(self.item.store.root, self.item.path, key).open("rb", 0)  # noqa: SIM115
        except FileNotFoundError:
            return False
        with stream:
            start, size = self._span(Bytes(stream, name), key, index)
            if start == ABSENT:
                return False
            if not self.compressor and size != target.size:
                raise ValueError(f"it has {size:,} bytes and should have {target.size:,}")
            # The buffer is at least as large as a decoded chunk, so that most chunks can reuse it.
            room = (max(size, target.size),)
            raw = workspace.buffer("zarr bytes", room, "B")[:size] if self.compressor else target
            Bytes(stream, name).read(start, raw)
        if self.compressor:
            decompress(self.compressor, raw, target)
        return True

    def _span(self, file: Bytes, key: str, index: Index) -> tuple[int, int]:
        """Return the offset and the size of a chunk within its file.

        A shard has an index that lists these for each of its chunks, followed by a checksum.
        """
        length = file.size()
        if not self.per_shard:
            return 0, length
        table_size = 16 * prod(self.per_shard) + 4
        table = 0 if self.index_first else max(0, length - table_size)
        if key not in self._sound:
            file.read(table, whole := np.empty(table_size, np.uint8))
            try:
                CRC32C(location="end").decode(whole)
            except RuntimeError:
                raise ValueError("the index of its shard fails its checksum") from None
            if len(self._sound) == _REMEMBERED:
                self._sound.clear()
            self._sound.add(key)
        entry = np.empty(16, np.uint8)
        file.read(table + 16 * int(np.ravel_multi_index(index, self.per_shard, "wrap")), entry)
        start, size = struct.unpack("<QQ", entry.data)
        if (start, size) != (ABSENT, ABSENT) and start + size > length:
            raise ValueError("the index of its shard points outside the shard")
        return start, size


def local_chunks(item: Any) -> LocalChunks | None:
    if type(item.store) is not LocalStore:
        return None
    if item.metadata.zarr_format == 2:
        plain = not item.filters and item.metadata.order == "C"
        return _with_compressor(item, compressor_names(item)) if plain else None
    codecs = [codec.to_dict() for codec in item.metadata.codecs]
    if sharding := shard_settings(item):
        codecs = codecs[0]["configuration"]["codecs"]
    if codecs[0] not in _PLAIN_BYTES or not item.dtype.isnative:
        return None
    return _with_compressor(item, [codec["name"] for codec in codecs[1:]], **sharding)


def shard_settings(item: Any) -> dict[str, Any]:
    """Return `per_shard` and `index_first`, or `{}` unless an array has ordinary shards."""
    codecs = [codec.to_dict() for codec in item.metadata.codecs] if item.shards else []
    if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
        return {}
    settings = codecs[0]["configuration"]
    if list(settings["index_codecs"]) != [_PLAIN_BYTES[1], {"name": "crc32c"}]:
        return {}
    return {
        "per_shard": tuple(a // b for a, b in zip(item.shards, item.chunks, strict=True)),
        "index_first": settings["index_location"] == "start",
    }


def _with_compressor(item: Any, compressors: list[str], **sharding: Any) -> LocalChunks | None:
    if not compressors:
        return LocalChunks(item, None, **sharding)
    if len(compressors) > 1 or compressors[0] not in _COMPRESSORS:
        return None
    return LocalChunks(item, numcodecs.get_codec({"id": compressors[0]}), **sharding)


class _CheckedStore(WrapperStore):
    """A store that checks each chunk on its way to the library."""

    whole = blosc = False

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype, byte_range)
        if chunk is None and self.whole:
            raise ValueError(_LOST)
        if chunk is not None and self.blosc:
            check_blosc(chunk.as_numpy_array())
        return chunk


def _with_chunks_checked(item: Any, whole: bool) -> Any:
    store = _CheckedStore(item.store)
    is_blosc = compressor_names(item)[-1:] in (["blosc"], ["numcodecs.blosc"])
    store.whole, store.blosc = whole, is_blosc and not item.shards
    if not (store.whole or store.blosc):
        return item
    return zarr.Array(zarr.AsyncArray(item.metadata, StorePath(store, item.path)))
