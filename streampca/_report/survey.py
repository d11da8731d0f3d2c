"""The report's one read of the data: the leading scores of a bounded number of samples."""

from dataclasses import dataclass

import numpy as np

from .._engine.resources import Resources
from .._errors import InputError
from .._model.model import Model
from .._protocols import Matrix
from .._source import Source, as_matrix
from .._storage.reading import Reading
from .._storage.views import View
from ..plot._labels import Colouring, colouring, labels_for
from ..plot._samples import Indices, Scores, evenly

_LEADING = 4
_MOST_SAMPLES, _MOST_VALUES = 2**20, 2**32
_RUNS = 256  # samples taken one by one would cost a read of the whole file


@dataclass(frozen=True)
class Survey:
    model: Model
    data: Source
    held: Matrix
    """The scores in memory; on the data's sample axes if they are of every sample."""

    colours: Colouring | None

    @staticmethod
    def of(model: Model, matrix: Matrix, labels: str | None, resources: Resources) -> "Survey":
        data = Source(matrix)
        found = Scores.open(model, data, None, None, _LEADING)
        rows = _surveyed(matrix)
        colours = None
        if labels is not None:
            if model.n_components < 2:
                raise InputError("`labels=` colours the plane of two components. The model has 1.")
            values, title = labels_for(matrix, labels)
            colours = colouring(values[rows], title)
        held = View(as_matrix(found.at(rows, resources), Reading()))
        if len(rows) == len(found):
            held.axes = found.job.axes
        return Survey(model, data, held, colours)

    @property
    def count(self) -> int:
        return self.held.shape[0]

    @property
    def is_whole(self) -> bool:
        return self.count == self.data.n_samples

    @property
    def components(self) -> range:
        return range(self.held.shape[1])

    def scores(self, components: Indices) -> Scores:
        return Scores.stored(self.held, components, 0, self.model)


def _surveyed(matrix: Matrix) -> np.ndarray:
    """Every sample or, if there are too many, runs of them spread evenly from first to last."""
    n, d = matrix.shape
    values = n * d if matrix.nonzeros is None else matrix.nonzeros
    most = min(_MOST_SAMPLES, n * _MOST_VALUES // max(values, 1))
    if n <= most:
        return np.arange(n)
    run = max(most // _RUNS, 1)
    return np.ravel(evenly(n - run + 1, _RUNS)[:, None] + np.arange(run))
