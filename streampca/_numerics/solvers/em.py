"""Components of data with gaps, by expectation–maximisation, and the errors of their variances.

What k components leave of real data is not independent noise. EM can then raise the likelihood by
letting a factor describe one thing where some features are present, and another where they are
missing. The gaps get values far larger than the data, and the variances can be several times too
large. Where that begins, the solver starts again *damped*: it assumes a noise that is comparable to
the strongest direction that the components leave out.

No formula gives the error that remains. It is measured in *trials*, each of which holds out some of
the present values as well, and settles again.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from ..._options import Options
from ..._protocols import Run
from ..held_out import HeldOut
from ..infer import Factors
from ..problem import EPS, Eigenpairs, Problem, Solution
from . import basis
from .em_read import Estimate, Regress, TooLittleLeft, demand, gap_error, maximise, support

LIKELY_READS = 4  # large data with scattered gaps takes about 3, and 1 more for a trial
MOST_READS = 100

# A variance has settled when it will change by less than this share of its standard error.
_SETTLED = 0.1
_SLOWEST = 0.9  # each read is taken to leave at most this share of the distance to the limit
_PLAIN = 2  # momentum begins after this many reads in one direction

# The solver starts again if a factor's `support` is below the first of these, or if `_inflation` is
# above the second.
_LEAST_SUPPORT, _ASTRAY = 0.95, 1.1
_STEADY = 0.8  # the noise falls quickly if one read leaves less than this share of it
_DAMPING = 0.5  # a damped read assumes this share of the residuals' largest variance as noise
# After r reads, the `heat` of a damped start has been multiplied by this to the power r².
_COOLING = 0.98

_TRIALS, _TRIAL_READS = 3, 6  # the most trials, and the most reads from each start in one
_TRIAL_TOL = 0.005  # the variances of a trial have settled when they change by less than this
_MANY, _SMALL = 1000, 0.01  # for this many samples, one trial with so small a change is enough
_MOST_SCALED = 4  # the squared change in a trial is scaled up by at most this factor
_MARGIN = 2  # a safety factor on the error; `solve` says how often the estimate then held
_NEAR_NOISE = 10  # a variance is near the noise up to this multiple of it
_INFLATED = 1.5  # above this, `_inflation` itself counts as an error

_NARROW_FROM = 10**7  # on fewer values than this, float32 saves nothing that matters
_NARROW_NOISE = 1e-4  # float32 is too coarse for noise below this share of the largest variance


@dataclass(frozen=True)
class _Damping:
    """The state of the power method that finds the largest variance of the residuals."""

    probe: np.ndarray  # (d,) a unit vector
    noise: float = 0.0  # the least noise that the next read assumes


@dataclass(frozen=True)
class _Round:
    """The result of one read."""

    estimate: Estimate
    assumed: float  # the noise that the read assumed
    damping: _Damping | None
    left: np.ndarray  # (k,) the change that is still to come, relative to each variance
    support: float  # the least `support` of any factor
    gap_error: np.ndarray  # (k,)
    settled: bool
    dtype: np.dtype


@dataclass(frozen=True)
class _Iteration:
    """The reads of the data as it is, or of one trial."""

    problem: Problem
    run: Run
    tol: float
    most: int  # the most reads from one start
    held_out: HeldOut | None = None

    def settle(self, start: Estimate) -> _Round:
        """Iterate from `start`, and start again damped if the factors move into the gaps.

        Gaps in large blocks can also lead to a false optimum. So the fit's second start assumes
        much noise, which falls slowly at first (Ueda and Nakano, 1998).
        """
        for last in self._rounds(start):
            # While the noise still falls quickly, a lack of support is only that of a poor start.
            lacking = last.support < _LEAST_SUPPORT and last.estimate.noise > _STEADY * last.assumed
            if lacking or _inflation(last.estimate, start) > _ASTRAY:
                break
        else:
            return last
        rng = np.random.default_rng(self.problem.options.seed)
        probe = rng.standard_normal(self.problem.d) * (start.factor > 0)
        damping = _Damping(probe / np.linalg.norm(probe))
        return self.damped(start, damping, heat=0 if self.held_out else start.signal[-1])

    def damped(self, start: Estimate, damping: _Damping, heat: float = 0) -> _Round:
        return deque(self._rounds(start, damping, heat), maxlen=1).pop()

    def undamped(self, last: _Round) -> _Round:
        """Return the final round. After damped reads, that takes one ordinary read.

        Damping shrinks the variances. One read restores them, and is too few for the factors to
        move into the gaps again.
        """
        return next(self._rounds(_restored(last))) if last.damping else last

    def _rounds(
        self, estimate: Estimate, damping: _Damping | None = None, heat: float = 0
    ) -> Iterator[_Round]:
        """Yield the result of each read in turn, until the variances have settled.

        `heat` is the least noise that the first read assumes. It falls with each read.
        """
        tried, streak, moved, tol = estimate.loadings, 0, np.inf, self.tol
        for number in range(self.most):
            before, least = estimate, heat * _COOLING ** (number**2)
            needed = max(before.noise, damping.noise if damping else 0)
            assumed, dtype = max(needed, least), _working_type(self.problem, before)
            estimate, damping, supported, error = self._read(before, tried, assumed, damping, dtype)
            uncertain = _standard_error(estimate, assumed - before.noise)
            allowed = np.maximum(_SETTLED * uncertain * (tol >= Options.tol), tol)
            change = abs(estimate.values - before.values) / estimate.values * estimate.real
            earlier, moved = moved, float((change / allowed).max())
            rate = min(moved / earlier, _SLOWEST) if earlier else 0
            left = change * max(rate / (1 - rate), 1)  # the sum of a geometric series
            settled = least <= needed and bool((left <= allowed).all())
            yield _Round(estimate, assumed, damping, left, supported, error, settled, dtype)
            if settled:
                return
            tried, streak = _extrapolated(estimate.loadings, before.loadings, tried, streak)

    def _read(
        self,
        before: Estimate,
        loadings: np.ndarray,
        noise: float,
        damping: _Damping | None,
        dtype: np.dtype,
    ) -> tuple[Estimate, _Damping | None, float, np.ndarray]:
        """Read the data once. Return the next estimate and damping, the support and `gap_error`."""
        problem, features = self.problem, before.features
        centre = features.mean * problem.options.center
        factors = Factors(
            centre.astype(np.result_type(problem.dtype, dtype)),
            (before.factor / sqrt(noise)).astype(dtype),
            (loadings / sqrt(noise)).astype(dtype),
        )
        probe = damping.probe.astype(dtype) if damping else None
        pass_ = Regress(factors, problem.weights, 1 - 1 / features.weight, probe, self.held_out)
        title = "Estimating the error" if self.held_out else "Filling gaps"
        sums = self.run.fold(title, pass_, demand(problem))
        supported, error = float(support(factors, sums).min()), gap_error(factors, sums)
        estimate = maximise(problem, features, factors, sums, noise / before.noise)
        # What damping itself leaves along the components must not keep the damping up.
        basis.deflate(sums.image[None], estimate.rows)
        if length := float(np.linalg.norm(sums.image)):
            largest = length * noise / (estimate.features.weight - 1) / estimate.kept
            damping = _Damping(sums.image / length, _DAMPING * largest)
        return estimate, damping, supported, error


def solve(problem: Problem, run: Run, start: Estimate, patterns: np.ndarray) -> Solution:
    """Run EM from `start`, and estimate its errors. `patterns` is the result of `FindPatterns`.

    Each error is twice the change in the trials and any signs of a factor in the gaps, plus the
    standard error that the gaps add, plus the change that is still to come.

    That estimate covered the true error in 94 % of 411 measured fits, and was typically three times
    as large. The fits kept 1 to 12 components of spectra, faces, digits, climate fields, genotypes,
    cells and synthetic data, with 2 to 50 % of the values missing, singly and in blocks. Of the 294
    fits that were not refused, 2 were off by more than 25 %.
    """
    iteration = _Iteration(problem, run, problem.options.tol, MOST_READS)
    last = iteration.settle(start)
    final = iteration.undamped(last)
    found = final.estimate
    signs = [_change_in_trials(iteration, last, found, patterns)]
    if last.damping:
        # A trial starts from the result, so it misses what is wrong there already. That shows in
        # how far the last read moved the variances, and in a lack of support. Support matters only
        # to a variance that is near the noise.
        near_noise = np.minimum(_NEAR_NOISE * last.assumed / found.values, 1)
        signs.append(abs(np.log(found.values / _restored(last).values)))
        signs.append(max(1 - last.support, 0) * near_noise)
    errors = _MARGIN * np.linalg.norm(signs, axis=0) + final.gap_error + last.left
    if (inflation := _inflation(found, start)) > _INFLATED:
        errors += inflation - 1
    pairs = Eigenpairs(_as_if_complete(found) * found.real, found.rows, errors * found.real)
    return Solution(found.features, pairs, final.dtype.name, "")


def _change_in_trials(
    iteration: _Iteration, last: _Round, found: Estimate, patterns: np.ndarray
) -> np.ndarray:
    """Return how far each variance moves when as much again is missing, as a root mean square."""
    squares = []
    for number in range(_TRIALS):
        held_out = HeldOut.of(patterns, iteration.problem.n, 1 - found.present, number)
        trial = replace(iteration, tol=_TRIAL_TOL, most=_TRIAL_READS, held_out=held_out)
        try:
            end = trial.damped(last.estimate, last.damping) if last.damping else trial.settle(found)
            again = trial.undamped(end).estimate
        except TooLittleLeft:
            return np.ones_like(found.signal)
        # A squared error grows with the odds of a gap, to which a trial may add more or less.
        scale = found.odds / max(again.odds - found.odds, found.odds / _MOST_SCALED, EPS)
        change = np.log(_as_if_complete(again) / _as_if_complete(found)) * found.real
        squares.append(scale * change**2)
        del end, again  # free their memory before the next trial
        if found.features.count >= _MANY and np.max(squares) <= _SMALL**2:
            break
    return np.sqrt(np.mean(squares, axis=0))


def _as_if_complete(estimate: Estimate) -> np.ndarray:
    """Return the variances without the excess that gaps give to those near the noise.

    With g features for each sample and a noise of 1, a signal s gives complete data the variance
    (1 + s)(1 + g / s), or at least (1 + √g)², which noise alone reaches (the spiked covariance
    model). With a share p of the values present, EM sees the signal p s in that way, and stretches
    all that is above the noise by 1 / p. So s is found from what EM saw, and put into the formula.
    """
    features, p, values = estimate.features, estimate.kept, estimate.values / estimate.noise
    g = np.count_nonzero(estimate.factor) / max(features.count, features.weight)
    seen = 1 + p * (values - 1) + (1 - p) * g  # the prior on the loadings has removed the last term
    edge = (1 + sqrt(g)) ** 2
    above = np.maximum(seen, edge) - 1 - g
    signal = (above + np.sqrt(np.maximum(above**2 - 4 * g, 0))) / (2 * p)
    complete = (1 + signal) * (1 + g / signal) * np.minimum(seen / edge, 1)
    return np.minimum(complete, values) * estimate.noise


def _standard_error(estimate: Estimate, extra: float) -> np.ndarray:
    """Return the relative error that the noise, and `extra` noise besides, give each variance."""
    n = max(estimate.features.count, estimate.features.weight)
    return 2 * np.sqrt((estimate.noise + extra) / (estimate.values + extra) / n)


def _restored(last: _Round) -> Estimate:
    """Return the estimate of a damped read, with the signal that it took for noise added back."""
    estimate = last.estimate
    lost = max(last.assumed - estimate.noise, 0) / estimate.kept
    return replace(estimate, signal=estimate.signal + lost)


def _inflation(estimate: Estimate, start: Estimate) -> float:
    """Return the variance with the gaps filled, divided by the variance of the present values."""
    filled, present = (
        np.linalg.norm(each.features.std * start.factor) for each in (estimate, start)
    )
    return float(filled / present) ** 2 if present else 1.0


def _working_type(problem: Problem, estimate: Estimate) -> np.dtype:
    options, units = problem.options, estimate.factor / sqrt(estimate.noise)
    large = problem.n * problem.d >= _NARROW_FROM and min(problem.promise, options.tol) >= 1e-6
    wanted = options.precision == "float32" or (options.precision == "auto" and large)
    in_range = units.max() < 1e10 and estimate.features.std.max() < 1e10
    noisy = estimate.noise >= _NARROW_NOISE * estimate.signal[0]
    return np.dtype(np.float32 if wanted and in_range and noisy else np.float64)


def _extrapolated(
    new: np.ndarray, old: np.ndarray, tried: np.ndarray, streak: int
) -> tuple[np.ndarray, int]:
    """Return the loadings to try next, and for how many reads they have kept their direction.

    Where variances lie close, a read moves the loadings only a little. So they get Nesterov's
    momentum, which starts afresh when a read works against it (O'Donoghue and Candès, 2015).
    """
    left, _, right = np.linalg.svd(new @ old.T)
    step = new - left @ right @ old  # in the basis of `new`
    streak = streak + 1 if np.vdot(new - left @ right @ tried, step) > 0 else 0
    pushes = max(streak - _PLAIN, 0)
    return new + pushes / (pushes + 3) * step, streak
