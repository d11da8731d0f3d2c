"""CSV and other delimited text, parsed once into scratch space."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain, count

import numpy as np

from ..._axes import TEXT, texts
from ..._errors import InputError
from ..._protocols import Matrix
from ..._source.part import ArrowColumns
from ..._source.reader import LabelTable, find_column
from ..._source.reading import Reading
from ..._stores.detect import Probe
from ..._stores.spool import spool
from ..._stores.tree import Candidate
from .table import ChosenColumns, NumberType, Table, choose_features, stray_text
from .text_cells import (
    REMARKS,
    TextRow,
    find_decimal,
    holds_numbers,
    is_blank,
    is_missing,
    is_number,
    is_text,
    lines_of,
    number,
    split_rows,
    take,
    unclear_mark,
)
from .text_labels import label_table, typed_columns
from .text_layout import TextLayout, find_layout

_BATCH = 1 << 19  # characters
_SLOW_BATCHES = 16  # These are parsed without pyarrow, which is slow to import for a small file.
_WIDEST_FOR_ARROW = 3000  # With more columns, pyarrow's cost for each outweighs its speed.
_STRIDE = 64  # where pyarrow parses, the labels of one row in this many are checked
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
# A point must not pass for the decimal mark where that is a comma, nor "1_000" for a number.
_TO_PYTHON = {",": str.maketrans(",._", ".!!"), ".": str.maketrans("_", "!")}
_NUMBERS = NumberType(np.dtype(np.float64))


class TextTable(Table):
    format = "text table"

    def __init__(self, probe: Probe) -> None:
        self.file = probe.file

    def rows(self, reading: Reading) -> tuple[Matrix, ChosenColumns]:
        reading.refuse(
            ["dataset"], f"{self.file.name} is one table, whose columns `columns=` picks"
        )
        layout = find_layout(self.file, reading)
        chosen, labels = _choose(layout, reading)
        parser = Parser(layout, chosen.indices.tolist(), labels, reading.decimal)
        spooled = spool(parser.blocks(), layout.name)
        warnings = (*layout.warnings, *chosen.warnings, *parser.warnings())
        if chosen.among is None and layout.named and _counts_rows(layout):
            warnings += (
                f'{layout.name}: "{layout.label(0)}" seems to number the rows, but was read as a '
                'feature. To leave it out, use `columns="1:"`.',
            )
        return replace(spooled, places=((self.file.place, ""),)), replace(chosen, warnings=warnings)

    def column(self, name: str, reading: Reading) -> np.ndarray:
        layout = find_layout(self.file, reading)
        column = find_column(layout.name, [layout.label(c) for c in range(len(layout.names))], name)
        if holds_numbers(_head_cells(layout)[column]):
            with suppress(InputError):  # labels such as 1, 2, X
                return np.concatenate([*Parser(layout, [column], [], reading.decimal).blocks()])[
                    :, 0
                ]
        return texts(row.cells[layout.row_names + column].strip() for row in layout.samples())

    def row_names(self, reading: Reading) -> np.ndarray | None:
        layout = find_layout(self.file, reading)
        if not layout.row_names:
            return None
        cells = (row.cells[: layout.row_names] for row in layout.samples())
        names = texts("/".join(map(str.strip, levels)) for levels in cells)
        with suppress(ValueError, OverflowError):
            if ((whole := names.astype(np.int64)).astype(TEXT) == names).all():
                return whole
        return names if any(names) else None

    def arrow_columns(self, names: Sequence[str], reading: Reading) -> dict[str, ArrowColumns]:
        return typed_columns(find_layout(self.file, reading), names)

    def label_table(self, name: str, known: Set[str]) -> LabelTable:
        return label_table(self.file, known)

    def text_columns(self, reading: Reading) -> list[str]:
        layout = find_layout(self.file, reading)
        head = _head_cells(layout)
        return [layout.label(at) for at, cells in enumerate(head) if not holds_numbers(cells)]

    def candidates(self) -> list[Candidate]:
        layout = find_layout(self.file, Reading())
        shape = sum(1 for _ in layout.samples()), len(_choose(layout, Reading())[0].indices)
        return [Candidate("", shape, _NUMBERS.dtype)]


def _counts_rows(layout: TextLayout) -> bool:
    cells = [row.cells[layout.row_names].strip() for row in layout.head[:20]]
    return any(cells == [str(first + row) for row in range(20)] for first in (0, 1))


def _head_cells(layout: TextLayout) -> list[tuple[str, ...]]:
    """Return each column's cells in the first rows, leaving out the row names."""
    for row in layout.head:
        layout.check_width(row)
    return list(zip(*(row.cells for row in layout.head), strict=True))[layout.row_names :]


