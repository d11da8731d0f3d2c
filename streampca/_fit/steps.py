"""Turning the `steps` of a call into `Step` objects, and letting them learn from the data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._engine.engine import Engine
from .._errors import InputError
from .._model import Model, Moments, RotatedModel, Schema, load, schema_of
from .._numerics.problem import Solution
from .._numerics.weights import SampleWeights
from .._options import Options
from .._protocols import FEATURES, SAMPLES, Demand, Matrix
from .._source.features import Features
from .._step import Step, restricted
from .._steps import NARROW_ERROR, STEPS, chain, parse_steps
from .._steps.function import Function
from .._steps.learning import Both, Learner, ones
from .._steps.samples import BySample, FindBySample
from .._steps.values import Cast


@dataclass(frozen=True)
class Read:
    """A pass that the steps need before a solver's own."""

    title: str
    engine: Engine
    demand: Demand


def with_steps(options: Options) -> Options:
    """Return the options with each step as a `Step`. Calling this twice does no harm."""
    steps = tuple(step for given in options.steps for step in _steps_in(given))
    return replace(options, steps=steps) if options.steps else options


def steps_of(schema: Schema) -> tuple[Step, ...]:
    """Return the steps of a model or of moments, for data that must have the same features."""
    return tuple(
        replace(step, learnt_on=None if at else schema) for at, step in enumerate(schema.steps)
    )


def _steps_in(given: Any) -> Sequence[Step]:
    if isinstance(given, Step):
        return [given]
    if isinstance(given, str):
        name = given.replace(",", "=").partition("=")[0].strip()
        if name in STEPS or not {".", "/"} & {*name}:
            return parse_steps(given)
    if isinstance(given, str | os.PathLike):
        given = load(given)
    if isinstance(given, Model | RotatedModel | Moments):
        return steps_of(schema_of(given))
    if not callable(given):
        raise InputError(
            f'`steps=` takes text such as "log1p", functions, or a model; not {given!r}.'
        )
    return [Function.of(given)]


@dataclass
class Learning:
    """Fits steps one after another.

    If `dry`, it reads nothing and returns stand-ins for planning.
    """

    engine: Engine
    weights: SampleWeights = field(default_factory=SampleWeights)
    dry: bool = False
    reads: list[Read] = field(default_factory=list)

    def of(self, steps: Sequence[Step], features: Features | None) -> tuple[Step, ...]:
        """Return the steps after they have learnt. `features` describes the first step's input."""
        steps = [
            step.after(steps[:at]) if isinstance(step, Learner) else step
            for at, step in enumerate(steps)
        ]
        done: list[Step] = []
        # Statistics that an earlier step's pass found, by the step's index.
        ahead: dict[int, Any] = {}
        for at, step in enumerate(steps):
            run = self.engine.through(
                *chain(done, self.engine.matrix) or [Cast(np.dtype(np.float64))]
            )
            step = _sized(step, run.matrix, features)
            if isinstance(step, Learner) and step.learns:
                if not run.matrix.shape[SAMPLES]:
                    raise step.refusal(
                        f"learns from the data, but {run.matrix.name} has no samples. Accumulate "
                        "other samples first, and give their moments as `steps=`."
                    )
                if at not in ahead:
                    ahead = self._read(run, _sharing(steps, at))
                state = ahead.pop(at)
                step = step.planned(*run.matrix.shape) if self.dry else step.learnt(state)
            if step.kept is not None:
                features = features and features.at(step.kept)
                if not self.dry:
                    ahead = {later: restricted(it, step.kept) for later, it in ahead.items()}
            elif step.new_width not in (None, run.matrix.shape[FEATURES]):
                features = None
            done.append(step)
        return tuple(done)

    def for_blocks_of_features(self, steps: Sequence[Step]) -> Engine:
        """Return an engine that applies the steps to blocks of features.

        A step that needs numbers from whole samples, such as their totals, first finds them in a
        pass of its own.
        """
        run, n = self.engine, self.engine.matrix.shape[SAMPLES]
        for step in steps:
            if isinstance(step, BySample) and step.known is None:
                title, pass_ = (
                    f"Measuring samples for {step.text}",
                    FindBySample(n, step, SampleWeights()),
                )
                self.reads.append(Read(title, run, demand := FindBySample.demand(step, run.matrix)))
                known = ones(n, step.numbers) if self.dry else run.fold(title, pass_, demand).taken
                step = replace(step, known=known)
            run = run.through(step)
        return run

    def _read(self, run: Engine, learners: dict[int, Learner]) -> dict[int, Any]:
        """Gather the statistics of one or two learners in one pass, and return them by step index.

        The second learner is left out if it cannot share the pass within the budget.
        """
        demands = [step.demand(run.matrix) for step in learners.values()]
        if demands[1:] and (demands[1].axis != SAMPLES or not run.fits(Both.demand(*demands))):
            learners, demands = dict([next(iter(learners.items()))]), demands[:1]
        title = f"Learning {' and '.join(step.text for step in learners.values())}"
        demand = Both.demand(*demands) if demands[1:] else demands[0]
        self.reads.append(Read(title, run, demand))
        if self.dry:
            run.plan(demand)  # refuses what cannot fit
            return dict.fromkeys(learners)
        passes = [step.statistics(run, self.weights) for step in learners.values()]
        state = run.fold(title, Both(*passes) if passes[1:] else passes[0], demand)
        return dict(
            zip(learners, (state.first, state.second) if passes[1:] else [state], strict=True)
        )


def _sized(step: Step, matrix: Matrix, features: Features | None) -> Step:
    """Return the step, sized for its input. Refuse a model's step that had other features."""
    d, names = matrix.shape[FEATURES], features and features.grid.feature_names
    if step.learnt_on:
        width, known = step.learnt_on.width, step.learnt_on.feature_names
        if width != d or (names and known and names != known):
            raise step.refusal(
                f"was fitted to {width:,} features that are not the {d:,} of {matrix.name}. Pick "
                "the same ones with `columns=`, or name the steps themselves."
            )
        step = replace(step, learnt_on=None)
    return step.sized(matrix, features)


def _sharing(steps: Sequence[Step], at: int) -> dict[int, Any]:
    """Return the learners that can share the pass of the step at `at`, by their indices.

    A learner that only picks features shares its pass with the next learner that works feature by
    feature, unless a step between them changes the values.
    """
    learners = {at: steps[at]}
    if steps[at].picks_features:
        for later, step in enumerate(steps[at + 1 :], at + 1):
            if isinstance(step, Learner) and step.learns and step.by_feature:
                return learners | {later: step}
            if not step.picks_features:
                break
    return learners


def too_narrow(solution: Solution) -> bool:
    """Return whether running the steps in float32 may have moved a variance by more than 3e-7."""
    features, values = solution.features, solution.pairs.values
    noise = NARROW_ERROR * np.linalg.norm(
        np.hypot(features.mean, features.std) * features.scale.factor
    )
    share = noise / np.sqrt(values[values > 0].min(initial=np.inf))
    return bool(2 * share / np.sqrt(features.count) + share**2 > 3e-7)


def described(steps: Sequence[Step], reads: Sequence[Read], own: str) -> dict[str, str]:
    """Return a preview's rows about the steps. `own` names the passes that follow the steps'."""
    titles = [*(read.title[0].lower() + read.title[1:] for read in reads), own]
    return (
        {"steps": ", ".join(step.text for step in steps), "reads": "; ".join(titles)}
        if steps
        else {}
    )
