"""Reading an HDF5 dataset, outside the library's one global lock wherever its layout allows."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import deflate
import h5py
import numpy as np
from h5py.h5z import FILTER_DEFLATE, FILTER_FLETCHER32, FILTER_SHUFFLE

from ..._axes import Region
from ..._errors import InputError
from ..._workspace import Workspace
from ..arrays import strided
from ..arrays.array import Array
from ..arrays.chunks import Index, chunk_region, fill_from_chunks, slabs
from ..arrays.memory import sampled_stamp
from ..files import File, changed, faults, truncated
from .hdf5_file import CACHE, filters, load_filters, open_hdf5

_OUR_FILTERS = {FILTER_DEFLATE, FILTER_SHUFFLE, FILTER_FLETCHER32}
_SMALL_CHUNK = 2**14  # below it, a turn of a Python loop costs more than waiting for the lock
_CHUNKS_AT_ONCE = 256
_LIBRARY = 5 * CACHE  # its caches, and its records of the chunks in one request


@dataclass(frozen=True, kw_only=True, eq=False)
class Hdf5Array(Array):
    live: h5py.File | None = None  # the caller's own open file
    ours: bool = False  # whether a writer that holds the file is the caller
    linked: tuple[tuple[File, int], ...] = ()  # other files that hold its values, with their sizes
    external_folder: str = ""

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        readers = workspace.opened(("hdf5", self.file, id(self.live)), self._open)
        readers[self].fill(region, out, workspace)

    def scratch(self, size: int) -> int:
        remote = bool(self.file and self.file.remote)
        chunk = prod(self.chunks or (0,)) * self.dtype.itemsize
        # The library fills only contiguous memory, as a part of a vector always is.
        staged = size if len(self.shape) > 1 else 0
        if self.compressed:  # the kept chunk, its stored bytes, and one stage of decoding
            decoding = (6 if remote else 3) * chunk
            return _LIBRARY + decoding + min(staged, _CHUNKS_AT_ONCE * _SMALL_CHUNK)
        if self.chunks:
            staged = min(staged, _CHUNKS_AT_ONCE * chunk)
        elif self.file and not self.linked:
            staged = 0
        return _LIBRARY + staged + strided.scratch(remote=remote, size=size)

    def stamp(self) -> str:
        if not self.file:
            return sampled_stamp(self)
        if self.live and self.live.mode != "r":
            self.live.flush()
        return "+".join(file.stamp() for file in (self.file, *(file for file, _ in self.linked)))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "live": None}

    @contextmanager
    def _open(self) -> Iterator["_Readers"]:
        with ExitStack() as stack:
            if self.live:
                yield _Readers(self.live, stack)
            elif self.file:
                yield _Readers(stack.enter_context(open_hdf5(self.file, ours=self.ours)), stack)
            else:
                raise InputError(
                    f"{self.name} is in a file that has no path, and is not open here."
                )


@dataclass
class _Readers:
    """The datasets in use of one open file: three, for a sparse matrix."""

    file: h5py.File
    stack: ExitStack
    readers: dict[Hdf5Array, "_Reader"] = field(default_factory=dict)

    def __getitem__(self, array: Hdf5Array) -> "_Reader":
        if array not in self.readers:
            self.readers[array] = _Reader(array, self.file, self.stack)
        return self.readers[array]


class _Reader:
    """Where a dataset's values lie is found anew at each opening, since datasets can move."""

    def __init__(self, array: Hdf5Array, file: h5py.File, stack: ExitStack) -> None:
        self.array, self.dataset = array, _reopen(array, file)
        holder = self.dataset.file  # another file, behind an external link
        if holder.mode != "r":
            holder.flush()
        self.bytes = None
        if array.file:
            stored = array.file if holder == file else File.at(holder.filename)
            self.bytes = strided.Bytes(
                stack.enter_context(stored.open()), array.name, not stored.remote
            )
            self.size = self.bytes.size()
        # An HDF5 type may have padding bits or an odd exponent, which only the library converts.
        plain = self.dataset.id.get_type() == h5py.h5t.py_create(self.dataset.dtype, logical=True)
        self.offset = _offset(self.dataset) if plain else None
        self.filters = [code for code, _ in filters(self.dataset)]
        self.inflates = plain and _OUR_FILTERS.issuperset(self.filters)
        chunks = self.dataset.chunks if self.filters else (0,)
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
                fill_from_chunks(array, partial(self._decode, workspace), region, out, workspace)
            else:
                for box, part in slabs(region, array.chunks or array.shape, _CHUNKS_AT_ONCE):
                    self._library_read(box, out[part], workspace)
        finally:
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        """The library reads zeros past the end of a file, and fill for a source that is gone."""
        if self.bytes and (size := self.bytes.size()) < self.size:
            raise truncated(self.array.name, size, self.size)
        for file, needed in self.array.linked:
            with faults(name := f"{file.name}, which holds {self.array.name},"):
                if (size := Path(file.path).stat().st_size) < needed:
                    raise truncated(name, size, needed)

    def _library_read(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        if out.flags.c_contiguous:
            self.dataset.read_direct(out, region)
        else:
            stage = workspace.buffer("hdf5 stage", out.shape, out.dtype)
            self.dataset.read_direct(stage, region)
            out[...] = stage

    def _decode(self, workspace: Workspace, index: Index, out: np.ndarray) -> None:
        region, part = chunk_region(self.array, index)
        corner = tuple(side.start for side in region)
        with faults(f"The chunk at {corner} of {self.array.name}"):
            if self.inflates and (stored := self._stored_chunk(corner)):
                skipped, raw = stored
                applied = [code for at, code in enumerate(self.filters) if not skipped >> at & 1]
                del stored
                _undo_filters(raw, applied, out)
            else:
                self.dataset.read_direct(out, region, part)

    def _stored_chunk(self, corner: Index) -> tuple[int, bytes] | None:
        try:
            return self.dataset.id.read_direct_chunk(corner)
        except (OSError, RuntimeError):  # never written, as a rule; the library will know
            return None


def _reopen(array: Hdf5Array, file: h5py.File) -> h5py.Dataset:
    if array.dataset not in file:
        raise changed(array.name)
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    if array.external_folder:
        access.set_efile_prefix(os.fsencode(array.external_folder))
    dataset = h5py.Dataset(h5py.h5d.open(file.id, array.dataset.encode(), access))
    if not array.fits(dataset.shape, dataset.dtype):
        raise changed(array.name)
    load_filters(dataset, array.name)
    return dataset


def _offset(dataset: h5py.Dataset) -> int | None:
    if dataset.chunks or dataset.external or dataset.is_virtual:
        return None
    # Unallocated storage behind a user block has an offset too.
    return dataset.id.get_offset() if dataset.id.get_storage_size() == dataset.nbytes else None


def _undo_filters(raw: Any, applied: list[int], out: np.ndarray) -> None:
    target = out.reshape(-1).view(np.uint8)
    for at, code in reversed(list(enumerate(applied))):
        if code == FILTER_DEFLATE:
            raw = deflate.zlib_decompress(raw, target.size + 4)  # NetCDF's checksum is inside
        elif code == FILTER_FLETCHER32:
            from numcodecs import Fletcher32

            raw = Fletcher32().decode(raw)
        elif out.itemsize > 1:
            shuffled = np.frombuffer(raw, np.uint8)
            raw = np.empty_like(shuffled) if at or shuffled.size != target.size else target
            whole = shuffled.size - shuffled.size % out.itemsize
            for byte, plane in enumerate(shuffled[:whole].reshape(out.itemsize, -1)):
                raw[byte : whole : out.itemsize] = plane
            raw[whole:] = shuffled[whole:]
    if raw is not target:
        if len(raw) != target.size:
            raise ValueError(f"it decodes to {len(raw):,} bytes and should have {target.size:,}")
        target[...] = np.frombuffer(raw, np.uint8)
