"""Exact quantiles of more values than fit in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

_DIGIT = 16  # bits


@dataclass(frozen=True)
class Values:
    """Float64 values, none negative, that can be read again in pieces. NaN does not count."""

    pieces: Callable[[], Iterable[np.ndarray]]

    @cached_property
    def count(self) -> int:
        return self.count_over(-np.inf)

    def count_over(self, limit: float) -> int:
        return sum(int(np.count_nonzero(piece > limit)) for piece in self.pieces())

    def quantile(self, share: float) -> float:
        """The least value that at least this share of the values do not exceed.

        Such floats sort as their bits do, so each read settles one digit (a radix selection).
        """
        if not self.count:
            return np.nan
        rank, prefix = max(ceil(share * self.count * (1 - 1e-15)), 1), 0
        for shift in range(64 - _DIGIT, -1, -_DIGIT):
            counts = np.zeros(2**_DIGIT, np.int64)
            for piece in self.pieces():
                # NaN has the highest bits of all, with either sign, so no rank reaches it.
                digits = (piece.view(np.uint64) >> shift) - (prefix << _DIGIT)
                found = np.bincount(digits[digits < 2**_DIGIT].view(np.int64))
                counts[: len(found)] += found
            digit = int(np.searchsorted(np.cumsum(counts), rank))
            rank, prefix = rank - int(counts[:digit].sum()), prefix << _DIGIT | digit
        return float(np.uint64(prefix).view(np.float64))
