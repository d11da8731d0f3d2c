"""One read of expectation–maximisation for probabilistic PCA.

The read finds every sample's factors from its present features, and sums for every feature the
normal equations of its regression on them, over the samples that have it. Their solutions are the
next loadings. The factors are then centred and whitened (Liu, Rubin and Wu, 1998), without which
the variances would take hundreds of reads to settle.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..._blas import matmul
from ..._errors import InputError
from ..._protocols import Block, Demand
from ..._workspace import Workspace
from .. import infer
from ..blocks import dense
from ..fill import Presence
from ..held_out import HeldOut, pattern_bytes
from ..infer import LEAST_NOISE, Factors, Posterior, inverted, pairs, tiles
from ..missing import refuse
from ..moments import VECTORS, Sums
from ..problem import Features, Problem, Solution
from ..scale import reciprocal
from ..weights import SampleWeights
from . import basis

_ZERO = 10 * LEAST_NOISE  # variances below this share of the largest are given as 0
# The least signal, relative to the noise. A factor that vanished would be slow to come back.
_LEAST_SIGNAL = 1e-2
_RARE = 0.05  # `Estimate.odds` takes each feature to be present in at least this share of samples


class TooLittleLeft(InputError):
    """A read found too few values to go on. Holding out values of tiny data can cause that."""

    def __str__(self) -> str:
        return "Too few samples or features have values for PCA. Check the data and its weights."


def demand(problem: Problem) -> Demand:
    """Return what one read in float64 needs. A read in float32 needs less."""
    k, d = problem.planned, problem.d
    per_row, fixed = infer.footprint(k, d, 8)
    per_row += problem.sparse * d * problem.dtype.itemsize + problem.weights.per_row(d)
    per_row += 3 * d + 8 * 8  # the marks of the values that are held out, and each sample's lender
    patterns = pattern_bytes(problem.n, d)
    sums, model = 8 * d * (_count_pairs(k) + k + 3), 8 * d * (6 * k + 2 * VECTORS + 12) + patterns
    # The normal equations are solved in strips of this many entries.
    strip = min(max(2**18, 256 * (k + 1) ** 2), d * (k + 1) ** 2)
    return Demand(
        rows=infer.slice_rows(k, d),
        per_row=per_row,
        state=sums + fixed + 3 * 8 * d,
        constants=8 * d * (k + 4) + patterns,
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
    present: np.ndarray  # (d,) the share of the samples that have each feature

    @property
    def kept(self) -> float:
        """The share of the values that are present, among the features that take part."""
        return float(self.present[self.factor > 0].mean())

    @property
    def odds(self) -> float:
        """The odds that a value is missing, averaged over the features that take part."""
        return float((1 / np.maximum(self.present[self.factor > 0], _RARE) - 1).mean())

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
        if np.count_nonzero(factor) < len(loadings):
            raise TooLittleLeft
        loadings *= factor
        signal, axes = np.linalg.eigh(matmul(loadings, loadings.T))
        signal, rows = np.maximum(signal[::-1], 0), basis.rotate(loadings, axes.T[::-1])
        rng = np.random.default_rng(options.seed)
        for at in range(len(rows)):  # in turn, so that a weak row does not disturb a strong one
            rows[at] /= np.linalg.norm(rows[at]) or 1
            basis.deflate(rows[at : at + 1], rows[:at])
            if np.linalg.norm(rows[at]) < 1e-12:  # only rounding is left, so the row is drawn anew
                rows[at] = 0
            basis.orthonormalize(rows[at : at + 1], rows[:at], rng, factor > 0)
        pooled = np.average(noise * factor**2, weights=weight * (factor > 0))
        pooled = max(pooled, LEAST_NOISE * signal[0])
        present = np.minimum(weight / features.weight, 1)  # rounding may leave it above 1
        return Estimate(features, factor, rows, signal, pooled, present)


def _count_pairs(k: int) -> int:
    return (k + 1) * (k + 2) // 2


@dataclass(frozen=True)
class Equations:
    """The sums from which the normal equations are made, with u = (t, 1).

    Each feature's sums run over the samples that have that feature.
    """

    count: int
    whole: np.ndarray  # (pairs,) Σ E[uᵀu] over all the samples, as a triangle
    products: np.ndarray  # (pairs, d) Σ E[uᵀu]
    targets: np.ndarray  # (k + 1, d) Σ E[u] (x − centre)
    squares: np.ndarray  # (d,) Σ (x − centre)²
    information: np.ndarray  # (k,) Σ (1 − Var[t])², which says how well each signal is known
    image: np.ndarray  # (d,) Σ rᵀ r · probe, where r is what the factors leave of a sample


@dataclass(frozen=True)
class Regress:
    """The pass that sums the `Equations`."""

    factors: Factors
    weights: SampleWeights
    freedom: float
    """The factor (n − 1) / n for the posterior covariances. All sums are later divided by n − 1,
    which is right for the factors' means but not for their covariances."""
    probe: np.ndarray | None
    """A unit vector (d,) for the power method, which finds the residuals' strongest direction."""
    held_out: HeldOut | None

    def empty(self) -> Equations:
        k, d = self.factors.loadings.shape
        count = _count_pairs(k)
        products, targets = np.zeros((count, d)), np.zeros((k + 1, d))
        return Equations(
            0, np.zeros(count), products, targets, np.zeros(d), np.zeros(k), np.zeros(d)
        )

    @np.errstate(all="ignore")
    def add(self, state: Equations, start: int, block: Block, workspace: Workspace) -> Equations:
        block = dense(block)
        kept = self.held_out.kept(start, len(block)) if self.held_out else None
        found, (k, d) = self.factors.posterior(block, workspace, kept), self.factors.loadings.shape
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
        known = 1 - found.covariances[range(k), range(k)]
        np.add(state.information, known**2 @ weights, out=state.information)
        if self.probe is not None:
            self._add_image(state.image, self.probe, found, weights)
        np.add(state.squares, weights @ np.square(z, out=z), out=state.squares)
        np.add(state.whole, moments.sum(axis=1), out=state.whole)
        if not np.isfinite(state.whole).all():
            refuse(start, np.nan_to_num(block, posinf=np.inf, neginf=-np.inf))
        return replace(state, count=state.count + int(np.count_nonzero(weights)))

    def _add_image(
        self, image: np.ndarray, probe: np.ndarray, found: Posterior, weights: np.ndarray
    ) -> None:
        """Multiply the probe by the residuals and by their transpose, without forming them."""
        loadings, unit, t = self.factors.loadings, self.factors.unit, found.means
        along = found.centred @ (probe * unit)
        for some, strip in tiles(*loadings.shape):
            fitted = found.present[:, strip] @ (loadings[some, strip] * probe[strip]).T
            along -= np.einsum("ra,ar->r", fitted, t[some])
        along *= weights
        image += along @ found.centred * unit
        for some, strip in tiles(*loadings.shape):
            sums = (t[some] * along) @ found.present[:, strip]
            image[strip] -= np.einsum("aj,aj->j", sums, loadings[some, strip])

    def merge(self, left: Equations, right: Equations) -> Equations:
        for name in ("whole", "products", "targets", "squares", "information", "image"):
            np.add(total := getattr(left, name), getattr(right, name), out=total)
        return replace(left, count=left.count + right.count)


