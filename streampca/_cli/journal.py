"""Records which calls of a job have finished, in a file beside its checkpoints.

A call is known by a hash of its options and of the state of its files, so it counts as finished
only while all of them are as the job left them. The file stays after the job has ended, so that a
batch system may start the job again without harm.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from .. import _system
from .._engine.checkpoint import digest, prepare, privately
from .._errors import InputError
from .._output import resolve
from .._source.open import files_behind
from .._stores.files import File, find, is_staged
from .._stores.read_errors import faults
from .calls import OF_RUNNING, Call
from .inputs import side_files_of
from .results import Result, json_text

Stamps: TypeAlias = dict[str, object]  # each file's stamp, by its resolved path


class _Finished(NamedTuple):
    call: Call
    stamps: Stamps
    facts: dict[str, Any]


@dataclass
class Journal:
    path: Path | None  # None for a job that keeps no checkpoints, or writes nothing
    _finished: list[_Finished] = field(default_factory=list)

    @staticmethod
    def of(calls: Sequence[Call]) -> "Journal":
        """Return a job's journal, which is named after its first output."""
        folder = next(filter(None, (call.params.get("checkpoint") for call in calls)), None)
        first = next((call for call in calls if call.output), None)
        if not (folder and first) or "://" in folder:  # the call itself refuses a URL
            return Journal(None)
        place = str(resolve(str(first.output))), first.params.get("out_dataset")
        key = digest(first.name, place).hex()[:16]
        return Journal(Path(folder, f"streampca-{key}.finished"))

    def finished(self, calls: Sequence[Call], overwrite: bool) -> list[dict[str, Any]]:
        """Return the facts of the first calls, as far as they need not be made again.

        With `overwrite`, a job that has finished is done again, but a stopped one still goes on.
        """
        noted = self._read()
        for call in calls if noted else ():
            if (stamps := _stamps(call)) is None or _key(call, stamps) not in noted:
                break
            self._finished.append(_Finished(call, stamps, noted[_key(call, stamps)]))
        if overwrite and len(self._finished) == len(calls):
            self._finished.clear()
        return [each.facts for each in self._finished]

    def make(self, call: Call, work: Callable[[], Result]) -> Result:
        """Do the work of a call, and record it with its inputs as they were when it began."""
        stamps = _stamps(call) if self.path else None
        result = work()
        if not self.path or stamps is None:
            return result
        self._finished.append(_Finished(call, stamps, result.facts))
        if call.output:  # this may be a file of an earlier call, which stays finished
            out = File.at(call.output)
            place, stamp = _place(out), _stamp(out)
            for each in self._finished:
                if place in each.stamps:
                    each.stamps[place] = stamp
        noted = {_key(each.call, each.stamps): each.facts for each in self._finished}
        prepare(self.path.parent)
        draft = self.path.with_suffix(".draft")
        with open(draft, "w", encoding="ascii", opener=privately) as file:
            file.write(json_text(noted))
        _system.replace(draft, self.path)
        return result

    def _read(self) -> dict[str, Any]:
        """Return the facts of the recorded calls by their keys. A damaged file records none."""
        noted = None
        if self.path:
            with faults(str(self.path.parent)), suppress(ValueError, RecursionError):
                noted = json.loads(self.path.read_bytes()) if self.path.exists() else None
        return noted if isinstance(noted, dict) else {}


def _key(call: Call, stamps: Stamps) -> str:
    options = sorted((key, repr(it)) for key, it in call.params.items() if key not in OF_RUNNING)
    return digest(call.name, options, list(stamps.values())).hex()


def _stamps(call: Call) -> Stamps | None:
    """Return the stamps of all that a call reads and writes, or None if one cannot be had."""
    with suppress(InputError):  # a file is gone
        named = (file for path in call.inputs for file in find(path))
        files = [each for file in named for each in files_behind(file)]
        files += map(File.at, side_files_of(call.params))
        files += [File.at(call.output)] if call.output else []
        if not any(file.guessed for file in files):
            return {_place(file): _stamp(file) for file in files}
    return None


def _place(file: File) -> str:
    return str(resolve(file.path))


def _stamp(file: File) -> object:
    """Return a file's stamp, leaving out the unfinished output that a store may hold."""
    if file.is_file():
        return file.stamp()
    with faults(file.name):
        return [entry for entry in file.listing() if not is_staged(entry[0])]
