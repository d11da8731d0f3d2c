"""MATLAB files up to version 7, whose variables can only be loaded whole."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from io import SEEK_END, BytesIO
from math import prod
from typing import IO, Any

import numpy as np
from scipy import io, sparse

from ..arrays.array import Array
from ..arrays.memory import Once, Whole
from ..files import File, truncated
from ..tree import Node, Tree
from .detect import Probe

# From MathWorks' "MAT-File Format".
_TYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_COMPRESSED, _STRUCT, _SPARSE, _NUMERIC, _LOGICAL, _COMPLEX = 15, 2, 5, range(6, 16), 0x200, 0x800
_READ = 2**17  # the compressed bytes that SciPy inflates at a time


@dataclass(frozen=True)
class _Variable:
    shape: tuple[int, ...]
    dtype: np.dtype | None  # None for a struct
    nonzeros: int | None = None
    beside: int = 0  # the bytes of the struct that is loaded with it
    inflating: int = 0  # the bytes that decompressing it takes besides


class MatlabTree(Tree):
    """A struct is a group, and a sparse matrix a group in AnnData's style."""

    format = "MATLAB"

    def __init__(self, probe: Probe) -> None:
        self.file, stream = probe.file, probe.stream
        if io.matlab.matfile_version(stream)[0]:
            self._variables = dict(_headers(stream, self.file.name))
        else:  # version 4
            names = (name for name, *_ in io.whosmat(stream))
            self._variables = {name: _describe(_load(self.file, name)) for name in names}
        self._loaders: dict[str, Once[Any]] = {}

    def node(self, name: str) -> Node | None:
        if not name:
            return Node("")
        parent, _, base = name.rpartition("/")
        if parent and not (self.node(parent) and base in self.children(parent)):
            return None
        if (variable := self._variables.get(parent)) and variable.nonzeros is not None:
            length = variable.shape[0] + 1 if base == "indptr" else variable.nonzeros
            return Node(name, {}, (length,), variable.dtype if base == "data" else np.dtype("i4"))
        if not (variable := self._variables.get(name)):
            return None
        if variable.nonzeros is not None:
            return Node(name, {"encoding-type": "csr_matrix", "shape": variable.shape})
        return Node(name, {}, variable.shape, variable.dtype)

    def children(self, name: str) -> list[str]:
        if variable := self._variables.get(name):
            if variable.nonzeros is not None:
                return ["data", "indices", "indptr"]
            if variable.dtype is None and name not in self._loaders:
                record = self._loader(name)()[0, 0]  # its fields cannot be seen without loading it
                fields = (
                    {field: record[field] for field in record.dtype.names}
                    if record is not None
                    else {}
                )
                size = variable.beside or sum(map(_size, fields.values()))
                for field, value in fields.items():
                    self._variables[f"{name}/{field}"] = _describe(value, size)
        paths = (path.rpartition("/") for path in self._variables)
        return [base for parent, _, base in paths if parent == name]

    def values(self, node: Node) -> np.ndarray:
        values = self._loader(node.name)()
        if values.dtype == object:  # a cell array, as of labels
            return np.array([" ".join(map(str, np.ravel(cell))) for cell in values.flat])
        return values

    def array(self, node: Node) -> Array:
        assert node.dtype
        name, part = (node.name, None) if node.name in self._variables else (node.parent, node.base)
        variable = self._variables[name]
        size = prod(node.shape) * node.dtype.itemsize
        # SciPy holds a dense variable as read and as an array. It holds the values and indices of
        # a sparse one as read, as CSC and as CSR.
        resident = 3 * (size + 4 * node.shape[0]) if part else 2 * size
        resident += variable.beside + self._variables[name.partition("/")[0]].inflating
        if part not in (None, "data"):  # the three vectors are loaded together, and counted once
            resident = 0
        return Whole(
            name=self.file.label(node.name),
            shape=node.shape,
            dtype=node.dtype,
            file=self.file,
            dataset=node.name,
            fortran=True,
            resident=resident,
            load=self._loader(name),
            part=part,
        )

    def _loader(self, name: str) -> Once[Any]:
        return self._loaders.setdefault(name, Once(partial(_load, self.file, name)))


