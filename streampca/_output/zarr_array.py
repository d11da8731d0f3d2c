"""Chooses the chunks of a new Zarr array, and writes them."""

from contextlib import nullcontext
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import ClassVar

import numpy as np

from .._axes import Axes
from .._stores.arrays.chunks import Index, overlaps
from .._workspace import Workspace
from .raw_sinks import regions_of
from .stage import writing
from .writer import Layout, box
from .zarr_folder import Folder

CHUNK_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ZarrSink:
    """Writes the chunks of an array, which no reader sees until the commit adds the metadata.

    Each worker encodes its own chunks. Zarr's writer would copy them several times and pass them
    through one event loop, which takes longer than computing them.

    A chunk waits in the workspace until it is complete, and only then is stored. Every write of a
    key therefore has the same bytes, so a slow worker does no harm after its span was redone. The
    waiting chunks together are no larger than a usual write.
    """

    axes: Axes
    chunks: tuple[int, ...]
    alignment: int
    zarr_format: int
    folder: Folder
    store: Path | str
    token: str
    portable: ClassVar[bool] = True
    array: ClassVar[None] = None

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        from numcodecs import Zstd

        codec = Zstd(zstd_level(block.dtype), checksum=True)
        # This holds each incomplete chunk by its index, with the number of values that it lacks.
        begun: dict[Index, tuple[np.ndarray, int]]
        begun = workspace.part(self.folder).opened("chunks", lambda: nullcontext({}))
        with writing(self.store):
            for region, view in regions_of(self.axes, start, block):
                for index, in_chunk, in_view in overlaps(region, self.chunks):
                    chunk, lacking = (
                        begun.pop(index) if index in begun else self._blank(index, block.dtype)
                    )
                    chunk[in_chunk] = view[in_view]
                    if lacking := lacking - view[in_view].size:
                        begun[index] = chunk, lacking
                    else:
                        self.folder.write(self._key(index), codec.encode(chunk))

    def _blank(self, index: Index, dtype: np.dtype) -> tuple[np.ndarray, int]:
        """Return a new chunk, and the number of its values that lie inside the array."""
        sides = zip(index, self.chunks, self.axes.shape, strict=True)
        size = prod(min(side, length - at * side) for at, side, length in sides)
        make = np.empty if size == prod(self.chunks) else np.zeros
        return make(self.chunks, dtype.newbyteorder("<")), size

    def _key(self, index: Index) -> str:
        digits = list(map(str, index))
        return "/".join(["c", *digits]) if self.zarr_format == 3 else ".".join(digits)


def zstd_level(dtype: np.dtype) -> int:
    """Return the level of compression for values of this type."""
    # A negative level skips entropy coding, which saves 8 % on floats at five times the cost.
    return -1 if dtype.kind == "f" else 1


def chunking(layout: Layout) -> tuple[tuple[int, ...], int]:
    """Return the shape of a chunk, and the alignment of writes.

    The alignment is a number of samples. Writes that start at its multiples never share a chunk.
    """
    axes, most = layout.axes, CHUNK_BYTES // np.dtype(layout.dtype).itemsize
    # A write should cover whole chunks, so a chunk's rows should divide the write's rows. If no
    # divisor is near the wanted size, the features are split instead.
    wanted = min(layout.rows, max(most // max(axes.flat_shape[1], 1), 1))
    near = range(wanted, wanted // 4, -1)
    rows = next((count for count in near if layout.rows % count == 0), min(layout.rows, most))
    outer = box(axes.sample_shape, rows)
    inner = box(axes.feature_shape, most // prod(outer))
    alignment = prod(outer)
    for axis in range(1, len(outer)):
        if axes.sample_shape[axis] % outer[axis]:  # each line along this axis ends in a short chunk
            alignment = prod(axes.sample_shape[axis:])
    sides = dict(zip(axes.sample_axes + axes.feature_axes, outer + inner, strict=True))
    return tuple(sides[axis] for axis in range(len(sides))), alignment
