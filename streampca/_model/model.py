"""`Model` and `RotatedModel`, the results of a fit, and `load`, which reads them from a file."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._errors import InputError
from .._numerics.rank import count_components, count_for_fraction
from .._options import checked_count
from .._output import PathLike, read_record
from .._privacy import shown
from . import display, export, files, labelled, old_pickles, onnx_export, pickles
from .applicable import Applicable
from .checked_record import Fields
from .compare import Comparison, compare_models
from .moments import Moments, summary_of
from .parameters import Parameters, count_varying
from .rotation import as_rotated, rotation_of
from .schema import Schema


@dataclass(frozen=True, eq=False, repr=False)
class Model(Parameters, Applicable):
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
        Each component's variance, its share of `total_variance`, and its singular value. Beyond
        the data's numerical rank the variance is exactly 0. Such a component only completes the
        orthonormal set, and its whitened score is 0.
    sampling_error : (k,) array
        The sampling error of each variance.
    total_variance : float
        The variance of all the components, whether they were kept or not.
    mean, std : (d,) arrays
        Each feature's mean and standard deviation; NaN if it was missing in every sample.
    scale : (d,) array
        What each feature was divided by. It is 1 for a constant feature.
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
    def _applied(self) -> Parameters:
        return self

    @property
    def sampling_error(self) -> np.ndarray:
        """The sampling error of each variance, by the rule of North and others (1982).

        The rule assumes independent samples. The data cannot tell two components apart if their
        variances differ by less than this error.
        """
        return self.explained_variance * np.sqrt(2 / self.n_samples)

    def to_xarray(self) -> Any:
        """Return the components and mean on the data's grid, and the variances, as a Dataset.

        `regression` is the change in each feature for one standard deviation of each score. It
        undoes the scaling and the weights, and any last steps that only scale, such as "zscore"
        without a limit. It undoes no other step, so it is in logarithms after "log1p".
        `correlation` is each feature's correlation with each score. A feature that was left out, or
        was missing in every sample, is NaN. The coordinate `component` counts from 1.
        """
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

        The result unpickles without streampca. With "l2" or `normalize` it has no
        `inverse_transform`. It refuses a sample that `missing="drop"` would skip, and fills only
        dense data. If the model was fitted to a table, give it just the columns that the fit read.
        """
        return export.to_sklearn(self, normalize)

    def to_onnx(self, *, normalize: bool = False) -> Any:
        """Return the projection as an `onnx.ModelProto`, from float32 "X" to float32 "scores".

        Each row of "X" is a stored sample, flattened. `normalize` is as for `project`.

        The graph repeats `columns`, `fill_value`, the steps and `missing="mean"`, but not "em". It
        does not unpack values, resize images or put features in order. Its metadata, in JSON, has
        the `stored_shape` of a sample. If the features have names, `feature_names` lists those that
        the graph reads, and `columns` gives the column of "X" for each. The graph uses only the
        standard operators of opset 13, and may take at most 2 GB.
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
class RotatedModel(Applicable):
    """The components that `Model.rotate` returns. Together they explain the same variance.

    Their scores are uncorrelated, with the variances `explained_variance`, or 1 if whitened.
    They span the same space as the model's, so `denoise` and `outliers` give the same results.

    Attributes
    ----------
    components : (k, d) array
        Rows of unit length, which need not be orthogonal, by descending variance.
    explained_variance, explained_variance_ratio : (k,) arrays
    """

    _model: Model  # it projects and recovers with the rotation, but its fields are unrotated

    @property
    def _applied(self) -> Parameters:
        return self._model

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

    The contents are checked, and reading takes time and memory only in proportion to the file's
    size. But the checks cannot stop a file that was built to attack the HDF5 library itself. A
    model in Zarr does not pass through that library.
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
