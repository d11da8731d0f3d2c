"""Opening whatever the caller gives as `data`, as a `Source`.

Only metadata is read, except that a text table is parsed and other tables' columns are inspected.
"""

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from .._axes import is_text
from .._errors import InputError
from .._internals import is_instance
from .._step import Stepped
from .._stores.detect import is_read, open_file, open_item
from .._stores.files import File
from .._stores.read_errors import faults
from .._stores.tree import Candidate, Tree
from .._stores.unknown_formats import logged_table
from .align import is_transposed
from .convention import Conventions
from .datasets import choose, format_name, list_candidates, list_texts
from .gather import Gathered, gathered
from .items import are_dated_maps, variables_doubt, whole_samples_doubt
from .join import join_samples, with_shared_features
from .join_features import side_by_side
from .labels import labelled, series_grid, whole_grid, with_labels
from .objects import object_source
from .own_files import KIND, is_own
from .pick import as_asked, pick_columns, pick_rows
from .reader import NoSamples, Reader
from .reading import IMAGE_OPTIONS, TEXT_OPTIONS, Columns, Reading, SampleAxes
from .selection_text import has_names
from .shards import Mark, in_shard_order
from .source import Source
from .tree_source import tree_source
from .variables import Groups, joined_variables, more_features, variables_wanted
from .views.fill_value import FillToNan


def open(
    data: Any,
    *,
    dataset: str | Sequence[str] | None = None,
    join: str = "exact",
    sample_axes: SampleAxes | None = None,
    columns: Columns | None = None,
    rows: Columns | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    encoding: str | None = None,
    image_size: tuple[int, int] | None = None,
    gray: bool = False,
    fill_value: float | None = None,
    strict: bool = True,
) -> "Source":
    """Open data without reading its values, and say how it is to be read.

    Every call that reads data takes these options too. A text table is the exception to lazy
    reading: it is parsed now, into scratch space.

    Parameters
    ----------
    data
        A path, URL or glob; a folder of images; an array (NumPy, SciPy sparse, h5py, Zarr, Dask,
        xarray); an xarray Dataset; an AnnData; a pandas or polars frame or an Arrow table; a
        `Source`; or a list of these, whose samples are joined in order. Items that have the same
        named samples and other features are joined along the features instead. One-dimensional data
        is many samples of one feature. An object of your own gets tuples of slices in any order,
        and must give the same values each time. The files in the cache of a Hugging Face dataset do
        not show its `shuffle`, `select` or `filter`, so use `save_to_disk` after those. The keys of
        a partitioned Parquet folder are not read as columns.
    dataset : str or list of str, optional
        The name of the array within a file. By default, the file's one plausible matrix. Several
        arrays must have the same samples, and their features are joined.
    join : "exact" or "inner"
        With "inner", files whose named features differ are joined on those that all of them have.
    sample_axes : int, str or a sequence of them, optional
        The axes that run over samples, by number or name; time or axis 0 by default. The other
        axes are flattened to features. With `()`, each file or item is one sample.
    columns : optional
        The features to keep: indices, ranges, names, a mask, the name of a mask in the file, a file
        of names, or text such as "lat=-20:20 & ~land", which picks by label. Indices and names are
        kept in the order given. In a table, positions count all the columns of the file except its
        row names.
    rows : optional
        The samples to keep, given in the same ways as `columns`, as in "time=1991:2020". A column
        of numbers by which rows are picked stays a feature until `columns` leaves it out. Dates are
        compared with the stored times, and not with their bounds.
    delimiter, decimal, encoding : str, optional
        How a text table is written. By default these are detected from the file.
    header : int, optional
        The line of a text table that has the names of the columns, counted from 1, or 0 if there
        is none. By default it is detected from the file.
    image_size : (height, width), optional
        The size to which each image file is resized.
    gray : bool
        Whether to convert each image file to grey, before it is resized.
    fill_value : number, optional
        A value that stands for a missing one, for data that does not declare its own.
    strict : bool
        Whether to refuse data that looks wrong, and results that are likely to be wrong. With
        False each such refusal becomes a warning, and labels that differ are matched by position.
        That holds for every call that is given the source. A damaged file is always refused.

    Returns
    -------
    Source
        The opened data, which any call accepts as its `data`.
    """
    source = open_source(data, reading := Reading.of(locals()))
    paths = data if isinstance(data, list | tuple) else [data]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        object.__setattr__(source, "opened_from", (data, reading))
    return source


def open_source(data: Any, reading: Reading) -> Source:
    """Open each item of the data, join the items, and pick the columns and the rows."""
    return open_unchecked(data, reading).checked()


