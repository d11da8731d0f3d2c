"""Writes a new .h5ad file: an HDF5 output with the tables of cells and genes that anndata needs.

An existing .h5ad file is written like any HDF5 file, under the rules in `anndata_output`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from ..._errors import InputError
from ..._output import hdf5, hdf5_check
from ..._output.paths import PathLike, is_vacant
from ..._output.reopen import open_named_array
from ..._output.writer import Destination, Draft, Layout, Writer
from ..._stores.hdf5.files import own_handle
from ..._version import __version__
from .anndata_output import INDEX, MADE_BY, allowed_shape, encoding

Names: TypeAlias = Sequence[object] | np.ndarray


_DEFAULT_NAMES = ("scores", "recovered", "denoised")
_NAMES_AT_ONCE = 4096


def _stored_name(place: Path | str, name: str) -> str:
    """Return "X" for an output's default name, for which an AnnData has no place.

    This holds only for a new file, and for one that streampca made for the same kind of output.
    """
    if name not in _DEFAULT_NAMES or isinstance(place, str):
        return name
    with suppress(OSError, KeyError):
        if is_vacant(place):
            return "X"
        if place.is_file():
            with ExitStack() as stack:  # a stream takes no lock, so no other program can interfere
                file = own_handle(place) or stack.enter_context(
                    h5py.File(stack.enter_context(place.open("rb")), "r")
                )
                if MADE_BY in file.attrs and file["X"].attrs["streampca_kind"] == name:
                    return "X"
    return name


def _has_place(out: Destination) -> bool:
    """Return whether an AnnData allows the name of every dataset."""
    return all(map(allowed_shape, out.shapes))


def _check_new(path: PathLike, out: Destination) -> None:
    if not _has_place(out):
        names = '"X"` or a name under "obsm/"'
        if len(out.shapes) > 1:  # the name is a prefix of joined datasets, but a group of outliers
            names = '"obsm/pca"` for joined datasets or `out_dataset="obsm"` for outliers'
        raise InputError(
            f"Cannot write {path}: AnnData has no place for it. "
            f'Give `out_dataset={names}, or end the name in ".h5".'
        )


def _check(out: Destination) -> None:
    """Check an existing file as HDF5. For a new file, refuse a shape that AnnData forbids."""
    hdf5_check.check(out)
    if not is_vacant(out.path) or not _has_place(out):
        return
    for name, shape in out.shapes.items():
        if ... in shape:
            continue
        wanted = allowed_shape(name, *_sizes(out, name, shape)) or ()
        if ... not in wanted and shape != wanted:
            raise InputError(
                f"In an AnnData file such as {out.place}, /{name} cannot have the shape "
                f'{shape}. Give `out_dataset=` a name under "obsm/", or end the name in ".h5".'
            )


def _draft(out: Destination, layouts: Mapping[str, Layout]) -> AbstractContextManager[Draft]:
    begin = partial(_write_tables, out, layouts) if _has_place(out) else None
    return hdf5.draft(out, layouts, begin)


def _write_tables(out: Destination, layouts: Mapping[str, Layout], draft: Path) -> None:
    """Create the draft as an AnnData that holds only the names of its cells and genes."""
    indexes = _indexes(out, layouts)
    # libhdf5 packs strings into heaps, and long strings may leave half of each heap empty.
    room = sum(
        hdf5.PER_STRING * len(piece) + 2 * sum(map(len, piece))
        for names in indexes.values()
        for piece in _encoded_pieces(names)
    )
    with hdf5.open_draft(draft, room, out.path, track_order=True) as file:
        file.attrs.update(encoding("anndata", "0.1.0") | {MADE_BY: __version__})
        for key, names in indexes.items():
            table = file.create_group(key)
            table.attrs.update(encoding("dataframe", "0.2.0"))
            # anndata's specification demands strings of variable length, even for no columns.
            table.attrs.update({"_index": INDEX, "column-order": np.empty(0, h5py.string_dtype())})
            index = table.create_dataset(INDEX, (len(names),), h5py.string_dtype())
            index.attrs.update(encoding("string-array", "0.2.0"))
            for number, piece in enumerate(_encoded_pieces(names)):
                start = number * _NAMES_AT_ONCE
                index[start : start + len(piece)] = np.array(piece, index.dtype)


def _encoded_pieces(names: Names) -> Iterator[list[bytes]]:
    """Yield the names in UTF-8, a few thousand at a time.

    A null character would end a string in HDF5, so it is escaped, like text that is not Unicode.
    """
    texts = (str(name).replace("\0", r"\x00").encode(errors="backslashreplace") for name in names)
    while piece := list(islice(texts, _NAMES_AT_ONCE)):
        yield piece


def _indexes(out: Destination, layouts: Mapping[str, Layout]) -> dict[str, Names]:
    """Return the index of `obs` and the index of `var`."""
    name, layout = next(iter(layouts.items()))
    cells, genes = _sizes(out, name, layout.axes.shape)
    source = out.source if layout.axes.sample_axes == (0,) else None
    gene_names = layout.axes.feature_names
    if name.startswith(("obs", "uns")) and source is not None:
        gene_names = source.axes.feature_names
    return {
        "obs": _names_or_numbers(None if source is None else source.samples.names(), cells),
        "var": _names_or_numbers(gene_names, genes),
    }


def _names_or_numbers(names: Names | None, length: int) -> Names:
    return range(length) if names is None or len(names) != length else names


def _sizes(out: Destination, name: str, shape: Any) -> tuple[int, int]:
    """Return the counts of cells and genes. A count that the array's shape lacks is the input's."""
    cells, genes = (0, 0) if out.source is None else out.source.matrix.shape
    sizes: dict[object, int] = {"cells": cells, "genes": genes}
    sizes.update(zip(allowed_shape(name, "cells", "genes") or (), shape, strict=False))
    return sizes["cells"], sizes["genes"]


WRITER = Writer(
    _check,
    _draft,
    open_named_array,
    stored_name=_stored_name,
    check_new=_check_new,
    indexes=hdf5_check.indexes,
)
