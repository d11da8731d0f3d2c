"""Projection: from samples to their scores."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._errors import InputError
from .._numerics import maps
from .._protocols import Transform
from .._source.reading import Reading
from .._step import stepped
from .application import Application
from .coordinates import with_components
from .mean_filling import mean_warnings
from .parameters import Parameters, component_names, to_scores
from .provenance import provenance
from .shards import sharded
from .steps import before_scores
from .verb import Verb, is_alone


@dataclass(frozen=True)
class Project(Verb):
    normalize: bool = False

    kind = "scores"
    gives_samples = False

    def job(self, data: Any, reading: Reading, shard: Any = None) -> Application:
        source, names = self.open(data, reading), component_names(self.model)
        axes = with_components(source.axes.with_features(len(names), "component", names))
        dtype = self.result_type(source.dtype)
        working = self.working_type(source, dtype)  # before sharding, so that all shards agree
        attrs = provenance(self.kind, self.model, source.matrix)
        if self.normalize:
            attrs["streampca_normalized"] = 1
        source, axes, attrs = sharded(source, axes, attrs, shard)
        model, steps = before_scores(self.model, source, narrow=working == np.float32)
        return Application(
            self.kind,
            source,
            steps,
            lambda: maps.Chain(self.maps(model, working), dtype),
            self.demand(stepped(source.matrix, steps), working),
            axes,
            dtype,
            attrs,
            alone=shard is None and is_alone(data, source),
            asked=self.dtype is not None,
            look=partial(mean_warnings, model, source),
            keeps_times=any(step.keeps_times for step in model._schema.steps),
        )

    def maps(self, model: Parameters, working: np.dtype) -> tuple[Transform, ...]:
        scores = to_scores(model, working)
        return (scores, maps.Normalize()) if self.normalize else (scores,)

    def result_type(self, stored: np.dtype) -> np.dtype:
        if (dtype := super().result_type(stored)).kind != "f" and self.normalize:
            raise InputError(
                f"`normalize=True` gives scores between −1 and 1, which {dtype} cannot hold. "
                "Give `dtype=` a floating-point type."
            )
        return dtype
