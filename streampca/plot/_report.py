"""Chooses the pictures that suit a model and its data, and computes the scores that they show.

`memory` bounds only the read of the data. Matplotlib, the model and the labels come on top of it.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import isqrt
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.transforms import Bbox

from .._errors import InputError
from .._model import Model, schema_of
from .._protocols import Matrix
from .._source.reading import Reading
from .._source.source import Source
from ._canvas import is_rotated, plain_figure
from ._components import draw_score_map, loadings, mean, spectrum_of
from ._given_labels import labels_for, own_names
from ._grid import Axis, Grid, Order, Shape, feature_axes, feature_grid, is_flat
from ._images import eigenimages, recoveries
from ._labels import Colouring, colouring
from ._points import draw_arrows, draw_scores, principal_axes
from ._samples import Indices, Scores, evenly
from ._variables import names_to_draw, narrowed
from ._variance import inseparable, scree

_LEADING = 4  # components whose loadings and scores are shown
_MOST_PANELS = 12  # components that get a panel each in the picture that `export` draws
_FEW_FEATURES = 20  # So few features share one picture of bars, and get arrows among the scores.
_FEW_SAMPLES = 60  # So few samples have their names written beside them.
_JUDGED = 10  # The scree's caption says which of so many components are too close to tell apart.
_MOST_SAMPLES, _MOST_VALUES = 2**20, 2**32  # the most that are projected
# Large data is sampled in this many ranges. Single samples would touch every chunk of the file.
_RUNS = 256
_HALF, _LOW, _SQUARE = (5.6, 4.2), (5.6, 3.2), (5.6, 5.4)  # inches
_WIDE, _BAND = (11.4, 4.2), (11.4, 3.3)
# Text stays text, which the browser draws in any script. A fixed salt fixes the SVG's random ids.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "streampca"}


@dataclass(frozen=True)
class SampledScores:
    """The leading scores of a bounded number of samples, projected once for all the pictures."""

    model: Model
    data: Source
    values: np.ndarray
    sample_axes: list[Axis]
    """The data's sample axes if every sample was projected, and otherwise one plain axis."""

    colours: Colouring | None

    @staticmethod
    def of(
        model: Model, data: Source, labels: str | None, categorical: bool | None, **resources: Any
    ) -> "SampledScores":
        found = Scores.open(model, data, Reading(), None, _LEADING)
        if labels is not None and len(found.components) < 2:
            raise InputError("`labels=` colours the plane of two components. The model has 1.")
        rows = _sampled(found.source.matrix)
        given = _own_labels(found.source) if labels is None else labels_for(found.source, labels)
        colours = colouring(given[0][rows], given[1], categorical) if given else None
        values = found.at(rows, **resources)
        axes = found.in_time().sample_axes if len(rows) == len(found) else [Axis(len(rows))]
        return SampledScores(model, data, values, axes, colours)

    @property
    def note(self) -> str:
        count = len(self.values)
        return f" Of {count:,} samples, in runs spread evenly." * (count < self.data.n_samples)

    def scores(self, components: Indices) -> Scores:
        stored = Scores.open(self.values, None, Reading(), components, 0)
        return replace(stored, model=self.model, sample_axes=self.sample_axes)


def _own_labels(source: Source) -> tuple[np.ndarray, str] | None:
    """Return default labels and their title: the subfolders of images, or a few samples' names."""
    if source.features.part.is_images:
        with suppress(InputError):  # images may be joined to data that has no folders
            if len(set(folders := source.samples.column("folder"))) > 1:
                return folders, "folder"
    names = own_names(source) if source.n_samples <= _FEW_SAMPLES else None
    return None if names is None else (names, "")


