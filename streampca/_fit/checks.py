"""Checks of a result against a few samples, to find faults that sums of squares cannot show."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from .._engine.engine import Engine
from .._errors import Doubt
from .._numerics.blocks import dense
from .._numerics.eigen import rounding
from .._numerics.kernels import error_of
from .._numerics.moments import VECTORS
from .._numerics.problem import EPS, Problem, Solution
from .._options import Options
from .._protocols import SAMPLES, Block, Demand
from .._workspace import Workspace
from .finish import keeps_all

_PLACES = 8  # the places in the data at which `Sampler.scattered` reads samples
_FIRST_LOOK = 15  # the samples at `Sampler.middle_place`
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
    def is_little(self) -> bool:
        """Whether the data is small, or a few samples can be read without much of the rest."""
        matrix = self.engine.matrix
        in_chunks = matrix.compressed or matrix.lazy() is not None
        fetched = max(matrix.chunks[SAMPLES] if in_chunks else 1, _FIRST_LOOK)
        return 32 * fetched <= len(self.engine.samples) or matrix.stored_size <= _SMALL

    @property
    def is_cheap(self) -> bool:
        """Whether reading a few samples is cheap. It never is for a Dask array, which computes."""
        matrix = self.engine.matrix
        return matrix.in_memory or (matrix.lazy() is None and self.is_little)

    def middle_place(self) -> tuple[int, int]:
        """Return the start and the count of a few samples in the middle of the data."""
        samples = self.engine.samples
        return samples.start + max(len(samples) - _FIRST_LOOK, 0) // 2, _FIRST_LOOK

    def places(self) -> list[tuple[int, int]]:
        """Cut the samples into a few equal parts, and return the start and the length of each.

        Unless reading is cheap, there are no more parts than chunks.
        """
        samples = self.engine.samples
        chunks = max(len(samples) // self.engine.matrix.chunks[SAMPLES], 1)
        count = min(_PLACES, len(samples) if self.is_cheap else chunks)
        ends = [len(samples) * at // max(count, 1) for at in range(count + 1)]
        return [(samples.start + start, stop - start) for start, stop in pairwise(ends)]

    def scattered(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield samples from places spread over the data, at no more than the cost of a pass."""
        for start, most in self.places():
            if (block := self.block(start, most)) is not None:
                yield self.counted(start, block)

    def values(self) -> Iterator[np.ndarray]:
        return (values for _, values, _ in self.scattered())

    def block(self, start: int, most: int) -> Block | None:
        """Read up to `most` samples, or return None if the budget has no room for one."""
        d, engine = self.problem.d, self.engine
        # Each sample is held as read, filled and centred, with its mask of missing values. The
        # state is a few vectors.
        rows, per_row = min(most, rows_to_peek(d), engine.samples.stop - start), 4 * 8 * d
        demand = Demand(rows, per_row, state=4 * 8 * d, held=self.held)
        if not (rows and engine.fits(demand)):
            return None
        return engine.peek(start, engine.plan(demand).rows)

    def counted(self, start: int, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the indices, filled values and weights of a block's samples. It may be changed.

        Samples that have no weight, or that the fit drops, are left out.
        """
        values = dense(block).astype(np.float64, copy=False)
        with Workspace() as workspace:
            weights = self.problem.weights.read(slice(start, start + len(values)), workspace)
        weights = np.ones(len(values)) if weights is None else weights
        if (marks := np.isnan(values)).any():
            np.copyto(values, np.nan_to_num(self.mean), where=marks)
            if self.problem.weights.drops:
                weights[(marks & ~np.isnan(self.mean)).any(axis=1)] = 0
        counted = np.flatnonzero(weights)
        return start + counted, values[counted], weights[counted]


def mark_false_zeros(
    solution: Solution, options: Options, dtype: np.dtype, peeks: Iterable[np.ndarray]
) -> Solution:
    """Mark the variances of 0 as unknown if samples lie outside the span of the other components.

    Sums of squares lose whatever is below about 1e-14 of the largest variance, so they make nearly
    dependent features look dependent. The samples themselves keep twice the digits. A residual that
    the rounding of their stored type, `dtype`, can explain still counts as 0. If all components
    are kept, so does that of values that were rounded to fewer digits, as in a text file.
    """
    features, pairs, center = solution.features, solution.pairs, options.center
    rank, most = np.count_nonzero(pairs.values), features.greatest_rank(center)
    if not (pairs.errors[rank:most] < 1).any():
        return solution
    basis, factor = pairs.vectors[:rank], features.scale.factor * (features.variances(center) > 0)
    stored = np.finfo(dtype if dtype.kind == "f" else np.float64).eps
    # A component is tilted towards the null space by about the relative error of its variance.
    tilt = pairs.values[:rank] @ pairs.errors[:rank] ** 2
    found = explained = 0.0
    for values in peeks:
        if keeps_all(solution, options) and _is_rounded(values):
            continue
        z = (np.nan_to_num(values) - features.mean * center) * factor
        explained += len(z) * tilt + rounding(len(factor)) ** 2 * np.vdot(z, z)
        explained += float(stored) ** 2 * np.nansum((values * factor) ** 2)
        z -= z @ basis.T @ basis
        found += np.vdot(z, z)
    if found <= 16 * explained:
        return solution
    errors = pairs.errors.copy()
    errors[rank:most] = 1
    remedy = f"A variance that comes out as 0 is not 0, but is lost in rounding. {solution.remedy}"
    return replace(solution, pairs=replace(pairs, errors=errors), remedy=remedy)


def _is_rounded(values: np.ndarray) -> bool:
    """Return whether some of the values all fit in float32 or in twelve decimal digits."""
    some = values[values != 0]
    some = some[:: len(some) // 64 + 1].astype(np.float64)
    with np.errstate(over="ignore"):
        return all(each in (np.float32(each), float(f"{each:.12g}")) for each in some)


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
    # A variance that underflows float64 beside larger ones is rightly 0.
    values = solution.pairs.values
    smallest = values[-1] if narrow else values[values > 0].min(initial=values[0])
    matters = (factor != 0) & (scaled_up | (smallest < least**2))
    small = matters & (std < least)
    if (small & (mean != 0) & (abs(mean) < least)).any():
        return True
    if not (narrow and small.any()):
        return False
    # A small feature may be constant, or may only seem so because its squares underflowed.
    blur = 8 * EPS * abs(mean[small])
    return any(len(x) and (np.ptp(x[:, small], axis=0) > blur).any() for x in peeks)


def underflow_doubt(kernel: str) -> Doubt:
    remedy = "Scale the data up, with a function in `steps=`."
    if error_of(kernel):
        remedy = 'Use `precision="float64"`.'
    return Doubt(
        f"Some values are so small that their squares underflow, so variances are lost. {remedy}"
    )
