"""A pandas frame, read block by block through its own methods."""

from collections.abc import Iterator, Sequence
from numbers import Number
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._protocols import Matrix
from ..._source.align import index_texts, name_of
from ..._source.arrow_labels import in_pieces
from ..._source.part import INDEX, ArrowColumns
from ..._source.reader import find_column
from ..._source.reading import TEXT_OPTIONS, Reading
from ..._source.times import Times
from ..._workspace import Workspace
from .choice import (
    JUDGED_ROWS,
    ChosenColumns,
    NumberType,
    choose_features,
    refuse_stray_text,
    stray_text,
)
from .column_roles import FIRST_CELLS, spelt_number
from .table import HeldTable, Table

_NAME = "the frame"
_LISTS = list | tuple | np.ndarray


class Frame(HeldTable):
    def __init__(self, frame: Any, chosen: ChosenColumns) -> None:
        super().__init__(_NAME, len(frame), chosen)
        self.frame = frame

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        indices = self.chosen.indices[features]
        block = workspace.buffer(
            "stored block", (samples.stop - samples.start, len(indices)), self.dtype
        )
        rows = self.frame.iloc[samples]
        if self.chosen.vector is not None:
            for row, vector in enumerate(rows.iloc[:, self.chosen.vector]):
                block[row] = np.ravel(vector)[indices] if np.ndim(vector) else np.nan
            return block
        part = rows.iloc[:, indices]
        if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in set(part.dtypes)):
            return part.to_numpy(self.dtype)
        for feature in range(len(indices)):
            block[:, feature] = _numbers(part.iloc[:, feature], self.dtype)
        return block

    def footprint(self, axis: int, length: int) -> int:
        # Besides the block, pandas copies the picked columns, and again to give them one type.
        return 3 * super().footprint(axis, length)


class FrameTable(Table):
    format = "pandas frame"

    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, [name_of(label) for label in frame.columns]

    def rows(self, reading: Reading) -> tuple[Matrix, ChosenColumns]:
        reading.refuse(TEXT_OPTIONS, "a frame is not a text file")

        def kind_of(column: int) -> NumberType | None:
            return _kind(self.frame.iloc[:, column], self.names[column])

        chosen = choose_features(_NAME, self.names, kind_of, self._head, reading, reading.dataset)
        return Frame(self.frame, chosen), chosen

    def _head(self, column: int) -> list[str]:
        cells = self.frame.iloc[:, column]
        if cells.dtype.kind in "mM" or cells.dtype.name == "category":
            return []
        first = cells.iloc[:FIRST_CELLS]
        first = (first if first.notna().any() else cells.dropna().iloc[:FIRST_CELLS]).tolist()
        return [str(cell) for cell in first if isinstance(cell, str | Number)]

    def labels_at(self, rows: list[int], reading: Reading) -> dict[int, list[str]]:
        objects = [at for at, dtype in enumerate(self.frame.dtypes) if dtype.kind in "OU"]
        columns = [self.frame.index[rows], *(self.frame.iloc[rows, at] for at in objects[:2])]
        labelled = zip(rows, *columns, strict=True)
        return {
            row: [name_of(it) for it in cells if isinstance(it, str | tuple)]
            for row, *cells in labelled
        }

    def column(self, name: str, reading: Reading) -> np.ndarray:
        return labels_of(self._cells(name))

    def column_names(self) -> Sequence[str]:
        return self.names

    def holds(self, dataset: str) -> bool:
        return dataset in self.names and isinstance(self._first(self.names.index(dataset)), _LISTS)

    def row_names(self, reading: Reading) -> np.ndarray:
        return labels_of(self.frame.index)

    def row_times(self, reading: Reading) -> Times | None:
        return _times(self.frame.index)

    def column_times(self, name: str) -> Times | None:
        is_known = name in self.names or name in self.frame.index.names
        cells = self._cells(name) if is_known else None
        return None if cells is None or cells.dtype.kind != "M" else _times(cells.array)

    def pandas_index(self, axis: int, columns: tuple[str, ...] | None) -> Any:
        if axis == 0 or columns is None or list(columns) == self.names:
            return self.frame.axes[axis]
        return self.frame.columns[[self.names.index(name) for name in columns]]

    def arrow_columns(self, names: Sequence[str], reading: Reading) -> dict[str, ArrowColumns]:
        index, found = self.frame.index, dict[str, ArrowColumns]()
        for name in names:
            if name != INDEX or name in self.names or name in index.names:
                found[name] = {name: _in_pieces(self._cells(name))}
            elif index.nlevels == 1:
                found[name] = {INDEX: _in_pieces(index)}
            else:
                titles = (f"level_{at}" if it is None else it for at, it in enumerate(index.names))
                levels = map(_in_pieces, map(index.get_level_values, range(index.nlevels)))
                found[name] = dict(zip(map(name_of, titles), levels, strict=True))
        return found

    def _cells(self, name: str) -> Any:
        """Return a column or, failing that, a level of the index."""
        if name not in self.names and name in self.frame.index.names:
            return self.frame.index.get_level_values(name)
        return self.frame.iloc[:, find_column(_NAME, self.names, name)]

    def text_columns(self, reading: Reading) -> list[str]:
        objects = (at for at, dtype in enumerate(self.frame.dtypes) if dtype.kind in "OU")
        return [self.names[at] for at in objects if isinstance(self._first(at), str)]

    def _first(self, column: int) -> Any:
        """Return the first cell of a column that is not missing, if there is one."""
        cells = self.frame.iloc[:, column]
        return cells.iloc[cells.notna().argmax()] if len(cells) else None


