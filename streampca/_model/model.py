"""`Model` and `RotatedModel`, the results of a fit, and `load`, which reads them from a file."""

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
from . import display, export, files, labelled, old_pickles, onnx_export, pickles
from .call import Call, whole_stream
from .checked_record import Fields
from .compare import Comparison, compare_models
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

    scores = ((x − mean) / scale · feature_weights) @ components.T

    The mean is left out if not `center`, and the scores are divided by √explained_variance if
    `whiten`. Here x is a sample after the model's `steps`. Below, k counts the components, and d
    counts the features after the steps.

    Attributes
    ----------
    components : (k, d) array
        Orthonormal rows, by descending variance. The largest loading of each is positive.
    explained_variance, explained_variance_ratio, singular_values : (k,) arrays
        Each component's variance, its share of `total_variance`, and its singular value.
    sampling_error : (k,) array
        The sampling error of each variance.
    total_variance : float
        The variance of all the components, whether they were kept or not.
    mean, std : (d,) arrays
        Each feature's mean and standard deviation; NaN if it was missing in every sample.
    scale : (d,) array
        What each feature was divided by.
    feature_weights : (d,) array or None
        What each feature was multiplied by.
    n_samples : int or float
        The number of samples, where each counts as often as its weight says.
    n_components, n_features : int
    feature_shape : tuple of int
    feature_names : tuple of str, or None
    steps, center, standardize, whiten, missing
        As they were given to `fit`.
    info
        How the model was fitted: `solver`, the `reason` for it, `kernel`, `passes`,
        `error_estimate` and `warnings`.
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
        """The sampling error of each variance, by the rule of North and others (1982).

        The rule assumes independent samples. The data cannot tell two components apart if their
        variances differ by less than this error.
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
        """Return the scores of `data`, of shape (*samples, k).

        Parameters
        ----------
        data
            Anything that `open` takes, an iterable of blocks of samples, or one sample alone.
            Its features are matched to the model's by their labels, and the model's `steps` are
            applied to it.
        shard : (i, n), optional
            Project only part i of n nearly equal parts of the samples, counted from 0. To join
            the outputs, open them with a glob.
        missing : "error", "mean", "drop" or "em", optional
            What to do about NaN, in place of the model's own option. "em" fits the scores to the
            features that are present, and "drop" gives the sample NaN scores. Only if "em"
            or "mean" is given here may the data lack some of the model's named features.
        out : path or URL, optional
            A new or existing file or store to write the result to. Its suffix gives the format.
        out_dataset : str
            The name of the array in `out`.
        dtype : optional
            The type of the result. By default it is float32 for float32 and narrower input, and
            otherwise float64. For an integer type, values are rounded and clipped.
        overwrite : bool
            Whether an existing array `out_dataset` may be replaced. Nothing else ever is.
        normalize : bool
            Whether to scale each sample's scores to unit length.
        carry : str or list of str, optional
            The label columns of the data to copy into a CSV or Parquet `out`. "index" stands for
            the samples' own names.
        keep_labels : bool
            Whether to return a DataArray, or a frame for a table, instead of a bare array. This
            cannot be combined with `out`.
        memory, workers, client, checkpoint, progress
            As for `fit`.
        **reading
            Any option of `open`. The fit's `dataset`, `sample_axes`, `columns`, `image_size` and
            `gray` apply again, unless others are given.

        Returns
        -------
        array, DataArray, frame or Source
            With `out`, the `Source` of the array that was written. Otherwise the scores in
            memory, or as a lazy Dask array if the data is a Dask array.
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
        step_units: bool = False,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Any:
        """Return the samples that `scores` stand for, in the shape and units of the fitted data.

        The model's steps are undone, and the call is refused if one of them cannot be.

        Parameters
        ----------
        scores
            Scores such as `project` returns or writes, in any form that it takes as data.
        standardized : bool
            Whether to leave the result centred and scaled, with no step undone.
        step_units : bool
            Whether to stop at a step that cannot be undone, such as "total" or "l2", and give the
            result in the units that this step leaves.
        shard, out, out_dataset, dtype, overwrite, keep_labels
            As for `project`.
        memory, workers, client, checkpoint, progress
            As for `fit`.
        **reading
            Any option of `open`. By default, the dataset "scores" is read if the file has one.

        Returns
        -------
        array, DataArray, frame or Source
            As for `project`.
        """
        verb = Recover(self, dtype, standardized, step_units)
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
        step_units: bool = False,
        keep_labels: bool = False,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: PathLike | None = None,
        progress: bool = False,
        **reading: Unpack[OpenOptions],
    ) -> Any:
        """Project the data and recover it again in one pass, without storing the scores.

        Parameters
        ----------
        data, shard, missing, out, out_dataset, dtype, overwrite, keep_labels, **reading
            As for `project`.
        standardized, step_units : bool
            As for `recover`.
        memory, workers, client, checkpoint, progress
            As for `fit`.

        Returns
        -------
        array, DataArray, frame or Source
            As for `project`.
        """
        verb = Denoise(treating(self, missing), dtype, standardized, step_units)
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
        """Find each sample's distances T² and Q from the model in one pass, and their limits.

        Parameters
        ----------
        data, shard, missing, overwrite, carry, **reading
            As for `project`.
        alpha : float
            The share of ordinary samples that is expected to exceed each limit.
        out : path or URL, optional
            A file or store to which the distances are written, as the arrays "t2" and "q".
        memory, workers, client, checkpoint, progress
            As for `fit`.

        Returns
        -------
        Outliers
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
        """Write `obsm/X_pca`, `varm/PCs` and `uns/pca` into an AnnData, as scanpy's PCA does.

        Parameters
        ----------
        target
            An AnnData, or the path of its .h5ad file or Zarr store. Its own cells are projected.
        overwrite : bool
            Whether results that the target already has may be replaced.
        missing, dtype
            As for `project`.
        memory, workers, client, checkpoint, progress
            As for `fit`.
        **reading
            As for `project`, except for `rows`, since every cell needs its scores.
        """
        annotation = _format_table.load(_format_table.ANNOTATION)
        job = annotation.of(
            treating(self, missing), target, Reading.given(reading), dtype, overwrite
        )
        job.run(Resources(memory, workers, client, checkpoint, progress))

    def to_xarray(self) -> Any:
        """Return the components and mean on the data's grid, and the variances, as a Dataset."""
        return labelled.maps(self, sampling_error=self.sampling_error)

    def rotate(self) -> "RotatedModel":
        """Return the components after a varimax rotation, which gives each few large loadings."""
        return RotatedModel(replace(self, _rotation=rotation_of(self)))

    def compare(self, other: "Model | RotatedModel", *, strict: bool = True) -> Comparison:
        """Return the principal angles to another model, and its nearest components.

        The features are lined up by label, and those that both models have are compared. Models
        whose units, steps or scaling differ are refused, or with `strict=False` get a warning.
        """
        return compare_models(self, unwrapped(other), strict)

    def to_sklearn(self, *, normalize: bool = False) -> Any:
        """Return the model as a fitted scikit-learn `PCA`.

        It comes in a `Pipeline` if it needs more, such as picking, filling or scaling features. The
        model's steps must be affine or "l2". `normalize` is as for `project`.
        """
        return export.to_sklearn(self, normalize)

    def to_onnx(self, *, normalize: bool = False) -> Any:
        """Return the projection as an `onnx.ModelProto`, from float32 "X" to float32 "scores".

        Each row of "X" is a stored sample, flattened. `normalize` is as for `project`.
        """
        return onnx_export.to_onnx(self, normalize)

    def truncate(self, k: int | float | str) -> "Model":
        """Return a model that has only the leading components.

        `k` is a count, a fraction of the variance, or one of the rules "mle" and "gavish-donoho",
        as `n_components` is for `fit`.
        """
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
        """Write the model as plain HDF5 arrays, or as Zarr if `path` ends in ".zarr".

        `load` reads the file. An existing model is replaced only with `overwrite`.
        """
        files.write_model(path, self, overwrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(pickles.model_state(self, "Model"))


@dataclass(frozen=True, eq=False, repr=False)
class RotatedModel:
    """The components that `Model.rotate` returns. Together they explain the same variance.

    Their scores are uncorrelated, with the variances `explained_variance`, or 1 if whitened.

    Attributes
    ----------
    components : (k, d) array
        Rows of unit length, which need not be orthogonal, by descending variance.
    explained_variance, explained_variance_ratio : (k,) arrays
    """

    _model: Model  # it projects and recovers with the rotation, but its fields are unrotated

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
        """Return the rotated scores of `data`. The options are those of `Model.project`."""
        return self._model.project(data, **options)

    def recover(self, scores: Any, **options: Any) -> Any:
        """Return the samples for rotated scores. The options are those of `Model.recover`."""
        return self._model.recover(scores, **options)

    def to_xarray(self) -> Any:
        """Return a Dataset like that of `Model.to_xarray`, but with the rotated components.

        It has no `sampling_error`, which is defined only for eigenvalues.
        """
        return labelled.maps(self._model).assign_attrs(rotation="varimax")

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the rotated model to a file, as `Model.save` does."""
        self._model.save(path, overwrite=overwrite)

    def compare(self, other: "Model | RotatedModel", *, strict: bool = True) -> Comparison:
        """Compare the rotated components with another model's, as `Model.compare` does."""
        return self._model.compare(other, strict=strict)

    def to_onnx(self, *, normalize: bool = False) -> Any:
        """Return the projection to rotated scores as ONNX, as `Model.to_onnx` does."""
        return self._model.to_onnx(normalize=normalize)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(pickles.model_state(self._model, "RotatedModel"))


def unwrapped(model: Model | RotatedModel) -> Model:
    """Return the plain `Model` that jobs take. It projects and recovers as `model` does."""
    return model._model if isinstance(model, RotatedModel) else model


def wrapped(model: Model) -> Model | RotatedModel:
    """Return the model as users see it, which is a `RotatedModel` if it has a rotation."""
    return model if model._rotation is None else RotatedModel(model)


def load(path: PathLike) -> Model | RotatedModel | Moments:
    """Read a model or moments from a file that `save` wrote.

    The contents are checked, so the file may come from anywhere.
    """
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
