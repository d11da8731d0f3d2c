"""What streampca raises and warns.

A message gives the symptom, the place and the remedy. It names an option the Python way, in
backticks, as in `missing="mean"`, `overwrite=True` or `dataset=`; the command line respells those
as flags.
"""

import sys
import warnings
from importlib import import_module
from types import FrameType
from typing import Any

_OURS = __package__, "contextlib"


class StreamPCAError(Exception):
    """The base of every error that streampca raises. On its own, a run that failed."""


class InputError(StreamPCAError, ValueError):
    """The call or the data is at fault."""


class StreamPCAWarning(UserWarning):
    """A doubt about the data or the result."""


def warn(message: str) -> None:
    """Warn from the line of the caller's program that entered streampca."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, StreamPCAWarning, stacklevel=level)


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, which is not installed. "
            f'In the streampca folder, run: pip install ".[{extra}]"'
        ) from error


def enough(size: float) -> str:
    """The `memory` option that serves a job of this size, with a little to spare."""
    return f'`memory="{size_text(1.05 * size).replace(" ", "")}"`'


def size_text(size: float) -> str:
    """A count of bytes as people read it, and as `memory` accepts it: "1.5 GB"."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.0f} PB"
