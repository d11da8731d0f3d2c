"""What all table formats share: their interface, and the choice of columns as features."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from math import prod
from typing import Any

import numpy as np

from ..._axes import Axes, texts
from ..._errors import InputError
from ..._protocols import SAMPLES, Block, Matrix, View
from ..._source.align import LooseNames, name_of
from ..._source.part import ArrowColumns
from ..._source.pick import resolve_columns
from ..._source.reader import LabelTable, Reader, find_column, listed, only_count
from ..._source.reading import IMAGE_OPTIONS, Columns, Fitted, Reading, fold
from ..._source.source import Source
from ..._source.times import Times
from ..._stores.checksums import crc32
from ..._stores.files import File
from ..._workspace import Workspace
from .labels import TablePart
from .text_cells import holds_numbers, is_number, is_text

JUDGED_ROWS = 1000
"""How many rows are read to decide whether a column holds numbers or labels."""

_MOST_NAMES = 2**21  # The name of each feature takes about 100 bytes outside the budget.
_SLAB = 2**22  # bytes of a table in memory that are added to its checksum at a time


class Table(Reader):
    """An open file or frame of named columns."""

    picks_columns = True
    attrs: Mapping[str, Any] = {}

    @abstractmethod
    def rows(self, reading: Reading) -> tuple[Matrix, "ChosenColumns"]:
        """Return the columns that `choose_features` picks, with a sample in each row."""

    @abstractmethod
    def column(self, name: str, reading: Reading) -> np.ndarray:
        """Return a column as numbers or else as text, whether or not `reading.columns` picks it."""

    def holds(self, dataset: str) -> bool:
        """Return whether `dataset` names a column of lists, or one frame of a file."""
        return False

    def row_names(self, reading: Reading) -> np.ndarray | None:
        """Return a frame's index or a file's row names, as numbers or text, or None if absent."""
        return None

    def text_columns(self, reading: Reading) -> list[str]:
        """Return the names of the columns of text, whether or not `reading.columns` picks them."""
        return []

    def row_times(self, reading: Reading) -> Times | None:
        """Return the index as times, if its type is one of dates. Text is read by the caller."""
        return None

    def pandas_index(self, axis: int, columns: tuple[str, ...] | None) -> Any:
        """Return the index of a pandas frame, or with axis 1 the labels of these of its columns."""
        return None

    def arrow_columns(self, names: Sequence[str], reading: Reading) -> dict[str, ArrowColumns]:
        """Return, for each name that it has, a column in its stored type or an index's levels."""
        return {}

    def column_names(self) -> Sequence[str]:
        """Return the names of all the columns. A text table overrides `label_table` instead."""
        return ()

    def label_table(self, name: str, known: Set[str]) -> LabelTable:
        row_names = self.row_names(Reading())
        titles = [] if row_names is None else [""]
        titles += [title for title in self.column_names() if title and not self.holds(title)]

        def read(at: int) -> np.ndarray:
            return self.column(titles[at], Reading()) if titles[at] else np.asarray(row_names)

        return LabelTable(name, titles, read)

    def source(self, item: Any, reading: Reading) -> Source:
        reading.refuse(IMAGE_OPTIONS, "the data is not image files")
        if (remembered := reading.remembered_dataset) and self.holds(remembered):
            reading = replace(reading, dataset=remembered)
        if reading.sample_axes is not None:  # then the columns may be samples
            reading = replace(reading, fitted=None)
        matrix, chosen = self.rows(reading)
        axes = Axes((matrix.shape[SAMPLES], *chosen.feature_shape), feature_names=chosen.names)
        sample_axes = fold(matrix.name, matrix.shape, reading.sample_axes).sample_axes
        if sample_axes == (0, 1):
            raise InputError(f"{matrix.name} is a table, so `sample_axes=` must be 0 or 1.")
        if sample_axes == (1,):
            names = self._feature_names(reading) if matrix.shape[SAMPLES] <= _MOST_NAMES else None
            matrix, axes = Sideways(matrix), Axes(matrix.shape, (1,), feature_names=names)
        part = TablePart(
            matrix.name,
            axes,
            replace(reading, columns=None, fitted=None),
            chosen.names,
            item=item,
            dataset=reading.dataset,
            is_table=True,
        )
        source = Source.of(matrix, part, self.attrs, chosen.warnings)
        if not chosen.among or sample_axes != (0,):
            return source
        if chosen.names:
            return replace(source, features=replace(source.features, picked_by_name=True))
        # Features without names are known by their places, which a model must remember.
        features = replace(source.features, stored=Axes((0, chosen.among)), indices=chosen.indices)
        return replace(source, features=features)

    def _feature_names(self, reading: Reading) -> tuple[str, ...] | None:
        """Return the names of the features of a table that has a feature in each row.

        They are its row names or, if those are absent or only count, its one column of text.
        """
        names = self.row_names(reading)
        if names is None or only_count(names):
            columns = self.text_columns(reading)
            names = self.column(columns[0], reading) if len(columns) == 1 else None
        return None if names is None else LooseNames(map(str, names.tolist()))


