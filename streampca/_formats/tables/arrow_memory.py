"""Arrow tables, record batches and polars frames, read in place a block at a time."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from math import prod
from typing import Any

import numpy as np

from ..._protocols import Matrix
from ..._source.reading import Reading
from ..._workspace import Workspace
from .arrow import ArrowTable, has_nulls, numbers, vectors
from .choice import ChosenColumns
from .table import HeldTable, TableMatrix

_BATCH = 1 << 20  # bytes of a column that are converted at a time


class HeldArrowTable(ArrowTable):
    format = "Arrow table"

    def __init__(self, table: Any, name: str = "the Arrow table") -> None:
        self.table = table
        super().__init__(name, self._schema(), len(table))

    def _schema(self) -> Any:
        return self.table.schema

    def cells(self, field: int, rows: slice) -> Any:
        """Return some rows of a field as an Arrow array, which may be in chunks."""
        return self.table.column(field)[rows]

    def choose(self, reading: Reading, *, named: bool = True) -> ChosenColumns:
        # These are what polars calls columns that have no names.
        unnamed = all(name == f"column_{at}" for at, name in enumerate(self.names))
        return super().choose(reading, named=named and not unnamed)

    def dense(self, chosen: ChosenColumns) -> Matrix:
        return _HeldColumns(self, chosen)

    def pieces(self, field: int, rows: int) -> Iterator[Any]:
        for start in range(0, self.count, rows):
            yield from _chunks(self.cells(field, slice(start, start + rows)))

    def may_have_nulls(self, field: int) -> bool:
        return any(map(has_nulls, self.pieces(field, _BATCH)))


class PolarsTable(HeldArrowTable):
    """A polars frame. It is converted to Arrow in parts, since polars might copy all of it."""

    format = "polars frame"

    def __init__(self, frame: Any, name: str = "the frame") -> None:
        self._columns = frame.get_columns()
        super().__init__(frame, name)

    def _schema(self) -> Any:
        import pyarrow

        types = (self.cells(field, slice(0, 0)).type for field in range(len(self._columns)))
        return pyarrow.schema(zip(self.table.columns, types, strict=True))

    def cells(self, field: int, rows: slice) -> Any:
        cells = self._columns[field][rows]
        # Arrow has no integers of 128 bits.
        return (cells.cast(float) if str(cells.dtype).endswith("Int128") else cells).to_arrow()


def column_table(column: Any) -> HeldArrowTable:
    """Return a polars Series or an Arrow array of vectors as a table of one column."""
    import pyarrow

    if hasattr(column, "to_frame"):
        return PolarsTable(column.to_frame(), "the Series")
    return HeldArrowTable(pyarrow.table({"vectors": column}), "the Arrow array")


class ArrowColumns(TableMatrix):
    """A matrix whose blocks are filled from Arrow arrays, a few rows at a time."""

    def __init__(self, table: ArrowTable, chosen: ChosenColumns) -> None:
        super().__init__(table.name, table.count, chosen)
        self._fields = np.array(table.fields)
        self._cell = 8 * prod(chosen.shape)  # the most bytes that one cell takes
        self.step = max(1, _BATCH // self._cell)

    @abstractmethod
    def pieces(
        self, samples: slice, fields: list[int], workspace: Workspace
    ) -> Iterator[tuple[int, Iterable[Any]]]:
        """Yield up to `step` samples at a time: their count, and their cells in each field."""

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        indices, vector = self.chosen.indices[features], self.chosen.vector
        shape = samples.stop - samples.start, len(indices)
        if vector is None:
            block = workspace.buffer("stored block", shape[::-1], self.dtype).T
        else:
            block = workspace.buffer("stored block", shape, self.dtype)
        fields, top = self._fields[indices if vector is None else [vector]].tolist(), 0
        for count, columns in self.pieces(samples, fields, workspace):
            for column, cells in enumerate(columns):
                at = top
                for piece in _chunks(cells):
                    place = slice(at, at := at + len(piece))
                    if vector is None:
                        block[place, column] = numbers(piece)
                    else:
                        rows = samples.start + np.arange(place.start, place.stop)
                        values = vectors(piece, self.chosen.shape, self.name, rows)
                        block[place] = values[:, indices if self.chosen.among else features]
            top += count
        return block

    def footprint(self, axis: int, length: int) -> int:
        # A piece has up to four copies: in Arrow, cast, with gaps filled, and its picked entries.
        return super().footprint(axis, length) + 4 * self._cell * min(self.step, self.shape[0])


class _HeldColumns(ArrowColumns, HeldTable):
    def __init__(self, table: HeldArrowTable, chosen: ChosenColumns) -> None:
        super().__init__(table, chosen)
        self.table = table

    def pieces(
        self, samples: slice, fields: list[int], workspace: Workspace
    ) -> Iterator[tuple[int, Iterable[Any]]]:
        for start in range(samples.start, samples.stop, self.step):
            rows = slice(start, min(start + self.step, samples.stop))
            yield rows.stop - start, map(self.table.cells, fields, repeat(rows))


def _chunks(array: Any) -> Sequence[Any]:
    return [chunk for chunk in getattr(array, "chunks", [array]) if len(chunk)]
