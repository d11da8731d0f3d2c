"""Views of some of the samples of a matrix."""

from collections.abc import Iterator
from functools import cached_property
from hashlib import sha256
from math import ceil
from typing import Any

import numpy as np

from ..._protocols import FEATURES, SAMPLES, Block, Matrix, View
from ..._workspace import Workspace
from .columns import sparse_size

_SLAB = 2**22  # bytes read at once, from which the wanted samples are then taken
_FILL_SLAB = 2**24  # the same for `Rows.fill`, which runs outside the memory budget
_GAP = 2**20  # bytes; a shorter gap between wanted samples is quicker to read than to skip
# Seconds. If a sample takes longer to decode, as an image does, unwanted ones are never read.
_SLOW = 5e-5


class Rows(View):
    """A view of the samples of `matrix` at `indices`, which must ascend and not repeat.

    For a sparse matrix, `nonzeros` is an estimate that assumes the samples are of average density.
    """

    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix)
        self.indices = np.asarray(indices, np.intp)
        (n, d), count, chunk = matrix.shape, len(indices), matrix.chunks[SAMPLES]
        cover = self._cover(slice(0, count))
        self._spanned = spanned = cover.stop - cover.start
        # `_range` is set only if the samples are consecutive.
        self._range = cover if spanned == count else None
        self.shape, self.flattened = (count, d), (False, matrix.flattened[FEATURES])
        self.chunks = max(chunk * count // max(spanned, 1), 1), matrix.chunks[FEATURES]
        self.resident += self.indices.nbytes
        self._sample_bytes = max(d * self.dtype.itemsize, 1)
        if matrix.nonzeros is not None:
            self.nonzeros = matrix.nonzeros * count // max(n, 1)
            self._sample_bytes = matrix.nonzeros * (self.dtype.itemsize + 4) // max(n, 1) + 8
        # A slab grows up to 16 times to cover a row of chunks, so that no chunk is decoded twice.
        slab = max(_SLAB // self._sample_bytes, 1)
        self._slab = max(slab, min(chunk, 16 * slab))

    @property
    def stored_size(self) -> int:
        """The stored bytes from the first selected sample to the last, with those between."""
        return self.matrix.stored_size * self._spanned // max(self.matrix.shape[SAMPLES], 1)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        if self._range or samples.start == samples.stop:
            return self.matrix.read(self._cover(samples), features, workspace)
        pieces = self._pieces(samples, features, self._slab, workspace)
        if self.nonzeros is not None:
            from scipy import sparse

            # A piece may lie in a buffer that the next read uses again.
            return sparse.vstack([piece.copy() for _, piece in pieces], format="csr")
        shape = samples.stop - samples.start, features.stop - features.start
        block = workspace.buffer(("view", self.depth), shape, self.dtype)
        for place, piece in pieces:
            block[place] = piece
            del piece  # free it before the next piece is made
        return block

    def fill(self, features: np.ndarray, out: np.ndarray) -> None:
        """Read the features at some ascending indices into a C-ordered array of `dtype`."""
        cover = slice(int(features[0]), int(features[-1]) + 1)
        width = cover.stop - cover.start
        slab = max(_FILL_SLAB // (width * self.dtype.itemsize), 1)
        with Workspace() as workspace:
            for place, piece in self._pieces(slice(0, len(out)), cover, slab, workspace):
                kept = piece[:, features - cover.start] if len(features) < width else piece
                out[place] = kept if self.nonzeros is None else kept.toarray()
                del piece, kept  # free them before the next piece is made

    def block_end(self, axis: int, start: int, length: int) -> int:
        if axis == FEATURES:
            return super().block_end(axis, start, length)
        stop = min(start + length, len(self.indices))
        if start >= stop:
            return stop
        if self._range or self.nonzeros is not None:
            # The block stays within one block of the underlying matrix, whose size that matrix
            # knows even if its samples vary in density.
            return self._count_before(super().block_end(axis, int(self.indices[start]), length))
        if stop == len(self.indices):
            return stop
        following = int(self.indices[stop])
        edge = self._count_before(following - following % self.matrix.chunks[SAMPLES])
        return edge if edge > start else stop

    def footprint(self, axis: int, length: int) -> int:
        if self._range:
            return self.matrix.footprint(axis, length)
        if self.nonzeros is not None:
            # Besides the matrix's own read, the values are held three times: as picked, as copied,
            # and joined. A block of features is read in whole slabs.
            slab = self.matrix.footprint(SAMPLES, self._slab) if axis == FEATURES else 0
            block = sparse_size(self.matrix, axis, length)
            return self.matrix.footprint(axis, length) + 3 * block + slab
        # Count the block, one slab of the matrix, and the samples picked from it with their
        # indices.
        block = Matrix.footprint(self, axis, min(length, self.shape[axis]))
        taken = min(self._slab, length if axis == SAMPLES else len(self.indices))
        slab = self.matrix.footprint(SAMPLES, self._slab)
        return block + slab + taken * (self._sample_bytes + 3 * self.indices.itemsize)

    def stamp(self) -> str:
        return f"{self.matrix.stamp()}+{self._checksum}"

    @cached_property
    def _checksum(self) -> str:
        return sha256(np.ascontiguousarray(self.indices).data).hexdigest()

    def locate(self, sample: int) -> tuple[str, int]:
        return self.matrix.locate(int(self.indices[sample]))

    def lazy(self) -> Any:
        whole = self.matrix.lazy()
        return None if whole is None else whole[self._range or self.indices]

    def _pieces(
        self, samples: slice, features: slice, slab: int, workspace: Workspace
    ) -> Iterator[tuple[slice, Block]]:
        """Yield the values in pieces, each after its range within `samples`.

        A piece is valid only until the next one is requested.
        """
        for run in self._runs(samples, slab):
            cover = self._cover(run)
            piece = self.matrix.read(cover, features, workspace)
            if piece.shape[0] > run.stop - run.start:
                piece = piece[self.indices[run] - cover.start]
            yield slice(run.start - samples.start, run.stop - samples.start), piece
            del piece

    def _runs(self, samples: slice, slab: int) -> Iterator[slice]:
        """Yield the ranges of `samples` that are read together.

        A range spans at most `slab` samples of the matrix, and has no long gap of unwanted samples.
        """
        chunk, start = self.matrix.chunks[SAMPLES], samples.start
        grain = 1 if self.decoding > _SLOW else chunk * ceil(_GAP / (chunk * self._sample_bytes))
        reading_is_free = not self.matrix.footprint(SAMPLES, 1)
        while start < samples.stop:
            first = int(self.indices[start])
            end = self._count_before(self.matrix.block_end(SAMPLES, first, slab))
            stop = min(end, samples.stop)
            if not (self._range or reading_is_free):
                # A run ends before the first stretch of whole chunks that holds no wanted sample.
                edges = np.arange(first - first % grain, self.indices[stop - 1] + 1, grain)
                counts = self.indices.searchsorted(edges)
                if (empty := np.flatnonzero(counts[1:] == counts[:-1])).size:
                    stop = int(counts[empty[0]])
            yield slice(start, stop)
            start = stop

    def _cover(self, samples: slice) -> slice:
        """Return the range of the underlying matrix from the first of these samples to the last."""
        indices = self.indices[samples]
        return slice(int(indices[0]), int(indices[-1]) + 1) if len(indices) else slice(0, 0)

    def _count_before(self, index: int) -> int:
        return int(self.indices.searchsorted(index))


class _Shuffled(Rows):
    """A view of samples in any order. Each block is read in stored order, and then rearranged."""

    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix, np.sort(indices))
        self.indices, self._range = indices, None
        self.chunks = 1, self.chunks[FEATURES]

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        ascending, places = np.unique(self.indices[samples], return_inverse=True)
        return Rows(self.matrix, ascending).read(slice(0, len(places)), features, workspace)[places]

    def block_end(self, axis: int, start: int, length: int) -> int:
        return Matrix.block_end(self, axis, start, length)

    def footprint(self, axis: int, length: int) -> int:
        if self.nonzeros is None:
            return 2 * super().footprint(axis, length)
        # The samples lie all over the matrix, so it is read in whole slabs. Rearranging the block
        # takes two more copies.
        slab = super().footprint(SAMPLES, self._slab) if axis == SAMPLES else 0
        return max(slab, super().footprint(axis, length)) + 2 * sparse_size(self, axis, length)


def rows_at(matrix: Matrix, indices: np.ndarray) -> Rows:
    """Return a view of the samples at `indices`, in that order. The indices must not repeat."""
    return (Rows if (np.diff(indices) > 0).all() else _Shuffled)(matrix, indices)


def in_stored_order(matrix: Matrix) -> Matrix:
    """Return the same samples in their stored order, which is quicker to read.

    Use this for work in which the order of the samples does not matter.
    """
    return Rows(matrix.matrix, np.sort(matrix.indices)) if isinstance(matrix, _Shuffled) else matrix
