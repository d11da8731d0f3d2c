"""Where an output goes, what it looks like, and the words for refusing it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from ..._axes import Axes
from ..._errors import InputError
from ..._protocols import Sink
from ..files import File, shown

PathLike: TypeAlias = str | os.PathLike[str]
Places: TypeAlias = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Target:
    path: PathLike | None  # None is memory
    dataset: str
    overwrite: bool = False


@dataclass(frozen=True)
class Layout:
    axes: Axes
    dtype: np.dtype
    attrs: Mapping[str, Any]  # JSON scalars
    rows: int  # the samples that one write usually has

    @property
    def nbytes(self) -> int:
        return prod(self.axes.shape) * np.dtype(self.dtype).itemsize


class StagedSink(Sink, Protocol):
    @property
    def token(self) -> str:
        """The same in two runs only if the second goes on with what the first wrote."""

    @property
    def array(self) -> np.ndarray | None:
        """The N-d result, if the target is memory."""


class Draft(NamedTuple):
    """An output under way: a sink for each dataset, and the step that publishes them."""

    sinks: Sequence[StagedSink]
    commit: Callable[[], None]


def resolve(path: PathLike) -> Path | str:
    """A local path with its links followed, or a URL."""
    file = File.at(path)
    return file.path.rstrip("/") if file.remote else Path(file.path).resolve()


def dataset_name(dataset: str) -> str:
    parts = [part for part in dataset.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or not dataset.isprintable():
        raise InputError(f"{dataset!r} cannot name a dataset. Choose another `out_dataset=`.")
    return "/".join(parts)


def lineage(name: str) -> list[str]:
    """The groups above a dataset, outermost first and without the root."""
    return [name[:at] for at, letter in enumerate(name) if letter == "/"]


def is_vacant(path: Path) -> bool:
    """Whether nothing is lost by replacing a path: `mktemp` leaves an empty file or folder."""
    if path.is_dir():
        return not any(path.iterdir())
    return not path.exists() or (path.is_file() and path.stat().st_size == 0)


def is_same_file(path: Path, other: str) -> bool:
    return Path(other).exists() and path.samefile(other)


def taken(name: object, remedy: str = "choose another name") -> InputError:
    return InputError(
        f"{shown(name)} already exists. Use `overwrite=True` to replace it, or {remedy}."
    )


def is_input(name: object) -> InputError:
    return InputError(
        f"{shown(name)} is the input of this job, which is never changed. "
        "Choose another name for the output."
    )


def foreign(name: object, what: str) -> InputError:
    return InputError(
        f"{shown(name)} is {what}, so it is left as it is. Choose another name for the output."
    )
