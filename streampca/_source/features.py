"""The features of a source: which they are, and all their labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._axes import Auxiliary, Axes
from .align import Labelled
from .alleles import Alleles
from .part import Part

DESCRIBING = "units", "long_name", "standard_name"
_PRESSURES = "level", "plev", "pressure", "pressure_level", "isobaricInhPa"


@dataclass(frozen=True, eq=False)
class Features:
    grid: Axes
    """The axes along which the features lie, with their coordinates and the features' names."""

    stored: Axes
    """The axes of the array before any features were picked."""

    indices: np.ndarray | None
    """The index of each feature in `stored`, or −1 for padding. None if no features were picked."""

    part: Part
    """The first file or object, whose masks, weights and coordinates apply to all the parts."""

    picked_by_name: bool = False
    """Whether these are some named columns of a table, whose places in it are not remembered."""

    alleles: Alleles | None = None

    places_vary: bool = False
    """Whether the files have the features at different places. A model then keeps only names."""

    are_chosen: bool = False
    """Whether the caller said which features to keep, so that no default may leave out more."""

    matched_to: "Description | None" = None
    """The description of the model or the first file whose order these features were given.

    It is None unless they were reordered. `stored` and `indices` then refer to that model or file.
    """

    as_read: "Features | None" = None
    """Reordered features keep here their `stored` and `indices` in the file that they came from."""

    variables: "tuple[Variable, ...]" = ()
    """The arrays whose features follow one another in `stored`, if several were joined."""

    pieces: "tuple[Features, ...]" = ()
    """The features of each of those arrays, from which their labels are read."""

    @staticmethod
    def of(part: Part) -> "Features":
        return Features(part.axes.feature_grid, part.axes, None, part, alleles=part.alleles)

    @staticmethod
    def joined(pieces: Sequence["Features"], names: tuple[str, ...] | None) -> "Features":
        """Return the features of several joined sources, with `names` as their names.

        The picked indices are kept only if every source picked the same ones, or picked by name.
        """
        first = pieces[0]
        grid = replace(first.grid, feature_names=names)
        placed = [piece for piece in pieces if not piece.picked_by_name]
        if placed and all(piece._picked_as(placed[0]) for piece in placed):  # noqa: SLF001
            return replace(placed[0], grid=grid, part=first.part, alleles=first.alleles)
        stored = first.stored if first.indices is None else first.grid.stacked(0)
        stored = replace(stored, feature_names=names)
        if first.indices is None:
            return replace(first, grid=grid, stored=stored, picked_by_name=False, matched_to=None)
        return Features(
            grid, stored, None, first.part, alleles=first.alleles, are_chosen=first.are_chosen
        )

    def at(self, indices: np.ndarray) -> "Features":
        """Return some features along one axis. It keeps its labels if there was only one before."""
        stored = indices if self.indices is None else self.indices[indices]
        alleles = self.alleles and self.alleles.at(indices)
        grid, as_read = self.grid.selected(indices), self.as_read and self.as_read.at(indices)
        return replace(self, grid=grid, indices=stored, alleles=alleles, as_read=as_read)

    @property
    def in_file(self) -> "Features":
        """The features with the places at which the labels in their file describe them."""
        return self.as_read or self

    def of_dataset(self, name: str) -> "Features | None":
        """Return those of the features that come from one joined dataset, as its file has them."""
        own = self.in_file
        shares = by_variable(own.variables, own.places)
        for variable, piece, (_, within) in zip(own.variables, own.pieces, shares, strict=False):
            if variable.name == name:
                return piece.at(within)
        return None

    def values_of(self, labels: Labelled, name: str, broadcast: bool) -> np.ndarray | None:
        """Return each feature's value of labels that describe all the stored features.

        Return None if their shape does not fit. `name` is what a message calls the labels.
        """
        flat = labels.on(self.stored.feature_grid, name, "the data", broadcast)
        return None if flat is None else flat[self.places]

    def padded(self, names: tuple[str, ...]) -> "Features":
        """Return the features with more at the end, which have these names and are not stored."""
        indices = np.append(self.places, np.full(len(names), -1))
        alleles = self.alleles and self.alleles.padded(len(names))
        names = (*(self.grid.feature_names or ()), *names)
        grid = Axes(indices.shape, (), self.grid.dims and ("feature",), feature_names=names)
        return replace(self, grid=grid, indices=indices, alleles=alleles)

    @property
    def places(self) -> np.ndarray:
        """The index of each feature in `stored`. Unlike `indices`, this is never None."""
        return np.arange(self.grid.flat_shape[1]) if self.indices is None else self.indices

    def description(self, attrs: Mapping[str, Any], places: bool = True) -> "Description":
        """Return what `attrs` say of the values and, with `places`, the features' coordinates.

        Those coordinates are read from the first file.
        """
        described = {key: str(attrs[key]) for key in DESCRIBING if key in attrs}
        if not places or not self.part.axes.dims or self.variables:
            return Description(described, variables=self.variables)
        stored = self.part.stored_coordinates(self.part.axes.feature_dims)
        levels = {
            name: float(each.coordinate.values)
            for name, each in stored.items()
            if name in _PRESSURES and not each.dims and each.coordinate.values.dtype.kind in "iuf"
        }
        auxiliary = self.part.stored_projection() | numeric_on_axes(stored)
        return Description(described, auxiliary, levels)

    def _picked_as(self, other: "Features") -> bool:
        same_grid = self.stored.feature_shape == other.stored.feature_shape
        return self.indices is not None and same_grid and np.array_equal(self.places, other.places)


