"""Zarr 2 and 3, in a folder, a zip file or an object store."""

import base64
import os
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, ZipStore

from ..arrays.array import Array
from ..arrays.chunks import chunk_count
from ..files import File
from ..tree import Node, Tree
from .detect import ZARR_METADATA
from .zarr_array import ZarrArray, open_array, open_store
from .zarr_chunks import local_chunks

_METADATA = (*ZARR_METADATA, ".zattrs", ".zmetadata")


class ZarrTree(Tree):
    """Consolidated metadata is never read: it goes stale, and libraries disagree on its form."""

    format = "Zarr"

    def __init__(self, file: File, store: Any, prefix: str = "", *, live: bool = False) -> None:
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
        attrs |= _missing_marker(item, attrs)
        return Node(name, attrs, item.shape, item.dtype, item.chunks, _compression(item), dims)

    def children(self, name: str) -> list[str]:
        folder = self._path(name)
        if not self._store.supports_listing:
            return []
        names = _collected(self._store.list_dir(folder))
        return sorted(
            {each for each in names if each not in _METADATA and not each.startswith(".")}
        )

    def values(self, node: Node) -> np.ndarray:
        return np.asarray(self._item(node.name)[...])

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
            key=item.path,
            live=item if self._live else None,
            local=local_chunks(item) is not None,
        )
        if "streampca_kind" in node.attrs or not self._store.supports_listing:
            return array
        # Chunks that hold only the fill value are not stored either, so this is only a doubt.
        total = chunk_count(item.shape, item.shards or item.chunks)
        keys = _collected(self._store.list_prefix(item.path + "/" if item.path else ""))
        missing = total - sum(posixpath.basename(key) not in _METADATA for key in keys)
        doubt = (
            f"{missing:,} of the {total:,} chunks of {array.name} are not stored, and read as "
            f"{item.fill_value or 0}. Either they hold only that value or they were never written."
        )
        return replace(array, doubts=(doubt,)) if keys and missing > 0 else array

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
            # One odd array must not keep its neighbours from being read.
            return Node(name, dtype=np.dtype(object), fault=str(error))
        try:
            return zarr.open_group(
                self._store, path=self._path(name), mode="r", use_consolidated=False
            )
        except FileNotFoundError:
            return None


@contextmanager
def zarr_tree(file: File) -> Iterator[Tree]:
    with open_store(file) as store:
        yield ZarrTree(file, store, _zipped_folder(file) if isinstance(store, ZipStore) else "")


def live_tree(item: Any) -> tuple[Tree, str]:
    """The tree that an open array or group is in, and its name there."""
    store = item.store.with_read_only(True) if type(item.store) is LocalStore else item.store
    if type(store) is LocalStore:
        return ZarrTree(File.at(store.root), store), item.path
    if isinstance(store, FsspecStore):
        file = File.at(store.fs.unstrip_protocol(store.path))
    else:
        file = File.at(os.fspath(getattr(store, "path", type(store).__name__)))
    return ZarrTree(file, store, live=True), item.path


def _zipped_folder(file: File) -> str:
    """`zip -r data.zip data.zarr` puts the store one folder down."""
    with zipfile.ZipFile(file.path) as archive:
        folders = [Path(name).parent for name in archive.namelist() if Path(name).name in _METADATA]
    return os.path.commonpath(folders)


def _collected(names: Any) -> list[str]:
    async def collect() -> list[str]:
        return [name async for name in names]

    return sync(collect())


def _compression(item: Any) -> str | None:
    names = [
        getattr(codec, "codec_id", None) or codec.to_dict()["name"] for codec in item.compressors
    ]
    return "+".join(names) or None


def _missing_marker(item: Any, attrs: dict[str, Any]) -> dict[str, Any]:
    """xarray keeps it as Zarr 2's `fill_value`, and in Zarr 3 as a float's bytes in base 64."""
    if isinstance(marker := attrs.get("_FillValue"), str) and len(marker) == 12:
        return {"_FillValue": np.frombuffer(base64.b64decode(marker), "<f8")[0]}
    by_xarray = "_ARRAY_DIMENSIONS" in attrs and "streampca_kind" not in attrs
    if by_xarray and item.metadata.zarr_format == 2 and item.fill_value is not None:
        return {"_FillValue": attrs.get("_FillValue", item.fill_value)}
    return {}
