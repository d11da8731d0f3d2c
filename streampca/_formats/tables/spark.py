"""Spark's Vector: a struct that holds all of a vector's values, or some with their places."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._axes import Axes
from ..._errors import InputError
from ..._protocols import Matrix

if TYPE_CHECKING:
    from ..._stores.arrays.sparse import Entries

_FIELDS = ["type", "size", "indices", "values"]
_SPARSE = 0  # the value of the field "type" in a sparse vector


def is_vector(stored: Any) -> bool:
    from pyarrow import types

    return types.is_struct(stored) and [field.name for field in stored] == _FIELDS


def length_of(cell: dict[str, Any]) -> int:
    return cell["size"] if cell["type"] == _SPARSE else len(cell["values"])


def dense(array: Any, length: int, table: str, rows: np.ndarray) -> np.ndarray:
    cells, places, numbers = _entries(array, length, table, rows)
    block = np.zeros((len(array), length))
    block[cells, places] = numbers
    return block


def sparse_matrix(
    pieces: Iterable[Any], shape: tuple[int, int], table: str, places: tuple[tuple[str, str], ...]
) -> Matrix:
    """Copy a whole column of vectors to scratch space, and return it as a sparse matrix."""
    from ..._stores.arrays.entries import spool_entries  # SciPy is slow to import
    from ..._stores.arrays.sparse import SparseRows

    def entries() -> Iterator["Entries"]:
        start = 0
        for piece in pieces:
            rows = np.arange(start, start := start + len(piece))
            cells, features, numbers = _entries(piece, shape[1], table, rows)
            yield rows[cells], features, numbers

    return SparseRows(spool_entries(entries(), shape, table, places), Axes(shape))


def _entries(array: Any, length: int, table: str, rows: np.ndarray) -> "Entries":
    """Return the cell, the feature and the value of each stored number. A null cell is all NaN.

    `rows` gives the cells' row numbers, for messages.
    """
    kinds, sizes, indices, values = array.flatten()
    counts, sizes = (_whole(each) for each in (values.value_lengths(), sizes))
    null, sparse = (kinds := _whole(kinds, -1)) < 0, kinds == _SPARSE
    sizes = np.where(sparse, sizes, counts)
    if (wrong := np.flatnonzero((sizes != length) & ~null)).size:
        raise InputError(
            f"{table}, row {rows[wrong[0]]} has a vector of {sizes[wrong[0]]} numbers where the "
            f"first has {length}. To leave the column out, use `columns=`."
        )
    counts = np.where(null, length, counts)
    cells = np.arange(len(array)).repeat(counts)
    places = np.arange(len(cells)) - (counts.cumsum() - counts)[cells]
    places[sparse[cells]] = given = _whole(indices.flatten())
    if given.size and not 0 <= given.min() <= given.max() < length:
        raise InputError(
            f"{table} has a vector with indices outside 0…{length - 1}. Make it again."
        )
    numbers = np.full(len(cells), np.nan)
    numbers[~null[cells]] = np.from_dlpack(values.flatten())
    return cells, places, numbers


def _whole(array: Any, null: int = 0) -> np.ndarray:
    return np.from_dlpack(array.fill_null(null))
