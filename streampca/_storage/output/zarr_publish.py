"""Moving new arrays from the stage into a Zarr store: all of them or, after an error, none.

Several arrays cannot be replaced in one step, so the order is one that a kill may cut anywhere:

1. The consolidated metadata stops listing the arrays.
2. All the old arrays leave the store, each before its coordinates.
3. The new arrays enter it, each after its coordinates.
4. The consolidated metadata lists the new arrays.

The store then always opens, and never holds old results beside new ones.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from ..._signals import uninterrupted
from .publish import publish_together
from .zarr_array import Files, consolidated
from .zarr_folder import Folder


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
    source, path, nodes = Path(draft.place), Path(store.place), groups | arrays
    for name, files in groups.items():
        (draft / name).write_all(files)
    draft.write_all(consolidated(draft, nodes))
    # A folder that already holds something becomes a group by getting the metadata alone.
    filled = [name for name in groups if not (store / name).is_vacant()]
    moves = [f"{name}/{key}" for name in filled for key in groups[name]]
    moves += _outermost(name for name in nodes if name not in filled and nodes[name])

    def index_changes(folder: Folder, listed: dict[str, Files]) -> list[tuple[Path, Path]]:
        folder.write_all(indexes := _indexes(store, listed, arrays))
        return [(Path(folder.place, key), path / key) for key in indexes]

    changes: list[tuple[Path | None, Path]] = [
        *index_changes(spare / "without", {name: {} for name in arrays}),
        *((None, path / name) for name in reversed(_outermost(arrays))),
        *((source / key, path / key) for key in moves),
        *index_changes(spare / "with", nodes),
    ]
    publish_together(changes, source.parent)


def _by_copying(
    store: Folder, draft: Folder, spare: Folder, groups: dict[str, Files], arrays: dict[str, Files]
) -> None:
    """Object storage cannot rename, so its server copies the old arrays out and the new ones in."""
    names = _outermost(arrays)
    for name in names:
        (store / name).copy_to(spare / name)
    without = _indexes(store, {name: {} for name in arrays}, arrays)
    with ExitStack() as undo:
        undo.callback(store.write_all, {key: store.read(key) or b"" for key in without})
        store.write_all(without)
        for name, files in groups.items():
            undo.callback((store / name).remove, list(files))
            (store / name).write_all(files)
        for name in reversed(names):
            undo.callback((spare / name).copy_to, store / name)
            (store / name).remove()
        for name in names:
            undo.callback((store / name).remove)
            (draft / name).copy_to(store / name)
        with uninterrupted():
            store.write_all(_indexes(store, groups | arrays, arrays))
            undo.pop_all()


def _outermost(names: Iterable[str]) -> list[str]:
    """Return the names that lie within none of those before them. The root is ""."""
    kept: list[str] = []
    for name in names:
        if not any(not outer or name.startswith(f"{outer}/") for outer in kept):
            kept.append(name)
    return kept


def _indexes(store: Folder, listed: dict[str, Files], replaced: Iterable[str]) -> Files:
    """Return the store's updated consolidated metadata, but for that within a replaced group."""
    inside = tuple(f"{name}/" for name in replaced)
    return {
        key: content
        for key, content in consolidated(store, listed).items()
        if not key.startswith(inside)
    }
