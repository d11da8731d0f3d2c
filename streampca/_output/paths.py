"""The path or URL of an output, and the path of a dataset within it."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import TypeAlias

from .._errors import InputError
from .._privacy import shown
from .._stores.files import File
from .._system import name_fault

PathLike: TypeAlias = str | os.PathLike[str]
Places: TypeAlias = Sequence[tuple[str, str]]  # pairs of a file or store, and a dataset in it


def resolve(path: PathLike) -> Path | str:
    """Return a local path with its links followed, or a URL as text."""
    file = File.at(path)
    if file.remote:
        return file.path.rstrip("/")
    if (fault := name_fault(file.name)) and not (file.is_folder() or os.path.isfile(file.path)):  # noqa: PTH113 (any name)
        raise InputError(f"{file.name} cannot name a file: {fault}. Choose another name.")
    return Path(file.path).resolve()


def suffix_of(path: PathLike) -> str:
    """Return the suffix of a path or a URL, in lower case and without the URL's query."""
    return PurePath(File.at(path).name).suffix.lower()


def local(path: PathLike) -> Path:
    """Return a local path with its links followed. Refuse a URL."""
    place = resolve(path)
    if isinstance(place, str):
        raise InputError(
            f'Cannot write {shown(place)}: only Zarr goes to a URL. End the name in ".zarr", '
            "or write a local file."
        )
    return place


def groups_above(name: str) -> list[str]:
    """Return the paths of the groups above a dataset, outermost first and without the root."""
    return [name[:at] for at, letter in enumerate(name) if letter == "/"]


def is_vacant(path: Path) -> bool:
    """Return whether a path is absent, or is an empty file or folder such as `mktemp` leaves."""
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def is_same_file(path: Path, other: str) -> bool:
    return Path(other).exists() and path.samefile(other)
