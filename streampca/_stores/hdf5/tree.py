"""An HDF5 file as a tree. NetCDF-4, AnnData and NeXus files are HDF5 too."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..._errors import InputError
from ..arrays.array import Array
from ..arrays.written import Written
from ..detect import Probe
from ..files import File
from ..tree import Node, Tree
from .array import Hdf5Array, Shortcut, shape_and_type
from .booleans import has_booleans, read
from .files import Linked, external_files, is_handle_of, virtual_sources
from .filters import NAMES, filters, load_filters
from .written import if_unfinished, stored_parts

_REFERENCES = ("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS")


class Hdf5Tree(Tree):
    format = "HDF5"

    def __init__(
        self, file: File, opened: h5py.File, start: str = "", *, live: bool = False
    ) -> None:
        self.file, self.start, self._opened, self._live = file, start, opened, live
        self._nodes: dict[str, Node | None] = {}
        self._root, self._links = opened["/"], opened.id.links
        self._last: tuple[str, Any] | None = None

    def node(self, name: str) -> Node | None:
        if name not in self._nodes:
            self._nodes[name] = self._describe(name)
        return self._nodes[name]

    def children(self, name: str) -> list[str]:
        return [child for child in self._item(name) if isinstance(child, str)]

    def values(self, node: Node) -> np.ndarray:
        def whole() -> np.ndarray:
            load_filters(dataset := self._opened[node.name], self.file.label(node.name))
            return np.asarray(read(dataset))

        def linked() -> list[File]:
            return [each.file for each in getattr(Hdf5Tree.array(self, node), "linked", ())]

        return self.read_whole(node, whole, linked)

    def vector(self, node: Node) -> Any:
        self.check_held(node, "chunks", node.chunks or ())
        dataset = self._opened[node.name]
        load_filters(dataset, self.file.label(node.name))
        return Hdf5Tree.values(self, node) if has_booleans(dataset) else dataset

    def array(self, node: Node) -> Array:
        dataset, name = self._item(node.name), self.file.label(node.name)
        if node.compression:
            load_filters(dataset, name)
        shape, dtype = shape_and_type(dataset)
        array = Hdf5Array(
            name=name,
            shape=shape,
            dtype=np.dtype(dtype.str),  # without h5py's metadata
            file=self.file if not self._live or _has_path(self._opened) else None,
            dataset=node.name,
            chunks=dataset.chunks and dataset.chunks + shape[dataset.ndim :],
            compressed=bool(node.compression),
            live=self._opened if self._live else None,
            ours=self._live,
        )
        is_linked = dataset.external or dataset.id.fileno != self._opened.id.fileno
        if self.file.remote and (is_linked or dataset.is_virtual):
            raise InputError(f"{name} keeps its values in other files. Download it with them.")
        if is_linked:
            array = replace(array, linked=tuple(Linked.holding(dataset, name)))
        if dataset.is_virtual:
            return self._virtual(array, dataset)
        if dataset.external:
            return replace(array, external_folder=external_files(dataset, name)[0])
        is_local = not (self._live or self.file.remote or array.linked)
        if is_local and (short := Shortcut.to(dataset, self._opened)):
            array = replace(array, shortcut=short)
        if "streampca_kind" in node.attrs:  # streampca publishes only what is whole
            return array
        return replace(array, written=if_unfinished(dataset, {}, not self.file.remote))

    def other_files(self) -> Iterator[File]:
        groups, seen = [self._root], set()
        while groups and not self.file.remote:
            seen.add(group := groups.pop())
            for item in map(group.get, group):
                if isinstance(item, h5py.Group) and item not in seen:
                    groups.append(item)
                elif isinstance(item, h5py.Dataset):
                    name = self.file.label(item.name.strip("/"))
                    sources = virtual_sources(item, name) if item.is_virtual else ()
                    with suppress(InputError):  # a faulty dataset is refused when it is read
                        for each in chain([item], (source for _, source in sources)):
                            yield from (linked.file for linked in Linked.holding(each, name))

    def _item(self, name: str) -> Any:
        """Return the h5py group or dataset of this name, more cheaply than indexing the file.

        This lookup is most of the cost of opening thousands of files.
        """
        if not name:
            return self._root
        if not self._last or self._last[0] != name:
            found = h5py.h5o.open(self._opened.id, _encoded(name))
            if isinstance(found, h5py.h5d.DatasetID):
                self._last = name, h5py.Dataset(found, readonly=not self._live)
            else:
                self._last = name, self._opened[name]
        return self._last[1]

    def _virtual(self, array: Hdf5Array, dataset: h5py.Dataset) -> Array:
        linked = list(array.linked)
        records: dict[tuple[str, str], Written] = {}
        for place, source in virtual_sources(dataset, array.name):
            linked += Linked.holding(source, array.name)
            if source.shape and source.size:
                records[place] = stored_parts(source, records)
            if source.chunks and filters(source) and source.ndim <= dataset.ndim:
                chunks = (1,) * (dataset.ndim - source.ndim) + source.chunks
                chunks += array.shape[dataset.ndim :]
                array = replace(array, chunks=chunks, compressed=True)
        written = if_unfinished(dataset, records, is_local=True)
        return replace(array, linked=tuple(dict.fromkeys(linked)), written=written)

    def _describe(self, name: str) -> Node | None:
        if name and not self._has(name):
            return None
        try:
            item = self._item(name)
        except KeyError:
            item = None
        if isinstance(item, h5py.Group):
            return Node(name, _attrs(item), identity=hash(item))
        if not isinstance(item, h5py.Dataset):
            return self._broken_link(name)
        try:
            shape, dtype = shape_and_type(item)
        except (TypeError, ValueError) as error:
            fault = f"NumPy has no type for its values ({error})" if item.ndim > 1 else ""
            return Node(name, shape=item.shape or (), dtype=np.dtype(object), fault=fault)
        names = (
            NAMES.get(code) or text.split(";")[0] or str(code)
            for code, text in (filters(item) if item.chunks else ())
        )
        bare = not h5py.h5a.get_num_attrs(item.id)
        dims, inner = None if bare else _dims(item), range(item.ndim, len(shape))
        return Node(
            name,
            {} if bare else _attrs(item),
            shape,
            dtype,
            item.chunks and item.chunks + shape[item.ndim :],
            "+".join(names) or None,
            dims and (*dims, *(f"dim_{axis}" for axis in inner)),
            identity=hash(item),
        )

    def _has(self, name: str) -> bool:
        """Return whether the file has a link of this name.

        Conventions ask for many names at the root, so those are looked up without walking a path.
        """
        return name in self._opened if "/" in name else self._links.exists(_encoded(name))

    def _broken_link(self, name: str) -> Node | None:
        link = self._opened.get(name, getlink=True)
        if not isinstance(link, h5py.ExternalLink):
            return None
        fault = f"it is a link to {link.filename}:{link.path}, which is missing or unreadable"
        return Node(name, dtype=np.dtype(object), fault=fault)


def hdf5_tree(probe: Probe) -> Tree:
    return Hdf5Tree(probe.file, probe.hdf5)


def live_tree(item: h5py.HLObject) -> Tree:
    """Return the tree of the file that holds the caller's open dataset or group."""
    if not item or item.name is None:
        raise InputError("The h5py object is closed or has no name. Give the file's path instead.")
    return Hdf5Tree(File.at(item.file.filename), item.file, item.name.strip("/"), live=True)


