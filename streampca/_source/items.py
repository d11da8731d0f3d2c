"""Judging whether joined items hold more samples, are one sample each, or are neither."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import Doubt
from .._numerics.blocks import dense
from .._workspace import Workspace
from .align import SPATIAL
from .own_files import KIND
from .source import Source
from .times import is_time

MANY = 4  # with at least this many items of one shape, each item may be one image
_OF_SCORES = "streampca_model", "streampca_normalized"
_LARGEST_LOOK = 2**22  # the most values of an item that are read to see whether it is an image


def are_dated_maps(parts: Sequence[Source]) -> bool:
    """Return whether each item is the field on one grid at one time, and so is one sample."""
    first = parts[0]
    alike = len(parts) > 1 and all(part.shape == first.shape for part in parts)
    is_map = alike and first.sample_axes == (0,) and _starts_with_space(first)
    return is_map and _are_maps(parts) and _has_one_date(first)


def whole_samples_doubt(parts: Sequence[Source], name: str, are_batches: bool) -> tuple[str, ...]:
    """Return a `Doubt` if the items look like one sample each, but would be cut along axis 0.

    `are_batches` says that items like these, such as files, usually hold batches of samples.
    """
    first = parts[0].axes
    if first.sample_axes != (0,):  # the files themselves say which axes hold their samples
        return ()
    if len(parts) < 2 or any(part.axes.shape != first.shape for part in parts):
        return ()
    is_series = any(map(is_time, first.coords.values()))
    if len(first.shape) == 1 and first.shape[0] > 1 and not is_series:
        what = "vectors of one length"
    elif first.dims and _are_maps(parts):
        what = "maps"
    elif len(parts) >= MANY and not first.feature_names and _is_image(parts[0], are_batches):
        what = "images"
    else:
        return ()
    return (
        Doubt(
            f"{name} look like {what}, of shape {first.shape}. If each is one sample, give "
            "`sample_axes=()`; if each of their rows is, give `sample_axes=0`."
        ),
    )


def _are_maps(parts: Sequence[Source]) -> bool:
    """Return whether each item starts with the same axis of space, or has one date."""
    first = parts[0]
    if first.axes.sample_dims[0] in first.axes.coords and not _have_equal_labels(parts):
        return False
    return _starts_with_space(first) or _has_one_date(first)


def _starts_with_space(part: Source) -> bool:
    dim = part.axes.sample_dims[0]
    attrs = labels.attrs if (labels := part.axes.coords.get(dim)) else {}
    in_degrees = str(attrs.get("units", "")).startswith("degree")
    return dim.lower() in SPATIAL or in_degrees or "positive" in attrs


def _has_one_date(part: Source) -> bool:
    single = part.features.part.stored_coordinates(())
    return any(name == "time" or is_time(each.coordinate) for name, each in single.items())


def _is_image(part: Source, are_batches: bool) -> bool:
    """Return whether an array looks more like an image than like a batch of samples.

    Its sides must be within a factor of 2, and it must be square, or have colour channels or a
    camera's integers. It must also be smooth, unless it is in a list and has colour channels, or
    is a square of such integers.
    """
    shape, matrix = part.shape, part.matrix
    colour = len(shape) == 3 and shape[-1] in (1, 3, 4)
    if len(shape) != 2 and not colour:
        return len(shape) == 3 and shape[0] == 3 and shape[1] == shape[2] >= 8
    short, long = sorted(shape[:2])
    if short < 8 or long > 2 * short or matrix.nonzeros is not None:
        return False
    square, pixels = short == long, part.dtype in (np.uint8, np.uint16)
    if not are_batches and (colour or (square and pixels)):
        return True
    return (colour or square or pixels) and matrix.lazy() is None and _is_smooth(part)


def _is_smooth(part: Source) -> bool:
    """Return whether, along both axes, neighbours differ by under half as much as far values do."""
    n, d = part.matrix.shape
    with Workspace() as workspace:
        rows = slice(0, min(n, max(_LARGEST_LOOK // d, 8)))
        values = dense(part.matrix.read(rows, slice(0, d), workspace)).astype(np.float32)
    values = values.reshape(-1, *part.feature_shape)
    return all(
        abs(np.diff(values, axis=axis)).mean()
        < abs(values - np.roll(values, values.shape[axis] // 2, axis)).mean() / 2
        for axis in (0, 1)
    )


def variables_doubt(parts: Sequence[Source]) -> tuple[str, ...]:
    """Return a `Doubt` if the items are different quantities rather than more samples of one."""
    first = parts[0]
    for part in parts[1:]:
        if first.attrs.get(KIND) == part.attrs.get(KIND) == "scores" and any(
            first.attrs.get(key) != part.attrs.get(key) for key in _OF_SCORES
        ):
            return (
                Doubt(
                    f"{first.name} and {part.name} are scores of different models, or only one of "
                    "them is normalised. Project both in the same way."
                ),
            )
        names = _variable(first), _variable(part)
        if names[0] != names[1] and are_other_quantities(first.attrs, part.attrs):
            return (
                Doubt(
                    f"{first.name} and {part.name} are different quantities, and have no samples "
                    "in common, so they can be joined neither as features nor as samples. Choose "
                    "the files of one, or give both the same times."
                ),
            )
        if names[0] != names[1] and _have_equal_labels([first, part]):
            return (
                Doubt(
                    f"{first.name} and {part.name} are different variables of the same samples, "
                    "and a list joins its items as more samples. To analyse variables together, "
                    "name them in a list as `dataset=`, or put them in an xarray Dataset."
                ),
            )
    return ()


def are_other_quantities(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> bool:
    """Return whether the attributes of two arrays name different quantities."""
    key = next((it for it in ("standard_name", "long_name") if it in ours and it in theirs), None)
    return key is not None and str(ours[key]).lower() != str(theirs[key]).lower()


def _variable(part: Source) -> str:
    name = os.path.splitdrive(part.name)[1]
    return name.rpartition(":/")[2] if ":/" in name or not part.matrix.places else ""


def _have_equal_labels(parts: Sequence[Source]) -> bool:
    """Return whether all the items have the same labels along their first sample axis."""
    dim = parts[0].axes.sample_dims[0]
    first, *others = (part.axes.coords.get(dim) for part in parts)
    return first is not None and all(
        other is not None
        and other.attrs.get("units") == first.attrs.get("units")
        and np.array_equal(other.values, first.values)
        for other in others
    )
