"""A label for each sample from outside the data: a file of its own, a Series or an array."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from .._axes import TEXT
from .._errors import InputError, warn
from .._formats.cells import anndata
from .._formats.tables.frames import labels_of
from .._formats.tables.labels import find_column, listed
from .._formats.tables.table import Table
from .._formats.tables.text import TextTable
from .._internals import is_instance
from .._source.align import line_up
from .._source.datasets import choose
from .._source.labels import labelled
from .._source.reading import Reading
from .._source.source import Source
from .._source.tree_source import tree_source
from .._stores.detect import open_file
from .._stores.files import File
from .._stores.read_errors import faults
from .._stores.tree import Tree, decoded
from ._label_text import as_numbers, starts_with_title, text_columns


@dataclass(frozen=True)
class LabelColumns:
    """The columns of a file of labels, each read on demand."""

    name: str
    titles: Sequence[str]  # "" for the names of the rows
    read: Callable[[int], np.ndarray]
    decimal: str | None = None
    """Only of a text file. Its cells are text, and its titles are also its first row, since only
    the samples can tell whether a first line such as "cat" is a header."""


def labels_for(source: Source, labels: Any) -> tuple[np.ndarray, str]:
    """A number or text for each sample, and a title.

    Text is the name of a dataset or column beside the data or, failing that, FILE or FILE:NAME.
    """
    if is_instance(labels, "pandas", "Series"):
        title, parts = "" if labels.name is None else str(labels.name), [labels.index, labels]
        columns = LabelColumns("`labels=`", ["", title], lambda at: labels_of(parts[at]))
        return _matched(source, columns, 1)
    if is_instance(labels, "pandas", "Categorical", "CategoricalIndex"):
        labels = labels_of(labels)
    if not isinstance(labels, str | os.PathLike):
        return _on_samples(source, labels, "`labels=`"), ""
    if isinstance(labels, str):
        try:
            return source.samples.column(labels), labels
        except InputError as error:
            if not _exists(_split(labels)[0]):
                raise InputError(f"{error} There is no such file either.") from None
    file, name = _split(os.fspath(labels))
    with open_file(file) as opened:
        if isinstance(opened, Tree):
            return _from_tree(source, opened, name)
        assert isinstance(opened, Table)
        is_text = isinstance(opened, TextTable)
        columns = (
            _text_columns(file, name, source) if is_text else _table_columns(opened, file, name)
        )
        wanted = None if name is None else find_column(file.name, columns.titles, name)
        return _matched(source, columns, wanted)


def own_names(source: Source) -> np.ndarray | None:
    """The names of the samples, unless they only count them."""
    names = source.samples.names()
    return None if names is None or _only_count(names) else names


def _split(text: str) -> tuple[File, str | None]:
    """From FILE or FILE:NAME. Either part may hold colons too."""
    for at in (len(text), *(at for at in range(len(text) - 1, 0, -1) if text[at] == ":")):
        if _exists(file := File.at(text[:at])):
            return file, text[at + 1 :] or None
    return File.at(text), None


def _exists(file: File) -> bool:
    """A folder counts only if it is a Zarr store, so that none hides a misspelt name."""
    with faults(file.name):
        return file.exists() if file.name.rstrip("/").endswith(".zarr") else file.is_file()


def _from_tree(source: Source, tree: Tree, name: str | None) -> tuple[np.ndarray, str]:
    file = tree.file
    if anndata.is_anndata(tree):
        title = (name or "").strip("/").removeprefix("obs/")
        names = anndata.AnnData(tree).read_labels(anndata.AnnData(tree).index_node(tree.root) or "")
        if not title or (values := anndata.AnnData(tree).read_labels(f"obs/{title}")) is None:
            raise _needs_name(file.name, [c for c in tree.children("obs") if c[0] != "_"])
        parts = [np.arange(len(values)) if names is None else names, values]
        return _matched(source, LabelColumns(file.name, ["", title], parts.__getitem__), 1)
    if name is None and tree.root.dtype is None:
        arrays = [node.name for node in tree.members("") if node.dims != (node.name,)]
        if len(arrays) != 1:
            raise _needs_name(file.name, arrays)
        name = arrays[0]
    node = choose(tree, name)
    if node.dims and node.dtype is not None and node.dtype.kind in "iuf":  # it has coordinates
        given: Any = tree_source(tree, node, None)
    else:
        given = decoded(tree.values(node)) if node.dtype is not None else ()
    return _on_samples(source, given, file.label(node.name)), node.base or PurePath(file.name).stem


def _table_columns(table: Table, file: File, name: str | None) -> LabelColumns:
    titles = [
        title for title in getattr(table, "names", [name]) if title and not table.holds(title)
    ]
    names = table.row_names(Reading())

    def read(at: int) -> np.ndarray:
        return table.column(titles[at], Reading()) if titles[at] else np.asarray(names)

    titles = titles if names is None else ["", *titles]
    return LabelColumns(file.name, titles, read)


def _text_columns(file: File, name: str | None, source: Source) -> LabelColumns:
    def has_key(words: set[str]) -> bool:
        names = own_names(source)
        return name in words or (names is not None and not words.isdisjoint(names))

    return LabelColumns(file.name, *text_columns(file, has_key))


def _matched(source: Source, columns: LabelColumns, wanted: int | None) -> tuple[np.ndarray, str]:
    """By a column that names the samples, if there is one, and otherwise by position."""
    count = len(columns.titles)
    others = [at for at in range(count) if at != wanted]
    names = own_names(source) if count > 1 else None
    key, rows = _by_name(source, names, columns, others if count > 1 else [])
    is_named = wanted is not None
    if wanted is None:
        wanted = _only_column(columns, [at for at in others if at != key])
    values, title = columns.read(wanted), columns.titles[wanted]
    if rows is None:
        has_header = columns.decimal is not None and (
            is_named or "" in columns.titles or starts_with_title(values, _counts(source))
        )
        rows = _by_position(source, np.arange(has_header, len(values)), columns.name)
        if (spare := next((at for at in others if at != wanted), None)) is not None:
            ours = next(_shared_column(source, columns.titles[spare]), names)
            if ours is not None and _are_names(columns.read(spare)[rows]):
                warn(
                    f"{columns.name} lacks the names of the samples of {source.name}, such as "
                    f"{ours.item(0)!r}, and is matched by position. Check their order."
                )
    if columns.decimal is not None and (rows == 0).any():
        title = PurePath(columns.name).stem
    values, lacking = values[rows], rows < 0
    if lacking.any():
        values = np.where(lacking, np.nan if values.dtype.kind in "iuf" else "", values)
    return values if columns.decimal is None else as_numbers(values, columns.decimal), title


def _by_name(
    source: Source, names: np.ndarray | None, columns: LabelColumns, candidates: list[int]
) -> tuple[int | None, np.ndarray | None]:
    """The column that names the samples, and the row of each, or −1. Both None if none does."""
    for at in candidates:
        title = columns.titles[at]
        spellings = [*_spellings(names), *_shared_column(source, title)]
        theirs = _as_text(columns.read(at)) if spellings else np.empty(0)
        for ours in spellings:
            rows = line_up(ours, theirs).positions
            lacking = ours[rows < 0]
            if len(lacking) == len(ours):
                continue
            if not _is_distinct(theirs):  # as in a column of batches, which both may have
                if ours is names and 2 * len(lacking) < len(ours):
                    _check_once(columns.name, theirs[np.isin(theirs, ours)], ours)
                continue
            # Rows that pandas or R only numbered are names only to a part of the same table.
            if _only_count(theirs) and (
                len(lacking) or (not title and len(theirs) - len(ours) <= bool(columns.decimal))
            ):
                continue
            if len(lacking):
                warn(
                    f"{columns.name} has no label for {len(lacking):,} of the {len(ours):,} "
                    f"samples of {source.name}, such as {lacking.item(0)!r}. They are grey."
                )
            return at, rows
    return None, None


def _check_once(file: str, theirs: np.ndarray, ours: np.ndarray) -> None:
    """Samples that share a name, as the cells of two runs may, can still go by position."""
    distinct, counts = np.unique(theirs, return_counts=True)
    if _is_distinct(ours) and counts.max() > 1:
        name = distinct.item(counts.argmax())
        raise InputError(f"{file} names the sample {name!r} more than once. Give each one row.")


def _spellings(names: np.ndarray | None) -> Iterator[np.ndarray]:
    """Lists of files often leave out the suffix."""
    if names is not None:
        yield names
        if (suffix := posixpath.splitext(names[0])[1]) and np.char.endswith(names, suffix).all():
            yield np.array([name.removesuffix(suffix) for name in names.tolist()])


def _shared_column(source: Source, title: str) -> Iterator[np.ndarray]:
    """The data's own column of this name, such as "id"; never its matrix, which is not loaded."""
    if title and title not in (posixpath.basename(dataset) for _, dataset in source.matrix.places):
        with suppress(InputError):
            yield _as_text(source.samples.column(title))


