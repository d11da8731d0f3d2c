"""Reads the columns of a text table as labels: for `carry`, and for the colours of a plot."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np

from ..._axes import tally, texts
from ..._errors import InputError
from ..._source.arrow_labels import FIRST_ROWS, rows_like
from ..._source.label_spool import LabelSpool
from ..._source.part import INDEX, ArrowColumns
from ..._source.reader import LabelTable, find_column
from ..._source.reading import Reading
from ..._stores.files import File
from .text_cells import is_blank, is_missing, lines_of, number
from .text_layout import TextLayout, find_layout


def typed_columns(layout: TextLayout, names: Sequence[str]) -> dict[str, ArrowColumns]:
    """Return the columns for each name, all from one reading of the file."""
    labels = [layout.label(at) for at in range(len(layout.names))]
    places: dict[str, dict[str, int]] = {}
    for name in names:
        if name != INDEX or name in labels:
            places[name] = {name: layout.row_names + find_column(layout.name, labels, name)}
        elif layout.row_names == 1:
            places[name] = {name: 0}
        elif layout.row_names:
            places[name] = {f"level_{at}": at for at in range(layout.row_names)}
    wanted = {title: at for own in places.values() for title, at in own.items()}
    cells = cache(lambda: LabelSpool(_cells(layout, wanted), layout.name, list(wanted)))
    return {name: {title: _typed(cells, title) for title in own} for name, own in places.items()}


def _cells(layout: TextLayout, places: dict[str, int]) -> Iterator[Any]:
    """Yield some columns as Arrow tables of text, with null for an empty cell."""
    import pyarrow

    rows = ([row.cells[at] or None for at in places.values()] for row in layout.samples())
    count = FIRST_ROWS
    while batch := list(islice(rows, count)):
        columns = [pyarrow.array(cells, pyarrow.string()) for cells in zip(*batch, strict=True)]
        yield (table := pyarrow.table(columns, list(places)))
        count = rows_like(table)


def _typed(cells: Callable[[], LabelSpool], name: str) -> Iterator[Any]:
    """Yield a column as Arrow arrays: of numbers if that changes no cell, and otherwise of text.

    So a cell such as "007" or "1.10" keeps its column as text.
    """
    import pyarrow

    def numbers(table: Any, kind: type, stored: Any) -> Any:
        spelt = table[name].to_pylist()
        values = [None if text is None or is_missing(text) else kind(text) for text in spelt]
        for text, value in zip(spelt, values, strict=True):
            if value is not None and repr(value) not in (text, f"{text}.0"):
                raise ValueError(text)
        return pyarrow.array(values, stored)

    for kind, stored in (int, pyarrow.int64()), (int, pyarrow.uint64()), (float, pyarrow.float64()):
        with suppress(ValueError, OverflowError):
            if sum(len(numbers(table, kind, stored).drop_null()) for table in cells()):
                yield from (numbers(table, kind, stored) for table in cells())
                return
    yield from (table[name] for table in cells())


def label_table(file: File, known: Set[str]) -> LabelTable:
    """Return the columns of a file of labels, as `Reader.label_table` describes."""
    with _as_utf_8(file):
        layout = find_layout(file, Reading(header=0), of_labels=True)
    if len(layout.head) == 1:
        raise InputError(f"{file.name} has only one row. Give one label on each line.")
    if layout.width == 1:
        with suppress(InputError):  # a quote may seem open under the wrong delimiter
            split = find_layout(file, Reading(header=0, delimiter=" "))
            words = (cell for row in split.head for cell in row.cells if cell)
            if len(_titles(split)) == split.width > 1 and not known.isdisjoint(words):
                layout = split
    titles = _titles(layout)

    def read(at: int) -> np.ndarray:
        with _as_utf_8(file):
            return texts(cells[at].strip() for cells in _label_rows(layout, titles))

    decimal = "," if layout.delimiter == ";" else "."
    return LabelTable(file.name, titles, read, partial(_as_numbers, decimal=decimal))


def _titles(layout: TextLayout) -> list[str]:
    """Return the first row, with "" in front if it lacks a cell above row names, as R writes it."""
    first, *rows = (row.cells for row in layout.head)
    titles = [cell.strip() for cell in first]
    if len(titles) == layout.width - 1 and len({cells[0] for cells in rows}) == len(rows):
        return ["", *titles]
    return titles


def _label_rows(layout: TextLayout, titles: list[str]) -> Iterator[list[str]]:
    """Yield the titles and each later row. In a single column, a blank line is a missing label."""
    yield titles
    start, blanks = layout.head[0].last_line + 1, 0
    with lines_of(layout.file, layout.encoding, start) as lines:
        for row in layout.rows(lines, start):
            if not row.cells or (len(titles) > 1 and is_blank(row.cells)):
                blanks += len(titles) == 1 and not row.remark
                continue
            if len(row.cells) != len(titles):
                raise InputError(
                    f"{layout.name}, line {row.line} has {len(row.cells)} cells when split at "
                    f"{layout.delimiter!r}, and the first has {len(titles)}. Correct the line, or "
                    "put labels that hold this character in double quotes."
                )
            yield from [[""]] * blanks
            yield row.cells
            blanks = 0


@contextmanager
def _as_utf_8(file: File) -> Iterator[None]:
    """Replace the advice to give `encoding=`, since that option applies only to the data."""
    try:
        yield
    except InputError as error:
        if isinstance(error.__cause__, UnicodeError):
            raise InputError(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None
        raise


def _as_numbers(cells: np.ndarray, decimal: str) -> np.ndarray:
    """Return the cells as numbers if all are. True and false, and codes such as 007, stay text."""
    distinct, places, _ = tally(cells)
    values = [number(cell, decimal) for cell in distinct.tolist()]
    has_codes = any(
        cell.lower() in ("true", "false") or (cell[:1] == "0" and cell[1:2].isdigit())
        for cell in distinct.tolist()
    )
    return cells if None in values or has_codes else np.array(values)[places]
