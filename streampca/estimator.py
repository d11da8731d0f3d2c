"""`StreamingPCA`: streampca behind the interface of scikit-learn's `PCA` and `IncrementalPCA`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from ._engine.resources import Resources
from ._errors import InputError, require
from ._fit import Batches, Fitting, adds_up, moments_suffice, prepare
from ._fit.preprocess import needed_by_fit
from ._model import Model, Moments, gaussian, old_pickles, schema_of
from ._model.checked_record import FORMAT_VERSION, check_version
from ._options import OPTIONS, Options
from ._source.reading import Reading
from ._source.source import Source
from ._source.streams import Stream, is_stream, refuse_checkpoint

require("sklearn", "sklearn", "StreamingPCA")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

from . import _estimator_input as inputs  # noqa: E402

__all__ = ["StreamingPCA"]

_RESOURCES = "memory", "workers", "client", "checkpoint", "progress"
_SVD_SOLVERS = "auto", "full", "covariance_eigh", "arpack", "randomized"
_NARROW = 1024  # features; up to here svd_solver="full" is the covariance solver


def _of_model(name: str) -> Any:
    """Return a read-only property that gives this attribute of `model_`."""
    return property(attrgetter(f"model_.{name}"))


class StreamingPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Principal component analysis of arrays, or of files of any size.

    `X` is whatever scikit-learn takes, or whatever `streampca.fit` does. No file is loaded whole.

    Parameters
    ----------
    n_components, whiten
        As for `PCA`. `n_components` may also be "gavish-donoho".
    svd_solver
        "covariance_eigh" is the covariance solver, and "full" that or the Gram solver. The
        others leave the choice to `solver`.
    tol, random_state
        The relative error at which the Krylov solver stops, with 0 for the default; and its seed,
        in place of `seed`.
    copy, batch_size, iterated_power, n_oversamples, power_iteration_normalizer
        Any value gives the same result: `X` is never changed, `memory` sets the size of the
        blocks, and `tol` ends the iteration.
    rows
        The samples to fit. `transform` takes them all. A batch of `partial_fit` may have none of
        them, but each value must be in some batch by the time that the components are used.
    steps, center, standardize, missing, feature_weights, solver, passes, precision, seed
    dataset, join, sample_axes, columns, image_size, gray, fill_value, strict
    memory, workers, client, checkpoint, progress
        As for `streampca.fit`.

    Attributes
    ----------
    model_ : streampca.Model
        The others are those of `PCA` and `IncrementalPCA`, and are read-only.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        random_state: Any = None,
        batch_size: int | None = None,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        steps: Any = (),
        center: bool = True,
        standardize: bool = False,
        missing: str = "error",
        feature_weights: Any = None,
        solver: str = "auto",
        passes: int | str = "auto",
        precision: str = "auto",
        seed: int = 0,
        dataset: Any = None,
        join: str = "exact",
        sample_axes: Any = None,
        columns: Any = None,
        rows: Any = None,
        image_size: tuple[int, int] | None = None,
        gray: bool = False,
        fill_value: float | None = None,
        strict: bool = True,
        memory: str | int | None = None,
        workers: int | None = None,
        client: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        progress: bool = False,
    ) -> None:
        # scikit-learn wants each parameter kept under its own name, untouched.
        given = locals()
        self.__dict__.update({name: given[name] for name in StreamingPCA._get_param_names()})

    def fit(self, X: Any, y: Any = None, *, sample_weights: Any = None) -> Self:
        """Fit afresh, as `streampca.fit` does. `sample_weights` are frequencies."""
        self._forget()
        return self._fit(inputs.checked(self, X, reset=True), sample_weights)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit to `X` and return its scores.

        An iterable is read once, into scratch space, because a loader may shuffle on every pass.
        """
        if not is_stream(X):
            return super().fit_transform(X, y, **fit_params)
        self._forget()
        resources = Resources(**self._pick(*_RESOURCES))
        refuse_checkpoint(resources)
        needed = needed_by_fit(
            Options(steps=self.steps), fit_params.get("sample_weights"), self.rows
        )
        data = Stream.of(X, Reading.of(inputs.reading_options(self)), resources, needed).spooled()
        return self._fit(data, **fit_params).model_.project(data, **self._pick(*_RESOURCES))

    def _forget(self) -> None:
        for stale in ("_fitted", "feature_names_in_"):
            self.__dict__.pop(stale, None)

    def _fit(self, data: Any, sample_weights: Any = None) -> Self:
        options, resources = self._options(data), Resources(**self._pick(*_RESOURCES))
        job = prepare(
            data,
            Reading(rows=self.rows, strict=self.strict),
            options,
            sample_weights,
            self.feature_weights,
            resources,
        )
        if isinstance(job, Fitting) and self._keeps_moments(data, options):
            model, moments = job.run_with_moments(keep=True)
            given = Batches(summed=moments)
            if moments is None:  # another solver was quicker
                given = self._add(given, data, sample_weights)
            self._fitted: Batches | Model = replace(given, fitted=model)
        else:
            self._fitted = model = job.run()
        self._describe(model)
        return self

    def partial_fit(
        self, X: Any, y: Any = None, check_input: bool = True, *, sample_weights: Any = None
    ) -> Self:
        """Add samples, even one. The components are found only when they are next used.

        The input is checked whatever `check_input` says, since that costs no copy. A frame's
        columns are put in the order of the first batch, whereas `transform` refuses another order.
        """
        before, options = getattr(self, "_fitted", Batches()), self._options(None)
        if isinstance(before, Model) or not adds_up(options):
            raise InputError(
                "`partial_fit` adds to a covariance matrix, and this estimator keeps none. Use "
                '`solver="covariance"`, with the default `missing=`, `passes=` and `precision=`, '
                "and with `steps=` that learn nothing, or those of a model."
            )
        first = not self.__sklearn_is_fitted__()
        data = inputs.checked(self, X if first else inputs.in_fitted_order(self, X), reset=first)
        self._fitted = self._add(
            replace(before, options=self._for_fit(options)), data, sample_weights
        )
        if first and isinstance(data, Source | Iterator | Moments):
            self._describe(self._fitted.moments)
        return self

    def transform(self, X: Any) -> Any:
        """Return the scores, (samples, components). To write a file, use `model_.project`."""
        model = self.model_
        return model.project(inputs.for_model(self, X), **self._pick(*_RESOURCES, "strict"))

    def inverse_transform(self, X: Any) -> Any:
        scores = inputs.checked_scores(X)
        return self.model_.recover(scores, **self._pick(*_RESOURCES, "strict"))

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the log-likelihood of each sample under probabilistic PCA."""
        model = self.model_
        # The limits are not used, and at this `alpha` they are never in doubt.
        options = self._pick(*_RESOURCES, "strict")
        found = model.outliers(inputs.for_model(self, X), alpha=0.5, **options)
        return gaussian.log_density(model, found.t2, found.q)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the samples that are not dropped."""
        return float(np.nanmean(self.score_samples(X)))

    def get_covariance(self) -> np.ndarray:
        return gaussian.covariance(self.model_)

    def get_precision(self) -> np.ndarray:
        return gaussian.precision(self.model_)

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        try:
            model = self._fitted if isinstance(self._fitted, Model) else self._fitted.model
        except InputError as error:
            # There may be too few samples so far. `dir` and `hasattr` tolerate a NotFittedError.
            raise NotFittedError(f"`partial_fit` has no model yet: {error}") from error
        # As in scikit-learn, whitening is no part of the fit, and may be changed after it.
        return model if model.whiten == self.whiten else replace(model, whiten=bool(self.whiten))

    components_ = _of_model("components")
    explained_variance_ = _of_model("explained_variance")
    explained_variance_ratio_ = _of_model("explained_variance_ratio")
    singular_values_ = _of_model("singular_values")
    n_components_ = _n_features_out = _of_model("n_components")

    @property
    def n_samples_seen_(self) -> int | float:
        check_is_fitted(self)
        return self._fitted.n_samples

    n_samples_ = n_samples_seen_

    @property
    def mean_(self) -> np.ndarray:
        return self._statistics().mean

    @property
    def var_(self) -> np.ndarray:
        """The variance of each feature, with the divisor n as in `IncrementalPCA`."""
        std, n = self._statistics().std, self.n_samples_seen_
        return std**2 * (1 - 1 / n) if n > 1 else 0 * self.mean_

    @property
    def noise_variance_(self) -> float:
        return gaussian.noise_variance(self.model_)

    def __getitem__(self, index: int) -> SimpleNamespace:
        """Return writable copies of the fitted arrays as item -1, for HyperSpy.

        HyperSpy treats any estimator with a `steps` attribute as a Pipeline. It takes the last
        item and rescales that item's arrays in place.
        """
        if index != -1:
            raise IndexError("StreamingPCA is one estimator, not a Pipeline.")
        names = ["components_", "explained_variance_"]
        if self.center:
            names.append("mean_")
        return SimpleNamespace(**{name: getattr(self, name).copy() for name in names})

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_clone__(self) -> Self:
        """Return an unfitted copy that shares the Dask client, since a client cannot be copied."""
        bare = type(self).__new__(type(self))
        bare.__dict__.update(vars(self), client=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(client=self.client)

    def __getstate__(self) -> dict[str, Any]:
        """Return the parameters with `client` as None, `_format_version`, and any `_fitted`.

        `_fitted` is a `Model` or the dictionary of `Batches.state`, so no private class is named.
        """
        state: dict[str, Any] = dict(super().__getstate__())
        state |= {"client": None, "_format_version": FORMAT_VERSION}
        if isinstance(state.get("_fitted"), Batches):
            state["_fitted"] = state["_fitted"].state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = vars(StreamingPCA()) | state  # an older pickle lacks the newer parameters
        check_version("The pickle", state.pop("_format_version"))
        if isinstance(state.get("_fitted"), dict):
            state["_fitted"] = Batches.from_state(state["_fitted"])
        super().__setstate__(state)

    def _pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _describe(self, fitted: Model | Moments) -> None:
        """Set the attributes in which scikit-learn expects the count and names of the features."""
        schema = schema_of(fitted)
        self.n_features_in_ = schema.width
        if schema.feature_names:
            self.feature_names_in_ = np.array(schema.feature_names, object)

    def _options(self, data: Any) -> Options:
        """Translate the parameters into the options of `streampca.fit` that decide the result."""
        if self.svd_solver not in _SVD_SOLVERS:
            raise InputError(
                f"`svd_solver=` must be one of {_SVD_SOLVERS}, not {self.svd_solver!r}."
            )
        options = {name: getattr(self, name) for name in OPTIONS if hasattr(self, name)}
        options["tol"] = self.tol or Options.tol
        if self.solver == "auto" and self.svd_solver in ("full", "covariance_eigh"):
            n, d = inputs.shape_of(data) or (0, 0)
            wide = self.svd_solver == "full" and d > max(n, _NARROW)
            options["solver"] = "gram" if wide else "covariance"
        if isinstance(self.random_state, Integral):
            options["seed"] = self.random_state
        elif self.random_state is not None:
            options["seed"] = check_random_state(self.random_state).randint(2**31)
        return Options(**options)

    def _for_fit(self, options: Options) -> dict[str, Any]:
        """Return the arguments of `fit` for moments. `passes` does not apply to moments."""
        chosen = {name: getattr(options, name) for name in OPTIONS if name != "passes"}
        return chosen | self._pick("feature_weights", "strict")

    def _keeps_moments(self, data: Any, options: Options) -> bool:
        """Return whether `fit` should keep the moments, so that `partial_fit` can add to them.

        Feature weights that are given by name are read from the data's file, which moments lack.
        """
        shape = inputs.shape_of(data)
        if shape is None or isinstance(self.feature_weights, str):
            return False
        return moments_suffice(options, shape[1], Resources(self.memory).budget)

    def _add(self, before: Batches, data: Any, weights: Any) -> Batches:
        before = replace(before, resources=self._pick("memory", "workers"))
        return before.with_batch(
            data, sample_weights=weights, **self._pick("steps", "rows", "strict", *_RESOURCES)
        )

    def _statistics(self) -> Model | Moments:
        check_is_fitted(self)
        return self._fitted if isinstance(self._fitted, Model) else self._fitted.moments


old_pickles.accept_estimators(StreamingPCA)
