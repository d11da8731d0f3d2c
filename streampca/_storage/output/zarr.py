"""Zarr as an output: the check of a store, a draft that a job can resume, and publishing it."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from ..._errors import InputError, StreamPCAError
from ..._signals import uninterrupted
from ..arrays.chunks import chunk_count
from ..files import shown
from ..formats.detect import ZARR_METADATA
from .conventions import check_conventions
from .format import (
    Destination,
    Draft,
    Layout,
    groups_above,
    is_input,
    is_vacant,
    not_replaceable,
    resolve,
)
from .stage import STAGE_SUFFIX, clear, new_token, publish, set_aside, staging
from .zarr_array import Files, ZarrSink, chunking, consolidated, describe
from .zarr_folder import Folder

_CHUNK_KEY = re.compile(r"c(/\d+)*|\d+(\.\d+)*")
_CLAIM = "claim.json"  # in a stage: the job that holds it, and the token of that job's draft
_COPIES_AT_ONCE = 64


def check(out: Destination) -> None:
    store = Folder(out.place)
    root = store.metadata()
    inputs = [Folder(resolve(place)) / dataset.strip("/") for place, dataset in out.inputs]
    read = {_identity(folder) for folder in inputs}
    for name, shape in out.nodes.items():
        if set(name.split("/")) & {*ZARR_METADATA, ".zattrs", ".zmetadata"}:
            raise InputError(f"Zarr keeps the name {name} for itself. Use another `out_dataset=`.")
        for group in ("", *groups_above(name)):
            folder = store / group
            node = folder.metadata()
            if node and (group or node.shape is not None) and _identity(folder) in read:
                raise is_input(folder.place)
            if node and node.shape is not None:
                raise not_replaceable(folder.place, "one array, not a group that can hold another")
            if not node and not (group and root) and not folder.is_vacant():
                raise not_replaceable(folder.place, "not a Zarr store, and holds other things")
        if name not in out.extras.elements or not (store / name).metadata():
            _check_name(store / name, read, is_read_whole=_identity(store) in read)
        if root:
            check_conventions(store.outline(), name, shape)
        if not out.overwrite and (store / name).metadata():
            raise out.exists((store / name).place)


def _check_name(folder: Folder, read: set[str], is_read_whole: bool) -> None:
    node = folder.metadata()
    if node is None:
        # A job that is killed while it publishes to object storage leaves chunks without metadata.
        ours = isinstance(folder.place, str) and all(map(_CHUNK_KEY.fullmatch, folder.files()))
        if not ours and not folder.is_vacant():
            raise not_replaceable(folder.place, "not a Zarr array, and holds other things")
    elif _identity(folder) in read or (is_read_whole and "streampca_kind" not in node.attrs):
        raise is_input(folder.place)
    elif node.shape is None:
        raise not_replaceable(folder.place, "a group, not an array")
    elif node.dims == (Path(folder.place).name,):
        raise not_replaceable(folder.place, "a dimension of other arrays")


def _identity(folder: Folder) -> str:
    return shown(resolve(folder.place))


@contextmanager
def draft(out: Destination, layouts: Mapping[str, Layout]) -> Iterator[Draft]:
    store = Folder(out.place)
    root = store.metadata()
    zarr_format = root.zarr_format if root else 3
    # A run resumes an earlier one only if it would write the same chunks.
    grids = [(name, it.axes.shape, it.dtype, chunking(it)) for name, it in layouts.items()]
    job = out.resume and sha256(repr((out.resume, zarr_format, grids)).encode()).hexdigest()
    with _claimed_stage(store.place, job) as (stage, token):
        # Named by the token, so that workers left over from an earlier job write somewhere else.
        folder = stage / token
        sinks = [
            ZarrSink(it.axes, *chunking(it), zarr_format, folder / name, store.place, token)
            for name, it in layouts.items()
        ]

        def commit() -> None:
            if _read_claim(stage).get("token") != token:
                raise InputError(
                    f"Another job is writing {shown(store.place)}, and has taken over."
                )
            _write_claim(stage, None, token)  # from here on there is nothing to resume
            chunks = {name: _chunks(folder / name, it, store) for name, it in layouts.items()}
            groups, arrays = describe(store, zarr_format, layouts, out.extras.elements)
            if isinstance(store.place, Path):
                _publish_by_renaming(store, folder, groups, arrays)
            else:
                _publish_by_copying(store, folder, groups, arrays, chunks)

        yield Draft(sinks, commit)


@contextmanager
def _claimed_stage(place: Path | str, job: str | None) -> Iterator[tuple[Folder, str]]:
    """The stage and the draft's token. Object storage has no locks: a later job takes over."""
    if isinstance(place, Path):
        with staging(place, resumable=job is not None) as path:
            yield Folder(path), _claim(Folder(path), job)
        return
    parent, _, name = place.rpartition("/")
    stage = Folder(f"{parent}/.{name}{STAGE_SUFFIX}")
    token, keep = _claim(stage, job), job is not None
    try:
        yield stage, token
        keep = False
    except InputError:
        keep = False
        raise
    finally:
        if not keep:
            with suppress(Exception):  # the next job clears whatever is left
                taken_over = _read_claim(stage).get("token") != token
                (stage / token if taken_over else stage).remove()


