"""Finding the samples or features whose label has a value, or lies in a range of values."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._axes import Coordinate, is_text, tally, texts
from .._errors import InputError
from .._text import nearest
from .align import as_text, period_of
from .calendars import day_number, first_days, iso_texts, months_of
from .dates import read_dates
from .time_units import DAY, HOUR, MINUTE, SECOND
from .times import CALENDAR_FIELDS, Times

DATE_FIELDS = "year", *CALENDAR_FIELDS

_DATE = r"-?\d{4,9}(?:-\d\d?(?:-\d\d?(?:[T ]\d\d?(?::\d\d(?::\d\d(?:\.\d{1,9})?)?)?)?)?)?"
_NUMBER = r"[-+]?(?:\d{1,99}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d\d?)?"
_WORDS = {"true": "1", "false": "0"}
_MOST_LISTED = 12  # A message lists up to this many distinct numbers, and gives the extent of more.


def is_dates(text: str) -> bool:
    """Return whether text is a date, such as "2000-03", or a range of dates."""
    return _ends(_DATE, text) is not None


def is_range(text: str) -> bool:
    """Return whether text is a range of numbers or of dates, and not a single value."""
    return any(_ends(it, text) not in (None, (text, text)) for it in (_NUMBER, _DATE))


@dataclass(frozen=True)
class LabelValues:
    """The value of one label for each sample or feature."""

    name: str
    labels: Coordinate | Times
    is_cyclic: bool = False
    """Whether a range may run past the last value and start again, as the months 11:2 do."""

    def calendar_field(self, field: str) -> "LabelValues":
        """Return one of `DATE_FIELDS` for each of these dates."""
        if (times := self._times) is None:
            raise InputError(f'"{self.name}" does not hold dates, and so has no {field}.')
        is_year = field == "year"
        day = times.local_clock()[0]
        values = months_of(day, times.dating) // 12 if is_year else times.field(field)
        values = texts(values) if field == "season" else np.where(times.missing, np.nan, values)
        return LabelValues(f"{self.name}.{field}", Coordinate(values), is_cyclic=not is_year)

    def has_text(self, text: str) -> bool:
        """Return whether this very text is a value, whatever commas or colons it holds."""
        return self._texts is not None and bool((self._texts == text).any())

    def matching(self, text: str) -> np.ndarray:
        """Return a mask of those that have one value, or lie in one range with both its ends."""
        if (dates := _ends(_DATE, text)) and (times := self._times_for(text)) is not None:
            return _during(times, *dates)
        if isinstance(self.labels, Times):
            raise InputError(
                f"{text!r} is not a date or a range of dates. Write them like 1991, 1991-02 or "
                "1991-02-28T06:00, with four digits for the year."
            )
        is_word = text.lower() in _WORDS
        if (own := self._texts) is not None:
            if is_word:
                return np.strings.lower(own) == text.lower()
            if re.fullmatch(_NUMBER, text):
                return self._spelt_alike == as_text(texts([text]))
            if self.has_text(text) or not _ends(_NUMBER, text):
                return own == text
        if text.lower() == "nan":
            return np.isnan(self._numbers)
        if not (ends := _ends(_NUMBER, _WORDS[text.lower()] if is_word else text)):
            return np.zeros(len(self._numbers), bool)
        low, high = (_number(end) if end else None for end in ends)
        if self.is_cyclic and low is not None and high is not None and low > high:
            return (self._numbers >= low) | (self._numbers <= high)
        return _between(self._numbers, low, high, period_of(self.name, self.labels))

    def described(self, text: str) -> str:
        """Return a sentence on the values that there are, for one who asked for `text` in vain."""
        if (times := self._times_for(text) if is_dates(text) else None) is not None:
            day, nanosecond = (each[~times.missing] for each in times.local_clock())
            ends = np.lexsort((nanosecond, day))[[0, -1]] if len(day) else slice(0)
            values = iso_texts(day[ends], nanosecond[ends], times.dating).tolist()
            values = [value.removesuffix(" 00:00:00") for value in values]
            return _extent(values)
        numbers = np.unique(self._numbers[~np.isnan(self._numbers)])
        if self._texts is not None and not (_ends(_NUMBER, text) and len(numbers) > _MOST_LISTED):
            return nearest(text, tally(self._texts)[0].tolist(), "values")
        values = as_text(numbers if len(numbers) <= _MOST_LISTED else numbers[[0, -1]]).tolist()
        is_whole = 0 < len(numbers) <= _MOST_LISTED
        return f"The values are {', '.join(values)}." if is_whole else _extent(values)

    @cached_property
    def _texts(self) -> np.ndarray | None:
        labels = self.labels
        return labels.values if isinstance(labels, Coordinate) and is_text(labels.values) else None

    @cached_property
    def _spelt_alike(self) -> np.ndarray:
        assert self._texts is not None
        return as_text(self._texts)

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The labels as numbers, with NaN for text that spells none, such as the chromosome X."""
        assert isinstance(self.labels, Coordinate)
        values = self.labels.values
        if not is_text(values):
            return values.astype(np.int8) if values.dtype.kind == "b" else values
        with suppress(ValueError):
            return values.astype(float)
        cells = values.tolist()
        numbers = {it: float(it) if re.fullmatch(_NUMBER, it) else np.nan for it in set(cells)}
        return np.array([numbers[cell] for cell in cells])

    def _times_for(self, text: str) -> Times | None:
        """Return the labels as times. Text that only resembles dates can still equal `text`."""
        try:
            return self._times
        except InputError:
            if self.has_text(text):
                return None
            raise

    @cached_property
    def _times(self) -> Times | None:
        if isinstance(self.labels, Times):
            return self.labels
        return None if self._texts is None else read_dates(self._texts, f'"{self.name}"')


