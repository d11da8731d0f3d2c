"""Decides where the carried labels go in an HDF5 file or a Zarr store, and which are needed.

A label becomes an array beside the result, unless the file's convention has a table for it. The
result lists its labels in an attribute, so that they can be replaced along with it.
"""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._axes import Axes
from .._errors import InputError
from .._format_table import ZARR_METADATA
from .._privacy import shown
from .._source.carried import LABEL_KIND, LABELS, array_name, as_tables
from .._source.part import INDEX
from .._source.tree_source import TreePart
from .._stores.detect import open_file
from .._stores.files import File
from .._stores.tree import Tree
from .conventions import LabelTable, Outline, label_table_of, storage_of
from .label_arrays import Column, are_equal
from .paths import is_same_file, resolve
from .refusals import already_exists
from .writer import Destination, Layout

MARK = {"streampca_kind": LABEL_KIND}
"""The attribute of every label that streampca writes."""

_DESCRIBING = "units", "long_name", "standard_name"


@dataclass(frozen=True)
class Labels:
    """The changes that one output makes to the labels of a file."""

    new: Mapping[str, Column] = field(default_factory=dict)
    """The labels to write, by path. Each replaces whatever has its path."""

    stale: tuple[str, ...] = ()
    """The paths of the labels to remove, which only the replaced results had."""

    listed: tuple[str, ...] = ()
    """The names of all the labels beside the results, whether they are new or already there."""

    coordinates: tuple[str, ...] = ()
    """The listed names that xarray should take for coordinates."""

    table: LabelTable | None = None

    def attrs(self, others: str = "") -> dict[str, str]:
        """Return the attributes of a result that has the coordinates `others` as well."""
        coordinates = " ".join([*others.split(), *self.coordinates])
        attrs = {LABELS: "/".join(self.listed), "coordinates": coordinates}
        return {key: text for key, text in attrs.items() if text}


def with_labels_once(
    out: Destination, layouts: Sequence[Layout]
) -> tuple[Destination, list[Layout]]:
    """Return the destination and the layouts, so that no label is written as a coordinate too.

    A dimension keeps its own labels. Any other coordinate gives way to the carried label of its
    name, which gets its units and its description.
    """
    grid, carried = layouts[0].axes.sample_grid, out.extras.carried
    dims = set(grid.dims or ())
    attrs = {
        name: {key: text for key, text in it.coordinate.attrs.items() if key in _DESCRIBING}
        for name, it in layouts[0].auxiliary.items()
        if carried and name in carried.columns and it.dims and set(it.dims) <= dims
    }
    kept = [{key: it for key, it in each.auxiliary.items() if key not in attrs} for each in layouts]
    out = replace(out, dimensions=dims if len(dims) > 1 else set(grid.coords), label_attrs=attrs)
    return out, [replace(each, auxiliary=own) for each, own in zip(layouts, kept, strict=True)]


def label_names(out: Destination) -> dict[str, str]:
    """Return the name of each carried column, by the name of its array. Refuse any that clash."""
    names: dict[str, str] = {}
    for column in out.extras.carried.columns if out.extras.carried else ():
        name = array_name(column)
        if not name or name in ZARR_METADATA or "\\" in name or not name.isprintable():
            raise InputError(
                f"{column!r} cannot name an array, so `carry=` cannot copy it. Rename it in the "
                "input, or write a table."
            )
        if names.setdefault(name, column) != column:
            raise InputError(
                f'`carry=` would store both "{names[name]}" and "{column}" as "{name}". Leave one '
                "out, or write a table."
            )
    for name in names.keys() & set(map(posixpath.basename, out.shapes)):
        raise InputError(
            f'{shown(out.place)} gets an array "{name}" of its own, so `carry=` cannot copy a '
            "label of that name. Leave it out, or choose another `out_dataset=`."
        )
    return names


def labels_for(out: Destination, file: Outline, is_new: bool = False) -> Labels:
    """Return the changes to a file's labels, and refuse any that would lose something.

    A label that the file already holds with the same values is left as it is. `is_new` says that
    `file` is a draft, which takes the place of whatever is at the destination.
    """
    first = next(iter(out.shapes))
    group, spare = posixpath.dirname(first), _spare(out, file)
    if not (carried := out.extras.carried):
        return Labels(stale=tuple(spare))
    table = label_table_of(file, first, carried.shape)
    on_dimensions = storage_of(file, first).named_dimensions
    new: dict[str, Column] = {}
    listed, own = [], []
    for name, label in label_names(out).items():
        if on_dimensions and label in out.dimensions:
            continue
        column = Column(
            carried.read(), label, carried.shape, bool(table), out.label_attrs.get(label, {})
        )
        path = table.path_of(label) if table else posixpath.join(group, name)
        exists = not is_new and path not in spare and file.has(*posixpath.split(path))
        if not (is_new or exists) and _is_held_elsewhere(out, table, column):
            continue
        if not exists or not _holds(out, path, column):
            if exists:
                _check_replacing(out, file, path, is_column=bool(table))
            if path in new:
                raise InputError(f'`carry=` names "{path}" twice.')
            if not table:
                column.as_array()  # so that a refusal comes before the work
            new[path] = column
        if not table:
            listed.append(name)
            # xarray would turn a variable of the user's into a coordinate, and splits at spaces.
            if on_dimensions and " " not in name and (path in new or _is_label(file, path)):
                own.append(name)
    if table and new:
        table.check(list(new))
    stale = tuple(path for path in spare if path not in new)
    return Labels(new, stale, tuple(listed), tuple(own), table)


