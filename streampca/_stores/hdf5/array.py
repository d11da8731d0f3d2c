"""Reading an HDF5 dataset, outside the library's global lock if possible.

The library silently returns zeros or fill values for many faults, so this module checks for them.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..._axes import Region
from ..._errors import InputError
from ..._internals import h5py_lock
from ..._workspace import Workspace
from ..arrays import strided
from ..arrays.array import Array
from ..arrays.chunks import Index, chunk_count, chunk_region, fill_from_chunks, slabs
from ..arrays.memory import sampled_stamp
from ..files import File
from ..read_errors import changed, faults, truncated
from .booleans import read, read_into
from .files import CACHE, Linked, open_hdf5
from .filters import can_undo, filters, load_filters, undo_filters

_SMALL_CHUNK = 2**14  # bytes; for a smaller chunk, a Python loop costs more than the lock does
_SMALL_DATASET = 2**22  # bytes; for a smaller dataset, reopening the file is much of the cost
_CHUNKS_AT_ONCE = 256
_LIBRARY = 5 * CACHE  # bytes of the library's caches, and of its records of one request's chunks


def shape_and_type(dataset: h5py.Dataset) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and the type of a dataset's values, as h5py would return them.

    If each element is itself an array, the element's axes come last.
    """
    none = np.empty(0, dataset.dtype)
    return (*(dataset.shape or ()), *none.shape[1:]), none.dtype


def is_filled(dataset: h5py.Dataset) -> bool:
    """Return whether the library reads values that were never written as the fill value.

    Otherwise the library leaves that part of the buffer unchanged, and h5py returns zeros.
    """
    properties = dataset.id.get_create_plist()
    return (
        properties.get_fill_time() != h5py.h5d.FILL_TIME_NEVER
        and properties.fill_value_defined() != h5py.h5d.FILL_VALUE_UNDEFINED
    )


@dataclass(frozen=True)
class Shortcut:
    """The offset of a small dataset's raw bytes, which lets them be read without h5py.

    The offset is valid only while the file still has this `version`.
    """

    offset: int
    version: tuple[int, ...]

    @staticmethod
    def to(dataset: h5py.Dataset, file: h5py.File) -> "Shortcut | None":
        """Return a shortcut to a dataset, or None unless it is small and stored as raw bytes.

        `file` must be local, and must hold the dataset itself and not a link to it.
        """
        if dataset.nbytes > _SMALL_DATASET or not _is_plain(dataset):
            return None
        offset = _offset(dataset)
        return None if offset is None else Shortcut(offset, _version(file.id.get_vfd_handle()))


