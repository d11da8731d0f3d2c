"""The arrays and options that a fit found, and the maps that follow from them.

The jobs that apply or store a model take `Parameters`. `Model` adds the methods that call them.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from .._blas import matmul
from .._numerics.blocks import origin_for
from .._numerics.fill import Fill
from .._numerics.infer import LEAST_NOISE, Factors, Infer
from .._numerics.maps import Affine
from .._numerics.outliers import Distances, Gaps
from .._numerics.quantiles import Quantiles
from .._numerics.scale import Scale, reciprocal, varies
from .._options import OPTIONS
from .._step import Step
from .schema import Schema

Fitted = TypeVar("Fitted", bound="Parameters")
P = ParamSpec("P")
T = TypeVar("T")

_MOST_CACHED = 2**23  # a model whose components take more bytes than this caches nothing


@dataclass(frozen=True)
class Info:
    """How a model was fitted."""

    solver: str
    reason: str
    """Why that solver was chosen."""

    kernel: str
    passes: int
    """How many times the data was read."""

    error_estimate: float
    """The largest relative error that a kept variance is likely to have."""

    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Parameters:
    """The fields of a model. The docstring of `Model` describes the public ones."""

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
    _errors: np.ndarray  # (k,) the estimated relative error of each variance
    _spectrum: np.ndarray | None  # every variance, if the solver found them
    _rotation: np.ndarray | None = None  # (k, k) rotates the scores; only in a `RotatedModel`
    # Gives the quantiles of T² and Q, if the fit could look at its samples.
    _quantiles: Callable[[], Quantiles] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    @cached_property
    def _cache(self) -> dict[Callable[..., Any], tuple[Any, Any]]:
        """The last arguments and result of each `cached` function. The cache is never stored."""
        return {}

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def n_features(self) -> int:
        return len(self.mean)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self._schema.final.feature_shape

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._schema.final.feature_names

    @property
    def steps(self) -> tuple[Any, ...]:
        """The steps as the user gave them, each as text or as a function."""
        return tuple(getattr(step, "function", step.text) for step in self._schema.steps)

    @property
    def explained_variance_ratio(self) -> np.ndarray:
        return self.explained_variance / (self.total_variance or 1)

    @property
    def singular_values(self) -> np.ndarray:
        return np.sqrt(self.explained_variance * (self.n_samples - 1))


def cached(
    derive: Callable[Concatenate[Parameters, P], T],
) -> Callable[Concatenate[Parameters, P], T]:
    """Make a function of a model keep its last result in that model.

    Building a map can take longer than applying it to a few samples. Calls and threads share the
    cached result, so they must not write to it.
    """

    @wraps(derive)
    def remembered(model: Parameters, /, *args: P.args, **kwargs: P.kwargs) -> T:
        last = model._cache.get(derive)
        if last is None or last[0] != (args, kwargs):
            last = (args, kwargs), derive(model, *args, **kwargs)
            if model.components.nbytes <= _MOST_CACHED:
                model._cache[derive] = last
        return last[1]

    return remembered


def treating(model: Fitted, missing: str | None) -> Fitted:
    """Return the model with another option `missing`, or unchanged if `missing` is None."""
    if missing is None:
        return model
    missing = OPTIONS["missing"].checked("missing", missing)
    schema = replace(model._schema, asked_to_fill=missing in ("mean", "em"))
    return replace(model, missing=missing, _schema=schema)


@cached
def component_names(model: Parameters) -> tuple[str, ...]:
    return tuple(f"PC{i + 1}" for i in range(model.n_components))


def fill_of(model: Parameters) -> Fill:
    return Fill.of(model.missing, model.mean)


def scale_of(model: Parameters, standardized: bool = False) -> Scale:
    """Return each feature's divisor and weight. A feature that is always missing weighs 0."""
    weights = ~np.isnan(model.mean) * (
        1.0 if model.feature_weights is None else model.feature_weights
    )
    return Scale(np.ones(model.n_features) if standardized else model.scale, weights)


def count_varying(model: Parameters) -> int:
    """Count the features that are not constant, always missing or of weight 0."""
    return int(np.count_nonzero(varies(model.mean, model.std) * scale_of(model).factor))


def takes_part(model: Parameters) -> np.ndarray:
    """Mark the features that are not 0 throughout, once they are centred and weighted."""
    varying = varies(model.mean, model.std) | (centre_of(model) != np.nan_to_num(model.mean))
    return varying & (scale_of(model).factor != 0)


