"""Splits a text file into lines and cells, and finds its delimiter and its decimal mark."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from math import nan
from typing import IO, NamedTuple

from ..._errors import InputError
from ..._stores.declared_sizes import FREE, OBJECT, check_declared
from ..._stores.files import File, unpacked
from ..._stores.read_errors import faults

_SPELLED = dict.fromkeys(("", "na", "nan", "n/a", "#n/a", "<na>", "null", "none", "\\n"), nan)
_SPELLED |= {"true": 1.0, "false": 0.0}

_TYPESET = str.maketrans("−－．，", "--.,")  # float() takes full-width digits as they are
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'’\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'’\s]\d{3})+(,\d*)?"),
}
_PLAIN = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_DRESSED = re.compile(r"[-+(<>≤≥$€£¥₹'\s]*[.,]?\d+([.,]\d{3})*([.,]\d*)?[)%$€£;,\s-]*")

LONGEST_LINE = 1 << 26  # characters: millions of columns
_LONGEST_OPEN_ROW = 1 << 22  # characters of a row before its last line
REMARKS = ("# ", "## ", "#\n", "```", "sep=")  # "sep=" tells Excel the delimiter
# A comma may be a decimal mark and a space part of a label, so they come last.
_DELIMITERS = "\t;|, "
_SPELLINGS = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " "}
_SPACED_COMMAS = re.compile(r"^[^\t;|,]*\d,\d+ +-?\d+,\d+( |$)")  # "1,5 2,5"
_THOUSANDS_OR_DECIMAL = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")


def number(cell: str, decimal: str) -> float | None:
    """Return a cell's value with this decimal mark: NaN if it is missing, None if it is text."""
    text = cell.strip().translate(_TYPESET)
    if (spelled := _SPELLED.get(text.lower())) is not None:
        return spelled
    if _GROUPED[decimal].fullmatch(text):
        text = "".join(char for char in text if char.isdigit() or char in ("-", decimal))
    # Python would take the label "2024_01" for 202401.
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None


def is_missing(cell: str) -> bool:
    return _SPELLED.get(cell.strip().lower()) is nan


def is_number(cell: str) -> bool:
    """Return whether a cell is meant as a number, with either decimal mark or as in "12%"."""
    if _PLAIN.fullmatch(cell):
        return True
    return not is_missing(cell) and (
        number(cell, ".") is not None
        or number(cell, ",") is not None
        or _DRESSED.fullmatch(cell) is not None
    )


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def holds_numbers(cells: Iterable[str]) -> bool:
    """Return whether a column is numbers with stray text at most, rather than labels."""
    numbers: list[str] = []
    texts: list[str] = []
    for cell in cells:
        if not is_missing(cell):
            (numbers if is_number(cell) else texts).append(cell)
    # Counting distinct cells catches a column that is mostly one marker, such as "<LOD".
    return len(numbers) >= len(texts) or len(set(numbers)) >= len(set(texts))


class TextRow(NamedTuple):
    line: int
    cells: list[str]
    last_line: int
    remark: str = ""  # the whole line if it is a comment, which then has no cells


@contextmanager
def lines_of(file: File, encoding: str, first: int) -> Iterator[Iterator[str]]:
    """Open a file, and give its lines from number `first` on, counted from 1."""
    with faults(file.name), unpacked(file) as stream, io.TextIOWrapper(stream, encoding) as text:
        try:
            yield islice(_judged_lines(text, file), first - 1, None)
        except UnicodeError as error:
            raise InputError(
                f"{file.name} is not {encoding.removesuffix('-sig').upper()} text. "
                'Say how it was saved, as in `encoding="cp1252"` (Windows) or '
                '`encoding="utf-16"` (Excel\'s "Unicode text").'
            ) from error


def bounded_lines(text: IO[str], name: str, longest: int) -> Iterator[str]:
    """Yield the lines of a list. One that is too long is refused without being held."""
    while line := text.readline(longest):
        if len(line) == longest:
            raise _overlong(name, longest)
        yield line


def _judged_lines(text: IO[str], file: File) -> Iterator[str]:
    """Yield the lines of a table. A long line is read in parts, and its size checked after each."""
    per_character = OBJECT // 2  # a cell becomes an object, and takes two characters or more
    step = FREE // per_character
    while line := text.readline(step):
        parts = [line]
        while len(parts[-1]) == step and not parts[-1].endswith("\n"):
            if (length := step * len(parts)) >= LONGEST_LINE:
                raise _overlong(file.name, LONGEST_LINE)
            what = f"a line of over {length:,} characters"
            check_declared(file.name, what, per_character * length, [file])
            parts.append(text.readline(step))
        yield "".join(parts)


def _overlong(name: str, longest: int) -> InputError:
    return InputError(
        f"{name} has a line of over {longest:,} characters, so it is no table. If it is damaged, "
        "copy or make it again."
    )


