"""Times as the CF conventions store them: numbers of some unit since a date.

The arithmetic is exact: a float64 holds too few digits for nanoseconds since 1970. cftime counts
the days between dates, in any calendar.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from itertools import accumulate
from math import isfinite
from typing import Any

import numpy as np

from .._axes import Axes, Coordinate

CALENDAR_FIELDS = "month", "dayofyear", "hour"

_DAY = 86_400
# Each unit's seconds, and its other spellings. Months and years have no fixed length.
_UNITS: dict[str, tuple[Fraction, tuple[str, ...]]] = {
    "days": (Fraction(_DAY), ("day", "d")),
    "hours": (Fraction(3600), ("hour", "hrs", "hr", "h")),
    "minutes": (Fraction(60), ("minute", "mins", "min")),
    "seconds": (Fraction(1), ("second", "secs", "sec", "s")),
    "milliseconds": (Fraction(1, 10**3), ("millisecond", "msecs", "msec", "ms")),
    "microseconds": (Fraction(1, 10**6), ("microsecond", "usecs", "usec", "us")),
    "nanoseconds": (Fraction(1, 10**9), ("nanosecond", "nsecs", "nsec", "ns")),
}
_STEPS = {name: step for unit, (step, others) in _UNITS.items() for name in (unit, *others)}
_MODEL_STEPS = {("360_day", "month"): 30 * _DAY, ("noleap", "common_year"): 365 * _DAY}
# Calendars whose days cftime numbers alike.
_SAME_DAYS = {
    "gregorian": "standard",
    "proleptic_gregorian": "standard",
    "365_day": "noleap",
    "366_day": "all_leap",
}
_SINCE = re.compile(
    r"(?P<unit>\w+) +since +(?P<origin>(?P<year>-?\d+)-(?P<month>\d+)(-(?P<day>\d+))?"
    r"((t| +)(?P<hour>\d+)(:(?P<minute>\d+)(:(?P<second>\d+(\.\d*)?))?)?)?"
    r" *(z|utc|gmt)?((?P<sign>[+-])(?P<zone_hours>\d\d?)(:?(?P<zone_minutes>\d\d))?)?)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Clock:
    calendar: str
    step: Fraction  # in seconds
    origin: Fraction  # in seconds from the calendar's day 0
    since: str  # the origin as it was written


def in_units_of(first: Coordinate, piece: Coordinate) -> Coordinate:
    """`piece` in the units of `first` if both are times of one calendar; else `piece` itself.

    Each file of a series may count its times from its own first date, as xarray's do.
    """
    if all(piece.attrs.get(key) == first.attrs.get(key) for key in ("units", "calendar")):
        return piece
    ours, theirs = _clock(first), _clock(piece)
    if not ours or not theirs or ours.calendar != theirs.calendar:
        return piece
    scale = _exact(theirs.step / ours.step)
    shift = _exact((theirs.origin - ours.origin) / ours.step)
    times = [_exact(at) * scale + shift if isfinite(at) else at for at in piece.values.tolist()]
    # Floats among integers would round those too, once they are joined.
    slack = ours.step == _STEPS["nanoseconds"]
    fit = (-(2**63) < at < 2**63 and (slack or at == round(at)) for at in times)
    if _is_whole(first) and all(fit):
        return Coordinate(np.array([round(at) for at in times], np.int64), first.attrs)
    return Coordinate(np.array(times, np.float64), first.attrs)


def in_common_units(pieces: Sequence[Coordinate]) -> list[Coordinate]:
    """All in the units of the first, or in finer ones if only those keep integers whole."""
    first = pieces[0]
    converted = [in_units_of(first, piece) for piece in pieces]
    if all(map(_is_whole, pieces)) and not all(map(_is_whole, converted)):
        clock = _clock(first)
        assert clock
        for unit in (unit for unit in _UNITS if _STEPS[unit] < clock.step):
            finer = Coordinate(
                first.values, {**first.attrs, "units": f"{unit} since {clock.since}"}
            )
            attempt = [in_units_of(finer, piece) for piece in pieces]
            if all(map(_is_whole, attempt)):
                return attempt
    return converted


def is_time(coordinate: Coordinate) -> bool:
    return coordinate.values.dtype.kind in "iuf" and " since " in str(coordinate.attrs.get("units"))


def times_along_samples(axes: Axes) -> Coordinate | None:
    """A time for each sample, from the first of the samples' axes that has times."""
    for at, dim in enumerate(axes.sample_dims):
        if (found := axes.coords.get(dim)) and is_time(found):
            along = found.values.reshape(-1, *[1] * (len(axes.sample_axes) - 1 - at))
            return Coordinate(np.broadcast_to(along, axes.sample_shape).ravel(), found.attrs)
    return None