class Sideways(View):
    """A table with a sample in each column, as genes × samples and spectra are often saved."""

    def __init__(self, table: Matrix) -> None:
        super().__init__(table)
        self.shape, self.chunks = table.shape[::-1], table.chunks[::-1]

    def stamp(self) -> str:
        return self.matrix.stamp() + Axes(self.matrix.shape, (1,)).stamp

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self.matrix.read(features, samples, workspace).T

    def lazy(self) -> None:
        return None  # a table is never a Dask array

    def block_end(self, axis: int, start: int, length: int) -> int:
        return self.matrix.block_end(1 - axis, start, length)

    def footprint(self, axis: int, length: int) -> int:
        return self.matrix.footprint(1 - axis, length)


@dataclass(frozen=True)
class NumberType:
    """The type of a column that has a number in each row or, with a `shape`, lists of them."""

    dtype: np.dtype
    shape: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        return prod(self.shape) if self.shape else 0


@dataclass(frozen=True)
class ChosenColumns:
    """The features: some columns of the table or, if `vector` is one, some of its entries."""

    indices: np.ndarray
    dtype: np.dtype
    names: tuple[str, ...] | None
    warnings: tuple[str, ...]
    vector: int | None = None
    shape: tuple[int, ...] = ()  # the shape of each cell of `vector`
    among: int | None = None  # how many there were to pick from, if they were picked

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.shape if self.shape and not self.among else (len(self.indices),)


class TableMatrix(Matrix):
    """The chosen columns of a table of `count` rows, which a subclass reads."""

    def __init__(self, name: str, count: int, chosen: ChosenColumns) -> None:
        self.name, self.shape = name, (count, len(chosen.indices))
        self.chosen, self.dtype = chosen, chosen.dtype
        self.flattened = False, len(chosen.feature_shape) > 1


class StoredTable(TableMatrix):
    """The chosen columns of a table in a file."""

    file: File

    @cached_property
    def guessed(self) -> bool:  # type: ignore[override]
        return self.file.guessed

    def stamp(self) -> str:
        return f"{self.file.stamp()} columns {self.chosen.vector} {crc32(self.chosen.indices):08x}"


