"""From a tree of arrays to a matrix: which array is the data, and what the file says of it.

The array is chosen by the file's own convention, never by size.
"""

import sys
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from .._axes import Axes, Coordinate
from .._errors import InputError
from .._formats.cells import anndata
from .._formats.climate import cf
from .._formats.genotypes import calls as genotypes
from .._formats.instruments.nexus import (
    calibration,
    navigation_axes,
    signals,
    unapplied_scaling,
    with_dims,
    with_scaling,
)
from .._protocols import Matrix
from .._stores.arrays.array import Folded, block_dtype, is_complex, is_real, reverse
from .._stores.sparse_groups import SparseGroup, check_parts, sparse_group
from .._stores.tree import Candidate, Node, Tree, plain_attrs
from .reading import SampleAxes, check_sparse_axes, fold, single_value

_MOST_LISTED = 20


def list_candidates(tree: Tree) -> list[Candidate]:
    leaves = list(_leaves(tree, tree.root, set()))
    plausible = [node.name for node in _plausible(tree, leaves)]
    return [
        replace(
            _candidate(tree, node), chosen=plausible == [node.name], attrs=plain_attrs(node.attrs)
        )
        for node in filter(_is_numeric, leaves)
    ]


def choose(tree: Tree, dataset: str | None, within: str = "") -> Node:
    """The array or sparse group of this name, or else the one plausible one in a group."""
    name = "/".join(
        part for part in f"{within}/{dataset or ''}".split("/") if part not in ("", ".")
    )
    named = tree.node(name) if name else tree.root
    if not named or not (start := cf.variable(tree, named)):
        raise InputError(f'{tree.file.name} has no dataset "{name}". {_advice(tree, tree.root)}')
    if start.fault:
        raise InputError(f"{tree.file.label(name)} cannot be read: {start.fault}.")
    if start.dtype is not None or sparse_group(tree, start):
        return start
    if not name and anndata.is_anndata(tree):
        if tree.node("X"):
            return choose(tree, "X")
        raise InputError(f"{tree.file.name} has no X. {_advice(tree, start)}")
    plausible = _plausible(tree, list(_leaves(tree, start, set())), name)
    if len(plausible) == 1:
        return choose(tree, plausible[0].name)
    place = tree.file.label(name)
    if not plausible:
        raise InputError(f"{place} holds no matrix of real numbers. {_advice(tree, start)}")
    raise InputError(
        f"{place} holds several arrays that could be the data: {_listing(tree, plausible)}. "
        f'Choose one, as in `dataset="{plausible[0].name}"`.'
    )


def _leaves(tree: Tree, node: Node, seen: set[Hashable]) -> Iterator[Node]:
    """Every array and sparse matrix at or under a node. Links can make a cycle."""
    if node.dtype is not None or sparse_group(tree, node):
        if not cf.is_dimension(node):
            yield node
    elif node.identity is None or node.identity not in seen:
        seen.add(node.identity)
        for member in tree.members(node.name):
            yield from _leaves(tree, member, seen)


def _is_numeric(leaf: Node) -> bool:
    if leaf.dtype is None:
        return True
    return bool(leaf.shape) and (is_real(leaf.dtype) or is_complex(leaf.dtype))


def _plausible(tree: Tree, leaves: Sequence[Node], within: str = "") -> list[Node]:
    marked = (
        ["X"]
        if anndata.is_anndata(tree)
        else ["matrix"]
        if _is_loom(tree)
        else signals(tree, leaves)
    )
    marked = marked or [leaf.name for leaf in leaves if genotypes.is_genotypes(tree, leaf)]
    nodes = [node for name in marked if name.startswith(within) and (node := tree.node(name))]
    nodes = nodes or _by_shape(tree, [leaf for leaf in leaves if _is_numeric(leaf) or leaf.fault])
    first_names = {node.identity or node.name: node for node in reversed(nodes)}
    return list(first_names.values())[::-1]


def _by_shape(tree: Tree, nodes: Sequence[Node]) -> list[Node]:
    """The likeliest: matrices rank above vectors, and the user's data above streampca's outputs."""

    def rank(node: Node) -> int:
        shape = _candidate(tree, node).shape
        if "streampca_kind" in node.attrs:
            return 1
        if node.fault:  # it may well have been the matrix
            return 2
        if sum(length != 1 for length in shape) > 1 and any(shape):  # MATLAB's [] is 0 × 0
            return 0
        return 5 if prod(shape) <= 1 else 3 if len(shape) > 1 else 4

    ranked = [(rank(node), node) for node in cf.data_variables(nodes, tree.root) or nodes]
    best = min((rank for rank, _ in ranked), default=0)
    return [node for rank, node in ranked if rank == best]