def open_unchecked(data: Any, reading: Reading) -> Source:
    """Open data as `open_source` does, but leave any `Doubt` among the source's warnings."""
    reading = replace(reading, columns=with_labels(reading.columns, reading.strict))
    found = gathered(data, reading)
    if names := variables_wanted(found, reading):
        return joined_variables(found, reading, dict.fromkeys(names, open_unchecked))
    opened, warnings = _open_picking(found, reading), found.warnings
    is_guess = reading.sample_axes is None and not reading.fitted
    is_guess = is_guess and not isinstance(found.items[0], Source)
    if is_guess and are_dated_maps([each.source for each in opened]):
        return open_unchecked(data, replace(reading, sample_axes=()))
    if found.is_pattern and isinstance(found.items[0], File) and not reading.as_format_2:
        warnings += logged_table(found.items)
    if groups := more_features([each.source for each in opened]):
        return _beside_each_other(opened, groups, reading).warned(*warnings)
    parts, columns = _picked_apart(opened, reading)
    parts = in_shard_order(parts, named=not found.is_pattern)
    warnings += variables_doubt(parts)
    if is_guess and not Mark.of(parts[0]):
        name = f"{parts[0].name} and {len(parts) - 1:,} more"
        warnings += whole_samples_doubt(parts, name, are_batches=bool(parts[0].matrix.places))
    source = _joined(parts, reading)
    source = replace(source, warnings=warnings + source.warnings)
    return pick_rows(as_asked(pick_columns(source, columns), reading.columns), reading.rows)


def _joined(parts: list[Source], reading: Reading) -> Source:
    """Return the samples of all the parts, with the option `fill_value` applied."""
    source = join_samples(parts)
    if (fill := reading.fill) is None:
        return source
    return replace(source, matrix=Stepped(source.matrix, FillToNan(fill)), fill_value=fill)


def _beside_each_other(opened: list["_Opened"], groups: Groups, reading: Reading) -> Source:
    """Join the samples of each group of items, and then the features of the groups."""
    pieces = []
    for group in groups.members:
        parts = [opened[at].source for at in group]
        parts = with_shared_features(parts) if reading.join == "inner" else parts
        pieces.append(pick_rows(_joined(parts, reading), None))
    source = side_by_side(pieces, groups.names, reading.rows, groups.are_datasets)
    return as_asked(pick_columns(source, reading.columns), reading.columns)


def contents(file: File) -> tuple[str, list[Candidate]]:
    """Return the name of a file's format, and the file's arrays of numbers and of text."""
    item, *more = gathered(file, Reading(sample_axes=0)).items
    if more or not isinstance(item, File):
        source = open_unchecked(file, Reading())
        return "images", [Candidate("", source.shape, source.dtype, chosen=True)]
    with open_file(item) as opened:
        if isinstance(opened, Tree):
            return format_name(opened), list_candidates(opened) + list_texts(opened)
        found = opened.candidates()
        return opened.format, [
            replace(each, chosen=each.chosen or len(found) == 1) for each in found
        ]


def files_behind(file: File) -> list[File]:
    """Return a file or folder, and every other file that reading it may read."""
    with faults(file.name):
        if not file.is_one_file() or not is_read(file):
            return [file]
    with open_file(file) as opened:
        others = opened.other_files() if isinstance(opened, Tree) else ()
        return list({each.path: each for each in (file, *others)}.values())


class _NotData(InputError):
    """A file holds a model or moments."""


class _Opened(NamedTuple):
    source: Source
    has_picked: bool = False  # whether `columns` is already applied, as it is for a table


def _picked_apart(opened: list[_Opened], reading: Reading) -> tuple[list[Source], Columns | None]:
    """Pick the columns of each part, if the parts cannot be joined without that.

    Return the parts, and the columns that are still to be picked after the join.
    """
    parts, columns, fitted = [each.source for each in opened], reading.columns, reading.fitted
    has_tables = any(each.has_picked for each in opened)
    if reading.join == "inner":
        parts = with_shared_features(parts)
        opened = [each._replace(source=part) for each, part in zip(opened, parts, strict=True)]
    names = {part.feature_names for part in parts} if parts[1:] else set()
    if columns is None and fitted and parts[1:]:  # the tables have picked the model's features
        others = [each.source for each in opened if not each.has_picked]
        columns = fitted.picking([(it.feature_names, it.n_features) for it in others])
        if not has_tables and len({frozenset(each or ()) for each in names}) == 1:
            return parts, None
    elif not has_tables:
        if len(names) < 2 or None in names or not has_names(columns):
            return parts, columns
        # A mask that is stored in the first file applies to all the files, by feature name.
        columns = pick_columns(parts[0], columns).feature_names
    return [it.source if it.has_picked else pick_columns(it.source, columns) for it in opened], None


def _open_picking(found: Gathered, reading: Reading) -> list[_Opened]:
    """Open the items. A table picks its `columns` now, unless they count across several items."""
    if reading.columns is None or not found.items[1:]:
        return _open_items(found, reading)

    def joins_features(opened: list[_Opened]) -> bool:
        return reading.join == "inner" or bool(more_features([each.source for each in opened]))

    with suppress(InputError):  # a table may lack the columns because another table has them
        opened = _open_items(found, reading)
        if not any(each.has_picked for each in opened) or not joins_features(opened):
            return opened
    with suppress(InputError):
        if joins_features(opened := _open_items(found, replace(reading, columns=None))):
            return [_Opened(each.source) for each in opened]
    return _open_items(found, reading)


