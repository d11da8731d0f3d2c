"""The refusals that all output formats share, so that each has one wording."""

from pathlib import Path

from .._errors import InputError
from .._privacy import shown
from .._system import is_in_use
from .paths import Places, is_same_file, resolve


def already_exists(name: object, remedy: str = "choose another name") -> InputError:
    """Return the error for something that only `overwrite=True` replaces."""
    return InputError(
        f"{shown(name)} already exists. Use `overwrite=True` to replace it, or {remedy}."
    )


def is_input(name: object) -> InputError:
    """Return the error for an output that would replace the job's input."""
    return InputError(
        f"{shown(name)} is the input of this job, which is never changed. "
        "Choose another name for the output."
    )


def not_replaceable(name: object, what: str) -> InputError:
    """Return the error for something that not even `overwrite=True` replaces."""
    return InputError(
        f"{shown(name)} is {what}, so it is left as it is. Choose another name for the output."
    )


def check_not_input(place: Path | str, inputs: Places) -> None:
    """Refuse to replace a file or store that the job reads, even under another name."""
    for other, _ in inputs:
        if isinstance(place, Path):
            is_same = is_same_file(place, other)
        else:
            is_same = shown(place) == shown(resolve(other))
        if is_same:
            raise is_input(place)


def check_is_file(path: Path) -> None:
    """Refuse to replace anything but a regular file."""
    if not path.is_file():
        raise not_replaceable(
            path, "a folder of other things" if path.is_dir() else "not a regular file"
        )


def open_elsewhere(path: Path) -> str:
    """Return the message for a file that another program or library has open."""
    return (
        f"{path} is open in another program, or in another library of this one. "
        "Close it there, or write to another file."
    )


def check_closed(path: Path) -> None:
    """Refuse a file that the system will not replace, because a program has it open."""
    if path.is_file() and is_in_use(path):
        raise InputError(open_elsewhere(path))
