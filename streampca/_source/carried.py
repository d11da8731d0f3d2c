"""The label columns that `carry` copies from a job's input to its results."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .._errors import InputError, require
from .arrow_labels import from_numpy
from .label_spool import LabelSpool
from .part import ArrowColumns
from .samples import Samples

_WINDOW = 2**23  # the bytes of labels that are reordered at one time

LABEL_KIND = "label"
"""The `streampca_kind` of an array that `carry` wrote."""

LABELS = "streampca_labels"
"""The attribute in which a result names the labels beside it, with slashes between the names."""


def array_name(label: str) -> str:
    """Return the name under which an output stores a label or a dataset. It is never a path."""
    return label.strip("/").replace("/", "_").lstrip(".")


class Carried:
    """Some label columns of some samples, as Arrow tables with a row for each sample."""

    def __init__(self, samples: Samples, name: str, carry: str | Sequence[str]) -> None:
        """Choose the columns that `carry` names. `name` is what messages call the data."""
        require("pyarrow", "tables", "`carry=`")
        self._samples, self._name = samples, name
        self.shape = samples.grid.shape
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

    def read(self) -> LabelSpool:
        """Copy the labels to scratch space on the first call, and return the copy.

        The copy is needed because a column's type is known only after all of it has been read.
        """
        self._copy = self._copy or LabelSpool(self.tables(), self._name, self.columns)
        return self._copy

    def tables(self) -> Iterator[Any]:
        index = self._samples.index
        if isinstance(index, range) or (index[1:] > index[:-1]).all():
            return self._in_stored_order(index)
        return self._shuffled(index)

    def _choose(self, names: list[str]) -> None:
        """Set `columns` to the names of the output's columns. An index may need several columns."""
        with self._samples.parts[0].arrow_columns(names) as columns:
            self._names, self.columns = names, list(columns)

    def _in_stored_order(self, index: range | np.ndarray) -> Iterator[Any]:
        start = 0
        for part in self._samples.parts:
            if len(own := _within(index, start, part.count)):
                with part.arrow_columns(self._names) as columns:
                    yield from _taken(as_tables(columns), own)
            start += part.count

    def _shuffled(self, index: np.ndarray) -> Iterator[Any]:
        """Copy the labels in their stored order, and pick each window of `index` from the copy."""
        import pyarrow

        ascending = np.sort(index)
        copy = LabelSpool(self._in_stored_order(ascending), self._name)
        step = max(_WINDOW * len(index) // copy.size, 1)
        for start in range(0, len(index), step):
            places = ascending.searchsorted(index[start : start + step])
            in_order, order = np.unique(places, return_inverse=True)
            yield pyarrow.concat_tables(_taken(copy, in_order)).take(from_numpy(order))


def as_tables(columns: ArrowColumns) -> Iterator[Any]:
    """Yield the columns as tables. The pieces of different columns may end at different rows."""
    import pyarrow

    rests = {name: filter(len, pieces) for name, pieces in columns.items()}
    heads: dict[str, Any] = dict.fromkeys(columns, ())
    while True:
        heads = {name: head if len(head) else next(rests[name], ()) for name, head in heads.items()}
        if not (count := min(map(len, heads.values()), default=0)):
            return
        yield pyarrow.table({name: head[:count] for name, head in heads.items()})
        heads = {name: head[count:] for name, head in heads.items()}


def _within(index: range | np.ndarray, start: int, count: int) -> range | np.ndarray:
    """Return the ascending indices that lie in a range, counted from the start of the range."""
    if isinstance(index, range):
        return range(max(index.start - start, 0), min(index.stop - start, count))
    return index[slice(*index.searchsorted([start, start + count]))] - start


def _taken(tables: Iterable[Any], index: range | np.ndarray) -> Iterator[Any]:
    """Yield the rows of some tables that lie at some ascending indices."""
    start = 0
    for table in tables:
        if len(own := _within(index, start, len(table))):
            yield (
                table[own.start : own.stop]
                if isinstance(own, range)
                else table.take(from_numpy(own))
            )
        start += len(table)
        if start > index[-1]:
            return
