"""Which feature, or which sample, each pixel of an image or a map shows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, isqrt, prod, sqrt
from typing import Literal

import numpy as np

from .._errors import InputError
from .._model.schema import Schema
from ._scales import Scale, scales

Shape = Sequence[int]
Order = Literal["C", "F"]

MAP_SIDE = 640


@dataclass(frozen=True)
class Grid:
    indices: np.ndarray
    """(rows, columns) or, in colour, (rows, columns, 3), upright; −1 where there is nothing."""

    y: np.ndarray
    """The position of each row, from the top."""

    x: np.ndarray
    y_scale: Scale
    x_scale: Scale
    section: str
    """Where the plane was cut, if there are more than two axes."""

    @property
    def has_coordinates(self) -> bool:
        return self.x_scale.values is not None and self.y_scale.values is not None

    @cached_property
    def wanted(self) -> np.ndarray:
        """The indices that are shown, ascending."""
        return np.unique(self.indices[self.indices >= 0])

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """From (…, wanted) to (…, *pixels)."""
        pixels = values[..., np.searchsorted(self.wanted, self.indices)].astype(float)
        return np.where((self.indices >= 0) & np.isfinite(pixels), pixels, np.nan)


def feature_scales(schema: Schema, shape: Shape | None, order: Order) -> list[Scale]:
    """The axes of a sample before `columns` applies, or those of the `shape` given to it."""
    stored = schema.stored
    if order not in ("C", "F"):
        raise InputError(f'The order of an image is "C" or "F", not {order!r}.')
    if shape is None:
        if order == "F":
            raise InputError("The order of an image applies to flat rows. Give their shape too.")
        return scales(stored, stored.feature_axes)
    if min(shape, default=0) < 1 or prod(shape) not in (schema.width, stored.flat_shape[1]):
        raise InputError(
            f"An image of shape {tuple(shape)} has {prod(shape):,} values, but a sample has "
            f"{schema.width:,}. Give the height, the width and, for colour, 3."
        )
    return [Scale(length) for length in shape]


def is_flat(axes: Sequence[Scale]) -> bool:
    return sum(scale.length > 1 for scale in axes) < 2


def feature_grid(schema: Schema, shape: Shape | None, order: Order, side: int = MAP_SIDE) -> Grid:
    axes = feature_scales(schema, shape, order)
    if is_flat(axes):
        root = isqrt(schema.width)
        example = f"({root}, {root})" if root**2 == schema.width else "(height, width)"
        raise InputError(
            f"The samples are flat rows of {schema.width:,} features. To see them as images give "
            f'`shape={example}`, with `order="F"` if they come from MATLAB.'
        )
    grid = grid_of(axes, order, side, colour=True)
    if schema.columns is not None and (shape is None or prod(shape) != schema.width):
        feature = np.full(schema.stored.flat_shape[1], -1)
        feature[schema.columns] = np.arange(schema.width)
        grid = replace(grid, indices=feature[grid.indices])
    if not grid.wanted.size:
        raise InputError("None of the features chosen by `columns=` lies in the picture.")
    return grid


def grid_of(axes: Sequence[Scale], order: Order, side: int, colour: bool) -> Grid:
    """The last two axes, thinned to about `side`² pixels, at the middle of any others."""
    spread = [at for at, scale in enumerate(axes) if scale.length > 1]
    channels = _channels(axes, spread) if colour else []
    *cut, down, across = (at for at in spread if at not in channels)
    if axes[down].eastward and not axes[across].eastward:
        down, across = across, down
    lengths = axes[down].length, axes[across].length
    step = ceil(max(sqrt(prod(lengths)), max(lengths) / 4) / side)
    rows, columns = (np.arange(0, length, min(step, length - 1)) for length in lengths)
    if axes[down].descends == axes[down].downward:
        rows = rows[::-1]
    if axes[across].descends:
        columns = columns[::-1]
    mesh = np.ix_(rows, columns, *(np.arange(3) for _ in channels))
    place = dict(zip([down, across, *channels], mesh, strict=True))
    where = tuple(place.get(at, np.array(scale.length // 2)) for at, scale in enumerate(axes))
    section = ", ".join(_middle(axes[at]) for at in cut)
    indices = np.ravel_multi_index(where, [scale.length for scale in axes], order=order)
    y, x = axes[down], axes[across]
    return Grid(indices, y.at(rows), x.at(columns), y, x, section)


def _channels(axes: Sequence[Scale], spread: list[int]) -> list[int]:
    """Red, green and blue lie along a short last or first axis that has no coordinates."""
    ends = [spread[-1], spread[0]] if len(spread) > 2 else []
    return [at for at in ends if axes[at].length in (3, 4) and axes[at].values is None][:1]


def _middle(scale: Scale) -> str:
    position = scale.at(np.array(scale.length // 2))
    return f"{scale.title or 'slice'} {position:{'g' if position.dtype.kind == 'f' else ''}}"
