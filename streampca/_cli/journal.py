"""Records which calls of a job have finished, in a file beside its checkpoints.

A call is known by a hash of its options and of the state of its files, so it counts as finished
only while all of them are as the job left them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from .. import _system
from .._engine.checkpoint import digest, prepare
from .._errors import InputError
from .._output import resolve
from .._source.open import files_behind
from .._stores.files import File, find, is_staged
from .._stores.read_errors import faults
from .inputs import files_among, name_files_of
from .job_file import OF_RUNNING, Call

Stamps: TypeAlias = dict[str, object]  # each file's stamp, by its resolved path


@dataclass
class Journal:
    path: Path | None  # None for a job that keeps no checkpoints
    _finished: list[tuple[Call, Stamps]] = field(default_factory=list)

    @staticmethod
    def of(name: str, calls: Sequence[Call]) -> "Journal":
        folder = next(filter(None, (call.params.get("checkpoint") for call in calls)), None)
        key = digest(name, [call.params["out"] for call in calls]).hex()[:16]
        return Journal(folder and Path(folder, f"streampca-{key}.steps"))

    def finished(self, calls: Sequence[Call]) -> int:
        """Return how many of the first calls need not be done again."""
        if not self.path:
            return 0
        with faults(str(self.path.parent)):
            if not self.path.exists():
                return 0
            with self.path.open("rb") as file:
                noted = file.read(2**12)
        for call in calls:
            if (stamps := _stamps(call)) is None or _line(call, stamps) not in noted:
                break
            self._finished.append((call, stamps))
        return len(self._finished)

    @contextmanager
    def noting(self, call: Call) -> Iterator[None]:
        """Record a call once it has finished, with its inputs as they were when it began.

        It may have written into a file of an earlier call, which stays finished.
        """
        stamps = _stamps(call) if self.path else None
        yield
        if not self.path or stamps is None:
            return
        self._finished.append((call, stamps))
        if call.params["out"]:
            out = File.at(call.params["out"])
            place, stamp = _place(out), _stamp(out)
            for _, each in self._finished:
                if place in each:
                    each[place] = stamp
        prepare(self.path.parent)
        draft = self.path.with_suffix(".draft")
        draft.write_bytes(b"".join(_line(*each) for each in self._finished))
        _system.replace(draft, self.path)

    def clear(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)


def _line(call: Call, stamps: Stamps) -> bytes:
    options = sorted((key, repr(it)) for key, it in call.params.items() if key not in OF_RUNNING)
    return f"{call.name} {digest(options, list(stamps.values())).hex()}\n".encode()


def _stamps(call: Call) -> Stamps | None:
    """Return the stamps of all that a call reads and writes, or None if one cannot be had."""
    params = call.params
    others = files_among(params.get(key) for key in ("sample_weights", "feature_weights", "steps"))
    with suppress(InputError):  # a file is gone
        named = (file for path in (*call.inputs, *others) for file in find(path))
        files = [each for file in named for each in files_behind(file)]
        files += map(File.at, name_files_of(params))
        files += [File.at(params["out"])] if params["out"] else []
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
