"""The log of `streampca run`, which has the time on each line."""

import logging
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from .._log import log
from .._system import peak_memory
from .._text import size_text
from .._version import __version__
from .messages import plain


@contextmanager
def logging_to_stderr(job: str) -> Iterator[None]:
    """Send the package's log to stderr, beginning with the version and the job's name.

    Progress, warnings and errors go the same way while it lasts.
    """
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    level, propagates = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        note(f"streampca {__version__} runs {job} on {socket.gethostname()}.")
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


def note(message: str) -> None:
    log.info(plain(message))


@contextmanager
def timed(subject: str) -> Iterator[None]:
    """Log when some work starts and how it ends, with its time and the memory of this process."""
    began, outcome = monotonic(), "stopped"
    note(f"{subject} started.")
    try:
        yield
        outcome = "finished"
    except Exception:
        outcome = "failed"
        raise
    finally:
        seconds = monotonic() - began
        elapsed = f"{seconds:.1f} s" if seconds < 60 else timedelta(seconds=round(seconds))
        peak = size_text(peak_memory())
        note(f"{subject} {outcome} after {elapsed}. Peak memory so far: {peak}.")
