"""From whatever the caller gives as `data` to a matrix.

Only metadata is read, except that a text table is parsed and other tables' columns are inspected.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from numbers import Number
from typing import Any

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._formats.cells.anndata import gene_names, is_anndata
from .._formats.images.files import ImageFiles, gather
from .._formats.images.stack import Images
from .._formats.images.tiff import TiffTree
from .._formats.tables.table import PickedByPosition, Table
from .._formats.tables.text_layout import NoSamples
from .._protocols import FEATURES, SAMPLES, Matrix, View
from .._stores.detect import is_read, open_file, open_item
from .._stores.files import File, find
from .._stores.lazy_inputs import is_instance
from .._stores.read_errors import faults
from .._stores.tree import Candidate, Tree
from .align import Labelled, is_transposed
from .datasets import choose, format_name, list_candidates, stored_matrix, with_names
from .join_warnings import variables_warning, whole_samples_warning
from .labels import Opened, first_part, labelled, sample_names, series_grid, stored_mask, whole_grid
from .objects import object_matrix, open_array
from .pick import Picking, has_names, resolve_columns
from .reading import AS_STORED, IMAGE_OPTIONS, TEXT_OPTIONS, Columns, Conversion, Reading
from .shards import Mark, in_shard_order
from .views.columns import Preselected, Selected
from .views.joined import Joined, join
from .views.reshaped import OneSample
from .views.rows import rows_at, without_rows


def open_matrix(data: Any, reading: Reading) -> Matrix:
    if reading.leaves_as_is(data):
        return open_array(data)
    columns = _with_labels(reading.columns)
    items, suspect = _gathered(data, reading)
    parts = _open_parts(items, replace(reading, columns=columns, rows=None))
    is_pattern = isinstance(data, str | os.PathLike) and items != [File.at(data)]
    parts = in_shard_order(parts, named=not is_pattern)
    suspect += variables_warning(parts)
    if reading.sample_axes is None and not Mark.of(parts[0]):
        suspect += whole_samples_warning(parts, f"{parts[0].name} and {len(parts) - 1:,} more")
    are_tables = [isinstance(part, Opened) and part.is_table for part in parts]
    if columns is None and reading.fitted and not any(are_tables):
        columns = _needed_to_join(reading.fitted.names, parts)
    if columns is not None and (any(are_tables) or _names_unlike_parts(columns, parts)):
        if not any(are_tables):  # a mask in the first file speaks for all, by its features' names
            columns = _select(parts[0], columns).axes.feature_names
        pairs = zip(parts, are_tables, strict=True)  # tables have applied `columns` already
        parts = [part if done else _select(part, columns) for part, done in pairs]
        matrix, columns = join(parts), None
    else:
        matrix = join(parts)
    if suspect:
        matrix.warnings = suspect + matrix.warnings
    return with_rows(matrix if columns is None else _select(matrix, columns), reading.rows)


def with_rows(matrix: Matrix, rows: Columns | None) -> Matrix:
    if rows is None:
        return matrix
    named, grid = has_names(rows), matrix.axes.sample_grid
    if isinstance(rows, str) and named and (mask := _stored_rows(matrix, rows)) is not None:
        rows, named = mask, False
    rows, names = _with_labels(rows), None
    if named or (isinstance(rows, Labelled) and rows.grid.feature_names):
        along = [each.values for each in grid.coords.values() if len(grid.shape) == 1]
        names = sample_names(matrix) or (tuple(map(str, along[0].tolist())) if along else None)
        grid = replace(grid, feature_names=names)
    return rows_at(matrix, Picking("rows", "sample", matrix.shape[SAMPLES], names, grid).of(rows))


def picked_features(matrix: Matrix, columns: Columns) -> np.ndarray:
    names = matrix.axes.feature_names
    if isinstance(columns, str) and columns not in (names or ()):
        mask = stored_mask(matrix, columns)
        columns = columns if mask is None else mask
    return resolve_columns(columns, matrix.shape[FEATURES], names, matrix.axes.feature_grid)


def _stored_rows(matrix: Matrix, name: str) -> np.ndarray | None:
    """The mask of samples that has this name beside the data, if anything has."""
    try:
        values = matrix.labels(name)
    except InputError:
        if "/" in name and name not in (sample_names(matrix) or ()):
            raise
        return None
    true, false = ("true", "false") if values.dtype.kind == "U" else (1, 0)
    values = np.char.lower(values) if values.dtype.kind == "U" else values
    if not np.isin(values, (true, false)).all():
        raise InputError(f'`rows="{name}"` names values that are not all true or false.')
    return values == true


def _needed_to_join(names: tuple[str, ...] | None, parts: list[Matrix]) -> Columns | None:
    """A model's names, if every part has them, and others that differ."""
    own = {frozenset(part.axes.feature_names or ()) for part in parts} if parts[1:] else set()
    return names if names and len(own) > 1 and all(each >= {*names} for each in own) else None


