"""Parquet files, streamed a few rows at a time: a row group is often larger than memory."""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import accumulate, pairwise
from math import prod
from typing import IO, Any
from weakref import WeakKeyDictionary

import numpy as np

from ..._errors import InputError, require
from ..._protocols import Matrix
from ..._stores.declared_sizes import allocating
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.read_errors import faults
from ..._stores.spool import spool
from ..._stores.tree import plain_attrs
from ..._workspace import Workspace
from .arrow import ArrowTable, numbers, vectors
from .choice import ChosenColumns, NumberType
from .table import StoredTable

_BATCH = 1 << 20  # bytes of values decoded at a time
_FEWEST_ROWS = 256  # each batch has a fixed cost for each column
_PER_COLUMN = 4 << 20  # a decoder's dictionary and page, 1 MB each, both packed and unpacked
_PER_DECODER = 16 << 10  # bytes of a decoder's own objects, however small its pages are
_PER_CHUNK = 1000  # bytes of a parsed footer that describe one column of one row group
_ALLOCATOR = 20 << 20  # bytes that pyarrow was seen to keep beyond the buffers in use
_BAND = 8  # columns decoded side by side where a row group is large


# The footer that was last parsed, with its file's stamp, for as long as its matrix lives. It can
# take hundreds of megabytes, which the allocator keeps, so opening and all workers share one.
_last_footer: WeakKeyDictionary["Parquet", tuple[str, Any]] = WeakKeyDictionary()


class _Cursor(ExitStack):
    """One worker's position in a file. Pages decode only in order, so it is kept between blocks."""

    matrix: "Parquet | None" = None
    reader: Any = None
    features: slice | None = None
    batches: Any = None
    start: int = 0
    batch: np.ndarray = np.empty(0)

    @property
    def stop(self) -> int:
        return self.start + len(self.batch)

    def move_to(self, matrix: "Parquet") -> None:
        """Close the file that is open, so that a worker holds the footer of one file only."""
        self.matrix = self.reader = self.features = self.batches = None
        self.close()
        stamp, stream = matrix.file.stamp(), self.enter_context(matrix.file.open())
        shared_stamp, footer = _last_footer.get(matrix, ("", None))
        self.reader = _reader(stream, matrix.file, footer if shared_stamp == stamp else None)
        self.matrix, _last_footer[matrix] = matrix, (stamp, self.reader.metadata)


