"""A file as libhdf5 would leave it, worked out in memory before any of it is written.

libhdf5 marks a file while it is open for writing, updates it in no safe order, and may crash on a
full disk. Given an overlay it does none of that to the real file, and what it changed (a few
kilobytes of metadata) is then applied by ordinary writes.
"""

import io
import os
from typing import Any

from ..files import write_at


class Overlay(io.RawIOBase):
    """Reads through to a file, if there is one, and keeps the writes to itself.

    libhdf5 calls these methods and cannot handle Ctrl-C in them, so use it under `uninterrupted`.
    """

    def __init__(self, descriptor: int | None = None) -> None:
        self._descriptor = descriptor
        self.size = 0 if descriptor is None else os.fstat(descriptor).st_size
        self._position = 0
        self._writes: list[tuple[int, bytes]] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, data: Any) -> int:
        content = bytes(data)
        self._writes.append((self._position, content))
        self.size = max(self.size, self.seek(len(content), os.SEEK_CUR))
        return len(content)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        view[:] = self._read(self._position, self._position + len(view))
        self._position += len(view)
        return len(view)

    def _read(self, start: int, stop: int) -> bytes:
        below = b"" if self._descriptor is None else os.pread(self._descriptor, stop - start, start)
        content = bytearray(below.ljust(stop - start, b"\0"))
        for at, data in self._writes:
            low, high = max(at, start), min(at + len(data), stop)
            if low < high:
                content[low - start : high - start] = data[low - at : high - at]
        return bytes(content)

    def changes(self, start: int = 0, stop: int | None = None) -> list[tuple[int, bytes]]:
        """The final bytes of every stretch written between two offsets, lowest first."""
        stop = self.size if stop is None else min(stop, self.size)
        stretches: list[list[int]] = []
        for at, end in sorted((at, at + len(data)) for at, data in self._writes):
            if stretches and at <= stretches[-1][1]:
                stretches[-1][1] = max(stretches[-1][1], end)
            else:
                stretches.append([at, end])
        clipped = [(max(low, start), min(high, stop)) for low, high in stretches]
        return [(low, self._read(low, high)) for low, high in clipped if low < high]


def apply(descriptor: int, changes: list[tuple[int, bytes]]) -> None:
    for offset, content in changes:
        write_at(descriptor, content, offset)
