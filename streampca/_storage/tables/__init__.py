"""Tables, whose columns have names and types: text, Parquet, and pandas in memory or in HDF5."""

import os
from pathlib import PurePath
from typing import Any, Literal

import numpy as np

from ..._protocols import Matrix
from ..reading import TEXT_OPTIONS, Reading
from . import files
from .frames import frame_column, is_frame, open_frame
from .parquet import open_parquet, parquet_candidates, parquet_column
from .text import open_text, text_column, text_shape

_COMPRESSED = (".gz", ".bz2", ".xz", ".lzma", ".zst", ".lz4", ".zip")
_TEXT = (".csv", ".tsv", ".txt")
_TEXT_OR_BINARY = (".asc", ".dat", ".data", ".out", ".prn", ".psv", ".tab", ".vec", ".xyz", "")
_HDF5 = b"\x89HDF\r\n\x1a\n"


def is_table(data: object, dataset: str | None = None) -> bool:
    """Whether `data`, a path, a URL or an object, is for `open_table`."""
    if not isinstance(data, str | os.PathLike):
        return is_frame(data)
    if (kind := _format(os.fspath(data))) == "hdf5":
        from .pandas_hdf5 import has_frames

        return has_frames(os.fspath(data), dataset)
    return kind is not None


def open_table(data: Any, reading: Reading) -> Matrix:
    """The columns of numbers among those that `reading.columns` picks."""
    if is_frame(data):
        reading.refuse(TEXT_OPTIONS, "a frame is not a text file")
        return open_frame(data, reading)
    path = os.fspath(data)
    if (kind := _format(path)) not in ("parquet", "hdf5"):
        reading.refuse(
            ["dataset"], f"{files.shown(path)} is one table, whose columns `columns=` picks"
        )
        return open_text(path, reading)
    reading.refuse(TEXT_OPTIONS, f"{files.shown(path)} is not a text file")
    if kind == "parquet":
        return open_parquet(path, reading)
    from .pandas_hdf5 import open_stored_frame

    return open_stored_frame(path, reading)


def table_candidates(path: str | os.PathLike) -> list[tuple[str, tuple[int, ...], np.dtype]]:
    """The `dataset`, shape and type of each matrix in a file; "" is its plain columns."""
    path = os.fspath(path)
    if (kind := _format(path)) == "hdf5":
        from .pandas_hdf5 import stored_frame_candidates

        return stored_frame_candidates(path)
    if kind == "parquet":
        return parquet_candidates(path)
    return [("", text_shape(path), np.dtype(np.float64))]


def table_column(data: Any, reading: Reading, name: str) -> np.ndarray:
    """One column, as numbers or else as text, whether or not `reading.columns` picks it."""
    if is_frame(data):
        return frame_column(data, name)
    path = os.fspath(data)
    if (kind := _format(path)) == "hdf5":
        from .pandas_hdf5 import stored_frame_column

        return stored_frame_column(path, reading, name)
    return parquet_column(path, name) if kind == "parquet" else text_column(path, reading, name)


def _format(path: str) -> Literal["text", "parquet", "hdf5"] | None:
    name = PurePath(files.shown(path).lower())
    suffix = name.with_suffix("").suffix if name.suffix in _COMPRESSED else name.suffix
    if name.suffix in _COMPRESSED and suffix in _TEXT:
        return "text"
    try:
        with files.opened(path) as file:
            start = file.read(512)
    except files.UNREADABLE:
        return None
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith(_HDF5):
        return "hdf5"
    if suffix in _TEXT or (suffix in _TEXT_OR_BINARY and _may_be_rows(start)):
        return "text"
    return None


def _may_be_rows(start: bytes) -> bool:
    controls = any(byte < 9 for byte in start)
    return (
        bool(start) and not controls and not start.startswith((b"{", b"[", b"<", b"# Created by"))
    )
