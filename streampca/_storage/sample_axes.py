"""From `sample_axes`, by number or by name, to the axes of a matrix."""

import re
from collections.abc import Iterable, Mapping
from numbers import Integral

from .._axes import Axes, Coordinate
from .._errors import InputError
from .reading import SampleAxes


def fold(
    name: str,
    shape: tuple[int, ...],
    sample_axes: SampleAxes | None,
    dims: tuple[str, ...] | None = None,
    coords: Mapping[str, Coordinate] | None = None,
) -> Axes:
    if not shape:
        raise single_value(name)
    asked = 0 if sample_axes is None else sample_axes
    if isinstance(asked, str) and asked not in (dims or ()):
        asked = [part.strip() for part in asked.split(",")]
    items = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    chosen = sorted(_axis(item, name, shape, dims) for item in items)
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(f"`sample_axes=` must name each of its axes once, not {sample_axes!r}.")
    names = None
    others = [dim for axis, dim in enumerate(dims or ()) if axis not in chosen]
    if coords and len(others) == 1 and others[0] in coords:
        labels = coords[others[0]].values
        names = tuple(labels.tolist()) if labels.dtype.kind == "U" else None
    return Axes(tuple(map(int, shape)), tuple(chosen), dims, coords or {}, names)


def single_value(name: str) -> InputError:
    return InputError(f"{name} is a single value. PCA needs an array of samples.")


def _axis(item: object, name: str, shape: tuple[int, ...], dims: tuple[str, ...] | None) -> int:
    if isinstance(item, str) and dims and item in dims:
        return dims.index(item)
    if isinstance(item, str) and re.fullmatch(r"-?\d+", item):
        item = int(item)
    if isinstance(item, Integral) and -len(shape) <= int(item) < len(shape):
        return int(item) % len(shape)
    named = f"the dimensions {', '.join(dims)}" if dims else "no names for its axes"
    raise InputError(
        f"`sample_axes=` has {item!r}, but {name} has the shape {shape} and {named}. "
        f"Axes count from 0 to {len(shape) - 1}."
    )
