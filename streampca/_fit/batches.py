"""The samples that an estimator has been given so far, and their model, fitted on demand."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from .._errors import Doubt, heed
from .._model import Model, Moments
from .._model.moments import added
from .._numerics.extremes import shows_fill_value
from .._source.selection_text import InBatch
from .accumulate import accumulate
from .fit import fit

# Each pass adds two d × d matrices, however few its rows. Small batches therefore wait until they
# have this many rows together.
_WORTH_A_PASS = 1024


@dataclass(frozen=True, eq=False)
class Batches:
    """The moments of the batches that were summed, and the small batches that still wait."""

    options: Mapping[str, Any] = field(default_factory=dict)  # for `fit`, when it makes the model
    resources: Mapping[str, Any] = field(default_factory=dict)
    summed: Moments | None = None
    waiting: tuple[np.ndarray, ...] = ()
    rows: int = 0  # in all the waiting batches
    fitted: Model | None = None  # the model of exactly these samples, if it is known already
    lacking: Mapping[str, str] = field(default_factory=dict)  # what `rows` has found in no batch

    def with_batch(self, data: Any, **options: Any) -> "Batches":
        """Return these batches and one more. `options` go to `accumulate`.

        Bad data is refused at once, even if the batch is small enough to wait.
        """
        plain = options.get("sample_weights") is None and options.get("rows") is None
        if plain and not options.get("steps") and self._can_wait(data):
            held = replace(
                self, waiting=(*self.waiting, data.copy()), rows=self.rows + len(data), fitted=None
            )
            return held if held.rows < _WORTH_A_PASS else held.with_sum(held.moments)
        lacking: dict[str, str] = {}
        if isinstance(rows := options.get("rows"), str | os.PathLike):
            options["rows"] = rows = InBatch(os.fspath(rows))
            lacking = rows.lacking  # `accumulate` fills this
        more = data if isinstance(data, Moments) else accumulate(data, **options)
        if self.summed is not None or self.waiting:
            more = added(self.moments, more, options.get("strict", True))
            lacking = {each: lacking[each] for each in self.lacking if each in lacking}
        return replace(self.with_sum(more), lacking=lacking)

    @property
    def n_samples(self) -> int | float:
        return self.rows + (0 if self.summed is None else self.summed.n_samples)

    @cached_property
    def moments(self) -> Moments:
        if not self.waiting:
            assert self.summed is not None
            return self.summed
        strict = self.options.get("strict", True)
        waited = accumulate(np.concatenate(self.waiting), strict=strict, **self.resources)
        return waited if self.summed is None else self.summed + waited

    @cached_property
    def model(self) -> Model:
        for wanted, there in islice(self.lacking.items(), 1):
            why = f"`rows=` has {wanted!r}, which no batch so far has. {there}"
            heed([Doubt(why.strip())], self.options.get("strict", True))
        return self.fitted or fit(self.moments, **self.options, **self.resources)

    def _can_wait(self, data: Any) -> bool:
        """Return whether the batch is small, and `accumulate` and `+` are sure to accept it."""
        if type(data) is not np.ndarray or len(data) >= _WORTH_A_PASS or data.ndim != 2:
            return False
        known = self.summed
        if known is not None and (len(known.feature_shape) != 1 or np.isnan(known.mean).any()):
            return False
        return bool(np.isfinite(data).all()) and not shows_fill_value(data)

    def with_sum(self, moments: Moments) -> "Batches":
        """Return batches with the same options, whose samples are all summed in `moments`."""
        return Batches(self.options, self.resources, moments)

    def state(self) -> dict[str, Any]:
        """Return what an estimator's pickle holds of the batches. Nothing is summed or fitted.

        - `summed`: the `Moments` of the batches that were summed, or None.
        - `waiting`: the small batches that are not summed yet, as arrays.
        - `model`: the `Model` of all these samples, or None if it has not been computed yet.
        - `lacking`: what `rows` has found in no batch so far. Older pickles do not have it.
        - `options`, `resources`: the arguments of `fit` that compute that model.
        """
        return {
            "options": dict(self.options),
            "resources": dict(self.resources),
            "summed": self.summed,
            "waiting": self.waiting,
            "lacking": dict(self.lacking),
            "model": vars(self).get("model", self.fitted),
        }

    @staticmethod
    def from_state(state: Mapping[str, Any]) -> "Batches":
        waiting = state["waiting"]
        rows = sum(map(len, waiting))
        batches = Batches(
            state["options"], state["resources"], state["summed"], waiting, rows, state["model"]
        )
        return replace(batches, lacking=state.get("lacking", {}))
