"""Writes HDF5: a new file, or new datasets in an existing file.

libhdf5 does not order its writes safely, so killing it can destroy everything in a file. Datasets
are therefore added to a copy in the stage, and the finished copy is renamed over the file.

This has some limits:

- Other hard links to the file keep its old contents. Symbolic links lead to the new contents.
- A file that this process has open with h5py's mode "r+" is changed through that handle, with no
  copy. A kill can then damage it, like any file that h5py has open for writing.
- A writer that takes no lock, as with HDF5_USE_FILE_LOCKING=FALSE, is noticed only if it writes
  while the copy is being made. Whatever it writes after the rename is lost.
- HDF5 does not give back the space of a replaced dataset, though `h5repack` does.
"""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike

from .._axes import Axes
from .._errors import StreamPCAError
from .._format_table import NETCDF_SUFFIXES
from .._signals import uninterrupted
from .._system import copy_file, write_at
from .._system.locks import claimed
from .conventions import Outline, storage_of
from .dimensions import with_dims
from .hdf5_check import (
    CF_VERSION,
    check,
    check_room_for_copy,
    check_types,
    follows_netcdf,
    indexes,
    inspected,
    is_replaced_whole,
    outline,
    shared_handle,
    wait_for,
)
from .hdf5_dimensions import attach_dimensions, declare_nan, set_attrs
from .hdf5_labels import attach_labels, create, label_elements, list_labels
from .label_arrays import LabelArray
from .labels import Labels, labels_for
from .paths import groups_above, is_vacant, suffix_of
from .publish import publish
from .raw_sinks import RawSink, hide_signature, raw_files, reserve
from .refusals import open_elsewhere
from .reopen import open_named_array
from .stage import check_room, staging
from .writer import Destination, Draft, Element, Layout, Writer

_PIECE = 2**20  # bytes that are copied from the stage at a time
_METADATA = 2**17  # bytes that are reserved for libhdf5's own structures
PER_STRING = 48  # bytes that libhdf5 stores for a string of variable length, besides its text


@contextmanager
def draft(
    out: Destination, layouts: Mapping[str, Layout], begin: Callable[[Path], None] | None = None
) -> Iterator[Draft]:
    """Begin a new file, or the arrays that the commit will add to an existing file.

    If a new file is needed, `begin` may create it with `open_draft` and write other things first.
    """
    path = out.path
    check_types(path, [layout.dtype for layout in layouts.values()])
    with staging(path) as stage:
        if _is_replaced_whole(path, layouts):
            sinks, commit = _new_file(out, stage, layouts, begin)
        else:
            layouts = _as_stored(path, layouts)
            # Each array needs disk space twice: in the stage, and then in the file.
            size = 2 * sum(layout.nbytes for layout in layouts.values())
            (check_room if shared_handle(path) else check_room_for_copy)(path, size)
            sinks = raw_files(stage, list(layouts.values()), path)
            commit = partial(_add, out, stage, layouts, sinks)
        yield Draft(sinks, commit, partial(wait_for, path))


@contextmanager
def open_draft(
    file: Path, room: int, path: Path, libver: Any = None, **options: Any
) -> Iterator[h5py.File]:
    """Open a draft of the output `path`, with disk space reserved for `room` more bytes.

    The space is reserved because libhdf5 may crash on a full disk. libhdf5 frees what is unused
    when it closes the file. A draft that does not exist is created with the `options` of
    `h5py.File`.
    """
    if not file.exists():
        h5py.File(empty := io.BytesIO(), "w", libver=libver, **options).close()
        file.write_bytes(empty.getvalue())
    reserve(file, file.stat().st_size + room + _METADATA, path)
    with h5py.File(file, "r+", libver=libver, locking=False) as opened:
        yield opened


