"""The labels of one file's or object's samples as Arrow tables, a few thousand rows at a time.

Unlike `Matrix.labels`, which gives numbers or text to compute with, they keep their types.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from itertools import islice
from math import prod
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np

from .._axes import Axes, Coordinate
from .._errors import InputError
from .._formats.cells import anndata
from .._formats.climate import cf
from .._formats.tables.arrow import ArrowTable
from .._formats.tables.frames import FrameTable
from .._formats.tables.table import Sideways, Table, find_column, listed, name_of
from .._formats.tables.text import TextTable
from .._formats.tables.text_cells import is_missing
from .._formats.tables.text_layout import TextLayout, find_layout
from .._protocols import SAMPLES, Matrix
from .._stores.detect import open_item
from .._stores.files import File
from .._stores.lazy_inputs import is_instance
from .._stores.tree import Node, Tree
from .label_spool import LabelSpool
from .labels import Opened, path_beside, sample_names
from .objects import xarray_coordinate
from .times import calendar_of, in_units_of, is_time
from .views.reshaped import OneSample

Pieces: TypeAlias = Iterable[Any]  # one column, as Arrow arrays
Columns: TypeAlias = dict[str, Pieces]

INDEX = "index"

_ROWS = 2**14  # in a piece, at most
_PIECE = 2**20  # bytes, about: a label may be a whole document
_JUDGED = 64  # cells that show how large a column's are


@contextmanager
def label_columns(part: Matrix, names: Sequence[str]) -> Iterator[Columns]:
    """The name "index" stands for the samples' own names, unless a column has it."""
    origin = part.origin if isinstance(part, Opened) else None
    dataset = part.reading.dataset if isinstance(part, Opened) else None
    with nullcontext() if origin is None else open_item(origin, dataset) as opened:
        columns: Columns = {}
        if isinstance(part, Opened) and isinstance(opened, TextTable) and _has_rows(part):
            columns = _text_columns(opened, part, names)
        else:
            for name in names:
                is_index = name == INDEX
                columns |= _index(opened, part) if is_index else {name: _column(opened, part, name)}
        yield columns


def side_by_side(columns: Columns) -> Iterator[Any]:
    """As tables. The pieces of different columns need not end at the same rows."""
    import pyarrow

    rests = {name: filter(len, pieces) for name, pieces in columns.items()}
    heads: dict[str, Any] = dict.fromkeys(columns, ())
    while True:
        heads = {name: head if len(head) else next(rests[name], ()) for name, head in heads.items()}
        if not (count := min(map(len, heads.values()), default=0)):
            return
        yield pyarrow.table({name: head[:count] for name, head in heads.items()})
        heads = {name: head[count:] for name, head in heads.items()}


def _has_rows(part: Matrix) -> bool:
    """Whether each sample is a row of its table, and not a column or the whole of it."""
    return not isinstance(getattr(part, "matrix", None), Sideways | OneSample)


def _column(opened: Tree | Table | None, part: Matrix, name: str) -> Pieces:
    axes = part.axes
    if name in axes.sample_dims and (name in axes.coords or len(axes.sample_axes) > 1):
        length = axes.sample_shape[axes.sample_dims.index(name)]
        return _along(axes, (name,), axes.coords.get(name) or Coordinate(np.arange(length)))
    if isinstance(opened, ArrowTable) and _has_rows(part):
        return _of_arrow(opened, find_column(opened.name, opened.field_names, name))
    if isinstance(opened, FrameTable) and _has_rows(part):
        if name not in opened.names and name in opened.frame.index.names:
            return _of_pandas(opened.frame.index.get_level_values(name))
        return _of_pandas(opened.frame.iloc[:, find_column(part.name, opened.names, name)])
    if isinstance(opened, Tree) and isinstance(part, Opened):
        return _of_tree(opened, part, name)
    origin: Any = getattr(part, "origin", None)
    coords = origin.coords if is_instance(origin, "xarray", "DataArray") else {}
    if name in coords and {*coords[name].dims} <= {*axes.sample_dims}:
        return _along(axes, coords[name].dims, xarray_coordinate(coords[name].variable))
    return _of_values(part.labels(name))


