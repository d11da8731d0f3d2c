"""The regression and the correlation of each feature on each of a model's scores."""

import numpy as np

from .._blas import matmul
from .._numerics.scale import reciprocal, varies
from .._step import Step
from .parameters import Parameters, scale_of


def before_scaling(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """Return the steps without those at the end that only scale or pick features."""
    while steps and (steps[-1].affine or steps[-1].kept is not None):
        steps = steps[:-1]
    return steps


def regression_maps(model: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's covariance and correlation with each standardised score, as (k, d).

    The covariance is in the units that `before_scaling` leaves. Both are NaN for a component of no
    variance, and for a feature of weight 0, of which the components say nothing.
    """
    factor, roots = scale_of(model).factor, np.sqrt(model.explained_variance)
    # For the fitted features z and scores s with a mean square of 1, the mean of s·z is √λ·v.
    products = roots[:, None] * model.components
    # Without centring, the product of the means is still to be taken off.
    mean = np.nan_to_num(model.mean) * factor * (not model.center)
    score_means = model.components @ mean * reciprocal(roots)
    squares = (roots > 0).astype(float)
    if (rotation := model._rotation) is not None:
        products, score_means = matmul(rotation.T, products), rotation.T @ score_means
    share = model.n_samples / (model.n_samples - 1)
    products -= share * np.outer(score_means, mean)
    deviations = np.sqrt(np.maximum(squares - share * score_means**2, 0))
    covariance = products / _or_nan(deviations)[:, None] / _or_nan(factor)
    correlation = covariance / np.where(varies(model.mean, model.std), model.std, np.nan)
    return covariance * _scale_of_steps(model), np.clip(correlation, -1, 1)


def _scale_of_steps(model: Parameters) -> np.ndarray:
    """Return what each feature was divided by in the steps that `before_scaling` leaves out."""
    steps = model._schema.steps
    divisor, places = np.ones(model.n_features), np.arange(model.n_features)
    for step in reversed(steps[len(before_scaling(steps)) :]):
        if step.kept is not None:
            places = step.kept[places]
        elif step.affine:
            divisor *= step.affine.deviation[places]
    return divisor


def _or_nan(values: np.ndarray) -> np.ndarray:
    return np.where(values > 0, values, np.nan)