def _new_file(
    out: Destination,
    stage: Path,
    layouts: Mapping[str, Layout],
    begin: Callable[[Path], None] | None,
) -> tuple[list[RawSink], Callable[[], None]]:
    """Return sinks that write straight into a new HDF5 file in the stage, and their commit."""
    path, file = out.path, stage / "draft"
    if begin:
        begin(file)
        with h5py.File(file, "r", locking=False) as begun:
            labels = labels_for(out, outline(begun, path), is_new=True)
    else:
        labels = labels_for(out, Outline.empty(str(path)), is_new=True)
    is_netcdf = suffix_of(path) in NETCDF_SUFFIXES
    elements = label_elements(labels, is_netcdf)
    # netCDF-C adds only to files that track the order of creation.
    with open_draft(file, _room(layouts, elements), path, track_order=True) as opened:
        if is_netcdf:
            opened.attrs["Conventions"] = np.bytes_(CF_VERSION)
        arrays = _allocate_all(opened, layouts)
        _link(opened, arrays, layouts, _written(opened, elements), labels)
        sinks = [RawSink(layouts[name].axes, file, offset(it), path) for name, it in arrays.items()]
    sign = hide_signature(file)

    def commit() -> None:
        if _is_replaced_whole(path, layouts):
            sign()
            publish(file, path)
        else:  # another program has made the file meanwhile
            _add(out, stage, layouts, sinks)

    return sinks, commit


def _room(layouts: Mapping[str, Layout], elements: Mapping[str, Element]) -> int:
    """Estimate the bytes that arrays take in a file, with their coordinates and the elements."""

    def size(value: Any) -> int:
        if isinstance(value, Element):
            return size(value.value)
        if isinstance(value, Mapping):
            return sum(map(size, value.values()))
        if isinstance(value, LabelArray):
            # libhdf5 packs strings into heaps, and long strings may leave half of each heap empty.
            texts = sum(PER_STRING * count + 2 * size for count, size in value.text_sizes)
            return texts or prod(value.shape) * value.dtype.itemsize
        values = np.asarray(value)
        return values.nbytes + (PER_STRING * values.size if values.dtype.kind in "UT" else 0)

    total = size(elements)
    for layout in layouts.values():
        auxiliary = (each.coordinate for each in layout.auxiliary.values())
        total += sum(size(each.values) for each in (*layout.axes.coords.values(), *auxiliary))
        total += layout.nbytes
        total += sum(PER_STRING + 4 * len(name) for name in layout.axes.feature_names or ())
    return total


def _is_replaced_whole(path: Path, layouts: Mapping[str, Layout]) -> bool:
    if is_vacant(path):
        return True
    with inspected(path) as file:
        return is_replaced_whole(file, layouts)


def _as_stored(path: Path, layouts: Mapping[str, Layout]) -> dict[str, Layout]:
    """Return the layouts, with their two axes swapped where the file's convention demands it."""
    stored = dict(layouts)
    with inspected(path) as file:
        for name, layout in layouts.items():
            if storage_of(outline(file, path), name).transposed:
                sample_axes = tuple(sorted(1 - axis for axis in layout.axes.sample_axes))
                stored[name] = replace(layout, axes=Axes(layout.axes.shape[::-1], sample_axes))
    return stored


def _add(
    out: Destination, stage: Path, layouts: Mapping[str, Layout], sinks: Sequence[RawSink]
) -> None:
    """Add the staged arrays to a copy of the user's file, and rename the copy over that file."""
    path, copy = out.path, stage / "copy"
    before = _version(path.stat())
    with inspected(path) as file:
        labels, is_netcdf = labels_for(out, outline(file, path)), follows_netcdf(file)
    elements = {**out.extras.elements, **label_elements(labels, is_netcdf)}
    room = _room(layouts, elements)
    if file := shared_handle(path):  # a copy would lose the caller's later writes to this handle
        check_room(path, room)
        _add_to_open(file, layouts, elements, labels, sinks)
        return
    with claimed(path) as is_free:
        if not is_free:
            raise StreamPCAError(open_elsewhere(path))
        copy_file(path, copy)
        with open_draft(copy, room, path) as file:
            _add_to_open(file, layouts, elements, labels, sinks)

        def check_unchanged() -> None:
            if _version(path.stat()) != before:  # some programs write without taking the lock
                raise StreamPCAError(
                    f"Another program changed {path} while the result was being added, so it is "
                    "left as that program made it. Run the job again when nothing writes to it."
                )

        publish(copy, path, check_unchanged)


