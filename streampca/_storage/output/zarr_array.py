"""One Zarr array under way: its chunks, its metadata, and the sink that fills it."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..._axes import Axes
from ..._workspace import Workspace
from ..arrays.chunks import overlaps
from .target import Layout
from .zarr_folder import Folder, storing

CHUNK_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ZarrSink:
    """Writes chunks with no metadata beside them: until that comes, they are not an array.

    Each worker encodes its own chunks. Zarr's writer would copy them several times and pass them
    through one event loop, which takes longer than computing them.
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

        codec = Zstd(_level(block.dtype), checksum=True)
        chunk = workspace.buffer("output", self.chunks, block.dtype.newbyteorder("<"))
        samples, features = slice(start, start + len(block)), slice(0, block.shape[1])
        with storing(self.store):
            for region, view in self.axes.regions(samples, block, features):
                for index, in_chunk, in_view in overlaps(region, self.chunks):
                    digits = list(map(str, index))
                    key = "/".join(["c", *digits]) if self.zarr_format == 3 else ".".join(digits)
                    if view[in_view].shape != self.chunks:
                        if (earlier := self.folder.read(key)) is None:
                            chunk[...] = 0
                        else:
                            codec.decode(earlier, chunk)
                    chunk[in_chunk] = view[in_view]
                    self.folder.write(key, codec.encode(chunk))


def _level(dtype: np.dtype) -> int:
    # A negative level skips entropy coding, which saves 8 % on floats at five times the cost.
    return -1 if dtype.kind == "f" else 1


def chunking(layout: Layout) -> tuple[tuple[int, ...], int]:
    """The shape of a chunk, and the count of samples whose multiples no chunk straddles."""
    axes, most = layout.axes, CHUNK_BYTES // np.dtype(layout.dtype).itemsize
    # A write should cover whole chunks, so their rows divide its rows. Where no divisor is near,
    # the features are split instead.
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


def box(shape: tuple[int, ...], most: int) -> tuple[int, ...]:
    """The largest box of at most `most` elements that is one run in C order."""
    sides = []
    for length in reversed(shape):
        sides.append(max(min(int(length), most), 1))
        most //= max(length, 1)
    return tuple(reversed(sides))


def create(
    files: dict[str, Any],
    zarr_format: Any,
    shape: tuple[int, ...],
    dtype: np.dtype,
    chunks: tuple[int, ...],
    dims: list[str],
    attrs: dict[str, Any],
) -> Any:
    """An array in memory, whose metadata and chunks appear in `files`."""
    import numcodecs
    import zarr
    from zarr.codecs import ZstdCodec

    options: dict[str, Any]
    if zarr_format == 3:
        options = {
            "compressors": ZstdCodec(level=_level(dtype), checksum=True),
            "dimension_names": dims or None,
            "fill_value": np.nan if dtype.kind == "f" else None,
        }
    else:  # xarray masks whatever equals the fill value of Zarr 2, so there is none
        codec = numcodecs.Zstd(_level(dtype), checksum=True)
        options = {"compressors": codec, "fill_value": None, "order": "C"}
        attrs = attrs | ({"_ARRAY_DIMENSIONS": dims} if dims else {})
    return zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=tuple(map(int, shape)),
        dtype=str if dtype.kind in "UT" else dtype.newbyteorder("<"),
        chunks=chunks,
        zarr_format=zarr_format,
        attributes=attrs,
        config={"write_empty_chunks": True},
        **options,
    )