def _names_unlike_parts(columns: Columns, parts: list[Matrix]) -> bool:
    """Whether names pick the features of parts that differ, which can then be joined."""
    names = {part.axes.feature_names for part in parts} if parts[1:] else set()
    return len(names) > 1 and None not in names and has_names(columns)


def dataset_of(matrix: Matrix) -> str | None:
    """The dataset that was named for the first file, if any was."""
    first = first_part(matrix)
    return first.reading.dataset if isinstance(first, Opened) else None


def conversion_of(matrix: Matrix) -> Conversion:
    """What was done to the first file's images. A copy of a stream of images says so itself."""
    first = first_part(matrix)
    return getattr(first.reading if isinstance(first, Opened) else first, "conversion", AS_STORED)


def selection(matrix: Matrix) -> tuple[Axes, np.ndarray] | None:
    """The axes before `columns` applied, and the positions of the features that it kept.

    None if all were kept, or if the features are a table's columns and known by their names.
    """
    if isinstance(matrix := without_rows(matrix), Selected):
        return without_rows(matrix.matrix).axes, matrix.indices
    if isinstance(matrix, Preselected):
        return matrix.among, matrix.indices
    first = matrix.parts[0] if isinstance(matrix, Joined) else matrix
    if isinstance(first, Opened) and isinstance(table := first.matrix, PickedByPosition):
        return Axes((matrix.shape[SAMPLES], table.count)), table.positions
    return None


def contents(file: File) -> tuple[str, list[Candidate]]:
    """The name of a file's format, and all in it that could be read as the matrix."""
    (item, *more), _ = gather([file], own_axes=True)
    if more or isinstance(item, ImageFiles):
        matrix = open_matrix(file, Reading())
        return "images", [Candidate("", matrix.axes.shape, matrix.dtype, chosen=True)]
    with open_file(item) as opened:
        if isinstance(opened, Tree):
            return format_name(opened), list_candidates(opened)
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


def _with_labels(picked: Any) -> Any:
    """A mask keeps the labels that it came with."""
    if getattr(getattr(picked, "dtype", None), "kind", None) != "b" or not np.ndim(picked):
        return picked
    mask = labelled(picked)
    return replace(mask, values=mask.values.astype(bool))


def _gathered(data: Any, reading: Reading) -> tuple[list[Any], tuple[str, ...]]:
    """The items to join, of which image files make one; and a warning of files left out."""
    items: list[Any] = []
    warnings: tuple[str, ...] = ()
    fitted_to_tiff = bool(reading.fitted and "Y" in (reading.fitted.dims or ()))
    own_axes = fitted_to_tiff or reading.sample_axes is not None
    given = _items(data, reading.one_sample_each)
    for are_files, run in groupby(given, lambda item: isinstance(item, File)):
        found = list(run)
        if are_files:
            found, left_out = gather(found, own_axes)
            warnings += left_out
        items += found
    if not items:
        raise InputError("The list of data is empty. Give at least one file or array.")
    return items, warnings


def _open_parts(items: list[Any], reading: Reading) -> list[Matrix]:
    parts: list[Matrix] = []
    for at, item in enumerate(items):
        name = f"array {at} of the list" if len(items) > 1 else "the array"
        whole = reading.one_sample_each and not isinstance(item, ImageFiles)
        try:
            part = (_open_sample if whole else _open_part)(item, reading, name)
        except NoSamples:
            if whole or (at + 1 == len(items) and not parts):
                raise
            continue
        if parts and not isinstance(item, Matrix) and is_transposed(parts[0].axes, part.axes):
            part = _open_part(item, replace(reading, sample_axes=parts[0].axes.sample_dims), name)
        parts.append(part)
    return parts


def _items(data: Any, whole: bool) -> Iterator[Any]:
    """If items are `whole` samples, each of a list is one, even where NumPy would stack them."""
    if isinstance(data, str | os.PathLike):
        yield from find(data)
    elif isinstance(data, list | tuple) and not _is_one_array(data):
        for item in data:
            yield from _items(item, False)
    elif whole and isinstance(data, list | tuple) and np.ndim(data[0]):
        yield from data
    else:
        yield data


def _is_one_array(items: list | tuple) -> bool:
    """Numbers, or rows of them, as NumPy would take them, and not arrays to be joined."""
    if not items:
        return False
    first = items[0]
    if isinstance(first, list | tuple):
        return not first or _is_one_array(first)
    is_row = isinstance(first, np.ndarray) and first.ndim <= 1
    return is_row or first is None or isinstance(first, Number | np.number | np.bool_)


