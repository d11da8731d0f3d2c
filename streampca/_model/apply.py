"""Projection, recovery and denoising: one pass that maps each block into a staged output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._axes import Axes
from .._blas import blas_threads
from .._engine.engine import Engine, Preview
from .._engine.loop import read
from .._engine.resources import Resources
from .._errors import InputError, warn
from .._numerics import maps
from .._numerics.missing import locating
from .._output import Extras, Layout, Target, check_target, staged, written
from .._protocols import SAMPLES, Demand, Matrix, Transform
from .._source.description import Auxiliary
from .._source.open import with_rows
from .._source.reading import Fitted, Reading
from .._source.source import Source, as_matrix
from .._source.views.reshaped import Reordered
from .._step import Step, stepped
from .._stores.arrays.memory import InMemory
from .._text import shape_text, size_text
from .._workspace import Workspace
from . import lazy
from .fields import coordinates_for, of_field
from .parameters import Parameters, component_names, from_scores, to_scores
from .provenance import check_scores, provenance
from .schema import Schema
from .shards import sharded
from .steps import before_scores, mean_warnings, undoing, with_undoing

_UNCOUNTED = 2**25  # bytes of a result in memory that are taken as part of the interpreter's
_FEW = 2**16  # bytes of samples and their results
_DEFAULTS = Resources()

_FLOAT32_ABOVE = 1e8  # multiplications; below it float32 saves nothing that matters
_TITLES = {
    "scores": "Projecting",
    "recovered": "Recovering",
    "denoised": "Denoising",
    "outliers": "Finding outliers",
}
_MAPS = ("Z", "Y", "X"), ("image", "y", "x")  # the last axes of a TIFF stack, and of images
NAN_REMEDY = (
    'Fit or apply the model with `missing="mean"`, `missing="em"` or `missing="drop"` to let such '
    "samples through."
)


@dataclass(frozen=True)
class Application:
    """A map of one matrix by a model, ready to preview or to run."""

    kind: str
    matrix: Matrix
    steps: tuple[Step, ...]
    transform: Callable[[], Transform]  # built only once it is known to fit in memory
    demand: Demand
    axes: Axes
    dtype: np.dtype
    attrs: Mapping[str, Any]
    alone: bool = False
    """Whether one sample was given without an axis of samples, as its result in memory then is."""
    asked: bool = True
    """Whether `dtype` must be kept, and may not give way to one that the output's format has."""
    auxiliary: Mapping[str, Auxiliary] = field(default_factory=dict)
    """The coordinates of the features that are not those of a dimension."""
    extras: Extras = field(default_factory=Extras)
    look: Callable[[], tuple[str, ...]] = tuple
    """Reads a few samples, and gives the warnings that they call for."""

    def preview(self, target: Target, resources: Resources) -> Preview:
        if (job := self.into(target)) is not self:
            return job.preview(target, resources)
        engine, demand = self._prepare(target, resources)
        output = f"{shape_text(self.axes.shape)} {self.dtype}, {size_text(self._bytes)}"
        return Preview.of(engine, (demand,), output, (self._bytes, target.suffix))

    def run(self, target: Target, resources: Resources) -> np.ndarray | Source:
        if target.path is None and self.kind != "outliers" and self.matrix.lazy() is not None:
            check_target(target, [self.matrix], extras=self.extras)
            matrix, transform = stepped(self.matrix, self.steps), self.transform()
            for warning in matrix.warnings:
                warn(warning)
            array = lazy.mapped(matrix, transform, self.axes, self.dtype, NAN_REMEDY, resources)
        elif (array := self.write(target, resources)) is None:
            return Source(written(target, self.axes, self.extras))
        return array.squeeze(self.axes.sample_axes) if self.alone else array

    def write(self, target: Target, resources: Resources) -> np.ndarray | None:
        """Fill the target, and return it if it is memory."""
        if (job := self.into(target)) is not self:
            return job.write(target, resources)
        if target.path is None and resources == _DEFAULTS and self._is_few_rows:
            return self._at_once()
        engine, demand = self._prepare(target, resources)
        layout = Layout(self.axes, self.dtype, self.attrs, engine.plan(demand).rows)
        if target.path is not None:
            auxiliary = {**coordinates_for(target, self.matrix, self.axes), **self.auxiliary}
            memory = engine.budget - self.matrix.resident
            layout = replace(layout, memory=memory, auxiliary=auxiliary)
        for warning in self.matrix.warnings:
            warn(warning)
        with (
            engine.running(),
            locating(self.matrix, NAN_REMEDY),
            staged(target, layout, [self.matrix], engine.key, self.extras) as sink,
        ):
            for warning in self.look():
                warn(warning)
            token = sink.token if sink.portable else None  # only Zarr outlives a stopped job
            engine.write(_TITLES[self.kind], self.transform(), sink, demand, token)
        return sink.array

    def into(self, target: Target) -> "Application":
        """With a type that the target's format has."""
        if (dtype := target.dtype(self.dtype, asked=self.asked)) == self.dtype:
            return self
        return replace(self, dtype=dtype, transform=lambda: maps.Chain((self.transform(),), dtype))

    @property
    def _is_few_rows(self) -> bool:
        """Of a bare array, for which starting an engine would take longer than their map."""
        return (
            type(self.matrix) is InMemory
            and self.axes.sample_axes == (0,)
            and self.matrix.stored_size + self._bytes <= _FEW
            and not (self.steps or self.extras.carried or self.matrix.warnings or self.look())
        )

    def _at_once(self) -> np.ndarray:
        with blas_threads(1), locating(self.matrix, NAN_REMEDY):
            block = read(
                self.matrix, SAMPLES, slice(0, self.axes.shape[0]), workspace := Workspace()
            )
            return self.transform()(0, block, workspace).reshape(self.axes.shape).copy()

    @property
    def _bytes(self) -> int:
        return prod(self.axes.shape) * self.dtype.itemsize

    def _prepare(self, target: Target, resources: Resources) -> tuple[Engine, Demand]:
        check_target(target, [self.matrix], extras=self.extras)
        job = f"{self.kind} {target.path} {target.dataset}", self.attrs, self.dtype
        engine = Engine(self.matrix, resources, job, target.path is not None).through(*self.steps)
        commit = target.commit_memory(Layout(self.axes, self.dtype, self.attrs, 0))
        demand = replace(self.demand, after=max(self.demand.after, commit))
        return engine, with_output(engine, demand, target, self._bytes, self.axes)


