"""One array of a tree as a source, with the labels that lie beside it in the same file."""

import posixpath
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from .._axes import Auxiliary, Axes, Coordinate
from .._errors import InputError
from .._protocols import Matrix
from .._step import Stepped
from .._stores.arrays.array import Folded, block_dtype
from .._stores.detect import open_item
from .._stores.sparse_groups import SparseGroup, check_parts, sparse_group
from .._stores.tree import Node, Tree, plain_attrs
from .align import Labelled
from .arrow_labels import arrow_pieces
from .carried import LABELS, array_name
from .convention import Conventions, Meaning, read_labels
from .packing import coordinate, unpacked_attrs, unpacking
from .part import INDEX, ArrowColumns, NoSuchLabel, Part
from .projections import projections
from .reading import AS_STORED, Reading, check_sparse_axes, fold, single_value
from .selection_text import keeps_usual
from .source import Source
from .unwritten import find_unwritten, sparse_doubts
from .valid_range import within_valid_range

LONGEST_COORDINATE = 2**20  # Coordinates are held in memory, which must not grow with the data.


def tree_source(
    tree: Tree,
    node: Node,
    reading: Reading,
    item: Any = None,
    dataset: str | None = None,
    held: Source | None = None,
) -> Source:
    """Open an array or a sparse group. `item` is the file or object that the tree came from.

    `held` is the caller's own array, already opened, if the node stands for one.
    """
    name, conventions = tree.file.label(node.name), Conventions.of(tree, [node])
    group, array = sparse_group(tree, node) if held is None else None, None
    if held is None and not group:
        assert node.dtype is not None
        block_dtype(node.dtype, name)
        if not node.shape:
            raise single_value(name)
        array = tree.array(node)
    meaning = Meaning(
        conventions.annotated(node),
        array,
        reading.sample_axes,
        fitted_names=reading.fitted.names if reading.fitted else None,
        is_named=(dataset or "").strip("/") == node.name,
    )
    for convention in conventions.each:
        meaning = convention.refined(meaning)
    for convention in () if reading.as_format_2 else conventions.each:
        meaning = convention.declared(meaning)
    matrix: Matrix
    attrs, unwritten = plain_attrs(meaning.node.attrs), None
    if held is not None:
        matrix, axes, warnings = held.matrix, held.axes, held.warnings
        attrs.update(held.attrs)
        matrix.name = name
    elif group:
        axes = fold(name, group.shape, meaning.sample_axes)
        matrix, warnings = _sparse(tree, name, group, axes)
    else:
        assert meaning.array
        coords = _coords(conventions, meaning.node) if meaning.coords is None else meaning.coords
        dims = meaning.node.dims
        sample_axes = reading.sample_axes_among(dims, meaning.sample_axes)
        axes = fold(name, meaning.array.shape, sample_axes, dims, coords)
        matrix = stored = Folded(meaning.array, axes)
        if unpack := meaning.unpack or unpacking(matrix.dtype, meaning.node.attrs, name):
            matrix, attrs = Stepped(matrix, unpack), unpacked_attrs(attrs, unpack)
        matrix, warnings = within_valid_range(matrix, stored.dtype, meaning.node.attrs, reading)
        warnings += meaning.array.warnings
        unwritten = find_unwritten(stored, matrix, reading)
    part = TreePart(
        matrix.name,
        _with_names(axes, meaning.feature_names),
        node,
        item=item,
        dataset=dataset,
        conversion=reading.conversion if tree.has_images else AS_STORED,
        alleles=meaning.alleles if axes.feature_axes == (1,) else None,
        unwritten=unwritten,
    )
    source = Source.of(matrix, part, attrs, warnings + meaning.warnings)
    usual = meaning.usual_features
    if usual is None or usual.all() or not keeps_usual(reading.columns) or reading.fitted:
        return source
    return source.with_columns(np.flatnonzero(usual))


