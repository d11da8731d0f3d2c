"""Reading the bytes of an array of any strides, and computing their checksum."""

from collections.abc import Iterator
from typing import Any

import deflate
import numpy as np

PIECE = 2**20


def pieces(array: np.ndarray) -> Iterator[memoryview]:
    """Yield an array's bytes in C order, in pieces, without copying the whole array."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    size = max(PIECE // array.itemsize, 1)
    for piece in np.nditer(array, flags, order="C", buffersize=size):
        yield np.ascontiguousarray(piece).view(np.uint8).data


def crc32(array: np.ndarray, before: int = 0) -> int:
    for piece in pieces(array):
        before = deflate.crc32(piece, before)
    return before
