"""Putting a finished file in its place, and checking beforehand that it may go there."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py

from ..._errors import InputError
from ..files import shown
from .claim import claimed, new_token
from .faults import uninterrupted, writing
from .target import PathLike, Places, foreign, is_input, is_same_file, is_vacant, resolve, taken


def publish(draft: Path, path: Path, stage: Path) -> None:
    """Rename a finished file or folder to `path`, which the caller has just checked."""
    with uninterrupted(), ExitStack() as undo:
        if draft.is_file() and path.is_file():
            shutil.copymode(path, draft)
        elif os.path.lexists(path):  # only a file replaces a file in one step
            old = path.rename(stage / f"replaced-{new_token()}")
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
    if path.is_dir() and path.suffix.lower() != ".zarr" and is_vacant(path):
        raise InputError(f"Cannot write {path}: it is a folder. Give a name inside it.")
    if path.is_dir() and path.stat().st_dev != folder.stat().st_dev:
        raise InputError(f"Cannot write {path}: it is a mount point. Give a name inside it.")


def check_is_file(path: Path) -> None:
    if not path.is_file():
        raise foreign(path, "a folder of other things" if path.is_dir() else "not a regular file")


def check_plain_file(
    path: Path, overwrite: bool, places: Places, kind: str, is_kind: Callable[[bytes], bool]
) -> None:
    """An output that is a whole file replaces only one whose first bytes are of its kind."""
    if is_vacant(path):
        return
    check_is_file(path)
    if any(is_same_file(path, place) for place, _ in places):
        raise is_input(path)
    with path.open("rb") as file:
        if not is_kind(file.read(1024)):
            raise foreign(path, f"not {kind}")
    if not overwrite:
        raise taken(path)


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
