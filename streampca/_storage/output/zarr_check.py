"""Whether a Zarr store can take an output."""

import re
from collections.abc import Mapping
from pathlib import Path

from ..._errors import InputError
from ..files import shown
from ..formats.detect import ZARR_METADATA
from . import anndata
from .record_format import listed_arrays
from .target import Places, foreign, is_input, is_vacant, lineage, resolve, taken
from .zarr_folder import Folder

CHUNK_KEY = re.compile(r"c(/\d+)*|\d+(\.\d+)*")


def check(
    store: Folder, shapes: Mapping[str, tuple[int, ...]], overwrite: bool, places: Places
) -> None:
    root = store.node()
    inputs = [Folder(resolve(place)) / dataset.strip("/") for place, dataset in places]
    read = {_identity(folder) for folder in inputs}
    for name, shape in shapes.items():
        if set(name.split("/")) & {*ZARR_METADATA, ".zattrs", ".zmetadata"}:
            raise InputError(f"Zarr keeps the name {name} for itself. Use another `out_dataset=`.")
        for group in ("", *lineage(name)):
            folder = store / group
            node = folder.node()
            if node and (group or node.shape is not None) and _identity(folder) in read:
                raise is_input(folder.place)
            if node and node.shape is not None:
                raise foreign(folder.place, "one array, not a group that can hold another")
            if not node and not _is_free(folder) and not (group and root):
                raise foreign(folder.place, "not a Zarr store, and holds other things")
        _check_name(store / name, overwrite, read)
        if root and name in listed_arrays(root.attrs):
            raise foreign((store / name).place, "part of the model or moments in that store")
        if root and anndata.is_root(root.attrs, store.members()):
            sizes = (_length(store / table) for table in ("obs", "var"))
            anndata.check_slot(shown(store.place), name, shape, *sizes)


def _check_name(folder: Folder, overwrite: bool, read: set[str]) -> None:
    node = folder.node()
    if node is None:
        # Chunks alone are what a job leaves that is killed while it publishes to object storage.
        ours = isinstance(folder.place, str) and all(map(CHUNK_KEY.fullmatch, folder.files()))
        if not ours and not _is_free(folder):
            raise foreign(folder.place, "not a Zarr array, and holds other things")
    elif _identity(folder) in read:
        raise is_input(folder.place)
    elif node.shape is None:
        raise foreign(folder.place, "a group, not an array")
    elif node.dims == (Path(folder.place).name,):
        raise foreign(folder.place, "a dimension of other arrays")
    elif not overwrite:
        raise taken(folder.place, "choose another `out_dataset=`")


def _identity(folder: Folder) -> str:
    return shown(resolve(folder.place))


def _is_free(folder: Folder) -> bool:
    return is_vacant(folder.place) if isinstance(folder.place, Path) else not folder.members()


def _length(table: Folder) -> int:
    frame = table.node()
    index = table / (frame.attrs.get("_index", "") if frame else "")
    for node in (frame, index.node(), (index / "values").node()):
        if node and node.shape:
            return node.shape[0]
    raise foreign(table.place, "an AnnData table without an index")
