"""Reading classic NetCDF (CDF-1, 2 and 5): a short header, then uncompressed values.

The header is read here, after Unidata's "File Format Specifications", because SciPy's reader has
no CDF-5, needs a local file, and fails on attributes with names such as `mode`.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import IO, Any

import numpy as np

from ..._errors import InputError
from ..._stores.arrays.array import Array
from ..._stores.arrays.strided import Strided, dense_strides, extent
from ..._stores.declared_sizes import FREE
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.read_errors import truncated
from ..._stores.tree import Node, Tree
from ..._text import size_text

_TYPES = dict(enumerate(["i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8"], 1))


class NetcdfTree(Tree):
    format = "classic NetCDF"

    def __init__(self, probe: Probe) -> None:
        file, stream = probe.file, probe.stream
        self.file, header = file, _Header(stream, file.name)
        records, start = header.number(), stream.tell()
        dims = [(name, header.number()) for name in header.names()]
        self._nodes, offsets = {"": Node("", header.attrs())}, {}
        for name in header.names():
            used = [dims[header.number()] for _ in range(header.number())]
            shape, names = tuple(length for _, length in used), tuple(dim for dim, _ in used)
            self._nodes[name] = Node(name, header.attrs(), shape, header.dtype(), dims=names)
            header.number()  # skip the variable's size, which overflows for large variables
            offsets[name] = header.number(4 if header.version == 1 else 8)
        end = stream.tell()
        stream.seek(start)
        # The header is remembered without the count of records, which may grow.
        fixed = start, stream.read(end - start)
        self._arrays = {
            name: replace(array, header=fixed)
            for name, array in _laid_out(file, self._nodes, offsets, records)
        }
        for name, array in self._arrays.items():
            self._nodes[name] = replace(self._nodes[name], shape=array.shape)
            size = extent(array.shape, array.strides, array.dtype.itemsize)
            if size and array.offset + size > header.size:
                raise truncated(file.name, header.size, array.offset + size)

    def node(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def children(self, name: str) -> list[str]:
        return [] if name else list(self._arrays)

    def array(self, node: Node) -> Array:
        return self._arrays[node.name]


class _Header:
    def __init__(self, stream: IO[bytes], name: str) -> None:
        self.stream, self.name, self.size = stream, name, stream.seek(0, os.SEEK_END)
        stream.seek(0)
        self.version = self.take(4)[3]

    def take(self, count: int) -> bytes:
        if (end := self.stream.tell() + count) > self.size:
            raise truncated(self.name, self.size, end)
        if end > FREE:
            raise InputError(
                f"{self.name} declares a header of over {size_text(FREE)}. If it is damaged, copy "
                "or make it again. If not, convert it to NetCDF-4."
            )
        return self.stream.read(count + -count % 4)[:count]

    def number(self, width: int = 0) -> int:
        return int.from_bytes(self.take(width or (8 if self.version == 5 else 4)))

    def dtype(self) -> np.dtype:
        return np.dtype(">" + _TYPES[self.number(4)])

    def names(self) -> Iterator[str]:
        """Yield the name of each entry in a list. The caller must read the rest of each entry."""
        self.take(4)
        for _ in range(self.number()):
            yield self.take(self.number()).decode(errors="replace")

    def attrs(self) -> dict[str, Any]:
        attrs = {}
        for name in self.names():
            dtype = self.dtype()
            raw = self.take(self.number() * dtype.itemsize)
            attrs[name] = raw.rstrip(b"\0") if dtype == "S1" else np.frombuffer(raw, dtype)
        return attrs


def _laid_out(
    file: File, nodes: dict[str, Node], offsets: dict[str, int], records: int
) -> Iterator[tuple[str, Strided]]:
    """Yield the name and the `Strided` array of each variable.

    The header gives the unlimited dimension the length 0. The variables along that dimension are
    interleaved: each record holds one slice of every such variable.
    """
    variables = [(name, node.shape, node.dtype) for name, node in nodes.items() if node.dtype]
    sizes = [prod(shape[1:]) * dtype.itemsize for _, shape, dtype in variables if shape[:1] == (0,)]
    record = sum(size + -size % 4 for size in sizes) if len(sizes) > 1 else sum(sizes)
    for name, shape, dtype in variables:
        strides = dense_strides(shape, dtype.itemsize)
        if shape[:1] == (0,):
            shape, strides = (records, *shape[1:]), (record, *strides[1:])
        yield (
            name,
            Strided(
                name=file.label(name),
                shape=shape,
                dtype=dtype,
                file=file,
                dataset=name,
                offset=offsets[name],
                strides=strides,
            ),
        )
