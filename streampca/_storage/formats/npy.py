"""NumPy's .npy, and its .npz archive of them."""

import json
import os
import struct
import zipfile
from functools import partial
from math import prod
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..._errors import InputError
from ..arrays.array import Array
from ..arrays.memory import Once, Whole
from ..arrays.strided import Strided, dense_strides
from ..files import File, truncated
from ..tree import Node, Tree, decoded
from .detect import Probe

NPY_ATTRS = b"streampca attributes "
"""In a shard that streampca wrote, this follows the values, and then its attributes as JSON."""

_MOST_ATTRS = 2**16  # bytes
_INFLATING = 2**21  # NumPy reads 256 kB at a time, which zipfile and zlib each copy and join


class NpyTree(Tree):
    format = "NumPy .npy"

    def __init__(self, probe: Probe) -> None:
        self.file, self._stream = probe.file, probe.stream

    def node(self, name: str) -> Node | None:
        if name:
            return None
        self._stream.seek(0)
        shape, _, dtype = _header(self._stream)
        self._stream.seek(prod(shape) * dtype.itemsize, os.SEEK_CUR)
        before, _, attrs = self._stream.read(_MOST_ATTRS).partition(NPY_ATTRS)
        return Node("", json.loads(attrs) if attrs and not before else {}, shape, dtype)

    def children(self, name: str) -> list[str]:
        return []

    def values(self, node: Node) -> np.ndarray:
        self._stream.seek(0)
        return npy.read_array(self._stream, allow_pickle=False)

    def array(self, node: Node) -> Array:
        return _in_place(self.file, "", self._stream, 0)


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
            if layout in ("coo", "bsr", "dia"):  # their `data` is not the matrix
                raise InputError(
                    f"{self.file.name} is a sparse matrix in SciPy's {layout.upper()} format, "
                    "which cannot be read by rows. Load it with scipy.sparse.load_npz, and give "
                    "that or save its tocsr()."
                )

    def node(self, name: str) -> Node | None:
        if name not in self._members:
            return None
        with self._archive.open(self._members[name]) as stream:
            shape, _, dtype = _header(stream)
        return Node(
            name, {}, shape, dtype, None, "zip" if self._members[name].compress_type else None
        )

    def children(self, name: str) -> list[str]:
        return [] if name else list(self._members)

    def values(self, node: Node) -> np.ndarray:
        return _load(self.file, node.name)

    def array(self, node: Node) -> Array:
        member = self._members[node.name]
        if not member.compress_type:
            self._stream.seek(member.header_offset + 26)  # two lengths end a zip's local header
            start = sum(struct.unpack("<HH", self._stream.read(4)), self._stream.tell())
            return _in_place(self.file, node.name, self._stream, start)
        assert node.dtype
        return Whole(
            name=self.file.label(node.name),
            shape=node.shape,
            dtype=node.dtype,
            file=self.file,
            dataset=node.name,
            resident=member.file_size + _INFLATING,
            load=Once(partial(_load, self.file, node.name)),
        )


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = npy.read_magic(stream)
    return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(stream)


def _in_place(file: File, dataset: str, stream: IO[bytes], start: int) -> Array:
    stream.seek(start)
    shape, fortran, dtype = _header(stream)
    offset = stream.tell()
    if (size := stream.seek(0, os.SEEK_END)) < (needed := offset + prod(shape) * dtype.itemsize):
        raise truncated(file.name, size, needed)
    stream.seek(start)
    return Strided(
        header=(start, stream.read(offset - start)),
        name=file.label(dataset),
        shape=shape,
        dtype=dtype,
        file=file,
        dataset=dataset,
        fortran=fortran,
        offset=offset,
        strides=dense_strides(shape, dtype.itemsize, fortran),
    )


def _load(file: File, name: str) -> np.ndarray:
    with file.open() as stream, np.load(stream, allow_pickle=False) as archive:
        return archive[name]
