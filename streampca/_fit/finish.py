"""From any solver's answer to a model."""

from dataclasses import replace

import numpy as np

from .._errors import size_text, warn
from .._model.model import Info, Model
from .._model.moments import whole_if_possible
from .._model.schema import Schema
from .._numerics import basis
from .._numerics.problem import Options, Problem, Solution
from .._numerics.rank import count_components


def finish(
    solution: Solution, options: Options, weights: np.ndarray | None, schema: Schema, info: Info
) -> Model:
    """Apply the conventions that hold for every solver, and warn of what may be off."""
    features, pairs, most = solution.features, solution.pairs, solution.features.most_components()
    present = ~features.absent
    spectrum = None if pairs.spectrum is None else pairs.spectrum[:most].copy()
    k = len(pairs.values)
    if k > most:
        k = count_components(
            options.n_components, pairs.values[:most], features.weight, present.sum()
        )
    values, components, errors = pairs.values[:k].copy(), pairs.vectors[:k], pairs.errors[:k].copy()
    rank = features.greatest_rank(options.center)
    values[rank:] = errors[rank:] = 0
    components[:, features.absent] = 0
    basis.complete(components, int(np.count_nonzero(values)), present, options.seed)
    # Iteration leaves an error in a direction that is the square root of that in its variance.
    blur = np.sqrt(errors) if info.solver == "krylov" else 10 * errors
    basis.fix_signs(components, np.clip(blur, 1e-9, 1e-4))

    limit = error_limit(info.solver, options)
    if (off := errors > limit).any():
        first = int(off.argmax())
        doubt = (
            f"The variance of component {first + 1} of {k} may be off by {errors[first]:.1e} of "
            f"itself, more than {limit:g}; the worst by {errors.max():.1e}. {solution.remedy}"
        )
        warn(doubt)
        info = replace(info, warnings=(*info.warnings, doubt))
    return Model(
        components=components,
        explained_variance=values,
        total_variance=float(features.variances(options.center).sum()),
        mean=np.where(present, features.mean, np.nan),
        std=np.where(present, features.std, np.nan),
        scale=features.scale,
        feature_weights=weights,
        n_samples=whole_if_possible(features.weight),
        center=options.center,
        standardize=options.standardize,
        whiten=options.whiten,
        missing=options.missing,
        info=replace(info, error_estimate=float(errors.max())),
        _schema=schema,
        _errors=errors,
        _spectrum=spectrum,
    )


def error_limit(solver: str, options: Options) -> float:
    """The relative error beyond which a fit warns."""
    return options.tol if solver == "krylov" else 1e-6


def model_size(problem: Problem) -> str:
    wanted = problem.options.n_components
    k = wanted if isinstance(wanted, int) else min(problem.n, problem.d)
    size, bound = size_text(8 * (k + 3) * problem.d), "up to " * isinstance(wanted, float | str)
    return f"a model of {bound}{k:,} component{'s' * (k > 1)}, {bound}{size}"
