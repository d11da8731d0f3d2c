"""Steps that subtract the part of each feature that a sample's group or time explains."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from .._axes import is_text, tally
from .._errors import Doubt, heed
from .._numerics.blocks import dense
from .._numerics.missing import refuse_infinity
from .._numerics.weights import SampleWeights
from .._protocols import FEATURES, Block, Demand, Matrix, Pass, Run
from .._source.align import as_text
from .._source.file_labels import FILE, LabelsInTurn
from .._source.part import NoSuchLabel
from .._source.source import Source
from .._source.times import CALENDAR_FIELDS, Times
from .._step import Step
from .._workspace import Workspace
from .learning import Learner, ones, slice_demand


@dataclass(frozen=True)
class TermSums:
    """The sums for each term a of a regression, over the samples in which a feature is present."""

    origin: np.ndarray  # (d,) a value of the feature, so that a constant one sums to exactly 0
    terms: np.ndarray  # (terms, d) Σ w a
    products: np.ndarray  # (terms, d) Σ w a (x − origin)


@dataclass(frozen=True, eq=False)
class Regress(Learner):
    """A step that regresses each feature on some terms, and keeps the residual."""

    needs_labels: ClassVar[bool] = True
    keeps_units: ClassVar[bool] = True

    bounded: bool | None = field(default=None, kw_only=True)
    """Whether the step dates a sample at the middle of its time bounds, or at its stored time.

    This is True if bounds made a difference to the fit, and False if the fit could not see them.
    Otherwise it is None, and the step uses any bounds that later data has.
    """

    @property
    def keeps_times(self) -> bool:
        return self.needs_times and self.bounded is not False

    def of_format_2(self) -> Self:
        return replace(self, bounded=False)

    def _times_of(self, source: Source) -> Times | None:
        """Return the samples' times as the fit read them, after checking that none is missing."""
        if (times := source.samples.times()) is None:
            return None
        if times.missing.any():
            name, sample = source.matrix.locate(int(times.missing.argmax()))
            raise self.refusal(f"has no time for sample {sample} of {name}. Use `rows=`.")
        if self.bounded and times.lacks_bounds:
            raise self.refusal(
                f"was fitted to the middles of time bounds, and {source.name} lacks its bounds. "
                "Give the file itself, or fit to data without bounds."
            )
        return times.without_bounds() if self.bounded is False else times

    @property
    def keeps_zeros(self) -> bool:
        return False

    @property
    @abstractmethod
    def term_count(self) -> int: ...

    @abstractmethod
    def terms(self, samples: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the terms that these samples use, and their values.

        The values have the shape (terms, samples). All other terms are 0 for these samples.
        """

    @abstractmethod
    def explained(self, samples: slice, features: slice) -> np.ndarray:
        """Return a new array of the values that the step subtracts from this block."""

    def demand(self, matrix: Matrix) -> Demand:
        d = matrix.shape[FEATURES]
        state = 8 * d * (2 * self.term_count + 1)
        # Each row needs its dense values, the same minus the origin, a mask of missing values as
        # bytes and as numbers, and its terms.
        demand = slice_demand(matrix, 0, state, (3 * 8 + 1) * d + 16 * self.term_count)
        rows = max(16, 2**18 // max(d, self.term_count))
        # The state is doubled to hold the sums of one slice as well.
        return replace(demand, rows=rows, state=2 * state, after=2 * state)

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
    """The step "anomaly", which subtracts the mean of each sample's group."""

    by: str
    dated: bool | None = None
    """Whether the fit took the groups from the samples' times rather than from a column."""
    groups: np.ndarray | None = None  # the names of the groups, as text in ascending order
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
        sound = is_text(self.groups) and self.means.dtype.kind == "f"
        return sound and self.means.shape == (*self.groups.shape, d)

    @property
    def needs_times(self) -> bool:
        return self.by in CALENDAR_FIELDS and self.dated is not False

    def of_format_2(self) -> Self:
        """Tell from the names of the groups whether they came from times. Seasons never did."""
        numbered = self.groups is not None and all(map(str.isdigit, self.groups.tolist()))
        dated = self.by in CALENDAR_FIELDS and self.by != "season" and numbered
        return replace(super().of_format_2(), dated=dated)

    @property
    def label(self) -> str:
        return self.by

    def finds_labels(self, source: Source) -> bool:
        with suppress(NoSuchLabel):
            return self._groups_of(source) is not None
        return False

    def bound(self, source: Source) -> Self:
        if self.dated is None:
            return self._dating(source).bound(source)
        distinct, members, _ = tally(self._groups_of(source))
        names = as_text(distinct)
        groups = tally(names)[0] if self.groups is None else self.groups
        numbers = {name: at for at, name in enumerate(as_text(groups).tolist())}
        places = np.array([numbers.get(name, -1) for name in names.tolist()], np.int32)[members]
        if (unseen := places < 0).any():
            name, sample = source.matrix.locate(at := int(unseen.argmax()))
            raise self.refusal(
                f"never saw the group {str(names[members[at]])!r}, to which sample {sample} of "
                f"{name} belongs. Leave it out with `rows=`, or fit to data with that group."
            )
        if self.groups is None:
            heed(self._lone_doubts(places, source), source.strict)
        return replace(self, groups=groups, members=places)

    def _lone_doubts(self, members: np.ndarray, source: Source) -> tuple[Doubt, ...]:
        """Return a `Doubt` if most samples are their group's only one, and so become 0.

        A few such samples are ordinary, as 29 February is among the days of three years.
        """
        if 2 * (lone := np.count_nonzero(np.bincount(members) == 1)) <= len(members):
            return ()
        why = (
            f"leaves nothing of {lone:,} of the {len(members):,} samples of {source.name}, since "
            "each is alone in its group. Give `steps=` a label that more samples share, or a "
            "model that learnt the means from more data."
        )
        return (Doubt(self.refusal(why)),)

    def _dating(self, source: Source) -> Self:
        """Choose whether the groups come from the samples' times or from a column.

        The times are preferred. Only a column "season" wins over them, since seasons are defined in
        many ways.
        """
        if self.by == "season":
            with suppress(NoSuchLabel):
                source.samples.column(self.by)
                return replace(self, dated=False)
        if not self.needs_times or (times := self._times_of(source)) is None:
            self._groups_of(source)  # a refusal here still names both ways to give the groups
            return replace(self, dated=False)
        return replace(self, dated=True, bounded=uses_bounds(times, lambda it: it.field(self.by)))

    def _groups_of(self, source: Source) -> np.ndarray:
        """Return each sample's group. A column may stand in for times, unless it is of seasons."""
        samples, from_times = with_known_files(source, [self]).samples, self.needs_times
        if from_times and (times := self._times_of(source)) is not None:
            return times.field(self.by)
        if self.dated and self.by == "season":
            raise NoSuchLabel(str(self.refusal(no_times(source, "as the fitted data had"))))
        try:
            return samples.column(self.by)
        except NoSuchLabel as error:
            why = no_times(source, "or name a column of labels")
            why = why if from_times else f"needs a label for each sample. {error}"
            raise NoSuchLabel(str(self.refusal(why))) from None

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
        # The samples of a group with no weight must still get finite values.
        counted[~state.terms.any(axis=1)] = 1
        return replace(self, means=state.origin + state.products / counted)

    def planned(self, n: int, d: int) -> Self:
        return replace(self, means=ones(self.term_count, d))

    def explained(self, samples: slice, features: slice) -> np.ndarray:
        assert self.means is not None and self.members is not None
        return self.means[self.members[samples], features]


def known_files(steps: Iterable[Step]) -> tuple[str, ...]:
    """Return the labels of the files whose means some fitted steps subtract."""
    groups = (step.groups for step in steps if isinstance(step, Anomaly) and step.by == FILE)
    return tuple(label for each in groups if each is not None for label in each.tolist())


def with_known_files(source: Source, steps: Iterable[Step]) -> Source:
    """Give each file the label `file` that it had in the fit, whichever files come with it now."""
    if not (known := known_files(steps)):
        return source
    labels, samples = LabelsInTurn(known), source.samples
    parts = tuple(replace(part, file_label=labels.of(part.place)) for part in samples.parts)
    return replace(source, samples=replace(samples, parts=parts))


def uses_bounds(times: Times, used: Callable[[Times], np.ndarray]) -> bool | None:
    """Return `Regress.bounded` for a fit that takes `used(times)` from the times."""
    if times.lacks_bounds:
        return False
    return None if np.array_equal(used(times), used(times.without_bounds())) else True


def no_times(source: Source, otherwise: str) -> str:
    return (
        f"needs a time coordinate along the samples, and {source.name} has none. Give it one with "
        f'units such as "days since 2000-01-01", {otherwise}.'
    )
