"""Reading a chunked HDF5 dataset from the bytes of its file, without the library or its lock.

Small chunks are read, decoded and moved into the block in batches, so that Python runs a few lines
for each batch and none for each chunk.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from math import prod

import h5py
import numpy as np

from ..._axes import Region
from ..._workspace import Workspace
from ..arrays.array import Array
from ..arrays.chunks import chunk_count, chunk_indices, chunk_ranges, last_decoded, move, overlap
from ..arrays.strided import STAGE, Bytes, dense_strides
from ..read_errors import faults, truncated
from .index.layout import Layout, layout_of
from .index.metadata import damaged
from .pipeline import BadChunk, Batch, Pipeline, is_compiled

LOOKUP = 2**12  # the most chunks that are looked up together
_BATCH = 2**20  # bytes of the chunks that are decoded together
# Two chunks are read in one call if at most this many bytes, such as a tree's node, lie between.
_GAP = 2**13
_IN_PLACE = 2**15  # the shortest reads that are worth a call each, to save one copy


def scratch(array: Array) -> int:
    """Return the most bytes of extra memory that a `ChunkReader` needs.

    A batch is held as it is stored, decompressed and unshuffled. A URL adds the response in pieces,
    joined, and in fsspec's cache. A large chunk without filters is read in parts.
    """
    assert array.chunks
    chunk, count = prod(array.chunks) * array.dtype.itemsize, chunk_count(array.shape, array.chunks)
    if chunk < _BATCH:
        batch = min(_batch_size(array) + chunk, count * (chunk + _GAP))
    else:
        batch = chunk if array.compressed else STAGE
    copies = 1 + 2 * array.compressed + 3 * bool(array.file and array.file.remote)
    inflated = 0 if not array.compressed or is_compiled("gzip") else chunk  # `deflate`'s result
    places = min(count, LOOKUP) * (200 + 100 * len(array.shape))
    return copies * batch + inflated + places


def _batch_size(array: Array) -> int:
    """Return the bytes of a batch. One that needs no decoding is held once, so it may be larger."""
    return _BATCH if array.compressed else 3 * _BATCH


@dataclass(frozen=True)
class Chunks:
    """Some of the chunks that overlap a box, and where they lie in the file."""

    addresses: np.ndarray
    sizes: np.ndarray
    masks: np.ndarray  # the bits of the filters that each chunk skips
    corners: np.ndarray  # (chunks, axes), the index in the box of each chunk's first value

    def __len__(self) -> int:
        return len(self.addresses)

    def __getitem__(self, some: np.ndarray | slice) -> "Chunks":
        return Chunks(self.addresses[some], self.sizes[some], self.masks[some], self.corners[some])

    def lie_as(self, other: "Chunks") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.array_equal(ours, theirs) for ours, theirs in pairs)


@dataclass(frozen=True)
class _Decoded:
    """Decoded chunks that are still in a worker's buffers, sorted by their addresses."""

    addresses: np.ndarray
    positions: np.ndarray  # (chunks, axes), the index in the dataset of each chunk's first value
    batch: Batch


