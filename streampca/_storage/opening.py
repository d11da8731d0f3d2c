"""From whatever the caller gives as `data` to a matrix. Only metadata is read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Number
from typing import Any

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._protocols import FEATURES, SAMPLES, Matrix
from . import tables
from .choosing import Candidate, choose, dialect, list_candidates
from .columns import resolve_columns
from .conventions.cells import column
from .files import File, faults, find
from .formats.detect import detect, unknown
from .objects import is_instance, object_matrix
from .reading import TEXT_OPTIONS, Columns, Reading
from .stored import stored_matrix
from .tables.choice import Picked
from .tree import Tree
from .views import Joined, Selected, View


class Opened(View):
    """A matrix that remembers its file or frame, where weights and labels may lie beside it."""

    def __init__(self, matrix: Matrix, origin: Any, reading: Reading, group: str | None) -> None:
        super().__init__(matrix)
        self.origin, self.reading = origin, reading
        self.group = group  # that holds the array; None for a table

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "origin": self.origin if isinstance(self.origin, File) else None}


def open_matrix(data: Any, reading: Reading) -> Matrix:
    items = list(_items(data))
    names = [f"array {at} of the list" for at in range(len(items))] if items[1:] else ["the array"]
    parts = [_open_part(item, reading, name) for item, name in zip(items, names, strict=False)]
    if not parts:
        raise InputError("The list of data is empty. Give at least one file or array.")
    are_tables = [isinstance(part, Opened) and part.group is None for part in parts]
    if reading.columns is None or all(are_tables):
        return _join(parts)
    if any(are_tables):  # those have applied `columns` already
        pairs = zip(parts, are_tables, strict=True)
        return _join([part if done else _select(part, reading.columns) for part, done in pairs])
    return _select(_join(parts), reading.columns)


def selection(matrix: Matrix) -> tuple[Axes, np.ndarray] | None:
    """The axes before `columns` applied and the features that it kept, unless names tell that."""
    if isinstance(matrix, Selected):
        return matrix.matrix.axes, matrix.indices
    first = matrix.parts[0] if isinstance(matrix, Joined) else matrix
    if isinstance(first, Opened) and isinstance(table := first.matrix, Picked):
        return Axes((matrix.shape[SAMPLES], table.count)), table.positions
    return None


def open_beside(matrix: Matrix, name: str) -> Matrix:
    """Another dataset, or a table's column, of the same file or files."""
    parts = []
    for part in _origins(matrix, name):
        if part.group is not None:
            with _tree(part.origin) as found:
                assert found
                tree, path = found[0], _beside(found[0], part.group, name)
                node = tree.node(path)
                # A column of an AnnData frame may be a group, or a field of a record.
                is_array = node and node.dtype is not None
                if is_array or _column(tree, part.group, name, "obs") is None:
                    parts.append(stored_matrix(tree, choose(tree, path), None))
                    continue
        values = _values(part, name)
        parts.append(object_matrix(values, None, f"{name} of {part.name}"))
    return _join(parts)


def read_labels(matrix: Matrix, name: str) -> np.ndarray:
    """One number or text for each sample."""
    labels = []
    for part in _origins(matrix, name):
        labels.append(_values(part, name).ravel())
        if len(labels[-1]) != part.shape[SAMPLES]:
            raise InputError(
                f'"{name}" has {len(labels[-1]):,} values, but {part.name} has '
                f"{part.shape[SAMPLES]:,} samples. Name a dataset with one value for each."
            )
    return np.concatenate(labels)


def candidates(path: str | os.PathLike[str]) -> list[Candidate]:
    """The arrays of numbers in a file, or in the first file of a glob."""
    file = find(path)[0]
    with _tree(file) as found:
        if found and not _is_pandas(found[0], None):
            return list_candidates(found[0])
    listed = tables.table_candidates(_table_path(file))
    return [Candidate(*each, chosen=len(listed) == 1) for each in listed]


def format_name(path: str | os.PathLike[str]) -> str:
    file = find(path)[0]
    with _tree(file) as found:
        if found:
            return "pandas HDF5" if _is_pandas(found[0], None) else dialect(found[0])
    _table_path(file)
    with file.open() as stream:
        return "Parquet" if stream.read(4) == b"PAR1" else "text table"


def _items(data: Any) -> Iterator[Any]:
    if isinstance(data, str | os.PathLike):
        yield from find(data)
    elif isinstance(data, list | tuple) and not _is_one_array(data):
        for item in data:
            yield from _items(item)
    else:
        yield data


def _is_one_array(items: list | tuple) -> bool:
    """Numbers, or rows of them, as NumPy would take them, and not arrays to be joined."""
    if not items:
        return False
    first = items[0]
    if isinstance(first, list | tuple):
        return not first or _is_one_array(first)
    is_row = isinstance(first, np.ndarray) and first.ndim <= 1
    return is_row or first is None or isinstance(first, Number | np.number | np.bool_)


