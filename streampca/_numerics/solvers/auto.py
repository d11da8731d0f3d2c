"""Picks a solver from shapes, layout and budget, without reading."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from types import ModuleType

from ..._errors import InputError
from ..._protocols import Run
from ..problem import Problem, Solution, Strategy
from . import covariance, gram, krylov

SOLVERS: dict[str, ModuleType] = {"covariance": covariance, "gram": gram, "krylov": krylov}

# The exact solvers are preferred. The Krylov solver's time is multiplied by this factor, and these
# seconds are added.
_EXACT_SECONDS, _EXACT_FACTOR = 1.0, 1.5
# If the covariance solver takes fewer seconds than this, the others are not considered.
_BRIEF = 0.02


@dataclass(frozen=True)
class Choice:
    solver: str
    strategy: Strategy
    reason: str

    def solve(self, problem: Problem, run: Run) -> Solution:
        return SOLVERS[self.solver].solve(problem, run)


def allowed(problem: Problem) -> list[str]:
    """Return the names of the solvers that the options allow."""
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


def choose(problem: Problem, runs: Mapping[str, Run]) -> Choice | None:
    """Choose the fastest solver that fits the budget, or return None if none does.

    `runs` gives, for each allowed solver, the run through which it would read.
    """
    costs: dict[str, float] = {}
    notes, strategies = [], {}
    for name, run in runs.items():
        if costs.get("covariance", inf) < _BRIEF:
            break  # the others read twice, and pricing them would take much of this job's time
        # Gram is ruled out before it is planned, since the plan itself allocates n numbers.
        if name == "gram" and 8 * problem.n**2 > run.memory:
            notes.append("gram over budget")
            continue
        strategy = strategies[name] = SOLVERS[name].strategy(problem, run.memory)
        if all(map(run.fits, set(strategy.demands))):
            passes = Counter(strategy.demands)
            costs[name] = sum(count * run.seconds(demand) for demand, count in passes.items())
            notes.append(f"{name} {costs[name]:,.2f}")
        else:
            notes.append(f"{name} over budget")
    if not costs:
        return None
    if "krylov" in costs:
        costs["krylov"] = costs["krylov"] * _EXACT_FACTOR + _EXACT_SECONDS
    best = min(costs, key=costs.__getitem__)
    reason = f"estimated seconds: {', '.join(notes)}"
    if problem.options.solver != "auto":
        reason = "asked for"
    elif problem.options.passes != "auto" and "covariance" in costs:
        best, reason = "covariance", "the number of passes was given"
    return Choice(best, strategies[best], reason)
