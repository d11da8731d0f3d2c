"""HDF5, and with it NetCDF-4, AnnData, NeXus and the like."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..._errors import InputError
from ..arrays.array import Array
from ..arrays.chunks import chunk_count
from ..files import File
from ..tree import Node, Tree
from .hdf5_array import Hdf5Array
from .hdf5_file import external_files, filters, load_filters, open_hdf5, virtual_sources

_FILTER_NAMES = {1: "gzip", 2: "shuffle", 3: "fletcher32", 32000: "lzf", 32001: "blosc"}
_REFERENCES = ("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS")


class Hdf5Tree(Tree):
    format = "HDF5"

    def __init__(self, file: File, opened: h5py.File, *, live: bool = False) -> None:
        self.file, self._opened, self._live = file, opened, live
        self._nodes: dict[str, Node | None] = {}

    def node(self, name: str) -> Node | None:
        if name not in self._nodes:
            self._nodes[name] = self._describe(name)
        return self._nodes[name]

    def children(self, name: str) -> list[str]:
        return [child for child in self._opened[name or "/"] if isinstance(child, str)]

    def values(self, node: Node) -> np.ndarray:
        dataset = self._opened[node.name]
        load_filters(dataset, self.file.label(node.name))
        return np.asarray(dataset[()])

    def array(self, node: Node) -> Array:
        dataset, name = self._opened[node.name], self.file.label(node.name)
        load_filters(dataset, name)
        array = Hdf5Array(
            name=name,
            shape=dataset.shape,
            dtype=np.dtype(dataset.dtype.str),  # without h5py's metadata
            file=self.file if not self._live or _has_path(self._opened) else None,
            dataset=node.name,
            chunks=dataset.chunks,
            compressed=bool(filters(dataset)),
            live=self._opened if self._live else None,
            ours=self._live,
        )
        if dataset.is_virtual:
            return self._virtual(array, dataset)
        if dataset.external:
            folder, paths = external_files(dataset, name)
            return replace(array, external_folder=folder, linked=tuple(map(_sized, paths)))
        if dataset.file != self._opened:
            array = replace(array, linked=(_sized(dataset.file.filename),))
        return replace(array, doubts=_unwritten(dataset, name))

    def _virtual(self, array: Hdf5Array, dataset: h5py.Dataset) -> Array:
        if self.file.remote:
            raise InputError(f"{array.name} is a virtual dataset. Download it with its sources.")
        linked = []
        doubts: list[str] = []
        for source in virtual_sources(dataset, array.name):
            linked += [_sized(source.file.filename)] * (source.file != self._opened)
            doubts += _unwritten(source, f"{source.file.filename}:{source.name}")
            if source.chunks and filters(source) and source.ndim <= dataset.ndim:
                chunks = (1,) * (dataset.ndim - source.ndim) + source.chunks
                array = replace(array, chunks=chunks, compressed=True)
        with suppress(RuntimeError, ValueError):  # an unlimited mapping has no count
            mapped = sum(each.vspace.get_select_npoints() for each in dataset.virtual_sources())
            if 0 <= mapped < dataset.size:
                doubts.append(
                    f"{array.name} is a virtual dataset with no source for "
                    f"{dataset.size - mapped:,} of its values, which read as {dataset.fillvalue}."
                )
        return replace(array, linked=tuple(dict.fromkeys(linked)), doubts=tuple(doubts))

    def _describe(self, name: str) -> Node | None:
        if name and name not in self._opened:
            return None
        item = self._opened.get(name or "/")
        if isinstance(item, h5py.Group):
            return Node(name, _attrs(item), identity=hash(item))
        if not isinstance(item, h5py.Dataset):
            return self._broken_link(name)
        try:
            dtype = item.dtype
        except TypeError:  # a type that NumPy lacks
            dtype = np.dtype(object)
        names = (
            _FILTER_NAMES.get(code) or text.split(";")[0] or str(code)
            for code, text in filters(item)
        )
        shape, compression = item.shape or (), "+".join(names) or None
        return Node(
            name,
            _attrs(item),
            shape,
            dtype,
            item.chunks,
            compression,
            _dims(item),
            identity=hash(item),
        )

    def _broken_link(self, name: str) -> Node | None:
        link = self._opened.get(name, getlink=True)
        if not isinstance(link, h5py.ExternalLink):
            return None
        fault = f"it is a link to {link.filename}:{link.path}, which is missing or unreadable"
        return Node(name, dtype=np.dtype(object), fault=fault)


@contextmanager
def hdf5_tree(file: File) -> Iterator[Tree]:
    with open_hdf5(file) as opened:
        yield Hdf5Tree(file, opened)


def live_tree(item: h5py.HLObject) -> tuple[Tree, str]:
    """The tree that an open dataset or group is in, and its name there."""
    if not item or item.name is None:
        raise InputError("The h5py object is closed or has no name. Give the file's path instead.")
    return Hdf5Tree(File.at(item.file.filename), item.file, live=True), item.name.strip("/")


def _has_path(opened: h5py.File) -> bool:
    """Not so a file in memory, one since deleted, or one named from another folder."""
    if opened.driver != "sec2" or not (path := Path(opened.filename)).is_file():
        return False
    return os.path.samestat(path.stat(), os.fstat(opened.id.get_vfd_handle()))


def _sized(path: str | Path) -> tuple[File, int]:
    return File.at(path), Path(path).stat().st_size


def _attrs(item: h5py.HLObject) -> dict[str, Any]:
    attrs = {}
    for key in item.attrs:
        if key not in _REFERENCES:
            with suppress(OSError, TypeError):  # a type that NumPy lacks
                attrs[key] = item.attrs[key]
    return attrs


def _dims(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    """From dimension scales, as NetCDF-4 has them, or else from labels."""
    if dataset.ndim == 1 and dataset.is_scale:
        return (posixpath.basename(dataset.name),)
    if not any(key in dataset.attrs for key in ("DIMENSION_LIST", "DIMENSION_LABELS")):
        return None
    try:
        names = [posixpath.basename(dim[0].name) if len(dim) else dim.label for dim in dataset.dims]
    except (RuntimeError, TypeError):  # copying a dataset between files breaks its references
        return None
    return tuple(name or f"dim_{axis}" for axis, name in enumerate(names))


def _unwritten(dataset: h5py.Dataset, name: str) -> tuple[str, ...]:
    if dataset.is_virtual or not prod(dataset.shape):
        return ()
    if dataset.chunks:
        total = chunk_count(dataset.shape, dataset.chunks)
        missing = total - dataset.id.get_num_chunks()
        what = f"{missing:,} of the {total:,} chunks of {name} were never written, and read"
    else:
        missing = not dataset.id.get_storage_size()
        what = f"{name} was never written, and reads"
    return (f"{what} as {dataset.fillvalue}. Did its writer finish?",) if missing > 0 else ()
