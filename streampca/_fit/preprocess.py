"""Preparing the problem that a solver is given, and dealing with missing values."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .._engine.engine import Engine
from .._errors import InputError
from .._numerics.blocks import dense
from .._numerics.fill import Fill, FindPresence, Presence
from .._numerics.missing import NotFinite
from .._numerics.problem import Problem
from .._numerics.weights import SampleWeights
from .._options import Options, Wanted
from .._protocols import Demand, Matrix
from .._source.copied_labels import Needed
from .._source.source import Source
from .._step import Step, bound, stepped
from .._steps import labels_needed
from .._steps.keep import Keep
from .._steps.standard import is_stored_by_feature
from .joined_doubts import steps_doubt
from .steps import with_steps
from .weights import sample_weights_of

T = TypeVar("T")


def ready(
    source: Source, options: Options, sample_weights: Any
) -> tuple[Source, Options, Matrix | None]:
    """Return the source to read, options whose steps know its samples, and the samples' weights."""
    options = with_steps(options)
    if options.steps:
        source, steps = _with_suitable_features(source, options.steps)
        options = replace(options, steps=steps)
        source = source.warned(*steps_doubt(source.features, steps)).checked()
    if sample_weights is None and not any(step.by_position for step in options.steps):
        source = source.in_stored_order()
    if options.steps:
        options = replace(options, steps=bound(options.steps, source))
    return source, options, sample_weights_of(source, sample_weights)


def _with_suitable_features(
    source: Source, steps: tuple[Step, ...]
) -> tuple[Source, tuple[Step, ...]]:
    """Narrow the features to those that the steps have learnt on, or that suit them.

    The first step that changes values says which features suit it. If any "keep" comes before it,
    the last one leaves out the others, since a "keep" may name or count them.
    """
    if steps[0].learnt_on:
        return steps[0].learnt_on.aligned(source)[0], steps
    first = next((at for at, step in enumerate(steps) if not step.picks_features), 0)
    usual = steps[first].usual_features(source.features)
    if usual is None or source.features.are_chosen or usual.all() or not usual.any():
        return source, steps
    keeps = [step for step in steps[:first] if type(step) is Keep]
    if not keeps:
        return source.with_columns(np.flatnonzero(usual)), steps
    if any(keep.chooses for keep in keeps):
        return source, steps
    narrowing = replace(keeps[-1], suiting=steps[first])
    return source, tuple(narrowing if step is keeps[-1] else step for step in steps)


def needed_by_fit(options: Options, sample_weights: Any, rows: Any) -> Needed:
    """Return the labels that a fit may ask for, which must be copied from a stream."""
    needed = labels_needed(with_steps(options).steps).picking(rows)
    if isinstance(sample_weights, str):
        return replace(needed, columns=(*needed.columns, sample_weights))
    return replace(needed, names=needed.names or sample_weights is not None)


def problem_of(matrix: Matrix, options: Options, sample_weights: Matrix | None) -> Problem:
    """Return the problem of a matrix after `options.steps`, which must come from `chain`."""
    view = stepped(matrix, options.steps)
    weights = SampleWeights(sample_weights, options.missing == "drop" and view.dtype.kind == "f")
    turned = is_stored_by_feature(view) and options.n_components is not None
    return Problem(*view.shape, view.dtype, options, view.nonzeros, weights, by_features=turned)


def check_shape(name: str, n: float, d: int, wanted: Wanted) -> None:
    if d == 0:
        raise InputError(f"{name} has no features. Check `dataset=` and `sample_axes=`.")
    if n < 2:
        noun = "sample" if n == 1 else "samples"
        raise InputError(
            f"{name} has {n} {noun}, and PCA needs at least 2. "
            "Samples lie along axis 0 unless `sample_axes=` says otherwise."
        )
    if isinstance(wanted, int) and wanted > min(n, d):
        raise InputError(
            f"`n_components={wanted}` is too many: {name} has {n} samples and {d} features, "
            f"so it has at most {min(n, d)} components."
        )


def seeks_missing(problem: Problem) -> bool:
    """Return whether missing values are looked for in a pass of their own."""
    return problem.options.missing != "error" and problem.dtype.kind == "f"


def missing_demands(problem: Problem) -> tuple[Demand, ...]:
    demand = FindPresence(problem.d, problem.weights).demand(problem.row_values)
    return (demand,) if seeks_missing(problem) else ()


def as_if_filled(problem: Problem, engine: Engine) -> Engine:
    """Return an engine to plan with. It fills in missing values if the job will look for them."""
    return at_fullest(problem, engine) if seeks_missing(problem) else engine


def at_fullest(problem: Problem, engine: Engine) -> Engine:
    """Return an engine to check a budget with. It fills in missing values if there can be any.

    Even under `missing="error"`, floats may turn out to have an absent feature, which is filled.
    """
    if problem.dtype.kind != "f":
        return engine
    # One value stands for those of all the features, since a file may declare billions.
    filled = engine.through(Fill.of(problem.options.missing, np.ones(1)))
    filled.matrix.resident += 8 * (problem.d - 1)
    return filled


def with_filled(
    problem: Problem,
    engine: Engine,
    work: Callable[[Problem, Engine], T],
    found: Presence | None = None,
) -> T:
    """Run `work` on the data, with missing values filled as the options say.

    `work` must read blocks of samples. Features that `problem` marks as absent are presumed to be
    absent here too. If `found` is given, missing values are not looked for again.
    """
    if seeks_missing(problem):
        found = found or find_presence(problem, engine)
        check_some_present(engine.matrix.name, found.absent)
        fill = found.fill(problem.options.missing)
        filled = engine if fill.idle else engine.through(fill)
        return work(replace(problem, absent=found.absent, filled=found.share), filled)
    if (absent := problem.absent) is None:
        try:
            return work(problem, engine)
        except NotFinite:
            # Clean data is not searched for missing values. An absent feature raises this error in
            # the first block, and is then NaN in the first sample.
            if not (absent := np.isnan(dense(engine.peek(0, 1)))[0]).any():
                raise
        if absent.all():
            found = find_presence(problem, engine)
            check_some_present(engine.matrix.name, found.absent)
            raise NotFinite(0, int(found.weight.argmax()), np.nan)
    fill = Fill(np.where(absent, 0, np.nan), presumed=True)
    return work(replace(problem, absent=absent), engine.through(fill))


def find_presence(problem: Problem, engine: Engine) -> Presence:
    pass_ = FindPresence(problem.d, problem.weights)
    return engine.fold("Finding missing values", pass_, pass_.demand(problem.row_values))


def check_some_present(name: str, absent: np.ndarray) -> None:
    if absent.all():
        raise InputError(f"Every value of {name} is missing. Check the file, and `dataset=`.")