def _sparse(
    tree: Tree, name: str, group: SparseGroup, axes: Axes
) -> tuple[Matrix, tuple[str, ...]]:
    from .._stores.arrays.sparse import Lines, SparseColumns, SparseRows  # SciPy is slow to import

    check_parts(group, name)
    check_sparse_axes(axes, name)
    data, indices, indptr = map(tree.array, (group.data, group.indices, group.indptr))
    lines = Lines.of(name, data, indices, indptr, group.shape[1 - group.major])
    kind = SparseRows if axes.sample_axes == (group.major,) else SparseColumns
    return kind(lines, axes), sparse_doubts(name, data)


def _with_names(axes: Axes, names: np.ndarray | None) -> Axes:
    if names is None or axes.feature_axes != (1,) or names.shape != axes.feature_shape:
        return axes
    # The names are interned, since every file of a list repeats them.
    return replace(axes, feature_names=tuple(sys.intern(str(name)) for name in names))


def _coords(conventions: Conventions, node: Node) -> dict[str, Coordinate]:
    """Read the labels of each dimension of a node that has any."""
    tree, found = conventions.tree, {}
    for dim, length in zip(node.dims or (), node.shape, strict=False):
        stored = coordinate_node(tree, node.parent, dim)
        if not stored or stored.dtype is None or length > LONGEST_COORDINATE:
            continue
        characters = stored.shape[1:2] if stored.dtype == "S1" else ()  # a row for each label
        if stored.dtype.kind in "biufMSUOT" and stored.shape == (length, *characters):
            attrs = conventions.annotated(stored).attrs
            found[dim] = coordinate(tree.values(stored), attrs, tree.file.label(stored.name))
    return found


def coordinate_node(tree: Tree, group: str, dim: str) -> Node | None:
    """Return the array that has a dimension's name, from a group or the nearest group above it."""
    while not (stored := tree.member(group, dim)) and group:
        group = posixpath.dirname(group)
    return stored if stored and not stored.is_dimension else None


