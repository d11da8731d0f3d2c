"""The varimax rotation (Kaiser, 1958), by the iteration of Horst (1965)."""

import numpy as np

from .._errors import warn

_SETTLED = 1e-8  # stop when the criterion gains less than this share of itself, as xeofs does
_MOST_ITERATIONS = 5000
_BLOCK = 2**16  # loadings that are rotated at a time


def varimax(loadings: np.ndarray, count: int) -> np.ndarray:
    """Return the orthogonal (k, k) R for which the columns of (loadings @ R)² vary the most.

    `loadings` is (d, k), and is overwritten. `count` of its features are present, and the rest
    are 0. Each feature's loadings first get unit length, which is Kaiser's normalisation.
    """
    k = loadings.shape[1]
    lengths = np.sqrt(np.einsum("ij,ij->i", loadings, loadings))
    loadings /= (lengths + np.finfo(float).eps * lengths.max())[:, None]
    blocks = np.array_split(loadings, -(-loadings.size // _BLOCK))
    inner, rotation, before = loadings.T @ loadings, np.eye(k), 0.0
    for _ in range(_MOST_ITERATIONS):
        # With A the loadings and B = A R, the gradient is Aᵀ (B³ − B · mean(B²)).
        linear = inner @ rotation
        gradient = -linear * (rotation * linear).sum(axis=0) / count
        for block in blocks:
            turned = block @ rotation
            gradient += block.T @ (turned * turned * turned)
        left, values, right = np.linalg.svd(gradient)
        rotation, criterion = left @ right, values.sum()
        if abs(criterion - before) <= _SETTLED * criterion:
            return rotation
        before = criterion
    warn(
        f"The rotation has not settled after {_MOST_ITERATIONS:,} iterations, so the components "
        "have no one simplest form. Rotate fewer of them."
    )
    return rotation
