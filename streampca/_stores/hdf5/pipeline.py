"""Undoing the common HDF5 filters for many chunks at a time, without the library or the GIL.

Blosc is called from Python for each chunk, so its chunks need some tens of kilobytes to use many
cores. Without the C extension that holds for every filter, and LZF and bitshuffle are left to the
library.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import NamedTuple

import deflate
import h5py
import numpy as np

from ..._internals import decompressor_functions
from ..arrays import chunks
from ..compressors import decompress
from .filters import NAMES

if chunks.COMPILED:
    from ..arrays import _chunks

_OUR_OWN = ("shuffle", "fletcher32", "lzf", "bitshuffle")  # decoded in C without any library
_CHECKSUM = 4  # bytes
_LZ4 = 2  # the one compressor of bitshuffle that is decoded here
_SNAPPY = 3  # the one compressor of Blosc that numcodecs lacks
_BAD_CHECKSUM, _WRONG_SIZE = "it fails its checksum", "it decodes to the wrong size"


class Batch(NamedTuple):
    """Some chunks that lie in one array of bytes."""

    data: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray


class BadChunk(ValueError):
    """A chunk cannot be decoded. `at` is its position in its batch."""

    def __init__(self, at: int, reason: str) -> None:
        super().__init__(reason)
        self.at = at


@dataclass(frozen=True)
class Pipeline:
    """A dataset's filters, in the order in which writing applied them."""

    names: tuple[str, ...]
    itemsize: int
    chunk_size: int

    @staticmethod
    def of(dataset: h5py.Dataset, chunk_size: int) -> "Pipeline | None":
        """Return a dataset's pipeline, or None if only the library can undo its filters.

        No filter may be used twice, and only the checksum may follow a compressor. The size that
        each filter was given is then known.
        """
        properties, itemsize = dataset.id.get_create_plist(), dataset.dtype.itemsize
        names: list[str] = []
        for code, _, settings, _ in map(properties.get_filter, range(properties.get_nfilters())):
            name = NAMES.get(code)
            if not name or name in names or not _can_undo(name, settings, itemsize):
                return None
            if name != "fletcher32" and set(names) - {"shuffle", "fletcher32"}:
                return None
            names.append(name)
        return Pipeline(tuple(names), itemsize, chunk_size)

    def undo(self, batch: Batch, mask: int, buffer: Callable[[bool, int], np.ndarray]) -> Batch:
        """Decode chunks that all skip the filters whose bits are set in `mask`.

        `buffer(which, size)` gives one of two reusable arrays of bytes. The result lies in one of
        those, or in `batch.data`. The caller checks the size of a chunk that skips every filter.
        """
        applied = [name for at, name in enumerate(self.names) if not mask >> at & 1]
        count = len(batch.starts)
        while applied:
            name = applied.pop()
            if name == "fletcher32":
                self._decode(name, batch, np.empty((count, 0), np.uint8))
                batch = batch._replace(sizes=batch.sizes - _CHECKSUM)
                if not applied and (is_wrong := batch.sizes != self.chunk_size).any():
                    raise BadChunk(int(is_wrong.argmax()), _WRONG_SIZE)
                continue
            size = self.chunk_size + _CHECKSUM * ("fletcher32" in applied)
            out = buffer(name == "shuffle", count * size)
            self._decode(name, batch, out.reshape(count, size))
            batch = Batch(out, *_evenly_spaced(count, size))
        return batch

    def _decode(self, name: str, batch: Batch, out: np.ndarray) -> None:
        """Undo one filter, and put each chunk in its row of `out`."""
        if is_compiled(name):
            done = _chunks.decode(name, *batch, out, self.itemsize, decompressor_functions(name))
            if done < len(out):
                reason = _BAD_CHECKSUM if name == "fletcher32" else f"it is not valid {name}"
                raise BadChunk(done, reason)
            return
        decode = _decoder(name, self.itemsize)
        ranges = zip(batch.starts.tolist(), batch.sizes.tolist(), strict=True)
        for at, (start, size) in enumerate(ranges):
            try:
                decode(batch.data[start : start + size], out[at])
            except Exception as error:  # codecs raise many kinds
                raise BadChunk(at, str(error)) from error


def is_compiled(name: str) -> bool:
    """Return whether the C extension undoes a filter, for a whole batch in one call."""
    return chunks.COMPILED and (name in _OUR_OWN or all(decompressor_functions(name)))


def _can_undo(name: str, settings: tuple[int, ...], itemsize: int) -> bool:
    if name == "shuffle":
        return settings == (itemsize,)
    if name == "blosc":
        return settings[6:7] != (_SNAPPY,)
    if name == "bitshuffle":
        return is_compiled(name) and settings[2:5:2] == (itemsize, _LZ4)
    return name != "lzf" or is_compiled(name)


@lru_cache(8)
def _evenly_spaced(count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and the sizes of some chunks of one size that follow each other."""
    return np.arange(count, dtype=np.int64) * size, np.full(count, size, np.int64)


@cache
def _decoder(name: str, itemsize: int) -> Callable[[np.ndarray, np.ndarray], object]:
    """Return the function that undoes a filter for one chunk, from some bytes into others."""
    if name == "gzip":
        return _inflate
    if name == "shuffle":
        return partial(_unshuffle, itemsize)
    import numcodecs  # slow to import

    codec = numcodecs.get_codec({"id": name})
    if name == "fletcher32":
        return lambda raw, _: codec.decode(raw)
    return partial(decompress, codec)


def _inflate(raw: np.ndarray, out: np.ndarray) -> None:
    decoded = np.frombuffer(deflate.zlib_decompress(raw, out.size), np.uint8)
    if decoded.size != out.size:
        raise ValueError(_WRONG_SIZE)
    out[...] = decoded


def _unshuffle(itemsize: int, raw: np.ndarray, out: np.ndarray) -> None:
    if raw.size != out.size:
        raise ValueError(_WRONG_SIZE)
    whole = raw.size - raw.size % itemsize
    for byte, plane in enumerate(raw[:whole].reshape(itemsize, -1)):
        out[byte:whole:itemsize] = plane
    out[whole:] = raw[whole:]
