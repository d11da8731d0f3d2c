"""The label columns that `carry` copies from a job's input into a table of its results."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._errors import InputError, require
from .._protocols import SAMPLES, Matrix, View
from .label_columns import label_columns, side_by_side
from .label_spool import LabelSpool
from .labels import Opened, first_part
from .views.joined import Joined
from .views.rows import Rows

_WINDOW = 2**23  # bytes of labels that are put in another order at a time


class Carried:
    """Some label columns of a matrix, as Arrow tables with a row for each of its samples."""

    def __init__(self, matrix: Matrix, carry: str | Sequence[str]) -> None:
        require("pyarrow", "tables", "`carry=`")
        self._matrix = matrix
        self._copy: LabelSpool | None = None
        if isinstance(carry, str):
            with suppress(InputError):  # a name may hold a comma
                self._choose([carry])
                return
            carry = [name.strip() for name in carry.split(",")]
        names = list(carry) if isinstance(carry, Iterable) else [carry]
        if not all(isinstance(name, str) for name in names):
            raise InputError(f'`carry=` takes names of columns, as in `carry="id"`, not {carry!r}.')
        self._choose(names)

    def _choose(self, names: list[str]) -> None:
        """`columns` are their names in the output, where an index may take several."""
        with label_columns(first_part(self._matrix), names) as columns:
            self._names, self.columns = names, list(columns)

    def read(self) -> LabelSpool:
        """Once, into scratch space, since a column's type is known only from all of it."""
        tables = _tables(self._matrix, self._names, None)
        self._copy = self._copy or LabelSpool(tables, self._matrix.name, self.columns)
        return self._copy

    def append(self, matrix: Matrix) -> None:
        """Add the labels of a stream's next block."""
        self.read().extend(_tables(matrix, self._names, None))


def _tables(matrix: Matrix, names: list[str], wanted: np.ndarray | None) -> Iterator[Any]:
    """The labels of the samples at some ascending indices, or of all."""
    if not (matrix.shape[SAMPLES] if wanted is None else len(wanted)):
        return
    if isinstance(matrix, Rows):
        indices = matrix.indices if wanted is None else matrix.indices[wanted]
        read = _tables if (indices[1:] > indices[:-1]).all() else _shuffled
        yield from read(matrix.matrix, names, indices)
    elif isinstance(matrix, Joined):
        for part, start in zip(matrix.parts, matrix.starts, strict=False):
            own = None if wanted is None else _within(wanted, start, part.shape[SAMPLES])
            yield from _tables(part, names, own)
    elif isinstance(matrix, View) and not isinstance(matrix, Opened):
        yield from _tables(matrix.matrix, names, wanted)
    else:
        with label_columns(matrix, names) as columns:
            tables = side_by_side(columns)
            yield from tables if wanted is None else _taken(tables, wanted)


def _within(indices: np.ndarray, start: int, count: int) -> np.ndarray:
    """Those of some ascending indices that lie in a range, counted from its start."""
    return indices[slice(*indices.searchsorted([start, start + count]))] - start


def _taken(tables: Iterable[Any], indices: np.ndarray) -> Iterator[Any]:
    """The rows at some ascending indices."""
    start = 0
    for table in tables:
        if len(own := _within(indices, start, len(table))):
            yield table.take(own)
        start += len(table)
        if start > indices[-1]:
            return


def _shuffled(matrix: Matrix, names: list[str], indices: np.ndarray) -> Iterator[Any]:
    """In the order of `indices`: each window of them is picked in one sweep of a copy."""
    import pyarrow

    ascending = np.sort(indices)
    copy = LabelSpool(_tables(matrix, names, ascending), matrix.name)
    step = max(_WINDOW * len(indices) // copy.size, 1)
    for start in range(0, len(indices), step):
        places = ascending.searchsorted(indices[start : start + step])
        in_order, order = np.unique(places, return_inverse=True)
        yield pyarrow.concat_tables(_taken(copy, in_order)).take(order)
