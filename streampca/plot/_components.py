"""The mean, and each component's loadings and scores, laid out on the data's own axes."""

from collections.abc import Sequence
from math import ceil, sqrt
from typing import Any, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from .._errors import InputError
from .._model import Model, as_rotated, schema_of, unwrapped
from .._source.reading import OpenOptions, Reading
from ._canvas import (
    BLANK,
    BLUE,
    GREY,
    INK,
    RED,
    AnyModel,
    canvas,
    colour_bar,
    component_name,
    feature_name,
    legend,
    open_frame,
    plain,
)
from ._grid import (
    MAP_SIDE,
    Axis,
    Grid,
    Order,
    Shape,
    axis_of_names,
    feature_axes,
    feature_grid,
    grid_of,
    is_flat,
)
from ._samples import Indices, Scores, chosen, evenly
from ._variables import in_panels, narrowed

_LINES, _MOST_VERTICES, _MOST_BARS = 3, 4000, 20


def loadings(
    model: AnyModel,
    *,
    components: Indices | None = None,
    variable: str | None = None,
    shape: Shape | None = None,
    order: Order = "C",
    ordered: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw components as lines along a spectrum, as bars for unordered features, or as a map.

    By default the first three, or the first as a map. Of many features in no order, 20 get bars:
    those that load most or, for one component, the ten at each end.

    Parameters
    ----------
    variable : str, optional
        One of several joined datasets. By default each gets a panel, and the first is returned.
    shape, order
        Fold flat rows, as in `images`.
    ordered : bool, optional
        Whether flat features lie along an axis. By default they do if they have coordinates, or
        if neighbours load alike.
    """
    whole = unwrapped(model)

    def draw(name: str | None, ax: Axes | None) -> Axes:
        return _draw_loadings(narrowed(whole, name), components, shape, order, ordered, ax)

    return in_panels(schema_of(whole), variable, ax, draw)


def _draw_loadings(
    model: Model,
    components: Indices | None,
    shape: Shape | None,
    order: Order,
    ordered: bool | None,
    ax: Axes | None,
) -> Axes:
    flat = is_flat(feature_axes(schema_of(model).final, shape, order))
    wanted = chosen(components, model.n_components, _LINES if flat else 1, "components")
    values = as_rotated(model).components[wanted] + 0 * model.mean  # NaN where a feature is missing
    names = [component_name(index, model) for index in wanted]
    if not flat:
        _require_one(wanted)
        grid = feature_grid(schema_of(model).final, shape, order)
        return _draw_map(canvas(ax), grid, values[0, grid.wanted], names[0], "Loading")
    ax = canvas(ax)
    if (along := spectrum_of(model, ordered)) is None:
        return _draw_bars(ax, model, values, names)
    return _draw_lines(ax, *along, values, names, "Feature", "Loading")


def mean(
    model: AnyModel,
    *,
    variable: str | None = None,
    shape: Shape | None = None,
    order: Order = "C",
    ax: Axes | None = None,
) -> Axes:
    """Draw the mean sample, after the model's steps, as an image, a map or a line."""
    whole = unwrapped(model)
    return in_panels(
        schema_of(whole),
        variable,
        ax,
        lambda it, ax: _draw_mean(narrowed(whole, it), shape, order, ax),
    )


def _draw_mean(model: Model, shape: Shape | None, order: Order, ax: Axes | None) -> Axes:
    schema = schema_of(model)
    units = schema.attrs_after(schema.steps).get("units")
    quantity = f"Mean ({plain(units)})" if units else "Mean"
    if is_flat(feature_axes(schema.final, shape, order)):
        axis, places = axis_of_features(model)
        draw_line(ax := canvas(ax), axis, places, model.mean, color=INK)
        ax.set(xlabel=axis.label or "Feature", ylabel=quantity)
        open_frame(ax)
        return ax
    grid = feature_grid(schema.final, shape, order)
    pixels, ax = grid.arrange(model.mean[grid.wanted]), canvas(ax)
    if grid.has_coordinates and pixels.ndim == 2:
        return _draw_mesh(ax, grid, pixels, "Mean", quantity, *colours_for(pixels))
    shades = (pixels - np.nanmin(pixels)) / (np.nanmax(pixels) - np.nanmin(pixels) or 1)
    ax.imshow(np.nan_to_num(shades, nan=1) if pixels.ndim == 3 else pixels, "gray")
    ax.set(xticks=[], yticks=[], frame_on=False, xlabel=grid.section)
    return ax


def score_map(
    source: Any,
    data: Any = None,
    /,
    *,
    components: Indices | None = None,
    ax: Axes | None = None,
    **reading: Unpack[OpenOptions],
) -> Axes:
    """Draw scores at their samples: as a map on two sample axes, or as lines along one.

    Call it as `score_map(model, data)` or `score_map(stored)`, like `scores`. By default it shows
    the first component. Beyond 640 × 640 pixels, or 4000 samples in a line, it skips evenly.
    """
    found = Scores.open(source, data, Reading.given(reading), components, 1)
    return draw_score_map(canvas(ax), found.in_time())


def draw_score_map(ax: Axes, found: Scores) -> Axes:
    axes = found.sample_axes
    names = [component_name(index, found.model) for index in found.components]
    if not is_flat(axes):
        _require_one(found.components)
        grid = grid_of(axes, "C", MAP_SIDE, colour=False)
        return _draw_map(ax, grid, found.at(grid.wanted)[:, 0], names[0], "Score")
    axis, shown = _longest(axes), evenly(len(found), _MOST_VERTICES)
    return _draw_lines(ax, axis, shown, found.at(shown).T, names, "Sample", "Score")


def axis_of_features(model: Model) -> tuple[Axis, np.ndarray]:
    """Return the axis along which flat features are stored, and each feature's index on it."""
    return _axis_of_features(model)[:2]


def spectrum_of(model: Model, ordered: bool | None) -> tuple[Axis, np.ndarray] | None:
    """Return the result of `axis_of_features`, or None if the features have no meaningful order.

    Genes and the dimensions of embeddings have none.
    """
    axis, places, is_proven = _axis_of_features(model)
    if ordered is None:
        may_be = axis.values is not None or not model.feature_names
        ordered = is_proven or (may_be and _are_smooth(model, places))
    return (axis, places) if ordered else None


def _axis_of_features(model: Model) -> tuple[Axis, np.ndarray, bool]:
    schema, every = schema_of(model).final, np.arange(model.n_features)
    axis = _longest(feature_axes(schema, None, "C"))
    if axis.values is not None or not schema.feature_names:
        return axis, every if schema.columns is None else schema.columns, axis.is_measured
    named, is_proven = axis_of_names(schema.feature_names) or (Axis(len(every)), False)
    return named, every, is_proven


def _are_smooth(model: Model, places: np.ndarray) -> bool:
    """Return whether the leading loadings of neighbouring features correlate.

    In a random order of d features, that correlation is about 0 ± 1/√d.
    """
    order = np.argsort(places)
    leading = model.components[:_LINES, order[~np.isnan(model.mean[order])]]
    leading = leading - leading.mean(axis=1, keepdims=True)
    leading *= np.sqrt(model.explained_variance[:_LINES, None])
    least = max(0.5, 3 / sqrt(leading.shape[1]))
    return bool((leading[:, 1:] * leading[:, :-1]).sum() > least * (leading**2).sum())


def draw_line(ax: Axes, axis: Axis, indices: np.ndarray, values: np.ndarray, **style: Any) -> Any:
    """Draw a line with a bounded number of vertices, and keep every peak.

    A long line is cut into short ranges, and only the least and greatest value of each is drawn.
    """
    order = np.argsort(indices)
    indices, values = indices[order], values[order]
    if len(values) > _MOST_VERTICES:
        starts = np.arange(0, len(values), ceil(2 * len(values) / _MOST_VERTICES))
        extremes = [np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)]
        indices, values = indices[starts].repeat(2), np.ravel(extremes, order="F")
    (line,) = ax.plot(axis.at(indices), values, **{"linewidth": 1.2, **style})
    if axis.at(indices).dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    ax.margins(x=0)
    return line


