"""Arrays and matrices whose values are in memory, or in an object that slices like an array."""

import mmap
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar
from uuid import UUID, uuid4

import numpy as np

from ..._axes import Region
from ..._protocols import Matrix
from ..._system import release_pages
from ..._workspace import Workspace
from ..checksums import crc32
from ..read_errors import changed, faults
from .array import Array, convert

T = TypeVar("T")

_FOREIGN = threading.Lock()  # netCDF4 and PyTables crash when two threads enter them


class InMemory(Matrix):
    """A matrix whose blocks are read-only views of a NumPy array."""

    in_memory, portable = True, False

    def __init__(self, flat: np.ndarray, name: str) -> None:
        self.flat, self.name, self.shape, self.dtype = flat, name, flat.shape, flat.dtype

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        block = self.flat[samples, features]
        block.flags.writeable = False
        return block

    def footprint(self, axis: int, length: int) -> int:
        return 0

    def stamp(self) -> str:
        return checksum(self.flat)


@dataclass(frozen=True, kw_only=True, eq=False)
class Copied(Array):
    """A NumPy array whose blocks must be copied.

    It is masked, or byte-swapped, or its strides do not allow a view as samples × features.
    """

    values: np.ndarray

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        assign(out, self.values[region])
        if mapped := shared_map(self.values):
            release_pages(mapped[1])

    def scratch(self, size: int) -> int:
        return size if shared_map(self.values) else 0  # the mapped pages that were touched

    @property
    def guessed(self) -> bool:
        return shared_map(self.values) is not None

    def stamp(self) -> str:
        if self.guessed:
            return sampled_stamp(self)
        return checksum(np.ma.getdata(self.values)) + checksum(np.ma.getmask(self.values))


@dataclass(frozen=True, kw_only=True, eq=False)
class Foreign(Array):
    """A lazy array of another library, which is read by slicing, one thread at a time."""

    values: Any

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        with _FOREIGN:
            assign(out, realised(self.values[region]))

    def scratch(self, size: int) -> int:
        return 3 * size  # the library's result, and a guess at what decoding takes

    def stamp(self) -> str:
        return sampled_stamp(self)


class Once(Generic[T]):
    """A value that is made at the first call, and then shared by all threads.

    The value is not pickled. A Dask worker unpickles a copy for each task, so the copies in one
    process share one value.
    """

    def __init__(self, make: Callable[[], T], copy_of: UUID | None = None) -> None:
        self._make, self._token = make, copy_of or uuid4()
        self._slot = None if copy_of else _Slot()

    def __call__(self) -> T:
        slot = self._slot = self._slot or _recent_slot(self._token)
        with slot.lock:
            if slot.value is None:
                slot.value = self._make()
        return slot.value

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, (self._make, self._token)


class _Slot:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.value: Any = None


@lru_cache(maxsize=4)
def _recent_slot(token: UUID) -> _Slot:
    return _Slot()


@dataclass(frozen=True, kw_only=True, eq=False)
class Whole(Array):
    """An array in a file that cannot be read in parts.

    The whole array is loaded at the first read, and its memory is counted in `resident`.
    """

    load: Once[Any]
    part: str | None = None  # the attribute of the loaded object that holds the values, if any

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        if self.part:
            out[...] = getattr(self.load(), self.part)[region]
        elif self.load().shape == self.shape:
            out[...] = self.load()[region]
        else:
            raise changed(self.name)

    def scratch(self, size: int) -> int:
        return 0


def assign(out: np.ndarray, values: np.ndarray) -> None:
    convert(out, np.ma.getdata(values))
    if np.ma.is_masked(values):
        np.copyto(out, np.nan, where=np.ma.getmask(values))


def realised(values: Any) -> np.ndarray:
    if hasattr(values, "detach"):  # a PyTorch tensor; NumPy lacks some of its small float types
        values = values.detach().cpu()
        small = values.is_floating_point() and values.element_size() < 4
        return (values.float() if small else values).numpy()
    return values.toarray() if hasattr(values, "toarray") else np.asanyarray(values)


def shared_map(values: np.ndarray) -> tuple[np.memmap, mmap.mmap] | None:
    """Return the `np.memmap` that an array is a view of, and its `mmap`.

    Return None if there is no memmap, or if it is copy-on-write and so may differ from its file.
    """
    while isinstance(values.base, np.ndarray):
        values = values.base
    if isinstance(values, np.memmap) and isinstance(values.base, mmap.mmap) and values.mode != "c":
        return values, values.base
    return None


def checksum(values: Any) -> str:
    """Return a stamp for values in memory, which have no modification time.

    Computing the checksum is about as fast as copying the values.
    """
    values = np.asarray(values)
    return f"{values.shape}{crc32(values.T if values.flags.fnc else values):08x}"


def sampled_stamp(array: Array) -> str:
    """Return a stamp for an array whose storage is unknown: the checksum of five small boxes."""
    sides = tuple(min(length, 8) for length in array.shape)
    boxes = np.zeros((5, *sides), array.dtype)
    with Workspace() as workspace, faults(array.name):
        for at, box in enumerate(boxes if boxes.size else ()):
            starts = ((n - side) * at // 4 for n, side in zip(array.shape, sides, strict=True))
            region = (slice(start, start + side) for start, side in zip(starts, sides, strict=True))
            array.fill(tuple(region), box, workspace)
    return f"{array.shape}{checksum(boxes)}"
