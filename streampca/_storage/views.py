"""Matrices made of other matrices: some of the features, or several one after another."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from .._axes import Axes
from .._protocols import FEATURES, SAMPLES, Block, Matrix
from .._workspace import Workspace
from .joined_axes import joined_axes

_SLAB = 2**24


class View(Matrix):
    """Like another matrix in all that a subclass leaves alone."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.depth = matrix, _depth([matrix])
        self.name, self.axes, self.dtype = matrix.name, matrix.axes, matrix.dtype
        self.chunks, self.compressed = matrix.chunks, matrix.compressed
        self.nonzeros, self.resident = matrix.nonzeros, matrix.resident
        self.portable, self.places = matrix.portable, matrix.places
        self.attrs, self.doubts = matrix.attrs, matrix.doubts

    @property
    def stored_size(self) -> int:
        return self.matrix.stored_size

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self.matrix.read(samples, features, workspace)

    def footprint(self, axis: int, length: int) -> int:
        return self.matrix.footprint(axis, length)

    def stamp(self) -> str:
        return self.matrix.stamp()

    def block_end(self, axis: int, start: int, length: int) -> int:
        return self.matrix.block_end(axis, start, length)

    def locate(self, sample: int) -> tuple[str, int]:
        return self.matrix.locate(sample)


