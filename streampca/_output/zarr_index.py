"""Updates the index of a Zarr store, which is its consolidated metadata.

Readers trust the index rather than the store's files, so it must list every new array.
"""

import json
import posixpath
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .paths import groups_above
from .zarr_folder import Folder
from .zarr_metadata import Files

_KEYS = {2: (".zgroup", ".zarray", ".zattrs"), 3: ("zarr.json",)}  # by the format of a store


def updated_indexes(store: Folder, removed: Collection[str], added: Mapping[str, Files]) -> Files:
    """Return the new contents of each index above the `removed` names, with `added` listed.

    Other entries stay as they are. Zarr's own function is not used, because it opens every array in
    the store and fails on any that it cannot read.
    """
    updates = {}
    for group in {group for name in removed for group in ("", *groups_above(name))}:
        prefix = f"{group}/" if group else ""
        gone = tuple(f"{it.removeprefix(prefix)}/" for it in removed if it.startswith(prefix))
        new = {
            f"{name.removeprefix(prefix)}/{key}": json.loads(files[key])
            for name, files in added.items()
            for key in (*_KEYS[2], *_KEYS[3])
            if name.startswith(prefix) and name and key in files
        }
        meta = store.document(prefix + "zarr.json") or {}
        if index := meta.get("consolidated_metadata"):
            entries = {posixpath.dirname(key): it for key, it in new.items()}
            index["metadata"] = _merged(index["metadata"], gone, entries)
            updates[prefix + "zarr.json"] = meta
        if index := store.document(prefix + ".zmetadata"):
            index["metadata"] = _merged(index["metadata"], gone, new)
            updates[prefix + ".zmetadata"] = index
    return {key: json.dumps(it, indent=2).encode() for key, it in updates.items()}


def _merged(old: dict[str, Any], gone: tuple[str, ...], new: dict[str, Any]) -> dict[str, Any]:
    entries = new | {key: it for key, it in old.items() if not f"{key}/".startswith(gone)}
    # Zarr's reader loses the members of a group unless they are listed together.
    return dict(sorted(entries.items(), key=lambda it: (it[0].count("/"), it[0].split("/"))))


def needed_by(arrays: Iterable[str], draft: Folder, store: Folder) -> dict[str, Files]:
    """Return the metadata of the store's groups and coordinates that some drafted arrays need.

    They must be listed with the arrays, since a job that was killed may have left them unlisted.
    """
    names: dict[str, tuple[str, ...]] = {}
    for name in arrays:
        if node := (draft / name).metadata():
            used = (*filter(None, node.dims), *node.attrs.get("coordinates", "").split())
            beside = (posixpath.join(posixpath.dirname(name), each) for each in used)
            names |= dict.fromkeys((*groups_above(name), *beside), _KEYS[node.zarr_format])
    return {
        name: {key: content for key in keys if (content := (store / name).read(key))}
        for name, keys in names.items()
    }
