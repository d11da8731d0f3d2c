"""Chooses present values to hold out, in the same shapes as the data's own gaps.

A fit that loses these values too shows what the real gaps may have cost. Values that are held out
at random would show far too little, since a run of missing wavelengths is much harder to fill than
as many single ones. So each sample borrows the gaps of another, from a distant part of the data.

What a sample loses depends only on its number, and not on how the samples are cut into blocks.
"""

from dataclasses import dataclass

import numpy as np

from .._protocols import Block
from .._workspace import Workspace
from .blocks import dense
from .fill import Presence
from .weights import SampleWeights

_BITS = 2**20  # the size of all the patterns together, as far as the limits on their count allow
_FEWEST, _MOST = 64, 4096
_COPIED = 2**12  # samples are copied and made dense in pieces of about this many values
_MOST_HELD = 0.3  # the largest share of a feature's present values that is held out
_GOLDEN = (5**0.5 - 1) / 2


def _count_patterns(n: int, d: int) -> int:
    return min(n, max(_BITS // d, _FEWEST), _MOST)


def pattern_bytes(n: int, d: int) -> int:
    """Return the size of the result of `FindPatterns` for data of this shape."""
    return _count_patterns(n, d) * -(-d // 8)


def _evenly(numbers: np.ndarray, step: float = _GOLDEN) -> np.ndarray:
    """Map whole numbers evenly onto [0, 1), in a way that has no period."""
    return numbers * step % 1


@dataclass(frozen=True)
class FoundGaps(Presence):
    patterns: np.ndarray  # the result of `FindPatterns`


@dataclass(frozen=True)
class FindPatterns:
    """The pass that copies the gaps of one sample from each of many equal stretches of the data.

    Its state has a row of packed bits for each stretch. It runs in the same read as another pass.
    """

    n: int
    d: int
    weights: SampleWeights

    @property
    def memory(self) -> int:
        """The bytes of the state, and of one piece of a block in float64 with its marks."""
        return pattern_bytes(self.n, self.d) + 10 * max(_COPIED, self.d)

    def empty(self) -> np.ndarray:
        return np.zeros((_count_patterns(self.n, self.d), -(-self.d // 8)), np.uint8)

    def add(self, state: np.ndarray, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        stop, count = start + block.shape[0], len(state)
        stretches = np.arange(start * count // self.n, min(stop * count // self.n + 1, count))
        rows = ((stretches + _evenly(stretches)) * (self.n / count)).astype(np.intp) - start
        inside = (rows >= 0) & (rows < block.shape[0])
        stretches, rows = stretches[inside], rows[inside]
        weights = self.weights.read(slice(start, stop), workspace)
        height = max(_COPIED // self.d, 1)
        for top in range(0, len(rows), height):
            gaps = np.isnan(dense(block[some := rows[top : top + height]]))
            # A sample that takes no part in the fit has no gaps to lend.
            gaps[gaps.all(axis=1) | (weights is not None and weights[some] == 0)] = False
            state[stretches[top : top + height]] = np.packbits(gaps, axis=1)
        return state

    def merge(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return np.bitwise_or(left, right, out=left)


@dataclass(frozen=True)
class HeldOut:
    """One choice of the values to hold out.

    A sample loses the borrowed gaps only within a window of the features, which lies elsewhere for
    each sample. That keeps runs of gaps together, and leaves every feature most of its values.
    """

    patterns: np.ndarray  # the result of `FindPatterns`
    n: int
    turn: float  # how far away a sample borrows, as a share of all the samples
    places: np.ndarray  # (d,) each feature's place on a circle of 256 steps
    widths: np.ndarray  # (d,) the window's width for each feature, in those steps

    @staticmethod
    def of(patterns: np.ndarray, n: int, missing: np.ndarray, trial: int) -> "HeldOut":
        """Make the choice for one trial. `missing` (d,) is each feature's share of gaps.

        An error's variance grows with the odds that a value is missing. The windows are as wide as
        it takes to double those odds, unless that would hold out too much.
        """
        widths = np.minimum(1 / (1 + missing), _MOST_HELD / np.maximum(missing, _MOST_HELD))
        turn, d = (0.5 + trial * _GOLDEN / 2) % 1, len(missing)
        places = ((np.arange(d) / d + trial * _GOLDEN) % 1 * 256).astype(np.uint8)
        return HeldOut(patterns, n, turn, places, (255 * widths).astype(np.uint8))

    def kept(self, start: int, rows: int) -> np.ndarray:
        """Mark the values of these samples that are not held out."""
        samples, count = np.arange(start, start + rows), len(self.patterns)
        # Without this small shift, gaps that recur with a period might be lent only to themselves.
        shift = 2 * _evenly(samples, 2**0.5)
        lenders = ((samples / self.n + self.turn) * count + shift).astype(np.intp) % count
        borrowed = np.unpackbits(self.patterns[lenders], axis=1, count=len(self.places))
        offsets = (256 * _evenly(samples)).astype(np.uint8)
        outside = self.places + offsets[:, None] >= self.widths  # the sum wraps round the circle
        return np.logical_or(outside, borrowed == 0, out=outside)
