"""Fills missing values, and holds the passes that find what to fill them with."""

from dataclasses import dataclass

import numpy as np

from .._protocols import FEATURES, SAMPLES, Block, Demand
from .._step import Step
from .._workspace import Workspace
from .blocks import by_feature, values_of, with_values
from .missing import NotFinite, refuse_infinity, replaced, zeroed
from .weights import SampleWeights

_SLICE = 2**17  # values; a slice of that size stays in cache


@dataclass(frozen=True, eq=False)
class Fill(Step):
    """Replaces NaN by a number for each feature, or leaves it where that number is NaN too."""

    values: np.ndarray  # (d,)
    presumed: bool = False
    """True if only the first sample was checked before the features to fill were taken to be
    absent. If one of them then has a value, the first sample has a missing value, and is
    refused."""

    @staticmethod
    def of(missing: str, mean: np.ndarray) -> "Fill":
        """Return the step that fills with the means under `missing="mean"`.

        `mean` is NaN for an absent feature, which is filled with 0 whatever `missing` says.
        """
        return Fill(np.where(np.isnan(mean), 0, mean if missing == "mean" else np.nan))

    @property
    def idle(self) -> bool:
        return bool(np.isnan(self.values).all())

    def dtype(self, given: np.dtype) -> np.dtype:
        return _holding(self.values, given)

    def per_value(self, given: np.dtype) -> int:
        dtype = self.dtype(given)
        # The values are copied once, or twice with a cast, and one byte marks each NaN.
        return dtype.itemsize * (1 if dtype == given else 2) + 1

    def apply(self, block: Block, samples: slice, features: slice, workspace: Workspace) -> Block:
        values, fills = values_of(block), self.values[features]
        marks = np.isnan(values)
        if self.presumed:
            seen = ~np.isnan(fills) & (_counts(block, marks, SAMPLES) < block.shape[0])
            if seen.any():
                raise NotFinite(0, features.start + int(seen.argmax()), np.nan)
        if np.isnan(used := fills[with_values(block, marks).sum(axis=0, dtype=bool)]).all():
            return block
        dtype = _holding(used, block.dtype)
        fills = by_feature(block, fills.astype(dtype))
        return with_values(block, replaced(values.astype(dtype, copy=False), marks, fills))


def _holding(fills: np.ndarray, given: np.dtype) -> np.dtype:
    """Return the type of a filled block, which is wide enough for the fills unless all are 0.

    A mean that was rounded to float32 would move the variances by more than rounding does.
    """
    return np.result_type(fills, given) if np.nan_to_num(fills).any() else given


def _counts(block: Block, marks: np.ndarray, axis: int) -> np.ndarray:
    """Count the marked values along an axis."""
    return with_values(block, marks).sum(axis=axis, dtype=np.int32)


@dataclass(frozen=True)
class Presence:
    weight: np.ndarray  # (d,) the total weight of the samples that have each feature
    mean: np.ndarray  # (d,) the mean over those samples
    count: np.ndarray  # (d,) the number of those samples
    samples: int  # the number of samples with a weight above 0

    @property
    def absent(self) -> np.ndarray:
        """Mark the features that every sample lacks. If there are no samples, mark none."""
        return (self.weight == 0) & (self.samples > 0)

    @property
    def share(self) -> float:
        """Return the share of the values that are missing, not counting absent features."""
        return share_missing(self.count, self.samples)

    def fill(self, missing: str) -> Fill:
        return Fill.of(missing, np.where(self.absent, np.nan, self.mean))


def share_missing(counts: np.ndarray, samples: int) -> float:
    """Return the share of the values that are missing, not counting absent features.

    `counts` gives the number of samples that have each feature.
    """
    return 1 - float(counts[counts > 0].mean()) / samples if counts.any() else 0.0


@dataclass(frozen=True)
class FindPresence:
    """The pass that finds which features have values at all, and their means."""

    d: int
    weights: SampleWeights

    def demand(self, values: int) -> Demand:
        """Return what the pass needs, if each row stores `values` numbers."""
        per_value = 3 * 8 + 2 * 4  # the value and its mark in float64, a copy, and two indices
        vectors = 16  # two states, and the terms of their merge
        return Demand(max(16, _SLICE // values), values * per_value, state=8 * vectors * self.d)

    def empty(self) -> Presence:
        return Presence(np.zeros(self.d), np.zeros(self.d), np.zeros(self.d, np.int64), 0)

    def add(self, state: Presence, start: int, block: Block, workspace: Workspace) -> Presence:
        weights = self.weights.read(slice(start, start + block.shape[0]), workspace)
        return self.merge(state, presence(start, block, weights))

    def merge(self, left: Presence, right: Presence) -> Presence:
        weight = left.weight + right.weight
        share = right.weight / np.where(weight > 0, weight, 1)
        mean = left.mean + share * (right.mean - left.mean)
        return Presence(weight, mean, left.count + right.count, left.samples + right.samples)


@dataclass(frozen=True)
class Tally:
    samples: np.ndarray  # (d + 1,) entry i counts the samples that have exactly i values


@dataclass(frozen=True)
class CountValues:
    """The pass that counts the samples by how many values they have.

    It runs in the same read as another pass.
    """

    d: int
    weights: SampleWeights

    def empty(self) -> Tally:
        return Tally(np.zeros(self.d + 1, np.int64))

    def add(self, state: Tally, start: int, block: Block, workspace: Workspace) -> Tally:
        weights = self.weights.read(slice(start, start + block.shape[0]), workspace)
        counts = self.d - _counts(block, np.isnan(values_of(block)), FEATURES)
        np.add.at(state.samples, counts if weights is None else counts[weights > 0], 1)
        return state

    def merge(self, left: Tally, right: Tally) -> Tally:
        return Tally(left.samples + right.samples)


@np.errstate(invalid="ignore")
def presence(start: int, block: Block, weights: np.ndarray | None) -> Presence:
    values = values_of(block)
    marks, plain = np.isnan(values), weights is None
    if weights is None:
        samples, weights = block.shape[0], np.ones(block.shape[0])
        count = samples - _counts(block, marks, SAMPLES)
        weight = count.astype(np.float64)
    else:
        samples, gaps = int(np.count_nonzero(weights)), with_values(block, marks)
        count = samples - gaps[weights > 0].sum(axis=0)
        weight = (count > 0) * (weights.sum() - weights @ gaps.astype(np.float64))
    divisor, present = np.where(count > 0, weight, np.inf), np.logical_not(marks, out=marks)
    z = zeroed(values, present).astype(np.float64, copy=False)
    mean = weights @ with_values(block, z) / divisor
    if not np.isfinite(mean).all():
        refuse_infinity(start, block)
    # A second round removes the rounding error of a large mean. Unweighted values of fewer than 64
    # bits do not need one, since they are summed in float64.
    if isinstance(block, np.ndarray) and not (plain and values.itemsize < 8):
        z -= mean
        mean += weights @ zeroed(z, present, out=z) / divisor
    return Presence(weight, mean, count, samples)
