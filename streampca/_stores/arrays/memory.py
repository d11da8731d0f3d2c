"""Values that are in memory, or behind an object that slices like an array."""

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
from ..._workspace import Workspace
from ..checksums import crc32
from ..read_errors import changed, faults
from .array import Array, convert

T = TypeVar("T")

_FOREIGN = threading.Lock()  # netCDF4 and PyTables crash when two threads enter them


class InMemory(Matrix):
    """Its blocks are views of the caller's array."""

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
    """A NumPy array that cannot be used in place: masked, byte-swapped, or folded across gaps."""

    values: np.ndarray

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        assign(out, self.values[region])
        if mapped := shared_map(self.values):
            mapped[1].madvise(mmap.MADV_DONTNEED)  # or its pages would stay resident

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
    """Another library's lazy array."""

    values: Any

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        with _FOREIGN:
            assign(out, realised(self.values[region]))

    def scratch(self, size: int) -> int:
        return 3 * size  # its result, and a guess at what decoding that takes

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
    """From a file that cannot stream: loaded at the first read, and counted as `resident`."""

    load: Once[Any]
    part: str | None = None  # the attribute of what is loaded that holds the values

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
    if hasattr(values, "detach"):  # a tensor of PyTorch, whose smaller floats NumPy does not have
        values = values.detach().cpu()
        small = values.is_floating_point() and values.element_size() < 4
        return (values.float() if small else values).numpy()
    return values.toarray() if hasattr(values, "toarray") else np.asanyarray(values)


def shared_map(values: np.ndarray) -> tuple[np.memmap, mmap.mmap] | None:
    """The memmap that an array is a view of, unless its changes are private to this process."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    if isinstance(values, np.memmap) and isinstance(values.base, mmap.mmap) and values.mode != "c":
        return values, values.base
    return None


def checksum(values: Any) -> str:
    """The stamp of values in memory, which have no modification time. It is as fast as a copy."""
    values = np.asarray(values)
    return f"{values.shape}{crc32(values.T if values.flags.fnc else values):08x}"


def sampled_stamp(array: Array) -> str:
    """A stamp where nothing is known of the storage: the checksum of five small boxes."""
    sides = tuple(min(length, 8) for length in array.shape)
    boxes = np.zeros((5, *sides), array.dtype)
    with Workspace() as workspace, faults(array.name):
        for at, box in enumerate(boxes if boxes.size else ()):
            starts = ((n - side) * at // 4 for n, side in zip(array.shape, sides, strict=True))
            region = (slice(start, start + side) for start, side in zip(starts, sides, strict=True))
            array.fill(tuple(region), box, workspace)
    return f"{array.shape}{checksum(boxes)}"