def _has_path(opened: h5py.File) -> bool:
    """Return whether the name of an open file still leads to that file.

    It does not if the file is in memory or was deleted, or if the name is relative and the working
    directory has changed.
    """
    return is_handle_of(opened, Path(opened.filename))


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _attrs(item: h5py.HLObject) -> dict[str, Any]:
    attrs = {}
    for key in item.attrs:
        if key not in _REFERENCES:
            with suppress(OSError, TypeError):  # NumPy has no type for this attribute
                attrs[key] = item.attrs[key]
    return attrs


def _dims(dataset: h5py.Dataset) -> tuple[str, ...] | None:
    """Return the names of a dataset's axes, or None if they have none.

    The names come from dimension scales, as in NetCDF-4, or else from dimension labels.
    """
    if dataset.ndim == 1 and dataset.is_scale:
        return (posixpath.basename(dataset.name),)
    if not any(key in dataset.attrs for key in ("DIMENSION_LIST", "DIMENSION_LABELS")):
        return None
    try:
        names = [posixpath.basename(dim[0].name) if len(dim) else dim.label for dim in dataset.dims]
    except (RuntimeError, TypeError):  # copying a dataset between files breaks its references
        return None
    return tuple(name or f"dim_{axis}" for axis, name in enumerate(names))
