"""Parses the numbers of a text table, in one pass over its lines."""

from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from itertools import chain, count

import numpy as np

from ..._errors import Doubt
from ..._source.reading import Reading
from ..._source.selection_text import keeps_usual
from .choice import stray_text
from .row_roles import FIRST_ROWS, LAST_ROWS
from .text_cells import (
    REMARKS,
    TextRow,
    find_decimal,
    is_blank,
    is_missing,
    is_number,
    is_text,
    lines_of,
    number,
    take,
    unclear_mark,
)
from .text_layout import TextLayout

_BATCH = 1 << 19  # characters
_SLOW_BATCHES = 16  # These are parsed without pyarrow, which is slow to import for a small file.
_WIDEST_FOR_ARROW = 3000  # With more columns, pyarrow's cost for each outweighs its speed.
_STRIDE = 64  # where pyarrow parses, the labels of one row in this many are checked
_FEWEST_ROWS = 10  # how many cells must show the usual number of decimals
# A point must not pass for the decimal mark where that is a comma, nor "1_000" for a number.
_TO_PYTHON = {",": str.maketrans(",._", ".!!"), ".": str.maketrans("_", "!")}


class Parser:
    """Parses some columns as numbers, in one pass over the file.

    It also watches the columns in `labels`, and refuses one that turns out to be mostly numbers.
    """

    def __init__(
        self, layout: TextLayout, columns: Iterable[int], labels: Sequence[int], reading: Reading
    ) -> None:
        self._layout, self._reading = layout, reading
        self._places = [layout.row_names + column for column in columns]
        cells = ((row.line, row.cells[place]) for row in layout.head for place in self._places)
        self._decimal = find_decimal(cells, layout.delimiter, reading.decimal, layout.name)
        if self._decimal is None and reading.fitted and layout.delimiter != ",":
            self._decimal = reading.fitted.text_options.get("decimal")  # as for "1.234"
        self._numbers_less_texts = Counter({layout.row_names + column: 0 for column in labels})
        self._line, self._last = layout.start, layout.head[0]
        self._first_blank = 0  # in a single column, a blank line may stand for a missing value
        self._first_remark = 0  # the line of the first sample that may be a comment
        self._count, self._has_final_break = 0, True
        # The first column may be an "id" that was left out, with "Total" in its last row.
        places = [*range(layout.row_names), *(layout.row_names + it for it in labels[:2]), 0]
        self._label_places = [place for place in places if place not in self._places]
        self.first_labels: list[tuple[int, list[str]]] = []
        self.last_labels: deque[tuple[int, list[str]]] = deque(maxlen=LAST_ROWS)
        self._gaps = 0  # rows of empty cells since the last sample: they count if one follows

    def blocks(self) -> Iterator[np.ndarray]:
        layout = self._layout
        arrow = layout.width <= _WIDEST_FOR_ARROW and find_spec("pyarrow") is not None
        with lines_of(layout.file, layout.encoding, layout.start) as lines:
            for done in count():
                if not (batch := take(lines, _BATCH, fewest=1, most=20_000)):
                    break
                self._has_final_break = batch[-1].endswith("\n")
                is_quick = arrow and done >= _SLOW_BATCHES and not self._gaps
                block = self._parse_with_arrow(batch) if is_quick else None
                yield from self._parse_rows(batch, lines) if block is None else [block]
        for place, excess in self._numbers_less_texts.items():
            if excess > 0:
                self._cell(
                    next(row for row in layout.samples() if is_text(row.cells[place])), place
                )

    def doubts(self) -> Iterator[Doubt]:
        """Yield doubts about the lines that were parsed. Call it after `blocks` is exhausted."""
        name, last, reading = self._layout.name, self._last, self._reading
        if 0 < self._first_blank < last.line:
            yield Doubt(
                f"{name}: line {self._first_blank} is blank, and would not count as a sample. "
                "Write NA if a value is missing there, or else remove the line."
            )
        if self._first_remark and keeps_usual(reading.rows) and not reading.fitted:
            yield Doubt(
                f"{name}: line {self._first_remark} starts as a comment does, but has the cells of "
                'a sample, and would count as one. Keep all such lines with `rows=":"`, pick the '
                "samples with `rows=`, or remove the lines."
            )
        if self._is_cut_short():
            yield Doubt(
                f"{name} seems to be cut short: its last line, {last.line}, stops at "
                f"{last.cells[-1]!r}, with fewer decimals than the lines above and no line break. "
                "Copy the file again or, if it is whole, add the line break."
            )

    def _is_cut_short(self) -> bool:
        """Return whether the file ends within a number, to judge by the others in its column."""
        layout, last = self._layout, self._last
        if self._has_final_break or last.last_line + 1 < self._line:
            return False
        if layout.width - 1 not in self._places or not is_number(last.cells[-1]):
            return False
        above = (row.cells[-1].strip() for row in layout.head if row.line != last.line)
        mark = self._decimal or "."
        decimals = [cell.partition(mark)[2] for cell in above if not is_missing(cell)]
        if len(decimals) < _FEWEST_ROWS:
            return False
        # Without a fixed format, which trailing zeros show, a whole number may well be shorter.
        is_fixed = any(len(each) > 1 and each.endswith("0") for each in decimals)
        lacking = min(map(len, decimals)) - len(last.cells[-1].strip().partition(mark)[2])
        return lacking >= (1 if is_fixed else 3)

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
                self._count += self._gaps + 1
                self._note(row, 1)
                self._keep_labels(self._count - 1, row)
                self._gaps = 0
                if row.remark:
                    self._first_remark = self._first_remark or row.line
            elif len(row.cells) == layout.width:
                self._gaps += 1
            elif layout.width == 1 and not row.remark and self._count:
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
        if batch[-1].count('"') % 2:
            return None
        if any(line.startswith(REMARKS) or line in layout.repeats for line in batch):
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

        def row_at(index: int) -> TextRow:
            return next(layout.rows([batch[index]], self._line + index))

        for index in range((len(batch) - 1) % _STRIDE, len(batch), _STRIDE):
            self._note(row_at(index), _STRIDE)
        for index in range(len(batch))[-LAST_ROWS:]:
            self._keep_labels(self._count + index, row_at(index))
        self._line, self._count = self._line + len(batch), self._count + len(batch)
        return block

    def _keep_labels(self, sample: int, row: TextRow) -> None:
        labels = sample, [row.cells[place] for place in self._label_places]
        (self.first_labels if sample < FIRST_ROWS else self.last_labels).append(labels)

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
