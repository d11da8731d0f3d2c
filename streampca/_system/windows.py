"""Files, names and signals on Windows. `posix.py` says what each function promises."""

import ctypes
import errno
import mmap
import msvcrt
import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes.wintypes import DWORD, HANDLE
from io import FileIO
from pathlib import Path
from threading import Lock

assert sys.platform == "win32"  # on other systems, mypy skips the rest of this file

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateFileW.restype = HANDLE
_security = ctypes.WinDLL("advapi32")

_ACCESS_DENIED, _SHARING_VIOLATION = 5, 32  # error codes
_READ_DATA, _ADD_FOLDER = 1, 4  # rights of access
_SHARE_NONE, _SHARE_ALL = 0, 7
_OPEN_EXISTING, _FOLDERS_TOO = 3, 0x02000000
_SET_SPARSE = 0x900C4  # the request FSCTL_SET_SPARSE
_ACCESS_LIST = 4  # the part of a security descriptor that says who may do what

# Reading and writing

PEEKING = os.O_RDONLY | os.O_BINARY

_positions: dict[int, Lock] = {}  # for each descriptor, the lock on its position


def read_at(descriptor: int, out: memoryview, offset: int) -> int:
    with _at(descriptor, offset) as file:
        return file.readinto(out) or 0


def write_at(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    rest = memoryview(data).cast("B")
    with _at(descriptor, offset) as file:
        while rest:
            rest = rest[file.write(rest) :]


def allocate(descriptor: int, start: int, size: int) -> None:
    """Move the end of the file, since Python's `truncate` would write zeros up to there."""
    handle = HANDLE(msvcrt.get_osfhandle(descriptor))
    if start >= size > os.fstat(descriptor).st_size:  # only sparse files grow without space
        _kernel.DeviceIoControl(handle, _SET_SPARSE, None, 0, None, 0, ctypes.byref(DWORD()), None)
    with _at(descriptor, size):
        if not _kernel.SetEndOfFile(handle):
            raise ctypes.WinError(ctypes.get_last_error())


@contextmanager
def _at(descriptor: int, offset: int) -> Iterator[FileIO]:
    """Yield a file at an offset, to one thread at a time.

    The position is restored, because libhdf5 assumes that it stays where libhdf5 left it.
    """
    with _positions.setdefault(descriptor, Lock()), FileIO(descriptor, "r+", False) as file:
        before = file.tell()
        try:
            file.seek(offset)
            yield file
        finally:
            file.seek(before)


def flush(path: Path) -> None:
    """Flush a file, which must be open for writing. Windows has no way to flush a folder."""
    if path.is_file():
        with path.open("r+b", buffering=0) as file:
            os.fsync(file.fileno())


def copy_file(path: Path, copy: Path) -> None:
    """Copy a file's access list before its bytes, since a folder of drafts is not private."""
    copy.touch(exist_ok=False)
    copy_access(path, copy)
    shutil.copyfile(path, copy)


def has_reflinks(path: Path) -> bool:
    return False


# Windows takes no hints for its page cache, and does not count mapped pages as committed memory.


def read_ahead(descriptor: int, offset: int, length: int) -> None:
    pass


def evict(descriptor: int, offset: int, length: int) -> None:
    pass


def release_pages(mapped: mmap.mmap) -> None:
    pass


# Replacing a file

STAGE_MODE = 0o777
"""A draft keeps the access list of the folder that it was made in, even after it is renamed. A
private folder would therefore leave outputs that no colleague can read."""

_PATIENCE = 2.0  # seconds


def _tries() -> Iterator[None]:
    """Yield again and again for a short time, since virus scanners briefly open new files."""
    deadline = time.monotonic() + _PATIENCE
    yield
    while time.monotonic() < deadline:
        time.sleep(0.05)
        yield


def replace(source: Path, target: Path) -> None:
    for _ in _tries():
        with suppress(PermissionError):
            source.replace(target)
            return
    raise PermissionError(
        errno.EACCES,
        "Windows does not replace a file that a program has open, or one that is protected",
    )


def is_in_use(path: Path) -> bool:
    errors = (_error_of_opening(path, _READ_DATA, _SHARE_NONE) for _ in _tries())
    return all(error == _SHARING_VIOLATION for error in errors)


def may_write_in(folder: Path) -> bool:
    """Ask for the right itself, because `os.access` ignores access lists."""
    return _error_of_opening(folder, _ADD_FOLDER, _SHARE_ALL) != _ACCESS_DENIED


def may_replace(path: Path) -> bool:
    return True


def copy_access(old: Path, new: Path) -> None:
    """Copy the access list, if the file system has them."""
    size = DWORD()
    _security.GetFileSecurityW(str(old), _ACCESS_LIST, None, 0, ctypes.byref(size))
    rights = ctypes.create_string_buffer(size.value)
    if _security.GetFileSecurityW(str(old), _ACCESS_LIST, rights, size, ctypes.byref(size)):
        _security.SetFileSecurityW(str(new), _ACCESS_LIST, rights)


def _error_of_opening(path: Path, rights: int, sharing: int) -> int:
    """Open and close a file or a folder, and return the error code, which is 0 on success."""
    handle = _kernel.CreateFileW(
        str(path), rights, sharing, None, _OPEN_EXISTING, _FOLDERS_TOO, None
    )
    if handle == HANDLE(-1).value:
        return ctypes.get_last_error()
    _kernel.CloseHandle(HANDLE(handle))
    return 0


# Names

_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|(COM|LPT)[1-9¹²³]|CONIN\$|CONOUT\$) *(\..*)?", re.I)
_FORBIDDEN = re.compile(r'[<>:"|?*\\\x00-\x1f]')
_LONGEST_NAME = 255


