"""Locks that keep two programs from writing one file."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import is_in_use

LOCKS_STOP_READS = sys.platform == "win32"
"""Whether a file that libhdf5 has locked for writing can be read only through libhdf5's handle."""


def try_lock(descriptor: int) -> bool | None:
    """Try to lock a file, and return whether that worked, or None if there are no locks here."""
    from filelock import lock_descriptor

    try:
        return lock_descriptor(descriptor, blocking=False)
    except OSError:
        return None


@contextmanager
def claimed(path: Path) -> Iterator[bool]:
    """Yield whether no other program is working in an HDF5 file, which may then be replaced.

    The lock is the one that libhdf5 takes, so no program can start until the context ends. Windows
    needs no lock, since it refuses to replace a file that is open.
    """
    if sys.platform == "win32":
        yield not is_in_use(path)
    else:
        with path.open("r+b") as file:
            yield try_lock(file.fileno()) is not False


def delete_lock(path: Path, close: Callable[[], None]) -> None:
    """Delete and close a file that this job has locked, without ever deleting another job's lock.

    The file is deleted while it is still locked. Windows deletes no open file, so there it is
    closed first, and it stays if the next job has opened it.
    """
    if sys.platform == "win32":
        close()
    path.unlink()
    close()
