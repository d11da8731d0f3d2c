"""Errors, warnings and notes: one line each on stderr, with options spelt as flags."""

import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from .._errors import StreamPCAWarning

_OPTION = re.compile(r"`([a-z_]+)=([^`]*)`")
_FLAGS = {"client": "--scheduler", "n_components": "-k"}
# Control codes, the marks that turn text round, and bytes of a file name that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def tell(message: str) -> None:
    print(plain(respelt(message)), file=sys.stderr)


def plain(text: str) -> str:
    """Text from a user's file, with all that a terminal would obey written out as in Python."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def respelt(message: str) -> str:
    """From `missing="mean"` to --missing mean."""
    return _OPTION.sub(lambda match: _flag(match[1], match[2]), message)


def _flag(option: str, value: str) -> str:
    word = option.replace("_", "-")
    if value == "False" or (option, value) == ("header", "0"):
        return f"--no-{word}"
    flag = _FLAGS.get(option, f"--{word}")
    if value in ("", "True"):
        return flag
    if value.startswith("("):
        return f"{flag} {value.strip('(,)').replace(' ', '')}"
    is_quoted = value.startswith(("'", '"'))
    return f"{flag} {shlex.quote(value[1:-1] if is_quoted else value)}"


@contextmanager
def one_line_warnings() -> Iterator[None]:
    """Each is shown once, though several steps may have the same doubt about one file."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            tell(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", StreamPCAWarning)
        warnings.showwarning = show
        yield