def _extent(ends: list[str]) -> str:
    return f"The values run from {ends[0]} to {ends[-1]}." if ends else "All values are missing."


def _ends(pattern: str, text: str) -> tuple[str, str] | None:
    """Return the ends of a range, with "" for an open end. A single value is both ends."""
    if re.fullmatch(pattern, text):
        return text, text
    found = re.fullmatch(f"({pattern}|) *: *({pattern}|)", text)
    return (found[1], found[2]) if found else None


def _number(text: str) -> float:
    """Read a number. A whole number stays an int, since ids may have more digits than a float."""
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _between(
    values: np.ndarray, low: float | None, high: float | None, period: float | None
) -> np.ndarray:
    """Return a mask of the values in a range. With a `period`, it runs east from `low`."""
    if period or values.dtype.kind == "f":
        values = values.astype(float, copy=False)
    if low is None or high is None:
        low, high, period = -np.inf if low is None else low, np.inf if high is None else high, None
    if period and abs(high - low) >= period:
        return ~np.isnan(values)
    low, high = _as_stored(values, low, period), _as_stored(values, high, period)
    if period:
        return (values - low) % period <= (high - low) % period
    return (values >= min(low, high)) & (values <= max(low, high))


def _as_stored(values: np.ndarray, number: float, period: float | None) -> float:
    """Return the value that differs from a number only by rounding, or else the number itself.

    The value may have been rounded to float32, or be the result of sums as in `numpy.arange`.
    """
    if values.dtype.kind != "f" or not values.size or abs(number) == np.inf:
        return number
    offsets = (values - number + period / 2) % period - period / 2 if period else values - number
    distances = np.nan_to_num(abs(offsets), nan=np.inf)
    distance, value = distances.min(), float(values[distances.argmin()])
    if not np.isfinite(value) or value.is_integer():
        return number
    step = distances.min(where=distances > distance, initial=max(abs(value), 1))
    single = np.float32(value)
    rounding = abs(float(np.spacing(single))) if float(single) == value else 0
    return value if distance <= max(rounding, 1e-9 * step) else number


def _during(times: Times, first: str, last: str) -> np.ndarray:
    """Return a mask of the times from the start of one date's period to the end of another's."""
    day, nanosecond = times.local_clock()

    def since(instant: int) -> np.ndarray:
        whole, rest = divmod(instant, DAY)
        return (day > whole) | ((day == whole) & (nanosecond >= rest)) if rest else day >= whole

    edges = [edge for date in (first, last) if date for edge in _period(date, times.dating)]
    mask = ~times.missing
    if first:
        mask &= since(min(edges))
    if last:
        mask &= ~since(max(edges))
    return mask


def _period(date: str, calendar: str) -> tuple[int, int]:
    """Return the nanoseconds from day 0 to the start of a date's period, and to its end."""
    fields = re.findall(r"^-\d+|\d+", date)
    given = len(fields)
    year, month, day, hour, minute, second = map(int, [*fields, *"011000"[given:]][:6])
    number = day_number(year, month, day, calendar)
    if number is None or hour > 23 or minute > 59 or second > 59:
        raise InputError(f"{date} is not a date of the {calendar} calendar.")
    start = number * DAY + hour * HOUR + minute * MINUTE + second * SECOND
    if given <= 2:
        following = months_of(np.array([number]), calendar) + (12 if given == 1 else 1)
        return start, first_days(following, calendar).item() * DAY
    if given <= 6:
        return start, start + (DAY, HOUR, MINUTE, SECOND)[given - 3]
    length = SECOND // 10 ** len(fields[6])
    return start + int(fields[6]) * length, start + (int(fields[6]) + 1) * length
