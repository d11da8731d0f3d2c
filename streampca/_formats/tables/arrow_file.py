"""Arrow's files and streams: Feather, and what Hugging Face datasets saves and caches.

One batch may hold a whole table, and pyarrow reads part of a batch only from a map of the file. So
a local file is mapped, and its pages are let go as soon as they are copied. Shortening the file
while it is mapped can kill the process. A batch that is compressed or fetched by URL is held whole.
"""

import mmap
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from ..._errors import require
from ..._protocols import Matrix
from ..._stores.declared_sizes import allocating
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.read_errors import changed, faults
from ..._system import release_pages
from ..._workspace import Workspace
from .arrow import ArrowTable, has_nulls, is_string
from .arrow_memory import ArrowColumns
from .choice import ChosenColumns
from .table import StoredTable

_MAPPED = 2**24  # bytes: the kernel maps whole runs of pages around each that is touched


class _Batches:
    """Gives the batches of an open file by number, and keeps the one that was last asked for.

    A stream is read on from that batch, or from its start if an earlier one is wanted.

    Arrow trusts the lengths, offsets and indices in a file, and crashes on false ones. The lengths
    are checked here. The offsets and indices must be read to be checked, which the table does.
    """

    _at: int
    _batch: Any

    def __init__(self, stream: IO[bytes], file: File) -> None:
        self._arrow = require("pyarrow", "tables", f"Reading {file.name}")
        self._file, self._stream = file, stream
        self._map = None if file.remote else mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        self._whole = self._map and self._arrow.py_buffer(self._map)
        stream.seek(0)
        self._indexed = stream.read(6) == b"ARROW1"
        self._rewind()
        self.schema = self._reader.schema

    def get(self, number: int) -> Any:
        """Return a batch, or None if the file has no batch of that number."""
        if self._map and self._map.size() < len(self._map):  # reading on would be a SIGBUS
            raise changed(self._file.name)
        if number < self._at and not self._indexed:
            self._rewind()
        while self._at != number:
            self.release()
            self._batch = None  # free it first, since two batches may not fit in memory
            with allocating(self._file.name):
                if not self._indexed:
                    at, batch = self._at + 1, next(self._reader, None)
                else:
                    stored = number < self._reader.num_record_batches
                    at, batch = number, self._reader.get_batch(number) if stored else None
            if batch is not None:
                batch.validate()
            self._at, self._batch = at, batch
            del batch
        return self._batch

    def release(self) -> None:
        if self._map:
            release_pages(self._map)

    def copied(self, batch: Any) -> int:
        """Return how many bytes of a batch were fetched or decompressed, and so are not mapped."""
        start, size = (self._whole.address, self._whole.size) if self._whole else (0, 0)
        buffers = (buffer for column in batch.columns for buffer in column.buffers() if buffer)
        return sum(each.size for each in buffers if not start <= each.address < start + size)

    def _rewind(self) -> None:
        self._stream.seek(0)
        ipc = self._arrow.ipc
        opener = ipc.open_file if self._indexed else ipc.open_stream
        options = ipc.IpcReadOptions(use_threads=False)
        self._reader = opener(self._whole or self._stream, options=options)
        self._at, self._batch = -1, None


class ArrowFileTable(ArrowTable):
    format = "Arrow"

    def __init__(self, probe: Probe) -> None:
        """Look at every batch, because a stream does not record how many rows it has."""
        self.file, self._batches = probe.file, _Batches(probe.stream, probe.file)
        self.places, self.edges, self.copied = ((self.file.place, ""),), [0], 0
        super().__init__(self.file.name, self._batches.schema, 0)
        self._with_nulls: set[int] = set()
        self.files, fields, vectors = (self.file,), self.whole_fields, self.vector_fields
        while (batch := self._batches.get(len(self.edges) - 1)) is not None:
            for at in vectors:
                batch.column(at).validate(full=True)
            self.count += len(batch)
            self.edges.append(self.count)
            self.copied = max(self.copied, self._batches.copied(batch))
            self._with_nulls |= {at for at in fields if has_nulls(batch.column(at))}
            del batch

    def dense(self, chosen: ChosenColumns) -> Matrix:
        return _ArrowFile(self, chosen)

    def pieces(self, field: int, rows: int) -> Iterator[Any]:
        # Text is checked piece by piece. Any other piece would be checked with all that it refers
        # to, such as a whole dictionary, so its column is checked once for each batch.
        by_piece = is_string(self.schema.field(field).type)
        for number, count in enumerate(np.diff(self.edges)):
            for start in range(0, count, rows):
                column = self._batches.get(number).column(field)
                piece = column[start : start + rows]
                if by_piece or not start:
                    (piece if by_piece else column).validate(full=True)
                yield piece
                del column, piece
                self._batches.release()

    def may_have_nulls(self, field: int) -> bool:
        return field in self._with_nulls


class _ArrowFile(ArrowColumns, StoredTable):
    def __init__(self, table: ArrowFileTable, chosen: ChosenColumns) -> None:
        super().__init__(table, chosen)
        self.file, self.edges, self.copied = table.file, table.edges, table.copied
        self.places, self.compressed = table.places, self.copied > 0
        self._stamp = self.stamp()
        if self.copied:
            self.chunks = int(np.diff(self.edges).max()), len(chosen.indices)

    def pieces(
        self, samples: slice, fields: list[int], workspace: Workspace
    ) -> Iterator[tuple[int, Iterable[Any]]]:
        with faults(self.name):
            batches, at = workspace.opened(self, self._open), samples.start
            while at < samples.stop:
                number = bisect_right(self.edges, at) - 1
                count = min(samples.stop, self.edges[number + 1], at + self.step) - at
                yield (
                    count,
                    batches.get(number)
                    .select(fields)
                    .slice(at - self.edges[number], count)
                    .columns,
                )
                batches.release()
                at += count

    def footprint(self, axis: int, length: int) -> int:
        # A batch may be held twice: as it is stored, and decompressed.
        return super().footprint(axis, length) + 2 * self.copied + _MAPPED

    @contextmanager
    def _open(self) -> Iterator[_Batches]:
        if self.stamp() != self._stamp:
            raise changed(self.name)
        with self.file.open() as stream:
            yield _Batches(stream, self.file)
