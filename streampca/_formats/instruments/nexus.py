"""The conventions of NeXus, whose files name their own signal, its axes and its corrections."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from ..._errors import Doubt
from ..._source.convention import Convention, Meaning
from ..._source.packing import attribute_numbers
from ..._stores.tree import Node, Tree, plain
from .corrected import Correction, corrected

UNNAMED = "", ".", "_None_", "<undefined>"
_TRANSFORMS = (
    *("offset", "scaling", "scaling_offset"),
    *("sqrt_scaled", "logarithmic_scaled", "polynomial"),
)
_OPERATIONS = {"offset": np.add, "scaling_factor": np.multiply}  # in the order in which they apply
_SCALING = "scale_factor", "add_offset"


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

    def declared(self, meaning: Meaning) -> Meaning:
        """Apply a `transform`, and corrections that are arrays. `annotated` applies any others."""
        tree, node = self.tree, meaning.node
        fields, transform = _corrections(tree, node), node.text("transform")
        fields |= _whole_corrections(tree, node, fields)
        has_arrays = any(prod(field.shape) != 1 for field in fields.values())
        if not meaning.array or not (has_arrays or transform in _TRANSFORMS):
            return meaning
        name, coefficients = tree.file.label(node.name), _coefficients(node)
        if not coefficients:
            doubt = Doubt(
                f'{name} has the transform "{transform}", but its file does not say exactly how to '
                "undo that. Convert it with the program that wrote it."
            )
            return replace(meaning, warnings=(*meaning.warnings, doubt))
        corrections = []
        for kind, operation in _OPERATIONS.items():
            if not (field := fields.get(kind)):
                continue
            if prod(field.shape) == 1:
                corrections.append(Correction(operation, float(tree.values(field).item())))
            elif (axis := _first_axis(field.shape, node.shape)) is not None:
                corrections.append(Correction(operation, tree.array(field), axis))
            else:
                doubt = Doubt(
                    f"{name} has the shape {node.shape}, and it is not clear along which axes its "
                    f"{field.base} of shape {field.shape} lies. Store that in the same shape."
                )
                return replace(meaning, warnings=(*meaning.warnings, doubt))
        # The corrections replace the scale and the offset that `annotated` may have added.
        own = (tree.node(node.name) or node).attrs
        attrs = {key: it for key, it in node.attrs.items() if key in own or key not in _SCALING}
        return corrected(
            replace(meaning, node=replace(node, attrs=attrs)), coefficients, corrections
        )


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


def _coefficients(node: Node) -> list[float]:
    """Return a node's `transform` as a polynomial that starts with the constant.

    Return [] if a number is lacking, and for "logarithmic_scaled", which NeXus and imgCIF define
    in different ways.
    """
    scale, offset = (attribute_numbers(node.attrs, key)[:1] for key in ("scaling", "offset"))
    match node.text("transform"):
        case "offset":
            return offset and [float(offset[0]), 1]
        case "scaling":
            return scale and [0, float(scale[0])]
        case "scaling_offset":
            return scale and offset and [float(offset[0]), float(scale[0])]
        case "sqrt_scaled":
            return [0, 0, float(scale[0]) ** -2] if any(scale) else []
        case "polynomial":
            listed = node.text("coefficients").split(",") if node.text("coefficients") else None
            attrs = {"coefficients": listed} if listed else node.attrs
            return list(map(float, attribute_numbers(attrs, "coefficients")))
        case "logarithmic_scaled":
            return []
    return [0, 1]


def _first_axis(shape: tuple[int, ...], whole: tuple[int, ...]) -> int | None:
    """Return the axis of the data at which a correction's axes start, if just one place fits."""
    fitting = [
        first
        for first in range(len(whole) - len(shape) + 1)
        if all(own in (1, other) for own, other in zip(shape, whole[first:], strict=False))
    ]
    return fitting[0] if len(fitting) == 1 else None


def _whole_corrections(tree: Tree, node: Node, others: Mapping[str, Node]) -> dict[str, Node]:
    """Return the older fields, without a prefix, that have a value for each value of a signal."""
    group = tree.node(node.parent)
    if not group or not _is_signal(group, node) or len(node.shape) < 2:
        return {}
    fields = {kind: tree.member(group.name, kind) for kind in _OPERATIONS if kind not in others}
    return {
        kind: field
        for kind, field in fields.items()
        if field and field.shape == node.shape and field.name != node.name and _is_numbers(field)
    }


def _is_signal(group: Node, node: Node) -> bool:
    is_named = group.text("signal") == node.base or plain(node.attrs.get("signal")) in (1, "1")
    return is_named and group.text("NX_class") == "NXdata"


def _is_numbers(field: Node) -> bool:
    return field.dtype is not None and field.dtype.kind in "iuf"


def _corrections(tree: Tree, node: Node) -> dict[str, Node]:
    """Return the fields that hold a node's scaling factor and offset, if it has any."""
    group = tree.node(node.parent)
    if not group or group.text("NX_class") != "NXdata":
        return {}
    found = {}
    for kind in ("scaling_factor", "offset"):
        field = tree.member(group.name, f"{node.base}_{kind}")
        # Older files name the field without a prefix. But if such a field has several values, it is
        # more likely an axis.
        if not field and _is_signal(group, node) and (old := tree.member(group.name, kind)):
            field = old if prod(old.shape) == 1 and kind not in (node.dims or ()) else None
        if field and _is_numbers(field):
            found[kind] = field
    return found