def _choose(layout: TextLayout, reading: Reading) -> tuple[ChosenColumns, list[int]]:
    """Return the columns that are features, and the indices of those left out as labels."""
    head = _head_cells(layout)
    later = _first_values(
        layout, [c for c, cells in enumerate(head) if all(map(is_missing, cells))]
    )
    # A separator at the end of each line makes a column with neither name nor values.
    count = len(head)
    while count > 1 and later.get(count - 1) == [] and not layout.names[count - 1]:
        count -= 1
    labels = []

    def kind_of(column: int) -> NumberType | None:
        if holds_numbers(later.get(column, head[column])):
            return _NUMBERS
        labels.append(column)
        return None

    names = [layout.label(column) for column in range(count)]
    return choose_features(layout.name, names, kind_of, reading, named=layout.named), labels


def _first_values(layout: TextLayout, empty: list[int]) -> dict[int, list[str]]:
    """Return the first values of each column that starts empty, reading as far as is needed."""
    values: dict[int, list[str]] = {column: [] for column in empty}
    for row in layout.samples() if empty else ():
        for column in empty:
            if not is_missing(cell := row.cells[layout.row_names + column]):
                values[column].append(cell)
        empty = [column for column in empty if len(values[column]) < 20]
        if not empty:
            break
    return values


