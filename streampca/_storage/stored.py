"""From an array of a file to a matrix, with all that the file says of its meaning."""

import sys
from dataclasses import replace

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._protocols import Matrix
from .arrays.array import Folded, block_dtype, reverse
from .choosing import is_loom
from .conventions import cells, cf
from .conventions.signals import calibration, navigation_axes, with_dims
from .conventions.sparse import SparseGroup, check_parts, sparse_group
from .reading import SampleAxes
from .sample_axes import fold, single_value
from .tree import Node, Tree, plain_attrs


def stored_matrix(tree: Tree, node: Node, sample_axes: SampleAxes | None) -> Matrix:
    name = tree.file.label(node.name)
    if group := sparse_group(tree, node):
        axes = _named(fold(name, group.shape, sample_axes), cells.gene_names(tree, node))
        return _sparse(tree, node, group, axes)
    assert node.dtype is not None
    block_dtype(node.dtype, name)
    if not node.shape:
        raise single_value(name)
    array, node = tree.array(node), with_dims(tree, node)
    if is_loom(tree) and (node.name == "matrix" or node.parent == "layers"):  # genes × cells
        array, genes = reverse(array), cells.column(tree, "row_attrs/Gene")
    else:
        genes = cells.gene_names(tree, node)
    coords = calibration(tree, node) or cf.coordinates(tree, node)
    axes = fold(name, array.shape, sample_axes, node.dims, coords)
    matrix = Folded(array, _named(axes, genes), plain_attrs(node.attrs))
    if sample_axes is None and (likelier := _likelier_samples(tree, node)):
        matrix.doubts += (f"Axis 0 of {name} is taken as the samples, but {likelier}.",)
    return cf.decode(matrix, node.attrs, netcdf=cf.is_netcdf(tree))


def _likelier_samples(tree: Tree, node: Node) -> str | None:
    if (scanned := navigation_axes(tree, node)) not in ((), (0,)):
        return (
            f"the file navigates over the axes {scanned}. "
            f"For a sample at each position, give `sample_axes={scanned}`"
        )
    dims = node.dims or ()
    if len(dims) > 2 and "time" in dims[1:] and node.shape[dims.index("time")] > 1:
        return f'it runs over {dims[0]}. For a sample at each time, give `sample_axes="time"`'
    return None


def _sparse(tree: Tree, node: Node, group: SparseGroup, axes: Axes) -> Matrix:
    from .arrays.sparse import Lines, SparseRows  # SciPy is slow to import
    from .arrays.sparse_columns import SparseColumns

    name = tree.file.label(node.name)
    check_parts(group, name)
    check_sparse_axes(axes, name)
    data, indices, indptr = map(tree.array, (group.data, group.indices, group.indptr))
    lines = Lines.of(name, data, indices, indptr, group.shape[1 - group.major])
    kind = SparseRows if axes.sample_axes == (group.major,) else SparseColumns
    return kind(lines, axes, plain_attrs(node.attrs))


def check_sparse_axes(axes: Axes, name: str) -> None:
    if len(axes.sample_axes) > 1:
        raise InputError(f"{name} is sparse, so `sample_axes=` must be 0 or 1.")


def _named(axes: Axes, names: np.ndarray | None) -> Axes:
    if names is None or axes.feature_axes != (1,) or names.shape != axes.feature_shape:
        return axes
    # Interned, since a list of files repeats them for each.
    return replace(axes, feature_names=tuple(sys.intern(str(name)) for name in names))