def _index(opened: Tree | Table | None, part: Matrix) -> Columns:
    """A column for each level of the samples' names, or for each axis that they lie along."""
    with suppress(InputError):
        return {INDEX: _column(opened, part, INDEX)}
    inner, origin = getattr(part, "matrix", None), getattr(part, "origin", None)
    if isinstance(inner, OneSample) and isinstance(origin, File):
        return {INDEX: _of_values([PurePath(origin.name).name])}
    if isinstance(inner, Sideways) and inner.matrix.axes.feature_names:
        return {INDEX: _of_values(inner.matrix.axes.feature_names)}
    if _has_rows(part) and (levels := _levels(opened, part)):
        return {INDEX: next(iter(levels.values()))} if len(levels) == 1 else levels
    if names := sample_names(part):
        return {INDEX: _of_values(names)}
    if len(dims := part.axes.sample_dims if part.axes.dims else ()) > 1:
        return {dim: _column(opened, part, dim) for dim in dims}
    for dim in dims:
        with suppress(InputError):
            return {INDEX: _column(opened, part, dim)}
    if times := part.times():
        return {INDEX: _of_values(times.values, times.attrs)}
    raise _no_index(part, opened)


def _levels(opened: Tree | Table | None, part: Matrix) -> Columns:
    """Of the index of a frame, wherever that is kept."""
    if isinstance(opened, FrameTable):
        index = opened.frame.index
        names = (f"level_{at}" if it is None else name_of(it) for at, it in enumerate(index.names))
        return {name: _of_pandas(index.get_level_values(at)) for at, name in enumerate(names)}
    if isinstance(opened, ArrowTable) and len(opened.names) < len(opened.field_names):
        stored = (name for name in opened.field_names if name not in opened.names)
        return {name: _column(opened, part, name) for name in stored}
    if isinstance(opened, Table) and isinstance(part, Opened):
        found = opened.row_names(part.reading)
        return {} if found is None else {INDEX: _of_values(found)}
    if isinstance(opened, Tree) and anndata.is_anndata(opened) and opened.node("obs"):
        with suppress(InputError):  # the samples may be genes
            return {INDEX: _column(opened, part, anndata.cell_index(opened))}
    return {}


def _no_index(part: Matrix, opened: Tree | Table | None) -> InputError:
    hint = ""
    if isinstance(opened, Table) and isinstance(part, Opened) and _has_rows(part):
        hint = f", such as {listed(texts)}" if (texts := opened.text_columns(part.reading)) else ""
    return InputError(
        f'`carry="index"` copies the names of samples, but those of {part.name} have none. '
        f"Name a column or a dataset instead{hint}."
    )


def _pieces(count: int, piece: Callable[[slice], Any]) -> Pieces:
    """Each is as long as the one before it suggests."""
    start, rows = 0, _JUDGED
    while start < count:
        yield (found := piece(slice(start, min(start + rows, count))))
        start, rows = start + rows, _rows_like(found)


