"""Reading a chunked HDF5 dataset from the bytes of its file, without the library or its lock.

Small chunks are read, decoded and moved into the block in batches, so that Python runs a few lines
for each batch and none for each chunk.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod

import h5py
import numpy as np

from ..._axes import Region
from ..._workspace import Workspace
from ..arrays.array import Array
from ..arrays.chunks import chunk_count, chunk_indices, last_decoded, move, overlap
from ..arrays.strided import STAGE, Bytes, dense_strides
from ..read_errors import faults, truncated
from .index.layout import Layout, layout_of
from .index.metadata import damaged
from .pipeline import BadChunk, Batch, Pipeline

LOOKUP = 2**12  # the most chunks that are looked up together
_BATCH = 2**20  # bytes of the chunks that are decoded together
_GAP = (
    2**13
)  # bytes between two chunks that are cheaper to read than to skip, such as a tree's node


def scratch(array: Array) -> int:
    """Return the most bytes of extra memory that a `ChunkReader` needs.

    A batch is held as it is stored, decompressed and unshuffled. A URL adds the response in pieces,
    joined, and in fsspec's cache. A large chunk without filters is read in parts.
    """
    assert array.chunks
    chunk, count = prod(array.chunks) * array.dtype.itemsize, chunk_count(array.shape, array.chunks)
    if chunk < _BATCH:
        batch = min(_BATCH + chunk, count * (chunk + _GAP))
    else:
        batch = chunk if array.compressed else STAGE
    copies = 1 + 2 * array.compressed + 3 * bool(array.file and array.file.remote)
    inflated = chunk * array.compressed  # `deflate` allocates its own result
    places = min(count, LOOKUP) * (200 + 100 * len(array.shape))
    return copies * batch + inflated * (chunk < _BATCH) + places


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


class ChunkReader:
    """Finds and reads the chunks of one dataset for one worker."""

    def __init__(
        self, array: Array, shape: tuple[int, ...], file: Bytes, layout: Layout, pipeline: Pipeline
    ) -> None:
        assert array.chunks
        self._array, self._file, self._layout, self._pipeline = array, file, layout, pipeline
        self._shape, self._chunk = shape, array.chunks
        self._sides = np.array(array.chunks, np.int64)
        self._unfiltered = 2 ** len(pipeline.names) - 1  # the mask that skips every filter

    @staticmethod
    def of(array: Array, dataset: h5py.Dataset, file: Bytes) -> "ChunkReader | None":
        """Return a reader of a dataset's chunks, or None if only the library can read them."""
        if not array.chunks or dataset.chunks != array.chunks[: dataset.ndim]:
            return None
        pipeline = Pipeline.of(dataset, prod(array.chunks) * array.dtype.itemsize)
        layout = pipeline and layout_of(dataset, file)
        if not pipeline or not layout:
            return None
        return ChunkReader(array, dataset.shape, file, layout, pipeline)

    def find(self, region: Region) -> Chunks:
        """Return the chunks of a box. The address of one that was never written is `ABSENT`."""
        indices, rank = chunk_indices(region, self._chunk), len(self._shape)
        addresses, sizes, masks = self._layout.index.find(indices[:, :rank])
        corners = indices * self._sides
        if self._layout.raw_edges:
            masks[((corners + self._sides)[:, :rank] > self._shape).any(axis=1)] = self._unfiltered
        corners -= [side.start for side in region]
        return Chunks(addresses, sizes, masks & self._unfiltered, corners)

    def fill(self, chunks: Chunks, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        """Copy into `out` the values that some written chunks of a box hold."""
        if (chunks.addresses[1:] < chunks.addresses[:-1]).any():
            chunks = chunks[chunks.addresses.argsort()]
        chunks = self._move_kept(chunks, out, workspace)
        if not len(chunks):
            return
        self._check_within_file(chunks)
        size = self._pipeline.chunk_size
        if (chunks.masks == self._unfiltered).all() and (chunks.sizes == size).all():
            if size >= _BATCH:
                self._gather(chunks, out, workspace)
                return
            chunks = self._read_in_place(chunks, out)
        is_mixed = (chunks.masks != chunks.masks[:1]).any()
        for part, batch in self._batches(chunks, workspace):
            if not is_mixed:
                self._decode(chunks[part], batch, region, out, workspace)
                continue
            masks = chunks.masks[part]
            for mask in np.unique(masks):
                alike = masks == mask
                some = Batch(batch.data, batch.starts[alike], batch.sizes[alike])
                self._decode(chunks[part][alike], some, region, out, workspace)

    def _check_within_file(self, chunks: Chunks) -> None:
        if chunks.addresses[0] < 0 or chunks.sizes.min() <= 0:
            raise damaged("points outside the file")
        # Unsigned sums of two signed numbers cannot overflow.
        ends = chunks.addresses.view(np.uint64) + chunks.sizes.view(np.uint64)
        if (end := self._layout.base + int(ends.max())) > (length := self._file.size()):
            raise truncated(self._array.name, length, end)

    def _gather(self, chunks: Chunks, out: np.ndarray, workspace: Workspace) -> None:
        """Read only the needed part of each chunk. The chunks must be unfiltered."""
        strides = dense_strides(self._chunk, out.itemsize)
        for address, corner in zip(chunks.addresses.tolist(), chunks.corners.tolist(), strict=True):
            in_chunk, in_box = overlap(corner, self._chunk, out.shape)
            self._file.gather(
                self._layout.base + address, strides, in_chunk, out[in_box], workspace
            )

    def _read_in_place(self, chunks: Chunks, out: np.ndarray) -> Chunks:
        """Read straight into `out` the unfiltered chunks that are whole rows of it, if they touch.

        Return the chunks that are left.
        """
        if not out.flags.c_contiguous or out.shape[1:] != self._chunk[1:]:
            return chunks
        size, height, rows = self._pipeline.chunk_size, self._chunk[0], chunks.corners[:, 0]
        is_inside = (rows >= 0) & (rows <= len(out) - height)
        if chunks.corners[:, 1:].any() or not is_inside.any():
            return chunks
        addresses, rows = chunks.addresses[is_inside], rows[is_inside]
        follows = (addresses[1:] - addresses[:-1] == size) & (rows[1:] - rows[:-1] == height)
        edges = _edges(follows)
        if (len(edges) - 1) * _GAP > len(rows) * size:  # the reads would be too short
            return chunks
        memory, row_size = out.reshape(-1).view(np.uint8).data, size // height
        offsets, starts = addresses[edges[:-1]] + self._layout.base, rows[edges[:-1]] * row_size
        self._read(offsets, starts, starts + np.diff(edges) * size, memory)
        return chunks[~is_inside]

    def _batches(self, chunks: Chunks, workspace: Workspace) -> Iterator[tuple[slice, Batch]]:
        """Read chunks that are sorted by address. Yield each batch, and which chunks it holds.

        Chunks that touch, or nearly do, are read in one call.
        """
        if not len(chunks):
            return
        addresses, sizes = chunks.addresses, chunks.sizes
        gaps = addresses[1:] - addresses[:-1] - sizes[:-1]
        is_near = (gaps >= 0) & (gaps <= _GAP)
        steps = sizes[:-1] + gaps * is_near  # from the start of a chunk to that of the next
        starts = np.concatenate([[0], steps.cumsum()])
        number = np.concatenate([[0], np.maximum(steps, self._pipeline.chunk_size).cumsum()])
        number //= _BATCH
        in_one_batch = number[1:] == number[:-1]
        batches, reads = _edges(in_one_batch), _edges(in_one_batch & is_near)
        starts -= starts[batches[:-1]].repeat(np.diff(batches))
        offsets, firsts = addresses[reads[:-1]] + self._layout.base, starts[reads[:-1]]
        ends = (starts + sizes)[reads[1:] - 1]
        # The buffers are about to be overwritten.
        last_decoded(workspace).pop(self._array.role, None)
        data = workspace.buffer(("stored chunks", self._array.role), (int(ends.max()),), "B")
        parts, ranges = pairwise(batches.tolist()), pairwise(reads.searchsorted(batches).tolist())
        for (start, stop), (first, last) in zip(parts, ranges, strict=True):
            last_decoded(workspace).pop(self._array.role, None)
            self._read(offsets[first:last], firsts[first:last], ends[first:last], data.data)
            yield slice(start, stop), Batch(data, starts[start:stop], sizes[start:stop])

    def _read(
        self, offsets: np.ndarray, starts: np.ndarray, stops: np.ndarray, memory: memoryview
    ) -> None:
        """Fill some ranges of `memory`, each from its offset in the file."""
        for at, start, stop in zip(offsets.tolist(), starts.tolist(), stops.tolist(), strict=True):
            self._file.read_into(at, memory[start:stop])

    def _decode(
        self, chunks: Chunks, batch: Batch, region: Region, out: np.ndarray, workspace: Workspace
    ) -> None:
        """Decode a batch of chunks that all skip the same filters, and move them into `out`."""
        role, kept = self._array.role, last_decoded(workspace)
        kept.pop(role, None)

        def buffer(name: str, size: int) -> np.ndarray:
            return workspace.buffer(("decoded chunks", name == "shuffle", role), (size,), "B")

        try:
            batch = self._pipeline.undo(batch, int(chunks.masks[0]), buffer)
        except BadChunk as error:
            corner = chunks.corners[error.at] + [side.start for side in region]
            with faults(f"The chunk at {tuple(corner.tolist())} of {self._array.name}"):
                raise
        move(batch.data, batch.starts, chunks.corners, self._sides, out)
        kept[role] = self, (chunks.addresses, batch)

    def _move_kept(self, chunks: Chunks, out: np.ndarray, workspace: Workspace) -> Chunks:
        """Move into `out` the chunks that the last batch holds too, and return the others.

        The next block often starts in the chunks in which the last one ended.
        """
        reader, kept = last_decoded(workspace).get(self._array.role, (None, None))
        if reader is not self or not len(chunks):
            return chunks
        addresses, batch = kept
        if chunks.addresses[0] > addresses[-1]:
            return chunks
        at = addresses.searchsorted(chunks.addresses).clip(max=len(addresses) - 1)
        is_kept = addresses[at] == chunks.addresses
        move(batch.data, batch.starts[at[is_kept]], chunks.corners[is_kept], self._sides, out)
        return chunks[~is_kept]


def _edges(continues: np.ndarray) -> np.ndarray:
    """Return where each group of items starts, and then the count of the items.

    `continues` says for each item after the first whether it is in the group of the one before.
    """
    return np.concatenate([[0], (~continues).nonzero()[0] + 1, [len(continues) + 1]])
