"""A table's column of encoded images, as Hugging Face's datasets store them.

Each cell is a struct of `bytes` and `path`. Only the bytes are read: a path could name any file.
"""

import json
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple
from zlib import crc32

from ..._errors import InputError
from ..._source.pick import pick_columns
from ..._source.reader import NoSamples, listed
from ..._source.reading import TEXT_OPTIONS, Reading
from ..._source.source import Source
from ..._stores.declared_sizes import allocating
from ..._stores.detect import open_file
from ..._stores.files import File
from ..._stores.read_errors import changed, faults
from ..._stores.tree import Candidate
from ..._workspace import Workspace
from ..tables.arrow import ArrowTable
from ..tables.labels import TablePart
from .decode import image_format
from .encoded import Encoded
from .pixels import Decoding, Picture
from .stack import DIMS, Images, Pictures

_ROWS = 16  # cells that are read at a time
_MEASURED = 100  # the first cells, whose largest image stands for all in the estimate of memory
_KEPT = 24 << 20  # bytes that pyarrow's allocator keeps, or that the kernel maps round a page
_PER_CHUNK = 1000  # bytes of a parsed Parquet footer that describe one column of one row group


def source(table: ArrowTable, item: Any, reading: Reading) -> Source | None:
    """Return a table's images, with its other columns as their labels.

    Return None if the options or the model ask for other columns as the data.
    """
    if (column := _chosen(table, reading)) is None:
        return None
    reading.refuse(TEXT_OPTIONS, f"{table.name} is not a text file")
    if not table.count:
        raise NoSamples(f"{table.name} has no rows. Check the data.")
    matrix = Images(_Cells(table, column), reading)
    dataset = column if column in (reading.dataset, reading.remembered_dataset) else None
    part = TablePart(
        matrix.name,
        matrix.axes,
        Reading(),
        None,
        item=item,
        dataset=dataset,
        conversion=reading.conversion,
        is_table=True,
        is_images=True,
    )
    return pick_columns(Source.of(matrix, part, table.attrs), reading.columns)


def candidates(table: ArrowTable, others: list[Candidate]) -> list[Candidate]:
    """Add a table's columns of images to the other matrices that `streampca info` lists."""
    found, columns = [], _image_columns(table)
    for column in columns if table.count else ():
        with suppress(InputError):  # the images are reported when they are asked for
            matrix = Images(_Cells(table, column), Reading())
            chosen = len(columns) == 1 and not table.vector_fields
            found.append(Candidate(column, matrix.axes.shape, matrix.dtype, chosen=chosen))
    return [*found, *(replace(each, chosen=False) for each in others)] if found else others


def _chosen(table: ArrowTable, reading: Reading) -> str | None:
    """Return the name of the column of images that is the data, if any is."""
    columns, named = _image_columns(table), reading.dataset or reading.remembered_dataset
    if reading.dataset or named in table.names:
        return named if named in columns else None
    lists = [table.field_names[field] for field in table.vector_fields]
    if reading.conversion or (reading.fitted and DIMS[1] in (reading.fitted.dims or ())):
        lists = []
    elif reading.columns is not None or reading.fitted:
        return None
    if columns and len(columns + lists) > 1:
        raise InputError(
            f"{table.name} holds more than one matrix, in the columns {listed(columns + lists)}. "
            f'Name one, as in `dataset="{columns[0]}"`.'
        )
    return columns[0] if columns else None


def _image_columns(table: ArrowTable) -> list[str]:
    """Return the columns that hold images. Those of sound or video have the same type in Arrow."""
    notes = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features = notes.get("info", {}).get("features") or {}

    def holds_images(at: int, field: Any) -> bool:
        stored = getattr(field.type, "storage_type", field.type)
        if sorted(stored.field(it).name for it in range(stored.num_fields)) != ["bytes", "path"]:
            return False
        if isinstance(feature := features.get(field.name), dict) and "_type" in feature:
            return feature["_type"] == "Image"
        contents = (_content(piece, 0) for piece in table.pieces(at, 1) if len(piece))
        return bool(image_format(next(filter(None, contents), b"")))

    return [field.name for at, field in enumerate(table.schema) if holds_images(at, field)]


def _content(piece: Any, at: int) -> bytes | None:
    cell = getattr(piece, "storage", piece)[at]
    return cell["bytes"].as_py() if cell.is_valid else None


class _Run(NamedTuple):
    """Rows that can be read without those before them: a table, or a row group of Parquet."""

    file: File | None  # None for a table in memory
    group: int | None
    rows: int


class _Cursor(ExitStack):
    """One worker's position in the column, which it keeps from block to block."""

    cells: "_Cells | None" = None
    file: File | None = None
    reader: Any = None
    run = -1
    pieces: Iterator[Any] = iter(())
    piece: Any = ()
    start = 0  # the row of the first cell of `piece`

    def leave(self) -> None:
        self.cells, self.reader, self.run, self.pieces, self.piece = None, None, -1, iter(()), ()
        self.close()


