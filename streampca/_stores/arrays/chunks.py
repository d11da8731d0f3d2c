"""Reading a box of an array whose chunks can only be decoded whole."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import product
from math import prod

import numpy as np

from ..._axes import Region
from ..._workspace import Workspace
from .array import Array

Index = tuple[int, ...]


def fill_from_chunks(
    array: Array,
    decode: Callable[[Index, np.ndarray], None],
    region: Region,
    out: np.ndarray,
    workspace: Workspace,
) -> None:
    """Copy a box into `out` by decoding each chunk that overlaps it.

    `decode(index, chunk)` fills a contiguous array that has a chunk's full shape, even at the edges
    of the array.
    """
    assert array.chunks
    for index, in_chunk, in_box in overlaps(region, array.chunks):
        target = out[in_box]
        if target.shape == array.chunks and target.flags.c_contiguous:
            decode(index, target)
            continue
        # The last chunk is kept, since the next block often starts in it.
        kept: dict[str, tuple[Array, Index]] = workspace.opened("chunks", lambda: nullcontext({}))
        chunk = workspace.buffer(("chunk", array.role), array.chunks, array.dtype)
        if kept.pop(array.role, None) != (array, index):
            decode(index, chunk)
        kept[array.role] = array, index
        target[...] = chunk[in_chunk]


def overlaps(region: Region, chunks: Index) -> Iterator[tuple[Index, Region, Region]]:
    """Yield each chunk that overlaps a box.

    Each item is the chunk's index, the overlap's position in the chunk, and its position in the
    box.
    """
    for index in product(*_chunk_ranges(region, chunks)):
        in_chunk, in_box = [], []
        for at, length, side in zip(index, chunks, region, strict=True):
            start, stop = max(side.start, at * length), min(side.stop, (at + 1) * length)
            in_chunk.append(slice(start - at * length, stop - at * length))
            in_box.append(slice(start - side.start, stop - side.start))
        yield index, tuple(in_chunk), tuple(in_box)


def _chunk_ranges(region: Region, chunks: Index) -> list[range]:
    return [
        range(side.start // length, -(-side.stop // length))
        for side, length in zip(region, chunks, strict=True)
    ]


def chunk_count(shape: Index, chunks: Index) -> int:
    return prod(-(-length // max(side, 1)) for length, side in zip(shape, chunks, strict=True))


def chunk_region(array: Array, index: Index) -> tuple[Region, Region]:
    """Return the box of the array that a chunk covers, and that box's position in the chunk."""
    assert array.chunks
    region = tuple(
        slice(at * side, min((at + 1) * side, length))
        for at, side, length in zip(index, array.chunks, array.shape, strict=True)
    )
    return region, tuple(slice(0, side.stop - side.start) for side in region)


def slabs(region: Region, chunks: Index, most: int) -> list[tuple[Region, Region]]:
    """Cut a box along the edges of chunks into boxes of at most `most` chunks.

    Each small box is returned with its position in the whole box. Requests are kept small because
    libraries spend kilobytes on every chunk of a request, and may hold all the chunks at once.
    """
    cuts = []
    for side, length, indices in reversed(
        list(zip(region, chunks, _chunk_ranges(region, chunks), strict=True))
    ):
        step = max(1, min(most, len(indices)))
        most //= step
        cuts.append(
            [
                slice(max(side.start, at * length), min(side.stop, (at + step) * length))
                for at in indices[::step]
            ]
        )
    return [(box, _within(box, region)) for box in product(*reversed(cuts))]


def _within(box: Region, region: Region) -> Region:
    return tuple(
        slice(side.start - whole.start, side.stop - whole.start)
        for side, whole in zip(box, region, strict=True)
    )
