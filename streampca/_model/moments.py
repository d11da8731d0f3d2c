"""`Moments`: data that has been read once, and can be added to, saved and fitted."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .._errors import InputError
from .._numerics import tiles
from .._numerics.scale import varies
from .._output import PathLike
from . import files, pickles
from .parameters import Parameters
from .summary import Summary, whole_if_possible


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, mean and scatter matrix of some samples, as `accumulate` returns them.

    Moments add with `+`, and `fit` takes them in place of the data, with any `n_components`,
    scaling and feature weights. `+` is always strict. To add moments whose labels differ, give a
    list of them to `fit` with `strict=False`. `0.9 * moments` gives the same samples with their
    weights multiplied, so that old data can fade.

    Moments hold no samples, so a fit to them cannot tell a variance of 0 from one that is below
    about 1e-14 of the largest.

    Attributes
    ----------
    n_samples : int or float
        The number of samples, where each counts as often as its weight says.
    n_features : int
    feature_shape : tuple of int
    mean, std : (n_features,) arrays
        Each feature's mean and standard deviation; NaN if it was missing in every sample.
    covariance, correlation : (n_features, n_features) arrays
        The covariance divides by `n_samples` − 1. Both are NaN for a feature that was missing in
        every sample, and the correlation is NaN for a constant feature too, as in NumPy.
    """

    _summary: Summary

    __array_ufunc__ = None  # a NumPy scalar then leaves its product with moments to `__rmul__`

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
        variances = self._summary.sums.squares / self._freedom
        return np.where(self._summary.absent, np.nan, np.sqrt(variances))

    @property
    def covariance(self) -> np.ndarray:
        matrix, absent = self._scatter(), self._summary.absent
        matrix /= self._freedom
        matrix[absent] = matrix[:, absent] = np.nan
        return matrix

    @property
    def correlation(self) -> np.ndarray:
        sums, matrix = self._summary.sums, self._scatter()
        varying = varies(sums.mean, np.sqrt(sums.squares / (sums.weight or 1)))
        roots = np.where(varying & ~self._summary.absent, np.sqrt(sums.squares), np.nan)
        matrix /= roots
        matrix /= roots[:, None]
        tiles.mirror(matrix)  # the two divisions round each triangle differently
        np.fill_diagonal(matrix, roots / roots)
        return matrix.clip(-1, 1, out=matrix)

    @property
    def _freedom(self) -> float:
        weight = self._summary.sums.weight
        return weight - 1 if weight > 1 else np.nan

    def _scatter(self) -> np.ndarray:
        """Return a copy of the scatter matrix with both its triangles."""
        sums = self._summary.sums.copy()
        tiles.mirror(sums.scatter)
        np.fill_diagonal(sums.scatter, sums.squares)
        return sums.scatter

    def __add__(self, other: "Moments") -> "Moments":
        if isinstance(getattr(other, "_model", other), Parameters):  # a rotated model wraps one
            raise not_moments("One term of the sum is a model")
        if not isinstance(other, Moments):
            return NotImplemented
        return added(self, other, strict=True)

    def __radd__(self, other: Any) -> "Moments":
        """Let `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else self.__add__(other)

    def __mul__(self, factor: float) -> "Moments":
        if not isinstance(factor, Real):
            return NotImplemented
        factor = checked_factor(factor, "The factor of moments")
        return Moments(self._summary.copy().faded(factor))

    __rmul__ = __mul__

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the moments as plain HDF5 arrays, or as Zarr if `path` ends in ".zarr"."""
        files.write_moments(path, self._summary, overwrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(pickles.moments_state(self._summary))


def checked_factor(factor: Any, name: str) -> float:
    """Return a factor for the weights of moments. `name` says in a refusal where it was given."""
    is_number = isinstance(factor, Real) and not isinstance(factor, bool)
    if not (is_number and 0 < float(factor) < np.inf):
        raise InputError(f"{name} must be a finite number above 0, such as 0.9, not {factor!r}.")
    return float(factor)


def not_moments(what: str) -> InputError:
    """Return the error for a model that was given where data or moments belong."""
    return InputError(
        f"{what}, not data or moments, and a model cannot take in more samples. Keep the moments "
        "of its data with `accumulate`, and give those in its place."
    )


def summary_of(moments: Moments) -> Summary:
    return moments._summary


def added(left: Moments, right: Moments, strict: bool) -> Moments:
    return Moments(left._summary.copy().absorb(right._summary, strict))
