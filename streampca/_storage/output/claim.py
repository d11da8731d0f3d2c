"""The hidden folder beside an output in which it is made, held by one job at a time."""

import fcntl
import os
import secrets
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..._errors import InputError
from .faults import uninterrupted, writing

SUFFIX = ".streampca-partial"
_LOCK = "lock"
_PATIENCE = 1.0  # seconds for which a job that was told to stop waits for its stage to be deleted


def new_token() -> str:
    return secrets.token_hex(8)


def try_lock(descriptor: int) -> bool:
    """False if another holds the file. Some network file systems have no locks to hold."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


@contextmanager
def claimed(path: Path, resumable: bool = False) -> Iterator[Path]:
    """The stage of `path`, for this job alone.

    It starts empty and is removed at the end. A resumable one starts as the last job left it,
    and stays if this job is cut short by anything but bad input.
    """
    stage = path.with_name(f".{os.fsdecode(os.fsencode(path.name)[:200])}{SUFFIX}")

    def release() -> None:
        with uninterrupted(), suppress(OSError):  # the next job clears whatever is left
            if not resumable:
                _discard(stage)

    with ExitStack() as stack:
        with writing(path), uninterrupted():
            stack.callback(os.close, _lock(stage, path))
            stack.callback(release)
        try:
            if not resumable:
                clear(stage)
            yield stage
            resumable = False
            clear(stage)
        except Exception as error:
            resumable &= not isinstance(error, InputError)
            if not resumable:
                clear(stage)
            raise


def _lock(stage: Path, path: Path) -> int:
    if stage.is_symlink():
        raise InputError(f"{stage} is a link, and the output is staged there. Remove it.")
    while True:
        stage.mkdir(exist_ok=True)
        # The job before this one may be removing the stage at any of these steps.
        with suppress(FileNotFoundError), ExitStack() as stack:
            lock = os.open(stage / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, lock)
            if not try_lock(lock):
                raise InputError(
                    f"Another job is writing {path}. Wait for it to end, or write elsewhere."
                )
            if os.path.samestat(os.fstat(lock), (stage / _LOCK).stat()):
                stack.pop_all()
                return lock


def clear(stage: Path) -> None:
    for entry in _contents(stage):
        with suppress(OSError):  # a stopped job may still be deleting it
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()


def _contents(stage: Path) -> list[Path]:
    return [entry for entry in stage.glob("*") if entry.name != _LOCK]


def _discard(stage: Path) -> None:
    """Remove a stage without holding up a stop: a disk can take a second to free two gigabytes."""
    # Renamed, so that the next job can use their names at once.
    doomed = [entry.rename(stage / f"discarded-{new_token()}") for entry in _contents(stage)]
    (stage / _LOCK).unlink()
    if not doomed:
        stage.rmdir()
        return
    quiet = subprocess.DEVNULL
    command = ["/bin/sh", "-c", 'rm -rf -- "$@"; rmdir -- "$0"', *map(str, (stage, *doomed))]
    remover = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, process_group=0)
    reaper = threading.Thread(target=remover.wait, daemon=True)
    reaper.start()
    reaper.join(_PATIENCE)