@dataclass(frozen=True, eq=False)
class TreePart(Part):
    """An array of a tree, which opens its file or object again whenever labels are asked for."""

    node: Node

    @property
    def variable(self) -> str:
        return self.node.name

    def column_matrix(self, name: str) -> Matrix:
        with self._opened() as conventions:
            found = conventions.tree.node(self._path(conventions, name))
            if (
                found
                and found.dtype is not None
                and found.shape in ((self.count,), (self.count, 1))
            ):
                return tree_source(conventions.tree, found, Reading(sample_axes=0)).matrix
        return super().column_matrix(name)

    def stored_names(self) -> np.ndarray | None:
        if self.axes.sample_axes != (0,):
            return None
        with self._opened() as conventions:
            path = conventions.first(lambda it: it.index_node(self.node))
            return _read(conventions, path) if path else None

    def stored_labels(self, name: str) -> Auxiliary:
        with self._opened() as conventions:
            return _labels(conventions, self._path(conventions, name), name)

    def stored_feature_labels(self, name: str) -> Labelled:
        with self._opened() as conventions:
            path = self._path(conventions, name, of_samples=False)
            found, node = _labels(conventions, path, name), conventions.tree.node(path)
            coords = _coords(conventions, node) if node and found.dims else {}
        values = found.coordinate.values
        grid = Axes(values.shape, (), found.dims or None, coords)
        return Labelled(values, grid, found.coordinate.attrs)

    def stored_label_names(self, of_samples: bool) -> list[str]:
        with self._opened() as conventions:
            own = conventions.first(lambda it: it.label_names(self.node, of_samples))
            if own is None and self.node.name:
                own = [
                    it for it in conventions.tree.children(self.node.parent) if it != self.node.base
                ]
            return own or []

    def stored_coordinate_names(self) -> list[str]:
        with self._opened() as conventions:
            return self._coordinate_names(conventions)

    def stored_coordinates(self, dims: Sequence[str]) -> dict[str, Auxiliary]:
        found = {}
        with self._opened() as conventions:
            for name in sorted({*self._coordinate_names(conventions)} - {*(self.axes.dims or ())}):
                node = conventions.tree.node(self._path(conventions, name))
                if not node or node.dtype is None or len(node.dims or ()) != len(node.shape):
                    continue
                on_samples = {*(node.dims or ())} <= {*self.axes.sample_dims}
                too_long = on_samples and prod(node.shape) > LONGEST_COORDINATE
                if {*(node.dims or ())} <= {*dims} and not too_long:
                    found[name] = _labels(conventions, node.name, name)
        return found

    def stored_projection(self) -> dict[str, Auxiliary]:
        with self._opened() as conventions:

            def attrs_of(name: str) -> dict[str, Any] | None:
                node = conventions.tree.member(self.node.parent, name)
                return plain_attrs(node.attrs) if node else None

            return projections(self.node.text("grid_mapping"), attrs_of)

    def stored_bounds(self, name: str) -> np.ndarray | None:
        with self._opened() as conventions:
            tree = conventions.tree
            times = coordinate_node(tree, self.node.parent, name)
            bounds = times and conventions.first(lambda it: it.pointed_to(times, "bounds"))
            if not times or not bounds or bounds.shape != (*times.shape, 2):
                return None
            return _labels(conventions, bounds.name, bounds.name).coordinate.values.reshape(-1, 2)

    @contextmanager
    def stored_arrow_columns(self, names: Sequence[str]) -> Iterator[dict[str, ArrowColumns]]:
        with self._opened() as conventions:
            columns = {name: self._in_pieces(conventions, name) for name in names}
            yield {name: {name: pieces} for name, pieces in columns.items() if pieces is not None}

    def _in_pieces(self, conventions: Conventions, name: str) -> Any:
        """Return the pieces of labels that can be read a few at a time, or else None."""
        tree, path = conventions.tree, self._path(conventions, name)
        if name == INDEX and not tree.node(path) and self.axes.sample_axes == (0,):
            path = conventions.first(lambda it: it.index_node(self.node)) or path
        if (pieces := conventions.first(lambda it: it.arrow_labels(path, self.count))) is not None:
            return pieces
        node = tree.node(path)
        if not node or node.dtype is None or node.dtype.names or node.shape != (self.count,):
            return None
        return arrow_pieces(tree.vector(node), node.attrs)

    def _coordinate_names(self, conventions: Conventions) -> list[str]:
        """Leave out the carried labels, since coordinates are held in memory and copied unasked."""
        names = (name for each in conventions.each for name in each.coordinate_names(self.node))
        return [name for name in names if name not in self._carried]

    @property
    def _carried(self) -> list[str]:
        """The names of the labels that `carry` put beside this array."""
        return self.node.text(LABELS).split("/")

    def _path(self, conventions: Conventions, name: str, of_samples: bool = True) -> str:
        """Return the path of a label.

        The label is looked for among a result's carried labels, from the root, in the data's own
        group, and then where a convention keeps it.
        """
        tree, path = conventions.tree, name.strip("/")
        if (carried := array_name(name)) and carried in self._carried:
            return posixpath.join(self.node.parent, carried)
        if tree.node(path):
            return path
        if sibling := tree.member(self.node.parent, name):
            return sibling.name
        return conventions.first(lambda it: it.label_node(self.node, name, of_samples)) or path

    @contextmanager
    def _opened(self) -> Iterator[Conventions]:
        with open_item(self.item, self.dataset) as tree:
            if not isinstance(tree, Tree):
                raise InputError(f"{self.name} has been replaced since it was opened.")
            yield Conventions.of(tree, [self.node])


def _read(conventions: Conventions, path: str) -> np.ndarray | None:
    values = conventions.first(lambda it: it.read_labels(path))
    return read_labels(conventions.tree, path) if values is None else values


def _labels(conventions: Conventions, path: str, name: str) -> Auxiliary:
    tree = conventions.tree
    node = tree.node(path)
    # NetCDF stores an array of zeros for a dimension that has no coordinate.
    if (node and node.is_dimension) or (values := _read(conventions, path)) is None:
        raise NoSuchLabel(f'{tree.file.name} has no dataset "{name}". See `streampca info`.')
    attrs: Mapping[str, Any] = conventions.annotated(node).attrs if node else {}
    dims = node.dims if node and node.dims else ()
    labels = coordinate(values, attrs, tree.file.label(path))
    return Auxiliary(dims[: values.ndim], labels)  # NetCDF's text has an axis of characters
