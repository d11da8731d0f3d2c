"""Manages the stage: a hidden folder beside an output, which holds the draft.

Only one job at a time may use a stage, even if two jobs write different datasets of one file. The
stage lies beside the output, so that folder must be writable even to add to an existing file. Only
its owner can open the stage, except on Windows.

Jobs are kept apart by a file lock, or by the file "owner" where the file system has no locks. Some
mounts lock only within one machine, as Lustre does with `localflock`. Two jobs on different
machines may then both fail, but their values never mix.

On Windows, a stage may make a path longer than 260 characters. The system's setting
LongPathsEnabled must then be on.
"""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import h5py

from .. import _system
from .._errors import InputError, StreamPCAError
from .._privacy import safe_cause, shown
from .._signals import uninterrupted
from .._stores.tree import plain
from .._system.locks import delete_lock, try_lock
from .._text import size_text
from .paths import PathLike, Places, is_vacant, local
from .publish import publish
from .record_contents import CONTENTS, listed_arrays
from .refusals import already_exists, check_closed, check_is_file, check_not_input, not_replaceable

STAGE_SUFFIX = ".streampca-partial"
_NAME_BYTES = 200  # how much of an output's name fits in the name of its stage
_LOCK = "lock"
_OWNER = "owner"  # names the host and process of the job, where the file system has no locks
_OWNER_TIMEOUT = 0.2  # seconds to wait while the file of a dead owner is removed


def new_token() -> str:
    """Return a random name that tells one draft from any other."""
    return secrets.token_hex(8)


def stage_of(path: Path) -> Path:
    """Return the path of an output's stage."""
    name = path.name[:_NAME_BYTES]
    while len(os.fsencode(name)) > _NAME_BYTES:  # Windows and macOS refuse half a character
        name = name[:-1]
    return path.with_name(f".{name}{STAGE_SUFFIX}")


@contextmanager
def staging(path: Path, resumable: bool = False) -> Iterator[Path]:
    """Lock the stage of `path`, and yield a folder in it for this job's drafts.

    The folder starts empty and is removed at the end. If `resumable`, it starts as the last job
    left it, and is kept when this job stops for any reason but bad input.
    """
    stage, keep = stage_of(path), resumable
    with ExitStack() as stack:
        with writing(path), uninterrupted():
            locks = _lock(stage, path)
            stack.callback(lambda: _release(stage, locks, keep))
        folder = stage
        if not resumable:
            clear(stage)
            # Some mounts lock only within one machine, so each job also gets its own folder.
            with writing(path):
                (folder := stage / new_token()).mkdir()
        try:
            yield folder
        except InputError:
            keep = False
            raise
        keep = False


def _lock(stage: Path, path: Path) -> ExitStack:
    """Create the stage and lock it. Closing the returned stack releases the lock."""
    if stage.is_symlink():
        raise InputError(f"{stage} is a link, and the output is staged there. Remove it.")
    while True:
        # The job before this one may be removing the stage at any of these steps.
        with suppress(FileNotFoundError), ExitStack() as locks:
            lock = _open_lock(stage, path)
            locks.callback(os.close, lock)
            if (locked := try_lock(lock)) is None:
                locks.enter_context(_owning(stage, path))
            elif not locked:
                raise InputError(
                    f"Another job is writing {path}. Wait for it to end, or write elsewhere."
                )
            if os.path.samestat(os.fstat(lock), (stage / _LOCK).stat()):
                return locks.pop_all()
        path.parent.stat()  # raises if the whole folder is gone


