"""The hidden folder beside an output in which it is made, and the rename that publishes it."""

import errno
import fcntl
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import h5py

from ..._errors import InputError, StreamPCAError, size_text
from .target import PathLike, foreign, is_vacant, resolve, shown, taken

SUFFIX = ".streampca-partial"
_LOCK = "lock"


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
    keep = resumable
    with ExitStack() as stack:

        def release(lock: int) -> None:
            with uninterrupted():
                if not keep:
                    with suppress(OSError):  # the next job clears whatever is left
                        clear(stage)
                        (stage / _LOCK).unlink()
                os.close(lock)
                with suppress(OSError):
                    stage.rmdir()

        with writing(path), uninterrupted():
            stack.callback(release, _lock(stage, path))
            if not resumable:
                clear(stage)
        try:
            yield stage
        except InputError:
            keep = False
            raise
        keep = False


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
    for entry in stage.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name != _LOCK:
            entry.unlink()


def publish(draft: Path, path: Path, stage: Path) -> None:
    """Rename a finished file or folder to `path`, which the caller has just checked."""
    with uninterrupted(), ExitStack() as undo:
        if draft.is_file() and path.is_file():
            shutil.copymode(path, draft)
        elif os.path.lexists(path):  # only a file replaces a file in one step
            old = path.rename(stage / f"replaced-{os.urandom(4).hex()}")
            undo.callback(old.rename, path)
        draft.replace(path)
        undo.pop_all()


def check_writable(path: Path) -> None:
    folder = path.parent
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises for want of permission)
        raise InputError(f"Cannot write {path}: there is no folder {folder}. Make it first.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: the folder is read-only. Write elsewhere.")
    if len(os.fsencode(path.name)) > os.pathconf(folder, "PC_NAME_MAX"):
        raise InputError(f"Cannot write {path}: the name is too long. Choose a shorter one.")
    if path.exists() and not os.access(path, os.R_OK | os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Write elsewhere.")
    if path.is_dir() and path.stat().st_dev != folder.stat().st_dev:
        raise InputError(f"Cannot write {path}: it is a mount point. Give a name inside it.")


def check_is_file(path: Path) -> None:
    if not path.is_file():
        raise foreign(path, "a folder of other things" if path.is_dir() else "not a regular file")


def local(path: PathLike) -> Path:
    place = resolve(path)
    if isinstance(place, str):
        raise InputError(
            f'Cannot write {shown(place)}: only Zarr goes to a URL. End the name in ".zarr", '
            "or write a local file."
        )
    return place


def check_replaceable(path: PathLike, overwrite: bool) -> None:
    """Refuse what `replacing` would refuse, without writing."""
    path = local(path)
    check_writable(path)
    if not is_vacant(path):
        check_is_file(path)
        if h5py.is_hdf5(path):
            raise foreign(path, "an HDF5 file, which may hold other data")
        if not overwrite:
            raise taken(path)


@contextmanager
def replacing(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """A temporary path with the same suffix, which becomes `path` if all goes well."""
    check_replaceable(path, overwrite)
    suffix, path = Path(path).suffix, local(path)
    with claimed(path) as stage, writing(path):
        draft = stage / f"draft{suffix}"
        yield draft
        check_replaceable(path, overwrite)
        publish(draft, path, stage)
