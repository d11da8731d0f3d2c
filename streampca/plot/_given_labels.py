"""Finds a label for each sample from `labels=`: a name, a file, a Series or an array."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from .._axes import Axes, is_text, tally, texts
from .._errors import Doubt, InputError, heed, warn
from .._internals import is_instance
from .._source.align import Labelled, as_text, index_texts, line_up
from .._source.convention import Conventions
from .._source.datasets import choose
from .._source.labels import labelled, named_grid
from .._source.reader import LabelTable, Reader, listed, only_count
from .._source.source import Source
from .._source.tree_source import TreePart
from .._stores.detect import open_file, open_item
from .._stores.files import File
from .._stores.read_errors import faults
from .._stores.tree import Tree


def labels_for(source: Source, labels: Any) -> tuple[np.ndarray, str]:
    """Return a number or a text for each sample, and a title for the legend.

    A string is the name of a dataset or column beside the data or, failing that, FILE or FILE:NAME.
    """
    if not isinstance(labels, str | os.PathLike):
        return _from_object(source, labels)
    if isinstance(labels, str):
        try:
            return source.samples.column(labels), labels
        except InputError as error:
            if not _exists(_split(labels)[0]):
                raise InputError(f"{error} There is no such file either.") from None
    file, name = _split(labels if isinstance(labels, str) else Path(labels).as_posix())
    with open_file(file) as opened:
        if isinstance(opened, Tree):
            return _from_tree(source, opened, name)
        names = own_names(source)
        known = {name or "", *(() if names is None else names.tolist())}
        return _from_table(source, opened.label_table(file.name, known), name)


def own_names(source: Source) -> np.ndarray | None:
    """Return the names of the samples, or None if they have none or are only numbered."""
    names = source.samples.names()
    return None if names is None or only_count(names) else names


def _split(text: str) -> tuple[File, str | None]:
    """Return the two parts of FILE or FILE:NAME. Either part may hold colons too."""
    for at in (len(text), *(at for at in range(len(text) - 1, 0, -1) if text[at] == ":")):
        if _exists(file := File.at(text[:at])):
            return file, text[at + 1 :] or None
    return File.at(text), None


def _exists(file: File) -> bool:
    """Look for a file or a Zarr store. Any other folder would hide a misspelt name."""
    with faults(file.name):
        return file.exists() if file.name.rstrip("/").endswith(".zarr") else file.is_file()


def _from_object(source: Source, given: Any) -> tuple[np.ndarray, str]:
    if is_instance(given, "pandas", "Series"):
        title = "" if given.name is None else str(given.name)
        with open_item(given.to_frame("labels")) as frame:
            assert isinstance(frame, Reader)
            table = frame.label_table("`labels=`", set())
        if key := _by_name(source, table, [0]):
            return _at(table.read(1), key[1]), title
        return _on_samples(source, replace(labelled(given), values=table.read(1))), title
    if is_instance(given, "pandas", "Categorical", "CategoricalIndex"):
        given = index_texts(given)
    if is_instance(given, "xarray", "DataArray"):  # `labelled` refuses one of text or dates
        found = replace(labelled(given.copy(data=np.zeros(given.shape))), values=given.values)
    else:
        found = labelled(given) if isinstance(given, Source) else _flat(given)
    return _on_samples(source, found), ""


def _from_tree(source: Source, tree: Tree, name: str | None) -> tuple[np.ndarray, str]:
    """Read one array of a file, or one column of a frame such as AnnData's `obs`."""
    file, root, conventions = tree.file, tree.root, Conventions.of(tree, [tree.root])
    part = TreePart(file.name, Axes((0, 0)), root, item=file)
    if (names := part.stored_names()) is not None:
        if name is None:
            frame = posixpath.dirname(conventions.first(lambda it: it.index_node(root)) or "")
            raise _needs_name(file.name, [it for it in tree.children(frame) if it[0] != "_"])
        path = conventions.first(lambda it: it.label_node(root, name or "", True)) or name
        columns, title = [names, part.stored_labels(path).coordinate.values], PurePath(name).name
        if columns[1].shape == names.shape:
            table = LabelTable(file.name, ["", title], columns.__getitem__)
            return _from_table(source, table, title)
    if name is None and root.dtype is None:
        arrays = [node.name for node in tree.members("") if node.dims != (node.name,)]
        if len(arrays) != 1:
            raise _needs_name(file.name, arrays)
        name = arrays[0]
    node = choose(tree, name)
    found = part.stored_feature_labels(node.name)
    values = _on_samples(source, found if found.grid.dims else _flat(found.values), file.name)
    return values, node.base or PurePath(file.name).stem


