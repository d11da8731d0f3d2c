"""Read units such as "days since 2000-01-01", and turn counts in those units into instants.

An instant is two integers, the number of a day and a nanosecond of that day, because a float64
holds too few digits for nanoseconds since 1970.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from .._errors import InputError
from .calendars import CALENDARS, calendar_named, day_number, first_days, months_of

# All lengths of time are in nanoseconds.
SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

STEPS = {
    "days": DAY,
    "hours": HOUR,
    "minutes": MINUTE,
    "seconds": SECOND,
    "milliseconds": 10**6,
    "microseconds": 10**3,
    "nanoseconds": 1,
}
_ABBREVIATIONS = {
    "days": ("d",),
    "hours": ("hrs", "hr", "h"),
    "minutes": ("mins", "min"),
    "seconds": ("secs", "sec", "s"),
    "milliseconds": ("msecs", "msec", "ms"),
    "microseconds": ("usecs", "usec", "us"),
    "nanoseconds": ("nsecs", "nsec", "ns"),
}
_SPELLED_STEPS = {"weeks": 7 * DAY, "week": 7 * DAY} | {
    name: step for unit, step in STEPS.items() for name in (unit, unit[:-1], *_ABBREVIATIONS[unit])
}
_MODEL_STEPS = {("360_day", "month"): 30 * DAY, ("noleap", "common_year"): 365 * DAY}
_MONTHS = {"month": 1, "mon": 1, "year": 12, "yr": 12}
_MOST_DAYS = 10**13  # more than the age of the universe, and their seconds still fit an int64

_ORIGIN = re.compile(
    r"(?P<year>-?\d+)(-(?P<month>\d+)(-(?P<day>\d+))?|(?<=^\d{4})$)"
    r"((t| +)(?P<hour>\d+)(:(?P<minute>\d+)(:(?P<second>\d+(\.\d*)?))?)?)?"
    r" *(z|utc|gmt)?((?P<sign>[+-])(?P<zone_hours>\d\d?)(:?(?P<zone_minutes>\d\d))?)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class TimeUnits:
    """The meaning of the `units` and `calendar` attributes of a time coordinate."""

    calendar: str  # one of `CALENDARS`
    step: int  # the length of the unit, or 0 if the unit is a number of calendar months
    months: int  # the calendar months in the unit, if `step` is 0
    origin: int  # in nanoseconds from the calendar's day 0
    since: str  # the origin as it was written

    @classmethod
    def parse(cls, attrs: Mapping[str, Any]) -> "TimeUnits":
        """Read the attributes, or raise an InputError that names the part that is unknown."""
        units = str(attrs.get("units")).strip()
        unit, _, since = (part.strip() for part in units.partition(" since "))
        calendar = calendar_named(attrs.get("calendar", "standard"))
        if calendar not in CALENDARS:
            raise InputError(
                f'Times in "{units}" have the unknown calendar "{attrs["calendar"]}". '
                f"Set the `calendar` attribute to one of {', '.join(CALENDARS)}."
            )
        singular = unit.lower().removesuffix("s")
        step = _SPELLED_STEPS.get(unit.lower()) or _MODEL_STEPS.get((calendar, singular), 0)
        months = 0 if step else _MONTHS.get(singular, 0)
        if not step and not months:
            raise InputError(
                f'Times in "{units}" have the unknown unit "{unit}". '
                f"Count them in one of years, months, weeks, {', '.join(STEPS)}."
            )
        origin = _origin(since, calendar)
        if origin is None:
            raise InputError(
                f'Times in "{units}" count from "{since}", which is not a date of the {calendar} '
                f'calendar. Write the units like "{unit} since 2000-01-31".'
            )
        return cls(calendar, step, months, origin, since)

    def instants(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the day and the nanosecond of each count, and which counts are missing."""
        if counts.dtype.kind == "f":
            missing = ~np.isfinite(counts)
        else:
            missing = counts == np.iinfo(np.int64).min  # as xarray stores NaT
        counts = np.where(missing, 0, counts)
        extreme = max(float(counts.max(initial=0)), -float(counts.min(initial=0)))
        if extreme * (self.step or 31 * DAY * self.months) > _MOST_DAYS * DAY:
            raise InputError(
                f"A time is {extreme:g} units from {self.since}, which is too far to be a date. "
                "If that number marks missing times, name it in the `_FillValue` attribute."
            )
        whole, fraction, spacing = _split(counts, self.months or 1)
        length: np.ndarray | int
        if self.months:
            day = self._days_after_months(whole.astype(np.int64))
            length = DAY * (self._days_after_months(whole.astype(np.int64) + 1) - day)
            nanosecond = np.full(len(day), self.origin % DAY)
        else:
            day, nanosecond = self._after_steps(whole)
            length = self.step
        if fraction.any():
            gap = _smallest_gap((whole + fraction)[~missing])
            if self.months:  # The year 1960.083 means the start of February.
                nearest = np.rint(fraction)
                is_near = abs(fraction - nearest) <= min(0.005, gap / 100)
                fraction = np.where(is_near, nearest, fraction)
            nanosecond += _rounded(fraction, spacing, gap, length)
            # Sums of floats, and floats that were written with six decimals, miss the hour by more
            # than their precision explains. The hour decides the day and the month too.
            slack = np.minimum(SECOND / 2, length * min(1e-5, gap / 100))
            hour = (nanosecond + HOUR // 2) // HOUR * HOUR
            is_near = (abs(nanosecond - hour) <= slack) & (fraction != 0)
            nanosecond = np.where(is_near, hour, nanosecond)
        return *carried(day, nanosecond), missing

    def _after_steps(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the origin plus whole numbers of a unit that has a fixed length."""
        days, rest = np.divmod(counts, max(DAY // self.step, 1))
        day = days.astype(np.int64) * max(self.step // DAY, 1) + self.origin // DAY
        return day, rest.astype(np.int64) * self.step + self.origin % DAY

    def _days_after_months(self, counts: np.ndarray) -> np.ndarray:
        """Return the origin's day of the month in later months, or the last day of a short one."""
        day = np.array([self.origin // DAY])
        month = months_of(day, self.calendar)
        same_day = (
            first_days(month + counts, self.calendar) + day - first_days(month, self.calendar)
        )
        return np.minimum(same_day, first_days(month + counts + 1, self.calendar) - 1)


def carried(day: np.ndarray, nanosecond: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Move whole days from the nanoseconds to the days, so that 0 <= nanosecond < `DAY`."""
    days = nanosecond // DAY
    return day + days, nanosecond - days * DAY


def _origin(text: str, calendar: str) -> int | None:
    """Return the nanoseconds from day 0 to a written date in UTC, or None if it is no date."""
    found = _ORIGIN.fullmatch(text)
    if not found:
        return None
    year, month, day = (int(found[part] or 1) for part in ("year", "month", "day"))
    number = day_number(year, month, day, calendar)
    if number is None:
        return None
    hour, minute, second, zone_hours, zone_minutes = (
        Fraction(found[part] or 0)
        for part in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    zone = (HOUR * zone_hours + MINUTE * zone_minutes) * (-1 if found["sign"] == "-" else 1)
    return round(DAY * number + HOUR * hour + MINUTE * minute + SECOND * second - zone)


def _split(counts: np.ndarray, scale: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the whole part of `scale * counts`, its fraction, and the spacing of such floats."""
    if counts.dtype.kind != "f":
        wide = counts.astype(np.uint64 if counts.dtype.kind == "u" else np.int64)
        return wide * scale, np.zeros(1), np.zeros(1)
    scaled = counts.astype(np.float64) * scale
    whole = np.floor(scaled)
    return whole, scaled - whole, np.spacing(abs(counts)).astype(np.float64) * scale


def _smallest_gap(counts: np.ndarray) -> float:
    """Return the smallest difference between neighbours that are not equal."""
    gaps = abs(np.diff(counts))
    return float(gaps[gaps > 0].min(initial=np.inf))


def _rounded(
    fraction: np.ndarray, spacing: np.ndarray, gap: float, length: np.ndarray | int
) -> np.ndarray:
    """Return fractions of a unit as the roundest nanoseconds that their floats can stand for.

    A float is off by half its `spacing` when it is stored, and by a few spacings after arithmetic.
    The larger error is assumed only where it is small beside the `gap` between the times.
    """
    exact = fraction * length
    least, most = spacing / 2 * length, np.minimum(2 * spacing, gap / 4) * length
    # Fractions of minutes and of longer units stop at microseconds, as cftime's do.
    finest = STEPS["microseconds"] if np.min(length) >= MINUTE else 1
    best = np.rint(exact / finest) * finest
    for step in reversed(STEPS.values()):
        if step > finest:
            nearest = np.rint(exact / step) * step
            is_near = abs(nearest - exact) <= np.maximum(least, np.minimum(most, step / 16))
            best = np.where(is_near, nearest, best)
    return best.astype(np.int64)
