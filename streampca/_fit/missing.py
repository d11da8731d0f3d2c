"""Settles what a fit does about missing values."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from .._engine.engine import Engine
from .._errors import InputError
from .._numerics.gaps import Census, Gaps, NotFinite, Presence
from .._numerics.problem import Problem
from .._protocols import Demand

T = TypeVar("T")


def needs_census(problem: Problem) -> bool:
    return problem.options.missing != "error" and problem.dtype.kind == "f"


def census_demands(problem: Problem) -> tuple[Demand, ...]:
    census = Census(problem.d, problem.intake)
    return (census.demand(problem.row_values),) if needs_census(problem) else ()


def with_gaps(problem: Problem, gaps: Gaps) -> Problem:
    return replace(problem, intake=replace(problem.intake, gaps=gaps))


def settled(problem: Problem, engine: Engine, work: Callable[[Problem], T]) -> T:
    """Do work that reads by samples, once it is known which gaps the data has."""
    if needs_census(problem):
        return work(with_gaps(problem, _census(problem, engine).gaps(problem.options.missing)))
    try:
        return work(problem)
    except NotFinite:
        # Clean data pays for no search. A feature missing in every sample stops the first block,
        # and shows in the first sample.
        first = engine.peek(0, 1)
        absent = np.isnan(first if isinstance(first, np.ndarray) else first.toarray())[0]
        if not absent.any() or not problem.intake.gaps.idle:
            raise
    if absent.all():
        raise NotFinite(0, int(_census(problem, engine).weight.argmax()), np.nan)
    return work(with_gaps(problem, Gaps(absent=absent, presumed=True)))


def _census(problem: Problem, engine: Engine) -> Presence:
    census = Census(problem.d, problem.intake)
    found = engine.fold("Finding gaps", census, census.demand(problem.row_values))
    check_some_present(engine.matrix.name, found.weight == 0)
    return found


def check_some_present(name: str, absent: np.ndarray) -> None:
    if absent.all():
        raise InputError(f"Every value of {name} is missing. Check the file, and `dataset=`.")