class Parquet(StoredTable):
    compressed = True

    def __init__(self, file: File, metadata: Any, names: list[str], chosen: ChosenColumns) -> None:
        columns = chosen.indices if chosen.vector is None else [chosen.vector]
        self.fields = [names[at] for at in columns]  # of each feature, or of the one list column
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        sizes = [group.num_rows for group in groups]
        dataset = "" if chosen.vector is None else self.fields[0]
        super().__init__(f"{file.name}:{dataset}" if dataset else file.name, sum(sizes), chosen)
        self.file, self.places = file, ((file.place, dataset),)
        self.chunks = max([*sizes, 1]), 1 if chosen.vector is None else len(chosen.indices)
        self.edges = tuple(accumulate(sizes, initial=0))  # where each row group starts, and the end
        self.group_size = max((group.total_byte_size for group in groups), default=0)
        parsed = _PER_CHUNK * metadata.num_row_groups * metadata.num_columns
        self.resident = self.footer = metadata.serialized_size + parsed

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        shape = samples.stop - samples.start, features.stop - features.start
        block = workspace.buffer("stored block", shape, self.dtype)
        if not block.size:
            return block
        cursor = workspace.opened("Parquet", _Cursor)
        if cursor.matrix is not self:
            with faults(self.name):
                cursor.move_to(self)
        at, group = samples.start, bisect_right(self.edges, samples.start) - 1
        if features != cursor.features or at < cursor.start or cursor.stop < self.edges[group]:
            cursor.batches = self._batches(cursor.reader, group, features)
            cursor.features, cursor.start, cursor.batch = features, self.edges[group], block[:0]
        with faults(self.name), allocating(self.name):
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
        raise InputError(
            f"{self.name} has fewer rows than its footer gave when it was opened. If it has not "
            "changed since, it is damaged: copy or make it again."
        )

    def _decoded(self, reader: Any, group: int, features: slice) -> Iterator[np.ndarray]:
        length, start = self._length, self.edges[group]
        columns = self.fields if length else self.fields[features]
        rows = self._batch_rows(length or len(columns))
        for batch in reader.iter_batches(rows, [group], columns, use_threads=False):
            if length:
                numbered = np.arange(start, start + len(batch))
                values = vectors(batch.column(0), self.chosen.shape, self.name, numbered)
                yield values.take(self.chosen.indices[features], axis=1)
            else:
                yield np.array([numbers(batch[column]) for column in columns], self.dtype).T
            start += len(batch)

    def _banded(self, reader: Any, group: int, features: slice) -> Iterator[np.ndarray]:
        """Decode a few columns at a time into scratch space, since each decoder takes megabytes."""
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
        """Return how many numbers a cell of the list column holds, or 0 for plain columns."""
        return prod(self.chosen.shape) if self.chosen.shape else 0

    def _batch_rows(self, width: int) -> int:
        return max(_BATCH // (8 * width or 1), 1 if self._length else _FEWEST_ROWS)

    def block_end(self, axis: int, start: int, length: int) -> int:
        stop = min(start + length, self.shape[axis])
        edge = self.edges[bisect_right(self.edges, stop) - 1]
        return edge if axis == 0 and edge > start else stop

    def footprint(self, axis: int, length: int) -> int:
        width = self._length or self.shape[1]
        # A batch of up to 8 bytes a value is held in Arrow, cast, and in NumPy. So is the previous.
        batches = 4 * 8 * width * min(self._batch_rows(width), self.chunks[0])
        # A small row group is held three times: as stored, decompressed and decoded. Of a large
        # one, only the pages of a few columns are held.
        decoders = min(3 * self.group_size, _PER_COLUMN * min(len(self.fields), _BAND))
        decoders += _PER_DECODER * len(self.fields)
        return super().footprint(axis, length) + batches + decoders + _ALLOCATOR


class ParquetTable(ArrowTable):
    format = "Parquet"

    def __init__(self, probe: Probe) -> None:
        self.file, self._stamp = probe.file, probe.file.stamp()
        self._reader = _reader(probe.stream, probe.file)
        metadata = self._reader.metadata
        super().__init__(self.file.name, self._reader.schema_arrow, metadata.num_rows)
        self.places, self.files = ((self.file.place, ""),), (self.file,)
        with suppress(KeyError, TypeError, ValueError):  # pandas and streampca keep attrs here
            self.attrs = plain_attrs(json.loads(metadata.metadata[b"PANDAS_ATTRS"]))
        self._uses = Counter(self.names)
        self._leaves: dict[str, list[int]] = defaultdict(list)
        for leaf in range(metadata.num_columns):
            column = self._reader.schema.column(leaf)  # a list's values lie at "name.list.element"
            self._leaves[column.path.rsplit(".", 2 * column.max_repetition_level)[0]].append(leaf)

    def dense(self, chosen: ChosenColumns) -> Matrix:
        matrix = Parquet(self.file, self._reader.metadata, self.names, chosen)
        _last_footer[matrix] = self._stamp, self._reader.metadata
        return matrix

    def kind_of(self, column: int) -> NumberType | None:
        if self._uses[name := self.names[column]] > 1:  # pyarrow finds a column by its name
            raise InputError(f'{self.name} has several columns named "{name}". Rename them.')
        return super().kind_of(column)

    def pieces(self, field: int, rows: int) -> Iterator[Any]:
        columns = [self.field_names[field]]
        with allocating(self.name):
            for batch in self._reader.iter_batches(rows, columns=columns, use_threads=False):
                batch.validate(full=True)  # the reader does not check a dictionary's indices
                yield batch.column(0)

    def may_have_nulls(self, field: int) -> bool:
        leaves = self._leaves[self.field_names[field]]
        groups = map(self._reader.metadata.row_group, range(self._reader.num_row_groups))
        counts = [group.column(leaf).statistics for group in groups for leaf in leaves]
        return not counts or any(c is None or not c.has_null_count or c.null_count for c in counts)


def _reader(stream: IO[bytes], file: File, footer: Any = None) -> Any:
    parquet = require("pyarrow.parquet", "tables", f"Reading {file.name}")
    if footer is None:
        _last_footer.clear()
    # Without a buffer, pyarrow reads each column of a row group whole.
    return parquet.ParquetFile(stream, metadata=footer, buffer_size=1 << 16, pre_buffer=False)
