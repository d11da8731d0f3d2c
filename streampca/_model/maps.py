"""A model's two affine maps, in the precision that a job calls for."""

from typing import TYPE_CHECKING

import numpy as np

from .._numerics.affine import Affine
from .._numerics.centring import origin_for
from .._numerics.gaps import Gaps

if TYPE_CHECKING:
    from .model import Model

_SINGLE_ABOVE = 1e8  # multiplications; below it float32 saves nothing that matters


def working_type(model: "Model", n: int, *types: np.dtype) -> np.dtype:
    """Float32 for a large job between narrow types, if the weakest score keeps five digits."""
    variances = model.explained_variance
    narrow = np.result_type(*types, np.float32) == np.float32
    large = n * model.components.size >= _SINGLE_ABOVE
    least, most = variances[-1] * model.scale.min() ** 2, variances[0] * model.scale.max() ** 2
    single = (
        narrow and large and variances[0] <= 1e4 * variances[-1] and least > 1e-30 and most < 1e30
    )
    return np.dtype(np.float32 if single else np.float64)


def factor_of(model: "Model") -> np.ndarray:
    """What each centred feature is multiplied by; 0 for one that was absent."""
    weights = 1 if model.feature_weights is None else model.feature_weights
    return np.where(np.isnan(model.mean), 0, weights / model.scale)


def gaps_of(model: "Model") -> Gaps:
    absent = np.isnan(model.mean)
    fill = np.nan_to_num(model.mean) if model.missing == "mean" else None
    return Gaps(model.missing, absent if absent.any() else None, fill)


def to_scores(model: "Model", dtype: np.dtype) -> Affine:
    mean, factor = np.nan_to_num(model.mean), factor_of(model)
    matrix = np.multiply(
        model.components.T, factor[:, None], out=np.empty(model.components.T.shape, dtype)
    )
    if model.whiten:
        matrix *= _inverse(np.sqrt(model.explained_variance)).astype(dtype)
    centre = mean * model.center
    origin = origin_for(centre, model.std, dtype)
    return Affine(origin, matrix, (origin - centre).astype(dtype) @ matrix, gaps_of(model))


def from_scores(model: "Model", dtype: np.dtype, standardized: bool = False) -> Affine:
    """A feature of weight 0 left no trace in the scores, and comes back as its mean."""
    factor = np.ones(model.n_features) if standardized else model.scale
    if model.feature_weights is not None:
        factor = factor * _inverse(model.feature_weights)
    matrix = np.multiply(model.components, factor, out=np.empty(model.components.shape, dtype))
    if model.whiten:
        matrix *= np.sqrt(model.explained_variance).astype(dtype)[:, None]
    # NaN in the mean, even times 0, is what marks an absent feature in the result.
    bias = model.mean * (model.center and not standardized)
    gaps = Gaps("drop" if model.missing == "drop" else "error")
    return Affine(np.zeros(model.n_components, dtype), matrix, bias.astype(dtype), gaps)


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
