"""CSV and its kin, parsed once into scratch space."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..._errors import InputError
from ..._protocols import Matrix
from ..files import File
from ..reading import Reading
from ..spool import spool
from .cells import holds_numbers, is_missing
from .choice import Choice, Kind, choose, find
from .layout import Layout, find_layout
from .parser import Parser

_NUMBERS = Kind(np.dtype(np.float64))


def open_text(file: File, reading: Reading) -> Matrix:
    layout = find_layout(file, reading)
    choice, labels = _choose(layout, reading)
    parser = Parser(layout, choice.indices.tolist(), labels, reading.decimal)
    spooled = spool(parser.blocks(), layout.name, choice.names)
    doubts = (*layout.doubts, *choice.doubts, *parser.doubts())
    if choice.among is None and layout.named and _counts_rows(layout):
        doubts += (
            f'{layout.name}: "{layout.label(0)}" seems to number the rows, but was read as a '
            'feature. To leave it out, use `columns="1:"`.',
        )
    return choice.noted(replace(spooled, places=((file.place, ""),), doubts=doubts))


def text_shape(file: File) -> tuple[int, int]:
    layout = find_layout(file, Reading())
    return sum(1 for _ in layout.samples()), len(_choose(layout, Reading())[0].indices)


def text_column(file: File, reading: Reading, name: str) -> np.ndarray:
    layout = find_layout(file, reading)
    column = find(layout.name, [layout.label(c) for c in range(len(layout.names))], name)
    if holds_numbers(_head_cells(layout)[column]):
        with suppress(InputError):  # labels such as 1, 2, X
            return np.concatenate([*Parser(layout, [column], [], reading.decimal).blocks()])[:, 0]
    return np.array([row.cells[layout.row_names + column].strip() for row in layout.samples()])


def _counts_rows(layout: Layout) -> bool:
    cells = [row.cells[layout.row_names].strip() for row in layout.head[:20]]
    return any(cells == [str(first + row) for row in range(20)] for first in (0, 1))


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
    return choose(layout.name, names, kind_of, reading, named=layout.named), labels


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
