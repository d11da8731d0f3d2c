"""Choosing which array of a tree is the data, by the file's conventions and never by size."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import prod

from .._errors import InputError
from .._stores.arrays.array import is_complex, is_real
from .._stores.sparse_groups import sparse_group
from .._stores.tree import TEXT_KINDS, Candidate, Node, Tree, plain_attrs
from .carried import LABEL_KIND
from .convention import Conventions

_MOST_LISTED = 20


def list_candidates(tree: Tree) -> list[Candidate]:
    """Return the arrays of numbers that could be the data."""
    leaves = list(_leaves(tree, tree.root, set()))
    plausible = [node.name for node in _plausible(tree, leaves)]
    return [
        replace(
            _candidate(tree, node), chosen=plausible == [node.name], attrs=plain_attrs(node.attrs)
        )
        for node in filter(_is_numeric, leaves)
    ]


def list_texts(tree: Tree) -> list[Candidate]:
    """Return the arrays of text, which could label the samples or the features."""
    leaves = _leaves(tree, tree.root, set())
    return [
        _candidate(tree, leaf)
        for leaf in leaves
        if leaf.shape and leaf.dtype is not None and leaf.dtype.kind in TEXT_KINDS
    ]


def choose(tree: Tree, dataset: str | None, within: str = "") -> Node:
    """Return the array or sparse group that `dataset` names.

    If it names another group, or is None, return the one array in that group that could be the
    data.
    """
    name = "/".join(
        part for part in f"{within}/{dataset or ''}".split("/") if part not in ("", ".")
    )
    start = tree.node(name) if name else tree.root
    if start and start.is_dimension:  # NetCDF-4 renames a variable that has the name of a dimension
        start = tree.member(start.parent, f"_nc4_non_coord_{start.base}")
    if not start:
        raise InputError(f'{tree.file.name} has no dataset "{name}". {_advice(tree, tree.root)}')
    if start.fault:
        raise InputError(f"{tree.file.label(name)} cannot be read: {start.fault}.")
    if start.dtype is not None or sparse_group(tree, start):
        return start
    if not name and (usual := Conventions.of(tree).first(lambda it: it.default_dataset())):
        if tree.node(usual):
            return choose(tree, usual)
        raise InputError(f"{tree.file.name} has no {usual}. {_advice(tree, start)}")
    plausible = _plausible(tree, list(_leaves(tree, start, set())), name)
    if len(plausible) == 1:
        return choose(tree, plausible[0].name)
    place = tree.file.label(name)
    if not plausible:
        raise InputError(f"{place} holds no matrix of real numbers. {_advice(tree, start)}")
    raise InputError(
        f"{place} holds several arrays that could be the data: {_listing(tree, plausible)}. "
        f'Choose one, as in `dataset="{plausible[0].name}"`, or several to join their features.'
    )


def _leaves(tree: Tree, node: Node, seen: set[Hashable]) -> Iterator[Node]:
    """Yield every array and sparse matrix at or under a node. `seen` guards against link cycles."""
    if node.dtype is not None or sparse_group(tree, node):
        if not node.is_dimension:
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
    conventions = Conventions.of(tree, leaves)
    marked = conventions.first(lambda it: it.marked(leaves) or None) or ()
    nodes = [node for name in marked if name.startswith(within) and (node := tree.node(name))]
    if not nodes:
        numeric = data = [leaf for leaf in leaves if _is_numeric(leaf) or leaf.fault]
        for convention in conventions.each:
            data = list(convention.without_labels(data))
        nodes = _by_shape(tree, data or numeric)
    first_names = {node.identity or node.name: node for node in reversed(nodes)}
    return list(first_names.values())[::-1]


def _by_shape(tree: Tree, nodes: Sequence[Node]) -> list[Node]:
    """Return the nodes that are likeliest to be the data.

    Matrices rank above vectors, and the user's data ranks above streampca's outputs.
    """

    def rank(node: Node) -> int:
        shape = _candidate(tree, node).shape
        if "streampca_kind" in node.attrs:
            return 6 if node.text("streampca_kind") == LABEL_KIND else 1
        if node.fault:  # an array that cannot be read may well be the data
            return 2
        if sum(length != 1 for length in shape) > 1 and any(shape):  # MATLAB's [] is 0 × 0
            return 0
        return 5 if prod(shape) <= 1 else 3 if len(shape) > 1 else 4

    ranked = [(rank(node), node) for node in nodes]
    best = min((rank for rank, _ in ranked), default=0)
    return [node for rank, node in ranked if rank == best]


def format_name(tree: Tree) -> str:
    """Return the name of the file's convention if it has one, or else that of its format."""
    return Conventions.of(tree).first(lambda it: it.format_name()) or tree.format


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
