"""The layout of a text table, judged from its first lines: its header and where its samples lie."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, repeat

import numpy as np

from ..._errors import InputError
from ..._source.reader import NoSamples
from ..._source.reading import Reading
from ..._stores.files import File
from .table import JUDGED_ROWS
from .text_cells import (
    TextRow,
    delimiter_of_labels,
    find_delimiter,
    holds_numbers,
    is_blank,
    is_missing,
    is_number,
    is_text,
    lines_of,
    number,
    split_rows,
    take,
    usual_width,
)

_HEAD = 1 << 18  # characters

_COMPARED_ROWS = 50
_SHORTEST_VECTOR = 4  # a remark may well be a few numbers, such as the shape of the table


@dataclass(frozen=True)
class TextLayout:
    file: File
    encoding: str
    delimiter: str
    start: int  # the first line that may be a sample
    row_names: int  # how many cells come before the columns
    names: tuple[str, ...]  # the columns' names, with "" for a column that has none
    named: bool  # whether the file has a header
    head: tuple[TextRow, ...]  # the first samples
    warnings: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def width(self) -> int:
        return self.row_names + len(self.names)

    def label(self, column: int) -> str:
        """Return what a column is called in messages and in `columns`."""
        return self.names[column] or str(column)

    def check_width(self, row: TextRow) -> None:
        if len(row.cells) != self.width:
            raise InputError(
                f"{self.name}, line {row.line}: most lines have {self.width} cells when split at "
                f"{self.delimiter!r}, but this one has {len(row.cells)}: "
                f"{self.delimiter.join(row.cells)[:60]!r}. Correct or remove the line, or say how "
                "the file is laid out with `delimiter=` and `header=` (the header's line)."
            )

    def rows(self, lines: Iterable[str], first: int) -> Iterator[TextRow]:
        """Split lines into rows. Among word vectors, "# 0.1 0.2 …" is a sample and no comment."""
        for row in split_rows(lines, self.delimiter, self.name, first):
            cells = row.remark.split()
            fits = len(cells) == self.width and all(map(is_number, cells[1:]))
            yield TextRow(row.line, cells, row.line) if fits and self._has_word_vectors else row

    @cached_property
    def _has_word_vectors(self) -> bool:
        bare = self.delimiter == " " and not self.named and self.width > _SHORTEST_VECTOR
        return bare and not holds_numbers(row.cells[0] for row in self.head)

    def samples(self) -> Iterator[TextRow]:
        """Yield each sample's row. A row of empty cells is a sample unless it ends the file.

        Spreadsheets often leave such rows at the end.
        """
        gaps = 0
        with lines_of(self.file, self.encoding, self.start) as lines:
            for row in self.rows(lines, self.start):
                if is_blank(row.cells):
                    gaps += len(row.cells) == self.width
                    continue
                self.check_width(row)
                yield from repeat(TextRow(0, [""] * self.width, 0), gaps)
                yield row
                gaps = 0


def find_layout(file: File, reading: Reading, *, of_labels: bool = False) -> TextLayout:
    """Judge the layout from the first lines. A table `of_labels` may have no numbers."""
    name, said, encoding = file.name, _header_line(reading), _encoding(reading)
    first = max(said or 0, 1)
    with lines_of(file, encoding, first) as rest:
        lines = take(rest, _HEAD, fewest=8, most=JUDGED_ROWS)
        whole = next(rest, None) is None
    delimiter = (
        delimiter_of_labels(lines) if of_labels else find_delimiter(lines, reading.delimiter)
    )
    rows = [row for row in split_rows(lines, delimiter, name, first) if not is_blank(row.cells)]
    if not whole and rows and rows[-1].cells[-1].endswith("\n"):
        rows.pop()  # the lines that were read end inside a quoted label
    if not rows:
        raise InputError(f"{name} has no samples" + (f" after line {said}." if said else "."))
    width = usual_width(rows)
    if said is None:
        top = find_header(rows, lines, width, name)
        header = top.row or _commented_header(lines[: top.start - 1], delimiter, width)
    else:
        header = None if said == 0 else _commented_header(lines[:1], delimiter, width) or rows[0]
        top = TextHeader(header, header.last_line + 1 if header is rows[0] else first + bool(said))
    head = tuple(row for row in rows if row.line >= top.start)
    if not head:
        raise NoSamples(f"{name} has a header but no samples.")
    full = [row.cells for row in head if len(row.cells) == width]
    names = _names(header, full, width, delimiter) if header else None
    warnings = top.warnings
    if said and header is rows[0] and header.line != said:
        warnings += (f"{name}: line {said} has no names; they were taken from line {header.line}.",)
    if header and names is None:
        misfit = f"{name}, line {header.line} has {len(header.cells)} names for {width} columns"
        if said is None:
            raise InputError(
                f"{misfit}, when split at {delimiter!r}. If it is a title, `header={header.line}` "
                "starts below it. If the split is wrong, say `delimiter=` and `decimal=`."
            )
        warnings += (f"{misfit}, so the features have no names.",)
    elif header and names and names[0] and len(header.cells) < width:
        warnings += (
            f"{name}: the header is shorter than the rows, and was matched from the left.",
        )
    row_names = 0
    while names and row_names < width - 1 and _is_unnamed(names[row_names]):
        row_names += 1
    picked = reading.columns is not None or reading.fitted
    if row_names and not picked and any(cells[0].strip() for cells in full):
        warnings += (f"{name}: left out the unnamed first column as row names.",)
    columns = tuple(names or [""] * width)[row_names:]
    # Empty rows straight below the header are samples too, but those below a title are not.
    above = max((row.last_line for row in rows if row.line < top.start), default=said or 0)
    start = top.start if above and not top.row else above + 1
    return TextLayout(
        file, encoding, delimiter, start, row_names, columns, bool(names), head, warnings
    )


def _header_line(reading: Reading) -> int | None:
    if reading.header is not None and not (isinstance(reading.header, int) and reading.header >= 0):
        raise InputError(
            f"`header=` takes the header's line, counted from 1, or 0 for none, "
            f"not {reading.header!r}."
        )
    return None if reading.header is None else int(reading.header)


def _encoding(reading: Reading) -> str:
    try:
        name = codecs.lookup(reading.encoding or "utf-8").name
    except LookupError as error:
        raise InputError(f'`encoding="{reading.encoding}"` names no known encoding.') from error
    return "utf-8-sig" if name == "utf-8" else name  # this codec skips any byte-order mark


def _commented_header(above: list[str], delimiter: str, width: int) -> TextRow | None:
    """Return the names in a comment straight above the samples, as `numpy.savetxt` writes."""
    if above and above[-1].startswith("# "):
        header = next(split_rows([above[-1][2:]], delimiter, ""))
        if len(header.cells) == width > 1:
            return header
    return None


def _names(header: TextRow, rows: list[list[str]], width: int, delimiter: str) -> list[str] | None:
    """Return a name for each cell of a sample, or None if the header does not fit."""
    names = [cell.strip() for cell in header.cells]
    names[0] = names[0].removeprefix("#")
    written = len(names)
    while names and not names[-1]:
        names.pop()
    filled = width  # the width without the empty cells that trailing separators make
    while filled > len(names) and not any(cells[filled - 1].strip() for cells in rows):
        filled -= 1
    if len(names) > width:
        return None
    if len(names) == filled or written >= width == filled:
        return names + [""] * (width - len(names))
    firsts = [cells[0].strip() for cells in rows]
    if len(names) == filled - 1 and _are_row_names(firsts, width == 2 and delimiter == ","):
        return ["", *names] + [""] * (width - filled)
    return None


def _are_row_names(cells: list[str], may_be_decimals: bool) -> bool:
    """Return whether cells could be R's row names, which are distinct texts or whole numbers."""
    if len(set(cells)) < len(cells):
        return False
    if not all(is_number(cell) or is_missing(cell) for cell in cells):
        return True
    if may_be_decimals:  # "1,5" under one name
        return cells == [str(row + 1) for row in range(len(cells))]
    return all(cell.removesuffix(".0").isdigit() for cell in cells)


