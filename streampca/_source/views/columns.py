"""A view of some of the features of a matrix."""

from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from math import ceil
from typing import Any

import numpy as np

from ..._protocols import FEATURES, SAMPLES, Block, Matrix, View
from ..._workspace import Workspace

_SLAB = 2**22  # bytes of whole samples that are read at a time, to pick features from them
_BAND = 2**16  # bytes; a shorter stretch of a sample is quicker to read than to skip
_COUNTED_SLABS, _COUNTED_FEATURES = 16, 128
_LARGEST_LOAD = 2**27  # bytes; a larger file that cannot stream is not loaded to count non-zeros


class Selected(View):
    """A view of the features of `matrix` at `indices`, in that order.

    For a sparse matrix, `nonzeros` is only an estimate.
    """

    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix)
        self.indices = np.asarray(indices, np.intp)
        self.shape = matrix.shape[SAMPLES], len(self.indices)
        self.flattened = matrix.flattened[SAMPLES], False
        count, steps = len(self.indices), np.diff(self.indices)
        # If the features are out of order, reading some of them also reads all that lie between.
        together = matrix.chunks[FEATURES] if (steps > 0).all() else count
        self.chunks = matrix.chunks[SAMPLES], max(1, min(together, count))
        self._adjacent = bool((steps == 1).all())
        if matrix.nonzeros is not None and count < matrix.shape[FEATURES]:
            self.nonzeros = ceil(matrix.nonzeros * self.share_of_nonzeros(matrix.nonzeros))

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        indices = self.indices[features]
        if self.nonzeros is not None:
            from scipy import sparse

            whole = slice(0, self.matrix.shape[FEATURES])
            slabs = list(self._slabs(samples)) or [samples]
            pieces = [self.matrix.read(slab, whole, workspace)[:, indices] for slab in slabs]
            block = sparse.vstack(pieces, format="csr")
            block.sort_indices()
            return block
        if self._adjacent or not indices.size:
            return self.matrix.read(samples, _cover(indices), workspace)
        shape = samples.stop - samples.start, len(indices)
        block = workspace.buffer(("view", self.depth), shape, self.dtype)
        for places in _runs(indices, self._band):
            cover = _cover(indices[places])
            within = indices[places] - cover.start
            for slab in self._slabs(samples):
                out = block[slab.start - samples.start : slab.stop - samples.start]
                if len(places) < len(indices):
                    out[:, places] = self.matrix.read(slab, cover, workspace)[:, within]
                else:
                    # Without "clip", `take` would fill a copy of `out` first.
                    self.matrix.read(slab, cover, workspace).take(within, 1, out, "clip")
        return block

    def stamp(self) -> str:
        return f"{self.matrix.stamp()} features {sha256(self.indices.tobytes()).hexdigest()}"

    def block_end(self, axis: int, start: int, length: int) -> int:
        if axis == SAMPLES:
            return super().block_end(axis, start, length)
        return min(start + length, self.shape[FEATURES])

    def lazy(self) -> Any:
        whole = self.matrix.lazy()
        return None if whole is None else whole[:, self.indices]

    def footprint(self, axis: int, length: int) -> int:
        if self.nonzeros is not None:
            # Count the pieces, the block that is joined from them, and one slab of samples as read.
            rows = length if axis == SAMPLES else self.shape[SAMPLES]
            slab = self.matrix.footprint(SAMPLES, min(self._slab, rows))
            block = sparse_size(self, axis, length)
            # To pick columns, SciPy keeps a counter for each feature.
            return 2 * block + slab + 8 * self.matrix.shape[FEATURES]
        # Reading a run of features for some samples takes no more memory than reading those samples
        # with every feature, or than reading the run for every sample.
        run = self.matrix.footprint(FEATURES, self._widest)
        if self._adjacent:
            return min(self.matrix.footprint(axis, length), run)
        rows = min(self._slab, length if axis == SAMPLES else self.shape[SAMPLES])
        slab = min(self.matrix.footprint(SAMPLES, rows), run)
        copy = rows * self._widest * self.dtype.itemsize  # the features that are picked from a slab
        return Matrix.footprint(self, axis, min(length, self.shape[axis])) + slab + copy

    @cached_property
    def _band(self) -> int:
        """The width of the bands into which the matrix's features are divided.

        The selected features that lie in one band are called a run, and are read together.
        """
        d, chunk = max(self.matrix.shape[FEATURES], 1), self.matrix.chunks[FEATURES]
        # A band is a whole number of chunks, so that no chunk is read twice.
        band = chunk * ceil(_BAND / (chunk * self.dtype.itemsize))
        # Many small reads are slower than one large one, unless they skip most of it.
        return band if 8 * sum(self._widths(band)) < self._widths(d)[0] else d

    @cached_property
    def _widest(self) -> int:
        return len(self.indices) if self._adjacent else max(self._widths(self._band))

    def _widths(self, band: int) -> list[int]:
        return [int(np.ptp(self.indices[places])) + 1 for places in _runs(self.indices, band)]

    @cached_property
    def _slab(self) -> int:
        """The count of samples to read at once: a few megabytes of them, or one row of chunks."""
        (n, d), nonzeros = self.matrix.shape, self.matrix.nonzeros
        if nonzeros is None and n * self._widest * self.dtype.itemsize <= _SLAB:
            return max(n, 1)  # even for all the samples, a run of features fits in one slab
        # A sparse value counts twice, because of its index.
        values = d if nonzeros is None else 2 * nonzeros // max(n, 1)
        rows = max(1, _SLAB // max(1, values * self.dtype.itemsize))
        return max(rows, min(self.matrix.chunks[SAMPLES], 16 * rows))

    def _slabs(self, samples: slice) -> Iterator[slice]:
        start = samples.start
        while start < samples.stop:
            stop = min(self.matrix.block_end(SAMPLES, start, self._slab), samples.stop)
            yield slice(start, stop)
            start = stop

    def share_of_nonzeros(self, total: int) -> float:
        """Estimate the share of the matrix's non-zeros that lie in the selected features.

        Parts of the matrix are read and counted, since selected features are often denser than the
        others.
        """
        matrix, (n, d), count = self.matrix, self.matrix.shape, len(self.indices)
        if not total or not count or (matrix.portable and matrix.resident > _LARGEST_LOAD):
            return count / d
        with Workspace() as workspace:
            if matrix.chunks[FEATURES] < d:  # stored feature by feature
                features = self.indices[:: ceil(count / _COUNTED_FEATURES)].tolist()
                kept = sum(
                    matrix.read(slice(0, n), slice(at, at + 1), workspace).nnz for at in features
                )
                return min(kept * count / len(features) / total, 1)
            kept, seen, step = 0, 0, ceil(n / _COUNTED_SLABS)
            for start in range(0, n, step):
                stop = matrix.block_end(SAMPLES, start, min(step, ceil(self._slab / 4)))
                slab = matrix.read(slice(start, stop), slice(0, d), workspace)
                kept, seen = kept + slab[:, self.indices].nnz, seen + slab.nnz
            return kept / seen if kept else count / d


def sparse_size(matrix: Matrix, axis: int, length: int) -> int:
    """Return the most bytes in one copy of a sparse block, without what reading it takes."""
    n = matrix.shape[SAMPLES]
    rows = min(length, n) if axis == SAMPLES else n
    return matrix.most_values(axis, length) * (matrix.dtype.itemsize + 8) + 8 * rows


def _cover(indices: np.ndarray) -> slice:
    return slice(int(indices.min()), int(indices.max()) + 1) if indices.size else slice(0, 0)


def _runs(indices: np.ndarray, band: int) -> list[np.ndarray]:
    """Group `indices` by their band of features, and return each group's positions in `indices`."""
    bands = indices // band
    order = np.argsort(bands, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(bands[order])) + 1)