def with_slashes(path: str) -> str:
    """Also drop the slash before a drive letter, which is left of the URL file:///C:/data."""
    return re.sub(r"\A/(?=[A-Za-z]:)", "", path).replace("\\", "/")


def name_fault(path: str) -> str:
    for name in os.path.splitdrive(path)[1].split("/"):
        if found := _FORBIDDEN.search(name):
            return f"Windows allows no {found[0]!r} in the name {name!r}"
        if _DEVICE.fullmatch(name):
            return f"Windows keeps the name {name!r} for a device"
        if name.endswith((".", " ")) and name not in (".", ".."):
            return f"Windows would drop the last character of the name {name!r}"
    return ""


def is_too_long(path: Path) -> bool:
    return len(path.name) > _LONGEST_NAME


def command_line(words: Sequence[str]) -> str:
    """Use double quotes, which both cmd and PowerShell understand."""
    return " ".join(
        word if re.fullmatch(r"[\w+=:./\\-]+", word) else '"' + word.replace('"', '""') + '"'
        for word in words
    )


# Processes and signals

TERMINATE = signal.SIGBREAK
"""Ctrl-Break. No other program can send a SIGTERM on Windows."""

STOP_SIGNALS = signal.SIGINT, signal.SIGBREAK


def after_fork(action: Callable[[], None]) -> None:
    pass


def address_limits() -> list[int]:
    return []


def bound_cores() -> int | None:
    import psutil

    return len(psutil.Process().cpu_affinity())


def peak_memory() -> int:
    import psutil

    return psutil.Process().memory_info().peak_wset


def is_closed_output(error: Exception) -> bool:
    """Write no bytes to stdout, since a closed pipe gives only the vague "Invalid argument"."""
    if not isinstance(error, OSError) or error.errno not in (errno.EINVAL, errno.EPIPE):
        return False
    stdout = HANDLE(msvcrt.get_osfhandle(1))
    return not _kernel.WriteFile(stdout, b"", 0, ctypes.byref(DWORD()), None)
