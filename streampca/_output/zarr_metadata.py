"""Makes the small files of a Zarr output: metadata, coordinates, labels, groups and elements."""

import json
import posixpath
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .._axes import Auxiliary, Coordinate
from .._format_table import ZARR_METADATA
from .conventions import Storage, storage_of
from .dimensions import Dimension, Naming, is_same, name_auxiliary, name_axes, with_dims
from .label_arrays import LabelArray
from .labels import MARK, Labels
from .paths import groups_above
from .writer import Element, Layout, box
from .zarr_array import chunking, zstd_level
from .zarr_folder import Folder, ZarrMetadata

Files: TypeAlias = dict[str, bytes]  # the contents, by key
_LABELS_IN_CHUNK = 2**19
_NO_INDEX = {"kind": "inline", "must_understand": False, "metadata": {}}


def describe(
    store: Folder,
    draft: Folder,
    zarr_format: int,
    layouts: Mapping[str, Layout],
    elements: Mapping[str, Element],
    labels: Labels,
) -> tuple[dict[str, Files], dict[str, Files]]:
    """Return the files of each missing group, and those of each new array or element, by path.

    The chunks of the output's own arrays are not among them, since the sinks write those. Nor
    are those of the labels, which are written straight into the `draft`.
    """
    root = store.metadata()
    groups: dict[str, Files] = {}
    arrays: dict[str, Files] = {path: {} for path in labels.stale}
    replaced = {*layouts, *labels.new, *labels.stale}
    if labels.listed:  # xarray opens only arrays whose axes have names
        layouts = {name: with_dims(layout) for name, layout in layouts.items()}
    known: dict[str, dict[str, Dimension]] = {}
    names = *layouts, *elements
    contents = store.outline()
    storage = {name: storage_of(contents, name) if root else Storage() for name in names}
    for name in names:
        for group in ("", *groups_above(name)):
            if (store / group).metadata() is None:
                groups[group] = _group(zarr_format, storage[name].group_attrs)
    for name, element in elements.items():
        arrays |= _element(zarr_format, name, element)
    for name, layout in layouts.items():
        parent, leaf = posixpath.split(name)
        namings: list[Naming] = []
        attrs = {**layout.attrs, **storage[name].array_attrs}
        if storage[name].named_dimensions:
            members = [*(store / parent).members(), *labels.listed]
            if parent not in known:
                found = _dimensions(store, parent, members, replaced).items()
                known[parent] = {
                    dim: it for dim, it in found if posixpath.join(parent, dim) not in labels.new
                }
            namings = name_axes(leaf, layout.axes, known[parent], members)
            holds = partial(_holds, store / parent)
            new, pointers = name_auxiliary(layout, namings, [*members, leaf], holds)
            for key, each in new.items():
                path = posixpath.join(parent, key)
                arrays[path] = _coordinate(zarr_format, each.coordinate, each.dims)
            attrs |= pointers | labels.attrs(pointers.get("coordinates", ""))
        for naming in namings:
            known[parent][naming.name] = Dimension(naming.length, naming.labels)
            if naming.new and (naming.coordinate or naming.name in members):
                path = posixpath.join(parent, naming.name)
                arrays[path] = _coordinate(zarr_format, naming.coordinate, (naming.name,))
        dims, chunks = [naming.name for naming in namings], chunking(layout)[0]
        for path, column in labels.new.items():
            if path not in arrays:
                own = [dims[axis] for axis in layout.axes.sample_axes] if dims else []
                arrays[path] = _label(draft / path, zarr_format, column.as_array(), own)
        files: dict[str, Any] = {}
        _in_memory(
            files, zarr_format, layout.axes.shape, np.dtype(layout.dtype), chunks, dims, attrs
        )
        arrays[name] = _as_bytes(files)
    if root is None and any(layout.axes.dims for layout in layouts.values()):
        # xarray warns about a store without consolidated metadata.
        meta = json.loads(groups[""]["zarr.json"]) | {"consolidated_metadata": _NO_INDEX}
        groups[""]["zarr.json"] = _json(meta)
    return groups, arrays


