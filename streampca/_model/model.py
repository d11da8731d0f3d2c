"""The result of a fit."""

import os
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._engine.resources import Resources
from .._errors import InputError
from .._numerics.rank import checked_count, count_components, count_for_fraction
from .._storage.output import Target, write_record
from .._storage.reading import Reading
from . import apply, export, model_file
from .outliers import Outliers, Screening
from .schema import Schema

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Info:
    """How a model was fitted."""

    solver: str
    reason: str
    """Why that solver."""

    kernel: str
    passes: int
    """The reads of the data."""

    error_estimate: float
    """The largest relative error that a kept variance is likely to have."""

    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Principal components, as `fit` and `load` return them. A model never changes.

    scores = ((x − mean) / scale · feature_weights) @ components.T, without the mean if not
    `center`, and divided by √explained_variance if `whiten`.

    Attributes
    ----------
    components : (k, d) array
        Orthonormal rows, by descending variance. The largest loading of each is positive.
    explained_variance : (k,) array
    total_variance : float
        Of all components, kept or not.
    mean, std : (d,) arrays
        NaN for a feature that was missing in every sample.
    scale : (d,) array
        What each feature was divided by.
    feature_weights : (d,) array or None
    n_samples : int or float
        Each sample counts as often as its weight says.
    """

    components: np.ndarray
    explained_variance: np.ndarray
    total_variance: float
    mean: np.ndarray
    std: np.ndarray
    scale: np.ndarray
    feature_weights: np.ndarray | None
    n_samples: int | float
    center: bool
    standardize: bool
    whiten: bool
    missing: str
    info: Info
    _schema: Schema
    _errors: np.ndarray  # (k,) the estimate for each variance
    _spectrum: np.ndarray | None  # every variance, if the solver found them

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), np.ndarray):
                value.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        return (
            f"<streampca.Model: {self.n_components} components of {self.n_features} features, "
            f"{self.explained_variance_ratio.sum():.1%} of the variance of "
            f"{self.n_samples:,} samples>"
        )

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def n_features(self) -> int:
        return len(self.mean)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self._schema.feature_shape

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._schema.feature_names

    @property
    def explained_variance_ratio(self) -> np.ndarray:
        return self.explained_variance / (self.total_variance or 1)

    @property
    def singular_values(self) -> np.ndarray:
        return np.sqrt(self.explained_variance * (self.n_samples - 1))

    def project(
        self,
        data: Any,
        *,
        dataset: str | None = None,
        out: PathLike | None = None,
        out_dataset: str = "scores",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
    ) -> Any:
        """The scores of `data`, of shape (*samples, k).

        Parameters
        ----------
        data, dataset
            As for `fit`. The fit's `sample_axes` and `columns` are applied again.
        out : path or URL, optional
            A file or store, new or not, in which to put the array `out_dataset`. Its `Source` is
            returned. Without `out` the result is an array.
        dtype : optional
            By default float32 for float32 and narrower input, else float64.
        overwrite : bool
            Whether an array of that name may be replaced. Nothing else ever is.
        memory, workers, client, checkpoint, progress
            As for `fit`.
        """
        job = apply.projection(self, data, Reading(dataset), dtype)
        resources = Resources(memory, workers, client, checkpoint, progress)
        return job.run(Target(out, out_dataset, overwrite), resources)

    def recover(
        self,
        scores: Any,
        *,
        dataset: str | None = None,
        out: PathLike | None = None,
        out_dataset: str = "recovered",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        standardized: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
    ) -> Any:
        """The samples that `scores` stand for, in the shape and units of the fitted data.

        With `standardized=True` the scale and the mean are not put back. To an integer `dtype`
        values are rounded and clipped. The other options are those of `project`.
        """
        job = apply.recovery(self, scores, Reading(dataset), dtype, standardized)
        resources = Resources(memory, workers, client, checkpoint, progress)
        return job.run(Target(out, out_dataset, overwrite), resources)

    def denoise(
        self,
        data: Any,
        *,
        dataset: str | None = None,
        out: PathLike | None = None,
        out_dataset: str = "denoised",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        standardized: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
    ) -> Any:
        """`project` and then `recover`, in one pass and with no scores stored."""
        job = apply.denoising(self, data, Reading(dataset), dtype, standardized)
        resources = Resources(memory, workers, client, checkpoint, progress)
        return job.run(Target(out, out_dataset, overwrite), resources)

    def outliers(
        self,
        data: Any,
        *,
        alpha: float = 0.01,
        dataset: str | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
    ) -> Outliers:
        """Each sample's T² and Q, from one pass, with the limits that a share `alpha` exceed.

        With `out` they become its arrays "t2" and "q". The other options are those of `project`.
        """
        job = Screening.of(self, data, Reading(dataset), alpha)
        return job.run(out, overwrite, Resources(memory, workers, client, checkpoint, progress))

    def to_sklearn(self) -> Any:
        """A fitted `PCA`, in a `Pipeline` if features must first be chosen, filled or scaled."""
        return export.to_sklearn(self)

    def truncate(self, k: int | float | str) -> "Model":
        """A model of the leading components: a count, a fraction of the variance, or a rule."""
        wanted, count = checked_count(k), None
        if isinstance(wanted, float):
            count = count_for_fraction(wanted, self.explained_variance, self.total_variance)
        elif not isinstance(wanted, str):
            count = wanted or self.n_components
        elif self._spectrum is not None:
            present = int(np.count_nonzero(~np.isnan(self.mean)))
            count = count_components(wanted, self._spectrum, self.n_samples, present)
        else:
            raise InputError(
                f"{wanted!r} needs the whole spectrum, and this fit found only the leading "
                f'variances. Fit again with `n_components="{wanted}"`.'
            )
        if count is None or count > self.n_components:
            raise InputError(
                f"{k!r} asks for more than the model's {self.n_components} components, which hold "
                f"{self.explained_variance_ratio.sum():.1%} of the variance. Fit again to get more."
            )
        errors = self._errors[:count]
        return replace(
            self,
            components=self.components[:count].copy(),
            explained_variance=self.explained_variance[:count],
            info=replace(self.info, error_estimate=float(errors.max())),
            _errors=errors,
        )

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model as plain HDF5 arrays, or as Zarr if `path` ends in ".zarr"."""
        write_record(path, model_file.record_of(self), overwrite)
