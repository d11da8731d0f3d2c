"""The two kinds of B-tree that index chunks, whose keys are the chunks' positions.

A search hands each child only the wanted keys that lie in its range, and goes down one level at
each step. So it ends soon even if the tree is damaged.
"""

import struct
from itertools import pairwise

import numpy as np

from .metadata import ABSENT, Fields, Metadata, damaged, no_places

_USUAL_CHILDREN = 64  # the most children of a node, unless the file's writer chose otherwise
_NODES_AT_ONCE = 128
_NODE_START = struct.Struct("<5sBH")  # the signature with the type, the level, and the children
_OVERHEAD = 10  # the bytes of a version 2 node's signature, version, type and checksum


def _sortable(positions: np.ndarray) -> np.ndarray:
    """Return (chunks, axes) positions as strings of bytes, which sort in the trees' order."""
    return np.ascontiguousarray(positions, ">u8").view(f"S{8 * positions.shape[1]}")[:, 0]


def _matches(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray | slice, np.ndarray | slice]:
    """Return where the keys that both sorted arrays have are, in `keys` and in `wanted`."""
    first = int(keys.searchsorted(wanted[0]))
    run = slice(first, first + len(wanted))
    if keys[run].tobytes() == wanted.tobytes():  # as for a block of whole samples
        return run, slice(None)
    at = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    found = keys[at] == wanted
    return at[found], found


class BTree1:
    """A version 1 B-tree, which h5py, NetCDF-4 and MATLAB write by default.

    A node has a key for each child: the position of the first value below that child. The children
    of a leaf are chunks. Many nodes of a level are parsed at once, as if they were one.
    """

    def __init__(self, metadata: Metadata, root: int, sides: tuple[int, ...]) -> None:
        self._metadata, self._root, self._sides = metadata, root, np.array(sides, np.int64)
        self._entry = np.dtype(
            [
                ("size", "<u4"),
                ("mask", "<u4"),
                ("position", "<i8", (len(sides),)),
                ("within value", "<i8"),
                ("child", f"<u{metadata.address_size}"),
            ]
        )

    def find(self, indices: np.ndarray) -> np.ndarray:
        places = no_places(len(indices))
        self._search([self._root], None, _sortable(indices * self._sides), places)
        return places

    def _search(
        self, nodes: list[int], level: int | None, wanted: np.ndarray, places: np.ndarray
    ) -> None:
        """Fill in the places of the wanted keys, which lie below these nodes of one level."""
        level, entries = self._entries(nodes, level)
        if not len(entries):
            return
        keys = _sortable(entries["position"])
        if (keys[1:] <= keys[:-1]).any():
            raise damaged("is out of order")
        if not level:
            in_keys, in_wanted = _matches(keys, wanted)
            for row, field in zip(places, ("child", "size", "mask"), strict=True):
                row[in_wanted] = entries[field][in_keys]
            return
        cuts = [*wanted.searchsorted(keys).tolist(), len(wanted)]
        needed = [at for at, (start, stop) in enumerate(pairwise(cuts)) if start < stop]
        for first in range(0, len(needed), _NODES_AT_ONCE):
            some = needed[first : first + _NODES_AT_ONCE]
            part = slice(cuts[some[0]], cuts[some[-1] + 1])
            self._search(entries["child"][some].tolist(), level - 1, wanted[part], places[:, part])

    def _entries(self, nodes: list[int], level: int | None) -> tuple[int, np.ndarray]:
        """Return the level of some nodes and their entries. Only the root's level is unknown."""
        metadata, width, parts = self._metadata, self._entry.itemsize, []
        head = _NODE_START.size + 2 * metadata.address_size  # the addresses of two siblings follow
        for node in nodes:
            raw = metadata.file.read_up_to(metadata.base + node, head + _USUAL_CHILDREN * width)
            if len(raw) < head:
                raw = metadata.read(node, head)
            signature, own_level, count = _NODE_START.unpack_from(raw)
            if signature != b"TREE\1" or level not in (None, own_level):
                raise damaged("has a node of the wrong kind")
            level, size = own_level, head + count * width
            parts.append((raw if size <= len(raw) else metadata.read(node, size))[head:size])
        assert level is not None
        return level, np.frombuffer(b"".join(parts), self._entry)


class BTree2:
    """A version 2 B-tree, which `libver="latest"` writes if several axes are unlimited.

    Every node holds records of chunks, and its children hold the records in between.
    """

    def __init__(self, metadata: Metadata, address: int, chunk_size: int) -> None:
        self._metadata, self._address, self._chunk_size = metadata, address, chunk_size

    def find(self, indices: np.ndarray) -> np.ndarray:
        metadata, places = self._metadata, no_places(len(indices))
        size = 12 + metadata.address_size + metadata.length_size
        header = metadata.block(self._address, size, b"BTHD")
        node_size, record_size, depth = header.number(4), header.number(2), header.number(2)
        header.take(2)
        root, count = header.address(), header.number(2)
        count_size, pointer_sizes = self._sizes(node_size, record_size, depth)

        def read(node: int, count: int, depth: int) -> Fields:
            size = count * record_size + (count + 1) * pointer_sizes[depth]
            return metadata.block(node, size, b"BTIN" if depth else b"BTLF")

        def match(raw: bytes, part: slice) -> np.ndarray:
            """Fill in the places of the wanted chunks among some records. Return all keys."""
            records = np.frombuffer(raw, np.uint8).reshape(-1, record_size)
            keys = _sortable(records[:, -wanted.itemsize :].view("<u8"))
            in_keys, in_wanted = _matches(keys, wanted[part])
            found = metadata.places(records[in_keys, : -wanted.itemsize], self._chunk_size)
            places[:, part][:, in_wanted] = found
            return keys

        def search(node: int, count: int, depth: int, part: slice) -> None:
            fields = read(node, count, depth)
            keys = match(fields.take(count * record_size), part)
            if not depth:
                return
            starts = [part.start, *(part.start + wanted[part].searchsorted(keys, "right"))]
            stops = [*(part.start + wanted[part].searchsorted(keys)), part.stop]
            leaves = []  # their records are matched together, which is quicker
            for start, stop in zip(starts, stops, strict=True):
                pointer = fields.take(pointer_sizes[depth])
                if start >= stop:
                    continue
                child = Fields(pointer, metadata.address_size)
                address, records = child.address(), child.number(count_size)
                if depth > 1:
                    search(address, records, depth - 1, slice(start, stop))
                else:
                    leaves.append(read(address, records, 0).take(records * record_size))
            if leaves:
                match(b"".join(leaves), part)

        wanted = _sortable(indices)
        if root != ABSENT and count:
            search(root, count, depth, slice(0, len(wanted)))
        return places

    def _sizes(self, node_size: int, record_size: int, depth: int) -> tuple[int, list[int]]:
        """Return the bytes of a count of a child's records, and of a pointer at each depth.

        A pointer is an address, that count, and the count of all records below unless the child is
        a leaf. Each count has as many bytes as its largest possible value needs.
        """
        below = (node_size - _OVERHEAD) // record_size
        count_size, total_size, pointer_sizes = (below.bit_length() + 7) // 8, 0, [0]
        for _ in range(depth):
            pointer_sizes.append(pointer := self._metadata.address_size + count_size + total_size)
            most = (node_size - _OVERHEAD - pointer) // (record_size + pointer)
            below = (most + 1) * below + most
            total_size = (below.bit_length() + 7) // 8
        return count_size, pointer_sizes
