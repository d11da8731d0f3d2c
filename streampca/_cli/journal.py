"""Which calls of a stopped job are finished, kept beside its checkpoints.

A call is known by a hash of its options and of the state of its files, so it counts as finished
only while all of them are as the job left them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from .._engine.checkpoint import digest, prepare
from .._errors import InputError
from .._storage import File, faults, find, is_staged
from .inputs import files_among
from .job_file import OF_RUNNING, Call


@dataclass(frozen=True)
class Journal:
    path: Path | None  # None for a job that keeps no checkpoints

    @staticmethod
    def of(name: str, calls: Sequence[Call]) -> "Journal":
        folder = next(filter(None, (call.params.get("checkpoint") for call in calls)), None)
        key = digest(name, [call.params["out"] for call in calls]).hex()[:16]
        return Journal(folder and Path(folder, f"streampca-{key}.steps"))

    def finished(self, calls: Sequence[Call]) -> int:
        """How many of the first calls need not be done again."""
        if not self.path:
            return 0
        with faults(str(self.path.parent)):
            if not self.path.exists():
                return 0
            with self.path.open("rb") as file:
                noted = file.read(2**12)
        return len(list(takewhile(lambda call: _is_noted(call, noted), calls)))

    def note(self, calls: Sequence[Call]) -> None:
        """All are noted anew, since the last may have written into a file of an earlier one."""
        if self.path:
            prepare(self.path.parent)
            draft = self.path.with_suffix(".draft")
            draft.write_bytes(b"".join(map(_line, calls)))
            draft.replace(self.path)

    def clear(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


def _is_noted(call: Call, noted: bytes) -> bool:
    try:
        return _line(call) in noted
    except InputError:  # one of its files is gone
        return False


def _line(call: Call) -> bytes:
    params = call.params
    options = sorted((key, repr(value)) for key, value in params.items() if key not in OF_RUNNING)
    weights = filter(None, map(params.get, ("sample_weights", "feature_weights")))
    files = [file for path in call.inputs for file in find(path)]
    files += [
        File.at(path)
        for path in (*weights, *files_among([params.get("steps")]), params["out"])
        if path
    ]
    return f"{call.name} {digest(options, list(map(_stamp, files))).hex()}\n".encode()


def _stamp(file: File) -> object:
    """Leaves out the unfinished output that a later call keeps in the same store."""
    if file.is_file():
        return file.stamp()
    return [entry for entry in file.listing() if not is_staged(entry[0])]
