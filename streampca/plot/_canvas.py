"""What all the pictures share: their figure, colours, legends and names."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import ceil
from typing import Any, TypeAlias

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure

from .._model import Model, RotatedModel, as_rotated, schema_of, wrapped

AnyModel: TypeAlias = Model | RotatedModel
"""A model as users give it.

In this package a `Model` stands for both kinds, and `as_rotated` returns the components and
variances to show.
"""

BLUE, RED, GREY, INK = "#2b6cb0", "#c53030", "#a0a6ad", "#24292f"
BLANK = "#c9ccd1"  # for what is missing from a map, where white means 0

_LONGEST = 40
_TALLEST = 21  # names in one column of a legend


def canvas(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


@contextmanager
def plain_figure(size: tuple[float, float], *styles: Any) -> Iterator[Figure]:
    """Yield a figure to save, without the user's style or warnings of letters that fonts lack."""
    with matplotlib.style.context(["default", *styles]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        yield Figure(size, dpi=130, layout="constrained")


def open_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def plain(name: object) -> str:
    """Return a name as one short line that Matplotlib will not read as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if len(text) > _LONGEST:
        text = text[: _LONGEST // 2] + "…" + text[1 - _LONGEST // 2 :]
    return text.replace("$", r"\$")


def is_rotated(model: Model) -> bool:
    return isinstance(wrapped(model), RotatedModel)


def component_name(index: int, model: Model | None) -> str:
    if model is None:
        return f"PC{index + 1}"
    share = as_rotated(model).explained_variance_ratio[index]
    return f"{'RC' if is_rotated(model) else 'PC'}{index + 1} ({100 * share:.3g}%)"


def feature_name(index: int, model: Model) -> str:
    """Return a feature's name or, if it has none, its number in the data."""
    schema = schema_of(model).final
    if schema.feature_names:
        return plain(schema.feature_names[index])
    return f"feature {index if schema.columns is None else schema.columns[index]}"


def palette(count: int) -> np.ndarray:
    """Return (count, 3) colours for classes. None is grey, which stands for all other samples.

    The first 18 are Matplotlib's. Each later one differs as much as possible from those before it.
    """
    pairs = np.delete(matplotlib.colormaps["tab20"](np.arange(20))[:, :3], [14, 15], axis=0)
    colours = [*pairs[::2], *pairs[1::2]]
    others = np.indices((8, 8, 8)).reshape(3, -1).T / 7
    others = others[(np.ptp(others, axis=1) > 0.25) & (others @ [0.3, 0.6, 0.1] < 0.75)]
    while len(colours) < count:
        distances = np.linalg.norm(others[:, None] - np.array(colours), axis=2).min(axis=1)
        colours.append(others[distances.argmax()])
    return np.array(colours)[:count]


def legend(
    ax: Axes, handles: Sequence[Artist], names: Sequence[str], title: str = "", below: bool = False
) -> None:
    """Draw a legend beside the axes or, with `below`, under them in a taller figure."""
    style: dict[str, Any] = {"title": title, "frameon": False, "fontsize": "small"}
    style |= {"labelspacing": 0.3, "columnspacing": 0.6, "handletextpad": 0.3}
    blanks = ["-"] * len(names)  # Matplotlib may leave out a name that begins with an underscore
    figure: Any = ax.figure
    if below:
        inches = 0.36 + 0.075 * max(map(len, names))
        across = max(int(figure.get_figwidth() / inches), 1)
        figure.set_figheight(figure.get_figheight() + 0.17 * (ceil(len(names) / across) + 2))
        box = figure.legend(handles, blanks, loc="outside lower center", ncols=across, **style)
    else:
        style |= {"ncols": ceil(len(names) / _TALLEST), "bbox_to_anchor": (1, 1)}
        box = ax.legend(handles, blanks, loc="upper left", **style)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)


def colour_bar(ax: Axes, colours: ScalarMappable, title: str, **options: Any) -> Colorbar:
    """Draw a colour bar that is as tall as the axes, whatever their aspect ratio."""
    return ax.figure.colorbar(colours, ax.inset_axes((1.02, 0, 0.03, 1)), label=title, **options)
