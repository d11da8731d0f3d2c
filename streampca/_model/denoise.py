"""Denoising: from samples to their scores and back, in one pass."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._numerics import maps
from .._protocols import Transform
from .._source.reading import Reading
from .._step import Step, stepped
from .._steps import kept_by
from .application import Application
from .coordinates import of_field, recovered_axes
from .mean_filling import mean_warnings
from .parameters import Parameters, from_scores, to_scores
from .provenance import provenance
from .shards import sharded
from .steps import before_scores, undoing, with_undoing
from .variables import recovered_variables
from .verb import Verb, is_alone


@dataclass(frozen=True)
class Denoise(Verb):
    standardized: bool = False
    step_units: bool = False

    kind = "denoised"

    def job(self, data: Any, reading: Reading, shard: Any = None) -> Application:
        model, schema = self.model, self.model._schema
        given = schema.read(data, reading)
        source, found = schema.aligned(given)
        order = None if schema.variables else found.order  # variables come in the model's order
        keeps_grid = schema.final.columns is None and schema.final.stored is schema.stored
        if order is not None and (keeps_grid or not schema.steps):
            axes = given.axes  # each value goes back to the place that it has in the data
        else:
            axes, order = (
                source.axes if keeps_grid else recovered_axes(schema.final, source.axes),
                None,
            )
        undoes, dtype = bool(schema.steps) and not self.standardized, self.result_type(source.dtype)
        working = np.dtype(np.float64) if undoes else self.working_type(source, dtype)
        attrs = provenance(self.kind, model, source.matrix)
        if self.standardized:
            attrs["streampca_standardized"] = 1
        source, axes, attrs = sharded(source, axes, attrs, shard)
        way_back, steps = None, tuple[Step, ...]()
        if undoes:  # the map then applies the steps itself, to record what undoing them needs
            way_back = undoing(model, source, with_samples=True, step_units=self.step_units)
        else:
            model, steps = before_scores(model, source, narrow=working == np.float32)
        left = schema.steps[: len(schema.steps) - len(way_back.undone)] if way_back else ()
        swapped = None if left or self.standardized else found.swapped
        if swapped is not None and (kept := kept_by(schema.steps)) is not None:
            swapped = swapped[kept]
        still_applied = None if self.standardized else left
        said = of_field(schema, source, axes, still_applied)

        def transform() -> Transform:
            own = self.maps(model, working)
            own = (replace(way_back, maps=own),) if way_back else own
            if swapped is not None and schema.alleles:  # the result counts the data's own alleles
                own = (*own, maps.Reflect(swapped, schema.alleles.ploidy))
            return maps.Chain(own if order is None else (*own, maps.Take(np.argsort(order))), dtype)

        inner = stepped(source.matrix, way_back.steps if way_back else steps)
        demand = self.demand(inner, working, reorders=order is not None)
        if way_back:
            demand = with_undoing(demand, source.matrix, inner, model.n_features)
        return Application(
            self.kind,
            source,
            steps,
            transform,
            demand,
            axes,
            dtype,
            {**attrs, **said.attrs},
            alone=shard is None and is_alone(data, source),
            asked=self.dtype is not None,
            auxiliary=said.auxiliary,
            variables=recovered_variables(schema, axes, still_applied),
            look=partial(mean_warnings, model, source),
            keeps_times=bool(axes.dims) and any(step.keeps_times for step in schema.steps),
        )

    def maps(self, model: Parameters, working: np.dtype) -> tuple[Transform, ...]:
        return to_scores(model, working), from_scores(model, working, self.standardized)