def _only_column(columns: LabelColumns, left: list[int]) -> int:
    titled = [at for at in left if columns.titles[at]]
    titled = titled or (left if columns.decimal else [])
    if titled == [0, 1] and _is_distinct(_as_text(columns.read(0))):  # ids that the data lacks
        return 1
    if len(titled) != 1:
        raise _needs_name(columns.name, [columns.titles[at] for at in titled])
    return titled[0]


def _needs_name(file: str, names: Sequence[str]) -> InputError:
    example = f"{file}:{names[-1] if names else 'NAME'}"
    return InputError(
        f'Say what in {file} holds the labels, as in `labels="{example}"`.'
        + f" It has {listed(names)}." * bool(names)
    )


def _on_samples(source: Source, given: Any, name: str) -> np.ndarray:
    """An array by position or, if it has coordinates, by those."""
    found = labelled(given) if isinstance(given, Source) else None
    if is_instance(given, "xarray", "DataArray"):  # which may hold text or dates
        found = replace(labelled(given.copy(data=np.zeros(given.shape))), values=given.values)
    if found:
        whole, kept = source.samples.before_picking(found.values.size) or (source.samples, None)
        if (values := found.on(whole.grid, name, source.name)) is not None:
            return values[kept]
        given = found.values
    return _by_position(source, np.ravel(given), name)