def _open_part(item: Any, reading: Reading, array_name: str) -> Matrix:
    if isinstance(item, Matrix):
        options = "dataset", "sample_axes", *TEXT_OPTIONS, *IMAGE_OPTIONS
        reading.refuse(options, f"{item.name} is already open")
        # The view hides that it is a table, for `open_matrix` would not apply `columns` to one.
        return item if reading.columns is None else View(item)
    if isinstance(item, ImageFiles):
        reading.refuse(["dataset", *TEXT_OPTIONS], "the data is images")
        sample_axes = None if reading.one_sample_each else reading.sample_axes
        # A model is applied in one read.
        return Images(item, reading.conversion, sample_axes, keep=not reading.fitted)
    remembered = reading.fitted.dataset if reading.fitted and reading.dataset is None else None
    with open_item(item, reading.dataset or remembered) as opened:
        if not isinstance(opened, TiffTree):
            reading.refuse(IMAGE_OPTIONS, "the data is not image files")
        if isinstance(opened, Table):
            if remembered and opened.holds(remembered):
                reading = replace(reading, dataset=remembered)
            return Opened(opened.matrix(reading), item, reading, None)
        if isinstance(opened, Tree):
            return _open_stored(opened, item, reading, None if opened.start else remembered)
    reading.refuse(["dataset", *TEXT_OPTIONS], "the data is an array, not a file")
    matrix = object_matrix(item, reading.sample_axes, array_name)
    return (
        Opened(matrix, item, Reading(), "") if is_instance(item, "xarray", "DataArray") else matrix
    )


def _open_stored(tree: Tree, item: Any, reading: Reading, remembered: str | None) -> Matrix:
    reading.refuse(TEXT_OPTIONS, f"{tree.file.name} is {tree.format}, not a text table")
    _refuse_model(tree, tree.start or reading.dataset)
    if remembered == "raw.X" and tree.node("raw/X"):  # anndata renamed it in version 0.7
        remembered = "raw/X"
    lacking = remembered and not tree.node(remembered.strip("/"))
    dataset = reading.dataset if lacking else reading.dataset or remembered
    done = AS_STORED
    if isinstance(tree, TiffTree):
        tree.conversion = done = reading.conversion
    node = choose(tree, dataset, tree.start)
    named = Reading(
        node.name if tree.start else dataset, image_size=done.size, gray=done.gray or None
    )
    if (held := tree.held(node)) is None:
        matrix = Opened(stored_matrix(tree, node, reading.sample_axes), item, named, node.parent)
    else:
        inner = _open_part(held, Reading(sample_axes=reading.sample_axes), "the array")
        matrix = Opened(inner, item, named, node.parent)
        matrix.name = tree.file.label(node.name)
        matrix.axes = with_names(inner.axes, gene_names(tree, node))
    if lacking and is_anndata(tree) and "/" in str(remembered).strip("/"):
        matrix.warnings += (
            f'{tree.file.name} has no "{remembered}", to which the model was fitted, so its X was '
            'read. If that is right, say `dataset="X"`.',
        )
    return matrix


def _open_sample(item: Any, reading: Reading, array_name: str) -> Matrix:
    """`columns` picks a table's own columns first, and an array's features afterwards."""
    is_open = isinstance(item, Matrix)
    rows = _open_part(item, replace(reading, sample_axes=None if is_open else 0), array_name)
    if rows.axes.sample_axes != tuple(range(len(rows.axes.sample_axes))):
        raise InputError(f"{rows.name} is already open with other `sample_axes=`. Open it again.")
    is_series = is_instance(item, "pandas", "Series")
    numbered = is_series and labelled(item).numbered
    grid = series_grid(item) if is_series and not numbered else whole_grid(rows.axes)
    if len(grid.shape) == 1 and grid.dims:
        labels = grid.coords.get(grid.dims[0])
        if labels and labels.values.dtype.kind == "U":
            grid = replace(grid, feature_names=tuple(labels.values.tolist()))
    sample = OneSample(rows, grid)
    return (
        Opened(sample, rows.origin, rows.reading, rows.group)
        if isinstance(rows, Opened)
        else sample
    )


def _refuse_model(tree: Tree, dataset: str | None) -> None:
    if (kind := tree.root.text("streampca_kind")) in ("model", "moments") and not dataset:
        raise InputError(
            f"{tree.file.name} is a streampca {kind} file, not data. "
            "Check the order of the arguments."
        )


def _select(matrix: Matrix, columns: Any) -> Selected:
    return Selected(matrix, picked_features(matrix, columns))
