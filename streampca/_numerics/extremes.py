"""Finds a fill value that the data does not declare, from each feature's least and greatest values.

A fill value is one number that is repeated exactly, with a wide gap between it and all the other
values of its features. Heavy tails and outliers do not repeat. Saturated pixels do, so the number
must also fill whole samples, or be one that is customary for missing values, such as −9999.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._protocols import Block, Demand
from .._workspace import Workspace
from .blocks import by_feature, values_of, with_values
from .weights import SampleWeights

# The numbers 999, 999.9, 9999, 9.99e8 and so on.
_NINES = [(1 - 0.1**digits) * 10**power for digits in range(3, 10) for power in range(3, 11)]
_NEGATIVE = [*_NINES, 99, 99.9, 99.99, 99.999, 999.25, 2**15 - 1, 2**15, 2**31, 2**63]
_CUSTOMARY = np.unique(np.r_[_NINES, 2**31, 2**32, np.negative(_NEGATIVE)].astype(np.float32))
_HUGE = 1e19  # from this size on, any number counts as customary
_SATURATED = 2**15 - 1, 2**16 - 1  # fill values only if whole samples have them
_BLANK = 255  # a whole sample of one number up to this size may be a blank image
_WHOLE = 3  # the fewest features for which a sample of one number is no coincidence

_SIGNS = np.array([[-1.0], [1.0]])
_GROUP = 64  # the short rows that are joined into one for a reduction
_SLICE = 2**18  # values; a slice of that size stays in cache


@dataclass(frozen=True)
class FillValue:
    number: float
    first: int  # the first sample that was seen to have it


@dataclass(frozen=True)
class Extremes:
    """The extremes of each feature. Every array is (2, d), for the least and the greatest value.

    The least values are negated, so that both rows merge by their maximum. Only an extreme that may
    be a fill value is counted, and is left out of `others`.
    """

    values: np.ndarray  # −inf for a feature with no values
    others: np.ndarray  # the extremes of the remaining values
    counts: np.ndarray
    first: np.ndarray  # the first sample that has the extreme
    whole: np.ndarray  # whether some sample has no value but the extreme

    @staticmethod
    def of(block: Block, samples: np.ndarray, used: np.ndarray | bool = True) -> "Extremes":
        """Return the extremes of the features that are `used`. `samples` numbers the rows."""
        ends = np.stack([_reduced(np.fmin, block), _reduced(np.fmax, block)])
        ends = np.where(used, ends, np.nan)
        whole = suspect = np.zeros(ends.shape, bool)
        if not _is_moderate(ends):
            whole = np.stack([side == _whole_sample(block, side) for side in ends])
            suspect = whole | _is_customary(ends) | _is_saturated(ends)
        others, counts, first = ends.copy(), np.zeros(ends.shape), np.full(ends.shape, np.inf)
        for side in np.flatnonzero(suspect.any(axis=1)):
            values = values_of(block)
            marks = values == by_feature(block, np.where(suspect[side], ends[side], np.nan))
            rest = with_values(block, np.where(marks, np.nan, values))
            others[side] = np.where(used, _reduced(np.fmax if side else np.fmin, rest), np.nan)
            rows, features = with_values(block, marks).nonzero()
            counts[side] = np.bincount(features, minlength=block.shape[1])
            np.minimum.at(first[side], features, samples[rows].astype(np.float64))
        ends, others = (np.fmax(each * _SIGNS, -np.inf) for each in (ends, others))
        return Extremes(ends, others, counts, first, whole)

    def __add__(self, other: "Extremes") -> "Extremes":
        values = np.maximum(self.values, other.values)
        ours, theirs = self.values == values, other.values == values
        return Extremes(
            values,
            np.maximum(
                np.where(ours, self.others, self.values),
                np.where(theirs, other.others, other.values),
            ),
            ours * self.counts + theirs * other.counts,
            np.minimum(np.where(ours, self.first, np.inf), np.where(theirs, other.first, np.inf)),
            (ours & self.whole) | (theirs & other.whole),
        )

    def after(self, samples: int) -> "Extremes":
        """Return the same extremes for data that follows this many other samples."""
        return replace(self, first=self.first + samples)

    @np.errstate(all="ignore")
    def fill_value(self) -> FillValue | None:
        if not self.counts.any():
            return None
        numbers, spread = self.values * _SIGNS, self.others.sum(axis=0)
        # Each gap is measured in ranges of the feature's other values.
        gaps = np.where(spread >= 0, (self.values - self.others) / abs(spread), 0)
        seen = numbers[np.isfinite(numbers)]
        if len(seen) >= 2 * _WHOLE and seen.min() == seen.max():  # as in a shard of only gaps
            is_fill = _is_customary(seen[0]) or _is_saturated(seen[0])
            return FillValue(float(seen[0]), int(self.first.min())) if is_fill else None
        far, where = np.unique(numbers[gaps > 2], return_inverse=True)
        for number in far[np.argsort(-np.bincount(where, self.counts[gaps > 2]))[:4]]:
            marks = (gaps > 2) & (numbers == number)
            most = max(_WHOLE, np.count_nonzero(spread >= 0) / 2)
            is_whole = self.whole[marks].any() and marks.sum() >= most
            # A feature that is 0 or 999 is no sign, but one that is 0 or −999 is.
            scattered = marks & ((spread > 0) | (number < 0))
            if is_whole or self._is_scattered(number, scattered, gaps, seen):
                return FillValue(float(number), int(self.first[marks].min()))
        return None

    def _is_scattered(
        self, number: float, marks: np.ndarray, gaps: np.ndarray, seen: np.ndarray
    ) -> bool:
        """Return whether a number is a fill value in the marked features, without whole samples."""
        if not _is_customary(np.array(number)):
            return False
        if abs(number) >= _HUGE:
            marks = marks & (gaps > 1e6)
        elif number > 0:  # 999 may be a price or a count
            marks = marks & (gaps > (5 if marks.sum() >= _WHOLE else 20))
        elif number == -(2**15):  # data that uses most of int16's range may reach its end
            marks = marks & (self.others.max(axis=0) < 2**14)
        counts = self.counts[marks]
        # Among very many features, some outliers are customary numbers by chance. They are not the
        # farthest of all, and one feature does not repeat them.
        enough = 1 if number <= -999 or number >= _HUGE else 2
        is_farthest = number in (seen.min(), seen.max())
        return bool(counts.max(initial=0) >= 3 or (is_farthest and counts.sum() >= enough))


def _is_moderate(values: np.ndarray) -> bool:
    """Return whether no value is large enough to be a fill value. This is quick to tell."""
    return not values.size or bool(values.min() > -99 and values.max() <= _BLANK)


def shows_fill_value(block: np.ndarray) -> bool:
    """Return whether a block, taken alone, has a fill value."""
    return not _is_moderate(block) and bool(Extremes.of(block, np.arange(len(block))).fill_value())


def _reduced(function: np.ufunc, block: Block) -> np.ndarray:
    """Reduce each feature's values by `np.fmin` or `np.fmax`, which pass over NaN."""
    n, d = block.shape
    if isinstance(block, np.ndarray):
        # NumPy is slow on short rows, so several are first joined into one.
        joined = n - n % _GROUP if block.flags.c_contiguous and d < _GROUP < n else 0
        if joined:
            most = function.reduce(block[:joined].reshape(-1, _GROUP * d)).reshape(_GROUP, d)
            block = np.concatenate([most, block[joined:]])
        return function.reduce(block).astype(np.float64)
    result = np.where(np.bincount(block.indices, minlength=d) < n, 0.0, np.nan)
    with np.errstate(invalid="ignore"):
        function.at(result, block.indices, block.data.astype(np.float64, copy=False))
    return result


