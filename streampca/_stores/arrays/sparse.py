"""Sparse matrices that are stored as the three vectors `data`, `indices` and `indptr`.

A matrix that is stored feature by feature is sorted by sample once, into a scratch file.
"""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from math import ceil
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from ..._axes import Axes, Region
from ..._errors import InputError, StreamPCAError
from ..._protocols import FEATURES, SAMPLES, Matrix
from ..._text import size_text
from ..._workspace import Workspace
from ..read_errors import faults
from .array import Array, block_dtype, convert
from .memory import Copied, Once
from .strided import STAGE, Bytes

PIECE = 2**19  # the non-zeros that a scan holds at once
_SLACK = 1.25  # how much fuller than the average a block may be
# `Lines.end` reads at least `_AHEAD` offsets at once, and remembers `_KNOWN` such reads.
_AHEAD, _KNOWN = 2**14, 8

Entries: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Three vectors that give the sample, the feature and the value of some non-zeros."""


@dataclass(frozen=True)
class Lines:
    """The lines of a sparse matrix: its rows if it is CSR, or its columns if it is CSC.

    Each line has the length `width`.
    """

    name: str
    data: Array
    indices: Array
    indptr: Array
    width: int

    @classmethod
    def of(cls, name: str, data: Array, indices: Array, indptr: Array, width: int) -> "Lines":
        roles = {"data": data, "indices": indices, "indptr": indptr}
        data, indices, indptr = (replace(array, role=role) for role, array in roles.items())
        return cls(name, data, indices, indptr, width)

    @classmethod
    def over(cls, data: Array, indices: Array, offsets: np.ndarray, width: int) -> "Lines":
        """Return lines whose offsets (`indptr`) are held in memory."""
        indptr = Copied(name=data.name, shape=offsets.shape, dtype=offsets.dtype, values=offsets)
        return cls.of(data.name, data, indices, indptr, width)

    @property
    def count(self) -> int:
        return self.indptr.shape[0] - 1

    @property
    def dtype(self) -> np.dtype:
        dtype = block_dtype(self.data.dtype, self.name)
        return np.dtype(np.float32) if dtype == np.float16 else dtype  # SciPy has no float16

    def offsets(self, start: int, stop: int, workspace: Workspace) -> np.ndarray:
        offsets = self._vector("indptr", start, stop + 1, workspace).astype(np.int64)
        if offsets[0] < 0 or offsets[-1] > self.data.shape[0] or (np.diff(offsets) < 0).any():
            raise self._damaged("offsets (indptr) that fall or that point outside its values")
        return offsets

    def end(self, start: int, length: int, nonzeros: int, workspace: Workspace) -> int:
        """Return the end of the longest run of lines that begins at `start` and is within limits.

        The run has at most `length` lines and `nonzeros` values, but always at least one line.
        """
        stop = min(start + length, self.count)
        for first, offsets in tuple(self._known):
            if first <= start and stop < first + len(offsets):
                break
        else:
            first = start
            offsets = self.offsets(start, min(max(stop, start + _AHEAD), self.count), workspace)
            self._known[:] = (start, offsets), *self._known[: _KNOWN - 1]
        offsets = offsets[start - first : stop + 1 - first]
        return start + max(1, int(np.searchsorted(offsets, offsets[0] + nonzeros, "right")) - 1)

    @cached_property
    def _known(self) -> list[tuple[int, np.ndarray]]:
        """The last few runs of offsets that were read, each with the number of its first line.

        They often spare `end` from opening the file.
        """
        return []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_known": []}

    def read(self, start: int, stop: int, workspace: Workspace) -> sparse.csr_array:
        offsets = self.offsets(start, stop, workspace)
        first, last = int(offsets[0]), int(offsets[-1])
        indices = self._vector("indices", first, last, workspace)
        # SciPy's C code does not check the indices, and could crash on a bad one.
        if indices.size and (indices.min() < 0 or indices.max() >= self.width):
            raise self._damaged(f"indices outside 0…{self.width - 1}")
        if (data := self._vector("data", first, last, workspace)).dtype != self.dtype:
            stored, data = data, np.empty(len(data), self.dtype)
            convert(data, stored)
        index = np.int32 if max(self.width, last - first, stop - start) < 2**31 else np.int64
        block = sparse.csr_array((stop - start, self.width), dtype=self.dtype)
        # The vectors are set directly, since the constructor would copy any view that is smaller
        # than half of its buffer.
        block.data, block.indices = data, indices.astype(index, copy=False)
        block.indptr = (offsets - first).astype(index)
        block.sum_duplicates()
        return block

    def scan(self, start: int, stop: int, workspace: Workspace) -> Iterator[tuple[int, Any]]:
        while start < stop:
            end = self.end(start, min(stop - start, PIECE // 8), PIECE, workspace)
            yield start, self.read(start, end, workspace)
            start = end

    def footprint(self, lines: int, nonzeros: int) -> int:
        """Return the most bytes that reading so many lines and non-zeros takes.

        Each vector needs its stored bytes, its scratch, and a copy if its type must change.
        """
        total = 24 * lines  # the offsets as int64, their differences, and the block's `indptr`
        counts = (nonzeros, nonzeros, lines + 1)
        ready = (self.dtype, np.dtype(np.int32), self.indptr.dtype)
        for array, count, dtype in zip(self.arrays, counts, ready, strict=True):
            size = count * array.dtype.itemsize
            total += size + array.scratch(size)
            if array.dtype != dtype:
                total += count * dtype.itemsize
        return total

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.data, self.indices, self.indptr

    def _vector(self, role: str, start: int, stop: int, workspace: Workspace) -> np.ndarray:
        array = getattr(self, role)
        out = workspace.buffer(("sparse", role), (stop - start,), array.dtype)
        if out.size:
            with faults(self.name):
                array.fill((slice(start, stop),), out, workspace)
        return out

    def _damaged(self, symptom: str) -> InputError:
        return InputError(
            f"{self.name} is a damaged sparse matrix: it has {symptom}. Make it again."
        )


class SparseRows(Matrix):
    """A sparse matrix that is stored sample by sample (CSR)."""

    nonzeros: int

    def __init__(self, lines: Lines, axes: Axes) -> None:
        self.lines, self.shape, self._axes_stamp = lines, axes.flat_shape, axes.stamp
        self.name, self.dtype, self.nonzeros = lines.name, lines.dtype, lines.data.shape[0]
        self.chunks, self.compressed = (1, max(1, self.shape[1])), lines.data.compressed
        self.resident = sum(array.resident for array in lines.arrays)
        self.portable, self.guessed = lines.data.file is not None, lines.data.guessed
        self.places = tuple((path, name.rpartition("/")[0]) for path, name in lines.data.places)

    def rows(self) -> Lines:
        return self.lines

    def read(self, samples: slice, features: slice, workspace: Workspace) -> sparse.csr_array:
        rows = self.rows()
        if features == slice(0, self.shape[1]) or samples.start == samples.stop:
            block = rows.read(samples.start, samples.stop, workspace)
            return block if features == slice(0, self.shape[1]) else block[:, features]
        pieces = rows.scan(samples.start, samples.stop, workspace)
        return sparse.vstack([piece[:, features] for _, piece in pieces], format="csr")

    def block_end(self, axis: int, start: int, length: int) -> int:
        if axis != SAMPLES or self.most(length) >= self.nonzeros:
            return min(start + length, self.shape[axis])
        with Workspace() as workspace:
            return self.rows().end(start, length, self.most(length), workspace)

    def most(self, length: int) -> int:
        """Return the most non-zeros that a block of `length` samples may have."""
        n, d = self.shape
        return min(self.nonzeros, ceil(_SLACK * self.nonzeros * length / max(n, 1)) + d)

    def most_values(self, axis: int, length: int) -> int:
        return self.most(length) if axis == SAMPLES else min(self.nonzeros, self.shape[0] * length)

    def footprint(self, axis: int, length: int) -> int:
        n, d = self.shape
        if axis == SAMPLES:
            return self.lines.footprint(min(length, n), self.most(length))
        # How the non-zeros fall among the features is unknown, so the worst is assumed.
        kept = min(self.nonzeros, n * length) * (self.dtype.itemsize + 4) + 4 * n
        # The kept values are held twice, in pieces and joined. One piece of whole samples is being
        # scanned besides.
        return 2 * kept + self.lines.footprint(min(n, PIECE // 8), min(self.nonzeros, PIECE + d))

    def stamp(self) -> str:
        stamps = dict.fromkeys(array.stamp() for array in self.lines.arrays)
        return "+".join(stamps) + self._axes_stamp


class SparseColumns(SparseRows):
    """A sparse matrix that is stored feature by feature (CSC).

    The first read that asks for only some of the samples sorts the whole matrix by sample.
    """

    def __init__(self, lines: Lines, axes: Axes) -> None:
        super().__init__(lines, axes)
        n, d = self.shape
        self.chunks = (1, 1)
        # Sorting holds three int64 for each sample: an offset, a count and their sum. It also holds
        # one piece as read, and up to five int64 indices and four copies of each of its values.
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
        # Count the features as they are read, and their transpose with an offset for each sample.
        return self.lines.footprint(d, nonzeros) + nonzeros * (self.dtype.itemsize + 4) + 4 * n


@dataclass(frozen=True, kw_only=True, eq=False)
class Scratch(Array):
    """A vector in a temporary file."""

    stored: Bytes
    offset: int = 0
    step: int = 1  # the distance from one value to the next, counted in values
    sources: tuple[tuple[str, str], ...] = ()  # the file and the dataset that it was copied from
    checksum: str = ""

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        self.stored.gather(self.offset, (self.step * self.dtype.itemsize,), region, out, workspace)

    def write(self, start: int, values: np.ndarray) -> None:
        self.stored.write(start * self.dtype.itemsize, values.astype(self.dtype, copy=False))

    def scratch(self, size: int) -> int:
        return min(STAGE, size * self.step) if self.step > 1 else 0

    def stamp(self) -> str:
        return self.checksum

    @property
    def guessed(self) -> bool:
        return False

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        return self.sources


def _sample_offsets(columns: Lines) -> np.ndarray:
    offsets = np.zeros(columns.width + 1, np.int64)
    with Workspace() as workspace:
        for _, piece in columns.scan(0, columns.count, workspace):
            offsets[1:] += np.bincount(piece.indices, minlength=columns.width)
    return np.cumsum(offsets, out=offsets)


def _sorted_rows(columns: Lines, offsets: Once[np.ndarray]) -> Lines:
    def pieces() -> Iterator[Entries]:
        with Workspace() as workspace:
            for first, piece in columns.scan(0, columns.count, workspace):
                rows = piece.T.tocsr()
                yield rows.tocoo(copy=False).row, rows.indices + np.int64(first), rows.data

    data, indices = sort_by_sample(pieces(), offsets(), columns.count, columns.dtype, columns.name)
    return Lines.over(data, indices, offsets(), columns.count)


def sort_by_sample(
    pieces: Iterable[Entries], offsets: np.ndarray, width: int, dtype: np.dtype, name: str
) -> tuple[Scratch, Scratch]:
    """Sort entries by sample into scratch files, and return their values and their features.

    Each piece must already be sorted by sample. `offsets` is the `indptr` of the result.
    """
    total = int(offsets[-1])
    index = np.dtype(np.int32 if max(width, len(offsets)) < 2**31 else np.int64)
    try:
        vectors = [
            Scratch(name=name, shape=(total,), dtype=each, stored=Bytes.temporary())
            for each in (index, index, dtype)
        ]
        _sort(pieces, offsets, vectors)
    except OSError as error:
        raise StreamPCAError(
            f"Sorting {name} by sample needs {size_text(total * (dtype.itemsize + 8))} in "
            f"{tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
        ) from error
    return vectors[2], vectors[1]


def _sort(pieces: Iterable[Entries], offsets: np.ndarray, vectors: list[Scratch]) -> None:
    """Write the entries to buckets of neighbouring samples, then sort each bucket in place."""
    starts = np.searchsorted(offsets, np.arange(0, offsets[-1], PIECE))
    edges = np.union1d(starts, [0, len(offsets) - 1])
    filled = offsets[edges[:-1]]
    for entries in pieces:
        for bucket, (start, stop) in enumerate(pairwise(np.searchsorted(entries[0], edges))):
            for vector, values in zip(vectors, entries, strict=True):
                vector.write(filled[bucket], values[start:stop])
            filled[bucket] += stop - start
    with Workspace() as workspace:
        for start, stop in pairwise(offsets[edges].tolist()):
            samples, features, data = (np.empty(stop - start, vector.dtype) for vector in vectors)
            for vector, values in zip(vectors, (samples, features, data), strict=True):
                vector.fill((slice(start, stop),), values, workspace)
            order = np.argsort(samples, kind="stable")
            vectors[1].write(start, features[order])
            vectors[2].write(start, data[order])
