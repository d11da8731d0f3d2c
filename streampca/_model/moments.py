"""`Moments`: data that has been read once, and can be added to, saved and fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._output import PathLike
from . import files, pickles
from .summary import Summary, whole_if_possible


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, mean and scatter matrix of some samples, as `accumulate` returns them.

    Moments add with `+`, and `fit` takes them in place of the data, with any `n_components`,
    scaling and feature weights. `+` is always strict. To add moments whose labels differ, give a
    list of them to `fit` with `strict=False`.

    Attributes
    ----------
    n_samples : int or float
        The number of samples, where each counts as often as its weight says.
    n_features : int
    feature_shape : tuple of int
    mean, std : (n_features,) arrays
        Each feature's mean and standard deviation; NaN if it was missing in every sample.
    """

    _summary: Summary

    def __repr__(self) -> str:
        return f"<streampca.Moments of {self.n_samples:,} samples × {self.n_features} features>"

    @property
    def n_samples(self) -> int | float:
        return whole_if_possible(self._summary.sums.weight)

    @property
    def n_features(self) -> int:
        return len(self._summary.absent)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self._summary.schema.final.feature_shape

    @property
    def mean(self) -> np.ndarray:
        return np.where(self._summary.absent, np.nan, self._summary.sums.mean)

    @property
    def std(self) -> np.ndarray:
        sums = self._summary.sums
        freedom = sums.weight - 1 if sums.weight > 1 else np.nan
        return np.where(self._summary.absent, np.nan, np.sqrt(sums.squares / freedom))

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        return added(self, other, strict=True)

    def __radd__(self, other: int) -> "Moments":
        """Let `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the moments as plain HDF5 arrays, or as Zarr if `path` ends in ".zarr"."""
        files.write_moments(path, self._summary, overwrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(pickles.moments_state(self._summary))


def summary_of(moments: Moments) -> Summary:
    return moments._summary


def added(left: Moments, right: Moments, strict: bool) -> Moments:
    return Moments(left._summary.copy().absorb(right._summary, strict))