class Selected(View):
    """The features of `matrix` at `indices`, in that order. `nonzeros` counts those of all."""

    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix)
        self.indices = np.asarray(indices, np.intp)
        self.axes = _selected_axes(matrix.axes, self.indices)
        count = len(self.indices)
        # Features out of order are fetched with all that lie between them.
        together = matrix.chunks[FEATURES] if (np.diff(self.indices) > 0).all() else count
        self.chunks = matrix.chunks[SAMPLES], max(1, min(together, count))

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        indices = self.indices[features]
        cover = slice(int(indices.min()), int(indices.max()) + 1) if indices.size else slice(0, 0)
        if self.nonzeros is not None:
            from scipy import sparse

            whole = slice(0, self.matrix.shape[FEATURES])
            slabs = list(self._slabs(samples)) or [samples]
            pieces = [self.matrix.read(slab, whole, workspace)[:, indices] for slab in slabs]
            block = sparse.vstack(pieces, format="csr")
            block.sort_indices()
            return block
        if (np.diff(indices) == 1).all():
            return self.matrix.read(samples, cover, workspace)
        shape = samples.stop - samples.start, len(indices)
        block = workspace.buffer(("view", self.depth), shape, self.dtype)
        for slab in self._slabs(samples):
            out = block[slab.start - samples.start : slab.stop - samples.start]
            # With the default mode, `take` fills a copy of `out` first.
            self.matrix.read(slab, cover, workspace).take(indices - cover.start, 1, out, "clip")
        return block

    def block_end(self, axis: int, start: int, length: int) -> int:
        if axis == SAMPLES:
            return super().block_end(axis, start, length)
        return min(start + length, self.shape[FEATURES])

    def lazy(self) -> Any:
        whole = self.matrix.lazy()
        return None if whole is None else whole[:, self.indices]

    def footprint(self, axis: int, length: int) -> int:
        if self.nonzeros is not None:  # the pieces, and the block made of them
            return 2 * self.matrix.footprint(axis, length) + self.matrix.footprint(
                SAMPLES, self._slab
            )
        if (np.diff(self.indices) == 1).all():
            return self.matrix.footprint(axis, length)
        rows = min(self._slab, length if axis == SAMPLES else self.shape[SAMPLES])
        # `take` copies a slab that is not in C order.
        slab = self.matrix.footprint(SAMPLES, rows) + Matrix.footprint(self.matrix, SAMPLES, rows)
        return Matrix.footprint(self, axis, min(length, self.shape[axis])) + slab

    @cached_property
    def _slab(self) -> int:
        """The samples to read at once with every feature: a few megabytes, or a row of chunks."""
        n, d = self.matrix.shape
        values = d if self.nonzeros is None else 2 * self.nonzeros // max(n, 1)
        rows = max(1, _SLAB // 4 // max(1, values * self.dtype.itemsize))
        return max(rows, min(self.matrix.chunks[SAMPLES], 16 * rows))

    def _slabs(self, samples: slice) -> Iterator[slice]:
        start = samples.start
        while start < samples.stop:
            stop = min(self.matrix.block_end(SAMPLES, start, self._slab), samples.stop)
            yield slice(start, stop)
            start = stop


class Joined(Matrix):
    """The samples of each part in turn. It is sparse if they all are."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts, self.depth = tuple(parts), _depth(parts)
        self.axes = joined_axes(parts)
        self.starts = [0, *accumulate(part.shape[SAMPLES] for part in parts)]
        filled = [part for part in parts if part.shape[SAMPLES]] or parts
        self.name = f"{parts[0].name} and {len(parts) - 1:,} more"
        self.dtype = np.result_type(*{part.dtype for part in filled})
        self.chunks = max(part.chunks[0] for part in filled), max(part.chunks[1] for part in filled)
        self.compressed = any(part.compressed for part in parts)
        counts = [part.nonzeros for part in filled if part.nonzeros is not None]
        self.nonzeros = sum(counts) if len(counts) == len(filled) else None
        self.resident = sum(part.resident for part in parts)
        self.portable = all(part.portable for part in parts)
        self.places = tuple(place for part in parts for place in part.places)
        self.attrs = {
            key: value
            for key, value in parts[0].attrs.items()
            if all(repr(part.attrs.get(key)) == repr(value) for part in parts)
        }
        self.doubts = _joined_doubts(parts, self.name)

    @property
    def stored_size(self) -> int:
        return sum(part.stored_size for part in self.parts)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        shape = samples.stop - samples.start, features.stop - features.start
        pieces = list(self._pieces(samples))
        if self.nonzeros is not None:
            from scipy import sparse

            blocks = [
                part.read(rows, features, workspace).astype(self.dtype, copy=len(pieces) > 1)
                for part, rows, _ in pieces
            ] or [sparse.csr_array(shape, dtype=self.dtype)]
            return sparse.vstack(blocks, format="csr") if blocks[1:] else blocks[0]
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
        """Within one part, or else at the end of one: small files are read many to a block."""
        if axis == FEATURES:
            return super().block_end(axis, start, length)
        at = bisect_right(self.starts, start) - 1
        end = self.starts[at] + self.parts[at].block_end(axis, start - self.starts[at], length)
        if end < self.starts[at + 1] or self.nonzeros is not None:
            return end
        return self.starts[bisect_right(self.starts, start + length) - 1]

    def footprint(self, axis: int, length: int) -> int:
        sizes = [part.footprint(axis, length) for part in self.parts]
        if self.nonzeros is not None:
            return 2 * (max(sizes) if axis == SAMPLES else sum(sizes))
        densified = any(part.nonzeros is not None for part in self.parts)
        return max(sizes) + (1 + densified) * super().footprint(axis, min(length, self.shape[axis]))

    def stamp(self) -> str:
        return hashlib.sha256("\n".join(part.stamp() for part in self.parts).encode()).hexdigest()

    def locate(self, sample: int) -> tuple[str, int]:
        at = bisect_right(self.starts, sample) - 1
        return self.parts[at].locate(sample - self.starts[at])

    def lazy(self) -> Any:
        parts = [part.lazy() for part in self.parts]
        if any(part is None for part in parts):
            return None
        return np.concatenate(parts).astype(self.dtype)  # NumPy hands this to Dask

    def _pieces(self, samples: slice) -> Iterator[tuple[Matrix, slice, slice]]:
        """Each part that holds some of the samples, with their places in it and in the block."""
        start = samples.start
        while start < samples.stop:
            at = bisect_right(self.starts, start) - 1
            first, stop = self.starts[at], min(samples.stop, self.starts[at + 1])
            place = slice(start - samples.start, stop - samples.start)
            yield self.parts[at], slice(start - first, stop - first), place
            start = stop


def _joined_doubts(parts: Sequence[Matrix], name: str) -> tuple[str, ...]:
    """Doubts that differ only in the name of their file are said once."""
    alike: dict[str, list[str]] = defaultdict(list)
    for part in parts:
        for doubt in part.doubts:
            alike[doubt.replace(part.name, "").split(": ", 1)[-1]].append(doubt)
    doubts = [
        f"{first} The same holds for {len(others):,} more of the files." if others else first
        for first, *others in map(dict.fromkeys, alike.values())
    ]
    more = f"There are {len(doubts) - 5:,} more such doubts about {name}."
    return (*doubts[:5], more) if doubts[6:] else tuple(doubts)


def _depth(inner: Sequence[Matrix]) -> int:
    """Keys a view's buffer, which those beside it may share and those within it may not."""
    return 1 + max(getattr(matrix, "depth", 0) for matrix in inner)


def _selected_axes(axes: Axes, indices: np.ndarray) -> Axes:
    """The features become one last axis, which keeps its name if they were one before."""
    names = axes.feature_names and tuple(axes.feature_names[index] for index in indices)
    dims, coords = None, {}
    if axes.dims:
        sample_dims = [axes.dims[axis] for axis in axes.sample_axes]
        last = axes.dims[axes.feature_axes[0]] if len(axes.feature_axes) == 1 else "feature"
        dims = (*sample_dims, last)
        coords = {dim: axes.coords[dim] for dim in sample_dims if dim in axes.coords}
        if len(axes.feature_axes) == 1 and last in axes.coords:
            coords[last] = replace(axes.coords[last], values=axes.coords[last].values[indices])
    leading = tuple(range(len(axes.sample_axes)))
    return Axes((*axes.sample_shape, len(indices)), leading, dims, coords, names)
