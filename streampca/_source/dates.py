"""Read dates that are written as text.

A column has few patterns, such as "00/00/0000 0:00". Each pattern is matched once, and the digits
of all its cells are then read together.
"""

import re
from dataclasses import dataclass
from itertools import islice

import numpy as np

from .._axes import TEXT
from .._errors import InputError
from .calendars import first_days
from .time_units import DAY, HOUR, MINUTE, SECOND, carried
from .times import Times

_CALENDAR = "proleptic_gregorian"
_MISSING = {"", "na", "nat", "nan", "n/a", "#n/a", "<na>", "null", "none", "\\n"}
_JUDGED = 8  # the number of leading cells that decide whether a column holds dates
_WIDTH = 64  # the characters of a cell that are read, which is more than any date has
_BATCH = 2**14  # the cells that are read together

_ZONE = r" *(z|utc|gmt)?((?P<sign>[+-])(?P<zone_hours>00?)(:?(?P<zone_minutes>00))?)?"
_TIME = (
    r"((t|,? +)(?P<hour>00?)(:(?P<minute>00?)(:(?P<second>00?)([.,](?P<fraction>0+))?)?)?"
    rf"( *(?P<half>[ap])\.?m\.?)?{_ZONE}|z)?"
)
# These match a cell whose digits were all replaced by 0. The groups `early` and `late` are a day
# and a month in an order that the whole column decides.
_FORMS = [
    re.compile(rf"\s*{form}\s*", re.IGNORECASE)
    for form in (
        r"(?P<year>0000)(?P<mark>[-/.])(?P<month>00?)(?P=mark)(?P<day>00?)" + _TIME,
        r"(?P<year>0000)[-/](?P<month>00)",
        r"(?P<year>0000)(?P<month>00)(?P<day>00)t(?P<hour>00)(?P<minute>00)"
        r"((?P<second>00)([.,](?P<fraction>0+))?)?" + _ZONE,
        r"(?P<day>00?)\. ?(?P<month>00?)\. ?(?P<year>0000)" + _TIME,
        r"(?P<early>00?)(?P<mark>[-/])(?P<late>00?)(?P=mark)(?P<year>0000)" + _TIME,
        r"(?P<early>00?)/(?P<late>00?)/(?P<short_year>00)" + _TIME,
        r"(?P<early>00)(?P<mark>[-.])(?P<late>00)(?P=mark)(?P<short_year>00)" + _TIME,
    )
]
_ADVICE = "Write dates as YYYY-MM-DD."


@dataclass(frozen=True)
class _Cells:
    """The numbers in a column of dates.

    A first axis of length 2 has them as read with the day first, and as read with the month first.
    """

    day: np.ndarray  # (2, n) the number of the day
    valid: np.ndarray  # (2, n) whether the cell is a date or is missing
    nanosecond: np.ndarray  # (n,) on the written clock
    offset: np.ndarray  # (n,) the written clock's offset from UTC, in nanoseconds
    missing: np.ndarray  # (n,)


def read_dates(texts: np.ndarray, name: str) -> Times | None:
    """Return the dates in a column of text, or None if its first cells are mostly not dates.

    Raise an InputError if a cell is not a date, or if the dates can be read in two ways. The
    message begins with `name`, which says where the column is.
    """
    texts = texts.ravel()
    heads = (str(cell)[:_WIDTH] for cell in texts)
    judged = list(islice((cell for cell in heads if not _is_missing(cell)), _JUDGED))
    if not judged or 2 * sum(map(_resembles_date, judged)) < len(judged):
        return None
    n = len(texts)
    cells = _Cells(
        np.zeros((2, n), np.int64),
        np.zeros((2, n), bool),
        np.zeros(n, np.int64),
        np.zeros(n, np.int64),
        np.zeros(n, bool),
    )
    for start in range(0, n, _BATCH):
        if not _read_batch(texts[start : start + _BATCH], start, cells):
            break
    # If neither order fits every cell, blame the cell at which the better order fails.
    fitting = [n if valid.all() else int(valid.argmin()) for valid in cells.valid]
    if max(fitting) < n:
        raise _not_a_date(texts, max(fitting), name, bool(cells.valid[:, max(fitting)].any()))
    differs = cells.day[0] != cells.day[1]
    if min(fitting) == n and differs.any():
        raise InputError(
            f"{name} has dates such as {_cell(texts, int(differs.argmax()))}, which are ambiguous: "
            f"every one can be read with the day first or with the month first. {_ADVICE}"
        )
    day, nanosecond = carried(cells.day[fitting.index(n)], cells.nanosecond - cells.offset)
    offset = cells.offset if cells.offset.any() else None
    return Times(_CALENDAR, day, nanosecond, cells.missing, offset)


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def _match(cell: str) -> re.Match[str] | None:
    """Find where the parts of a date are in a cell."""
    pattern = re.sub("[1-9]", "0", cell)
    return next(filter(None, (form.fullmatch(pattern) for form in _FORMS)), None)


