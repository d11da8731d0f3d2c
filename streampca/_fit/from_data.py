"""A fit to data: plan it, run its solver, and check the result."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._engine.engine import Engine, Preview
from .._engine.plan import suggesting_enough
from .._engine.resources import Resources
from .._errors import InputError, heed, refuse_doubts
from .._model import Info, Model, Moments, Schema
from .._numerics.blocks import dense
from .._numerics.missing import Overflow, filled_warnings, locating
from .._numerics.problem import Problem, Solution
from .._numerics.rank import check_minka
from .._numerics.solvers import em, em_read
from .._numerics.solvers.auto import Choice
from .._numerics.weights import SampleWeights
from .._options import Options
from .._privacy import without_folders
from .._protocols import Demand, Matrix
from .._source.source import Source
from .._steps import can_be_narrow, chain, offset_of
from . import checks, fill_values
from .accumulation import Accumulation
from .checks import Sampler
from .choice import choice_within_budget, fills, planned_engine, through_steps
from .finish import finish, model_bytes, model_size
from .from_gaps import (
    accuracy_doubts,
    counted,
    counting_demand,
    em_demands,
    for_start,
    with_count_named,
)
from .joined_doubts import units_doubt
from .limits import with_limits
from .preprocess import (
    check_shape,
    missing_demands,
    problem_of,
    ready,
    seeks_missing,
)
from .retries import RETRIES, Attempt, after_overflow
from .steps import Learning, Read, described
from .weights import check_absent, feature_weights_of


@dataclass(frozen=True)
class Fitting:
    """A fit to data, planned and not yet begun."""

    source: Source
    engine: Engine
    options: Options
    sample_weights: Matrix | None
    feature_weights: Any
    schema: Schema
    """How the data is read. Its steps are stand-ins until the real steps have learnt."""
    reads: tuple[Read, ...] = ()
    """The passes in which the steps will learn."""
    narrow: bool = False
    """Whether the steps work in float32."""

    @staticmethod
    def of(
        source: Source,
        options: Options,
        sample_weights: Any,
        feature_weights: Any,
        resources: Resources,
    ) -> "Fitting":
        wanted = None if options.steps else options.n_components
        check_shape(source.name, *source.matrix.shape, wanted)
        source, options, weights = ready(source, options, sample_weights)
        schema = Schema.of(source)
        engine = Engine(source.budgeted(), resources, ("fit", options, weights, schema.columns))
        job = Fitting(source, engine, options, weights, feature_weights, schema)
        with suggesting_enough(lambda memory: job.with_memory(memory).with_stand_ins()):
            return job.with_stand_ins()

    def with_stand_ins(self) -> "Fitting":
        """Return the job with stand-ins for its steps, after checking that it can run."""
        job, options = self, self.options
        if options.steps:
            plan = Learning(self.engine, dry=True)
            steps = plan.of(options.steps, self.source.features)
            free = options.precision != "float64" and options.passes == "auto"
            narrow = free and can_be_narrow(steps, self.engine.matrix)
            schema = replace(self.schema, steps=steps)
            job = replace(self, schema=schema, reads=tuple(plan.reads), narrow=narrow)
        doubts = units_doubt(job.schema, options.standardize)
        job = replace(job, source=job.source.warned(*doubts).checked())
        job.check()
        return job

    def with_memory(self, memory: str) -> "Fitting":
        return replace(self, engine=self.engine.with_memory(memory))

    @cached_property
    def given_weights(self) -> np.ndarray | None:
        """The feature weights as they were given, or None.

        They may have NaN for a feature that must turn out to be absent. `problem` has 0 in its
        place.
        """
        return feature_weights_of(
            self.schema, self.source.features, self.feature_weights, self.source.strict
        )

    @cached_property
    def problem(self) -> Problem:
        matrix, options, weights = self.engine.matrix, self.options, self.given_weights
        if steps := chain(self.schema.steps, matrix, narrow=self.narrow, centred=options.center):
            options = replace(options, steps=steps)
        if options.missing == "em":  # "em" starts from a fit with means in the gaps
            options = replace(options, missing="mean")
        problem = problem_of(matrix, options, self.sample_weights)
        return (
            problem if weights is None else replace(problem, feature_weights=np.nan_to_num(weights))
        )

    @cached_property
    def choice(self) -> Choice:
        later = self.em_demands and (counting_demand(self.problem), *self.em_demands)
        return choice_within_budget(self.problem, self.engine, later)

    @cached_property
    def em_demands(self) -> tuple[Demand, ...]:
        """The demands of the passes of `missing="em"`, or `()` if there will be none."""
        iterates = self.options.missing == "em" and seeks_missing(self.problem)
        return em_demands(self.problem) if iterates else ()

    def preview(self) -> Preview:
        problem, choice = self.problem, self.choice
        demands, plan = (
            choice.strategy.demands,
            Learning(self.engine, dry=True, reads=[*self.reads]),
        )
        own = f"{len(demands)} for the {choice.solver} solver"
        through_steps(problem, plan, choice.solver)
        solver = f"{choice.solver} ({choice.reason})"
        end = "converges" if choice.solver == "krylov" else None
        if later := self.em_demands:
            demands, own = demands + later, f"{own}; about {len(later)} to fill gaps"
            solver, end = f"em, started by {solver}", "settles"
        if seeks_missing(problem) and (later or not fills(problem, choice.solver)):
            demands, own = missing_demands(problem) + demands, f"finding missing values; {own}"
        count = len(plan.reads) + len(demands)
        return Preview.of(
            planned_engine(problem, self.engine, choice.solver),
            demands,
            model_size(problem),
            (model_bytes(problem), ".h5"),
            [read.engine.price(read.demand) for read in plan.reads],
            solver=solver,
            kernel=choice.strategy.kernel,
            passes=f"about {count}, until it {end}" if end else str(count),
            **described(self.schema.steps, plan.reads, own),
        )

    def run(self) -> Model:
        return self.run_with_moments()[0]

    def run_with_moments(self, keep: bool = False) -> tuple[Model, Moments | None]:
        """Return the model and, with `keep`, the moments it came from if its solver found them."""
        job, source = self, self.source
        heed(source.warnings, source.strict)
        with self.engine.running(), locating(source.matrix, source.feature_names):
            if self.reads:
                learning = Learning(self.engine, SampleWeights(self.sample_weights))
                steps = learning.of(self.options.steps, source.features)
                job = replace(self, schema=replace(self.schema, steps=steps))
            # What the steps have learnt, or how many components a fraction takes, may need more
            # memory than was planned.
            with suggesting_enough(lambda memory: job.with_memory(memory).check()):
                if self.reads:
                    job.check()
                return with_count_named(partial(job.solved, keep), job.error_with, source.strict)

    def error_with(self, count: int) -> float:
        """Make the same fit with another count of components, and return its estimated error."""
        job = replace(self, options=replace(self.options, n_components=count))
        return job.solved(keep=False)[0].info.error_estimate

    def check(self) -> None:
        """Refuse a fit that cannot be done, before any data is read."""
        options, problem, matrix = self.options, self.problem, self.engine.matrix
        if options.steps:
            check_shape(
                f"{matrix.name}, after its steps,", problem.n, problem.d, options.n_components
            )
        if options.n_components == "mle" and not self.sample_weights and matrix.dtype.kind != "f":
            # Otherwise the counts are known only once the data is read.
            check_minka(problem.n, problem.d)
        if options.passes == 1 and (self.reads or seeks_missing(problem)):
            cause = self.reads[0].title if self.reads else f'`missing="{options.missing}"`'
            raise InputError(
                f"{cause} takes a read of its own, so it cannot keep to `passes=1`. Change either."
            )
        _ = self.choice  # choosing a solver refuses a budget that is too small
        if self.narrow:  # the fit is made again in float64 if float32 proves too coarse
            _ = replace(self, narrow=False).choice

    def solved(self, keep: bool) -> tuple[Model, Moments | None]:
        """Solve with steps that have learnt, and solve again whenever one of `RETRIES` asks to."""
        attempt = self._first_attempt(keep)
        try:
            solution = attempt.solve()
        except Overflow as overflow:
            attempt = after_overflow(attempt, overflow, self.source.strict)
            solution = attempt.solve()
        # A fill value is refused before the retries, which would only solve for it more exactly.
        found: tuple[str, ...] = fill_values.in_fit(
            Sampler.of(attempt.engine, attempt.problem, solution), solution
        )
        refuse_doubts(found, self.source.strict)
        for retry in RETRIES:
            if again := retry(attempt, solution):
                del solution  # free its memory before the next attempt
                attempt = again()
                solution = attempt.solve()
        check_absent(self.given_weights, solution.features.absent)
        problem, engine, choice = attempt.problem, attempt.engine, attempt.choice
        if attempt.underflows(solution):
            found += (checks.underflow_doubt(solution.kernel),)
        found += filled_warnings(self.options.missing, solution.filled)
        if gaps := attempt.gaps:  # the solution so far is only the start of the iteration
            problem = replace(self.problem, absent=gaps.absent)
            start = em_read.Estimate.from_filled(problem, solution, gaps)
            del solution
            solution = em.solve(problem, engine, start, gaps.patterns)
            choice = replace(choice, solver="em", reason=f"started by the {choice.solver} solver")
            found += accuracy_doubts(solution, self.options.tol, self.source.strict)
        return self._result(replace(attempt, problem=problem, choice=choice), solution, found)

    def _first_attempt(self, keep: bool) -> Attempt:
        problem = replace(self.problem, keeps_sums=keep)
        engine = through_steps(problem, Learning(self.engine), self.choice.solver)
        has_nan = self.given_weights is not None and np.isnan(self.given_weights).any()
        if has_nan and problem.weights.given is None:  # most mistakes show in the first sample
            check_absent(self.given_weights, np.isnan(dense(engine.peek(0, 1)))[0])
        presence = counted(problem, engine) if self.em_demands else None
        if gaps := presence if presence and presence.share else None:
            problem, presence = for_start(problem, gaps)
        wider = partial(Fitting._first_attempt, replace(self, narrow=False), keep)
        return Attempt(
            problem,
            engine,
            self.engine,
            self.choice,
            presence,
            gaps,
            wider if self.narrow else None,
        )

    def _result(
        self, attempt: Attempt, solution: Solution, warnings: tuple[str, ...]
    ) -> tuple[Model, Moments | None]:
        problem, choice, source = attempt.problem, attempt.choice, self.source
        kernel, features, sums = solution.kernel, solution.features, solution.sums
        info = Info(
            choice.solver, choice.reason, kernel, attempt.engine.passes, 0.0, source.warnings
        )
        features = replace(features, mean=features.mean + offset_of(problem.options.steps))
        solution = replace(solution, features=features)
        filled = solution.filled if self.options.missing == "mean" else 0.0
        schema = replace(self.schema, filled=filled)
        model = finish(solution, self.options, schema, info, warnings, source.strict)
        gappy = bool(attempt.gaps or solution.filled)
        held = Sampler.of(attempt.engine, problem, solution).held
        model = with_limits(model, attempt.engine, problem.weights, held, gappy)
        kept = tuple(without_folders(it, source.matrix.places) for it in model.info.warnings)
        model = replace(model, info=replace(model.info, warnings=kept))
        if sums is None:
            return model, None
        job = Accumulation(source, self.options, self.sample_weights)
        summary = job.summary(problem, sums, features.absent, self.schema, kernel)
        return model, Moments(replace(summary, error=model.info.error_estimate))
