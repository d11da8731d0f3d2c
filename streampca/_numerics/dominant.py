"""Finds a few samples that make nearly all the variance, as a fill value or a header row does.

They must stand apart from the rest: a heavy tail, however long, has no gap. So the squared
distances from a typical sample are counted by powers of two, and a gap is looked for there.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._privacy import without_folders
from .._protocols import Block
from .._workspace import Workspace
from .outliers import Distances
from .weights import SampleWeights

SHARE = 0.9
"""The share of the variance that counts as nearly all."""

NAMED = 5
"""The most samples that a warning names."""

_FEW = 0.1  # the largest share of the samples that counts as a few
_FAR = 1000  # the least ratio of their mean squared distance to that of the other samples
_GAP = 3  # the fewest empty bins between them and the other samples
# _UNIT_BIN is the bin of a squared distance that equals the total variance.
_BINS, _UNIT_BIN = 64, 12


@dataclass(frozen=True)
class Histogram:
    """A histogram of the samples' squared distances, in units of the total variance."""

    counts: np.ndarray  # (bins,) the number of samples in each bin
    weights: np.ndarray  # (bins,)
    squares: np.ndarray  # (bins,) the weighted sums of the squared distances
    farthest: np.ndarray  # (NAMED,) the greatest squared distances, descending
    samples: np.ndarray  # (NAMED,) the numbers of the farthest samples

    @staticmethod
    def empty() -> "Histogram":
        counts, weights, squares = np.zeros((3, _BINS))
        return Histogram(counts, weights, squares, np.zeros(NAMED), np.zeros(NAMED, np.int64))

    def with_samples(
        self, samples: np.ndarray, squares: np.ndarray, weights: np.ndarray
    ) -> "Histogram":
        bins = np.clip(np.frexp(squares)[1] + _UNIT_BIN, 0, _BINS - 1) * (squares > 0)
        counts, weighted, summed = (
            np.bincount(bins, terms, _BINS) for terms in (None, weights, weights * squares)
        )
        return self + Histogram(counts, weighted, summed, squares, samples)

    def __add__(self, other: "Histogram") -> "Histogram":
        farthest = np.concatenate([self.farthest, other.farthest])
        order = np.argsort(-farthest, kind="stable")[:NAMED]
        return Histogram(
            self.counts + other.counts,
            self.weights + other.weights,
            self.squares + other.squares,
            farthest[order],
            np.concatenate([self.samples, other.samples])[order],
        )

    def split(self) -> "Split | None":
        """Split the samples at the highest gap that parts a few far ones from the rest.

        The samples below the gap must vary, but too little to explain the variance. Return None if
        there is no such gap. If the histogram holds only some of the samples, the far side of the
        split may be empty.
        """
        filled = np.flatnonzero(self.counts)
        for end in filled[np.diff(filled, append=2 * _BINS) > _GAP][::-1] + 1:
            near, far = self.weights[:end].sum(), self.weights[end:].sum()
            usual, squares = self.squares[:end].sum() / near, self.squares[end:].sum()
            few = far <= _FEW * (near + far)
            if few and 0 < usual <= 1 - SHARE and squares >= _FAR * usual * far:
                count = int(self.counts[end:].sum())
                return Split(count, sorted(self.samples[:count].tolist()), squares, usual)
        return None


@dataclass(frozen=True)
class Split:
    count: int  # the number of samples beyond the gap
    samples: list[int]  # the numbers of the farthest of them, ascending
    squares: float  # the sum of their squared distances
    usual: float  # the mean squared distance of the others


@dataclass(frozen=True)
class CountDistances:
    """The pass that counts the samples' distances into a `Histogram`."""

    # Distances are measured from a model with no components, so that Q is the whole distance.
    distances: Distances
    weights: SampleWeights

    def empty(self) -> Histogram:
        return Histogram.empty()

    def add(self, state: Histogram, start: int, block: Block, workspace: Workspace) -> Histogram:
        block, weights = self.weights.weigh(start, block, workspace)
        squares = self.distances(start, block, workspace)[:, 1]
        weights = np.ones(len(squares)) if weights is None else weights
        counted = np.flatnonzero(weights)
        return state.with_samples(start + counted, squares[counted], weights[counted])

    def merge(self, left: Histogram, right: Histogram) -> Histogram:
        return left + right


@dataclass(frozen=True)
class Dominant:
    """A few samples that make nearly all the variance of the data that they were read with."""

    count: int  # 0 if no pass could be made to find them
    # For each of the farthest samples, the name of its stored array and its number there.
    places: tuple[tuple[str, int], ...]
    squares: float  # what they add to the sum of squares, in the data's units

    def as_kept(self, offset: int, files: tuple[tuple[str, str], ...]) -> "Dominant":
        """Return a copy to store, with no folders in its names and `offset` added to its numbers.

        `offset` counts the samples of a stream that came earlier.
        """
        places = ((without_folders(name, files), offset + at) for name, at in self.places)
        return replace(self, places=tuple(places))


def warnings_of(found: tuple[Dominant, ...], squares: float) -> tuple[str, ...]:
    """Return a warning that names these samples, if they make nearly all of `squares`."""
    share = min(sum(each.squares for each in found) / (squares or np.inf), 1)
    if share < SHARE:
        return ()
    advice = (
        "Check for a fill value that the file does not declare, or a header row read as data. "
        'Make such values NaN and use `missing="drop"`, or give their samples the weight 0 with '
        "`sample_weights=`."
    )
    count = sum(each.count for each in found)
    if not count:
        return (
            "A few samples seem to make nearly all the variance, since those that were looked at "
            f"vary far less. Leave out `passes=` to have them named. {advice}",
        )
    places = [place for each in found for place in each.places][:NAMED]
    numbers: dict[str, list[str]] = {}
    for name, sample in places:
        numbers.setdefault(name, []).append(str(sample))
    listed = "; ".join(
        f"sample{'s' * (len(some) > 1)} {', '.join(some)} of {name}"
        for name, some in numbers.items()
    )
    more = f"; and {count - len(places):,} more" * (count > len(places))
    subject = "One sample makes" if count == 1 else f"{count:,} samples make"
    percent = "over 99.9%" if share > 0.999 else f"{share:.1%}"
    return (f"{subject} {percent} of the variance: {listed}{more}. {advice}",)
