"""The checks and the first fit, with means in the gaps, that precede `missing="em"`."""

from dataclasses import replace
from math import sqrt

import numpy as np

from .._engine.engine import Engine
from .._errors import InputError
from .._numerics.fill import CountValues, FindPresence, Presence
from .._numerics.problem import Problem
from .._numerics.solvers import em
from .._options import Options
from .._protocols import Demand
from .._steps.learning import Both
from .preprocess import check_some_present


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


def counted(problem: Problem, engine: Engine) -> Presence:
    """Find the missing values in one pass, and refuse more components than the data determines."""
    finding = FindPresence(problem.d, problem.weights)
    both = Both(finding, CountValues(problem.d, problem.weights))
    state = engine.fold("Finding missing values", both, finding.demand(problem.row_values))
    check_some_present(engine.matrix.name, state.first.absent)
    if state.first.share:
        _check_determined(problem, state.first, state.second.samples)
    return state.first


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
        remedy = f"Keep at most {most}" if most else "They do not determine one. Add samples"
        raise InputError(
            f"`n_components={k}` is more than the {found.count.sum():,} present values can "
            f'determine. {remedy}, or use `missing="mean"`.'
        )


def for_start(problem: Problem, found: Presence) -> tuple[Problem, Presence]:
    """Return the problem of the first fit, and the means with which that fit fills the gaps.

    `tol` is loosened, since the missing values limit the final accuracy anyway. The means are cast
    so that filling keeps the data's type.
    """
    tol = max(problem.options.tol, min(sqrt(found.share / problem.n), 1e-2))
    means = found.mean.astype(np.result_type(problem.dtype, np.float32))
    return replace(problem, options=replace(problem.options, tol=tol)), replace(found, mean=means)


def em_demands(problem: Problem) -> tuple[Demand, ...]:
    """Return the demands of the passes that are likely to follow the first fit."""
    return (em.demand(problem),) * em.LIKELY_READS
