"""A Zarr 2 or 3 store as a tree. The store may be a folder, a zip file or in an object store."""

import base64
import json
import os
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore

from ..._format_table import ZARR_METADATA
from ..._internals import on_zarr_loop
from ..arrays.array import Array
from ..detect import Probe
from ..files import File
from ..tree import Node, Tree
from .array import ZarrArray, compressor_names, local_chunks, open_array, open_store
from .written import stored_parts

_METADATA = (*ZARR_METADATA, ".zattrs", ".zmetadata")


class ZarrTree(Tree):
    """The groups and arrays of a Zarr store.

    Consolidated metadata is never read, since it goes stale and libraries disagree on its form.
    """

    format = "Zarr"

    def __init__(
        self, file: File, store: Any, prefix: str = "", *, start: str = "", live: bool = False
    ) -> None:
        self.start = start
        self.file, self._store, self._prefix, self._live = file, store, prefix, live
        self._items: dict[str, Any] = {}

    def node(self, name: str) -> Node | None:
        if name and isinstance(self._item(""), zarr.Array):
            return None
        item = self._item(name)
        if item is None:  # some writers give a group no metadata
            return Node(name) if not name or self.children(name) else None
        if isinstance(item, Node):
            return item
        attrs = dict(item.attrs)
        if isinstance(item, zarr.Group):
            return Node(name, attrs)
        dims = attrs.get("_ARRAY_DIMENSIONS") or getattr(item.metadata, "dimension_names", None)
        if dims and len(dims) == item.ndim:
            dims = tuple(str(dim or f"dim_{axis}") for axis, dim in enumerate(dims))
        else:
            dims = None
        attrs |= self._missing_marker(name, item)
        compression = "+".join(compressor_names(item)) or None
        return Node(name, attrs, item.shape, item.dtype, item.chunks, compression, dims)

    def children(self, name: str) -> list[str]:
        folder = self._path(name)
        if not self._store.supports_listing:
            return []
        names = _collected(self._store.list_dir(folder))
        # An object store lists a folder's own marker as "".
        return sorted({each for each in names if each not in (*_METADATA, "") and each[0] != "."})

    def values(self, node: Node) -> np.ndarray:
        return self.read_whole(node, lambda: np.asarray(self._item(node.name)[...]))

    def vector(self, node: Node) -> Any:
        self.check_held(node, "chunks", node.chunks or ())
        return self._item(node.name)

    def array(self, node: Node) -> Array:
        item = self._item(node.name)
        array = ZarrArray(
            name=self.file.label(node.name),
            shape=item.shape,
            dtype=item.dtype,
            file=None if self._live and not isinstance(self._store, FsspecStore) else self.file,
            dataset=node.name,
            chunks=item.chunks,
            compressed=node.compression is not None,
            compression=node.compression,
            key=item.path,
            live=item if self._live else None,
            local=local_chunks(item) is not None,
            whole="streampca_kind" in node.attrs and not item.shards,
        )
        if array.whole or not self._store.supports_listing:
            return array
        prefix = item.path + "/" if item.path else ""
        keys = [key.removeprefix(prefix) for key in _collected(self._store.list_prefix(prefix))]
        # A store that lists not even the metadata, as a web server may, tells nothing.
        written = stored_parts(item, keys, not self.file.remote) if keys else None
        return replace(array, written=written)

    def _missing_marker(self, name: str, item: Any) -> dict[str, Any]:
        """Return the attribute `_FillValue` for an array that xarray wrote, or `{}`.

        In Zarr 2 xarray stores the marker of missing values as the array's `fill_value`. In Zarr 3
        it stores an attribute with the bytes of a float in base 64.
        """
        marker, dims = item.attrs.get("_FillValue"), item.attrs.get("_ARRAY_DIMENSIONS")
        if isinstance(marker, str) and len(marker) == 12 and marker.endswith("="):
            return {"_FillValue": np.frombuffer(base64.b64decode(marker), "<f8")[0]}
        by_xarray = dims is not None and "streampca_kind" not in item.attrs
        if not by_xarray or item.metadata.zarr_format != 2 or marker is not None:
            return {}
        # Zero is also Zarr's default fill, so in a coordinate or an image it does not mean missing.
        if item.fill_value == 0 and (dims == [item.basename] or self._is_ome_level(name)):
            return {}
        return {} if item.fill_value is None else {"_FillValue": item.fill_value}

    def _is_ome_level(self, name: str) -> bool:
        """Return whether an array is one resolution of an OME-Zarr image.

        OME-Zarr 0.3 names its axes as xarray does, so it could be mistaken for xarray's output.
        """
        if name:
            parent, base = posixpath.split(name)
            attrs = getattr(self._item(parent), "attrs", {})
        else:  # the caller opened the array itself, so look in the folder above
            folder = Path(self.file.path)
            above, base = folder.parent / ".zattrs", folder.name
            attrs = json.loads(above.read_bytes()) if above.is_file() else {}
        return base in ome_levels(attrs)

    def _path(self, name: str) -> str:
        return posixpath.join(self._prefix, name).strip("/")

    def _item(self, name: str) -> Any:
        if name not in self._items:
            self._items[name] = self._open(name)
        return self._items[name]

    def _open(self, name: str) -> Any:
        try:
            return open_array(self._store, self._path(name))
        except NotADirectoryError:
            return None
        except (FileNotFoundError, zarr.errors.NodeTypeValidationError):
            pass
        except (ValueError, TypeError, KeyError) as error:
            # One unreadable array must not prevent the other arrays from being read.
            return Node(name, dtype=np.dtype(object), fault=str(error))
        try:
            return zarr.open_group(
                self._store, path=self._path(name), mode="r", use_consolidated=False
            )
        except FileNotFoundError:
            return None


def zarr_tree(probe: Probe) -> Tree:
    store = probe.stack.enter_context(open_store(probe.file))
    # `zip -r data.zip data.zarr` puts the store one folder down.
    folders = [name.parent for name in probe.zipped or () if name.name in _METADATA]
    return ZarrTree(probe.file, store, posixpath.commonpath(folders) if folders else "")


def live_tree(item: Any) -> Tree:
    """Return the tree of the store that holds the caller's open array or group."""
    store = item.store.with_read_only(True) if type(item.store) is LocalStore else item.store
    if type(store) is LocalStore:
        return ZarrTree(File.at(store.root), store, start=item.path)
    if isinstance(store, FsspecStore):
        file = File.at(store.fs.unstrip_protocol(store.path))
    else:
        file = File.at(os.fspath(getattr(store, "path", type(store).__name__)))
    return ZarrTree(file, store, start=item.path, live=True)


def _collected(names: Any) -> list[str]:
    async def collect() -> list[str]:
        return [name async for name in names]

    return on_zarr_loop(collect())


def ome_levels(attrs: Mapping[str, Any]) -> list[str]:
    """Return the arrays of the OME-Zarr image with these attributes, from the finest down."""
    match attrs.get("ome", attrs):
        case {"multiscales": [{"datasets": [{"path": str()}, *_] as levels}, *_]}:
            return [level.get("path") for level in levels]
    return []
