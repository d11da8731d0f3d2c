"""Chunks of a Zarr array in a local folder, decoded by the worker that wants them.

zarr-python passes every chunk through one event loop and copies it twice, so it does not scale
over threads. It still reads every other store, and any codec that is not a plain compressor.
"""

import struct
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
from zarr.storage import LocalStore

from ..._workspace import Workspace
from ..arrays.chunks import Index
from ..arrays.strided import Bytes

_COMPRESSORS = ("zstd", "blosc", "gzip", "zlib", "lz4")
_PLAIN_BYTES = ({"name": "bytes"}, {"name": "bytes", "configuration": {"endian": "little"}})
_ABSENT = 2**64 - 1
_UNTOUCHED = np.frombuffer(b"\xa5streampca\x5a", np.uint8)


@dataclass(frozen=True)
class LocalChunks:
    item: Any
    compressor: Any
    per_shard: Index | None = None
    index_first: bool = False

    def decode(self, index: Index, out: np.ndarray, name: str, workspace: Workspace) -> bool:
        """Fill a contiguous array with a chunk, and say whether the chunk is stored."""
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
            start, size = self._span(Bytes(stream, name), index)
            if start == _ABSENT:
                return False
            if not self.compressor and size != target.size:
                raise ValueError(f"it has {size:,} bytes and should have {target.size:,}")
            # With room to spare, so that chunks of about one size reuse the buffer.
            room = (max(size, target.size),)
            raw = workspace.buffer("zarr bytes", room, "B")[:size] if self.compressor else target
            Bytes(stream, name).read(start, raw)
        if self.compressor:
            # numcodecs does not say whether it filled `out`, so a mark at the end must be gone.
            tail = target[-_UNTOUCHED.size :]
            tail[...] = mark = _UNTOUCHED[: tail.size]
            self.compressor.decode(raw, out=target)
            if (tail == mark).all() and len(self.compressor.decode(raw)) != target.size:
                raise ValueError(f"it decodes to fewer than {target.size:,} bytes")
        return True

    def _span(self, file: Bytes, index: Index) -> tuple[int, int]:
        """A shard lists the offset and size of each chunk, then a checksum of that list."""
        length = file.size()
        if not self.per_shard:
            return 0, length
        table = 0 if self.index_first else max(0, length - 16 * prod(self.per_shard) - 4)
        entry = np.empty(16, np.uint8)
        file.read(table + 16 * int(np.ravel_multi_index(index, self.per_shard, "wrap")), entry)
        start, size = struct.unpack("<QQ", entry.data)
        if (start, size) != (_ABSENT, _ABSENT) and start + size > length:
            raise ValueError("the index of its shard points outside the shard")
        return start, size


def local_chunks(item: Any) -> LocalChunks | None:
    if type(item.store) is not LocalStore:
        return None
    if item.metadata.zarr_format == 2:
        plain = not item.filters and item.metadata.order == "C"
        return _with(item, [codec.codec_id for codec in item.compressors]) if plain else None
    codecs = [codec.to_dict() for codec in item.metadata.codecs]
    sharding = {}
    if [codec["name"] for codec in codecs] == ["sharding_indexed"]:
        settings = codecs[0]["configuration"]
        if list(settings["index_codecs"]) != [_PLAIN_BYTES[1], {"name": "crc32c"}]:
            return None
        codecs = settings["codecs"]
        sharding = {
            "per_shard": tuple(a // b for a, b in zip(item.shards, item.chunks, strict=True)),
            "index_first": settings["index_location"] == "start",
        }
    if codecs[0] not in _PLAIN_BYTES or not item.dtype.isnative:
        return None
    return _with(item, [codec["name"] for codec in codecs[1:]], **sharding)


def _with(item: Any, compressors: list[str], **sharding: Any) -> LocalChunks | None:
    if not compressors:
        return LocalChunks(item, None, **sharding)
    if len(compressors) > 1 or compressors[0] not in _COMPRESSORS:
        return None
    return LocalChunks(item, numcodecs.get_codec({"id": compressors[0]}), **sharding)
