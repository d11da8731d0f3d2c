"""Reads only what a picture needs: a few samples, or the scores of a range of samples at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .._engine.resources import Resources
from .._errors import InputError, heed
from .._model import Model, Schema, open_scores, schema_of, unwrapped
from .._model.call import whole_stream
from .._protocols import FEATURES, SAMPLES, Matrix, View
from .._source.copied_labels import Needed
from .._source.open import open_source
from .._source.reading import Reading
from .._source.source import Source
from .._source.streams import is_stream
from .._source.views.rows import Rows
from .._step import bound, stepped
from .._steps import chain, kept_by, labels_needed
from .._steps.undo import undoable
from .._workspace import Workspace
from ._canvas import AnyModel, is_rotated
from ._grid import Axis, axes_along, axis_of

Indices: TypeAlias = int | Sequence[int] | np.ndarray

# How many scores are held at once. More are projected than read, to give every worker a share.
_STORED_RUN, _PROJECTED_RUN = 2**18, 2**22
_BLOCK = 2**15  # samples; few enough to stay in cache while they are binned


def chosen(indices: Indices | None, count: int, default: int, option: str) -> np.ndarray:
    """Return an option's indices, checked against `count`. None gives the first `default`."""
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
    """Return at most `most` indices below `count`, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def read_samples(source: Source, indices: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return a dense (samples, features) array. The indices may be in any order."""
    (rows, row_places), (columns, places) = (
        np.unique(it, return_inverse=True) for it in (indices, features)
    )
    _warn_of(source)
    return _read(source.matrix, rows, columns)[np.ix_(row_places, places)]


def denoised(
    model: Model, source: Source, indices: np.ndarray, counts: Sequence[int], features: np.ndarray
) -> np.ndarray:
    """Return some samples, and then their recovery from each count of components.

    The shape is (1 + len(counts), samples, features).
    """
    ascending, places = np.unique(indices, return_inverse=True)
    _warn_of(source)
    few = source.with_rows(ascending)
    few = replace(few, matrix=_Loaded(few.matrix), warnings=())
    versions = [_originals(model, few, features)]
    for count in counts:
        recovered = _truncated(model, count).denoise(few, dtype=float, step_units=True)
        versions.append(recovered.reshape(len(ascending), -1)[:, features])
    return np.array(versions)[:, places]


def after_steps(model: Model, source: Source) -> tuple[Model, Source]:
    """Return the model without its steps, and the data as those steps leave it."""
    steps = chain(bound(schema_of(model).steps, source), source.matrix)
    after = Source.bare(stepped(source.matrix, steps))
    after = replace(after, warnings=source.warnings, strict=source.strict)
    return replace(model, _schema=Schema.of(after)), after


