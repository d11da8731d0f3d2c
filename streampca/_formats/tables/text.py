"""CSV and other delimited text, parsed once into scratch space.

An empty cell, NA, NaN, N/A, #N/A, <NA>, null and None are missing values in any letter case, and so
is a backslash followed by N.
"""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..._axes import TEXT, texts
from ..._errors import InputError
from ..._protocols import Matrix
from ..._source.part import ArrowColumns
from ..._source.reader import LabelTable, find_column
from ..._source.reading import Fitted, Reading
from ..._source.source import Source
from ..._stores.detect import Probe
from ..._stores.spool import spool
from ..._stores.tree import Candidate
from .choice import ChosenColumns, NumberType, choose_features
from .column_roles import FIRST_CELLS
from .table import Table
from .text_cells import (
    holds_numbers,
    is_missing,
    is_number,
)
from .text_labels import label_table, typed_columns
from .text_layout import TextLayout, find_layout
from .text_parser import Parser

_NUMBERS = NumberType(np.dtype(np.float64))


class TextTable(Table):
    format = "text table"

    def __init__(self, probe: Probe) -> None:
        self.file = probe.file
        self._ends: dict[int, list[str]] = {}

    def source(self, item: Any, reading: Reading) -> Source:
        """Read the file as it looks, or with a model's text options if it needs those."""
        fitted = reading.fitted
        remembered = dict(fitted.text_options) if fitted else {}
        if not fitted or not remembered.keys() - reading.text_options.keys():
            return super().source(item, reading)
        with suppress(InputError):
            source = super().source(item, reading)
            if _has_features(source, fitted) and not source.warnings:
                return source
        return super().source(item, replace(reading, **remembered | reading.text_options))

    def rows(self, reading: Reading) -> tuple[Matrix, ChosenColumns]:
        reading.refuse(
            ["dataset"], f"{self.file.name} is one table, whose columns `columns=` picks"
        )
        layout = find_layout(self.file, reading)
        chosen, labels = _choose(layout, reading)
        parser = Parser(layout, chosen.indices.tolist(), labels, reading)
        spooled = spool(parser.blocks(), layout.name)
        self._ends = dict([*parser.first_labels, *parser.last_labels])
        warnings = (*layout.warnings, *chosen.warnings, *parser.doubts())
        return replace(spooled, places=((self.file.place, ""),)), replace(chosen, warnings=warnings)

    def labels_at(self, rows: list[int], reading: Reading) -> dict[int, list[str]]:
        return self._ends

    def column(self, name: str, reading: Reading) -> np.ndarray:
        layout = find_layout(self.file, reading)
        column = find_column(layout.name, [layout.label(c) for c in range(len(layout.names))], name)
        if holds_numbers(_head_cells(layout)[column]):
            with suppress(InputError):  # labels such as 1, 2, X
                return np.concatenate([*Parser(layout, [column], [], reading).blocks()])[:, 0]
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


def _has_features(source: Source, fitted: Fitted) -> bool:
    """Return whether a table that a model has picked from has the model's features."""
    if fitted.names:
        return source.feature_names == fitted.names
    width = fitted.count if fitted.positions is None else len(fitted.positions)
    is_headed_by_numbers = all(map(is_number, source.feature_names or [""]))
    return source.n_features == width and not is_headed_by_numbers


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

    def head_of(column: int) -> Sequence[str]:
        return later.get(column, head[column])[:FIRST_CELLS]

    names = [layout.label(column) for column in range(count)]
    chosen = choose_features(layout.name, names, kind_of, head_of, reading, named=layout.named)
    return chosen, labels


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
