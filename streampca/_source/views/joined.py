"""Joining several matrices, one below another, into one matrix."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from ..._protocols import FEATURES, SAMPLES, Block, Matrix, stack_blocks
from ..._workspace import Workspace
from .columns import sparse_size


class OfParts(Matrix):
    """A matrix that is made of others, which follow one another along `axis`."""

    def __init__(self, parts: Sequence[Matrix], axis: int) -> None:
        self.parts, self.depth = tuple(parts), 1 + max(part.depth for part in parts)
        self.axis, self.starts = axis, [0, *accumulate(part.shape[axis] for part in parts)]
        self.compressed = any(part.compressed for part in parts)
        self.portable = all(part.portable for part in parts)
        self.guessed = any(part.guessed for part in parts)
        self.places = tuple(place for part in parts for place in part.places)

    @property
    def stored_size(self) -> int:
        return sum(part.stored_size for part in self.parts)

    def stamp(self) -> str:
        separator = "\n" if self.axis == SAMPLES else "\nbeside\n"
        stamps = separator.join(part.stamp() for part in self.parts)
        return hashlib.sha256(stamps.encode()).hexdigest()

    def lazy(self) -> Any:
        parts = [part.lazy() for part in self.parts]
        if any(part is None for part in parts):
            return None
        return np.concatenate(parts, self.axis).astype(self.dtype)  # NumPy hands this to Dask


class Joined(OfParts):
    """A matrix with the samples of each part in turn. It is sparse if all the parts are."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        super().__init__(parts, SAMPLES)
        filled = [part for part in parts if part.shape[SAMPLES]] or parts
        self.shape, self.flattened = (
            (self.starts[-1], filled[0].shape[FEATURES]),
            filled[0].flattened,
        )
        self.name = f"{parts[0].name} and {len(parts) - 1:,} more"
        self.dtype = np.result_type(*{part.dtype for part in filled})
        self.chunks = max(part.chunks[0] for part in filled), max(part.chunks[1] for part in filled)
        self.gathers = all(part.gathers for part in filled)
        self.decoding = max(part.decoding for part in filled)
        counts = [part.nonzeros for part in filled if part.nonzeros is not None]
        self.nonzeros = sum(counts) if len(counts) == len(filled) else None
        self.footer = max(part.footer for part in parts)
        self.resident = sum(part.resident - part.footer for part in parts) + self.footer

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        shape = samples.stop - samples.start, features.stop - features.start
        pieces = list(self._pieces(samples))
        if self.nonzeros is not None:
            from scipy import sparse

            blocks = [
                part.read(rows, features, workspace).astype(self.dtype, copy=len(pieces) > 1)
                for part, rows, _ in pieces
            ] or [sparse.csr_array(shape, dtype=self.dtype)]
            return stack_blocks(blocks)
        if len(pieces) == 1:
            part, rows, _ = pieces[0]
            if part.dtype == self.dtype and part.nonzeros is None:
                return part.read(rows, features, workspace)
        block = workspace.buffer(("view", self.depth), shape, self.dtype)
        for part, rows, place in pieces:
            piece = part.read(rows, features, workspace)
            block[place] = piece if part.nonzeros is None else piece.toarray()
        return block

    def block_end(self, axis: int, start: int, length: int) -> int:
        """Return where a block should end: within its first part, or at the end of some part.

        A dense block may so span many small files. A sparse block stays within one part.
        """
        if axis == FEATURES:
            return super().block_end(axis, start, length)
        at = bisect_right(self.starts, start) - 1
        end = self.starts[at] + self.parts[at].block_end(axis, start - self.starts[at], length)
        if end < self.starts[at + 1] or self.nonzeros is not None:
            return end
        return self.starts[bisect_right(self.starts, start + length) - 1]

    def footprint(self, axis: int, length: int) -> int:
        # Parts that are stored alike reuse the same buffers. Each kind of storage needs its own.
        buffers: dict[tuple[int, bool, bool], int] = defaultdict(int)
        for part in self.parts:
            storage = part.depth, part.compressed, part.nonzeros is None
            buffers[storage] = max(buffers[storage], part.footprint(axis, length))
        if self.nonzeros is not None:
            # The pieces are held twice: converted to the common type, and joined.
            return sum(buffers.values()) + 2 * sparse_size(self, axis, length)
        block = super().footprint(axis, min(length, self.shape[axis]))
        densified = block if any(part.nonzeros is not None for part in self.parts) else 0
        # Each worker also holds the footer of the file that it is reading.
        return sum(buffers.values()) + densified + block + self.footer

    def locate(self, sample: int) -> tuple[str, int]:
        at = bisect_right(self.starts, sample) - 1
        return self.parts[at].locate(sample - self.starts[at])

    def most_values(self, axis: int, length: int) -> int:
        counts = [part.most_values(axis, length) for part in self.parts]
        return max(counts) if axis == SAMPLES else sum(counts)

    def _pieces(self, samples: slice) -> Iterator[tuple[Matrix, slice, slice]]:
        """Yield each part that holds some of the samples.

        With the part come the range of those samples in the part, and their range in the block.
        """
        start = samples.start
        while start < samples.stop:
            at = bisect_right(self.starts, start) - 1
            first, stop = self.starts[at], min(samples.stop, self.starts[at + 1])
            place = slice(start - samples.start, stop - samples.start)
            yield self.parts[at], slice(start - first, stop - first), place
            start = stop


def stacked(parts: Sequence[Matrix]) -> Matrix:
    """Return one matrix with the samples of each part in turn."""
    return Joined(parts) if parts[1:] else parts[0]
