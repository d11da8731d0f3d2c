"""The varimax rotation (Kaiser, 1958), by the iteration of Horst (1965)."""

import numpy as np

from .._blas import matmul
from .._errors import InputError

_SETTLED = 1e-8  # stop when the criterion gains less than this share of itself, as xeofs does
_WORTH = 1e-7  # two components are turned if the criterion gains this much for each feature
_MOST_ITERATIONS = 10_000
_BLOCK = 2**16  # loadings that are rotated at a time


def varimax(loadings: np.ndarray, least: float) -> np.ndarray:
    """Return the orthogonal (k, k) R for which the columns of (loadings @ R)² vary the most.

    `loadings` is (d, k), and is overwritten. Each feature's loadings first get unit length, which
    is Kaiser's normalisation. That would magnify loadings that are only error, so a feature takes
    no part unless its loadings are longer than `least`.
    """
    k = loadings.shape[1]
    lengths = np.sqrt(np.einsum("ij,ij->i", loadings, loadings))
    count = int(np.count_nonzero(lengths > least))
    loadings /= np.where(lengths > least, lengths, np.inf)[:, None]
    blocks = np.array_split(loadings, -(-loadings.size // _BLOCK))
    inner, rotation, before, last = matmul(loadings.T, loadings), np.eye(k), 0.0, np.zeros((k, k))
    for _ in range(_MOST_ITERATIONS):
        # With A the loadings and B = A R, the gradient is Aᵀ (B³ − B · mean(B²)).
        linear = inner @ rotation
        gradient = -linear * (rotation * linear).sum(axis=0) / count
        for block in blocks:
            turned = block @ rotation
            gradient += block.T @ (turned * turned * turned)
        left, values, right = np.linalg.svd(gradient)
        step, criterion = left @ right - rotation, values.sum()
        rotation = left @ right
        settled = abs(criterion - before) <= _SETTLED * (criterion + _WORTH * count)
        # The iteration can rest at a saddle. It can also swing across the best rotation for ever,
        # as it does for two clear groups of features. Turning one pair exactly ends both.
        if settled or np.vdot(step, last) < -0.5 * np.vdot(last, last):
            if _turn_best_pair(blocks, inner, rotation, count):
                step[:] = 0
            elif settled:
                return rotation
        before, last = criterion, step
    raise InputError(
        f"The rotation has not settled after {_MOST_ITERATIONS:,} iterations, so the {k} "
        "components have no one simplest form. Keep fewer, with `n_components=`."
    )


def _turn_best_pair(
    blocks: list[np.ndarray], inner: np.ndarray, rotation: np.ndarray, count: int
) -> bool:
    """Turn the two columns of `rotation` that gain the most, and return whether any were worth it.

    With two columns of B as the complex z, and w = Σ z⁴ − (Σ z²)² / count, turning them by θ makes
    their part of the criterion Re(w exp(−4iθ)) / 4.
    """
    even, odd = np.zeros((2, *rotation.shape))
    for block in blocks:
        turned = block @ rotation
        squares = turned * turned
        even += matmul(squares.T, squares)
        odd += (squares * turned).T @ turned
    second = rotation.T @ inner @ rotation
    w = np.add.outer(even.diagonal(), even.diagonal()) - 6 * even + 4j * (odd - odd.T)
    w -= (np.subtract.outer(second.diagonal(), second.diagonal()) + 2j * second) ** 2 / count
    gains = np.triu(abs(w) - w.real, 1) / 4
    i, j = np.unravel_index(gains.argmax(), gains.shape)
    if gains[i, j] <= _WORTH * count:
        return False
    pair = (rotation[:, i] + 1j * rotation[:, j]) * np.exp(-0.25j * np.angle(w[i, j]))
    rotation[:, i], rotation[:, j] = pair.real, pair.imag
    return True
