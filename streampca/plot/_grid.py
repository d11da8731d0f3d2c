"""The data's axes as a picture shows them, and the grid of pixels that two of them make."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, isqrt, prod, sqrt
from typing import Literal

import numpy as np

from .._axes import Axes, Coordinate, is_text
from .._errors import InputError
from .._model import Schema
from .._source.times import Times, calendar_of
from ._canvas import plain

Shape = Sequence[int]
Order = Literal["C", "F"]

MAP_SIDE = 640

_EAST = re.compile(r"degrees?_?e(ast)?|lon(gitude)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(\D*?)((?:0|[1-9]\d*)(?:\.\d+)?)(\D*)")  # "007" is an id, so it fails
_NORTH = re.compile(r"degrees?_?n(orth)?|latitude", re.IGNORECASE)
_DAY_OF_1970 = 2_440_588  # 1 January 1970, as `Times.days` counts
_YEARS = {"noleap": 365, "all_leap": 366, "360_day": 360}  # days, in climate models' calendars
_FEWEST_BANDS = 16


@dataclass(frozen=True)
class Axis:
    """One axis of the data as a picture shows it: where each index lies, and what to call it."""

    length: int
    title: str = ""
    values: np.ndarray | None = None
    """Strictly monotonic numbers or dates. Without them an index is its own position."""

    eastward: bool = False
    downward: bool = True
    """True if positions grow down the page, as rows and depth do and latitude does not."""

    names: np.ndarray | None = None
    """The name of each index, such as u and v, if the axis is labelled with text."""

    used: np.ndarray | None = None
    """The ascending indices at which features were picked, if a picture is to show only those."""

    @property
    def shown(self) -> range:
        """The stretch of indices along a side of a picture, which is at least two pixels long."""
        if self.used is None or len(self.used) < 2:
            return range(self.length)
        return range(self.used[0], self.used[-1] + 1)

    @property
    def middle(self) -> int:
        """The index at which the axis is cut, if it is not a side of the picture."""
        return self.length // 2 if self.used is None else int(self.used[len(self.used) // 2])

    def at(self, indices: np.ndarray) -> np.ndarray:
        return indices if self.values is None else self.values[indices]

    def text_at(self, index: int) -> str:
        if self.names is not None:
            return plain(self.names[index])
        position = self.at(np.array(index))
        if position.dtype.kind != "M":
            return f"{position:g}"
        is_daily = self.length > 1 and np.ptp(self.at(np.arange(2))) >= np.timedelta64(1, "D")
        return str(position.astype("M8[D]" if is_daily else "M8[m]")).replace("T", " ")

    @property
    def label(self) -> str:
        return f"{self.title} (index)" if self.title and self.values is None else self.title

    @property
    def is_measured(self) -> bool:
        """Return whether the axis has positions that do more than count from 0 or 1."""
        if self.values is None or self.values.dtype.kind == "M":
            return self.values is not None
        return not (self.values[0] in (0, 1) and (np.diff(self.values) == 1).all())

    @property
    def descends(self) -> bool:
        return self.values is not None and self.values[0] > self.values[-1]


def axes_along(axes: Axes, along: tuple[int, ...]) -> list[Axis]:
    if not axes.dims:
        return [Axis(axes.shape[i]) for i in along]
    return [axis_of(axes.shape[i], axes.dims[i], axes.coords.get(axes.dims[i])) for i in along]


def axis_of_names(names: tuple[str, ...]) -> tuple[Axis, bool] | None:
    """Return the axis of a spectrum whose columns are called "900 nm", "902 nm" and so on.

    The second result says whether the names prove that the data is a spectrum, which "gene 2",
    "gene 5" and so on do not. Return None if the names do not form an axis.
    """
    parts = [match.groups() for name in names if (match := _NUMBERED.fullmatch(name))]
    words = {(before, after) for before, _, after in parts}
    if len(parts) < max(len(names), _FEWEST_BANDS) or len(words) > 1:
        return None
    values = np.array([float(number) for _, number, _ in parts])
    before, after = (word.strip(" ._") for word in words.pop())
    title = plain(f"{before} ({after})" if before and after else before or after)
    axis, steps = Axis(len(names), title, values), abs(np.diff(values))
    is_even = steps.max() < 2 * steps.min() and not before
    return (axis, axis.is_measured and bool(after or is_even)) if _is_monotonic(values) else None


def axis_of(length: int, name: str, coordinate: Coordinate | None) -> Axis:
    axis = Axis(length, plain(name))
    if coordinate is not None and is_text(coordinate.values):
        return replace(axis, names=coordinate.values)
    if coordinate is None or coordinate.values.dtype.kind not in "iuf":
        return axis
    values, attrs = coordinate.values.astype(float), coordinate.attrs
    units = str(attrs.get("units", ""))
    longitude = bool(_EAST.fullmatch(units) or _EAST.fullmatch(name))
    if longitude:
        values = np.unwrap(values, period=360)  # a region may straddle the meridian
    if not _is_monotonic(values):
        return axis
    times = None
    with suppress(InputError):  # times in units that are not understood are drawn as numbers
        times = Times.of(coordinate)
    if times is not None:
        days = times.days()
        if per_year := _YEARS.get(calendar_of(coordinate)):
            return Axis(length, f"{plain(name)} (years)", days / per_year, downward=False)
        days = days - _DAY_OF_1970
        if days.min() > -141_000 and days.max() < 2_500_000:  # NumPy's dates agree from 1583 on
            return replace(axis, values=np.rint(days * 86_400_000).astype("M8[ms]"), downward=False)
    return Axis(
        length,
        f"{plain(name)} ({plain(units.replace('degrees_', 'degrees '))})" if units else plain(name),
        values,
        eastward=longitude or attrs.get("axis") == "X" or name == "x",
        downward=attrs.get("positive") == "down",
    )


def _is_monotonic(values: np.ndarray) -> bool:
    if not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


@dataclass(frozen=True)
class Grid:
    """Which feature, or which sample, each pixel of an image or a map shows."""

    indices: np.ndarray
    """The index that each pixel shows, or −1 if it is blank. The top row comes first.

    The shape is (rows, columns) or, in colour, (rows, columns, 3).
    """

    y: np.ndarray
    """The position of each row, from the top."""

    x: np.ndarray
    y_axis: Axis
    x_axis: Axis
    section: str
    """A caption that says where any further axes were cut, such as "depth 50"."""

    @property
    def has_coordinates(self) -> bool:
        return self.x_axis.values is not None and self.y_axis.values is not None

    @cached_property
    def wanted(self) -> np.ndarray:
        """Return the distinct indices that are shown, in ascending order."""
        return np.unique(self.indices[self.indices >= 0])

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """Lay out values of shape (…, len(wanted)) as pixels. Blank pixels are NaN."""
        pixels = values[..., np.searchsorted(self.wanted, self.indices)].astype(float)
        return np.where((self.indices >= 0) & np.isfinite(pixels), pixels, np.nan)


def feature_axes(schema: Schema, shape: Shape | None, order: Order) -> list[Axis]:
    """Return the axes of a sample before `columns` applies, or the axes of `shape` if given."""
    stored = schema.stored
    if order not in ("C", "F"):
        raise InputError(f'The order of an image is "C" or "F", not {order!r}.')
    if shape is None:
        if order == "F":
            raise InputError("The order of an image applies to flat rows. Give their shape too.")
        return _upright(axes_along(stored, stored.feature_axes), schema)
    if min(shape, default=0) < 1 or prod(shape) not in (schema.width, stored.flat_shape[1]):
        raise InputError(
            f"An image of shape {tuple(shape)} has {prod(shape):,} values, but a sample has "
            f"{schema.width:,}. Give the height, the width and, for colour, 3."
        )
    return [Axis(length) for length in shape]


def _upright(axes: list[Axis], schema: Schema) -> list[Axis]:
    """Give a curvilinear grid its indices as positions, so that it is drawn with north up."""
    dims = schema.stored.feature_dims
    for each in schema.description.auxiliary.values():
        words = (str(each.coordinate.attrs.get(key)) for key in ("units", "standard_name"))
        if len(each.dims) != 2 or each.dims != dims[-2:] or not any(map(_NORTH.fullmatch, words)):
            continue
        if all(axis.values is None for axis in axes[-2:]):
            descends = bool(np.nansum(np.diff(each.coordinate.values, axis=0)) < 0)
            axes[-2:] = (
                Axis(axis.length, axis.label, np.arange(axis.length), downward=descends)
                for axis in axes[-2:]
            )
    return axes


def is_flat(axes: Sequence[Axis]) -> bool:
    return sum(axis.length > 1 for axis in axes) < 2


def feature_grid(schema: Schema, shape: Shape | None, order: Order, side: int = MAP_SIDE) -> Grid:
    axes = feature_axes(schema, shape, order)
    if is_flat(axes):
        root = isqrt(schema.width)
        example = f"({root}, {root})" if root**2 == schema.width else "(height, width)"
        raise InputError(
            f"The samples are flat rows of {schema.width:,} features. To see them as images give "
            f'`shape={example}`, with `order="F"` if they come from MATLAB.'
        )
    if schema.columns is not None and shape is None:
        axes = _cropped(axes, schema.columns)
    grid = grid_of(axes, order, side, colour=True)
    if schema.columns is not None and (shape is None or prod(shape) != schema.width):
        feature = np.full(schema.stored.flat_shape[1], -1)
        feature[schema.columns] = np.arange(schema.width)
        grid = replace(grid, indices=feature[grid.indices])
    if not grid.wanted.size:
        raise InputError("None of the features chosen by `columns=` lies in the picture.")
    return grid


def _cropped(axes: list[Axis], columns: np.ndarray) -> list[Axis]:
    """Limit each labelled axis to the stretch on which features were picked."""
    places = np.unravel_index(columns, [axis.length for axis in axes])
    return [
        axis if axis.values is None and axis.names is None else replace(axis, used=np.unique(own))
        for axis, own in zip(axes, places, strict=True)
    ]


def grid_of(axes: Sequence[Axis], order: Order, side: int, colour: bool) -> Grid:
    """Return a grid of the last two axes, thinned to about `side`² pixels.

    Any other axis is cut at its middle, unless `colour` lets it hold red, green and blue.
    """
    spread = [at for at, axis in enumerate(axes) if axis.length > 1]
    channels = _channels(axes, spread) if colour else []
    *cut, down, across = (at for at in spread if at not in channels)
    if axes[down].eastward and not axes[across].eastward:
        down, across = across, down
    sides = axes[down].shown, axes[across].shown
    lengths = [len(each) for each in sides]
    step = ceil(max(sqrt(prod(lengths)), max(lengths) / 4) / side)
    rows, columns = (np.array(each[:: min(step, len(each) - 1)]) for each in sides)
    if axes[down].descends == axes[down].downward:
        rows = rows[::-1]
    if axes[across].descends:
        columns = columns[::-1]
    mesh = np.ix_(rows, columns, *(np.arange(3) for _ in channels))
    place = dict(zip([down, across, *channels], mesh, strict=True))
    where = tuple(place.get(at, np.array(axis.middle)) for at, axis in enumerate(axes))
    section = ", ".join(_middle(axes[at]) for at in cut)
    indices = np.ravel_multi_index(where, [axis.length for axis in axes], order=order)
    y, x = axes[down], axes[across]
    return Grid(indices, y.at(rows), x.at(columns), y, x, section)


def _channels(axes: Sequence[Axis], spread: list[int]) -> list[int]:
    """Return a list with the axis of red, green and blue, or an empty list if there is none.

    That axis is the last or the first, has a length of 3 or 4, and has no labels, unless they
    are the names of those colours.
    """
    ends = [spread[-1], spread[0]] if len(spread) > 2 else []
    return [at for at in ends if axes[at].length in (3, 4) and _may_be_colours(axes[at])][:1]


def _may_be_colours(axis: Axis) -> bool:
    if axis.names is None:
        return axis.values is None
    return [name.lower() for name in axis.names[:3]] in (["r", "g", "b"], ["red", "green", "blue"])


def _middle(axis: Axis) -> str:
    return f"{axis.title or 'slice'} {axis.text_at(axis.middle)}"
