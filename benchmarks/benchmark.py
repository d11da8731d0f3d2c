"""A benchmark is entries and targets.

A module may bring its own: data as a subclass of `Workload`, contenders as functions of a `Job`.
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
        """By its own targets and, wherever streampca made an estimate of its time, by that."""
        estimated = [foreseen(name) for name, result in results.items() if result.estimate]
        return [target.judge(results) for target in (*self.targets, *estimated)]

    def select(self, size: Size, only: Sequence[str] = ()) -> list[Entry | Command]:
        """The entries whose name, or its first word, is in `only`; "all" adds the slow ones."""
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
