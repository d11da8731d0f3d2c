"""Picking features by the option `columns`, and samples by the option `rows`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from .._axes import Axes, is_text
from .._errors import InputError
from .align import Labelled
from .features import Features
from .identity import check_places
from .labels import labelled, named_grid
from .part import NoSuchLabel
from .reading import Columns
from .source import Source
from .unwritten import with_unwritten_doubt

_INDEX = re.compile(r"-?\d+")
_RANGE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*))?")
_TWICE = -1


def pick_columns(source: Source, columns: Columns | None) -> Source:
    if columns is None:
        return source
    if isinstance(columns, Labelled) and columns.auxiliary:
        own = source.identity()
        check_places(columns, own.stored, own.description, "The mask of `columns=`")
    return source.with_columns(picked(source.features, columns, source.strict))


def pick_rows(source: Source, rows: Columns | None) -> Source:
    """Pick some samples, and doubt the result if any of them were never written."""
    own = source if rows is None else _picked_rows(source, rows)
    return replace(own, warnings=with_unwritten_doubt(own.warnings, own.samples, source.samples))


def _picked_rows(source: Source, rows: Columns) -> Source:
    named, grid = has_names(rows), source.samples.grid
    if isinstance(rows, str) and named and (mask := _stored_rows(source, rows)) is not None:
        rows, named = mask, False
    rows = with_labels(rows, source.strict)
    if named or (isinstance(rows, Labelled) and rows.grid.feature_names):
        grid = named_grid(source.samples)
        for labels in grid.coords.values() if len(grid.shape) == 1 else ():
            names = grid.feature_names or tuple(map(str, labels.values.tolist()))
            grid = replace(grid, feature_names=names)
    picking = Picking("rows", "sample", source.n_samples, grid.feature_names, grid)
    return source.with_rows(picking.of(rows))


def picked(features: Features, columns: Columns, strict: bool = True) -> np.ndarray:
    """Return the indices of the features that `columns` picks."""
    grid = features.grid
    if isinstance(columns, str) and columns not in (grid.feature_names or ()):
        columns = _stored_columns(features, columns, strict) or columns
    return resolve_columns(columns, grid.flat_shape[1], grid.feature_names, grid)


def with_labels(wanted: Any, strict: bool = True) -> Any:
    """Return a mask with the labels that it came with, and any other selection as it is."""
    if getattr(getattr(wanted, "dtype", None), "kind", None) != "b" or not np.ndim(wanted):
        return wanted
    mask = labelled(wanted)
    return replace(mask, values=mask.values.astype(bool), strict=strict)


def _stored_rows(source: Source, name: str) -> np.ndarray | None:
    """Return the mask of samples that has this name beside the data, if there is one."""
    try:
        values = source.samples.column(name)
    except NoSuchLabel:
        if "/" in name and name not in (named_grid(source.samples).feature_names or ()):
            raise
        return None
    true, false = ("true", "false") if is_text(values) else (1, 0)
    values = np.strings.lower(values) if is_text(values) else values
    if not ((values == true) | (values == false)).all():
        raise InputError(f'`rows="{name}"` names values that are not all true or false.')
    return values == true


def _stored_columns(features: Features, name: str, strict: bool) -> Labelled | None:
    """Return the mask of features that has this name in the first file, if there is one."""
    try:
        mask = None if features.part.is_table else features.part.stored_feature_labels(name)
    except NoSuchLabel:
        return None
    count = features.grid.flat_shape[1]
    if mask is None or (name.isdigit() and mask.values.size != count):
        return None
    if is_text(mask.values) or not np.isin(mask.values, (0, 1)).all():  # NetCDF has no booleans
        raise InputError(f'`columns="{name}"` names a dataset that is not of true and false.')
    mask = replace(mask, values=mask.values.astype(bool), strict=strict)
    # The mask may be for the features as they were before any were picked.
    if features.indices is not None and mask.values.size != count:
        whole = mask.on(features.stored.feature_grid, name, "the data", bool(mask.grid.dims))
        return mask if whole is None else Labelled(whole[features.indices], Axes((count,), ()))
    return mask


def resolve_columns(
    columns: Columns, count: int, names: Sequence[str] | None, grid: Axes | None = None
) -> np.ndarray:
    return Picking("columns", "feature", count, names, grid).of(columns)


def has_names(wanted: Any) -> bool:
    """Return whether a selection has any text that is neither an index nor a range."""
    if isinstance(wanted, str):
        parts = map(str.strip, wanted.split(","))
        return not all(_INDEX.fullmatch(part) or _RANGE.fullmatch(part) for part in parts)
    if hasattr(wanted, "dtype"):
        return np.asarray(wanted).dtype.kind in "UOT"
    return isinstance(wanted, list | tuple) and any(map(has_names, wanted))


@dataclass(frozen=True)
class Picking:
    """Turns the value of `rows` or `columns` into indices of `count` samples or features.

    In text, a name wins over a number, since headers such as 900, 902, … are common. A range such
    as "900:901" always means positions. A mask is matched to `grid`, if there is one.
    """

    option: str
    thing: str
    count: int
    names: Sequence[str] | None
    grid: Axes | None

    def of(self, wanted: Columns) -> np.ndarray:
        """Return the indices that a selection picks, in the order given."""
        indices = self._indices(self._flat(wanted) if isinstance(wanted, Labelled) else wanted)
        if not indices.size:
            raise self._refusal(f"picks none of the {self._all}.")
        if (np.diff(indices) <= 0).any():
            unique, times = np.unique(indices, return_counts=True)
            if unique.size < indices.size:
                raise self._refusal(f"picks {self.thing} {unique[times.argmax()]} more than once.")
        return indices

    def _flat(self, mask: Labelled) -> np.ndarray:
        names = tuple(self.names) if self.names else None
        grid = self.grid or Axes((self.count,), (), feature_names=names)
        owner = f"The mask of `{self.option}=`"
        flat = mask.on(grid, owner, "the data", broadcast=bool(mask.grid.dims))
        if flat is None and mask.values.size == self.count:
            raise self._refusal(
                f"is a mask of the shape {mask.grid.shape}, but the {self.thing}s have "
                f"{grid.shape}."
            )
        return mask.values if flat is None else flat

    def _indices(self, item: Any) -> np.ndarray:
        count = self.count
        if isinstance(item, str):
            return self._from_text(item)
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

    def _from_text(self, text: str) -> np.ndarray:
        positions, option, thing = self._positions, self.option, self.thing
        name = str(text if text in positions else text.strip())
        if name in positions:
            if positions[name] == _TWICE:
                raise InputError(f"Several {thing}s are named {name!r}. Give `{option}=` an index.")
            return np.array([positions[name]])
        if "," in name:
            return self._indices(name.split(","))
        if _INDEX.fullmatch(name):
            return self._indices(int(name))
        if ends := _RANGE.fullmatch(name):
            return self._indices(slice(*(end and int(end) for end in ends.groups())))
        if not positions:
            advice = (
                f'The {thing}s have no names: give indices or ranges, as in `{option}="0:10,15"`.'
            )
        elif len(positions) < 10**5 and (close := get_close_matches(name, positions)):
            advice = f"The nearest names are {', '.join(map(repr, close))}."
        else:
            advice = f"The names begin {', '.join(map(repr, list(positions)[:5]))}."
        raise self._refusal(f"has {name!r}, which names no {thing}. {advice}")

    @cached_property
    def _positions(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, name in enumerate(() if self.names is None else self.names):
            positions[name] = _TWICE if name in positions else position
        return positions

    @property
    def _all(self) -> str:
        return f"{self.count:,} {self.thing}s"

    def _refusal(self, why: str) -> InputError:
        return InputError(f"`{self.option}=` {why}")
