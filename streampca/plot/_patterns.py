"""A component laid out on the data's own axes: its loadings on features, its scores on samples."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from .._errors import InputError
from .._model.model import Model
from ._canvas import BLANK, GREY, canvas, colour_bar, component_name, legend, open_frame, plain
from ._grid import MAP_SIDE, Grid, Order, Shape, feature_grid, feature_scales, grid_of, is_flat
from ._samples import Indices, Scores, chosen, evenly
from ._scales import Scale, scale_in, scales

_LINES, _MOST_VERTICES, _MOST_BARS = 3, 4000, 20


def loadings(
    model: Model,
    *,
    components: Indices | None = None,
    shape: Shape | None = None,
    order: Order = "C",
    ax: Axes | None = None,
) -> Axes:
    """Components as lines along a spectrum, as bars for named features, or one as a map.

    By default the first three, or the first as a map. Of many named features, the 20 that load
    most are shown. `shape` and `order` fold flat rows, as in `images`.
    """
    flat = is_flat(feature_scales(model._schema, shape, order))
    wanted = chosen(components, model.n_components, _LINES if flat else 1, "components")
    values = model.components[wanted] + 0 * model.mean  # NaN where a feature is missing
    names = [component_name(index, model) for index in wanted]
    if not flat:
        _require_one(wanted)
        grid = feature_grid(model._schema, shape, order)
        return _draw_map(canvas(ax), grid, values[0, grid.wanted], names[0], "Loading")
    ax = canvas(ax)
    if (along := spectrum_of(model)) is None:
        return _draw_bars(ax, values, names, model.feature_names)
    legend(ax, [draw_line(ax, *along, row) for row in values], names)
    return _finish_lines(ax, along[0].label or "Feature", "Loading")


def score_map(
    source: Any,
    data: Any = None,
    /,
    *,
    dataset: str | None = None,
    components: Indices | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Scores where their samples lie: one component on two sample axes, or lines along one.

    Call it as `score_map(model, data)` or `score_map(stored)`, like `scores`. By default it shows
    the first component. Beyond 640 × 640 pixels, or 4000 samples in a line, it skips evenly.
    """
    found = Scores.open(source, data, dataset, components, 1)
    return draw_score_map(canvas(ax), found)


def draw_score_map(ax: Axes, found: Scores) -> Axes:
    samples = found.job.matrix.axes
    axes = scales(samples, samples.sample_axes)
    names = [component_name(index, found.model) for index in found.components]
    if not is_flat(axes):
        _require_one(found.components)
        grid = grid_of(axes, "C", MAP_SIDE, colour=False)
        return _draw_map(ax, grid, found.at(grid.wanted)[:, 0], names[0], "Score")
    scale, shown = _longest(axes), evenly(len(found), _MOST_VERTICES)
    legend(ax, [draw_line(ax, scale, shown, row) for row in found.at(shown).T], names)
    return _finish_lines(ax, scale.label or "Sample", "Score")


def spectrum_of(model: Model) -> tuple[Scale, np.ndarray] | None:
    """The axis along which flat features lie, and their indices on it; None if they are a list."""
    stored, columns, d = model._schema.stored, model._schema.columns, model.n_features
    scale = _longest(scales(stored, stored.feature_axes))
    if scale.values is None and model.feature_names:
        named = scale_in(model.feature_names)
        return (named, np.arange(d)) if named else None
    if scale.values is None and d <= _MOST_BARS // 2:
        return None
    return scale, np.arange(d) if columns is None else columns


def draw_line(ax: Axes, scale: Scale, indices: np.ndarray, values: np.ndarray, **style: Any) -> Any:
    """A line of bounded size that keeps every peak: each run of values gives its two extremes."""
    order = np.argsort(indices)
    indices, values = indices[order], values[order]
    if len(values) > _MOST_VERTICES:
        starts = np.arange(0, len(values), ceil(2 * len(values) / _MOST_VERTICES))
        extremes = [np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]
        indices, values = indices[starts].repeat(2), np.ravel(extremes, order="F")
    (line,) = ax.plot(scale.at(indices), values, **{"linewidth": 1.2, **style})
    if scale.at(indices).dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    ax.margins(x=0)
    return line


def _finish_lines(ax: Axes, along: str, quantity: str) -> Axes:
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    ax.set(xlabel=along, ylabel=quantity)
    open_frame(ax)
    return ax


def _draw_bars(
    ax: Axes, values: np.ndarray, names: list[str], features: tuple[str, ...] | None
) -> Axes:
    shown, title = np.arange(values.shape[1]), "Loading"
    if len(shown) > _MOST_BARS:
        # Each component brings its own strongest features, in turn.
        ranked = np.argsort(-abs(values), axis=1, stable=True)[:, :_MOST_BARS].T.ravel()
        shown = np.array(list(dict.fromkeys(ranked))[:_MOST_BARS])
        shown = shown[np.argsort(np.nan_to_num(abs(values[:, shown])).argmax(axis=0), stable=True)]
        title = f"Loading (the {_MOST_BARS} strongest of {values.shape[1]:,} features)"
    rows, height = np.arange(len(shown)), 0.8 / len(values)
    bars = [
        ax.barh(rows - 0.4 + at * height, row[shown], height, align="edge")[0]
        for at, row in enumerate(values)
    ]
    ax.set_yticks(rows, [plain(features[at]) if features else f"feature {at}" for at in shown])
    ax.set(xlabel=title, ylim=(len(shown) - 0.5, -0.5))
    ax.axvline(0, color=GREY, linewidth=0.6)
    legend(ax, bars, names)
    open_frame(ax)
    return ax


def _draw_map(ax: Axes, grid: Grid, values: np.ndarray, name: str, quantity: str) -> Axes:
    pixels = grid.arrange(values)
    limit = np.nan_to_num(abs(pixels)).max() or 1
    ax.set_title(", ".join(filter(None, [name, grid.section])))
    ax.set_facecolor(BLANK)
    if pixels.ndim == 3:
        ax.imshow(np.nan_to_num(0.5 + 0.5 * pixels / limit))
        return ax
    norm = CenteredNorm(halfrange=limit)
    mesh = ax.pcolormesh(grid.x, grid.y, pixels, cmap="RdBu_r", norm=norm, rasterized=True)
    ax.yaxis.set_inverted(grid.y_scale.downward)
    ax.set(xlabel=grid.x_scale.label, ylabel=grid.y_scale.label)
    ax.set_box_aspect(np.clip(pixels.shape[0] / pixels.shape[1], 1 / 4, 2))
    colour_bar(ax, mesh, quantity)
    return ax


def _longest(axes: Sequence[Scale]) -> Scale:
    return max(axes, key=lambda scale: scale.length, default=Scale(1))


def _require_one(components: np.ndarray) -> None:
    if len(components) > 1:
        raise InputError(
            f"A map shows one component, and `components=` has {len(components)}. "
            "Draw each on axes of its own."
        )
