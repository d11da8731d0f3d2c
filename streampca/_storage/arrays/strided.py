"""Uncompressed values at regular places in a file, read straight into their buffer.

Not by mmap: the pages of a map count as resident memory, and a file that shrinks is a SIGBUS.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import IO, Any

import numpy as np

from ..._axes import Region
from ..._workspace import Workspace
from ..files import changed, truncated
from .array import PAGE, Array

_STAGE = 2**20


@dataclass(frozen=True, kw_only=True, eq=False)
class Strided(Array):
    offset: int
    strides: tuple[int, ...]
    header: tuple[int, bytes] = (0, b"")  # what says so, and where in the file

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        file = workspace.opened(self, self._open)
        file.gather(self.offset, self.strides, region, out, workspace)

    @contextmanager
    def _open(self) -> Iterator["Bytes"]:
        assert self.file
        start, header = self.header
        with self.file.open() as stream:
            stream.seek(start)
            if stream.read(len(header)) != header:
                raise changed(self.name)
            yield Bytes(stream, self.name, local=not self.file.remote)

    def scratch(self, size: int) -> int:
        return scratch(remote=bool(self.file and self.file.remote), size=size)


def scratch(*, remote: bool, size: int) -> int:
    return _STAGE + (3 * (size + _STAGE) if remote else 0)  # a response, its pieces, fsspec's cache


def dense_strides(shape: tuple[int, ...], itemsize: int, fortran: bool = False) -> tuple[int, ...]:
    return tuple(
        itemsize * prod(shape[:axis] if fortran else shape[axis + 1 :])
        for axis in range(len(shape))
    )


def extent(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> int:
    """The bytes from the first value to the end of the last."""
    if 0 in shape:
        return 0
    return itemsize + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


@dataclass(frozen=True)
class Bytes:
    stream: IO[bytes]
    name: str
    local: bool = True

    def gather(
        self,
        offset: int,
        strides: tuple[int, ...],
        region: Region,
        out: np.ndarray,
        workspace: Workspace,
    ) -> None:
        """Read a box of the array that starts at `offset`."""
        offset += sum(side.start * stride for side, stride in zip(region, strides, strict=True))
        order = sorted(range(out.ndim), key=lambda axis: (out.shape[axis] > 1, -strides[axis]))
        self._gather(
            offset, tuple(strides[axis] for axis in order), out.transpose(order), workspace
        )

    def _gather(
        self, offset: int, strides: tuple[int, ...], out: np.ndarray, workspace: Workspace
    ) -> None:
        size = extent(out.shape, strides, out.itemsize)
        if size == out.nbytes and out.flags.c_contiguous:
            self._read_ahead(offset, out)
            return
        inner = extent(out.shape[1:], strides[1:], out.itemsize)
        gaps_are_cheap = strides[0] - inner <= (PAGE if self.local else _STAGE)
        if inner == out[:1].nbytes and not gaps_are_cheap and out[:1].flags.c_contiguous:
            for index in range(len(out)):
                self._read_ahead(offset + index * strides[0], out[index : index + 1])
        elif inner > _STAGE or len(out) == 1 or not gaps_are_cheap:
            for index in range(len(out)):
                self._gather(offset + index * strides[0], strides[1:], out[index, ...], workspace)
        else:
            step = (_STAGE - inner) // max(strides[0], 1) + 1
            for start in range(0, len(out), step):
                piece = out[start : start + step]
                stage = workspace.buffer(
                    "stage", (extent(piece.shape, strides, out.itemsize),), "B"
                )
                self.read(offset + start * strides[0], stage)
                piece[...] = np.ndarray(piece.shape, out.dtype, stage, 0, strides)

    def _read_ahead(self, offset: int, out: np.ndarray) -> None:
        """The next block goes on from here, and the disk fetches it while this one is used."""
        self.read(offset, out)
        if self.local and out.nbytes >= 4 * PAGE and sys.platform == "linux":
            end = offset + out.nbytes
            os.posix_fadvise(self.stream.fileno(), end, out.nbytes, os.POSIX_FADV_WILLNEED)

    def size(self) -> int:
        return self.stream.seek(0, os.SEEK_END)

    def read(self, offset: int, out: np.ndarray) -> None:
        """Fill a contiguous array."""
        rest: Any = out.reshape(-1).view(np.uint8).data
        while rest:
            if self.local:
                count = os.preadv(self.stream.fileno(), [rest], offset)
            else:
                self.stream.seek(offset)
                count = self.stream.readinto(rest)  # type: ignore[attr-defined]
            if not count:
                raise truncated(self.name, self.size(), offset + len(rest))
            offset, rest = offset + count, rest[count:]
