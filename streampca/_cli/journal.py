"""Records which calls of a job have finished, in a file beside its checkpoints.

A call is known by a hash of its options and of the state of its files, so it counts as finished
only while all of them are as the job left them. The file stays after the job has ended, so that a
batch system may start the job again without harm.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import Any

from .. import _system
from .._engine.checkpoint import digest, prepare, privately
from .._stores.read_errors import faults
from .calls import OF_RUNNING, Call
from .results import Result, json_text
from .stamps import Stamps, place_of, stamp_of, stamps_of


@dataclass
class Journal:
    """The calls of one job, which are known by their indices, and which of them have finished."""

    calls: Sequence[Call]
    path: Path | None  # None for a job that keeps no checkpoints, or writes nothing
    results: dict[int, Result] = field(default_factory=dict)  # of the finished calls
    _stamps: dict[int, Stamps] = field(default_factory=dict)

    @staticmethod
    def read(calls: Sequence[Call], name: object, overwrite: bool) -> "Journal":
        """Return a job's journal, with the calls that need not be made again.

        `name` tells the job from others that share its checkpoint folder. With `overwrite`, a job
        that once came to its end is done again, but a stopped one still goes on.
        """
        folder = next(filter(None, (call.params.get("checkpoint") for call in calls)), None)
        if not folder or "://" in folder or not any(call.output for call in calls):
            return Journal(calls, None)  # a URL is refused by the call itself
        path = Path(folder, f"streampca-{digest(name).hex()[:16]}.finished")
        journal, (has_ended, noted) = Journal(calls, path), _read(path)
        if noted and not (has_ended and overwrite):
            journal._recall(noted)
        return journal

    def _recall(self, noted: dict[str, Any]) -> None:
        """Find the calls whose files are unchanged, and will not be changed by an earlier call."""
        changing: set[str] = set()
        for at, call in enumerate(self.calls):
            stamps = stamps_of(call, self.calls[at:])
            if stamps and _key(call, stamps) in noted and not changing & stamps.keys():
                facts, usage = noted[_key(call, stamps)]
                self.results[at], self._stamps[at] = Result(facts, [], usage), stamps
            elif call.output:
                changing.add(place_of(call.output))

    def make(self, at: int, work: Callable[[], Result]) -> Result:
        """Do the work of a call, and record it with its inputs as they were when it began."""
        call, began = self.calls[at], monotonic()
        stamps = stamps_of(call, self.calls[at:]) if self.path else None
        result = work()
        usage = {"seconds": monotonic() - began, "peak_memory": _system.peak_memory()}
        self.results[at] = result = replace(result, usage=usage)
        if self.path and stamps:
            self._stamps[at] = stamps
            self._note_output(call)
            self._write(self.path)
        return result

    def _note_output(self, call: Call) -> None:
        """Stamp a call's output anew. It may be a file of an earlier call, which stays finished."""
        if call.output:
            place, stamp = place_of(call.output), stamp_of(call.output)
            for stamps in self._stamps.values():
                if place in stamps:
                    stamps[place] = stamp

    def _write(self, path: Path) -> None:
        calls = {
            _key(self.calls[at], stamps): (self.results[at].facts, self.results[at].usage)
            for at, stamps in self._stamps.items()
        }
        prepare(path.parent)
        draft = path.with_suffix(".draft")
        with open(draft, "w", encoding="ascii", opener=privately) as file:
            file.write(json_text({"ended": len(self.results) == len(self.calls), "calls": calls}))
        _system.replace(draft, path)


def _read(path: Path) -> tuple[bool, dict[str, Any]]:
    """Return whether the job has ended, and its calls by their keys. A damaged file has none."""
    with faults(str(path.parent)), suppress(ValueError, TypeError, KeyError, RecursionError):
        if path.exists():
            record = json.loads(path.read_bytes())
            return record["ended"], dict(record["calls"])
    return False, {}


def _key(call: Call, stamps: Stamps) -> str:
    ignored = {*OF_RUNNING, "dry_run"}
    options = sorted((key, repr(it)) for key, it in call.params.items() if key not in ignored)
    return digest(call.name, options, stamps).hex()
