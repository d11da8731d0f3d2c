"""Samples as points in a plane, of two components or of two features."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Unpack

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.markers import MarkerStyle
from matplotlib.ticker import MaxNLocator

from .._errors import InputError
from .._model import Model, as_rotated, schema_of, unwrapped
from .._source.reading import OpenOptions, Reading
from .._steps.undo import undoable
from ._canvas import (
    BLUE,
    GREY,
    INK,
    RED,
    AnyModel,
    canvas,
    colour_bar,
    component_name,
    feature_name,
    is_rotated,
    legend,
    open_frame,
    plain,
)
from ._given_labels import labels_for
from ._labels import Classes, Colouring, colouring
from ._samples import Indices, Scores, after_steps, denoised, evenly, open_data, require_samples

Blocks = Iterable[tuple[slice, np.ndarray]]

_MOST_POINTS, _MOST_ARROWS = 20_000, 10
_BINS = 240  # cells along each side of a density image
_MOST_ORIGINALS = 2000  # the most points that `principal_axes` draws
_DEVIATIONS = 2  # the length of a principal axis, in standard deviations
_NAMES: dict[str, Any] = {"size": "x-small", "color": BLUE}


def scores(
    source: Any,
    data: Any = None,
    /,
    *,
    components: Indices = (0, 1),
    labels: Any = None,
    categorical: bool | None = None,
    ax: Axes | None = None,
    **reading: Unpack[OpenOptions],
) -> Axes:
    """Draw two components' scores as points or, beyond 20,000 samples, as a density image.

    Call it as `scores(model, data)`, which projects block by block, or as `scores(stored)` with
    scores in a file, a `Source` or an array.

    Parameters
    ----------
    labels : array, Series, str or path, optional
        A number or text for each sample; the name of such a dataset or column in the data's file;
        or a file of them, as "FILE" or "FILE:NAME". They are matched by the samples' names where
        both have any, and otherwise by position.
    categorical : bool, optional
        Whether numbers stand for classes, or for a quantity, which gets a colour bar. By default
        whole numbers are classes if they are few, or repeat as the numbers of classes do.
    """
    found, colours = _open(source, data, Reading.given(reading), components, labels, categorical)
    return draw_scores(canvas(ax), found, colours)


def biplot(
    model: AnyModel,
    data: Any,
    *,
    components: Indices = (0, 1),
    labels: Any = None,
    categorical: bool | None = None,
    ax: Axes | None = None,
    **reading: Unpack[OpenOptions],
) -> Axes:
    """Draw the picture of `scores`, with arrows for the ten features that load most in it."""
    found, colours = _open(model, data, Reading.given(reading), components, labels, categorical)
    ax = draw_scores(canvas(ax), found, colours)
    return draw_arrows(ax, unwrapped(model), found.components)


def _open(
    source: Any,
    data: Any,
    reading: Reading,
    components: Indices,
    labels: Any,
    categorical: bool | None,
) -> tuple[Scores, Colouring | None]:
    found = Scores.open(source, data, reading, components, 2, labels)
    if len(found.components) != 2:
        raise InputError(f"`components=` must be two indices, such as (0, 1), not {components!r}.")
    return found, None if labels is None else colouring(
        *labels_for(found.source, labels), categorical
    )


def draw_scores(
    ax: Axes, found: Scores, colours: Colouring | None, legend_below: bool = False
) -> Axes:
    names = colours.own_names if colours else None
    colours = colours if names is None else None
    if is_dense := len(found) > _MOST_POINTS:
        _draw_density(ax, found, colours)
    else:
        _draw_points(ax, points := found.at(np.arange(len(found))), colours)
        for point, name in zip(points, () if names is None else names, strict=False):
            ax.annotate(plain(name), point, (3, 2), textcoords="offset points", **_NAMES)
    if colours:
        colours.draw_legend(ax, legend_below, with_markers=not is_dense)
    across, up = (component_name(index, found.model) for index in found.components)
    ax.set(xlabel=across, ylabel=up)
    ax.locator_params(axis="x", nbins=6)
    ax.ticklabel_format(scilimits=(-3, 4), useMathText=True)
    open_frame(ax)
    return ax


def _draw_points(ax: Axes, points: np.ndarray, colours: Colouring | None) -> None:
    # The points are shuffled, so that in sorted data the last class does not cover all the others.
    order = np.random.default_rng(0).permutation(len(points))
    if colours:
        order = order[np.argsort(~colours.is_grey(slice(None))[order], stable=True)]
    dots = ax.scatter(
        points[order, 0],
        points[order, 1],
        s=np.clip(900 / len(points) ** 0.6, 2, 26),
        color=colours.colours(slice(None))[order] if colours else BLUE,
        alpha=0.85 if colours or len(points) < 500 else 0.55,
        linewidths=0,
        rasterized=len(points) > 1000,
    )
    if isinstance(colours, Classes) and len(set(colours.markers)) > 1:
        styles = map(MarkerStyle, colours.markers)
        shapes = [style.get_path().transformed(style.get_transform()) for style in styles]
        dots.set_paths([shapes[code] for code in colours.codes[order]])


def draw_arrows(ax: Axes, model: Model, components: np.ndarray) -> Axes:
    """Draw arrows for the features that load most. The top axis gives their common scale."""
    features = np.flatnonzero(~np.isnan(model.mean))
    loadings = as_rotated(model).components[np.ix_(components, features)].T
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
            feature_name(feature, model),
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
    top.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    top.set_color(INK)
    return ax


def _places(tips: np.ndarray, line: float) -> np.ndarray:
    """Return a position for each arrow's name: beside its tip, or stacked if names would overlap.

    `line` is the height of a line of text, in the units of `tips`.
    """
    from scipy.optimize import isotonic_regression

    places = tips.copy()
    for side, members in ((1, tips[:, 0] >= 0), (-1, tips[:, 0] < 0)):
        if not (rising := [at for at in np.argsort(tips[:, 1]) if members[at]]):
            continue
        # Names must be a line apart. After subtracting one line for each name below, their heights
        # need only ascend. An isotonic regression finds the ascending heights nearest to the tips.
        steps = line * np.arange(len(rising))
        fitted = isotonic_regression(tips[rising, 1] - steps)
        places[rising, 1] = fitted.x + steps
        for column in np.split(rising, fitted.blocks[1:-1]):
            places[column, 0] = side * (abs(tips[column, 0]).max() + line)
    return places


def _draw_density(ax: Axes, found: Scores, colours: Colouring | None) -> None:
    """Draw the scores as an image whose cells are darker where they hold more samples.

    With labels, a cell has the colour of one of its samples.
    """
    # The extent is needed before the first sample is binned. If the scores are too many to keep,
    # they are therefore computed twice.
    kept = list(found.blocks()) if found.is_one_run else None
    low, high = _extent(kept or found.blocks())
    counted, shades = _binned(kept or found.blocks(), low, high, colours)
    counts = np.ma.masked_equal(counted, 0)
    norm = LogNorm(1, max(counted.max(), 10))
    extent = low[0], high[0], low[1], high[1]
    show = partial(ax.imshow, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    if colours:
        opacity = np.ma.filled(0.55 + 0.45 * norm(counts), 0)
        show(np.dstack([shades, opacity]).clip(0, 1))
    else:
        # The palest colours are left out, because a cell of one sample would not show in them.
        scale = ListedColormap(colormaps["YlGnBu"](np.linspace(0.3, 1, 256)))
        colour_bar(ax, show(counts, cmap=scale, norm=norm), "Samples in a cell", format="{x:,.0f}")
    ax.use_sticky_edges = False
    ax.autoscale()


def _extent(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest finite score on each of the two components."""
    low, high = np.full(2, np.inf), np.full(2, -np.inf)
    for _, block in blocks:
        for at, column in enumerate(block.T):
            finite = column[np.isfinite(column)]
            low[at], high[at] = finite.min(initial=low[at]), finite.max(initial=high[at])
    low, high = np.nan_to_num([low, high], posinf=0, neginf=0)
    pad = (low == high) * (1 + abs(low))  # for a component with no variance
    return low - pad, high + pad


