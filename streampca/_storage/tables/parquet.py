"""Parquet files, streamed a few rows at a time: a row group is often larger than memory."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from ..._axes import Axes
from ..._errors import InputError, require
from ..._protocols import Matrix
from ..._workspace import Workspace
from ..files import File, faults
from ..reading import Reading
from ..spool import spool
from .arrow import Schema, numbers, vectors
from .choice import Choice, choose, find

_BATCH = 1 << 20  # bytes of values decoded at a time
_FEWEST_ROWS = 256  # each batch has a fixed cost for each column
_PER_COLUMN = 4 << 20  # a decoder's dictionary and page, of the usual 1 MB, packed and unpacked
_ALLOCATOR = 20 << 20  # what pyarrow was seen to keep beyond the buffers in use
_BAND = 8  # columns decoded side by side where a row group is large


@dataclass
class _Cursor:
    """Where one worker is in a file. Pages decode only in order, so its next block goes on here."""

    reader: Any
    features: slice | None = None
    batches: Any = None
    start: int = 0
    batch: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def stop(self) -> int:
        return self.start + len(self.batch)


@dataclass(frozen=True, eq=False, kw_only=True)
class Parquet(Matrix):
    name: str
    axes: Axes
    dtype: np.dtype
    doubts: tuple[str, ...]
    places: tuple[tuple[str, str], ...]
    chunks: tuple[int, int]
    file: File
    choice: Choice
    fields: tuple[str, ...]  # the stored name of each feature, or of the one list column
    edges: tuple[int, ...]  # the first sample of each row group, then the count
    group_size: int  # bytes in the largest row group
    footer_size: int
    compressed: bool = True

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        shape = samples.stop - samples.start, features.stop - features.start
        block = workspace.buffer("block", shape, self.dtype)
        if not block.size:
            return block
        with faults(self.name):
            cursor = workspace.opened(self, lambda: _cursor(self.file))
        at, group = samples.start, bisect_right(self.edges, samples.start) - 1
        if features != cursor.features or at < cursor.start or cursor.stop < self.edges[group]:
            cursor.batches = self._batches(cursor.reader, group, features)
            cursor.features, cursor.start, cursor.batch = features, self.edges[group], block[:0]
        with faults(self.name):
            while at < samples.stop:
                while cursor.stop <= at:
                    cursor.start, cursor.batch = cursor.stop, next(cursor.batches)
                rows = cursor.batch[at - cursor.start : samples.stop - cursor.start]
                block[at - samples.start :][: len(rows)] = rows
                at += len(rows)
        return block

    def _batches(self, reader: Any, first_group: int, features: slice) -> Iterator[np.ndarray]:
        width = features.stop - features.start
        whole = self._length or width <= _BAND or 3 * self.group_size <= _BAND * _PER_COLUMN
        for group in range(first_group, reader.num_row_groups):
            if self.edges[group] < self.edges[group + 1]:
                yield from (self._decoded if whole else self._banded)(reader, group, features)
        raise InputError(f"{self.name} has fewer rows than when it was opened.")

    def _decoded(self, reader: Any, group: int, features: slice) -> Iterator[np.ndarray]:
        length, start = self._length, self.edges[group]
        columns = list(self.fields if length else self.fields[features])
        rows = self._batch_rows(length or len(columns))
        for batch in reader.iter_batches(rows, [group], columns, use_threads=False):
            if length:
                numbered = np.arange(start, start + len(batch))
                values = vectors(batch.column(0), self.choice.shape, self.name, numbered)
                yield values.take(self.choice.indices[features], axis=1)
            else:
                yield np.array([numbers(batch[column]) for column in columns], self.dtype).T
            start += len(batch)

    def _banded(self, reader: Any, group: int, features: slice) -> Iterator[np.ndarray]:
        """Decoders for all columns at once would outweigh the group, so pass it through scratch."""
        edges = pairwise([*range(features.start, features.stop, _BAND), features.stop])
        bands = [spool(self._decoded(reader, group, slice(*ends)), self.name) for ends in edges]
        count, width = bands[0].shape[0], features.stop - features.start
        with Workspace() as workspace:
            for start in range(0, count, step := self._batch_rows(width)):
                rows = slice(start, min(start + step, count))
                yield np.hstack(
                    [band.read(rows, slice(0, band.shape[1]), workspace).copy() for band in bands]
                )

    @property
    def _length(self) -> int:
        """The numbers in a cell of the list column; 0 for plain columns."""
        return prod(self.choice.shape) if self.choice.shape else 0

    def _batch_rows(self, width: int) -> int:
        return max(_BATCH // (8 * width), 1 if self._length else _FEWEST_ROWS)

    def block_end(self, axis: int, start: int, length: int) -> int:
        stop = min(start + length, self.shape[axis])
        edge = self.edges[bisect_right(self.edges, stop) - 1]
        return edge if axis == 0 and edge > start else stop

    def footprint(self, axis: int, length: int) -> int:
        width = self._length or self.shape[1]
        batch = 8 * width * min(self._batch_rows(width), self.chunks[0])
        decoders = min(3 * self.group_size, _PER_COLUMN * min(len(self.fields), _BAND))
        overhead = _ALLOCATOR + 10 * self.footer_size
        return super().footprint(axis, length) + 4 * batch + decoders + overhead

    def stamp(self) -> str:
        return self.file.stamp()


def open_parquet(file: File, reading: Reading) -> Matrix:
    name = file.name
    with faults(name), _cursor(file) as cursor:
        reader, schema = cursor.reader, Schema(cursor.reader, name)
        choice = choose(name, schema.names, schema.kind_of, reading, reading.dataset)
        groups = [reader.metadata.row_group(g) for g in range(reader.num_row_groups)]
        sizes = [group.num_rows for group in groups]
        columns = choice.indices if choice.vector is None else [choice.vector]
        fields = tuple(schema.names[column] for column in columns)
        largest = max((group.total_byte_size for group in groups), default=0)
    edges = tuple(accumulate(sizes, initial=0))
    dataset = "" if choice.vector is None else fields[0]
    table = Parquet(
        name=f"{name}:{dataset}" if dataset else name,
        axes=choice.axes(edges[-1]),
        dtype=choice.dtype,
        doubts=choice.doubts,
        places=((file.place, dataset),),
        chunks=(max([*sizes, 1]), 1 if choice.vector is None else len(choice.indices)),
        file=file,
        choice=choice,
        fields=fields,
        edges=edges,
        group_size=largest,
        footer_size=reader.metadata.serialized_size,
    )
    return choice.noted(table)


def parquet_candidates(file: File) -> list[tuple[str, tuple[int, ...], np.dtype]]:
    name = file.name
    with faults(name), _cursor(file) as cursor:
        schema, count = Schema(cursor.reader, name), cursor.reader.metadata.num_rows
        kinds = {column: schema.kind_of(index) for index, column in enumerate(schema.names)}
    found: list[tuple[str, tuple[int, ...], np.dtype]] = [
        (column, (count, *kind.shape), kind.dtype)
        for column, kind in kinds.items()
        if kind and kind.length
    ]
    if plain := [kind.dtype for kind in kinds.values() if kind and not kind.length]:
        found.append(("", (count, len(plain)), np.result_type(*set(plain))))
    return found


def parquet_column(file: File, name: str) -> np.ndarray:
    with faults(file.name), _cursor(file) as cursor:
        find(file.name, cursor.reader.schema_arrow.names, name)
        column = cursor.reader.read([name], use_threads=False).column(0)
    values = column.to_numpy()
    if values.dtype.kind in "biuf":
        return values
    return np.array(["" if cell is None else str(cell) for cell in column.to_pylist()])


@contextmanager
def _cursor(file: File) -> Iterator[_Cursor]:
    parquet = require("pyarrow.parquet", "tables", f"Reading {file.name}")
    with file.open() as stream:
        # Without a buffer, pyarrow reads each column of a row group whole.
        yield _Cursor(parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False))
