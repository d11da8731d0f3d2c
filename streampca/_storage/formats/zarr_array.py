"""Reading a Zarr array.

zarr-python passes every chunk through one event loop, where it is copied twice. So for the usual
codecs in a local folder, each worker reads and decodes its own chunks, straight into its block.
"""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from ..._axes import Region
from ..._errors import InputError
from ..._workspace import Workspace
from ..arrays.array import Array
from ..arrays.chunks import Index, chunk_region, fill_from_chunks, slabs
from ..arrays.memory import checksum
from ..files import File, faults

METADATA = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")

_COMPRESSORS = ("zstd", "blosc", "gzip", "zlib", "lz4")
_REQUEST = 2**23  # the bytes asked of zarr-python at once, which fetches them concurrently


@contextmanager
def open_store(file: File) -> Iterator[Any]:
    if file.remote:
        yield FsspecStore.from_url(file.path, read_only=True)
    elif file.is_file():
        with closing(zarr.core.sync.sync(ZipStore.open(file.path, mode="r"))) as store:
            yield store
    else:
        yield LocalStore(file.path, read_only=True)


@dataclass(frozen=True, kw_only=True, eq=False)
class ZarrArray(Array):
    chunks: tuple[int, ...]
    shards: tuple[int, ...] | None
    key: str  # its path in the store
    live: Any = None  # the caller's own array, if its store is not a folder

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        store, arrays = workspace.opened(("zarr", self.file, self.live is None), self._open)
        if self not in arrays:
            item = self._reopen(store) if self.live is None else self.live
            arrays[self] = item, _plain_codecs(item)
        item, codecs = arrays[self]
        if codecs is not None:
            fill_from_chunks(self, partial(self._decode, item, codecs), region, out, workspace)
        elif self._chunks_at_once == 1:
            fill_from_chunks(self, partial(self._fetch, item), region, out, workspace)
        else:
            for box, part in slabs(region, self.chunks, self._chunks_at_once):
                out[part] = item[box]

    def scratch(self, size: int) -> int:
        chunk = prod(self.chunks) * self.dtype.itemsize
        return 4 * max(chunk, min(size + 2 * chunk, self._chunks_at_once * chunk)) + 2**20

    def stamp(self) -> str:
        if self.live is None:
            return super().stamp()
        if self.file:
            found = zarr.core.sync.sync(self.live.store.fs._find(self._folder, detail=True))
            return checksum(np.frombuffer(repr(sorted(found.items())).encode(), np.uint8))
        return f"{self.shape}{self.live.nbytes_stored()}"

    @property
    def _folder(self) -> str:
        return f"{self.live.store.path}/{self.key}".rstrip("/")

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
        with warnings.catch_warnings(action="ignore"):
            item = zarr.open_array(store=store, path=self.key, mode="r")
        shrunk = item.shape[0] < self.shape[0] or item.shape[1:] != self.shape[1:]
        if shrunk or (item.dtype, item.chunks) != (self.dtype, self.chunks):
            raise InputError(f"{self.name} has changed since it was opened. Open it again.")
        return item

    def _fetch(self, item: Any, index: Index, out: np.ndarray) -> None:
        region, part = chunk_region(self, index)
        with faults(f"Chunk {index} of {self.name}"):
            out[part] = item[region]

    def _decode(self, item: Any, codecs: list[Any], index: Index, out: np.ndarray) -> None:
        path = Path(item.store.root, self.key, item.metadata.encode_chunk_key(index))
        with faults(f"Chunk {index} of {self.name}"):
            try:
                raw = path.read_bytes()
            except FileNotFoundError:
                self._reopen(item.store)  # a store that has been removed is not one full of fill
                out[...] = item.fill_value or 0
                return
            for codec in codecs:
                raw = codec.decode(raw)
            # Decoding into `out` would not notice a chunk that is too short.
            out[...] = np.frombuffer(raw, self.dtype).reshape(self.chunks)


def _plain_codecs(item: Any) -> list[Any] | None:
    """What turns a local chunk file into C-ordered values, if a compressor at most does."""
    if type(item.store) is not LocalStore or item.shards or item.filters:
        return None
    if item.metadata.zarr_format == 2:
        names = [codec.codec_id for codec in item.compressors]
        plain = item.metadata.order == "C"
    else:
        names = [codec.to_dict()["name"] for codec in item.compressors]
        layout = item.serializer.to_dict()
        endian = layout.get("configuration", {}).get("endian", "little")
        plain = layout["name"] == "bytes" and endian == "little" and item.dtype.str[0] != ">"
    if not plain or not set(names) <= set(_COMPRESSORS):
        return None
    return [numcodecs.get_codec({"id": name}) for name in reversed(names)]
