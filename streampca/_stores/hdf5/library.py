"""Reading an HDF5 dataset through the library, which lets one thread read at a time.

The library keeps each source of a virtual dataset open. Thousands of files are better given as a
glob.
"""

from collections.abc import Sequence
from math import prod

import h5py
import numpy as np

from ..._axes import Region
from ..._workspace import Workspace
from ..arrays import strided
from ..arrays.array import Array
from ..arrays.chunks import Index, chunk_count, chunk_region, fill_from_chunks, slabs
from ..read_errors import faults
from .booleans import read, read_into
from .files import CACHE
from .filters import filters

_MOST_CHUNKS, _REQUEST = 256, 2**22  # the most chunks in one request, and their bytes if several
_CACHES = 5 * CACHE  # bytes of the library's caches, and of its records of one request's chunks


def scratch(array: Array, size: int, *, is_linked: bool) -> int:
    """Count the library's caches, a buffer for a box that is not contiguous, and decoding.

    `is_linked` says that the values lie in other files.
    """
    remote = bool(array.file and array.file.remote)
    chunk = prod(array.chunks or (0,)) * array.dtype.itemsize
    # The caches hold no more than the dataset, with a record of some kilobytes for each chunk.
    count = chunk_count(array.shape, array.chunks) if array.chunks else 0
    whole = count * (chunk + 2**14) or prod(array.shape) * array.dtype.itemsize
    caches = _CACHES if is_linked else min(_CACHES, CACHE // 2 + 2 * whole)
    # The library fills only contiguous memory, so a box of several axes may need a buffer.
    staged = size if len(array.shape) > 1 else 0
    if array.compressed:
        # Decoding holds the cached chunk, its stored bytes, and one filter's result. A URL adds the
        # response in pieces, joined, and in fsspec's cache.
        return caches + (6 if remote else 3) * chunk + min(staged, _REQUEST)
    if array.chunks:
        staged = min(staged, _chunks_at_once(chunk) * chunk)
    elif array.file and not is_linked:
        staged = 0
    return caches + staged + strided.scratch(remote=remote, size=size, whole=whole)


def _chunks_at_once(chunk_size: int) -> int:
    return max(1, min(_MOST_CHUNKS, _REQUEST // max(chunk_size, 1)))


def is_filled(dataset: h5py.Dataset) -> bool:
    """Return whether the library reads values that were never written as the fill value.

    Otherwise the library leaves that part of the buffer unchanged, and h5py returns zeros.
    """
    properties = dataset.id.get_create_plist()
    return (
        properties.get_fill_time() != h5py.h5d.FILL_TIME_NEVER
        and properties.fill_value_defined() != h5py.h5d.FILL_VALUE_UNDEFINED
    )


class LibraryReader:
    """Reads boxes of a dataset that one worker has open."""

    def __init__(self, array: Array, dataset: h5py.Dataset) -> None:
        self._array, self._dataset = array, dataset
        self._filled = is_filled(dataset) and not dataset.is_virtual
        self._sides = array.chunks or array.shape
        self._chunk_size = prod(self._sides) * array.dtype.itemsize
        # The library would decode a chunk that its cache cannot hold again for every block.
        self._keeps_chunks = bool(array.chunks and filters(dataset)) and self._chunk_size > CACHE

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        if self._keeps_chunks:
            fill_from_chunks(self._array, self._decode, region, out, workspace)
            return
        for box, part in slabs(region, self._sides, _chunks_at_once(self._chunk_size)):
            if (target := out[part]).flags.c_contiguous:
                self._read_into(target, box)
            else:
                stage = workspace.buffer("hdf5 stage", target.shape, target.dtype)
                self._read_into(stage, box)
                target[...] = stage

    def element(self, region: Region, index: Sequence[int]) -> np.ndarray:
        """Return the element at an index within a box, in a shape that broadcasts to the box.

        If each element is an array, the result is the part of that array which the box has.
        """
        rank = self._dataset.ndim
        starts = (side.start + at for side, at in zip(region[:rank], index, strict=False))
        box = (*(slice(start, start + 1) for start in starts), *region[rank:])
        out = np.empty([side.stop - side.start for side in box], self._array.dtype)
        self._read_into(out, box)
        return out

    def _decode(self, index: Index, out: np.ndarray) -> None:
        region, part = chunk_region(self._array, index)
        corner = tuple(side.start for side in region[: self._dataset.ndim])
        with faults(f"The chunk at {corner} of {self._array.name}"):
            self._read_into(out, region, part)

    def _read_into(self, out: np.ndarray, region: Region, part: Region | None = None) -> None:
        """Read a box into a contiguous array, or into `part` of that array."""
        rank = self._dataset.ndim
        if rank < len(region):  # each element is an array, and is read whole
            out[part or ...] = read(self._dataset, region[:rank])[..., *region[rank:]]
            return
        if not self._filled:
            out[...] = 0
        read_into(self._dataset, out, region, part)
