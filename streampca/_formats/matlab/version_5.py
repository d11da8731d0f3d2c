"""Reading MATLAB files up to version 7, whose variables can only be loaded whole.

SciPy loads the variables, but trusts every size and type in the file. So this module first walks
through a variable's elements, without loading its values. That checks that the sizes and types
agree, and finds how much memory loading will take.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from io import SEEK_END
from math import prod
from typing import IO, Any

import numpy as np
from scipy import io, sparse

from ..._stores.arrays.array import Array
from ..._stores.arrays.memory import Once, Whole
from ..._stores.declared_sizes import OBJECT, allocating, check_declared, text_array
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.read_errors import truncated
from ..._stores.tree import Node, Tree

# The codes of the types and classes, from MathWorks' "MAT-File Format".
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
_UNICODE = 16, 17, 18  # the types of UTF-8, UTF-16 and UTF-32 text
_MATRIX, _COMPRESSED = 14, 15
_CELL, _STRUCT, _OBJECT, _CHAR, _SPARSE, _NUMERIC = 1, 2, 3, 4, 5, range(6, 16)  # classes
_FUNCTION, _OPAQUE = 16, 17
_LOGICAL, _COMPLEX = 0x200, 0x800
_READ = 2**17  # the compressed bytes that SciPy inflates at a time
_LONGEST_NAMES = 2**24  # the most bytes in a shape, a name or the names of a struct's fields


@dataclass(frozen=True)
class _Variable:
    shape: tuple[int, ...]
    dtype: np.dtype | None  # None for a struct
    nonzeros: int | None = None
    # The bytes that SciPy takes to load the values, including those of any cells or fields.
    held: int = 0


@dataclass(frozen=True)
class _Stored:
    """The position in the file of a top-level variable, for versions 5 to 7."""

    order: str
    start: int  # the offset of the variable's tag
    size: int
    compressed: bool


class MatlabTree(Tree):
    """A MATLAB file as a tree. A struct is a group, and so is a sparse matrix, as in AnnData."""

    format = "MATLAB"

    def __init__(self, probe: Probe) -> None:
        self.file, self._stream = probe.file, probe.stream
        self._variables: dict[str, _Variable] = {}
        self._unwalked: dict[str, _Stored] = {}
        self._inflating: dict[str, int] = {}  # the bytes that decompressing each variable takes
        self._loaders: dict[str, Once[Any]] = {}
        if not io.matlab.matfile_version(self._stream)[0]:
            self._variables = dict(_version_4(self.file, self._stream))
            return
        for stored in _stored_variables(self._stream, self.file.name):
            elements = _Elements(self._stream, stored)
            name, _, variable = _head(elements)
            if name and variable and name not in self._variables:
                # If several variables have one name, SciPy loads the first.
                self._variables[name], self._unwalked[name] = variable, stored
                # The result of one of SciPy's reads is held twice, since zlib makes it in pieces
                # and then joins them.
                inflated = elements.end if stored.compressed else 0
                self._inflating[name] = 2 * min(inflated, inflated * _READ // stored.size)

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
            if variable.dtype is None:
                self._walked(name)
        paths = (path.rpartition("/") for path in self._variables)
        return [base for parent, _, base in paths if parent == name]

    def values(self, node: Node) -> np.ndarray:
        name = self.file.label(node.name)
        check_declared(name, "a variable", self._walked(node.name).held, [self.file])
        values = self.read_whole(node, self._loader(node.name))
        if values.dtype == object:  # a cell array, such as a list of labels
            texts = (" ".join(map(str, np.ravel(cell))) for cell in values.flat)
            return text_array(texts, name, [self.file])
        return values

    def array(self, node: Node) -> Array:
        assert node.dtype
        name, part = (node.name, None) if node.name in self._variables else (node.parent, node.base)
        top, size = name.partition("/")[0], prod(node.shape) * node.dtype.itemsize
        variable = self._walked(name)
        # A field can only be loaded with its whole struct.
        struct_bytes = variable.held if name != top else 0
        # SciPy holds a dense variable as read and as an array. It holds the values and indices of
        # a sparse one as read, as CSC and as CSR, with an offset for each row and column.
        offsets = sum(self._variables[name].shape)
        resident = 3 * (size + 4 * node.shape[0]) + 8 * offsets if part else 2 * size
        resident += struct_bytes + self._inflating.get(top, 0)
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

    def _walked(self, name: str) -> _Variable:
        """Check the top-level variable that holds `name`, record its fields, and return it."""
        top = name.partition("/")[0]
        if stored := self._unwalked.get(top):
            fields: dict[str, _Variable] = {}
            self._variables[top] = _walk(_Elements(self._stream, stored), top, fields)
            self._variables |= fields
            del self._unwalked[top]
        return self._variables[top]

    def _loader(self, name: str) -> Once[Any]:
        return self._loaders.setdefault(name, Once(partial(_load, self.file, name)))


def _load(file: File, name: str) -> Any:
    variable, *fields = name.split("/")
    with allocating(file.name), file.open() as stream:
        value = io.loadmat(stream, variable_names=[variable], spmatrix=False)[variable]
    for field in fields:
        value = value[0, 0][field]
    if sparse.issparse(value):
        if value.format == "csc":
            value.check_format()  # SciPy's C code would not check the indices
        return value.tocsr()
    return value


def _version_4(file: File, stream: IO[bytes]) -> Iterator[tuple[str, _Variable]]:
    """Yield the name and the description of each variable in a file of version 4.

    Each variable is loaded to describe it. Version 4 has no compression and no structs.
    """
    with allocating(file.name):
        listed = io.whosmat(stream)
    for name, shape, kind in listed:
        size = 8 * sum(shape) if kind == "sparse" else prod(shape)
        check_declared(file.label(name), f"the shape {shape}", size, [file])
        value = _load(file, name)
        yield name, _Variable(value.shape, value.dtype, getattr(value, "nnz", None))


def _stored_variables(stream: IO[bytes], file_name: str) -> Iterator[_Stored]:
    end, at = stream.seek(0, SEEK_END), 128
    stream.seek(126)
    order = "<" if stream.read(2) == b"IM" else ">"
    while at + 8 <= end:
        stream.seek(start := at)
        kind, size = struct.unpack(order + "II", stream.read(8))
        if (at := at + 8 + size) > end:
            raise truncated(file_name, end, at)
        yield _Stored(order, start, size, kind == _COMPRESSED)


class _Elements:
    """Reads the elements of one variable in order.

    Compressed values are inflated only to reach the elements that follow them.
    """

    def __init__(self, stream: IO[bytes], stored: _Stored) -> None:
        self.order, self._stream, self._stored = stored.order, stream, stored
        self._inflater = zlib.decompressobj()
        self._taken = 0  # the compressed bytes that have been read so far
        # `_window` is the part of the content that is in memory, and `_start` is its offset.
        self._start, self._window = 0, b""
        self._at, self.end = 0, 8
        self.end += self.enter()

    def enter(self) -> int:
        """Read the tag of a matrix, so that its elements come next. Return its size in bytes."""
        kind, size = struct.unpack(self.order + "II", self._bytes(self._at, 8))
        _require(kind == _MATRIX, "an element that should be a matrix and is not")
        self._at += 8
        return size

    def peek(self) -> tuple[int, int]:
        """Return the type and the size in bytes of the next element, without moving past it."""
        kind, size = struct.unpack(self.order + "II", self._bytes(self._at, 8))
        return (kind & 0xFFFF, kind >> 16) if kind >> 16 else (kind, size)

    def skip(self) -> tuple[int, int, int]:
        """Move past the next element, and return its type, and the size and offset of its data."""
        (kind, size), tag = self.peek(), self._bytes(self._at, 4)
        _require(kind in _TYPES or kind in _UNICODE, f"values of the unknown type {kind}")
        # A small element packs its tag and its data into 8 bytes.
        is_small = struct.unpack(self.order + "I", tag)[0] != kind
        start = self._at + (4 if is_small else 8)
        _require(size <= (4 if is_small else self.end - start), "values that run past their end")
        self._at = start + (4 if is_small else size + -size % 8)
        return kind, size, start

    def take(self) -> bytes:
        """Return the data of the next element, which must be short, such as a shape or a name."""
        _, size, start = self.skip()
        _require(size <= _LONGEST_NAMES, f"a name or a shape of {size:,} bytes")
        return self._bytes(start, size)

    def _bytes(self, start: int, count: int) -> bytes:
        _require(start + count <= self.end, "fewer cells, fields or values than it declares")
        while self._start + len(self._window) < start + count:
            passed = min(start - self._start, len(self._window))
            self._start, self._window = self._start + passed, self._window[passed:]
            if self._stored.compressed:
                self._window += self._inflated()
            else:
                self._start = start
                self._stream.seek(self._stored.start + start)
                self._window = self._stream.read(max(count, 4096))
                _require(len(self._window) >= count, "fewer values than it declares")
        return self._window[start - self._start : start - self._start + count]

    def _inflated(self) -> bytes:
        """Return the next piece of the decompressed content.

        The first pieces are small, so that reading only a variable's header is cheap.
        """
        step = min(max(self._taken, 4096), _READ)
        if not (packed := self._inflater.unconsumed_tail):
            self._stream.seek(self._stored.start + 8 + self._taken)
            packed = self._stream.read(min(step, self._stored.size - self._taken))
            self._taken += len(packed)
        content = b"" if self._inflater.eof else self._inflater.decompress(packed, 8 * step)
        _require(bool(content or (packed and not self._inflater.eof)), "too few compressed bytes")
        return content


def _require(holds: bool, symptom: str) -> None:
    if not holds:
        raise ValueError(f"a variable has {symptom}")


def _head(elements: _Elements) -> tuple[str, int, _Variable | None]:
    """Read a matrix's name and flags, and describe it unless it is a function or an object.

    SciPy's `whosmat` gives neither the count of non-zeros nor the stored type, and MATLAB stores
    doubles from 0 to 255 as uint8.
    """
    flags, _ = struct.unpack(elements.order + "II", elements.take())
    if (class_ := flags & 0xFF) == _OPAQUE:  # an opaque object has neither shape nor name
        return "", flags, None
    shape = tuple(np.frombuffer(elements.take(), elements.order + "i4").tolist())
    _require(min(shape, default=0) >= 0, f"the shape {shape}")
    name = elements.take().decode("latin-1")
    if class_ > _NUMERIC[-1]:
        return name, flags, None
    if class_ < _SPARSE:
        is_struct = class_ == _STRUCT and shape == (1, 1)
        return name, flags, _Variable(shape, None if is_struct else np.dtype(object))
    kind, size = elements.peek()
    _require(kind in _TYPES, f"numbers of the unknown type {kind}")
    stored = np.dtype(_TYPES[kind])
    dtype = np.dtype(complex if flags & _COMPLEX else bool if flags & _LOGICAL else float)
    if class_ == _SPARSE:  # the first element holds the row index of each non-zero
        return name, flags, _Variable(shape, dtype, size // stored.itemsize)
    return name, flags, _Variable(shape, dtype if flags & (_COMPLEX | _LOGICAL) else stored)


def _walk(elements: _Elements, path: str, fields: dict[str, _Variable] | None) -> _Variable:
    """Check a matrix by walking through its elements as SciPy will, and return its description.

    The fields of structs are added to `fields`, by their paths.
    """
    _, flags, variable = _head(elements)
    variable = variable or _Variable((), np.dtype(object))
    class_, count, held = flags & 0xFF, prod(variable.shape), 4 * OBJECT
    parts, names = 2 if flags & _COMPLEX else 1, [""]
    if class_ in _NUMERIC:
        for _ in range(parts):
            kind, size, _ = elements.skip()
            fits = kind in _TYPES and size == count * int(_TYPES[kind][1])
            _require(fits, f"{size:,} bytes for the shape {variable.shape}")
            held += size
        return replace(variable, held=held)
    if class_ == _SPARSE:
        nonzeros = variable.nonzeros or 0
        for most in nonzeros, variable.shape[-1], *[nonzeros] * parts:
            _require((size := elements.skip()[1]) <= 8 * (most + 1), "too many sparse values")
            held += size
        return replace(variable, held=held)
    if class_ == _CHAR:  # SciPy fills a text that has no bytes with blanks
        return replace(variable, held=held + 4 * max(elements.skip()[1], count))
    _require(class_ in (_CELL, _STRUCT, _OBJECT, _FUNCTION, _OPAQUE), f"the class {class_}")
    for _ in range({_OBJECT: 1, _OPAQUE: 3}.get(class_, 0)):  # skip the names of the object's class
        elements.take()
    if class_ in (_STRUCT, _OBJECT):
        (width,), text = struct.unpack(elements.order + "i", elements.take()), elements.take()
        padded = (text[at : at + width] for at in range(0, len(text), max(width, 1)))
        names = [name.partition(b"\0")[0].decode("latin-1") for name in padded]
    held += 8 * count
    noted = fields if variable.dtype is None else None
    for at in range(count * len(names)):
        inner, part = f"{path}/{names[at % len(names)]}", _Variable((1, 0), np.dtype(float))
        if elements.enter():  # an empty matrix may have no elements to read
            part = _walk(elements, inner, noted)
        held += part.held
        if noted is not None:
            noted.setdefault(inner, part)
    return replace(variable, held=held)
