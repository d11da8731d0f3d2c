"""Stopping in good order: SIGTERM as an exception, and short steps that no signal may cut."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Terminated(SystemExit):
    """Left uncaught, it ends the program with the status that the signal would have given."""


@contextmanager
def stop_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM, unless the program handles that signal itself."""
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    )
    if ours:
        signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        if ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _terminate(number: int, _frame: object) -> NoReturn:
    # Schedulers signal a job's script and its children too; a repeat must not cut the cleanup.
    signal.signal(number, lambda *_: None)
    raise Terminated(128 + number)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off the signals that ask for a stop until a short step is over."""
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers never run in this thread
        return
    caught: list[int] = []
    # Blocking them instead would only hand them to another thread.
    handlers = {
        stop: signal.signal(stop, lambda number, _: caught.append(number))
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(stop) is not None
    }
    try:
        yield
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for number in caught[:1]:
            signal.raise_signal(number)
