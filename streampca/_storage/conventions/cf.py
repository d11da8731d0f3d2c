"""The Climate and Forecast conventions of NetCDF and xarray: coordinates, fills and packing."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._axes import Coordinate
from ..._protocols import Block, Matrix
from ..._workspace import Workspace
from ..tree import Node, Tree, decoded, plain, plain_attrs
from ..views import View

LONGEST_COORDINATE = 2**20  # coordinates travel with the matrix, and must not grow with it

# NetCDF-4 stores a dimension that has no variable as an array that holds nothing, with this name.
UNLABELLED = "This is a netCDF dimension but not a netCDF variable."

_POINTERS = (
    *("bounds", "climatology", "coordinates", "grid_mapping"),
    *("cell_measures", "ancillary_variables", "formula_terms"),
)
_ENCODING = ("missing_value", "scale_factor", "add_offset")
# NetCDF's fills for variables that declare none. Those of bytes and unsigned types are too often
# real values, as of a saturated pixel.
_DEFAULT_FILLS = {
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
    "int16": -(2**15) + 1,
    "int32": -(2**31) + 1,
    "int64": -(2**63) + 2,
}


def is_netcdf(tree: Tree) -> bool:
    return "NetCDF" in tree.format or not {"_NCProperties", "Conventions"}.isdisjoint(
        tree.root.attrs
    )


def is_dimension(node: Node) -> bool:
    return node.text("NAME").startswith(UNLABELLED)


def data_variables(nodes: Sequence[Node], root: Node) -> list[Node]:
    """Those that are neither coordinates nor what another variable points to."""
    pointed = {
        posixpath.basename(word)
        for node in (root, *nodes)
        for pointer in _POINTERS
        for word in node.text(pointer).split()
    }
    return [
        node
        for node in nodes
        if node.dims is None
        or not (
            node.base in pointed
            or node.dims == (node.base,)
            or node.base.endswith(("_bnds", "_bounds"))
            or node.text("standard_name") in ("latitude", "longitude")
            or node.text("units") in ("degrees_north", "degrees_east")
        )
    ]


def coordinates(tree: Tree, node: Node) -> dict[str, Coordinate]:
    found = {}
    for dim, length in zip(node.dims or (), node.shape, strict=False):
        group = node.parent
        while not (stored := tree.member(group, dim)) and group:
            group = posixpath.dirname(group)
        if not stored or is_dimension(stored) or length > LONGEST_COORDINATE:
            continue
        characters = stored.shape[1:2] if stored.dtype == "S1" else ()  # a row for each label
        if stored.shape == (length, *characters):
            values = decoded(tree.values(stored))
            if values.dtype.kind in "biufU" and values.ndim == 1:
                attrs = {k: v for k, v in plain_attrs(stored.attrs).items() if k not in _POINTERS}
                found[dim] = Coordinate(values.astype(values.dtype.newbyteorder("=")), attrs)
    return found


def decode(matrix: Matrix, attrs: Mapping[str, Any], *, netcdf: bool = False) -> Matrix:
    """The matrix in physical units with NaN for fills; itself if it is so already."""
    if matrix.nonzeros is not None or matrix.dtype.kind == "b":
        return matrix
    markers = [*_numbers(attrs, "_FillValue"), *_numbers(attrs, "missing_value")]
    stored = matrix.dtype
    if stored.kind == "i" and str(plain(attrs.get("_Unsigned"))).lower() == "true":
        stored = np.dtype(f"u{stored.itemsize}")
    if netcdf and "_FillValue" not in attrs and stored.name in _DEFAULT_FILLS:
        markers.append(_DEFAULT_FILLS[stored.name])
    fills = _as_stored(markers, matrix.dtype, stored)
    scale, offset = _numbers(attrs, "scale_factor")[:1], _numbers(attrs, "add_offset")[:1]
    if scale in ([], [1]) and offset in ([], [0]):
        scale, offset = [], []
    if not (fills or scale or offset) and stored == matrix.dtype:
        return matrix
    if scale or offset:  # CF: the unpacked values have the type of the two attributes
        single = all(isinstance(number, np.float32) for number in scale + offset)
        dtype = np.dtype(np.float32 if single and np.can_cast(stored, np.float32) else np.float64)
    else:
        dtype = np.dtype(np.float64) if fills and stored.kind != "f" else stored
    return Decoded(matrix, stored, dtype, fills, *(scale or [1]), *(offset or [0]))


class Decoded(View):
    def __init__(
        self,
        matrix: Matrix,
        stored: np.dtype,
        dtype: np.dtype,
        fills: list[Any],
        scale: Any,
        offset: Any,
    ) -> None:
        super().__init__(matrix)
        self.stored, self.dtype, self.fills = stored, dtype, fills
        self.scale, self.offset = dtype.type(scale), dtype.type(offset)
        self.attrs = {key: value for key, value in matrix.attrs.items() if key not in _ENCODING}

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        stored = self.matrix.read(samples, features, workspace).view(self.stored)
        missing = workspace.buffer("fills", stored.shape, bool)
        as_stored = self.dtype == self.stored and (self.scale, self.offset) == (1, 0)
        if as_stored and not any(np.equal(stored, fill, out=missing).any() for fill in self.fills):
            return stored
        block = workspace.buffer("decoded block", stored.shape, self.dtype)
        block[...] = stored
        for fill in self.fills:
            np.copyto(block, np.nan, where=np.equal(stored, fill, out=missing))
        if self.scale != 1:
            block *= self.scale
        if self.offset:
            block += self.offset
        return block

    def footprint(self, axis: int, length: int) -> int:
        count = min(length, self.shape[axis]) * self.shape[1 - axis]
        return self.matrix.footprint(axis, length) + count * (self.dtype.itemsize + 1)


def _numbers(attrs: Mapping[str, Any], key: str) -> list[Any]:
    try:
        values = decoded(attrs.get(key, ())).ravel()
        return list(values if values.dtype.kind in "iuf" else values.astype(float))
    except (ValueError, TypeError):  # such as missing_value = "none"
        return []


def _as_stored(markers: list[Any], signed: np.dtype, stored: np.dtype) -> list[Any]:
    """A float32 fill of 1e20 equals nothing once it is compared as a float64."""
    with np.errstate(over="ignore", invalid="ignore"):
        fills = [
            np.array(marker).astype(stored)[()]
            for marker in markers
            if not np.isnan(marker)
            if stored.kind == "f"
            or marker in [np.array(marker).astype(t) for t in (signed, stored)]
        ]
    return list(dict.fromkeys(fills))