def labels_of(file: Outline, result: str) -> list[str]:
    """Return the paths of the labels that streampca wrote beside a result."""
    names = filter(None, file.text(result, LABELS).split("/"))
    paths = (posixpath.join(posixpath.dirname(result), name) for name in names)
    return [path for path in paths if _is_label(file, path)]


def _is_label(file: Outline, path: str) -> bool:
    return file.text(path, "streampca_kind") == LABEL_KIND


def _spare(out: Destination, file: Outline) -> list[str]:
    """Return the labels that belong only to the results that the output replaces."""
    paths = dict.fromkeys(path for name in out.shapes for path in labels_of(file, name))
    return [it for it in paths if not _users(out, file, it) and not _is_input(out, file, it)]


def _users(out: Destination, file: Outline, path: str) -> list[str]:
    """Return the arrays that name a label as theirs, and that the output does not replace."""
    group, name = posixpath.split(path)
    others = (posixpath.join(group, member) for member in file.members(group))
    return [
        it
        for it in others
        if it not in out.shapes
        and name in (*file.text(it, LABELS).split("/"), *file.text(it, "coordinates").split())
    ]


def _is_input(out: Destination, file: Outline, path: str) -> bool:
    """Return whether the job may have read an array as a label of its input.

    In an input file that is any array, except a label that streampca wrote into another group.
    """
    groups = {posixpath.dirname(dataset) for dataset in _read_datasets(out)}
    return bool(groups) and (not _is_label(file, path) or posixpath.dirname(path) in {"", *groups})


def _read_datasets(out: Destination) -> Iterator[str]:
    """Yield the paths in the destination that the job reads."""
    store = f"{shown(out.place)}/"
    for place, dataset in out.inputs:
        if isinstance(out.place, Path) and is_same_file(out.place, place):
            yield dataset.strip("/")
        elif (inside := f"{shown(resolve(place))}/").startswith(store):
            yield (inside.removeprefix(store) + dataset.strip("/")).strip("/")


def _check_replacing(out: Destination, file: Outline, path: str, is_column: bool) -> None:
    """Refuse to put a label in the place of an array that holds other values.

    Even `overwrite` replaces only a label that streampca wrote, and that nothing else needs.
    """
    where = f"{file.name}:/{path}"
    # A column has the same place in its table wherever the result goes.
    elsewhere = "" if is_column else ' or another group, as with `out_dataset="pca/NAME"`'
    remedy = f"leave it out of `carry=`, or write to another file{elsewhere}"
    if _is_input(out, file, path):
        why = "is part of this job's input"
    elif users := _users(out, file, path):
        why = f"labels /{users[0]}"
    elif not _is_label(file, path):
        why = "is not a label that streampca wrote"
    elif not out.overwrite:
        raise already_exists(f"{where}, with other values than the carried label,", remedy)
    else:
        return
    raise InputError(
        f"{where} {why}, and has other values than the carried label, so it is left as it is. "
        f"Either {remedy}."
    )


def _is_held_elsewhere(out: Destination, table: LabelTable | None, column: Column) -> bool:
    """Return whether the destination has a label where its readers look, other than as a member.

    That may be at the path that names it, in the index of a table, or in a table of records.
    """
    if table:
        path = table.index if column.name == INDEX else table.path_of(column.name)
        return _holds(out, path, column)
    return "/" in column.name and _holds(out, column.name.strip("/"), column)


def _holds(out: Destination, path: str, column: Column) -> bool:
    """Return whether the destination has a label at this path with the values of a column."""
    file, axes = File.at(out.place), Axes(column.shape, tuple(range(len(column.shape))))
    with suppress(InputError):  # such as an array of another shape
        with open_file(file) as tree:
            assert isinstance(tree, Tree)
            part = TreePart(file.name, axes, replace(tree.root, attrs={}), item=file)
        with part.arrow_columns([f"/{path}"]) as found:
            both = as_tables({"ours": column.arrow_pieces(), "theirs": found[f"/{path}"]})
            return all(
                are_equal(table["ours"].chunk(0), table["theirs"].chunk(0), column.times_as_text)
                for table in both
            )
    return False
