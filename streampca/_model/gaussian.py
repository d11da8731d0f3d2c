"""A model as a Gaussian: its components, and noise of one variance in every other direction.

This is the probabilistic PCA of Tipping and Bishop (1999), in the units of the data. Features
that were absent or had no weight take no part.
"""

from typing import TYPE_CHECKING

import numpy as np

from .._numerics.limits import Variances
from .maps import factor_of

if TYPE_CHECKING:
    from .model import Model


def variances_of(model: "Model") -> Variances:
    kept = model.explained_variance[model.explained_variance > 0]
    rest = None if model._spectrum is None else model._spectrum[len(kept) :]
    d = int(np.count_nonzero(factor_of(model)))
    return Variances(model.n_samples, d, kept, rest, model.total_variance)


def noise_variance(model: "Model") -> float:
    """The mean of the min(n, d) − k variances that were not kept."""
    variances = variances_of(model)
    spare = min(variances.n, variances.d) - len(variances.kept)
    return variances.residual / spare if spare > 0 else 0.0


def covariance(model: "Model") -> np.ndarray:
    factor = factor_of(model)
    return _power(model, 1, np.divide(1, factor, out=np.zeros(len(factor)), where=factor > 0))


def precision(model: "Model") -> np.ndarray:
    """The inverse of the covariance, within the directions that have any variance."""
    return _power(model, -1, factor_of(model))


def log_density(model: "Model", t2: np.ndarray, q: np.ndarray) -> np.ndarray:
    """From the samples' distances. A singular Gaussian has no density, and gives −∞."""
    variances, noise, factor = variances_of(model), noise_variance(model), factor_of(model)
    spare = variances.d - len(variances.kept)
    if spare and not noise:
        return np.full(t2.shape, -np.inf)
    deviance = t2 + np.log(2 * np.pi * variances.kept).sum() - 2 * np.log(factor[factor > 0]).sum()
    if spare:
        deviance += q / noise + spare * np.log(2 * np.pi * noise)
    return -deviance / 2


def _power(model: "Model", exponent: int, units: np.ndarray) -> np.ndarray:
    kept, noise = variances_of(model).kept, noise_variance(model)
    rows, floor = model.components[: len(kept)] * units, noise and noise**exponent
    matrix = (rows.T * (kept**exponent - floor)) @ rows
    matrix[np.diag_indices(len(matrix))] += floor * units**2
    return matrix
