"""Finds the limits of T² and Q that a share `alpha` of the samples exceed.

The limits hold either for Gaussian data or for the values that were seen.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import scipy  # its `special` loads on first use

from .eigen import rounding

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


_FEWEST = 100  # the fewest values of Q to which a distribution is matched


@dataclass(frozen=True)
class Variances:
    """The variances that a fit to n samples of d features found."""

    n: float
    d: int
    kept: np.ndarray  # all positive
    rest: np.ndarray | None  # the others, if the solver found them
    total: float

    @property
    def residual(self) -> float:
        """Return the variance that was not kept, which is the mean of Q."""
        if self.rest is not None:
            return float(self.rest.sum())
        left = float(self.total - self.kept.sum())
        return left if left > 4 * rounding(self.d) * self.total else 0.0


def t2_limit(variances: Variances, alpha: float) -> float:
    """Return the limit of T² for a sample outside the fit (Tracy, Young and Mason, 1992)."""
    n, k = variances.n, len(variances.kept)
    if not k or n <= k:
        return np.inf if k else 0.0
    return float(k * (n - 1) * (n + 1) / (n * (n - k)) * scipy.special.fdtri(k, n - k, 1 - alpha))


def q_limit(variances: Variances, alpha: float, q: Values) -> tuple[float, str]:
    """Return the limit of Q, and the name of the method that found it."""
    rest, residual = variances.rest, variances.residual
    if not residual:
        return 4 * rounding(variances.d) * variances.total, "rounding"
    if rest is not None:
        # Sampling alone adds about θ₁²/n to θ₂, which for wide data is most of it.
        faithful = ((rest / residual) ** 2).sum() > 10 / variances.n
        if faithful or q.count < _FEWEST:
            return _from_spectrum(rest, alpha)
    bound = _bound(variances, alpha)
    # The bound keeps data that is faulty throughout from setting its own limit.
    if q.count >= _FEWEST and (matched := _matched(q, alpha)) < bound:
        return matched, "matched"
    return bound, "bound"


def _from_spectrum(rest: np.ndarray, alpha: float) -> tuple[float, str]:
    """Return the limit of Q from the variances that were not kept, and the method's name.

    By Jackson and Mudholkar (1979), (Q / θ₁)^h₀ is nearly normal, where θᵢ = Σ restⁱ.
    """
    theta1 = rest.sum()
    theta2, theta3 = (((rest / theta1) ** i).sum() for i in (2, 3))  # in units of θ₁
    h0 = 1 - 2 * theta3 / (3 * theta2**2)
    base = 1 - scipy.special.ndtri(alpha) * h0 * np.sqrt(2 * theta2) + theta2 * h0 * (h0 - 1)
    if h0 > 1e-6 and base > 0:
        return float(theta1 * base ** (1 / h0)), "jackson-mudholkar"
    # One variance stands far above many small ones, and no power makes Q normal. A shifted χ²
    # with the same three moments serves instead (Pearson, 1959).
    unit, freedom = theta3 / theta2, theta2**3 / theta3**2
    return float(theta1 * (1 + unit * (_chi2(freedom, alpha) - freedom))), "pearson"


def _matched(q: Values, alpha: float) -> float:
    """Return the limit of a χ² matched to the quantiles of Q. Outliers would ruin its moments.

    Box's (1954) g · χ²(h), matched to the bulk, finds the gross outliers. It is too little skewed
    unless the residual variances are equal, so the match to the rest has a shift as well.
    """
    median, upper = q.quantile(0.5), q.quantile(0.75)
    if not 0 < median < upper:  # mostly ties, to which no χ² can be matched
        return np.inf
    freedom = _freedom(upper / median - 1, 0, 0.75)
    clean = 1 - q.count_over(median * _chi2(freedom, 1e-6) / _chi2(freedom, 0.5)) / q.count
    lower, median, upper = (q.quantile(clean * share) for share in (0.25, 0.5, 0.95))
    if not lower < median < upper:
        return np.inf
    rise = upper - median
    # Q is never less skewed than it would be with no shift.
    freedom = min(_freedom(rise / median, 0, 0.95), _freedom(rise / (median - lower), 0.25, 0.95))
    middle = _chi2(freedom, 0.5)
    return float(median + rise * (_chi2(freedom, alpha) - middle) / (_chi2(freedom, 0.05) - middle))


def _freedom(ratio: float, lower: float, upper: float) -> float:
    """Return the degrees of freedom of the χ² distribution with a given skew.

    Its quantile `upper` is `ratio` times as far from its median as its quantile `lower` is.
    """
    freedoms = np.geomspace(1e9, 0.1, 500)
    low, median, high = (_chi2(freedoms, 1 - share) for share in (lower, 0.5, upper))
    ratios = (high - median) / (median - low)
    return float(np.exp(np.interp(np.log(ratio), np.log(ratios), np.log(freedoms))))


def _bound(variances: Variances, alpha: float) -> float:
    """Return an upper bound on the limit of Q.

    It supposes that the residual variance lies in as few directions as the kept variances allow.
    """
    n, d, k, residual = variances.n, variances.d, len(variances.kept), variances.residual
    unit = variances.kept.min(initial=residual)
    # New samples leave more over, since each component takes up some of the noise that it was
    # fitted to: at most as much as lies at the Marchenko–Pastur edge, (1 + √(d/n))².
    fresh = (n + k) / max(n - k, 1) + 2 * np.sqrt(d / n) * k / max(d - k, 1)
    return float(max(unit * _chi2(residual / unit, alpha), residual) * fresh)


def _chi2(freedom: float | np.ndarray, alpha: float) -> Any:
    """Return the value that a share `alpha` of a χ² distribution exceeds."""
    return scipy.special.chdtri(freedom, alpha)
