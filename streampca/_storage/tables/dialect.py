"""The delimiter and the decimal mark of a text table, judged from its first lines."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..._errors import InputError
from .cells import is_number, number
from .records import Record, is_blank, records

# A comma may be a decimal mark and a space part of a label, so they come last.
_DELIMITERS = "\t;|, "
_SPELLINGS = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " "}
_SPACED_COMMAS = re.compile(r"^[^\t;|,]*\d,\d+ +-?\d+,\d+( |$)")  # "1,5 2,5"
_THOUSANDS_OR_DECIMAL = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")


def find_delimiter(lines: Sequence[str], said: str | None) -> str:
    """The first of the delimiters that fit best."""
    if said is not None:
        delimiter = _SPELLINGS.get(said, said)
        if len(delimiter) != 1 or delimiter in '"\r\n':
            raise InputError(
                f'`delimiter=` takes one character, "tab" or "whitespace", not {said!r}.'
            )
        return delimiter
    if 2 * sum(bool(_SPACED_COMMAS.search(line)) for line in lines) > len(lines):
        return " "
    best, best_fit = ",", 0
    for delimiter in _DELIMITERS:
        if (fit := _fit(lines, delimiter)) > best_fit:
            best, best_fit = delimiter, fit
        if fit == 3:
            break
    return best


def _fit(lines: Sequence[str], delimiter: str) -> int:
    """3 if it cuts all lines alike and leaves numbers, 2 if most, 1 if it leaves only text."""
    rows: list[Record] = []
    with suppress(InputError):  # a quote may seem open under the wrong delimiter
        rows.extend(row for row in records(lines, delimiter, "") if not is_blank(row.cells))
    width = usual_width(rows)
    alike = [row.cells for row in rows if len(row.cells) == width]
    if width <= 1 or 2 * len(alike) < len(rows):
        return 0
    if not any(is_number(cell) for cells in alike for cell in cells):
        return int(delimiter != " ")
    # Under a title or a short header, decimal commas may cut more evenly than the true delimiter.
    return 3 if len(alike) == len(rows) or delimiter not in ", " else 2


def usual_width(rows: Sequence[Record]) -> int:
    """The commonest count of cells; of equally common ones, the furthest from the header."""
    widths = Counter(len(row.cells) for row in reversed(rows))
    return max(widths, key=widths.__getitem__, default=0)


def find_decimal(
    cells: Iterable[tuple[int, str]], delimiter: str, said: str | None, name: str
) -> str | None:
    """The mark that the (line, cell) pairs show, or None if no cell has one."""
    if said is not None:
        if said not in (".", ","):
            raise InputError(f'`decimal=` takes "." or ",", not {said!r}.')
        return said
    votes: Counter[str] = Counter()
    unclear = None
    for line, cell in cells:
        # Semicolons come from countries where "1.234" may be a thousand and more.
        if _THOUSANDS_OR_DECIMAL.fullmatch(cell):
            if "," in cell or delimiter == ";":
                unclear = unclear or (line, cell)
        elif "." in cell or "," in cell:
            votes.update(mark for mark in ".," if number(cell, mark) is not None)
    if votes:
        return votes.most_common(1)[0][0]
    if unclear:
        raise unclear_mark(f"{name}, line {unclear[0]}", unclear[1])
    return None


def unclear_mark(place: str, cell: str) -> InputError:
    return InputError(
        f"{place}: it is unclear whether the mark in {cell.strip()!r} starts the decimals or "
        'groups the thousands. Say which is the decimal mark: `decimal="."` or `decimal=","`.'
    )
