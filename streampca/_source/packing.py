"""Values that are stored with a scale, an offset, or a number that stands for a missing value.

The attributes that say so come from the CF conventions, and are heeded in every format.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._axes import Coordinate
from .._errors import InputError
from .._protocols import Block
from .._step import Step
from .._stores.tree import decoded, plain, plain_attrs
from .._workspace import Workspace
from .times import Times

POINTERS = (
    *("bounds", "climatology", "coordinates", "grid_mapping"),
    *("cell_measures", "ancillary_variables", "formula_terms"),
)
"""The attributes that name other arrays of the same file."""

_ENCODING = "missing_value", "scale_factor", "add_offset"
_VALID = "valid_range", "valid_min", "valid_max"
PACKING = "_FillValue", "_Unsigned", *_ENCODING, *_VALID
"""The attributes that are true only of the values as they are stored."""

# A range no longer holds for labels that were joined, picked or put in other units.
_NOT_OF_LABELS = *POINTERS, *_VALID, "actual_range"


def coordinate(stored: Any, attrs: Mapping[str, Any], name: str) -> Coordinate:
    """Return stored labels as a coordinate, with their scale, offset and fill values applied.

    Unscaled integers stay integers unless one is missing, since times need every digit.
    """
    values = decoded(stored)
    if values.dtype.kind == "M":
        counts = Times.of_datetimes(values).as_coordinate()
        return Coordinate(counts.values.reshape(values.shape), counts.attrs)
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if unpack := unpacking(values.dtype, attrs, name):
        values = values.view(unpack.stored)
        if unpack.scales or np.isin(values, unpack.fills).any():
            with Workspace() as workspace:
                values = unpack.apply(values, slice(None), slice(None), workspace).copy()
    kept = unpacked_attrs(plain_attrs(attrs), unpack)
    return Coordinate(values, {key: kept[key] for key in kept if key not in _NOT_OF_LABELS})


def unpacked_attrs(attrs: Mapping[str, Any], unpack: "Unpack | None") -> dict[str, Any]:
    """Return the attributes, leaving out any that are true only of the packed values."""
    stale = _ENCODING + _VALID if unpack and unpack.scales else _ENCODING
    return {key: value for key, value in attrs.items() if key not in stale}


def stored_type(given: np.dtype, attrs: Mapping[str, Any]) -> np.dtype:
    """Return the type that values really have. Classic NetCDF stores unsigned ones as signed."""
    kind = {"true": "u", "false": "i"}.get(str(plain(attrs.get("_Unsigned"))).lower())
    return np.dtype(f"{kind}{given.itemsize}") if kind and given.kind in "iu" else given


def unpacking(given: np.dtype, attrs: Mapping[str, Any], name: str) -> "Unpack | None":
    """Return the step that unpacks values with these attributes, or None if they need none."""
    if given.kind not in "iuf":
        return None
    markers = [*attribute_numbers(attrs, "_FillValue"), *attribute_numbers(attrs, "missing_value")]
    stored = stored_type(given, attrs)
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
    """A step that computes stored · scale + offset, and turns each of `fills` into NaN.

    The result has the type of `scale` and `offset`.
    """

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


def attribute_numbers(attrs: Mapping[str, Any], key: str) -> list[Any]:
    """Return the numbers that an attribute holds, each in its stored type."""
    try:
        values = decoded(attrs.get(key, ())).ravel()
        return list(values if values.dtype.kind in "iuf" else values.astype(float))
    except (ValueError, TypeError):  # such as missing_value = "none"
        return []


def _one_number(attrs: Mapping[str, Any], key: str, name: str) -> list[Any]:
    """Return the one number that an attribute holds as a list, or [] if it holds none."""
    numbers = attribute_numbers(attrs, key)
    if len(np.unique(numbers)) > 1:
        raise InputError(
            f"{name} has {len(numbers):,} values of {key}, where the CF conventions allow one. "
            "Unpack it with the program that wrote it."
        )
    return numbers[:1]


def _as_stored(markers: list[Any], signed: np.dtype, stored: np.dtype) -> list[Any]:
    """Return the fill values in the stored type, leaving out any that it cannot hold.

    Without this, a float32 fill of 1e20 would be compared as a float64 and equal no value.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        fills = [
            np.array(marker).astype(stored)[()]
            for marker in markers
            if not np.isnan(marker)
            if stored.kind == "f"
            or marker in [np.array(marker).astype(t) for t in (signed, stored)]
        ]
    return list(dict.fromkeys(fills))
