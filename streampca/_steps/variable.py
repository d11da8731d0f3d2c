"""The step "variable", which keeps the most variable features of logged counts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._errors import Doubt, heed
from .._numerics.blocks import values_of
from .._numerics.missing import refuse_infinity, refuse_marked
from .._numerics.weights import SampleWeights
from .._protocols import FEATURES, Block, Matrix, Pass, Run
from .._source.source import Source
from .._step import Step
from .._workspace import Workspace
from .keep import Keep, Kept
from .learning import FeatureSums, FindFeatureSums, Learner
from .values import Log1p

LOG_BASE = "log_base"
"""The attribute in which a source declares the base to which its values were logged."""

_BINS = 20
_ALIKE = 1e-9  # dispersions or scores that are this close differ only by rounding
_LARGEST_COUNT = 1e30  # a value that is the logarithm of more than this was never logged
_CENTRED = 0.05  # values whose sum is less than this share of their sizes' sum have been centred
_NEEDS_LOGS = "needs the log1p of counts"


class _Chosen(Kept):
    """The features that `Variable` chose, which are not yet known when memory is planned.

    They are copied even if they are adjacent, so that reading takes the memory that was planned.
    """

    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix, indices)
        self._adjacent = False


@dataclass(frozen=True, eq=False)
class Variable(Keep, Learner):
    """Keeps the most variable features of log1p data, as scanpy does (Satija and others, 2015).

    Each feature's dispersion is compared with that of features whose mean is about the same.
    """

    count: int = 0
    base: float = field(default=math.e, compare=False)
    """The base of the logarithms that reach the step."""
    is_logged: bool = field(default=False, compare=False)
    """Whether the values come straight from the step "log1p", so that they need no check."""
    strict: bool = field(default=True, compare=False)
    is_stand_in: bool = field(default=False, compare=False)
    """Whether `indices` are made up for a plan. The real ones may be more or fewer."""

    narrow: ClassVar[bool] = False

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        if not (argument and argument.isdecimal() and int(argument)):
            raise ValueError("a count of features")
        return cls(count=int(argument))

    @property
    def learns(self) -> bool:
        return self.indices is None

    def bound(self, source: Source) -> Self:
        base = source.attrs.get(LOG_BASE)
        is_base = isinstance(base, int | float) and base > 1
        return replace(self, base=base if base and is_base else math.e, strict=source.strict)

    def after(self, earlier: Sequence[Step]) -> Self:
        """Forget the base that the data declares if an earlier step has changed the values."""
        changes = [step for step in earlier if not step.picks_features]
        if not changes:
            return self
        return replace(self, base=math.e, is_logged=isinstance(changes[-1], Log1p))

    def statistics(self, run: Run, weights: SampleWeights) -> Pass[Any]:
        sums = FindFeatureSums(run.matrix.shape[FEATURES], weights, self.base)
        return sums if self.is_logged else _FindCheckedSums(sums, self)

    def view(self, matrix: Matrix) -> Matrix:
        assert self.indices is not None
        return _Chosen(matrix, self.indices)

    def planned(self, n: int, d: int) -> Self:
        indices = np.linspace(0, d - 1, min(self.count, d)).astype(np.intp)
        return replace(self, indices=indices, is_stand_in=True)

    @np.errstate(all="ignore")
    def learnt(self, state: FeatureSums) -> Self:
        mean = np.where(state.mean == 0, 1e-12, state.mean)
        dispersion = np.log(np.where(state.variance > 0, state.variance / mean, np.nan))
        level = np.log1p(mean)
        if not (varying := np.isfinite(dispersion)).any() or not np.isfinite(level).all():
            raise self.refusal(f'{_NEEDS_LOGS} that vary. Put "log1p" before it.')
        if isinstance(state, _CheckedSums) and (why := state.doubt()):
            heed([Doubt(self.refusal(f"{_NEEDS_LOGS}, but {why}"))], self.strict)
        present = level[state.weight > 0]  # a feature that is missing everywhere has no level
        bins = np.searchsorted(np.linspace(present.min(), present.max(), _BINS + 1)[1:-1], level)
        score = np.full(len(mean), -np.inf)
        for each in np.unique(bins[varying]):
            members = varying & (bins == each)
            values = dispersion[members]
            if len(values) == 1:
                score[members] = 1
            elif np.ptp(values) <= _ALIKE:
                score[members] = 0
            else:
                score[members] = (values - values.mean()) / values.std(ddof=1)
        least = np.sort(score[varying])[-min(self.count, varying.sum())]
        # All the features that tie for the last place are kept, so that rounding does not decide.
        return replace(self, indices=np.flatnonzero(score >= least - _ALIKE))


@dataclass(frozen=True)
class _CheckedSums(FeatureSums):
    """The sums of each feature, and what shows whether the values are logarithms of counts."""

    total: float = 0.0  # Σ x over all the values
    size: float = 0.0  # Σ |x|
    largest: float = 0.0
    whole: bool = True

    def doubt(self) -> str | None:
        """Return why the values seem not to be such logarithms, and the remedy; or else None."""
        if self.whole and self.largest > 2:  # 0, 1 and 2 are the log2 of 1 + 0, 1 + 1 and 1 + 3
            return 'it gets only whole numbers. Put "log1p" before it.'
        if abs(self.total) < _CENTRED * self.size:
            return (
                "it gets values that are centred. Put it before any scaling, or name the "
                "logarithms with `dataset=`."
            )
        return None


@dataclass(frozen=True)
class _FindCheckedSums:
    sums: FindFeatureSums
    step: Variable

    def empty(self) -> _CheckedSums:
        return _CheckedSums(**vars(self.sums.empty()))

    def add(
        self, state: _CheckedSums, start: int, block: Block, workspace: Workspace
    ) -> _CheckedSums:
        values, limit = values_of(block), math.log(_LARGEST_COUNT, self.step.base)
        if (largest := np.fmax.reduce(values, axis=None, initial=0)) > limit:
            refuse_infinity(start, block)
            why = self.step.refusal(f'{_NEEDS_LOGS}. Put "log1p" before it.')
            refuse_marked(start, block, values > limit, str(why))
        # `fmin` and `fmax` turn NaN into 0.
        negative, positive = float(np.fmin(values, 0).sum()), float(np.fmax(values, 0).sum())
        own = _CheckedSums(
            **vars(self.sums.add(self.sums.empty(), start, block, workspace)),
            total=positive + negative,
            size=positive - negative,
            largest=float(largest),
            whole=state.whole and not (np.floor(values) < values).any(),
        )
        return self.merge(state, own)

    def merge(self, left: _CheckedSums, right: _CheckedSums) -> _CheckedSums:
        return _CheckedSums(
            **vars(self.sums.merge(left, right)),
            total=left.total + right.total,
            size=left.size + right.size,
            largest=max(left.largest, right.largest),
            whole=left.whole and right.whole,
        )