def _rows_like(head: Any) -> int:
    """How many cells like these make a piece."""
    return min(max(_PIECE * len(head) // max(head.nbytes, 1), _JUDGED), _ROWS)


def _of_arrow(table: ArrowTable, field: int) -> Pieces:
    import pyarrow

    for head in islice(table.pieces(field, _JUDGED), 1):
        is_view = head.type == pyarrow.string_view()  # of which Arrow can pick no rows
        for piece in table.pieces(field, _rows_like(head)):
            yield piece.cast(pyarrow.large_string()) if is_view else piece


def _of_pandas(cells: Any) -> Pieces:
    """A Series or an Index."""
    import pyarrow

    def piece(rows: slice) -> Any:
        values = getattr(cells, "iloc", cells)[rows]
        try:
            return pyarrow.array(values, from_pandas=True)
        except (pyarrow.ArrowException, OverflowError):  # objects of several types
            return pyarrow.array(list(map(name_of, values)), mask=np.asarray(values.isna()))

    return _pieces(len(cells), piece)


def _of_tree(tree: Tree, part: Opened, name: str) -> Pieces:
    """A dataset beside the data, or a column of AnnData's `obs`."""
    import pyarrow

    count = part.shape[SAMPLES]
    node = tree.node(path_beside(tree, part.group or "", name)) or tree.node(f"obs/{name}")

    def vector(found: Node | None) -> Any:
        fits = found and found.shape == (count,) and found.dtype and not found.dtype.names
        return tree.vector(found) if found and fits else None

    def member(base: str) -> Any:
        return vector(tree.member(node.name, base)) if node and node.dtype is None else None

    if (codes := member("codes")) is not None:
        assert node
        categories = _array(anndata.column(tree, f"{node.name}/categories"))
        ordered = bool(node.attrs.get("ordered"))
        coded = _pieces(count, lambda rows: pyarrow.array(own := codes[rows], mask=own < 0))
        return (
            pyarrow.DictionaryArray.from_arrays(it, categories, ordered=ordered) for it in coded
        )
    if (values := member("values")) is not None and (mask := member("mask")) is not None:
        return _pieces(count, lambda rows: _array(values[rows], mask=mask[rows]))
    # Before version 0.8, anndata kept the categories of a column apart from it.
    is_coded = node and tree.member(node.parent, f"__categories/{node.base}")
    if is_coded or (values := vector(node)) is None:
        values = part.labels(name)
    return _of_values(values, node.attrs if node else None)


def _along(axes: Axes, dims: Sequence[Any], coordinate: Coordinate) -> Pieces:
    """A coordinate of some of the samples' axes, repeated along the others."""

    def piece(rows: slice) -> Any:
        places = np.unravel_index(np.arange(rows.start, rows.stop), axes.sample_shape)
        values = coordinate.values[tuple(places[axes.sample_dims.index(dim)] for dim in dims)]
        return _array(np.broadcast_to(values, rows.stop - rows.start), coordinate.attrs)

    return _pieces(prod(axes.sample_shape), piece)


def _of_values(values: Any, attrs: Any = None) -> Pieces:
    count = values.shape[0] if hasattr(values, "shape") else len(values)
    return _pieces(count, lambda rows: _array(values[rows], attrs))


def _array(stored: Any, attrs: Any = None, mask: np.ndarray | None = None) -> Any:
    """Numbers or text as a file holds them, decoded as its attributes say."""
    import pyarrow

    coordinate = cf.coordinate(stored, attrs or {}, "A label")
    values = _dates(coordinate) if is_time(coordinate) else coordinate.values
    if values.dtype.kind == "U":  # a file's name need not be valid Unicode
        texts = [text.encode(errors="backslashreplace") for text in values.tolist()]
        return pyarrow.array(texts, pyarrow.string(), mask=mask)
    return pyarrow.array(values, mask=mask)


def _dates(times: Coordinate) -> np.ndarray:
    """Timestamps; text in a model's calendar; the numbers themselves if their unit is vague."""
    if calendar_of(times) != "standard":
        import cftime

        with suppress(ValueError, AttributeError):
            dates = cftime.num2date(times.values, times.attrs["units"], calendar_of(times))
            return np.array([date.isoformat(" ") for date in dates])
        return times.values
    unit = "nanoseconds" if str(times.attrs["units"]).startswith("n") else "microseconds"
    epoch = Coordinate(np.zeros(1, np.int64), {"units": f"{unit} since 1970-01-01"})
    if (counted := in_units_of(epoch, times)).attrs["units"] != epoch.attrs["units"]:
        return times.values
    whole = counted.values if counted.values.dtype.kind == "i" else np.rint(counted.values)
    return whole.astype("M8[ns]" if unit == "nanoseconds" else "M8[us]")


def _text_columns(table: TextTable, part: Opened, names: Sequence[str]) -> Columns:
    """From one reading of the file."""
    layout = find_layout(table.file, part.reading)
    labels, places = [layout.label(at) for at in range(len(layout.names))], {}
    for name in names:
        if name != INDEX or name in labels:
            places[name] = layout.row_names + find_column(layout.name, labels, name)
        elif layout.row_names == 1:
            places[name] = 0
        elif layout.row_names:
            places |= {f"level_{at}": at for at in range(layout.row_names)}
        else:
            raise _no_index(part, table)
    cells = cache(lambda: LabelSpool(_cells(layout, places), layout.name, list(places)))
    return {name: _typed(cells, name) for name in places}


def _cells(layout: TextLayout, places: dict[str, int]) -> Iterator[Any]:
    """As text, with null for an empty cell."""
    import pyarrow

    rows = ([row.cells[at] or None for at in places.values()] for row in layout.samples())
    count = _JUDGED
    while batch := list(islice(rows, count)):
        columns = [pyarrow.array(cells, pyarrow.string()) for cells in zip(*batch, strict=True)]
        yield (table := pyarrow.table(columns, list(places)))
        count = _rows_like(table)


def _typed(cells: Callable[[], LabelSpool], name: str) -> Pieces:
    """A column is of numbers only if that changes no cell: "007" and "1.10" make it text."""
    import pyarrow

    def numbers(table: Any, kind: type, stored: Any) -> Any:
        texts = table[name].to_pylist()
        values = [None if text is None or is_missing(text) else kind(text) for text in texts]
        for text, value in zip(texts, values, strict=True):
            if value is not None and repr(value) not in (text, f"{text}.0"):
                raise ValueError(text)
        return pyarrow.array(values, stored)

    for kind, stored in (int, pyarrow.int64()), (int, pyarrow.uint64()), (float, pyarrow.float64()):
        with suppress(ValueError, OverflowError):
            if sum(len(numbers(table, kind, stored).drop_null()) for table in cells()):
                yield from (numbers(table, kind, stored) for table in cells())
                return
    yield from (table[name] for table in cells())
