"""What can go wrong while writing: the system refuses, or the job is told to stop."""

import errno
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..._errors import StreamPCAError, size_text
from ..files import shown


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Report what the system refuses as a failed run."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Free some space, or write to another disk"
        else:
            cause = shown(error.strerror or error).rstrip(".")
        raise StreamPCAError(f"Cannot write {shown(name)}: {cause}.") from error


def check_room(path: Path, size: int) -> None:
    free = shutil.disk_usage(path.parent).free
    if size > free:
        raise StreamPCAError(
            f"Cannot write {path}: it needs {size_text(size)} of disk space, and "
            f"{size_text(free)} is free. Free some space, or write to another disk."
        )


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