class Parser:
    """Parses some columns as numbers, in one pass over the file.

    It also watches the columns in `labels`, and refuses one that turns out to be mostly numbers.
    """

    def __init__(
        self, layout: TextLayout, columns: Iterable[int], labels: Iterable[int], decimal: str | None
    ) -> None:
        self._layout = layout
        self._places = [layout.row_names + column for column in columns]
        cells = ((row.line, row.cells[place]) for row in layout.head for place in self._places)
        self._decimal = find_decimal(cells, layout.delimiter, decimal, layout.name)
        self._numbers_less_texts = Counter({layout.row_names + column: 0 for column in labels})
        self._line, self._last = layout.start, layout.head[0]
        self._first_gap = 0  # the line of the first row of empty cells
        self._first_blank = 0  # a blank line may stand for a sample whose values are missing
        self._first_remark = self._remarks = 0  # only comments that could be samples count
        self._gaps = 0  # rows of empty cells since the last sample: they count if one follows

    def blocks(self) -> Iterator[np.ndarray]:
        layout = self._layout
        arrow = layout.width <= _WIDEST_FOR_ARROW and find_spec("pyarrow") is not None
        with lines_of(layout.file, layout.encoding, layout.start) as lines:
            for done in count():
                if not (batch := take(lines, _BATCH, fewest=1, most=20_000)):
                    break
                is_quick = arrow and done >= _SLOW_BATCHES and not self._gaps
                block = self._parse_with_arrow(batch) if is_quick else None
                yield from self._parse_rows(batch, lines) if block is None else [block]
        for place, excess in self._numbers_less_texts.items():
            if excess > 0:
                self._cell(
                    next(row for row in layout.samples() if is_text(row.cells[place])), place
                )

    def warnings(self) -> Iterator[str]:
        """Yield warnings about the lines that were parsed. Call it after `blocks` is exhausted."""
        name, last = self._layout.name, self._last
        if 0 < self._first_gap < last.line:
            yield f"{name}: read empty rows as missing samples, first on line {self._first_gap}."
        if self._first_blank and (self._first_blank < last.line or self._layout.width == 1):
            yield f"{name}: skipped blank lines among the samples, first line {self._first_blank}."
        if self._remarks:
            more = f" and {self._remarks - 1:,} more" if self._remarks > 1 else ""
            yield (
                f"{name}: skipped line {self._first_remark}{more} as a comment, though it has the "
                "cells of a sample. If it is one, put its label in quotes."
            )
        if self._gaps:
            yield f"{name}: left out the empty rows that end the file, below line {last.last_line}."
        if _TOTALS & {cell.strip().lower() for cell in last.cells}:
            yield f"{name}: line {last.line} looks like totals, but was read as a sample."

    def _parse_rows(self, batch: list[str], later: Iterator[str]) -> Iterator[np.ndarray]:
        """Parse row by row. A quoted label may run past the batch, into `later`."""
        layout, values, end = self._layout, array("d"), self._line + len(batch)
        for row in layout.rows(chain(batch, later), self._line):
            if not is_blank(row.cells):
                layout.check_width(row)
                if self._gaps:  # a view of one NaN stands for the empty rows, however many
                    yield np.frombuffer(values).reshape(-1, len(self._places))
                    yield np.broadcast_to(np.nan, (self._gaps, len(self._places)))
                    values = array("d")
                values.fromlist(self._row(row))
                self._note(row, 1)
                self._gaps = 0
            elif len(row.cells) == layout.width:
                self._first_gap, self._gaps = self._first_gap or row.line, self._gaps + 1
            elif row.remark:
                if self._could_be_a_sample(row.remark):
                    self._first_remark = self._first_remark or row.line
                    self._remarks += 1
            elif layout.width == 1 or row.line > layout.head[0].line:
                self._first_blank = self._first_blank or row.line
            self._line = row.last_line + 1
            if self._line >= end:
                break
        yield np.frombuffer(values).reshape(-1, len(self._places))

    def _parse_with_arrow(self, batch: list[str]) -> np.ndarray | None:
        """Parse with pyarrow, five times as fast. Return None unless each line is a sample."""
        import pyarrow
        from pyarrow import csv

        layout = self._layout
        lines = (
            [" ".join(line.split()) + "\n" for line in batch] if layout.delimiter == " " else batch
        )
        if batch[-1].count('"') % 2 or any(line.startswith(REMARKS) for line in batch):
            return None
        text, wanted = "".join(lines).encode(), list(map(str, self._places))
        names = list(map(str, range(layout.width)))
        try:
            table = csv.read_csv(
                pyarrow.py_buffer(text),
                csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
                csv.ParseOptions(delimiter=layout.delimiter),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pyarrow.float64()),
                    include_columns=wanted,
                    null_values=["", "NA", "N/A", "n/a", "#N/A", "NULL", "null"],
                    decimal_point=self._decimal or ".",
                ),
                memory_pool=pyarrow.system_memory_pool(),  # the default one keeps what it frees
            )
        except ValueError:
            return None
        if len(table) != len(batch):
            return None
        block = np.asarray(table.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True))
        if np.isnan(block).all(axis=1).any():
            return None
        for index in range((len(batch) - 1) % _STRIDE, len(batch), _STRIDE):
            row = next(
                split_rows([batch[index]], layout.delimiter, layout.name, self._line + index)
            )
            self._note(row, _STRIDE)
        self._line += len(batch)
        return block

    def _could_be_a_sample(self, remark: str) -> bool:
        """Return whether a comment reads as a sample, with "#" as part of a label or without it."""
        layout = self._layout
        lines = f" {remark}", " " + remark.lstrip("#")  # the blank keeps them from being remarks
        with suppress(InputError):
            for row in (next(split_rows([line], layout.delimiter, "")) for line in lines):
                if len(row.cells) == layout.width:
                    values = [row.cells[place] for place in self._places]
                    if any(map(is_number, values)) and not any(map(is_text, values)):
                        return True
        return False

    def _note(self, row: TextRow, weight: int) -> None:
        self._last = row
        for place in self._numbers_less_texts:
            cell = row.cells[place]
            self._numbers_less_texts[place] += weight * (-1 if is_text(cell) else is_number(cell))

    def _row(self, row: TextRow) -> list[float]:
        cells = [row.cells[place] for place in self._places]
        if self._decimal == "," or "_" in "".join(cells):
            cells = [cell.translate(_TO_PYTHON[self._decimal or "."]) for cell in cells]
        try:
            return list(map(float, cells))
        except ValueError:
            return [self._cell(row, place) for place in self._places]

    def _cell(self, row: TextRow, place: int) -> float:
        cell, layout = row.cells[place], self._layout
        value = number(cell, self._decimal or ".")
        if value is not None and (self._decimal or "," not in cell):
            return value
        where, hint = f"{layout.name}, line {row.line}", ""
        if value is not None:
            raise unclear_mark(where, cell)
        if number(cell, mark := "." if self._decimal == "," else ",") is not None:
            hint = f' Its decimal mark is "{mark}": if all are so, say `decimal="{mark}"`.'
        elif row.line == layout.head[0].line:
            hint = f" If the line belongs to the header, say `header={row.line}`."
        raise stray_text(where, layout.label(place - layout.row_names), cell, hint)
