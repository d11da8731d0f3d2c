"""The stage: a hidden folder beside an output, which one job at a time holds.

The unfinished output in it is the draft. To publish is to rename the finished draft into place.
"""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import h5py

from ..._errors import InputError, StreamPCAError
from ..._signals import uninterrupted
from ..._text import size_text
from ..files import shown
from ..tree import plain
from .conventions import CONTENTS, listed_arrays
from .format import (
    PathLike,
    Places,
    already_exists,
    check_is_file,
    check_not_input,
    is_vacant,
    local,
    not_replaceable,
)

STAGE_SUFFIX = ".streampca-partial"
_LOCK = "lock"


def new_token() -> str:
    """A random name, which tells one draft from any other."""
    return secrets.token_hex(8)


def try_lock(descriptor: int) -> bool:
    """False if the file is already locked. True if locking worked, or the system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


@contextmanager
def staging(path: Path, resumable: bool = False) -> Iterator[Path]:
    """The stage of `path`, locked for this job.

    It starts empty and is removed at the end. A resumable one starts as the last job left it,
    and stays if this job is cut short by anything but bad input.
    """
    stage = path.with_name(f".{os.fsdecode(os.fsencode(path.name)[:200])}{STAGE_SUFFIX}")
    keep = resumable
    with ExitStack() as stack:
        with writing(path), uninterrupted():
            lock = _lock(stage, path)
            stack.callback(lambda: _release(stage, lock, keep))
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


def _release(stage: Path, lock: int, keep: bool) -> None:
    with uninterrupted(), suppress(OSError):  # the next job clears whatever is left
        try:
            if keep:
                return
            # The lock file goes last, so that nothing of the next job's can be deleted.
            clear(stage)
            (stage / _LOCK).unlink()
        finally:
            os.close(lock)
        stage.rmdir()  # NFS refuses while a deleted file in the folder is open


def clear(stage: Path) -> None:
    """Delete what can be deleted in a stage, except its lock file."""
    for entry in set(stage.glob("*")) - {stage / _LOCK}:
        with suppress(OSError):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()


def publish(draft: Path, path: Path, stage: Path) -> None:
    """Rename a finished draft to `path`, which the caller has just checked."""
    with uninterrupted(), ExitStack() as undo:
        if draft.is_file() and path.is_file():
            shutil.copymode(path, draft)
        elif os.path.lexists(path):
            # One rename cannot replace a folder, or put a folder in place of a file.
            undo.callback(set_aside(path, stage).rename, path)
        draft.replace(path)
        undo.pop_all()


def set_aside(path: Path, stage: Path) -> Path:
    """Move something into the stage, to be deleted with it."""
    return path.rename(stage / f"replaced-{new_token()}")


def check_writable(path: Path) -> None:
    """Refuse a path that can have no stage beside it, or that a draft cannot be renamed to."""
    folder = path.parent
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises for want of permission)
        raise InputError(f"Cannot write {path}: there is no folder {folder}. Make it first.")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: the folder is read-only. Write elsewhere.")
    if len(os.fsencode(path.name)) > os.pathconf(folder, "PC_NAME_MAX"):
        raise InputError(f"Cannot write {path}: the name is too long. Choose a shorter one.")
    if path.exists() and not os.access(path, os.R_OK | os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Write elsewhere.")
    if path.is_dir() and path.suffix.lower() != ".zarr" and is_vacant(path):
        raise InputError(f"Cannot write {path}: it is a folder. Give a name inside it.")
    if path.is_dir() and path.stat().st_dev != folder.stat().st_dev:
        raise InputError(f"Cannot write {path}: it is a mount point. Give a name inside it.")


def check_replaceable(path: PathLike, overwrite: bool, inputs: Places = ()) -> None:
    """Refuse what `replacing` would refuse, without writing."""
    path = local(path)
    check_writable(path)
    if not is_vacant(path):
        check_not_input(path, inputs)
        check_is_file(path)
        if h5py.is_hdf5(path) and not _holds_only_maps(path):
            raise not_replaceable(path, "an HDF5 file, which may hold other data")
        if not overwrite:
            raise already_exists(path)


def _holds_only_maps(path: Path) -> bool:
    """Whether `export` wrote this NetCDF file, and nothing has been added to it."""
    with suppress(OSError, ValueError), h5py.File(path, locking=False) as file:
        listed = listed_arrays({CONTENTS: plain(file.attrs.get(CONTENTS, "[]"))})
        return "streampca_kind" not in file.attrs and bool(listed) and {*file} == {*listed}
    return False


@contextmanager
def replacing(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """A temporary path with the same suffix, which becomes `path` if all goes well."""
    check_replaceable(path, overwrite)
    suffix, path = Path(path).suffix, local(path)
    with staging(path) as stage, writing(path):
        draft = stage / f"draft{suffix}"
        yield draft
        check_replaceable(path, overwrite)
        publish(draft, path, stage)


@contextmanager
def writing(place: Path | str) -> Iterator[None]:
    """Turn an error in writing to a path or a URL into a message that names it."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Free some space, or write to another disk"
        else:
            cause = shown(error.strerror or error).rstrip(".")
        raise StreamPCAError(f"Cannot write {shown(place)}: {cause}.") from error
    except Exception as error:  # each kind of object storage has errors of its own
        if isinstance(place, Path) or isinstance(error, StreamPCAError):
            raise
        raise StreamPCAError(f"Cannot write {shown(place)}: {shown(error)}") from None


def check_room(path: Path, size: int) -> None:
    free = shutil.disk_usage(path.parent).free
    if size > free:
        raise StreamPCAError(
            f"Cannot write {path}: it needs {size_text(size)} of disk space, and "
            f"{size_text(free)} is free. Free some space, or write to another disk."
        )
