"""CF's `valid_range`, `valid_min` and `valid_max`, outside which a value is missing.

Many files give the range in other units than their values, or keep it after the values were
changed. So a few values are read, to see whether the range can be theirs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import Doubt
from .._protocols import Block, Matrix
from .._step import Step, Stepped
from .._workspace import Workspace
from .packing import attribute_numbers, stored_type
from .peek import can_peek, peeked
from .reading import Reading

# Values outside a true range are a small share, or are a few codes for land, cloud and the like.
_SMALL_SHARE, _MOST_CODES = 0.01, 16


def within_valid_range(
    matrix: Matrix,
    stored: np.dtype,
    attrs: Mapping[str, Any],
    reading: Reading,
    is_derived: bool = False,
) -> tuple[Matrix, tuple[str, ...]]:
    """Return a view in which the values outside the valid range are missing, and any `Doubt`.

    `matrix` is already unpacked, while `stored` and `attrs` describe the values before that.
    `is_derived` says that the values may have been computed from those that `attrs` describe.
    """
    if reading.as_format_2 or not (limits := _limits(stored, attrs)):
        return matrix, ()
    step = _Valid(*limits)
    if not can_peek(matrix):
        return matrix if is_derived else Stepped(matrix, step), ()
    share = _share_against(matrix, step)
    if share and (is_derived or reading.fill is not None):
        return matrix, ()
    if share <= _SMALL_SHARE:
        return Stepped(matrix, step), ()
    doubt = Doubt(
        f"{matrix.name} declares that values outside {step.low:.6g} to {step.high:.6g} are "
        f"missing, but about {share:.0%} of its values lie outside. If that valid range is wrong, "
        "as when it is in other units, give `fill_value=` to take its place: the number that "
        "marks a missing value, or any number that the data does not have."
    )
    return Stepped(matrix, step), (doubt,)


@dataclass(frozen=True, eq=False)
class _Valid(Step):
    low: np.float64
    high: np.float64

    def dtype(self, given: np.dtype) -> np.dtype:
        return given if given.kind == "f" else np.dtype(np.float64)

    def per_value(self, given: np.dtype) -> int:
        return self.dtype(given).itemsize + 2  # the result, and a mask for each limit

    def outside(self, block: np.ndarray) -> np.ndarray:
        mask = block < self.low
        mask |= block > self.high
        return mask

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        outside = self.outside(block)
        if block.dtype.kind == "f" and not outside.any():
            return block
        result = workspace.buffer("result", block.shape, self.dtype(block.dtype))
        result[...] = block
        np.copyto(result, np.nan, where=outside)
        return result


def _share_against(matrix: Matrix, step: _Valid) -> float:
    """Return the share of values that lie outside the range if they look like data, or else 0."""
    values = np.concatenate([it.ravel() for it in peeked(matrix, range(matrix.shape[0]))])
    values = values[np.isfinite(values)]
    outside = values[step.outside(values)]
    # Zeros, as of rain, are the same in most units, and so do not speak for the range.
    inside = np.count_nonzero(values[~step.outside(values)])
    is_varied = len(np.unique(outside)) > (_MOST_CODES if len(outside) < len(values) else 1)
    return len(outside) / (len(outside) + inside) if is_varied else 0


def _limits(given: np.dtype, attrs: Mapping[str, Any]) -> tuple[np.float64, np.float64] | None:
    """Return the least and the greatest valid value after unpacking, or None if all are valid."""
    ends = attribute_numbers(attrs, "valid_range")
    if len(ends) != 2:
        low, high = (attribute_numbers(attrs, key) for key in ("valid_min", "valid_max"))
        ends = [low[0] if low else -np.inf, high[0] if high else np.inf]
    declared = [end for end in ends if np.isfinite(end)]
    if not declared or given.kind not in "iuf":
        return None
    stored = stored_type(given, attrs)
    scale = float([*attribute_numbers(attrs, "scale_factor"), 1][0]) or 1.0
    offset = float([*attribute_numbers(attrs, "add_offset"), 0][0])
    is_packed = (scale, offset) != (1, 0)
    limits = np.where(np.isnan(ends), [-np.inf, np.inf], np.array(ends, float))
    if stored.kind == "f":
        # A float32 of 0.1 is within a limit of 0.1 only once that has been rounded in the same way.
        with np.errstate(over="ignore"):
            limits = limits.astype(stored).astype(float)
        if is_packed:  # unpacking rounds too, at worst in float32
            rounding = 4 * np.finfo(np.float32).eps * (abs(limits) + abs(offset / scale))
            limits += rounding * [-1, 1]
        return _unpacked(limits, scale, offset)
    least, most = np.iinfo(stored).min, np.iinfo(stored).max
    if is_packed and _are_unpacked(declared, least, most, scale, offset):
        return limits[0] - abs(scale) / 2, limits[1] + abs(scale) / 2
    if stored.kind == "u" and given.kind == "i":  # `_Unsigned` applies to the limits too
        limits = np.where(np.isfinite(limits) & (limits < 0), limits + most + 1, limits)
    if (limits[0] <= least and limits[1] >= most) or (given == np.int8 and limits[1] == 255 > most):
        return None  # for signed bytes, a range that ends at 255 was meant for unsigned ones
    # Half a step of the packing on each side allows for the rounding of unpacked values.
    limits = np.array([np.ceil(limits[0]) - is_packed / 2, np.floor(limits[1]) + is_packed / 2])
    return _unpacked(limits, scale, offset)


def _unpacked(limits: np.ndarray, scale: float, offset: float) -> tuple[np.float64, np.float64]:
    low, high = limits * scale + offset
    return (low, high) if scale > 0 else (high, low)


def _are_unpacked(ends: list[Any], least: int, most: int, scale: float, offset: float) -> bool:
    """Return whether the limits of packed integers are given in the units of unpacked values.

    CF wants them packed, but many files have them unpacked, and then as floats. Whole floats are
    still taken as packed if they lie far beyond all that unpacking can give.
    """
    if all(isinstance(end, np.integer) for end in ends):
        return False
    may_be_packed = all(least <= end <= most and end == round(end) for end in ends)
    reach = 2 * (most - least) * abs(scale)
    return not (may_be_packed and any(abs(float(end) - offset) > reach for end in ends))
