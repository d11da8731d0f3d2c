"""The rule that a field has a sample at each time, wherever its axis of time lies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._source.align import SPATIAL, VERTICAL

_SAMPLES = (
    "sample",
    "samples",
    "obs",
    "observation",
    "trial",
    "trials",
    "epoch",
    "epochs",
    "subject",
    "batch",
)
_MEMBERS = "member", "member_id", "number", "realization", "ensemble", "ens"


def time_axis(
    dims: Sequence[str], shape: Sequence[int], attrs_of: Callable[[str], Mapping[str, Any]]
) -> int | None:
    """Return the axis of time, or None if there is none or axis 0 should hold the samples.

    `attrs_of` returns the plain attributes of a dimension's coordinate.
    """
    if len(dims) < 2 or dims[0].lower() in (*_SAMPLES, "time"):
        return None
    named = [axis for axis, dim in enumerate(dims) if dim.lower() == "time"]
    dated = [axis for axis, dim in enumerate(dims) if _is_time(attrs_of(dim))]
    # The name alone settles it only for a field. Otherwise each sample may be a signal in time.
    is_field = len(dims) > 2 and dims[0].lower() in (*SPATIAL, *VERTICAL, *_MEMBERS)
    named = named if is_field else [axis for axis in named if axis in dated]
    if dated[:1] == [0] or not (named or dated):
        return None
    axis = (named or dated)[0]
    # The samples of an ensemble at a single time are its members.
    return None if shape[axis] == 1 and dims[0].lower() in _MEMBERS else axis


def _is_time(attrs: Mapping[str, Any]) -> bool:
    is_declared = attrs.get("axis") == "T" or attrs.get("standard_name") == "time"
    return is_declared or " since " in str(attrs.get("units"))
