"""From a label for each sample to a colour for each sample, and the key that explains them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D

from .._errors import InputError
from .._protocols import SAMPLES, Matrix
from .._storage.opening import read_labels
from ._canvas import GREY, colour_bar, legend, palette, plain

_MOST_CLASSES, _MOST_NAMES = 18, 100


def labels_for(matrix: Matrix, labels: Any) -> tuple[np.ndarray, str]:
    """One value for each sample, and a title, from the values themselves or a dataset's name."""
    if isinstance(labels, str):
        return read_labels(matrix, labels), labels
    values = np.ravel(labels)
    if len(values) != matrix.shape[SAMPLES]:
        raise InputError(
            f"`labels=` has {len(values):,} values, but {matrix.name} has "
            f"{matrix.shape[SAMPLES]:,} samples. Give one for each."
        )
    return values, ""


@dataclass(frozen=True)
class Classes:
    """Text, or a few whole numbers. The commonest classes get a colour, and the rest are grey."""

    title: str
    names: np.ndarray
    codes: np.ndarray  # into `names`, for each sample
    shown: np.ndarray  # the codes that have a colour

    @property
    def own_names(self) -> np.ndarray | None:
        """Where each of a few samples has its own text, which is better written than coloured."""
        unique = self.names.dtype.kind == "U" and len(self.names) == len(self.codes) <= _MOST_NAMES
        return self.names[self.codes] if unique else None

    def colours(self, samples: slice) -> np.ndarray:
        codes = self.codes[samples]
        places = np.searchsorted(self.shown, codes)
        table = np.vstack([palette(len(self.shown)), to_rgb(GREY)])
        return table[np.where(np.isin(codes, self.shown), places, -1)]

    def explain(self, ax: Axes) -> None:
        whole = self.names.dtype.kind == "f"
        names = [f"{name:.0f}" if whole else plain(name) for name in self.names[self.shown]]
        colours = [*palette(len(names))]
        if others := len(self.names) - len(names):
            names, colours = [*names, f"{others:,} more"], [*colours, GREY]
        dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
        legend(ax, dots, names, self.title)


@dataclass(frozen=True)
class Quantity:
    title: str
    values: np.ndarray
    scale: ScalarMappable
    own_names = None

    def colours(self, samples: slice) -> np.ndarray:
        values = self.values[samples]
        return np.where(
            np.isfinite(values)[:, None], self.scale.to_rgba(values)[:, :3], to_rgb(GREY)
        )

    def explain(self, ax: Axes) -> None:
        colour_bar(ax, self.scale, self.title)


Colouring = Classes | Quantity


def colouring(values: np.ndarray, title: str) -> Colouring:
    if values.dtype.kind == "M":  # in years, so that dates get a colour bar
        values = 1970 + (values - np.datetime64(0, "D")) / np.timedelta64(1, "D") / 365.2425
    if values.dtype.kind not in "iuf":
        values = np.char.decode(values, "utf-8", "replace") if values.dtype.kind == "S" else values
        return _classes(values.astype(str, copy=False), plain(title))
    distinct = np.unique(values)
    finite = distinct[np.isfinite(distinct)]
    if len(finite) <= _MOST_CLASSES and (finite % 1 == 0).all():
        return _classes(values, plain(title))
    scale = ScalarMappable(Normalize(float(finite[0]), float(finite[-1])), "viridis")
    return Quantity(plain(title), values, scale)


def _classes(values: np.ndarray, title: str) -> Classes:
    names, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return Classes(title, names, codes, np.sort(np.argsort(-counts, stable=True)[:_MOST_CLASSES]))
