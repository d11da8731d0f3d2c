"""The plan of a text table, drawn from its first lines: its names and where its samples lie."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

from ..._errors import InputError
from ..files import File
from ..reading import Reading
from .cells import is_missing, is_number
from .choice import JUDGED_ROWS
from .dialect import find_delimiter, usual_width
from .header import Top, find_top
from .records import Record, is_blank, lines_of, records, take

_HEAD = 1 << 18  # characters


@dataclass(frozen=True)
class Layout:
    file: File
    encoding: str
    delimiter: str
    start: int  # the first line that may be a sample
    row_names: int  # how many cells come before the columns
    names: tuple[str, ...]  # of the columns; "" where there is none
    named: bool  # whether the file has a header
    head: tuple[Record, ...]  # the first samples
    doubts: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def width(self) -> int:
        return self.row_names + len(self.names)

    def label(self, column: int) -> str:
        """What a column is called in messages and in `columns`."""
        return self.names[column] or str(column)

    def check_width(self, row: Record) -> None:
        if len(row.cells) != self.width:
            raise InputError(
                f"{self.name}, line {row.line}: most lines have {self.width} cells when split at "
                f"{self.delimiter!r}, but this one has {len(row.cells)}: "
                f"{self.delimiter.join(row.cells)[:60]!r}. Correct or remove the line, or say how "
                "the file is laid out with `delimiter=` and `header=` (the header's line)."
            )

    def samples(self) -> Iterator[Record]:
        """Rows of empty cells count unless they end the file, as spreadsheets' do."""
        gaps = 0
        with lines_of(self.file, self.encoding, self.start) as lines:
            for row in records(lines, self.delimiter, self.name, self.start):
                if is_blank(row.cells):
                    gaps += len(row.cells) == self.width
                    continue
                self.check_width(row)
                yield from repeat(Record(0, [""] * self.width, 0), gaps)
                yield row
                gaps = 0


def find_layout(file: File, reading: Reading) -> Layout:
    name, said, encoding = file.name, _header_line(reading), _encoding(reading)
    first = max(said or 0, 1)
    with lines_of(file, encoding, first) as rest:
        lines = take(rest, _HEAD, fewest=8, most=JUDGED_ROWS)
        whole = next(rest, None) is None
    delimiter = find_delimiter(lines, reading.delimiter)
    rows = [row for row in records(lines, delimiter, name, first) if not is_blank(row.cells)]
    if not whole and rows and rows[-1].cells[-1].endswith("\n"):
        rows.pop()  # cut inside a quoted label
    if not rows:
        raise InputError(f"{name} has no samples" + (f" after line {said}." if said else "."))
    width = usual_width(rows)
    if said is None:
        top = find_top(rows, lines, width, name)
        header = top.header or _commented_header(lines[: top.start - 1], delimiter, width)
    else:
        header = None if said == 0 else _commented_header(lines[:1], delimiter, width) or rows[0]
        top = Top(header, header.last_line + 1 if header is rows[0] else first + bool(said))
    head = tuple(row for row in rows if row.line >= top.start)
    if not head:
        raise InputError(f"{name} has a header but no samples.")
    full = [row.cells for row in head if len(row.cells) == width]
    names = _names(header, full, width, delimiter) if header else None
    doubts = top.doubts
    if header and names is None:
        misfit = f"{name}, line {header.line} has {len(header.cells)} names for {width} columns"
        if said is None:
            raise InputError(
                f"{misfit}, when split at {delimiter!r}. If it is a title, `header={header.line}` "
                "starts below it. If the split is wrong, say `delimiter=` and `decimal=`."
            )
        doubts += (f"{misfit}, so the features have no names.",)
    elif header and names and names[0] and len(header.cells) < width:
        doubts += (f"{name}: the header is shorter than the rows, and was matched from the left.",)
    row_names = 0
    while names and row_names < width - 1 and _is_unnamed(names[row_names]):
        row_names += 1
    picked = reading.columns is not None or reading.fitted
    if row_names and not picked and any(cells[0].strip() for cells in full):
        doubts += (f"{name}: left out the unnamed first column as row names.",)
    columns = tuple(names or [""] * width)[row_names:]
    # Empty rows straight below the header are samples too, but those below a title are not.
    above = max((row.last_line for row in rows if row.line < top.start), default=said or 0)
    start = top.start if above and not top.header else above + 1
    return Layout(file, encoding, delimiter, start, row_names, columns, bool(names), head, doubts)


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
    return "utf-8-sig" if name == "utf-8" else name  # the same, with or without Excel's mark


def _commented_header(above: list[str], delimiter: str, width: int) -> Record | None:
    """The names in a comment straight above the samples, as `numpy.savetxt` writes them."""
    if above and above[-1].startswith("# "):
        header = next(records([above[-1][2:]], delimiter, ""))
        if len(header.cells) == width > 1:
            return header
    return None


def _names(header: Record, rows: list[list[str]], width: int, delimiter: str) -> list[str] | None:
    """A name for each cell of a sample, or None if the header does not fit."""
    names = [cell.strip() for cell in header.cells]
    names[0] = names[0].removeprefix("#")
    written = len(names)
    while names and not names[-1]:
        names.pop()
    filled = width  # less the empty cells that separators at the ends of lines make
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
    """R's row names are distinct, and are text or whole numbers."""
    if len(set(cells)) < len(cells):
        return False
    if not all(is_number(cell) or is_missing(cell) for cell in cells):
        return True
    if may_be_decimals:  # "1,5" under one name
        return cells == [str(row + 1) for row in range(len(cells))]
    return all(cell.removesuffix(".0").isdigit() for cell in cells)


def _is_unnamed(name: str) -> bool:
    return not name or name.startswith("Unnamed: ")
