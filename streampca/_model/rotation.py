"""A model's components after a varimax rotation."""

from dataclasses import replace

import numpy as np

from .._blas import matmul
from .._errors import InputError
from .._numerics.eigen import rounding
from .._numerics.varimax import varimax
from .parameters import Fitted, Parameters, takes_part

_LEAST = 1e-14  # a variance below this share of the first is only rounding error
_MOST_ERROR = 1e-5  # even after a rougher fit, only very short loadings are taken for error


def rotation_of(model: Parameters) -> np.ndarray:
    """Return the (k, k) varimax rotation of a model.

    The rotated components are ordered by descending variance, and the largest loading of each is
    positive.
    """
    variances = model.explained_variance
    if (real := np.count_nonzero(variances > _LEAST * variances[0])) < len(variances):
        raise InputError(
            f"Only {real} of the {len(variances)} components have any variance, and a rotation "
            f"would mix the others into them. Keep no more, with `n_components={real}`."
        )
    loadings = model.components.T * np.sqrt(variances)
    loadings[~takes_part(model)] = 0
    rotation = varimax(loadings, _loading_error(model))
    rotation = rotation[:, np.argsort(-variances @ rotation**2, kind="stable")]
    largest = [row[abs(row).argmax()] for row in _components(model, rotation)]
    # Use C order, as a loaded model has, since the rounding of BLAS depends on the memory order.
    return np.ascontiguousarray(rotation * np.sign(largest))


def _loading_error(model: Parameters) -> float:
    """Return the length of loadings that the solver's error alone can give to a feature."""
    variances, d = model.explained_variance, model.n_features
    error = rounding(d) * np.sqrt(variances[0])
    if model.info.solver == "krylov":
        # Iteration leaves an error in a direction that is the square root of that in its variance.
        # It is spread over all the features, however little they vary.
        error += 4 * np.sqrt(variances @ np.minimum(model._errors, _MOST_ERROR) / d)
    return float(error)


def as_rotated(model: Fitted) -> Fitted:
    """Return the model with its rotated components and variances, if it has a rotation.

    The result is only for display, and must not be used to project.
    """
    if (rotation := model._rotation) is None:
        return model
    variances = model.explained_variance @ rotation**2
    components = _components(model, rotation)
    return replace(model, components=components, explained_variance=variances, _rotation=None)


def _components(model: Parameters, rotation: np.ndarray) -> np.ndarray:
    """Return the rotated components as rows of unit length, which need not be orthogonal."""
    mixing = rotation.T * np.sqrt(model.explained_variance)
    return matmul(mixing / np.linalg.norm(mixing, axis=1, keepdims=True), model.components)
