"""Finds all eigenpairs of a symmetric, positive semi-definite matrix, with error estimates."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg

from .problem import EPS, Eigenpairs, Features

Count = Callable[[np.ndarray], int]
"""A function that takes all the eigenvalues and returns how many to keep."""

# The peak memory of each method, the matrix included, in multiples of the matrix.
LEAN, FAST, GRADED = 2.2, 4.2, 9.0

# Past these orders, the size of a driver's workspace overflows LAPACK's 32-bit integers.
_WIDEST_EVD = 32_000  # 2 d²
_WIDEST_GESDD = 23_000  # up to 4 d²


def rounding(d: int) -> float:
    """Return the error of forming and decomposing a matrix of order d, relative to its norm."""
    return EPS * (8 + d**0.5)


def relative(absolute: float | np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.divide(absolute, values, out=np.zeros(len(values)), where=values > 0)


def plain_footprint(order: int, memory: int) -> int:
    size = 8 * order**2
    return int(size * (FAST if memory >= size * FAST else LEAN))


def plain(matrix: np.ndarray, count: Count, room: float) -> Eigenpairs:
    """Return the eigenpairs from LAPACK, whose errors are relative to the largest value.

    `room` is the memory in multiples of the matrix. Below `FAST` the matrix is destroyed. All
    pairs are found, since asking LAPACK for some can silently return too few when values tie.
    """
    fast = room >= FAST and len(matrix) <= _WIDEST_EVD
    values, vectors = scipy.linalg.eigh(
        matrix.T, driver="evd" if fast else "evr", overwrite_a=room < FAST, check_finite=False
    )
    values = values[::-1]
    noise = rounding(len(values)) * values[0]
    values = np.where(values > 4 * noise, values, 0.0)
    k = count(values)
    # If LAPACK has destroyed the matrix, its memory is reused for the kept vectors. So the matrix,
    # all the vectors and the result are never held at once.
    kept = matrix[:k] if room < FAST else np.empty((k, len(matrix)))
    kept[:] = vectors.T[::-1][:k]
    del vectors
    return Eigenpairs(values[:k], kept.copy(), relative(noise, values[:k]), values)


def graded(matrix: np.ndarray, count: Count, lift: np.ndarray | None = None) -> Eigenpairs:
    """Return the eigenpairs of matrix + liftᵀ lift, as accurately however its columns are scaled.

    With C = D R D and R a correlation matrix, the pivoted Cholesky factor of R shows the rank
    whatever D is. Times D, and after a pivoted QR has ordered it, its SVD finds small singular
    values to full relative accuracy (Demmel et al., 1999).
    """
    d = len(matrix)
    unit, scale = rounding(d), np.sqrt(np.maximum(matrix.diagonal(), 0))
    divisor = np.where(scale > 0, scale, np.inf)
    upper, pivots, rank, _ = scipy.linalg.lapack.dpstrf(
        (matrix / divisor / divisor[:, None]).T, tol=16 * unit, overwrite_a=True
    )
    factor = np.triu(upper[:rank])[:, np.argsort(pivots)] * scale
    del upper
    if lift is not None and lift.any():
        factor = np.vstack([lift, factor])
    singular, vectors = _ordered_svd(factor) if len(factor) else (np.zeros(0), factor)
    del factor
    # An error of `unit` in each entry of R moves the value of v by about unit · |D v|².
    noise = 4 * unit * (vectors**2 @ scale**2)
    real = singular**2 > 4 * noise
    values = np.pad(singular[real] ** 2, (0, d - real.sum()))
    k = count(values)
    kept, errors = np.zeros((k, d)), np.zeros(k)
    found = np.flatnonzero(real)[:k]
    kept[: len(found)] = vectors[found]
    errors[: len(found)] = unit + noise[found] / singular[found] ** 2
    return Eigenpairs(values[:k], kept, errors, values)


def _ordered_svd(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values and right vectors, found after a pivoted QR."""
    upper, order = scipy.linalg.qr(factor, mode="r", pivoting=True, overwrite_a=True)
    upper, sizes = upper[: len(order)], abs(upper.diagonal())
    # Divide and conquer is much faster, but accurate only relative to the largest value.
    fast = sizes[-1] > 1e-4 * sizes[0] and len(upper) <= _WIDEST_GESDD
    driver = "gesdd" if fast else "gesvd"
    _, singular, vectors = scipy.linalg.svd(upper, False, overwrite_a=True, lapack_driver=driver)
    return singular, vectors[:, np.argsort(order)]


def mark_uncertain_zeros(pairs: Eigenpairs, features: Features, center: bool) -> Eigenpairs:
    """Give each zero variance an error of 1 if the method may have missed a small true value.

    They are trusted when every feature that varies does so well above the rounding of the largest
    variance, or when the shape of the data explains them.
    """
    variances = features.variances(center=True)
    variances = variances[variances > 0]
    if variances.min(initial=np.inf) > 1e3 * rounding(len(features.std)) * pairs.values[0]:
        return pairs
    uncertain = pairs.values == 0
    uncertain[features.greatest_rank(center) :] = False
    return replace(pairs, errors=np.where(uncertain, 1.0, pairs.errors))
