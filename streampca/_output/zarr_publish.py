"""Moves new arrays from the stage into a Zarr store: all of them or, after an error, none.

Several arrays cannot be replaced in one step, so the steps are ordered to survive a kill:

1. The index, which is the consolidated metadata, stops listing the arrays.
2. All the old arrays leave the store, each before its coordinates.
3. The new arrays enter it, each after its coordinates.
4. The index lists the new arrays.

The store then always opens, and never holds old results beside new ones. After a kill it may hold
only some of the old results, or only some of the new. Object storage is left in the same state if
the server goes on failing, since the old arrays cannot then be put back.
"""

from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path

from .._signals import uninterrupted
from .publish import publish_together
from .zarr_folder import Folder
from .zarr_index import needed_by, updated_indexes
from .zarr_metadata import Files


def publish_nodes(
    store: Folder, draft: Folder, spare: Folder, groups: dict[str, Files], arrays: dict[str, Files]
) -> None:
    """Publish new groups and arrays, whose chunks are in `draft` and whose other files are given.

    An array with no files is only removed. `spare` is an unused folder in the stage.
    """
    for name, files in arrays.items():
        (draft / name).write_all(files)
    (_by_renaming if isinstance(store.place, Path) else _by_copying)(
        store, draft, spare, groups, arrays
    )


def _by_renaming(
    store: Folder, draft: Folder, spare: Folder, groups: dict[str, Files], arrays: dict[str, Files]
) -> None:
    """Publish to a local store, by renaming folders."""
    source, path, nodes = Path(draft.place), Path(store.place), groups | arrays
    for name, files in groups.items():
        (draft / name).write_all(files)
    draft.write_all(updated_indexes(draft, nodes, nodes))
    # A folder that already holds something becomes a group by getting the metadata alone.
    filled = [name for name in groups if not (store / name).is_vacant()]
    moves = [f"{name}/{key}" for name in filled for key in groups[name]]
    moves += _outermost(name for name in nodes if name not in filled and nodes[name])

    def index_changes(folder: Folder, added: dict[str, Files]) -> list[tuple[Path, Path]]:
        folder.write_all(indexes := _indexes(store, arrays, added))
        return [(Path(folder.place, key), path / key) for key in indexes]

    changes: list[tuple[Path | None, Path]] = [
        *index_changes(spare / "without", {}),
        *((None, path / name) for name in reversed(_outermost(arrays))),
        *((source / key, path / key) for key in moves),
        *index_changes(spare / "with", needed_by(arrays, draft, store) | nodes),
    ]
    publish_together(changes, source.parent)


def _by_copying(
    store: Folder, draft: Folder, spare: Folder, groups: dict[str, Files], arrays: dict[str, Files]
) -> None:
    """Publish to object storage, which cannot rename.

    The server copies the old arrays out of the store and the new arrays into it.
    """
    names = _outermost(arrays)
    for name in names:
        (store / name).copy_to(spare / name)
    added = needed_by(arrays, draft, store) | groups | arrays
    without = _indexes(store, arrays, {})
    # Before each step, note how to undo it. Undoing stops at its first failure, so that the old
    # index never lists an array that was not restored.
    undo = [partial(store.write_all, {key: store.read(key) or b"" for key in without})]
    try:
        store.write_all(without)
        for name, files in groups.items():
            undo.append(partial((store / name).remove, list(files)))
            (store / name).write_all(files)
        for name in reversed(names):
            undo.append(partial((spare / name).copy_to, store / name))
            (store / name).remove()
        for name in names:
            undo.append(partial((store / name).remove))
            (draft / name).copy_to(store / name)
        with uninterrupted():
            store.write_all(_indexes(store, arrays, added))
            undo.clear()
    finally:
        for step in reversed(undo):
            step()


def _outermost(names: Iterable[str]) -> list[str]:
    """Return the names that do not lie inside an earlier name. The root is ""."""
    kept: list[str] = []
    for name in names:
        if not any(not outer or name.startswith(f"{outer}/") for outer in kept):
            kept.append(name)
    return kept


def _indexes(store: Folder, replaced: Collection[str], added: dict[str, Files]) -> Files:
    """Return the store's updated indexes, except those inside a group that is replaced."""
    inside = tuple(f"{name}/" for name in replaced)
    indexes = updated_indexes(store, replaced, added)
    return {key: content for key, content in indexes.items() if not key.startswith(inside)}
