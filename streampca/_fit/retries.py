"""One attempt at solving a fit, and the reasons for which a fit makes another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from .._engine.engine import Engine
from .._errors import refuse_doubts
from .._numerics.extremes import FindExtremes
from .._numerics.fill import Presence
from .._numerics.held_out import FoundGaps
from .._numerics.kernels import error_of
from .._numerics.missing import Overflow
from .._numerics.problem import EPS, Problem, Solution
from .._numerics.scale import Scale
from .._numerics.solvers import covariance, rotated
from .._numerics.solvers.auto import Choice
from . import checks
from .checks import Sampler
from .choice import fills, planned_engine, refusal_of
from .fill_values import Search, doubts_of
from .finish import error_limit, inaccurate
from .preprocess import at_fullest, check_some_present, with_filled
from .steps import too_narrow

_QUICK = 10.0  # the core-seconds that are worth spending to replace an inaccurate result
_BRIEF = 2.0  # the same, if the result could be returned as it is

Next: TypeAlias = "Callable[[], Attempt] | None"
"""A function that prepares the next attempt and may read data, or None if none is needed."""


@dataclass(frozen=True)
class Attempt:
    """Everything that one run of a solver needs."""

    problem: Problem
    engine: Engine  # reads the values after the steps
    stored: Engine  # reads the values before the steps
    choice: Choice
    presence: Presence | None  # where values are missing, if that has been found already
    gaps: FoundGaps | None  # the same, if the solution is only to start `missing="em"`
    in_float64: Next  # the same attempt with its steps in float64, if they are in float32
    rotates: bool = False  # whether to solve by `rotated.solve`
    units: np.ndarray | None = None  # (d,) powers of two, by which the solver's values are divided

    @property
    def solver_engine(self) -> Engine:
        return self.engine if self.units is None else self.engine.through(Scale(self.units))

    @property
    def may_read_again(self) -> bool:
        """Whether the options allow further passes in float64, and the result would be kept."""
        options = self.problem.options
        return options.passes == "auto" and options.precision != "float32" and not self.gaps

    def solve(self) -> Solution:
        problem, engine, choice = self.problem, self.solver_engine, self.choice
        solver = partial(rotated.solve, choice.solver) if self.rotates else choice.solve

        def solve(filled: Problem, run: Engine) -> Solution:
            return replace(solver(filled, run), filled=filled.filled)

        if fills(problem, choice.solver):
            solution = solver(problem, engine)
            check_some_present(engine.matrix.name, solution.features.absent)
        else:
            solution = with_filled(problem, engine, solve, self.presence)
        peeks = Sampler.of(engine, problem, solution).values()
        solution = checks.mark_false_zeros(solution, problem.options, problem.dtype, peeks)
        return solution if self.units is None else _times(solution, self.units)

    def underflows(self, solution: Solution) -> bool:
        if self.units is not None:
            return False
        peeks = Sampler.of(self.engine, self.problem, solution).values()
        return checks.underflows(solution, self.problem.options, self.choice.solver, peeks)


def _times(solution: Solution, units: np.ndarray) -> Solution:
    """Return the solution for standardised features that are `units` times as large."""
    features = solution.features
    scale = Scale(features.scale.scale * units, features.scale.weights)
    features = replace(features, mean=features.mean * units, std=features.std * units, scale=scale)
    return replace(solution, features=features)


def after_overflow(attempt: Attempt, overflow: Overflow, strict: bool) -> Attempt:
    """Return an attempt whose squares do not overflow, or refuse the data and name the cause."""
    problem = attempt.problem
    if problem.options.passes == "auto":
        search = Search(Sampler(attempt.engine, problem, np.zeros(problem.d), 0), may_read=True)
        refuse_doubts(doubts_of(search.read(), search.engine.matrix), strict)
    if not _can_change_units(attempt):
        raise overflow
    return _in_other_units(attempt)


def in_other_units(attempt: Attempt, solution: Solution) -> Next:
    """Scale the features up if their squares underflow in float64, and they are standardised."""
    if _can_change_units(attempt) and attempt.underflows(solution):
        return partial(_in_other_units, attempt)
    return None


def _can_change_units(attempt: Attempt) -> bool:
    """Return whether the result is the same in any units. Otherwise float64 cannot hold it."""
    is_double = attempt.problem.dtype.name == "float64"
    return attempt.problem.options.standardize and attempt.may_read_again and is_double


def _in_other_units(attempt: Attempt) -> Attempt:
    """Read the size of each feature, and return an attempt in which each that varies is near 1."""
    problem = replace(attempt.problem, keeps_sums=False)
    pass_ = FindExtremes(np.ones(problem.d, bool), replace(problem.weights, drops=False))
    demand = pass_.demand(problem.row_values)
    least, greatest = attempt.engine.fold("Finding extreme values", pass_, demand).values / 2
    sizes = np.maximum(least, greatest)  # the least values are negated
    varying = least + greatest > 1e3 * EPS * abs(sizes)
    if (sizes[varying] < 1e-290).any():  # a model could not divide by such a deviation
        return attempt
    units = np.ldexp(1.0, np.frexp(np.where(varying, sizes, 0.5))[1].clip(max=1020))
    return replace(attempt, problem=problem, presence=None, units=units)


def steps_in_float64(attempt: Attempt, solution: Solution) -> Next:
    """Apply the steps in float64 if their rounding in float32 may have moved a variance."""
    return attempt.in_float64 if attempt.in_float64 and too_narrow(solution) else None


def with_covariance_solver(attempt: Attempt, solution: Solution) -> Next:
    """Use the covariance solver if another was not accurate enough, and it costs little more.

    It is the only solver that copes with features of very different scales. So it also replaces a
    Krylov solver that was asked for, if rounding alone has made its result inaccurate.
    """
    problem, choice, options = attempt.problem, attempt.choice, attempt.problem.options
    if not attempt.may_read_again or choice.solver == "covariance":
        return None
    values, errors = solution.pairs.values, solution.pairs.errors
    if errors.max() <= error_limit(choice.solver, options):
        return None
    is_rounding = choice.solver == "krylov" and (errors * values <= 1e-12 * values[0]).all()
    if options.solver != "auto" and not is_rounding:
        return None
    problem = replace(problem, keeps_sums=False)
    strategy = covariance.strategy(
        problem, planned_engine(problem, attempt.stored, "covariance").memory
    )
    affordable = strategy.seconds <= _QUICK + 2 * choice.strategy.seconds
    if not affordable or refusal_of(problem, attempt.stored, "covariance"):
        return None
    reason = f"the {choice.solver} solver was not accurate enough"
    return partial(replace, attempt, choice=Choice("covariance", strategy, reason))


def products_in_float64(attempt: Attempt, solution: Solution) -> Next:
    """Multiply in float64 if some squares were too small for float32, and the budget allows it."""
    options = attempt.problem.options
    if options.precision != "auto" or not error_of(solution.kernel):
        return None
    wider = replace(attempt.problem, options=replace(options, precision="float64"))
    if not attempt.underflows(solution) or refusal_of(wider, attempt.stored, attempt.choice.solver):
        return None
    return partial(replace, attempt, problem=wider)


def in_rotated_basis(attempt: Attempt, solution: Solution) -> Next:
    """Sum the products again along the components, if small variances were lost in rounding."""
    problem, choice, options = attempt.problem, attempt.choice, attempt.problem.options
    is_accurate = solution.pairs.errors.max() <= error_limit(choice.solver, options)
    if is_accurate or not attempt.may_read_again:
        return None
    if (strategy := rotated.strategy(choice.solver, problem)) is None:
        return None
    is_needed = inaccurate(solution, options, choice.solver).any()
    engine = attempt.solver_engine
    engine = engine if fills(problem, choice.solver) else at_fullest(problem, engine)
    if (is_needed or strategy.seconds <= _BRIEF) and all(map(engine.fits, strategy.demands)):
        return partial(replace, attempt, rotates=True)
    return None


RETRIES = (
    steps_in_float64,
    with_covariance_solver,
    products_in_float64,
    in_other_units,
    in_rotated_basis,
)
"""The possible retries. Each is considered once, in this order, for the latest solution."""
