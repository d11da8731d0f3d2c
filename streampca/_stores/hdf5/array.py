"""Reading an HDF5 dataset, outside the library's global lock if possible.

The library silently returns zeros or fill values for many faults, so this module checks for them.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..._axes import Region
from ..._errors import InputError
from ..._internals import h5py_lock
from ..._system.locks import LOCKS_STOP_READS
from ..._workspace import Workspace
from ..arrays import strided
from ..arrays.array import Array
from ..arrays.chunks import chunk_count, last_decoded, slabs
from ..arrays.memory import sampled_stamp
from ..files import File
from ..read_errors import changed, faults, truncated
from . import chunked, library
from .chunked import LOOKUP, ChunkReader, Chunks
from .files import CACHE, Linked, open_hdf5
from .filters import load_filters
from .index.metadata import ABSENT, damaged
from .library import LibraryReader

_SMALL_DATASET = 2**22  # bytes; for a smaller dataset, reopening the file is much of the cost


def shape_and_type(dataset: h5py.Dataset) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and the type of a dataset's values, as h5py would return them.

    If each element is itself an array, the element's axes come last.
    """
    none = np.empty(0, dataset.dtype)
    return (*(dataset.shape or ()), *none.shape[1:]), none.dtype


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
        """Count the larger need of the two readers, since opening the file decides which reads."""
        by_library = library.scratch(self, size, is_linked=bool(self.linked))
        return max(by_library, CACHE // 2 + chunked.scratch(self)) if self.chunks else by_library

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
        self.writable = holder if holder.mode != "r" else None
        self.bytes = self.offset = self.reader = None
        if array.file and not (self.writable and LOCKS_STOP_READS):
            stored = array.file if holder == file else File.at(holder.filename)
            self.bytes = strided.Bytes(
                stack.enter_context(stored.open()), array.name, not stored.remote
            )
        with self._flushed():
            self.size = self.bytes.size() if self.bytes else 0
            if self.bytes and _is_plain(self.dataset):
                self.offset = _offset(self.dataset)
                # Only the library can follow the changes that another process makes to an index.
                if not holder.swmr_mode:
                    self.reader = ChunkReader.of(array, self.dataset, self.bytes)
        self.library = LibraryReader(array, self.dataset)

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        array = self.array
        if self.bytes and self.offset is not None:
            strides = strided.dense_strides(array.shape, array.dtype.itemsize)
            self.bytes.gather(self.offset, strides, region, out, workspace)
            return
        try:
            if self.reader and array.chunks:
                for box, part in slabs(region, array.chunks, LOOKUP):
                    self._fill_from_file(self.reader, box, out[part], workspace)
            else:
                self.library.fill(region, out, workspace)
        finally:
            self._check_unchanged()

    def _fill_from_file(
        self, reader: ChunkReader, region: Region, out: np.ndarray, workspace: Workspace
    ) -> None:
        """Read a box of at most `LOOKUP` chunks.

        If the caller has the file open for writing, another thread may move a chunk while it is
        being read, for example by appending rows. The library then reads the box again.
        """

        def find() -> Chunks:
            if not self.writable:
                return reader.find_ahead(region)
            with self._flushed():
                return reader.find(region)

        def have_moved() -> bool:
            return bool(self.writable) and not chunks.lie_as(find())

        chunks = written = find()
        if (is_absent := chunks.addresses == ABSENT).any():
            if self._has_every_chunk:
                raise damaged("counts every chunk, but does not lead to all of them")
            corner = np.maximum(chunks.corners[is_absent.argmax()], 0)
            out[...] = self.library.element(region, corner.tolist())
            written = chunks[~is_absent]
        try:
            reader.fill(written, region, out, workspace)
        except InputError:
            if not have_moved():
                raise
        else:
            if not have_moved():
                return
        last_decoded(workspace).clear()
        self.library.fill(region, out, workspace)

    @contextmanager
    def _flushed(self) -> Iterator[None]:
        """Bring a file that the caller may write to up to date on disk, and keep it so."""
        with h5py_lock() if self.writable else nullcontext():
            if self.writable:
                self.writable.flush()
            yield

    @cached_property
    def _has_every_chunk(self) -> bool:
        """Whether the library's walk through the index finds as many chunks as there should be."""
        dataset = self.dataset
        return dataset.id.get_num_chunks() == chunk_count(dataset.shape, dataset.chunks)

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
