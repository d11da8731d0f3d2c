"""The conventions of HyperSpy's files, whose signals have named and calibrated axes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._axes import Coordinate
from ..._source.convention import Convention, Meaning
from ..._source.tree_source import LONGEST_COORDINATE
from ..._stores.tree import Node, Tree, plain
from .nexus import UNNAMED, with_dims


class HyperSpy(Convention):
    def marked(self, arrays: Sequence[Node]) -> list[str]:
        is_hyperspy = self.tree.root.text("file_format") == "HyperSpy"
        return [node.name for node in arrays if is_hyperspy and _is_signal(node)]

    def annotated(self, node: Node) -> Node:
        return with_dims(node, [axis.text("name") for axis in _axes(self.tree, node)])

    def refined(self, meaning: Meaning) -> Meaning:
        """Take the navigation axes as the samples, and give every axis its calibration."""
        node, sample_axes = meaning.node, meaning.sample_axes
        if sample_axes is None:
            sample_axes = _navigation_axes(self.tree, node) or None
        return replace(
            meaning, sample_axes=sample_axes, coords=_calibration(self.tree, node) or None
        )


def _navigation_axes(tree: Tree, node: Node) -> tuple[int, ...]:
    """Return the navigation axes, which HyperSpy itself would take as the samples."""
    axes = _axes(tree, node)
    return tuple(at for at, axis in enumerate(axes) if plain(axis.attrs.get("navigate")))


def _calibration(tree: Tree, node: Node) -> dict[str, Coordinate]:
    """Return the coordinates that HyperSpy's axes describe, by the names of the axes."""
    axes = _axes(tree, node)
    scanned = len(_navigation_axes(tree, node))
    # Find the vertical axis of the scanned image, and that of the signal if it is an image too.
    rows = {scanned - 2, len(axes) - 2 if len(axes) - scanned > 1 else -1}
    found = {}
    for at, (axis, dim, length) in enumerate(zip(axes, node.dims or (), node.shape, strict=False)):
        if (
            0 < length <= LONGEST_COORDINATE
            and (values := _axis_values(tree, axis, length)) is not None
        ):
            attrs = {} if axis.text("units") in UNNAMED else {"units": axis.text("units")}
            if at in rows:
                # The first row is the top of the image. CF's attribute `positive` records that.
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


def _is_signal(node: Node) -> bool:
    return node.name.split("/")[::2] == ["Experiments", "data"] and node.name.count("/") == 2


def _axes(tree: Tree, node: Node) -> list[Node]:
    count = len(node.shape) if _is_signal(node) else 0
    return [tree.member(node.parent, f"axis-{at}") or Node("") for at in range(count)]