def times_in_text(labels: np.ndarray) -> Coordinate | None:
    """Dates written from the year down, on their own clock. None if that is not what they are."""
    if labels.dtype.kind != "U" or not labels.size or not re.match(r"\d{4}-\d\d", labels[0]):
        return None
    try:
        dates = (
            np.char.partition(np.char.rstrip(labels, "Z"), "+")[:, 0].astype("U19").astype("M8[s]")
        )
    except ValueError:
        return None
    return times_of(dates)


def times_of(dates: np.ndarray) -> Coordinate:
    """From NumPy's datetime64."""
    seconds = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return Coordinate(seconds, {"units": "seconds since 1970-01-01"})


def days_of(times: Coordinate) -> np.ndarray | None:
    """From the calendar's day 0, so that all files count alike. None if the units do not say."""
    if not (clock := _clock(times)):
        return None
    return times.values * float(clock.step / _DAY) + float(clock.origin / _DAY)


def calendar_field(times: Coordinate, field: str) -> np.ndarray | None:
    """One of `CALENDAR_FIELDS` for each time; None unless all are known."""
    if (days := days_of(times)) is None or not np.isfinite(days).all():
        return None
    import cftime

    day, second = np.divmod(np.rint(days * _DAY).astype(np.int64), _DAY)
    if field == "hour":
        return second // 3600
    calendar = str(times.attrs.get("calendar", "standard")).lower()
    distinct, places = np.unique(day, return_inverse=True)
    # Each date is reached from the one before, since `fromordinal` takes milliseconds.
    first = [cftime.datetime.fromordinal(each, calendar=calendar) for each in distinct[:1].tolist()]
    dates: Iterator[Any] = accumulate([*first, *map(timedelta, np.diff(distinct).tolist())])
    return np.array([date.month if field == "month" else date.dayofyr for date in dates])[places]


def calendar_of(coordinate: Coordinate) -> str:
    """One name for all the calendars whose days can be compared."""
    calendar = str(coordinate.attrs.get("calendar", "standard")).lower()
    return _SAME_DAYS.get(calendar, calendar)


def _exact(number: float | Fraction) -> int | Fraction:
    """An int where it can be, whose arithmetic is many times as fast."""
    return whole if (whole := int(number)) == number else Fraction(number)


def _is_whole(coordinate: Coordinate) -> bool:
    return coordinate.values.dtype.kind in "iu"


def _clock(coordinate: Coordinate) -> _Clock | None:
    found = _SINCE.fullmatch(str(coordinate.attrs.get("units")).strip())
    if not found or coordinate.values.dtype.kind not in "iuf":
        return None
    import cftime

    calendar = str(coordinate.attrs.get("calendar", "standard")).lower()
    family, unit = calendar_of(coordinate), found["unit"].lower()
    if not (step := _STEPS.get(unit) or _MODEL_STEPS.get((family, unit.removesuffix("s")))):
        return None
    year, month, day = (int(found[part] or 1) for part in ("year", "month", "day"))
    try:
        days = cftime.datetime(year, month, day, calendar=calendar).toordinal()
    except (ValueError, OverflowError):  # no such date, or no such calendar
        return None
    hour, minute, second, zone_hours, zone_minutes = (
        Fraction(found[part] or 0)
        for part in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    zone = (3600 * zone_hours + 60 * zone_minutes) * (-1 if found["sign"] == "-" else 1)
    origin = _DAY * days + 3600 * hour + 60 * minute + second - zone
    return _Clock(family, Fraction(step), origin, found["origin"])
