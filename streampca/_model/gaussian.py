"""A model as a Gaussian: its components, and noise of one variance in every other direction.

This is the probabilistic PCA of Tipping and Bishop (1999), in the units of the data. Features
that were absent or had no weight take no part.

If the covariance is singular, the log-density is −∞, and the precision inverts the covariance only
in the directions that have variance.
"""

import numpy as np

from .._blas import matmul
from .._numerics.limits import Variances
from .parameters import Parameters, scale_of


def variances_of(model: Parameters) -> Variances:
    kept = model.explained_variance[model.explained_variance > 0]
    rest = None if model._spectrum is None else model._spectrum[len(kept) :]
    d = int(np.count_nonzero(scale_of(model).factor))
    return Variances(model.n_samples, d, kept, rest, model.total_variance)


def noise_variance(model: Parameters) -> float:
    """Return the mean of the min(n, d) − k variances that were not kept."""
    variances = variances_of(model)
    spare = min(variances.n, variances.d) - len(variances.kept)
    return variances.residual / spare if spare > 0 else 0.0


def covariance(model: Parameters) -> np.ndarray:
    return _power(model, 1, scale_of(model).inverse)


def precision(model: Parameters) -> np.ndarray:
    """Return the inverse of the covariance, within the directions that have any variance."""
    return _power(model, -1, scale_of(model).factor)


def log_density(model: Parameters, t2: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return each sample's log density, from its T² and Q. A singular Gaussian gives −∞."""
    variances, noise, factor = variances_of(model), noise_variance(model), scale_of(model).factor
    spare = variances.d - len(variances.kept)
    if spare and not noise:
        return np.full(t2.shape, -np.inf)
    deviance = t2 + np.log(2 * np.pi * variances.kept).sum() - 2 * np.log(factor[factor > 0]).sum()
    if spare:
        deviance += q / noise + spare * np.log(2 * np.pi * noise)
    return -deviance / 2


def _power(model: Parameters, exponent: int, units: np.ndarray) -> np.ndarray:
    kept, noise = variances_of(model).kept, noise_variance(model)
    rows, floor = model.components[: len(kept)] * units, noise and noise**exponent
    matrix = matmul(rows.T * (kept**exponent - floor), rows)
    matrix[np.diag_indices(len(matrix))] += floor * units**2
    return matrix
