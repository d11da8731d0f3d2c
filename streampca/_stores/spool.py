"""Copying data that can be read only once, or only slowly, to scratch space as plain rows.

Such a copy is called a spool.
"""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from math import prod

import numpy as np

from .._errors import InputError, StreamPCAError
from .._protocols import FEATURES, Matrix
from .._system import after_fork
from .._text import size_text
from .._workspace import Workspace
from .arrays.strided import STAGE, Bytes, dense_strides
from .checksums import crc32

_SLAB = 1 << 20  # bytes handled at a time where a copy is needed
_SHARED_UP_TO = 1 << 28  # bytes; a larger scratch file is not shared with further spools

# Small spools follow one another in one file, so thousands of them take one descriptor.
_with_room: weakref.WeakSet[Bytes] = weakref.WeakSet()
_lock = threading.Lock()
after_fork(_with_room.clear)


@dataclass(frozen=True, eq=False)
class Spooled(Matrix):
    """A matrix whose rows lie in C order at an offset in a scratch file."""

    name: str
    shape: tuple[int, int]
    feature_shape: tuple[int, ...]
    dtype: np.dtype
    scratch: Bytes
    offset: int
    checksum: int
    places: tuple[tuple[str, str], ...] = ()
    portable: bool = False

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        shape = samples.stop - samples.start, features.stop - features.start
        block = workspace.buffer("stored block", shape, self.dtype)
        strides = dense_strides(self.shape, self.dtype.itemsize)
        self.scratch.gather(self.offset, strides, (samples, features), block, workspace)
        return block

    def footprint(self, axis: int, length: int) -> int:
        # A range of features is scattered in the file, and is gathered through a buffer.
        return super().footprint(axis, length) + (STAGE if axis == FEATURES else 0)

    def stamp(self) -> str:
        return f"{(self.shape[0], *self.feature_shape)} {self.dtype} {self.checksum:08x}"


def spool(blocks: Iterable[np.ndarray], name: str) -> Spooled:
    """Write dense row blocks once to scratch space, in a type that holds them all."""
    rest = _checked(blocks, name)
    block = next(rest, None)
    if block is None:
        raise InputError(f"{name} gave no blocks of samples. Was it already used up?")
    dtype, feature_shape = block.dtype.newbyteorder("="), block.shape[1:]
    with _lock, needing_room(name, 0):
        scratch = next(iter(_with_room), None) or Bytes.temporary()
        _with_room.discard(scratch)
    offset, size, count, checksum = scratch.size(), 0, 0, 0
    while block is not None and np.can_cast(block.dtype, dtype):
        step = max(1, _SLAB * len(block) // max(block.nbytes, 1))
        for row in range(0, len(block), step):
            slab = np.ascontiguousarray(block[row : row + step], dtype)
            try:
                with needing_room(name, size):
                    scratch.write(offset + size, slab)
            except StreamPCAError:
                # Free the space, since earlier spools may keep the file open.
                scratch.stream.truncate(offset)
                raise
            size, checksum = size + slab.nbytes, crc32(slab, checksum)
        count += len(block)
        block = next(rest, None)
    spooled = Spooled(
        name, (count, prod(feature_shape)), feature_shape, dtype, scratch, offset, checksum
    )
    if block is not None:
        earlier = _reread(spooled, np.result_type(dtype, block.dtype))
        return spool(chain(earlier, [block], rest), name)
    if offset + size < _SHARED_UP_TO:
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
            yield block.astype(dtype).reshape(len(block), *spooled.feature_shape)


@contextmanager
def needing_room(name: str, written: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StreamPCAError(
            f"Could not copy {name} to scratch space in {tempfile.tempdir or 'any folder'}: "
            f"{error.strerror} after {size_text(written)}. "
            "Set the environment variable TMPDIR to a folder with more room."
        ) from error