def _version(descriptor: int) -> tuple[int, ...]:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@dataclass(frozen=True, kw_only=True, eq=False)
class Hdf5Array(Array):
    live: h5py.File | None = None  # the caller's own open file
    ours: bool = False  # whether the caller opened the file, and so may hold it for writing
    linked: tuple[Linked, ...] = ()
    external_folder: str = ""
    shortcut: Shortcut | None = None

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        if self.shortcut and self.file:
            with self.file.open() as stream:
                if _version(stream.fileno()) == self.shortcut.version:
                    strides = strided.dense_strides(self.shape, self.dtype.itemsize)
                    stored = strided.Bytes(stream, self.name)
                    stored.gather(self.shortcut.offset, strides, region, out, workspace)
                    return
        file, stack, datasets = workspace.opened(("hdf5", self.file, id(self.live)), self._open)
        if self not in datasets:
            datasets[self] = _OpenDataset(self, file, stack)
        datasets[self].fill(region, out, workspace)

    def scratch(self, size: int) -> int:
        """Count the library's caches, a buffer for a box that is not contiguous, and decoding."""
        remote = bool(self.file and self.file.remote)
        chunk = prod(self.chunks or (0,)) * self.dtype.itemsize
        # The caches hold no more than the dataset, with a record of some kilobytes for each chunk.
        count = chunk_count(self.shape, self.chunks) if self.chunks else 0
        whole = count * (chunk + 2**14) or prod(self.shape) * self.dtype.itemsize
        library = _LIBRARY if self.linked else min(_LIBRARY, CACHE // 2 + 2 * whole)
        # The library fills only contiguous memory, so a box of several axes may need a buffer.
        staged = size if len(self.shape) > 1 else 0
        if self.compressed:
            # Decoding holds the cached chunk, its stored bytes, and one filter's result. A URL adds
            # the response in pieces, joined, and in fsspec's cache. Small chunks are read many at a
            # time.
            decoding = (6 if remote else 3) * chunk
            return library + decoding + min(staged, _CHUNKS_AT_ONCE * _SMALL_CHUNK)
        if self.chunks:
            staged = min(staged, _CHUNKS_AT_ONCE * chunk)
        elif self.file and not self.linked:
            staged = 0
        return library + staged + strided.scratch(remote=remote, size=size, whole=whole)

    def stamp(self) -> str:
        if not self.file:
            return sampled_stamp(self)
        if self.live and self.live.mode != "r":
            self.live.flush()
        files = {file.path: file for file in (self.file, *(each.file for each in self.linked))}
        return "+".join(file.stamp() for file in files.values())

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        linked = ((each.file.place, each.dataset) for each in self.linked)
        return tuple(dict.fromkeys((*super().places, *linked)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "live": None}

    @contextmanager
    def _open(self) -> Iterator[tuple[h5py.File, ExitStack, dict["Hdf5Array", "_OpenDataset"]]]:
        """Yield the open file, a stack that closes with it, and a dict for its open datasets.

        Arrays of one file share these, as the three vectors of a sparse matrix do.
        """
        with ExitStack() as stack:
            if self.live:
                yield self.live, stack, {}
            elif self.file:
                yield stack.enter_context(open_hdf5(self.file, ours=self.ours)), stack, {}
            else:
                raise InputError(
                    f"{self.name} is in a file that has no path, and is not open here."
                )


class _OpenDataset:
    """A dataset that one worker has open, and the quickest way to read it.

    The offset of the values is looked up at each opening, since a dataset can move in its file.
    """

    def __init__(self, array: Hdf5Array, file: h5py.File, stack: ExitStack) -> None:
        self.array, self.dataset = array, _reopen(array, file)
        holder = self.dataset.file  # a different file if the dataset is behind an external link
        if holder.mode != "r":
            holder.flush()
        self.bytes = None
        if array.file:
            stored = array.file if holder == file else File.at(holder.filename)
            self.bytes = strided.Bytes(
                stack.enter_context(stored.open()), array.name, not stored.remote
            )
            self.size = self.bytes.size()
        plain = _is_plain(self.dataset)
        self.offset = _offset(self.dataset) if plain else None
        self.filters = [code for code, _ in filters(self.dataset)]
        self.inflates = plain and can_undo(self.dataset, array.dtype.itemsize)
        self.filled = is_filled(self.dataset) and not self.dataset.is_virtual
        chunks = self.dataset.chunks + array.shape[self.dataset.ndim :] if self.filters else (0,)
        self.by_chunk = (
            chunks == array.chunks and prod(chunks) * array.dtype.itemsize >= _SMALL_CHUNK
        )

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        array = self.array
        if self.bytes and self.offset is not None:
            strides = strided.dense_strides(array.shape, array.dtype.itemsize)
            self.bytes.gather(self.offset, strides, region, out, workspace)
            return
        try:
            if self.by_chunk:
                fill_from_chunks(array, self._decode, region, out, workspace)
            else:
                for box, part in slabs(region, array.chunks or array.shape, _CHUNKS_AT_ONCE):
                    self._library_read(box, out[part], workspace)
        finally:
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        """Raise if the dataset's file or a linked file has shrunk or is gone.

        The library would read zeros past the end of a file, and fill values for a missing source.
        """
        if self.bytes and (size := self.bytes.size()) < self.size:
            raise truncated(self.array.name, size, self.size)
        for linked in self.array.linked:
            with faults(name := f"{linked.file.name}, which holds {self.array.name},"):
                if (size := Path(linked.file.path).stat().st_size) < linked.size:
                    raise truncated(name, size, linked.size)

    def _library_read(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        if out.flags.c_contiguous:
            self._read_into(out, region)
        else:
            stage = workspace.buffer("hdf5 stage", out.shape, out.dtype)
            self._read_into(stage, region)
            out[...] = stage

    def _read_into(self, out: np.ndarray, region: Region, part: Region | None = None) -> None:
        """Read a box through the library into a contiguous array, or into `part` of that array."""
        if (rank := self.dataset.ndim) < len(region):  # each element is an array, and is read whole
            out[part or ...] = read(self.dataset, region[:rank])[..., *region[rank:]]
            return
        if not self.filled:
            out[...] = 0
        read_into(self.dataset, out, region, part)

    def _decode(self, index: Index, out: np.ndarray) -> None:
        region, part = chunk_region(self.array, index)
        corner = tuple(side.start for side in region[: self.dataset.ndim])
        with faults(f"The chunk at {corner} of {self.array.name}"):
            skipped, raw = self._stored_chunk(corner) if self.inflates else (0, None)
            # A dataset may store its edge chunks unfiltered, and neither their filter masks nor
            # h5py say so. Such a chunk is recognised by having its full size.
            if raw is None or (len(raw) == out.nbytes and out[part].shape != out.shape):
                self._read_into(out, region, part)
                return
            applied = [code for at, code in enumerate(self.filters) if not skipped >> at & 1]
            undo_filters(raw, applied, out)

    def _stored_chunk(self, corner: Index) -> tuple[int, Any]:
        try:
            with h5py_lock():  # h5py 3.12 takes its lock for every call but this one
                return self.dataset.id.read_direct_chunk(corner)
        except (OSError, RuntimeError, MemoryError):
            # Usually the chunk was never written. If no chunk was ever written, h5py asks for a
            # buffer of an arbitrary size, which may raise MemoryError.
            return 0, None


def _reopen(array: Hdf5Array, file: h5py.File) -> h5py.Dataset:
    if array.dataset not in file:
        raise changed(array.name)
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    if array.external_folder:
        access.set_efile_prefix(os.fsencode(array.external_folder))
    dataset = h5py.Dataset(h5py.h5d.open(file.id, array.dataset.encode(), access))
    if not array.fits(*shape_and_type(dataset)):
        raise changed(array.name)
    load_filters(dataset, array.name)
    return dataset


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Return whether the stored bytes are exactly those of the dataset's NumPy type.

    An HDF5 type may have padding bits or an unusual exponent, which only the library can convert.
    """
    return dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)


def _offset(dataset: h5py.Dataset) -> int | None:
    if dataset.chunks or dataset.external or dataset.is_virtual:
        return None
    # In a file with a user block, even unallocated storage has an offset, so check the size too.
    return dataset.id.get_offset() if dataset.id.get_storage_size() == dataset.nbytes else None
