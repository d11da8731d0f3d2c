"""Picking features by the option `columns`, and samples by the option `rows`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from .._axes import Auxiliary, Axes, Coordinate
from .._errors import Doubt, InputError, heed
from .align import Labelled
from .features import Features, by_variable
from .identity import check_places
from .label_values import is_dates
from .part import NoSuchLabel
from .picking import TWICE, Picking
from .reading import Columns
from .samples import Samples
from .selection_text import has_names, is_position, label_in, leaves_choice_open, name_files, terms
from .source import Source
from .times import Times, is_time
from .unwritten import with_unwritten_doubt


def pick_columns(source: Source, columns: Columns | None) -> Source:
    if columns is None:
        return source
    if isinstance(columns, Labelled) and columns.auxiliary:
        own = source.identity()
        check_places(columns, own.stored, own.description, "The mask of `columns=`")
    return source.with_columns(picked(source.features, columns, source.strict))


def pick_rows(source: Source, rows: Columns | None) -> Source:
    """Pick some samples, and doubt the result if any of them were never written."""
    own, samples = source, source.samples
    if rows is not None:
        picking = _OfSamples(samples.grid, source.strict, samples, has_names(rows))
        own = with_name_files(source.with_rows(picking.of(rows)), rows)
    return replace(own, warnings=with_unwritten_doubt(own.warnings, own.samples, samples))


def as_asked(source: Source, columns: Columns | None) -> Source:
    """Return a source whose features are picked, with a record of how `columns` picked them."""
    if not leaves_choice_open(columns):
        source = replace(source, features=replace(source.features, are_chosen=True))
    return with_name_files(source, columns)


def with_name_files(source: Source, wanted: Columns | None) -> Source:
    """Return the source with a record of the files of names that a selection has read."""
    files = *source.samples.name_files, *map(str, name_files(wanted).values())
    return replace(source, samples=replace(source.samples, name_files=files)) if files else source


def picked(features: Features, columns: Columns, strict: bool = True) -> np.ndarray:
    """Return the indices of the features that `columns` picks."""
    if isinstance(columns, str):  # labels are read from the file
        features = features.in_file
    if features.pieces and features.variables[0].is_dataset:
        return _OfVariables(features.grid, strict, features, tuple(terms(columns))).of(columns)
    return _OfFeatures(features.grid, strict, features).of(columns)


def resolve_columns(
    columns: Columns, count: int, names: Sequence[str] | None, strict: bool = True
) -> np.ndarray:
    """Return the indices that `columns` picks among features that have no labels but names."""
    grid = Axes((count,), (), feature_names=tuple(names) if names else None)
    return Picking(grid, strict).of(columns)


@dataclass(frozen=True, eq=False)
class _OfSamples(Picking):
    """Picks among samples, which may be millions. Their names are listed only if one is used."""

    option: ClassVar[str] = "rows"
    thing: ClassVar[str] = "sample"

    samples: Samples
    by_name: bool
    """Whether the selection has any names. If it has only numbers, these are positions."""

    def names(self) -> Sequence[str] | None:
        if len(self.grid.shape) > 1:
            return None
        if self._stored_names is not None:
            return self._stored_names.tolist()
        numbers = (each.values for each in self.grid.coords.values() if not is_time(each))
        return next((list(map(str, each.tolist())) for each in numbers), None)

    def has_name(self, text: str) -> bool:
        is_unlike_a_timestamp = "=" in text or (is_dates(text) and " " not in text)
        if is_unlike_a_timestamp and all(part.is_named_by_dates() for part in self.samples.parts):
            return False
        return self._stored_names is not None and bool((self._stored_names == text).any())

    def labels(self, name: str) -> Coordinate | Times:
        return self.samples.labels(name)

    def _from_text(self, text: str) -> np.ndarray:
        if has_names(text):
            return super()._from_text(text)
        return replace(self, by_name=False)._item(text)  # noqa: SLF001

    def _is_name(self, item: str) -> bool:
        return self.by_name and item in self._positions

    @cached_property
    def _stored_names(self) -> np.ndarray | None:
        return self.samples.names() if len(self.grid.shape) == 1 else None


@dataclass(frozen=True, eq=False)
class _OfFeatures(Picking):
    features: Features

    def labels(self, name: str) -> Coordinate | Times:
        found = self._coordinate(name) or self._stored(name)
        times = Times.of(found)
        return found if times is None else times

    def has_label(self, name: str) -> bool:
        with suppress(InputError):
            return not is_position(name) and bool(self._values(name))
        return False

    def _coordinate(self, name: str) -> Coordinate | None:
        features = self.features
        if name in self.grid.coords:
            return Auxiliary((name,), self.grid.coords[name]).at(self.grid, np.arange(self._count))
        stored = features.stored.feature_grid
        if name in stored.coords:
            return Auxiliary((name,), stored.coords[name]).at(stored, features.places)
        return None

    def _stored(self, name: str) -> Coordinate:
        """Return a label that lies beside the values in the first file."""
        features, part = self.features, self.features.part
        if part.is_table:
            raise NoSuchLabel(f"The features of {part.name} have no labels besides their names.")
        with part.suggesting_labels(name, of_samples=False):
            found = replace(part.stored_feature_labels(name), strict=self.strict)
        names, dims = part.axes.feature_names, found.grid.dims or ()
        if names and found.values.shape == (len(names),) and not found.grid.coords:
            found = replace(found, grid=replace(found.grid, feature_names=names))
        # The label may be for the features as they were before any were picked, or as they are.
        if not {*dims} & {*part.axes.sample_dims}:
            values = features.values_of(found, f'"{name}"', bool(dims))
            if values is None:
                values = found.on(self.grid, f'"{name}"', "the data", bool(dims))
            if values is not None:
                return Coordinate(values, found.attrs)
        along = f" along {', '.join(dims)}" if dims else ""
        raise (NoSuchLabel if is_position(name) else InputError)(
            f'"{name}" of {part.name} has the shape {found.values.shape}{along}, and so does not '
            f"label the features, which have {self.grid.shape}."
        )


@dataclass(frozen=True, eq=False)
class _OfVariables(_OfFeatures):
    """Picks among joined datasets. A condition or a mask applies to each on its own grid.

    As in xarray, a dataset is kept whole if it lacks the coordinate of a condition.
    """

    terms: tuple[str, ...]  # all the conditions of the selection

    def _from_text(self, text: str) -> np.ndarray:
        name = label_in(text)
        having = [each.has_label(name) for each in self._each.values()]
        if "&" in text or self.has_name(text) or not any(having):
            return super()._from_text(text)
        masks = []
        for (variable, each), has_label in zip(self._each.items(), having, strict=True):
            if has_label or ("=" not in text and each.grid.coords and len(each.grid.shape) > 1):
                masks.append(self._mask(variable, text))
            else:
                heed([*self._doubts(variable, name)], self.strict)
                masks.append(np.ones(each.grid.flat_shape[1], bool))
        return np.flatnonzero(np.concatenate(masks)[self.features.places])

    def _flat(self, mask: Labelled) -> np.ndarray:
        if mask.values.shape == self.grid.shape and mask.grid.dims in (None, self.grid.dims):
            return mask.values
        return np.concatenate([self._mask(it, mask) for it in self._each])[self.features.places]

    def _mask(self, variable: str, wanted: Columns) -> np.ndarray:
        own = self._each[variable]
        mask = np.zeros(own.grid.flat_shape[1], bool)
        try:
            mask[own.of(wanted)] = True
        except InputError as error:
            raise InputError(f"For the variable {variable!r}: {error}") from None
        return mask

    def _doubts(self, variable: str, name: str) -> Iterator[Doubt]:
        """Yield a doubt if a variable spells a coordinate otherwise, as "latitude" for "lat"."""
        for dim in self._each[variable].grid.coords:
            if dim[:3].lower() == name[:3].lower() and dim not in map(label_in, self.terms):
                yield Doubt(
                    f"`columns=` picks by {name!r}, but the variable {variable!r} has {dim!r}, and "
                    f'would be kept whole. Add a condition for it, as in "{name}=… & {dim}=…".'
                )

    @cached_property
    def _positions(self) -> dict[str, int]:
        """Find each feature as "X/CD4", and as "CD4" too unless another dataset has that name."""
        positions: dict[str, int] = {}
        shares = by_variable(self.features.variables, self.features.places)
        for (variable, each), (places, within) in zip(self._each.items(), shares, strict=True):
            if names := each.grid.feature_names:
                spellings = [(f"{variable}/{names[at]}", names[at]) for at in within.tolist()]
            else:  # a series of single values goes by its own name, and the points of a map by none
                spellings = [] if each.grid.shape else [(variable, "")]
            for position, both in zip(
                places.tolist() if spellings else (), spellings, strict=False
            ):
                for name in filter(None, both):
                    positions[name] = TWICE if name in positions else position
        return positions

    @cached_property
    def _each(self) -> dict[str, _OfFeatures]:
        pairs = zip(self.features.variables, self.features.pieces, strict=True)
        return {it.name: _OfFeatures(piece.grid, self.strict, piece) for it, piece in pairs}
