"""Picks a solver from shapes, layout and budget, without reading."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

from .._errors import InputError
from .._protocols import Demand, Run
from . import covariance, gram, krylov
from .problem import Problem, Solution, Strategy

SOLVERS: dict[str, ModuleType] = {"covariance": covariance, "gram": gram, "krylov": krylov}

# The exact solvers are worth this many seconds, or this factor, over the iterative one.
_EXACT_SECONDS, _EXACT_FACTOR = 2.0, 1.5
_PASS_SECONDS = 0.02


@dataclass(frozen=True)
class Choice:
    solver: str
    strategy: Strategy
    reason: str

    def solve(self, problem: Problem, run: Run) -> Solution:
        return SOLVERS[self.solver].solve(problem, run)


def allowed(problem: Problem) -> list[str]:
    """The solvers that the options leave open."""
    options = problem.options
    barred = {}
    if isinstance(options.n_components, str):
        barred["krylov"] = (
            f'finds only the leading variances, and `n_components="{options.n_components}"` '
            "needs them all"
        )
    if options.passes != "auto":
        barred["krylov"] = (
            f"reads until it converges, and so cannot keep to `passes={options.passes}`"
        )
    if options.passes == 1:
        barred["gram"] = "reads twice, and so cannot keep to `passes=1`"
    if options.solver in barred:
        raise InputError(f'`solver="{options.solver}"` {barred[options.solver]}. Change either.')
    if options.solver != "auto":
        return [options.solver]
    return [solver for solver in SOLVERS if solver not in barred]


def choose(problem: Problem, run: Run, reading: Callable[[Demand], float]) -> Choice | None:
    """The cheapest solver that fits, if any does. `reading` prices the reads of one pass."""
    costs, notes = {}, []
    strategies = {name: SOLVERS[name].strategy(problem, run.memory) for name in allowed(problem)}
    for name, strategy in strategies.items():
        if all(map(run.fits, set(strategy.demands))):
            costs[name] = strategy.seconds + sum(
                reading(d) + _PASS_SECONDS for d in strategy.demands
            )
            notes.append(f"{name} {costs[name]:,.2f}")
        else:
            notes.append(f"{name} over budget")
    if not costs:
        return None
    if "krylov" in costs:
        costs["krylov"] = costs["krylov"] * _EXACT_FACTOR + _EXACT_SECONDS
    best = min(costs, key=costs.__getitem__)
    reason = f"estimated core-seconds: {', '.join(notes)}"
    if problem.options.solver != "auto":
        reason = "asked for"
    elif problem.options.passes != "auto" and "covariance" in costs:
        best, reason = "covariance", "the number of passes was given"
    return Choice(best, strategies[best], reason)