def _load(file: File, name: str) -> Any:
    variable, *fields = name.split("/")
    with file.open() as stream:
        value = io.loadmat(stream, variable_names=[variable], spmatrix=False)[variable]
    for field in fields:
        value = value[0, 0][field]
    if sparse.issparse(value):
        if value.format == "csc":
            value.check_format()  # SciPy's C code trusts the indices
        return value.tocsr()
    return value


def _describe(value: Any, beside: int = 0) -> _Variable:
    if sparse.issparse(value):
        return _Variable(value.shape, value.dtype, value.nnz, beside)
    is_struct = value.dtype.names and value.shape == (1, 1)
    return _Variable(value.shape, None if is_struct else value.dtype, None, beside)


def _size(value: Any) -> int:
    if value is None:  # a struct with no fields
        return 0
    if sparse.issparse(value):
        return 12 * value.nnz
    if value.dtype.names:
        return sum(_size(value[field]) for field in value.dtype.names)
    return sum(map(_size, value.flat)) if value.dtype == object else value.nbytes


def _headers(stream: IO[bytes], file_name: str) -> Iterator[tuple[str, _Variable]]:
    """The variables of a file of version 5 to 7.

    SciPy's `whosmat` gives neither the count of non-zeros nor the stored type, and MATLAB stores
    doubles from 0 to 255 as uint8.
    """
    end, at = stream.seek(0, SEEK_END), 128
    stream.seek(126)
    order = "<" if stream.read(2) == b"IM" else ">"
    while at + 8 <= end:
        stream.seek(at)
        kind, size = struct.unpack(order + "II", stream.read(8))
        if (at := at + 8 + size) > end:
            raise truncated(file_name, end, at)
        head = stream.read(min(size, 4096))
        inflating = 0
        if kind == _COMPRESSED:
            head = zlib.decompressobj().decompress(head, 4096)
            (_, inflated), head = struct.unpack(order + "II", head[:8]), head[8:]
            # What one read inflates to, which zlib makes in pieces and then joins.
            inflating = 2 * min(inflated, inflated * _READ // size)
        elements = _elements(BytesIO(head), order)
        flags, nonzeros = struct.unpack(order + "II", next(elements)[1])
        if flags & 0xFF > _NUMERIC[-1]:  # a function or an object, such as a table
            continue
        shape = tuple(np.frombuffer(next(elements)[1], order + "i4").tolist())
        if not (name := next(elements)[1].decode("latin-1")):
            continue
        dtype = np.dtype(complex if flags & _COMPLEX else bool if flags & _LOGICAL else float)
        if flags & 0xFF == _SPARSE:
            yield name, _Variable(shape, dtype, nonzeros, inflating=inflating)
        elif flags & 0xFF in _NUMERIC:
            stored = np.dtype(_TYPES[next(elements)[0]])
            dtype = dtype if flags & (_COMPLEX | _LOGICAL) else stored
            yield name, _Variable(shape, dtype, inflating=inflating)
        else:
            is_struct = flags & 0xFF == _STRUCT and shape == (1, 1)
            yield (
                name,
                _Variable(shape, None if is_struct else np.dtype(object), inflating=inflating),
            )


def _elements(stream: IO[bytes], order: str) -> Iterator[tuple[int, bytes]]:
    while True:
        (kind,) = struct.unpack(order + "I", stream.read(4))
        if size := kind >> 16:  # up to four bytes share their tag's eight
            yield kind & 0xFFFF, stream.read(4)[:size]
        else:
            (size,) = struct.unpack(order + "I", stream.read(4))
            yield kind, stream.read(size + -size % 8)[:size]
