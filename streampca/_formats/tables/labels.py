"""The labels of a table's samples: its row names and its other columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._axes import TEXT, Auxiliary, Coordinate
from ..._source.part import ArrowColumns, Part
from ..._source.reader import listed
from ..._source.reading import Reading
from ..._source.times import Times
from ..._stores.detect import open_item


@dataclass(frozen=True, eq=False)
class TablePart(Part):
    reading: Reading
    column_names: tuple[str, ...] | None
    """The names of the columns that were read, which name the samples if each column is one."""

    def stored_dates(self, name: str) -> Times | None:
        with self._opened() as table:
            return table.column_times(name) if self._has_rows else None

    def is_named_by_dates(self) -> bool:
        with self._opened() as table:
            return self._has_rows and table.row_times(self.reading) is not None

    def stored_names(self) -> np.ndarray | None:
        if not self._has_rows:
            return None if self.column_names is None else np.array(self.column_names, TEXT)
        with self._opened() as table:
            return table.row_names(self.reading)

    def stored_labels(self, name: str) -> Auxiliary:
        with self._opened() as table:
            return Auxiliary((), Coordinate(table.column(name, self.reading)))

    def stored_index(self) -> Any:
        if self.is_one_sample:
            return None
        with self._opened() as table:
            return table.pandas_index(self.axes.sample_axes[0], self.column_names)

    def stored_times(self) -> Times | None:
        if not self._has_rows:
            return super().stored_times()
        with self._opened() as table:
            times = table.row_times(self.reading)
        return super().stored_times() if times is None else times

    @contextmanager
    def stored_arrow_columns(self, names: Sequence[str]) -> Iterator[dict[str, ArrowColumns]]:
        with self._opened() as table:
            yield table.arrow_columns(names, self.reading) if self._has_rows else {}

    def index_advice(self) -> str:
        with self._opened() as table:
            texts = table.text_columns(self.reading) if self._has_rows else []
        return f", such as {listed(texts)}" if texts else ""

    @property
    def _has_rows(self) -> bool:
        """Whether each sample is a row of the table, and not a column or the whole of it."""
        return self.axes.sample_axes == (0,) and not self.is_one_sample

    def _opened(self) -> Any:
        return open_item(self.item, self.dataset)
