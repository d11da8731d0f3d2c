"""The sinks that store plain values in C order, in memory or in a region of a file."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import ClassVar

import numpy as np

from .._axes import Axes, Region
from .._errors import StreamPCAError
from .._system import allocate, write_at
from .._workspace import Workspace
from .stage import check_room, new_token, writing
from .writer import Layout


def regions_of(axes: Axes, start: int, block: np.ndarray) -> Iterator[tuple[Region, np.ndarray]]:
    """Return the boxes of an output that a block fills, each with its values.

    Raise if the block does not fit, since a sink would write it over whatever follows the array.
    """
    (n, d), (rows, width) = axes.flat_shape, block.shape
    if not 0 <= start <= n - rows or width != d:
        raise StreamPCAError(
            f"A block of {rows:,} × {width:,} values from row {start:,} on does not fit an output "
            f"of {n:,} × {d:,}. This is a fault in streampca, and no output is kept."
        )
    return axes.regions(slice(start, start + rows), block, slice(0, d))


@dataclass(frozen=True)
class MemorySink:
    """Writes into an array in memory."""

    axes: Axes
    array: np.ndarray
    token: ClassVar[str] = ""  # a result in memory is never resumed
    alignment: ClassVar[int] = 1
    portable: ClassVar[bool] = False

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        for region, view in regions_of(self.axes, start, block):
            self.array[region] = view


@dataclass(frozen=True)
class RawSink:
    """Writes into a file from `offset` on.

    Each write releases the GIL. A memory map would make the process grow with the output.
    """

    axes: Axes
    file: Path
    offset: int
    path: Path  # of the output, for messages
    order: tuple[int, ...] | None = None  # of the axes in the file, if they are transposed
    token: str = field(default_factory=new_token)
    alignment: ClassVar[int] = 1
    portable: ClassVar[bool] = False  # on NFS, two machines that write to one page lose data
    array: ClassVar[None] = None

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        order = self.order or tuple(range(len(self.axes.shape)))
        shape = tuple(self.axes.shape[axis] for axis in order)
        # Close the file each time, since only then does a network file system report a failure.
        with writing(self.path), self.file.open("r+b", buffering=0) as file:
            for region, view in regions_of(self.axes, start, block):
                box = turned = view.transpose(order)
                if not turned.flags.c_contiguous:
                    box = workspace.buffer("output", turned.shape, turned.dtype)
                    box[...] = turned
                firsts = _run_starts(shape, tuple(region[axis] for axis in order))
                for first, run in zip(firsts, box.reshape(len(firsts), -1), strict=True):
                    write_at(file.fileno(), run.data, self.offset + first * box.itemsize)


def _run_starts(shape: tuple[int, ...], region: Region) -> list[int]:
    """Return the flat index at which each contiguous stretch of a region begins."""
    cut = max((at for at, side in enumerate(region) if side != slice(0, shape[at])), default=0)
    starts = np.array(region[cut].start * prod(shape[cut + 1 :]))
    for axis, side in enumerate(region[:cut]):
        starts = np.add.outer(starts, np.arange(side.start, side.stop) * prod(shape[axis + 1 :]))
    return starts.ravel().tolist()


def reserve(file: Path, size: int, path: Path, start: int | None = None) -> None:
    """Grow a file to `size` bytes, so that a full disk is noticed now and writes are faster.

    Space is allocated from `start`, which by default is the file's end. `path` names the output in
    messages.
    """
    file.touch()
    # Append mode fails where glibc emulates `fallocate`, as it does on NFS.
    with file.open("r+b") as handle:
        start = handle.seek(0, os.SEEK_END) if start is None else start
        check_room(path, size - start)
        allocate(handle.fileno(), start, size)


def hide_signature(file: Path) -> Callable[[], None]:
    """Zero the first bytes of a draft, and return a function that restores them.

    Other programs then cannot mistake the draft of a killed job for a finished file.
    """

    def write(content: bytes) -> None:
        with file.open("r+b") as handle:
            handle.write(content)

    with file.open("rb") as handle:
        signature = handle.read(4)
    write(bytes(len(signature)))
    return partial(write, signature)


def raw_files(stage: Path, layouts: list[Layout], path: Path) -> list[RawSink]:
    """Return a sink with its own file for each array, for a commit to copy or convert."""
    sinks = []
    for number, layout in enumerate(layouts):
        file = stage / f"array-{number}"
        reserve(file, layout.nbytes, path)
        sinks.append(RawSink(layout.axes, file, 0, path))
    return sinks
