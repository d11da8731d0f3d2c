"""Turning the solution of any solver into a model."""

from dataclasses import replace

import numpy as np

from .._errors import Doubt, heed
from .._model import Info, Model, Schema, whole_if_possible
from .._numerics.problem import Problem, Solution
from .._numerics.rank import count_components
from .._numerics.solvers import basis
from .._options import Options, stored_options
from .._text import counted, size_text

# Sums of squares in float64 leave errors below this share of their features' variances.
_ROUNDING = 1e-10


def finish(
    solution: Solution,
    options: Options,
    schema: Schema,
    info: Info,
    warnings: tuple[str, ...],
    strict: bool,
) -> Model:
    """Return the model of a solution, with the conventions that hold for every solver applied.

    This gives the `warnings` that checks of the solution found, and a `Doubt` if a variance that
    was asked for is inaccurate. If the fit is `strict`, any `Doubt` is refused.
    """
    features, pairs, most = solution.features, solution.pairs, solution.features.most_components()
    present = ~features.absent
    spectrum = None if pairs.spectrum is None else pairs.spectrum[:most].copy()
    k = len(pairs.values)
    if k > most or isinstance(options.n_components, str):  # the Gram solver may have kept too many
        known, d = pairs.values[:most] if spectrum is None else spectrum, features.count_varying()
        k = min(k, count_components(options.n_components, known, features.weight, d))
    values, components, errors = pairs.values[:k].copy(), pairs.vectors[:k], pairs.errors[:k].copy()
    rank = features.greatest_rank(options.center)
    values[rank:] = errors[rank:] = 0
    components[:, features.absent] = 0
    basis.complete(components, int(np.count_nonzero(values)), present, options.seed)
    # Iteration leaves an error in a direction that is the square root of that in its variance.
    blur = np.sqrt(errors) if info.solver == "krylov" else 10 * errors
    basis.fix_signs(components, np.clip(blur, 1e-9, 1e-4))

    if (off := inaccurate(solution, options, info.solver)[:k]).any():
        warnings += (_doubt(errors, off, error_limit(info.solver, options), solution.remedy),)
    heed(warnings, strict)
    return Model(
        components=components,
        explained_variance=values,
        total_variance=float(features.variances(options.center).sum()),
        mean=np.where(present, features.mean, np.nan),
        std=np.where(present, features.std, np.nan),
        scale=features.scale.scale,
        feature_weights=features.scale.weights,
        n_samples=whole_if_possible(features.weight),
        **stored_options(options),
        info=replace(info, error_estimate=float(errors.max()), warnings=info.warnings + warnings),
        _schema=schema.without_samples(),
        _errors=errors,
        _spectrum=spectrum,
    )


def keeps_all(solution: Solution, options: Options) -> bool:
    """Return whether the last components are kept without having been asked for by number.

    That is so for all the components that the data has, and for those that a rule picks.
    """
    wanted, rank = options.n_components, solution.features.greatest_rank(options.center)
    return not isinstance(wanted, int) or wanted >= rank


def inaccurate(solution: Solution, options: Options, solver: str) -> np.ndarray:
    """Mark the variances that are too inaccurate to be returned.

    Nearly dependent features leave variances that are as small as the rounding of their own. Those
    are allowed if all components are kept, unless one steep drop hides most of them.
    """
    values, vectors, errors = solution.pairs.values, solution.pairs.vectors, solution.pairs.errors
    off = errors > error_limit(solver, options)
    off[solution.features.greatest_rank(options.center) :] = False
    hidden = 2 * off.sum() > len(off) and not values[off].any()
    if off.any() and keeps_all(solution, options) and not hidden:
        own = np.einsum("ij,ij,j->i", vectors, vectors, solution.features.variances(options.center))
        off &= errors * values > _ROUNDING * own
    return off


def _doubt(errors: np.ndarray, off: np.ndarray, limit: float, remedy: str) -> Doubt:
    first, worst = int(off.argmax()), errors[off].max()
    if first:
        remedy += f" Or keep only the accurate ones, with `n_components={first}`."
    if worst < 0.1:
        remedy += f" Or allow such errors, with `tol={10 ** np.ceil(np.log10(2 * worst)):g}`."
    return Doubt(
        f"The variance of component {first + 1} of {len(off)} may be off by {errors[first]:.1e} of "
        f"itself, more than {limit:g}; the worst by {worst:.1e}. {remedy}"
    )


def error_limit(solver: str, options: Options) -> float:
    """Return the relative error above which a fit is refused.

    "em" has no such limit, since its error comes from the missing values and not from the fit.
    """
    if solver == "em":
        return np.inf
    return options.tol if solver == "krylov" else max(options.tol, 1e-6)


def model_bytes(problem: Problem) -> int:
    """Return an upper bound on the size of the model in bytes."""
    return 8 * (_most_kept(problem) + 3) * problem.d


def _most_kept(problem: Problem) -> int:
    wanted = problem.options.n_components
    return wanted if isinstance(wanted, int) else min(problem.n, problem.d)


def model_size(problem: Problem) -> str:
    k, size = _most_kept(problem), size_text(model_bytes(problem))
    bound = "up to " if isinstance(problem.options.n_components, float | str) else ""
    return f"a model of {bound}{counted(k, 'component')}, {bound}{size}"