class HeldTable(TableMatrix):
    """A table in this process's memory."""

    portable = False

    def stamp(self) -> str:
        """Return a checksum of the values, since a table in memory has no modification time."""
        (n, d), checksum = self.shape, 0
        step = max(1, _SLAB // (d * self.dtype.itemsize))
        with Workspace() as workspace:
            for start in range(0, n, step):
                block = self.read(slice(start, min(start + step, n)), slice(0, d), workspace)
                checksum = crc32(block, checksum)
        return f"{self.shape}{checksum:08x}"


def choose_features(
    table: str,
    names: Sequence[str],
    kind_of: Callable[[int], NumberType | None],
    reading: Reading,
    vector: str | None = None,
    *,
    named: bool = True,
) -> ChosenColumns:
    """Choose the columns of numbers among those that `reading` picks, or the list column `vector`.

    `kind_of` gives None for a column of labels, and is asked only about the picked columns.
    In a table that is not `named`, the names are only the positions as text.
    """
    columns = reading.columns
    if vector is not None:
        column = find_column(table, names, vector)
        kind = kind_of(column)
        if kind is None or not kind.length:
            raise InputError(
                f'Column "{vector}" of {table} does not hold lists of numbers, so `dataset=` '
                "cannot name it. Pick plain columns with `columns=`."
            )
        entries = _resolved(columns, kind.length, None)
        among = None if columns is None else kind.length
        return ChosenColumns(entries, kind.dtype, None, (), column, kind.shape, among)
    if columns is None and reading.fitted:
        columns = _fitted_columns(reading.fitted, names, named)
    wanted = _resolved(columns, len(names), tuple(names)).tolist()
    kinds = {column: kind for column in wanted if (kind := kind_of(column))}
    vectors = {column: kind.length for column, kind in kinds.items() if kind.length}
    if not kinds:
        raise InputError(
            f"{table} has no column of numbers among {listed([names[c] for c in wanted])}."
        )
    if vectors:
        (column, length), *others = vectors.items()
        if others or length < len(kinds) - 1:
            lists = ", ".join(f'"{names[c]}" (lists of {size})' for c, size in vectors.items())
            raise InputError(
                f"{table} holds more than one matrix, among them {lists}. Name a list column, "
                f'as in `dataset="{names[column]}"`, or pick plain ones with `columns=`.'
            )
        rest = [names[c] for c in wanted if c != column]
        warning = f'{table}: read the lists in "{names[column]}" and left out {listed(rest)}.'
        warnings = (warning,) if rest else ()
        kind = kinds[column]
        return ChosenColumns(np.arange(length), kind.dtype, None, warnings, column, kind.shape)
    kept = [column for column in wanted if column in kinds]
    labels = [names[column] for column in wanted if column not in kinds]
    warning = f"{table}: left out {listed(labels)} as labels. Choose features with `columns=`."
    return ChosenColumns(
        np.array(kept),
        np.result_type(*{kind.dtype for kind in kinds.values()}),
        tuple(names[column] for column in kept) if named else None,
        (warning,) if labels else (),
        among=None if columns is None else len(names),
    )


def _fitted_columns(fitted: Fitted, names: Sequence[str], named: bool) -> Columns | None:
    if not named:
        return fitted.positions if len(names) == fitted.count else None
    ours, theirs = Counter(fitted.names or ()), Counter(names)
    return fitted.names if all(ours[name] == theirs[name] == 1 for name in ours) else None


def _resolved(columns: Columns | None, count: int, names: tuple[str, ...] | None) -> np.ndarray:
    return np.arange(count) if columns is None else resolve_columns(columns, count, names)


def nested_names(levels: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return row names that join the levels of an index, or None if there are no levels."""
    if len(levels) <= 1:
        return levels[0] if levels else None
    return texts(map(name_of, zip(*levels, strict=True)))


def refuse_stray_text(table: str, name: str, cells: Iterator[str]) -> None:
    """Refuse a column that is stored as text only because of a stray cell among its numbers."""
    head = list(islice(cells, JUDGED_ROWS))
    if any(map(is_number, head)) and holds_numbers(head):
        for row, cell in enumerate(chain(head, cells)):
            if is_text(cell):
                raise stray_text(f"{table}, row {row}", name, cell)


def stray_text(place: str, column: str, cell: str, hint: str = "") -> InputError:
    return InputError(
        f'{place}, column "{column}": {cell[:40]!r} is not a number, in a column of numbers. '
        "Correct the cell, empty it if it is missing, or leave the column out with `columns=`."
        + hint
    )