@dataclass(frozen=True)
class Scores:
    """Some components' scores, stored or yet to be projected."""

    source: Source
    """The scores if they are stored, and otherwise the data."""

    components: np.ndarray
    model: Model | None
    is_stored: bool
    sample_axes: list[Axis]

    @staticmethod
    def open(
        source: Any,
        data: Any,
        reading: Reading,
        components: Indices | None,
        default: int,
        labels: Any = None,
    ) -> "Scores":
        """Open the data that a model is to project or, without a model, stored scores."""
        model = unwrapped(source) if isinstance(source, AnyModel) else None
        if (model is None) != (data is None):
            raise InputError("Give a model and then the data to project, or stored scores alone.")
        if model:
            wanted = chosen(components, model.n_components, default, "components")
            opened = open_data(model, data, reading, labels)
        else:
            opened = _whole(open_scores, source, reading, Needed(), labels)
            wanted = chosen(components, opened.n_features, default, "components")
        require_samples(opened)
        sample_axes = axes_along(opened.axes, opened.sample_axes)
        return Scores(opened, wanted, model, model is None, sample_axes)

    def in_time(self) -> "Scores":
        """Return these scores with the samples' times, such as a table's dates, as their axis.

        Nothing changes if the samples have several axes, or an axis with positions of its own.
        """
        axis, *others = self.sample_axes or [Axis(1)]
        times = None
        with suppress(InputError):  # dates that cannot be read leave the samples numbered
            times = None if others or axis.is_measured else self.source.samples.times()
        if times is None:
            return self
        timed = axis_of(len(self), "time", times.as_coordinate())
        return replace(self, sample_axes=[timed]) if timed.is_measured else self

    def __len__(self) -> int:
        return self.source.matrix.shape[SAMPLES]

    def at(self, indices: np.ndarray, **resources: Any) -> np.ndarray:
        """Return the (samples, components) scores at some ascending indices.

        `resources` are options of `project`.
        """
        if self.is_stored:
            _warn_of(self.source)
        runs = np.split(indices, range(self._run, len(indices), self._run))
        return np.concatenate([self._leading(run, resources)[:, self.components] for run in runs])

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield all the scores in blocks: a range of samples, and their (samples, components)."""
        if self.is_stored:
            _warn_of(self.source)
        start = 0
        while start < len(self):
            stop = self.source.matrix.block_end(SAMPLES, start, self._run)
            run = self._leading(np.arange(start, stop), {})
            for at in range(0, len(run), _BLOCK):
                block = run[at : at + _BLOCK, self.components]
                yield slice(start + at, start + at + len(block)), block
            del run  # free these scores before the next are computed
            start = stop

    @property
    def is_one_run(self) -> bool:
        return len(self) <= self._run

    @property
    def _count(self) -> int:
        return int(self.components.max()) + 1

    @property
    def _run(self) -> int:
        """Return the largest number of samples whose scores are held at once."""
        if self.is_stored:
            return max(_STORED_RUN // self.source.matrix.shape[FEATURES], 1)
        return max(_PROJECTED_RUN // self._projected, 1)

    @property
    def _projected(self) -> int:
        """Return how many components must be projected.

        All are needed if they are rotated or fill gaps, since each score then depends on the rest.
        """
        assert self.model
        is_joint = is_rotated(self.model) or self.model.missing == "em"
        return self.model.n_components if is_joint else self._count

    def _leading(self, indices: np.ndarray, resources: dict[str, Any]) -> np.ndarray:
        """Return some samples' scores on every component up to the last that is wanted."""
        if self.is_stored:
            return _read(self.source.matrix, indices, np.arange(self._count)).astype(
                float, copy=False
            )
        assert self.model
        model = _truncated(self.model, self._projected)
        source = self.source
        if len(indices) < len(self):
            source = source.with_rows(indices)
            source = replace(source, matrix=_Eager(source.matrix))
        scores = np.asarray(model.project(source, dtype=float, **resources))  # it may be lazy
        return scores.reshape(len(indices), -1)


def open_data(model: AnyModel | None, data: Any, reading: Reading, labels: Any = None) -> Source:
    """Open data, as a model does if one is given. `labels` is what the picture is coloured by."""
    if model is None:
        return _whole(open_source, data, reading, Needed(), labels)
    schema = schema_of(model)
    return _whole(schema.open, data, reading, labels_needed(schema.steps), labels)


def _whole(
    opener: Callable[[Any, Reading], Source],
    data: Any,
    reading: Reading,
    needed: Needed,
    labels: Any,
) -> Source:
    """Open data with `opener`. An iterable is first copied to scratch space with its labels."""
    if is_stream(data):
        columns = (*needed.columns, labels) if isinstance(labels, str) else needed.columns
        needed = replace(needed, columns=columns, names=True)
        data, reading = whole_stream(opener, data, reading, Resources(), needed)
    return opener(data, reading)


def require_samples(source: Source) -> None:
    if not source.n_samples:
        raise InputError(f"{source.name} has no samples to draw.")


class _Eager(View):
    """A view that reads even a Dask array in blocks, so that errors number samples correctly."""

    def lazy(self) -> None:
        return None


class _Loaded(_Eager):
    """A few samples, read once for several uses."""

    def __init__(self, matrix: Matrix) -> None:
        super().__init__(matrix)
        self.values = _read(matrix, *map(np.arange, matrix.shape))
        self.nonzeros = None

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        return self.values[samples, features]

    def footprint(self, axis: int, length: int) -> int:
        return 0


def _originals(model: Model, source: Source, features: np.ndarray) -> np.ndarray:
    """Return the samples' values of some features, in the units in which `denoise` gives them."""
    steps, matrix = bound(schema_of(model).steps, source), source.matrix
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


def _warn_of(source: Source) -> None:
    heed(source.warnings, source.strict)
