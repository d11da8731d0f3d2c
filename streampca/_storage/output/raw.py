"""Sinks for a C-ordered array: in memory, or as a run of bytes in a file."""

import os
import sys
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..._axes import Axes, Region
from ..._workspace import Workspace
from ..files import write_at
from .claim import new_token
from .faults import check_room, writing
from .target import Layout


@dataclass(frozen=True)
class MemorySink:
    axes: Axes
    array: np.ndarray
    token: str = field(default_factory=new_token)
    alignment: ClassVar[int] = 1
    portable: ClassVar[bool] = False

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        samples, features = slice(start, start + len(block)), slice(0, block.shape[1])
        for region, view in self.axes.regions(samples, block, features):
            self.array[region] = view


@dataclass(frozen=True)
class RawSink:
    """Writes with `pwrite`, which needs neither the GIL nor a mapping that grows with the rows."""

    axes: Axes
    file: Path
    offset: int
    name: str
    token: str = field(default_factory=new_token)
    alignment: ClassVar[int] = 1
    portable: ClassVar[bool] = False  # clients of a network file system may share a page
    array: ClassVar[None] = None

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        samples, features = slice(start, start + len(block)), slice(0, block.shape[1])
        # Closed each time, since that is when a network file system reports a failed write.
        with writing(self.name), self.file.open("r+b", buffering=0) as file:
            for region, view in self.axes.regions(samples, block, features):
                box = view
                if not view.flags.c_contiguous:
                    box = workspace.buffer("output", view.shape, view.dtype)
                    box[...] = view
                firsts = _run_starts(self.axes.shape, region)
                for first, run in zip(firsts, box.reshape(len(firsts), -1), strict=True):
                    write_at(file.fileno(), run.data, self.offset + first * box.itemsize)


def _run_starts(shape: tuple[int, ...], region: Region) -> list[int]:
    """The flat index at which each contiguous run of a box begins."""
    cut = max((at for at, side in enumerate(region) if side != slice(0, shape[at])), default=0)
    starts = np.array(region[cut].start * prod(shape[cut + 1 :]))
    for axis, side in enumerate(region[:cut]):
        starts = np.add.outer(starts, np.arange(side.start, side.stop) * prod(shape[axis + 1 :]))
    return starts.ravel().tolist()


def reserve(file: Path, size: int, path: Path) -> None:
    """Grow `file` to a size for the output `path`: a full disk shows now, and writes are faster."""
    with file.open("ab") as handle:
        start = handle.tell()
        check_room(path, size - start)
        if sys.platform == "linux" and size > start:
            os.posix_fallocate(handle.fileno(), start, size - start)
        else:
            handle.truncate(size)


def spool(stage: Path, layouts: list[Layout], path: Path) -> list[RawSink]:
    """A bare file for each array, from which the commit takes it."""
    sinks = []
    for number, layout in enumerate(layouts):
        file = stage / f"array-{number}"
        reserve(file, layout.nbytes, path)
        sinks.append(RawSink(layout.axes, file, 0, str(path)))
    return sinks
