"""Zarr as an output: chunks are staged beside the store, and moved into it with their metadata."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from math import prod
from pathlib import Path

import numpy as np

from ..._errors import InputError, StreamPCAError
from .raw import new_token
from .stage import SUFFIX, claimed, clear, publish, uninterrupted
from .target import Draft, Layout, is_vacant, shown
from .zarr_array import ZarrSink, chunking, create
from .zarr_check import CHUNK_KEY
from .zarr_folder import METADATA, Folder, storing
from .zarr_nodes import Files, consolidated, describe

_CLAIM = "claim.json"
_COPIES_AT_ONCE = 64


@contextmanager
def staging(store: Folder, resumable: bool) -> Iterator[Folder]:
    """The stage of a store. Object storage has no locks, so there the later job takes it over."""
    if isinstance(store.place, Path):
        with claimed(store.place, resumable) as stage:
            yield Folder(stage)
        return
    parent, _, name = store.place.rpartition("/")
    yield Folder(f"{parent}/.{name}{SUFFIX}")


@contextmanager
def drafting(store: Folder, layouts: Mapping[str, Layout], resume: str | None) -> Iterator[Draft]:
    with staging(store, resume is not None) as stage:
        with storing(store.place):
            root = store.node()
            zarr_format = root.zarr_format if root else 3
            metadata = {name: _metadata(zarr_format, it) for name, it in layouts.items()}
            token = _claim(stage, resume and sha256(repr((resume, metadata)).encode()).hexdigest())
        # Under the token, so that the stray workers of an earlier job cannot write into this one.
        work = stage / token
        sinks = [
            ZarrSink(it.axes, work / name, metadata[name], chunking(it)[1], store.place, token)
            for name, it in layouts.items()
        ]

        def commit() -> None:
            if _holder(stage).get("token") != token:
                raise StreamPCAError(f"Another job has begun to write {shown(store.place)}.")
            chunks = {name: _chunks(work / name, it, store) for name, it in layouts.items()}
            groups, arrays = describe(store, zarr_format, layouts)
            if isinstance(store.place, Path) and isinstance(stage.place, Path):
                _rename(store.place, stage.place, token, groups, arrays)
            else:
                _copy(store, work, groups, arrays, chunks)

        keep = resume is not None
        try:
            yield Draft(sinks, commit)
            keep = False
        except InputError:
            keep = False
            raise
        finally:
            if isinstance(stage.place, str) and not keep:
                with suppress(Exception):  # the next job clears whatever is left
                    (stage if _holder(stage).get("token") == token else work).remove()


def _metadata(zarr_format: int, layout: Layout) -> dict:
    """What says how chunks are encoded. Names and attributes are settled at the commit."""
    files: dict = {}
    shape, dtype = layout.axes.shape, np.dtype(layout.dtype)
    create(files, zarr_format, shape, dtype, chunking(layout)[0], [], {})
    return json.loads(files["zarr.json" if zarr_format == 3 else ".zarray"].to_bytes())


def _holder(stage: Folder) -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(stage.document(_CLAIM))
    return {}


def _claim(stage: Folder, job: str | None) -> str:
    """The token of the interrupted job with this key, or a new one on an emptied stage."""
    holder = _holder(stage)
    if job and holder.get("job") == job and str(holder.get("token")).isalnum():
        return str(holder["token"])
    if isinstance(stage.place, Path):
        clear(stage.place)
    else:
        stage.remove()
    token = new_token()
    stage.write(_CLAIM, json.dumps({"job": job, "token": token}).encode())
    return token


def _chunks(folder: Folder, layout: Layout, store: Folder) -> list[str]:
    """The keys of the staged chunks. One that is missing would silently read as fill."""
    keys = []
    for key in folder.files():
        if CHUNK_KEY.fullmatch(key):
            keys.append(key)
        else:  # half a chunk, from a writer that was killed
            folder.fs.rm_file(folder.path(key))
    sides = zip(layout.axes.shape, chunking(layout)[0], strict=True)
    wanted = prod(-(-length // side) for length, side in sides)
    if len(keys) != wanted:
        raise StreamPCAError(
            f"Only {len(keys):,} of the {wanted:,} chunks of {shown(store.place)} reached it. "
            "Check that every worker sees the same file system, and run the job afresh."
        )
    return keys


def _rename(
    path: Path, stage: Path, token: str, groups: dict[str, Files], arrays: dict[str, Files]
) -> None:
    """Finish every new node in the stage, then move in the outermost of them."""
    store, work, nodes = Folder(path), Folder(stage / token), groups | arrays
    # A resumed job must not find a stage from which some arrays have already left.
    (stage / _CLAIM).unlink()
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


def _copy(
    store: Folder,
    work: Folder,
    groups: dict[str, Files],
    arrays: dict[str, Files],
    chunks: dict[str, list[str]],
) -> None:
    """Object storage cannot rename: the server copies the chunks, and the metadata comes last."""

    def put(folder: Folder, files: Files) -> None:
        for key in sorted(files, key=METADATA.__contains__):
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
