"""Files, names and signals on Linux and macOS."""

import errno
import fcntl
import mmap
import os
import resource
import select
import shlex
import shutil
import signal
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

assert sys.platform != "win32"  # on other systems, mypy skips the rest of this file

# Reading and writing

PEEKING = os.O_RDONLY | os.O_NONBLOCK
"""The flags of `os.open` for reading a file's bytes, without waiting if the file is a pipe."""

_HUGE_PAGE = 2**21
_FICLONE = 0x40049409  # Linux's request for a reflink
_UNSUPPORTED = errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS


def read_at(descriptor: int, out: memoryview, offset: int) -> int:
    """Read bytes from an offset into `out`, and return their count. Threads may share the file."""
    return os.preadv(descriptor, [out], offset)


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    """Write all the bytes at an offset, and leave the file's position as it is."""
    rest = memoryview(data).cast("B")
    while rest:
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count


def allocate(descriptor: int, start: int, size: int) -> None:
    """Set a file's size, and reserve the disk space from `start` on if the file system can."""
    if sys.platform == "linux" and size > start:
        with _where_supported():
            os.posix_fallocate(descriptor, start, size - start)
    os.ftruncate(descriptor, size)


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's list of names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with _where_supported():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _where_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def copy_file(path: Path, copy: Path) -> None:
    """Copy a file into a private folder, by a reflink where the file system has them."""
    with copy.open("xb") as target:
        if _reflink(path, target):
            return
    shutil.copyfile(path, copy)


def has_reflinks(path: Path) -> bool:
    """Return whether a copy of a file can share its blocks, and so take no time or disk space."""
    with TemporaryFile(dir=path.parent) as trial:
        return _reflink(path, trial)


def _reflink(path: Path, target: IO[bytes]) -> bool:
    if sys.platform == "linux":
        with suppress(OSError), path.open("rb") as source:
            fcntl.ioctl(target, _FICLONE, source.fileno())
            return True
    return False


# Hints for the page cache


def read_ahead(descriptor: int, offset: int, length: int) -> None:
    """Say that a range of a file will soon be read."""
    if sys.platform == "linux":
        os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_WILLNEED)


def evict(descriptor: int, offset: int, length: int) -> None:
    """Say that a range of a file, and what lies just before it, will not be read again soon."""
    if sys.platform == "linux" and length:
        before = offset % _HUGE_PAGE  # the kernel drops a page only if all of it is in the range
        os.posix_fadvise(descriptor, offset - before, before + length, os.POSIX_FADV_DONTNEED)


def release_pages(mapped: mmap.mmap) -> None:
    """Give up the touched pages of a memory map, which count as the memory of this process."""
    mapped.madvise(mmap.MADV_DONTNEED)


# Replacing a file

STAGE_MODE = stat.S_IRWXU
"""The mode of a folder of drafts. Only its owner may look inside."""


def replace(source: Path, target: Path) -> None:
    """Rename a file or a folder in one step, over any file that has the new name."""
    source.replace(target)


def is_in_use(path: Path) -> bool:
    """Return whether a file cannot be replaced now, because a program has it open.

    That is never so here: the program goes on reading the old file.
    """
    return False


def may_write_in(folder: Path) -> bool:
    """Return whether this user may add files and folders to a folder."""
    return os.access(folder, os.W_OK | os.X_OK)


def may_replace(path: Path) -> bool:
    """Return False for another user's file in a folder with the sticky bit, such as /tmp."""
    folder = path.parent.stat()
    owners = 0, path.stat().st_uid, folder.st_uid
    return not folder.st_mode & stat.S_ISVTX or os.geteuid() in owners


def copy_access(old: Path, new: Path) -> None:
    """Copy the group, the owner, the mode and any access lists, as far as this user may."""
    wanted, own = old.stat(), new.stat()
    with suppress(OSError):
        os.chown(new, -1, wanted.st_gid)
        os.chown(new, wanted.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(old, new)
        os.utime(new, ns=(own.st_atime_ns, own.st_mtime_ns))  # keep the new file's own times
    if new.stat().st_gid != wanted.st_gid:
        # The file has a different group now. Give that group only the rights that everybody has.
        mode = stat.S_IMODE(wanted.st_mode)
        with suppress(OSError):
            new.chmod(mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3)


# Names


def with_slashes(path: str) -> str:
    """Return a local path with "/" between its parts, as in a URL or the name of a dataset."""
    return path


def name_fault(path: str) -> str:
    """Return why the system allows no file at this path, or "" if it allows one."""
    return ""


def is_too_long(path: Path) -> bool:
    """Return whether a file's name is longer than its folder allows."""
    return len(os.fsencode(path.name)) > os.pathconf(path.parent, "PC_NAME_MAX")


def command_line(words: Sequence[str]) -> str:
    """Return words as they are typed in the system's shell, with quotes where they need them."""
    return shlex.join(words)


# Processes and signals

TERMINATE = signal.SIGTERM
"""The signal by which another program asks this one to stop."""

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def after_fork(action: Callable[[], None]) -> None:
    """Have each forked child of this process call a function."""
    os.register_at_fork(after_in_child=action)


def address_limits() -> list[int]:
    """Return the bytes that `ulimit -v` and `ulimit -d` allow, for each that is set."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return [limit for limit in limits if limit != resource.RLIM_INFINITY]


def bound_cores() -> int | None:
    """Return the number of cores to which this process is bound, or None if that is unknown."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else None


def peak_memory() -> int:
    """Return the most bytes that this process has had in RAM at once."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's `getrusage` would also count the process that started this one.
    lines = Path("/proc/self/status").read_bytes().splitlines()
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith(b"VmHWM")), 0)


def is_closed_output(error: Exception) -> bool:
    """Return whether an error came because the reader of stdout or stderr left, as `head` does.

    A broken network connection raises the same error, and must not pass in silence.
    """
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLOUT)
    is_closed = any(events & (select.POLLERR | select.POLLHUP) for _, events in outputs.poll(0))
    return isinstance(error, BrokenPipeError) and is_closed
