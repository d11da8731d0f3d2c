"""A target is a claim about one run's results: a figure, and the bound that it must keep."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf

from .measure import Result

Results = Mapping[str, Result]

MB = 1e6


@dataclass(frozen=True)
class Verdict:
    claim: str
    bound: str
    value: float | None
    outcome: str  # "met", "missed" or "not measured"


@dataclass(frozen=True)
class Target:
    claim: str
    figure: Callable[[Results], float | None]
    at_least: float = -inf
    at_most: float = inf

    def judge(self, results: Results) -> Verdict:
        bound = f"≥ {self.at_least:g}" if self.at_most == inf else f"≤ {self.at_most:g}"
        if -inf < self.at_least < self.at_most < inf:
            bound = f"{self.at_least:g} to {self.at_most:g}"
        try:
            value = self.figure({name: result for name, result in results.items() if result.times})
        except KeyError:
            value = None
        if value is None:
            return Verdict(self.claim, bound, None, "not measured")
        met = self.at_least <= value <= self.at_most
        return Verdict(self.claim, bound, value, "met" if met else "missed")


def faster(peer: str, times: float, ours: str = "streampca") -> Target:
    claim = f"speed of {ours} ÷ {peer}"
    return Target(claim, lambda r: r[peer].seconds / r[ours].seconds, at_least=times)


def no_slower(ours: str, times: float, *others: str) -> Target:
    return Target(
        f"time of {ours} ÷ {' + '.join(others)}",
        lambda r: r[ours].seconds / sum(r[other].seconds for other in others),
        at_most=times,
    )


def faster_than_best(peers: list[str], times: float, ours: str, *, error: float) -> Target:
    """Return a target for the speed against the quickest peer that ran and was accurate."""

    def ratio(results: Results) -> float | None:
        ran = [results[peer] for peer in peers if peer in results]
        seconds = [r.seconds for r in ran if r.error is not None and r.error <= error]
        return min(seconds) / results[ours].seconds if seconds else None

    return Target(f"speed of {ours} ÷ fastest peer within {error:g}", ratio, at_least=times)


def within(megabytes: float, ours: str = "streampca") -> Target:
    return Target(f"peak MB of {ours}", lambda r: r[ours].peak / MB, at_most=megabytes)


def within_budget(megabytes: float, ours: str = "streampca") -> Target:
    """Return the target that `memory` promises: the budget, plus 150 MB for the interpreter."""
    return within(megabytes + 150, ours)


def memory_ratio(ours: str, other: str, at_most: float) -> Target:
    claim = f"memory of {ours} ÷ {other}"
    return Target(claim, lambda r: r[ours].peak / r[other].peak, at_most=at_most)


def accurate(error: float, ours: str = "streampca") -> Target:
    return Target(f"error of {ours}", lambda r: r[ours].error, at_most=error)


def quicker_than(seconds: float, ours: str) -> Target:
    return Target(f"seconds for {ours}", lambda r: r[ours].seconds, at_most=seconds)


def foreseen(ours: str) -> Target:
    claim = f"estimate ÷ time of {ours}"
    return Target(claim, lambda r: r[ours].estimate / r[ours].seconds, at_least=0.5, at_most=2)
