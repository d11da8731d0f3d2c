"""Weights, labels and masks: those that lie beside the data in its file or frame, or are given."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from .._axes import Axes, Coordinate
from .._errors import InputError
from .._formats.cells.anndata import column, gene_names
from .._formats.climate import cf
from .._formats.images.stack import Images
from .._formats.tables.table import Table, name_of
from .._protocols import FEATURES, SAMPLES, Matrix, View, not_in_a_file
from .._stores.declared_sizes import check_declared
from .._stores.detect import open_file, open_item
from .._stores.files import File
from .._stores.lazy_inputs import is_instance
from .._stores.tree import Node, Tree, decoded
from .._workspace import Workspace
from .align import Labelled
from .datasets import choose, stored_matrix, stored_sample_names
from .objects import object_matrix, xarray_coordinate
from .reading import Reading
from .times import is_time, times_in_text, times_of
from .views.joined import Joined, join
from .views.rows import Rows, rows_at

_TIMES = "time", "date", "datetime", "timestamp"


class Opened(View):
    """A matrix that remembers the file or object that it came from, and how that was read."""

    def __init__(self, matrix: Matrix, origin: Any, reading: Reading, group: str | None) -> None:
        super().__init__(matrix)
        self.origin, self.reading = origin, reading
        self.group = group  # that holds the array; None for a table

    @property
    def is_table(self) -> bool:
        return self.group is None

    def stamp(self) -> str:
        axes = self.axes.sample_axes
        return self.matrix.stamp() + ("" if axes == (0,) else f" samples along {axes}")

    def labels(self, name: str) -> np.ndarray:
        if self.origin is None:
            return Matrix.labels(self, name)
        with open_item(self.origin, self.reading.dataset) as origin:
            labels = _values(origin, self, name).ravel()
        if len(labels) != self.shape[SAMPLES]:
            raise InputError(
                f'"{name}" has {len(labels):,} values, but {self.name} has '
                f"{self.shape[SAMPLES]:,} samples. Name a dataset with one value for each."
            )
        return labels

    def times(self) -> Coordinate | None:
        """Failing a coordinate, a table's dates, or a variable such as a file's single time."""
        if found := Matrix.times(self):
            return found
        if self.is_table and (found := times_in_text(np.array(sample_names(self) or ()))):
            return found
        for name in (*coordinates_beside(self), *_TIMES, *map(str.title, _TIMES)):
            with suppress(InputError):
                found = self._times_in(name)
                if found and is_time(found) and found.values.size == self.shape[SAMPLES]:
                    return replace(found, values=found.values.ravel())
        return None

    def _times_in(self, name: str) -> Coordinate | None:
        if is_instance(self.origin, "xarray", "DataArray"):
            return xarray_coordinate(_coordinate(self, name).variable)
        if dated := times_in_text(values := self.labels(name)):
            return dated
        with open_item(self.origin, self.reading.dataset) as tree:
            node = isinstance(tree, Tree) and tree.node(path_beside(tree, self.group or "", name))
            return cf.coordinate(values, node.attrs, name) if node else None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "origin": self.origin if isinstance(self.origin, File) else None}


def open_beside(matrix: Matrix, name: str) -> Matrix:
    """Another dataset, or a table's column, of the same file or files."""
    if isinstance(matrix, Rows):
        return rows_at(open_beside(matrix.matrix, name), matrix.indices)
    if isinstance(matrix, View) and not isinstance(matrix, Opened):
        return open_beside(matrix.matrix, name)
    if isinstance(matrix, Joined):
        return join([open_beside(part, name) for part in matrix.parts])
    if not isinstance(matrix, Opened) or matrix.origin is None:
        raise not_in_a_file(matrix, name)
    return _matrix_beside(matrix, name)


def stored_mask(matrix: Matrix, name: str) -> Labelled | None:
    """The mask of features that has this name in the first file, if there is one."""
    first = first_part(matrix)
    if not isinstance(first, Opened) or first.group is None or first.origin is None:
        return None
    with open_item(first.origin, first.reading.dataset) as tree:
        if isinstance(tree, Tree):
            values = _column(tree, first.group, name, "var")
            node = tree.node(path_beside(tree, first.group, name))
            has_dims = bool(node and node.dims)
        else:
            has_dims = name in first.origin.coords
            values = first.origin[name].values if has_dims else None
    if values is None or (name.isdigit() and values.size != matrix.shape[FEATURES]):
        return None
    if values.dtype.kind == "U" or not np.isin(values, (0, 1)).all():  # NetCDF has no booleans
        raise InputError(f'`columns="{name}"` names a dataset that is not of true and false.')
    axes = _matrix_beside(first, name).axes if has_dims else Axes(values.shape)
    return Labelled(values.astype(bool), whole_grid(axes))


def coordinates_beside(matrix: Matrix) -> list[str]:
    """The names of the first part's coordinates that are not those of its dimensions."""
    first = first_part(matrix)
    if isinstance(first, Opened) and is_instance(first.origin, "xarray", "DataArray"):
        return [str(name) for name in first.origin.coords if name not in first.origin.dims]
    return str(first.attrs.get("coordinates", "")).split()