def _open_items(given: Gathered, reading: Reading) -> list[_Opened]:
    """Open the items that have samples.

    Of the files that one glob gave, streampca's own count only if it gave no others.
    """
    opened: list[tuple[Any, _Opened | InputError]] = []
    items, with_data, first = given.items, set[File | None](), None
    for at, item in enumerate(items):
        name = f"array {at} of the list" if len(items) > 1 else "the array"
        whole = reading.one_sample_each and not getattr(item, "has_whole_samples", False)
        glob = given.glob_of(item)
        try:
            found = (_open_sample if whole else _open_item)(item, reading, name)
        except InputError as error:
            is_empty = isinstance(error, NoSamples) and not whole
            if not is_empty and not (glob and is_own(item)):
                raise
            opened.append((glob, error))
            continue
        if glob and KIND in found.source.attrs:
            opened.append((glob, found))
            continue
        first = first or found.source.axes
        if not isinstance(item, Source) and is_transposed(first, found.source.axes):
            found = _open_item(item, replace(reading, sample_axes=first.sample_dims), name)
        with_data.add(glob)
        opened.append((None, found))
    usable = _usable([each for glob, each in opened if not glob or glob not in with_data])
    if reading.strict:
        return usable
    return [each._replace(source=replace(each.source, strict=False)) for each in usable]


def _usable(outcomes: list[_Opened | InputError]) -> list[_Opened]:
    """Return the opened items. Only models and empty files may have failed, and not all may."""
    opened = [each for each in outcomes if isinstance(each, _Opened)]
    for each in outcomes:
        if isinstance(each, InputError) and not (opened and isinstance(each, NoSamples | _NotData)):
            raise each
    return opened


def _open_item(item: Any, reading: Reading, array_name: str) -> _Opened:
    if isinstance(item, Source):
        options = "dataset", "sample_axes", *TEXT_OPTIONS, *IMAGE_OPTIONS
        reading.refuse(options, f"{item.name} is already open")
        return _Opened(item)
    dataset = reading.dataset or reading.remembered_dataset
    with nullcontext(item) if isinstance(item, Reader) else open_item(item, dataset) as opened:
        if isinstance(opened, Reader):
            return _Opened(opened.source(item, reading), opened.picks_columns)
        if opened:
            return _Opened(_open_tree(opened, item, reading))
    reading.refuse_for_array()
    return _Opened(object_source(item, reading.sample_axes, array_name))


def _open_tree(tree: Tree, item: Any, reading: Reading) -> Source:
    if not tree.has_images:
        reading.refuse(IMAGE_OPTIONS, "the data is not image files")
    reading.refuse(TEXT_OPTIONS, f"{tree.file.name} is {tree.format}, not a text table")
    tree.follow(reading)
    dataset, warnings = reading.dataset, tuple[str, ...]()
    _refuse_model(tree, tree.start or dataset)
    if (remembered := reading.remembered_dataset) and not tree.start:
        dataset = remembered
        if not tree.node(remembered.strip("/")):
            instead = Conventions.of(tree).first(lambda it: it.in_place_of(remembered))
            dataset, warnings = instead or (None, ())
    node, held = choose(tree, dataset, tree.start), None
    if (array := tree.held(node)) is not None:
        held = _open_item(array, Reading(sample_axes=reading.sample_axes), "the array").source
    dataset = node.name if tree.start else dataset
    return tree_source(tree, node, reading, item, dataset, held).warned(*warnings)


def _open_sample(item: Any, reading: Reading, array_name: str) -> _Opened:
    """Open a whole item as one sample. A table applies `columns` first."""
    # Giving `rows` keeps a table from leaving out any, since here they are not samples.
    by_rows = replace(reading, sample_axes=None if isinstance(item, Source) else 0, rows=":")
    rows, has_picked = _open_item(item, by_rows, array_name)
    if rows.sample_axes != tuple(range(len(rows.sample_axes))):
        raise InputError(f"{rows.name} is already open with other `sample_axes=`. Open it again.")
    has_index = is_instance(item, "pandas", "Series") and not labelled(item).numbered
    grid = series_grid(item) if has_index else whole_grid(rows.axes)
    if len(grid.shape) == 1 and grid.dims:
        labels = grid.coords.get(grid.dims[0])
        if labels and is_text(labels.values):
            grid = replace(grid, feature_names=tuple(labels.values.tolist()))
    return _Opened(rows.as_one_sample(grid), has_picked)


def _refuse_model(tree: Tree, dataset: str | None) -> None:
    if (kind := tree.root.text(KIND)) in ("model", "moments") and not dataset:
        raise _NotData(
            f"{tree.file.name} is a streampca {kind} file, not data. "
            "Check the order of the arguments."
        )
