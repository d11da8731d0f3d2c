"""Writes CSV and TSV, for programs and for spreadsheets."""

import codecs
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import date, time
from itertools import chain, repeat
from numbers import Number
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ..._axes import Axes
from ..._output.publish import publish
from ..._output.raw_sinks import RawSink, raw_files
from ..._output.reopen import open_columns
from ..._output.small_csv import byte_order_mark, cell_text, defused, delimiter_of, header_cells
from ..._output.stage import staging
from ..._output.writer import Destination, Draft, Extras, Layout, Writer, check_whole_file
from ..._source.label_spool import LabelSpool
from ..._source.source import Source
from ..._stores.files import File
from ..._stores.spool import spool

_CELLS_AT_ONCE = 20_000  # each takes about 200 bytes while it is formatted
_LONGEST_LINE = 2**22  # bytes in the longest line with labels that can be read back


def _check(out: Destination) -> None:
    check_whole_file(out, "a text file", _is_text)


def _is_text(head: bytes) -> bool:
    return b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


@contextmanager
def _draft(out: Destination, layouts: Mapping[str, Layout]) -> Iterator[Draft]:
    """Begin a table.

    Lines differ in length, so the sinks store binary numbers and the commit formats them.
    """
    path, delimiter = out.path, delimiter_of(out.path)
    out.check_columns(_names(layouts))
    labels = out.extras.carried.read() if out.extras.carried else None
    tables = [replace(layout, axes=Axes(layout.axes.flat_shape)) for layout in layouts.values()]
    with staging(path) as stage:
        sinks = raw_files(stage, tables, path)

        def commit() -> None:
            with (stage / "draft").open("wb") as file:
                file.writelines(_header(layouts, labels, delimiter.encode()))
                starts = _starts(labels, delimiter) if labels else repeat(b"")
                file.writelines(_lines(starts, sinks, tables, delimiter.encode()))
            publish(stage / "draft", path)

        yield Draft(sinks, commit)


def _header(
    layouts: Mapping[str, Layout], labels: LabelSpool | None, delimiter: bytes
) -> Iterator[bytes]:
    """Yield the first line in pieces, after a byte-order mark if any text is not ASCII."""

    def names() -> Iterator[str]:
        return chain(labels.schema.names if labels else (), _names(layouts))

    columns = (column for table in labels or () for column in table.columns)
    texts = (it for each in columns for it in each.to_pylist() if isinstance(it, str))
    yield byte_order_mark(all(map(str.isascii, chain(names(), texts))))
    cells = (cell.encode(errors="backslashreplace") for cell in header_cells(names))
    yield from _line(cells, delimiter)


def _names(layouts: Mapping[str, Layout]) -> Iterator[str]:
    return (it for name, layout in layouts.items() for it in _columns(name, layout.axes))


def _starts(labels: LabelSpool, delimiter: str) -> Iterator[bytes]:
    """Yield the start of each line, which is the cells of its carried columns."""
    for table in labels:
        for row in zip(*map(_label_values, table.columns), strict=True):
            yield "".join(cell_text(value, delimiter) + delimiter for value in row).encode()


def _label_values(column: Any) -> Iterator[object]:
    """Yield the values of an Arrow array. Any value but a number, date or time becomes text."""
    is_single = str(column.type) == "float"  # as a double it would show 17 digits
    for value in column.to_pylist():
        if isinstance(value, bytes):
            yield value.hex()
        elif isinstance(value, float) and is_single:
            yield np.float32(value)
        else:
            yield value if isinstance(value, Number | date | time | None) else str(value)


def _line(pieces: Iterable[bytes], delimiter: bytes) -> Iterator[bytes]:
    """Yield the pieces of one line with their delimiters, so that it is never whole in memory."""
    for number, piece in enumerate(pieces):
        yield delimiter + piece if number else piece
    yield b"\n"


def _lines(
    starts: Iterator[bytes], sinks: Sequence[RawSink], tables: Sequence[Layout], delimiter: bytes
) -> Iterator[bytes]:
    """Yield the numbers of the sinks side by side as text, formatting only a few at a time."""
    count, widths = tables[0].axes.shape[0], [table.axes.shape[1] for table in tables]
    with ExitStack() as stack:
        files = [stack.enter_context(sink.file.open("rb")) for sink in sinks]
        parts = list(zip(files, (table.dtype for table in tables), widths, strict=True))
        if rows := _CELLS_AT_ONCE // sum(widths):
            for _ in range(0, count, rows):
                cells = np.hstack(
                    [
                        _digits(file, dtype, rows * width).reshape(-1, width)
                        for file, dtype, width in parts
                    ]
                )
                yield from (next(starts) + delimiter.join(row) + b"\n" for row in cells.tolist())
            return
        for _ in range(count):
            pieces = (
                delimiter.join(_digits(file, dtype, min(_CELLS_AT_ONCE, width - at)).tolist())
                for file, dtype, width in parts
                for at in range(0, width, _CELLS_AT_ONCE)
            )
            yield next(starts)
            yield from _line(pieces, delimiter)


def _digits(file: BinaryIO, dtype: np.dtype, count: int) -> np.ndarray:
    """Read the next numbers from a file, each as the shortest text that reads back exactly."""
    values = np.fromfile(file, dtype, count)
    return np.where(np.isnan(values), b"NaN", values.astype(bytes))


def _written(file: File, name: str, axes: Axes, extras: Extras) -> Source:
    if extras.carried and axes.flat_shape[0]:
        return beside_labels(file, name, axes)
    return open_columns(file, name, axes, extras)


def beside_labels(file: File, name: str, axes: Axes) -> Source:
    """Open an array of a finished table that has carried columns.

    The usual reader is not used, because it would mistake some labels for damaged lines.
    """
    from pyarrow import csv

    names = tuple(_columns(name, axes))
    stored = list(map(defused, names))
    with csv.open_csv(
        file.path,
        csv.ReadOptions(use_threads=False, block_size=_LONGEST_LINE),
        csv.ParseOptions(delimiter=delimiter_of(Path(file.path)), newlines_in_values=True),
        csv.ConvertOptions(column_types=dict.fromkeys(stored, "f8"), include_columns=stored),
    ) as batches:
        blocks = (np.asarray(batch.to_tensor(null_to_nan=True)) for batch in batches)
        matrix = replace(spool(blocks, file.name), places=((file.place, ""),))
    return Source.bare(matrix, Axes(matrix.shape, feature_names=names))


def _columns(name: str, axes: Axes) -> Iterable[str]:
    """Return the names of an array's columns."""
    if not axes.feature_axes:
        return [name]
    return axes.feature_names or (f"{name}_{column}" for column in range(axes.flat_shape[1]))


WRITER = Writer(_check, _draft, _written)
