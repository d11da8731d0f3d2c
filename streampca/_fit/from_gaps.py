"""The checks and the first fit that precede `missing="em"`, and the judgement of its result."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt
from typing import TypeVar

import numpy as np

from .._engine.engine import Engine
from .._errors import Doubt, InputError, refuse_doubts
from .._numerics.fill import CountValues, FindPresence, Presence
from .._numerics.held_out import FindPatterns, FoundGaps
from .._numerics.problem import Problem, Solution
from .._numerics.solvers import em, em_read
from .._options import Options
from .._protocols import Demand
from .._steps.learning import Both
from .._text import counted as count_text
from .preprocess import check_some_present

T = TypeVar("T")

_MOST_ERROR = 0.25  # a variance whose estimated error is above this, beyond `tol`, is refused
_NAMED_ERROR = 0.15  # a count that only just passes is more often wrong, so a surer one is named
_NONE_SUPPORTED = (
    "The present values do not determine one. Leave out the features or samples with the most "
    'gaps, with `columns=` or `rows=`, or use `missing="mean"`.'
)


class _TooMany(InputError):
    """The present values do not support so many components. `fewer` is the count to try next."""

    def __init__(self, fault: str, fewer: int) -> None:
        super().__init__(fault)
        self.fault, self.fewer = fault, fewer


def check_em(options: Options) -> None:
    """Refuse the options with which `missing="em"` cannot work."""
    if options.missing != "em":
        return
    if not isinstance(options.n_components, int):
        raise InputError(
            '`missing="em"` fills gaps from a set number of components. Give `n_components=` a '
            'count; a fit with `missing="mean"` shows where the variances level off.'
        )
    if options.passes != "auto":
        raise InputError(
            f'`missing="em"` reads until it settles, so it cannot keep to `passes={options.passes}`'
            ". Change either."
        )


def refuse_em(options: Options, why: str) -> None:
    if options.missing == "em":
        raise InputError(
            f'`missing="em"` reads the samples many times, and {why}. Fit the data itself, as a '
            'file or an array, or use `missing="mean"`.'
        )


def counted(problem: Problem, engine: Engine) -> FoundGaps:
    """Find the missing values in one pass, and refuse more components than the data determines."""
    finding = FindPresence(problem.d, problem.weights)
    copying = FindPatterns(problem.n, problem.d, problem.weights)
    passes = Both(finding, Both(CountValues(problem.d, problem.weights), copying))
    state = engine.fold("Finding missing values", passes, counting_demand(problem))
    check_some_present(engine.matrix.name, state.first.absent)
    if state.first.share:
        _check_determined(problem, state.first, state.second.first.samples)
    return FoundGaps(**vars(state.first), patterns=state.second.second)


def counting_demand(problem: Problem) -> Demand:
    """Return what the pass of `counted` needs."""
    demand = FindPresence(problem.d, problem.weights).demand(problem.row_values)
    copying = FindPatterns(problem.n, problem.d, problem.weights)
    return replace(demand, state=demand.state + copying.memory)


def _check_determined(problem: Problem, found: Presence, per_sample: np.ndarray) -> None:
    """Refuse more components than the values that are present can determine.

    `per_sample[m]` counts the samples with m values. A sample spends k of its values on its scores.
    The rest must outnumber the loadings and means, less the k × k that only change the basis.
    """

    def determined(k: int) -> bool:
        spare = per_sample @ np.maximum(np.arange(len(per_sample)) - k, 0)
        each = k + problem.options.center
        return bool(spare > max(np.minimum(found.count, each).sum() - k * each, 0))

    if not determined(k := problem.planned):
        most = next((fewer for fewer in range(k - 1, 0, -1) if determined(fewer)), 0)
        raise _TooMany(
            f"A fit of {count_text(k, 'component')} is more than the {found.count.sum():,} present "
            "values can determine.",
            most,
        )


def for_start(problem: Problem, found: FoundGaps) -> tuple[Problem, FoundGaps]:
    """Return the problem of the first fit, and the means with which that fit fills the gaps.

    `tol` is loosened, since the missing values limit the final accuracy anyway. The means are cast
    so that filling keeps the data's type.
    """
    tol = max(problem.options.tol, min(sqrt(found.share / problem.n), 1e-2))
    means = found.mean.astype(np.result_type(problem.dtype, np.float32))
    return replace(problem, options=replace(problem.options, tol=tol)), replace(found, mean=means)


def em_demands(problem: Problem) -> tuple[Demand, ...]:
    """Return the demands of the passes that are likely to follow the first fit."""
    return (em_read.demand(problem),) * em.LIKELY_READS


def accuracy_doubts(solution: Solution, tol: float, strict: bool) -> tuple[str, ...]:
    """Judge the errors of a solution of EM. A strict call must be inside `with_count_named`."""
    errors = solution.pairs.errors
    if not (off := errors > _MOST_ERROR + tol).any():
        return ()
    first, k = int(off.argmax()), len(errors)
    fault = Doubt(
        f'The gaps leave too little for `missing="em"` to find {count_text(k, "component")}: '
        f"judging by values that were held out, the variance of component {first + 1} may be off "
        f"by {errors[first]:.0%}."
    )
    if strict:  # weak components can spoil strong ones, so more than `first` may be supported
        raise _TooMany(fault, max(first, k // 2))
    return (Doubt(f"{fault} Lower `n_components=`, or leave out what has the most gaps."),)


def with_count_named(fit: Callable[[], T], error_of: Callable[[int], float], strict: bool) -> T:
    """Return `fit()`. If the gaps do not support its count, refuse it and name one that they do.

    `error_of` makes the same fit with another count, since only that shows that a count will be
    accepted. A call that is not strict accepts any count that the values determine.
    """
    try:
        return fit()
    except _TooMany as refusal:
        fault, count = refusal.fault, refusal.fewer
    if strict:
        count = _supported_count(count, error_of)
    remedy = f"Keep at most {count}, with `n_components={count}`." if count else _NONE_SUPPORTED
    message = type(fault)(f"{fault} {remedy}")
    refuse_doubts([message], strict)  # a `Doubt` is refused with the words on `strict=False`
    raise InputError(message)


def _supported_count(count: int, error_of: Callable[[int], float]) -> int:
    """Try ever fewer components. Return a sure count, or else the first that passed, or 0."""
    passed = 0
    while count > passed // 2:  # a surer count is not worth half of the components
        try:
            if error_of(count) <= _NAMED_ERROR:
                return count
            passed, count = passed or count, count - 1 - count // 8
        except _TooMany as refusal:
            count = refusal.fewer
    return passed
