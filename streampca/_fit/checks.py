"""Checks of a result against a few samples, to find faults that sums of squares cannot show."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._engine.engine import Engine
from .._numerics import dominant, outliers
from .._numerics.blocks import dense, origin_for
from .._numerics.dominant import CountDistances, Dominant, Histogram, Split
from .._numerics.eigen import rounding
from .._numerics.fill import Fill
from .._numerics.kernels import error_of
from .._numerics.moments import VECTORS
from .._numerics.problem import EPS, Problem, Solution
from .._numerics.scale import Scale
from .._options import Options
from .._protocols import SAMPLES, Demand
from .._workspace import Workspace

_PLACES = 8  # the places in the data at which `Sampler.scattered` reads samples
_FIRST_LOOK = 15  # the samples that `Sampler.middle` reads
_SMALL = 2**22  # data of up to this many bytes is always cheap to read again


def rows_to_peek(d: int) -> int:
    return min(max(2**17 // max(d, 1), 5), 32)


@dataclass(frozen=True)
class Sampler:
    """Reads a few samples of the data for the checks, without running a pass."""

    engine: Engine  # reads the values after the steps
    problem: Problem
    mean: np.ndarray  # (d,) NaN for an absent feature
    held: int  # the bytes that the caller keeps meanwhile

    @staticmethod
    def of(engine: Engine, problem: Problem, solution: Solution) -> "Sampler":
        features, sums = solution.features, solution.sums
        held = solution.pairs.vectors.nbytes + 8 * VECTORS * problem.d
        held += 0 if sums is None else sums.scatter.nbytes
        return Sampler(engine, problem, np.where(features.absent, np.nan, features.mean), held)

    @property
    def is_cheap(self) -> bool:
        """Whether reading a few samples is cheap. It never is for a Dask array, which computes."""
        matrix = self.engine.matrix
        if matrix.in_memory:
            return True
        fetched = max(matrix.chunks[SAMPLES] if matrix.compressed else 1, _FIRST_LOOK)
        little = 32 * fetched <= len(self.engine.samples) or matrix.stored_size <= _SMALL
        return little and matrix.lazy() is None

    def middle(self) -> np.ndarray:
        samples = self.engine.samples
        return self._at(samples[max(len(samples) - _FIRST_LOOK, 0) // 2], _FIRST_LOOK)[1]

    def scattered(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield samples from places spread over the data, at no more than the cost of a pass."""
        samples = self.engine.samples
        chunks = max(len(samples) // self.engine.matrix.chunks[SAMPLES], 1)
        places = min(_PLACES, len(samples) if self.is_cheap else chunks)
        for place in range(places):
            start, stop = (len(samples) * at // places for at in (place, place + 1))
            yield self._at(samples[start], stop - start)

    def values(self) -> Iterator[np.ndarray]:
        return (values for _, values, _ in self.scattered())

    def _at(self, start: int, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Read up to `most` samples, and return their indices, filled values and weights.

        Samples that have no weight, or that the fit drops, are left out.
        """
        d, engine = self.problem.d, self.engine
        # Each sample is held as read, filled and centred, with its mask of missing values. The
        # state is a few vectors.
        rows, per_row = min(most, rows_to_peek(d), engine.samples.stop - start), 4 * 8 * d
        demand = Demand(rows, per_row, state=4 * 8 * d, held=self.held)
        if not engine.fits(demand):
            return np.empty(0, int), np.empty((0, d)), np.empty(0)
        values = dense(engine.peek(start, engine.plan(demand).rows)).astype(np.float64, copy=False)
        with Workspace() as workspace:
            weights = self.problem.weights.read(slice(start, start + len(values)), workspace)
        weights = np.ones(len(values)) if weights is None else weights
        if (marks := np.isnan(values)).any():
            np.copyto(values, np.nan_to_num(self.mean), where=marks)
            if self.problem.weights.drops:
                weights[(marks & ~np.isnan(self.mean)).any(axis=1)] = 0
        counted = np.flatnonzero(weights)
        return start + counted, values[counted], weights[counted]


def dominance_warnings(sampler: Sampler, solution: Solution) -> tuple[str, ...]:
    """Return warnings about a few samples that make nearly all the variance.

    The check uses the data's own units, since standardising hides a fill value but does not remove
    it.
    """
    features, options = solution.features, sampler.problem.options
    # If reading samples is costly, do so only if a few components hold nearly all the variance.
    steep = solution.pairs.values[:8].sum() >= 0.99 * features.variances(options.center).sum()
    if not (steep or sampler.is_cheap):
        return ()
    weights = 1 if features.scale.weights is None else features.scale.weights
    squares = (features.std * features.varying * weights) ** 2 * (features.weight - 1)
    found = find_dominant(sampler, squares, features.weight, options.passes == "auto")
    return dominant.warnings_of(found, squares.sum())


def find_dominant(
    sampler: Sampler, squares: np.ndarray, weight: float, may_read: bool
) -> tuple[Dominant, ...]:
    """Return the few samples that make nearly all of these sums of squares (d,), or `()`.

    If there are such samples, most others lie much nearer to the mean than the variance suggests.
    Reading a few samples is enough to rule that out for ordinary data. Only otherwise is all the
    data read, and only if `may_read`.
    """
    if not 0 < (total := squares.sum()) < np.inf or weight <= 1:
        return ()
    weights = sampler.problem.feature_weights
    factor = (1 if weights is None else weights) * (squares > 0) / np.sqrt(total / weight)

    def distances(values: np.ndarray, centre: np.ndarray) -> np.ndarray:
        z = (values - centre) * factor
        return np.einsum("ij,ij->i", z, z)

    # The few shift the mean by up to 0.11 of the variance, and the others add 0.1 of their own.
    first, mean = sampler.middle(), np.where(squares > 0, sampler.mean, 0)
    if 2 * np.count_nonzero(distances(first, mean) > 0.25) > len(first):
        return ()
    histogram, centre = Histogram.empty(), np.median(first, axis=0) if len(first) else None
    del first
    for samples, values, counts in sampler.scattered():
        if len(values):
            centre = np.median(values, axis=0) if centre is None else centre
            histogram = histogram.with_samples(samples, distances(values, centre), counts)
    split = histogram.split()
    if split is None or centre is None:
        return ()
    # The samples that were read may not include all the far ones.
    if split.squares < dominant.SHARE * weight:
        if may_read and (whole := _search(sampler, centre, factor, squares / weight)):
            split = whole.split()
        else:
            split = Split(0, [], weight, split.usual) if split.usual < 0.01 else None
    if split is None:
        return ()
    places = tuple(map(sampler.engine.matrix.locate, split.samples))
    return (Dominant(split.count, places, total * (1 - split.usual)),)


def _search(
    sampler: Sampler, centre: np.ndarray, factor: np.ndarray, variances: np.ndarray
) -> Histogram | None:
    """Return a histogram of all the samples' distances, or None if the pass exceeds the budget."""
    problem, d = sampler.problem, sampler.problem.d
    fill = Fill.of(problem.options.missing, sampler.mean)
    engine = sampler.engine if fill.idle else sampler.engine.through(fill)
    # Centring a sparse row holds four copies of it.
    values = problem.row_values * (4 if problem.sparse else 1)
    demand = outliers.demand(values, d, 0)
    per_row = demand.per_row + problem.weights.per_row(values)
    demand = replace(demand, per_row=per_row, held=sampler.held)
    if not engine.fits(demand):
        return None
    origin, scale = origin_for(centre, np.sqrt(variances), np.float64), Scale(np.ones(d), factor)
    distances = outliers.Distances.of(origin, centre, scale, np.empty((0, d)), np.empty(0), False)
    return engine.fold("Finding far samples", CountDistances(distances, problem.weights), demand)


def mark_false_zeros(
    solution: Solution, center: bool, dtype: np.dtype, peeks: Iterable[np.ndarray]
) -> Solution:
    """Mark the variances of 0 as unknown if samples lie outside the span of the other components.

    Sums of squares lose whatever is below about 1e-14 of the largest variance, so they make nearly
    dependent features look dependent. The samples themselves keep twice the digits. A residual that
    the rounding of their stored type, `dtype`, can explain still counts as 0.
    """
    features, pairs = solution.features, solution.pairs
    rank, most = np.count_nonzero(pairs.values), features.greatest_rank(center)
    if not (pairs.errors[rank:most] < 1).any():
        return solution
    basis, factor = pairs.vectors[:rank], features.scale.factor * (features.variances(center) > 0)
    stored = np.finfo(dtype if dtype.kind == "f" else np.float64).eps
    # A component is tilted towards the null space by about the relative error of its variance.
    tilt = pairs.values[:rank] @ pairs.errors[:rank] ** 2
    found = explained = 0.0
    for values in peeks:
        z = (np.nan_to_num(values) - features.mean * center) * factor
        explained += len(z) * tilt + rounding(len(factor)) ** 2 * np.vdot(z, z)
        explained += float(stored) ** 2 * np.nansum((values * factor) ** 2)
        z -= z @ basis.T @ basis
        found += np.vdot(z, z)
    if found <= 16 * explained:
        return solution
    errors = pairs.errors.copy()
    errors[rank:most] = 1
    remedy = (
        "A variance that is given as 0 is not 0, but too small beside the largest to be found. "
        "Keep fewer components, or take out of the data what makes the largest so large."
    )
    return replace(solution, pairs=replace(pairs, errors=errors), remedy=remedy)


def underflows(
    solution: Solution, options: Options, solver: str, peeks: Iterable[np.ndarray] = ()
) -> bool:
    """Return whether squares that matter to the result underflowed in the type of the products."""
    features, narrow = solution.features, error_of(solution.kernel) > 0
    mean, std, factor = features.mean, features.std, features.scale.factor
    least = 100 * float(np.finfo(np.float32 if narrow else np.float64).smallest_normal) ** 0.5
    if 0 < (std * factor).max() < least:
        return True
    # A small feature matters if a kept variance is as small, or if it is scaled up after its
    # squares are summed. Only the covariance solver sums them in anything but float64.
    scaled_up = (options.standardize or factor > 1e4) & (solver == "covariance" or not narrow)
    matters = (factor != 0) & (scaled_up | (solution.pairs.values[-1] < least**2))
    small = matters & (std < least)
    if (small & (mean != 0) & (abs(mean) < least)).any():
        return True
    if not (narrow and small.any()):
        return False
    # A small feature may be constant, or may only seem so because its squares underflowed.
    blur = 8 * EPS * abs(mean[small])
    return any(len(x) and (np.ptp(x[:, small], axis=0) > blur).any() for x in peeks)


def underflow_warning(kernel: str) -> str:
    remedy = 'Use `precision="float64"`.' if error_of(kernel) else "Scale the data up."
    return f"Some values are so small that their squares underflow, so variances are lost. {remedy}"
