"""The auxiliary coordinates of a matrix's samples, and those that are single values."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from .._axes import Coordinate
from .._formats.climate import cf
from .._protocols import SAMPLES, Matrix, View
from .._stores.detect import open_item
from .._stores.tree import Tree
from .description import Auxiliary
from .labels import Opened, coordinates_beside, path_beside
from .objects import xarray_coordinate
from .views.joined import Joined, joined_coordinate
from .views.rows import Rows


def sample_coordinates(matrix: Matrix) -> dict[str, Auxiliary]:
    if not matrix.axes.dims or not coordinates_beside(matrix):
        return {}
    if isinstance(matrix, Opened):
        return _stored(matrix)
    if isinstance(matrix, Joined):
        parts = [sample_coordinates(part) for part in matrix.parts if part.shape[SAMPLES]] or [{}]
        shared = (name for name in parts[0] if all(name in part for part in parts))
        dim = matrix.axes.sample_dims[0]
        return {name: it for name in shared if (it := _joined([own[name] for own in parts], dim))}
    inner = sample_coordinates(matrix.matrix) if isinstance(matrix, View) else {}
    if isinstance(matrix, Rows):
        return {name: _taken(each, matrix) for name, each in inner.items()}
    return inner


def _stored(part: Opened) -> dict[str, Auxiliary]:
    found = {}

    def fits(dims: Sequence[object] | None, shape: tuple[int, ...]) -> bool:
        on_samples = len(dims or ()) == len(shape) and {*(dims or ())} <= {*part.axes.sample_dims}
        return on_samples and prod(shape) <= cf.LONGEST_COORDINATE

    with open_item(part.origin, part.reading.dataset) as tree:
        for name in sorted({*coordinates_beside(part)} - {*(part.axes.dims or ())}):
            if isinstance(tree, Tree):
                node = tree.node(path_beside(tree, part.group or "", name))
                if node and node.dtype is not None and fits(node.dims, node.shape):
                    values = cf.coordinate(tree.values(node), node.attrs, tree.file.label(name))
                    found[name] = Auxiliary(node.dims or (), values)
            elif (own := part.origin.coords.get(name)) is not None and fits(own.dims, own.shape):
                flat = xarray_coordinate(own.variable.set_dims(own.dims or ("one",)))
                values = replace(flat, values=flat.values.reshape(own.shape))
                found[name] = Auxiliary(tuple(map(str, own.dims)), values)
    return found


def _joined(pieces: list[Auxiliary], dim: str) -> Auxiliary | None:
    """Along the dimension that grows, or else what all the parts agree on."""
    first = pieces[0]
    if all(piece.dims == (dim,) for piece in pieces):
        whole = joined_coordinate([piece.coordinate for piece in pieces])
        return Auxiliary(first.dims, whole) if whole else None
    ours = first.coordinate
    agree = all(
        ours.attrs.get("units") == piece.coordinate.attrs.get("units")
        and np.array_equal(ours.values, piece.coordinate.values, ours.values.dtype.kind == "f")
        for piece in pieces
    )
    return first if agree and dim not in first.dims else None


def _taken(whole: Auxiliary, rows: Rows) -> Auxiliary:
    if not whole.dims:
        return whole
    axes = rows.matrix.axes
    places = dict(
        zip(axes.sample_dims, np.unravel_index(rows.indices, axes.sample_shape), strict=True)
    )
    values = whole.coordinate.values[tuple(places[dim] for dim in whole.dims)]
    taken = Coordinate(values.reshape(rows.axes.sample_shape), whole.coordinate.attrs)
    return Auxiliary(rows.axes.sample_dims, taken)
