"""Renames finished drafts into place, so that neither an error nor a kill leaves half of one."""

import os
import secrets
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from .._signals import uninterrupted
from .._system import copy_access, flush, replace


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
                    shutil.copy2(path, old := _aside(stage))
                    undo.callback(replace, old, path)
                replace(draft, path)  # in one step, so that the path always exists
                continue
            if os.path.lexists(path):
                replace(path, old := _aside(stage))
                undo.callback(replace, old, path)
            if draft:
                replace(draft, path)
                undo.callback(replace, path, draft)
        undo.pop_all()
    for folder in {path.parent for _, path in changes}:
        with suppress(OSError):  # the output is in place, even if its folder may not be opened
            flush(folder)


def _aside(stage: Path) -> Path:
    """Return a new name in the stage, for something that is to be deleted with the stage."""
    return stage / f"replaced-{secrets.token_hex(8)}"


def _prepare(draft: Path, path: Path) -> None:
    """Flush a draft to the disk, and give it the owner and mode of what it replaces.

    If a folder is replaced, every new file gets those of the first file in the old folder.
    """
    old_folder = path if path.is_dir() else None
    old_file = next(filter(Path.is_file, path.iterdir() if old_folder else [path]), None)
    for entry in (*draft.rglob("*"), draft):
        flush(entry)
        if old := old_folder if entry.is_dir() else old_file:
            copy_access(old, entry)
