"""Chooses the named dimensions of a new array, as NetCDF and xarray understand them.

The array shares a dimension of its group if one fits, and otherwise gets a new dimension.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from .._axes import Auxiliary, Axes, Coordinate, default_dims
from .._source.projections import as_variable, renamed_grid_mapping
from .._stores.tree import decoded, plain
from .writer import Layout


@dataclass(frozen=True)
class Dimension:
    """A dimension that a group already has."""

    length: int
    labels: Callable[[], np.ndarray | None]  # called only if there are labels to compare
    spare: bool = False  # whether only arrays that are being replaced use it


@dataclass(frozen=True)
class Naming:
    """The dimension that one axis of an output gets."""

    name: str
    length: int
    coordinate: Coordinate | None
    new: bool  # whether it must be created, which replaces a spare dimension of that name

    def labels(self) -> np.ndarray | None:
        return None if self.coordinate is None else self.coordinate.values


def with_dims(layout: Layout) -> Layout:
    """Return the layout with a name for each axis, so that labels can share its dimensions."""
    axes = layout.axes
    if axes.dims:
        return layout
    stem = "component" if layout.attrs.get("streampca_kind") == "scores" else "feature"
    names = default_dims("sample", len(axes.sample_axes)) + default_dims(
        stem, len(axes.feature_axes)
    )
    dims = tuple(names[at] for at in np.argsort(axes.sample_axes + axes.feature_axes))
    return replace(layout, axes=replace(axes, dims=dims))


def name_axes(
    dataset: str, axes: Axes, known: Mapping[str, Dimension], members: Collection[str]
) -> list[Naming]:
    """Choose a dimension for each axis of a new array.

    A known dimension with the same name, length and labels is reused. Otherwise the axis takes the
    next free name. Unnamed axes get names only if the group has dimensions, because xarray could
    not open the group without them.
    """
    if axes.dims is None and all(dimension.spare for dimension in known.values()):
        return []
    preferred = axes.dims or [f"{dataset}_dim_{axis}" for axis in range(len(axes.shape))]
    namings: list[Naming] = []
    for dim, length in zip(preferred, axes.shape, strict=True):
        coordinate = axes.coords.get(dim)
        for name in names_for(dim):
            if name == dataset or any(name == naming.name for naming in namings):
                continue
            fits = name in known and _fits(known[name], length, coordinate)
            if fits or (known[name].spare if name in known else name not in members):
                namings.append(Naming(name, length, coordinate, new=not fits))
                break
    return namings


def name_auxiliary(
    layout: Layout,
    namings: Sequence[Naming],
    members: Collection[str],
    holds: Callable[[str, Auxiliary], bool],
) -> tuple[dict[str, Auxiliary], dict[str, str]]:
    """Return the auxiliary coordinates that the group lacks, and the array's attributes for all.

    The attributes are `coordinates` and `grid_mapping`. `holds` tells whether a member of the group
    already is a given coordinate.
    """
    dims = dict(zip(layout.axes.dims or (), (naming.name for naming in namings), strict=False))
    taken = {*members, *dims.values()}
    new: dict[str, Auxiliary] = {}
    names: dict[str, str] = {}
    for wanted, each in layout.auxiliary.items():
        each = replace(as_variable(each), dims=tuple(dims[dim] for dim in each.dims))
        free = (name for name in names_for("_".join(wanted.split())) if name not in new)
        name = next(name for name in free if name not in taken or holds(name, each))
        if name not in taken:
            new[name] = each
        names[wanted] = name
    pointers = {"coordinates": " ".join(names.values())} if names else {}
    if text := layout.attrs.get("grid_mapping"):
        pointers["grid_mapping"] = renamed_grid_mapping(text, dims | names)
    return new, pointers


def is_same(stored: Any, attrs: Mapping[str, Any], coordinate: Coordinate) -> bool:
    """Return whether a stored array has a coordinate's values and all its attributes."""
    values = coordinate.values
    if stored.shape != values.shape or (stored.dtype.kind in "biuf") != (
        values.dtype.kind not in "UT"
    ):
        return False
    described = all(plain(attrs.get(key)) == value for key, value in coordinate.attrs.items())
    return described and np.array_equal(decoded(stored[...]), values, values.dtype.kind == "f")


def names_for(wanted: str) -> Iterator[str]:
    """Yield names to try in turn, none of which is a path: "m_z", "m_z_2" and so on for "m/z"."""
    stem = wanted.replace("/", "_").lstrip(".") or "dim"
    return (stem if number == 1 else f"{stem}_{number}" for number in count(1))


def _fits(dimension: Dimension, length: int, coordinate: Coordinate | None) -> bool:
    """Return whether an axis of this length and coordinate can share a dimension."""
    if dimension.length != length:
        return False
    if coordinate is None:
        return not dimension.spare or dimension.labels() is None
    labels = dimension.labels()
    return labels is not None and labels.tolist() == coordinate.values.tolist()