def take(lines: Iterator[str], size: int, fewest: int, most: int) -> list[str]:
    """Return the next lines: about `size` characters, but from `fewest` to `most` lines."""
    taken = []
    for line in islice(lines, most):
        taken.append(line)
        size -= len(line)
        if size <= 0 and len(taken) >= fewest:
            break
    return taken


def split_rows(
    lines: Iterable[str], delimiter: str, name: str, first: int = 1
) -> Iterator[TextRow]:
    """Split lines into cells, and number them from `first`. The delimiter " " means any blanks."""
    line, remark = first, ""

    def prepared() -> Iterator[str]:
        nonlocal remark
        held = 0
        for at, text in enumerate(lines, first):
            starts_row = at == line  # otherwise the line continues a quoted cell
            if not starts_row and held > _LONGEST_OPEN_ROW:
                raise csv.Error(f"a row runs on for over {_LONGEST_OPEN_ROW:,} characters")
            held = len(text) + (0 if starts_row else held)
            if starts_row and text.startswith(REMARKS):
                remark, text = text, "\n"
            if delimiter == " ":  # a word may be a no-break space
                text = text.replace("\t", " ").lstrip(" \f").rstrip() + "\n"
            yield _first_quote_as_text(text, delimiter) if starts_row and text[:1] == '"' else text

    reader = csv.reader(prepared(), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            last = first + reader.line_num - 1
            if last > line and _swallowed_a_row(cells, delimiter):
                raise csv.Error("a cell runs on into the next rows")
            yield TextRow(line, cells, last, remark)
            line, remark = last + 1, ""
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}. Is a quote left open?") from error


def _first_quote_as_text(line: str, delimiter: str) -> str:
    """Escape an unpaired quote in a line's first word, if only numbers follow that word.

    Files of word vectors have such words, which would otherwise open a quoted cell.
    """
    word, _, rest = line.partition(delimiter)
    is_word = word == '"' or (delimiter in " \t" and word.count('"') % 2)
    if is_word and rest.strip() and not any(map(is_text, rest.rstrip().split(delimiter))):
        return '"' + word.replace('"', '""') + '"' + delimiter + rest
    return line


def _swallowed_a_row(cells: list[str], delimiter: str) -> bool:
    """Return whether a quote was left open, so that a cell has taken in the rows below it.

    A label may hold line breaks too, but its lines do not look like rows of numbers.
    """
    later = (line.split(delimiter) for cell in cells for line in cell.split("\n")[1:])
    if any(len(row) > 1 and 2 * sum(map(is_number, row)) >= len(row) for row in later):
        return True
    rows = (line.split(delimiter) for line in delimiter.join(cells).split("\n"))
    return all(len(row) == len(cells) and any(map(is_number, row)) for row in rows)


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def find_delimiter(lines: Sequence[str], said: str | None) -> str:
    """Return the delimiter that the user gave, or else the first of those that fit best."""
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
    """Rate a delimiter from 0 to 3 by how it splits the lines.

    It gets 0 unless at least half of the rows have the same count of cells, two or more. If none of
    those cells is a number it gets 1, or 0 for blanks. Otherwise it gets 3, except that commas and
    blanks get 2 if some rows have another count.
    """
    alike, count = _rows_alike(lines, delimiter)
    if not alike:
        return 0
    if not any(is_number(cell) for cells in alike for cell in cells):
        return int(delimiter != " ")
    # Under a title or a short header, decimal commas may cut more evenly than the true delimiter.
    return 3 if len(alike) == count or delimiter not in ", " else 2


def delimiter_of_labels(lines: Sequence[str]) -> str:
    """Return the delimiter of a table that may have no numbers, or a tab if it has one column.

    Blanks are not considered, because a label may be several words.
    """
    return max(_DELIMITERS.rstrip(" "), key=lambda each: len(_rows_alike(lines, each)[0]))


def _rows_alike(lines: Sequence[str], delimiter: str) -> tuple[list[list[str]], int]:
    """Return the rows that have the usual count of cells, and the count of all rows.

    No rows are returned if they have only one cell, or are fewer than half of all rows.
    """
    rows: list[TextRow] = []
    with suppress(InputError):  # a quote may seem open under the wrong delimiter
        rows.extend(row for row in split_rows(lines, delimiter, "") if not is_blank(row.cells))
    width = usual_width(rows)
    alike = [row.cells for row in rows if len(row.cells) == width]
    return [] if width <= 1 or 2 * len(alike) < len(rows) else alike, len(rows)


def usual_width(rows: Sequence[TextRow]) -> int:
    """Return the commonest count of cells. In a tie, the count of the latest row wins."""
    widths = Counter(len(row.cells) for row in reversed(rows))
    return max(widths, key=widths.__getitem__, default=0)


def find_decimal(
    cells: Iterable[tuple[int, str]], delimiter: str, said: str | None, name: str
) -> str | None:
    """Return the decimal mark that the user gave, or that the cells show, or else None.

    `cells` are pairs of a line number and a cell.
    """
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