def _from_table(source: Source, table: LabelTable, name: str | None) -> tuple[np.ndarray, str]:
    """Match the rows by a column that names the samples or, if there is none, by position."""
    wanted = None if name is None else table.place_of(name)
    others = [at for at in range(len(table.titles)) if at != wanted]
    key = _by_name(source, table, others) if len(table.titles) > 1 else None
    if wanted is None:
        wanted = _only_column(table, [at for at in others if not key or at != key[0]])
    values, title = table.read(wanted), table.titles[wanted]
    if key:
        rows = key[1]
    else:
        start = int(table.starts_with_title(values, source.samples, is_named=name is not None))
        rows = _on_samples(source, _flat(np.arange(start, len(values))), table.name)
        if spare := [at for at in others if at != wanted]:
            _check_for_other_names(source, table, spare[0], start)
    if table.parse is None:
        return _at(values, rows), title
    return table.parse(_at(values, rows)), PurePath(table.name).stem if 0 in rows else title


def _by_name(source: Source, table: LabelTable, places: list[int]) -> tuple[int, np.ndarray] | None:
    """Return the first column that names the samples, and each sample's row or −1."""
    repeated = None
    for at in places:
        for ours, are_own in _spellings(source, table.titles[at]):
            theirs = as_text(table.read(at))
            found = line_up(ours, theirs)
            lacking = ours[found.lacking]
            is_numbered = only_count(theirs) or only_count(theirs[1:])  # below a header
            if len(lacking) == len(ours) or (is_numbered and len(lacking)):
                continue
            distinct, _, counts = tally(theirs[line_up(theirs, ours).positions >= 0])
            if counts.max() > 1:  # as in a column of batches, or the cells of two runs
                if are_own and _is_distinct(ours) and 2 * len(lacking) < len(ours):
                    repeated = distinct.item(counts.argmax())
                continue
            if len(lacking):
                warn(
                    f"{table.name} has no label for {len(lacking):,} of the {len(ours):,} "
                    f"samples of {source.name}, such as {lacking.item(0)!r}. They are grey."
                )
            return at, found.positions
    if repeated is not None:
        raise InputError(
            f"{table.name} names the sample {repeated!r} more than once. Give each one row."
        )
    return None


def _spellings(source: Source, title: str) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield the names that a column might give the samples, and whether they are their own.

    They are the samples' names, those names without a shared suffix such as ".png", and the data's
    column of the same title, such as "id". The matrix is never read as such a column.
    """
    if (names := own_names(source)) is not None:
        yield as_text(names), True
        suffix = posixpath.splitext(names[0])[1]
        if suffix and np.strings.endswith(names, suffix).all():
            yield texts(name.removesuffix(suffix) for name in names.tolist()), True
    if title and title not in (posixpath.basename(dataset) for _, dataset in source.matrix.places):
        with suppress(InputError):
            yield as_text(source.samples.column(title)), False


def _check_for_other_names(source: Source, table: LabelTable, at: int, start: int) -> None:
    """Raise a `Doubt` if the samples have names, and this column seems to hold other names."""
    for ours, _ in _spellings(source, table.titles[at]):
        if _is_distinct(theirs := as_text(table.read(at)[start:])) and not only_count(theirs):
            doubt = Doubt(
                f"{table.name} names other samples than {source.name}: {theirs.item(0)!r} for "
                f"{ours.item(0)!r}. Give both the same names, or give the labels alone."
            )
            heed([doubt], source.strict)
        return


def _only_column(table: LabelTable, places: list[int]) -> int:
    """Return the column of labels when none was named. Refuse if there may be several."""
    titled = [at for at in places if table.titles[at]] or (places if table.parse else [])
    if titled == [0, 1] and _is_distinct(table.read(0)):  # names that the data lacks, and labels
        return 1
    if len(titled) != 1:
        raise _needs_name(table.name, [table.titles[at] for at in titled])
    return titled[0]


def _needs_name(file: str, names: Sequence[str]) -> InputError:
    example = f"{file}:{names[-1] if names else 'NAME'}"
    held = f" It has {listed(names)}." if names else ""
    return InputError(f'Say what in {file} holds the labels, as in `labels="{example}"`.{held}')


def _on_samples(source: Source, given: Labelled, name: str = "`labels=`") -> np.ndarray:
    """Match labels as weights are matched, to the samples before or after `rows` picked some."""
    if not (found := source.samples.before_picking(given.values.size)):
        raise InputError(
            f"{name} has {given.values.size:,} values, but {source.name} has "
            f"{source.n_samples:,} samples. Give one for each."
        )
    samples, places = found
    grid = named_grid(samples) if given.grid.feature_names else samples.grid
    values = replace(given, strict=source.strict).on(grid, name, source.name)
    return (given.values.ravel() if values is None else values)[places]


def _flat(values: Any) -> Labelled:
    return Labelled(np.ravel(values), Axes((np.size(values),), ()))


def _at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the labels in these rows, and a missing label where the row is −1."""
    if rows.min(initial=0) >= 0:
        return values[rows]
    if values.dtype.kind in "iuf":
        return np.where(rows < 0, np.nan, values[rows])
    return np.where(rows < 0, "", values[rows] if is_text(values) else as_text(values[rows]))


def _is_distinct(names: np.ndarray) -> bool:
    return len(tally(names)[0]) == len(names)
