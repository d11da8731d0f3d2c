"""Finds all eigenvalues but only the leading vectors, in under half the time of all the vectors.

The matrix is reduced to Q T Qᵀ, with T tridiagonal. T's values cost little, its wanted vectors come
from inverse iteration, and Q is applied to those alone. LAPACK's own drivers for a subset give
no other values, and can silently return too few pairs when values tie.
"""

import numpy as np
from scipy.linalg import lapack

from ..._blas import matmul
from ..eigen import Count, relative, rounding
from ..problem import Eigenpairs

_SMALLEST = 100  # below this order, finding all the pairs takes under a millisecond
_BLOCK = 64  # the most reflectors that LAPACK applies at once


def suits(k: int, d: int, memory: int) -> bool:
    """Return whether this method is faster for k pairs, and fits `memory` with the matrix."""
    return d >= max(3 * k, _SMALLEST) and 8 * d * (2 * d + 3 * k + _BLOCK) <= memory


def leading(matrix: np.ndarray, count: Count) -> Eigenpairs | None:
    """Return the leading eigenpairs, or None if the vectors fail their check.

    The errors are relative to the largest value.
    """
    d = len(matrix)
    # A power of two scales exactly, and keeps squares from overflowing or vanishing.
    exponent = max(int(np.frexp(matrix.diagonal().max())[1]), -1000)
    reflectors, diagonal, beside, factors, _ = lapack.dsytrd(
        (matrix * 2.0**-exponent).T, lower=True, lwork=_BLOCK * d, overwrite_a=True
    )
    scaled, failed = lapack.dsterf(diagonal, beside)
    values = np.ldexp(scaled[::-1], exponent)
    noise = rounding(d) * values[0]
    values = np.where(values > 4 * noise, values, 0.0)
    k = count(values)
    rank = np.count_nonzero(values[:k])
    if failed or not rank or (found := _vectors(diagonal, beside, scaled[-rank:])) is None:
        return None
    found[1:] = _reflect(reflectors, factors, found[1:])
    vectors = np.zeros((k, d))
    vectors[:rank] = found.T[::-1]
    return Eigenpairs(values[:k], vectors, relative(noise, values[:k]), values)


def _vectors(diagonal: np.ndarray, beside: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return T's vectors (d, k) for some ascending values, or None if they are not accurate."""
    d = len(diagonal)
    as_one_block = np.ones(d, np.int32), np.full(d, d, np.int32)
    vectors, _ = lapack.dstein(diagonal, beside, values, *as_one_block)
    residuals = (diagonal[:, None] - values) * vectors
    residuals[1:] += beside[:, None] * vectors[:-1]
    residuals[:-1] += beside[:, None] * vectors[1:]
    accurate = np.linalg.norm(residuals, axis=0).max() <= 4 * rounding(d) * values[-1]
    orthonormal = abs(matmul(vectors.T, vectors) - np.eye(len(values))).max() <= 4 * rounding(d)
    return vectors if accurate and orthonormal else None


def _reflect(reflectors: np.ndarray, factors: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return Q times some columns, which are given without the first row since Q leaves it alone.

    This does the work of LAPACK's `dormtr`, which SciPy lacks.
    """
    d = len(reflectors)
    # The reflectors are those of a QR factorization that starts one row down. This is no copy.
    lowered = reflectors.ravel("F")[1 : 1 + d * (d - 1)].reshape((d, d - 1), order="F")
    work = _BLOCK * (columns.shape[1] + _BLOCK + 1)
    return lapack.dormqr("L", "N", lowered, factors, columns, work)[0]
