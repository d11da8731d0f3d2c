"""A record of which parts of a stored array were written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

_MOST_CELLS = 2**24
_SMALL_CHUNK, _LARGE_CHUNK = 2**16, 2**24  # bytes
_MANY_CHUNKS = 16


@dataclass(frozen=True, eq=False)
class Written:
    """Cuts an array into a grid of cells, each of which is either stored or left out.

    A stored cell may still end in values that were never written, since storage is allocated for a
    whole chunk or a whole contiguous dataset at once.
    """

    edges: tuple[np.ndarray, ...]
    """The indices along each axis at which the cells start, and then the length of that axis."""

    stored: np.ndarray
    """A mask of the cells that are stored."""

    fill: Any
    """The value that is read where nothing was written."""

    omits_fill: bool = False
    """Whether writers also leave out a chunk whose values all equal `fill`, as Zarr's do."""

    @staticmethod
    def of_boxes(shape: Sequence[int], starts: Any, stops: Any, fill: Any) -> "Written":
        """Return the record of an array that stores these boxes, given as (boxes, axes) corners.

        If the boxes are too scattered to be recorded, the array counts as wholly stored.
        """
        starts, stops = (
            np.minimum(np.asarray(corners, np.int64).reshape(-1, len(shape)), shape).T
            for corners in (starts, stops)
        )
        edges = tuple(
            np.unique(np.concatenate([[0, length], first, last]))
            for length, first, last in zip(shape, starts, stops, strict=True)
        )
        counts = [len(each) - 1 for each in edges]
        if prod(counts) > _MOST_CELLS:
            return Written.whole(shape, fill)
        first, last = (
            np.array(list(map(np.searchsorted, edges, corners))) for corners in (starts, stops)
        )
        stored, is_one_cell = np.zeros(counts, bool), (last - first == 1).all(axis=0)
        stored[tuple(first[:, is_one_cell])] = True
        for start, stop in zip(first.T[~is_one_cell], last.T[~is_one_cell], strict=True):
            stored[tuple(map(slice, start, stop))] = True
        return Written(edges, stored, fill).merged()

    @staticmethod
    def whole(shape: Sequence[int], fill: Any) -> "Written":
        edges = tuple(np.array([0, length]) for length in shape)
        return Written(edges, np.ones([1] * len(shape), bool), fill)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(each[-1]) for each in self.edges)

    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first corners and the last corners of the stored cells, as (cells, axes)."""
        sides = list(zip(self.edges, np.nonzero(self.stored), strict=True))
        starts = np.stack([edges[cells] for edges, cells in sides], axis=1)
        return starts, np.stack([edges[cells + 1] for edges, cells in sides], axis=1)

    def reversed(self) -> "Written":
        return replace(self, edges=self.edges[::-1], stored=self.stored.T)

    def merged(self) -> "Written":
        """Return the same record with the fewest cells, by joining neighbours that are alike."""
        edges, stored = list(self.edges), self.stored
        for axis, own in enumerate(self.edges):
            others = tuple(other for other in range(stored.ndim) if other != axis)
            differs = np.append(True, np.diff(stored, axis=axis).any(axis=others))
            edges[axis], stored = own[np.append(differs, True)], stored.compress(differs, axis)
        return replace(self, edges=tuple(edges), stored=stored)


def is_cheap_to_decode(chunk_bytes: int, count: int) -> bool:
    """Return whether decoding one of `count` chunks at opening adds little to the cost of a job."""
    return chunk_bytes <= (_LARGE_CHUNK if count >= _MANY_CHUNKS else _SMALL_CHUNK)
