"""Components of data with gaps, by expectation–maximisation for probabilistic PCA.

Each read finds every sample's factors from its present features, and sums for every feature the
normal equations of its regression on them, over the samples that have it. Their solutions are the
next loadings. The factors are then centred and whitened (Liu, Rubin and Wu, 1998), without which
the variances would take hundreds of reads to settle.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from ..._errors import InputError
from ..._options import Options
from ..._protocols import Block, Demand, Run
from ..._workspace import Workspace
from .. import infer
from ..blocks import dense
from ..fill import Presence
from ..infer import LEAST_NOISE, Factors, inverted, pairs, tiles
from ..missing import refuse
from ..moments import VECTORS, Sums
from ..problem import Eigenpairs, Features, Problem, Solution
from ..scale import reciprocal
from ..weights import SampleWeights
from . import basis

LIKELY_READS = 3  # images, fields and cells with up to a fifth missing took 2 to 4
MOST_READS = 100

# A variance has settled when it will change by less than this share of its standard error.
_SETTLED = 0.1
_ZERO = 10 * LEAST_NOISE  # variances below this share of the largest are given as 0
# Above these values of `_inflation`, the solver starts again, and it warns.
_ASTRAY, _INFLATED = 1.1, 1.5
# After r reads, the least noise that is assumed has been multiplied by this to the power r².
_COOLING = 0.98
_PLAIN = 2  # momentum begins after this many reads in one direction
_SLOWEST = 0.9  # each read is taken to leave at most this share of the distance to the limit
# The least signal, relative to the noise. A factor that vanished would be slow to come back.
_LEAST_SIGNAL = 1e-2
_NARROW_FROM = 10**7  # on fewer values than this, float32 saves nothing that matters
_NARROW_NOISE = 1e-4  # float32 is too coarse for noise below this share of the largest variance


def demand(problem: Problem) -> Demand:
    """Return what one read in float64 needs. A read in float32 needs less."""
    k, d = problem.planned, problem.d
    per_row, fixed = infer.footprint(k, d, 8)
    per_row += problem.sparse * d * problem.dtype.itemsize + problem.weights.per_row(d)
    sums, model = 8 * d * (_count_pairs(k) + k + 2), 8 * d * (3 * k + 2 * VECTORS)
    # The normal equations are solved in strips of this many entries.
    strip = min(max(2**18, 256 * (k + 1) ** 2), d * (k + 1) ** 2)
    return Demand(
        rows=infer.slice_rows(k, d),
        per_row=per_row,
        state=sums + fixed,
        constants=8 * d * (k + 2),
        held=model,
        seconds=2 * infer.seconds(k, d),
        solving=d * 2e-9 * (k + 2) ** 3,
        after=sums + model + 2 * 8 * d * k + 6 * 8 * strip,
    )


@dataclass(frozen=True)
class Estimate:
    """The current model of the data.

    The scaled data has the variances signal + noise along `rows`, and the variance `noise` in every
    other direction.
    """

    features: Features
    factor: np.ndarray  # (d,) each feature's scale factor, or 0 if it takes no part
    rows: np.ndarray  # (k, d) orthonormal
    signal: np.ndarray  # (k,)
    noise: float

    @property
    def values(self) -> np.ndarray:
        return self.signal + self.noise

    @property
    def real(self) -> np.ndarray:
        """Mark the variances that can be told from 0."""
        return self.values > _ZERO * self.values[0]

    @property
    def loadings(self) -> np.ndarray:
        return self.rows * np.sqrt(np.maximum(self.signal, _LEAST_SIGNAL * self.noise))[:, None]

    @staticmethod
    def from_filled(problem: Problem, filled: Solution, found: Presence) -> "Estimate":
        """Make the first estimate from a fit to the data with means in its gaps.

        Such filling shrinks each feature by its share of gaps, which is undone here.
        """
        features, center = filled.features, problem.options.center
        taking_part = features.variances(center) > 0
        if (k := problem.planned) >= (d := int(np.count_nonzero(taking_part))):
            raise InputError(
                f"`n_components={k}` leaves nothing by which to fill gaps: only {d} features "
                'vary and have a weight. Keep fewer components, or use `missing="mean"`.'
            )
        stretch = reciprocal(found.weight / features.weight)
        sums = Sums(
            features.count,
            features.weight,
            found.mean,
            np.zeros(problem.d),
            features.std**2 * stretch * (features.weight - 1),
        )
        values, inverse = filled.pairs.values, features.scale.inverse
        floor = max(features.variances(center).sum() - values.sum(), 0) / (d - k)
        loadings = filled.pairs.vectors * (inverse * stretch)
        loadings *= np.sqrt(np.maximum(values - floor, _LEAST_SIGNAL * values))[:, None]
        # The variance that the components leave is noise, plus signal that filling with means has
        # made look like noise.
        left, signal = floor * stretch * inverse**2, np.einsum("ij,ij->j", loadings, loadings)
        noise = np.maximum(left - (1 - found.weight / features.weight) * signal, left / 10)
        return Estimate.of(problem, sums, loadings, noise, found.weight)

    @staticmethod
    def of(
        problem: Problem, sums: Sums, loadings: np.ndarray, noise: np.ndarray, weight: np.ndarray
    ) -> "Estimate":
        """Make an estimate from loadings (k, d) and each feature's noise, in the features' units.

        The loadings are overwritten.
        """
        options = problem.options
        features = Features.of(sums, options.standardize, problem.feature_weights, problem.absent)
        factor = features.scale.factor * (features.variances(options.center) > 0)
        loadings *= factor
        signal, axes = np.linalg.eigh(loadings @ loadings.T)
        signal, rows = np.maximum(signal[::-1], 0), basis.rotate(loadings, axes.T[::-1])
        rng = np.random.default_rng(options.seed)
        for at in range(len(rows)):  # in turn, so that a weak row does not disturb a strong one
            rows[at] /= np.linalg.norm(rows[at]) or 1
            basis.orthonormalize(rows[at : at + 1], rows[:at], rng, factor > 0)
        pooled = np.average(noise * factor**2, weights=weight * (factor > 0))
        return Estimate(features, factor, rows, signal, max(pooled, LEAST_NOISE * signal[0]))


def solve(
    problem: Problem, run: Run, start: Estimate, share: float
) -> tuple[Solution, tuple[str, ...]]:
    """Run EM from `start`, and return the solution with any warnings about it.

    `share` is the share of the values that are missing.

    Gaps in large blocks can lead to a false optimum, whose fills are far larger than the data.
    It then starts again with much noise, which falls slowly at first (Ueda and Nakano, 1998).
    """
    for heat in (0, start.signal[-1]):
        for last in _rounds(problem, run, start, heat):
            inflation = _inflation(last.estimate, start)
            if (astray := not heat and inflation > _ASTRAY) or last.settled:
                break
        if not astray:
            break
    values, real = last.estimate.values, last.estimate.real
    errors = last.uncertain * sqrt(share / (1 - share)) + last.left
    found = Eigenpairs(values * real, last.estimate.rows, errors * real)
    remedy = "Keep fewer components, or leave out the features or samples with the most gaps."
    warnings = []
    if not last.settled:
        warnings.append(
            f'The variances did not settle in {MOST_READS} reads of `missing="em"`: that of '
            f"component {last.left.argmax() + 1} may yet move by {last.left.max():.1e} of itself. "
            f"{remedy} A larger `tol=` settles sooner."
        )
    if inflation > _INFLATED:
        warnings.append(
            f'With its gaps filled by `missing="em"`, the data has {inflation:.2g} times the '
            f"variance of its present values, which may not determine the components. {remedy}"
        )
    return Solution(last.estimate.features, found, last.dtype.name, ""), tuple(warnings)


@dataclass(frozen=True)
class _Round:
    """The result of one read. `uncertain` and `left` are relative to each variance."""

    estimate: Estimate
    uncertain: np.ndarray  # (k,) the standard error that the noise gives
    left: np.ndarray  # (k,) the change that is still to come
    settled: bool
    dtype: np.dtype


def _rounds(problem: Problem, run: Run, estimate: Estimate, heat: float) -> Iterator[_Round]:
    """Yield the result of each read in turn.

    `heat` is the least noise that the first read assumes. It falls with each read.
    """
    tried, streak, moved, tol = estimate.loadings, 0, np.inf, problem.options.tol
    for number in range(MOST_READS):
        least = heat * _COOLING ** (number**2)
        before = estimate
        dtype = _working_type(problem, before)
        pass_ = _Regress.of(problem, replace(before, noise=max(before.noise, least)), tried, dtype)
        sums = run.fold("Filling gaps", pass_, demand(problem))
        estimate = _maximise(problem, before.features, pass_.factors, sums)
        del pass_, sums
        values, features = estimate.values, estimate.features
        uncertain = 2 * np.sqrt(estimate.noise / values / max(features.count, features.weight))
        allowed = np.maximum(_SETTLED * uncertain * (tol >= Options.tol), tol)
        change = abs(values - before.values) / values * estimate.real
        earlier, moved = moved, float((change / allowed).max())
        rate = min(moved / earlier, _SLOWEST) if earlier else 0
        left = change * max(rate / (1 - rate), 1)  # the sum of a geometric series
        settled = least <= before.noise and bool((left <= allowed).all())
        yield _Round(estimate, uncertain, left, settled, dtype)
        tried, streak = _extrapolated(estimate.loadings, before.loadings, tried, streak)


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


def _count_pairs(k: int) -> int:
    return (k + 1) * (k + 2) // 2


@dataclass(frozen=True)
class _Equations:
    """The sums from which the normal equations are made, with u = (t, 1).

    Each feature's sums run over the samples that have that feature.
    """

    count: int
    whole: np.ndarray  # (pairs,) Σ E[uᵀu] over all the samples, as a triangle
    products: np.ndarray  # (pairs, d) Σ E[uᵀu]
    targets: np.ndarray  # (k + 1, d) Σ E[u] (x − centre)
    squares: np.ndarray  # (d,) Σ (x − centre)²


@dataclass(frozen=True)
class _Regress:
    """The pass that sums the `_Equations`."""

    factors: Factors
    weights: SampleWeights
    freedom: float
    """The factor (n − 1) / n for the posterior covariances. All sums are later divided by n − 1,
    which is right for the factors' means but not for their covariances."""

    @staticmethod
    def of(
        problem: Problem, estimate: Estimate, loadings: np.ndarray, dtype: np.dtype
    ) -> "_Regress":
        features, deviation = estimate.features, sqrt(estimate.noise)
        centre = (features.mean * problem.options.center).astype(
            np.result_type(problem.dtype, dtype)
        )
        unit, loadings = ((each / deviation).astype(dtype) for each in (estimate.factor, loadings))
        return _Regress(Factors(centre, unit, loadings), problem.weights, 1 - 1 / features.weight)

    def empty(self) -> _Equations:
        k, d = self.factors.loadings.shape
        count = _count_pairs(k)
        return _Equations(
            0, np.zeros(count), np.zeros((count, d)), np.zeros((k + 1, d)), np.zeros(d)
        )

    @np.errstate(all="ignore")
    def add(self, state: _Equations, start: int, block: Block, workspace: Workspace) -> _Equations:
        block = dense(block)
        found, (k, d) = self.factors.posterior(block, workspace), self.factors.loadings.shape
        z, given = found.centred, self.weights.read(slice(start, start + len(block)), workspace)
        weights = (~found.empty * (1 if given is None else given)).astype(z.dtype)
        u = np.vstack([found.means, np.ones_like(weights)])
        first, second, _ = pairs(k + 1)
        moments = u[first] * u[second]
        moments[: -k - 1] += self.freedom * found.covariances[pairs(k)[:2]]
        moments *= weights
        u *= weights
        for some, strip in tiles(len(moments), d):
            state.products[some, strip] += moments[some] @ found.present[:, strip]
        for some, strip in tiles(len(u), d):
            state.targets[some, strip] += u[some] @ z[:, strip]
        np.add(state.squares, weights @ np.square(z, out=z), out=state.squares)
        np.add(state.whole, moments.sum(axis=1), out=state.whole)
        if not np.isfinite(state.whole).all():
            refuse(start, np.nan_to_num(block, posinf=np.inf, neginf=-np.inf))
        return replace(state, count=state.count + int(np.count_nonzero(weights)))

    def merge(self, left: _Equations, right: _Equations) -> _Equations:
        for name in ("whole", "products", "targets", "squares"):
            np.add(total := getattr(left, name), getattr(right, name), out=total)
        return replace(left, count=left.count + right.count)


