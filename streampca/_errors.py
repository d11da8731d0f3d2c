"""The errors that streampca raises, and the warnings that it gives.

A message gives the symptom, the place and the remedy. It names an option the Python way, in
backticks, as in `missing="mean"`, `overwrite=True` or `dataset=`; the command line respells those
as flags. The logins and queries of URLs are taken out of every message.
"""

import re
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from inspect import currentframe
from typing import Any

from ._privacy import redacted
from ._text import size_text

_OURS = __package__, "contextlib"


class StreamPCAError(Exception):
    """The base of every error that streampca raises.

    Raised directly, it means that a run failed.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*(redacted(arg) if isinstance(arg, str) else arg for arg in args))


class InputError(StreamPCAError, ValueError):
    """The call or the data is at fault."""


class BadValue(InputError):
    """A value in the data cannot be used.

    `locating` catches this error, and raises one that names the file.
    """

    traced = False
    """True once `feature` is the feature's number in the stored data, before any step."""

    def __init__(self, sample: int, feature: int, value: float, why: str = "") -> None:
        super().__init__(sample, feature, value, why)
        self.sample, self.feature, self.value, self.why = sample, feature, value, why

    def __str__(self) -> str:
        place = f"sample {self.sample}, feature {self.feature}"
        return f"The data has {self.value:g} at {place}. {self.why}".rstrip()


class StreamPCAWarning(UserWarning):
    """A warning about how the data was read, or a refusal that `strict=False` has lifted."""


class Doubt(str):
    """A message about data that looks wrong, or about a result that is likely to be wrong.

    It travels among the warnings. A strict call refuses the data with it, and any other call gives
    it as a warning, so its words must suit both. It names the option that would settle the doubt.
    """


def refuse_doubts(messages: Iterable[str], strict: bool) -> None:
    """Raise the first message that is a `Doubt`, if the call is strict."""
    for message in messages:
        if strict and isinstance(message, Doubt):
            raise InputError(f"{message} To go on regardless, use `strict=False`.")


def heed(messages: Sequence[str], strict: bool) -> None:
    """Refuse the first `Doubt` if the call is strict. Otherwise give each message as a warning."""
    refuse_doubts(messages, strict)
    for message in dict.fromkeys(messages):
        warn(message)


class Said:
    """The kinds of warning that a job has given, so that it gives none again for every batch."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()

    def new(self, messages: Iterable[str], name: str) -> tuple[str, ...]:
        """Return the messages about the data `name` that are of new kinds, and remember those."""
        kinds = {re.sub(r"[\d,.]+|'.*?'", "", each.replace(name, "")): each for each in messages}
        fresh = tuple(message for kind, message in kinds.items() if kind not in self._kinds)
        self._kinds.update(kinds)
        return fresh


def warn(message: str) -> None:
    """Warn from the line of the caller's program that entered streampca."""
    level = 1
    frame = currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        level, frame = level + 1, frame.f_back
    warnings.warn(redacted(message), StreamPCAWarning, stacklevel=level)


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, which is not installed. "
            f'In the streampca folder, run: pip install ".[{extra}]"'
        ) from error


def budget_for(size: float) -> str:
    """Return a value for `memory` that serves a job of this size, with a little to spare."""
    return size_text(1.05 * size).replace(" ", "")


def enough(size: float) -> str:
    """Return the `memory` option for a job of this size, as a message names it."""
    return f'`memory="{budget_for(size)}"`'
