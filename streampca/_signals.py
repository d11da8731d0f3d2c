"""Lets a job stop cleanly: raises on SIGTERM, and shields short steps from signals.

On Windows, Ctrl-Break takes the place of SIGTERM.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from ._system import STOP_SIGNALS, TERMINATE


class Terminated(SystemExit):
    """Raised on SIGTERM. If it is not caught, the program exits with the signal's usual status."""


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM, unless the program handles that signal itself."""
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(TERMINATE) is signal.SIG_DFL
    )
    if ours:
        signal.signal(TERMINATE, _terminate)
    try:
        yield
    finally:
        if ours:
            signal.signal(TERMINATE, signal.SIG_DFL)


def _terminate(number: int, _frame: object) -> NoReturn:
    # Schedulers signal both a job's script and its children. A second SIGTERM is ignored, so that
    # it does not interrupt the cleanup.
    signal.signal(number, lambda *_: None)
    raise Terminated(128 + number)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off the signals that ask for a stop until a short step is over."""
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers never run in this thread
        return
    caught: list[int] = []
    # The signals are caught, since blocking them would only hand them to another thread.
    handlers = {
        stop: signal.signal(stop, lambda number, _: caught.append(number))
        for stop in STOP_SIGNALS
        if signal.getsignal(stop) is not None
    }
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for number in caught[:1]:
            signal.raise_signal(number)
