"""A pandas frame, read block by block through its own methods."""

from numbers import Number
from typing import Any

import numpy as np

from ..._errors import InputError
from ..._protocols import Matrix
from ..._source.reading import TEXT_OPTIONS, Reading
from ..._workspace import Workspace
from .table import (
    JUDGED_ROWS,
    ChosenColumns,
    HeldTable,
    NumberType,
    Table,
    choose_features,
    find_column,
    name_of,
    refuse_stray_text,
    stray_text,
)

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
        # The block, pandas's copy of the picked columns, and its copy in the common type.
        return 3 * super().footprint(axis, length)


class FrameTable(Table):
    format = "pandas frame"

    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, [name_of(label) for label in frame.columns]

    def rows(self, reading: Reading) -> Matrix:
        reading.refuse(TEXT_OPTIONS, "a frame is not a text file")

        def kind_of(column: int) -> NumberType | None:
            return _kind(self.frame.iloc[:, column], self.names[column])

        chosen = choose_features(_NAME, self.names, kind_of, reading, reading.dataset)
        return chosen.with_positions(Frame(self.frame, chosen))

    def column(self, name: str, reading: Reading) -> np.ndarray:
        return labels_of(self.frame.iloc[:, find_column(_NAME, self.names, name)])

    def holds(self, dataset: str) -> bool:
        return dataset in self.names and isinstance(self._first(self.names.index(dataset)), _LISTS)

    def row_names(self, reading: Reading) -> np.ndarray:
        return labels_of(self.frame.index)

    def text_columns(self, reading: Reading) -> list[str]:
        objects = (at for at, dtype in enumerate(self.frame.dtypes) if dtype.kind in "OU")
        return [self.names[at] for at in objects if isinstance(self._first(at), str)]

    def _first(self, column: int) -> Any:
        """The first cell that is not missing, if there is one."""
        cells = self.frame.iloc[:, column]
        return cells.iloc[cells.notna().argmax()] if len(cells) else None


def series_table(series: Any) -> FrameTable:
    """A single column of vectors."""
    return FrameTable(series.to_frame())


def labels_of(cells: Any) -> np.ndarray:
    """A pandas column or index as numbers, or else as text."""
    if cells.dtype.kind in "biuf":
        return _numbers(cells, _dtype(cells))
    if getattr(cells, "nlevels", 1) > 1:
        return np.array([name_of(cell) for cell in cells], str)
    return np.where(cells.notna(), np.array([name_of(cell) for cell in cells], str), "")


def _numbers(column: Any, dtype: np.dtype) -> np.ndarray:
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
