"""What one worker keeps from block to block: its buffers and its open files."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from math import prod
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

T = TypeVar("T")

_MOST_OPEN = 4


class Workspace:
    """One thread's buffers and open files.

    Since the files are kept here and not in the matrix, many threads can share one matrix.
    """

    def __init__(self, threads: int = 1, *, cacheable: bool = True) -> None:
        self.threads = threads  # the cores among which this worker may split one product
        self.cacheable = cacheable  # whether the pass reads no more than the machine can cache
        self._buffers: dict[Hashable, np.ndarray] = {}
        self._parts: dict[Hashable, Workspace] = {}
        self._open: dict[Hashable, tuple[Any, ExitStack]] = {}

    def buffer(self, key: Hashable, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Return an uninitialised C-ordered array that reuses the memory kept under this key."""
        size = prod(shape) * np.dtype(dtype).itemsize
        if key not in self._buffers or self._buffers[key].size < size:
            self._buffers.pop(key, None)
            self._buffers[key] = np.empty(size, np.uint8)
        return np.ndarray(shape, dtype, self._buffers[key])

    def part(self, key: Hashable) -> "Workspace":
        """Return a nested workspace, which has its own buffers and files."""
        if key not in self._parts:
            self._parts[key] = Workspace(self.threads)
        return self._parts[key]

    def opened(self, key: Hashable, opener: Callable[[], AbstractContextManager[T]]) -> T:
        """Return what `opener` opens, and keep it open while it is among the few last used."""
        if key not in self._open:
            if len(self._open) == _MOST_OPEN:
                self._open.pop(next(iter(self._open)))[1].close()
            stack = ExitStack()
            self._open[key] = stack.enter_context(opener()), stack
        self._open[key] = self._open.pop(key)
        return self._open[key][0]

    def close_files(self) -> None:
        """Close every file, and keep this workspace's own buffers."""
        while self._parts:
            self._parts.popitem()[1].__exit__()
        while self._open:
            self._open.popitem()[1][1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._buffers.clear()
        self.close_files()
