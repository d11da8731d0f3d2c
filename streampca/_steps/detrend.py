"""The step "detrend", which regresses each feature on time."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._numerics.scale import reciprocal
from .._source.calendars import CALENDARS
from .._source.source import Source
from .._source.times import Times
from .learning import ones
from .regress import Regress, TermSums, no_times, uses_bounds


@dataclass(frozen=True, eq=False)
class Detrend(Regress):
    """The step "detrend", which subtracts a straight line from each feature."""

    dated: bool | None = None
    """Whether the line is a function of time rather than of the sample's number."""
    middle: float = 0.0
    """The time at which `level` holds."""
    level: np.ndarray | None = None  # (d,)
    slope: np.ndarray | None = None  # (d,)
    calendar: str | None = None
    """The calendar in which `middle` counts days. Models of format 2 do not record it."""
    first: int = 0
    whole: int = 0
    """The count of samples in data without times, of which the fit read a range from `first`.

    Both fields are 0 if `rows` picked the samples in any other way.
    """
    times: np.ndarray | None = field(default=None, compare=False)  # (n,) counted from `middle`

    @property
    def learns(self) -> bool:
        return self.slope is None or self.level is None

    @property
    def needs_times(self) -> bool:
        return self.dated is not False

    @property
    def by_position(self) -> bool:
        return not self.dated

    def suits(self, d: int) -> bool:
        return super().suits(d) and self.calendar in (None, *CALENDARS)

    def finds_labels(self, source: Source) -> bool:
        return bool(self.dated) and source.samples.times() is not None

    def bound(self, source: Source) -> Self:
        times = None if self.dated is False else self._times_of(source)
        if times is None:
            if self.dated:
                raise self.refusal(no_times(source, "as the fitted data had"))
            return self._by_number(source)
        if self.dated is None:
            middle = float(times.days().mean()) if len(times) else 0.0
            fitted = replace(self, dated=True, middle=middle, calendar=times.dating)
            bounded = uses_bounds(times, Times.days)
            return replace(fitted, bounded=bounded, times=times.days_since(middle))
        if self.calendar is None:
            return replace(self, times=self._as_in_format_2(source, times))
        return replace(self, times=times.days_since(self.middle, self.calendar))

    def _by_number(self, source: Source) -> Self:
        """Use the samples' numbers as times. Later data must be the fitted data, or rows of it."""
        samples, n = source.samples, source.n_samples
        if self.dated is None:
            fitted = replace(self, dated=False, middle=max(n - 1, 0) / 2)
            whole, places = samples.picked_from or (samples, range(n))
            if n and (np.diff(places) == 1).all():
                fitted = replace(fitted, first=int(places[0]), whole=len(whole))
            return replace(fitted, times=np.arange(n) - fitted.middle)
        count = round(2 * self.middle) + 1
        among = [places for whole, places in samples.picks() if len(whole) == self.whole]
        if self.whole and among:  # the earliest is in the stored order
            return replace(self, times=among[-1] - self.first - self.middle)
        if (numbers := samples.among(count if n else 0)) is not None:
            return replace(self, times=numbers - self.middle)
        raise self.refusal(
            f"was fitted to {count:,} samples without times, so it cannot tell where the {n:,} of "
            f"{source.name} lie on its line. Give the fit and this call the same data, and pick "
            "ranges of it with `rows=`; or give the samples times."
        )

    def _as_in_format_2(self, source: Source, times: Times) -> np.ndarray:
        """Return the times from the middle for a stored model, which did not record its calendar.

        Such a model follows the local clock. The standard calendar numbers its days about 1.7
        million higher than the others do.
        """
        if times.counts is not None and abs(self.middle) < 1e5:
            return times.counts - self.middle
        times = Times(times.dating, *times.local_clock(), times.missing)
        for calendar in (None, "standard"):
            if (abs(days := times.days_since(self.middle, calendar)) < 8e5).all():
                return days
        raise self.refusal(f"was fitted in another calendar than {source.name} has. Fit again.")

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