def with_output(engine: Engine, demand: Demand, target: Target, size: int, axes: Axes) -> Demand:
    """The demand with the output's own memory: the whole result, or a file's buffers."""
    if target.path is not None:  # a slice in the file's order, encoded, and on its way out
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


def projection(
    model: Parameters,
    data: Any,
    reading: Reading,
    dtype: DTypeLike | None,
    *,
    normalize: bool = False,
    carry: str | Sequence[str] | None = None,
    shard: Any = None,
) -> Application:
    matrix = open_for(model, data, reading)
    axes = matrix.axes.with_features(model.n_components, "component", component_names(model))
    job = _application("scores", model, data, matrix, axes, dtype, shard, normalize=normalize)
    if normalize and job.dtype.kind != "f":
        raise InputError(
            f"`normalize=True` gives scores between −1 and 1, which {job.dtype} cannot hold. "
            "Give `dtype=` a floating-point type."
        )
    return job if carry is None else replace(job, extras=Extras.carrying(job.matrix, carry))


def recovery(
    model: Parameters,
    scores: Any,
    reading: Reading,
    dtype: DTypeLike | None,
    standardized: bool,
    shard: Any = None,
) -> Application:
    names = component_names(model)  # a table may have labels beside them
    matrix = open_scores(scores, replace(reading, fitted=Fitted(names, None, len(names))))
    if matrix.axes.shape == (model.n_components,) != (1,):  # the scores of one sample
        matrix = as_matrix(Source(matrix), Reading(sample_axes=()))
    if matrix.shape[1] != model.n_components:
        raise InputError(
            f"{matrix.name} has {matrix.shape[1]} scores for each sample, but the model has "
            f"{model.n_components} components. Check `dataset=`, or truncate the model to match: "
            "with its method `truncate`, or with -k in the shell."
        )
    check_scores(model, matrix)
    axes = _recovered_axes(model._schema.final, matrix.axes)
    return _application("recovered", model, scores, matrix, axes, dtype, shard, standardized)


