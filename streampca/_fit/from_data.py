"""A fit to data: choose a solver that fits the budget, and run it."""

from dataclasses import dataclass, replace
from typing import Any

from .._engine.engine import Engine
from .._engine.plan import OverBudget
from .._engine.preview import Preview
from .._engine.resources import Resources
from .._errors import InputError, warn
from .._model.locating import locating
from .._model.model import Info, Model
from .._model.schema import Schema
from .._numerics import covariance
from .._numerics.choose import SOLVERS, Choice, allowed, choose
from .._numerics.gaps import Gaps
from .._numerics.problem import Options, Problem, Solution
from .._numerics.rank import check_minka
from .._protocols import SAMPLES, Matrix
from .accumulate import problem_of
from .finish import error_limit, finish, model_size
from .missing import census_demands, check_some_present, needs_census, settled, with_gaps
from .options import check_shape
from .weights import feature_weights_of

_QUICK = 10.0  # core-seconds that are worth spending to mend a doubtful result


@dataclass(frozen=True)
class Fitting:
    """A fit to data, planned and not yet begun."""

    engine: Engine
    problem: Problem
    schema: Schema
    choice: Choice

    @staticmethod
    def of(
        matrix: Matrix,
        options: Options,
        sample_weights: Any,
        feature_weights: Any,
        resources: Resources,
    ) -> "Fitting":
        check_shape(matrix.name, *matrix.shape, options.n_components)
        schema = Schema.of(matrix)
        problem = replace(
            problem_of(matrix, options, sample_weights),
            feature_weights=feature_weights_of(schema, matrix, feature_weights),
        )
        if options.n_components == "mle" and sample_weights is None and matrix.dtype.kind != "f":
            check_minka(*matrix.shape)  # else the counts are known only once the data is read
        if needs_census(problem) and options.passes == 1:
            raise InputError(
                f'`missing="{options.missing}"` takes a read of its own, so it cannot keep to '
                "`passes=1`. Change either."
            )
        engine = Engine(matrix, resources, ("fit", problem))
        return Fitting(engine, problem, schema, _choice(problem, engine))

    def preview(self) -> Preview:
        problem, choice = self.problem, self.choice
        demands = choice.strategy.demands
        if choice.solver != "gram":
            demands = census_demands(problem) + demands
        passes = (
            f"about {len(demands)}, until it converges"
            if choice.solver == "krylov"
            else len(demands)
        )
        return Preview.of(
            self.engine,
            demands,
            model_size(problem),
            solver=f"{choice.solver} ({choice.reason})",
            kernel=choice.strategy.kernel,
            passes=str(passes),
        )

    def run(self) -> Model:
        engine, choice = self.engine, self.choice
        for doubt in engine.matrix.doubts:
            warn(doubt)
        with engine.running(), locating(engine.matrix):
            solution = self._solve(choice)
            if better := self._second_choice(solution):
                del solution
                choice, solution = better, self._solve(better)
            info = Info(
                choice.solver,
                choice.reason,
                solution.kernel,
                engine.passes,
                0.0,
                engine.matrix.doubts,
            )
            return finish(
                solution, self.problem.options, self.problem.feature_weights, self.schema, info
            )

    def _solve(self, choice: Choice) -> Solution:
        engine = self.engine
        if choice.solver != "gram":
            return settled(self.problem, engine, lambda problem: choice.solve(problem, engine))
        solution = choice.solve(self.problem, engine)  # its blocks show their own gaps
        check_some_present(engine.matrix.name, solution.features.absent)
        return solution

    def _second_choice(self, solution: Solution) -> Choice | None:
        """The covariance solver, which alone copes with features of very different scales."""
        options = self.problem.options
        limit = error_limit(self.choice.solver, options)
        if (
            options.solver != "auto"
            or self.choice.solver == "covariance"
            or options.passes != "auto"
        ):
            return None
        if solution.pairs.errors.max() <= limit or options.precision == "float32":
            return None
        strategy = covariance.strategy(self.problem, self.engine.memory)
        affordable = strategy.seconds <= _QUICK + 2 * self.choice.strategy.seconds
        if not affordable or not all(map(self.engine.fits, strategy.demands)):
            return None
        return Choice(
            "covariance", strategy, f"the {self.choice.solver} solver was not accurate enough"
        )


def _choice(problem: Problem, engine: Engine) -> Choice:
    if needs_census(problem):  # planned with the room that mending takes
        problem = with_gaps(problem, Gaps(problem.options.missing))
    if choice := choose(problem, engine, engine.reading_seconds):
        return choice
    # Solvers take more when they are offered more, so the least is found by offering little.
    refusals: dict[str, list[OverBudget]] = {solver: [] for solver in allowed(problem)}
    for solver, found in refusals.items():
        for demand in set(SOLVERS[solver].strategy(problem, 0).demands):
            try:
                engine.plan(demand)
            except OverBudget as error:
                found.append(error)
    worst = {solver: max(found, key=lambda r: r.needed) for solver, found in refusals.items()}
    solver, refusal = min(worst.items(), key=lambda item: item[1].needed)
    hint = " Or leave out `solver=`." if problem.options.solver != "auto" else ""
    if problem.options.n_components is None and problem.planned > 100:
        hint = f" Or keep fewer than all {problem.planned:,} components, with `n_components=`."
    if engine.matrix.footprint(SAMPLES, 1) > engine.budget / 2 and engine.matrix.compressed:
        hint = " Or store the data in smaller chunks: each is decoded whole."
    elif engine.matrix.resident > engine.budget / 2:
        hint = " Or save the data as HDF5: a file of this kind can only be loaded whole."
    raise InputError(f"{refusal} That is with the {solver} solver.{hint}")