def _draw_lines(
    ax: Axes,
    axis: Axis,
    indices: np.ndarray,
    values: np.ndarray,
    names: list[str],
    along: str,
    quantity: str,
) -> Axes:
    _name(ax, [draw_line(ax, axis, indices, row) for row in values], names)
    ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    ax.set(xlabel=axis.label or along, ylabel=quantity)
    open_frame(ax)
    return ax


def _draw_bars(ax: Axes, model: Model, values: np.ndarray, names: list[str]) -> Axes:
    shown, title = np.arange(model.n_features), "Loading"
    if len(shown) > _MOST_BARS:
        present = np.flatnonzero(~np.isnan(model.mean))
        shown = present[_strongest(values[:, present])]
        title = f"Loading ({len(shown)} of {model.n_features:,} features)"
    rows, height = np.arange(len(shown)), 0.8 / len(values)
    bars = [
        ax.barh(rows - 0.4 + at * height, row[shown], height, align="edge")
        for at, row in enumerate(values)
    ]
    if len(values) == 1:
        for bar in bars[0]:  # positive is red and negative is blue, as on maps
            bar.set(color=RED if bar.get_width() > 0 else BLUE, alpha=0.8, linewidth=0)
    ax.set_yticks(rows, [feature_name(at, model) for at in shown.tolist()])
    ax.set(xlabel=title, ylim=(len(shown) - 0.5, -0.5))
    ax.locator_params(axis="x", nbins=6)
    ax.axvline(0, color=GREY, linewidth=0.6)
    _name(ax, [each[0] for each in bars], names)
    open_frame(ax)
    return ax


