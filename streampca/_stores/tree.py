"""A common view of any file as a tree of groups and arrays, which hides its format."""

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

TEXT_KINDS = "OSTU"
"""The kinds of NumPy type in which the libraries give text."""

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
    # In a format that has links, this is equal for all the names of one object.
    identity: Hashable = None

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
        """Return an attribute if it is text, and otherwise ""."""
        value = plain(self.attrs.get(attribute))
        return value if isinstance(value, str) else ""


@dataclass(frozen=True)
class Candidate:
    """An array, sparse matrix or table in a file that could be read as the data."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...] | None = None
    compression: str | None = None
    sparse: bool = False
    chosen: bool = False  # whether it is read when no dataset is named
    attrs: Mapping[str, Any] = field(default_factory=dict)  # only those that are numbers or text


class Tree(ABC):
    """An open file of groups and arrays. Only what `array` returns may be used after it closes.

    To read a new format of arrays, write `node`, `children` and `array`, and add a row to `FILES`
    or `OBJECTS` in `_format_table.py`. The array is a `Strided` for plain bytes, or else a subclass
    of `Array` with `fill` and `scratch`. Pass whatever is read whole through `read_whole`, which
    checks its declared size, and list any `other_files`. Datasets, sample axes, conventions,
    weights and `streampca info` then work without more code.
    """

    file: File
    format: str  # as `streampca info` names it
    start: str = ""  # the group or array that the caller gave, if not the whole file
    has_images: bool = False  # whether `image_size` and `gray` apply to its arrays

    @abstractmethod
    def node(self, name: str) -> Node | None: ...

    @abstractmethod
    def children(self, name: str) -> list[str]:
        """Return the base names of a group's members."""

    @abstractmethod
    def array(self, node: Node) -> Array:
        """Return a node of real numbers as an `Array`, which can be read after the tree closes."""

    def values(self, node: Node) -> np.ndarray:
        """Read a small array of any type whole. An override must also use `read_whole`."""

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
        """Raise if a box of this shape is too large for the array's files to account for."""
        assert node.dtype is not None
        name, what = self.file.label(node.name), f"{what} of {shape_text(shape) or 1} values"
        check_declared(name, what, held_bytes(shape, node.dtype), self._files(linked))

    def _files(self, linked: FindFiles) -> Iterator[File]:
        yield self.file
        yield from linked()

    def vector(self, node: Node) -> Any:
        """Return a one-dimensional array of any type as an object that can be sliced.

        By default the array is read whole. A format that can read slices overrides this.
        """
        return self.values(node)

    def other_files(self) -> Iterable[File]:
        """Return every other file from which an array or a label of this one is read."""
        return ()

    def follow(self, reading: Any) -> None:  # noqa: B027
        """Take the caller's `Reading`, if the arrays depend on it. None has been listed yet."""

    def held(self, node: Node) -> Any:
        """Return the caller's own array if the node stands for one, and otherwise None.

        Such an array is read as if the caller had given it directly.
        """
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
    """Return an array with every kind of text decoded to Unicode. Numbers are unchanged."""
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
    """Return an attribute as a number, a text or a list of them, or None if it is anything else."""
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
    """Return the attributes that are numbers or text, except those that libraries use privately."""
    return {
        key: value
        for key in attrs
        if isinstance(key, str) and not key.startswith("_") and key not in ("CLASS", "NAME")
        if (value := plain(attrs[key])) is not None
    }
