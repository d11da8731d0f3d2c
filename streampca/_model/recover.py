"""Recovery: from scores back to samples."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._axes import Axes, Coordinate
from .._errors import InputError
from .._numerics import maps
from .._protocols import Transform
from .._source.features import Description
from .._source.identity import Identity
from .._source.open import open_unchecked
from .._source.pick import pick_rows
from .._source.reading import Fitted, Reading
from .._source.source import Source
from .application import Application
from .coordinates import of_field, recovered_axes
from .parameters import Parameters, component_names, from_scores
from .provenance import doubts_about, provenance
from .shards import sharded
from .steps import undoing, with_undoing
from .variables import recovered_variables
from .verb import Verb, is_alone

_MAPS = ("Z", "Y", "X"), ("image", "y", "x")  # the last axes of a TIFF stack, and of images


@dataclass(frozen=True)
class Recover(Verb):
    standardized: bool = False
    step_units: bool = False
    truncated_from: int = 0
    """The count of components that the model had, if the caller truncated it for this job."""

    kind = "recovered"
    takes_samples = False

    def open(self, data: Any, reading: Reading) -> Source:
        names = component_names(self.model)  # a table may have labels beside the scores
        scores, k = (
            open_scores(data, replace(reading, fitted=Fitted(names, None, len(names)))),
            len(names),
        )
        whole = max(self.truncated_from, k)
        if scores.shape in {(k,), (whole,)} - {(1,)}:  # the scores of one sample
            scores = open_unchecked(scores, Reading(sample_axes=()))
        # More columns are known to be scores if the file or the caller says so.
        count = scores.n_features
        most = count if scores.attrs.get("streampca_kind") == "scores" else whole
        if not k <= count <= most:
            advice = (
                "truncate the model to match: with its method `truncate`, or with -k in the shell"
                if count < k
                else f'take the leading ones with `columns="0:{k}"`'
            )
            raise InputError(
                f"{scores.name} has {count} scores for each sample, but the model has "
                f"{k} components. Check `dataset=`, or {advice}."
            )
        scores = _in_order(scores)
        if count > k:
            scores = scores.with_columns(np.arange(k))
        return scores.warned(*doubts_about(scores, self.model)).checked()

    def job(self, data: Any, reading: Reading, shard: Any = None) -> Application:
        model, schema, scores = self.model, self.model._schema, self.open(data, reading)
        undoes, dtype = bool(schema.steps) and not self.standardized, self.result_type(scores.dtype)
        working = np.dtype(np.float64) if undoes else self.working_type(scores, dtype)
        axes, attrs = (
            recovered_axes(schema.final, scores.axes),
            provenance(self.kind, model, scores.matrix),
        )
        if self.standardized:
            attrs["streampca_standardized"] = 1
        scores, axes, attrs = sharded(scores, axes, attrs, shard)
        way_back = undoing(model, scores, False, self.step_units) if undoes else None
        left = schema.steps[: len(schema.steps) - len(way_back.undone)] if way_back else ()
        still_applied = None if self.standardized else left
        said = of_field(schema, None, axes, still_applied)

        def transform() -> Transform:
            own = self.maps(model, working)
            return maps.Chain((replace(way_back, maps=own),) if way_back else own, dtype)

        demand = self.demand(scores.matrix, working)
        if way_back:
            demand = with_undoing(demand, scores.matrix, scores.matrix, model.n_features)
        return Application(
            self.kind,
            scores,
            (),
            transform,
            demand,
            axes,
            dtype,
            {**attrs, **said.attrs},
            alone=shard is None and is_alone(data, scores),
            asked=self.dtype is not None,
            auxiliary=said.auxiliary,
            variables=recovered_variables(schema, axes, still_applied),
        )

    def maps(self, model: Parameters, working: np.dtype) -> tuple[Transform, ...]:
        return (from_scores(model, working, self.standardized),)


def _in_order(scores: Source) -> Source:
    """Return the scores from the first component on, if a coordinate numbers them."""
    for dim, labels in scores.features.grid.coords.items():
        if _is_component(dim) and labels.values.dtype.kind in "iu":
            first = min(int(labels.values.min()), 1)  # other programs count from 0
            wanted = Coordinate(np.arange(first, first + scores.n_features))
            grid = Axes((scores.n_features,), (), (dim,), {dim: wanted})
            like = Identity(grid, grid, None, Description(), None)
            if found := scores.match_to(like):
                return scores.arranged(like, found, scores.name, "the model")
    return scores


def _is_component(dim: str) -> bool:
    return dim.partition("_")[0] == "component"


def open_scores(scores: Any, reading: Reading) -> Source:
    """Open scores, and find the axis that holds the components.

    That is the last axis, unless another is named `component` or the scores are a stack of images.
    If a file has a dataset "scores", that one is read by default.
    """
    rows, reading = reading.rows, replace(reading, rows=None)
    try:
        named = replace(reading, dataset=reading.dataset or "scores")
        source, reading = open_unchecked(scores, named), named
    except InputError:
        source = open_unchecked(scores, reading)
    leading = tuple(range(max(source.ndim - 1, 1)))
    dims = source.axes.dims or ()
    if own := [dim for dim in dims if _is_component(dim) and dims[1:]]:
        leading = tuple(axis for axis, dim in enumerate(dims) if dim != own[-1])
    elif dims[-3:] in _MAPS:
        leading = (*leading[:-2], -2, -1)
    is_settled = (
        isinstance(scores, Source) or reading.sample_axes is not None or reading.columns is not None
    )
    if source.sample_axes != leading and not is_settled:
        source = open_unchecked(scores, replace(reading, sample_axes=leading))
    return pick_rows(source, rows).checked()
