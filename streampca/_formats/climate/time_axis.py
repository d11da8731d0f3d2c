"""The rule that a field has a sample at each time, wherever its axis of time lies."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

_SAMPLES = "sample", "samples", "obs", "observation", "trial", "trials", "epoch", "epochs"
_MEMBERS = "member", "member_id", "number", "realization", "ensemble", "ens"


def time_axis(
    dims: Sequence[str], shape: Sequence[int], attrs_of: Callable[[str], Mapping[str, Any]]
) -> int | None:
    """Return the axis of time, or None if there is none or axis 0 should hold the samples.

    `attrs_of` returns the plain attributes of a dimension's coordinate.
    """
    if len(dims) < 2 or dims[0].lower() in (*_SAMPLES, "time"):
        return None
    # In a matrix the name alone says too little, since its rows may be signals such as waveforms.
    named = [axis for axis, dim in enumerate(dims) if dim.lower() == "time" and len(dims) > 2]
    dated = [axis for axis, dim in enumerate(dims) if _is_time(attrs_of(dim))]
    if dated[:1] == [0] or not (named or dated):
        return None
    axis = (named or dated)[0]
    # The samples of an ensemble at a single time are its members.
    return None if shape[axis] == 1 and dims[0].lower() in _MEMBERS else axis


def _is_time(attrs: Mapping[str, Any]) -> bool:
    is_declared = attrs.get("axis") == "T" or attrs.get("standard_name") == "time"
    return is_declared or " since " in str(attrs.get("units"))