def format_name(tree: Tree) -> str:
    """The format, and the convention that the file follows within it."""
    if anndata.is_anndata(tree):
        return f"AnnData ({tree.format})"
    if tree.format == "HDF5" and cf.is_netcdf(tree):
        return "NetCDF-4"
    return tree.format


def _is_loom(tree: Tree) -> bool:
    return bool(tree.node("row_attrs") and tree.node("col_attrs"))


def _candidate(tree: Tree, node: Node) -> Candidate:
    group = sparse_group(tree, node)
    stored, shape = (group.data, group.shape) if group else (node, node.shape)
    assert stored.dtype is not None
    return Candidate(node.name, shape, stored.dtype, stored.chunks, stored.compression, bool(group))


def _advice(tree: Tree, group: Node) -> str:
    if tree.root.dtype is not None:
        return "It is a single array: leave `dataset=` out."
    leaves = list(_leaves(tree, group, set()))
    if numeric := list(filter(_is_numeric, leaves)):
        return f"Choose with `dataset=` from: {_listing(tree, numeric)}."
    if leaves:
        others = "text (strings), raw bytes, records or single values"
        return f"It has only {others}: {_listing(tree, leaves)}."
    return "It has no arrays at all."


def _listing(tree: Tree, nodes: Sequence[Node]) -> str:
    found = sorted((_candidate(tree, node) for node in nodes), key=lambda one: len(one.shape) < 2)
    listed = ", ".join(f"{one.name} {one.shape}" for one in found[:_MOST_LISTED])
    return listed + (f" and {len(found) - _MOST_LISTED:,} more" if found[_MOST_LISTED:] else "")


def stored_matrix(tree: Tree, node: Node, sample_axes: SampleAxes | None) -> Matrix:
    name = tree.file.label(node.name)
    if group := sparse_group(tree, node):
        axes = with_names(fold(name, group.shape, sample_axes), anndata.gene_names(tree, node))
        return _sparse(tree, node, group, axes)
    if genotypes.is_genotypes(tree, node):
        matrix, names = genotypes.genotype_matrix(tree, node, sample_axes)
        matrix.axes = with_names(matrix.axes, names)
        return matrix
    assert node.dtype is not None
    block_dtype(node.dtype, name)
    if not node.shape:
        raise single_value(name)
    array, node = tree.array(node), with_dims(tree, node)
    if _is_loom(tree) and (node.name == "matrix" or node.parent == "layers"):  # genes × cells
        array, genes = reverse(array), anndata.loom_genes(tree)
    else:
        genes = anndata.gene_names(tree, node)
    coords = calibration(tree, node) or _coordinates(tree, node)
    axes = fold(name, array.shape, sample_axes, node.dims, coords)
    matrix = Folded(array, with_names(axes, genes), plain_attrs(node.attrs))
    if sample_axes is None and (likelier := _likelier_samples(tree, node)):
        matrix.warnings += (f"Axis 0 of {name} is taken as the samples, but {likelier}.",)
    if scaling := unapplied_scaling(tree, node):
        matrix.warnings += (
            f"{name} is read as it is stored, without {scaling} that its file gives. "
            "For physical units, correct it first.",
        )
    return cf.decode(matrix, with_scaling(tree, node).attrs, netcdf=cf.is_netcdf(tree))


def stored_sample_names(tree: Tree, dataset: str | None) -> np.ndarray | None:
    """Of cells or people, where the file's convention gives them."""
    if anndata.is_anndata(tree) and tree.node("obs"):
        return anndata.column(tree, anndata.cell_index(tree))
    node = choose(tree, dataset)
    if node.dtype is None:
        return anndata.column(tree, f"{node.name}/barcodes")
    return genotypes.people(tree, node)


def _coordinates(tree: Tree, node: Node) -> dict[str, Coordinate]:
    return {
        dim: cf.coordinate(
            tree.values(stored),
            with_scaling(tree, stored).attrs,
            tree.file.label(stored.name),
            netcdf=cf.is_netcdf(tree),
        )
        for dim, stored in cf.coordinate_variables(tree, node).items()
    }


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
    from .._stores.arrays.sparse import Lines, SparseColumns, SparseRows  # SciPy is slow to import

    name = tree.file.label(node.name)
    check_parts(group, name)
    check_sparse_axes(axes, name)
    data, indices, indptr = map(tree.array, (group.data, group.indices, group.indptr))
    lines = Lines.of(name, data, indices, indptr, group.shape[1 - group.major])
    kind = SparseRows if axes.sample_axes == (group.major,) else SparseColumns
    return kind(lines, axes, plain_attrs(node.attrs))


def with_names(axes: Axes, names: np.ndarray | None) -> Axes:
    if names is None or axes.feature_axes != (1,) or names.shape != axes.feature_shape:
        return axes
    # Interned, since a list of files repeats them for each.
    return replace(axes, feature_names=tuple(sys.intern(str(name)) for name in names))
