"""What all the pictures share: their axes, their colours and their words."""

from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar

from .._model.model import Model

BLUE, RED, GREY, INK = "#2b6cb0", "#c53030", "#a0a6ad", "#24292f"
BLANK = "#c9ccd1"  # for what is missing from a map, where white means 0

_LONGEST = 40


def canvas(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def open_frame(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def plain(name: object) -> str:
    """A name from a file as one short line, which Matplotlib will not read as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    if len(text) > _LONGEST:
        text = text[: _LONGEST // 2] + "…" + text[1 - _LONGEST // 2 :]
    return text.replace("$", r"\$")


def component_name(index: int, model: Model | None) -> str:
    if model is None:
        return f"PC{index + 1}"
    return f"PC{index + 1} ({100 * model.explained_variance_ratio[index]:.3g}%)"


def palette(count: int) -> np.ndarray:
    """(count, 3) colours for up to 18 classes. None is grey, which stands for the rest."""
    pairs = np.delete(matplotlib.colormaps["tab20"](np.arange(20))[:, :3], [14, 15], axis=0)
    return np.concatenate([pairs[::2], pairs[1::2]])[:count]


def legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], title: str = "") -> None:
    """Beside the axes, where it hides nothing."""
    box = ax.legend(
        handles,
        ["-"] * len(names),  # Matplotlib may leave out a name that begins with an underscore
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        labelspacing=0.3,
    )
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)


def colour_bar(ax: Axes, colours: ScalarMappable, title: str, **options: Any) -> Colorbar:
    """As tall as the axes are drawn, whatever their aspect."""
    return ax.figure.colorbar(colours, ax.inset_axes((1.02, 0, 0.03, 1)), label=title, **options)
