"""Several matrices, one after another, and what they must agree on."""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from ..._axes import Axes, Coordinate
from ..._errors import InputError
from ..._protocols import FEATURES, SAMPLES, Block, Matrix
from ..._workspace import Workspace
from ..align import match, must_agree
from ..times import calendar_of, in_common_units
from .columns import sparse_size
from .reshaped import arranged


class Joined(Matrix):
    """The samples of each part in turn. It is sparse if they all are."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts, self.depth = tuple(parts), 1 + max(part.depth for part in parts)
        self.axes = _joined_axes(parts)
        self.starts = [0, *accumulate(part.shape[SAMPLES] for part in parts)]
        filled = [part for part in parts if part.shape[SAMPLES]] or parts
        self.name = f"{parts[0].name} and {len(parts) - 1:,} more"
        self.dtype = np.result_type(*{part.dtype for part in filled})
        self.chunks = max(part.chunks[0] for part in filled), max(part.chunks[1] for part in filled)
        self.compressed = any(part.compressed for part in parts)
        self.gathers = all(part.gathers for part in filled)
        self.decoding = max(part.decoding for part in filled)
        counts = [part.nonzeros for part in filled if part.nonzeros is not None]
        self.nonzeros = sum(counts) if len(counts) == len(filled) else None
        self.footer = max(part.footer for part in parts)
        self.resident = sum(part.resident - part.footer for part in parts) + self.footer
        self.portable = all(part.portable for part in parts)
        self.guessed = any(part.guessed for part in parts)
        self.places = tuple(place for part in parts for place in part.places)
        self.attrs = {
            key: value
            for key, value in parts[0].attrs.items()
            if all(repr(part.attrs.get(key)) == repr(value) for part in parts)
        }
        self.warnings = _joined_warnings(parts, self.name)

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
        """A block ends within its first part or at the end of a part, so it may hold many files."""
        if axis == FEATURES:
            return super().block_end(axis, start, length)
        at = bisect_right(self.starts, start) - 1
        end = self.starts[at] + self.parts[at].block_end(axis, start - self.starts[at], length)
        if end < self.starts[at + 1] or self.nonzeros is not None:
            return end
        return self.starts[bisect_right(self.starts, start + length) - 1]

    def footprint(self, axis: int, length: int) -> int:
        # Parts that are stored alike use the same buffers in turn; the others each keep their own.
        buffers: dict[tuple[int, bool, bool], int] = defaultdict(int)
        for part in self.parts:
            storage = part.depth, part.compressed, part.nonzeros is None
            buffers[storage] = max(buffers[storage], part.footprint(axis, length))
        if self.nonzeros is not None:  # the pieces in the common type, and their join
            return sum(buffers.values()) + 2 * sparse_size(self, axis, length)
        block = super().footprint(axis, min(length, self.shape[axis]))
        densified = block if any(part.nonzeros is not None for part in self.parts) else 0
        return sum(buffers.values()) + densified + block + self.footer  # of the worker's own file

    def stamp(self) -> str:
        return hashlib.sha256("\n".join(part.stamp() for part in self.parts).encode()).hexdigest()

    def locate(self, sample: int) -> tuple[str, int]:
        at = bisect_right(self.starts, sample) - 1
        return self.parts[at].locate(sample - self.starts[at])

    def most_values(self, axis: int, length: int) -> int:
        counts = [part.most_values(axis, length) for part in self.parts]
        return max(counts) if axis == SAMPLES else sum(counts)

    def labels(self, name: str) -> np.ndarray:
        return np.concatenate([part.labels(name) for part in self.parts])

    def times(self) -> Coordinate | None:
        pieces = [part.times() for part in self.parts if part.shape[SAMPLES]]
        return joined_coordinate([piece for piece in pieces if piece]) if all(pieces) else None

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


def join(parts: list[Matrix]) -> Matrix:
    """Each part's features are first put in the order of the first one's."""
    if len(parts) == 1:
        return parts[0]
    filled = [part for part in parts if part.shape[SAMPLES]] or parts
    first = next((part for part in filled if part.axes.feature_names), filled[0])
    return Joined([_like(first, part) if part.shape[SAMPLES] else part for part in parts])


def _like(first: Matrix, part: Matrix) -> Matrix:
    ours, theirs = first.axes, part.axes
    found = match(ours.feature_grid, theirs.feature_grid)
    alike = ours.sample_shape[1:] == theirs.sample_shape[1:] and len(ours.shape) == len(
        theirs.shape
    )
    if not found or not alike:
        raise InputError(
            f"{part.name} has the shape {theirs.shape} ({part.shape[FEATURES]:,} features), but "
            f"{first.name} has {ours.shape} ({first.shape[FEATURES]:,} features). Files that are "
            "joined may differ only in their number of samples."
        )
    if (
        ours.dims
        and ours.sample_dims != theirs.sample_dims
        and {*ours.dims} == {*(theirs.dims or ())}
    ):
        raise InputError(
            f"{part.name} has samples along {theirs.sample_dims}, but {first.name} along "
            f"{ours.sample_dims}. Files that are joined need these dimensions in the same order."
        )
    for unlike in found.unlike:
        if unlike.axis is None and must_agree(ours.feature_names, theirs.feature_names):
            raise InputError(
                f"Feature {unlike.at} is {unlike.found!r} in {part.name}, but {unlike.wanted!r} in "
                f"{first.name}. Files that are joined need the same features."
            )
        numbers = not isinstance(unlike.wanted, str) and not isinstance(unlike.found, str)
        if numbers and unlike.length > 1 and unlike.axis in theirs.feature_dims:
            raise InputError(
                f"The coordinate {unlike.axis!r} of {part.name} differs from that of {first.name}. "
                "Files that are joined need the same grid."
            )
    return arranged(part, ours, found, first.name)


def _joined_axes(parts: Sequence[Matrix]) -> Axes:
    """The first sample axis grows."""
    first = next((part for part in parts if part.shape[SAMPLES]), parts[0])
    axes, axis = first.axes, first.axes.sample_axes[0]
    filled = [part for part in parts if part.shape[SAMPLES]]
    named = next((part for part in filled if part.axes.feature_names), first)
    length = sum(part.axes.sample_shape[0] for part in filled)
    coords = dict(axes.coords)
    if axes.dims and coords.pop(dim := axes.dims[axis], None):
        pieces = [piece for part in filled if (piece := part.axes.coords.get(dim))]
        if len(pieces) == len(filled) and (whole := joined_coordinate(pieces)):
            coords[dim] = whole
    shape = (*axes.shape[:axis], length, *axes.shape[axis + 1 :])
    return replace(axes, shape=shape, coords=coords, feature_names=named.axes.feature_names)


def joined_coordinate(pieces: Sequence[Coordinate]) -> Coordinate | None:
    """None unless they can be put in the same units."""
    pieces = pieces and in_common_units(pieces)
    kinds = {(p.values.dtype.kind == "U", p.attrs.get("units"), calendar_of(p)) for p in pieces}
    if len(kinds) != 1:
        return None
    return Coordinate(np.concatenate([piece.values for piece in pieces]), pieces[0].attrs)


def _joined_warnings(parts: Sequence[Matrix], name: str) -> tuple[str, ...]:
    """Warnings that differ only in the name of their file are given once."""
    alike: dict[str, list[str]] = defaultdict(list)
    for part in parts:
        for warning in part.warnings:
            alike[warning.replace(part.name, "").split(": ", 1)[-1]].append(warning)
    warnings = [
        f"{first} The same holds for {len(others):,} more of the files." if others else first
        for first, *others in map(dict.fromkeys, alike.values())
    ]
    more = f"There are {len(warnings) - 5:,} more such warnings about {name}."
    return (*warnings[:5], more) if warnings[6:] else tuple(warnings)