def _open_lock(stage: Path, path: Path) -> int:
    """Create the stage if it is missing, and return a descriptor of its lock file."""
    with suppress(FileExistsError):
        stage.mkdir(_system.STAGE_MODE)
        return os.open(stage / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        stage.chmod(stage.stat().st_mode & stat.S_ISGID | stat.S_IRWXU)  # fails unless we own it
        return os.open(stage / _LOCK, os.O_RDWR | os.O_CREAT, 0o600)
    except PermissionError:
        raise InputError(
            f"Another user's job is writing {path}, or was killed and left {stage}. Wait for it "
            "to end, have that folder deleted, or write elsewhere."
        ) from None


@contextmanager
def _owning(stage: Path, path: Path) -> Iterator[None]:
    """Lock a stage without `flock`, by creating a file that only one job can create."""
    from filelock import SoftFileLock, Timeout

    try:
        held = SoftFileLock(stage / _OWNER, thread_local=False).acquire(_OWNER_TIMEOUT)
    except Timeout:
        raise InputError(
            f"Another job is writing {path}. Wait for it to end, or write elsewhere. If it was "
            f"killed on another machine, delete {stage / _OWNER}."
        ) from None
    with held:
        yield


def _release(stage: Path, locks: ExitStack, keep: bool) -> None:
    """Unlock a stage, and delete it unless `keep` is set."""
    with uninterrupted(), suppress(OSError):  # the next job clears whatever is left
        with locks:
            if keep:
                return
            # The lock file goes last, so that nothing of the next job's can be deleted.
            clear(stage)
            delete_lock(stage / _LOCK, locks.close)
        stage.rmdir()  # NFS refuses while a deleted file in the folder is open


def clear(stage: Path) -> None:
    """Delete what can be deleted in a stage, except the files that lock it."""
    for entry in set(stage.glob("*")) - {stage / _LOCK, stage / _OWNER}:
        with suppress(OSError):
            if entry.is_dir() and not entry.is_symlink():
                for folder, _, _ in os.walk(entry):  # a draft may have become read-only
                    with suppress(OSError):
                        Path(folder).chmod(stat.S_IRWXU)
                shutil.rmtree(entry, ignore_errors=True)
            else:
                entry.unlink()


def check_writable(path: Path) -> None:
    """Refuse a path that can have no stage beside it, or that a draft cannot be renamed to."""
    folder = path.parent
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises for want of permission)
        raise InputError(f"Cannot write {path}: there is no folder {folder}. Make it first.")
    if not _system.may_write_in(folder):
        raise InputError(f"Cannot write {path}: the folder is read-only. Write elsewhere.")
    if _system.is_too_long(path):
        raise InputError(f"Cannot write {path}: the name is too long. Choose a shorter one.")
    if path.exists() and not os.access(path, os.R_OK | os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only. Write elsewhere.")
    if path.is_file() and not _system.may_replace(path):
        raise InputError(
            f"Cannot write {path}: in this folder only its owner may replace it. Write elsewhere."
        )
    if path.is_dir() and path.suffix.lower() != ".zarr" and is_vacant(path):
        raise InputError(f"Cannot write {path}: it is a folder. Give a name inside it.")
    if path.is_dir() and path.stat().st_dev != folder.stat().st_dev:
        raise InputError(f"Cannot write {path}: it is a mount point. Give a name inside it.")


def check_replaceable(path: PathLike, overwrite: bool, inputs: Places = ()) -> None:
    """Refuse a path that `replacing` would refuse, without writing anything."""
    path = local(path)
    check_writable(path)
    if not is_vacant(path):
        check_not_input(path, inputs)
        check_is_file(path)
        if h5py.is_hdf5(path) and not _holds_only_maps(path):
            raise not_replaceable(path, "an HDF5 file, which may hold other data")
        if not overwrite:
            raise already_exists(path)
        check_closed(path)


def _holds_only_maps(path: Path) -> bool:
    """Return whether `export` wrote this NetCDF file, and nothing has been added to it."""
    with suppress(OSError, ValueError), h5py.File(path, locking=False) as file:
        listed = listed_arrays({CONTENTS: plain(file.attrs.get(CONTENTS, "[]"))})
        return "streampca_kind" not in file.attrs and bool(listed) and {*file} == {*listed}
    return False


@contextmanager
def replacing(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a draft's path with the same suffix, and rename it to `path` on success."""
    check_replaceable(path, overwrite)
    suffix, path = Path(path).suffix, local(path)
    with staging(path) as stage, writing(path):
        draft = stage / f"draft{suffix}"
        yield draft
        check_replaceable(path, overwrite)
        publish(draft, path)


@contextmanager
def writing(place: Path | str) -> Iterator[None]:
    """Turn an error in writing to a path or a URL into a message that names it."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Free some space, or write to another disk"
        else:
            cause = str(error.strerror or error).rstrip(".")
        raise StreamPCAError(f"Cannot write {shown(place)}: {cause}.") from safe_cause(error)
    except Exception as error:  # each kind of object storage has errors of its own
        if isinstance(place, Path) or isinstance(error, StreamPCAError):
            raise
        raise StreamPCAError(f"Cannot write {shown(place)}: {error}") from None


def check_room(path: Path, size: int) -> None:
    """Refuse an output if its disk has less than `size` bytes free."""
    free = shutil.disk_usage(path.parent).free
    if size > free:
        raise StreamPCAError(
            f"Cannot write {path}: it needs {size_text(size)} of disk space, and "
            f"{size_text(free)} is free. Free some space, or write to another disk."
        )
