"""The calendars of the CF conventions, as arithmetic on whole arrays of days and months.

Days are numbered as cftime's `toordinal` numbers them. Months are numbered from January of the
year 0, which is the year before the year 1 in every calendar.
"""

from collections.abc import Callable

import numpy as np

DAY_OF_1970 = 2_440_588  # 1 January, in the standard calendar

CALENDARS = "standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day", "tai"
_SPELLINGS = {
    "": "standard",
    "gregorian": "standard",
    **dict.fromkeys(("365", "365_day", "365_days", "365day", "no_leap"), "noleap"),
    **dict.fromkeys(("366", "366_day", "366_days", "366day", "allleap"), "all_leap"),
    **dict.fromkeys(("360", "360_days", "360day"), "360_day"),
}
_YEAR_LENGTHS = {"julian": 365.25, "noleap": 365, "all_leap": 366, "360_day": 360}
_GREGORIAN_YEAR = 365.2425
# The days from 1 March to the first of each month, from March to February.
_FROM_MARCH = np.cumsum([0, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31])
# The standard calendar is Julian until 4 October 1582, and goes on with 15 October.
_REFORM_MONTH = 12 * 1582 + 9
_REFORM_DAY = 2_299_161
# These calendars write the year before the year 1 as -1.
_WITHOUT_YEAR_0 = "standard", "julian"


def calendar_named(spelling: object) -> str:
    """Return the name in `CALENDARS` for a file's spelling, or the spelling if it is unknown."""
    name = str(spelling).strip().lower().replace("-", "_").replace(" ", "_")
    return _SPELLINGS.get(name, name)


def family_of(calendar: str) -> str:
    """Return one name for all the calendars that give a day the same number."""
    return "standard" if calendar == "proleptic_gregorian" else calendar


def first_days(months: np.ndarray, calendar: str) -> np.ndarray:
    """Return the number of the first day of each month."""
    if calendar == "360_day":
        return 30 * months
    # Years are counted from March here, so that a leap day is the last day of its year.
    years = (months - 2) // 12
    days = 365 * years + _FROM_MARCH[months - 2 - 12 * years]
    if calendar == "noleap":
        return days + 59
    if calendar == "all_leap":
        return days + years + 60
    julian = days + years // 4 + 1_721_118
    if calendar == "julian":
        return julian
    gregorian = julian - years // 100 + years // 400 + 2
    if calendar == "standard":
        return np.where(months > _REFORM_MONTH, gregorian, julian)
    return gregorian


def months_of(days: np.ndarray, calendar: str) -> np.ndarray:
    """Return the number of the month in which each day lies."""
    if calendar == "standard":
        early = days < _REFORM_DAY
        months = months_of(days, "proleptic_gregorian")
        months[early] = months_of(days[early], "julian")
        return months
    # Months start within a few days of where months of the mean length would start. So rounding
    # gives the month of the day or the month after.
    mean_length = _YEAR_LENGTHS.get(calendar, _GREGORIAN_YEAR) / 12
    months = np.rint((days - first_days(np.array(0), calendar)) / mean_length).astype(np.int64)
    return months - (days < first_days(months, calendar))


def day_number(year: int, month: int, day: int, calendar: str) -> int | None:
    """Return the number of a date as it is written, or None if the calendar has no such date."""
    if year < 0 and calendar in _WITHOUT_YEAR_0:
        year += 1
    if not (abs(year) < 2**31 and 1 <= month <= 12):
        return None
    months = 12 * year + month - 1
    if calendar == "standard" and months == _REFORM_MONTH and day > 4:
        return _REFORM_DAY + day - 15 if 15 <= day <= 31 else None
    start, end = first_days(np.array([months, months + 1]), calendar).tolist()
    return start + day - 1 if 1 <= day <= end - start else None


def month_text(month: int, calendar: str) -> str:
    """Write the number of a month as YYYY-MM."""
    year = month // 12
    if year <= 0 and calendar in _WITHOUT_YEAR_0:
        year -= 1
    sign = "-" if year < 0 else ""
    return f"{sign}{abs(year):04}-{month % 12 + 1:02}"


def iso_texts(day: np.ndarray, nanosecond: np.ndarray, calendar: str) -> np.ndarray:
    """Write instants as "2000-02-30 12:00:00", with a fraction of a second if there is one."""
    months = months_of(day, calendar)
    second, fraction = np.divmod(nanosecond, 10**9)
    texts = np.strings.add(
        _written(months, lambda month: month_text(month, calendar)),
        _written(day - first_days(months, calendar) + 1, "-{:02} ".format),
    )
    clock = _written(second, lambda at: f"{at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}")
    decimals = _written(fraction, lambda at: f".{at:09}".removesuffix("000") if at else "")
    return np.strings.add(np.strings.add(texts, clock), decimals)


def _written(numbers: np.ndarray, write: Callable[[int], str]) -> np.ndarray:
    """Return the text of each number, and call `write` only once for each distinct number."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([write(number) for number in distinct.tolist()], str)[places]
