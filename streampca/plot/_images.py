"""Samples, components and recoveries as images, tiled on one pair of axes."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, sqrt
from typing import Any, Unpack

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from .._errors import InputError
from .._model import Model, Schema, schema_of, unwrapped
from .._source.reading import OpenOptions, Reading
from .._source.source import Source
from ._canvas import (
    BLANK,
    GREY,
    AnyModel,
    canvas,
    colour_bar,
    is_rotated,
    legend,
    open_frame,
    plain,
)
from ._components import axis_of_features, colours_for, draw_line
from ._grid import Grid, Order, Shape, axes_along, feature_axes, feature_grid, is_flat
from ._samples import Indices, chosen, denoised, open_data, read_samples
from ._variables import in_panels, narrowed, piece_of

_MOSAIC = 1600  # pixels a side; larger images are thinned


def images(
    data: Any,
    *,
    samples: Indices | None = None,
    variable: str | None = None,
    shape: Shape | None = None,
    order: Order = "C",
    ax: Axes | None = None,
    **reading: Unpack[OpenOptions],
) -> Axes:
    """Draw a grid of samples, by default the first 100, in grey or colour and on one scale.

    Parameters
    ----------
    variable : str, optional
        One of several joined datasets. By default each gets a panel, and the first is returned.
    shape : (height, width) or (height, width, 3), optional
        For samples that are stored as flat rows.
    order : "C" or "F"
        How those rows were flattened: row by row, or column by column as MATLAB does.
    """
    source = open_data(None, data, Reading.given(reading))
    wanted = chosen(samples, source.n_samples, 100, "samples")
    schema = Schema.of(source)

    def draw(name: str | None, ax: Axes | None) -> Axes:
        own, places = piece_of(schema, name)
        grid = feature_grid(own, shape, order, ceil(_MOSAIC / sqrt(len(wanted))))
        tiles = grid.arrange(read_samples(source, wanted, places[grid.wanted]))
        return _draw_tiles(ax, grid, _stretched(tiles, tiles), "viridis")

    return in_panels(schema, variable, ax, draw)


def eigenimages(
    model: AnyModel,
    *,
    components: Indices | None = None,
    variable: str | None = None,
    shape: Shape | None = None,
    order: Order = "C",
    ax: Axes | None = None,
) -> Axes:
    """Draw a grid of components, by default the first 36, each on its own scale centred on 0."""
    wanted = chosen(components, len(model.components), 36, "components")
    schema = schema_of(model)

    def draw(name: str | None, ax: Axes | None) -> Axes:
        own, places = piece_of(schema, name)
        grid = feature_grid(own, shape, order, ceil(_MOSAIC / sqrt(len(wanted))))
        values = model.components[np.ix_(wanted, places[grid.wanted])]
        limits = abs(values).max(axis=1, keepdims=True)
        # Adding 0 × the mean gives NaN where a feature is missing.
        shades = 0.5 + 0.5 * values / np.where(limits > 0, limits, 1)
        shades += 0 * unwrapped(model).mean[places[grid.wanted]]
        return _draw_tiles(ax, grid, grid.arrange(shades), "RdBu_r")

    return in_panels(schema, variable, ax, draw)


def recoveries(
    model: AnyModel,
    data: Any,
    *,
    k: int | Sequence[int] | None = None,
    samples: Indices | None = None,
    variable: str | None = None,
    shape: Shape | None = None,
    order: Order = "C",
    ax: Axes | None = None,
    **reading: Unpack[OpenOptions],
) -> Axes:
    """Draw a row of samples and, under it, a row of their recoveries for each count in `k`.

    By default `k` is three counts up to the model's own. Flat samples with no `shape` are drawn as
    lines, each sample above the one before.
    """
    source = open_data(model, data, Reading.given(reading))
    whole, schema = unwrapped(model), schema_of(model)
    counts = _counts(k, whole)
    names = ["original", *(f"k = {count}" for count in counts)]

    def draw(name: str | None, ax: Axes | None) -> Axes:
        own, places = piece_of(schema, name)
        if is_flat(feature_axes(own, shape, order)):
            wanted = chosen(samples, source.n_samples, 3, "samples")
            lines = denoised(whole, source, wanted, counts, places)
            return _draw_spectra(canvas(ax), narrowed(whole, name), lines, names)
        grid = feature_grid(own, shape, order, _MOSAIC // 8)
        height, width = grid.indices.shape[:2]
        wanted = chosen(samples, source.n_samples, min(ceil(8 * height / width), 8), "samples")
        tiles = grid.arrange(denoised(whole, source, wanted, counts, places[grid.wanted]))
        if grid.has_coordinates and tiles.ndim == 4:
            described = source if name is None else replace(source, attrs=own.description.attrs)
            return _draw_fields(ax, grid, tiles, names, described, wanted)
        return _draw_tiles(ax, grid, np.concatenate(_stretched(tiles, tiles[0])), "viridis", names)

    return in_panels(schema, variable, ax, draw)


def _draw_fields(
    ax: Axes | None,
    grid: Grid,
    tiles: np.ndarray,
    names: list[str],
    source: Source,
    samples: np.ndarray,
) -> Axes:
    """Draw maps with a colour bar, and with each sample's coordinate, such as a date, above it."""
    colours, norm = colours_for(tiles[0])
    shades = np.concatenate(_stretched(tiles, np.array([norm.vmin, norm.vmax])))
    ax = _draw_tiles(ax, grid, shades, colours, names)
    colour_bar(ax, ScalarMappable(norm, colours), plain(source.attrs.get("units", "")))
    along = axes_along(source.axes, source.axes.sample_axes)
    if len(along) == 1 and along[0].is_measured:
        middles = (np.arange(len(samples)) + 0.5) * ax.get_xlim()[1] / len(samples)
        ax.set_xticks(middles, [along[0].text_at(sample) for sample in samples], size="small")
        ax.tick_params(labeltop=True, labelbottom=False)
    return ax


