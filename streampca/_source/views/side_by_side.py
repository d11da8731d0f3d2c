"""Joining several matrices of the same samples, one beside another, into one matrix."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ..._protocols import FEATURES, SAMPLES, Block, Matrix
from ..._workspace import Workspace
from .columns import Selected, sparse_size
from .joined import OfParts

_SLAB = 2**20  # bytes of a part that are read at a time, and are still in cache when they are moved


class SideBySide(OfParts):
    """A matrix with the features of each part in turn.

    It is sparse if all the parts are, or if that takes less memory than a dense matrix would.
    """

    def __init__(self, parts: Sequence[Matrix], name: str | None = None) -> None:
        super().__init__(parts, FEATURES)
        self.shape = n, d = parts[0].shape[SAMPLES], self.starts[-1]
        self.flattened = parts[0].flattened[SAMPLES], False
        names = [part.name for part in parts]
        self.name = name or " + ".join(
            [names[0], f"{len(names) - 1:,} more"] if names[3:] else names
        )
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.chunks = max(part.chunks[0] for part in parts), max(part.chunks[1] for part in parts)
        self.gathers = all(part.gathers for part in parts)
        self.decoding = sum(part.decoding for part in parts)
        self.decodes_once = all(part.decodes_once for part in parts)
        are_sparse = [part.nonzeros is not None for part in parts]
        stored = sum(n * it.shape[1] if it.nonzeros is None else it.nonzeros for it in parts)
        if all(are_sparse) or (any(are_sparse) and 3 * stored < n * d):
            self.nonzeros = stored
        self.resident = sum(part.resident for part in parts)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        shape = samples.stop - samples.start, features.stop - features.start
        pieces = list(self._pieces(samples, features, workspace))
        if self.nonzeros is not None:
            from scipy import sparse

            blocks = [
                sparse.csr_array(part.read(samples, own, its), dtype=self.dtype, copy=True)
                for part, own, _, its in pieces
            ]
            return (
                sparse.hstack(blocks, "csr")
                if blocks
                else sparse.csr_array(shape, dtype=self.dtype)
            )
        if len(pieces) == 1:
            part, own, _, its = pieces[0]
            if part.dtype == self.dtype and part.nonzeros is None:
                return part.read(samples, own, its)
        block = workspace.buffer(("view", self.depth), shape, self.dtype)
        for part, own, place, its in pieces:
            start, rows = samples.start, _slab(part, own.stop - own.start)
            while start < samples.stop:
                stop = min(part.block_end(SAMPLES, start, rows), samples.stop)
                slab = part.read(slice(start, stop), own, its)
                within = slice(start - samples.start, stop - samples.start)
                block[within, place] = slab if part.nonzeros is None else slab.toarray()
                start = stop
        return block

    def block_end(self, axis: int, start: int, length: int) -> int:
        """Return where a block should end. A block of features ends within one part."""
        if axis == FEATURES:
            at = int(np.searchsorted(self.starts, start, "right")) - 1
            return self.starts[at] + self.parts[at].block_end(axis, start - self.starts[at], length)
        widest = max(self.parts, key=lambda part: part.chunks[SAMPLES])
        deciding = [widest] if self.nonzeros is None else self.parts
        return min(part.block_end(axis, start, length) for part in deciding)

    def most_values(self, axis: int, length: int) -> int:
        counts = [
            min(length, part.shape[axis]) * part.shape[1 - axis]
            if part.nonzeros is None
            else part.most_values(axis, length)
            for part in self.parts
        ]
        return sum(counts) if axis == SAMPLES else max(counts)

    def footprint(self, axis: int, length: int) -> int:
        sizes = [self._reading(part, axis, min(length, part.shape[axis])) for part in self.parts]
        # Parts that are stored alike reuse the same buffers, unless they have their own workspace.
        buffers: dict[object, int] = {}
        for at, (part, size) in enumerate(zip(self.parts, sizes, strict=True)):
            storage = part.depth, part.compressed, part.nonzeros is None
            key = at if axis == SAMPLES and part.gathers else storage
            buffers[key] = max(buffers.get(key, 0), size)
        if self.nonzeros is not None:
            # The pieces are held twice: converted to the common type, and joined.
            return sum(buffers.values()) + 2 * sparse_size(self, axis, length)
        return sum(buffers.values()) + super().footprint(axis, min(length, self.shape[axis]))

    def _reading(self, part: Matrix, axis: int, length: int) -> int:
        """Return the bytes that one part takes to read its share of a block."""
        if axis == SAMPLES and self.nonzeros is None:
            length = min(length, _slab(part, part.shape[FEATURES]))
        converts = (part.nonzeros is None) != (self.nonzeros is None)
        # Making a dense part sparse takes a value and two indices for each of its values.
        per_value = (part.dtype.itemsize + 16 * (part.nonzeros is None)) * converts
        return part.footprint(axis, length) + per_value * length * part.shape[1 - axis]

    def _pieces(
        self, samples: slice, features: slice, workspace: Workspace
    ) -> Iterator[tuple[Matrix, slice, slice, Workspace]]:
        """Yield each part that holds some of the features.

        With it come their range in the part, their range in the block, and the workspace to use.
        """
        is_one_of_many = samples.stop - samples.start < self.shape[SAMPLES]
        for at, (first, last) in enumerate(pairwise(self.starts)):
            start, stop, part = max(features.start, first), min(features.stop, last), self.parts[at]
            if start < stop:
                # A part that gathers its values reads ahead, or is slow to open. It keeps its own
                # workspace, so that the next block of samples finds it as this one left it.
                keeps = part.gathers and is_one_of_many
                its = workspace.part(("part", self.depth, at)) if keeps else workspace
                place = slice(start - features.start, stop - features.start)
                yield part, slice(start - first, stop - first), place, its


def _slab(part: Matrix, width: int) -> int:
    """Return how many samples of a part to read at once, for this many of its features."""
    if part.gathers:
        return max(part.shape[SAMPLES], 1)
    return max(_SLAB // max(width * part.dtype.itemsize, 1), part.chunks[SAMPLES])


def columns_at(matrix: Matrix, indices: np.ndarray) -> Matrix:
    """Return a view of the features at `indices`, in that order.

    Joined parts pick their own features, so that each skips what is not needed of it.
    """
    if isinstance(matrix, SideBySide) and len(indices):
        owners = np.searchsorted(matrix.starts, indices, "right") - 1
        if (np.diff(owners) >= 0).all():
            parts = [
                Selected(matrix.parts[at], indices[owners == at] - matrix.starts[at])
                for at in np.unique(owners)
            ]
            picked = SideBySide(parts, matrix.name)
            picked.places = matrix.places  # a part that is left out is still an input of the job
            return picked
    return Selected(matrix, indices)
