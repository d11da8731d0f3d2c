"""From the lines of a text table to blocks of numbers."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import chain, count, repeat

import numpy as np

from .cells import is_number, is_text, number
from .choice import stray_text
from .dialect import find_decimal, unclear_mark
from .layout import Layout
from .records import REMARKS, Record, is_blank, lines_of, records, take

_BATCH = 1 << 19  # characters
_SLOW_BATCHES = 16  # a smaller file is done before pyarrow has paid for its import
_WIDEST_FOR_ARROW = 3000  # its cost for each column of a batch then outweighs its speed
_STRIDE = 64
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average"}
# A point must not pass for the decimal mark where that is a comma, nor "1_000" for a number.
_TO_PYTHON = {",": str.maketrans(",._", ".!!"), ".": str.maketrans("_", "!")}


class Parser:
    """One reading of some columns. `labels` are watched, in case they turn out to be numbers."""

    def __init__(
        self, layout: Layout, columns: Iterable[int], labels: Iterable[int], decimal: str | None
    ) -> None:
        self._layout = layout
        self._places = [layout.row_names + column for column in columns]
        cells = ((row.line, row.cells[place]) for row in layout.head for place in self._places)
        self._decimal = find_decimal(cells, layout.delimiter, decimal, layout.name)
        self._numbers_less_texts = Counter({layout.row_names + column: 0 for column in labels})
        self._line, self._last = layout.start, layout.head[0]
        self._first_gap = 0  # the line of the first row of empty cells
        self._first_blank = 0  # in a table of one column, a blank line may be an empty cell
        self._gaps = 0  # rows of empty cells since the last sample: they count if one follows

    def blocks(self) -> Iterator[np.ndarray]:
        layout = self._layout
        arrow = layout.width <= _WIDEST_FOR_ARROW and find_spec("pyarrow") is not None
        with lines_of(layout.file, layout.encoding, layout.start) as lines:
            for done in count():
                if not (batch := take(lines, _BATCH, fewest=1, most=20_000)):
                    break
                is_quick = arrow and done >= _SLOW_BATCHES and not self._gaps
                block = self._plain(batch) if is_quick else None
                yield self._any(batch, lines) if block is None else block
        for place, excess in self._numbers_less_texts.items():
            if excess > 0:
                self._cell(
                    next(row for row in layout.samples() if is_text(row.cells[place])), place
                )

    def doubts(self) -> Iterator[str]:
        """What only the whole file showed."""
        name, last = self._layout.name, self._last
        if 0 < self._first_gap < last.line:
            yield f"{name}: read empty rows as missing samples, first on line {self._first_gap}."
        if 0 < self._first_blank < last.line:
            yield f"{name}: skipped blank lines among the samples, first line {self._first_blank}."
        if self._gaps:
            yield f"{name}: left out the empty rows that end the file, below line {last.last_line}."
        if _TOTALS & {cell.strip().lower() for cell in last.cells}:
            yield f"{name}: line {last.line} looks like totals, but was read as a sample."

    def _any(self, batch: list[str], later: Iterator[str]) -> np.ndarray:
        """Parse record by record. A quoted label may run past the batch, into `later`."""
        layout, values, end = self._layout, array("d"), self._line + len(batch)
        for row in records(chain(batch, later), layout.delimiter, layout.name, self._line):
            if not is_blank(row.cells):
                layout.check_width(row)
                values.extend(repeat(np.nan, self._gaps * len(self._places)))
                values.fromlist(self._row(row))
                self._note(row, 1)
                self._gaps = 0
            elif len(row.cells) == layout.width:
                self._first_gap, self._gaps = self._first_gap or row.line, self._gaps + 1
            elif layout.width == 1 and row.line > layout.head[0].line:
                self._first_blank = self._first_blank or row.line
            self._line = row.last_line + 1
            if self._line >= end:
                break
        return np.frombuffer(values).reshape(-1, len(self._places))

    def _plain(self, batch: list[str]) -> np.ndarray | None:
        """Parse with pyarrow, five times as fast, if each line is an ordinary sample."""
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
            row = next(records([batch[index]], layout.delimiter, layout.name, self._line + index))
            self._note(row, _STRIDE)
        self._line += len(batch)
        return block

    def _note(self, row: Record, weight: int) -> None:
        self._last = row
        for place in self._numbers_less_texts:
            cell = row.cells[place]
            self._numbers_less_texts[place] += weight * (-1 if is_text(cell) else is_number(cell))

    def _row(self, row: Record) -> list[float]:
        cells = [row.cells[place] for place in self._places]
        if self._decimal == "," or "_" in "".join(cells):
            cells = [cell.translate(_TO_PYTHON[self._decimal or "."]) for cell in cells]
        try:
            return list(map(float, cells))
        except ValueError:
            return [self._cell(row, place) for place in self._places]

    def _cell(self, row: Record, place: int) -> float:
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