def _in_memory(
    files: dict[str, Any],
    zarr_format: Any,
    shape: tuple[int, ...],
    dtype: np.dtype,
    chunks: tuple[int, ...],
    dims: list[str],
    attrs: dict[str, Any],
) -> Any:
    """Create a Zarr array in memory. Its metadata and chunks are stored in `files`."""
    import numcodecs
    import zarr
    from zarr.codecs import ZstdCodec

    options: dict[str, Any]
    if zarr_format == 3:
        options = {
            "compressors": ZstdCodec(level=zstd_level(dtype), checksum=True),
            "dimension_names": dims or None,
            "fill_value": np.nan if dtype.kind == "f" else None,
        }
    else:  # xarray masks whatever equals the fill value of Zarr 2, so set none
        # Before version 0.13 numcodecs refuses the key "checksum". The sink's chunks still have
        # checksums, which zstd verifies.
        codec = numcodecs.Zstd(zstd_level(dtype))
        options = {"compressors": codec, "fill_value": None, "order": "C"}
        attrs = attrs | ({"_ARRAY_DIMENSIONS": dims} if dims or not shape else {})
    return zarr.create_array(
        zarr.storage.MemoryStore(files),
        shape=tuple(map(int, shape)),
        dtype=str if dtype.kind in "UT" else dtype.newbyteorder("<"),
        chunks=chunks,
        zarr_format=zarr_format,
        attributes=attrs,
        config={"write_empty_chunks": True},
        **options,
    )


def _group(zarr_format: int, attrs: Mapping[str, str]) -> Files:
    """Return the files of a new group."""
    if zarr_format == 2:
        return {".zattrs": _json(attrs), ".zgroup": _json({"zarr_format": 2})}
    return {"zarr.json": _json({"zarr_format": 3, "node_type": "group", "attributes": attrs})}


def _element(zarr_format: Any, name: str, element: Element) -> dict[str, Files]:
    """Return the files of each group and array in an element, outermost first."""
    import zarr

    def create(group: Any, key: str | None, item: Any) -> Any:
        values = np.asarray(item)
        dtype = str if values.dtype.kind in "UT" else values.dtype
        array = group.create_array(key, shape=values.shape, dtype=dtype)
        array[...] = values
        return array

    files: dict[str, Any] = {}
    root = zarr.create_group(zarr.storage.MemoryStore(files), zarr_format=zarr_format)
    element.write(root, name, create)
    paths = {posixpath.dirname(key) for key in files if posixpath.basename(key) in ZARR_METADATA}
    nodes: dict[str, Files] = {
        path: {} for path in sorted(paths) if f"{path}/".startswith(f"{name}/")
    }
    for key, content in _as_bytes(files).items():
        if owners := [path for path in nodes if key.startswith(f"{path}/")]:
            nodes[owners[-1]][key.removeprefix(f"{owners[-1]}/")] = content
    return nodes


def _holds(group: Folder, name: str, wanted: Auxiliary) -> bool:
    """Return whether the member `name` of a group already is the wanted coordinate."""
    node = (group / name).metadata()
    if node is None or node.shape is None or node.dims != wanted.dims:
        return False
    return is_same((group / name).open_array(), node.attrs, wanted.coordinate)


def _coordinate(zarr_format: int, coordinate: Coordinate | None, dims: tuple[str, ...]) -> Files:
    """Return the files of a coordinate. A dimension without labels has no files."""
    files: dict[str, Any] = {}
    if coordinate:
        values = coordinate.values
        # Leave out `_FillValue`, which xarray encodes specially. A coordinate does not need it.
        attrs = {key: it for key, it in coordinate.attrs.items() if key != "_FillValue"}
        chunks = box(values.shape, _LABELS_IN_CHUNK)
        array = _in_memory(
            files, zarr_format, values.shape, values.dtype, chunks, list(dims), attrs
        )
        array[...] = values
    return _as_bytes(files)


def _label(folder: Folder, zarr_format: int, label: LabelArray, dims: list[str]) -> Files:
    """Write the chunks of a label into a folder one at a time, and return its other files."""
    files: dict[str, Any] = {}
    attrs = {**label.attrs, **MARK}
    array = _in_memory(files, zarr_format, label.shape, label.dtype, label.chunks, dims, attrs)
    metadata = _as_bytes(files)
    for region, values in label.boxes():
        array[region] = values
        for key in files.keys() - metadata.keys():
            folder.write(key, files.pop(key).to_bytes())
    return metadata


def _dimensions(
    store: Folder, group: str, members: list[str], replaced: Collection[str]
) -> dict[str, Dimension]:
    """Return the dimensions that a group already has, by name."""
    nodes = {name: node for name in members if (node := (store / group / name).metadata())}
    known = {}
    for node in nodes.values():
        for dim, length in zip(node.dims, node.shape or (), strict=False):
            users = {name for name, other in nodes.items() if dim in other.dims} - {dim}
            spare = bool(users) and all(posixpath.join(group, name) in replaced for name in users)
            labels = nodes.get(dim)
            if dim and (labels is None or labels.dims == (dim,)):
                known[dim] = Dimension(length, partial(_labels, store / group / dim, labels), spare)
    return known


def _labels(folder: Folder, node: ZarrMetadata | None) -> np.ndarray | None:
    return None if node is None else folder.open_array()[:]


def _as_bytes(files: Mapping[str, Any]) -> Files:
    return {key: buffer.to_bytes() for key, buffer in files.items()}


def _json(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=2).encode()