def gap_error(factors: Factors, sums: Equations) -> np.ndarray:
    """Return the standard error (k,) that the gaps add to each variance, relative to it.

    It compares the Fisher information on each signal with what complete samples would give.
    """
    signal, weight = np.einsum("ij,ij->i", factors.loadings, factors.loadings), sums.whole[-1]
    ratio = weight * (signal / (1 + signal)) ** 2 * reciprocal(sums.information)
    return np.sqrt(2 * np.maximum(ratio - 1, 0) / max(sums.count, weight))


def support(factors: Factors, sums: Equations) -> np.ndarray:
    """Return how much of each factor's part of the data lies on present values (k,).

    It is 1 if that is as much as the features' shares of gaps allow. It is less if the factor is
    large in just those samples that lack the features on which it is large.
    """
    k = len(factors.loadings)
    found, allowed = np.empty((2, k))
    for factor, at in enumerate(pairs(k + 1)[2].diagonal()[:k]):
        squares = factors.loadings[factor] ** 2
        found[factor] = squares @ sums.products[at] * sums.whole[-1]
        allowed[factor] = squares @ sums.products[-1] * sums.whole[at]
    return np.divide(found, allowed, out=np.ones(k), where=allowed > 0)


def _prior(factors: Factors, sums: Equations, excess: float) -> np.ndarray:
    """Return the ridge (k,) for a feature that is all gaps, from a prior as wide as the loadings.

    It keeps a feature with few values from blowing up. Half of it is what cancels, to first order,
    the noise that a variance gains when its loadings are fitted to fewer samples.

    `excess` is the noise that the factors assume, divided by the noise that the data has.
    """
    k, taking_part, weight = len(factors.loadings), factors.unit > 0, sums.whole[-1]
    n, d = max(sums.count, weight), np.count_nonzero(taking_part)
    # Noise alone gives loadings of this size, and a narrower prior would drive weak ones to 0.
    sizes = np.maximum(
        excess * np.einsum("ij,ij->i", factors.loadings, factors.loadings), 1 + d / n
    )
    values = sums.products[-1, taking_part].mean() * n / weight  # how many values a feature has
    hidden = values / max(values - k - 1, 1)  # the residuals understate the noise by this factor
    return 0.5 * hidden * d / sizes * weight / n


def maximise(
    problem: Problem, before: Features, factors: Factors, sums: Equations, excess: float
) -> Estimate:
    """Solve each feature's regression, and return the next estimate. `sums` is overwritten."""
    (k, d), center = factors.loadings.shape, problem.options.center
    places, used = pairs(k + 1)[2], k + center
    whole, present = sums.whole[places], sums.products[-1]
    weight = float(whole[k, k])
    if sums.count < 2 or weight <= 1 + 1e-4:
        raise TooLittleLeft
    prior = _prior(factors, sums, excess)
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
