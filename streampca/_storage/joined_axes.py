"""The axes of files that are joined, and what the files must agree on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from .._axes import Axes, Coordinate
from .._errors import InputError
from .._protocols import FEATURES, SAMPLES, Matrix


def joined_axes(parts: Sequence[Matrix]) -> Axes:
    """The first sample axis grows; all else must agree."""
    first = next((part for part in parts if part.shape[SAMPLES]), parts[0])
    axes, axis = first.axes, first.axes.sample_axes[0]
    filled = [part for part in parts if part.shape[SAMPLES]]
    named = next((part for part in filled if part.axes.feature_names), first)
    for part in filled:
        _check_alike(part, first, named)
    length = sum(part.axes.sample_shape[0] for part in filled)
    coords = dict(axes.coords)
    if axes.dims and (start := coords.pop(dim := axes.dims[axis], None)):
        pieces = [piece for part in filled if (piece := part.axes.coords.get(dim))]
        pieces = [_in_units_of(start, piece) for piece in pieces]
        kinds = {(piece.values.dtype.kind == "U", piece.attrs.get("units")) for piece in pieces}
        if len(pieces) == len(filled) and len(kinds) == 1:
            coords[dim] = Coordinate(np.concatenate([p.values for p in pieces]), start.attrs)
    shape = (*axes.shape[:axis], length, *axes.shape[axis + 1 :])
    return replace(axes, shape=shape, coords=coords, feature_names=named.axes.feature_names)


def _in_units_of(first: Coordinate, piece: Coordinate) -> Coordinate:
    """Each file of a series may count its times from its own first date, as xarray's do."""
    if piece.attrs.get("units") == first.attrs.get("units"):
        return piece
    if not (ours := _clock(first)) or not (theirs := _clock(piece)):
        return piece
    shift = (theirs[1] - ours[1]) / ours[0]
    return Coordinate(piece.values * (theirs[0] / ours[0]) + shift, first.attrs)


def _clock(coordinate: Coordinate) -> tuple[timedelta, datetime] | None:
    """The step and the origin of CF times, where their calendar is Python's."""
    step, _, origin = str(coordinate.attrs.get("units")).partition(" since ")
    calendar = coordinate.attrs.get("calendar", "standard")
    with suppress(ValueError, TypeError):
        start = datetime.fromisoformat(origin)
        is_gregorian = calendar in ("standard", "gregorian") and start.year > 1582
        if not start.tzinfo and (is_gregorian or calendar == "proleptic_gregorian"):
            return timedelta(**{step: 1}), start
    return None


def _check_alike(part: Matrix, first: Matrix, named: Matrix) -> None:
    ours, theirs = part.axes, first.axes
    if (ours.sample_shape[1:], ours.feature_shape) != (
        theirs.sample_shape[1:],
        theirs.feature_shape,
    ):
        raise InputError(
            f"{part.name} has the shape {ours.shape} ({part.shape[FEATURES]:,} features), but "
            f"{first.name} has {theirs.shape} ({first.shape[FEATURES]:,} features). Files that are "
            "joined may differ only in their number of samples."
        )
    names, expected = ours.feature_names, named.axes.feature_names
    if names and expected and names != expected:
        at = next(at for at, name in enumerate(names) if name != expected[at])
        raise InputError(
            f"Feature {at} is {names[at]!r} in {part.name}, but {expected[at]!r} in {named.name}. "
            "Files that are joined need the same features in the same order."
        )
    if not (ours.dims and theirs.dims):
        return
    if ours.dims != theirs.dims and sorted(ours.dims) == sorted(theirs.dims):
        raise InputError(
            f"{part.name} has the dimensions {ours.dims}, but {first.name} has {theirs.dims}. "
            "Files that are joined need them in the same order."
        )
    for dim in (theirs.dims[axis] for axis in theirs.feature_axes):
        if _differ(ours.coords.get(dim), theirs.coords.get(dim)):
            raise InputError(
                f"The coordinate {dim!r} of {part.name} differs from that of {first.name}. "
                "Files that are joined need the same grid."
            )


def _differ(one: Coordinate | None, other: Coordinate | None) -> bool:
    """By more than a tenth of a step: grids are rounded differently from file to file."""
    if not one or not other or one.values.shape != other.values.shape or one.values.size < 2:
        return False
    if not {one.values.dtype.kind, other.values.dtype.kind} <= set("iuf"):
        return False
    here, there = one.values.astype(float), other.values.astype(float)
    return bool((np.abs(here - there) > np.abs(np.diff(there)).mean() / 10).any())
