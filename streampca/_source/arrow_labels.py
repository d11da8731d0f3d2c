"""Labels as Arrow arrays of a few thousand rows each, the form in which `carry` copies them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from .._axes import Auxiliary, Axes, is_text
from .._errors import InputError
from .packing import coordinate, unpacking
from .times import Times, is_time

FIRST_ROWS = 64
"""The rows in the first piece, which is small because the size of a cell is not yet known."""

_MOST_ROWS = 2**14
_PIECE = 2**20  # the bytes to aim for in a piece, since one label may be a whole document


def in_pieces(count: int, piece: Callable[[slice], Any]) -> Iterator[Any]:
    """Call `piece` on consecutive ranges of rows, and yield each result.

    The size of each result decides how many rows the next range has.
    """
    start, rows = 0, FIRST_ROWS
    while start < count:
        found = piece(slice(start, min(start + rows, count)))
        yield found
        start, rows = start + rows, rows_like(found)


def rows_like(piece: Any) -> int:
    """Return how many rows a piece should have, judging by this Arrow array or table."""
    return min(max(_PIECE * len(piece) // max(piece.nbytes, 1), FIRST_ROWS), _MOST_ROWS)


def arrow_pieces(values: Any, attrs: Mapping[str, Any] | None = None) -> Iterator[Any]:
    """Yield the pieces of a vector that can be sliced, such as an array or an HDF5 dataset."""
    return in_pieces(values.shape[0], lambda rows: arrow_array(values[rows], attrs))


def coordinate_pieces(labels: Auxiliary, grid: Axes) -> Iterator[Any]:
    """Yield the pieces of a coordinate of some axes of a grid, repeated along the other axes."""

    def piece(rows: slice) -> Any:
        found = labels.at(grid, np.arange(rows.start, rows.stop))
        return arrow_array(found.values, found.attrs)

    return in_pieces(prod(grid.shape), piece)


def arrow_array(
    stored: Any, attrs: Mapping[str, Any] | None = None, mask: np.ndarray | None = None
) -> Any:
    """Return stored numbers or text as an Arrow array, decoded as their attributes say."""
    attrs = attrs or {}
    labels = coordinate(stored, attrs, "A label")
    values = labels.values
    if values.dtype == np.int8 and labels.attrs.get("dtype") == "bool":  # as xarray stores booleans
        values = values.astype(bool)
    elif values.dtype.kind == "f" and not is_time(labels):
        unpack = unpacking(np.asarray(stored).dtype, attrs, "A label")
        if unpack and not unpack.scales and unpack.stored.kind in "iu":  # floats would lose digits
            values, mask = (
                np.asarray(stored).astype(unpack.stored.newbyteorder("=")),
                np.isnan(values),
            )
    with suppress(InputError):  # times in units that are not understood stay numbers
        if (times := Times.of(labels)) is not None:
            values = times.as_labels()
    return from_numpy(values, mask)


def from_numpy(values: np.ndarray, mask: np.ndarray | None = None) -> Any:
    """Return a vector as an Arrow array, with nulls where `mask` is true and for NaT.

    `pyarrow.array` would do the same, but it imports pandas, which takes 40 MB.
    """
    import pyarrow

    kind = pyarrow.string() if is_text(values) else pyarrow.from_numpy_dtype(values.dtype)
    data: list[Any] = [np.ascontiguousarray(values)]
    if is_text(values):
        encoded = [text.encode() for text in values.tolist()]
        data = [np.cumsum([0, *map(len, encoded)]).astype(np.int32), b"".join(encoded)]
    elif values.dtype.kind == "b":
        data = [np.packbits(values, bitorder="little")]
    elif values.dtype.kind in "mM":
        data, mask = [data[0].view(np.int64)], np.isnat(values) | (False if mask is None else mask)
    valid = None if mask is None else pyarrow.py_buffer(np.packbits(mask == 0, bitorder="little"))
    return pyarrow.Array.from_buffers(kind, len(values), [valid, *map(pyarrow.py_buffer, data)])
