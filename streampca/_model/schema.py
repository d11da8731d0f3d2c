"""How the fitted data was read, so that new data is read alike."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._protocols import FEATURES
from .._source.align import Match, Unlike, line_up, match, must_agree
from .._source.features import Description
from .._source.open import open_unchecked
from .._source.pick import pick_rows
from .._source.reading import AS_STORED, Conversion, Fitted, Reading
from .._source.source import Source
from .._step import Step, without_samples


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

    @staticmethod
    def of(source: Source) -> "Schema":
        features = source.features
        described, part = features.description(source.attrs), features.part
        return replace(
            Schema._of_features(source),
            dataset=part.dataset,
            description=described,
            conversion=part.conversion,
            fill_value=source.fill_value,
        )

    @staticmethod
    def _of_features(source: Source) -> "Schema":
        stored = replace(source.features.stored.without_samples, feature_names=None)
        return Schema(stored, source.features.indices, source.feature_names)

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
                columns = kept if schema.columns is None else schema.columns[kept]
                names = schema.feature_names and tuple(schema.feature_names[at] for at in kept)
                schema = replace(schema, columns=columns, feature_names=names)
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

    def match(self, other: "Schema") -> Match | None:
        """Match the features of `other` to these. Return None if their shapes do not fit."""
        found = match(self.axes.feature_grid, other.axes.feature_grid)
        if not found or self.columns is None or other.columns is None:
            return found
        # Features picked from a grid of several axes have no labels, so the grids are compared.
        whole = match(self.stored.feature_grid, other.stored.feature_grid)
        if not whole or len(self.stored.feature_shape) < 2:
            return found
        if whole.order is None:
            return whole
        places = line_up(wanted := whole.order[self.columns], other.columns)
        if not places.lacking.size:
            return Match(None if places.same else places.positions, whole.unlike)
        at = int(places.lacking[0])
        return Match(None, (Unlike("columns", at, int(wanted[at]), int(other.columns[at]), 0),))

    def open(self, data: Any, reading: Reading, pads: bool = False) -> Source:
        """Open data as the fitted data was opened, with the same features in the same order.

        With `pads`, named features that the data lacks are NaN.
        """
        return self.aligned(self.read(data, reading), pads)[0]

    def read(self, data: Any, reading: Reading) -> Source:
        """Open data with the fit's dataset, sample axes and conversion, unless others are given."""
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
        return pick_rows(source.checked(), rows)

    def aligned(self, source: Source, pads: bool) -> tuple[Source, np.ndarray | None]:
        """Return a source with the model's features in the model's order.

        If the features were only put in another order on their grid, return that order too.
        """
        count, names = self.stored.flat_shape[FEATURES], source.feature_names
        if self.feature_names and names and self._goes_by(names):
            if names == self.feature_names:
                return source, None
            source = self._padded(source, names) if pads else source
            places = self._positions_in(source.name, source.feature_names or ())
            return source.with_columns(places), None
        if (
            self.columns is not None
            and source.features.indices is None
            and source.n_features == count
        ):
            found = match(self.stored.feature_grid, source.features.grid)
            return self._arranged(source, self.stored, found).with_columns(self.columns), None
        if source.n_features != self.width:
            full = "" if self.columns is None else f", chosen from {count}"
            raise InputError(
                f"{source.name} has {source.n_features} features, but the model has "
                f"{self.width}{full}. {self._remedy(source)}."
            )
        found = self.match(Schema._of_features(source))
        return self._arranged(source, self.axes, found), found.order if found else None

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
    def _arranged(source: Source, like: Axes, found: Match | None) -> Source:
        if not found:
            raise InputError(
                f"{source.name} has samples of shape {source.feature_shape}, but the model's "
                f"have {like.feature_shape}. Put their axes in the model's order."
            )
        return source.arranged(like, found, "the model")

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

    def _goes_by(self, names: tuple[str, ...]) -> bool:
        """Return whether features are matched by these names, rather than by position.

        Loose names give way to positions if they do not all match and the count of features fits.
        """
        if must_agree(self.feature_names, names):
            return True
        found = line_up(self.feature_names or (), names)
        by_position = len(names) in (self.width, self.stored.flat_shape[FEATURES])
        return not (by_position and (found.lacking.size or found.ambiguous))

    def _padded(self, source: Source, names: tuple[str, ...]) -> Source:
        own = set(names)
        lacking = tuple(name for name in self.feature_names or () if name not in own)
        if len(lacking) in (0, self.width):
            return source
        return source.padded(lacking).warned(
            f"{source.name} lacks {len(lacking):,} of the model's {self.width:,} features, such as "
            f"{', '.join(map(repr, lacking[:3]))}. They count as missing: "
            '`missing="mean"` draws the scores to 0, and `missing="em"` fits them to the rest.',
        )

    def _positions_in(self, name: str, names: tuple[str, ...]) -> np.ndarray:
        assert self.feature_names
        if (
            self.columns is not None
            and len(names) == self.stored.flat_shape[1]
            and tuple(names[i] for i in self.columns) == self.feature_names
        ):
            return self.columns
        alignment = line_up(self.feature_names, names)
        if lacking := [self.feature_names[at] for at in alignment.lacking]:
            message = (
                f"{name} lacks {len(lacking)} of the model's {self.width} features, such as "
                f"{', '.join(map(repr, lacking[:3]))}. Its own {len(names)} begin "
                f"{', '.join(map(repr, names[:3]))}."
            )
            if len(lacking) < self.width:
                message += ' With `missing="mean"` or `missing="em"`, they count as missing values.'
            raise InputError(message)
        if alignment.ambiguous:
            raise InputError(
                f"The features of {name} are not in the model's order, and some share a name. "
                "Put them in order with `columns=`."
            )
        return alignment.positions
