"""What an output format is given and must provide, and the refusals that formats share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from types import EllipsisType
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._privacy import shown
from .._protocols import Matrix, Sink
from .._source.carried import Carried
from .._source.description import Auxiliary
from .._stores.files import File
from .paths import (
    PathLike,
    Places,
    is_vacant,
    local,
)
from .refusals import already_exists, check_is_file, check_not_input, not_replaceable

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
class Element:
    """A small value that is stored whole beside the arrays of an HDF5 file or a Zarr store."""

    value: Any
    """An array, a flag or text; or, for a group, a mapping from names to elements."""

    attrs: Mapping[str, str]

    def write(
        self, group: Any, name: str | None, create: Callable[[Any, str | None, Any], Any]
    ) -> Any:
        """Store the element in a group of h5py or Zarr, and return the new array or group.

        `create(group, name, value)` makes one array with that library.
        """
        if isinstance(self.value, Mapping):
            node = group.create_group(name)
            for key, member in self.value.items():
                member.write(node, key, create)
        else:
            node = create(group, name, self.value)
        node.attrs.update(self.attrs)
        return node


@dataclass(frozen=True)
class Extras:
    """What goes into an output beside its arrays."""

    carried: Carried | None = None
    """The first columns of a table."""

    elements: Mapping[str, Element] = field(default_factory=dict)
    """Small values, by path. Each replaces the array or the whole group that has its path."""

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
        shapes = dict(self.shapes)
        for name, element in self.extras.elements.items():
            shapes[name] = getattr(element.value, "shape", (...,))
        return shapes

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
class Writer:
    """The code of one output format. A row of `_format_table.OUTPUTS` names it."""

    check: Callable[[Destination], None]
    """Refuses a destination that may not be written. It runs before the work and again after."""

    draft: Callable[[Destination, Mapping[str, Layout]], AbstractContextManager[Draft]]
    """Begins the output in its stage, given the layout of each dataset."""

    written: Callable[[File, str, Axes, Extras], Matrix]
    """Opens an array of a finished output, given its name and the axes that it was written with."""

    types: tuple[np.dtype, ...] = ()
    """The only types that the format can hold, of which the first is the default. Empty for any."""

    commit_memory: Callable[[Layout], int] = lambda layout: 0
    """Returns the least memory in which an array can be committed, if that grows with the array."""

    stored_name: Callable[[Path | str, str], str] = lambda place, name: name
    """Returns the name under which a file stores the dataset that the user named."""

    check_new: Callable[[PathLike, Destination], None] = lambda path, out: None
    """Refuses to create a file that would not be valid. `path` is as the user spelled it."""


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
