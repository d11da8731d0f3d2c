"""The samples of a source: which they are, and all their labels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeAlias, TypeVar

import numpy as np

from .._axes import TEXT, Auxiliary, Axes, Coordinate, is_text
from .._errors import InputError
from .._protocols import Matrix
from .align import as_text
from .dates import read_dates
from .file_labels import file_labels
from .part import Part
from .times import Times, calendar_of, in_common_units
from .views.joined import stacked
from .views.rows import rows_at

Index: TypeAlias = range | np.ndarray
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Samples:
    """Some of the samples of one or more parts.

    A label is read from every part and joined, and these samples' entries are then taken from it.
    """

    grid: Axes
    """The axes along which the samples lie, with their coordinates."""

    parts: tuple[Part, ...]

    index: Index
    """The index of each sample among the samples of all the parts.

    A range is kept as a range, so that its memory does not grow with the samples.
    """

    picked_from: "tuple[Samples, Index] | None" = None
    """The samples from which these were last picked, and the indices that picked them."""

    name_files: tuple[str, ...] = ()
    """The files of names that picked these samples or their features. No output replaces them."""

    beside: "tuple[Samples, ...]" = ()
    """The same samples in each other array whose features were joined to those of `parts`."""

    @staticmethod
    def of(part: Part) -> "Samples":
        return Samples(part.axes.sample_grid, (part,), range(part.count))

    @staticmethod
    def joined(pieces: Sequence["Samples"]) -> "Samples":
        """Return the samples of each piece in turn, joined along the first axis."""
        files = tuple(dict.fromkeys(file for piece in pieces for file in piece.name_files))
        pieces = [piece for piece in pieces if len(piece)] or pieces[:1]
        first, indexes, start = pieces[0].grid, [], 0
        for piece in pieces:
            indexes.append(_taken(range(start, start + piece.stored_count), piece.index))
            start += piece.stored_count
        coords = dict(first.coords)
        if first.dims and coords.pop(dim := first.dims[0], None):
            own = [found for piece in pieces if (found := piece.grid.coords.get(dim))]
            if len(own) == len(pieces) and (whole := joined_coordinate(own)):
                coords[dim] = whole
        shape = sum(piece.grid.shape[0] for piece in pieces), *first.shape[1:]
        parts = _told_apart([part for piece in pieces for part in piece.parts])
        is_whole = all(piece.is_whole for piece in pieces)
        index = range(start) if is_whole else np.concatenate(list(map(_array, indexes)))
        return Samples(replace(first, shape=shape, coords=coords), parts, index, name_files=files)

    def at(self, indices: np.ndarray) -> "Samples":
        """Return some samples along one axis. It keeps its labels if there was only one before."""
        grid = Axes((len(indices),), (), self.grid.dims and ("sample",))
        if len(self.grid.shape) == 1:
            coords = {dim: labels[indices] for dim, labels in self.grid.coords.items()}
            grid = replace(self.grid, shape=grid.shape, coords=coords)
        return self._picked(grid, indices)

    def slab(self, along: slice) -> "Samples":
        """Return the samples in a range of the first axis, with all their axes."""
        inner, coords = prod(self.grid.shape[1:]), dict(self.grid.coords)
        if self.grid.dims and (dim := self.grid.dims[0]) in coords:
            coords[dim] = coords[dim][along]
        shape = along.stop - along.start, *self.grid.shape[1:]
        grid = replace(self.grid, shape=shape, coords=coords)
        indices = range(along.start * inner, along.stop * inner)
        return self._picked(grid, indices)

    def _picked(self, grid: Axes, indices: Index) -> "Samples":
        index = _taken(self.index, indices)
        flat = Axes((len(index),), ())
        beside = tuple(Samples(flat, it.parts, _taken(it.index, indices)) for it in self.beside)
        return replace(self, grid=grid, index=index, picked_from=(self, indices), beside=beside)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def stored_count(self) -> int:
        """The count of samples in all the parts."""
        return sum(part.count for part in self.parts)

    @property
    def is_whole(self) -> bool:
        """Whether these are all the samples of the parts, in their stored order."""
        return isinstance(self.index, range) and len(self.index) == self.stored_count

    def picks(self) -> "Iterator[tuple[Samples, np.ndarray]]":
        """Yield these samples, then those from which they were picked, and so on back to the data.

        Each comes with the index that each of these samples has among them.
        """
        samples, places = self, _array(range(len(self)))
        yield samples, places
        while samples.picked_from:
            samples, index = samples.picked_from
            places = _array(_taken(index, places))
            yield samples, places

    def before_picking(self, count: int) -> "tuple[Samples, np.ndarray] | None":
        """Return the first of `picks` that has `count` samples, or None."""
        return next((found for found in self.picks() if len(found[0]) == count), None)

    def among(self, count: int) -> np.ndarray | None:
        """Return only the indices that `before_picking` finds."""
        found = self.before_picking(count)
        return found[1] if found else None

    def names(self) -> np.ndarray | None:
        """Return each sample's name as text, or None unless all the samples have names."""
        pieces = self._from_each(lambda part: part.names())
        return None if pieces is None else self._own(_concatenated(pieces))

    def column(self, name: str) -> np.ndarray:
        """Return a number or a text for each sample, from a coordinate, a dataset or a column."""
        return self._own(_concatenated([part.column(name).values for part in self.parts]))

    def labels(self, name: str) -> Coordinate | Times:
        """Return a column to pick samples by, as times if any part has it as times."""
        pieces = [part.labels(name) for part in self.parts]
        plain = [piece for piece in pieces if isinstance(piece, Coordinate)]
        if len(plain) == len(pieces):
            return Coordinate(self._own(_concatenated([it.values for it in plain])), plain[0].attrs)
        dated = zip(pieces, self.parts, strict=True)
        times = [_as_times(piece, f'"{name}" of {part.name}') for piece, part in dated]
        return self._own(Times.joined(times) if times[1:] else times[0])

    def column_matrix(self, name: str) -> Matrix:
        """Return a column of numbers as an n × 1 matrix, which is read block by block."""
        whole = stacked([part.column_matrix(name) for part in self.parts])
        return whole if self.is_whole else rows_at(whole, _array(self.index))

    def times(self) -> Times | None:
        """Return each sample's time, or None unless all the samples have times."""
        pieces = self._from_each(lambda part: part.times())
        return None if pieces is None else self._own(Times.joined(pieces))

    def pandas_index(self) -> Any:
        """Return the samples' pandas index, or None unless every part has one."""
        pieces = self._from_each(lambda part: part.stored_index())
        if pieces is None:
            return None
        first, *others = pieces
        if others and all(np.array_equal(each, range(len(each))) for each in pieces):
            import pandas

            return self._own(pandas.RangeIndex(self.stored_count))  # each part had only row numbers
        return self._own(first.append(others) if others else first)

    def coordinates(self) -> dict[str, Auxiliary]:
        """Return the auxiliary coordinates that lie on the samples or are single values."""
        if not self.grid.dims:
            return {}
        stored = [part.stored_coordinates(part.axes.sample_dims) for part in self.parts]
        shared = [name for name in stored[0] if all(name in each for each in stored)]
        found = {name: self._coordinate([each[name] for each in stored]) for name in shared}
        return {name: each for name, each in found.items() if each}

    def _coordinate(self, pieces: list[Auxiliary]) -> Auxiliary | None:
        """Join the parts' pieces of one coordinate, or return None if they do not go together."""
        first, grids = pieces[0], [part.axes.sample_grid for part in self.parts]
        if not first.dims:
            return first if all(_agree(first, piece) for piece in pieces) else None
        flat = joined_coordinate(
            [
                piece.at(grid, np.arange(prod(grid.shape)))
                for piece, grid in zip(pieces, grids, strict=True)
            ]
        )
        if not flat or any(piece.dims != first.dims for piece in pieces):
            return None
        values, dims = self._own(flat.values).reshape(self.grid.shape), self.grid.dims or ()
        # The coordinate keeps its own dimensions if it is still constant along the others.
        line = values[tuple(slice(None) if dim in first.dims else slice(1) for dim in dims)]
        if set(first.dims) <= set(dims) and _equal(np.broadcast_to(line, values.shape), values):
            order = [dims.index(dim) for dim in (*first.dims, *(set(dims) - set(first.dims)))]
            values = line.transpose(order).reshape(
                [values.shape[at] for at in order[: len(first.dims)]]
            )
            dims = first.dims
        return Auxiliary(dims, Coordinate(values, flat.attrs))

    def _from_each(self, read: Callable[[Part], T | None]) -> list[T] | None:
        pieces = []
        for part in self.parts:
            if (piece := read(part)) is None:
                return None
            pieces.append(piece)
        return pieces

    def _own(self, whole: Any) -> Any:
        """Return these samples' entries, given an entry for each sample of all the parts."""
        index = self.index
        return whole[slice(index.start, index.stop) if isinstance(index, range) else index]


