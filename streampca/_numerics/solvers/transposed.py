"""Runs a solver that reads by samples on the transpose of the centred data.

Its components are then the eigenvectors of Z Zᵀ, and its basis is only as long as the samples.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ..._protocols import FEATURES, Demand, Pass, Run, State
from ..problem import Problem, Solution, Strategy
from ..rank import check_count
from ..scale import reciprocal
from . import wide

_SLICE = 2**20  # values; a slice of that size stays in cache from its reading to its products
_CENTRING = 3e-9  # seconds for each value


def problem_of(problem: Problem) -> Problem:
    """Return the problem for the transpose.

    Its type is given as float32, which is accurate enough since the last read roughly squares the
    error.
    """
    options = replace(problem.options, center=False, standardize=False, missing="error", steps=())
    return Problem(problem.d, problem.n, np.dtype(np.float32), options)


def strategy(problem: Problem, inner: Strategy) -> Strategy:
    """Return the whole strategy, given the inner solver's strategy for the transpose."""
    gaps = [_gaps_demand(problem)] * problem.weights.drops
    last = replace(wide.components_demand(problem, problem.planned), seconds=problem.n * _CENTRING)
    demands = *gaps, *(_by_features(problem, each) for each in inner.demands), last
    seconds = inner.seconds + len(demands) * problem.n * problem.d * _CENTRING
    return Strategy(demands, seconds, inner.kernel)


def solve(problem: Problem, run: Run, solver: Callable[[Problem, Run], Solution]) -> Solution:
    prepare = wide.Prepare.of(problem, run, _gaps_demand(problem))
    inner = solver(problem_of(problem), cast(Run, _transposed(problem, run, prepare)))
    solution = wide.solution(problem, run, prepare, inner.pairs, inner.kernel, inner.remedy)
    check_count(len(solution.pairs.values), solution.features.most_components())
    return solution


def _transposed(problem: Problem, run: Run, prepare: wide.Prepare) -> "_Transposed":
    """Return a `Run` over the transpose of the centred data.

    Once the data is centred, a step that only standardises is just a weight for each feature. The
    iteration then reads the stored values, and only the last read applies the step.
    """
    options, stored = problem.options, run.before_steps()
    affine = options.steps[1].affine if len(options.steps) == 2 else None  # the first only casts
    if not affine or not options.center or options.standardize or options.missing == "em":
        return _Transposed(problem, run, prepare)
    given = 1.0 if problem.feature_weights is None else problem.feature_weights
    narrow = affine.near_zero and options.precision == "auto"
    dtype = np.dtype(np.float32 if narrow and options.tol >= 5e-7 else np.float64)
    prepare = replace(prepare, feature_weights=given * reciprocal(affine.deviation), dtype=dtype)
    return _Transposed(problem, stored, prepare)


def _gaps_demand(problem: Problem) -> Demand:
    return _by_features(problem, Demand(0, 0, state=problem.n))


def _by_features(problem: Problem, demand: Demand) -> Demand:
    return replace(
        demand,
        rows=max(64, _SLICE // problem.n),
        per_row=demand.per_row + wide.per_feature(problem),
        axis=FEATURES,
        seconds=(demand.seconds or 0) + problem.n * _CENTRING,
    )


@dataclass(frozen=True)
class _Transposed:
    """A `Run` over the transpose, with only the members that the Krylov solver uses."""

    problem: Problem
    run: Run
    prepare: wide.Prepare

    @property
    def memory(self) -> int:
        return self.run.memory

    def fits(self, demand: Demand) -> bool:
        return self.run.fits(_by_features(self.problem, demand))

    def fold(self, title: str, pass_: Pass[State], demand: Demand) -> Any:
        prepared = wide.Prepared(self.prepare, pass_)
        return self.run.fold(title, prepared, _by_features(self.problem, demand))