def _by_position(source: Source, values: np.ndarray, name: str) -> np.ndarray:
    """They are for the samples that `rows` keeps if they are as many, and else for all."""
    if (places := source.samples.among(len(values))) is None:
        raise InputError(
            f"{name} has {len(values):,} values, but {source.name} has "
            f"{source.n_samples:,} samples. Give one for each."
        )
    return values[places]


def _counts(source: Source) -> tuple[int, int]:
    return source.n_samples, source.samples.stored_count


def _as_text(values: np.ndarray) -> np.ndarray:
    """The id 7 is read from a text table as 7.0."""
    is_whole = values.dtype.kind == "f" and np.isfinite(values).all() and not (values % 1).any()
    return (values.astype(np.int64) if is_whole else values).astype(TEXT)


def _is_distinct(names: np.ndarray) -> bool:
    return len(np.unique(names)) == len(names)


def _are_names(column: np.ndarray) -> bool:
    return _is_distinct(names := _as_text(column)) and not _only_count(names)


def _only_count(names: np.ndarray) -> bool:
    """From 0 or from 1, as pandas and R do unasked. The first may be a header."""
    counts = (np.arange(second, second + len(names) - 1) for second in (0, 1, 2))
    return names[1:2].tolist() in (["0"], ["1"], ["2"]) and any(
        np.array_equal(names[1:], count.astype(TEXT)) for count in counts
    )