def denoising(
    model: Parameters,
    data: Any,
    reading: Reading,
    dtype: DTypeLike | None,
    standardized: bool,
    shard: Any = None,
) -> Application:
    matrix, final = open_for(model, data, reading), model._schema.final
    whole = final.columns is None and final.stored is model._schema.stored
    axes, order = matrix.axes if whole else _recovered_axes(final, matrix.axes), None
    if isinstance(matrix, Reordered) and (whole or not model._schema.steps):
        axes, order = matrix.axes_as_stored, matrix.order  # each value goes back to its place
    return _application("denoised", model, data, matrix, axes, dtype, shard, standardized, order)


def open_for(model: Parameters, data: Any, reading: Reading) -> Matrix:
    return model._schema.open(data, reading, pads=model.missing in ("mean", "em"))


def open_scores(scores: Any, reading: Reading) -> Matrix:
    """Scores lie along the last axis, unless another is `component` or they are a stack of maps.

    A file that also holds the data has them by name.
    """
    if reading.rows is not None:
        return with_rows(open_scores(scores, replace(reading, rows=None)), reading.rows)
    try:
        named = replace(reading, dataset=reading.dataset or "scores")
        matrix, reading = as_matrix(scores, named), named
    except InputError:
        matrix = as_matrix(scores, reading)
    leading = tuple(range(max(len(matrix.axes.shape) - 1, 1)))
    if (dims := matrix.axes.dims or ())[1:] and "component" in dims:
        leading = tuple(axis for axis, dim in enumerate(dims) if dim != "component")
    elif dims[-3:] in _MAPS:
        leading = (*leading[:-2], -2, -1)
    if matrix.axes.sample_axes == leading or isinstance(scores, Source):
        return matrix
    return as_matrix(scores, replace(reading, sample_axes=leading))


