"""The files that make staged chunks part of a Zarr store: groups, metadata and coordinates."""

import json
import posixpath
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from . import anndata
from .dimensions import Dimension, Naming, name_axes
from .target import Layout, lineage
from .zarr_array import box, chunking, create
from .zarr_folder import Folder, Node

Files: TypeAlias = dict[str, bytes]

_NO_INDEX = {"kind": "inline", "must_understand": False, "metadata": {}}
_LABELS_IN_CHUNK = 2**19


def describe(
    store: Folder, zarr_format: int, layouts: Mapping[str, Layout]
) -> tuple[dict[str, Files], dict[str, Files]]:
    """The files of each missing group and of each new array, by path in the store."""
    root = store.node()
    annotated = root is not None and anndata.is_root(root.attrs, store.members())
    groups: dict[str, Files] = {}
    arrays: dict[str, Files] = {}
    known: dict[str, dict[str, Dimension]] = {}
    for name, layout in layouts.items():
        for group in ("", *lineage(name)):
            if (store / group).node() is None:
                groups[group] = _group(zarr_format, anndata.GROUP if annotated else {})
        parent, leaf = posixpath.split(name)
        namings: list[Naming] = []
        if not annotated:  # anndata would take a coordinate for one more element
            members = (store / parent).members()
            if parent not in known:
                known[parent] = _dimensions(store, parent, members, layouts)
            namings = name_axes(leaf, layout.axes, known[parent], members)
        for naming in namings:
            known[parent][naming.name] = Dimension(naming.length, naming.labels)
            if naming.new and (naming.coordinate or naming.name in members):
                arrays[posixpath.join(parent, naming.name)] = _coordinate(zarr_format, naming)
        attrs = {**layout.attrs, **(anndata.ARRAY if annotated else {})}
        dims, chunks = [naming.name for naming in namings], chunking(layout)[0]
        files: dict[str, Any] = {}
        create(files, zarr_format, layout.axes.shape, np.dtype(layout.dtype), chunks, dims, attrs)
        arrays[name] = _as_bytes(files)
    if root is None and any(layout.axes.dims for layout in layouts.values()):
        # xarray warns about a store without consolidated metadata.
        meta = json.loads(groups[""]["zarr.json"]) | {"consolidated_metadata": _NO_INDEX}
        groups[""]["zarr.json"] = _json(meta)
    return groups, arrays


def consolidated(store: Folder, nodes: Mapping[str, Files]) -> Files:
    """The consolidated metadata that would hide `nodes`, with them entered.

    Zarr would rebuild it from every array in the store, and fail on any that it cannot read.
    """
    updates = {}
    for group in {group for name in nodes for group in ("", *lineage(name))}:
        prefix = f"{group}/" if group else ""
        below = {
            name.removeprefix(prefix): files
            for name, files in nodes.items()
            if name.startswith(prefix) and name
        }
        meta = store.document(prefix + "zarr.json") or {}
        if index := meta.get("consolidated_metadata"):
            entries = {name: json.loads(it["zarr.json"]) for name, it in below.items() if it}
            kept = {name: it for name, it in index["metadata"].items() if name not in below}
            index["metadata"] = _by_group(kept | entries)
            updates[prefix + "zarr.json"] = _json(meta)
        if index := store.document(prefix + ".zmetadata"):
            for name, files in below.items():
                for key in (".zgroup", ".zarray", ".zattrs"):
                    index["metadata"].pop(f"{name}/{key}", None)
                    if key in files:
                        index["metadata"][f"{name}/{key}"] = json.loads(files[key])
            updates[prefix + ".zmetadata"] = _json(
                index | {"metadata": _by_group(index["metadata"])}
            )
    return updates


def _by_group(entries: dict[str, Any]) -> dict[str, Any]:
    """Zarr's reader loses the members of a group unless they are listed together."""
    return dict(sorted(entries.items(), key=lambda it: (it[0].count("/"), it[0].split("/"))))


def _group(zarr_format: int, attrs: Mapping[str, str]) -> Files:
    if zarr_format == 2:
        return {".zattrs": _json(attrs), ".zgroup": _json({"zarr_format": 2})}
    return {"zarr.json": _json({"zarr_format": 3, "node_type": "group", "attributes": attrs})}


def _coordinate(zarr_format: int, naming: Naming) -> Files:
    """No files at all for a dimension that loses its labels."""
    files: dict[str, Any] = {}
    if naming.coordinate:
        values = naming.coordinate.values
        # xarray has an encoding of its own for this attribute, and a coordinate has no gaps.
        attrs = {key: it for key, it in naming.coordinate.attrs.items() if key != "_FillValue"}
        chunks = box(values.shape, _LABELS_IN_CHUNK)
        array = create(files, zarr_format, values.shape, values.dtype, chunks, [naming.name], attrs)
        array[...] = values
    return _as_bytes(files)


def _dimensions(
    store: Folder, group: str, members: list[str], replaced: Mapping[str, Layout]
) -> dict[str, Dimension]:
    nodes = {name: node for name in members if (node := (store / group / name).node())}
    known = {}
    for node in nodes.values():
        for dim, length in zip(node.dims, node.shape or (), strict=False):
            users = {name for name, other in nodes.items() if dim in other.dims} - {dim}
            spare = bool(users) and all(posixpath.join(group, name) in replaced for name in users)
            labels = nodes.get(dim)
            if dim and (labels is None or labels.dims == (dim,)):
                known[dim] = Dimension(length, partial(_labels, store / group / dim, labels), spare)
    return known


def _labels(folder: Folder, node: Node | None) -> np.ndarray | None:
    return None if node is None else folder.open_array()[:]


def _as_bytes(files: Mapping[str, Any]) -> Files:
    return {key: buffer.to_bytes() for key, buffer in files.items()}


def _json(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=2).encode()
