"""Reading a few values while data is opened, to judge what its file declares."""

from collections.abc import Iterator

import numpy as np

from .._protocols import SAMPLES, Matrix
from .._workspace import Workspace

_VALUES = 2**16  # the most values in one read
_DECODED = 2**22  # about the most values that storage decodes for one read, if its chunks are small
_ROOM = 2**27  # bytes


def can_peek(matrix: Matrix) -> bool:
    """Return whether one sample can be read in modest memory, since no budget is known yet."""
    return min(matrix.shape) > 0 and matrix.footprint(SAMPLES, 1) <= _ROOM


def strips(matrix: Matrix) -> list[slice]:
    """Cut the features into ranges that are cheap to read for a few samples."""
    d = matrix.shape[1]
    width = min(d, _VALUES, max(_DECODED // matrix.chunks[SAMPLES], 64))
    return [slice(start, min(start + width, d)) for start in range(0, d, width)]


def peeked(matrix: Matrix, samples: range, least: int = 1) -> Iterator[np.ndarray]:
    """Yield small dense blocks from the start, the middle and the end of some samples.

    Each block has at least `least` samples, if there are so many.
    """
    ranges = strips(matrix)
    count = min(len(samples), max(_VALUES // ranges[0].stop, least))
    places = ((at * (len(samples) - count) // 2, at * (len(ranges) - 1) // 2) for at in range(3))
    with Workspace() as workspace:
        for row, strip in dict.fromkeys(places):
            rows = slice(samples.start + row, samples.start + row + count)
            yield np.array(matrix.read(rows, ranges[strip], workspace))
