"""Keeps an HDF5 file or a Zarr store readable by its own library when an array is added to it.

Each library's layout is a row of `OUTPUT_CONVENTIONS`. This module finds the rows that apply to a
new array and runs their `Rules`. It also holds the checks that apply to every file.
"""

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from .._errors import InputError
from .._format_table import OUTPUT_CONVENTIONS, load
from .._source.carried import array_name
from .._stores.tree import plain
from .label_arrays import Column
from .paths import groups_above
from .record_contents import listed_arrays
from .refusals import not_replaceable
from .writer import Destination, Element, Indexes, Shape

_SPARSE_PARTS = "data", "indices", "indptr"


@dataclass(frozen=True)
class Outline:
    """The structure of an HDF5 file or a Zarr store, without its values.

    Each function takes the path of a group or an array. The root is "".
    """

    name: str  # of the file, for messages
    attrs: Callable[[str], Mapping[str, Any]]  # empty if the path does not exist
    shape: Callable[[str], tuple[int, ...] | None]  # None unless the path is an array
    members: Callable[[str], Collection[str]]  # empty unless the path is a group

    @staticmethod
    def empty(name: str) -> "Outline":
        """Return the outline of a file that holds nothing yet."""
        return Outline(
            name, attrs=lambda path: {}, shape=lambda path: None, members=lambda path: ()
        )

    def text(self, path: str, attribute: str) -> str:
        """Return an attribute, or "" if it is absent or is not text."""
        value = plain(self.attrs(path).get(attribute))
        return value if isinstance(value, str) else ""

    def has(self, group: str, *names: str) -> bool:
        """Return whether a group has members of all these names."""
        return set(names) <= set(self.members(group))


@dataclass(frozen=True)
class Storage:
    """How a new array is stored. The defaults are for a file that follows no convention."""

    array_attrs: Mapping[str, str] = field(default_factory=dict)
    """Attributes that the array gets besides its own."""

    group_attrs: Mapping[str, str] = field(default_factory=dict)
    """The attributes of each group that has to be created above the array."""

    named_dimensions: bool = True
    """Whether the array's dimensions and coordinates are stored beside it."""

    transposed: bool = False
    """Whether an HDF5 file holds the array with its two axes swapped."""


@dataclass(frozen=True)
class LabelTable:
    """The group in which a convention keeps the labels of samples, each as a column."""

    group: str
    index: str  # the path of the samples' names
    listing: str  # the group's attribute that names its columns
    element: Callable[[Column], Element]  # returns a label as the table stores it
    check: Callable[[Collection[str]], None]  # refuses the paths of columns that cannot be written

    def path_of(self, label: str) -> str:
        """Return the path of a label's column. The label may be named by that path already."""
        own = label.strip("/").rpartition(f"{posixpath.basename(self.group)}/")
        is_path = not own[0] or own[0].endswith("/")
        return f"{self.group}/{array_name(own[2] if is_path else label)}"


@dataclass(frozen=True)
class Rules:
    """What one convention demands of a new array. Each `name` is a path from the file's root."""

    check: Callable[[Outline, str, str, Shape], None] = lambda file, group, name, shape: None
    """Refuses a name or a shape that has no place in `group`, which follows the convention."""

    check_replacing: Callable[[Outline, str, Shape], None] = lambda file, name, shape: None
    """Refuses to replace an existing array that another program wrote."""

    storage: Callable[[str], Storage] | None = None
    """Returns how the array of a name is stored, if the convention has a way of its own."""

    scaffolding: Callable[[Outline], Collection[str]] = lambda file: ()
    """Returns the arrays that streampca wrote only to make a new file follow the convention."""

    label_table: Callable[[Outline, str, tuple[int, ...]], LabelTable] | None = None
    """Returns the table in `group` for the labels of samples of a shape, if it has such tables."""

    indexes: Callable[[Outline, str, str], Indexes] | None = None
    """Returns where `group` names the rows and the columns of an array, if it names any."""


def rules_above(file: Outline, name: str) -> Iterator[tuple[str, Rules]]:
    """Yield the rules of each convention that applies to a name, after the group that follows it.

    If several nested groups follow one convention, only the innermost counts.
    """
    for row in OUTPUT_CONVENTIONS:
        for group in reversed(("", *groups_above(name))):
            if row.recognises(file, group):
                yield group, load(row.rules)
                break


def storage_of(file: Outline, name: str) -> Storage:
    """Return how a new array of this name must be stored in a file."""
    for _, rules in rules_above(file, name):
        if rules.storage:
            return rules.storage(name)
    return Storage()


def label_table_of(file: Outline, name: str, shape: tuple[int, ...]) -> LabelTable | None:
    """Return the table for the labels of a new array's samples, or None if they go beside it."""
    for group, rules in rules_above(file, name):
        if rules.label_table:
            return rules.label_table(file, group, shape)
    return None


def indexes_of(file: Outline, out: Destination) -> dict[str, Indexes]:
    """Return where a file names the rows and the columns of each dataset that is added to it."""
    found, carried = {}, out.extras.carried
    for name in out.shapes:
        for group, rules in rules_above(file, name):
            if rules.indexes:
                found[name] = rules.indexes(file, group, name)
                # Labels join the rows of their table, wherever the result itself goes.
                if carried and (table := label_table_of(file, name, carried.shape)):
                    found[name] = replace(found[name], samples=table.index)
    return found


def check_conventions(file: Outline, name: str, shape: Shape) -> None:
    """Refuse an array whose name or shape would break what the file already holds."""
    _check_not_in_record(file, name)
    conventions = list(rules_above(file, name))
    for group, rules in conventions:
        rules.check(file, group, name, shape)
    if file.shape(name) is not None and "streampca_kind" not in file.attrs(name):
        _check_not_sparse_part(file, name)
        for _, rules in conventions:
            rules.check_replacing(file, name, shape)


def _check_not_in_record(file: Outline, name: str) -> None:
    for group in ("", *groups_above(name)):
        if name.removeprefix(f"{group}/") in listed_arrays(file.attrs(group)):
            raise not_replaceable(f"{file.name}:/{name}", "part of the model or moments there")


def _check_not_sparse_part(file: Outline, name: str) -> None:
    parent, leaf = posixpath.split(name)
    if leaf in _SPARSE_PARTS and file.has(parent, *_SPARSE_PARTS):
        raise not_replaceable(f"{file.name}:/{name}", "part of a sparse matrix")


def shapes_agree(shape: Shape, wanted: Shape) -> bool:
    """Return whether two shapes are equal as far as both are known."""
    for side, other in zip((*shape, None), (*wanted, None), strict=False):
        if ... in (side, other):
            return True
        if side != other:
            return False
    return True


def no_place(file: str, what: str, name: str, remedy: str) -> InputError:
    """Return the error for a name that a convention does not allow."""
    return InputError(f"{file} is {what}, which has no place for /{name}. {remedy}.")


def wrong_shape(file: str, sizes: str, name: str, shape: Shape) -> InputError:
    """Return the error for a shape that does not match the `sizes` of a file."""
    sides = " × ".join(f"{side:,}" for side in shape if side is not ...)
    return InputError(
        f"{file} has {sizes}, so /{name} cannot hold an output of {sides}. Write to another file."
    )
