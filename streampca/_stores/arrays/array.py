"""The interface of a stored N-d array, and `Folded`, which reads one as samples × features."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..._axes import Axes, Region
from ..._errors import InputError
from ..._protocols import Matrix
from ..._workspace import Workspace
from ..files import File
from ..read_errors import faults
from .written import Written

PAGE = 4096
BFLOAT16 = np.dtype("V2")
"""Stands for bfloat16, which NumPy lacks. Any value of two raw bytes is taken to be one."""
_ADDED = 2  # `isbuiltin` of a type that a library adds to NumPy, like ml_dtypes' bfloat16


@dataclass(frozen=True, kw_only=True, eq=False)
class Array(ABC):
    """An N-d array in storage, which is read one box at a time.

    A box, or `Region`, is a range along each axis. An array holds no file open, and many threads
    may read it at once.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype  # as stored, in either byte order
    file: File | None = None  # None if only this process can reach the values
    dataset: str = ""
    chunks: tuple[int, ...] | None = None
    compressed: bool = False
    # True if one request fetches a box, however scattered its values are.
    gathers: bool = False
    decoding: float = 0.0  # core-seconds to decode one value, besides copying and decompressing
    fortran: bool = False  # whether the first axis varies fastest
    resident: int = 0
    warnings: tuple[str, ...] = ()
    written: Written | None = None  # given if some of the values may never have been written
    # The role keeps buffers apart, since a sparse matrix reads three arrays at once.
    role: str = "values"

    @abstractmethod
    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        """Copy a box into `out`, which has the box's shape, the stored type and any strides."""

    @abstractmethod
    def scratch(self, size: int) -> int:
        """Return the most bytes of extra memory that `fill` needs for a box of `size` bytes."""

    def fits(self, shape: tuple[int, ...], dtype: np.dtype) -> bool:
        """Return whether a dataset of this shape and type can still be read as this array.

        The dataset may have more rows than the array, since rows may have been appended.
        """
        return dtype == self.dtype and shape[1:] == self.shape[1:] and shape[:1] >= self.shape[:1]

    def stamp(self) -> str:
        assert self.file
        return self.file.stamp(self.dataset)

    @property
    def uncorrected(self) -> "Array":
        """The array whose values are as they are stored, if this one corrects those values."""
        return self

    @property
    def guessed(self) -> bool:
        """Whether `stamp` may miss a change of the data, as it may if the file is unknown."""
        return self.file is None or self.file.guessed

    @property
    def places(self) -> tuple[tuple[str, str], ...]:
        return ((self.file.place, self.dataset),) if self.file else ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Reversed(Array):
    """A view of an array with its axes in the opposite order."""

    stored: Array

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        self.stored.fill(region[::-1], out.T, workspace)

    def scratch(self, size: int) -> int:
        return self.stored.scratch(size)


def reverse(array: Array) -> Array:
    fields = fields_of(array)
    fields.update(shape=array.shape[::-1], chunks=array.chunks and array.chunks[::-1])
    fields.update(fortran=not array.fortran, written=array.written and array.written.reversed())
    return Reversed(**fields, stored=array)


def fields_of(array: Array) -> dict[str, Any]:
    """Return the fields that every array has, from which a view of this array can be made."""
    return {name: getattr(array, name) for name in Array.__dataclass_fields__}


