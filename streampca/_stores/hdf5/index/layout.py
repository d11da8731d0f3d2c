"""Finding a dataset's index of chunks, which the layout message in its object header names."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import h5py

from ...arrays.strided import Bytes
from .arrays import ExtensibleArray, FixedArray, Grid, Unindexed
from .btrees import BTree1, BTree2
from .metadata import ABSENT, ChunkIndex, Fields, Metadata

_LAYOUT, _CONTINUATION, _CACHE_IMAGE = 8, 16, 24  # types of message
_MOST_BLOCKS = 1000  # the blocks of one header that are searched
_CHUNKED = 2
_SINGLE, _IMPLICIT, _FIXED, _EXTENSIBLE, _BTREE_2 = range(1, 6)  # kinds of index
_RAW_EDGES, _FILTERED_SINGLE = 1, 2  # flags of the layout


@dataclass(frozen=True)
class Layout:
    index: ChunkIndex
    base: int  # the offset in the file from which the index's addresses count
    raw_edges: bool = False  # whether chunks that cross the dataset's edge skip every filter


def layout_of(dataset: h5py.Dataset, file: Bytes) -> Layout | None:
    """Return a chunked dataset's layout, or None if it has no chunks yet or is of an unknown kind.

    `file` is the file that holds the dataset.
    """
    properties = h5py.h5i.get_file_id(dataset.id).get_create_plist()
    metadata = Metadata(file, properties.get_userblock(), *properties.get_sizes())
    if metadata.address_size > 8 or _has_cache_image(metadata):
        return None
    # `h5o.get_info` gives the address too, but walks the whole index to add up its size.
    low, high = h5py.h5g.get_objinfo(dataset.id).objno
    messages = _messages(metadata, low + (high << 32))
    message = next((fields for kind, fields in messages if kind == _LAYOUT), None)
    if message is None:
        return None
    version, kind = message.number(), message.number()
    if kind != _CHUNKED or version not in (3, 4, 5):
        return None
    return (_old_layout if version == 3 else _new_layout)(message, metadata, dataset)


def _has_cache_image(metadata: Metadata) -> bool:
    """Return whether the file keeps some of its metadata in a saved cache, and not in place."""
    superblock = metadata.fields(8, 4 + 2 * metadata.address_size)
    version, *_ = superblock.take(4)
    _, extension = superblock.address(), superblock.address()
    if version < 2 or extension == ABSENT:
        return False
    return any(kind == _CACHE_IMAGE for kind, _ in _messages(metadata, extension))


def _old_layout(message: Fields, metadata: Metadata, dataset: h5py.Dataset) -> Layout | None:
    count, root = message.number(), message.address()
    *sides, _ = (message.number(4) for _ in range(count))
    if root == ABSENT or tuple(sides) != dataset.chunks:
        return None
    return Layout(BTree1(metadata, root, dataset.chunks), metadata.base)


def _new_layout(message: Fields, metadata: Metadata, dataset: h5py.Dataset) -> Layout | None:
    """Read the layout that `libver="latest"` writes, whose index depends on the unlimited axes."""
    flags, count, width = message.number(), message.number(), message.number()
    *sides, itemsize = (message.number(width) for _ in range(count))
    kind, size, mask = message.number(), prod(sides) * itemsize, 0
    if kind == _SINGLE and flags & _FILTERED_SINGLE:
        size, mask = message.number(metadata.length_size), message.number(4)
    message.take({_FIXED: 1, _EXTENSIBLE: 5, _BTREE_2: 6}.get(kind, 0))  # the index repeats these
    address = message.address()
    if address == ABSENT or tuple(sides) != dataset.chunks:
        return None
    index: ChunkIndex
    if kind in (_SINGLE, _IMPLICIT):
        index = Unindexed(Grid.of(dataset), address, size, mask)
    elif kind == _FIXED:
        index = FixedArray(metadata, Grid.of(dataset), address, size)
    elif kind == _EXTENSIBLE:
        index = ExtensibleArray(metadata, Grid.of(dataset), address, size)
    elif kind == _BTREE_2:
        index = BTree2(metadata, address, size)
    else:
        return None
    return Layout(index, metadata.base, bool(flags & _RAW_EDGES))


def _messages(metadata: Metadata, address: int) -> Iterator[tuple[int, Fields]]:
    """Yield the type and the contents of each message of an object header.

    The library has opened the object, and so has checked the header.
    """
    start = metadata.fields(address, 16)
    if is_new := start.take(4) == b"OHDR":
        _, flags = start.take(2)
        # Four times and two limits for attributes may come before the size of the first block.
        at, width = address + 6 + 16 * bool(flags & 32) + 4 * bool(flags & 16), 1 << (flags & 3)
        blocks = [(at + width, metadata.fields(at, width).number(width))]
        type_size, rest = 1, 3 if flags & 4 else 1  # a message's flags, and maybe its order
    else:
        start.take(4)
        blocks = [(address + 16, start.number(4))]
        type_size, rest = 2, 4
    for _ in range(_MOST_BLOCKS):
        if not blocks:
            return
        block = metadata.fields(*blocks.pop(0))
        while block.left >= type_size + 2 + rest:
            kind, size = block.number(type_size), block.number(2)
            block.take(rest)
            message = Fields(block.take(size), metadata.address_size)
            if kind != _CONTINUATION:
                yield kind, message
                continue
            at, size = message.address(), message.number(metadata.length_size)
            # A block of the new kind lies between a signature and a checksum.
            blocks.append((at + 4, size - 8) if is_new else (at, size))
