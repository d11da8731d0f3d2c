"""Turns the samples' labels into colours, with a legend or a colour bar."""

import re
from dataclasses import dataclass
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D

from .._axes import TEXT, is_text, tally
from ._canvas import GREY, colour_bar, legend, palette, plain

_FEW_CLASSES, _MOST_CLASSES, _MOST_NAMES = 18, 60, 100
_MARKERS = "os^Dv"  # Shapes help to tell more than a few classes apart.
_MISSING = "", "NA", "<NA>", "nan", "NaN", "None", "NaT"


@dataclass(frozen=True)
class Classes:
    """Labels that are classes. The commonest get a colour, and all other samples are grey."""

    title: str
    labels: np.ndarray
    names: list[str]  # the names of the classes that have a colour
    codes: np.ndarray  # each sample's index into `names`, or −1 for grey
    rest: str  # the legend's text for grey, or "" if no sample is grey
    table: np.ndarray  # (classes + 1, 3): the colours, by code

    @property
    def own_names(self) -> np.ndarray | None:
        """Return the labels as names to write beside the points, if they are few and distinct."""
        few = is_text(self.labels) and len(self.labels) <= _MOST_NAMES
        return self.labels if few and len(set(self.labels)) == len(self.labels) else None

    @property
    def markers(self) -> list[str]:
        """Return a marker for each class, and a last one for the grey samples."""
        shapes = cycle(_MARKERS if len(self.names) > _FEW_CLASSES else "o")
        return [*(next(shapes) for _ in self.names), "o"]

    def colours(self, samples: slice) -> np.ndarray:
        return self.table[self.codes[samples]]

    def is_grey(self, samples: slice) -> np.ndarray:
        return self.codes[samples] < 0

    def draw_legend(self, ax: Axes, below: bool, with_markers: bool) -> None:
        names = [*self.names, self.rest] if self.rest else self.names
        dots = [
            Line2D([], [], marker=marker if with_markers else "o", linestyle="", color=colour)
            for marker, colour in zip(self.markers, self.table, strict=True)
        ]
        legend(ax, dots[: len(names)], names, self.title, below)


@dataclass(frozen=True)
class Quantity:
    title: str
    values: np.ndarray
    scale: ScalarMappable
    own_names = None

    def colours(self, samples: slice) -> np.ndarray:
        colours = self.scale.to_rgba(self.values[samples])[:, :3]
        return np.where(self.is_grey(samples)[:, None], to_rgb(GREY), colours)

    def is_grey(self, samples: slice) -> np.ndarray:
        return ~np.isfinite(self.values[samples])

    def draw_legend(self, ax: Axes, below: bool, with_markers: bool) -> None:
        colour_bar(ax, self.scale, self.title)


Colouring = Classes | Quantity


def colouring(values: np.ndarray, title: str, categorical: bool | None = None) -> Colouring:
    """Return the colours for some labels, as classes or as a quantity.

    `categorical` says whether numbers stand for classes. By default their values decide.
    """
    if values.dtype.kind == "O":
        values = _without_objects(values)
    if values.dtype.kind == "M":  # in years, so that dates get a colour bar
        values = 1970 + (values - np.datetime64(0, "D")) / np.timedelta64(1, "D") / 365.2425
    if values.dtype.kind not in "iuf":
        values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        return _classes(values.astype(TEXT), plain(title))
    finite = values[np.isfinite(values)]
    if not finite.size or (_are_classes(finite) if categorical is None else categorical):
        return _classes(values, plain(title))
    scale = ScalarMappable(Normalize(float(finite.min()), float(finite.max())), "viridis")
    return Quantity(plain(title), values, scale)


def _without_objects(values: np.ndarray) -> np.ndarray:
    """Convert objects to numbers if each is a number or None, and otherwise to text."""
    are_numbers = all(type(value) in (int, float, type(None)) for value in values)
    return values.astype(float if are_numbers else str)


def _are_classes(numbers: np.ndarray) -> bool:
    """Return whether numbers look like classes: they are whole, and are few or repeated.

    Classes are about equally large, or are numbered from 0 or 1 with hardly a gap. An age, or a
    count of genes, is neither.
    """
    distinct, counts = np.unique(numbers, return_counts=True)
    if (distinct % 1).any() or len(distinct) <= _FEW_CLASSES:
        return not (distinct % 1).any()
    are_even = counts.min() > 1 and counts.max() - counts.min() <= 1
    are_numbered = abs(distinct[0]) <= 1 and len(distinct) >= 0.9 * distinct[-1]
    return bool(are_even or (are_numbered and np.median(counts) > 1))


def _classes(labels: np.ndarray, title: str) -> Classes:
    distinct, places, counts = tally(labels)
    are_text = is_text(labels)
    present = np.flatnonzero(~np.isin(distinct, _MISSING) if are_text else np.isfinite(distinct))
    shown = np.sort(present[np.argsort(-counts[present], stable=True)[:_MOST_CLASSES]]).tolist()
    if are_text:
        shown.sort(key=lambda at: _naturally(distinct[at]))
    codes = np.full(len(distinct), -1, np.int8)
    codes[shown] = range(len(shown))
    names = [plain(name) if are_text else f"{name:.15g}" for name in distinct[shown]]
    others = len(present) - len(shown)
    rest = [f"{others:,} more"] * bool(others) + ["no label"] * (len(present) < len(distinct))
    table = np.vstack([palette(len(shown)), to_rgb(GREY)])
    return Classes(title, labels, names, codes[places], ", or ".join(rest), table)


def _naturally(name: str) -> list[str | int]:
    """Return a sort key that puts "s2" before "s10"."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d{1,18})", name))]
