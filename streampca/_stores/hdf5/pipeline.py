"""Undoing the common HDF5 filters for many chunks at a time, without the library or the GIL."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import deflate
import h5py
import numpy as np

from ..arrays import chunks
from ..compressors import decompress

if chunks.COMPILED:
    from ..arrays import _chunks

_NAMES = {1: "gzip", 2: "shuffle", 3: "fletcher32", 32000: "lzf", 32001: "blosc", 32015: "zstd"}
_IN_C = ("shuffle", "fletcher32", "lzf")
_CHECKSUM = 4  # bytes
_SNAPPY = 3  # the one compressor of Blosc that numcodecs lacks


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
            name = _NAMES.get(code)
            if not name or name in names or not _can_undo(name, settings, itemsize):
                return None
            if name != "fletcher32" and set(names) - {"shuffle", "fletcher32"}:
                return None
            names.append(name)
        return Pipeline(tuple(names), itemsize, chunk_size)

    def undo(self, batch: Batch, mask: int, buffer: Callable[[str, int], np.ndarray]) -> Batch:
        """Decode chunks that all skip the filters whose bits are set in `mask`.

        `buffer(key, size)` gives reusable bytes. The result may lie in those, or in `batch.data`.
        """
        applied = [name for at, name in enumerate(self.names) if not mask >> at & 1]
        while applied:
            name = applied.pop()
            size = self.chunk_size + _CHECKSUM * ("fletcher32" in applied)
            if name == "fletcher32":
                self._decode(name, batch, np.empty((len(batch.starts), 0), np.uint8))
                batch = batch._replace(sizes=batch.sizes - _CHECKSUM)
            elif name == "gzip" and len(batch.starts) == 1:  # `deflate` allocates its own result
                batch = _rows(_checked(0, _inflate, _chunk(batch, 0), size)[None])
            elif name != "shuffle" or self.itemsize > 1:
                out = buffer(name, len(batch.starts) * size).reshape(-1, size)
                self._decode(name, batch, out)
                batch = _rows(out)
        if (is_wrong := batch.sizes != self.chunk_size).any():
            at = int(is_wrong.argmax())
            raise BadChunk(at, _wrong_size(batch.sizes[at], self.chunk_size))
        return batch

    def _decode(self, name: str, batch: Batch, out: np.ndarray) -> None:
        """Undo one filter, and put each chunk in its row of `out`."""
        if chunks.COMPILED and name in _IN_C:
            if (done := _chunks.decode(name, *batch, out, self.itemsize)) < len(out):
                is_sum = name == "fletcher32"
                raise BadChunk(
                    done, "it fails its checksum" if is_sum else f"{name} cannot decode it"
                )
            return
        decode = _decoder(name, self.itemsize)
        for at, row in enumerate(out):
            _checked(at, decode, _chunk(batch, at), row)


def _can_undo(name: str, settings: tuple[int, ...], itemsize: int) -> bool:
    if name == "shuffle":
        return settings == (itemsize,)
    if name == "blosc":
        return settings[6:7] != (_SNAPPY,)
    return name != "lzf" or chunks.COMPILED


def _rows(rows: np.ndarray) -> Batch:
    count, size = rows.shape
    return Batch(rows.reshape(-1), np.arange(0, count * size, size), np.full(count, size))


def _chunk(batch: Batch, at: int) -> np.ndarray:
    start = batch.starts[at]
    return batch.data[start : start + batch.sizes[at]]


def _checked(at: int, decode: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return decode(*arguments)
    except (ValueError, RuntimeError, deflate.DeflateError) as error:
        raise BadChunk(at, str(error)) from error


@cache
def _decoder(name: str, itemsize: int) -> Callable[[np.ndarray, np.ndarray], object]:
    """Return the function that undoes a filter for one chunk, from some bytes into others."""
    if name == "gzip":
        return lambda raw, out: np.copyto(out, _inflate(raw, out.size))
    if name == "shuffle":
        return partial(_unshuffle, itemsize)
    import numcodecs  # slow to import

    codec = numcodecs.get_codec({"id": name})
    return (
        (lambda raw, _: codec.decode(raw)) if name == "fletcher32" else partial(decompress, codec)
    )


def _inflate(raw: np.ndarray, size: int) -> np.ndarray:
    decoded = deflate.zlib_decompress(raw, size)
    if len(decoded) != size:
        raise ValueError(_wrong_size(len(decoded), size))
    return np.frombuffer(decoded, np.uint8)


def _unshuffle(itemsize: int, raw: np.ndarray, out: np.ndarray) -> None:
    if raw.size != out.size:
        raise ValueError(_wrong_size(raw.size, out.size))
    whole = raw.size - raw.size % itemsize
    for byte, plane in enumerate(raw[:whole].reshape(itemsize, -1)):
        out[byte:whole:itemsize] = plane
    out[whole:] = raw[whole:]


def _wrong_size(size: int, expected: int) -> str:
    return f"it decodes to {size:,} bytes and should have {expected:,}"
