"""Keeps track of what the calls of a job write, while the job is checked."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from .._errors import InputError
from .._output import Target, resolve
from .._privacy import shown
from .._stores.files import find
from .calls import Call


@dataclass(frozen=True)
class _Output:
    call: Call
    place: object  # the resolved path
    dataset: str | None  # None for an output that takes a whole file
    is_written: bool = False  # whether an earlier run has written it


@dataclass
class Outputs:
    """The outputs of the calls that have been checked so far."""

    _claimed: list[_Output] = field(default_factory=list)

    def claim(self, call: Call, target: Target | None = None) -> None:
        """Record an output of a call, and refuse it if an earlier call writes the same one.

        Without `target`, the call is taken to write a whole file, unless it names a dataset.
        """
        if not call.output:
            return
        target = target or Target(call.output, call.params.get("out_dataset") or "")
        place = resolve(call.output)
        dataset = target.name if target.dataset and target.names_arrays else None
        for other in self._claimed:
            overlaps = None in (dataset, other.dataset) or dataset == other.dataset
            if other.place == place and overlaps:
                raise InputError(f"{shown(call.output)} is the output of [{other.call.name}] too.")
        self._claimed.append(_Output(call, place, dataset))

    def mark_written(self, since: int) -> None:
        """Note that the outputs after the first `since` exist already."""
        self._claimed[since:] = [replace(it, is_written=True) for it in self._claimed[since:]]

    def __len__(self) -> int:
        return len(self._claimed)

    def writer(self, path: str) -> Call | None:
        """Return the earlier call that has yet to write this file, if any."""
        return next((output.call for output in self._pending(path)), None)

    def writer_of_data(self, call: Call) -> Call | None:
        """Return the earlier call that has yet to write what this call reads, if any.

        Adding a result to a file of samples leaves the samples as they are.
        """
        named = call.params["dataset"] or ()
        datasets = {name.strip("/") for name in ([named] if isinstance(named, str) else named)}
        for output in (each for path in call.data for each in self._pending(path)):
            adds = any(output in self._pending(path) for path in output.call.data)
            if call.name == "recover" or not adds or output.dataset in datasets:
                return output.call
        return None

    def _pending(self, path: str) -> list[_Output]:
        """Return the unwritten outputs that a path names, or a glob that matches no file yet."""
        pending = [it for it in self._claimed if not it.is_written]
        with suppress(InputError):  # on Windows, a glob is not a name that a file may have
            if named := [it for it in pending if it.place == resolve(path)]:
                return named
        matched = [it for it in pending if fnmatchcase(str(it.call.output), path)]
        with suppress(InputError):  # no file matches
            if matched and find(path):
                return []
        return matched
