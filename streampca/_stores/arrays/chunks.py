"""Reading a box of an array whose chunks can only be decoded whole."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ..._axes import Region
from ..._workspace import Workspace
from .array import Array

try:
    from . import _chunks
except ImportError:  # installed without a compiler
    COMPILED = False
else:
    COMPILED = True

Index = tuple[int, ...]
_ONE_CHUNK = np.zeros(1, np.int64)  # the starts of the chunks in a buffer that holds only one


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
    sides = np.array(array.chunks, np.int64)
    for index, in_chunk, in_box in overlaps(region, array.chunks):
        target = out[in_box]
        if target.shape == array.chunks and target.flags.c_contiguous:
            decode(index, target)
            continue
        # The last chunk is kept, since the next block often starts in it.
        kept = last_decoded(workspace)
        chunk = workspace.buffer(("chunk", array.role), array.chunks, array.dtype)
        if kept.pop(array.role, None) != (array, index):
            decode(index, chunk)
        kept[array.role] = array, index
        corner = np.array([[-side.start for side in in_chunk]], np.int64)
        move(chunk.reshape(-1).view(np.uint8), _ONE_CHUNK, corner, sides, target)


def last_decoded(workspace: Workspace) -> dict[str, tuple[object, Any]]:
    """Return, for each role, who last decoded into a worker's buffers and what those now hold."""
    return workspace.opened("chunks", lambda: nullcontext({}))


def move(
    data: np.ndarray, starts: np.ndarray, corners: np.ndarray, sides: np.ndarray, out: np.ndarray
) -> None:
    """Copy whatever some chunks have in common with `out`, in runs of contiguous bytes.

    The chunks lie in the bytes `data` at `starts`, and have the shape `sides`. `corners` is
    (chunks, axes), and gives the index in `out` of each chunk's first value, which may be negative.
    """
    if COMPILED:
        _chunks.move(data, starts, corners, sides, out)
        return
    for start, corner in zip(starts.tolist(), corners.tolist(), strict=True):
        chunk = np.ndarray(tuple(sides), out.dtype, data, start)
        in_chunk, in_box = overlap(corner, chunk.shape, out.shape)
        source, target = chunk[in_chunk], out[in_box]
        if target.size and target.strides[-1] == out.itemsize:  # NumPy copies a run as one item
            run = np.dtype((np.void, target.shape[-1] * out.itemsize))
            source, target = source.view(run), target.view(run)
        target[...] = source


def overlap(corner: Sequence[int], sides: Index, shape: Index) -> tuple[Region, Region]:
    """Return the position, in a chunk and in a box, of the values that both have.

    The box has this `shape`, and the chunk's first value has the index `corner` in the box.
    """
    in_chunk, in_box = [], []
    for first, side, length in zip(corner, sides, shape, strict=True):
        start = max(first, 0)
        stop = max(min(first + side, length), start)
        in_chunk.append(slice(start - first, stop - first))
        in_box.append(slice(start, stop))
    return tuple(in_chunk), tuple(in_box)


def overlaps(region: Region, chunks: Index) -> Iterator[tuple[Index, Region, Region]]:
    """Yield each chunk that overlaps a box.

    Each item is the chunk's index, the overlap's position in the chunk, and its position in the
    box.
    """
    shape = tuple(side.stop - side.start for side in region)
    for index in product(*chunk_ranges(region, chunks)):
        sides = zip(index, chunks, region, strict=True)
        corner = [at * length - side.start for at, length, side in sides]
        yield index, *overlap(corner, chunks, shape)


def chunk_indices(region: Region, chunks: Index) -> np.ndarray:
    """Return the index of each chunk that overlaps a box, as (chunks, axes) in C order."""
    ranges = chunk_ranges(region, chunks)
    indices = np.empty((*map(len, ranges), len(ranges)), np.int64)
    for axis, each in enumerate(ranges):
        indices[..., axis].swapaxes(axis, -1)[...] = np.arange(each.start, each.stop)
    return indices.reshape(-1, len(ranges))


def chunk_ranges(region: Region, chunks: Index) -> list[range]:
    """Return the indices, along each axis, of the chunks that overlap a box."""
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
        list(zip(region, chunks, chunk_ranges(region, chunks), strict=True))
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
