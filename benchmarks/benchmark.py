"""A benchmark is a list of entries to measure, and the targets that their results must meet.

A module can add a benchmark with its own data, as a subclass of `Workload`, and its own contenders,
as functions of a `Job`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import contenders as c
from .measure import Command, Entry
from .targets import Results, Target, Verdict, foreseen
from .workloads import Size, Workload

EXACT, FLOAT32 = 1e-10, 1e-6  # the promised errors


@dataclass(frozen=True)
class Benchmark:
    name: str
    entries: Sequence[Entry | Command]
    targets: Sequence[Target] = ()
    on_request: bool = False
    charted: bool = True

    def judge(self, results: Results) -> list[Verdict]:
        """Judge the results by the targets, and check each of streampca's estimates of its time."""
        estimated = [foreseen(name) for name, result in results.items() if result.estimate]
        return [target.judge(results) for target in (*self.targets, *estimated)]

    def select(self, size: Size, only: Sequence[str] = ()) -> list[Entry | Command]:
        """Return the entries to run, with their workloads scaled to `size`.

        `only` picks entries by their name or its first word, and "all" picks every entry. Without
        `only`, the entries that are `on_request` are left out.
        """
        return [
            replace(entry, workload=entry.workload.scaled(size))
            if isinstance(entry, Entry)
            else entry
            for entry in self.entries
            if ({"all", entry.name, entry.name.split()[0]} & {*only})
            or not (only or entry.on_request)
        ]


def ours(workload: Workload, name: str = "", *, once: bool = False, **options: Any) -> Entry:
    return Entry(f"streampca {name}".strip(), c.fit, workload, options, once=once)


def in_ram(workload: Workload, *, once: bool = False) -> Entry:
    return Entry("scikit-learn", c.scikit_learn, workload, once=once, needs="sklearn", copies=1.4)
