"""The little of the data that a picture needs: a few samples, or scores a run at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .._errors import InputError, warn
from .._model import Model, open_scores, schema_of, unwrapped
from .._protocols import FEATURES, SAMPLES, Matrix
from .._source.reading import Reading
from .._source.source import Source
from .._source.views.rows import Rows
from .._step import bound, stepped
from .._steps import chain, kept_by
from .._steps.undo import undoable
from .._workspace import Workspace
from ._canvas import AnyModel, is_rotated
from ._grid import Axis, axes_along, axis_of

Indices: TypeAlias = int | Sequence[int] | np.ndarray

# The scores in one run. A run that is projected is longer, to give every worker a share.
_STORED_RUN, _PROJECTED_RUN = 2**18, 2**22
_BLOCK = 2**15  # samples; few enough to stay in cache while they are binned


def chosen(indices: Indices | None, count: int, default: int, option: str) -> np.ndarray:
    """The indices that an option gives, checked against `count`; or else the first `default`."""
    wanted = np.arange(min(count, default)) if indices is None else np.atleast_1d(indices)
    if (
        wanted.ndim > 1
        or not wanted.size
        or wanted.dtype.kind not in "iu"
        or not -count <= wanted.min() <= wanted.max() < count
    ):
        raise InputError(
            f"`{option}=` must be indices below {count:,}, counted from 0, not {indices!r:.60}."
        )
    return wanted.astype(np.intp) % count


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` indices below `count`, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def read_samples(matrix: Matrix, indices: np.ndarray, features: np.ndarray) -> np.ndarray:
    """(samples, features), dense, for samples in any order and ascending features."""
    ascending, places = np.unique(indices, return_inverse=True)
    _warn_of(matrix)
    return _read(matrix, ascending, features)[places]


def denoised(
    model: Model, matrix: Matrix, indices: np.ndarray, counts: Sequence[int], features: np.ndarray
) -> np.ndarray:
    """(1 + counts, samples, features): the samples, and then their recovery from each count."""
    ascending, places = np.unique(indices, return_inverse=True)
    _warn_of(matrix)
    loaded = _Loaded(matrix, ascending)
    source, versions = Source(loaded), [_originals(model, loaded, features)]
    for count in counts:
        recovered = _truncated(model, count).denoise(source, dtype=float)
        versions.append(recovered.reshape(len(ascending), -1)[:, features])
    return np.array(versions)[:, places]


@dataclass(frozen=True)
class Scores:
    """Some components' scores, stored or yet to be projected."""

    matrix: Matrix
    """The scores if they are stored, and otherwise the data."""

    components: np.ndarray
    model: Model | None
    is_stored: bool
    sample_axes: list[Axis]

    @staticmethod
    def open(
        source: Any, data: Any, reading: Reading, components: Indices | None, default: int
    ) -> "Scores":
        """From a model and its data, or from stored scores alone."""
        model = unwrapped(source) if isinstance(source, AnyModel) else None
        if (model is None) != (data is None):
            raise InputError("Give a model and then the data to project, or stored scores alone.")
        if model:
            wanted = chosen(components, model.n_components, default, "components")
            matrix = schema_of(model).open(data, reading)
        else:
            matrix = open_scores(source, reading)
            wanted = chosen(components, matrix.shape[FEATURES], default, "components")
        require_samples(matrix)
        sample_axes = axes_along(matrix.axes, matrix.axes.sample_axes)
        return Scores(matrix, wanted, model, model is None, sample_axes)

    def in_time(self) -> "Scores":
        """With the samples' times as their axis, as a table's dates are, if that has no other."""
        axis, *others = self.sample_axes or [Axis(1)]
        if others or axis.is_measured or not (times := self.matrix.times()):
            return self
        timed = axis_of(len(self), "time", times)
        return replace(self, sample_axes=[timed]) if timed.is_measured else self

    def __len__(self) -> int:
        return self.matrix.shape[SAMPLES]

    def at(self, indices: np.ndarray, **resources: Any) -> np.ndarray:
        """(samples, components), for ascending indices. `resources` are options of `project`."""
        if self.is_stored:
            _warn_of(self.matrix)
        runs = np.split(indices, range(self._run, len(indices), self._run))
        return np.concatenate([self._leading(run, resources)[:, self.components] for run in runs])

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """All the scores, as ranges of samples with their (samples, components)."""
        if self.is_stored:
            _warn_of(self.matrix)
        start = 0
        while start < len(self):
            stop = self.matrix.block_end(SAMPLES, start, self._run)
            run = self._leading(np.arange(start, stop), {})
            for at in range(0, len(run), _BLOCK):
                block = run[at : at + _BLOCK, self.components]
                yield slice(start + at, start + at + len(block)), block
            del run  # before the next is made
            start = stop

    @property
    def is_one_run(self) -> bool:
        return len(self) <= self._run

    @property
    def _count(self) -> int:
        return int(self.components.max()) + 1

    @property
    def _run(self) -> int:
        """The most samples whose scores are held at once."""
        if self.is_stored:
            return max(_STORED_RUN // self.matrix.shape[FEATURES], 1)
        return max(_PROJECTED_RUN // self._projected, 1)

    @property
    def _projected(self) -> int:
        """All components, if they are rotated or fill gaps: each score then depends on the rest."""
        assert self.model
        is_joint = is_rotated(self.model) or self.model.missing == "em"
        return self.model.n_components if is_joint else self._count

    def _leading(self, indices: np.ndarray, resources: dict[str, Any]) -> np.ndarray:
        """The scores of some samples, on every component up to the last that is wanted."""
        if self.is_stored:
            return _read(self.matrix, indices, np.arange(self._count)).astype(float, copy=False)
        assert self.model
        model = _truncated(self.model, self._projected)
        if len(indices) == len(self):
            source = Source(self.matrix)
        else:
            source = Source(_Eager(self.matrix, indices))
        scores = np.asarray(model.project(source, dtype=float, **resources))  # computes a lazy one
        return scores.reshape(len(indices), -1)


def require_samples(matrix: Matrix) -> None:
    if not matrix.shape[SAMPLES]:
        raise InputError(f"{matrix.name} has no samples to draw.")


class _Eager(Rows):
    """Read in blocks even from a Dask array, so that an error gives a sample's number in it."""

    def lazy(self) -> None:
        return None

    def numbers(self) -> np.ndarray:
        return self.matrix.numbers()[self.indices]


class _Loaded(_Eager):
    """A few samples, read once for several uses."""

    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix, indices)
        self.values = _read(matrix, indices, np.arange(matrix.shape[FEATURES]))
        self.nonzeros, self.warnings = None, ()

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        return self.values[samples, features]

    def footprint(self, axis: int, length: int) -> int:
        return 0


def _originals(model: Model, matrix: Matrix, features: np.ndarray) -> np.ndarray:
    """Some of the model's features, in the units in which `denoise` gives them."""
    steps = bound(schema_of(model).steps, matrix)
    left = len(steps) - len(undoable(steps, with_samples=True))
    view, kept = stepped(matrix, chain(steps[:left], matrix)), kept_by(steps[left:])
    values = _read(view, np.arange(view.shape[SAMPLES]), np.arange(view.shape[FEATURES]))
    return values[:, features if kept is None else kept[features]]


def _truncated(model: Model, count: int) -> Model:
    return model.truncate(count) if count < model.n_components else model


def _read(matrix: Matrix, samples: np.ndarray, features: np.ndarray) -> np.ndarray:
    values = np.empty((len(samples), len(features)), matrix.dtype)
    Rows(matrix, samples).fill(features, values)
    return values


def _warn_of(matrix: Matrix) -> None:
    for warning in matrix.warnings:
        warn(warning)
