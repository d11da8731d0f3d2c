"""A fit to moments, which reads no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._blas import blas_threads, suited_to
from .._engine.engine import Preview
from .._engine.plan import OverBudget
from .._engine.price import of_merging
from .._engine.resources import Resources
from .._errors import InputError
from .._model import Info, Model, Moments, Summary, load, summary_of, whole_if_possible
from .._numerics.eigen import relative
from .._numerics.kernels import error_of
from .._numerics.problem import Problem
from .._numerics.solvers.covariance import solving_seconds
from .._numerics.solvers.decompose import decompose, footprint
from .._options import Options
from .._source.features import Features
from .._source.reading import Reading
from .._stores.files import File
from .._text import size_text
from .checks import mark_false_zeros, underflow_doubt, underflows
from .finish import finish, model_bytes, model_size
from .limits import Reservoir
from .preprocess import check_shape
from .steps import with_steps
from .weights import check_absent, feature_weights_of

_NARROW = 1024  # up to this many features, the covariance is cheap however few the samples are
# The d × d matrices for the sum, one batch's part of it, and a fast eigendecomposition.
_MATRICES = 6


def adds_up(options: Options) -> bool:
    """Return whether adding up the moments of separate batches gives the fit that is asked for.

    It does not if steps must learn or missing values must be filled, since both need all the data.
    """
    return (
        options.missing == "error"
        and not any(step.learns or step.needs_labels for step in with_steps(options).steps)
        and options.passes != 2
        and options.precision != "float32"
        and options.solver in ("auto", "covariance")
    )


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
    """A fit to the sum of some moments, each in memory or in a file."""

    parts: Sequence[Moments | File]
    options: Options
    feature_weights: Any
    resources: Resources
    passes: int = 0
    peeked: np.ndarray | None = None
    """A few of the samples, if they came from a stream."""
    features: Features | None = None
    """The features of a stream, through which stored feature weights can be found."""
    strict: bool = True
    drawn: Reservoir | None = None
    """The samples of a stream from which the limits of outliers are learnt."""

    @staticmethod
    def refuse_unusable(reading: Reading, options: Options, sample_weights: Any) -> None:
        reason = "moments are already read, and it belongs to `accumulate`"
        reading.refuse([name for name in vars(reading) if name != "strict"], reason)
        unusable = {
            "sample_weights": sample_weights is not None,
            "solver": options.solver not in ("auto", "covariance"),
            "passes": options.passes != "auto",
            "precision": options.precision == "float32",
        }
        for option in filter(unusable.get, unusable):
            raise InputError(f"`{option}=` does not apply to moments, which are already summed.")

    def preview(self) -> Preview:
        total = self._sum()
        problem, n = self._problem(total), whole_if_possible(total.sums.weight)
        read = len(self.parts) * total.sums.scatter.nbytes
        return Preview(
            {
                "data": f"moments of {n:,} samples × {problem.d:,} features",
                "solver": "covariance",
                "passes": "0",
                "memory": size_text(footprint(problem, self.resources.budget)),
                "output": model_size(problem),
            },
            of_merging(read, solving_seconds(problem, self.resources.budget), model_bytes(problem)),
        )

    def run(self) -> Model:
        model = self._solved()
        return self.drawn.with_limits(model) if self.drawn else model

    def _solved(self) -> Model:
        total = self._sum()
        problem = self._problem(total)
        reason = "an iterable is read once" if self.passes else "the data came as moments"
        info = Info("covariance", reason, total.kernel, self.passes, 0.0, ())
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

    def _sum(self) -> Summary:
        """Add up the parts in a fixed order, so that the bits do not depend on the order given."""
        total = None
        for part in sorted(self.parts, key=_order):
            moments = part if isinstance(part, Moments) else load(part.path)
            assert isinstance(moments, Moments)
            if total is None:
                self._check_budget(moments.n_features)
                # The first part's matrix is overwritten with the sum, so it is copied if the caller
                # owns it.
                total = summary_of(moments)
                total = total.copy() if moments is part and not self.passes else total
                continue
            try:
                total = total.absorb(summary_of(moments), self.strict)
            except InputError as error:
                raise InputError(
                    f"{part.name}: {error}" if isinstance(part, File) else error
                ) from None
            del moments
        assert total is not None
        total.check_whole()
        if self.options.missing not in ("error", total.missing):
            raise InputError(
                f'These moments were accumulated with `missing="{total.missing}"`, which a fit '
                "cannot change. Give `missing=` to `accumulate`."
            )
        asked, own = ([step.text for step in each.steps] for each in (self.options, total.schema))
        if asked and asked != own:
            raise InputError(
                f"These moments were accumulated with the steps {own}, which a fit cannot change. "
                "Give `steps=` to `accumulate`."
            )
        return total

    def _check_budget(self, d: int) -> None:
        needed = footprint(Problem(d, d, np.dtype(np.float64), self.options), 0)
        if any(isinstance(part, File) for part in self.parts[1:]):
            needed = max(needed, 2 * 8 * d * d)  # the sum, and the next part
        if needed > self.resources.budget:
            raise OverBudget(needed, self.resources.budget)

    def _problem(self, total: Summary) -> Problem:
        n, d = total.sums.count, len(total.absent)
        check_shape(total.shards[0].name, n, d, self.options.n_components)
        weights = feature_weights_of(total.schema, self.features, self.feature_weights, self.strict)
        check_absent(weights, total.absent)
        weights = None if weights is None else np.nan_to_num(weights)
        options = replace(self.options, missing=total.missing, steps=())
        return Problem(
            n, d, np.dtype(np.float64), options, feature_weights=weights, absent=total.absent
        )


def _order(part: Moments | File) -> tuple[str, int]:
    if isinstance(part, File):
        return part.path, 0
    first = summary_of(part).shards[0]
    return first.name, first.index
