"""Warnings about items that can be joined, but probably should not be."""

from collections.abc import Sequence

import numpy as np

from .._axes import Axes
from .source import Source

MANY = 4  # with at least this many items of one shape, each item may be one sample
_SPATIAL = {"lat", "latitude", "lon", "longitude", "rlat", "rlon", "y", "x", "nj", "south_north"}


def whole_samples_warning(parts: Sequence[Source], name: str) -> tuple[str, ...]:
    """Return a warning if the items look like one sample each, but were cut along axis 0."""
    first = parts[0].axes
    if len(parts) < 2 or any(part.axes.shape != first.shape for part in parts):
        return ()
    if len(first.shape) == 1 and first.shape[0] > 1:
        what = "vectors of one length"
    elif first.dims and _is_map(parts):
        what = "maps"
    elif len(parts) >= MANY and not first.feature_names and _is_image(first, parts[0].dtype):
        what = "images"
    else:
        return ()
    return (
        f"{name} look like {what}, of shape {first.shape}, but each row was taken as a sample. "
        "If each is one sample, give `sample_axes=()`; if not, `sample_axes=0` says so.",
    )


def _is_map(parts: Sequence[Source]) -> bool:
    """Return whether the items look like maps: their first axis is spatial, or they have a time.

    If the first axis has a coordinate, it must also be the same in every item.
    """
    dim = parts[0].axes.sample_dims[0]
    coordinate = parts[0].axes.coords.get(dim)
    units = str(coordinate.attrs.get("units", "")) if coordinate else ""
    spatial = dim.lower() in _SPATIAL or units.startswith("degree")
    vertical = coordinate is not None and "positive" in coordinate.attrs
    dated = "time" in str(parts[0].attrs.get("coordinates", "")).split()
    return (spatial or vertical or dated) and (not coordinate or _share_samples(parts))


def _is_image(axes: Axes, dtype: np.dtype) -> bool:
    """Return whether an array looks like an image.

    It does if it is square. A ratio of up to 2 is enough if it has colour channels or a camera's
    type.
    """
    colour = len(axes.shape) == 3 and axes.shape[-1] in (1, 3, 4)
    planes = len(axes.shape) == 3 and axes.shape[0] == 3 and axes.shape[1] == axes.shape[2] >= 8
    if len(axes.shape) != 2 and not colour:
        return planes
    short, long = sorted(axes.shape[:2])
    pixels = colour or dtype in (np.uint8, np.uint16)
    return short >= 8 and (short == long or (pixels and long <= 2 * short))


def variables_warning(parts: Sequence[Source]) -> tuple[str, ...]:
    """Return a warning if the items are different quantities rather than more samples of one."""
    first = parts[0]
    for part in parts[1:]:
        units = first.attrs.get("units"), part.attrs.get("units")
        if None not in units and units[0] != units[1]:
            why = f"have the units {units[0]!r} and {units[1]!r}"
        elif _variable(first) != _variable(part) and _share_samples([first, part]):
            why = "are different variables of the same samples"
        else:
            continue
        return (
            f"{first.name} and {part.name} {why}, but were joined as more samples of the same "
            "features. To analyse variables together, stack them along a dimension of their own.",
        )
    return ()


def _variable(part: Source) -> str:
    return part.name.rpartition(":/")[2] if ":/" in part.name or not part.matrix.places else ""


def _share_samples(parts: Sequence[Source]) -> bool:
    """Return whether all the items have the same labels along their first sample axis."""
    dim = parts[0].axes.sample_dims[0]
    first, *others = (part.axes.coords.get(dim) for part in parts)
    return first is not None and all(
        other is not None
        and other.attrs.get("units") == first.attrs.get("units")
        and np.array_equal(other.values, first.values)
        for other in others
    )
