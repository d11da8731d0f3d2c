"""Compressed sparse rows, from three stored vectors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
from scipy import sparse

from ..._axes import Axes
from ..._errors import InputError
from ..._protocols import SAMPLES, Matrix
from ..._workspace import Workspace
from ..files import faults
from .array import Array, block_dtype

PIECE = 2**19  # the non-zeros that a scan holds at once
_SLACK = 1.25  # how much fuller than the average a block may be


@dataclass(frozen=True)
class Lines:
    """The rows of a CSR matrix or the columns of a CSC one, each of `width` places."""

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
        """The end of the longest run, of one line at least, within both limits."""
        offsets = self.offsets(start, min(start + length, self.count), workspace)
        return start + max(1, int(np.searchsorted(offsets, offsets[0] + nonzeros, "right")) - 1)

    def read(self, start: int, stop: int, workspace: Workspace) -> sparse.csr_array:
        offsets = self.offsets(start, stop, workspace)
        first, last = int(offsets[0]), int(offsets[-1])
        indices = self._vector("indices", first, last, workspace)
        # SciPy's C code trusts the indices.
        if indices.size and (indices.min() < 0 or indices.max() >= self.width):
            raise self._damaged(f"indices outside 0…{self.width - 1}")
        data = self._vector("data", first, last, workspace).astype(self.dtype, copy=False)
        index = np.int32 if max(self.width, last - first, stop - start) < 2**31 else np.int64
        block = sparse.csr_array((stop - start, self.width), dtype=self.dtype)
        # The constructor would copy any view that is under half of its buffer.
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
        total = 24 * lines
        counts = (nonzeros, nonzeros, lines + 1)
        ready = (self.dtype, np.dtype(np.int32), self.indptr.dtype)
        for array, count, dtype in zip(self.arrays, counts, ready, strict=True):
            size = count * array.dtype.itemsize
            total += size + array.scratch(size) + (array.dtype != dtype) * count * dtype.itemsize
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
    """Stored sample by sample."""

    nonzeros: int

    def __init__(self, lines: Lines, axes: Axes, attrs: Mapping[str, Any]) -> None:
        self.lines, self.axes, self.attrs = lines, axes, attrs
        self.name, self.dtype, self.nonzeros = lines.name, lines.dtype, lines.data.shape[0]
        self.chunks, self.compressed = (1, max(1, self.shape[1])), lines.data.compressed
        self.resident, self.doubts = lines.data.resident, lines.data.doubts
        self.portable = lines.data.file is not None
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
        """The non-zeros that a block of `length` samples may have."""
        n, d = self.shape
        return min(self.nonzeros, ceil(_SLACK * self.nonzeros * length / max(n, 1)) + d)

    def footprint(self, axis: int, length: int) -> int:
        n, d = self.shape
        if axis == SAMPLES:
            return self.lines.footprint(min(length, n), self.most(length))
        # How the non-zeros fall among the features is unknown, so the worst is assumed.
        kept = min(self.nonzeros, n * length) * (self.dtype.itemsize + 4) + 4 * n
        return 2 * kept + self.lines.footprint(min(n, PIECE // 8), min(self.nonzeros, PIECE + d))

    def stamp(self) -> str:
        return "+".join(dict.fromkeys(array.stamp() for array in self.lines.arrays))
