"""CSV and its kin, parsed once into scratch space."""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ..._errors import InputError
from ..._protocols import Matrix
from ..reading import Reading
from ..spool import spool
from . import files
from .cells import holds_numbers, is_missing, is_number, is_text, number
from .choice import JUDGED_ROWS, Choice, Kind, choose, find, stray_text
from .dialect import find_decimal, unclear_mark
from .layout import Layout, find_layout
from .records import Record, is_blank, lines_of, records, take

_NUMBERS = Kind(np.dtype(np.float64))
_BATCH = 1 << 19  # characters
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
# A point must not pass for the decimal mark where that is a comma, nor "1_000" for a number.
_TO_PYTHON = {",": str.maketrans(",._", ".!!"), ".": str.maketrans("_", "!")}


@dataclass(frozen=True)
class Parser:
    """Turns the cells of some columns into numbers."""

    layout: Layout
    places: list[int]  # among the cells of a record
    decimal: str | None  # None if neither the user nor the first lines have said

    def parse(self, row: Record) -> list[float]:
        cells = [row.cells[place] for place in self.places]
        if self.decimal == "," or "_" in "".join(cells):
            cells = [cell.translate(_TO_PYTHON[self.decimal or "."]) for cell in cells]
        try:
            return list(map(float, cells))
        except ValueError:
            return [self._parse_cell(row, place) for place in self.places]

    def _parse_cell(self, row: Record, place: int) -> float:
        cell, layout = row.cells[place], self.layout
        value = number(cell, self.decimal or ".")
        if value is not None and (self.decimal or "," not in cell):
            return value
        where, hint = f"{layout.name}, line {row.line}", ""
        if value is not None:
            raise unclear_mark(where, cell)
        if number(cell, other := "." if self.decimal == "," else ",") is not None:
            hint = f' If the decimal mark is "{other}", say `decimal="{other}"`.'
        elif row.line == layout.start and any(map(is_text, row.cells)):
            hint = f" If the line belongs to the header, say `header={row.line}`."
        raise stray_text(where, layout.label(place - layout.row_names), cell, hint)


def open_text(path: str, reading: Reading) -> Matrix:
    layout = find_layout(path, reading)
    choice, labels = _choose(layout, reading)
    doubts = [*layout.doubts, *choice.doubts]
    parser = _parser(layout, choice.indices.tolist(), reading)
    names = choice.names if layout.named else None
    spooled = spool(_blocks(parser, labels, doubts), layout.name, names)
    return replace(spooled, places=((files.absolute(path), ""),), doubts=tuple(doubts))


def text_shape(path: str) -> tuple[int, int]:
    layout = find_layout(path, Reading())
    return sum(1 for _ in layout.samples()), len(_choose(layout, Reading())[0].indices)


def text_column(path: str, reading: Reading, name: str) -> np.ndarray:
    layout = find_layout(path, reading)
    column = find(layout.name, [layout.label(c) for c in range(len(layout.names))], name)
    if holds_numbers(_head_cells(layout)[column]):
        parser = _parser(layout, [column], reading)
        try:
            return np.fromiter((parser.parse(row)[0] for row in layout.samples()), np.float64)
        except InputError:
            pass  # labels such as 1, 2, X
    return np.array([row.cells[layout.row_names + column].strip() for row in layout.samples()])


def _head_cells(layout: Layout) -> list[tuple[str, ...]]:
    """The first cells of each column."""
    for row in layout.head:
        layout.check_width(row)
    return list(zip(*(row.cells for row in layout.head), strict=True))[layout.row_names :]


def _choose(layout: Layout, reading: Reading) -> tuple[Choice, list[int]]:
    """The features, and the columns that were left out as labels."""
    head = _head_cells(layout)
    later = _first_values(
        layout, [c for c, cells in enumerate(head) if all(map(is_missing, cells))]
    )
    # A separator at the end of each line makes a column with neither name nor values.
    count = len(head)
    while count > 1 and later.get(count - 1) == [] and not layout.names[count - 1]:
        count -= 1
    labels = []

    def kind_of(column: int) -> Kind | None:
        if holds_numbers(later.get(column, head[column])):
            return _NUMBERS
        labels.append(column)
        return None

    names = [layout.label(column) for column in range(count)]
    return choose(layout.name, names, kind_of, reading.columns), labels


def _first_values(layout: Layout, empty: list[int]) -> dict[int, list[str]]:
    """Read on until each column that starts empty shows what it holds."""
    values: dict[int, list[str]] = {column: [] for column in empty}
    for row in layout.samples() if empty else ():
        for column in empty:
            if not is_missing(cell := row.cells[layout.row_names + column]):
                values[column].append(cell)
        empty = [column for column in empty if len(values[column]) < 20]
        if not empty:
            break
    return values


def _parser(layout: Layout, columns: list[int], reading: Reading) -> Parser:
    places = [layout.row_names + column for column in columns]
    cells = ((row.line, row.cells[place]) for row in layout.head for place in places)
    return Parser(
        layout, places, find_decimal(cells, layout.delimiter, reading.decimal, layout.name)
    )


def _blocks(parser: Parser, labels: list[int], doubts: list[str]) -> Iterator[np.ndarray]:
    """The samples, a batch of lines at a time. What only the whole file shows joins `doubts`."""
    layout = parser.layout
    balance: Counter[int] = Counter()  # numbers less texts in each column of labels
    line, gap, last = layout.start, 0, layout.head[0]
    with lines_of(layout.path, layout.encoding, line) as lines:
        while batch := take(lines, _BATCH, fewest=1, most=10 * JUDGED_ROWS):
            values, end = array("d"), line + len(batch)
            # A quoted label may run past the batch.
            for row in records(chain(batch, lines), layout.delimiter, layout.name, line):
                if not is_blank(row.cells):
                    layout.check_width(row)
                    values.fromlist(parser.parse(row))
                    last = row
                    for column in labels:
                        cell = row.cells[layout.row_names + column]
                        balance[column] += is_number(cell) - is_text(cell)
                elif len(row.cells) == layout.width or layout.width == 1:
                    gap = gap or row.line
                if (line := row.last_line + 1) >= end:
                    break
            yield np.frombuffer(values).reshape(-1, len(parser.places))
    for column, excess in balance.items():
        if excess > 0:
            place = layout.row_names + column
            row = next(row for row in layout.samples() if is_text(row.cells[place]))
            where = f"{layout.name}, line {row.line}"
            raise stray_text(where, layout.label(column), row.cells[place])
    if 0 < gap < last.line:
        doubts.append(f"{layout.name}: skipped empty rows among the samples, first on line {gap}.")
    if _TOTALS & {cell.strip().lower() for cell in last.cells}:
        doubts.append(
            f"{layout.name}: line {last.line} looks like totals, but was read as a sample."
        )