def _whole_sample(block: Block, ends: np.ndarray) -> float:
    """Return the extreme that most features share, if a sample has no other value, or else NaN."""
    known = ends[~np.isnan(ends)]
    if len(known) < _WHOLE:
        return np.nan
    number = np.partition(known, len(known) // 2)[len(known) // 2]
    if abs(number) <= _BLANK or 2 * np.count_nonzero(known == number) < len(known):
        return np.nan
    values = values_of(block)
    marks = ((values == number) | np.isnan(values)) & by_feature(block, ~np.isnan(ends))
    alike = with_values(block, marks).sum(axis=1) == len(known)
    return number if with_values(block, values == number).sum(axis=1)[alike].any() else np.nan


@np.errstate(over="ignore")
def _is_customary(numbers: np.ndarray) -> np.ndarray:
    """Mark the customary fill values. They are compared in float32, in which many are stored."""
    narrow = numbers.astype(np.float32)
    nearest = _CUSTOMARY.take(_CUSTOMARY.searchsorted(narrow), mode="clip")
    return (nearest == narrow) | (abs(numbers) >= _HUGE)


def _is_saturated(numbers: np.ndarray) -> np.ndarray:
    return (numbers == _SATURATED[0]) | (numbers == _SATURATED[1])


@dataclass(frozen=True)
class FindExtremes:
    """The pass that finds the `Extremes` of the samples that count in a fit."""

    used: np.ndarray  # (d,) marks the features that count
    weights: SampleWeights

    def demand(self, values: int) -> Demand:
        """Return what the pass needs, if each row stores `values` numbers."""
        per_value = 2 * 8 + 4 * 8 + 4  # two copies; two indices and two numbers for a fill; marks
        vectors = 36  # two states, their merge, and its terms
        state = 8 * vectors * len(self.used)
        return Demand(max(16, _SLICE // values), values * per_value + 6 * 8, state=state)

    def empty(self) -> Extremes:
        shape = 2, len(self.used)
        values, others, first = (np.full(shape, each) for each in (-np.inf, -np.inf, np.inf))
        return Extremes(values, others, np.zeros(shape), first, np.zeros(shape, bool))

    def add(self, state: Extremes, start: int, block: Block, workspace: Workspace) -> Extremes:
        samples = np.arange(start, start + block.shape[0])
        weights = self.weights.read(slice(start, start + len(samples)), workspace)
        counted = np.ones(len(samples), bool) if weights is None else weights > 0
        if self.weights.drops:
            gaps = np.isnan(values_of(block)) & by_feature(block, self.used)
            counted &= ~with_values(block, gaps).sum(axis=1, dtype=bool)
        if not counted.all():
            block, samples = block[counted], samples[counted]
        return state + Extremes.of(block, samples, self.used) if len(samples) else state

    def merge(self, left: Extremes, right: Extremes) -> Extremes:
        return left + right
