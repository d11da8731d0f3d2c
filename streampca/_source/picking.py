"""Turning the value of `rows` or `columns` into indices. Its text is parsed, never evaluated."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .._axes import Axes, Coordinate, is_text
from .._errors import Doubt, InputError, heed
from .._text import nearest
from .align import Labelled
from .label_values import DATE_FIELDS, LabelValues, is_dates, is_range
from .labels import with_labels
from .part import SAMPLE_TIME, NoSuchLabel
from .reading import Columns
from .selection_text import (
    FAMILY,
    INDEX,
    RANGE,
    InBatch,
    conditions,
    is_position,
    name_file,
    names_in,
    people_by_line,
    spelling_advice,
)
from .times import Times

TWICE = -1  # the position of a name that several samples or features have
_LONGEST_LABEL = 200  # characters; longer text may not be a valid name in a Zarr store


@dataclass(frozen=True, eq=False)
class Picking:
    """Picks among the features of `grid`, which have only names. Subclasses add other labels.

    In text, a name wins over any other meaning, since headers such as 900, 902, … are common. A
    range such as "900:901" always means positions.
    """

    option: ClassVar[str] = "columns"
    thing: ClassVar[str] = "feature"

    grid: Axes
    strict: bool
    lacking: dict[str, str] | None = field(default=None, kw_only=True)
    """Collects the values and names that one batch of `partial_fit` lacks. None refuses them."""
    _labels_read: dict[str, LabelValues] = field(default_factory=dict, init=False)

    def names(self) -> Sequence[str] | None:
        return self.grid.feature_names

    def has_name(self, text: str) -> bool:
        return text in self._positions

    def labels(self, name: str) -> Coordinate | Times:
        """Return a label's value for each sample or feature, or raise `NoSuchLabel`."""
        raise NoSuchLabel(f"The {self.thing}s have no labels besides any names.")

    def of(self, wanted: Columns) -> np.ndarray:
        """Return the indices that a selection picks, in the order given."""
        if isinstance(wanted, InBatch):
            return replace(self, lacking=wanted.lacking).of(str(wanted))
        wanted = with_labels(wanted, self.strict, self.grid.shape)
        if isinstance(wanted, os.PathLike):
            indices = self._listed_in(Path(wanted).expanduser())
        elif isinstance(wanted, str):
            indices = self._from_text(wanted)
        else:
            indices = self._indices(self._flat(wanted) if isinstance(wanted, Labelled) else wanted)
        if not indices.size and self.lacking is None:
            raise self._refusal(f"picks none of the {self._all}.")
        if (np.diff(indices) <= 0).any():
            unique, times = np.unique(indices, return_counts=True)
            if unique.size < indices.size:
                raise self._refusal(f"picks {self.thing} {unique[times.argmax()]} more than once.")
        return indices

    def _from_text(self, text: str) -> np.ndarray:
        """Return the indices that text picks, by the first of its meanings that the data has."""
        if self.has_name(text) or (text != text.strip() and self.has_name(text.strip())):
            return self._item(text)
        text = text.strip()
        if len(text) <= _LONGEST_LABEL and (mask := self._stored_mask(text)) is not None:
            return np.flatnonzero(mask)
        if "," in text and self._is_plain_list(text):
            return self._item(text)
        if path := name_file(text):
            return self._listed_in(path)
        if "&" in text and not self._is_one_condition(text):
            indices, *others = map(self._from_text, conditions(text))
            for other in others:
                indices = indices[np.isin(indices, other, kind="table")]
            return indices
        if text.startswith("~") and not text[1:].lstrip().startswith("~"):
            return np.delete(np.arange(self._count), self._from_text(text[1:]))
        if "=" in text:
            return self._by_label(text)
        return self._at_dates(text) if self._is_dated(text) else self._item(text)

    def _is_plain_list(self, text: str) -> bool:
        """Return whether text lists only positions and names, which may hold "=", "&" or "~"."""
        first, *others = map(str.strip, text.split(","))
        if not (is_position(first) or self.has_name(first)):
            return False
        return all(is_position(item) or self._is_name(item) for item in others)

    def _is_one_condition(self, text: str) -> bool:
        """Return whether every "&" in some text belongs to a name or a value, as in "unit=R&D"."""
        text = text.removeprefix("~").strip()
        name, equals, value = map(str.strip, text.partition("="))
        if not equals or "&" in name:
            return self.has_name(text) or bool(name_file(text))
        try:
            labels = self._values(name)
        except NoSuchLabel:
            return False
        return labels.has_text(value) or all(labels.has_text(it.strip()) for it in value.split(","))

    def _stored_mask(self, name: str) -> np.ndarray | None:
        """Return the label of this name as a mask, or None if there is no such label."""
        try:
            labels = self._values(name).labels
        except NoSuchLabel:
            return None
        values = labels.values if isinstance(labels, Coordinate) else np.array([np.nan])
        true, false = ("true", "false") if is_text(values) else (1, 0)
        values = np.strings.lower(values) if is_text(values) else values
        if not ((values == true) | (values == false)).all():
            raise InputError(
                f'`{self.option}="{name}"` names values that are not all true or false. Say which '
                f'to pick, as in `{self.option}="{name}=VALUE"`.'
            )
        return values == true

    def _by_label(self, text: str) -> np.ndarray:
        """Return the indices that text such as "batch=1,5:8" picks, in their stored order."""
        name, _, wanted = map(str.strip, text.partition("="))
        mask = np.zeros(self._count, bool)
        try:
            labels = self._values(name)
            for value in [wanted] if labels.has_text(wanted) else map(str.strip, wanted.split(",")):
                mask |= self._matching(labels, value)
        except InputError as error:
            why = spelling_advice(text) or re.sub("^the ", "The ", str(error))
            raise self._refusal(f"has {text!r}. {why}") from None
        return np.flatnonzero(mask)

    def _matching(self, labels: LabelValues, value: str) -> np.ndarray:
        if (mask := labels.matching(value)).any():
            return mask
        if self.lacking is None or "=" in value:
            what = f"a value in the range {value}" if is_range(value) else repr(value)
            raise InputError(f"No {self.thing} has {what}. {labels.described(value)}")
        self.lacking[f"{labels.name}={value}"] = labels.described(value)
        return mask

    def _values(self, name: str) -> LabelValues:
        if name not in self._labels_read:
            try:
                self._labels_read[name] = LabelValues(name, self.labels(name))
            except NoSuchLabel:
                dates, _, part = name.rpartition(".")
                if not dates or part not in DATE_FIELDS:
                    raise
                self._labels_read[name] = self._values(dates).calendar_field(part)
        return self._labels_read[name]

    def _listed_in(self, path: Path) -> np.ndarray:
        """Return the indices of the names in a file, in its order. A name may be repeated."""
        found: dict[int, None] = {}
        lacking, example = 0, ""
        for name in names_in(path):
            if name in self._positions:
                found[self._position(name)] = None
            elif self._is_dated(name) and (dated := self._values(SAMPLE_TIME).matching(name)).any():
                found.update(dict.fromkeys(np.flatnonzero(dated).tolist()))
            elif (person := tuple(name.split()[:2])) in self._people:
                found.update(dict.fromkeys(self._people[person]))
            elif self.lacking is not None:
                self.lacking[name] = ""
            else:
                lacking, example = lacking + 1, example or name[:100]
        if lacking:
            why = (
                f"has {path.name}, in which {lacking:,} of the lines name no {self.thing}, such as "
                f"{example!r}. {self._advice(example)}"
            )
            if not found:
                raise self._refusal(why)
            heed([Doubt(self._refusal(why))], self.strict)
        return np.array(list(found), np.intp)

    @cached_property
    def _people(self) -> dict[tuple[str, ...], list[int]]:
        with suppress(InputError):
            if isinstance(families := self.labels(FAMILY), Coordinate):
                return people_by_line(families.values.tolist(), self.names() or ())
        return {}

    def _is_dated(self, text: str) -> bool:
        """Return whether text is a date or a range of dates, and the samples have times."""
        return is_dates(text) and not is_position(text) and self._has_times

    @cached_property
    def _has_times(self) -> bool:
        with suppress(NoSuchLabel):
            return bool(self._values(SAMPLE_TIME))
        return False

    def _at_dates(self, text: str) -> np.ndarray:
        try:
            return np.flatnonzero(self._matching(self._values(SAMPLE_TIME), text))
        except InputError as error:
            raise self._refusal(f"has a date. {error}") from None

    def _flat(self, mask: Labelled) -> np.ndarray:
        grid = self.grid
        if mask.grid.feature_names and len(grid.shape) == 1 and (names := self.names()):
            grid = replace(grid, feature_names=tuple(names))
        owner = f"The mask of `{self.option}=`"
        flat = mask.on(grid, owner, "the data", broadcast=bool(mask.grid.dims))
        if flat is None and mask.values.size == self._count:
            raise self._refusal(
                f"is a mask of the shape {mask.grid.shape}, but the {self.thing}s have "
                f"{grid.shape}."
            )
        return mask.values if flat is None else flat

    def _indices(self, item: Any) -> np.ndarray:
        count = self._count
        if isinstance(item, str):
            return self._item(item)
        if isinstance(item, slice):
            for end in (item.start, item.stop):
                if end is not None and not (isinstance(end, Integral) and abs(int(end)) <= count):
                    raise self._refusal(f"has a range to {end!r}, outside 0:{count}.")
            return np.arange(*item.indices(count))
        if isinstance(item, Integral) and not isinstance(item, bool):
            if not -count <= int(item) < count:
                raise self._refusal(f"has index {item}, but there are {self._all}.")
            return np.array([int(item) % count])
        if not isinstance(item, Iterable) or isinstance(item, set | frozenset | bytes):
            raise self._refusal(
                f"takes indices, ranges, names or a boolean mask, in order, not {item!r}."
            )
        if isinstance(item, range):  # a longer range must have an index out of bounds among these
            item = np.array(item[: 2 * count + 1], np.intp)
        items: Any = np.asarray(item).ravel() if hasattr(item, "shape") else list(item)
        kinds = {items.dtype.type} if hasattr(item, "shape") else set(map(type, items))
        if kinds == {np.object_}:
            return self._indices(items.tolist())
        if len(items) and kinds <= {bool, np.bool_}:
            if len(items) != count:
                raise self._refusal(f"is a mask of {len(items):,} for {self._all}.")
            return np.flatnonzero(items)
        whole = all(kind is int or issubclass(kind, np.integer) for kind in kinds)
        if whole and ((-count <= (at := np.asarray(items))) & (at < count)).all():
            return at.astype(np.intp) % max(count, 1)
        return np.fromiter((index for each in items for index in self._indices(each)), np.intp)

    def _item(self, text: str) -> np.ndarray:
        """Return the indices of a name, an index, a range or a date, or of several with commas."""
        name = str(text if self._is_name(text) else text.strip())
        if self._is_name(name):
            return np.array([self._position(name)])
        if "," in name:
            return self._indices(name.split(","))
        if INDEX.fullmatch(name):
            return self._indices(int(name))
        if ends := RANGE.fullmatch(name):
            return self._indices(slice(*(end and int(end) for end in ends.groups())))
        if self._is_dated(name):
            return self._at_dates(name)
        advice = self._advice(name)
        if "/" in name:
            try:
                self._values(name)
            except NoSuchLabel as error:
                advice = str(error)
        if "/" in name or Path(name).suffix[1:].isalpha():
            advice += " There is no such file either."
        raise self._refusal(f"has {name!r}, which names no {self.thing}. {advice}")

    def _is_name(self, item: str) -> bool:
        return item in self._positions

    def _position(self, name: str) -> int:
        if self._positions[name] == TWICE:
            raise InputError(
                f"Several {self.thing}s are named {name!r}. Give `{self.option}=` an index."
            )
        return self._positions[name]

    def _advice(self, name: str) -> str:
        if not name:
            return 'Each "&" and each comma needs something on both sides.'
        if advice := spelling_advice(name):
            return advice
        if name.startswith("~") or "=" in name:
            return 'Give conditions as one text, as in "batch=1 & ~a,b", and not in a list.'
        if self._positions:
            return nearest(name, list(self._positions), "names")
        return (
            f"The {self.thing}s have no names: give indices or ranges, as in "
            f'`{self.option}="0:10,15"`.'
        )

    @cached_property
    def _positions(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, name in enumerate(self.names() or ()):
            positions[name] = TWICE if name in positions else position
        return positions

    @property
    def _count(self) -> int:
        return self.grid.flat_shape[1]

    @property
    def _all(self) -> str:
        return f"{self._count:,} {self.thing}s"

    def _refusal(self, why: str) -> InputError:
        return InputError(f"`{self.option}=` {why}")
