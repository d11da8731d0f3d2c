"""Finds the limits of T² and Q for Gaussian data, and the exact quantiles of measured values."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
import scipy  # its `special` loads on first use

from .eigen import rounding
from .quantiles import inverse_gaps, left_out

_DIGIT = 16  # bits


@dataclass(frozen=True)
class Values:
    """Non-negative float64 values that can be read many times, in pieces. NaN is ignored."""

    pieces: Callable[[], Iterable[np.ndarray]]

    @cached_property
    def count(self) -> int:
        return self.count_over(-np.inf)

    def count_over(self, limit: float) -> int:
        return sum(int(np.count_nonzero(piece > limit)) for piece in self.pieces())

    def quantile(self, share: float) -> float:
        """Return the least value that at least this share of the values do not exceed.

        Non-negative floats sort as their bits do, so each read settles one digit of the answer (a
        radix selection).
        """
        if not self.count:
            return np.nan
        rank, prefix = max(ceil(share * self.count * (1 - 1e-15)), 1), 0
        for shift in range(64 - _DIGIT, -1, -_DIGIT):
            counts = np.zeros(2**_DIGIT, np.int64)
            for piece in self.pieces():
                # NaN has the highest bits of all, with either sign, so no rank reaches it.
                digits = (piece.view(np.uint64) >> shift) - (prefix << _DIGIT)
                found = np.bincount(digits[digits < 2**_DIGIT].view(np.int64))
                counts[: len(found)] += found
            digit = int(np.searchsorted(np.cumsum(counts), rank))
            rank, prefix = rank - int(counts[:digit].sum()), prefix << _DIGIT | digit
        return float(np.uint64(prefix).view(np.float64))


@dataclass(frozen=True)
class Variances:
    """The variances that a fit to n samples of d features found."""

    n: float
    d: int
    kept: np.ndarray  # all positive
    rest: np.ndarray | None  # the others, if the solver found them
    total: float

    @property
    def rounding(self) -> float:
        """Return the variance below which the fit cannot tell a residual from none."""
        return 4 * rounding(self.d) * self.total

    @property
    def residual(self) -> float:
        """Return the variance that was not kept, which is the mean of Q."""
        if self.rest is not None:
            return float(self.rest.sum())
        left = float(self.total - self.kept.sum())
        return left if left > self.rounding else 0.0


def t2_limit(variances: Variances, alpha: float) -> float:
    """Return the limit of T² for a sample outside the fit (Tracy, Young and Mason, 1992)."""
    n, k = variances.n, len(variances.kept)
    if not k or n <= k:
        return np.inf if k else 0.0
    return float(k * (n - 1) * (n + 1) / (n * (n - k)) * scipy.special.fdtri(k, n - k, 1 - alpha))


def q_limit(variances: Variances, alpha: float) -> float:
    """Return the limit of Q for a sample outside the fit.

    Q is taken to be a shifted χ² with its own first three moments (Pearson, 1959). If the variances
    that were not kept are unknown, they are taken to be as few as the kept ones allow, which gives
    an upper bound.
    """
    mean = _new_residual(variances)
    if variances.rest is None or not variances.residual:
        unit = variances.kept.min(initial=mean)
        return float(unit * max(_chi2(mean / unit, alpha), mean / unit))
    # θᵢ = Σ restⁱ, in units of θ₁ and less what sampling adds, which for wide data is most of it.
    shares, k = variances.rest / variances.residual, len(variances.kept)
    spare = max(variances.n - 1 - k, 1)
    theta2 = max((shares**2).sum() - 1 / spare, 1 / max(variances.d - k, 1))
    theta3 = np.clip((shares**3).sum() - 3 * theta2 / spare - spare**-2, theta2**2, theta2**1.5)
    unit, freedom = theta3 / theta2, theta2**3 / theta3**2
    return float(mean * (1 + unit * (_chi2(freedom, alpha) - freedom)))


def least_q(variances: Variances) -> float:
    """Return a value below which Q seldom falls, even in the fit. It is 0 if it is unknown."""
    if variances.rest is None or not variances.residual:
        return 0.0
    freedom = 1 / ((variances.rest / variances.residual) ** 2).sum()
    return float(variances.residual * _chi2(freedom, 0.999) / freedom)


def _new_residual(variances: Variances) -> float:
    """Return the mean of Q for new samples, which is larger than for those that were fitted."""
    kept, n, residual = variances.kept, variances.n, variances.residual
    q = np.array(residual + variances.rounding)
    if not len(kept):
        return float(q) or float(np.finfo(float).tiny)
    noise = np.array([residual / max(variances.d - len(kept), 1)])
    gaps = inverse_gaps(kept, noise, len(kept) - 1)[0]
    return float(left_out(q, (1 + gaps @ kept) / n, (gaps * kept) @ gaps / n**2))


def _chi2(freedom: float, alpha: float) -> float:
    """Return the value that a share `alpha` of a χ² distribution exceeds."""
    return float(scipy.special.chdtri(freedom, alpha))