def centre_of(model: Parameters) -> np.ndarray:
    return np.nan_to_num(model.mean) * model.center


@cached
def filling(model: Parameters, dtype: np.dtype) -> tuple[Step, ...]:
    """Return the step that fills missing values in data of this type, or () if none is needed."""
    if dtype.kind != "f":
        return ()
    if model.missing == "em":
        return (Infer(_factors(model)),)
    fill = fill_of(model)
    return () if fill.idle else (fill,)


def _factors(model: Parameters) -> Factors:
    """Return the model as probabilistic PCA, from which missing values are inferred.

    The variance that the components leave unexplained is the noise. If they leave none, the noise
    is estimated from the variance of the last component.
    """
    factor, variances = scale_of(model).factor * takes_part(model), model.explained_variance
    k, d = np.count_nonzero(variances), np.count_nonzero(factor)
    least, n = LEAST_NOISE * variances[0] or 1, model.n_samples - model.center
    noise = (model.total_variance - variances.sum()) / (d - k) if d > k else 0
    if noise < least and k >= min(n, d) > 0:
        noise = variances[k - 1] * min(n / d, 1)  # a component has the noise of d / n features
    noise = max(noise, least)
    signal = np.maximum(variances - noise, 0)
    return Factors.of(centre_of(model), factor, model.components, signal, noise)


def skips(model: Parameters) -> bool:
    """Return whether a sample that still has NaN after filling gives NaN instead of an error."""
    return model.missing in ("drop", "em")


def distances_of(model: Parameters, brief: bool = False) -> Distances:
    """Return the map from samples to T² and Q.

    A component with no variance is an arbitrary direction, so a move along it belongs to Q.
    """
    k, centre = np.count_nonzero(model.explained_variance), centre_of(model)
    return Distances.of(
        origin_for(centre, model.std, np.float64),
        centre,
        scale_of(model),
        model.components[:k],
        model.explained_variance[:k],
        drops=model.missing != "error",
        brief=brief,
    )


def gaps_of(model: Parameters) -> Gaps:
    """Return what is needed to measure a sample that has gaps."""
    factors, rows = _factors(model), model.components
    squares = np.nan_to_num(model.std**2 + (model.mean - centre_of(model)) ** 2)
    left = squares * scale_of(model).factor ** 2
    left -= np.einsum("k,kd,kd->d", model.explained_variance, rows, rows)
    left = np.maximum(left / (model.total_variance or 1), LEAST_NOISE / len(left))
    signals = np.einsum("kd,kd->k", factors.loadings, factors.loadings)
    return Gaps(Infer(factors), left * (factors.unit > 0), signals)


@cached
def to_scores(model: Parameters, dtype: np.dtype) -> Affine:
    """Return one map that centres, scales, projects and whitens samples."""
    loadings, centre = model.components.T, centre_of(model)
    matrix = np.multiply(
        loadings, scale_of(model).factor[:, None], out=np.empty(loadings.shape, dtype)
    )
    if model.whiten or model._rotation is not None:
        matrix *= reciprocal(np.sqrt(model.explained_variance)).astype(dtype)
    rotation = model._rotation
    if rotation is not None:
        lengths = 1 if model.whiten else np.sqrt(model.explained_variance @ rotation**2)
        matrix = matmul(matrix, (rotation * lengths).astype(dtype))
    origin = origin_for(centre, model.std, dtype)
    return Affine(origin, matrix, (origin - centre).astype(dtype) @ matrix, skips(model))


@cached
def from_scores(model: Parameters, dtype: np.dtype, standardized: bool = False) -> Affine:
    """Return the map from scores back to samples.

    A feature of weight 0 has no effect on the scores, so it is recovered as its mean.
    """
    inverse = scale_of(model, standardized).inverse
    matrix = np.multiply(model.components, inverse, out=np.empty(model.components.shape, dtype))
    if model.whiten or model._rotation is not None:
        matrix *= np.sqrt(model.explained_variance).astype(dtype)[:, None]
    rotation = model._rotation
    if rotation is not None:
        lengths = 1 if model.whiten else np.sqrt(model.explained_variance @ rotation**2)
        matrix = matmul((rotation / lengths).T.astype(dtype), matrix)
    # A feature that was always missing has the mean NaN, so it is NaN even if the factor is 0.
    bias = (model.mean * (model.center and not standardized)).astype(dtype)
    return Affine(np.zeros(model.n_components, dtype), matrix, bias, skips(model))
