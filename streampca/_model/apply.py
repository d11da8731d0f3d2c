"""Projection, recovery and denoising: one pass that maps each block into a staged output."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from .._axes import Axes
from .._engine.checkpoint import digest
from .._engine.engine import Engine
from .._engine.preview import Preview
from .._engine.resources import Resources
from .._errors import InputError, size_text, warn
from .._numerics import affine
from .._protocols import Demand, Matrix, Transform
from .._source import Source, as_matrix
from .._storage.opening import open_matrix
from .._storage.output import Layout, Target, check_target, staged
from .._storage.reading import Reading
from .._version import __version__
from . import lazy, maps
from .locating import locating
from .schema import with_features

if TYPE_CHECKING:
    from .model import Model

_UNCOUNTED = 2**25  # bytes of a result in memory that are taken as part of the interpreter's

_TITLES = {
    "scores": "Projecting",
    "recovered": "Recovering",
    "denoised": "Denoising",
    "outliers": "Finding outliers",
}
NAN_REMEDY = 'Fit the model with `missing="mean"` or `missing="drop"` to let such samples through.'


@dataclass(frozen=True)
class Application:
    """A map of one matrix by a model, ready to preview or to run."""

    kind: str
    matrix: Matrix
    transform: Callable[[], Transform]  # built only once it is known to fit in memory
    demand: Demand
    axes: Axes
    dtype: np.dtype
    attrs: Mapping[str, Any]

    def preview(self, target: Target, resources: Resources) -> Preview:
        engine, demand = self._prepare(target, resources)
        shape = " × ".join(f"{length:,}" for length in self.axes.shape)
        return Preview.of(engine, (demand,), f"{shape} {self.dtype}, {size_text(self._bytes)}")

    def run(self, target: Target, resources: Resources) -> np.ndarray | Source:
        if target.path is None and self.kind != "outliers" and self.matrix.lazy() is not None:
            transform, axes = self.transform(), self.axes
            return lazy.mapped(self.matrix, transform, axes, self.dtype, NAN_REMEDY, resources)
        array = self.write(target, resources)
        return reopen(target, self.axes) if array is None else array

    def write(self, target: Target, resources: Resources) -> np.ndarray | None:
        """Fill the target, and return it if it is memory."""
        engine, demand = self._prepare(target, resources)
        layout = Layout(self.axes, self.dtype, self.attrs, engine.plan(demand).rows)
        for doubt in self.matrix.doubts:
            warn(doubt)
        with (
            engine.running(),
            locating(self.matrix, NAN_REMEDY),
            staged(target, layout, [self.matrix], engine.key) as sink,
        ):
            token = sink.token if sink.portable else None  # only Zarr outlives a stopped job
            engine.write(_TITLES[self.kind], self.transform(), sink, demand, token)
        return sink.array

    @property
    def _bytes(self) -> int:
        return prod(self.axes.shape) * self.dtype.itemsize

    def _prepare(self, target: Target, resources: Resources) -> tuple[Engine, Demand]:
        check_target(target, [self.matrix])
        job = f"{self.kind} {target.path} {target.dataset}", self.attrs, self.dtype
        engine = Engine(self.matrix, resources, job)
        return engine, with_output(engine, self.demand, target, self._bytes, self.axes)


def with_output(engine: Engine, demand: Demand, target: Target, size: int, axes: Axes) -> Demand:
    """The demand with the output's own memory: the whole result, or a file's buffers."""
    if target.path is not None:
        return replace(demand, per_row=demand.per_row + 3 * size // max(axes.flat_shape[0], 1))
    holding = replace(demand, held=demand.held + max(size - _UNCOUNTED, 0))
    if engine.fits(demand) and not engine.fits(holding):
        raise InputError(
            f"The result takes {size_text(size)}, too much for a budget of "
            f"{size_text(engine.budget)}. Write it to a file with `out=`, or raise `memory=`."
        )
    return holding


def reopen(target: Target, axes: Axes) -> Source:
    """The finished output."""
    if str(target.path).lower().endswith((".csv", ".tsv")):
        return Source(open_matrix(target.path, Reading()))
    dataset = None if str(target.path).lower().endswith(".npy") else target.dataset
    return Source(open_matrix(target.path, Reading(dataset, axes.sample_axes)))


def projection(model: "Model", data: Any, reading: Reading, dtype: DTypeLike | None) -> Application:
    matrix, k = model._schema.open(data, reading), model.n_components
    axes = with_features(matrix.axes, k, "component", tuple(f"PC{i + 1}" for i in range(k)))
    return _application("scores", model, matrix, axes, dtype)


def recovery(
    model: "Model", scores: Any, reading: Reading, dtype: DTypeLike | None, standardized: bool
) -> Application:
    matrix = open_scores(scores, reading)
    if matrix.shape[1] != model.n_components:
        raise InputError(
            f"{matrix.name} has {matrix.shape[1]} scores for each sample, but the model has "
            f"{model.n_components} components. Check `dataset=`, or truncate the model to match: "
            "with its method `truncate`, or with -k in the shell."
        )
    if matrix.attrs.get("streampca_model", _fingerprint(model)) != _fingerprint(model):
        warn(f"{matrix.name} was projected with another model than the one that recovers it.")
    axes = model._schema.axes_for(matrix.axes)
    return _application("recovered", model, matrix, axes, dtype, standardized)


def denoising(
    model: "Model", data: Any, reading: Reading, dtype: DTypeLike | None, standardized: bool
) -> Application:
    matrix = model._schema.open(data, reading)
    axes = matrix.axes if model._schema.columns is None else model._schema.axes_for(matrix.axes)
    return _application("denoised", model, matrix, axes, dtype, standardized)


def open_scores(scores: Any, reading: Reading) -> Matrix:
    """Scores lie along the last axis, and a file that also holds the data has them by name."""
    try:
        named = replace(reading, dataset=reading.dataset or "scores")
        matrix, reading = as_matrix(scores, named), named
    except InputError:
        matrix = as_matrix(scores, reading)
    leading = tuple(range(max(len(matrix.axes.shape) - 1, 1)))
    if matrix.axes.sample_axes == leading or isinstance(scores, Source):
        return matrix
    return as_matrix(scores, replace(reading, sample_axes=leading))


def _application(
    kind: str,
    model: "Model",
    matrix: Matrix,
    axes: Axes,
    requested: DTypeLike | None,
    standardized: bool = False,
) -> Application:
    dtype = _output_type(requested, matrix.dtype)
    if dtype.kind != "f" and kind != "scores" and np.isnan(model.mean).any():
        raise InputError(
            f"Features that were missing in every sample are recovered as NaN, which {dtype} "
            "cannot hold. Give `dtype=` a floating-point type."
        )
    (n, width), (k, d) = matrix.shape, model.components.shape
    working = maps.working_type(model, n, matrix.dtype, dtype)
    widths = {"scores": (k,), "recovered": (d,), "denoised": (k, d)}[kind]

    def transform() -> Transform:
        there = [maps.to_scores(model, working)] if kind != "recovered" else []
        back = [maps.from_scores(model, working, standardized)] if kind != "scores" else []
        return affine.Chain((*there, *back), dtype)

    values = width if matrix.nonzeros is None else 4 * (matrix.nonzeros // max(n, 1) + 1)
    mends = model.missing != "error" or bool(np.isnan(model.mean).any())
    demand = affine.demand(values, widths, len(widths) * (k + 8) * d, mends, working.itemsize)
    attrs = provenance(kind, model, matrix) | (
        {"streampca_standardized": 1} if standardized else {}
    )
    return Application(kind, matrix, transform, demand, axes, dtype, attrs)


def provenance(kind: str, model: "Model", matrix: Matrix) -> dict[str, Any]:
    """The attributes that say what made an output."""
    return {
        "streampca_kind": kind,
        "streampca_version": __version__,
        "streampca_source": matrix.name,
        "streampca_model": _fingerprint(model),
        "streampca_components": model.n_components,
    }


def _fingerprint(model: "Model") -> str:
    """The same for a model and its truncations, since their scores mix."""
    return digest(model.components[0], model.mean, model.scale, model.whiten).hex()[:16]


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
