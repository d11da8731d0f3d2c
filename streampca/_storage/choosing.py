"""Which array of a file is the data: by the file's own convention, never by size."""

from collections.abc import Iterator, Sequence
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
    nodes = list(_arrays(tree, tree.root))
    plausible = _plausible(tree, nodes)
    return [replace(_candidate(tree, node), chosen=plausible == [node.name]) for node in nodes]


def choose(tree: Tree, dataset: str | None, within: str = "") -> Node:
    """The array or sparse group of this name, or else the one plausible one in a group."""
    name = "/".join(part for part in f"{within}/{dataset or ''}".split("/") if part)
    start = tree.node(name) if name else tree.root
    if not start:
        raise InputError(f'{tree.file.name} has no dataset "{name}". {_offer(tree, tree.root)}')
    if start.dtype is not None or sparse_group(tree, start):
        return start
    if not name and cells.is_anndata(tree):
        if tree.node("X"):
            return choose(tree, "X")
        others = _offer(tree, start) if any(_arrays(tree, start)) else "It has no other matrix."
        raise InputError(f"{tree.file.name} is an AnnData file with no X. {others}")
    nodes = list(_arrays(tree, start))
    plausible = _plausible(tree, nodes)
    if len(plausible) == 1:
        return choose(tree, plausible[0])
    place = tree.file.label(name)
    if not plausible:
        raise InputError(f"{place} holds no matrix of real numbers. {_offer(tree, start)}")
    names = set(plausible)
    listed = _listing(tree, [node for node in nodes if node.name in names])
    raise InputError(
        f"{place} holds several arrays that could be the data: {listed}. "
        f'Choose one, as in `dataset="{plausible[0]}"`.'
    )


def _arrays(tree: Tree, node: Node, kinds: str = "biufc") -> Iterator[Node]:
    """Every array of numbers, and every sparse matrix, at or under a node."""
    if node.dtype is not None:
        numbers = node.dtype.kind in kinds or node.dtype.names == ("real", "imag")
        if numbers and node.shape and not cf.is_dimension(node):
            yield node
    elif sparse_group(tree, node):
        yield node
    else:
        for member in tree.members(node.name):
            yield from _arrays(tree, member, kinds)


def _plausible(tree: Tree, nodes: Sequence[Node]) -> list[str]:
    names = {node.name for node in nodes}
    if "X" in names and cells.is_anndata(tree):
        return ["X"]
    if is_loom(tree) and "matrix" in names:
        return ["matrix"]
    if marked := [name for name in signals(tree, nodes) if name in names]:
        return marked
    nodes = cf.data_variables(nodes, tree.root) or nodes
    shapes = {node.name: _candidate(tree, node).shape for node in nodes}
    # What streampca wrote back into a file does not make the file ambiguous.
    inputs = [node.name for node in nodes if "streampca_kind" not in node.attrs]
    outputs = [node.name for node in nodes if "streampca_kind" in node.attrs]
    matrices = [name for name in inputs if sum(length != 1 for length in shapes[name]) > 1]
    matrices = [name for name in matrices if any(shapes[name])]  # MATLAB's []
    longer = [name for name in inputs if prod(shapes[name]) > 1]
    rows = [name for name in longer if len(shapes[name]) > 1]
    return matrices or outputs or rows or longer or inputs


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
    if nodes := list(_arrays(tree, group)):
        return f"Choose with `dataset=` from: {_listing(tree, nodes)}."
    if nodes := list(_arrays(tree, group, "SUOTVmM")):
        return f"It has only text, records or other objects: {_listing(tree, nodes)}."
    return "It has no arrays at all."


def _listing(tree: Tree, nodes: Sequence[Node]) -> str:
    found = sorted((_candidate(tree, node) for node in nodes), key=lambda one: len(one.shape) < 2)
    listed = ", ".join(f"{one.name} {one.shape}" for one in found[:_MOST_LISTED])
    return listed + (f" and {len(found) - _MOST_LISTED:,} more" if found[_MOST_LISTED:] else "")
