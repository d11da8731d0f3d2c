"""A fit to moments, which reads no data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._blas import blas_threads, suited_to
from .._engine.plan import OverBudget
from .._engine.preview import Preview
from .._engine.resources import Resources
from .._errors import InputError, size_text
from .._model.load import load
from .._model.model import Info, Model
from .._model.moments import Moments
from .._numerics.decompose import decompose, footprint
from .._numerics.gaps import Gaps
from .._numerics.problem import Options, Problem
from .._storage.files import File
from .._storage.reading import Reading
from .finish import finish, model_size
from .missing import with_gaps
from .options import check_shape
from .weights import feature_weights_of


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
        problem = self._problem(moments)
        return Preview(
            {
                "data": f"moments of {moments.n_samples:,} samples × {problem.d:,} features",
                "solver": "covariance",
                "passes": "0",
                "memory": size_text(footprint(problem, self.resources.budget)),
                "output": model_size(problem),
            }
        )

    def run(self) -> Model:
        moments = self._sum()
        problem, kernel = self._problem(moments), moments._kernel
        reason = "an iterable is read once" if self.passes else "the data came as moments"
        info = Info("covariance", reason, kernel, self.passes, 0.0, ())
        with blas_threads(self.resources.threads), suited_to(problem.d):
            solution = decompose(problem, moments._spread, kernel, self.resources.budget)
            return finish(solution, problem.options, problem.feature_weights, moments._schema, info)

    def _sum(self) -> Moments:
        """In a fixed order, so that the bits do not depend on the order given."""
        total = None
        for part in sorted(self.parts, key=_order):
            moments = part if isinstance(part, Moments) else load(part.path)
            assert isinstance(moments, Moments)
            if total is None:
                self._check_budget(moments)
                # The first part's matrix becomes the sum, so the caller's own is copied.
                total = moments._copy() if moments is part and not self.passes else moments
                continue
            try:
                total = total._absorb(moments)
            except InputError as error:
                raise InputError(
                    f"{part.name}: {error}" if isinstance(part, File) else error
                ) from None
            del moments
        assert total is not None
        total._check_whole()
        if self.options.missing not in ("error", total._missing):
            raise InputError(
                f'These moments were accumulated with `missing="{total._missing}"`, which a fit '
                "cannot change. Give `missing=` to `accumulate`."
            )
        return total

    def _check_budget(self, first: Moments) -> None:
        d = first.n_features
        needed = footprint(Problem(d, d, np.dtype(np.float64), self.options), 0)
        if any(isinstance(part, File) for part in self.parts[1:]):
            needed = max(needed, 16 * d * d)  # the sum, and the next part
        if needed > self.resources.budget:
            raise OverBudget(needed, self.resources.budget)

    def _problem(self, moments: Moments) -> Problem:
        n, d = moments._spread.count, moments.n_features
        check_shape(str(moments._shards[0].name), n, d, self.options.n_components)
        weights = feature_weights_of(moments._schema, None, self.feature_weights)
        options = replace(self.options, missing=moments._missing)
        problem = Problem(n, d, np.dtype(np.float64), options, feature_weights=weights)
        return with_gaps(problem, Gaps(absent=moments._absent))


def _order(part: Moments | File) -> tuple[str, int]:
    if isinstance(part, File):
        return part.path, 0
    return part._shards[0].name, part._shards[0].index