def _counts(k: int | Sequence[int] | None, model: Model) -> list[int]:
    most = model.n_components
    if is_rotated(model):
        if k is not None and np.ravel(k).tolist() != [most]:
            raise InputError(
                f"Rotated components recover a sample only all together, so `k=` must be {most}. "
                "For fewer, draw the model as it was before its rotation."
            )
        return [most]
    if k is None:
        return sorted({ceil(most / 20), ceil(most / 4), most})
    counts = np.ravel(k)
    if counts.dtype.kind not in "iu" or not 1 <= counts.min() <= counts.max() <= most:
        raise InputError(f"`k=` must be counts from 1 to the model's {most}, not {k!r}.")
    return counts.tolist()


def _draw_spectra(ax: Axes, model: Model, rows: np.ndarray, names: list[str]) -> Axes:
    axis, places = axis_of_features(model)
    low, high = _limits(rows[0])
    colours = [GREY, *colormaps["plasma"](np.linspace(0.75, 0.05, len(rows) - 1))]
    for at, sample in enumerate(rows.swapaxes(0, 1)):
        offset = at * 0.6 * (high - low)
        lines = [
            draw_line(ax, axis, places, row + offset, color=colour, linewidth=width)
            for row, colour, width in zip(sample, colours, [2, *[0.9] * len(rows)], strict=False)
        ]
    legend(ax, lines, names)
    ax.set_xlabel(axis.label or "Feature")
    ax.set_ylabel("Value (samples offset)" if rows.shape[1] > 1 else "Value")
    open_frame(ax)
    return ax


def _limits(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (finite.min(), finite.max()) if finite.size else (0, 0)


def _stretched(tiles: np.ndarray, originals: np.ndarray) -> np.ndarray:
    low, high = _limits(originals)
    return np.clip((tiles - low) / (high - low or 1), 0, 1)


def _draw_tiles(
    ax: Axes | None, grid: Grid, tiles: np.ndarray, map_colours: str, row_names: Sequence[str] = ()
) -> Axes:
    """Draw tiles as one mosaic. Their values are shades from 0 to 1, or NaN for blank.

    A grid with coordinates is drawn in `map_colours`, and any other in grey.
    """
    count, height, width = tiles.shape[:3]
    tall = max(height, width / 8) if grid.has_coordinates else height  # a thin band is stretched
    across = count // len(row_names) if row_names else min(ceil(sqrt(count * tall / width)), count)
    down = ceil(count / across)
    below, beside = (max(round(length / 32), 1) for length in (height, width))
    gaps = [(0, down * across - count), (0, below), (0, beside), (0, 0)][: tiles.ndim]
    framed = np.pad(tiles, gaps, constant_values=-1)
    mosaic = np.vstack([np.hstack([*row]) for row in np.split(framed, down)])[:-below, :-beside]
    if mosaic.ndim == 3:
        mosaic = np.dstack([np.nan_to_num(mosaic).clip(0), (mosaic >= 0).all(axis=2)])
    colours = colormaps[map_colours if grid.has_coordinates else "gray"].with_extremes(
        under="none", bad=BLANK if grid.has_coordinates else "none"
    )
    ax = canvas(ax, (7, float(np.clip(7 * down * tall / (across * width), 2, 8))))
    ax.imshow(mosaic, colours, vmin=0, vmax=1, aspect=tall / height, interpolation_stage="rgba")
    ax.set_xticks([])
    ax.set_yticks(np.arange(len(row_names)) * (height + below) + (height - 1) / 2, row_names)
    ax.tick_params(length=0)
    ax.set(frame_on=False, xlabel=grid.section)
    return ax
