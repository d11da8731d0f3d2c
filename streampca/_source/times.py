"""The times of samples as one exact value, whatever they were read from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import isfinite

import numpy as np

from .._axes import Coordinate
from .._errors import InputError
from .calendars import (
    CALENDARS,
    DAY_OF_1970,
    calendar_named,
    family_of,
    first_days,
    iso_texts,
    month_text,
    months_of,
)
from .time_units import DAY, HOUR, SECOND, STEPS, TimeUnits, carried

CALENDAR_FIELDS = "month", "season", "dayofyear", "hour"

_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
_NUMPY_UNITS = dict(zip(("D", "h", "m", "s", "ms", "us", "ns"), STEPS, strict=True))
# This attribute lists each change of offset as "second:offset". The second counts from day 0 in
# UTC, and the offset is in nanoseconds.
_OFFSETS = "utc_offsets"
_MOST_OFFSETS = 1000  # An HDF5 attribute holds 64 kB.


@dataclass(frozen=True, eq=False)
class Times:
    """An instant for each sample, in one calendar.

    Elapsed time comes from `day` and `nanosecond`, which are in UTC. Calendar fields and labels
    come from the local clock, which is `offset` ahead of UTC.
    """

    dating: str  # the exact calendar, one of `CALENDARS`, which gives each day its date
    day: np.ndarray  # (n,) int64, as cftime's `toordinal` counts
    nanosecond: np.ndarray  # (n,) int64, from the start of the day
    missing: np.ndarray  # (n,) bool; the other arrays mean nothing where this is true
    offset: np.ndarray | None = None  # (n,) int64 nanoseconds, or None if all are 0
    counts: np.ndarray | None = None
    """(n,) the stored numbers, if they count months or years. Trends in format 2 used them."""
    shift: np.ndarray | None = None
    """(n,) the nanoseconds from each stored time to the middle of its bounds, as float64.

    This is NaN where the bounds are unknown, and None if the data names no bounds.
    """

    @classmethod
    def of(cls, coordinate: Coordinate, bounds: np.ndarray | None = None) -> "Times | None":
        """Read numbers whose units are like "days since 2000-01-01", or return None for others.

        A sample that has both of its `bounds`, (n, 2) in the same units, is dated at their middle.
        """
        if not is_time(coordinate):
            return None
        units = TimeUnits.parse(coordinate.attrs)
        day, nanosecond, missing = units.instants(coordinate.values.ravel())
        shift = None
        if bounds is not None:
            if bounds.shape != (len(day), 2) or bounds.dtype.kind not in "iuf":
                raise InputError(
                    f"The bounds of {len(day):,} times must be numbers of shape ({len(day)}, 2), "
                    f"but they are {bounds.dtype} of shape {bounds.shape}."
                )
            start, end = (cls(units.calendar, *units.instants(side)) for side in bounds.T)
            days, odd = np.divmod(start.day + end.day, 2)
            middle = carried(days, (odd * DAY + start.nanosecond + end.nanosecond) // 2)
            unbounded = start.missing | end.missing
            shift = (middle[0] - day) * float(DAY) + (middle[1] - nanosecond)
            shift = np.where(unbounded, np.nan, np.where(missing, 0, shift))
            day, nanosecond = np.where(unbounded, (day, nanosecond), middle)
            missing = missing & unbounded
        counts = None if units.step else coordinate.values.ravel()
        times = cls(units.calendar, day, nanosecond, missing, counts=counts, shift=shift)
        return _with_offsets(times, str(coordinate.attrs.get(_OFFSETS, "")))

    @classmethod
    def of_datetimes(cls, dates: np.ndarray, offsets: np.ndarray | None = None) -> "Times":
        """Read datetime64 values. `offsets`, as timedelta64, put the local clock ahead of them."""
        unit, _ = np.datetime_data(dates.dtype)
        if unit not in _NUMPY_UNITS:
            unit = "D" if unit in ("Y", "M", "W") else "ns"
        attrs = {"units": f"{_NUMPY_UNITS[unit]} since 1970-01-01"}
        counts = dates.ravel().astype(f"M8[{unit}]").view(np.int64)
        day, nanosecond, missing = TimeUnits.parse(attrs).instants(counts)
        if offsets is not None:
            offsets = np.where(missing, 0, offsets.ravel().astype("m8[ns]").view(np.int64))
        return cls("proleptic_gregorian", day, nanosecond, missing, offsets)

    @classmethod
    def joined(cls, pieces: Sequence["Times"]) -> "Times":
        """Join one or more pieces, after moving each to the same dates in the first's calendar."""
        moved = [piece.in_calendar(pieces[0].dating) for piece in pieces]
        arrays = ((it.day, it.nanosecond, it.missing, it.offsets()) for it in moved)
        day, nanosecond, missing, offset = map(np.concatenate, zip(*arrays, strict=True))
        own = [piece.counts for piece in pieces if piece.counts is not None]
        counts = np.concatenate(own) if len(own) == len(pieces) else None
        offsets = offset if offset.any() else None
        shift = np.concatenate([piece.shifts() for piece in pieces])
        shifts = shift if shift.any() else None
        return cls(pieces[0].dating, day, nanosecond, missing, offsets, counts, shifts)

    def __len__(self) -> int:
        return len(self.day)

    def __getitem__(self, index: slice | np.ndarray) -> "Times":
        arrays = self.day, self.nanosecond, self.missing, self.offset, self.counts, self.shift
        day, nanosecond, missing, *rest = (None if it is None else it[index] for it in arrays)
        assert day is not None and nanosecond is not None and missing is not None
        return Times(self.dating, day, nanosecond, missing, *rest)

    @property
    def calendar(self) -> str:
        """The name of the calendar's family, as `calendar_of` gives it."""
        return family_of(self.dating)

    def same_as(self, other: "Times") -> bool:
        """Return whether both have the same calendar, instants, local clocks and missing times."""
        if self.calendar != other.calendar or not np.array_equal(self.missing, other.missing):
            return False
        same = (self.day == other.day) & (self.nanosecond == other.nanosecond)
        return bool((same & (self.offsets() == other.offsets()) | self.missing).all())

    def field(self, name: str) -> np.ndarray:
        """Return one of `CALENDAR_FIELDS` for each time. A missing time gives -1, or "" as text."""
        if name not in CALENDAR_FIELDS:
            raise ValueError(f"{name!r} is not one of {', '.join(CALENDAR_FIELDS)}.")
        day, nanosecond = self.local_clock()
        if name == "hour":
            return np.where(self.missing, -1, nanosecond // HOUR)
        months = months_of(day, self.dating)
        if name == "season":
            return np.where(self.missing, "", _SEASONS[(months + 1) % 12 // 3])
        if name == "month":
            return np.where(self.missing, -1, months % 12 + 1)
        return np.where(self.missing, -1, day - first_days(months // 12 * 12, self.dating) + 1)

    def days(self, calendar: str | None = None) -> np.ndarray:
        """Return the days from day 0 of this calendar or of another, with NaN for missing times."""
        return self.days_since(0.0, calendar)

    def days_since(self, origin: float, calendar: str | None = None) -> np.ndarray:
        """Return `days(calendar) - origin`, without the digits that rounding `days` would lose."""
        times = self if calendar is None else self.in_calendar(calendar_named(calendar))
        fraction, whole = np.modf(np.float64(origin))
        days = (times.day - whole) + (times.nanosecond / DAY - fraction)
        return np.where(self.missing, np.nan, days)

    def as_coordinate(self) -> Coordinate:
        """Return counts in the coarsest exact unit, which `Times.of` and xarray can read.

        Counts are int64, or float64 with NaN if a time is missing. If the offsets from UTC change
        too often for an attribute to list them, the counts follow the local clock.
        """
        known = self[np.flatnonzero(~self.missing)]
        offsets = _offsets_as_text(known)
        day, nanosecond = (known.day, known.nanosecond) if offsets else known.local_clock()
        month = np.array([12 * 1970])
        if len(known):
            month = months_of(day.min(keepdims=True), self.dating)
        day = day - first_days(month, self.dating)
        span = (int(day.max(initial=0)) + 1) * DAY
        units = [unit for unit, step in STEPS.items() if span // step < 2**63]
        if self.calendar != "standard":  # xarray reads these with cftime, which has no nanoseconds
            units = [unit for unit in units if unit != "nanoseconds"]
        unit = next((unit for unit in units if not (nanosecond % STEPS[unit]).any()), units[-1])
        counts = np.full(len(self), np.nan) if self.missing.any() else np.empty_like(self.day)
        counts[~self.missing] = day * (DAY // STEPS[unit]) + nanosecond // STEPS[unit]
        origin = month_text(month.item(), self.dating)
        attrs = {"units": f"{unit} since {origin}-01", "calendar": self.dating}
        return Coordinate(counts, attrs | {_OFFSETS: offsets} if offsets else attrs)

    def as_labels(self) -> np.ndarray:
        """Return the local times as datetime64, or as ISO text if datetime64 cannot hold them."""
        day, nanosecond = self.local_clock()
        days = np.where(self.missing, 0, day - DAY_OF_1970)
        nanosecond = np.where(self.missing, 0, nanosecond)
        reach = (int(abs(days).max(initial=0)) + 1) * DAY
        unit, step = ("ns", 1) if reach < 2**63 and (nanosecond % 1000).any() else ("us", 1000)
        if self.calendar != "standard" or reach // step >= 2**63:
            return np.where(self.missing, "", iso_texts(day, nanosecond, self.dating))
        dates = (days * (DAY // step) + nanosecond // step).view(f"M8[{unit}]")
        dates[self.missing] = "NaT"
        return dates

    def offsets(self) -> np.ndarray:
        """Return the nanoseconds by which the local clock is ahead of UTC at each time."""
        return np.zeros_like(self.day) if self.offset is None else self.offset

    def shifts(self) -> np.ndarray:
        """Return `shift`, with zeros if the data names no bounds."""
        return np.zeros(len(self)) if self.shift is None else self.shift

    @property
    def lacks_bounds(self) -> bool:
        """Whether the data names bounds and has none of them, as a DataArray does."""
        return self.shift is not None and bool(len(self)) and bool(np.isnan(self.shift).all())

    def without_bounds(self) -> "Times":
        """Return the times as they are stored, and not at the middle of their bounds."""
        days, rest = np.divmod(np.nan_to_num(self.shifts()), DAY)
        day, nanosecond = carried(
            self.day - days.astype(np.int64), self.nanosecond - rest.astype(np.int64)
        )
        return replace(self, day=day, nanosecond=nanosecond, shift=None)

    def local_clock(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the day and the nanosecond that the local clock shows."""
        if self.offset is None:
            return self.day, self.nanosecond
        return carried(self.day, self.nanosecond + self.offset)

    def in_calendar(self, calendar: str) -> "Times":
        """Move each time to the same date in another calendar.

        Where a month has two lengths, the time from the last day that both have to the end of the
        month is scaled to fit. The local clock stays on that day, and keeps its time of day.
        """
        if family_of(calendar) == self.calendar:
            return self
        if calendar not in CALENDARS:
            raise InputError(f'The calendar "{calendar}" is not one of {", ".join(CALENDARS)}.')
        day, nanosecond = self.local_clock()
        months = months_of(day, self.dating)
        old_start, new_start = first_days(months, self.dating), first_days(months, calendar)
        old_length = first_days(months + 1, self.dating) - old_start
        new_length = first_days(months + 1, calendar) - new_start
        shared = np.minimum(old_length, new_length) - 1  # the days that need no scaling
        kept = np.minimum(day - old_start, shared)
        rest = (day - old_start - kept) * DAY + nanosecond
        scaled = np.where(
            kept < shared, rest, rest * (new_length - shared) // (old_length - shared)
        )
        elapsed = scaled - self.offsets()
        moved = carried(new_start + kept, elapsed)
        return Times(calendar, *moved, self.missing, nanosecond - elapsed)


def _seconds(times: Times) -> np.ndarray:
    return times.day * (DAY // SECOND) + times.nanosecond // SECOND


def _offsets_as_text(times: Times) -> str:
    """List the changes of offset, or return "" if no short list gives each time its offset."""
    if times.offset is None or not times.offset.any():
        return ""
    order = np.argsort(_seconds(times))
    changes = order[np.r_[True, np.diff(times.offset[order]) != 0]]
    if len(changes) > _MOST_OFFSETS:
        return ""
    text = " ".join(map("{}:{}".format, _seconds(times[changes]), times.offset[changes]))
    return text if _with_offsets(times, text).same_as(times) else ""


def _with_offsets(times: Times, text: str) -> Times:
    """Return the same instants with the offsets that `_offsets_as_text` listed."""
    changes = re.findall(r"(?<!\S)(-?\d{1,18}):(-?\d{1,18})(?!\S)", text)
    if not changes:
        return times
    seconds, offsets = np.array(changes).astype(np.int64).T
    return replace(times, offset=offsets[np.searchsorted(seconds[1:], _seconds(times), "right")])


def in_units_of(first: Coordinate, piece: Coordinate) -> Coordinate:
    """Return `piece` in the units of `first` if both are times of one calendar, else unchanged.

    Each file of a series may count its times from its own first date, as xarray's do.
    """
    if all(piece.attrs.get(key) == first.attrs.get(key) for key in ("units", "calendar")):
        return piece
    ours, theirs = _fixed_units(first), _fixed_units(piece)
    if not ours or not theirs or calendar_of(first) != calendar_of(piece):
        return piece
    scale = _exact(Fraction(theirs.step, ours.step))
    shift = _exact(Fraction(theirs.origin - ours.origin, ours.step))
    times = [_exact(at) * scale + shift if isfinite(at) else at for at in piece.values.tolist()]
    # A count of nanoseconds may be rounded. Any coarser count that is not whole needs floats, which
    # also round the other pieces once they are joined.
    slack = ours.step == STEPS["nanoseconds"]
    fit = (-(2**63) < at < 2**63 and (slack or at == round(at)) for at in times)
    if _is_whole(first) and all(fit):
        return Coordinate(np.array([round(at) for at in times], np.int64), first.attrs)
    return Coordinate(np.array(times, np.float64), first.attrs)


def in_common_units(pieces: Sequence[Coordinate]) -> list[Coordinate]:
    """Convert all pieces to the units of the first, or to finer units that keep integers whole."""
    first = pieces[0]
    converted = [in_units_of(first, piece) for piece in pieces]
    if all(map(_is_whole, pieces)) and not all(map(_is_whole, converted)):
        units = _fixed_units(first)
        assert units
        for unit in (unit for unit in STEPS if STEPS[unit] < units.step):
            finer = Coordinate(
                first.values, {**first.attrs, "units": f"{unit} since {units.since}"}
            )
            attempt = [in_units_of(finer, piece) for piece in pieces]
            if all(map(_is_whole, attempt)):
                return attempt
    return converted


def is_time(coordinate: Coordinate) -> bool:
    return coordinate.values.dtype.kind in "iuf" and " since " in str(coordinate.attrs.get("units"))


def calendar_of(coordinate: Coordinate) -> str:
    """Return one name for all the calendars whose days can be compared."""
    return family_of(calendar_named(coordinate.attrs.get("calendar", "standard")))


def _exact(number: float | Fraction) -> int | Fraction:
    """Return a whole number as an int, whose arithmetic is many times as fast as a Fraction's."""
    return whole if (whole := int(number)) == number else Fraction(number)


def _is_whole(coordinate: Coordinate) -> bool:
    return coordinate.values.dtype.kind in "iu"


def _fixed_units(coordinate: Coordinate) -> TimeUnits | None:
    """Return the units of a time coordinate if they are understood and have a fixed length."""
    if not is_time(coordinate):
        return None
    try:
        units = TimeUnits.parse(coordinate.attrs)
    except InputError:
        return None
    return units if units.step else None
