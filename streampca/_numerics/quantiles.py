"""Estimates the quantiles of T² and Q for new samples, from some of the samples of a fit.

Real data has far heavier tails than Gaussian data, which no variance shows. So a model keeps a
table of quantiles, with a row for each count of components that it can be truncated to.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from .._parallel import in_parallel

LEVELS = np.linspace(-2, 4, 25)
"""The levels of the quantiles in a table, as values of a standard normal variable."""

_NORMAL = NormalDist()  # SciPy's takes longer to load than a small fit takes
_SHARES = np.array([_NORMAL.cdf(level) for level in LEVELS])
_PIECE = 2**16  # values in the rows of a table that are found at a time, so that they stay in cache
_REACH = 1.5  # the tail goes on with the slope that it has over this many of its last levels
_GROSS = 6  # an outlier is gross if its logarithm is this many deviations above the median
_MOST_GROSS = 0.05  # a larger share of far samples is a part of the data


class Quantiles(NamedTuple):
    """What a model has learnt of the distances of new samples."""

    table: np.ndarray  # (2, k, levels) of T² and Q; a truncated model has rows to spare
    gap_blur: float  # the relative variance that gaps in the fit added to the cube root of Q

    def limits(self, k: int, alpha: float) -> tuple[float, float]:
        """Return the T² and the Q that a share `alpha` exceeds, with k components."""
        t2, q = (_limit(row, alpha) for row in self.table[:, k - 1])
        return t2, q


def tables(
    squares: np.ndarray,
    q: np.ndarray,
    weights: np.ndarray,
    scatter: np.ndarray,
    noise: np.ndarray,
    n: float,
    least: float,
    threads: int = 1,
) -> np.ndarray:
    """Return the quantiles of T² and of Q, as (2, k, levels), from m of the n fitted samples.

    `squares` (k, m) holds their squared scores, and `weights` (m,) says how much each counted.
    `scatter` (k,) is the sum of the squared scores of all n, and `noise` (k,) is the mean of that
    sum over the directions that are left after each component. A Q below `least` is only rounding.
    """
    k, m = squares.shape
    pulls, own = squares * weights, weights / n
    # Row j of each is for the first j + 1 components. `cumsum` takes ten times as long as a loop.
    left, leverage = np.empty((k, m)), pulls / scatter[:, None]
    left[-1] = q + least
    for j in range(1, k):
        np.add(left[-j], squares[-j], out=left[-j - 1])
        leverage[j] += leverage[j - 1]
    # Samples are repeated in proportion to their weights, and so count as fewer than m.
    drawn, count = slice(None), m
    if weights.min() < weights.max():
        drawn = np.searchsorted(weights.cumsum(), (np.arange(m) + 0.5) * weights.mean())
        count = weights.sum() ** 2 / (weights @ weights)

    def from_row(first: int) -> np.ndarray:
        rows = slice(first, min(first + height(k, m), k))
        gaps = inverse_gaps(scatter[: rows.stop], noise[rows], first)
        some = pulls[: rows.stop]
        new_q = left_out(left[rows], own + gaps @ some, gaps**2 @ some * weights)
        # This is exact if every component is kept (Sherman–Morrison), and otherwise a little high.
        new_t2 = leverage[rows] * (n / weights) / np.maximum(1 - own - leverage[rows], own)
        both = np.concatenate([new_t2, new_q])[:, drawn]
        return _quantiles(both, count).reshape(2, -1, len(LEVELS))

    return np.concatenate(in_parallel(from_row, range(0, k, height(k, m)), threads), axis=1)


def height(k: int, m: int) -> int:
    """Return how many of a table's k rows are found at a time, from m samples."""
    return min(max(_PIECE // (m + k), 1), k)


def inverse_gaps(scatter: np.ndarray, noise: np.ndarray, first: int) -> np.ndarray:
    """Return 1 / (scatter − μ), with a row for each last component from `first`, and 0 after it.

    μ stands for all the directions that are left, whose own sums lie between their mean and that of
    the last component. Their geometric mean serves for flat spectra and for steep ones.
    """
    last = scatter[first:]
    mu = np.minimum(np.sqrt(noise) * np.sqrt(last), 0.9 * last)
    kept = np.tri(len(last), len(scatter), first, dtype=bool)
    return np.divide(1, scatter - mu[:, None], out=np.zeros(kept.shape), where=kept)


def left_out(q: np.ndarray, leverage: np.ndarray, bend: np.ndarray) -> np.ndarray:
    """Return the Q that fitted samples would have had if each had been left out of the fit.

    Leaving a sample out is a change of rank one, so the new components follow from the secular
    equation (Golub, 1973). With scores t, its terms are `leverage` = 1/n + Σ t² / (scatter − μ) and
    `bend` = Σ t² / (scatter − μ)².
    """
    return np.maximum(q / (np.maximum(1 - leverage, 0) ** 2 + q * bend + 1e-30), q)


def _quantiles(values: np.ndarray, count: float) -> np.ndarray:
    """Return each row's quantiles at `LEVELS`. The values count as `count` independent ones.

    A new value exceeds the i-th smallest of m with the chance 1 − i / (m + 1). Beyond the largest,
    the tail is taken to be log-normal.
    """
    values.sort(axis=1)
    rows, m = np.arange(len(values))[:, None], values.shape[1]

    def logs_at(shares: np.ndarray, lengths: np.ndarray | int) -> np.ndarray:
        places = np.minimum(np.maximum(shares * (lengths + 1), 1), lengths) - 1
        below = places.astype(np.intp)
        low, high = values[rows, below], values[rows, np.minimum(below + 1, m - 1)]
        return np.log(low + (places - below) * (high - low) + 1e-300)

    # A few gross outliers must not set the limit by which they are to be found.
    middle, upper = logs_at(np.array([0.5, 0.9]), m).T
    fence = np.exp(np.minimum(middle + (upper - middle) * (_GROSS / 1.28), 700))
    gross = np.count_nonzero(values > fence[:, None], axis=1, keepdims=True)
    lengths = m - gross * (gross <= max(_MOST_GROSS * m, 1))
    top = _NORMAL.inv_cdf(last := count / (count + 1))
    logs = logs_at(np.append(np.minimum(_SHARES, last), (_NORMAL.cdf(top - _REACH), last)), lengths)
    slope = (logs[:, -1:] - logs[:, -2:-1]) / _REACH
    logs = logs[:, :-2] + slope * np.maximum(LEVELS - top, 0)
    return np.maximum.accumulate(np.exp(np.minimum(logs, 700)), axis=1)


def _limit(quantiles: np.ndarray, alpha: float) -> float:
    """Return the value that a share `alpha` exceeds, from one row of a table."""
    logs, level = np.log(quantiles), -_NORMAL.inv_cdf(alpha)
    beyond = max(level - LEVELS[-1], 0) * (logs[-1] - logs[-2]) / (LEVELS[-1] - LEVELS[-2])
    return float(np.exp(min(np.interp(level, LEVELS, logs) + beyond, 700)))
