"""Arrow's types and arrays as NumPy's, with NaN for null."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from ..._errors import InputError
from .choice import JUDGED_ROWS, Kind, refuse_stray_text


class Schema:
    """The columns of an open Parquet file, less those in which pandas keeps a frame's index."""

    def __init__(self, file: Any, table: str) -> None:
        schema = file.schema_arrow
        pandas = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
        fields = [field for field in schema if field.name not in pandas.get("index_columns", [])]
        # Categories that are numbers come back from Parquet as plain ones.
        self._categories = {
            column.get("field_name")
            for column in pandas.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }
        self.names = [field.name for field in fields]
        self._types = [field.type for field in fields]
        self._file, self._table, self._uses = file, table, Counter(self.names)
        self._leaves: dict[str, list[int]] = defaultdict(list)
        for leaf in range(file.metadata.num_columns):
            column = file.schema.column(leaf)  # a list's values lie at "name.list.element"
            self._leaves[column.path.rsplit(".", 2 * column.max_repetition_level)[0]].append(leaf)

    def kind_of(self, column: int) -> Kind | None:
        import pyarrow

        name, stored = self.names[column], self._types[column]
        if self._uses[name] > 1:
            raise InputError(f'{self._table} has several columns named "{name}". Rename them.')
        if name in self._categories:
            return None
        if stored in (pyarrow.string(), pyarrow.large_string()):
            cells = (cell or "" for cell in self._cells(name, JUDGED_ROWS))
            refuse_stray_text(self._table, name, cells)
            return None
        lists = pyarrow.ListType | pyarrow.LargeListType | pyarrow.FixedSizeListType
        values, depth = getattr(stored, "storage_type", stored), 0  # a tensor is stored as a list
        size = getattr(values, "list_size", None)
        while isinstance(values, lists):
            values, depth = getattr(values.value_type, "storage_type", values.value_type), depth + 1
        if (dtype := self._dtype(name, values if depth else stored)) is None:
            return None
        if not depth:
            return Kind(dtype)
        if size and depth == 1:
            return Kind(dtype, (size,))
        if not (cell := next(filter(None, self._cells(name, 1)), None)):
            return None
        shape = []
        for _ in range(depth):
            shape.append(len(cell))
            cell = next(filter(None, cell), ())
        return Kind(dtype, tuple(shape)) if all(shape) else None

    def _dtype(self, name: str, stored: Any) -> np.dtype | None:
        from pyarrow import types

        if types.is_floating(stored):
            return np.dtype(f"f{stored.byte_width}")
        if types.is_integer(stored) or types.is_boolean(stored):
            return np.dtype(np.float64 if self._may_have_nulls(name) else str(stored))
        return np.dtype(np.float64) if types.is_decimal(stored) else None

    def _cells(self, name: str, batch_rows: int) -> Iterator[Any]:
        for batch in self._file.iter_batches(batch_rows, columns=[name], use_threads=False):
            yield from batch.column(0).to_pylist()

    def _may_have_nulls(self, name: str) -> bool:
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        counts = [group.column(leaf).statistics for group in groups for leaf in self._leaves[name]]
        return not counts or any(c is None or not c.has_null_count or c.null_count for c in counts)


def numbers(array: Any) -> np.ndarray:
    from pyarrow import types

    if array.null_count or not (types.is_integer(array.type) or types.is_floating(array.type)):
        return array.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    return np.from_dlpack(array)  # `to_numpy` imports pandas, which takes 40 MB


def vectors(array: Any, shape: tuple[int, ...], table: str, rows: np.ndarray) -> np.ndarray:
    """Each cell of a list array, flat; null and empty lists are missing. `rows` numbers them."""
    array = getattr(array, "storage", array)
    if not shape:
        return numbers(array)
    lengths = np.nan_to_num(numbers(array.value_lengths()))
    if (wrong := np.flatnonzero((lengths != shape[0]) & (lengths != 0))).size:
        raise InputError(
            f"{table}, row {rows[wrong[0]]} has {lengths[wrong[0]]:.0f} numbers where the first "
            f"list has {shape[0]}. To leave the column out, use `columns=`."
        )
    inner = rows[lengths > 0].repeat(shape[0]) if shape[1:] else rows
    values = vectors(array.flatten(), shape[1:], table, inner).reshape(-1, prod(shape))
    if len(values) == len(array):
        return values
    cells = np.full((len(array), prod(shape)), np.nan)
    cells[lengths > 0] = values
    return cells
