"""Reading the fields, records and checksummed blocks of which an HDF5 file's indexes are made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from ...arrays.strided import Bytes
from ...read_errors import truncated

ABSENT = -1
"""The address of what is not stored. In a file it has all its bits set."""


class ChunkIndex(Protocol):
    def find(self, indices: np.ndarray) -> np.ndarray:
        """Return the places of chunks, given their indices as (chunks, axes) in ascending order.

        The result is (3, chunks), and holds each chunk's address, its stored size, and the mask of
        the filters that it skips. The address is `ABSENT` if the chunk was never written.
        """


def no_places(count: int) -> np.ndarray:
    return np.full((3, count), ABSENT, np.int64)


def damaged(symptom: str) -> ValueError:
    return ValueError(f"the index of its chunks {symptom}")


class Fields:
    """Reads little-endian numbers from bytes, one after another."""

    def __init__(self, raw: bytes, address_size: int) -> None:
        self._raw, self._at, self._address_size = raw, 0, address_size

    @property
    def left(self) -> int:
        return len(self._raw) - self._at

    def take(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise damaged("has a part that is too short")
        self._at += size
        return self._raw[self._at - size : self._at]

    def number(self, size: int = 1) -> int:
        return int.from_bytes(self.take(size), "little")

    def address(self) -> int:
        address = self.number(self._address_size)
        return ABSENT if address == 256**self._address_size - 1 else address


@dataclass(frozen=True)
class Metadata:
    """An HDF5 file as bytes, with the sizes that its numbers have."""

    file: Bytes
    base: int  # the offset from which addresses count, which is the size of the user block
    address_size: int
    length_size: int

    @cached_property
    def _first_length(self) -> int:
        """The file's length at the first read. A file that is open for writing may grow later."""
        return self.file.size()

    def read(self, address: int, size: int) -> bytes:
        if address < 0:
            raise damaged("points outside the file")
        end = self.base + address + size
        # Threads compete for the GIL after each system call, so the length is seldom asked again.
        if end > self._first_length and end > (length := self.file.size()):
            raise truncated(self.file.name, length, end)
        self.file.read_into(self.base + address, memoryview(raw := bytearray(size)))
        return bytes(raw)

    def fields(self, address: int, size: int) -> Fields:
        return Fields(self.read(address, size), self.address_size)

    def block(self, address: int, size: int, signature: bytes = b"") -> Fields:
        """Return the `size` bytes of a block's contents, after checking the checksum that follows.

        A block with a signature starts with that, a version and a type, which are not returned.
        """
        from numcodecs.jenkins import jenkins_lookup3  # numcodecs is slow to import

        head = 6 if signature else 0
        raw = self.read(address, head + size + 4)
        if jenkins_lookup3(raw[:-4]) != int.from_bytes(raw[-4:], "little"):
            raise damaged("fails its checksum")
        if signature and not raw.startswith(signature + b"\0"):
            raise damaged("has a part of an unknown kind")
        return Fields(raw[head:-4], self.address_size)

    def places(self, records: np.ndarray, chunk_size: int) -> np.ndarray:
        """Return the places that the records of a newer index give. `records` is (chunks, bytes).

        A record is an address. If the dataset has filters, a size and a filter mask follow.
        """
        places, width = np.zeros((3, len(records)), np.int64), self.address_size
        places[0], places[1] = _numbers(records[:, :width]), chunk_size
        if width < 8:
            places[0, places[0] == 256**width - 1] = ABSENT
        if records.shape[1] > width:
            places[1], places[2] = _numbers(records[:, width:-4]), _numbers(records[:, -4:])
        return places


def _numbers(rows: np.ndarray) -> np.ndarray:
    """Return the little-endian number in each row of at most eight bytes."""
    padded = np.zeros((len(rows), 8), np.uint8)
    padded[:, : rows.shape[1]] = rows
    return padded.view("<i8")[:, 0]