def _prior(factors: Factors, sums: _Equations) -> np.ndarray:
    """Return the ridge (k,) for a feature that is all gaps, from a prior as wide as the loadings.

    It keeps a feature with few values from blowing up. Half of it is what cancels, to first order,
    the noise that a variance gains when its loadings are fitted to fewer samples.
    """
    k, taking_part, weight = len(factors.loadings), factors.unit > 0, sums.whole[-1]
    n, d = max(sums.count, weight), np.count_nonzero(taking_part)
    # Noise alone gives loadings of this size, and a narrower prior would drive weak ones to 0.
    sizes = np.maximum(np.einsum("ij,ij->i", factors.loadings, factors.loadings), 1 + d / n)
    values = sums.products[-1, taking_part].mean() * n / weight  # how many values a feature has
    hidden = values / max(values - k - 1, 1)  # the residuals understate the noise by this factor
    return 0.5 * hidden * d / sizes * weight / n


def _maximise(problem: Problem, before: Features, factors: Factors, sums: _Equations) -> Estimate:
    (k, d), center = factors.loadings.shape, problem.options.center
    places, used = pairs(k + 1)[2], k + center
    whole, present = sums.whole[places], sums.products[-1]
    weight = float(whole[k, k])
    prior = _prior(factors, sums)
    solved, (total, squares, noise) = sums.targets, np.empty((3, d))
    for strip in basis.strips((k + 1) ** 2, d):
        products, targets, own = sums.products[:, strip][places], solved[:, strip], present[strip]
        normal = products[:used, :used].copy()
        normal[range(k), range(k)] += prior[:, None] * (1 - own / weight)
        normal[range(used), range(used)] += own == 0
        beta = np.zeros(targets.shape)
        beta[:used] = np.einsum("abj,bj->aj", inverted(normal), targets[:used])
        fitted = np.einsum("abj,bj->aj", products, beta)
        residual = sums.squares[strip] - np.einsum("aj,aj->j", beta, 2 * targets - fitted)
        noise[strip] = np.maximum(residual, 0) * reciprocal(own)
        in_gaps = whole @ beta - fitted  # Σ E[u (x − centre)] over the samples that lack it
        total[strip] = targets[k] + in_gaps[k]
        squares[strip] = sums.squares[strip] + np.einsum("aj,aj->j", beta, in_gaps)
        solved[:, strip] = beta
    squares += noise * (weight - present) - total**2 / weight
    mean = np.where(before.varying, factors.centre + total / weight, before.mean)
    moments = Sums(sums.count, weight, mean, np.zeros(d), squares * before.varying)
    scatter = whole[:k, :k] - center * np.outer(whole[k, :k], whole[k, :k]) / weight
    loadings = np.linalg.cholesky(scatter / (weight - 1)).T @ solved[:k]
    return Estimate.of(problem, moments, loadings, noise * weight / (weight - 1), present)
