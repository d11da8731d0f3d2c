"""Moving staged chunks into a Zarr store, so that each array appears whole or not at all."""

from contextlib import ExitStack
from pathlib import Path

from ..formats.detect import ZARR_METADATA
from .claim import new_token
from .faults import uninterrupted
from .publish import publish
from .target import is_vacant
from .zarr_folder import Folder
from .zarr_nodes import Files, consolidated

_COPIES_AT_ONCE = 64


def rename(
    path: Path, stage: Path, token: str, groups: dict[str, Files], arrays: dict[str, Files]
) -> None:
    """Finish every new node in the stage, then move in the outermost of them."""
    store, work, nodes = Folder(path), Folder(stage / token), groups | arrays
    for name, files in nodes.items():
        for key, content in files.items():
            (work / name).write(key, content)
    for key, content in consolidated(work, nodes).items():
        work.write(key, content)
    moves: list[str] = []
    for name, files in nodes.items():
        if not any(name.startswith(f"{moved}/") or not moved for moved in moves):
            whole = name in arrays or is_vacant(path / name)
            moves += [name] if whole else [f"{name}/{key}" for key in files]
    for key, content in consolidated(store, nodes).items():
        work.write(key, content)
        moves.append(key)
    with uninterrupted():
        for key in moves:
            if (stage / token / key).exists():
                publish(stage / token / key, path / key, stage)
            else:
                (path / key).rename(stage / f"replaced-{new_token()}")


def copy(
    store: Folder,
    work: Folder,
    groups: dict[str, Files],
    arrays: dict[str, Files],
    chunks: dict[str, list[str]],
) -> None:
    """Object storage cannot rename: the server copies the chunks, and the metadata comes last."""

    def put(folder: Folder, files: Files) -> None:
        for key in sorted(files, key=ZARR_METADATA.__contains__):
            folder.write(key, files[key])

    for name, files in groups.items():
        put(store / name, files)
    for key, content in consolidated(store, groups | {name: {} for name in arrays}).items():
        store.write(key, content)
    with ExitStack() as undo:
        for name in arrays:
            (store / name).remove()
            undo.callback((store / name).remove)
            keys = chunks.get(name, [])
            for at in range(0, len(keys), _COPIES_AT_ONCE):
                batch = [f"{name}/{key}" for key in keys[at : at + _COPIES_AT_ONCE]]
                store.fs.copy(list(map(work.path, batch)), list(map(store.path, batch)))
        with uninterrupted():
            for name, files in arrays.items():
                put(store / name, files)
            for key, content in consolidated(store, arrays).items():
                store.write(key, content)
            undo.pop_all()
