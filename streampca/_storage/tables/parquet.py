"""Parquet files, streamed a few rows at a time: a row group is often larger than memory."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from ..._axes import Axes
from ..._errors import InputError, require
from ..._protocols import Matrix
from ..._workspace import Workspace
from ..reading import Reading
from . import files
from .arrow import Schema, numbers, vectors
from .choice import Choice, choose, find

_BATCH = 1 << 20  # bytes of values decoded at a time
_FEWEST_ROWS = 256  # each batch has a fixed cost for each column
_PER_COLUMN = 4 << 20  # a dictionary and a page of the usual 1 MB, each packed and unpacked


@dataclass
class _Cursor:
    """Where one worker is in a file. Pages decode only in order, so the next block goes on here."""

    file: Any
    columns: list[str] | None = None
    batches: Any = None
    start: int = 0
    batch: Any = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Parquet(Matrix):
    name: str
    axes: Axes
    dtype: np.dtype
    doubts: tuple[str, ...]
    places: tuple[tuple[str, str], ...]
    chunks: tuple[int, int]
    path: str
    choice: Choice
    fields: tuple[str, ...]  # the stored name of each feature, or of the one list column
    edges: tuple[int, ...]  # the first sample of each row group, then the count
    decoder_size: int
    compressed: bool = True

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        choice = self.choice
        shape = samples.stop - samples.start, features.stop - features.start
        columns = list(self.fields[features] if choice.vector is None else self.fields)
        if choice.vector is None:
            block = workspace.buffer("block", shape[::-1], self.dtype).T
        else:
            block = workspace.buffer("block", shape, self.dtype)
        cursor = workspace.opened(("parquet", self.path), lambda: _cursor(self.path))
        with _readable(self.name):
            for start, batch in self._batches(cursor, samples, columns):
                part = block[start - samples.start :][: len(batch)]
                if choice.vector is None:
                    for feature, field in enumerate(columns):
                        part[:, feature] = numbers(batch.column(field))
                else:
                    where = self.name, columns[0], start
                    values = vectors(batch.column(0), choice.length, where)
                    part[...] = values.take(choice.indices[features], axis=1)
        return block

    def _batches(self, cursor: _Cursor, samples: slice, columns: list[str]) -> Iterator[Any]:
        """The (first sample, record batch) pairs that tile `samples`."""
        at = samples.start
        group = bisect_right(self.edges, at) - 1
        on_the_way = self.edges[group] <= cursor.start + len(cursor.batch) and cursor.start <= at
        if at < samples.stop and (columns != cursor.columns or not on_the_way):
            groups = range(group, len(self.edges) - 1)
            cursor.batches = cursor.file.iter_batches(
                self._batch_rows(), groups, columns, use_threads=False
            )
            cursor.columns, cursor.start, cursor.batch = columns, self.edges[group], ()
        while at < samples.stop:
            while cursor.start + len(cursor.batch) <= at:
                cursor.start += len(cursor.batch)
                cursor.batch = next(cursor.batches, None)
                if cursor.batch is None:
                    raise InputError(f"{self.name} has fewer rows than when it was opened.")
            batch = cursor.batch.slice(at - cursor.start, samples.stop - at)
            yield at, batch
            at += len(batch)

    def _batch_rows(self) -> int:
        rows = _BATCH // (8 * (self.choice.length or self.shape[1]))
        return max(rows, 1 if self.choice.length else _FEWEST_ROWS)

    def block_end(self, axis: int, start: int, length: int) -> int:
        stop = min(start + length, self.shape[axis])
        edge = self.edges[bisect_right(self.edges, stop) - 1]
        return edge if axis == 0 and edge > start else stop

    def footprint(self, axis: int, length: int) -> int:
        batch = 4 * 8 * self._batch_rows() * (self.choice.length or self.shape[1])
        return super().footprint(axis, length) + batch + self.decoder_size

    def stamp(self) -> str:
        return files.stamp(self.path)


def open_parquet(path: str, reading: Reading) -> Matrix:
    name = files.shown(path)
    with _cursor(path) as cursor, _readable(name):
        file, schema = cursor.file, Schema(cursor.file, name)
        choice = choose(name, schema.names, schema.kind_of, reading.columns, reading.dataset)
        groups = [file.metadata.row_group(g) for g in range(file.num_row_groups)]
        sizes = [group.num_rows for group in groups]
        columns = choice.indices if choice.vector is None else [choice.vector]
        fields = tuple(schema.names[column] for column in columns)
        largest = max((group.total_byte_size for group in groups), default=0)
    edges = tuple(accumulate(sizes, initial=0))
    dataset = "" if choice.vector is None else fields[0]
    return Parquet(
        name=f"{name}:{dataset}" if dataset else name,
        axes=choice.axes(edges[-1]),
        dtype=choice.dtype,
        doubts=choice.doubts,
        places=((files.absolute(path), dataset),),
        chunks=(max([*sizes, 1]), 1 if choice.vector is None else len(choice.indices)),
        path=files.absolute(path),
        choice=choice,
        fields=fields,
        edges=edges,
        decoder_size=min(3 * largest, _PER_COLUMN * len(fields)),
    )


def parquet_candidates(path: str) -> list[tuple[str, tuple[int, ...], np.dtype]]:
    name = files.shown(path)
    with _cursor(path) as cursor, _readable(name):
        schema, count = Schema(cursor.file, name), cursor.file.metadata.num_rows
        kinds = {column: schema.kind_of(index) for index, column in enumerate(schema.names)}
    found: list[tuple[str, tuple[int, ...], np.dtype]] = [
        (column, (count, kind.length), kind.dtype)
        for column, kind in kinds.items()
        if kind and kind.length
    ]
    if plain := [kind.dtype for kind in kinds.values() if kind and not kind.length]:
        found.append(("", (count, len(plain)), np.result_type(*set(plain))))
    return found


def parquet_column(path: str, name: str) -> np.ndarray:
    with _cursor(path) as cursor, _readable(files.shown(path)):
        find(files.shown(path), cursor.file.schema_arrow.names, name)
        column = cursor.file.read([name], use_threads=False).column(0)
    values = column.to_numpy()
    if values.dtype.kind in "biuf":
        return values
    return np.array(["" if cell is None else str(cell) for cell in column.to_pylist()])


@contextmanager
def _cursor(path: str) -> Iterator[_Cursor]:
    parquet = require("pyarrow.parquet", "tables", "Reading Parquet")
    with files.opened(path) as stream:
        with _readable(files.shown(path)):
            # Without a buffer, pyarrow reads each column of a row group whole.
            file = parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
        yield _Cursor(file)


@contextmanager
def _readable(name: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{name} is a damaged or unfinished Parquet file: {error}") from error
