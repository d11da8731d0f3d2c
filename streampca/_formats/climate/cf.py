"""The Climate and Forecast conventions, which NetCDF files and xarray's Zarr stores follow.

CF's rules for packed values apply to every format, so they are in `_source/packing.py`.
"""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._source.convention import Convention, Meaning
from ..._source.packing import POINTERS, stored_type
from ..._source.tree_source import coordinate_node
from ..._stores.tree import Node, plain_attrs
from .time_axis import time_axis

# NetCDF's fill values for variables that declare none. The defaults for bytes and unsigned types
# are left out, since they are too often real values, such as a saturated pixel.
_DEFAULT_FILLS = {
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
    "int16": -(2**15) + 1,
    "int32": -(2**31) + 1,
    "int64": -(2**63) + 2,
}


class ClimateAndForecast(Convention):
    def format_name(self) -> str | None:
        return "NetCDF-4" if self.tree.format == "HDF5" and self._is_netcdf else None

    def without_labels(self, arrays: Sequence[Node]) -> Sequence[Node]:
        """Leave out coordinates, and whatever another variable points to."""
        pointed = {
            posixpath.basename(word)
            for node in (self.tree.root, *arrays)
            for pointer in POINTERS
            for word in node.text(pointer).split()
        }
        return [
            node
            for node in arrays
            if node.dims is None
            or not is_label(node.base, node.dims, plain_attrs(node.attrs), pointed)
        ]

    def annotated(self, node: Node) -> Node:
        if node.dtype is None or "_FillValue" in node.attrs or not self._is_netcdf:
            return node
        fill = _DEFAULT_FILLS.get(stored_type(node.dtype, node.attrs).name)
        return node if fill is None else replace(node, attrs={**node.attrs, "_FillValue": fill})

    def refined(self, meaning: Meaning) -> Meaning:
        node = meaning.node
        # The samples of scores are known to lie on all their axes but the components'.
        if meaning.sample_axes is not None or node.text("streampca_kind") == "scores":
            return meaning

        def attrs_of(dim: str) -> dict[str, Any]:
            labels = coordinate_node(self.tree, node.parent, dim)
            return plain_attrs(labels.attrs) if labels else {}

        return replace(meaning, sample_axes=time_axis(node.dims or (), node.shape, attrs_of))

    def coordinate_names(self, node: Node) -> list[str]:
        return node.text("coordinates").split()

    def pointed_to(self, node: Node, role: str) -> Node | None:
        return self.tree.member(node.parent, node.text(role)) if node.text(role) else None

    @property
    def _is_netcdf(self) -> bool:
        declared = not {"_NCProperties", "Conventions"}.isdisjoint(self.tree.root.attrs)
        return declared or "NetCDF" in self.tree.format


def is_label(name: str, dims: Sequence[str], attrs: Mapping[str, Any], pointed: set[str]) -> bool:
    """Return whether a variable describes others. `pointed` has the names in their attributes."""
    return (
        name in pointed
        or tuple(dims) == (name,)
        or name.endswith(("_bnds", "_bounds"))
        or str(attrs.get("standard_name")) in ("latitude", "longitude")
        or str(attrs.get("units")) in ("degrees_north", "degrees_east")
    )
