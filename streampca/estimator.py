"""`StreamingPCA`: streampca behind the interface of scikit-learn's `PCA` and `IncrementalPCA`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from operator import attrgetter
from typing import Any, Self

import numpy as np

from ._engine.resources import Resources
from ._errors import InputError, require
from ._fit.batches import Batches
from ._fit.fit import fit
from ._fit.options import checked
from ._model import gaussian
from ._model.model import Model
from ._model.moments import Moments
from ._model.outliers import measuring
from ._numerics.problem import Options
from ._source import Source, open
from ._storage.output import Target
from ._storage.reading import Reading

require("sklearn", "sklearn", "StreamingPCA")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError  # noqa: E402
from sklearn.utils import check_array, check_random_state  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["StreamingPCA"]

# Nothing is cast or copied, and streampca finds NaN as it reads.
_AS_IT_IS: dict[str, Any] = {"accept_sparse": True, "dtype": "numeric", "ensure_all_finite": False}
_RESOURCES = "memory", "workers", "client", "checkpoint", "progress"
_SVD_SOLVERS = "auto", "full", "covariance_eigh", "arpack", "randomized"
_NARROW = 1024  # features; up to here `fit` keeps its moments, so that `partial_fit` can go on


def _of_model(name: str) -> Any:
    return property(attrgetter(f"model_.{name}"))


class StreamingPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Principal component analysis of arrays, or of files of any size.

    `X` is whatever scikit-learn takes; or a path, a glob, a `Source`, or an h5py, Zarr, xarray or
    Dask array, none of which is loaded whole.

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
    center, standardize, missing, feature_weights, solver, passes, precision, seed
    dataset, sample_axes, columns, memory, workers, client, checkpoint, progress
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
        center: bool = True,
        standardize: bool = False,
        missing: str = "error",
        feature_weights: Any = None,
        solver: str = "auto",
        passes: int | str = "auto",
        precision: str = "auto",
        seed: int = 0,
        dataset: str | None = None,
        sample_axes: Any = None,
        columns: Any = None,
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
        """Fit afresh. `sample_weights` are frequencies, as for `streampca.fit`."""
        for stale in ("_fitted", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        data = self._checked(X, reset=True)
        options = self._options(data)
        if self._keeps_moments(data, options):
            batches = self._add(Batches(), data, sample_weights, options)
            model = batches.model
            self._fitted: Batches | Model = batches
        else:
            resources = self._pick(*_RESOURCES)
            self._fitted = model = fit(data, **options, sample_weights=sample_weights, **resources)
        self._describe(model.n_features, model.feature_names)
        return self

    def partial_fit(self, X: Any, y: Any = None, *, sample_weights: Any = None) -> Self:
        """Add samples, even one. The components are found only when they are next used."""
        before, options = getattr(self, "_fitted", Batches()), self._options(None)
        if isinstance(before, Model) or not self._sums_serve(options):
            raise InputError(
                "`partial_fit` adds to a covariance matrix, and this estimator keeps none. Use "
                '`solver="covariance"`, with the default `missing=`, `passes=` and `precision=`.'
            )
        first = not self.__sklearn_is_fitted__()
        data = self._checked(X, reset=first)
        self._fitted = self._add(before, data, sample_weights, options)
        if first and (isinstance(data, Source | Iterator)):
            self._describe(self._fitted.moments.n_features, getattr(data, "feature_names", None))
        return self

    def transform(self, X: Any) -> Any:
        """The scores, (samples, components). To write them to a file, use `model_.project`."""
        model = self.model_
        return model.project(self._checked(X, reset=False), **self._pick(*_RESOURCES))

    def inverse_transform(self, X: Any) -> Any:
        scores = X if _is_stored(X) else check_array(X, **_AS_IT_IS)
        return self.model_.recover(scores, **self._pick(*_RESOURCES))

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-likelihood of each sample under probabilistic PCA."""
        model = self.model_
        job = measuring(model, self._checked(X, reset=False), Reading())
        both = np.asarray(job.run(Target(None, "distances"), Resources(**self._pick(*_RESOURCES))))
        return gaussian.log_density(model, both[..., 0], both[..., 1])

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the samples that are not dropped."""
        return float(np.nanmean(self.score_samples(X)))

    def get_covariance(self) -> np.ndarray:
        return gaussian.covariance(self.model_)

    def get_precision(self) -> np.ndarray:
        return gaussian.precision(self.model_)

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        try:
            return self._fitted if isinstance(self._fitted, Model) else self._fitted.model
        except InputError as error:  # as for too few samples so far; `dir` must still work
            raise NotFittedError(f"`partial_fit` has no model yet: {error}") from error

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
        """Divided by n, as in `IncrementalPCA`."""
        std, n = self._statistics().std, self.n_samples_seen_
        return std**2 * (1 - 1 / n) if n > 1 else 0 * self.mean_

    @property
    def noise_variance_(self) -> float:
        return gaussian.noise_variance(self.model_)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_clone__(self) -> Self:
        """A Dask client cannot be copied, so clones share it."""
        bare = type(self).__new__(type(self))
        bare.__dict__.update(vars(self), client=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(client=self.client)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}

    def _pick(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _checked(self, X: Any, reset: bool) -> Any:
        """Arrays and frames go through scikit-learn's checks, and the rest through streampca's."""
        reading = self._pick("sample_axes", "columns")
        if isinstance(X, Iterator):
            return (open(block, **reading) for block in X)
        if _is_stored(X) or self.sample_axes is not None or self.columns is not None:
            return open(X, dataset=self.dataset if _is_path(X) else None, **reading)
        return validate_data(self, X, reset=reset, **_AS_IT_IS)

    def _describe(self, width: int, names: tuple[str, ...] | None) -> None:
        self.n_features_in_ = width
        if names:
            self.feature_names_in_ = np.array(names, object)

    def _options(self, data: Any) -> dict[str, Any]:
        """Those of `streampca.fit` that decide the result."""
        if self.svd_solver not in _SVD_SOLVERS:
            raise InputError(
                f"`svd_solver=` must be one of {_SVD_SOLVERS}, not {self.svd_solver!r}."
            )
        options = self._pick(*vars(Options()))
        options["tol"] = self.tol or Options.tol
        if self.solver == "auto" and self.svd_solver in ("full", "covariance_eigh"):
            n, d = _shape(data) or (0, 0)
            wide = self.svd_solver == "full" and d > max(n, _NARROW)
            options["solver"] = "gram" if wide else "covariance"
        if isinstance(self.random_state, Integral):
            options["seed"] = self.random_state
        elif self.random_state is not None:
            options["seed"] = check_random_state(self.random_state).randint(2**31)
        return vars(checked(Options(**options))) | self._pick("feature_weights")

    def _sums_serve(self, options: dict[str, Any]) -> bool:
        """Gaps are filled or dropped by what all the data shows, which no batch knows."""
        plain = self.missing == "error" and self.passes == "auto" and self.precision != "float32"
        return plain and options["solver"] in ("auto", "covariance")

    def _keeps_moments(self, data: Any, options: dict[str, Any]) -> bool:
        shape = _shape(data)
        if shape is None or isinstance(self.feature_weights, str) or not self._sums_serve(options):
            return False
        roomy = 64 * shape[1] ** 2 <= Resources(self.memory).budget
        return options["solver"] == "covariance" or (shape[1] <= _NARROW and roomy)

    def _add(self, before: Batches, data: Any, weights: Any, options: dict[str, Any]) -> Batches:
        before = replace(before, options=options, resources=self._pick("memory", "workers"))
        return before.with_batch(data, sample_weights=weights, **self._pick(*_RESOURCES))

    def _statistics(self) -> Model | Moments:
        check_is_fitted(self)
        return self._fitted if isinstance(self._fitted, Model) else self._fitted.moments


def _is_path(X: Any) -> bool:
    return isinstance(X[0] if isinstance(X, list | tuple) and X else X, str | os.PathLike)


def _is_stored(X: Any) -> bool:
    """Whether `np.asarray`, with which scikit-learn begins, would load it or lose its meaning."""
    lazy = isinstance(X, Source | Iterator) or hasattr(type(X), "chunks")
    return _is_path(X) or lazy or np.ma.isMaskedArray(X)


def _shape(data: Any) -> tuple[int, int] | None:
    if isinstance(data, Source):
        return data.n_samples, data.n_features
    return getattr(data, "shape", None)
