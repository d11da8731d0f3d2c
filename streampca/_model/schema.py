"""How the fitted data was read, so that new data is read alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._axes import Axes
from .._errors import Doubt, InputError
from .._protocols import FEATURES
from .._source.align import Match, line_up
from .._source.alleles import Alleles
from .._source.features import Description, Variable, by_variable
from .._source.gather import gathered
from .._source.identity import Identity
from .._source.open import open_unchecked
from .._source.pick import pick_rows
from .._source.reading import AS_STORED, Conversion, Fitted, Reading
from .._source.source import Source
from .._source.variables import held_by, joined_variables
from .._step import Step, without_samples
from .._steps.regress import with_known_files


class Piece(NamedTuple):
    """One of several joined datasets, as a model has it."""

    schema: "Schema"
    places: np.ndarray  # the index of each of its features among all the joined features


@dataclass(frozen=True, eq=False)
class Schema:
    """The features of the fitted data, the options with which it was read, and the steps."""

    stored: Axes
    """The axes of the array before `columns` applies. Its sample axes are empty and unlabelled."""
    columns: np.ndarray | None
    feature_names: tuple[str, ...] | None
    steps: tuple[Step, ...] = ()
    """The steps of the fit, with what they have learnt."""
    dataset: str | None = None
    description: Description = Description()  # noqa: RUF009 (it is frozen)
    conversion: Conversion = AS_STORED
    """What `image_size` and `gray` did to each image."""
    fill_value: float | None = None
    reads_as_format_2: bool = False
    """Whether the fit was made by a release that stored format 1 or 2."""
    alleles: Alleles | None = None
    """The alleles that the features count, if the data was genotypes."""
    text_options: Mapping[str, Any] = field(default_factory=dict)
    filled: float = 0.0
    """The share of the values that the fit filled with means."""
    fitted_dataset: str = ""
    """The name of the array that the fit read from its first file, even if it was not asked for."""
    asked_to_fill: bool = False
    """Whether this very call asked for gaps to be filled, and so may lack named features."""
    owner: str = "the model"
    """What messages call the holder of the features."""

    @staticmethod
    def of(source: Source) -> "Schema":
        features, part = source.features, source.features.part
        stored, columns = features.stored, features.indices
        if features.places_vary:
            stored, columns = source.axes, None
        return Schema(
            replace(stored.without_samples, feature_names=None),
            columns,
            source.feature_names,
            # A variable of a NetCDF file is remembered, since later files may have others too.
            dataset=part.dataset or (part.axes.dims and part.place and part.variable) or None,
            description=features.description(source.attrs),
            conversion=features.part.conversion,
            fill_value=source.fill_value,
            alleles=features.alleles and replace(features.alleles, autosomal=None),
            text_options=features.part.text_options,
            fitted_dataset=next((name for _, name in source.matrix.places), "").strip("/"),
        )

    @staticmethod
    def of_variable(variable: Variable) -> "Schema":
        stored, names = variable.stored, variable.feature_names
        return Schema(stored, variable.indices, names, description=variable.description)

    @property
    def axes(self) -> Axes:
        """The axes of the data after `columns` has picked its features."""
        axes = self.stored if self.columns is None else self.stored.selected(self.columns)
        return replace(axes, feature_names=self.feature_names)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.stored.feature_shape if self.columns is None else self.columns.shape

    @property
    def width(self) -> int:
        return self.stored.flat_shape[1] if self.columns is None else len(self.columns)

    @cached_property
    def final(self) -> "Schema":
        """The schema of the features after the steps, which are the model's own features."""
        schema = replace(self, steps=())
        for step in self.steps:
            if (kept := step.kept) is not None:
                schema = schema.with_columns(kept)
            elif step.new_width and step.new_width != schema.width:
                schema = Schema(Axes((0, step.new_width)), None, None)
        return schema

    def attrs_after(self, steps: tuple[Step, ...]) -> dict[str, str]:
        """Return the attributes of the values that are still true after these steps."""
        attrs = self.description.attrs
        if not steps:
            return dict(attrs)
        has_units = "units" in attrs and all(step.keeps_units for step in steps)
        return {"units": attrs["units"]} if has_units else {}

    def without_samples(self) -> "Schema":
        return replace(self, steps=tuple(map(without_samples, self.steps))) if self.steps else self

    @cached_property
    def identity(self) -> Identity:
        grid, stored = self.axes.feature_grid, self.stored.feature_grid
        return Identity(grid, stored, self.columns, self.description, self.alleles)

    @cached_property
    def variables(self) -> "dict[str, Piece]":
        """The features that come from each of several joined datasets, by the dataset's name."""
        if not self._datasets:
            return {}
        shares, pieces = by_variable(self.description.variables, self.identity.places), {}
        for (name, own), (places, within) in zip(self._datasets.items(), shares, strict=True):
            if places.size:
                is_whole = np.array_equal(within, np.arange(own.width))
                pieces[name] = Piece(own if is_whole else own.with_columns(within), places)
        return pieces

    @cached_property
    def _datasets(self) -> "dict[str, Schema]":
        """The schema with which each joined dataset is read, before `columns` picks from all."""
        return {
            each.name: replace(Schema.of_variable(each), fill_value=self.fill_value)
            for each in self.description.variables
            if each.is_dataset
        }

    def with_columns(self, kept: np.ndarray) -> "Schema":
        columns = kept if self.columns is None else self.columns[kept]
        names = self.feature_names and tuple(self.feature_names[at] for at in kept)
        alleles = self.alleles and self.alleles.at(kept)
        return replace(self, columns=columns, feature_names=names, alleles=alleles)

    def open(self, data: Any, reading: Reading) -> Source:
        """Open data as the fitted data was opened, with the same features in the same order."""
        return self.aligned(self.read(data, reading))[0]

    def read(self, data: Any, reading: Reading) -> Source:
        """Open data with the fit's dataset, sample axes and conversion, unless others are given."""
        if self.reads_as_format_2 and isinstance(data, Source) and data.opened_from:
            data = self.read(*data.opened_from)  # `open` read the files as later formats do
        if self._datasets and (joined := self._read_datasets(data, reading)) is not None:
            return with_known_files(joined, self.steps).checked()
        count, rows = self.stored.flat_shape[FEATURES], reading.rows
        fitted = Fitted(
            self.feature_names,
            self.columns,
            count,
            self.dataset,
            self.stored.dims,
            self.conversion,
            self.fill_value,
            self.reads_as_format_2,
            self.stored.feature_dims,
            self.text_options,
        )
        reading = replace(reading, fitted=fitted, rows=None)
        source = open_unchecked(data, reading)
        if reading.sample_axes is None and reading.columns is None:
            axes = self._sample_axes_in(source)
            if axes != source.sample_axes and not (axes and isinstance(data, Source)):
                # Nested lists of numbers are one sample, not a sample in each row.
                is_one = isinstance(data, list | tuple) and len(source.samples.parts) == 1
                data = source if is_one and not axes and not source.matrix.places else data
                source = open_unchecked(data, replace(reading, sample_axes=axes))
        return pick_rows(with_known_files(source, self.steps), rows).checked()

    def _read_datasets(self, data: Any, reading: Reading) -> Source | None:
        """Open and join the fit's datasets. Return None if the data has none, as a flat array."""
        found, names = gathered(data, reading), list(self._datasets)
        if reading.dataset or not (reading.datasets or held_by(found.items[0], names)):
            return None
        stored = dict(zip(names, self._stored_names(reading.datasets or names), strict=True))
        if reading.columns is not None:  # the caller picks again, from the whole of each dataset
            openers = {stored[name]: whole.open for name, whole in self._datasets.items()}
            return joined_variables(found, reading, openers, names)
        pieces = self.variables
        # A dataset that the model does not use may be absent. If it is given, it is joined as it
        # was for the fit, since it may set the order of the samples.
        unused = [stored[name] for name in names if name not in pieces]
        given = {name for item in found.items if unused for name in held_by(item, unused)}
        schemas = {
            name: pieces[name].schema if name in pieces else whole
            for name, whole in self._datasets.items()
            if name in pieces or stored[name] in given
        }
        openers = {
            stored[name]: replace(it, asked_to_fill=self.asked_to_fill, owner=self.owner).open
            for name, it in schemas.items()
        }
        joined = joined_variables(found, reading, openers, list(schemas))
        order, start = np.empty(self.width, np.intp), 0
        for name, own in schemas.items():
            if name in pieces:
                order[pieces[name].places] = start + np.arange(own.width)
            start += own.width
        return joined.arranged(self.identity, Match(order), joined.name, self.owner)

    def _stored_names(self, asked: Sequence[str]) -> list[str]:
        """Return the data's name for each of the fit's datasets. New names take the places left."""
        names = list(self._datasets)
        if len(asked) != len(names):
            raise InputError(
                f"`dataset=` names {len(asked)} arrays, but {self.owner} has {len(names)}: "
                f"{', '.join(names)}."
            )
        others = (name for name in asked if name not in names)
        return [name if name in asked else next(others) for name in names]

    def aligned(self, source: Source) -> tuple[Source, Match]:
        """Return a source with the model's features in the model's order.

        Also return what was done to the features once the model's own had been picked.
        """
        count, names = self.stored.flat_shape[FEATURES], source.feature_names
        is_whole = source.features.indices is None and source.n_features == count
        if self.feature_names and names and names != self.feature_names:
            source = self._by_name(source, names)
        elif self.columns is not None and is_whole and not (self.feature_names and names):
            own = replace(source.identity(places=False), stored=source.features.grid)
            whole = self.identity.match_stored(own)
            order = self._fitting(whole, source, self.stored).order
            source = source.with_columns(self.columns if order is None else order[self.columns])
        if source.n_features != self.width:
            full = "" if self.columns is None else f", chosen from {count}"
            raise InputError(
                f"{source.name} has {source.n_features} features, but {self.owner} has "
                f"{self.width}{full}. {self._remedy(source)}."
            )
        found = self._fitting(source.match_to(self.identity), source, self.axes)
        return source.arranged(self.identity, found, source.name, self.owner).checked(), found

    def _remedy(self, source: Source) -> str:
        """Return the advice for data that has another number of features."""
        shape = self.stored.feature_shape
        if not source.features.part.is_images:
            return "Check `dataset=`, or for one sample its length"
        if len(shape) < 2 or shape[2:] not in ((), source.feature_shape[2:]):
            return "Give images like those of the fit, or make them so with `image_size=`"
        gray = " and `gray=True`" if len(source.feature_shape) > len(shape) else ""
        return f"For images like those of the fit, use `image_size={shape[:2]}`{gray}"

    @staticmethod
    def _fitting(found: Match | None, source: Source, like: Axes) -> Match:
        if not found:
            raise InputError(
                f"{source.name} has samples of shape {source.feature_shape}, but the model's "
                f"have {like.feature_shape}. Put their axes in the model's order."
            )
        return found

    def _sample_axes_in(self, source: Source) -> tuple[int, ...]:
        """Return the sample axes of new data, or `()` if each file or item is one sample."""
        stored, axes, item = self.stored, source.axes, source.features.part.axes
        if stored.dims and axes.dims and (features := set(stored.feature_dims)) <= set(axes.dims):
            return tuple(axis for axis, name in enumerate(axes.dims) if name not in features)
        widths = self.width, stored.flat_shape[FEATURES]
        named = self.feature_names and axes.feature_names
        one = item.shape in (stored.feature_shape, *((width,) for width in widths))
        if one and not named and axes.flat_shape[FEATURES] not in widths:
            return ()
        same = replace(axes, sample_axes=stored.sample_axes)
        if len(axes.shape) == len(stored.shape) and (
            same.feature_shape == stored.feature_shape or axes.flat_shape[FEATURES] != self.width
        ):
            return stored.sample_axes
        return axes.sample_axes

    def _by_name(self, source: Source, names: tuple[str, ...]) -> Source:
        """Return the source with the features that have the model's names, in the model's order."""
        assert self.feature_names
        count, columns = self.stored.flat_shape[FEATURES], self.columns
        # In data as wide as the fit's, the fit's places tell apart features that share a name.
        places = columns if len(names) == count else None
        if places is not None and tuple(names[at] for at in places) == self.feature_names:
            return source.with_columns(places)
        found = line_up(self.feature_names, names)
        lacking = tuple(self.feature_names[at] for at in found.lacking)
        lacks = (
            f"{source.name} lacks {len(lacking):,} of {self.owner}'s {self.width:,} features, "
            f"such as {', '.join(map(repr, lacking[:3]))}."
        )
        if lacking and self.asked_to_fill and len(lacking) < self.width:
            source = source.padded(lacking).warned(
                f'{lacks} They count as missing: `missing="mean"` draws the scores to 0, and '
                '`missing="em"` fits them to the rest.'
            )
            found, lacking = line_up(self.feature_names, source.feature_names or ()), ()
        if not lacking and not found.ambiguous:
            return source.with_columns(found.positions)
        if lacking:
            fault = f"{lacks} Its own {len(names):,} begin {', '.join(map(repr, names[:3]))}."
            if len(lacking) < self.width and self.owner == Schema.owner:
                fault += ' Give this call `missing="em"` or `missing="mean"` to fill them in.'
            elif len(lacking) < self.width:
                fault += (
                    " Moments cannot drop features: accumulate the old data with fewer `columns=`."
                )
        else:
            fault = (
                f"The features of {source.name} are not in the model's order, and some share a "
                "name. Put them in order with `columns=`."
            )
        # Without `strict`, the features keep their positions and take the model's names.
        if len(names) != self.width:
            if places is None:
                raise InputError(fault)
            source = source.with_columns(places)
        grid = replace(source.features.grid, feature_names=self.feature_names, coords={})
        features = replace(source.features, grid=grid)
        return replace(source, features=features).warned(Doubt(fault))