def _sampled(matrix: Matrix) -> np.ndarray:
    """Return the indices of the samples to project.

    If there are too many samples, ranges of them are taken, spread evenly from first to last.
    """
    n, d = matrix.shape
    values = n * d if matrix.nonzeros is None else matrix.nonzeros
    most = min(_MOST_SAMPLES, n * _MOST_VALUES // max(values, 1))
    if n <= most:
        return np.arange(n)
    run = max(most // _RUNS, 1)
    return np.ravel(evenly(n - run + 1, _RUNS)[:, None] + np.arange(run))


@dataclass(frozen=True)
class Picture:
    caption: str
    draw: Callable[..., Axes]  # is called with the keyword `ax`
    size: tuple[float, float] = _HALF

    @property
    def is_wide(self) -> bool:
        return self.size[0] > _HALF[0]

    def svg(self) -> bytes:
        file = io.BytesIO()
        with plain_figure(self.size, _SVG) as figure:
            self.draw(ax=figure.add_subplot())
            # A map or a grid of images may not fill the height. The width sets the size of text.
            ConstrainedLayoutEngine().execute(figure)
            drawn = figure.get_tightbbox().padded(0.06)
            box = Bbox.from_extents(0, drawn.y0, self.size[0], drawn.y1)
            figure.set_layout_engine("none")
            figure.savefig(file, format="svg", bbox_inches=box, metadata={"Date": None})
        return file.getvalue()


@dataclass(frozen=True)
class FeaturePictures:
    """The pictures of a model's features or, if it joined several datasets, of one of those."""

    model: Model
    variable: str | None
    shape: Shape | None
    order: Order
    ordered: bool | None

    @cached_property
    def _part(self) -> Model:
        return narrowed(self.model, self.variable)

    @cached_property
    def grid(self) -> Grid | None:
        """Return the grid of the features, or None unless they make an image or a map."""
        folding = schema_of(self._part).final, self.shape, self.order
        return None if is_flat(feature_axes(*folding)) else feature_grid(*folding)

    @cached_property
    def _spectrum(self) -> Axis | None:
        along = None if self.grid else spectrum_of(self._part, self.ordered)
        return along[0] if along else None

    @property
    def _is_image(self) -> bool:
        return bool(self.grid and not self.grid.has_coordinates)

    @property
    def is_small_table(self) -> bool:
        return not (self.grid or self._spectrum) and self._part.n_features <= _FEW_FEATURES

    @property
    def shows_pairs(self) -> bool:
        """Return whether each component gets a picture of its own, with its scores next to it."""
        return not (self._is_image or self.is_small_table)

    @property
    def size(self) -> tuple[float, float]:
        """Return the size in inches of a picture of all the features."""
        if self.grid:
            is_band = len(self.grid.x) > 3 * len(self.grid.y)
            return _BAND if is_band else _SQUARE if self._is_image else _HALF
        return _LOW if self._spectrum else _HALF

    @property
    def _folding(self) -> dict[str, Any]:
        return {"variable": self.variable, "shape": self.shape, "order": self.order}

    def loadings(self, index: int | None) -> Picture:
        """Return the picture of one component's loadings or, for None, of the leading ones'."""
        draw = partial(
            loadings, self.model, components=index, ordered=self.ordered, **self._folding
        )
        if index is None:
            size = _HALF[0], 1.6 + 0.3 * self._part.n_features
            return Picture("The loadings of the leading components.", draw, size)
        return Picture(self._caption(index), draw, self.size)

    def overview(self) -> Iterator[Picture]:
        """Yield the pictures of the features that are not about a single component."""
        if self.grid or self._spectrum:
            yield from self._mean()
        if self._is_image:
            caption = "The leading components, row by row, each on its own scale."
            yield Picture(caption, partial(eigenimages, self.model, **self._folding), self.size)
        elif self.is_small_table:
            yield self.loadings(None)

    def panels(self) -> list[Picture]:
        """Return the pictures that show the leading components, and nothing else."""
        if not self.shows_pairs:
            *_, components = self.overview()
            return [components]
        return list(map(self.loadings, range(min(self.model.n_components, _MOST_PANELS))))

    def _caption(self, index: int) -> str:
        d, side = self._part.n_features, isqrt(self._part.n_features)
        if not (self.grid or self._spectrum):
            return (
                f"The features with the highest and the lowest loadings on component {index + 1}."
            )
        caption = f"The loadings of component {index + 1}."
        if self.grid and not index and np.isnan(self._part.mean).any():
            caption += " Grey cells have no data."
        if self._spectrum and self._spectrum.values is None and not index and side**2 == d >= 256:
            caption += f" If the samples are images, give --image-shape {side},{side}."
        return caption

    def _mean(self) -> Iterator[Picture]:
        """Yield the picture of the mean, unless the steps have made the mean nearly 0."""
        model, part = self.model, self._part
        if model.steps and np.nanmax(abs(part.mean)) < 0.05 * np.nanmax(part.std):
            return
        caption = f"The mean {'image' if self._is_image else 'sample'}"
        caption += ", after the steps." if model.steps else "."
        yield Picture(caption, partial(mean, model, **self._folding), self.size)

    def recoveries(self, data: Source) -> Iterator[Picture]:
        model = self.model
        draw = partial(recoveries, model, data, **self._folding)
        caption = "Samples, and their recoveries from the first k components."
        if self.grid:
            height, width = self.grid.indices.shape[:2]
            samples = evenly(data.n_samples, min(max(9 * height // width, 2), 9))
            yield Picture(caption, partial(draw, samples=samples), (11.4, 4.8))
        elif model.n_features == 2 and not is_rotated(model):
            caption = "The principal axes, and each sample joined to its recovery from the first."
            yield Picture(caption, partial(principal_axes, model, data), (11.4, 5))
        elif self._spectrum:
            yield Picture(caption, partial(draw, samples=evenly(data.n_samples, 3)), _WIDE)


@dataclass(frozen=True)
class Report:
    """The pictures of a report. Each public method yields those of one section."""

    model: Model
    shape: Shape | None
    order: Order
    ordered: bool | None
    sampled: SampledScores | None = None

    @cached_property
    def variables(self) -> list[FeaturePictures]:
        names = names_to_draw(schema_of(self.model), None)
        return [
            FeaturePictures(self.model, it, self.shape, self.order, self.ordered) for it in names
        ]

    @property
    def _leading(self) -> range:
        return range(min(len(self.model.components), _LEADING))

    def variance(self) -> Iterator[Picture]:
        caption = "Each component's share of the variance, and the running sum."
        if not is_rotated(self.model):
            caption += " The sampling errors follow North's rule, for independent samples."
            runs = [
                f"{run[0] + 1} {'and' if len(run) == 2 else 'to'} {run[-1] + 1}"
                for run in inseparable(self.model, _JUDGED)
            ]
            caption += f" They do not tell apart components {', nor '.join(runs)}." * bool(runs)
        yield Picture(caption, partial(scree, self.model))

    def components(self) -> Iterator[Picture]:
        paired = [each for each in self.variables if each.shows_pairs]
        placed = list(self._placed_scores()) if paired else []
        for index in self._leading:
            yield from (each.loadings(index) for each in paired)
            yield from placed[index : index + 1]
        for each in self.variables:
            yield from each.overview()

    def scores(self) -> Iterator[Picture]:
        if not (sampled := self.sampled):
            return
        first = self.variables[0]
        has_arrows = first.is_small_table and first.variable is None

        def in_plane(pair: tuple[int, int], ax: Axes) -> Axes:
            found = sampled.scores(pair)
            draw_scores(ax, found, sampled.colours, legend_below=True)
            return draw_arrows(ax, self.model, found.components) if has_arrows else ax

        for pair in zip(self._leading[::2], self._leading[1::2], strict=False):
            caption = f"Scores on components {pair[0] + 1} and {pair[1] + 1}"
            caption += ", with the features that load most." if has_arrows else "."
            size = _SQUARE if has_arrows else _HALF
            yield Picture(caption + sampled.note, partial(in_plane, pair), size)
        if not any(each.shows_pairs for each in self.variables):
            yield from self._placed_scores()

    def _placed_scores(self) -> Iterator[Picture]:
        """Yield each component's scores as a map, or as a line if the samples lie on an axis."""
        if not (sampled := self.sampled):
            return
        axes = sampled.sample_axes
        if is_flat(axes) and len(self._leading) > 1 and not any(a.is_measured for a in axes):
            return

        def draw(index: int, ax: Axes) -> Axes:
            return draw_score_map(ax, sampled.scores(index))

        first = self.variables[0]
        line = (_BAND[0], 2) if first.shows_pairs and first.size == _BAND else _LOW
        size, place = (
            (line, "along the samples") if is_flat(axes) else (_HALF, "where their samples lie")
        )
        for index in self._leading:
            caption = f"The scores of component {index + 1}, {place}.{sampled.note}"
            yield Picture(caption, partial(draw, index), size)

    def recoveries(self) -> Iterator[Picture]:
        for each in self.variables:
            yield from each.recoveries(self.sampled.data) if self.sampled else ()
