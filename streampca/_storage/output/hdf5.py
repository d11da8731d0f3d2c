"""HDF5 as an output: a new file, or a new dataset in a file of the user's."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import h5py

from ..._errors import StreamPCAError
from .hdf5_array import allocate, link, offset
from .hdf5_check import held, inspected, shared_handle
from .overlay import Overlay, apply, opened
from .raw import RawSink, reserve, spool, write_at
from .stage import check_room, publish, try_lock, uninterrupted
from .target import Draft, Layout, is_vacant

_PIECE = 16 * 2**20  # copied and synced at once: small enough that a stop is prompt


def begin(path: Path, stage: Path, layouts: Mapping[str, Layout]) -> Draft:
    if not _is_expendable(path, layouts):
        check_room(path, 2 * sum(layout.nbytes for layout in layouts.values()))
        sinks = spool(stage, list(layouts.values()), path)
        return Draft(sinks, partial(_add, path, layouts, sinks))

    overlay, draft = Overlay(), stage / "draft"
    # netCDF-C adds only to files that track the order of creation.
    with uninterrupted(), opened(overlay, "w", track_order=True) as file:
        arrays = {name: allocate(file, it.axes.shape, it.dtype) for name, it in layouts.items()}
        sinks = [
            RawSink(layouts[name].axes, draft, offset(arrays[name]), str(path)) for name in arrays
        ]
        link(file, arrays, layouts)
    reserve(draft, overlay.size, path)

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


def _add(path: Path, layouts: Mapping[str, Layout], sinks: Sequence[RawSink]) -> None:
    """Append the staged arrays to a file, then patch the few bytes that make them part of it."""
    check_room(path, sum(layout.nbytes for layout in layouts.values()))
    with path.open("r+b", buffering=0) as handle, ExitStack() as undo:
        descriptor = handle.fileno()
        if file := shared_handle(path):
            _fill(file, descriptor, layouts, sinks)
            return
        if not try_lock(descriptor):  # the lock that libhdf5 itself takes
            raise StreamPCAError(held(path))
        before, overlay = os.fstat(descriptor), Overlay(descriptor)
        undo.callback(os.utime, descriptor, ns=(before.st_atime_ns, before.st_mtime_ns))
        undo.callback(handle.truncate, before.st_size)
        with opened(overlay, "r+") as file:
            _fill(file, descriptor, layouts, sinks)
        apply(descriptor, overlay.changes(start=before.st_size))
        handle.truncate(max(overlay.size, before.st_size))
        os.fsync(descriptor)
        # So far nothing that the file's own metadata points to has changed. The superblock is
        # first among the patches, so no address lies past the end of the file that it records.
        patches = overlay.changes(stop=before.st_size)
        originals = [(at, os.pread(descriptor, len(content), at)) for at, content in patches]
        with uninterrupted():
            undo.callback(apply, descriptor, originals)
            apply(descriptor, patches)
            undo.pop_all()
            handle.truncate(overlay.size)  # drops what a killed job had appended
            os.fsync(descriptor)


def _fill(
    file: h5py.File, descriptor: int, layouts: Mapping[str, Layout], sinks: Sequence[RawSink]
) -> None:
    with uninterrupted():
        arrays = {name: allocate(file, it.axes.shape, it.dtype) for name, it in layouts.items()}
        places = [offset(array) for array in arrays.values()]
    for sink, layout, place in zip(sinks, layouts.values(), places, strict=True):
        with sink.file.open("rb") as source:
            source.seek(sink.offset)
            for at in range(0, layout.nbytes, _PIECE):
                write_at(descriptor, source.read(min(_PIECE, layout.nbytes - at)), place + at)
                os.fsync(descriptor)
    with uninterrupted():
        link(file, arrays, layouts)
        file.flush()
