"""What all table formats share: their interface, and how a table becomes a source."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._axes import Axes, texts
from ..._errors import Doubt, InputError
from ..._protocols import SAMPLES, Block, Matrix, View
from ..._source.align import name_of
from ..._source.features import Features
from ..._source.part import ArrowColumns
from ..._source.reader import LabelTable, Reader, only_count
from ..._source.reading import IMAGE_OPTIONS, Fitted, Reading, fold
from ..._source.selection_text import keeps_usual
from ..._source.source import Source
from ..._source.times import Times
from ..._source.unwritten import Unwritten
from ..._stores.checksums import crc32
from ..._stores.files import File
from ..._workspace import Workspace
from .choice import ChosenColumns
from .labels import TablePart
from .row_roles import MOST_ROWS, LabelsAt, find_totals, starts_with_names

_MOST_NAMES = 2**21  # The name of each feature takes about 100 bytes outside the budget.
_SLAB = 2**22  # bytes of a table in memory that are added to its checksum at a time


class Table(Reader):
    """An open file or frame of named columns."""

    picks_columns = True
    attrs: Mapping[str, Any] = {}

    @abstractmethod
    def rows(self, reading: Reading) -> tuple[Matrix, ChosenColumns]:
        """Return the columns that `choose_features` picks, with a sample in each row."""

    @abstractmethod
    def column(self, name: str, reading: Reading) -> np.ndarray:
        """Return a column as numbers or else as text, whether or not `reading.columns` picks it."""

    def row_names(self, reading: Reading) -> np.ndarray | None:
        """Return a frame's index or a file's row names, as numbers or text, or None if absent."""
        return None

    def text_columns(self, reading: Reading) -> list[str]:
        """Return the names of the columns of text, whether or not `reading.columns` picks them."""
        return []

    def labels_at(self, rows: list[int], reading: Reading) -> Mapping[int, Sequence[str]]:
        """Return the name and the first text cells of some rows, by row. Any may be left out.

        The rows lie at both ends of the table, which `rows` has just returned.
        """
        if rows[-1] >= MOST_ROWS:
            return {}
        columns = [self.column(name, reading) for name in self.text_columns(reading)[:1]]
        if (names := self.row_names(reading)) is not None:
            columns.append(names)
        return {row: [str(column[row]) for column in columns] for row in rows}

    def unwritten(self, reading: Reading) -> Unwritten | None:
        """Return the rows that were never written, if the format can have any."""
        return None

    def row_times(self, reading: Reading) -> Times | None:
        """Return the index as times, if its type is one of dates. Text is read by the caller."""
        return None

    def column_times(self, name: str) -> Times | None:
        """Return a column as times, if its type is one of dates. Text is read by the caller."""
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
        matrix, chosen = self.rows(reading)
        axes = Axes((matrix.shape[SAMPLES], *chosen.feature_shape), feature_names=chosen.names)
        sample_axes = fold(matrix.name, matrix.shape, reading.sample_axes).sample_axes
        if sample_axes == (0, 1):
            raise InputError(f"{matrix.name} is a table, so `sample_axes=` must be 0 or 1.")
        if sample_axes == (1,):
            names = self._feature_names(reading) if matrix.shape[SAMPLES] <= _MOST_NAMES else None
            matrix, axes = Sideways(matrix), Axes(matrix.shape, (1,), feature_names=names)
        # A model's format decides which lines are samples, and labels must come from the same.
        fitted = Fitted(None, None, 0, reads_as_format_2=True) if reading.as_format_2 else None
        part = TablePart(
            matrix.name,
            axes,
            replace(reading, columns=None, rows=None, fitted=fitted),
            chosen.names,
            item=item,
            dataset=reading.dataset,
            is_table=True,
            text_options=reading.text_options,
            unwritten=self.unwritten(reading) if sample_axes == (0,) else None,
        )
        # The releases of formats 1 and 2 had no doubts, and their models must read what they read.
        warnings = tuple(map(str, chosen.warnings)) if reading.as_format_2 else chosen.warnings
        source = Source.of(matrix, part, self.attrs, warnings)
        if chosen.among and sample_axes == (0,):
            source = replace(source, features=_picked(source.features, chosen))
        if reading.fitted or chosen.vector is not None:  # a model maps every row that it is given
            return source
        labels_at = partial(self.labels_at, reading=reading)
        if sample_axes == (0,):
            return _only_samples(source, labels_at, "row") if keeps_usual(reading.rows) else source
        source = _without_total_features(source, labels_at)
        if not (keeps_usual(reading.rows) and keeps_usual(reading.columns)):
            return source
        titles = chosen.names
        return _only_samples(source, lambda at: {c: [titles[c]] for c in at if titles}, "column")

    def _feature_names(self, reading: Reading) -> tuple[str, ...] | None:
        """Return the names of the features of a table that has a feature in each row.

        They are its row names or, if those are absent or only count, its one column of text.
        """
        names = self.row_names(reading)
        if names is None or only_count(names):
            columns = self.text_columns(reading)
            names = self.column(columns[0], reading) if len(columns) == 1 else None
        return None if names is None else tuple(map(str, names.tolist()))


def _picked(features: Features, chosen: ChosenColumns) -> Features:
    if chosen.names:
        return replace(features, picked_by_name=True)
    # Features without names are known by their places, which a model must remember.
    return replace(features, stored=Axes((0, chosen.among or 0)), indices=chosen.indices)


def _only_samples(source: Source, labels_at: LabelsAt, line: str) -> Source:
    """Leave out the totals, and add a doubt for any other `line` of the table that seems no sample.

    `line` is "row" or "column".
    """
    name, count = source.name, source.n_samples
    if starts_with_names(source.matrix, source.feature_names):
        source = source.warned(
            Doubt(
                f"{name}: the first {line} of numbers looks like names, such as wavelengths, but "
                'would count as a sample. Leave it out with `rows="1:"`, or keep it with '
                '`rows=":"`.'
            )
        )
    totals, is_certain = find_totals(source.matrix, labels_at)
    if is_certain:
        return source.with_rows(np.delete(np.arange(count), totals))
    if not totals:
        return source
    start = 1 if totals[0] == 0 else ""
    stop = next((row - count for row in totals if row), "")
    return source.warned(
        Doubt(
            f"{name}: {line} {totals[0]} looks like the totals of the others, but would count as a "
            f'sample. Leave it out with `rows="{start}:{stop}"`, or keep it with `rows=":"`.'
        )
    )


def _without_total_features(source: Source, labels_at: LabelsAt) -> Source:
    """Leave out the rows of totals from a table that has a feature in each row."""
    totals, is_certain = find_totals(Sideways(source.matrix), labels_at)
    kept = np.delete(np.arange(source.n_features), totals) if is_certain else None
    return source if kept is None else source.with_columns(kept)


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


def nested_names(levels: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return row names that join the levels of an index, or None if there are no levels."""
    if len(levels) <= 1:
        return levels[0] if levels else None
    return texts(map(name_of, zip(*levels, strict=True)))
