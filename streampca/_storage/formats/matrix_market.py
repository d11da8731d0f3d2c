"""Matrix Market text, alone or as Cell Ranger writes it beside lists of genes and barcodes.

SciPy parses it, a few megabytes at a time, into scratch space.
"""

import io
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
import scipy.io

from ..._errors import InputError
from ..arrays.array import Array
from ..arrays.entries import spool_entries
from ..arrays.sparse import Entries, Lines
from ..files import File, faults, file_system, suffixes, unpacked
from ..tree import Node, Tree
from .detect import Probe, is_shown

_PIECE = 2**21  # bytes of text
_TYPES = {
    "integer": np.int32,
    "unsigned-integer": np.int32,
    "real": np.float64,
    "pattern": np.int32,
}
_GENES = {"features/id": 0, "features/name": 1, "features/feature_type": 2}  # and their columns
_KINDS = r"matrix|barcodes|features|genes"


class MatrixMarketTree(Tree):
    """It has the names of Cell Ranger's HDF5 file, with `matrix` stored sample by sample."""

    format = "Matrix Market"

    def __init__(self, probe: Probe) -> None:
        self.file = probe.file if probe.is_file else probe.inside(probe.matrices[0])
        with unpacked(self.file) as stream:
            header = _header(stream)
        rows, columns, self._count, layout, self._field, symmetry = scipy.io.mminfo(
            io.BytesIO(header)
        )
        if (layout, symmetry) != ("coordinate", "general") or self._field == "complex":
            raise InputError(
                f"{self.file.name} is Matrix Market of the kind {layout} {self._field} {symmetry}, "
                "which cannot be read in parts. Load it with scipy.io.mmread, and give that."
            )
        self._size, self._lists = (rows, columns), _lists_beside(self.file)
        self._turned = self._has_cells_in_columns(header)
        self._shape = self._size[::-1] if self._turned else self._size
        if "genes" in self._lists and len(self._genes) != self._shape[1]:
            raise self._unlike("genes", len(self._genes))

    def node(self, name: str) -> Node | None:
        (n, d), part = self._shape, name.removeprefix("matrix/")
        if name == "matrix":
            return Node(name, {"format": "csr", "shape": [n, d]})
        if part in ("data", "indices", "indptr"):
            dtype = np.dtype(_TYPES.get(self._field, np.float64) if part == "data" else np.int64)
            return Node(name, {}, (n + 1 if part == "indptr" else self._count,), dtype)
        if part == "barcodes" and part in self._lists:
            return Node(name, {}, (n,), np.dtype(str))
        if part in _GENES and "genes" in self._lists:
            return Node(name, {}, (d,), np.dtype(str))
        return None

    def children(self, name: str) -> list[str]:
        return [] if name else ["matrix"]

    def values(self, node: Node) -> np.ndarray:
        if node.base == "barcodes":
            return np.array([cells[0] for cells in _rows(self._lists["barcodes"])])
        at = _GENES[node.name.removeprefix("matrix/")]  # a list may have only names
        return np.array([cells[min(at, len(cells) - 1)] for cells in self._genes])

    def array(self, node: Node) -> Array:
        return getattr(self._lines, node.base)

    @cached_property
    def _lines(self) -> Lines:
        return spool_entries(self._entries(), self._shape, self.file.name, ((self.file.place, ""),))

    @cached_property
    def _genes(self) -> list[list[str]]:
        return list(_rows(self._lists["genes"]))

    def _has_cells_in_columns(self, header: bytes) -> bool:
        """Cell Ranger's has, and kallisto's has them in rows. The lists tell which."""
        rows, columns = self._size
        if "barcodes" in self._lists:
            if (cells := sum(1 for _ in _rows(self._lists["barcodes"]))) not in self._size:
                raise self._unlike("barcodes", cells)
            return cells == columns
        return len(self._genes) == rows if self._lists else b"%metadata_json" in header

    def _unlike(self, kind: str, count: int) -> InputError:
        return InputError(
            f"{self._lists[kind].name} lists {count:,} {kind}, but {self.file.name} has "
            f"{self._size[0]:,} rows and {self._size[1]:,} columns. The files must be of one run, "
            "with no line of headings."
        )

    def _entries(self) -> Iterator[Entries]:
        seen = 0
        with faults(self.file.name), unpacked(self.file) as stream:
            _header(stream)
            while text := stream.read(_PIECE) + stream.readline():
                piece = self._parsed(text, seen)
                seen += piece.nnz
                samples, features = piece.coords[::-1] if self._turned else piece.coords
                yield samples, features, piece.data
        if seen != self._count:
            raise InputError(
                f"{self.file.name} has {seen:,} values where its header says {self._count:,}. "
                "If it is truncated, copy or make it again."
            )

    def _parsed(self, lines: bytes, seen: int) -> Any:
        """Some of the lines, under a header of their own."""
        lines = lines.strip()
        blank = len(re.findall(rb"\n\r?(?=\n)", lines)) if b"\n\n" in lines or b"\r" in lines else 0
        count = bool(lines) + lines.count(b"\n") - blank
        kind = f"%%MatrixMarket matrix coordinate {self._field} general"
        header = f"{kind}\n{self._size[0]} {self._size[1]} {count}\n".encode()
        try:
            return scipy.io.mmread(io.BytesIO(header + lines + b"\n"), spmatrix=False)
        except (ValueError, OverflowError) as error:
            found = re.sub(r"Line (\d+)", lambda n: f"value {seen + int(n[1]) - 2:,}", str(error))
            raise ValueError(found) from None


def _header(stream: IO[bytes]) -> bytes:
    """The banner, the comments and the line of sizes."""
    lines = [stream.readline()]
    while lines[-1].startswith(b"%") or lines[-1].isspace():
        lines.append(stream.readline())
    return b"".join(lines)


def _rows(file: File) -> Iterator[list[str]]:
    with faults(file.name), unpacked(file) as stream:
        for line in io.TextIOWrapper(stream, "utf-8-sig", "replace"):
            if not line.isspace():
                yield [cell.strip('"') for cell in line.rstrip("\n").split("\t")]


def _lists_beside(matrix: File) -> dict[str, File]:
    """Its barcodes and genes, whose files are named as it is but for that word."""

    def stem(file: File) -> list[str]:
        name = PurePosixPath(file.name).name.lower().removesuffix("".join(suffixes(file)))
        return re.findall(r"[a-z0-9]+", re.sub(_KINDS, " ", name))

    found = {}
    for file in _neighbours(matrix):
        kinds = re.findall(_KINDS, PurePosixPath(file.name).name.lower()) or ["matrix"]
        kind = next((kind for kind in kinds[::-1] if kind != "matrix"), None)
        if kind and suffixes(file)[0] in (".tsv", ".txt") and stem(file) == stem(matrix):
            found[kind.replace("features", "genes")] = file
    return found


def _neighbours(file: File) -> list[File]:
    folder = posixpath.dirname(file.path)
    if file.remote:
        system, path = file_system(folder)
        names = list(map(posixpath.basename, system.ls(path, detail=False)))
    else:
        names = os.listdir(folder)  # noqa: PTH208
    shown = posixpath.dirname(file.name)
    return [
        File(f"{folder}/{name}", posixpath.join(shown, name))
        for name in sorted(names)
        if is_shown(name)
    ]
