"""The samples in the plane of two components, alone or with the features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._errors import InputError
from .._model.model import Model
from ._canvas import BLUE, GREY, INK, canvas, component_name, open_frame, plain
from ._density import draw_density
from ._labels import Colouring, colouring, labels_for
from ._samples import Indices, Scores

_MOST_POINTS, _MOST_ARROWS = 20_000, 10
_NAMES: dict[str, Any] = {"size": "x-small", "color": BLUE}


def scores(
    source: Any,
    data: Any = None,
    /,
    *,
    dataset: str | None = None,
    components: Indices = (0, 1),
    labels: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Two components' scores: as points or, beyond 20,000 samples, as a density image.

    Call it as `scores(model, data)`, which projects block by block, or as `scores(stored)` with
    scores in a file, a `Source` or an array.

    Parameters
    ----------
    labels : array or str, optional
        A number or text for each sample, or the name of such a dataset or column in the data's
        file. Text and a few whole numbers are classes; other numbers get a colour bar.
    """
    found, colours = _open(source, data, dataset, components, labels)
    return draw_scores(canvas(ax), found, colours)


def biplot(
    model: Model,
    data: Any,
    *,
    dataset: str | None = None,
    components: Indices = (0, 1),
    labels: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The picture of `scores`, with arrows for the ten features that load most in its plane."""
    found, colours = _open(model, data, dataset, components, labels)
    ax = draw_scores(canvas(ax), found, colours)
    return draw_arrows(ax, model, found.components)


def _open(
    source: Any, data: Any, dataset: str | None, components: Indices, labels: Any
) -> tuple[Scores, Colouring | None]:
    found = Scores.open(source, data, dataset, components, 2)
    if len(found.components) != 2:
        raise InputError(f"`components=` must be two indices, such as (0, 1), not {components!r}.")
    return found, None if labels is None else colouring(*labels_for(found.job.matrix, labels))


def draw_scores(ax: Axes, found: Scores, colours: Colouring | None) -> Axes:
    names = colours.own_names if colours else None
    colours = colours if names is None else None
    if len(found) > _MOST_POINTS:
        draw_density(ax, found, colours)
    else:
        points = found.at(np.arange(len(found)))
        # Shuffled, so that in sorted data the last class does not bury the others.
        order = np.random.default_rng(0).permutation(len(points))
        ax.scatter(
            points[order, 0],
            points[order, 1],
            s=np.clip(700 / len(points) ** 0.6, 2, 22),
            color=colours.colours(slice(None))[order] if colours else BLUE,
            alpha=0.85 if colours or len(points) < 500 else 0.55,
            linewidths=0,
            rasterized=len(points) > 1000,
        )
        if names is not None:
            for point, name in zip(points, names, strict=True):
                ax.annotate(plain(name), point, (3, 2), textcoords="offset points", **_NAMES)
    if colours:
        colours.explain(ax)
    across, up = (component_name(index, found.model) for index in found.components)
    ax.set(xlabel=across, ylabel=up)
    ax.locator_params(axis="x", nbins=6)
    ax.ticklabel_format(scilimits=(-3, 4), useMathText=True)
    open_frame(ax)
    return ax


def draw_arrows(ax: Axes, model: Model, components: np.ndarray) -> Axes:
    """The loadings, all stretched alike to suit the scores, and read on the top axis."""
    features = np.flatnonzero(~np.isnan(model.mean))
    loadings = model.components[np.ix_(components, features)].T
    longest = np.argsort(-np.hypot(*loadings.T), stable=True)[:_MOST_ARROWS]
    reach = np.abs([ax.get_xlim(), ax.get_ylim()]).max(axis=1)
    stretch = 0.7 * reach.mean() / (np.hypot(*loadings.T).max() or 1)
    tips = stretch * loadings[longest]
    ax.update_datalim([*(1.35 * tips), (0, 0)])
    ax.autoscale()
    ax.set_aspect("equal", adjustable="datalim")  # so that angles can be read
    span = max(np.ptp(ax.get_ylim()), 0.8 * np.ptp(ax.get_xlim()))
    places = _places(tips, 0.04 * span)
    ax.update_datalim(1.1 * places)
    ax.autoscale()
    for feature, tip, place in zip(features[longest], tips, places, strict=True):
        ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "->", "color": INK, "shrinkA": 0})
        ax.annotate(
            plain(model.feature_names[feature] if model.feature_names else f"feature {feature}"),
            tip,
            place,
            arrowprops={"arrowstyle": "-", "color": GREY, "lw": 0.5, "relpos": (tip[0] < 0, 0.5)},
            color=INK,
            size="small",
            ha="left" if tip[0] >= 0 else "right",
            va="center",
            bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
        )
    top = ax.secondary_xaxis("top", functions=(lambda x: x / stretch, lambda x: x * stretch))
    top.set_xlabel("Loading")
    top.xaxis.set_major_locator(MaxNLocator(7))
    top.set_color(INK)
    return ax


def _places(tips: np.ndarray, line: float) -> np.ndarray:
    """Where each arrow's name goes: beside its tip or, with its close neighbours', in a column."""
    from scipy.optimize import isotonic_regression

    places = tips.copy()
    for side, members in ((1, tips[:, 0] >= 0), (-1, tips[:, 0] < 0)):
        if not (rising := [at for at in np.argsort(tips[:, 1]) if members[at]]):
            continue
        # Names a line apart, as near to their tips as can be, are an isotonic regression.
        steps = line * np.arange(len(rising))
        fitted = isotonic_regression(tips[rising, 1] - steps)
        places[rising, 1] = fitted.x + steps
        for column in np.split(rising, fitted.blocks[1:-1]):
            places[column, 0] = side * (abs(tips[column, 0]).max() + line)
    return places
