"""One axis of the data as a picture shows it: where each index lies, and what to call it."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from .._axes import Axes, Coordinate
from ._canvas import plain

_EAST = re.compile(r"degrees?_?e(ast)?|lon(gitude)?", re.IGNORECASE)
_NUMBERED = re.compile(r"(\D*?)((?:0|[1-9]\d*)(?:\.\d+)?)(\D*)")  # 007 is an identifier
_SINCE = re.compile(r"(second|minute|hour|day)s? since (\d{4})-(\d+)-(\d+)(?:[ T](\d+):(\d+))?")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
_CIVIL = ("standard", "gregorian", "proleptic_gregorian")
_FEWEST_BANDS = 16


@dataclass(frozen=True)
class Scale:
    length: int
    title: str = ""
    values: np.ndarray | None = None
    """Strictly monotonic numbers or dates. Without them an index is its own position."""

    eastward: bool = False
    downward: bool = True
    """As the rows of an image run, and depth; but not latitude."""

    def at(self, indices: np.ndarray) -> np.ndarray:
        return indices if self.values is None else self.values[indices]

    @property
    def label(self) -> str:
        return f"{self.title} (index)" if self.title and self.values is None else self.title

    @property
    def descends(self) -> bool:
        return self.values is not None and self.values[0] > self.values[-1]


def scales(axes: Axes, along: tuple[int, ...]) -> list[Scale]:
    if not axes.dims:
        return [Scale(axes.shape[axis]) for axis in along]
    return [_scale(axes.shape[i], axes.dims[i], axes.coords.get(axes.dims[i])) for i in along]


def scale_in(names: tuple[str, ...]) -> Scale | None:
    """The axis of a spectrum whose columns are called "900 nm", "902 nm" and so on."""
    parts = [match.groups() for name in names if (match := _NUMBERED.fullmatch(name))]
    words = {(before, after) for before, _, after in parts}
    if len(parts) < max(len(names), _FEWEST_BANDS) or len(words) > 1:
        return None
    values = np.array([float(number) for _, number, _ in parts])
    before, after = (word.strip(" ._") for word in words.pop())
    title = plain(f"{before} ({after})" if before and after else before or after)
    return Scale(len(names), title, values) if _is_monotonic(values) else None


def _scale(length: int, name: str, coordinate: Coordinate | None) -> Scale:
    scale = Scale(length, plain(name))
    if coordinate is None or coordinate.values.dtype.kind not in "iuf":
        return scale
    values, attrs = coordinate.values.astype(float), coordinate.attrs
    units = str(attrs.get("units", ""))
    longitude = bool(_EAST.fullmatch(units) or _EAST.fullmatch(name))
    if longitude:
        values = np.unwrap(values, period=360)  # a region may straddle the meridian
    if not _is_monotonic(values):
        return scale
    if (dates := _dates(values, units, str(attrs.get("calendar", "standard")))) is not None:
        return replace(scale, values=dates, downward=False)
    return Scale(
        length,
        f"{plain(name)} ({plain(units.replace('degrees_', 'degrees '))})" if units else plain(name),
        values,
        eastward=longitude or attrs.get("axis") == "X" or name == "x",
        downward=attrs.get("positive") == "down",
    )


def _dates(values: np.ndarray, units: str, calendar: str) -> np.ndarray | None:
    """CF times as dates, where their calendar is the one that NumPy keeps."""
    if not (match := _SINCE.match(units)) or calendar not in _CIVIL:
        return None
    year, month, day, hour, minute = (int(part or 0) for part in match.groups()[1:])
    seconds = values * _SECONDS[match[1]]
    years = year + np.array([0, *seconds[[0, -1]]]) / 3.15e7
    if years.min() < 1583 or years.max() > 9000:
        return None
    try:
        origin = np.datetime64(datetime(year, month, day, hour, minute), "ms")
    except ValueError:
        return None
    return origin + (1000 * seconds).astype("m8[ms]")


def _is_monotonic(values: np.ndarray) -> bool:
    if not np.isfinite(values).all():
        return False
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())
