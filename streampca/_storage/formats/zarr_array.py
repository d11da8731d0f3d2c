"""Reading a Zarr array."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ZipStore

from ..._axes import Region
from ..._workspace import Workspace
from ..arrays.array import Array
from ..arrays.chunks import Index, chunk_region, fill_from_chunks, slabs
from ..arrays.memory import sampled_stamp
from ..files import File, changed, faults
from .zarr_chunks import LocalChunks, local_chunks

_REQUEST = 2**23  # the bytes asked of zarr-python at once, which fetches them concurrently


@contextmanager
def open_store(file: File) -> Iterator[Any]:
    if file.remote:
        yield FsspecStore.from_url(file.path, read_only=True)
    elif file.is_file():
        with closing(sync(ZipStore.open(file.path, mode="r"))) as store:
            yield store
    else:
        yield LocalStore(file.path, read_only=True)


def open_array(store: Any, key: str) -> Any:
    item = zarr.open_array(store=store, path=key, mode="r")
    codecs = (*item.filters, *item.compressors)
    if any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs):
        raise ValueError("it holds pickles, which are never loaded")
    return item


@dataclass(frozen=True, kw_only=True, eq=False)
class ZarrArray(Array):
    chunks: tuple[int, ...]
    key: str  # its path in the store
    local: bool  # whether `local_chunks` decodes it
    live: Any = None  # the caller's own array, if its store is not a folder

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        store, arrays = workspace.opened(("zarr", self.file, self.live is None), self._open)
        if self not in arrays:
            item = self._reopen(store) if self.live is None else self.live
            arrays[self] = item, local_chunks(item)
        item, local = arrays[self]
        if local:
            fill_from_chunks(self, partial(self._decode, local, workspace), region, out, workspace)
        elif self._chunks_at_once == 1:
            fill_from_chunks(self, partial(self._fetch, item), region, out, workspace)
        else:
            for box, part in slabs(region, self.chunks, self._chunks_at_once):
                out[part] = item[box]

    def scratch(self, size: int) -> int:
        """The kept chunk, the stored bytes and their decoding; zarr-python copies them too."""
        chunk = prod(self.chunks) * self.dtype.itemsize
        return 3 * chunk + 2**20 if self.local else 5 * self._chunks_at_once * chunk + _REQUEST

    def stamp(self) -> str:
        if self.live is None:
            return super().stamp()
        if not self.file:
            return sampled_stamp(self)
        store = self.live.store  # only it has the caller's credentials
        store.fs.invalidate_cache()
        found = sync(store.fs._find(f"{store.path}/{self.key}".rstrip("/"), detail=True))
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
        self, local: LocalChunks, workspace: Workspace, index: Index, out: np.ndarray
    ) -> None:
        name = f"Chunk {index} of {self.name}"
        with faults(name):
            if not local.decode(index, out, name, workspace):
                assert self.file
                if not self.file.exists():  # a store that is gone is not one full of fill
                    raise FileNotFoundError
                out[...] = local.item.fill_value or 0
