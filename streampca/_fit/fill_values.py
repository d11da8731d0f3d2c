"""The search for an undeclared fill value, which reads large data again only if there are signs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._engine.engine import Engine
from .._errors import Doubt
from .._numerics.extremes import Extremes, FindExtremes
from .._numerics.moments import Sums
from .._numerics.problem import Solution
from .._protocols import FEATURES, Demand, Matrix
from .._steps import kept_by
from .._workspace import Workspace
from .checks import Sampler

_SMALL = 2**20  # data of up to this many bytes is always searched whole
_STEEP = 0.99  # the share of the variance in a few components that is a sign of a fill value
_LARGE = 30  # a deviation such as one −999 in a thousand samples gives
_LEAST = 10  # a variance such as one −99 in a thousand samples gives

_UNSEEN = Doubt(
    "A few samples make nearly all the variance of every feature alike, as a fill value would. "
    "Give that number as `fill_value=`, with `missing=`. To have it found, leave out `passes=`."
)


def doubts_of(extremes: Extremes | None, matrix: Matrix) -> tuple[Doubt, ...]:
    """Return a doubt that names the fill value, if these extremes of a matrix show one."""
    if not (found := extremes and extremes.fill_value()):
        return ()
    name, sample = matrix.locate(found.first)
    # The shortest text that the data's type reads back as the same number.
    kind = matrix.dtype.type if matrix.dtype.kind == "f" else int
    number = str(kind(found.number)).removesuffix(".0")
    return (
        Doubt(
            f"{name} has {number} in sample {sample}, which looks like a fill value and would "
            f'distort the variances. Give `fill_value={number}`, with `missing="drop"` to skip the '
            'samples that have it, or `missing="mean"` or `missing="em"` to fill the gaps.'
        ),
    )


def in_fit(sampler: Sampler, solution: Solution) -> tuple[Doubt, ...]:
    features, options = solution.features, sampler.problem.options
    steep = solution.pairs.values[:8].sum() >= _STEEP * features.variances(options.center).sum()
    with np.errstate(over="ignore"):
        variances = (features.std * features.varying) ** 2
    search = Search(sampler, may_read=options.passes == "auto")
    extremes, unseen = search.run(variances, bool(steep))
    return doubts_of(extremes, search.engine.matrix) or ((_UNSEEN,) if unseen else ())


@np.errstate(all="ignore")
def in_sums(sampler: Sampler, sums: Sums) -> Extremes | None:
    """Return the extremes that were seen among the samples of `sums`, or None if none were."""
    squares = sums.squares
    at = int(squares.argmax())
    # The variance that the largest feature explains is at most that of the first component.
    products = np.r_[sums.scatter[:at, at], sums.scatter[at, at:]]
    steep = not products @ (products / squares[at]) < _STEEP * squares.sum()
    return Search(sampler, may_read=True).run(squares / max(sums.weight, 1), steep)[0]


@dataclass(frozen=True)
class Search:
    sampler: Sampler
    may_read: bool
    """Whether the search may make a pass."""

    @cached_property
    def engine(self) -> Engine:
        """The engine that reads the values as stored, since `fill_value=` applies to those.

        A function among the steps may deal with fill values itself, so then its result is searched.
        """
        engine, steps = self.sampler.engine, self.sampler.problem.options.steps
        has_function = any(step.new_width for step in steps)
        return engine.before_steps() if steps and not has_function else engine

    def run(self, variances: np.ndarray, steep: bool) -> tuple[Extremes | None, bool]:
        """Return the extremes that were seen, and whether a fill value is likely to be unseen.

        `variances` are those of the features after the steps. Unless the data is small, a few
        samples are read first. The rest is read only if those hold a fill value, or vary too little
        to explain the variances.
        """
        sampler, matrix, weights = self.sampler, self.engine.matrix, self._weights
        large = sampler.is_little and variances.max() >= _LARGE**2
        if matrix.dtype.itemsize == 1 or not (sampler.is_cheap or steep or large):
            return None, False
        if not self.engine.fits(self._demand):
            return None, False
        if sampler.is_cheap and matrix.stored_size <= _SMALL:
            return self._read_small(), False
        for places, share in (([sampler.middle_place()], 0.5), (sampler.places(), 0.25)):
            look = self._look(places)
            if not (look.falls_short(variances, weights, share) or look.extremes.fill_value()):
                return look.extremes, False
        if self.may_read:
            return self.read(), False
        used = variances[weights > 0]
        alike = len(used) > 2 and used.min() > max(0.8 * used.max(), _LEAST)
        return look.extremes, bool(alike and look.is_flat(variances, weights))

    def read(self) -> Extremes | None:
        """Find the extremes in a pass, or return None if it exceeds the budget."""
        if not self.engine.fits(self._demand):
            return None
        return self.engine.fold("Finding extreme values", self._pass, self._demand)

    @cached_property
    def _weights(self) -> np.ndarray:
        """The factor by which each feature's variance counts, after the steps."""
        given = self.sampler.problem.feature_weights
        return ~np.isnan(self.sampler.mean) * (1.0 if given is None else given**2)

    @cached_property
    def _pass(self) -> FindExtremes:
        problem, used = self.sampler.problem, self._weights > 0
        kept = None if self.engine is self.sampler.engine else kept_by(problem.options.steps)
        if kept is not None:
            used, after = np.zeros(self.engine.matrix.shape[FEATURES], bool), used
            used[kept] = after
        return FindExtremes(used, problem.weights)

    @cached_property
    def _demand(self) -> Demand:
        matrix = self.engine.matrix
        n, d = matrix.shape
        values = d if matrix.nonzeros is None else matrix.nonzeros // max(n, 1) + 1
        return replace(self._pass.demand(values), held=self.sampler.held)

    def _read_small(self) -> Extremes:
        """Find the extremes of small data, which is not worth a pass."""
        samples, rows = self.engine.samples, self.engine.plan(self._demand).rows
        extremes, start = self._pass.empty(), samples.start
        with Workspace() as workspace:
            while start < samples.stop:
                block = self.engine.peek(start, min(rows, samples.stop - start))
                extremes = self._pass.add(extremes, start, block, workspace)
                start += block.shape[0]
        return extremes

    @np.errstate(all="ignore")
    def _look(self, places: Sequence[tuple[int, int]]) -> "_Look":
        sampler, most = self.sampler, self.engine.plan(self._demand).rows
        extremes, mean = self._pass.empty(), np.nan_to_num(sampler.mean)
        count, (sums, squares, nonzero) = 0, np.zeros((3, len(mean)))
        for start, rows in places:
            if (block := sampler.block(start, min(rows, most))) is None:
                continue
            stored = block
            if self.engine is not sampler.engine:
                stored = self.engine.peek(start, block.shape[0])
            with Workspace() as workspace:
                extremes = self._pass.add(extremes, start, stored, workspace)
            z = sampler.counted(start, block)[1]
            nonzero += np.count_nonzero(z, axis=0)
            z -= mean
            sums += z.sum(axis=0)
            squares += np.einsum("ij,ij->j", z, z)
            count += len(z)
        distances = squares / count
        return _Look(extremes, distances, distances - (sums / count) ** 2, 2 * nonzero > count)


@dataclass(frozen=True)
class _Look:
    """What a few samples show. The arrays are (d,), after the steps, and NaN with no samples."""

    extremes: Extremes
    distances: np.ndarray  # the mean squares about the mean of all the data
    variances: np.ndarray  # the mean squares about the samples' own mean
    dense: np.ndarray  # whether most values are not 0

    @np.errstate(all="ignore")
    def is_flat(self, variances: np.ndarray, weights: np.ndarray) -> bool:
        """Return whether the samples hardly vary, beside these variances of all the data."""
        return bool(self.variances @ weights < variances @ weights / 100)

    @np.errstate(all="ignore")
    def falls_short(self, variances: np.ndarray, weights: np.ndarray, share: float) -> bool:
        """Return whether the samples explain less than a share of the variances of all the data.

        A fill value in one feature of small units hardly shows in the total, so a dense feature
        also falls short alone.
        """
        alone = self.dense & (variances > _LEAST) & (self.variances < variances / 100)
        short = self.distances @ weights < share * (variances @ weights)
        return bool(short or self.is_flat(variances, weights) or alone[weights > 0].any())