@dataclass(frozen=True)
class Description:
    """What labelled data says of its values and its grid, beyond the labels of its axes."""

    attrs: Mapping[str, str] = field(default_factory=dict)
    """The units and names of the quantity."""

    auxiliary: Mapping[str, Auxiliary] = field(default_factory=dict)
    """The auxiliary coordinates by name.

    One that has no dimensions describes the map projection in its attributes.
    """

    levels: Mapping[str, float] = field(default_factory=dict)
    """The pressure level of a field that was taken from one, by the coordinate's name."""

    variables: "tuple[Variable, ...]" = ()
    """The description of each array, if several were joined along their features."""

    def __bool__(self) -> bool:
        return bool(self.attrs or self.auxiliary or self.levels or self.variables)

    def on(self, axes: Axes) -> dict[str, Auxiliary]:
        """Return the coordinates that fit an array with these axes."""
        lengths = dict(zip(axes.dims or (), axes.shape, strict=False))
        return {
            name: each
            for name, each in self.auxiliary.items()
            if tuple(map(lengths.get, each.dims)) == each.coordinate.values.shape
        }


@dataclass(frozen=True, eq=False)
class Variable:
    """One of several arrays whose features were joined."""

    name: str
    stored: Axes
    """The axes of the array. Its sample axes are empty and unlabelled."""
    indices: np.ndarray | None
    """The index in `stored` of each feature that was joined, or None if all were."""
    feature_names: tuple[str, ...] | None
    description: Description
    is_dataset: bool = True
    """Whether `dataset` can name it. Otherwise it is a file that holds some named features."""

    @property
    def width(self) -> int:
        return self.stored.flat_shape[1] if self.indices is None else len(self.indices)


def owners(variables: Sequence[Variable], indices: np.ndarray | None) -> np.ndarray:
    """Return the number of the variable that each feature comes from, after picking `indices`."""
    every = np.repeat(np.arange(len(variables)), [each.width for each in variables])
    return every if indices is None else every[indices]


def by_variable(
    variables: Sequence[Variable], places: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Divide some joined features, given by their stored indices, among the variables in turn.

    For each variable, yield the positions in `places` of its features, and their indices in it.
    """
    start = 0
    for variable in variables:
        positions = np.flatnonzero((start <= places) & (places < start + variable.width))
        yield positions, places[positions] - start
        start += variable.width


def numeric_on_axes(coordinates: Mapping[str, Auxiliary]) -> dict[str, Auxiliary]:
    """Return the coordinates that hold numbers and are more than a single value."""
    return {
        name: each
        for name, each in coordinates.items()
        if each.dims and each.coordinate.values.dtype.kind in "biuf"
    }