def _resembles_date(cell: str) -> bool:
    """Return whether a cell has the form of a date and a possible month, unlike "1234-56-78"."""
    found = _match(cell)
    if not found:
        return False
    parts = {"month", "early", "late"} & found.groupdict().keys()
    return any(1 <= int(cell[slice(*found.span(part))]) <= 12 for part in parts)


def _read_batch(texts: np.ndarray, start: int, cells: _Cells) -> bool:
    """Fill in `cells` from row `start`. Stop and return False at a cell of an unknown pattern."""
    cut = texts.astype(f"U{_WIDTH}")
    width = max(int(np.strings.str_len(cut).max()), 1)
    codes = np.minimum(cut.view(np.uint32).reshape(-1, _WIDTH)[:, :width], 255).astype(np.uint8)
    digits = codes - np.uint8(ord("0"))  # other characters wrap round to 10 or more
    patterns = (codes - digits * (digits < 10)).view(f"S{width}").ravel()
    unread = np.arange(len(texts))
    while unread.size:
        cell = str(cut[unread[0]])
        alike = patterns == patterns[0]
        rows, unread, patterns = unread[alike], unread[~alike], patterns[~alike]
        found = _match(cell)
        if _is_missing(cell):
            cells.missing[start + rows] = cells.valid[:, start + rows] = True
        elif found and "year" in found.groupdict():
            _read_pattern(found, digits[rows], start + rows, cells)
        else:
            return False
    return True


def _read_pattern(
    found: re.Match[str], digits: np.ndarray, rows: np.ndarray, cells: _Cells
) -> None:
    """Fill in some rows of `cells` from their digits, (rows, characters), which share a pattern."""
    parts = {part: text for part, text in found.groupdict().items() if text}

    def number(part: str, default: int = 0) -> np.ndarray:
        if part not in parts:
            return np.array(default)
        value = np.zeros(len(rows), np.int64)
        for place in range(*found.span(part))[:9]:
            value = 10 * value + digits[:, place]
        return value

    hour, minute, second = number("hour"), number("minute"), number("second")
    fraction = number("fraction") * 10 ** max(9 - len(parts.get("fraction", "")), 0)
    zone_hours, zone_minutes = number("zone_hours"), number("zone_minutes")
    valid = (minute < 60) & (second <= 60) & (zone_hours < 24) & (zone_minutes < 60)
    if "half" in parts:
        valid = valid & (hour <= 12)
        hour = hour % 12 + (12 if parts["half"] in "pP" else 0)
    nanosecond = HOUR * hour + MINUTE * minute + SECOND * second + fraction
    valid = valid & ((hour < 24) | (nanosecond == DAY))  # 24:00 is the end of the day
    cells.nanosecond[rows] = nanosecond
    sign = -1 if parts.get("sign") == "-" else 1
    cells.offset[rows] = sign * (HOUR * zone_hours + MINUTE * zone_minutes)

    if "early" in parts:
        day = np.stack([number("early"), number("late")])
        month = day[::-1]
    else:
        day, month = number("day", 1), number("month")
    months = 12 * number("year") + month - 1
    days = first_days(months, _CALENDAR) + day - 1
    in_month = (day >= 1) & (days < first_days(months + 1, _CALENDAR))
    cells.day[:, rows] = days
    cells.valid[:, rows] = valid & (month >= 1) & (month <= 12) & in_month


def _cell(texts: np.ndarray, row: int) -> str:
    """Quote a cell and give its row, for a message."""
    return f'"{str(texts[row])[:_WIDTH].strip()}" in row {row}'


def _not_a_date(texts: np.ndarray, row: int, name: str, fits_other_order: bool) -> InputError:
    found = _match(str(texts[row])[:_WIDTH])
    if found and "short_year" in found.groupdict():
        cause = "which is ambiguous because its year has two digits"
    elif fits_other_order:
        cause = "whose day and month are not in the same order as in the rows before"
    else:
        cause = "which is not a date"
    return InputError(f"{name} has {_cell(texts, row)}, {cause}. {_ADVICE}")


def date_texts(dates: np.ndarray) -> np.ndarray:
    """Return datetime64 values as pandas prints each of them, with "" for NaT."""
    spelt = np.datetime_as_string(dates, "ns")
    for unit in ("us", "s"):
        spelt = np.where(
            dates.astype(f"M8[{unit}]") == dates, np.datetime_as_string(dates, unit), spelt
        )
    return np.where(np.isnat(dates), "", np.strings.replace(spelt, "T", " ")).astype(TEXT)