def _application(
    kind: str,
    model: Parameters,
    data: Any,
    matrix: Matrix,
    axes: Axes,
    requested: DTypeLike | None,
    shard: Any,
    standardized: bool = False,
    order: np.ndarray | None = None,
    normalize: bool = False,
) -> Application:
    """With `order`, the features go back to the places from which that took them."""
    dtype = _output_type(requested, matrix.dtype)
    if dtype.kind != "f" and kind != "scores" and np.isnan(model.mean).any():
        raise InputError(
            f"Features that were missing in every sample are recovered as NaN, which {dtype} "
            "cannot hold. Give `dtype=` a floating-point type."
        )
    flags = {"streampca_standardized": standardized, "streampca_normalized": normalize}
    attrs = provenance(kind, model, matrix) | {key: 1 for key in flags if flags[key]}
    auxiliary: Mapping[str, Auxiliary] = {}
    if kind != "scores":
        said = of_field(model._schema, matrix if kind == "denoised" else None, axes, standardized)
        attrs, auxiliary = attrs | dict(said.attrs), said.auxiliary
    k, d = model.components.shape
    undoes = bool(model._schema.steps) and kind != "scores" and not standardized
    working = (
        np.dtype(np.float64)
        if undoes
        else _working_type(model, matrix.shape[0], matrix.dtype, dtype)
    )
    matrix, axes, attrs = sharded(matrix, axes, attrs, shard)  # after all that shards must share
    widths = {"scores": (k,), "recovered": (d,), "denoised": (k, d)}[kind]
    way_back = undoing(model, matrix if kind == "denoised" else None) if undoes else None
    steps: tuple[Step, ...] = ()
    if kind != "recovered" and not way_back:
        model, steps = before_scores(model, matrix, narrow=working == np.float32)

    def transform() -> Transform:
        chain: list[Transform] = [to_scores(model, working)] if kind != "recovered" else []
        if kind != "scores":
            chain.append(from_scores(model, working, standardized))
        if normalize:
            chain.append(maps.Normalize())
        if way_back:
            chain = [replace(way_back, maps=(*way_back.maps, *chain))]
        if order is not None:
            chain.append(maps.Take(np.argsort(order)))
        return maps.Chain(tuple(chain), dtype)

    inner = stepped(matrix, way_back.steps if way_back else steps)
    constants = len(widths) * (k + 8) * d  # each map's matrix, and the vectors that it is made of
    reordered = () if order is None else (d,)
    demand = maps.demand(row_values(inner), widths + reordered, constants, working.itemsize)
    if way_back:
        demand = with_undoing(demand, matrix, inner, d)
    alone, asked = shard is None and _is_alone(data, matrix), requested is not None
    job = Application(
        kind, matrix, steps, transform, demand, axes, dtype, attrs, alone, asked, auxiliary
    )
    looks = model.missing == "mean" and kind != "recovered"
    return replace(job, look=lambda: mean_warnings(model, matrix)) if looks else job


def _working_type(model: Parameters, n: int, *types: np.dtype) -> np.dtype:
    """Float32 for a large job between narrow types, if the weakest score keeps five digits."""
    if n * model.components.size < _FLOAT32_ABOVE or np.result_type(*types, "f4") != np.float32:
        return np.dtype(np.float64)
    variances = model.explained_variance
    least, most = variances[-1] * model.scale.min() ** 2, variances[0] * model.scale.max() ** 2
    enough = variances[0] <= 1e4 * variances[-1] and least > 1e-30 and most < 1e30
    return np.dtype(np.float32 if enough else np.float64)


def _recovered_axes(schema: Schema, samples: Axes) -> Axes:
    if schema.columns is None:
        return schema.axes.with_samples(samples)
    return samples.with_features(schema.width, "feature", schema.feature_names)


def _is_alone(data: Any, matrix: Matrix) -> bool:
    """Whether the data is one sample in memory, with no axis of samples."""
    if isinstance(data, np.ndarray) and data.ndim == len(matrix.axes.shape):
        return False
    leaf, depth = data, 0
    while isinstance(leaf, list | tuple) and leaf:
        leaf, depth = leaf[0], depth + 1
    if str(getattr(leaf, "dtype", "")).startswith(
        ("object", "list", "fixed_size_list")
    ) and np.ndim(next(iter(leaf), 0)):
        return False  # a column of vectors
    if isinstance(leaf, Real) or (not depth and not isinstance(leaf, Source)):
        return depth + getattr(leaf, "ndim", 0 if depth else np.inf) < len(matrix.axes.shape)
    return False


def row_values(matrix: Matrix) -> int:
    """What a centred row takes, counted in values. Centring a sparse row holds it four times."""
    n, d = matrix.shape
    return d if matrix.nonzeros is None else 4 * (matrix.nonzeros // max(n, 1) + 1)


def _output_type(requested: DTypeLike | None, stored: np.dtype) -> np.dtype:
    if requested is None:
        return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)
    try:
        if (dtype := np.dtype(requested)).kind in "iuf" and dtype.itemsize <= 8:
            return dtype.newbyteorder("=")
    except TypeError:
        pass
    raise InputError(
        f'`dtype=` must be an integer or float type such as "float32", not {requested!r}.'
    )
