"""Writes Parquet: a row for each sample, with its scores as one list."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from ..._axes import Axes
from ..._errors import require
from ..._output.publish import publish
from ..._output.raw_sinks import raw_files
from ..._output.reopen import open_columns
from ..._output.stage import check_room, staging
from ..._output.writer import Destination, Draft, Layout, Writer, check_whole_file

_GROUP = 2**18, 2**26  # the fewest and the most bytes in a row group
_COPIES = 8  # of a row group's bytes in memory: as read, by column, with levels, and encoded
_PER_CHUNK = 1000  # bytes that the writer keeps, until the end, for each column of each row group


def _check(out: Destination) -> None:
    require("pyarrow.parquet", "tables", f"Writing {out.path}")
    check_whole_file(out, "a Parquet file", lambda head: head.startswith(b"PAR1"))


@contextmanager
def _draft(out: Destination, layouts: Mapping[str, Layout]) -> Iterator[Draft]:
    """Begin a table.

    Parquet must be written in order, so the sinks store plain values and the commit converts them.
    """
    import pyarrow
    from pyarrow import parquet

    path, first = out.path, next(iter(layouts.values()))
    flat = [replace(layout, axes=Axes(layout.axes.flat_shape)) for layout in layouts.values()]
    fields = [_fields(name, layout) for name, layout in layouts.items()]
    own = [field for each in fields for field in each]
    out.check_columns(field.name for field in own)
    count, size = first.axes.flat_shape[0], sum(layout.nbytes for layout in flat)
    group = _group_size(first.memory)
    rows = max(group * count // max(size, 1), 1)
    labels = out.extras.carried.read() if out.extras.carried else None
    carried = list(labels.schema) if labels else []
    schema = pyarrow.schema([*carried, *own], _metadata(first, labels))

    with staging(path) as stage:
        check_room(path, 2 * size)
        sinks = raw_files(stage, flat, path)

        def commit() -> None:
            with ExitStack() as stack:
                files = [stack.enter_context(sink.file.open("rb")) for sink in sinks]
                # Scores have no repeats for a dictionary or a codec to find.
                options: dict[str, Any] = {"use_dictionary": [field.name for field in carried]}
                stream = stack.enter_context((stage / "draft").open("wb"))
                writer = stack.enter_context(parquet.ParquetWriter(stream, schema, **options))
                groups = _regrouped(labels, rows, group) if labels else _unlabelled(count, rows)
                for length, columns in groups:
                    for file, layout, wanted in zip(files, flat, fields, strict=True):
                        values = np.fromfile(file, layout.dtype, length * layout.axes.shape[1])
                        columns += _columns(values, length, wanted)
                    writer.write_table(pyarrow.Table.from_arrays(columns, schema=schema), length)
                    columns.clear()
            publish(stage / "draft", path)

        yield Draft(sinks, commit)


def _fields(name: str, layout: Layout) -> list[Any]:
    """Return an array's Arrow fields: one for each named feature, or else one field of lists."""
    import pyarrow

    axes, number = layout.axes, pyarrow.from_numpy_dtype(layout.dtype)
    if not axes.feature_axes:
        return [pyarrow.field(name, number)]
    if names := _column_names(layout):
        return [pyarrow.field(each, number) for each in names]
    return [pyarrow.field(name, pyarrow.list_(number, axes.flat_shape[1]))]


def _column_names(layout: Layout) -> tuple[str, ...]:
    """Return the names of the features if each gets a column, or none if they share one."""
    is_scores = layout.attrs.get("streampca_kind") == "scores"
    names = () if is_scores else layout.axes.feature_names or ()
    return names if len(set(names)) == len(names) else ()


def _columns(values: np.ndarray, rows: int, fields: list[Any]) -> list[Any]:
    """Return flat values as Arrow columns.

    `pyarrow.array` is avoided because it imports pandas, which takes 40 MB.
    """
    import pyarrow

    def array(numbers: np.ndarray) -> Any:
        buffers = [None, pyarrow.py_buffer(np.ascontiguousarray(numbers))]
        number = pyarrow.from_numpy_dtype(numbers.dtype)
        return pyarrow.Array.from_buffers(number, len(numbers), buffers)

    if pyarrow.types.is_fixed_size_list(fields[0].type):
        return [pyarrow.FixedSizeListArray.from_arrays(array(values), type=fields[0].type)]
    return list(map(array, values.reshape(rows, -1).T))


def _commit_memory(layout: Layout) -> int:
    """Return the least memory for a commit, of which the footer may take half.

    The footer describes each column of each row group, and more memory makes fewer row groups.
    """
    columns, needed = len(_column_names(layout)) or 1, _GROUP[0]
    while _PER_CHUNK * columns * ceil(layout.nbytes / _group_size(needed)) > needed // 2:
        needed *= 2
    return needed if needed > _GROUP[0] else 0


def _group_size(memory: int) -> int:
    """Return the bytes of a row group, whose copies may take half of the memory."""
    return min(max(memory // (2 * _COPIES), _GROUP[0]), _GROUP[1])


def _unlabelled(count: int, rows: int) -> Iterator[tuple[int, list[Any]]]:
    """Yield the length of each row group, with an empty list for its carried columns."""
    return ((min(rows, count - start), []) for start in range(0, count, rows))


def _regrouped(tables: Iterable[Any], rows: int, size: int) -> Iterator[tuple[int, list[Any]]]:
    """Yield the length and the carried columns of each row group.

    A group has `rows` rows, or fewer if its carried columns reach `size` bytes first.
    """
    import pyarrow

    held, count, taken = [], 0, 0
    for table in tables:
        while len(table):
            part, table = table[: rows - count], table[rows - count :]
            held.append(part)
            count, taken = count + len(part), taken + part.nbytes
            if count == rows or taken >= size:
                yield count, pyarrow.concat_tables(held).columns
                held, count, taken = [], 0, 0
    if held:
        yield count, pyarrow.concat_tables(held).columns


def _metadata(layout: Layout, labels: Any) -> dict[str, str]:
    """Return the file's metadata for pandas.

    It holds the array's attributes, and lists the integer columns with nulls, which pandas would
    otherwise read as floats.
    """
    from pyarrow import types

    nullable = [
        {
            "name": field.name,
            "field_name": field.name,
            "pandas_type": str(field.type),
            "numpy_type": str(field.type).title().replace("Uint", "UInt"),
            "metadata": None,
        }
        for field in (labels.schema if labels else ())
        if types.is_integer(field.type) and field.name in labels.with_nulls
    ]
    pandas = {"pandas": json.dumps({"index_columns": [], "columns": nullable})} if nullable else {}
    return pandas | {"PANDAS_ATTRS": json.dumps(dict(layout.attrs))}


WRITER = Writer(_check, _draft, open_columns, commit_memory=_commit_memory)
