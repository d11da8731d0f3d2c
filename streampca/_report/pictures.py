"""Which pictures suit a model and its data."""

import io
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import isqrt

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import plot
from .._model.model import Model
from ..plot._clouds import draw_arrows, draw_scores
from ..plot._grid import Order, Shape, feature_grid, feature_scales, is_flat
from ..plot._patterns import draw_score_map, spectrum_of
from ..plot._samples import evenly
from ..plot._scales import scales
from .survey import Survey

_MAPS = 4
_HALF, _SQUARE, _WIDE, _BAND = (5.6, 4.2), (5.6, 5.4), (11.4, 4.2), (11.4, 3.3)
# The browser sets the text, so a name in any script shows. The salt keeps the page reproducible.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "streampca"}


@dataclass(frozen=True)
class Picture:
    caption: str
    draw: Callable[..., Axes]  # given `ax`
    size: tuple[float, float] = _HALF

    @property
    def is_wide(self) -> bool:
        return self.size[0] > _HALF[0]

    def svg(self) -> bytes:
        with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure, file = Figure(self.size, dpi=130, layout="constrained"), io.BytesIO()
            self.draw(ax=figure.add_subplot())
            figure.savefig(file, format="svg", metadata={"Date": None})
        return file.getvalue()


def scree(model: Model) -> Picture:
    caption = "Each component's share of the variance, and the running sum."
    return Picture(caption, partial(plot.scree, model))


def of_components(model: Model, shape: Shape | None, order: Order) -> Iterator[Picture]:
    k, d = model.n_components, model.n_features
    if is_flat(feature_scales(model._schema, shape, order)):
        along = spectrum_of(model)
        caption = "The loadings of the leading components."
        if along and along[0].values is None and d >= 256 and isqrt(d) ** 2 == d:
            caption += f" If the samples are images, give --image-shape {isqrt(d)},{isqrt(d)}."
        yield Picture(caption, partial(plot.loadings, model), _WIDE if along else (11.4, 5))
        return
    grid = feature_grid(model._schema, shape, order)
    if grid.has_coordinates:
        size = _BAND if len(grid.x) > 3 * len(grid.y) else _HALF
        blanks = " Grey cells have no data." * bool(np.isnan(model.mean).any())
        for index in range(min(k, _MAPS)):
            caption = f"The loadings of component {index + 1}.{blanks}"
            yield Picture(caption, partial(plot.loadings, model, components=index), size)
        return
    draw = partial(plot.eigenimages, model, shape=shape, order=order)
    yield Picture("The leading components, row by row, each on its own scale.", draw, _SQUARE)
    draw = partial(plot.loadings, model, shape=shape, order=order)
    yield Picture("The loadings of the first component.", draw, _SQUARE)


def of_scores(survey: Survey, shape: Shape | None, order: Order) -> Iterator[Picture]:
    model, leading = survey.model, survey.components
    listed = is_flat(feature_scales(model._schema, shape, order)) and not spectrum_of(model)
    some = "" if survey.is_whole else f" Of {survey.count:,} samples, in runs spread evenly."

    def cloud(pair: tuple[int, int], ax: Axes) -> Axes:
        found = survey.scores(pair)
        draw_scores(ax, found, survey.colours)
        return draw_arrows(ax, model, found.components) if listed else ax

    def laid_out(components: range, ax: Axes) -> Axes:
        return draw_score_map(ax, survey.scores(components))

    for pair in zip(leading[::2], leading[1::2], strict=False):
        caption = f"Scores on components {pair[0] + 1} and {pair[1] + 1}"
        caption += ", with the features that load most." if listed else "."
        yield Picture(caption + some, partial(cloud, pair), _SQUARE if listed else _HALF)
    axes = scales(survey.held.axes, survey.held.axes.sample_axes)
    if not is_flat(axes):
        for index in leading:
            caption = f"The scores of component {index + 1}, where their samples lie."
            yield Picture(caption, partial(laid_out, leading[index : index + 1]))
    elif len(leading) == 1 or any(scale.values is not None for scale in axes):
        yield Picture(f"Scores along the samples.{some}", partial(laid_out, leading[:3]), _WIDE)


def of_recoveries(survey: Survey, shape: Shape | None, order: Order) -> Iterator[Picture]:
    model, data = survey.model, survey.data
    draw = partial(plot.recoveries, model, data, shape=shape, order=order)
    caption = "Samples, and their recoveries from the first k components."
    if not is_flat(feature_scales(model._schema, shape, order)):
        height, width = feature_grid(model._schema, shape, order).indices.shape[:2]
        samples = evenly(data.n_samples, min(max(9 * height // width, 2), 9))
        yield Picture(caption, partial(draw, samples=samples), (11.4, 4.8))
    elif model.n_features == 2:
        caption = "The principal axes, and each sample joined to its recovery from the first."
        yield Picture(caption, partial(plot.principal_axes, model, data), (11.4, 5))
    elif spectrum_of(model):
        yield Picture(caption, partial(draw, samples=evenly(data.n_samples, 3)), _WIDE)
