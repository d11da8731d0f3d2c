"""The layout of a text table, judged from its first lines: its header and where its samples lie."""

import codecs
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

from ..._errors import InputError
from ..._source.reader import NoSamples
from ..._source.reading import Reading
from ..._stores.files import File
from .choice import JUDGED_ROWS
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
    split_rows,
    take,
    usual_width,
)
from .text_header import TextHeader, could_be_a_sample, find_header, unclear_header

_HEAD = 1 << 18  # characters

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
    repeats: tuple[str, ...] = ()  # the spellings of the header's line, if it may come again
    reads_marks: bool = False  # whether a sample's name may start as a comment does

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
        """Split lines into rows. A repeat of the header becomes a comment.

        A comment that has a name and the numbers of a sample becomes one. It keeps its `remark`
        unless it is certainly a sample, as "# 0.1 0.2 …" is among word vectors.
        """
        lines = ("#\n" if line in self.repeats else line for line in lines)
        for row in split_rows(lines, self.delimiter, self.name, first):
            yield self._as_sample(row) if row.remark else row

    def _as_sample(self, row: TextRow) -> TextRow:
        if self._has_word_vectors:
            cells = row.remark.split()
            fits = len(cells) == self.width and all(map(is_number, cells[1:]))
            return TextRow(row.line, cells, row.line) if fits else row
        if not self.reads_marks or len(cells := _cells_of(row, self.delimiter)) != self.width:
            return row
        places = self._number_places
        values = [cells[place] for place in places]
        if 0 in places or not any(map(is_number, values)) or any(map(is_text, values)):
            return row
        all_are_marked = bool(self.head[0].remark)
        return TextRow(row.line, cells, row.line, "" if all_are_marked else row.remark)

    @cached_property
    def _number_places(self) -> set[int]:
        """The places in a row of the cells that hold numbers, other than row names."""
        full = (row.cells for row in self.head if len(row.cells) == self.width)
        columns = enumerate(zip(*full, strict=True))
        return {at for at, cells in columns if at >= self.row_names and holds_numbers(cells)}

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
    every = list(split_rows(lines, delimiter, name, first))
    rows, is_new = [row for row in every if not is_blank(row.cells)], not reading.as_format_2
    if is_new and len(rows) == 1:
        rows += _marked_samples(rows[0], every, delimiter)
    if not whole and rows and rows[-1].cells[-1].endswith("\n"):
        rows.pop()  # the lines that were read end inside a quoted label
    if not rows:
        raise InputError(f"{name} has no samples" + (f" after line {said}." if said else "."))
    width = usual_width(rows)
    if said is None:
        top = find_header(rows, lines, width, name, is_new)
        header = top.row or _commented_header(lines[: top.start - 1], delimiter, width)
    else:
        commented = _commented_header(lines[:1], delimiter, width)
        header = None if said == 0 else commented._replace(line=said) if commented else rows[0]
        top = TextHeader(header, header.last_line + 1 if header is rows[0] else first + bool(said))
    head = tuple(row for row in rows if row.line >= top.start)
    repeats = (
        _repeats(header, lines[header.line - first], head) if is_new and top.row and header else ()
    )
    head = tuple(row for row in head if lines[row.line - first] not in repeats)
    if not head:
        raise NoSamples(f"{name} has a header but no samples.")
    full = [row.cells for row in head if len(row.cells) == width]
    names = _names(header, full, width, delimiter) if header else None
    if header and names is None and said is None:
        raise InputError(
            f"{name}, line {header.line} has {len(header.cells)} names for {width} columns, when "
            f"split at {delimiter!r}. If it is a title, `header={header.line}` starts below it. "
            "If the split is wrong, say `delimiter=` and `decimal=`."
        )
    row_names = 0
    while names and row_names < width - 1 and _is_unnamed(names[row_names]):
        row_names += 1
    columns = tuple(names or [""] * width)[row_names:]
    # Empty rows straight below the header are samples too, but those below a title are not.
    above = max((row.last_line for row in rows if row.line < top.start), default=said or 0)
    start = top.start if above and not top.row else above + 1
    layout = TextLayout(
        file,
        encoding,
        delimiter,
        start,
        row_names,
        columns,
        bool(names),
        head,
        top.warnings,
        repeats,
        is_new,
    )
    if not is_new or not header or header.line == said:
        return layout
    doubt = (unclear_header(header, name),)
    if said:  # the line that was given is blank, so the next may be a sample
        return layout if any(map(is_text, header.cells)) else replace(layout, warnings=doubt)
    if not top.row and next(layout.rows([lines[header.line - 1]], header.line)).cells:
        return replace(layout, start=top.start, warnings=doubt)  # the comment may be a sample
    return layout


def _marked_samples(header: TextRow, rows: list[TextRow], delimiter: str) -> list[TextRow]:
    """Return the comments that fit a header, in a table where every name starts with "#"."""
    if any(map(is_number, header.cells)):
        return []
    later = (row for row in rows if row.remark and row.line > header.line)
    marked = (row._replace(cells=_cells_of(row, delimiter)) for row in later)
    width = len(header.cells)
    return [row for row in marked if len(row.cells) == width and any(map(is_number, row.cells))]


def _repeats(header: TextRow, line: str, head: tuple[TextRow, ...]) -> tuple[str, ...]:
    """Return how the header's line is spelt where files were joined, unless a sample may be so."""
    others = [row.cells for row in head if row.cells != header.cells]
    if could_be_a_sample(header.cells, others[:50]):
        return ()
    line = line.rstrip("\n")
    return line, f"{line}\n", f"\ufeff{line}\n"


def _cells_of(comment: TextRow, delimiter: str) -> list[str]:
    """Return the cells that a comment would have if it were none."""
    with suppress(InputError):
        return next(split_rows([f" {comment.remark}"], delimiter, "")).cells
    return []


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
        header = next(split_rows([above[-1][2:]], delimiter, "", len(above)))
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
