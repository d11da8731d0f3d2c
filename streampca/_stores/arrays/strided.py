"""Reading uncompressed values that lie at regular offsets in a file, straight into a buffer.

mmap is not used, because mapped pages count as resident memory, and because a file that shrinks
would kill the process with SIGBUS.
"""

import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import IO

import numpy as np

from ... import _system
from ..._axes import Region
from ..._workspace import Workspace
from ..read_errors import changed, truncated
from .array import PAGE, Array

STAGE = 2**20  # bytes of the staging buffer, through which scattered values are gathered


@dataclass(frozen=True, kw_only=True, eq=False)
class Strided(Array):
    offset: int
    strides: tuple[int, ...]
    # The offset and the bytes of the file's header, which show whether the file was replaced.
    header: tuple[int, bytes] = (0, b"")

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
        whole = extent(self.shape, self.strides, self.dtype.itemsize)
        return scratch(remote=bool(self.file and self.file.remote), size=size, whole=whole)


def scratch(*, remote: bool, size: int, whole: int) -> int:
    """Return the extra bytes that reading `size` bytes from an array of `whole` bytes takes.

    Every read may need the staging buffer, which is no larger than the array. A read from a URL
    also holds the response three times: in pieces, joined, and in fsspec's cache.
    """
    stage = min(STAGE, whole)
    return stage + (3 * (size + stage) if remote else 0)


def dense_strides(shape: tuple[int, ...], itemsize: int, fortran: bool = False) -> tuple[int, ...]:
    return tuple(
        itemsize * prod(shape[:axis] if fortran else shape[axis + 1 :])
        for axis in range(len(shape))
    )


def extent(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> int:
    """Return the count of bytes from the start of the first value to the end of the last."""
    if 0 in shape:
        return 0
    return itemsize + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


def _is_one_run(strides: tuple[int, ...], out: np.ndarray) -> bool:
    return extent(out.shape, strides, out.itemsize) == out.nbytes and out.flags.c_contiguous


@dataclass(frozen=True)
class Bytes:
    """An open file that is read and written at offsets. If it is local, threads may share it."""

    stream: IO[bytes]
    name: str
    local: bool = True

    @staticmethod
    def temporary() -> "Bytes":
        """Return a file without a name, which is removed once unused, however the process ends."""
        file = Bytes(tempfile.TemporaryFile(buffering=0), "A scratch file")  # noqa: SIM115
        weakref.finalize(file, file.stream.close)
        return file

    def gather(
        self,
        offset: int,
        strides: tuple[int, ...],
        region: Region,
        out: np.ndarray,
        workspace: Workspace,
    ) -> None:
        """Read a box into `out`, from an array with these strides that starts at `offset`."""
        offset += sum(side.start * stride for side, stride in zip(region, strides, strict=True))
        order = sorted(range(out.ndim), key=lambda axis: (out.shape[axis] > 1, -strides[axis]))
        strides, out = tuple(strides[axis] for axis in order), out.transpose(order)
        # Only a contiguous box is dropped from the page cache. The gaps in any other box hold
        # values that later blocks will need.
        if self.local and not workspace.cacheable and _is_one_run(strides, out):
            self._read_and_evict(offset, out)
        else:
            self._gather(offset, strides, out, workspace)

    def _gather(
        self, offset: int, strides: tuple[int, ...], out: np.ndarray, workspace: Workspace
    ) -> None:
        if _is_one_run(strides, out):
            self._runs([offset], out)
            return
        size = extent(out.shape, strides, out.itemsize)
        inner = extent(out.shape[1:], strides[1:], out.itemsize)
        gaps_are_cheap = strides[0] - inner <= (PAGE if self.local else STAGE)
        if inner == out[:1].nbytes and not gaps_are_cheap and out.flags.c_contiguous:
            self._runs(range(offset, offset + size, strides[0]), out)
        elif inner > STAGE or len(out) == 1 or not gaps_are_cheap:
            for index in range(len(out)):
                self._gather(offset + index * strides[0], strides[1:], out[index, ...], workspace)
        else:
            step = (STAGE - inner) // max(strides[0], 1) + 1
            for start in range(0, len(out), step):
                piece = out[start : start + step]
                stage = workspace.buffer(
                    "stage", (extent(piece.shape, strides, out.itemsize),), "B"
                )
                self.read(offset + start * strides[0], stage)
                piece[...] = np.ndarray(piece.shape, out.dtype, stage, 0, strides)

    def size(self) -> int:
        if self.local:  # seeking would disturb other threads where reads go by the position
            return os.fstat(self.stream.fileno()).st_size
        return self.stream.seek(0, os.SEEK_END)

    def read(self, offset: int, out: np.ndarray) -> None:
        """Fill a contiguous array with the bytes that start at `offset`."""
        self.read_into(offset, out.reshape(-1).view(np.uint8).data)

    def read_up_to(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset` on, or fewer if the file ends before that."""
        content = memoryview(bytearray(size))
        return content[: self._fill(offset, content)].tobytes()

    def write(self, offset: int, values: np.ndarray) -> None:
        _system.write_at(self.stream.fileno(), values.ravel().view(np.uint8).data, offset)

    def _runs(self, offsets: Sequence[int], out: np.ndarray) -> None:
        """Fill a contiguous array from runs of bytes of equal length, one at each offset.

        The next block continues each run, so the kernel is asked to read that far ahead.
        """
        memory, length = out.reshape(-1).view(np.uint8).data, out.nbytes // len(offsets)
        ahead = self.local and length >= 4 * PAGE
        for at, offset in enumerate(offsets):
            self.read_into(offset, memory[at * length : (at + 1) * length])
            if ahead:
                _system.read_ahead(self.stream.fileno(), offset + length, length)

    def _read_and_evict(self, offset: int, out: np.ndarray) -> None:
        """Fill a contiguous array, and drop the pages that were read from the page cache.

        If the data is larger than memory, the pages would be lost before the next pass anyway. The
        kernel can now reuse a few pages, which is faster than taking new ones and spares the cache
        of other programs.
        """
        self.read(offset, out)
        _system.evict(self.stream.fileno(), offset, out.nbytes)

    def read_into(self, offset: int, out: memoryview) -> None:
        if self._fill(offset, out) < len(out):
            raise truncated(self.name, self.size(), offset + len(out))

    def _fill(self, offset: int, out: memoryview) -> int:
        """Read until `out` is full or the file ends, and return the count of bytes."""
        done = 0
        while done < len(out):
            if self.local:
                count = _system.read_at(self.stream.fileno(), out[done:], offset + done)
            else:
                self.stream.seek(offset + done)
                count = self.stream.readinto(out[done:])  # type: ignore[attr-defined]
            if not count:
                break
            done += count
        return done