def _version(status: os.stat_result) -> tuple[int, ...]:
    """Return numbers that change whenever a file is modified or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns


def _add_to_open(
    file: h5py.File,
    layouts: Mapping[str, Layout],
    elements: Mapping[str, Element],
    labels: Labels,
    sinks: Sequence[RawSink],
) -> None:
    """Copy the staged arrays into a file, and name them only when they are whole."""
    arrays = _allocate_all(file, layouts)
    for sink, array in zip(sinks, arrays.values(), strict=True):
        with sink.file.open("rb") as staged:
            staged.seek(sink.offset)
            for at in range(0, array.nbytes, _PIECE):
                piece = staged.read(min(_PIECE, array.nbytes - at))
                write_at(file.id.get_vfd_handle(), piece, offset(array) + at)
    # Write the elements before unlinking anything, or libhdf5 would reuse the old values' space.
    others = _written(file, elements)
    with uninterrupted():
        _link(file, arrays, layouts, others, labels)
        file.flush()


def _allocate_all(file: h5py.File, layouts: Mapping[str, Layout]) -> dict[str, h5py.Dataset]:
    return {name: allocate(file, it.axes.shape, it.dtype) for name, it in layouts.items()}


def allocate(file: h5py.File, shape: tuple[int, ...], dtype: DTypeLike) -> h5py.Dataset:
    """Create a contiguous dataset without a name. Its space is allocated but not filled."""
    plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    plist.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    plist.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    plist.set_obj_track_times(False)
    kind, space = h5py.h5t.py_create(np.dtype(dtype), logical=True), h5py.h5s.create_simple(shape)
    return h5py.Dataset(h5py.h5d.create(file.id, None, kind, space, plist))


def offset(array: h5py.Dataset) -> int:
    """Return the position in the file of a contiguous dataset's first byte."""
    return array.id.get_offset() if array.size else 0


def _link(
    file: h5py.File,
    arrays: Mapping[str, h5py.Dataset],
    layouts: Mapping[str, Layout],
    others: Mapping[str, h5py.HLObject],
    labels: Labels,
) -> None:
    """Give allocated arrays their names, attributes and dimensions, and name the written `others`.

    Anything that already has one of the names is replaced.
    """
    contents = outline(file, Path(file.filename))
    nodes = {**others, **arrays}
    storage = {name: storage_of(contents, name) for name in nodes}
    orphans = [scale for name in (*nodes, *labels.stale) for scale in _unlink(file, name)]
    for name, node in nodes.items():
        for group in groups_above(name):
            if group not in file:
                made = file.create_group(group, track_order=True)
                made.attrs.update(storage[name].group_attrs)
        file[name] = node
    for name, array in arrays.items():
        set_attrs(array, layouts[name].attrs)
        array.attrs.update(storage[name].array_attrs)
        if storage[name].named_dimensions:
            is_shared = labels.listed and follows_netcdf(file)
            layout = with_dims(layouts[name]) if is_shared else layouts[name]
            attach_dimensions(file, name, array, layout, orphans)
        list_labels(array, labels)
        is_netcdf = "DIMENSION_LIST" in array.attrs or follows_netcdf(file)
        if is_netcdf and array.dtype.kind == "f":
            declare_nan(array)
    first = next(iter(arrays))
    attach_labels(file, labels, arrays[first], layouts[first].axes.sample_axes)


def _written(file: h5py.File, elements: Mapping[str, Element]) -> dict[str, h5py.HLObject]:
    """Write the elements without names, and return each by the path that it is to get."""
    return {name: it.write(file, None, create) for name, it in elements.items()}


def _unlink(file: h5py.File, name: str) -> list[str]:
    """Remove a name, and return the names of the dimension scales that its array used."""
    found = file.get(name, getlink=True)
    scales = []
    if isinstance(found, h5py.HardLink) and h5py.h5o.get_info(file[name].id).rc == 1:
        for axis in getattr(file[name], "dims", ()):
            for scale in axis.values():
                scales.append(scale.name)
                axis.detach_scale(scale)
    if found is not None:
        del file[name]
    return scales


WRITER = Writer(check, draft, open_named_array, indexes=indexes)