class Folded(Matrix):
    """A matrix that reads an N-d array, by flattening its sample axes and its feature axes."""

    def __init__(self, array: Array, axes: Axes) -> None:
        self.array, self.axes = array, axes.unlabelled
        self.shape, self.flattened = axes.flat_shape, axes.flattened
        self.name, self.places = array.name, array.places
        self.compressed, self.resident = array.compressed, array.resident
        self.portable, self.guessed = array.file is not None, array.guessed
        self.dtype = block_dtype(array.dtype, array.name)
        self.decoding, self.gathers = array.decoding * self.shape[1], array.gathers
        # A block has the same memory order as the storage, so that reading needs no transpose.
        fastest = 0 if array.fortran else len(axes.shape) - 1
        self._by_column = fastest in axes.sample_axes and self.shape[1] > 1
        if array.chunks:
            self.chunks = flat_chunks(axes, array.chunks)
        elif array.file and not array.resident:
            n, d = (max(1, min(length, PAGE // array.dtype.itemsize)) for length in self.shape)
            self.chunks = (n, 1) if self._by_column else (1, d)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        shape = samples.stop - samples.start, features.stop - features.start

        def buffer(key: str, dtype: np.dtype) -> np.ndarray:
            if self._by_column:
                return workspace.buffer(key, shape[::-1], dtype).T
            return workspace.buffer(key, shape, dtype)

        stored = buffer("stored block", self.array.dtype)
        with faults(self.name):
            for region, view in self.axes.regions(samples, stored, features):
                self.array.fill(region, view, workspace)
        if stored.dtype == self.dtype:
            return stored
        block = buffer("native block", self.dtype)
        convert(block, stored)
        return block

    def footprint(self, axis: int, length: int) -> int:
        """Count the block as stored, a copy if its type must change, and the array's scratch."""
        count = min(length, self.shape[axis]) * self.shape[1 - axis]
        size = count * self.array.dtype.itemsize
        native = 0 if self.array.dtype == self.dtype else count * self.dtype.itemsize
        return size + native + self.array.scratch(size)

    def stamp(self) -> str:
        return self.array.stamp() + self.axes.stamp


def block_dtype(stored: np.dtype, name: str) -> np.dtype:
    """Return the type in which stored values are read, or raise if they are not real numbers."""
    if _is_small_float(stored):
        return np.dtype(np.float32)
    if stored.kind in "biuf":
        return np.dtype(np.float64) if stored.itemsize > 8 else stored.newbyteorder("=")
    if is_complex(stored):
        holds = "complex numbers. Give their magnitude, or both parts as separate features"
    elif stored.names:
        holds = f"records with the fields {', '.join(stored.names)}. Give a plain array"
    elif stored.kind == "V":
        holds = f"raw bytes, {stored.itemsize} for each value. Save it as float32"
    elif stored.kind in "mM":
        holds = "dates or durations. Convert them to numbers"
    else:
        holds = "text (strings) or other objects. Give an array of numbers"
    raise InputError(f"PCA needs real numbers, but {name} holds {holds}.")


def convert(out: np.ndarray, values: np.ndarray) -> None:
    """Copy stored values into a block, and convert them to the block's type.

    bfloat16 is converted by a shift, since its bits are the upper half of a float32.
    """
    if values.dtype == BFLOAT16 != out.dtype:
        np.left_shift(values.view("<u2"), 16, out=out.view(np.uint32), dtype=np.uint32)
    else:
        out[...] = values


def is_real(stored: np.dtype) -> bool:
    return stored.kind in "biuf" or _is_small_float(stored)


def _is_small_float(stored: np.dtype) -> bool:
    return stored == BFLOAT16 or (stored.isbuiltin == _ADDED and np.can_cast(stored, np.float32))


def is_complex(stored: np.dtype) -> bool:
    """Return whether a type is complex, or a record in which HDF5 files keep complex numbers."""
    fields = tuple(name.lower() for name in stored.names or ())
    return stored.kind == "c" or fields in (("real", "imag"), ("re", "im"), ("r", "i"))


def flat_chunks(axes: Axes, chunks: tuple[int, ...]) -> tuple[int, int]:
    """Return the shortest runs of samples and of features that never split an N-d chunk."""

    def run(group: tuple[int, ...]) -> int:
        lengths = [axes.shape[axis] for axis in group]
        for at, axis in enumerate(group):
            side = min(chunks[axis], lengths[at])
            if side > 1:
                # If the last chunk is short, runs of one chunk would split chunks at the next index
                # of an outer axis. The run is then the whole axis.
                in_step = lengths[at] % side == 0 or prod(lengths[:at]) == 1
                return max(1, (side if in_step else lengths[at]) * prod(lengths[at + 1 :]))
        return 1

    return run(axes.sample_axes), run(axes.feature_axes)
