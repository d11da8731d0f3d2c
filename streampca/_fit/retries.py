"""One attempt at solving a fit, and the reasons for which a fit makes another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from .._engine.engine import Engine
from .._numerics.fill import Presence
from .._numerics.kernels import error_of
from .._numerics.problem import Problem, Solution
from .._numerics.solvers import covariance
from .._numerics.solvers.auto import Choice
from . import checks
from .checks import Sampler
from .choice import fills, planned_engine, refusal_of
from .finish import error_limit
from .preprocess import check_some_present, with_filled
from .steps import too_narrow

_QUICK = 10.0  # the core-seconds that are worth spending to replace an inaccurate result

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
    gaps: Presence | None  # the same, if the solution is only to start `missing="em"`
    in_float64: Next  # the same attempt with its steps in float64, if they are in float32

    def solve(self) -> Solution:
        problem, engine, choice = self.problem, self.engine, self.choice

        def solve(filled: Problem, run: Engine) -> Solution:
            return replace(choice.solve(filled, run), filled=filled.filled)

        if fills(problem, choice.solver):
            solution = choice.solve(problem, engine)
            check_some_present(engine.matrix.name, solution.features.absent)
        else:
            solution = with_filled(problem, engine, solve, self.presence)
        peeks = Sampler.of(engine, problem, solution).values()
        return checks.mark_false_zeros(solution, problem.options.center, problem.dtype, peeks)

    def underflows(self, solution: Solution) -> bool:
        peeks = Sampler.of(self.engine, self.problem, solution).values()
        return checks.underflows(solution, self.problem.options, self.choice.solver, peeks)


def steps_in_float64(attempt: Attempt, solution: Solution) -> Next:
    """Apply the steps in float64 if their rounding in float32 may have moved a variance."""
    return attempt.in_float64 if attempt.in_float64 and too_narrow(solution) else None


def with_covariance_solver(attempt: Attempt, solution: Solution) -> Next:
    """Use the covariance solver if another was not accurate enough, and it costs little more.

    It is the only solver that copes with features of very different scales.
    """
    problem, choice, options = attempt.problem, attempt.choice, attempt.problem.options
    is_free = options.solver == options.passes == "auto" and options.precision != "float32"
    if attempt.gaps or not is_free or choice.solver == "covariance":
        return None
    if solution.pairs.errors.max() <= error_limit(choice.solver, options):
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


RETRIES = steps_in_float64, with_covariance_solver, products_in_float64
"""The possible retries. Each is considered once, in this order, for the latest solution."""
