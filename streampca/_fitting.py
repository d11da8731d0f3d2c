"""A fit from start to end: choose a solver, run it, and turn its answer into a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._accumulate import problem_of
from ._engine.engine import Engine
from ._engine.plan import OverBudget
from ._engine.resources import Resources
from ._engine.threads import blas_threads
from ._errors import InputError, size_text, warn
from ._load import load
from ._missing import check_some_present, locating, needs_census, settled, with_gaps
from ._model import Info, Model
from ._moments import Moments, whole_if_possible
from ._numerics import basis, covariance
from ._numerics.choose import SOLVERS, Choice, allowed, choose
from ._numerics.gaps import Census, Gaps
from ._numerics.problem import Options, Problem, Solution
from ._numerics.rank import count_components
from ._options import check_shape
from ._preview import Preview
from ._protocols import Demand, Matrix
from ._schema import Schema
from ._storage.files import File
from ._storage.reading import Reading
from ._weights import feature_weights_of

_DOUBTFUL = 1e-6  # the relative error from which a direct solver warns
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
        if needs_census(problem) and options.passes == 1:
            raise InputError(
                f'`missing="{options.missing}"` takes a read of its own, so it cannot keep to '
                "`passes=1`. Change either."
            )
        engine = Engine(matrix, resources, ("fit", problem))
        return Fitting(engine, problem, schema, _choice(problem, engine))

    def preview(self) -> Preview:
        problem, choice = self.problem, self.choice
        demands = _census_demands(problem, choice.solver) + choice.strategy.demands
        passes = (
            f"about {len(demands)}, until it converges"
            if choice.solver == "krylov"
            else len(demands)
        )
        return Preview.of(
            self.engine,
            demands,
            _model_size(problem),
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
            return _model(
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
        limit = options.tol if self.choice.solver == "krylov" else _DOUBTFUL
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


def _census_demands(problem: Problem, solver: str) -> tuple[Demand, ...]:
    if solver == "gram" or not needs_census(problem):
        return ()
    return (Census(problem.d, problem.intake).demand(problem.row_values),)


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
    raise InputError(f"{refusal} That is with the {solver} solver.{hint}")


def _model_size(problem: Problem) -> str:
    wanted, most = problem.options.n_components, min(problem.n, problem.d)
    k = wanted if isinstance(wanted, int) else most
    bound = "up to " if isinstance(wanted, float | str) else ""
    return f"a model of {bound}{k:,} component{'s' * (k > 1)}, {bound}{size_text(8 * (k + 3) * problem.d)}"


@dataclass(frozen=True)
class MomentsFitting:
    """A fit to the sum of some moments, each in memory or in a file."""

    parts: Sequence[Moments | File]
    options: Options
    feature_weights: Any
    resources: Resources
    passes: int = 0

    @staticmethod
    def refuse_unusable(reading: Reading, options: Options, sample_weights: Any) -> None:
        reason = "moments are already read, and it belongs to `accumulate`"
        reading.refuse(list(vars(reading)), reason)
        unusable = {
            "sample_weights": sample_weights is not None,
            "solver": options.solver not in ("auto", "covariance"),
            "passes": options.passes != "auto",
            "precision": options.precision == "float32",
        }
        for option in filter(unusable.get, unusable):
            raise InputError(f"`{option}=` does not apply to moments, which are already summed.")

    def preview(self) -> Preview:
        moments = self._sum()
        return Preview(
            {
                "data": f"moments of {moments.n_samples:,} × {moments.n_features:,} values",
                "solver": "covariance",
                "passes": "0",
                "memory": size_text(
                    covariance.footprint(self._problem(moments), self.resources.budget)
                ),
                "output": _model_size(self._problem(moments)),
            }
        )

    def run(self) -> Model:
        moments = self._sum()
        problem = self._problem(moments)
        with blas_threads(self.resources.threads):
            solution = covariance.decompose(
                problem, moments._spread, moments._kernel, self.resources.budget
            )
            info = Info(
                "covariance", "the data came as moments", moments._kernel, self.passes, 0.0, ()
            )
            options = replace(self.options, missing=moments._missing)
            return _model(solution, options, problem.feature_weights, moments._schema, info)

    def _sum(self) -> Moments:
        """In a fixed order, so that the bits do not depend on the order given."""
        total = None
        for part in sorted(self.parts, key=_order):
            moments = part if isinstance(part, Moments) else load(part.path)
            assert isinstance(moments, Moments)
            try:
                total = moments._copy() if total is None else total._absorb(moments)
            except InputError as error:
                raise InputError(
                    f"{part.name}: {error}" if isinstance(part, File) else error
                ) from None
        assert total is not None
        total._check_whole()
        if self.options.missing not in ("error", total._missing):
            raise InputError(
                f'These moments were accumulated with `missing="{total._missing}"`, which a fit '
                "cannot change. Give `missing=` to `accumulate`."
            )
        return total

    def _problem(self, moments: Moments) -> Problem:
        n, d = moments._spread.count, moments.n_features
        check_shape(str(moments._shards[0].name), n, d, self.options.n_components)
        weights = feature_weights_of(moments._schema, None, self.feature_weights)
        problem = Problem(n, d, np.dtype(np.float64), self.options, feature_weights=weights)
        if (needed := covariance.footprint(problem, 0)) > self.resources.budget:
            raise OverBudget(needed, self.resources.budget)
        return with_gaps(problem, Gaps(absent=moments._absent))


def _order(part: Moments | File) -> tuple[str, int]:
    return (
        (part.path, 0) if isinstance(part, File) else (part._shards[0].name, part._shards[0].index)
    )


def _model(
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
    # n centred samples span n − 1 directions, whatever rounding says.
    values[features.count - options.center :] = errors[features.count - options.center :] = 0
    components[:, features.absent] = 0
    basis.complete(components, int(np.count_nonzero(values)), present, options.seed)
    basis.fix_signs(components, np.clip(10 * errors, 1e-9, 1e-5))

    limit = options.tol if info.solver == "krylov" else _DOUBTFUL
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
