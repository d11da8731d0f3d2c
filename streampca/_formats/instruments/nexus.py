"""Files of measurements that name their own signal: NeXus, HyperSpy and OME-Zarr."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from ..._axes import Coordinate
from ..._stores.tree import Node, Tree, plain
from ..climate.cf import LONGEST_COORDINATE

_UNNAMED = ("", ".", "_None_", "<undefined>")
_TRANSFORMS = (
    *("offset", "scaling", "scaling_offset"),
    *("sqrt_scaled", "logarithmic_scaled", "polynomial"),
)


def signals(tree: Tree, arrays: Sequence[Node]) -> list[str]:
    """The names of the arrays that the file marks as its data."""
    root = tree.root
    if root.text("file_format") == "HyperSpy":
        return [node.name for node in arrays if _is_hyperspy_signal(node)]
    if levels := ome_levels(root.attrs):
        return levels[:1]
    group = root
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
    # Before 2014 the mark was on the array.
    return named or [node.name for node in arrays if plain(node.attrs.get("signal")) in (1, "1")]


def ome_levels(attrs: Mapping[str, Any]) -> list[str]:
    """The arrays of the OME-Zarr image with these attributes, from the finest down."""
    match attrs.get("ome", attrs):
        case {"multiscales": [{"datasets": [{"path": str()}, *_] as levels}, *_]}:
            return [level.get("path") for level in levels]
    return []


def with_scaling(tree: Tree, node: Node) -> Node:
    """A field of NXdata with its (stored + offset) · scaling factor as CF's two attributes."""
    numbers = {"scaling_factor": 1.0, "offset": 0.0}
    fields = _corrections(tree, node)
    if not fields or any(prod(field.shape) != 1 for field in fields.values()):
        return node
    numbers |= {kind: float(tree.values(field).item()) for kind, field in fields.items()}
    scale, offset = numbers.values()
    return replace(node, attrs={"scale_factor": scale, "add_offset": offset * scale, **node.attrs})


def unapplied_scaling(tree: Tree, node: Node) -> str | None:
    """What the file asks to be done to the stored values, if `with_scaling` cannot express it."""
    if node.text("transform") in _TRANSFORMS:
        return f'the transform "{node.text("transform")}"'
    arrays = [field.base for field in _corrections(tree, node).values() if prod(field.shape) != 1]
    return " and ".join(arrays) or None


def _corrections(tree: Tree, node: Node) -> dict[str, Node]:
    """The fields that hold the scaling factor and the offset of another."""
    group = tree.node(node.parent)
    if not group or group.text("NX_class") != "NXdata":
        return {}
    is_signal = group.text("signal") == node.base or plain(node.attrs.get("signal")) in (1, "1")
    found = {}
    for kind in ("scaling_factor", "offset"):
        field = tree.member(group.name, f"{node.base}_{kind}")
        # The older spelling has no prefix. An array of that name is more likely an axis.
        if not field and is_signal and (old := tree.member(group.name, kind)):
            field = old if prod(old.shape) == 1 and kind not in (node.dims or ()) else None
        if field and field.dtype is not None and field.dtype.kind in "iuf":
            found[kind] = field
    return found


def with_dims(tree: Tree, node: Node) -> Node:
    """A signal with the names that its file gives its axes."""
    if node.dims:
        return node
    names = []
    if _is_hyperspy_signal(node):
        names = [axis.text("name") for axis in _hyperspy_axes(tree, node)]
    elif (group := tree.node(node.parent)) and group.text("signal") == node.base:
        axes = plain(group.attrs.get("axes"))
        names = axes.replace(",", ":").split(":") if isinstance(axes, str) else axes or []
    if not names or len(names) != len(node.shape):
        return node
    dims = (f"dim_{axis}" if name in _UNNAMED else str(name) for axis, name in enumerate(names))
    return replace(node, dims=tuple(dims))


def navigation_axes(tree: Tree, node: Node) -> tuple[int, ...]:
    """The axes that HyperSpy itself would take as samples."""
    axes = _hyperspy_axes(tree, node) if _is_hyperspy_signal(node) else []
    return tuple(at for at, axis in enumerate(axes) if plain(axis.attrs.get("navigate")))


def calibration(tree: Tree, node: Node) -> dict[str, Coordinate]:
    """The coordinates that HyperSpy's axes describe, by the names that `with_dims` gave them."""
    axes = _hyperspy_axes(tree, node) if _is_hyperspy_signal(node) else []
    scanned = len(navigation_axes(tree, node))
    # The vertical axes: of the scanned image, and of the signal if that is an image too.
    rows = {scanned - 2, len(axes) - 2 if len(axes) - scanned > 1 else -1}
    found = {}
    for at, (axis, dim, length) in enumerate(zip(axes, node.dims or (), node.shape, strict=False)):
        if (
            0 < length <= LONGEST_COORDINATE
            and (values := _axis_values(tree, axis, length)) is not None
        ):
            attrs = {} if axis.text("units") in _UNNAMED else {"units": axis.text("units")}
            if at in rows:  # the first row is the top, which CF says with `positive`
                attrs["positive"] = "up" if values[-1] < values[0] else "down"
            found[dim] = Coordinate(values, attrs)
    return found


def _axis_values(tree: Tree, axis: Node, length: int) -> np.ndarray | None:
    offset, scale = plain(axis.attrs.get("offset")), plain(axis.attrs.get("scale"))
    if isinstance(offset, int | float) and isinstance(scale, int | float):
        return offset + scale * np.arange(length, dtype=float)
    uneven = tree.member(axis.name, "axis")
    is_numbers = uneven and uneven.dtype and uneven.dtype.kind in "iuf"
    return tree.values(uneven) if uneven and is_numbers and uneven.shape == (length,) else None


def _is_hyperspy_signal(node: Node) -> bool:
    return node.name.split("/")[::2] == ["Experiments", "data"] and node.name.count("/") == 2


def _hyperspy_axes(tree: Tree, node: Node) -> list[Node]:
    return [tree.member(node.parent, f"axis-{at}") or Node("") for at in range(len(node.shape))]
