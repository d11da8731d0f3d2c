"""Reading NumPy's .npy files and .npz archives."""

import io
import json
import os
import struct
import zipfile
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from .._axes import Region
from .._errors import InputError
from .._workspace import Workspace
from .arrays.array import Array
from .arrays.memory import Once, Whole
from .arrays.strided import Strided, dense_strides
from .checksums import PIECE, crc32
from .detect import Probe
from .files import File
from .read_errors import faults, truncated
from .tree import Node, Tree, decoded

NPY_ATTRS = b"streampca attributes "
"""Shards and recovered samples in .npy end with this marker and their attributes in JSON."""

# Bytes. NumPy refuses a header of over 10,000 bytes, but only after reading all of it.
_LONGEST_HEADER = 2**14
# The bytes that decompressing takes. NumPy reads 256 kB at a time, which zipfile and zlib each copy
# and join.
_INFLATING = 2**21


class NpyTree(Tree):
    format = "NumPy .npy"

    def __init__(self, probe: Probe) -> None:
        self.file, self._stream = probe.file, probe.stream

    def node(self, name: str) -> Node | None:
        if name:
            return None
        self._stream.seek(0)
        header, shape, _, dtype = _header(self._stream)
        end = len(header) + prod(shape) * dtype.itemsize
        self._stream.seek(min(end, self._stream.seek(0, os.SEEK_END)))
        before, _, attrs = self._stream.read(_LONGEST_HEADER).partition(NPY_ATTRS)
        return Node("", json.loads(attrs) if attrs and not before else {}, shape, dtype)

    def children(self, name: str) -> list[str]:
        return []

    def values(self, node: Node) -> np.ndarray:
        self._stream.seek(0)
        return self.read_whole(node, lambda: npy.read_array(self._stream, allow_pickle=False))

    def array(self, node: Node) -> Array:
        return Strided(**_in_place(self.file, "", self._stream, 0))


class NpzTree(Tree):
    format = "NumPy .npz"

    def __init__(self, probe: Probe) -> None:
        self.file, self._stream = probe.file, probe.stream
        self._archive = zipfile.ZipFile(probe.stream)
        self._members = {
            member.filename.removesuffix(".npy"): member
            for member in self._archive.infolist()
            if member.filename.endswith(".npy")
        }
        if (node := self.node("format")) and not node.shape and self.node("data"):
            layout = str(decoded(self.values(node)))
            if layout in ("coo", "bsr", "dia"):  # in these layouts `data` is not the matrix
                raise InputError(
                    f"{self.file.name} is a sparse matrix in SciPy's {layout.upper()} format, "
                    "which cannot be read by rows. Load it with scipy.sparse.load_npz, and give "
                    "that or save its tocsr()."
                )

    def node(self, name: str) -> Node | None:
        if name not in self._members:
            return None
        with self._archive.open(member := self._members[name]) as stream:
            header, shape, _, dtype = _header(stream)
        # The checksum covers the whole member, so the array must end where the member does.
        size = len(header) + prod(shape) * dtype.itemsize
        fault = (
            f"it has {member.file_size:,} bytes, but its header describes {size:,}. Copy or make "
            "the file again"
        )
        if size == member.file_size or dtype.hasobject:  # objects are pickled, and never loaded
            fault = ""
        compression = "zip" if member.compress_type else None
        return Node(name, {}, shape, dtype, compression=compression, fault=fault)

    def children(self, name: str) -> list[str]:
        return [] if name else list(self._members)

    def values(self, node: Node) -> np.ndarray:
        self._member(node)
        return self.read_whole(node, lambda: _load(self.file, node.name))

    def array(self, node: Node) -> Array:
        member, name = self._member(node), self.file.label(node.name)
        if not member.compress_type:
            # A zip's local header ends with the lengths of the name and of the extra field.
            self._stream.seek(member.header_offset + 26)
            start = sum(struct.unpack("<HH", self._stream.read(4)), self._stream.tell())
            check = Once(partial(_check_crc, self.file, name, start, member.file_size, member.CRC))
            return _StoredMember(
                **_in_place(self.file, node.name, self._stream, start), check=check
            )
        assert node.dtype
        return Whole(
            name=name,
            shape=node.shape,
            dtype=node.dtype,
            file=self.file,
            dataset=node.name,
            resident=member.file_size + _INFLATING,
            load=Once(partial(_load, self.file, node.name)),
        )

    def _member(self, node: Node) -> zipfile.ZipInfo:
        if node.fault:
            raise InputError(f"{self.file.label(node.name)} cannot be read: {node.fault}.")
        return self._members[node.name]


@dataclass(frozen=True, kw_only=True, eq=False)
class _StoredMember(Strided):
    """An uncompressed member of an archive. Its checksum is checked once, before the first read.

    The check is a read of its own, since a job may read only some rows, and in any order.
    """

    check: Once[bool] | None

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        if self.check:
            self.check()
        super().fill(region, out, workspace)

    def __getstate__(self) -> dict[str, Any]:
        """Check the member before pickling it, or every Dask worker would read all of it."""
        if self.check:
            self.check()
        return {**vars(self), "check": None}


def _check_crc(file: File, name: str, start: int, size: int, expected: int) -> bool:
    found = 0
    with faults(name), file.open() as stream:
        stream.seek(start)
        for done in range(0, size, PIECE):
            found = crc32(np.frombuffer(stream.read(min(PIECE, size - done)), np.uint8), found)
    if found != expected:
        raise InputError(
            f"{name} is damaged: it fails its checksum (CRC-32). Copy or make it again."
        )
    return True


def _header(stream: IO[bytes]) -> tuple[bytes, tuple[int, ...], bool, np.dtype]:
    """Return the header's own bytes, the shape, whether the order is Fortran's, and the type."""
    head = io.BytesIO(stream.read(_LONGEST_HEADER))
    major, _ = npy.read_magic(head)
    read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, fortran, dtype = read(head)
    if min(shape, default=0) < 0:
        raise ValueError(f"its header gives the shape {shape}")
    return head.getvalue()[: head.tell()], shape, fortran, dtype


def _in_place(file: File, dataset: str, stream: IO[bytes], start: int) -> dict[str, Any]:
    """Return the fields of the `Strided` for the array whose header lies at `start`."""
    stream.seek(start)
    header, shape, fortran, dtype = _header(stream)
    offset = start + len(header)
    if (size := stream.seek(0, os.SEEK_END)) < (needed := offset + prod(shape) * dtype.itemsize):
        raise truncated(file.name, size, needed)
    return {
        "header": (start, header),
        "name": file.label(dataset),
        "shape": shape,
        "dtype": dtype,
        "file": file,
        "dataset": dataset,
        "fortran": fortran,
        "offset": offset,
        "strides": dense_strides(shape, dtype.itemsize, fortran),
    }


def _load(file: File, name: str) -> np.ndarray:
    with file.open() as stream, np.load(stream, allow_pickle=False) as archive:
        return archive[name]
