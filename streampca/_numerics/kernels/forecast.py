"""Forecasts the result from the first samples, to avoid a pass that an audit would reject."""

import numpy as np
import scipy.linalg

from ..._blas import matmul
from ..._protocols import Run
from ..blocks import dense
from ..problem import Problem
from ..rank import count_for_fraction
from ..scale import Scale

_ROWS = 2048
_PER_VALUE = 3 * 8  # bytes for a value that is looked at: as read, centred, and in float64


def rows_within(problem: Problem, memory: int) -> int:
    """Return how many samples a forecast can look at within `memory` bytes."""
    return int(np.clip(memory // (_PER_VALUE * problem.d), 16, _ROWS))


def order(problem: Problem) -> int:
    """Return the order of the eigenproblem that a forecast solves."""
    return min(_enough(problem), problem.d)


def footprint(problem: Problem, memory: int, beside: int = 0) -> int:
    return min(beside + _PER_VALUE * _ROWS * problem.d, memory)


def first_samples(problem: Problem, run: Run) -> np.ndarray:
    """Return the first samples, with 0 for NaN and infinity. The pass itself will find those."""
    block = dense(run.peek(0, rows_within(problem, run.memory)))
    finite = np.isfinite(block)
    return block if finite.all() else np.where(finite, block, block.dtype.type(0))


def ratio(problem: Problem, block: np.ndarray) -> float | None:
    """Estimate the last kept variance over the first, or return None if the samples are too few."""
    z, _ = _prepared(problem, block[: _enough(problem)], center=True)
    values = scipy.linalg.eigvalsh(_smaller_product(z.astype(np.float32)), driver="ev")[::-1]
    k = _count(problem, values)
    if 2 * k > len(z):
        return None
    return values[k - 1] / values[0] if k <= len(values) else 0.0


def last_components(problem: Problem, block: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Estimate the last few kept components, as weights (m, d) of raw features, and their variance.

    Return None if the samples cannot tell. Components that are found in a few samples have too much
    variance in those same samples. So the variance is measured in other samples, where it is rather
    too small.
    """
    z, factor = _prepared(problem, block[: 2 * _enough(problem)], problem.options.center)
    some, others = z[::2], z[1::2]
    product, order = _smaller_product(some), min(some.shape)
    is_share = isinstance(problem.options.n_components, float)
    k = _count(problem, np.linalg.eigvalsh(product)[::-1]) if is_share else problem.planned
    if 2 * k > len(some) or k > order:
        return None
    wanted = order - k, order - k + min(k // 16, 7)
    values, vectors = scipy.linalg.eigh(product, subset_by_index=wanted, check_finite=False)
    if not len(values) or not values[0] > 0:  # LAPACK may return too few if the values tie
        return None
    last = vectors.T
    last = last @ some if len(some) < z.shape[1] else last
    last = last / np.linalg.norm(last, axis=1, keepdims=True)
    return last * factor, min(np.mean((others @ last.T) ** 2), values[0] / len(some))


def _enough(problem: Problem) -> int:
    return min(max(4 * problem.planned, 256), 1024)


def _prepared(problem: Problem, block: np.ndarray, center: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the block centred and scaled as the fit will do it, and the factors of the scaling."""
    z = block.astype(np.float64)
    mean, standardize = z.mean(axis=0), problem.options.standardize
    std = z.std(axis=0) if standardize else np.ones(problem.d)
    factor = Scale.of(mean, std, standardize, problem.feature_weights).factor
    z -= mean * center
    z *= factor
    return z, factor


def _smaller_product(z: np.ndarray) -> np.ndarray:
    """Return the smaller of z zᵀ and zᵀz.

    If the squares overflow, return zeros, from which nothing is forecast.
    """
    product = matmul(z, z.T) if len(z) < z.shape[1] else matmul(z.T, z)
    return product if np.isfinite(product).all() else np.zeros(product.shape)


def _count(problem: Problem, values: np.ndarray) -> int:
    wanted = problem.options.n_components
    if isinstance(wanted, float):
        return count_for_fraction(wanted, values, values.sum()) or len(values)
    return problem.planned
