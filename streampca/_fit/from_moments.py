"""A fit to moments, which reads only the data that is not yet in them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._blas import blas_threads, suited_to
from .._engine.engine import Preview
from .._engine.price import of_merging
from .._engine.resources import Resources
from .._errors import InputError, heed
from .._model import Info, Model, Summary
from .._numerics.eigen import relative
from .._numerics.kernels import error_of
from .._numerics.problem import Problem
from .._numerics.solvers.covariance import solving_seconds
from .._numerics.solvers.decompose import decompose, footprint
from .._options import Options
from .._text import size_text
from .accumulation import adds_up
from .checks import mark_false_zeros, underflow_doubt, underflows
from .finish import finish, model_bytes, model_size
from .joined_doubts import units_doubt
from .limits import Reservoir
from .preprocess import check_shape
from .summing import Inputs, Summing
from .weights import check_absent, feature_weights_of

_NARROW = 1024  # up to this many features, the covariance is cheap however few the samples are
# The d × d matrices for the sum, one batch's part of it, and a fast eigendecomposition.
_MATRICES = 6


def moments_suffice(options: Options, d: int, budget: int, rows: int = 0) -> bool:
    """Return whether moments can replace data that cannot be read again.

    `rows` counts the samples that a stream has given so far. Data with many features and few
    samples may suit another solver better, but under `passes=1` a stream can use no other solver.
    """
    asked_for = options.solver == "covariance" or (options.passes == 1 and rows > 0)
    cheap = d <= max(_NARROW, 2 * rows) and _MATRICES * 8 * d**2 <= budget
    return adds_up(options) and (asked_for or cheap)


@dataclass(frozen=True)
class MomentsFitting:
    """A fit to the sum of some moments and of any new data."""

    summing: Summing
    options: Options
    feature_weights: Any
    resources: Resources
    strict: bool = True
    peeked: np.ndarray | None = None
    """A few of the samples, if they all came from a stream."""
    drawn: Reservoir | None = None
    """The samples of a stream from which the limits of outliers are learnt."""

    @staticmethod
    def of(inputs: Inputs, feature_weights: Any, resources: Resources) -> "MomentsFitting":
        options = inputs.options
        unusable = {
            "solver": options.solver not in ("auto", "covariance"),
            "passes": options.passes != "auto",
            "precision": options.precision == "float32",
        }
        for option in filter(unusable.get, unusable):
            raise InputError(f"`{option}=` does not apply to moments, which are already summed.")
        summing = Summing.of(
            inputs, resources, lambda d: footprint(Problem(d, d, np.dtype(np.float64), options), 0)
        )
        return MomentsFitting(summing, options, feature_weights, resources, inputs.reading.strict)

    def preview(self) -> Preview:
        problem, budget = self._planned(), self.resources.budget
        summing = self.summing.preview(self.resources)
        rows = {name: text for name, text in summing.rows.items() if name != "output"}
        rows |= {"solver": "covariance"}
        memory = footprint(problem, budget)
        rows.setdefault("memory", size_text(memory))
        return Preview(
            rows | {"output": model_size(problem)},
            replace(summing.price, written=0)
            + of_merging(0, solving_seconds(problem, budget), model_bytes(problem)),
            {"memory": memory, "budget": budget} | summing.figures,
        )

    def run(self) -> Model:
        model = self._solved()
        return self.drawn.with_limits(model) if self.drawn else model

    def _solved(self) -> Model:
        summing = self.summing
        if summing.new:
            self._planned()
        passes = summing.new.passes if summing.new else int(summing.features is not None)
        total = summing.run(self.resources)
        problem = self._problem(total, total.sums.count)
        reason = "the data came as moments" if summing.loaded else "an iterable is read once"
        info = Info("covariance", reason, total.kernel, passes, 0.0, ())
        warnings = total.warnings
        with blas_threads(self.resources.threads), suited_to(problem.d):
            budget = self.resources.budget - (self.drawn.samples.nbytes if self.drawn else 0)
            solution = decompose(problem, total.sums, total.kernel, budget)
            # The data is gone, so the kernel's error cannot be measured.
            if error := error_of(total.kernel):
                pairs = solution.pairs
                usual = relative(error * pairs.values[0], pairs.values)
                errors = pairs.errors + np.maximum(total.error, usual)
                remedy = 'Fit again with `precision="float64"`.'
                solution = replace(solution, pairs=replace(pairs, errors=errors), remedy=remedy)
            if (peeked := self.peeked) is not None:
                solution = mark_false_zeros(solution, self.options, peeked.dtype, [peeked])
            if underflows(solution, self.options, "covariance"):
                warnings += (underflow_doubt(total.kernel),)
            return finish(solution, problem.options, total.schema, info, warnings, self.strict)

    def _planned(self) -> Problem:
        """Return the problem as it is known before any new data is read, and check the options."""
        total, new = self.summing.summed, self.summing.new
        assert total
        return self._problem(total, total.sums.count + (new.source.n_samples if new else 0))

    def _problem(self, total: Summary, n: int) -> Problem:
        total.check_whole()
        d, features = len(total.absent), self.summing.features
        check_shape(total.shards[0].name, n, d, self.options.n_components)
        heed(units_doubt(total.schema, self.options.standardize), self.strict)
        weights = feature_weights_of(total.schema, features, self.feature_weights, self.strict)
        check_absent(weights, total.absent)
        weights = None if weights is None else np.nan_to_num(weights)
        options = replace(self.options, missing=total.missing, steps=())
        return Problem(
            n, d, np.dtype(np.float64), options, feature_weights=weights, absent=total.absent
        )
