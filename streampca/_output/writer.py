"""What an output format is given and must provide, and the refusals that formats share."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path, PurePath
from types import EllipsisType
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._privacy import shown
from .._protocols import Matrix, Sink
from .._source.carried import Carried
from .._source.description import Auxiliary
from .._stores.files import File

PathLike: TypeAlias = str | os.PathLike[str]
Places: TypeAlias = Sequence[tuple[str, str]]  # each a file or store, and a dataset in it
Shape: TypeAlias = tuple[int | EllipsisType, ...]  # it ends in ... while the rest is not known


@dataclass(frozen=True)
class Layout:
    """One array of an output."""

    axes: Axes
    dtype: np.dtype
    attrs: Mapping[str, Any]  # JSON scalars
    rows: int  # the samples that one write usually has
    memory: int = 2**26  # the bytes that a commit may take, once the sinks are full
    auxiliary: Mapping[str, Auxiliary] = field(default_factory=dict)  # coordinates, by name

    @property
    def nbytes(self) -> int:
        return prod(self.axes.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Extras:
    """What goes into an output beside its arrays."""

    carried: Carried | None = None
    """The first columns of a table."""

    elements: Mapping[str, Any] = field(default_factory=dict)
    """By path, small parts of an AnnData. Each replaces all that has its name."""

    @staticmethod
    def carrying(matrix: Matrix, carry: str | Sequence[str] | None) -> "Extras":
        carried = None if carry is None else Carried(matrix, carry)
        return Extras(carried if carried and carried.columns else None)


NO_EXTRAS = Extras()


class StagedSink(Sink, Protocol):
    @property
    def token(self) -> str:
        """Names the draft. Two runs have the same token only if the second resumes the first."""

    @property
    def array(self) -> np.ndarray | None:
        """The N-d result, if the target is memory."""


@dataclass(frozen=True)
class Destination:
    """The file or store that a job writes to."""

    place: Path | str  # a path with its links followed, or a URL
    shapes: Mapping[str, Shape]  # by dataset
    overwrite: bool
    inputs: Places  # never to be replaced
    resume: str | None  # the key of the job, if a stopped run should keep its draft
    source: Matrix | None  # the input whose samples the output has
    extras: Extras = NO_EXTRAS

    @property
    def path(self) -> Path:
        """The place, for a format that cannot go to a URL."""
        return local(self.place)

    @property
    def nodes(self) -> dict[str, Shape]:
        """The datasets and the elements."""
        elements = self.extras.elements.items()
        return {**self.shapes, **{name: getattr(it, "shape", (...,)) for name, it in elements}}

    def exists(self, name: object) -> InputError:
        """The refusal of a node whose name is taken."""
        remedy = "annotate a copy" if self.extras.elements else "choose another `out_dataset=`"
        return already_exists(name, remedy)

    def check_columns(self, own: Iterable[str]) -> None:
        """Refuse to carry a column that has the name of one of the table's own."""
        carried = set(self.extras.carried.columns if self.extras.carried else ())
        for name in filter(carried.__contains__, own if carried else ()):
            raise InputError(
                f'{shown(self.place)} gets a column "{name}" of its own, so `carry=` cannot copy '
                "one of that name. Leave it out, or rename it in the input."
            )


@dataclass(frozen=True)
class Draft:
    """An unfinished output."""

    sinks: Sequence[StagedSink]
    """One for each dataset."""

    commit: Callable[[], None]
    """Finishes the output and publishes it, once the sinks are full and the last check passes."""

    wait: Callable[[], None] = lambda: None
    """Runs before that check, to let other programs release the destination."""


@dataclass(frozen=True)
class OutputFormat:
    """A row of the table of output formats."""

    suffixes: tuple[str, ...]
    """In lower case. Messages suggest the first."""

    holds: Literal["named arrays", "one array", "columns"]
    """With "columns" a file is a table: a row for each sample, and its arrays side by side."""

    check: Callable[[Destination], None]
    """Refuses a destination that may not be written. It runs before the work and again after."""

    draft: Callable[[Destination, Mapping[str, Layout]], AbstractContextManager[Draft]]
    """Begins the output in its stage, given the layout of each dataset."""

    types: tuple[np.dtype, ...] = ()
    """All that it can hold, if not every type. The first serves where the user names none."""

    commit_memory: Callable[[Layout], int] = lambda layout: 0
    """Gives the least memory in which an array can be committed, if that grows with the array."""

    keeps_shard: bool = True
    """Whether a file can say which shard it holds."""


def resolve(path: PathLike) -> Path | str:
    """A local path with its links followed, or a URL."""
    file = File.at(path)
    return file.path.rstrip("/") if file.remote else Path(file.path).resolve()


def suffix_of(path: PathLike) -> str:
    """In lower case. Of a URL, the query is left out."""
    return PurePath(File.at(path).name).suffix.lower()


def local(path: PathLike) -> Path:
    place = resolve(path)
    if isinstance(place, str):
        raise InputError(
            f'Cannot write {shown(place)}: only Zarr goes to a URL. End the name in ".zarr", '
            "or write a local file."
        )
    return place


def groups_above(name: str) -> list[str]:
    """The groups above a dataset, outermost first and without the root."""
    return [name[:at] for at, letter in enumerate(name) if letter == "/"]


def is_vacant(path: Path) -> bool:
    """Whether nothing is lost by replacing a path: `mktemp` leaves an empty file or folder."""
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def is_same_file(path: Path, other: str) -> bool:
    return Path(other).exists() and path.samefile(other)


def check_not_input(place: Path | str, inputs: Places) -> None:
    """Refuse to replace a whole file or store that a job reads, under whatever name."""
    for other, _ in inputs:
        if isinstance(place, Path):
            is_same = is_same_file(place, other)
        else:
            is_same = shown(place) == shown(resolve(other))
        if is_same:
            raise is_input(place)


def already_exists(name: object, remedy: str = "choose another name") -> InputError:
    return InputError(
        f"{shown(name)} already exists. Use `overwrite=True` to replace it, or {remedy}."
    )


def is_input(name: object) -> InputError:
    return InputError(
        f"{shown(name)} is the input of this job, which is never changed. "
        "Choose another name for the output."
    )


def not_replaceable(name: object, what: str) -> InputError:
    """The refusal of something that not even `overwrite=True` replaces."""
    return InputError(
        f"{shown(name)} is {what}, so it is left as it is. Choose another name for the output."
    )


def check_is_file(path: Path) -> None:
    if not path.is_file():
        raise not_replaceable(
            path, "a folder of other things" if path.is_dir() else "not a regular file"
        )


def check_whole_file(out: Destination, kind: str, is_kind: Callable[[bytes], bool]) -> None:
    """The check for a format that replaces the whole file. `is_kind` gets the first bytes."""
    path = out.path
    if is_vacant(path):
        return
    check_is_file(path)
    check_not_input(path, out.inputs)
    with path.open("rb") as file:
        if not is_kind(file.read(1024)):
            raise not_replaceable(path, f"not {kind}")
    if not out.overwrite:
        raise already_exists(path)
