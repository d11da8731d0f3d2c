"""Steps that keep some of the features."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._errors import InputError
from .._numerics.weights import SampleWeights
from .._protocols import FEATURES, Block, Matrix, Pass, Run
from .._source.features import Features
from .._source.pick import picked, resolve_columns
from .._source.views.columns import Selected
from .._step import Step
from .._workspace import Workspace
from .learning import FeatureSums, FindFeatureSums, Learner

_BINS = 20
_ALIKE = 1e-9  # dispersions or scores that are this close differ only by rounding


@dataclass(frozen=True, eq=False)
class Keep(Step):
    columns: str = ""
    indices: np.ndarray | None = None
    """The indices that `columns` selects among the features that reach this step."""

    picks_features: ClassVar[bool] = True
    keeps_units: ClassVar[bool] = True
    narrow: ClassVar[bool] = True

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        if not argument:
            raise ValueError("names, indices or ranges, as `columns=` does")
        return cls(argument)

    @property
    def kept(self) -> np.ndarray | None:
        return self.indices

    def sized(self, matrix: Matrix, features: Features | None) -> Self:
        if self.indices is not None or self.learns:
            return self
        try:
            if features is None:  # an earlier function has made new features, which have no names
                return replace(self, indices=resolve_columns(self.columns, matrix.shape[1], None))
            return replace(self, indices=picked(features, self.columns))
        except InputError as error:
            raise InputError(str(error).replace("`columns=", "`keep=")) from None

    def suits(self, d: int) -> bool:
        at = np.asarray(self.indices)
        return (
            at.dtype.kind == "i" and at.ndim == 1 and at.size > 0 and 0 <= at.min() <= at.max() < d
        )

    def view(self, matrix: Matrix) -> Matrix:
        assert self.indices is not None
        return _Kept(matrix, self.indices)

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        block = block[:, self.indices]
        return block if isinstance(block, np.ndarray) else block.sorted_indices()

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        """Return the block unchanged, since the dropped features cannot be recovered."""
        return block


class _Kept(Selected):
    def __init__(self, matrix: Matrix, indices: np.ndarray) -> None:
        super().__init__(matrix, indices)
        self.feature_numbers = (
            indices if matrix.feature_numbers is None else matrix.feature_numbers[indices]
        )

    def share_of_nonzeros(self, total: int) -> float:
        """Estimate the share from the count of features, without reading any values.

        The values cannot be read, since the earlier steps may not be fitted yet.
        """
        return len(self.indices) / self.matrix.shape[FEATURES]


class _Chosen(_Kept):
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

    narrow: ClassVar[bool] = False

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        if not (argument and argument.isdecimal() and int(argument)):
            raise ValueError("a count of features")
        return cls(count=int(argument))

    @property
    def learns(self) -> bool:
        return self.indices is None

    def statistics(self, run: Run, weights: SampleWeights) -> Pass[Any]:
        return FindFeatureSums(run.matrix.shape[FEATURES], weights, exponential=True)

    def view(self, matrix: Matrix) -> Matrix:
        assert self.indices is not None
        return _Chosen(matrix, self.indices)

    def planned(self, n: int, d: int) -> Self:
        return replace(self, indices=np.linspace(0, d - 1, min(self.count, d)).astype(np.intp))

    @np.errstate(all="ignore")
    def learnt(self, state: FeatureSums) -> Self:
        mean = np.where(state.mean == 0, 1e-12, state.mean)
        dispersion = np.log(np.where(state.variance > 0, state.variance / mean, np.nan))
        level = np.log1p(mean)
        if not (varying := np.isfinite(dispersion)).any() or not np.isfinite(level).all():
            raise self.refusal('needs the log1p of counts that vary. Put "log1p" before it.')
        bins = np.searchsorted(np.linspace(level.min(), level.max(), _BINS + 1)[1:-1], level)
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
