"""HDF5 as an output: a new file, or a new dataset in a file of the user's."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py

from ..._errors import StreamPCAError
from ..files import write_at
from .claim import try_lock
from .faults import check_room, uninterrupted
from .hdf5_array import allocate, link, offset
from .hdf5_check import held, inspected, shared_handle
from .overlay import Overlay, apply
from .publish import publish
from .raw import RawSink, reserve, spool
from .target import Draft, Layout, is_vacant

_PIECE = 4 * 2**20


def begin(path: Path, stage: Path, layouts: Mapping[str, Layout]) -> Draft:
    if not _is_expendable(path, layouts):
        check_room(path, 2 * sum(layout.nbytes for layout in layouts.values()))
        sinks = spool(stage, list(layouts.values()), path)
        return Draft(sinks, partial(_add, path, layouts, sinks))

    overlay, draft = Overlay(), stage / "draft"
    # netCDF-C adds only to files that track the order of creation.
    offsets = _lay_out(overlay, layouts, "w", track_order=True)
    reserve(draft, overlay.size, path)
    sinks = [
        RawSink(layout.axes, draft, at, str(path))
        for layout, at in zip(layouts.values(), offsets, strict=True)
    ]

    def commit() -> None:
        if not _is_expendable(path, layouts):  # another program has made it meanwhile
            return _add(path, layouts, sinks)
        with draft.open("r+b") as handle:  # last, so that what a killed job leaves does not open
            apply(handle.fileno(), overlay.changes())
        return publish(draft, path, stage)

    return Draft(sinks, commit)


def _is_expendable(path: Path, layouts: Mapping[str, Layout]) -> bool:
    """Whether a file has nothing but what is being replaced. A rename then does it best."""
    if is_vacant(path):
        return True
    if path.stat().st_nlink > 1 or shared_handle(path):
        return False
    with inspected(path) as file:
        return set(file) <= set(layouts) and not file.attrs and not file.userblock_size


def _lay_out(
    overlay: Overlay, layouts: Mapping[str, Layout], mode: str, **options: Any
) -> list[int]:
    """Add the arrays to a file's metadata, and give the offset at which each one's bytes belong."""
    with uninterrupted(), h5py.File(overlay, mode, **options) as file:
        arrays = {name: allocate(file, it.axes.shape, it.dtype) for name, it in layouts.items()}
        link(file, arrays, layouts)
        return [offset(array) for array in arrays.values()]


def _add(path: Path, layouts: Mapping[str, Layout], sinks: Sequence[RawSink]) -> None:
    """Append the staged arrays to a file, then patch the few bytes that make them part of it."""
    check_room(path, sum(layout.nbytes for layout in layouts.values()))
    if file := shared_handle(path):
        _add_to_open(file, layouts, sinks)
        return
    with ExitStack() as files, ExitStack() as undo:
        quick, durable = (_open(files, path, flag) for flag in (0, os.O_DSYNC))
        if not try_lock(quick):  # the lock that libhdf5 itself takes
            raise StreamPCAError(held(path))
        before, overlay = os.fstat(quick), Overlay(quick)
        offsets = _lay_out(overlay, layouts, "r+")
        patches = overlay.changes(stop=before.st_size)
        originals = [(at, os.pread(quick, len(content), at)) for at, content in patches]

        @undo.callback
        def restore() -> None:
            with uninterrupted():
                apply(quick, originals)
                os.ftruncate(quick, before.st_size)
                with suppress(PermissionError):  # only its owner may
                    os.utime(quick, ns=(before.st_atime_ns, before.st_mtime_ns))

        if overlay.size > before.st_size:
            reserve(path, overlay.size, path)
            # The new length and metadata reach the disk before anything points to them.
            apply(durable, [(overlay.size - 1, b"\0"), *overlay.changes(start=before.st_size)])
        for sink, layout, at in zip(sinks, layouts.values(), offsets, strict=True):
            _copy(sink, layout.nbytes, quick, at)
        with uninterrupted():
            # The only moment at which a kill does harm, so it does not wait for the disk. The
            # superblock goes first: then no address lies past the end that it records.
            apply(quick, patches)
            apply(durable, patches)
            undo.pop_all()
            os.ftruncate(quick, overlay.size)  # drops whatever a killed job had appended


def _add_to_open(file: h5py.File, layouts: Mapping[str, Layout], sinks: Sequence[RawSink]) -> None:
    """libhdf5 caches the metadata of an open file, so it must make the changes itself."""
    arrays = {name: allocate(file, it.axes.shape, it.dtype) for name, it in layouts.items()}
    for sink, array in zip(sinks, arrays.values(), strict=True):
        _copy(sink, array.nbytes, file.id.get_vfd_handle(), offset(array))
    with uninterrupted():
        link(file, arrays, layouts)
        file.flush()


def _open(stack: ExitStack, path: Path, flag: int) -> int:
    descriptor = os.open(path, os.O_RDWR | flag)
    stack.callback(os.close, descriptor)
    return descriptor


def _copy(sink: RawSink, size: int, descriptor: int, start: int) -> None:
    with sink.file.open("rb") as file:
        for at in range(0, size, _PIECE):
            count, source = min(_PIECE, size - at), sink.offset + at
            done = 0
            if sys.platform == "linux":
                with suppress(OSError):  # not every file system can; a real fault recurs below
                    done = os.copy_file_range(file.fileno(), descriptor, count, source, start + at)
            rest = os.pread(file.fileno(), count - done, source + done)
            write_at(descriptor, rest, start + at + done)
