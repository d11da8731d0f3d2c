"""Any file as a tree of groups and arrays, so that conventions need not know the format."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .._axes import texts
from .._text import shape_text
from .._workspace import Workspace
from .arrays.array import Array
from .declared_sizes import check_declared, held_bytes
from .files import File, is_staged

# NetCDF-4 stores a dimension that has no variable as an array that holds nothing, with this name.
UNLABELLED = "This is a netCDF dimension but not a netCDF variable."

FindFiles: TypeAlias = Callable[[], Iterable[File]]
"""A function that finds the other files of an array. It is called only if the array is large."""


@dataclass(frozen=True)
class Node:
    name: str  # "a/b"; the root is ""
    attrs: Mapping[str, Any] = field(default_factory=dict)  # text is str; numbers keep their type
    shape: tuple[int, ...] = ()
    dtype: np.dtype | None = None  # None for a group
    chunks: tuple[int, ...] | None = None
    compression: str | None = None
    dims: tuple[str, ...] | None = None
    fault: str = ""  # why the library cannot open it
    identity: Hashable = None  # shared by all the names of one object, in a format that has links

    @property
    def parent(self) -> str:
        return posixpath.dirname(self.name)

    @property
    def base(self) -> str:
        return posixpath.basename(self.name)

    @property
    def is_dimension(self) -> bool:
        """Whether the node only stands for a dimension of NetCDF-4, and holds no values."""
        return self.text("NAME").startswith(UNLABELLED)

    def text(self, attribute: str) -> str:
        """An attribute that should be text, or ""."""
        value = plain(self.attrs.get(attribute))
        return value if isinstance(value, str) else ""


@dataclass(frozen=True)
class Candidate:
    """Something in a file that could be read as the matrix."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None = None
    compression: str | None = None
    sparse: bool = False
    chosen: bool = False  # whether it is read when no dataset is named
    attrs: Mapping[str, Any] = field(default_factory=dict)  # those that are numbers or text


class Tree(ABC):
    """An open file of groups and arrays. Only what `array` returns may be used after it closes."""

    file: File
    format: str  # as `streampca info` names it
    start: str = ""  # the group or array that the caller gave, if not the whole file
    conversion: Any = None  # what to do to each image; None unless the arrays are images

    @abstractmethod
    def node(self, name: str) -> Node | None: ...

    @abstractmethod
    def children(self, name: str) -> list[str]:
        """The base names of a group's members."""

    @abstractmethod
    def array(self, node: Node) -> Array:
        """An array of real numbers, which outlives the tree."""

    def values(self, node: Node) -> np.ndarray:
        """Read all of a small array of any type. An override must call `read_whole` too."""

        def read() -> np.ndarray:
            values = np.empty(node.shape, node.dtype)
            with Workspace() as workspace:
                self.array(node).fill(tuple(slice(0, n) for n in node.shape), values, workspace)
            return values

        return self.read_whole(node, read)

    def read_whole(
        self, node: Node, read: Callable[[], np.ndarray], linked: FindFiles = tuple
    ) -> np.ndarray:
        """Call `read`, unless the array is far larger than the files that hold it."""
        self.check_held(node, "an array", node.shape, linked)
        self.check_held(node, "chunks", node.chunks or (), linked)
        return read()

    def check_held(
        self, node: Node, what: str, shape: tuple[int, ...], linked: FindFiles = tuple
    ) -> None:
        """Refuse to hold a box of this shape from an array, if its files are too small for that."""
        assert node.dtype is not None
        name, what = self.file.label(node.name), f"{what} of {shape_text(shape) or 1} values"
        check_declared(name, what, held_bytes(shape, node.dtype), self._files(linked))

    def _files(self, linked: FindFiles) -> Iterator[File]:
        yield self.file
        yield from linked()

    def vector(self, node: Node) -> Any:
        """A one-dimensional array of any type, to be sliced. It is held whole if it must be."""
        return self.values(node)

    def other_files(self) -> Iterable[File]:
        """Return every other file from which an array or a label of this one is read."""
        return ()

    def held(self, node: Node) -> Any:
        """The caller's own array, if the node is one. It is then read as if it had been given."""
        return None

    @property
    def root(self) -> Node:
        return self.node("") or Node("")

    def member(self, group: str, name: str) -> Node | None:
        return self.node(posixpath.join(group, name).strip("/"))

    def members(self, group: str) -> Iterator[Node]:
        for name in self.children(group):
            if not is_staged(name) and (node := self.member(group, name)):
                yield node


def decoded(values: Any) -> np.ndarray:
    """Numbers as they are, and every sort of text as Unicode."""
    values = np.asarray(values)
    if values.dtype.kind not in "SOU":
        return values
    if values.dtype == "S1" and values.ndim == 2:  # NetCDF's text is a row of characters
        values = np.ascontiguousarray(values).view(f"S{values.shape[1]}")[:, 0]
    each = (
        it.decode(errors="replace") if isinstance(it, bytes) else str(it) for it in values.ravel()
    )
    return texts(each).reshape(values.shape)


def plain(value: Any) -> Any:
    """An attribute as a JSON number, text or list of them; None if it is anything else."""
    if isinstance(value, list | tuple | np.ndarray):
        items = [plain(item) for item in (value.flat if isinstance(value, np.ndarray) else value)]
        if None in items:
            return None
        return items[0] if len(items) == 1 else items  # NetCDF stores a number as a list of one
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, str | int | float) else None


def plain_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that describe the values, without those that libraries keep for themselves."""
    return {
        key: value
        for key in attrs
        if isinstance(key, str) and not key.startswith("_") and key not in ("CLASS", "NAME")
        if (value := plain(attrs[key])) is not None
    }
