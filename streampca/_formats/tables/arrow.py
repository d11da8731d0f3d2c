"""What Parquet files and Arrow tables share: converting Arrow's arrays to NumPy, null to NaN."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from ..._axes import TEXT
from ..._errors import InputError
from ..._format_table import IMAGE_COLUMNS, load
from ..._protocols import Matrix
from ..._source.arrow_labels import FIRST_ROWS, arrow_pieces, rows_like
from ..._source.part import INDEX, ArrowColumns
from ..._source.reader import find_column
from ..._source.reading import TEXT_OPTIONS, Reading
from ..._source.source import Source
from ..._source.times import Times
from ..._source.views.columns import Selected
from ..._stores.declared_sizes import check_declared
from ..._stores.files import File
from ..._stores.tree import Candidate
from . import spark
from .choice import JUDGED_ROWS, ChosenColumns, NumberType, choose_features, refuse_stray_text
from .column_roles import FIRST_CELLS, spelt_number
from .row_roles import MOST_ROWS
from .table import Table, nested_names

_LABELS = 2**16  # how many cells of a column of labels are held as Python objects at once
_SPARSE = 10  # Vectors stay sparse if at most one entry in this many is stored.


class ArrowTable(Table):
    """A table of Arrow columns, which a subclass reads.

    The fields in which pandas keeps a frame's index do not count as columns. So the number of a
    column leaves out those fields, and the number of a field includes them.
    """

    places: tuple[tuple[str, str], ...] = ()
    files: tuple[File, ...] = ()  # empty for a table in memory, whose sizes need no check

    def __init__(self, name: str, schema: Any, count: int) -> None:
        self.name, self.schema, self.count = name, schema, count
        self.field_names: list[str] = schema.names
        pandas = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
        self._index = pandas.get("index_columns", [])
        # Categories that are numbers come back from Parquet as plain ones.
        self._categories = {
            column.get("field_name")
            for column in pandas.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        self._categories |= {
            name
            for name, feature in (features.get("features") or {}).items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
        self.fields = [at for at, field in enumerate(self.field_names) if field not in self._index]
        self.names = [self.field_names[at] for at in self.fields]
        self._types = [schema.field(at).type for at in self.fields]

    @abstractmethod
    def pieces(self, field: int, rows: int) -> Iterator[Any]:
        """Yield one field as Arrow arrays of up to `rows` cells."""

    @abstractmethod
    def may_have_nulls(self, field: int) -> bool: ...

    @abstractmethod
    def dense(self, chosen: ChosenColumns) -> Matrix: ...

    @property
    def whole_fields(self) -> list[int]:
        """Return the fields of integers or booleans, which become floats if they have nulls."""
        kinds = (str(_innermost(stored)[0]) for stored in self._types)
        return [
            at for at, kind in zip(self.fields, kinds, strict=True) if re.match("u?int|bool", kind)
        ]

    @property
    def vector_fields(self) -> list[int]:
        """Return the fields that hold lists of numbers or Spark's vectors."""
        return [
            at
            for at, stored in zip(self.fields, self._types, strict=True)
            for values, depth in [_innermost(stored)]
            if spark.is_vector(stored) or (depth and _is_number(values))
        ]

    def source(self, item: Any, reading: Reading) -> Source:
        images = IMAGE_COLUMNS.may_be_in(self.schema) and load(IMAGE_COLUMNS.module)
        found = images.source(self, item, reading) if images else None
        return super().source(item, reading) if found is None else found

    def rows(self, reading: Reading) -> tuple[Matrix, ChosenColumns]:
        chosen = self.choose(reading)
        return self._sparse(chosen) or self.dense(chosen), chosen

    def choose(self, reading: Reading, *, named: bool = True) -> ChosenColumns:
        reading.refuse(TEXT_OPTIONS, f"{self.name} is not a text file")
        if not self.count and any(map(self.holds, self.names)):  # Spark writes empty parts
            return ChosenColumns(np.arange(0), np.dtype(np.float64), None, ())
        kind_of = self.kind_of if reading.as_format_2 else self._with_shape
        return choose_features(
            self.name, self.names, kind_of, self._head, reading, reading.dataset, named=named
        )

    def _with_shape(self, column: int) -> NumberType | None:
        """Return `kind_of` a column, with the shape of any tensor in place of its length."""
        kind, stored = self.kind_of(column), self._types[column]
        while kind and hasattr(stored, "value_type") and not _is_tensor(stored):
            stored = stored.value_type
        if not kind or not _is_tensor(stored):
            return kind
        sides = (stored.shape[axis] for axis in _logical_axes(stored))
        return NumberType(kind.dtype, (*kind.shape[:-1], *sides))

    def _head(self, column: int) -> list[str]:
        stored, field = self._types[column], self.fields[column]
        if self.names[column] in self._categories or not (is_string(stored) or _is_number(stored)):
            return []
        cells = islice(self._cells(field, JUDGED_ROWS), JUDGED_ROWS)
        return [*islice((str(cell) for cell in cells if cell is not None), FIRST_CELLS)]

    def labels_at(self, rows: list[int], reading: Reading) -> dict[int, list[str]]:
        found: dict[int, list[str]] = {row: [] for row in rows}
        texts = [at for at, field in enumerate(self.schema) if _holds_text(field.type)]
        texts.sort(key=lambda at: self.field_names[at] not in self._index)
        for field in texts[:2] if self.count <= MOST_ROWS else ():
            start = 0
            for piece in self.pieces(field, JUDGED_ROWS):
                for row in (row for row in rows if 0 <= row - start < len(piece)):
                    found[row].append(piece[row - start].as_py() or "")
                start += len(piece)
        return found

    def candidates(self) -> list[Candidate]:
        kinds = {name: self._with_shape(column) for column, name in enumerate(self.names)}
        plain = [kind.dtype for kind in kinds.values() if kind and not kind.length]
        lists = {name: kind for name, kind in kinds.items() if kind and kind.length}
        chosen = [kind.length >= len(plain) for kind in lists.values()] == [True]
        found = [
            Candidate(name, (self.count, *kind.shape), kind.dtype, chosen=chosen)
            for name, kind in lists.items()
        ]
        if plain and not lists:
            usual = self.choose(Reading())
            found.append(Candidate("", (self.count, len(usual.indices)), usual.dtype))
        elif plain:
            found.append(Candidate("", (self.count, len(plain)), np.result_type(*set(plain))))
        if IMAGE_COLUMNS.may_be_in(self.schema):
            return load(IMAGE_COLUMNS.module).candidates(self, found)
        return found

    def column(self, name: str, reading: Reading) -> np.ndarray:
        field = find_column(self.name, self.field_names, name)
        self._check_held(f"{self.count:,} rows", self.count)
        return np.concatenate([*map(_labels, self.pieces(field, _LABELS))] or [np.empty(0)])

    def column_times(self, name: str) -> Times | None:
        if not self._holds_dates(name):
            return None
        self._check_held(f"{self.count:,} rows", self.count)
        pieces = self.pieces(self.field_names.index(name), _LABELS)
        return Times.of_datetimes(np.concatenate([*map(np.asarray, pieces)]))

    def _holds_dates(self, name: Any) -> bool:
        """Return whether a field has dates without a time zone. Others are read as text."""
        from pyarrow import types

        if name not in self.field_names or not self.count:
            return False
        stored = self.schema.field(self.field_names.index(name)).type
        return types.is_date(stored) or (types.is_timestamp(stored) and stored.tz is None)

    def row_times(self, reading: Reading) -> Times | None:
        return self.column_times(self._index[0]) if len(self._index) == 1 else None

    def column_names(self) -> Sequence[str]:
        return self.names

    def holds(self, dataset: str) -> bool:
        stored = self._types[self.names.index(dataset)] if dataset in self.names else None
        return stored is not None and (_innermost(stored)[1] > 0 or spark.is_vector(stored))

    def row_names(self, reading: Reading) -> np.ndarray | None:
        levels = []
        for level in self._index:
            if level in self.field_names:
                levels.append(self.column(level, reading))
            elif isinstance(level, dict):  # pandas keeps only the ends and the step of a range
                ends = level["start"], level["stop"], level["step"]
                if len(range(*ends)) == self.count:
                    self._check_held(f"{self.count:,} rows", self.count)
                    levels.append(np.arange(*ends))
        # Arrow keeps pandas's metadata when rows are removed, so a level may have another length.
        return nested_names([level for level in levels if len(level) == self.count])

    def arrow_columns(self, names: Sequence[str], reading: Reading) -> dict[str, ArrowColumns]:
        found: dict[str, ArrowColumns] = {}
        levels = [name for name in self.field_names if name not in self.names]
        for name in names:
            if name != INDEX or name in self.field_names:
                found[name] = {
                    name: self._in_pieces(find_column(self.name, self.field_names, name))
                }
            elif levels:
                pieces = (self._in_pieces(self.field_names.index(level)) for level in levels)
                found[name] = dict(zip(levels if levels[1:] else [INDEX], pieces, strict=True))
            elif (numbered := self.row_names(reading)) is not None:
                found[name] = {INDEX: arrow_pieces(numbered)}
        return found

    def _in_pieces(self, field: int) -> Iterator[Any]:
        import pyarrow

        for head in islice(self.pieces(field, FIRST_ROWS), 1):
            is_view = head.type == pyarrow.string_view()  # Arrow cannot pick rows from this type
            for piece in self.pieces(field, rows_like(head)):
                yield piece.cast(pyarrow.large_string()) if is_view else piece

    def text_columns(self, reading: Reading) -> list[str]:
        return [name for name, it in zip(self.names, self._types, strict=True) if _holds_text(it)]

    def kind_of(self, column: int) -> NumberType | None:
        if kind := self._declared_kind(column):  # each entry of a vector gets an index
            self._check_held(f"vectors of {kind.length:,} numbers", kind.length)
        return kind

    def _check_held(self, what: str, count: int) -> None:
        """Refuse to hold `count` numbers, if the table's files are too small for that."""
        if self.files:
            check_declared(self.name, what, 8 * count, self.files)

    def _declared_kind(self, column: int) -> NumberType | None:
        field, name, stored = self.fields[column], self.names[column], self._types[column]
        if name in self._categories:
            return None
        if is_string(stored):
            cells = (cell or "" for cell in self._cells(field, JUDGED_ROWS))
            refuse_stray_text(self.name, name, cells)
            return None
        if spark.is_vector(stored):
            first = self._first(field)
            return first and NumberType(np.dtype(np.float64), (spark.length_of(first),))
        values, depth = _innermost(stored)
        if (dtype := self._dtype(field, values if depth else stored)) is None:
            return None
        if not depth:
            return NumberType(dtype)
        size = getattr(getattr(stored, "storage_type", stored), "list_size", None)
        if size and depth == 1:
            return NumberType(dtype, (size,))
        if not (cell := self._first(field)):
            return None
        shape = []
        for _ in range(depth):
            shape.append(len(cell))
            cell = next(filter(None, cell), ())
        return NumberType(dtype, tuple(shape)) if all(shape) else None

    def _dtype(self, field: int, stored: Any) -> np.dtype | None:
        from pyarrow import types

        if types.is_floating(stored):
            return np.dtype(f"f{stored.byte_width}")
        if types.is_integer(stored) or types.is_boolean(stored):
            return np.dtype(np.float64 if self.may_have_nulls(field) else str(stored))
        return np.dtype(np.float64) if types.is_decimal(stored) else None

    def _sparse(self, chosen: ChosenColumns) -> Matrix | None:
        """Return Spark's vectors as a sparse matrix if the first is mostly zeros, or else None."""
        if chosen.vector is None or not spark.is_vector(self._types[chosen.vector]):
            return None
        field, (length,) = self.fields[chosen.vector], chosen.shape
        if _SPARSE * (stored := len(self._first(field)["values"])) > length:
            return None
        self._check_held(f"{self.count:,} rows", self.count)  # each row gets an offset
        pieces = self.pieces(field, _LABELS // max(stored, 64) + 1)
        matrix = spark.sparse_matrix(pieces, (self.count, length), self.name, self.places)
        return Selected(matrix, chosen.indices) if chosen.among else matrix

    def _first(self, field: int) -> Any:
        """Return the first cell that is neither null nor empty, or None if there is none."""
        return next(filter(None, self._cells(field, 1)), None)

    def _cells(self, field: int, rows: int) -> Iterator[Any]:
        for piece in self.pieces(field, rows):
            yield from piece.to_pylist()


def is_string(stored: Any) -> bool:
    import pyarrow

    return stored in (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view())


def _holds_text(stored: Any) -> bool:
    from pyarrow import types

    return is_string(stored.value_type if types.is_dictionary(stored) else stored)


def _is_tensor(stored: Any) -> bool:
    return getattr(stored, "extension_name", "") == "arrow.fixed_shape_tensor"


def _logical_axes(tensor: Any) -> list[int]:
    """Return, for each axis of a tensor as the user sees it, the stored axis that it is."""
    return list(tensor.permutation or range(len(tensor.shape)))


def _is_number(stored: Any) -> bool:
    from pyarrow import types

    kinds = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(is_kind(stored) for is_kind in kinds)


def _innermost(stored: Any) -> tuple[Any, int]:
    """Return the type of the values within any nested lists, and the depth of the nesting."""
    import pyarrow

    lists = pyarrow.ListType | pyarrow.LargeListType | pyarrow.FixedSizeListType
    values, depth = getattr(stored, "storage_type", stored), 0  # a tensor is stored as a list
    while isinstance(values, lists):
        values, depth = getattr(values.value_type, "storage_type", values.value_type), depth + 1
    return values, depth


def _labels(array: Any) -> np.ndarray:
    from pyarrow import types

    if types.is_dictionary(array.type):
        values = array.dictionary  # Arrow cannot yet take from the views of text that polars has
        array = (values.cast("large_string") if is_string(values.type) else values).take(
            array.indices
        )
    if not is_string(array.type) and (values := np.asarray(array)).dtype.kind in "biuf":
        return values
    return np.array(["" if cell is None else str(cell) for cell in array.to_pylist()], TEXT)


def has_nulls(array: Any) -> bool:
    """Return whether an array has a null or an empty list, which is read as a missing sample."""
    array = getattr(array, "storage", array)
    if array.null_count or not hasattr(array, "value_lengths"):
        return bool(array.null_count)
    return not numbers(array.value_lengths()).all() or has_nulls(array.flatten())


def numbers(array: Any) -> np.ndarray:
    from pyarrow import types

    if is_string(array.type):
        return np.array([spelt_number(cell or "") for cell in array.to_pylist()], np.float64)
    if array.null_count or not (types.is_integer(array.type) or types.is_floating(array.type)):
        return array.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    return np.from_dlpack(array)  # `to_numpy` imports pandas, which takes 40 MB


def vectors(array: Any, shape: tuple[int, ...], table: str, rows: np.ndarray) -> np.ndarray:
    """Return each cell of a list array as a flat row. A null or an empty list becomes NaN.

    `rows` gives the cells' row numbers, for messages.
    """
    if _is_tensor(tensor := array.type) and len(shape) > 1:
        stored = vectors(array.storage, (prod(shape),), table, rows).reshape(-1, *tensor.shape)
        turned = stored.transpose(0, *(axis + 1 for axis in _logical_axes(tensor)))
        return turned.reshape(-1, prod(shape))
    array = getattr(array, "storage", array)
    if not shape:
        return numbers(array)
    if spark.is_vector(array.type):
        return spark.dense(array, shape[0], table, rows)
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
