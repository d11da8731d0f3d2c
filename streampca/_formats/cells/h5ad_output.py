"""A new .h5ad file: beside its arrays, anndata needs a frame of cells and a frame of genes."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from ..._errors import InputError
from ..._output.conventions import anndata_slot
from ..._output.paths import groups_above, is_vacant, suffix_of
from ..._output.writer import Destination, Layout
from ..._protocols import Matrix
from ..._stores.detect import open_file
from ..._stores.files import File
from ..._stores.tree import Tree
from ..._version import __version__

Frames: TypeAlias = dict[str, np.ndarray]  # the index of "obs" and that of "var", in UTF-8

SUFFIX = ".h5ad"
REMEDY = 'Give `out_dataset="X"` or a name under "obsm/", or end the name in ".h5".'

_DEFAULT_NAMES = ("scores", "recovered", "denoised")
_MADE_BY = "streampca_version"  # on the root; anndata drops it when it writes the file again
_INDEX = "_index"


def takes_as_x(place: Path | str, name: str) -> bool:
    """AnnData has no place for an output's default name, so in a file of its own it is X."""
    if name not in _DEFAULT_NAMES or isinstance(place, str) or suffix_of(place) != SUFFIX:
        return False
    with suppress(OSError, KeyError):
        if is_vacant(place):
            return True
        if place.is_file():
            with place.open("rb") as handle, h5py.File(handle, "r") as file:
                return _MADE_BY in file.attrs and file["X"].attrs["streampca_kind"] == name
    return False


def is_made(out: Destination) -> bool:
    """Whether a new file at this destination becomes an AnnData."""
    return suffix_of(out.place) == SUFFIX and all(map(anndata_slot, out.shapes))


def check(out: Destination) -> None:
    """Refuse an array that a new AnnData cannot hold."""
    for name, shape in out.shapes.items() if is_made(out) else ():
        if ... not in shape:
            cells, genes = _sizes(out, name, shape)
            if ... not in (wanted := anndata_slot(name, cells, genes) or ()) and shape != wanted:
                raise InputError(
                    f"In an AnnData file such as {out.place}, /{name} cannot have the shape "
                    f'{shape}. Give `out_dataset=` a name under "obsm/", or end the name in ".h5".'
                )


def holds_only(file: h5py.File, names: Collection[str]) -> bool:
    """Whether a file was made here for these arrays, and nothing has been added to it."""
    if _MADE_BY not in file.attrs or "obs" not in file:
        return False
    found: list[str] = []
    file.visit_links(found.append)
    arrays = {*names, f"obs/{_INDEX}", f"var/{_INDEX}"}
    return set(found) == arrays | {group for name in arrays for group in groups_above(name)}


def frames(out: Destination, layouts: Mapping[str, Layout]) -> Frames:
    ((name, layout),) = layouts.items()
    cells, genes = _sizes(out, name, layout.axes.shape)
    source = out.source if layout.axes.sample_axes == (0,) else None
    gene_names = layout.axes.feature_names
    if name.startswith(("obs", "uns")) and source:
        gene_names = source.axes.feature_names
    return {
        "obs": _index(_cell_names(source) if source else None, cells),
        "var": _index(gene_names, genes),
    }


def write_frames(file: h5py.File, frames: Frames) -> None:
    file.attrs.update(_encoding("anndata", "0.1.0") | {_MADE_BY: __version__})
    for name, index in frames.items():
        frame = file.create_group(name)
        frame.attrs.update(_encoding("dataframe", "0.2.0"))
        frame.attrs.update({"_index": _INDEX, "column-order": np.empty(0)})
        frame.create_dataset(_INDEX, data=index).attrs.update(_encoding("string-array", "0.2.0"))


def _encoding(kind: str, version: str) -> dict[str, str]:
    return {"encoding-type": kind, "encoding-version": version}


def _sizes(out: Destination, name: str, shape: Any) -> tuple[int, int]:
    """The counts of cells and genes: the array's own where it has them, or else the input's."""
    cells, genes = out.source.shape if out.source else (0, 0)
    sizes: dict[object, int] = {"cells": cells, "genes": genes}
    sizes.update(zip(anndata_slot(name, "cells", "genes") or (), shape, strict=False))
    return sizes["cells"], sizes["genes"]


def _cell_names(matrix: Matrix) -> np.ndarray | None:
    """The index of `obs`, if the input is AnnData files."""
    if not matrix.places or suffix_of(place := matrix.places[0][0]) not in (SUFFIX, ".zarr"):
        return None
    with suppress(InputError):
        with open_file(File.at(place)) as tree:
            frame = tree.node("obs") if isinstance(tree, Tree) else None
        if frame:  # before version 0.7 it was records, with the index first
            fields = frame.dtype.names if frame.dtype else None
            return matrix.labels(f"obs/{fields[0] if fields else frame.text('_index')}")
    return None


def _index(names: Collection[str] | None, length: int) -> np.ndarray:
    """Text of fixed length, which takes less memory. Without names it counts from 0."""
    if names is None or len(names) != length:
        text = np.arange(length).astype(f"S{len(str(length))}")
    else:
        text = np.strings.encode(np.asarray(names, str), "utf-8", "backslashreplace")
    return text.astype(h5py.string_dtype("utf-8", max(text.itemsize, 1)))