class ChunkReader:
    """Finds and reads the chunks of one dataset for one worker."""

    def __init__(
        self, array: Array, dataset: h5py.Dataset, file: Bytes, layout: Layout, pipeline: Pipeline
    ) -> None:
        assert array.chunks
        self._array, self._dataset, self._file = array, dataset, file
        self._layout, self._pipeline, self._rank = layout, pipeline, dataset.ndim
        self._chunk, self._sides = array.chunks, np.array(array.chunks, np.int64)
        self._unfiltered = 2 ** len(pipeline.names) - 1  # the mask that skips every filter
        self._batch = _batch_size(array)
        self._next_row: int | None = None
        self._ahead: tuple[Region, Chunks] | None = None

    @staticmethod
    def of(array: Array, dataset: h5py.Dataset, file: Bytes) -> "ChunkReader | None":
        """Return a reader of a dataset's chunks, or None if only the library can read them."""
        if not array.chunks or dataset.chunks != array.chunks[: dataset.ndim]:
            return None
        pipeline = Pipeline.of(dataset, prod(array.chunks) * array.dtype.itemsize)
        if not pipeline or not (layout := layout_of(dataset, file)):
            return None
        return ChunkReader(array, dataset, file, layout, pipeline)

    def find_ahead(self, region: Region) -> Chunks:
        """Return the chunks of a box as `find` does, in a file that does not change.

        A lookup costs much the same for few chunks as for many. So if a box starts where the last
        one ended, the chunks of the rows that follow it are looked up too, and are kept.
        """
        rows, across, height = region[0], region[1:], self._chunk[0]
        follows, self._next_row = rows.start == self._next_row, rows.stop
        if not self._ahead or not _contains(self._ahead[0], region):
            ahead = LOOKUP // prod(map(len, chunk_ranges(across, self._chunk[1:]))) * height
            if not follows or ahead < 2 * (rows.stop - rows.start):
                return self.find(region)
            first = rows.start - rows.start % height
            box = slice(first, min(max(first + ahead, rows.stop), self._array.shape[0])), *across
            self._ahead = box, self.find(box)
        box, chunks = self._ahead
        start, stop = rows.start - box[0].start, rows.stop - box[0].start
        tops = chunks.corners[:, 0]
        some = chunks[slice(*tops.searchsorted([start - height + 1, stop]))]
        return replace(some, corners=some.corners - [start, *[0] * len(across)])

    def find(self, region: Region) -> Chunks:
        """Return the chunks of a box. The address of one that was never written is `ABSENT`."""
        indices = chunk_indices(region, self._chunk)
        addresses, sizes, masks = self._layout.index.find(indices[:, : self._rank])
        corners = indices * self._sides
        if self._layout.raw_edges:
            ends = (corners + self._sides)[:, : self._rank]
            masks[(ends > self._dataset.shape).any(axis=1)] = self._unfiltered
        return Chunks(addresses, sizes, masks & self._unfiltered, corners - _origin(region))

    def fill(self, chunks: Chunks, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        """Copy into `out` the values that some written chunks of a box hold."""
        if not len(chunks):
            return
        if (chunks.addresses[1:] < chunks.addresses[:-1]).any():
            chunks = chunks[chunks.addresses.argsort()]
        self._check(chunks)
        chunks = self._move_kept(chunks, region, out, workspace)
        if (chunks.masks == self._unfiltered).all():
            if self._pipeline.chunk_size >= _BATCH:
                self._gather(chunks, out, workspace)
                return
            chunks = self._read_in_place(chunks, out)
        if len(chunks):
            self._decode(chunks, region, out, workspace)

    def _check(self, chunks: Chunks) -> None:
        """Raise unless the chunks lie apart in the file, and unfiltered ones have full size."""
        if chunks.addresses[0] < 0:
            raise damaged("points outside the file")
        is_raw = chunks.masks == self._unfiltered
        if ((chunks.sizes <= 0) | is_raw & (chunks.sizes != self._pipeline.chunk_size)).any():
            raise damaged("gives a chunk an impossible size")
        # Unsigned sums of two signed numbers cannot overflow.
        ends = chunks.addresses.view(np.uint64) + chunks.sizes.view(np.uint64)
        if (end := self._layout.base + int(ends.max())) > (length := self._file.size()):
            raise truncated(self._array.name, length, end)
        if (ends[:-1] > chunks.addresses[1:].view(np.uint64)).any():
            raise damaged("gives two chunks the same place")

    def _gather(self, chunks: Chunks, out: np.ndarray, workspace: Workspace) -> None:
        """Read only the needed part of each chunk. The chunks must be unfiltered."""
        strides, offsets = dense_strides(self._chunk, out.itemsize), self._offsets(chunks.addresses)
        for offset, corner in zip(offsets, chunks.corners.tolist(), strict=True):
            in_chunk, in_box = overlap(corner, self._chunk, out.shape)
            self._file.gather(offset, strides, in_chunk, out[in_box], workspace)

    def _read_in_place(self, chunks: Chunks, out: np.ndarray) -> Chunks:
        """Read unfiltered chunks straight into `out`, and return the chunks that are left.

        This is done only for chunks that are whole rows of `out`, and only if enough of them follow
        each other in the file to make long reads.
        """
        if not out.flags.c_contiguous or out.shape[1:] != self._chunk[1:]:
            return chunks
        size, height, rows = self._pipeline.chunk_size, self._chunk[0], chunks.corners[:, 0]
        is_inside = (rows >= 0) & (rows <= len(out) - height)
        if chunks.corners[:, 1:].any() or not is_inside.any():
            return chunks
        addresses, rows = chunks.addresses[is_inside], rows[is_inside]
        edges = _edges((addresses[1:] - addresses[:-1] == size) & (rows[1:] - rows[:-1] == height))
        if len(rows) * size < (len(edges) - 1) * _IN_PLACE:
            return chunks
        memory, starts = out.reshape(-1).view(np.uint8).data, rows[edges[:-1]] * (size // height)
        stops = starts + np.diff(edges) * size
        offsets = self._offsets(addresses[edges[:-1]])
        for offset, start, stop in zip(offsets, starts.tolist(), stops.tolist(), strict=True):
            self._file.read_into(offset, memory[start:stop])
        return chunks[~is_inside]

    def _decode(
        self, chunks: Chunks, region: Region, out: np.ndarray, workspace: Workspace
    ) -> None:
        """Read, decode and move some chunks, a batch at a time. The last batch is kept."""
        role, kept = self._array.role, last_decoded(workspace)
        kept.pop(role, None)

        def buffer(key: object, size: int) -> np.ndarray:
            return workspace.buffer(("chunks", role, key), (size,), np.uint8)

        for part, mask, stored in self._batches(chunks, buffer):
            try:
                batch = self._pipeline.undo(stored, mask, buffer)
            except BadChunk as error:
                corner = tuple((chunks.corners[part][error.at] + _origin(region)).tolist())
                with faults(f"The chunk at {corner} of {self._array.name}"):
                    raise
            move(batch.data, batch.starts, chunks.corners[part], self._sides, out)
        positions = chunks.corners[part] + _origin(region)
        kept[role] = self, _Decoded(chunks.addresses[part], positions, batch)

    def _batches(
        self, chunks: Chunks, buffer: Callable[[str, int], np.ndarray]
    ) -> Iterator[tuple[slice | np.ndarray, int, Batch]]:
        """Read chunks that are sorted by address, and yield them in batches of one filter mask.

        Each item says which of the chunks the batch holds, and what their mask is. Chunks that
        touch, or nearly do, are read in one call.
        """
        addresses, sizes, masks = chunks.addresses, chunks.sizes, chunks.masks
        gaps = addresses[1:] - addresses[:-1] - sizes[:-1]
        is_near = gaps <= _GAP
        steps = sizes[:-1] + gaps * is_near  # in the buffer, from a chunk's start to the next one's
        # A batch is limited by its size both before and after decoding.
        numbers = _totals(np.maximum(steps, self._pipeline.chunk_size)) // self._batch
        in_one_batch = numbers[1:] == numbers[:-1]
        batches, reads = _edges(in_one_batch), _edges(in_one_batch & is_near)
        starts = _totals(steps)
        starts -= starts[batches[:-1]].repeat(np.diff(batches))
        firsts, lasts = reads[:-1], reads[1:] - 1
        stops = (starts[lasts] + sizes[lasts]).tolist()
        calls = zip(self._offsets(addresses[firsts]), starts[firsts].tolist(), stops, strict=True)
        counts = np.diff(reads.searchsorted(batches)).tolist()
        data = buffer("stored", max(stops))
        memory, is_mixed = data.data, (masks != masks[0]).any()
        for (first, last), count in zip(pairwise(batches.tolist()), counts, strict=True):
            for offset, start, stop in islice(calls, count):
                self._file.read_into(offset, memory[start:stop])
            if not is_mixed:
                part = slice(first, last)
                yield part, int(masks[0]), Batch(data, starts[part], sizes[part])
                continue
            for mask in np.unique(masks[first:last]).tolist():
                some = first + (masks[first:last] == mask).nonzero()[0]
                yield some, mask, Batch(data, starts[some], sizes[some])

    def _move_kept(
        self, chunks: Chunks, region: Region, out: np.ndarray, workspace: Workspace
    ) -> Chunks:
        """Move into `out` the chunks that the last batch holds too, and return the others.

        The next block often starts in the chunks in which the last one ended.
        """
        reader, kept = last_decoded(workspace).get(self._array.role, (None, None))
        if reader is not self or chunks.addresses[0] > kept.addresses[-1]:
            return chunks
        at = kept.addresses.searchsorted(chunks.addresses).clip(max=len(kept.addresses) - 1)
        is_kept = (kept.positions[at] == chunks.corners + _origin(region)).all(axis=1)
        starts = kept.batch.starts[at[is_kept]]
        move(kept.batch.data, starts, chunks.corners[is_kept], self._sides, out)
        return chunks[~is_kept]

    def _offsets(self, addresses: np.ndarray) -> list[int]:
        return (addresses + self._layout.base).tolist()


def _contains(box: Region, part: Region) -> bool:
    """Return whether `part` consists of some whole rows of a box."""
    return box[1:] == part[1:] and box[0].start <= part[0].start and part[0].stop <= box[0].stop


def _origin(region: Region) -> list[int]:
    return [side.start for side in region]


def _totals(steps: np.ndarray) -> np.ndarray:
    """Return 0, and then the running total of some steps."""
    return np.concatenate([[0], steps.cumsum()])


def _edges(continues: np.ndarray) -> np.ndarray:
    """Return where each group of items starts, and then the count of the items.

    `continues` says for each item after the first whether it is in the group of the one before.
    """
    return np.concatenate([[0], (~continues).nonzero()[0] + 1, [len(continues) + 1]])
