"""The indexes that number the chunks, which `libver="latest"` writes for most datasets.

The record of a chunk is found from its number by arithmetic. Long arrays of records are cut into
pages, and a bitmap says which pages were ever written.
"""

from abc import ABC, abstractmethod
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from functools import cached_property

import h5py
import numpy as np

from .metadata import ABSENT, Fields, Metadata, no_places

_FRAME = 10  # the bytes of a block's signature, version, type and checksum


@dataclass(frozen=True)
class Grid:
    """Numbers the chunks of a dataset's largest shape in C order, with an unlimited axis first."""

    steps: np.ndarray

    @staticmethod
    def of(dataset: h5py.Dataset) -> "Grid":
        lengths, sides = dataset.maxshape, dataset.chunks
        steps, step = np.zeros(len(sides), np.int64), 1
        for axis in sorted(range(len(sides)), key=lambda it: (lengths[it] is None, -it)):
            steps[axis] = step
            step *= -(-(lengths[axis] or 1) // sides[axis])
        return Grid(steps)

    def numbers(self, indices: np.ndarray) -> np.ndarray:
        return indices @ self.steps


@dataclass(frozen=True)
class Unindexed:
    """Chunks of one size that follow each other in the file. There may be only one."""

    grid: Grid
    address: int
    size: int
    mask: int

    def find(self, indices: np.ndarray) -> np.ndarray:
        places = no_places(len(indices))
        places[0] = self.address + self.size * self.grid.numbers(indices)
        places[1], places[2] = self.size, self.mask
        return places


@dataclass(frozen=True)
class _Page:
    """The records of the chunks with some consecutive numbers."""

    first: int
    count: int
    records: bytes = b""  # empty if none of the chunks was written


@dataclass(frozen=True)
class _PagedArray(ABC):
    metadata: Metadata
    grid: Grid
    address: int
    chunk_size: int
    _latest: dict[bytes, tuple[int, bytes]] = field(default_factory=dict, init=False)

    @abstractmethod
    def _page(self, number: int) -> _Page:
        """Return the page that has the record of this number."""

    def find(self, indices: np.ndarray) -> np.ndarray:
        numbers, places, start = self.grid.numbers(indices), no_places(len(indices)), 0
        order = numbers.argsort(kind="stable")
        numbers = numbers[order]
        # A copy keeps the blocks that lead to the pages for this lookup only, as they may change.
        lookup, listed = replace(self), numbers.tolist()
        while start < len(numbers):
            page = lookup._page(listed[start])  # noqa: SLF001
            stop = bisect_left(listed, page.first + page.count, start + 1)
            if page.records:
                records = np.frombuffer(page.records, np.uint8).reshape(page.count, -1)
                records = records[numbers[start:stop] - page.first]
                places[:, order[start:stop]] = self.metadata.places(records, self.chunk_size)
            start = stop
        return places

    def _block(self, address: int, size: int, signature: bytes) -> Fields:
        """Return the `size` bytes of a block that follow the address of the array's header.

        The latest block of each kind is kept, since the way to the next page passes the same ones.
        """
        address_size = self.metadata.address_size
        if signature not in self._latest or self._latest[signature][0] != address:
            fields = self.metadata.block(address, address_size + size, signature)
            fields.address()
            self._latest[signature] = address, fields.take(size)
        return Fields(self._latest[signature][1], address_size)

    def _address_at(self, fields: Fields, at: int) -> int:
        """Return the address that follows `at` others."""
        fields.take(at * self.metadata.address_size)
        return fields.address()


def _is_set(bitmap: bytes, at: int) -> bool:
    return bool(bitmap[at // 8] & 128 >> at % 8)


class FixedArray(_PagedArray):
    """The index of a dataset that has no unlimited axis: one block of records, or its pages."""

    @cached_property
    def _header(self) -> tuple[int, int, int, int]:
        """The bytes of a record, the records in a page and in all, and the data block's address."""
        metadata = self.metadata
        size = 2 + metadata.length_size + metadata.address_size
        header = metadata.block(self.address, size, b"FAHD")
        width, per_page = header.number(), 1 << header.number()
        return width, per_page, header.number(metadata.length_size), header.address()

    def _page(self, number: int) -> _Page:
        metadata, (width, per_page, total, block) = self.metadata, self._header
        if block == ABSENT:
            return _Page(0, total)
        if total <= per_page:
            return _Page(0, total, self._block(block, total * width, b"FADB").take(total * width))
        page, bitmap_size = number // per_page, -(-total // (8 * per_page))
        first = page * per_page
        count = min(per_page, total - first)
        if not _is_set(self._block(block, bitmap_size, b"FADB").take(bitmap_size), page):
            return _Page(first, count)
        pages = block + _FRAME + metadata.address_size + bitmap_size
        records = metadata.block(pages + page * (per_page * width + 4), count * width)
        return _Page(first, count, records.take(count * width))


@dataclass(frozen=True)
class _Growth:
    """The header of an extensible array, which says how the array grows."""

    width: int  # the bytes of a record
    bits: int  # the bits of the largest number of a record
    direct: int  # the records that the index block holds itself
    shortest: int  # the records of the first data block
    fewest: int  # the data blocks of the first super block that is stored
    per_page: int
    index_block: int

    @property
    def offset_size(self) -> int:
        """The bytes in which a super block or a data block gives the number of its first record."""
        return (self.bits + 7) // 8

    @property
    def unstored(self) -> int:
        """How many of the first super blocks are not stored in the file.

        The index block holds the addresses of their data blocks instead.
        """
        return 2 * (self.fewest.bit_length() - 1)

    @property
    def levels(self) -> int:
        return self.bits - self.shortest.bit_length() + 2


class ExtensibleArray(_PagedArray):
    """The index of a dataset that has one unlimited axis.

    An index block holds the first few records. The others are in data blocks, which are grouped in
    super blocks. Each super block has twice the records of the one before: by turns, its data
    blocks are twice as long or twice as many.
    """

    def _page(self, number: int) -> _Page:
        it, address_size = self._growth, self.metadata.address_size
        if it.index_block == ABSENT:
            return _Page(0, 2**it.bits)
        listed = 2 * (it.fewest - 1)
        size = it.direct * it.width + (listed + it.levels - it.unstored) * address_size
        index = self._block(it.index_block, size, b"EAIB")
        records = index.take(it.direct * it.width)
        if number < it.direct:
            return _Page(0, it.direct, records)
        level = ((number - it.direct) // it.shortest + 1).bit_length() - 1
        blocks, length = 1 << level // 2, it.shortest << (level + 1) // 2
        block, within = divmod(number - it.direct - it.shortest * (2**level - 1), length)
        pages = length // it.per_page if length > it.per_page else 0
        bitmap = b""
        if level < it.unstored:
            address = self._address_at(index, sum(1 << each // 2 for each in range(level)) + block)
        elif (address := self._address_at(index, listed + level - it.unstored)) != ABSENT:
            bitmap_size = blocks * -(-pages // 8)
            size = it.offset_size + bitmap_size + blocks * address_size
            fields = self._block(address, size, b"EASB")
            fields.take(it.offset_size)
            bitmap, address = fields.take(bitmap_size), self._address_at(fields, block)
        if address == ABSENT:
            return _Page(number - within, length)
        if not pages:
            fields = self._block(address, it.offset_size + length * it.width, b"EADB")
            fields.take(it.offset_size)
            return _Page(number - within, length, fields.take(fields.left))
        page, within = divmod(within, it.per_page)
        if not _is_set(bitmap, block * pages + page):
            return _Page(number - within, it.per_page)
        size = it.per_page * it.width
        address += _FRAME + address_size + it.offset_size + page * (size + 4)
        return _Page(number - within, it.per_page, self.metadata.block(address, size).take(size))

    @cached_property
    def _growth(self) -> _Growth:
        statistics = 6 * self.metadata.length_size
        size = 6 + statistics + self.metadata.address_size
        header = self.metadata.block(self.address, size, b"EAHD")
        width, bits, direct, shortest, fewest, page_bits = header.take(6)
        header.take(statistics)
        return _Growth(width, bits, direct, shortest, fewest, 1 << page_bits, header.address())
