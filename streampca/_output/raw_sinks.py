"""Arrays as bare values in C order: the sinks for memory and for a file, and NumPy's .npy."""

import errno
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import ClassVar

import numpy as np

from .._axes import Axes, Region
from .._stores.files import write_at
from .._workspace import Workspace
from .stage import check_room, new_token, writing
from .writer import Layout

_NO_FALLOCATE = {errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}


@dataclass(frozen=True)
class MemorySink:
    axes: Axes
    array: np.ndarray
    token: ClassVar[str] = ""  # it never outlives the job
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
    path: Path  # of the output, for messages
    order: tuple[int, ...] | None = None  # of the axes in the file, if it is not their own
    token: str = field(default_factory=new_token)
    alignment: ClassVar[int] = 1
    portable: ClassVar[bool] = False  # on NFS, two machines that write to one page lose data
    array: ClassVar[None] = None

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        samples, features = slice(start, start + len(block)), slice(0, block.shape[1])
        order = self.order or tuple(range(len(self.axes.shape)))
        shape = tuple(self.axes.shape[axis] for axis in order)
        # Closed each time, since that is when a network file system reports a failed write.
        with writing(self.path), self.file.open("r+b", buffering=0) as file:
            for region, view in self.axes.regions(samples, block, features):
                box = turned = view.transpose(order)
                if not turned.flags.c_contiguous:
                    box = workspace.buffer("output", turned.shape, turned.dtype)
                    box[...] = turned
                firsts = _run_starts(shape, tuple(region[axis] for axis in order))
                for first, run in zip(firsts, box.reshape(len(firsts), -1), strict=True):
                    write_at(file.fileno(), run.data, self.offset + first * box.itemsize)


def _run_starts(shape: tuple[int, ...], region: Region) -> list[int]:
    """The flat index at which each contiguous run of a box begins."""
    cut = max((at for at, side in enumerate(region) if side != slice(0, shape[at])), default=0)
    starts = np.array(region[cut].start * prod(shape[cut + 1 :]))
    for axis, side in enumerate(region[:cut]):
        starts = np.add.outer(starts, np.arange(side.start, side.stop) * prod(shape[axis + 1 :]))
    return starts.ravel().tolist()


def reserve(file: Path, size: int, path: Path, start: int | None = None) -> None:
    """Grow a file of the output `path`, so that a full disk shows now and writes are faster.

    `start` is where a hole begins, if that is before the file's end.
    """
    file.touch()
    # Not opened to append: glibc would refuse that where it stands in for `fallocate`, as on NFS.
    with file.open("r+b") as handle:
        start = handle.seek(0, os.SEEK_END) if start is None else start
        check_room(path, size - start)
        if sys.platform == "linux" and size > start:
            try:
                os.posix_fallocate(handle.fileno(), start, size - start)
            except OSError as error:
                if error.errno not in _NO_FALLOCATE:
                    raise
        handle.truncate(size)


def hide_signature(file: Path) -> Callable[[], None]:
    """Blank the first bytes of a draft, and return the function that puts them back.

    No program then takes what a killed job leaves for a whole file.
    """

    def write(content: bytes) -> None:
        with file.open("r+b") as handle:
            handle.write(content)

    with file.open("rb") as handle:
        signature = handle.read(4)
    write(bytes(len(signature)))
    return partial(write, signature)


def raw_files(stage: Path, layouts: list[Layout], path: Path) -> list[RawSink]:
    """A file of bare values for each array, for a format whose commit copies or converts them."""
    sinks = []
    for number, layout in enumerate(layouts):
        file = stage / f"array-{number}"
        reserve(file, layout.nbytes, path)
        sinks.append(RawSink(layout.axes, file, 0, path))
    return sinks
