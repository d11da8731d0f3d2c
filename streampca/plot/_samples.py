"""The little of the data that a picture needs: a few samples, or a fold over their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .._axes import Axes
from .._engine.engine import Engine
from .._engine.resources import Resources
from .._errors import InputError, warn
from .._model.apply import Application, open_scores, projection
from .._model.locating import locating
from .._model.model import Model
from .._protocols import FEATURES, SAMPLES, Block, Demand, Matrix, Transform
from .._storage.output import Target
from .._storage.reading import Reading
from .._storage.views import View
from .._workspace import Workspace

Indices: TypeAlias = int | Sequence[int] | np.ndarray

_SLAB = 2**23  # bytes read at once
_ALL = slice(None)


def chosen(indices: Indices | None, count: int, default: int, option: str) -> np.ndarray:
    """Checked indices into `count` things, or else the first few."""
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
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


class Picked(View):
    """The samples of a matrix at some ascending indices, as flat rows."""

    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix)
        n, d = matrix.shape
        self.indices, self.chunks = indices, (1, matrix.chunks[FEATURES])
        self.axes = Axes((len(indices), d), feature_names=matrix.axes.feature_names)
        row = d if matrix.nonzeros is None else 3 * matrix.nonzeros // n + 1
        self._reach = max(_SLAB // (row * matrix.dtype.itemsize), 1)
        if matrix.nonzeros is not None:
            self.nonzeros = matrix.nonzeros * len(indices) // n

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        left, pieces = self.indices[samples], []
        while len(left):
            start = int(left[0])
            end = self.matrix.block_end(SAMPLES, start, self._reach)
            near, left = np.split(left, [np.searchsorted(left, end)])
            block = self.matrix.read(slice(start, int(near[-1]) + 1), features, workspace)
            pieces.append(block[near - start])
        if self.nonzeros is None:
            return np.concatenate(pieces)
        from scipy import sparse

        return sparse.vstack(pieces, format="csr")

    def footprint(self, axis: int, length: int) -> int:
        slab = min(self._reach, self.matrix.shape[SAMPLES])
        return self.matrix.footprint(axis, slab) + 2 * self.matrix.footprint(axis, length)

    def block_end(self, axis: int, start: int, length: int) -> int:
        return min(start + length, self.shape[axis])

    def locate(self, sample: int) -> tuple[str, int]:
        return self.matrix.locate(int(self.indices[sample]))


def read_samples(
    matrix: Matrix, indices: np.ndarray, features: np.ndarray | slice = _ALL
) -> np.ndarray:
    """(samples, features), dense, for samples in any order."""
    ascending, places = np.unique(indices, return_inverse=True)
    picked, whole = Picked(matrix, ascending), slice(0, matrix.shape[FEATURES])
    step = max(_SLAB // (whole.stop * matrix.dtype.itemsize), 1)
    _warn_of(matrix)
    with Workspace() as workspace:
        blocks = [
            _dense(picked.read(slice(start, start + step), whole, workspace)[:, features])
            for start in range(0, len(ascending), step)
        ]
    return np.concatenate(blocks)[places]


@dataclass(frozen=True)
class Scores:
    """Some components' scores, stored or yet to be projected."""

    job: Application
    components: np.ndarray
    model: Model | None

    @staticmethod
    def open(
        source: Any, data: Any, dataset: str | None, components: Indices | None, default: int
    ) -> "Scores":
        """From a model and its data, or from stored scores alone."""
        if isinstance(source, Model) != (data is not None):
            raise InputError("Give a model and then the data to project, or stored scores alone.")
        if isinstance(source, Model):
            wanted = chosen(components, source.n_components, default, "components")
            k = int(wanted.max()) + 1
            leading = source.truncate(k) if k < source.n_components else source
            return Scores(projection(leading, data, Reading(dataset), float), wanted, source)
        return Scores.stored(open_scores(source, Reading(dataset)), components, default, None)

    @staticmethod
    def stored(
        matrix: Matrix, components: Indices | None, default: int, model: Model | None
    ) -> "Scores":
        k = matrix.shape[FEATURES]
        demand = Demand(max(2**18 // k, 1), per_row=8 * k)
        job = Application("scores", matrix, lambda: _cast, demand, matrix.axes, np.dtype(float), {})
        return Scores(job, chosen(components, k, default, "components"), model)

    def __post_init__(self) -> None:
        if not len(self):
            raise InputError(f"{self.job.matrix.name} has no samples to draw.")

    def __len__(self) -> int:
        return self.job.matrix.shape[SAMPLES]

    def at(self, indices: np.ndarray, resources: Resources | None = None) -> np.ndarray:
        """(samples, components), for ascending indices. Nothing else is projected."""
        job, every = self.job, len(indices) == len(self)
        job = replace(
            job,
            matrix=job.matrix if every else Picked(job.matrix, indices),
            transform=self._transform,
            axes=Axes((len(indices), len(self.components))),
        )
        return np.asarray(job.run(Target(None, "scores", False), resources or Resources()))

    def fold(
        self, empty: np.ndarray, add: Callable[[np.ndarray, int, np.ndarray], None], merge: np.ufunc
    ) -> np.ndarray:
        """One pass, in which `add(state, start, scores)` updates a copy of `empty`."""
        engine = Engine(self.job.matrix, Resources(), ("plot",))
        demand = replace(self.job.demand, state=empty.nbytes)
        _warn_of(self.job.matrix)
        with engine.running(), locating(self.job.matrix):
            return engine.fold("Drawing", _Fold(self._transform(), empty, add, merge), demand)

    def _transform(self) -> Transform:
        return _Chosen(self.job.transform(), self.components)


@dataclass(frozen=True)
class _Chosen:
    project: Transform
    components: np.ndarray

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        return self.project(start, block, workspace)[:, self.components]


@dataclass(frozen=True)
class _Fold:
    transform: Transform
    initial: np.ndarray
    update: Callable[[np.ndarray, int, np.ndarray], None]
    combine: np.ufunc

    def empty(self) -> np.ndarray:
        return self.initial.copy()

    def add(self, state: np.ndarray, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        self.update(state, start, self.transform(start, block, workspace))
        return state

    def merge(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.combine(left, right)


def _warn_of(matrix: Matrix) -> None:
    for doubt in matrix.doubts:
        warn(doubt)


def _cast(start: int, block: Block, workspace: Workspace) -> np.ndarray:
    return _dense(block).astype(float)


def _dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()
