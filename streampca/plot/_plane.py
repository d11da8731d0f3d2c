"""Data of two features, in its own units, with what PCA does to it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from .._errors import InputError
from .._model import maps
from .._model.model import Model
from .._workspace import Workspace
from ._canvas import BLUE, GREY, RED, canvas, legend, open_frame, plain
from ._samples import Scores, evenly, read_samples

_MOST_POINTS = 2000
_DEVIATIONS = 2  # the length of an arrow


def principal_axes(
    model: Model,
    data: Any,
    *,
    dataset: str | None = None,
    recovered: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Points of two features, with each component as an arrow of two standard deviations.

    With `recovered`, each point is joined to its recovery from the first component. Everything is
    in the original units, so the angles are right angles unless the fit was standardised or
    weighted. Of more than 2000 samples, 2000 are drawn, evenly spaced.
    """
    if model.n_features != 2:
        raise InputError(
            f"This picture is for two features, and the model has {model.n_features:,}. "
            "Fit two with `columns=`, or draw the scores."
        )
    first = Scores.open(model, data, dataset, 0, 1)
    shown = evenly(len(first), _MOST_POINTS)
    points = read_samples(first.job.matrix, shown)
    ax = canvas(ax)
    size = np.clip(300 / len(points) ** 0.6, 4, 22)
    dots = [ax.scatter(points[:, 0], points[:, 1], s=size, color=BLUE, linewidths=0, zorder=2)]
    if recovered:
        ends = _in_units(model.truncate(1), first.at(shown))
        links = LineCollection([*np.stack([points, ends], 1)], colors=GREY, linewidths=0.6)
        ax.add_collection(links).set_zorder(1)
        dots.append(ax.scatter(ends[:, 0], ends[:, 1], s=size, color=RED, linewidths=0, zorder=2))
        legend(ax, dots, ["original", "recovered"])
    _draw_arrows(ax, model)
    across, up = model.feature_names or ("Feature 0", "Feature 1")
    ax.set(xlabel=plain(across), ylabel=plain(up))
    # Spreads that are far apart are in different units, and then angles mean nothing.
    if model.std.max() < 10 * model.std.min():
        ax.set_aspect("equal", adjustable="datalim")
    open_frame(ax)
    return ax


def _draw_arrows(ax: Axes, model: Model) -> None:
    deviations = np.ones(model.n_components) if model.whiten else np.sqrt(model.explained_variance)
    centre, *tips = _in_units(model, np.vstack([0 * deviations, np.diag(_DEVIATIONS * deviations)]))
    for number, tip in enumerate(tips, start=1):
        arrow = {"arrowstyle": "-|>", "color": "black", "lw": 1.6, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tip, centre, arrowprops=arrow, zorder=3)
        right, above = tip >= centre
        ax.annotate(
            f"PC{number}",
            tip,
            (3 if right else -3, 3 if above else -3),
            textcoords="offset points",
            ha="left" if right else "right",
            va="bottom" if above else "top",
            weight="bold",
        )
    ax.update_datalim(centre + 1.15 * (tips - centre))
    ax.autoscale()


def _in_units(model: Model, scores: np.ndarray) -> np.ndarray:
    return maps.from_scores(model, np.dtype(float))(0, scores, Workspace())
