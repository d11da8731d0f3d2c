"""Decides how many components to keep."""

from collections.abc import Callable

import numpy as np

from .._errors import InputError
from .._options import Wanted


def count_components(wanted: Wanted, spectrum: np.ndarray, n: float, d: int) -> int:
    """Return how many components to keep, given all the variances in descending order.

    `d` counts only the features that vary. The other features carry no noise, and the rules would
    take their zeros for the level of the noise.
    """
    if wanted is None:
        return len(spectrum)
    if isinstance(wanted, str):
        return RULES[wanted](spectrum[:d], n, d) if d else 1
    if isinstance(wanted, float):
        return count_for_fraction(wanted, spectrum, spectrum.sum()) or len(spectrum)
    return check_count(wanted, len(spectrum))


def check_count(k: int, most: int) -> int:
    if k > most:
        raise InputError(
            f"`n_components={k}` is more than the {most} that the data has once missing values "
            "and samples of no weight are left out."
        )
    return k


def count_for_fraction(fraction: float, values: np.ndarray, total: float) -> int | None:
    """Return how many of `values` reach the fraction of `total`, or None if all do not suffice."""
    reached = np.cumsum(values) >= fraction * total * (1 - 1e-12)
    return int(reached.argmax()) + 1 if reached.any() else None


def check_minka(n: float, d: int) -> None:
    if n < d:
        raise InputError(
            f'`n_components="mle"` needs at least as many samples ({n:g}) as features ({d}). '
            'Use `n_components="gavish-donoho"`.'
        )


def minka(spectrum: np.ndarray, n: float, d: int) -> int:
    """Return the k with the greatest evidence (Minka, 2000). All k are scored together in O(d²)."""
    from scipy.special import gammaln

    check_minka(n, d)
    rank = int(np.count_nonzero(spectrum))
    if rank < d or d == 1:  # with no noise at all, the evidence for the rank is unbounded
        return max(rank, 1)
    k, kept = np.arange(1, d), spectrum[:-1]
    noise = np.cumsum(spectrum[::-1])[-2::-1] / (d - k)
    pairs = d * k - k * (k + 1) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.cumsum([np.log(spectrum[i] - spectrum[i + 1 :]).sum() for i in k - 1])
        within = np.cumsum([np.log(1 / spectrum[i] - 1 / spectrum[:i]).sum() for i in k - 1])
        across = (d - k) * [np.log(1 / noise[i - 1] - 1 / spectrum[:i]).sum() for i in k]
    half = (d - k + 1) / 2
    prior = np.cumsum(gammaln(half) - half * np.log(np.pi) - np.log(2))
    likelihood = -n / 2 * (np.cumsum(np.log(kept)) + (d - k) * np.log(noise))
    volume = (pairs + k) / 2 * np.log(2 * np.pi / n) - (gaps + within + across) / 2
    evidence = prior + likelihood + volume
    # Tied variances have no Laplace approximation.
    return int(np.where(np.isfinite(evidence), evidence, -np.inf).argmax()) + 1


def gavish_donoho(spectrum: np.ndarray, n: float, d: int) -> int:
    """Count the variances above the optimal hard threshold of Gavish and Donoho (2014).

    The level of the noise is taken to be unknown.
    """
    beta = min(n, d) / max(n, d)
    optimal = 2 * (beta + 1) + 8 * beta / (beta + 1 + np.sqrt(beta**2 + 14 * beta + 1))
    threshold = optimal / _marchenko_pastur_median(beta) * np.median(np.sqrt(spectrum)) ** 2
    return max(int(np.count_nonzero(spectrum > threshold)), 1)


def _marchenko_pastur_median(beta: float) -> float:
    # With x = 1 + β − 2√β cos θ the density is proportional to sin²θ / x, which is smooth.
    edges = np.linspace(0, np.pi, 4097)
    middles = (edges[1:] + edges[:-1]) / 2
    mass = np.cumsum(np.sin(middles) ** 2 / (1 + beta - 2 * np.sqrt(beta) * np.cos(middles)))
    return 1 + beta - 2 * np.sqrt(beta) * np.cos(np.interp(mass[-1] / 2, mass, edges[1:]))


RULES: dict[str, Callable[[np.ndarray, float, int], int]] = {
    "mle": minka,
    "gavish-donoho": gavish_donoho,
}
