"""Telling whether two arrays have the same samples, and in which order.

Samples are known by their names or else by their times and coordinates. These are the `keys`.
"""

from contextlib import suppress
from typing import TypeAlias

import numpy as np

from .._axes import TEXT, is_text, tally
from .._errors import InputError
from .align import Match, Unlike, line_up, match
from .reader import only_count
from .samples import Samples
from .times import is_time

Keys: TypeAlias = dict[str, np.ndarray]

NAME, TIME, _ROW = "name", "time", "row number"
_LOOKED_AT = 100  # the names that show whether all of them only count the rows
_OTHER = Match(None, (Unlike("other samples", None, None, ""),))


def keys_of(samples: Samples) -> Keys:
    """Return each kind of label that tells the samples apart, with a value for each sample.

    Row numbers are no names. Neither are dates, nor the file names of dated maps, since the times
    say the same in one spelling.
    """
    keys, first = Keys(), samples.parts[0]
    with suppress(InputError):  # dates that cannot be read leave the samples without times
        if (times := samples.times()) is not None:
            keys[TIME] = times.as_labels()
    is_dated = TIME in keys and (first.is_one_sample or first.stored_times() is not None)
    names = None if is_dated else samples.names()
    if names is not None:
        keys[_ROW if only_count(names[: min(first.count, _LOOKED_AT)]) else NAME] = names
    coords = first.axes.sample_grid.coords
    for dim in coords if NAME not in keys else ():
        if TIME not in keys or not is_time(coords[dim]):
            with suppress(InputError):  # a later file may lack the coordinate
                keys[f"along {dim}" if first.axes.sample_axes[1:] else ""] = samples.column(dim)
    return keys


def match_samples(ours: Samples, theirs: Samples) -> Match | None:
    """Return how their samples become ours, or None if the counts or the shapes do not fit."""
    if len(ours.grid.shape) > 1 and len(theirs.grid.shape) > 1:
        return match(ours.grid, theirs.grid)
    if len(ours) != len(theirs):
        return None
    if _share_dimensions(ours, theirs):
        return Match()
    pairs = comparable(keys_of(ours), keys_of(theirs))
    if all(_are_equal(*pair) for pair in pairs):
        return Match()
    found = line_up(*numbered(pairs))
    if found.same:
        return Match()
    return _OTHER if found.lacking.size or found.ambiguous else Match(found.positions)


def comparable(ours: Keys, theirs: Keys) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the pairs of keys by which two sets of samples are compared. Names alone suffice."""
    if NAME in ours or NAME in theirs:
        a, b = _names(ours, theirs), _names(theirs, ours)
        if a is not None and b is not None:
            return [(a, b)]
    kinds = [it for it in ours if it in theirs and it != _ROW]
    return [_alike(ours[kind], theirs[kind]) for kind in kinds]


def numbered(pairs: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Number the samples of both sides, so that those with the same keys get the same number."""
    ours, theirs = (np.zeros(len(side), np.int64) for side in pairs[0])
    for pair in pairs:
        (a, at, _), (b, its, _) = (tally(_plain(side)) for side in pair)
        # A label that we lack gets the number 0, which none of ours has.
        ours = ours * (len(a) + 1) + at + 1
        theirs = theirs * (len(a) + 1) + line_up(b, a).positions[its] + 1
    return ours, theirs


def spelt(keys: np.ndarray) -> np.ndarray:
    """Return keys as text. A date is spelt no more exactly than it needs."""
    return (np.datetime_as_string(keys, "auto") if keys.dtype.kind == "M" else keys).astype(TEXT)


def _names(keys: Keys, other: Keys) -> np.ndarray | None:
    """Return one side's names. Its row numbers serve as names if the other's names are numbers."""
    if NAME in keys or not np.strings.isdecimal(other[NAME][:_LOOKED_AT]).all():
        return keys.get(NAME)
    return keys.get(_ROW)


def _share_dimensions(ours: Samples, theirs: Samples) -> bool:
    """Return whether both are all the samples along the same dimension of the same files.

    They are then the same samples. A coordinate may still belong to one group of a file alone.
    """
    files = [[part.place for part in each.parts] for each in (ours, theirs)]
    is_plain = all(it.is_whole and it.grid.dims for it in (ours, theirs))
    if not is_plain or not all(files[0]) or files[0] != files[1]:
        return False
    labels = [[it.values for it in each.grid.coords.values()] for each in (ours, theirs)]
    attrs = [[it.attrs for it in each.grid.coords.values()] for each in (ours, theirs)]
    is_alike = ours.grid.dims == theirs.grid.dims and attrs[0] == attrs[1]
    return is_alike and all(map(_are_equal, *labels))


def _alike(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two keys in types that can be compared, such as dates of two calendars as text."""
    if ours.dtype.kind == theirs.dtype.kind == "M":
        return ours.astype("M8[us]"), theirs.astype("M8[us]")
    if is_text(ours) == is_text(theirs):
        return ours, theirs
    return _as_text(ours), _as_text(theirs)


def _as_text(keys: np.ndarray) -> np.ndarray:
    if keys.dtype.kind != "M":
        return keys.astype(TEXT)
    return np.strings.replace(np.datetime_as_string(keys, "s").astype(TEXT), "T", " ")


def _plain(keys: np.ndarray) -> np.ndarray:
    """Return dates as floats, which may differ by a rounding as any coordinate may."""
    return keys.view(np.int64).astype(float) if keys.dtype.kind == "M" else keys


def _are_equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return np.array_equal(ours, theirs, equal_nan=not is_text(ours) and not is_text(theirs))