def _is_unnamed(name: str) -> bool:
    return not name or name.startswith("Unnamed: ")


@dataclass(frozen=True)
class TextHeader:
    row: TextRow | None  # the row that names the columns
    start: int  # the line of the first sample
    warnings: tuple[str, ...] = ()


def find_header(rows: Sequence[TextRow], lines: Sequence[str], width: int, name: str) -> TextHeader:
    """Find the header, if there is one, and the line of the first sample.

    `rows` are the rows in the first `lines` of the file, without blank lines and comments.
    """
    full = [row.cells for row in rows if len(row.cells) == width]
    below = full[len(full) // 2 :][-_COMPARED_ROWS:]  # surely past any title, header and units
    numeric = [
        index
        for index, column in enumerate(zip(*below, strict=True))
        if any(map(is_number, column)) and holds_numbers(column)
    ]

    def values(row: TextRow) -> list[str]:
        return [row.cells[index] for index in numeric] if len(row.cells) == width else row.cells

    def is_sample(row: TextRow) -> bool:
        cells = values(row)
        excess = sum(map(is_number, cells)) - sum(map(is_text, cells))
        return excess > 0 or (excess == 0 and len(row.cells) == width and not is_blank(cells))

    at = next((index for index, row in enumerate(rows) if numeric and is_sample(row)), None)
    if at is None:
        return TextHeader(rows[0], rows[0].last_line + 1)
    # A lone cell is a title, unless the table is narrow. A line of "-" or "=" is no header either.
    above = [row for row in rows[:at] if len(row.cells) > 1 or width <= 2]
    above = [row for row in above if "".join(row.cells).strip("-=")]
    fitting = [row for row in above if abs(len(row.cells) - width) <= 1] or above[-1:]
    named = [row for row in fitting if any(map(is_text, values(row)))]
    quotes = [lines[row.line - 1].count('"') // 2 for row in rows[at : at + 2]]
    quoted = quotes[0] == width >= quotes[-1] + len(numeric)
    if not named and quoted and all(map(is_number, values(rows[at]))):
        named, at = [rows[at]], at + 1  # quoted numbers above bare ones are a header
    if not named:
        compared = [values(row) for row in rows[at : at + _COMPARED_ROWS]]
        return _numeric_header(rows, at, compared, name)
    # The header has the most distinct cells, since rows of titles have gaps and units repeat.
    header = max(named if width > 1 else named[-1:], key=lambda row: len(set(row.cells) - {""}))
    start = next(
        row
        for row in rows[rows.index(header) + 1 :]
        if row is rows[at] or not _is_units(row, values(row), rows[at])
    )
    skipped = [row.line for row in rows if row.line < start.line and row is not header]
    warnings = _skipping(skipped, name)
    if _is_one_marker(values(header)):
        warnings += (
            f"{name}: took line {header.line} for column names. If it is a sample, use `header=0`.",
        )
    return TextHeader(header, start.line, warnings)


def _is_one_marker(cells: list[str]) -> bool:
    """Return whether the only text in some cells looks like a marker of missing values.

    It does if it is one word repeated, or a sign such as "?".
    """
    texts = [cell.strip() for cell in cells if is_text(cell)]
    return len(set(texts)) == 1 and (len(texts) > 1 or not any(map(str.isalnum, texts[0])))


def _is_units(row: TextRow, values: list[str], sample: TextRow) -> bool:
    """Return whether a line under the header holds units, and is no sample with stray text."""
    texts = {cell.strip() for cell in values if is_text(cell)}
    unlabelled = sum(map(is_missing, row.cells)) > sum(map(is_missing, sample.cells))
    marked = all(text.startswith(("(", "[", "---", "===")) for text in texts)
    return bool(texts) and (len(texts) > 1 or unlabelled or marked)


def _numeric_header(
    rows: Sequence[TextRow], at: int, values: list[list[str]], name: str
) -> TextHeader:
    """Decide whether a first line of numbers is a sample, or names such as wavelengths or years."""
    first, skipped = rows[at], _skipping([row.line for row in rows[:at]], name)
    corner = is_blank(first.cells[:1]) and not any(is_blank(r.cells[:1]) for r in rows[at + 1 :])
    are_names = _are_names(values[0], values[1:], corner) if len(values) > 1 else False
    if are_names is None:
        raise InputError(
            f"{name}, line {first.line}: it is unclear whether {', '.join(first.cells[:5])[:60]!r} "
            f"names the columns or is a sample. Say `header={first.line}` or `header=0`."
        )
    if not are_names:
        return TextHeader(None, first.line, skipped)
    warning = (
        f"{name}: took the numbers on line {first.line} for column names. "
        "If they are a sample, use `header=0`."
    )
    return TextHeader(first, first.last_line + 1, (*skipped, warning))


def _are_names(first: list[str], later: list[list[str]], blank_corner: bool) -> bool | None:
    """Return whether the first line stands out from later ones as a header, or None if unclear."""
    top, rest = _numbers(first), [_numbers(cells) for cells in later]
    steps = np.array([after - before for before, after in pairwise(top)])
    alone_in_order = _in_order(top) and not any(map(_in_order, rest))
    even = len(steps) > 2 and _in_order(top) and np.allclose(steps, steps[0])
    counts = top == list(range(len(top)))  # what pandas calls columns that have no names
    alone_whole = _whole(first) and len(set(top)) == len(top) > 1 and not any(map(_whole, later))
    if (
        (alone_in_order and len(top) >= 8)
        or (counts and alone_whole and len(top) > 2)
        or (blank_corner and top and (counts or even or alone_whole))
    ):
        return True
    sizes = [abs(value) for row in rest for value in row]
    far_off = len(rest) > 4 and len(top) > 1 and min(map(abs, top)) > 10 * max(sizes, default=0) > 0
    if (
        any(map(is_text, first))
        or (alone_in_order and even)
        or (counts and len(top) > 2)
        or (alone_whole and len(rest) > 4)
        or far_off
    ):
        return None
    return False


def _numbers(cells: list[str]) -> list[float]:
    return [number(cell, ".") or number(cell, ",") or 0.0 for cell in cells if is_number(cell)]


def _in_order(values: list[float]) -> bool:
    return len(set(values)) == len(values) > 1 and sorted(values) in (values, values[::-1])


def _whole(cells: list[str]) -> bool:
    return not any("." in cell or "," in cell for cell in cells)


def _skipping(lines: list[int], name: str) -> tuple[str, ...]:
    if not lines:
        return ()
    which = f"line {lines[0]}" if len(lines) == 1 else f"text on lines {lines[0]} to {lines[-1]}"
    return (f"{name}: skipped {which}, above the samples. `header=` names the header's line.",)
