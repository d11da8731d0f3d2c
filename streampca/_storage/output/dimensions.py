"""Naming an output's axes in a group that may have dimensions of its own."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from ..._axes import Axes, Coordinate


@dataclass(frozen=True)
class Dimension:
    length: int
    labels: Callable[[], np.ndarray | None]  # read only if there is something to compare
    spare: bool = False  # it serves only arrays that are being replaced


@dataclass(frozen=True)
class Naming:
    name: str
    length: int
    coordinate: Coordinate | None
    new: bool  # whether it must be made, in place of a spare one of that name if there is one

    def labels(self) -> np.ndarray | None:
        return None if self.coordinate is None else self.coordinate.values


def name_axes(
    dataset: str, axes: Axes, known: Mapping[str, Dimension], members: Collection[str]
) -> list[Naming]:
    """Reuse a dimension of the same name, length and labels; else take the next free name.

    Axes without names get some only if the group has dimensions, because xarray would no longer
    open it otherwise.
    """
    if axes.dims is None and all(dimension.spare for dimension in known.values()):
        return []
    wishes = axes.dims or [f"{dataset}_dim_{axis}" for axis in range(len(axes.shape))]
    namings: list[Naming] = []
    for wish, length in zip(wishes, axes.shape, strict=True):
        coordinate = axes.coords.get(wish)
        stem = wish.replace("/", "_").lstrip(".") or "dim"
        for name in (stem if number == 1 else f"{stem}_{number}" for number in count(1)):
            if name == dataset or any(name == naming.name for naming in namings):
                continue
            fits = name in known and _fits(known[name], length, coordinate)
            if fits or (known[name].spare if name in known else name not in members):
                namings.append(Naming(name, length, coordinate, new=not fits))
                break
    return namings


def _fits(dimension: Dimension, length: int, coordinate: Coordinate | None) -> bool:
    if dimension.length != length:
        return False
    if coordinate is None:
        return not dimension.spare or dimension.labels() is None
    labels = dimension.labels()
    return labels is not None and labels.tolist() == coordinate.values.tolist()
