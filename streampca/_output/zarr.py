"""Writes Zarr: checks a store, and keeps a draft that an interrupted job can resume.

A new store is Zarr 3. An existing store keeps its format, and zarr 2.18 can read what is added to a
store of Zarr 2.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from .._errors import InputError, StreamPCAError
from .._format_table import ZARR_METADATA
from .._privacy import shown
from .._stores.arrays.chunks import chunk_count
from .conventions import check_conventions, indexes_of
from .labels import Labels, labels_for
from .paths import groups_above, resolve
from .refusals import is_input, not_replaceable
from .reopen import open_named_array
from .stage import STAGE_SUFFIX, clear, new_token, staging
from .writer import Destination, Draft, Indexes, Layout, Writer
from .zarr_array import ZarrSink, chunking
from .zarr_folder import Folder
from .zarr_metadata import describe
from .zarr_publish import publish_nodes

_CHUNK_KEY = re.compile(r"c(/\d+)*|\d+(\.\d+)*")
_CLAIM = "claim.json"  # names the job that holds a stage, and the token of its draft


def _check(out: Destination) -> None:
    store = Folder(out.place)
    root = store.metadata()
    read = {
        _identity(Folder(resolve(place)) / dataset.strip("/"))
        for place, dataset in out.inputs
        if not os.path.isfile(place)  # noqa: PTH113 (the place may be a URL)
    }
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
    labels = _labels_for(out, store) if root else Labels()
    for name, column in labels.new.items():
        _check_name(store / name, read, is_read_whole=_identity(store) in read)
        check_conventions(store.outline(), name, column.shape)


def _indexes(out: Destination) -> dict[str, Indexes]:
    store = Folder(out.place)
    return indexes_of(store.outline(), out) if store.metadata() else {}


def _labels_for(out: Destination, store: Folder) -> Labels:
    labels = labels_for(out, store.outline(), is_new=not store.metadata())
    if labels.table and labels.new:
        # The column and the table's list of columns cannot be replaced in one step.
        raise InputError(
            f"`carry=` cannot add /{next(iter(labels.new))} to {shown(store.place)}, since a kill "
            "could leave the table unreadable. Write an .h5ad file, or a store of its own."
        )
    return labels


def _check_name(folder: Folder, read: set[str], is_read_whole: bool) -> None:
    """Refuse a name that would replace the job's input, or anything but an ordinary array."""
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
    elif isinstance(folder.place, Path) and not os.access(folder.place, os.W_OK):
        raise InputError(f"Cannot write {folder.place}: it is read-only. Write elsewhere.")


def _identity(folder: Folder) -> str:
    """Return text that is the same for every name of a folder. Some disks ignore a name's case."""
    place = resolve(folder.place)
    if isinstance(place, Path) and place.exists() and (status := place.stat()).st_ino:
        return f"{status.st_dev}:{status.st_ino}"
    return shown(place)


@contextmanager
def _draft(out: Destination, layouts: Mapping[str, Layout]) -> Iterator[Draft]:
    store = Folder(out.place)
    root = store.metadata()
    zarr_format = root.zarr_format if root else 3
    # A run resumes an earlier one only if it would write the same chunks.
    grids = [(name, it.axes.shape, it.dtype, chunking(it)) for name, it in layouts.items()]
    carried = out.extras.carried.columns if out.extras.carried else ()
    key = repr((out.resume, zarr_format, grids, *carried))
    job = out.resume and sha256(key.encode()).hexdigest()
    _labels_for(out, store)  # so that a fault in the labels shows before the work
    with _claimed_stage(store.place, job, layouts) as (stage, token):
        # The token names the folder, so that an earlier job's leftover workers write elsewhere.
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
            for name, layout in layouts.items():
                found = _count_chunks(folder / name)
                if found != (wanted := chunk_count(layout.axes.shape, chunking(layout)[0])):
                    _write_claim(stage, None, token)  # resuming would not restore the chunks
                    raise StreamPCAError(
                        f"Only {found:,} of the {wanted:,} chunks of {store.place} reached it. "
                        "Check that every worker sees the same file system, and run the job again."
                    )
            labels = _labels_for(out, store)
            groups, arrays = describe(
                store, folder, zarr_format, layouts, out.extras.elements, labels
            )
            publish_nodes(store, folder, stage / new_token(), groups, arrays)

        yield Draft(sinks, commit)


@contextmanager
def _claimed_stage(
    place: Path | str, job: str | None, names: Collection[str]
) -> Iterator[tuple[Folder, str]]:
    """Claim the stage of a store, and yield the stage and the draft's token.

    Object storage has no locks, so there a later job takes the stage over from an earlier one.
    """
    if isinstance(place, Path):
        with staging(place, resumable=job is not None) as path:
            yield Folder(path), _claim(Folder(path), job, names)
        return
    parent, _, name = place.rpartition("/")
    stage = Folder(f"{parent}/.{name}{STAGE_SUFFIX}")
    token, keep = _claim(stage, job, names), job is not None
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


def _claim(stage: Folder, job: str | None, names: Collection[str]) -> str:
    """Return the token of this job's interrupted run, or empty the stage and return a new token.

    A run is not resumed if one of its arrays was already published, or was never begun.
    """
    claim = _read_claim(stage)
    token = str(claim.get("token"))
    is_ours = job and claim.get("job") == job and token.isalnum()
    if is_ours and not any((stage / token / name).is_vacant() for name in names):
        return token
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


def _count_chunks(folder: Folder) -> int:
    """Count the staged chunks of an array, and delete any other file that is among them."""
    count = 0
    for key, size in folder.files().items():
        if size and _CHUNK_KEY.fullmatch(key):
            count += 1
        else:  # half a chunk from a writer that was killed, or the metadata of a failed commit
            folder.fs.rm_file(folder.path(key))
    return count


WRITER = Writer(_check, _draft, open_named_array, indexes=_indexes)
