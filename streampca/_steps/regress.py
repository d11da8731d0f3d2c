"""Steps that take out what a sample's group or time explains of each feature."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._errors import InputError
from .._numerics.blocks import dense
from .._numerics.missing import refuse_infinity
from .._numerics.scale import reciprocal
from .._numerics.weights import SampleWeights
from .._protocols import FEATURES, Block, Demand, Matrix, Pass, Run
from .._source.times import CALENDAR_FIELDS, calendar_field, days_of
from .._workspace import Workspace
from .learning import Learner, ones, slice_demand


@dataclass(frozen=True)
class TermSums:
    """For each term a of a model, over the samples that have each feature."""

    origin: np.ndarray  # (d,) a value of the feature, so that a constant one sums to exactly 0
    terms: np.ndarray  # (terms, d) Σ w a
    products: np.ndarray  # (terms, d) Σ w a (x − origin)


@dataclass(frozen=True, eq=False)
class Regress(Learner):
    needs_sample: ClassVar[bool] = True
    keeps_units: ClassVar[bool] = True

    @property
    def keeps_zeros(self) -> bool:
        return False

    @property
    @abstractmethod
    def term_count(self) -> int: ...

    @abstractmethod
    def terms(self, samples: slice) -> tuple[np.ndarray, np.ndarray]:
        """Which terms are not 0 for these samples, and their values: (terms, samples)."""

    @abstractmethod
    def explained(self, samples: slice, features: slice) -> np.ndarray:
        """A new array of what is taken out."""

    def demand(self, matrix: Matrix) -> Demand:
        d = matrix.shape[FEATURES]
        state = 8 * d * (2 * self.term_count + 1)
        # A dense row, less its origin, with its marks as bytes and as numbers; and its terms.
        demand = slice_demand(matrix, 0, state, (3 * 8 + 1) * d + 16 * self.term_count)
        rows = max(16, 2**18 // max(d, self.term_count))
        return replace(demand, rows=rows, state=2 * state, after=2 * state)  # with a slice's sums

    def statistics(self, run: Run, weights: SampleWeights) -> Pass[Any]:
        first = dense(run.peek(0, 1))[0]
        return _FindTermSums(self, np.where(np.isfinite(first), first, 0), weights)

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        explained = self.explained(samples, features)
        return np.subtract(block, explained, out=explained)

    def undo(self, block: np.ndarray, samples: slice, taken: Any) -> np.ndarray:
        return np.add(block, self.explained(samples, slice(None)), out=block)


@dataclass(frozen=True)
class _FindTermSums:
    step: Regress
    origin: np.ndarray
    weights: SampleWeights

    def empty(self) -> TermSums:
        return TermSums(self.origin.copy(), *np.zeros((2, self.step.term_count, len(self.origin))))

    def add(self, state: TermSums, start: int, block: Block, workspace: Workspace) -> TermSums:
        refuse_infinity(start, block)
        samples, z = slice(start, start + block.shape[0]), dense(block) - self.origin
        used, terms = self.step.terms(samples)
        if (weights := self.weights.read(samples, workspace)) is not None:
            terms = terms * weights
        marks = np.isnan(z)
        z[marks] = 0
        state.terms[used] += terms @ ~marks if marks.any() else terms.sum(axis=1, keepdims=True)
        state.products[used] += terms @ z
        return state

    def merge(self, left: TermSums, right: TermSums) -> TermSums:
        np.add(left.terms, right.terms, out=left.terms)
        np.add(left.products, right.products, out=left.products)
        return left


@dataclass(frozen=True, eq=False)
class Anomaly(Regress):
    by: str
    groups: np.ndarray | None = None  # their names, as text, ascending
    means: np.ndarray | None = None  # (groups, d) NaN where a group had no value of a feature
    members: np.ndarray | None = field(default=None, compare=False)  # (n,) each sample's group

    @classmethod
    def parse(cls, argument: str | None) -> Self:
        if not argument:
            raise ValueError(f"{', '.join(CALENDAR_FIELDS)} or the name of a column of labels")
        return cls(argument)

    @property
    def learns(self) -> bool:
        return self.means is None

    def suits(self, d: int) -> bool:
        if self.groups is None or self.means is None or not self.groups.size:
            return False
        kinds = self.groups.dtype.kind, self.means.dtype.kind
        return kinds == ("U", "f") and self.means.shape == (*self.groups.shape, d)

    def bound(self, matrix: Matrix) -> Self:
        names, members = np.unique(self._labels(matrix), return_inverse=True)
        whole = names.dtype.kind == "f" and (names % 1 == 0).all()  # as a text table gives them
        names = (names.astype(np.int64) if whole else names).astype(str)
        groups = np.sort(names) if self.groups is None else self.groups
        places = np.minimum(np.searchsorted(groups, names), len(groups) - 1)
        if (unseen := (groups[places] != names)[members]).any():
            name, sample = matrix.locate(at := int(unseen.argmax()))
            raise self.refusal(
                f"never saw the group {str(names[members[at]])!r}, to which sample {sample} of "
                f"{name} belongs. Leave it out with `rows=`, or fit to data with that group."
            )
        return replace(self, groups=groups, members=places.astype(np.int32)[members])

    def _labels(self, matrix: Matrix) -> np.ndarray:
        times = matrix.times() if self.by in CALENDAR_FIELDS else None
        if times and (values := calendar_field(times, self.by)) is not None:
            return values
        try:
            return matrix.labels(self.by)
        except InputError as error:
            if self.by in CALENDAR_FIELDS:
                raise _no_times(self, matrix, "or name a column of labels") from None
            raise self.refusal(f"needs a label for each sample. {error}") from None

    @property
    def term_count(self) -> int:
        assert self.groups is not None
        return len(self.groups)

    def terms(self, samples: slice) -> tuple[np.ndarray, np.ndarray]:
        assert self.members is not None
        used = np.unique(self.members[samples])
        return used, (used[:, None] == self.members[samples]).astype(np.float64)

    def learnt(self, state: TermSums) -> Self:
        counted = np.where(state.terms > 0, state.terms, np.nan)
        counted[~state.terms.any(axis=1)] = 1  # its samples have no weight, but must stay finite
        return replace(self, means=state.origin + state.products / counted)

    def planned(self, n: int, d: int) -> Self:
        return replace(self, means=ones(self.term_count, d))

    def explained(self, samples: slice, features: slice) -> np.ndarray:
        assert self.means is not None and self.members is not None
        return self.means[self.members[samples], features]


@dataclass(frozen=True, eq=False)
class Detrend(Regress):
    dated: bool | None = None
    """Whether the line is against time, and not the sample's number."""
    middle: float = 0.0
    """The time at which `level` holds."""
    level: np.ndarray | None = None  # (d,)
    slope: np.ndarray | None = None  # (d,)
    times: np.ndarray | None = field(default=None, compare=False)  # (n,) from the middle

    @property
    def learns(self) -> bool:
        return self.slope is None or self.level is None

    def bound(self, matrix: Matrix) -> Self:
        coordinate = None if self.dated is False else matrix.times()
        if self.dated and not coordinate:
            raise _no_times(self, matrix, "as the fitted data had")
        times = days_of(coordinate) if coordinate else matrix.numbers().astype(float)
        if times is None:  # such as months, which have no fixed length
            assert coordinate
            times = coordinate.values.astype(float)
        if (undated := ~np.isfinite(times)).any():
            name, sample = matrix.locate(int(undated.argmax()))
            raise self.refusal(f"has no time for sample {sample} of {name}. Use `rows=`.")
        middle = float(times.mean()) if self.dated is None and times.size else self.middle
        return replace(self, dated=bool(coordinate), middle=middle, times=times - middle)

    @property
    def term_count(self) -> int:
        return 3

    def terms(self, samples: slice) -> tuple[np.ndarray, np.ndarray]:
        assert self.times is not None
        return np.arange(3), self.times[samples] ** np.arange(3)[:, None]

    def learnt(self, state: TermSums) -> Self:
        (weight, t, tt), (x, tx, _) = state.terms, state.products
        t_mean, x_mean = t * reciprocal(weight), x * reciprocal(weight)
        spread = tt - t * t_mean
        slope = (tx - t * x_mean) * reciprocal(np.where(spread > 1e-12 * tt, spread, 0))
        return replace(self, level=state.origin + (x_mean - slope * t_mean), slope=slope)

    def planned(self, n: int, d: int) -> Self:
        return replace(self, level=ones(d), slope=ones(d))

    def explained(self, samples: slice, features: slice) -> np.ndarray:
        assert self.times is not None and self.slope is not None and self.level is not None
        line = np.outer(self.times[samples], self.slope[features])
        return np.add(line, self.level[features], out=line)


def _no_times(step: Regress, matrix: Matrix, otherwise: str) -> InputError:
    return step.refusal(
        f"needs a time coordinate along the samples, and {matrix.name} has none. Give it one with "
        f'units such as "days since 2000-01-01", {otherwise}.'
    )
