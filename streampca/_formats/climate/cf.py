"""The Climate and Forecast conventions of NetCDF and xarray: coordinates, fills and packing."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._axes import Coordinate
from ..._errors import InputError
from ..._protocols import Block, Matrix
from ..._step import Step, Stepped
from ..._stores.tree import UNLABELLED, Node, Tree, decoded, plain, plain_attrs
from ..._workspace import Workspace

LONGEST_COORDINATE = 2**20  # coordinates travel with the matrix, and must not grow with it


_POINTERS = (
    *("bounds", "climatology", "coordinates", "grid_mapping"),
    *("cell_measures", "ancillary_variables", "formula_terms"),
)
_ENCODING = ("missing_value", "scale_factor", "add_offset")
_VALID = ("valid_range", "valid_min", "valid_max")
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


def variable(tree: Tree, node: Node) -> Node | None:
    """A dimension holds no values. NetCDF-4 stores a variable of the same name under another."""
    return tree.member(node.parent, f"_nc4_non_coord_{node.base}") if is_dimension(node) else node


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


def coordinate_variables(tree: Tree, node: Node) -> dict[str, Node]:
    """The array that labels each dimension, in the node's own group or the nearest above."""
    found = {}
    for dim, length in zip(node.dims or (), node.shape, strict=False):
        group = node.parent
        while not (stored := tree.member(group, dim)) and group:
            group = posixpath.dirname(group)
        if not stored or is_dimension(stored) or length > LONGEST_COORDINATE:
            continue
        characters = stored.shape[1:2] if stored.dtype == "S1" else ()  # a row for each label
        is_labels = stored.dtype is not None and stored.dtype.kind in "biufSUOT"
        if is_labels and stored.shape == (length, *characters):
            found[dim] = stored
    return found


def coordinate(
    stored: np.ndarray, attrs: Mapping[str, Any], name: str, *, netcdf: bool = False
) -> Coordinate:
    """Decoded as data is, but integers stay so if none is missing: times need every digit."""
    values = decoded(stored)
    values = values.astype(values.dtype.newbyteorder("="))
    if unpack := _unpacking(values.dtype, attrs, name, netcdf):
        values = values.view(unpack.stored)
        if unpack.scales or np.isin(values, unpack.fills).any():
            with Workspace() as workspace:
                values = unpack.apply(values, slice(None), slice(None), workspace).copy()
    kept = _decoded_attrs(plain_attrs(attrs), unpack)
    return Coordinate(values, {key: value for key, value in kept.items() if key not in _POINTERS})


def decode(matrix: Matrix, attrs: Mapping[str, Any], *, netcdf: bool = False) -> Matrix:
    """The matrix in physical units with NaN for fills; itself if it is so already."""
    unpack = _unpacking(matrix.dtype, attrs, matrix.name, netcdf)
    if not unpack or matrix.nonzeros is not None:
        return matrix
    view = Stepped(matrix, unpack)
    view.attrs = _decoded_attrs(matrix.attrs, unpack)
    return view


def _decoded_attrs(attrs: Mapping[str, Any], unpack: "Unpack | None") -> dict[str, Any]:
    """Without those that speak of the stored values."""
    stale = _ENCODING + _VALID * bool(unpack and unpack.scales)
    return {key: value for key, value in attrs.items() if key not in stale}


def _unpacking(
    given: np.dtype, attrs: Mapping[str, Any], name: str, netcdf: bool
) -> "Unpack | None":
    if given.kind not in "iuf":
        return None
    markers = [*_numbers(attrs, "_FillValue"), *_numbers(attrs, "missing_value")]
    stored = given
    kind = {"true": "u", "false": "i"}.get(str(plain(attrs.get("_Unsigned"))).lower())
    if kind and stored.kind in "iu":
        stored = np.dtype(f"{kind}{stored.itemsize}")
    if netcdf and "_FillValue" not in attrs and stored.name in _DEFAULT_FILLS:
        markers.append(_DEFAULT_FILLS[stored.name])
    fills = _as_stored(markers, given, stored)
    scale, offset = (_one_number(attrs, key, name) for key in ("scale_factor", "add_offset"))
    if scale in ([], [1]) and offset in ([], [0]):
        scale, offset = [], []
    if not (fills or scale or offset) and stored == given:
        return None
    if scale or offset:  # CF: the unpacked values have the type of the two attributes
        single = all(isinstance(number, np.float32) for number in scale + offset)
        dtype = np.dtype(np.float32 if single and np.can_cast(stored, np.float32) else np.float64)
    else:
        dtype = np.dtype(np.float64) if fills and stored.kind != "f" else stored
    return Unpack(stored, tuple(fills), dtype.type(*scale or [1]), dtype.type(*offset or [0]))


@dataclass(frozen=True, eq=False)
class Unpack(Step):
    """stored · scale + offset, in the type of these two, with NaN for each of `fills`."""

    stored: np.dtype  # unsigned where `_Unsigned` says so
    fills: tuple[Any, ...]
    scale: Any
    offset: Any

    @property
    def scales(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def dtype(self, given: np.dtype) -> np.dtype:
        return self.scale.dtype

    def per_value(self, given: np.dtype) -> int:
        return self.scale.itemsize + 1  # the result, and a mask of the fills

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        stored, dtype = block.view(self.stored), self.scale.dtype
        missing = workspace.buffer("fills", stored.shape, bool)
        as_stored = dtype == self.stored and not self.scales
        if as_stored and not any(np.equal(stored, fill, out=missing).any() for fill in self.fills):
            return stored
        block = workspace.buffer("result", stored.shape, dtype)
        block[...] = stored
        for fill in self.fills:
            np.copyto(block, np.nan, where=np.equal(stored, fill, out=missing))
        if self.scale != 1:
            block *= self.scale
        if self.offset:
            block += self.offset
        return block


def _numbers(attrs: Mapping[str, Any], key: str) -> list[Any]:
    try:
        values = decoded(attrs.get(key, ())).ravel()
        return list(values if values.dtype.kind in "iuf" else values.astype(float))
    except (ValueError, TypeError):  # such as missing_value = "none"
        return []


def _one_number(attrs: Mapping[str, Any], key: str, name: str) -> list[Any]:
    """In a list, which is empty if there is none."""
    numbers = _numbers(attrs, key)
    if len(np.unique(numbers)) > 1:
        raise InputError(
            f"{name} has {len(numbers):,} values of {key}, where the CF conventions allow one. "
            "Unpack it with the program that wrote it."
        )
    return numbers[:1]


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
