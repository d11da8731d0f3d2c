"""The result of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from .. import _format_table
from .._engine.resources import Resources
from .._errors import InputError
from .._numerics.rank import count_components, count_for_fraction
from .._options import checked_count
from .._output import PathLike, Target, read_record
from .._privacy import shown
from .._source.reading import OpenOptions, Reading
from .._source.streams import is_stream
from .._steps import labels_needed
from . import display, export, files, labelled, old_pickles, pickles
from .call import Call, whole_stream
from .checked_record import Fields
from .denoise import Denoise
from .moments import Moments, summary_of
from .outliers import Outliers, Screening
from .parameters import Parameters, count_varying, treating
from .project import Project
from .recover import Recover
from .rotation import as_rotated, rotation_of
from .schema import Schema


@dataclass(frozen=True, eq=False, repr=False)
class Model(Parameters):
    """Principal components, as `fit` and `load` return them. A model never changes.

    scores = ((x − mean) / scale · feature_weights) @ components.T, without the mean if not
    `center`, and divided by √explained_variance if `whiten`.

    x is a sample after the model's `steps`, and d counts the features that those leave.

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

    def __repr__(self) -> str:
        return (
            f"<streampca.Model: {self.n_components} components of {self.n_features} features, "
            f"{self.explained_variance_ratio.sum():.1%} of the variance of "
            f"{self.n_samples:,} samples>"
        )

    def _repr_html_(self) -> str:
        return display.notebook_html(self)

    @property
    def sampling_error(self) -> np.ndarray:
        """Of each variance, by North and others (1982), if the samples are independent.

        Components whose variances lie within it of each other are not told apart by the data.
        """
        return self.explained_variance * np.sqrt(2 / self.n_samples)

    def project(
        self,
        data: Any,
        *,
        shard: tuple[int, int] | None = None,
        missing: str | None = None,
        out: PathLike | None = None,
        out_dataset: str = "scores",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        normalize: bool = False,
        carry: str | Sequence[str] | None = None,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Any:
        """The scores of `data`, of shape (*samples, k).

        Parameters
        ----------
        data
            As for `fit`. The fit's `steps` are applied again.
        shard : (i, n), optional
            Only part i, from 0, of n nearly equal parts of the samples. A glob joins the outputs.
        missing : "error", "mean", "drop" or "em", optional
            In place of the model's own. "em" fits the scores to the features that are present.
            With it or "mean", the data may lack some named features.
        out : path or URL, optional
            A file or store, new or not, in which to put the array `out_dataset`. Its `Source` is
            returned. Without `out` the result is an array.
        dtype : optional
            By default float32 for float32 and narrower input, else float64.
        overwrite : bool
            Whether an array of that name may be replaced. Nothing else ever is.
        normalize : bool
            Whether to scale each sample's scores to unit length.
        carry : name or names, optional
            Label columns of the data to copy into a CSV or Parquet `out`. "index" stands for the
            samples' own names.
        keep_labels : bool
            Whether to return a DataArray, or a frame for a table of samples, not a bare array.
        memory, workers, client, checkpoint, progress
            As for `fit`.
        **reading
            Any option of `open`. The fit's `dataset`, `sample_axes`, `columns`, `image_size` and
            `gray` apply again, unless others are given.
        """
        verb = Project(treating(self, missing), dtype, normalize)
        resources = Resources(memory, workers, client, checkpoint, progress)
        call = Call(verb, reading, resources, shard, carry)
        return call.result(data, Target(out, out_dataset, overwrite), keep_labels)

    def recover(
        self,
        scores: Any,
        *,
        shard: tuple[int, int] | None = None,
        out: PathLike | None = None,
        out_dataset: str = "recovered",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        standardized: bool = False,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Any:
        """The samples that `scores` stand for, in the shape and units of the fitted data.

        With `standardized=True` the scale and the mean are not put back. To an integer `dtype`
        values are rounded and clipped. The other options are those of `project`.
        """
        verb = Recover(self, dtype, standardized)
        resources = Resources(memory, workers, client, checkpoint, progress)
        call = Call(verb, reading, resources, shard)
        return call.result(scores, Target(out, out_dataset, overwrite), keep_labels)

    def denoise(
        self,
        data: Any,
        *,
        shard: tuple[int, int] | None = None,
        missing: str | None = None,
        out: PathLike | None = None,
        out_dataset: str = "denoised",
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        standardized: bool = False,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Any:
        """`project` and then `recover`, in one pass and with no scores stored."""
        verb = Denoise(treating(self, missing), dtype, standardized)
        resources = Resources(memory, workers, client, checkpoint, progress)
        call = Call(verb, reading, resources, shard)
        return call.result(data, Target(out, out_dataset, overwrite), keep_labels)

    def outliers(
        self,
        data: Any,
        *,
        alpha: float = 0.01,
        shard: tuple[int, int] | None = None,
        missing: str | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
        carry: str | Sequence[str] | None = None,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Outliers:
        """Each sample's T² and Q, from one pass, with the limits that a share `alpha` exceed.

        With `out` they become its arrays "t2" and "q". The other options are those of `project`.
        """
        model, asked = treating(self, missing), Reading.given(reading)
        resources = Resources(memory, workers, client, checkpoint, progress)
        if is_stream(data):
            needed = replace(labels_needed(model._schema.steps), coordinates=True, carry=carry)
            data, asked = whole_stream(Project(model).open, data, asked, resources, needed)
        job = Screening.of(model, data, asked, alpha, carry=carry, shard=shard)
        return job.run(out, overwrite, resources)

    def annotate(
        self,
        target: Any,
        *,
        missing: str | None = None,
        dtype: DTypeLike | None = None,
        overwrite: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> None:
        """Write `obsm/X_pca`, `varm/PCs` and `uns/pca`, as scanpy's PCA does.

        `target` is an AnnData, or the path of its .h5ad file or Zarr store. Results that it already
        has are replaced only with `overwrite`. The other options are those of `project`.
        """
        annotation = _format_table.load(_format_table.ANNOTATION)
        job = annotation.of(
            treating(self, missing), target, Reading.given(reading), dtype, overwrite
        )
        job.run(Resources(memory, workers, client, checkpoint, progress))

    def to_xarray(self) -> Any:
        """A Dataset with the components and the mean on the data's grid, and the variances."""
        return labelled.maps(self, sampling_error=self.sampling_error)

    def rotate(self) -> "RotatedModel":
        """The varimax rotation of all the components, after which each has few large loadings."""
        return RotatedModel(replace(self, _rotation=rotation_of(self)))

    def to_sklearn(self) -> Any:
        """A fitted `PCA`, in a `Pipeline` if features must first be chosen, filled or scaled."""
        return export.to_sklearn(self)

    def truncate(self, k: int | float | str) -> "Model":
        """A model of the leading components: a count, a fraction of the variance, or a rule."""
        if self._rotation is not None:
            raise InputError(
                "The components are rotated, so none can be left out. Fit again with "
                f"`n_components={k}` and rotate those."
            )
        wanted, count = checked_count(k), None
        if isinstance(wanted, float):
            count = count_for_fraction(wanted, self.explained_variance, self.total_variance)
        elif not isinstance(wanted, str):
            count = wanted or self.n_components
        elif self._spectrum is not None:
            count = count_components(wanted, self._spectrum, self.n_samples, count_varying(self))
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
        files.write_model(path, self, overwrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(pickles.model_state(self, "Model"))


@dataclass(frozen=True, eq=False, repr=False)
class RotatedModel:
    """Components after `Model.rotate`. Together they explain what they did before.

    Their scores are uncorrelated, with the variances `explained_variance`, or 1 if whitened.

    Attributes
    ----------
    components : (k, d) array
        Rows of unit length, not orthogonal, by descending variance.
    explained_variance, explained_variance_ratio : (k,) arrays
    """

    _model: Model  # whose maps are rotated, and whose fields are not

    @cached_property
    def _rotated(self) -> Model:
        return as_rotated(self._model)

    @property
    def components(self) -> np.ndarray:
        return self._rotated.components

    @property
    def explained_variance(self) -> np.ndarray:
        return self._rotated.explained_variance

    @property
    def explained_variance_ratio(self) -> np.ndarray:
        return self._rotated.explained_variance_ratio

    def __repr__(self) -> str:
        return repr(self._model).replace("Model", "RotatedModel")

    def _repr_html_(self) -> str:
        return display.notebook_html(self._model)

    def project(self, data: Any, **options: Any) -> Any:
        """As `Model.project`."""
        return self._model.project(data, **options)

    def recover(self, scores: Any, **options: Any) -> Any:
        """As `Model.recover`."""
        return self._model.recover(scores, **options)

    def to_xarray(self) -> Any:
        """As `Model.to_xarray`, without `sampling_error`, which is that of an eigenvalue."""
        return labelled.maps(self._rotated).assign_attrs(rotation="varimax")

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        self._model.save(path, overwrite=overwrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(pickles.model_state(self._model, "RotatedModel"))


def unwrapped(model: Model | RotatedModel) -> Model:
    """What the jobs take. It projects and recovers as `model` does."""
    return model._model if isinstance(model, RotatedModel) else model


def wrapped(model: Model) -> Model | RotatedModel:
    """What users get."""
    return model if model._rotation is None else RotatedModel(model)


def load(path: PathLike) -> Model | RotatedModel | Moments:
    """What `save` wrote. A file from anywhere is checked first."""
    fields = Fields(shown(path), read_record(path))
    if fields.choice("streampca_kind", ("model", "moments")) == "moments":
        return Moments(files.read_summary(fields))
    return wrapped(Model(**files.read_parameters(fields)))


def _unpickle(state: dict[str, Any]) -> Model | RotatedModel | Moments:
    """Rebuild a pickled object. Pickles call `streampca._unpickle`, a name that must stay."""
    if state["class"] == "Moments":
        return Moments(pickles.read_summary(state))
    model = Model(**pickles.read_parameters(state))
    return RotatedModel(model) if state["class"] == "RotatedModel" else model


_unpickle.__module__ = "streampca"
old_pickles.accept_models(Model, RotatedModel, Moments, _unpickle)


def schema_of(holder: Model | RotatedModel | Moments) -> Schema:
    return summary_of(holder).schema if isinstance(holder, Moments) else unwrapped(holder)._schema