def _open_part(item: Any, reading: Reading, array_name: str) -> Matrix:
    if isinstance(item, Matrix):
        reading.refuse(["dataset", "sample_axes", *TEXT_OPTIONS], f"{item.name} is already open")
        # Its own `columns`, if it is a table, are not those being asked for now.
        return item if reading.columns is None else View(item)
    with _tree(item) as found:
        if found and not (isinstance(item, File) and _is_pandas(found[0], reading.dataset)):
            tree, within = found
            reading.refuse(TEXT_OPTIONS, f"{tree.file.name} is {tree.format}, not a text table")
            _refuse_model(tree, within or reading.dataset)
            node = choose(tree, reading.dataset, within)
            matrix = stored_matrix(tree, node, reading.sample_axes)
            return Opened(matrix, item, Reading(), node.parent)
    if isinstance(item, File):
        return Opened(tables.open_table(_table_path(item), reading), item, reading, None)
    if tables.is_table(item):
        return Opened(tables.open_table(item, reading), item, reading, None)
    reading.refuse(["dataset", *TEXT_OPTIONS], "the data is an array, not a file")
    return object_matrix(item, reading.sample_axes, array_name)


@contextmanager
def _tree(item: Any) -> Iterator[tuple[Tree, str] | None]:
    """The tree of a file or of an open h5py or Zarr object, with the item's name in it."""
    if isinstance(item, File):
        with faults(item.name):
            if opener := detect(item):
                with opener(item) as tree:
                    yield tree, ""
                return
        yield None
    elif is_instance(item, "h5py", "Dataset", "Group"):
        from .formats import hdf5

        yield hdf5.live_tree(item)
    elif is_instance(item, "zarr", "Array", "Group"):
        from .formats import zarr

        yield zarr.live_tree(item)
    else:
        yield None


def _table_path(file: File) -> str:
    path = file.path if file.remote else os.path.expanduser(file.name)  # noqa: PTH111
    with faults(file.name):
        if not tables.is_table(path):
            raise unknown(file)
    return path


def _is_pandas(tree: Tree, dataset: str | None) -> bool:
    return "PYTABLES_FORMAT_VERSION" in tree.root.attrs and tables.is_table(tree.file.path, dataset)


def _refuse_model(tree: Tree, dataset: str | None) -> None:
    if (kind := tree.root.text("streampca_kind")) in ("model", "moments") and not dataset:
        raise InputError(
            f"{tree.file.name} is a streampca {kind} file, not data. "
            "Check the order of the arguments."
        )


def _join(parts: list[Matrix]) -> Matrix:
    return parts[0] if len(parts) == 1 else Joined(parts)


def _select(matrix: Matrix, columns: Columns) -> Selected:
    names = matrix.axes.feature_names
    if isinstance(columns, str) and columns not in (names or ()):
        columns = _stored_mask(matrix, columns)
    return Selected(matrix, resolve_columns(columns, matrix.shape[FEATURES], names))


def _stored_mask(matrix: Matrix, name: str) -> Columns:
    """The dataset of this name as a mask; the name itself if there is no such dataset."""
    first = next(_leaves(matrix))
    if not isinstance(first, Opened) or first.group is None or first.origin is None:
        return name
    with _tree(first.origin) as found:
        assert found
        values = _column(found[0], first.group, name, "var")
    if values is None or (name.isdigit() and values.size != matrix.shape[FEATURES]):
        return name
    if values.dtype.kind == "U" or not np.isin(values, (0, 1)).all():  # NetCDF has no booleans
        raise InputError(f'`columns="{name}"` names a dataset that is not of true and false.')
    return values.astype(bool)


def _leaves(matrix: Matrix) -> Iterator[Matrix]:
    if isinstance(matrix, Joined):
        for part in matrix.parts:
            yield from _leaves(part)
    elif isinstance(matrix, View) and not isinstance(matrix, Opened):
        yield from _leaves(matrix.matrix)
    else:
        yield matrix


def _origins(matrix: Matrix, name: str) -> Iterator[Opened]:
    for leaf in _leaves(matrix):
        if not isinstance(leaf, Opened) or leaf.origin is None:
            raise InputError(
                f'"{name}" would name a dataset beside the data, but {leaf.name} is not in a '
                "file. Give the values themselves."
            )
        yield leaf


def _beside(tree: Tree, group: str, name: str) -> str:
    """A name counts from the root or, if nothing is there, from the data's own group."""
    sibling = not tree.node(name.strip("/")) and tree.member(group, name)
    return sibling.name if sibling else name.strip("/")


def _column(tree: Tree, group: str, name: str, frame: str) -> np.ndarray | None:
    """A small array beside the data or, failing that, a column of one of AnnData's frames."""
    values = column(tree, _beside(tree, group, name))
    return column(tree, f"{frame}/{name}") if values is None and tree.node(frame) else values


def _values(part: Opened, name: str) -> np.ndarray:
    if part.group is None:
        table = _table_path(part.origin) if isinstance(part.origin, File) else part.origin
        return tables.table_column(table, part.reading, name)
    with _tree(part.origin) as found:
        assert found
        if (values := _column(tree := found[0], part.group, name, "obs")) is None:
            raise InputError(f'{tree.file.name} has no dataset "{name}". See `streampca info`.')
        return values
