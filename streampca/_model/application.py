"""One pass that maps each block of a source into a staged output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from .._axes import Auxiliary, Axes
from .._engine.engine import Engine, Preview
from .._engine.resources import Resources
from .._errors import InputError, Said, heed
from .._numerics import maps
from .._numerics.missing import locating
from .._output import (
    Extras,
    Layout,
    Places,
    Target,
    check_targets,
    staged_together,
    written,
)
from .._protocols import Demand, Transform
from .._source.features import DESCRIBING
from .._source.join_features import side_by_side
from .._source.source import Source
from .._step import Step, stepped
from .._text import shape_text, size_text
from . import lazy
from .coordinates import coordinates_for, with_times
from .variables import Recovered, Splitting, refuse_replacing_data, targets_for

# The bytes of a result in memory that count as the interpreter's, not the budget's.
_UNCOUNTED = 2**25

_TITLES = {
    "scores": "Projecting",
    "recovered": "Recovering",
    "denoised": "Denoising",
    "outliers": "Finding outliers",
}
NAN_REMEDY = (
    'Fit or apply the model with `missing="mean"`, `missing="em"` or `missing="drop"` to let such '
    "samples through."
)


@dataclass(frozen=True)
class Application:
    """The application of a model to one source, ready to preview or to run."""

    kind: str
    source: Source
    steps: tuple[Step, ...]
    transform: Callable[[], Transform]  # builds the map, once it is known to fit in memory
    demand: Demand
    axes: Axes
    dtype: np.dtype
    attrs: Mapping[str, Any]
    alone: bool = False
    """Whether one sample was given without a sample axis.

    A result in memory then has none either.
    """
    asked: bool = True
    """Whether the caller chose `dtype`. If not, the output's format may use another type."""
    auxiliary: Mapping[str, Auxiliary] = field(default_factory=dict)
    """The coordinates of the features, other than the dimensions' own."""
    variables: Mapping[str, Recovered] = field(default_factory=dict)
    """The parts of the result, by name, if it has the features of several joined datasets."""
    extras: Extras = field(default_factory=Extras)
    look: Callable[[], tuple[str, ...]] = tuple
    """Reads a few samples, and returns any warnings about them."""
    keeps_times: bool = False
    """Whether the result must keep its samples' times, because the model's steps use them."""
    said: Said = field(default_factory=Said)
    """The warnings given so far, which the jobs for all the blocks of an iterable share."""

    def preview(self, target: Target, resources: Resources) -> Preview:
        if (job := self.into(target)) is not self:
            return job.preview(target, resources)
        engine, demand = self._prepare(target, resources)
        output = f"{shape_text(self.axes.shape)} {self.dtype}, {size_text(self._bytes)}"
        return Preview.of(engine, (demand,), output, (self._bytes, target.suffix))

    def run(self, target: Target, resources: Resources) -> np.ndarray | Source:
        if (
            target.path is None
            and self.kind != "outliers"
            and self.source.matrix.lazy() is not None
        ):
            self.check(target, [self.source])
            matrix, transform = stepped(self.source.matrix, self.steps), self.transform()
            self._heed(self.source.warnings)
            array = lazy.mapped(
                matrix,
                self.source.feature_names,
                transform,
                self.axes,
                self.dtype,
                NAN_REMEDY,
                resources,
            )
        elif (array := self.write(target, resources)) is None:
            arrays = [written(it, job.axes, self.extras) for it, job in self.arrays(target)]
            names = list(self.variables)
            return side_by_side(arrays, names, None, True) if arrays[1:] else arrays[0]
        return array.squeeze(self.axes.sample_axes) if self.alone else array

    def write(self, target: Target, resources: Resources) -> np.ndarray | None:
        """Write the result to the target.

        Return the array if the target is memory, or else None.
        """
        if (job := self.into(target)) is not self:
            return job.write(target, resources)
        engine, demand = self._prepare(target, resources)
        targets, jobs = zip(*self.arrays(target), strict=True)
        rows, memory = engine.plan(demand).rows, engine.budget - self.source.matrix.resident
        layouts = [job.layout(target, rows, memory) for job in jobs]
        self._heed(self.source.warnings)
        with (
            engine.running(),
            locating(self.source.matrix, self.source.feature_names, NAN_REMEDY),
            staged_together(targets, layouts, [self.source], engine.key, self.extras) as sinks,
        ):
            self._heed(self.look())
            sink = sinks[0] if jobs[0] is self else Splitting.of(sinks, self.variables)
            # Only Zarr outlives a stopped job.
            token = " ".join(each.token for each in sinks) if sink.portable else None
            engine.write(_TITLES[self.kind], self.transform(), sink, demand, token)
        return sinks[0].array

    def check(self, target: Target, inputs: Sequence[Source], others: Places = ()) -> None:
        """Refuse a target that cannot be written, or that would replace any of the inputs."""
        targets = [each for each, _ in self.arrays(target)]
        if self.variables and target.names_arrays and target.dataset == self.kind:
            refuse_replacing_data(targets, self.kind)
        check_targets(targets, inputs, others, self.extras)

    def arrays(self, target: Target) -> "list[tuple[Target, Application]]":
        """Return the target of each array that is written, and a job that describes the array.

        Joined datasets get an array each, if the target holds arrays by name.
        """
        if not (self.variables and target.names_arrays):
            return [(target, self)]
        targets = targets_for(target, self.kind, list(self.variables))
        return list(zip(targets, map(self.of_variable, self.variables), strict=True))

    def of_variable(self, name: str) -> "Application":
        """Return a job that describes one variable of the result. It is not meant to be run."""
        axes, said = self.variables[name].axes, self.variables[name].description
        attrs = {key: it for key, it in self.attrs.items() if key not in DESCRIBING}
        if "streampca_shard_axis" in attrs:
            attrs["streampca_shard_axis"] = axes.sample_axes[0]
        attrs |= said.attrs
        return replace(self, axes=axes, attrs=attrs, auxiliary=said.auxiliary, variables={})

    def layout(self, target: Target, rows: int, memory: int) -> Layout:
        if target.path is None:
            return Layout(self.axes, self.dtype, self.attrs, rows)
        axes, times = self.axes, dict[str, Auxiliary]()
        if self.keeps_times and target.names_arrays:
            axes, times = with_times(self.source, axes)
        auxiliary = {**coordinates_for(target, self.source, self.axes), **self.auxiliary, **times}
        return Layout(axes, self.dtype, self.attrs, rows, memory, auxiliary)

    def into(self, target: Target) -> "Application":
        """Return the job with a `dtype` that the target's format can store."""
        if (dtype := target.dtype(self.dtype, asked=self.asked)) == self.dtype:
            return self
        return replace(self, dtype=dtype, transform=lambda: maps.Chain((self.transform(),), dtype))

    def _heed(self, warnings: tuple[str, ...]) -> None:
        heed(self.said.new(warnings, self.source.name), self.source.strict)

    @property
    def _bytes(self) -> int:
        return prod(self.axes.shape) * self.dtype.itemsize

    def _prepare(self, target: Target, resources: Resources) -> tuple[Engine, Demand]:
        self.check(target, [self.source])
        job = f"{self.kind} {target.path} {target.dataset}", self.attrs, self.dtype, self.axes
        engine = Engine(self.source.budgeted(), resources, job, target.path is not None).through(
            *self.steps
        )
        commit = target.commit_memory(Layout(self.axes, self.dtype, self.attrs, 0))
        demand = replace(self.demand, after=max(self.demand.after, commit))
        return engine, with_output(engine, demand, target, self._bytes, self.axes)


def with_output(engine: Engine, demand: Demand, target: Target, size: int, axes: Axes) -> Demand:
    """Return the demand plus the output's own memory: the whole result, or a file's buffers."""
    # A slice is held three times: in the file's order, encoded, and while it is written.
    if target.path is not None:
        return replace(demand, per_row=demand.per_row + 3 * size // max(axes.flat_shape[0], 1))
    if size <= _UNCOUNTED:
        return demand
    holding = replace(demand, held=demand.held + size - _UNCOUNTED)
    if engine.fits(demand) and not engine.fits(holding):
        raise InputError(
            f"The result takes {size_text(size)}, too much for a budget of "
            f"{size_text(engine.budget)}. Write it to a file with `out=`, or raise `memory=`."
        )
    return holding
