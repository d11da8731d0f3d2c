"""Zarr as an output: chunks are staged beside the store, where a resumed job finds them."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from ..._errors import InputError, StreamPCAError
from ..arrays.chunks import chunk_count
from ..files import shown
from . import zarr_publish
from .claim import SUFFIX, claimed, clear, new_token
from .target import Draft, Layout
from .zarr_array import ZarrSink, chunking
from .zarr_check import CHUNK_KEY
from .zarr_folder import Folder
from .zarr_nodes import describe

_CLAIM = "claim.json"


@contextmanager
def drafting(store: Folder, layouts: Mapping[str, Layout], resume: str | None) -> Iterator[Draft]:
    root = store.node()
    zarr_format = root.zarr_format if root else 3
    grids = [(name, it.axes.shape, it.dtype, chunking(it)) for name, it in layouts.items()]
    job = resume and sha256(repr((resume, zarr_format, grids)).encode()).hexdigest()
    with _staging(store.place, job) as (stage, token):
        # Under the token, so that the stray workers of an earlier job cannot write into this one.
        work = stage / token
        sinks = [
            ZarrSink(it.axes, *chunking(it), zarr_format, work / name, store.place, token)
            for name, it in layouts.items()
        ]

        def commit() -> None:
            if _holder(stage).get("token") != token:
                raise InputError(
                    f"Another job is writing {shown(store.place)}, and has taken over."
                )
            stage.write(_CLAIM, _claim(None, token))  # from here on there is nothing to resume
            chunks = {name: _chunks(work / name, it, store) for name, it in layouts.items()}
            groups, arrays = describe(store, zarr_format, layouts)
            if isinstance(store.place, Path):
                zarr_publish.rename(store.place, Path(stage.place), token, groups, arrays)
            else:
                zarr_publish.copy(store, work, groups, arrays, chunks)

        yield Draft(sinks, commit)


@contextmanager
def _staging(place: Path | str, job: str | None) -> Iterator[tuple[Folder, str]]:
    """The stage and its token. Object storage has no locks, so there the later job takes over."""
    if isinstance(place, Path):
        with claimed(place, resumable=job is not None) as path:
            yield Folder(path), _take(Folder(path), job)
        return
    parent, _, name = place.rpartition("/")
    stage = Folder(f"{parent}/.{name}{SUFFIX}")
    token, keep = _take(stage, job), job is not None
    try:
        yield stage, token
        keep = False
    except InputError:
        keep = False
        raise
    finally:
        if not keep:
            with suppress(Exception):  # the next job clears whatever is left
                (stage if _holder(stage).get("token") == token else stage / token).remove()


def _take(stage: Folder, job: str | None) -> str:
    """The token of the interrupted run of this job, or a new one on an emptied stage."""
    holder = _holder(stage)
    if job and holder.get("job") == job and str(holder.get("token")).isalnum():
        return str(holder["token"])
    if isinstance(stage.place, Path):
        clear(stage.place)
    else:
        stage.remove()
    token = new_token()
    stage.write(_CLAIM, _claim(job, token))
    return token


def _claim(job: str | None, token: str) -> bytes:
    return json.dumps({"job": job, "token": token}).encode()


def _holder(stage: Folder) -> dict[str, str]:
    with suppress(ValueError, TypeError):
        return dict(stage.document(_CLAIM))
    return {}


def _chunks(folder: Folder, layout: Layout, store: Folder) -> list[str]:
    """The keys of the staged chunks. One that is missing would silently read as fill."""
    keys = []
    for key, size in folder.files().items():
        if size and CHUNK_KEY.fullmatch(key):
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