def joined_coordinate(pieces: Sequence[Coordinate]) -> Coordinate | None:
    """Join coordinates end to end, or return None if they cannot be put in the same units."""
    pieces = in_common_units(pieces)
    kinds = {(is_text(p.values), p.attrs.get("units"), calendar_of(p)) for p in pieces}
    if len(kinds) != 1:
        return None
    return Coordinate(np.concatenate([piece.values for piece in pieces]), pieces[0].attrs)


def _told_apart(parts: list[Part]) -> tuple[Part, ...]:
    """Return the parts, with folders in the label `file` of those whose files share a name."""
    labels = file_labels(part.place for part in parts if part.place)
    return tuple(
        replace(part, file_label=label)
        if "/" in (label := labels.get(part.place or "", ""))
        else part
        for part in parts
    )


def _as_times(labels: Coordinate | Times, name: str) -> Times:
    if isinstance(labels, Times):
        return labels
    if not is_text(labels.values) or (times := read_dates(labels.values, name)) is None:
        raise InputError(f"{name} does not hold dates, as it does in the other data.")
    return times


def _concatenated(pieces: list[np.ndarray]) -> np.ndarray:
    """Join labels. If one part has text where another has numbers, the numbers become text."""
    if len(pieces) == 1:
        return pieces[0]
    if any(map(is_text, pieces)):
        pieces = [it.astype(TEXT) if is_text(it) else as_text(it) for it in pieces]
    return np.concatenate(pieces)


def _agree(one: Auxiliary, other: Auxiliary) -> bool:
    ours, theirs = one.coordinate, other.coordinate
    return ours.attrs.get("units") == theirs.attrs.get("units") and _equal(
        ours.values, theirs.values
    )


def _equal(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


def _taken(index: Index, places: Index) -> Index:
    """Return `index[places]`, where either may be a range with a step of 1."""
    if isinstance(places, range):
        return index[places.start : places.stop]
    if isinstance(index, range):
        return places + index.start if index.start else places
    return index[places]


def _array(index: Index) -> np.ndarray:
    return np.arange(index.start, index.stop) if isinstance(index, range) else index
