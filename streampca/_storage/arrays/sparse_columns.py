"""Sparse storage that runs feature by feature, sorted once into samples in a scratch file."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from ..._axes import Axes, Region
from ..._errors import StreamPCAError, size_text
from ..._protocols import FEATURES, SAMPLES
from ..._workspace import Workspace
from .array import Array
from .memory import Copied, Once
from .sparse import PIECE, Lines, SparseRows
from .strided import Bytes


class SparseColumns(SparseRows):
    def __init__(self, lines: Lines, axes: Axes, attrs: Mapping[str, Any]) -> None:
        super().__init__(lines, axes, attrs)
        n, d = self.shape
        self.chunks = (1, 1)
        # The offset of each sample, a count beside it, and the pieces in the course of sorting.
        piece = min(self.nonzeros, PIECE + max(n, d))
        self.resident += 24 * n + lines.footprint(d, piece) + piece * (40 + 4 * self.dtype.itemsize)
        self._offsets = Once(partial(_sample_offsets, lines))
        self._rows = Once(partial(_sorted_rows, lines, self._offsets))

    def rows(self) -> Lines:
        return self._rows()

    def read(self, samples: slice, features: slice, workspace: Workspace) -> sparse.csr_array:
        if samples == slice(0, self.shape[SAMPLES]):
            return self.lines.read(features.start, features.stop, workspace).T.tocsr()
        return super().read(samples, features, workspace)

    def block_end(self, axis: int, start: int, length: int) -> int:
        stop = min(start + length, self.shape[axis])
        if axis == FEATURES or self.most(length) >= self.nonzeros:
            return stop
        offsets = self._offsets()
        within = int(np.searchsorted(offsets, offsets[start] + self.most(length), "right")) - 1
        return min(stop, max(within, start + 1))

    def footprint(self, axis: int, length: int) -> int:
        n, d = self.shape
        if axis == SAMPLES and length < n:
            return super().footprint(axis, length)
        nonzeros = min(self.nonzeros, n * length) if axis == FEATURES else self.nonzeros
        return self.lines.footprint(d, nonzeros) + nonzeros * (self.dtype.itemsize + 4) + 4 * n


@dataclass(frozen=True, kw_only=True, eq=False)
class _Scratch(Array):
    """A vector in a temporary file."""

    stored: Bytes

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        self.stored.read(region[0].start * self.dtype.itemsize, out)

    def write(self, start: int, values: np.ndarray) -> None:
        self.stored.write(start * self.dtype.itemsize, values.astype(self.dtype, copy=False))

    def scratch(self, size: int) -> int:
        return 0


def _sample_offsets(columns: Lines) -> np.ndarray:
    offsets = np.zeros(columns.width + 1, np.int64)
    with Workspace() as workspace:
        for _, piece in columns.scan(0, columns.count, workspace):
            offsets[1:] += np.bincount(piece.indices, minlength=columns.width)
    return np.cumsum(offsets, out=offsets)


def _sorted_rows(columns: Lines, offsets: Once[np.ndarray]) -> Lines:
    try:
        return _sort(columns, offsets())
    except OSError as error:
        size = size_text(columns.data.shape[0] * (columns.dtype.itemsize + 8))
        raise StreamPCAError(
            f"Sorting {columns.name} by sample needs {size} in {tempfile.gettempdir()}: "
            f"{error.strerror}. Set TMPDIR to a folder with room."
        ) from error


def _sort(columns: Lines, offsets: np.ndarray) -> Lines:
    """Deal the values into buckets of neighbouring samples, then order each bucket in place."""
    total = int(offsets[-1])
    index = np.dtype(np.int32 if max(columns.count, columns.width) < 2**31 else np.int64)
    vectors = [
        _Scratch(name=columns.name, shape=(total,), dtype=dtype, stored=Bytes.temporary())
        for dtype in (columns.dtype, index, index)
    ]
    edges = np.union1d(np.searchsorted(offsets, np.arange(0, total, PIECE)), [0, columns.width])
    filled = offsets[edges[:-1]]
    with Workspace() as workspace:
        for first, piece in columns.scan(0, columns.count, workspace):
            rows = piece.T.tocsr()
            entries = rows.data, rows.indices.astype(index) + first, rows.tocoo(copy=False).row
            for bucket, (start, stop) in enumerate(pairwise(rows.indptr[edges])):
                for vector, values in zip(vectors, entries, strict=True):
                    vector.write(filled[bucket], values[start:stop])
                filled[bucket] += stop - start
        for start, stop in pairwise(offsets[edges].tolist()):
            data, features, samples = (np.empty(stop - start, vector.dtype) for vector in vectors)
            for vector, values in zip(vectors, (data, features, samples), strict=True):
                vector.fill((slice(start, stop),), values, workspace)
            order = np.argsort(samples, kind="stable")
            vectors[0].write(start, data[order])
            vectors[1].write(start, features[order])
    indptr = Copied(name=columns.name, shape=offsets.shape, dtype=offsets.dtype, values=offsets)
    return Lines(columns.name, vectors[0], vectors[1], indptr, columns.count)