def _strongest(values: np.ndarray) -> np.ndarray:
    """Return the indices of the features that get bars.

    For one component they have the highest and the lowest loadings. For several they are the
    strongest feature of each component, then the second strongest of each, and so on.
    """
    if len(values) == 1:
        descending = np.argsort(-values[0], stable=True)
        return np.delete(descending, slice(_MOST_BARS // 2, -_MOST_BARS // 2))
    ranked = np.argsort(-abs(values), axis=1, stable=True)[:, :_MOST_BARS].T.ravel()
    shown = np.array(list(dict.fromkeys(ranked))[:_MOST_BARS])
    return shown[np.argsort(abs(values[:, shown]).argmax(axis=0), stable=True)]


def _name(ax: Axes, handles: list[Any], names: list[str]) -> None:
    if len(names) == 1:
        ax.set_title(names[0])
    else:
        legend(ax, handles, names)


def colours_for(values: np.ndarray) -> tuple[str, Normalize]:
    """Return a colour map and its scale. Values on both sides of 0 are red above and blue below."""
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    if min(-low, high) > max(-low, high) / 4:
        return "RdBu_r", CenteredNorm(halfrange=max(-low, high))
    return "viridis", Normalize(low, high)


def _draw_map(ax: Axes, grid: Grid, values: np.ndarray, name: str, quantity: str) -> Axes:
    pixels = grid.arrange(values)
    limit = np.nan_to_num(abs(pixels)).max() or 1
    if pixels.ndim == 2:
        return _draw_mesh(ax, grid, pixels, name, quantity, "RdBu_r", CenteredNorm(halfrange=limit))
    ax.set_title(", ".join(filter(None, [name, grid.section])))
    ax.imshow(np.nan_to_num(0.5 + 0.5 * pixels / limit))
    return ax


def _draw_mesh(
    ax: Axes, grid: Grid, pixels: np.ndarray, name: str, quantity: str, cmap: str, norm: Normalize
) -> Axes:
    ax.set(title=", ".join(filter(None, [name, grid.section])), facecolor=BLANK)
    mesh = ax.pcolormesh(grid.x, grid.y, pixels, cmap=cmap, norm=norm, rasterized=True)
    ax.yaxis.set_inverted(grid.y_axis.downward)
    ax.set(xlabel=grid.x_axis.label, ylabel=grid.y_axis.label)
    ax.set_box_aspect(np.clip(pixels.shape[0] / pixels.shape[1], 1 / 4, 2))
    colour_bar(ax, mesh, quantity)
    return ax


def _longest(axes: Sequence[Axis]) -> Axis:
    return max(axes, key=lambda axis: axis.length, default=Axis(1))


def _require_one(components: np.ndarray) -> None:
    if len(components) > 1:
        raise InputError(
            f"A map shows one component, and `components=` has {len(components)}. "
            "Draw each on axes of its own."
        )
