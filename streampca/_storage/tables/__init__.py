"""Tables, whose columns have names and types: text, Parquet, and pandas in memory or in HDF5."""

import os
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ..._errors import InputError
from ..._protocols import Matrix
from ..files import File, faults
from ..reading import TEXT_OPTIONS, Reading
from ..sample_axes import fold
from .frames import frame_column, is_frame, open_frame
from .packing import suffixes, unpacked
from .parquet import open_parquet, parquet_candidates, parquet_column
from .sideways import Sideways
from .text import open_text, text_column, text_shape

_TEXT = (".csv", ".tsv", ".txt")
_TEXT_OR_BINARY = (".asc", ".dat", ".data", ".out", ".prn", ".psv", ".tab", ".vec", ".xyz", "")


def is_table(data: object, dataset: str | None = None) -> bool:
    """Whether `data`, a path, a URL or an object, is for `open_table`."""
    if not isinstance(data, str | os.PathLike):
        return is_frame(data)
    file = File.at(data)
    if not file.is_file():
        return False
    if (kind := _format(file)) == "hdf5":
        from .pandas_hdf5 import has_frames

        return has_frames(file, dataset)
    return kind is not None


def open_table(data: Any, reading: Reading) -> Matrix:
    """The columns of numbers among those that `reading.columns` picks."""
    if reading.sample_axes is not None:  # then the columns may be samples
        reading = replace(reading, fitted=None)
    table = _upright(data, reading)
    sample_axes = fold(table.name, table.shape, reading.sample_axes).sample_axes
    if sample_axes == (0, 1):
        raise InputError(f"{table.name} is a table, so `sample_axes=` must be 0 or 1.")
    return table if sample_axes == (0,) else Sideways(table)


def table_candidates(path: str | os.PathLike) -> list[tuple[str, tuple[int, ...], np.dtype]]:
    """The `dataset`, shape and type of each matrix in a file; "" is its plain columns."""
    file = File.at(path)
    if (kind := _format(file)) == "hdf5":
        from .pandas_hdf5 import stored_frame_candidates

        return stored_frame_candidates(file)
    if kind == "parquet":
        return parquet_candidates(file)
    return [("", text_shape(file), np.dtype(np.float64))]


def table_column(data: Any, reading: Reading, name: str) -> np.ndarray:
    """One column, as numbers or else as text, whether or not `reading.columns` picks it."""
    if is_frame(data):
        return frame_column(data, name)
    file = File.at(data)
    if (kind := _format(file)) == "hdf5":
        from .pandas_hdf5 import stored_frame_column

        return stored_frame_column(file, reading, name)
    return parquet_column(file, name) if kind == "parquet" else text_column(file, reading, name)


def _upright(data: Any, reading: Reading) -> Matrix:
    if is_frame(data):
        reading.refuse(TEXT_OPTIONS, "a frame is not a text file")
        return open_frame(data, reading)
    file = File.at(data)
    if (kind := _format(file)) not in ("parquet", "hdf5"):
        reading.refuse(["dataset"], f"{file.name} is one table, whose columns `columns=` picks")
        return open_text(file, reading)
    reading.refuse(TEXT_OPTIONS, f"{file.name} is not a text file")
    if kind == "parquet":
        return open_parquet(file, reading)
    from .pandas_hdf5 import open_stored_frame

    return open_stored_frame(file, reading)


def _format(file: File) -> Literal["text", "parquet", "hdf5"] | None:
    suffix, packing = suffixes(file)
    if packing and suffix not in _TEXT + _TEXT_OR_BINARY:
        return None
    with faults(file.name), unpacked(file) as stream:
        start = stream.read(512)
    if not packing and start.startswith(b"PAR1"):
        return "parquet"
    if not packing and start.startswith(b"\x89HDF\r\n\x1a\n"):
        return "hdf5"
    may_be_rows = start and min(start) >= ord("\t") and not start.startswith((b"{", b"[", b"<"))
    return "text" if suffix in _TEXT or (suffix in _TEXT_OR_BINARY and may_be_rows) else None
