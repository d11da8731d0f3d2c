"""The conventions of NeXus, whose files name their own signal, its axes and its corrections."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from math import prod

from ..._source.convention import Convention, Meaning
from ..._stores.tree import Node, Tree, plain

UNNAMED = "", ".", "_None_", "<undefined>"
_TRANSFORMS = (
    *("offset", "scaling", "scaling_offset"),
    *("sqrt_scaled", "logarithmic_scaled", "polynomial"),
)


class Nexus(Convention):
    def marked(self, arrays: Sequence[Node]) -> list[str]:
        tree, group = self.tree, self.tree.root
        while group.text("default") and (inner := tree.member(group.name, group.text("default"))):
            if inner.name.count("/") > 8:
                break
            group = inner
        groups = [group.name] if group.text("signal") else dict.fromkeys(n.parent for n in arrays)
        named = [
            posixpath.join(name, holder.text("signal"))
            for name in groups
            if (holder := tree.node(name)) and holder.text("signal")
            if holder.text("NX_class") != "NXmonitor"
        ]
        # Before 2014 the attribute `signal` was on the array, and not on its group.
        return named or [
            node.name for node in arrays if plain(node.attrs.get("signal")) in (1, "1")
        ]

    def annotated(self, node: Node) -> Node:
        if (group := self.tree.node(node.parent)) and group.text("signal") == node.base:
            axes = plain(group.attrs.get("axes"))
            names = axes.replace(",", ":").split(":") if isinstance(axes, str) else axes
            node = with_dims(node, names or [])
        return _with_scaling(self.tree, node)

    def refined(self, meaning: Meaning) -> Meaning:
        if not (scaling := _unapplied_scaling(self.tree, meaning.node)):
            return meaning
        warning = (
            f"{self.tree.file.label(meaning.node.name)} is read as it is stored, without {scaling} "
            "that its file gives. For physical units, correct it first."
        )
        return replace(meaning, warnings=(*meaning.warnings, warning))


def with_dims(node: Node, names: Sequence[str]) -> Node:
    """Return a node with these names for its axes, if it has none and there is one for each."""
    if node.dims or not names or len(names) != len(node.shape):
        return node
    dims = (f"dim_{axis}" if name in UNNAMED else str(name) for axis, name in enumerate(names))
    return replace(node, dims=tuple(dims))


def _with_scaling(tree: Tree, node: Node) -> Node:
    """Return a node with its NeXus corrections as CF's `scale_factor` and `add_offset`.

    NeXus defines the value as (stored + offset) · scaling_factor. The node is unchanged unless its
    corrections are single numbers.
    """
    numbers = {"scaling_factor": 1.0, "offset": 0.0}
    fields = _corrections(tree, node)
    if not fields or any(prod(field.shape) != 1 for field in fields.values()):
        return node
    numbers |= {kind: float(tree.values(field).item()) for kind, field in fields.items()}
    scale, offset = numbers.values()
    return replace(node, attrs={"scale_factor": scale, "add_offset": offset * scale, **node.attrs})


def _unapplied_scaling(tree: Tree, node: Node) -> str | None:
    """Return the name of any correction that the file asks for but `_with_scaling` cannot apply."""
    if node.text("transform") in _TRANSFORMS:
        return f'the transform "{node.text("transform")}"'
    arrays = [field.base for field in _corrections(tree, node).values() if prod(field.shape) != 1]
    return " and ".join(arrays) or None


def _corrections(tree: Tree, node: Node) -> dict[str, Node]:
    """Return the fields that hold a node's scaling factor and offset, if it has any."""
    group = tree.node(node.parent)
    if not group or group.text("NX_class") != "NXdata":
        return {}
    is_signal = group.text("signal") == node.base or plain(node.attrs.get("signal")) in (1, "1")
    found = {}
    for kind in ("scaling_factor", "offset"):
        field = tree.member(group.name, f"{node.base}_{kind}")
        # Older files name the field without a prefix. But if such a field has several values, it is
        # more likely an axis.
        if not field and is_signal and (old := tree.member(group.name, kind)):
            field = old if prod(old.shape) == 1 and kind not in (node.dims or ()) else None
        if field and field.dtype is not None and field.dtype.kind in "iuf":
            found[kind] = field
    return found
