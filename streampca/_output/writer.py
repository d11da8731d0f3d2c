"""Defines what the writer of an output format is given, and what it must provide."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from types import EllipsisType
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._axes import Auxiliary, Axes
from .._errors import InputError
from .._privacy import shown
from .._protocols import Sink
from .._source.carried import Carried
from .._source.source import Source
from .._stores.files import File
from .paths import (
    PathLike,
    Places,
    is_vacant,
    local,
)
from .refusals import already_exists, check_closed, check_is_file, check_not_input, not_replaceable

Shape: TypeAlias = tuple[int | EllipsisType, ...]  # a final ... stands for axes not yet known


@dataclass(frozen=True)
class Layout:
    """The description of one array of an output."""

    axes: Axes
    dtype: np.dtype
    attrs: Mapping[str, Any]  # JSON scalars
    rows: int  # the usual number of samples in one write
    memory: int = 2**26  # the bytes of memory that the commit may use
    auxiliary: Mapping[str, Auxiliary] = field(default_factory=dict)  # further coordinates

    @property
    def nbytes(self) -> int:
        return prod(self.axes.shape) * np.dtype(self.dtype).itemsize


def box(shape: tuple[int, ...], most: int) -> tuple[int, ...]:
    """Return the largest box of at most `most` values that is contiguous in C order."""
    sides = []
    for length in reversed(shape):
        sides.append(max(min(int(length), most), 1))
        most //= max(length, 1)
    return tuple(reversed(sides))


@dataclass(frozen=True)
class Element:
    """A value that is stored beside the arrays of an HDF5 file or a Zarr store."""

    value: Any
    """An array, a `LabelArray`, a flag or text; or, for a group, elements by name."""

    attrs: Mapping[str, Any]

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
    """What an output holds besides its arrays."""

    carried: Carried | None = None
    """The input's labels, which become the first columns of a table, or arrays."""

    elements: Mapping[str, Element] = field(default_factory=dict)
    """Small values, by path. Each replaces the array or the whole group that has its path."""

    @staticmethod
    def carrying(source: Source, carry: str | Sequence[str] | None) -> "Extras":
        """Return the extras that copy the input's labels named in `carry`."""
        carried = None if carry is None else Carried(source.samples, source.name, carry)
        return Extras(carried if carried and carried.columns else None)


NO_EXTRAS = Extras()


class StagedSink(Sink, Protocol):
    """A sink that writes into a draft."""

    @property
    def token(self) -> str:
        """The draft's identity. Two runs share a token only if the second resumes the first."""

    @property
    def array(self) -> np.ndarray | None:
        """The result with all its axes if the target is memory, and otherwise None."""


@dataclass(frozen=True)
class Destination:
    """The file or store that a job writes to."""

    place: Path | str  # a path with its links followed, or a URL
    shapes: Mapping[str, Shape]  # by dataset
    overwrite: bool
    inputs: Places  # what the job reads, which must never be replaced
    resume: str | None  # the key of the job, if a stopped run should keep its draft
    source: Source | None  # the input whose samples the output has
    extras: Extras = NO_EXTRAS
    dimensions: Collection[str] = ()  # of the samples, whose labels are written without `carry`
    label_attrs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by label

    @property
    def path(self) -> Path:
        """The local path. A URL is refused, so only formats that need a local file use this."""
        return local(self.place)

    @property
    def nodes(self) -> dict[str, Shape]:
        """The shape of every dataset and every element, by path."""
        shapes = dict(self.shapes)
        for name, element in self.extras.elements.items():
            shapes[name] = getattr(element.value, "shape", (...,))
        return shapes

    def exists(self, name: object) -> InputError:
        """Return the error for a dataset or element whose name is already taken."""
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
class Indexes:
    """The paths at which a file names the rows and the columns of an array that is added to it."""

    samples: str | None = None
    features: str | None = None
    spelt: Callable[[list[str]], list[str]] = list
    """Returns the names of features in the one spelling in which they are compared."""


@dataclass(frozen=True)
class Draft:
    """An unfinished output."""

    sinks: Sequence[StagedSink]
    """One sink for each dataset."""

    commit: Callable[[], None]
    """Finishes the output and publishes it, once the sinks are full and the last check passes."""

    wait: Callable[[], None] = lambda: None
    """Waits, before the last check, for other programs to release the destination."""


@dataclass(frozen=True)
class Writer:
    """The code of one output format. A row of `_format_table.OUTPUTS` names it.

    A new format gives `check`, `draft` and `written`. The other fields have defaults. Many threads
    fill the draft's sinks in any order. So a format that must be written in order stores plain
    values in the stage, and converts them in the commit, as `_formats/tables/text_output.py` does.
    Such an output needs its room on the disk twice.
    """

    check: Callable[[Destination], None]
    """Refuses a destination that may not be written. It runs before the work and again after."""

    draft: Callable[[Destination, Mapping[str, Layout]], AbstractContextManager[Draft]]
    """Begins the output in its stage, given the layout of each dataset."""

    written: Callable[[File, str, Axes, Extras], Source]
    """Opens an array of a finished output, given its name and the axes that it was written with."""

    types: tuple[np.dtype, ...] = ()
    """The only types that the format can hold, of which the first is the default. Empty for any."""

    commit_memory: Callable[[Layout], int] = lambda layout: 0
    """Returns the least memory in which an array can be committed, if that grows with the array."""

    stored_name: Callable[[Path | str, str], str] = lambda place, name: name
    """Returns the name under which a file stores the dataset that the user named."""

    check_new: Callable[[PathLike, Destination], None] = lambda path, out: None
    """Refuses to create a file that would not be valid. `path` is as the user spelled it."""

    indexes: Callable[[Destination], Mapping[str, Indexes]] = lambda out: {}
    """Returns the indexes of each dataset, if it is added to a file that keeps its names."""


def check_whole_file(out: Destination, kind: str, is_kind: Callable[[bytes], bool]) -> None:
    """Refuse a destination for a format that replaces the whole file.

    An existing file must be of the same `kind`, which `is_kind` tells from its first bytes.
    """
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
    check_closed(path)
