"""Choosing the solver of a fit: the best one whose passes all fit the budget."""

from collections.abc import Callable

from .._engine.engine import Engine
from .._engine.plan import LIBRARY_BUFFERS, OverBudget
from .._numerics.problem import Problem
from .._numerics.solvers.auto import SOLVERS, Choice, allowed, choose
from .._protocols import SAMPLES, Demand
from .preprocess import as_if_filled, at_fullest, missing_demands
from .steps import Learning


def fills(problem: Problem, solver: str) -> bool:
    """Return whether a solver fills in missing values itself, as its blocks hold every sample."""
    return solver == "gram" or (solver == "krylov" and problem.by_features)


def through_steps(problem: Problem, learning: Learning, solver: str) -> Engine:
    steps = problem.options.steps
    return (
        learning.for_blocks_of_features(steps)
        if fills(problem, solver)
        else learning.engine.through(*steps)
    )


def planned_engine(problem: Problem, engine: Engine, solver: str) -> Engine:
    """Return an engine that reads as the solver will, though nothing has been read yet."""
    engine = through_steps(problem, Learning(engine, dry=True), solver)
    return engine if fills(problem, solver) else as_if_filled(problem, engine)


def refusal_of(
    problem: Problem,
    engine: Engine,
    solver: str,
    later: tuple[Demand, ...] = (),
    filled: Callable[[Problem, Engine], Engine] = at_fullest,
) -> OverBudget | None:
    """Return the refusal of the largest pass that does not fit, if there is one.

    The passes are the solver's own, those that prepare the data for it, and the `later` ones.
    """
    plan = Learning(engine, dry=True)
    run = through_steps(problem, plan, solver)
    passes = [(read.engine, read.demand) for read in plan.reads]
    if not fills(problem, solver):
        passes += [(run, demand) for demand in missing_demands(problem)]
        run = filled(problem, run)
    demands = SOLVERS[solver].strategy(problem, run.memory).demands + later
    passes += [(run, demand) for demand in dict.fromkeys(demands)]
    refusals = []
    for reader, demand in passes:
        try:
            reader.plan(demand)
        except OverBudget as refusal:
            refusals.append(refusal)
    return max(refusals, key=lambda refusal: refusal.needed, default=None)


def choice_within_budget(problem: Problem, engine: Engine, later: tuple[Demand, ...]) -> Choice:
    """Choose a solver, or refuse the budget. The `later` passes must fit as well as its own."""
    runs = {solver: planned_engine(problem, engine, solver) for solver in allowed(problem)}
    while choice := choose(problem, runs):
        if not refusal_of(problem, engine, choice.solver, later):
            return choice
        del runs[choice.solver]
    # A solver is refused if it does not fit either as it is expected to read, or at worst.
    refusals = {
        solver: refusal
        for solver in allowed(problem)
        for filled in (as_if_filled, at_fullest)
        if (refusal := refusal_of(problem, engine, solver, later, filled))
    }
    solver, refusal = min(refusals.items(), key=lambda item: item[1].needed)
    hint = " Or leave out `solver=`." if problem.options.solver != "auto" else ""
    if problem.options.n_components is None and problem.planned > 100:
        hint = f" Or keep fewer than all {problem.planned:,} components, with `n_components=`."
    if later:
        hint = ' Or keep fewer components: `missing="em"` takes memory as their square.'
    reading = engine.matrix.footprint(SAMPLES, 1)
    if engine.matrix.footer > max(engine.budget / 2, reading):
        hint = " Or save the table in fewer row groups: its footer describes each."
    elif reading - LIBRARY_BUFFERS > engine.budget / 2 and engine.matrix.compressed:
        hint = " Or store the data in smaller chunks: each is decoded whole."
    elif engine.matrix.resident > engine.budget / 2:
        hint = " Or save the data as HDF5: a file of this kind can only be loaded whole."
    refusal.advice = f"That is with the {solver} solver.{hint}"
    raise refusal