def series_table(series: Any) -> FrameTable:
    """Return a Series of vectors as a table of one column."""
    return FrameTable(series.to_frame())


def labels_of(cells: Any) -> np.ndarray:
    """Return a pandas column or index as numbers if it has a numeric type, or else as text."""
    if cells.dtype.kind in "biuf":
        return _numbers(cells, _dtype(cells))
    return index_texts(cells)


def _times(dates: Any) -> Times | None:
    """Return a pandas index or array as times, or None if its type is not one of dates."""
    dates = dates.to_timestamp() if hasattr(dates, "asfreq") else dates  # periods
    if dates.dtype.kind != "M" or not hasattr(dates, "tz"):  # Arrow's dates are read as text
        return None
    local = np.asarray(dates.tz_localize(None))
    utc = np.asarray(dates.tz_convert(None)) if dates.tz else local
    return Times.of_datetimes(utc, local - utc if dates.tz else None)


def _in_pieces(cells: Any) -> Iterator[Any]:
    """Yield a Series or an Index as Arrow arrays."""
    import pyarrow

    def piece(rows: slice) -> Any:
        values = getattr(cells, "iloc", cells)[rows]
        try:
            return pyarrow.array(values, from_pandas=True)
        except (pyarrow.ArrowException, OverflowError):  # objects of several types
            return pyarrow.array(list(map(name_of, values)), mask=np.asarray(values.isna()))

    return in_pieces(len(cells), piece)


def _numbers(column: Any, dtype: np.dtype) -> np.ndarray:
    if column.dtype.kind in "OU":
        cells = column.to_numpy(object, na_value=np.nan).tolist()
        return np.array([spelt_number(it) if isinstance(it, str) else it for it in cells], dtype)
    return column.to_numpy(dtype, na_value=np.nan) if dtype.kind == "f" else column.to_numpy(dtype)


def _dtype(column: Any) -> np.dtype:
    stored = column.dtype  # NumPy's, or a nullable, Arrow or sparse wrapper of one
    dtype = np.dtype(getattr(stored, "numpy_dtype", getattr(stored, "subtype", stored)))
    if dtype.kind != "f" and stored is not dtype and column.hasnans:
        return np.dtype(np.float64)
    return dtype.newbyteorder("=")


def _kind(column: Any, name: str) -> NumberType | None:
    if column.dtype.kind in "biuf":
        return NumberType(_dtype(column))
    if column.dtype.kind == "c":
        raise InputError(f'Column "{name}" of {_NAME} holds complex numbers; PCA needs real ones.')
    if column.dtype.kind in "mM" or column.dtype.name == "category":
        return None
    present = column.notna().to_numpy()
    head = column.iloc[np.flatnonzero(present)[:JUDGED_ROWS]].tolist()
    if head and isinstance(head[0], _LISTS):
        return _vectors(column, present, np.asarray(head[0]), name)
    if 2 * sum(isinstance(cell, Number | np.bool_) for cell in head) < len(head):
        refuse_stray_text(
            _NAME, name, (str(c) if p else "" for c, p in zip(column, present, strict=True))
        )
        return None
    for row, cell in enumerate(column):
        if present[row] and not isinstance(cell, Number | np.bool_):
            raise stray_text(f"{_NAME}, row {row}", name, str(cell))
    return NumberType(np.dtype(np.float64))


def _vectors(column: Any, present: np.ndarray, first: np.ndarray, name: str) -> NumberType | None:
    if first.dtype.kind not in "biuf" or not first.size:
        return None
    for row, vector in enumerate(column):
        if present[row] and np.shape(vector) != first.shape:
            raise InputError(
                f'{_NAME}, row {row}, column "{name}" has {np.size(vector)} numbers where the '
                f"first list has {' × '.join(map(str, first.shape))}. "
                "To leave the column out, use `columns=`."
            )
    # A Python list of whole numbers may be followed by one with fractions.
    return NumberType(
        np.dtype(np.float32 if first.dtype in ("f2", "f4") else np.float64), first.shape
    )
