"""Data that can be read only once, or only slowly, copied to scratch space as plain rows."""

import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from .._axes import Axes
from .._errors import InputError, StreamPCAError, size_text
from .._protocols import Matrix
from .._workspace import Workspace

_SLAB = 1 << 20  # bytes handled at a time where a copy is needed
_SHORT_ROW = 4096  # bytes: copying a row this long costs about as much as a system call
_SHARED_UP_TO = 1 << 28


class _Scratch:
    """An unlinked file, which the system reclaims when the last matrix in it is gone."""

    def __init__(self) -> None:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor, self.size = file.fileno(), 0

    def append(self, block: np.ndarray) -> None:
        rest = block.reshape(-1).view(np.uint8).data
        while rest:
            written = os.pwrite(self.descriptor, rest, self.size)
            rest, self.size = rest[written:], self.size + written

    def fill(self, block: np.ndarray, offset: int) -> None:
        rest = block.reshape(-1).view(np.uint8).data
        while rest:
            count = os.preadv(self.descriptor, [rest], offset)
            if not count:
                raise StreamPCAError("A scratch file was cut short while it was in use.")
            rest, offset = rest[count:], offset + count


# Small spools follow one another in one file, so thousands of them take one descriptor.
_with_room: weakref.WeakSet[_Scratch] = weakref.WeakSet()
_lock = threading.Lock()
os.register_at_fork(after_in_child=_with_room.clear)


@dataclass(frozen=True, eq=False)
class Spooled(Matrix):
    """C-ordered rows at an offset in a scratch file."""

    name: str
    axes: Axes
    dtype: np.dtype
    scratch: _Scratch
    offset: int
    checksum: int
    places: tuple[tuple[str, str], ...] = ()
    doubts: tuple[str, ...] = ()
    portable: bool = False

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        width, size = self.shape[1], self.dtype.itemsize
        shape = samples.stop - samples.start, features.stop - features.start
        block = workspace.buffer("block", shape, self.dtype)
        row_size = width * size
        offset = self.offset + samples.start * row_size
        if shape[1] == width:
            self.scratch.fill(block, offset)
        elif row_size > _SHORT_ROW:
            for row, values in enumerate(block):
                self.scratch.fill(values, offset + row * row_size + features.start * size)
        else:
            for row in range(0, len(block), _SLAB // row_size):
                part = block[row : row + _SLAB // row_size]
                slab = workspace.buffer("spool", (len(part), width), self.dtype)
                self.scratch.fill(slab, offset + row * row_size)
                part[...] = slab[:, features]
        return block

    def footprint(self, axis: int, length: int) -> int:
        return super().footprint(axis, length) + axis * _SLAB

    def stamp(self) -> str:
        return f"{self.axes.shape} {self.dtype} {self.checksum:08x}"


def spool(
    blocks: Iterable[np.ndarray], name: str, feature_names: tuple[str, ...] | None = None
) -> Spooled:
    """Write dense row blocks once to scratch space, in a type that holds them all."""
    rest = _checked(blocks, name)
    block = next(rest, None)
    if block is None:
        raise InputError(f"{name} gave no blocks of samples. Was it already used up?")
    dtype, feature_shape = block.dtype.newbyteorder("="), block.shape[1:]
    with _lock:
        scratch = next(iter(_with_room), None) or _new_scratch(name)
        _with_room.discard(scratch)
    offset, count, checksum = scratch.size, 0, 0
    while block is not None and np.can_cast(block.dtype, dtype):
        step = max(1, _SLAB * len(block) // max(block.nbytes, 1))
        for row in range(0, len(block), step):
            slab = np.ascontiguousarray(block[row : row + step], dtype)
            checksum = zlib.crc32(slab.reshape(-1).view(np.uint8).data, checksum)
            try:
                scratch.append(slab)
            except OSError as error:
                size = scratch.size - offset
                os.ftruncate(scratch.descriptor, offset)
                raise _no_space(name, error, size) from error
        count += len(block)
        block = next(rest, None)
    axes = Axes((count, *feature_shape), feature_names=feature_names)
    spooled = Spooled(name, axes, dtype, scratch, offset, checksum)
    if block is not None:
        earlier = _reread(spooled, np.result_type(dtype, block.dtype))
        return spool(chain(earlier, [block], rest), name, feature_names)
    if scratch.size < _SHARED_UP_TO:
        with _lock:
            _with_room.add(scratch)
    return spooled


def _checked(blocks: Iterable[np.ndarray], name: str) -> Iterator[np.ndarray]:
    feature_shape = None
    for number, given in enumerate(blocks):
        block = np.asarray(given)
        if block.dtype.kind not in "biuf" or block.ndim < 2:
            raise InputError(
                f"Block {number} of {name} is {block.dtype} with shape {block.shape}. "
                "Each block must be a dense array of real numbers, samples × features."
            )
        feature_shape = feature_shape or block.shape[1:]
        if block.shape[1:] != feature_shape:
            raise InputError(
                f"Block {number} of {name} has samples of shape {block.shape[1:]}, "
                f"but those before it have {feature_shape}."
            )
        if np.ma.is_masked(given):
            block = np.where(np.ma.getmask(given), np.float32("nan"), block)
        yield block


def _reread(spooled: Spooled, dtype: np.dtype) -> Iterator[np.ndarray]:
    count, width = spooled.shape
    step = max(1, _SLAB // max(width * dtype.itemsize, 1))
    with Workspace() as workspace:
        for start in range(0, max(count, 1), step):
            block = spooled.read(slice(start, min(start + step, count)), slice(0, width), workspace)
            yield block.astype(dtype).reshape(len(block), *spooled.axes.feature_shape)


def _new_scratch(name: str) -> _Scratch:
    try:
        return _Scratch()
    except OSError as error:
        raise _no_space(name, error, 0) from error


def _no_space(name: str, error: OSError, written: int) -> StreamPCAError:
    return StreamPCAError(
        f"Could not copy {name} to scratch space in {tempfile.tempdir or 'any folder'}: "
        f"{error.strerror} after {size_text(written)}. "
        "Set the environment variable TMPDIR to a folder with more room."
    )