def _claim(stage: Folder, job: str | None) -> str:
    """The token of the interrupted run of this job, or a new one on an emptied stage."""
    claim = _read_claim(stage)
    if job and claim.get("job") == job and str(claim.get("token")).isalnum():
        return str(claim["token"])
    if isinstance(stage.place, Path):
        clear(stage.place)
    else:
        stage.remove()
    token = new_token()
    _write_claim(stage, job, token)
    return token


def _write_claim(stage: Folder, job: str | None, token: str) -> None:
    stage.write(_CLAIM, json.dumps({"job": job, "token": token}).encode())


def _read_claim(stage: Folder) -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(stage.document(_CLAIM))
    return {}


def _chunks(folder: Folder, layout: Layout, store: Folder) -> list[str]:
    """The keys of the staged chunks. One that is missing would silently read as fill."""
    keys = []
    for key, size in folder.files().items():
        if size and _CHUNK_KEY.fullmatch(key):
            keys.append(key)
        else:  # half a chunk, from a writer that was killed
            folder.fs.rm_file(folder.path(key))
    wanted = chunk_count(layout.axes.shape, chunking(layout)[0])
    if len(keys) != wanted:
        raise StreamPCAError(
            f"Only {len(keys):,} of the {wanted:,} chunks of {shown(store.place)} reached it. "
            "Check that every worker sees the same file system, and run the job again."
        )
    return keys


def _publish_by_renaming(
    store: Folder, draft: Folder, groups: dict[str, Files], arrays: dict[str, Files]
) -> None:
    """Finish the new groups and arrays in the draft, then move the outermost into the store."""
    nodes, source, path = groups | arrays, Path(draft.place), Path(store.place)
    for name, files in nodes.items():
        (draft / name).write_all(files)
    draft.write_all(consolidated(draft, nodes))
    moves: list[str] = []
    for name, files in nodes.items():
        if not any(name.startswith(f"{moved}/") or not moved for moved in moves):
            # A folder that already holds something becomes a group by getting the metadata alone.
            whole = name in arrays or is_vacant(path / name)
            moves += [name] if whole else [f"{name}/{key}" for key in files]
    inside = tuple(f"{name}/" for name in arrays)  # a group that is replaced takes its index along
    indexes = {
        key: it for key, it in consolidated(store, nodes).items() if not key.startswith(inside)
    }
    draft.write_all(indexes)
    with uninterrupted():
        for key in (*moves, *indexes):
            if (source / key).exists():
                publish(source / key, path / key, source.parent)
            else:  # the coordinate of a dimension that now has no labels
                set_aside(path / key, source.parent)


def _publish_by_copying(
    store: Folder,
    draft: Folder,
    groups: dict[str, Files],
    arrays: dict[str, Files],
    chunks: dict[str, list[str]],
) -> None:
    """Object storage cannot rename: the server copies the chunks, and the metadata comes last."""
    for name, files in groups.items():
        (store / name).write_all(files)
    # The old arrays leave the consolidated metadata before they are deleted.
    store.write_all(consolidated(store, groups | {name: {} for name in arrays}))
    with ExitStack() as undo:
        for name in arrays:
            (store / name).remove()
            undo.callback((store / name).remove)
            keys = chunks.get(name, [])
            for at in range(0, len(keys), _COPIES_AT_ONCE):
                batch = [f"{name}/{key}" for key in keys[at : at + _COPIES_AT_ONCE]]
                # Given two lists, fsspec reads no path as a glob.
                store.fs.copy(list(map(draft.path, batch)), list(map(store.path, batch)))
        with uninterrupted():
            for name, files in arrays.items():
                (store / name).write_all(files)
            store.write_all(consolidated(store, arrays))
            undo.pop_all()
