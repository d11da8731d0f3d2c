"""Renames finished drafts into place, so that neither an error nor a kill leaves half of one."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import mkdtemp

from .._signals import uninterrupted


def publish(draft: Path, path: Path, check: Callable[[], None] | None = None) -> None:
    """Flush a finished draft to the disk and rename it to `path`.

    `check` runs between the two, because the flush can take long. It may raise to stop the rename.
    """
    publish_together([(draft, path)], draft.parent, check)


def publish_together(
    changes: Sequence[tuple[Path | None, Path]],
    stage: Path,
    check: Callable[[], None] | None = None,
) -> None:
    """Rename each draft to its path in turn, and undo every rename if one fails.

    A draft of None only removes what is at its path. Whatever is replaced moves into the stage.
    """
    for draft, path in changes:
        if draft:
            _prepare(draft, path)
    if check:
        check()
    with uninterrupted(), ExitStack() as undo:
        for number, (draft, path) in enumerate(changes, 1):
            if draft and draft.is_file() and path.is_file():
                if number < len(changes):  # nothing can fail after the last
                    undo.callback(os.replace, shutil.copy2(path, _aside(stage)), path)
                draft.replace(path)  # in one step, so that the path always exists
                continue
            if os.path.lexists(path):
                undo.callback(path.replace(_aside(stage)).replace, path)
            if draft:
                undo.callback(draft.replace(path).replace, draft)
        undo.pop_all()
    for folder in {path.parent for _, path in changes}:
        with suppress(OSError):  # the output is in place, even if its folder may not be opened
            _flush(folder)


def _aside(stage: Path) -> Path:
    """Return a new name in the stage, for something that is to be deleted with the stage."""
    return Path(mkdtemp(prefix="replaced-", dir=stage), "old")


def _prepare(draft: Path, path: Path) -> None:
    """Flush a draft to the disk, and give it the owner and mode of what it replaces.

    If a folder is replaced, every new file gets those of the first file in the old folder.
    """
    old_folder = path if path.is_dir() else None
    old_file = next(filter(Path.is_file, path.iterdir() if old_folder else [path]), None)
    for entry in (*draft.rglob("*"), draft):
        _flush(entry)
        if old := old_folder if entry.is_dir() else old_file:
            _copy_access(old, entry)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (
            errno.EINVAL,
            errno.EOPNOTSUPP,
            errno.ENOSYS,
        ):  # fsync is unsupported
            raise
    finally:
        os.close(descriptor)


def _copy_access(old: Path, new: Path) -> None:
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