class _Cells(Pictures):
    def __init__(self, table: ArrowTable, column: str) -> None:
        self.name, self.column = f"{table.name}:{column}", column
        self.places, self.files = table.places, table.files
        self.file = table.files[0] if table.files else None
        self.table = None if table.files else table
        self.runs = [] if table.files else [_Run(None, None, table.count)]
        self.reader_bytes = 0
        for file in table.files:
            self._add(file)
        self.edges = list(accumulate((run.rows for run in self.runs), initial=0))
        self.stamps = {file: file.stamp() for file in table.files}
        with Workspace() as workspace:
            first = (self._cell(at, workspace) or b"" for at in range(min(len(self), _MEASURED)))
            longest, self.longest_at = max((len(cell), at) for at, cell in enumerate(first))
        # A piece is held while the next is read, and one cell is copied out of it.
        self.held = self.reader_bytes + (2 * _ROWS + 1) * longest + (_KEPT if self.file else 0)

    def _add(self, file: File) -> None:
        """Add the runs of one file, and note the most that its reader holds."""
        with open_file(file) as table:
            assert isinstance(table, ArrowTable)
            if table.format != "Parquet":
                self.runs.append(_Run(file, None, table.count))
                # A batch that is fetched or decompressed is held in both forms.
                self.reader_bytes = max(self.reader_bytes, 2 * getattr(table, "copied", 0))
                return
        with faults(file.name), file.open() as stream:
            footer = _parquet(stream).metadata
        parsed = footer.serialized_size + _PER_CHUNK * footer.num_row_groups * footer.num_columns
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            self.runs.append(_Run(file, number, group.num_rows))
            # One page may hold a whole row group: as stored, decompressed, and as a dictionary.
            self.reader_bytes = max(self.reader_bytes, 3 * group.total_byte_size + parsed)

    def __len__(self) -> int:
        return self.edges[-1]

    def name_of(self, at: int) -> str:
        return f"Row {at} of {self.name}"

    def decode(self, at: int, decoding: Decoding, workspace: Workspace) -> Picture:
        return self._encoded(at, workspace).decode(decoding)

    def work(self, decoding: Decoding) -> int:
        with Workspace() as workspace:
            work = self._encoded(0, workspace).work(decoding)
            with suppress(InputError):  # a faulty image is reported when it is read
                work = max(work, self._encoded(self.longest_at, workspace).work(decoding))
        return work

    def versions(self) -> Iterator[str]:
        yield self.column
        yield from (file.stamp() for file in self.files)
        with Workspace() as workspace:  # a table in memory has no time of modification
            for at in range(0 if self.file else len(self)):
                yield str(crc32(self._cell(at, workspace) or b""))

    def _encoded(self, at: int, workspace: Workspace) -> Encoded:
        name = self.name_of(at)
        if (content := self._cell(at, workspace)) is None:
            raise InputError(
                f"{name} holds no image, and a path in a cell is never followed. Leave the row "
                "out with `rows=`, or save the data set with its images, as `save_to_disk` does."
            )
        return Encoded(File(name, name), content)

    def _cell(self, at: int, workspace: Workspace) -> bytes | None:
        cursor, run = workspace.opened("cells", _Cursor), bisect_right(self.edges, at) - 1
        with faults(self.name), allocating(self.name):
            if cursor.cells is not self or cursor.run != run or at < cursor.start:
                self._move(cursor, run)
            while at >= cursor.start + len(cursor.piece):
                cursor.start, cursor.piece = cursor.start + len(cursor.piece), ()
                if (piece := next(cursor.pieces, None)) is None:
                    raise ValueError("it has fewer rows than it declares")
                cursor.piece = piece
            return _content(cursor.piece, at - cursor.start)

    def _move(self, cursor: _Cursor, run: int) -> None:
        """Put a cursor at the start of a run. A worker has one file open at a time."""
        file, group, _ = self.runs[run]
        if cursor.cells is not self or cursor.file != file:
            cursor.leave()
            if file is None:
                cursor.reader = self.table
            elif file.stamp() != self.stamps[file]:
                raise changed(file.name)
            elif group is None:
                cursor.reader = cursor.enter_context(open_file(file))
            else:
                cursor.reader = _parquet(cursor.enter_context(file.open()))
            cursor.cells, cursor.file = self, file
        cursor.run, cursor.start, cursor.piece = run, self.edges[run], ()
        if group is None:
            field = cursor.reader.field_names.index(self.column)
            cursor.pieces = cursor.reader.pieces(field, _ROWS)
        else:
            batches = cursor.reader.iter_batches(_ROWS, [group], [self.column], use_threads=False)
            cursor.pieces = (batch.column(0) for batch in batches)


def _parquet(stream: Any) -> Any:
    from pyarrow.parquet import ParquetFile

    # Without a buffer, pyarrow reads each column of a row group whole.
    return ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
