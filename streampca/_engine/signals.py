"""SIGTERM as an exception, so that checkpoints are saved and staged output is cleared."""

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
