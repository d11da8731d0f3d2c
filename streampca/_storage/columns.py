"""From the many ways to write `columns` to the indices of features."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import numpy as np

from .._errors import InputError
from .reading import Columns

_INDEX = re.compile(r"-?\d+")
_RANGE = re.compile(r"(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*))?")
_TWICE = -1


def resolve_columns(columns: Columns, count: int, names: Sequence[str] | None) -> np.ndarray:
    """The indices, in the order given, that `columns` picks of `count` features.

    In text a name wins over a number, since headers such as 900, 902, … are common. A range
    such as "900:901" is always of positions.
    """
    positions: dict[str, int] = {}
    for position, name in enumerate(() if names is None else names):
        positions[name] = _TWICE if name in positions else position
    indices = _indices(columns, count, positions)
    if not indices.size:
        raise InputError(f"`columns=` picks none of the {count:,} features.")
    unique, times = np.unique(indices, return_counts=True)
    if unique.size < indices.size:
        raise InputError(f"`columns=` picks feature {unique[times.argmax()]} more than once.")
    return indices


def _indices(item: Any, count: int, positions: dict[str, int]) -> np.ndarray:
    if isinstance(item, str):
        return _from_text(item, count, positions)
    if isinstance(item, slice):
        for end in (item.start, item.stop):
            if end is not None and not (isinstance(end, Integral) and abs(int(end)) <= count):
                raise InputError(f"`columns=` has a range to {end!r}, outside 0:{count}.")
        return np.arange(*item.indices(count))
    if isinstance(item, Integral) and not isinstance(item, bool):
        if not -count <= int(item) < count:
            raise InputError(f"`columns=` has index {item}, but there are {count:,} features.")
        return np.array([int(item) % count])
    if not isinstance(item, Iterable) or isinstance(item, set | frozenset | bytes):
        raise InputError(
            f"`columns=` takes indices, ranges, names or a boolean mask, in order, not {item!r}."
        )
    items = list(np.asarray(item).ravel() if hasattr(item, "shape") else item)
    if items and all(isinstance(each, bool | np.bool_) for each in items):
        if len(items) != count:
            raise InputError(f"`columns=` is a mask of {len(items):,} for {count:,} features.")
        return np.flatnonzero(items)
    picked = (index for each in items for index in _indices(each, count, positions))
    return np.fromiter(picked, np.intp)


def _from_text(text: str, count: int, positions: dict[str, int]) -> np.ndarray:
    name = text if text in positions else text.strip()
    if name in positions:
        if positions[name] == _TWICE:
            raise InputError(f"Several features are named {name!r}. Give `columns=` an index.")
        return np.array([positions[name]])
    if "," in name:
        return _indices(name.split(","), count, positions)
    if _INDEX.fullmatch(name):
        return _indices(int(name), count, positions)
    if ends := _RANGE.fullmatch(name):
        return _indices(slice(*(end and int(end) for end in ends.groups())), count, positions)
    if not positions:
        advice = 'The features have no names: give indices or ranges, as in `columns="0:10,15"`.'
    elif close := get_close_matches(name, positions):
        advice = f"The nearest names are {', '.join(map(repr, close))}."
    else:
        advice = f"The names begin {', '.join(map(repr, list(positions)[:5]))}."
    raise InputError(f"`columns=` has {name!r}, which names no feature. {advice}")
