"""Which array of a file is the data: by the file's own convention, never by size."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from .._errors import InputError
from .conventions import cells, cf
from .conventions.signals import signals
from .conventions.sparse import sparse_group
from .tree import Node, Tree

_MOST_LISTED = 20


@dataclass(frozen=True)
class Candidate:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None = None
    compression: str | None = None
    sparse: bool = False
    chosen: bool = False  # whether it is read when no dataset is named


def list_candidates(tree: Tree) -> list[Candidate]:
    leaves = list(_leaves(tree, tree.root, set()))
    plausible = [node.name for node in _plausible(tree, leaves)]
    return [
        replace(_candidate(tree, node), chosen=plausible == [node.name])
        for node in filter(_is_numeric, leaves)
    ]


def choose(tree: Tree, dataset: str | None, within: str = "") -> Node:
    """The array or sparse group of this name, or else the one plausible one in a group."""
    name = "/".join(
        part for part in f"{within}/{dataset or ''}".split("/") if part not in ("", ".")
    )
    start = tree.node(name) if name else tree.root
    if not start:
        raise InputError(f'{tree.file.name} has no dataset "{name}". {_offer(tree, tree.root)}')
    if start.fault:
        raise InputError(f"{tree.file.label(name)} cannot be read: {start.fault}.")
    if start.dtype is not None or sparse_group(tree, start):
        return start
    if not name and cells.is_anndata(tree):
        if tree.node("X"):
            return choose(tree, "X")
        raise InputError(f"{tree.file.name} is an AnnData file with no X. {_offer(tree, start)}")
    plausible = _plausible(tree, list(_leaves(tree, start, set())), name)
    if len(plausible) == 1:
        return choose(tree, plausible[0].name)
    place = tree.file.label(name)
    if not plausible:
        raise InputError(f"{place} holds no matrix of real numbers. {_offer(tree, start)}")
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
    return bool(leaf.shape) and (leaf.dtype.kind in "biufc" or leaf.dtype.names == ("real", "imag"))


def _plausible(tree: Tree, leaves: Sequence[Node], within: str = "") -> list[Node]:
    marked = (
        ["X"] if cells.is_anndata(tree) else ["matrix"] if is_loom(tree) else signals(tree, leaves)
    )
    nodes = [node for name in marked if name.startswith(within) and (node := tree.node(name))]
    nodes = nodes or _by_shape(tree, [leaf for leaf in leaves if _is_numeric(leaf) or leaf.fault])
    first_names = {node.identity or node.name: node for node in reversed(nodes)}
    return list(first_names.values())[::-1]


def _by_shape(tree: Tree, nodes: Sequence[Node]) -> list[Node]:
    """A matrix before its vector of labels, and the user's data before what streampca added."""

    def rank(node: Node) -> int:
        shape = _candidate(tree, node).shape
        if "streampca_kind" in node.attrs:
            return 1
        if sum(length != 1 for length in shape) > 1 and any(shape):  # MATLAB's [] is 0 × 0
            return 0
        if node.fault:  # it may well have been the matrix
            return 2
        return 5 if prod(shape) <= 1 else 3 if len(shape) > 1 else 4

    ranked = [(rank(node), node) for node in cf.data_variables(nodes, tree.root) or nodes]
    best = min((rank for rank, _ in ranked), default=0)
    return [node for rank, node in ranked if rank == best]


def dialect(tree: Tree) -> str:
    """The format, and the convention that the file follows within it."""
    if cells.is_anndata(tree):
        return f"AnnData ({tree.format})"
    if tree.format == "HDF5" and cf.is_netcdf(tree):
        return "NetCDF-4"
    return tree.format


def is_loom(tree: Tree) -> bool:
    return bool(tree.node("row_attrs") and tree.node("col_attrs"))


def _candidate(tree: Tree, node: Node) -> Candidate:
    group = sparse_group(tree, node)
    stored, shape = (group.data, group.shape) if group else (node, node.shape)
    assert stored.dtype is not None
    return Candidate(node.name, shape, stored.dtype, stored.chunks, stored.compression, bool(group))


def _offer(tree: Tree, group: Node) -> str:
    if tree.root.dtype is not None:
        return "It is a single array: leave `dataset=` out."
    leaves = list(_leaves(tree, group, set()))
    if numeric := list(filter(_is_numeric, leaves)):
        return f"Choose with `dataset=` from: {_listing(tree, numeric)}."
    if leaves:
        return f"It has only text (strings), records or single values: {_listing(tree, leaves)}."
    return "It has no arrays at all."


def _listing(tree: Tree, nodes: Sequence[Node]) -> str:
    found = sorted((_candidate(tree, node) for node in nodes), key=lambda one: len(one.shape) < 2)
    listed = ", ".join(f"{one.name} {one.shape}" for one in found[:_MOST_LISTED])
    return listed + (f" and {len(found) - _MOST_LISTED:,} more" if found[_MOST_LISTED:] else "")
