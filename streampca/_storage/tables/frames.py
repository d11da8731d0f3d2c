"""A pandas frame, read block by block through its own methods."""

from dataclasses import dataclass
from numbers import Number
from typing import Any
from uuid import uuid4

import numpy as np

from ..._axes import Axes
from ..._errors import InputError
from ..._protocols import Matrix
from ..._workspace import Workspace
from ..objects import is_instance
from ..reading import Reading
from .choice import JUDGED_ROWS, Choice, Kind, choose, find, name_of, refuse_stray_text, stray_text

_NAME = "the frame"


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame(Matrix):
    name: str = _NAME
    axes: Axes
    dtype: np.dtype
    doubts: tuple[str, ...]
    frame: Any
    choice: Choice
    token: str
    portable: bool = False

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        indices = self.choice.indices[features]
        block = workspace.buffer("block", (samples.stop - samples.start, len(indices)), self.dtype)
        rows = self.frame.iloc[samples]
        if self.choice.vector is not None:
            for row, vector in enumerate(rows.iloc[:, self.choice.vector]):
                block[row] = np.ravel(vector)[indices] if np.ndim(vector) else np.nan
            return block
        part = rows.iloc[:, indices]
        if all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in set(part.dtypes)):
            return part.to_numpy(self.dtype)
        for feature in range(len(indices)):
            block[:, feature] = _numbers(part.iloc[:, feature], self.dtype)
        return block

    def footprint(self, axis: int, length: int) -> int:
        return 3 * super().footprint(axis, length)  # pandas copies to pick, and again to cast

    def stamp(self) -> str:
        return self.token


def is_frame(data: object) -> bool:
    return is_instance(data, "pandas", "DataFrame")


def open_frame(frame: Any, reading: Reading) -> Matrix:
    names = [name_of(label) for label in frame.columns]

    def kind_of(column: int) -> Kind | None:
        return _kind(frame.iloc[:, column], names[column])

    choice = choose(_NAME, names, kind_of, reading, reading.dataset)
    table = Frame(
        axes=choice.axes(len(frame)),
        dtype=choice.dtype,
        doubts=choice.doubts,
        frame=frame,
        choice=choice,
        token=uuid4().hex,
    )
    return choice.noted(table)


def frame_column(frame: Any, name: str) -> np.ndarray:
    column = frame.iloc[:, find(_NAME, [name_of(label) for label in frame.columns], name)]
    if column.dtype.kind in "biuf":
        return _numbers(column, _dtype(column))
    return np.array(column.astype(object).where(column.notna(), "").map(str).tolist())


def _numbers(column: Any, dtype: np.dtype) -> np.ndarray:
    return column.to_numpy(dtype, na_value=np.nan) if dtype.kind == "f" else column.to_numpy(dtype)


def _dtype(column: Any) -> np.dtype:
    stored = column.dtype  # NumPy's, or a nullable, Arrow or sparse wrapper of one
    dtype = np.dtype(getattr(stored, "numpy_dtype", getattr(stored, "subtype", stored)))
    if dtype.kind != "f" and stored is not dtype and column.hasnans:
        return np.dtype(np.float64)
    return dtype.newbyteorder("=")


def _kind(column: Any, name: str) -> Kind | None:
    if column.dtype.kind in "biuf":
        return Kind(_dtype(column))
    if column.dtype.kind == "c":
        raise InputError(f'Column "{name}" of {_NAME} holds complex numbers; PCA needs real ones.')
    if column.dtype.kind in "mM" or column.dtype.name == "category":
        return None
    present = column.notna().to_numpy()
    head = column.iloc[np.flatnonzero(present)[:JUDGED_ROWS]].tolist()
    if head and isinstance(head[0], list | tuple | np.ndarray):
        return _vectors(column, present, np.asarray(head[0]), name)
    if 2 * sum(isinstance(cell, Number | np.bool_) for cell in head) < len(head):
        refuse_stray_text(
            _NAME, name, (str(c) if p else "" for c, p in zip(column, present, strict=True))
        )
        return None
    for row, cell in enumerate(column):
        if present[row] and not isinstance(cell, Number | np.bool_):
            raise stray_text(f"{_NAME}, row {row}", name, str(cell))
    return Kind(np.dtype(np.float64))


def _vectors(column: Any, present: np.ndarray, first: np.ndarray, name: str) -> Kind | None:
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
    return Kind(np.dtype(np.float32 if first.dtype in ("f2", "f4") else np.float64), first.shape)
