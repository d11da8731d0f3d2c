"""Copies a user's file into the stage, where it can be changed without risk."""

import fcntl
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from .._errors import StreamPCAError
from .._text import size_text

_FICLONE = 0x40049409  # Linux's request for a reflink


def copy_file(path: Path, copy: Path) -> None:
    """Copy a file, by a reflink where the file system has them."""
    with copy.open("xb") as target:
        if _reflink(path, target):
            return
    shutil.copyfile(path, copy)


def check_room_for_copy(path: Path, more: int = 0) -> None:
    """Refuse to add to a file unless its disk has room for a copy of it, and for `more` bytes."""
    needed, free = path.stat().st_size + more, shutil.disk_usage(path.parent).free
    if more <= free < needed:
        with TemporaryFile(dir=path.parent) as trial:
            needed = more if _reflink(path, trial) else needed
    if needed > free:
        raise StreamPCAError(
            f"Cannot write {path}: results are added to a copy of it, which needs "
            f"{size_text(needed)} of disk space, and {size_text(free)} is free. Free some space, "
            "or write the result to a file of its own."
        )


def _reflink(path: Path, target: IO[bytes]) -> bool:
    """Try to let `target` share the blocks of a file, and return whether that worked.

    Such a copy takes neither time nor disk space.
    """
    if sys.platform == "linux":
        with suppress(OSError), path.open("rb") as source:
            fcntl.ioctl(target, _FICLONE, source.fileno())
            return True
    return False
