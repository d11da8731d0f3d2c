"""A cache on disk for items that are slow to decode, such as images."""

import shutil
import tempfile
import threading
from collections.abc import Callable
from math import prod

import numpy as np

from ..._axes import Region
from ..._workspace import Workspace
from .strided import Bytes, dense_strides

_LOCKS = 61


def has_room(size: int) -> bool:
    """Return whether the folder for temporary files has at least twice `size` bytes free."""
    return 2 * size <= shutil.disk_usage(tempfile.gettempdir()).free


class Cache:
    """An array in a temporary file, filled item by item along axis 0. Threads may share it."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._strides = dense_strides(shape, dtype.itemsize)
        self._held = bytearray(shape[0])
        self._locks = [threading.Lock() for _ in range(_LOCKS)]
        self._stamp: str | None = None
        self._file = Bytes.temporary() if has_room(prod(shape) * dtype.itemsize) else None

    def follow(self, stamp: str) -> None:
        """Forget every item if the data's stamp has changed since the last call."""
        if stamp != self._stamp:
            self._held, self._stamp = bytearray(len(self._held)), stamp

    def holds(self, items: range) -> bool:
        return 0 not in self._held[items.start : items.stop]

    def add(self, items: range, decode: Callable[[int], np.ndarray]) -> None:
        """Decode and store the items that are not yet in the cache.

        Threads that ask for the same items share the work, and each returns when all are done.
        """
        for waits in (False, True):
            for at in items:
                if self._held[at] or not (lock := self._locks[at % _LOCKS]).acquire(waits):
                    continue
                try:
                    if not self._held[at] and (file := self._file):
                        self._write(file, at, decode(at))
                finally:
                    lock.release()

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> bool:
        """Copy a box of added items into `out`. Return False if the disk had no room for them."""
        if file := self._file:
            file.gather(0, self._strides, region, out, workspace)
        return file is not None

    def _write(self, file: Bytes, at: int, values: np.ndarray) -> None:
        try:
            file.write(at * self._strides[0], np.ascontiguousarray(values))
            self._held[at] = 1
        except OSError:  # the disk has filled up since the cache was made
            self._file = None