def _binned(
    blocks: Blocks, low: np.ndarray, high: np.ndarray, colours: Colouring | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's count of samples, and the colour of one of them, chosen at random.

    Colours are not averaged, because the mean of two classes' colours would look like a third
    class.
    """
    counts, highest, shades = np.zeros(_BINS**2), np.zeros(_BINS**2), np.zeros((_BINS**2, 3))
    random = np.random.default_rng(0)
    for samples, block in blocks:
        finite = np.isfinite(block[:, 0]) & np.isfinite(block[:, 1])
        x, y = (
            np.minimum((column[finite] - least) / (most - least) * _BINS, _BINS - 1).astype(int)
            for column, least, most in zip(block.T, low, high, strict=True)
        )
        cells = y * _BINS + x
        np.add.at(counts, cells, 1.0)
        if colours:
            ranks = random.random(len(cells)) + ~colours.is_grey(samples)[finite]
            np.maximum.at(highest, cells, ranks)
            drawn = ranks == highest[cells]
            shades[cells[drawn]] = colours.colours(samples)[finite][drawn]
    return counts.reshape(_BINS, _BINS), shades.reshape(_BINS, _BINS, 3)


def principal_axes(
    model: AnyModel,
    data: Any,
    *,
    recovered: bool = True,
    ax: Axes | None = None,
    **reading: Unpack[OpenOptions],
) -> Axes:
    """Draw points of two features, with each component as an arrow of two standard deviations.

    With `recovered`, each point is joined to its recovery from the first component. Everything is
    in the original units, so the angles are right angles unless the fit was standardised or
    weighted. If `recover` cannot undo the model's steps, everything is as the steps leave it. Of
    more than 2000 samples, 2000 are drawn, evenly spaced.
    """
    if is_rotated(model := unwrapped(model)):
        raise InputError(
            "Rotated components are not the principal axes. Draw the model as it was before its "
            "rotation."
        )
    if model.n_features != 2:
        raise InputError(
            f"This picture is for two features, and the model has {model.n_features:,}. "
            "Fit two with `columns=`, or draw the scores."
        )
    source = open_data(model, data, Reading.given(reading))
    require_samples(source)
    steps = schema_of(model).steps
    across, up = model.feature_names or ("Feature 0", "Feature 1")
    if len(undoable(steps, with_samples=False)) < len(steps):
        model, source = after_steps(model, source)
        across, up = (f"{name}, after the steps" for name in (across, up))
    shown = evenly(source.n_samples, _MOST_ORIGINALS)
    points, *recoveries = denoised(model, source, shown, [1] if recovered else [], np.arange(2))
    ax = canvas(ax)
    size = np.clip(300 / len(points) ** 0.6, 4, 22)
    dots = [ax.scatter(points[:, 0], points[:, 1], s=size, color=BLUE, linewidths=0, zorder=2)]
    for ends in recoveries:
        links = LineCollection([*np.stack([points, ends], 1)], colors=GREY, linewidths=0.6)
        ax.add_collection(links).set_zorder(1)
        dots.append(ax.scatter(ends[:, 0], ends[:, 1], s=size, color=RED, linewidths=0, zorder=2))
        legend(ax, dots, ["original", "recovered"])
    _draw_principal_axes(ax, model)
    ax.set(xlabel=plain(across), ylabel=plain(up))
    # Features whose deviations differ tenfold probably have different units.
    if model.std.max() < 10 * model.std.min():
        ax.set_aspect("equal", adjustable="datalim")
    open_frame(ax)
    return ax


def _draw_principal_axes(ax: Axes, model: Model) -> None:
    deviations = np.ones(model.n_components) if model.whiten else np.sqrt(model.explained_variance)
    scores = np.vstack([0 * deviations, np.diag(_DEVIATIONS * deviations)])
    # Recover one row at a time. Several would come back with the axis order of the fitted data.
    centre, *tips = (model.recover(row[None]).ravel() for row in scores)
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