def sample_names(matrix: Matrix) -> tuple[str, ...] | None:
    """A frame's index, or the names of a table's rows, cells or images, if every part has them."""
    if isinstance(matrix, Joined):
        parts = list(map(sample_names, matrix.parts))
        return None if None in parts else tuple(name for part in parts for name in part or ())
    if isinstance(matrix, View) and not isinstance(matrix, Opened):
        names = sample_names(matrix.matrix)
        return (
            tuple(names[at] for at in matrix.indices)
            if names and isinstance(matrix, Rows)
            else names
        )
    if isinstance(matrix, Images) and matrix.axes.sample_axes == (0,):
        return tuple(matrix.files.file_labels())
    if not isinstance(matrix, Opened) or matrix.origin is None or matrix.axes.sample_axes != (0,):
        return None
    with open_item(matrix.origin, matrix.reading.dataset) as origin:
        found = origin.row_names(matrix.reading) if isinstance(origin, Table) else None
        if isinstance(origin, Tree):
            found = stored_sample_names(origin, matrix.reading.dataset)
    whole = found is not None and len(found) == matrix.shape[SAMPLES]
    return tuple(map(name_of, found.tolist())) if found is not None and whole else None


def stored_genes(file: File, root: str) -> tuple[str, ...]:
    """The index of `var`, in a file whose group `root` must be an AnnData that can take more."""
    genes, slots = None, []
    with open_file(file) as tree:
        if isinstance(tree, Tree) and tree.node(f"{root}obs"):
            genes = gene_names(tree, Node(f"{root}X"))
            slots = [tree.node(root + name) for name in ("obsm", "varm")]
    if genes is None:
        raise InputError(
            f"{file.name} is not an AnnData file, so it cannot be annotated. Save it as one, or "
            "use `project` for the scores alone."
        )
    if any(node and node.dtype is not None for node in slots):
        raise InputError(
            f"{file.name} has obsm or varm as anndata stored them before version 0.7, so they "
            "can take no more. Read it with anndata and write it again, or annotate the object."
        )
    return tuple(map(str, genes.tolist()))


def labelled(given: Any) -> Labelled:
    """The values of a matrix, a DataArray, a pandas Series or any array, with their labels."""
    if is_instance(given, "xarray", "DataArray") and given.ndim:
        return Labelled(np.asarray(given), whole_grid(object_matrix(given, None, "").axes))
    if is_instance(given, "pandas", "Series"):
        index = given.index
        numbered = index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index)))
        return Labelled(np.asarray(given), series_grid(given), numbered)
    if not isinstance(given, Matrix):
        values = np.ma.filled(given.astype(float), np.nan) if np.ma.is_masked(given) else given
        return Labelled(np.asarray(values), Axes(np.shape(values), ()))
    axes, (n, d) = given.axes, given.shape
    if files := [File.at(path) for path, _ in given.places]:
        check_declared(given.name, f"{n * d:,} values", 8 * n * d, files)
    with Workspace() as workspace:
        block = given.read(slice(0, n), slice(0, d), workspace)
        values = np.array(block if given.nonzeros is None else block.toarray())
    if d == 1 and not axes.dims:
        return Labelled(values, Axes((n,), (), feature_names=sample_names(given)))
    if n == 1 and axes.feature_names:
        return Labelled(values, axes.feature_grid)
    values = values.reshape(axes.sample_shape + axes.feature_shape)
    return Labelled(
        values.transpose(np.argsort(axes.sample_axes + axes.feature_axes)), whole_grid(axes)
    )


def whole_grid(axes: Axes) -> Axes:
    return replace(axes, sample_axes=(), feature_names=None)


def series_grid(series: Any) -> Axes:
    """Dates become a CF coordinate, and all labels become names, as a frame's are."""
    index, dim = series.index, series.index.name
    coords = {}
    if index.dtype.kind == "M":
        dim = dim or "time"
        coords[dim] = times_of(index.values)
    dims = (dim,) if isinstance(dim, str) else None
    return Axes((len(index),), (), dims, coords, tuple(map(name_of, index.to_numpy().tolist())))


def first_part(matrix: Matrix) -> Matrix:
    """The matrix of the first file or object, without the views that were put on it later."""
    if isinstance(matrix, Joined):
        return first_part(matrix.parts[0])
    is_later = isinstance(matrix, View) and not isinstance(matrix, Opened)
    return first_part(matrix.matrix) if isinstance(matrix, View) and is_later else matrix


def _matrix_beside(part: Opened, name: str) -> Matrix:
    if is_instance(part.origin, "xarray", "DataArray"):
        return object_matrix(_coordinate(part, name), None, name)
    with open_item(part.origin, part.reading.dataset) as origin:
        if isinstance(origin, Tree) and part.group is not None:
            node = origin.node(path := path_beside(origin, part.group, name))
            # A column of an AnnData frame may be a group, or a field of a record.
            is_array = node and node.dtype is not None
            if is_array or _column(origin, part.group, name, "obs") is None:
                return stored_matrix(origin, choose(origin, path), None)
        return object_matrix(_values(origin, part, name), None, f"{name} of {part.name}")


def _values(origin: Tree | Table | None, part: Opened, name: str) -> np.ndarray:
    if origin is None:
        return decoded(_coordinate(part, name).values)
    if isinstance(origin, Table):
        return origin.column(name, part.reading)
    if (values := _column(origin, part.group or "", name, "obs")) is None:
        raise InputError(f'{origin.file.name} has no dataset "{name}". See `streampca info`.')
    return values


def _coordinate(part: Opened, name: str) -> Any:
    if name not in part.origin.coords:
        raise InputError(f'{part.name} has no coordinate "{name}". Give the values themselves.')
    return part.origin.coords[name]


def _column(tree: Tree, group: str, name: str, frame: str) -> np.ndarray | None:
    """A small array beside the data or, failing that, a column of one of AnnData's frames."""
    values = column(tree, path_beside(tree, group, name))
    return column(tree, f"{frame}/{name}") if values is None and tree.node(frame) else values


def path_beside(tree: Tree, group: str, name: str) -> str:
    """A name counts from the root or, if nothing is there, from the data's own group."""
    sibling = not tree.node(name.strip("/")) and tree.member(group, name)
    return sibling.name if sibling else name.strip("/")
