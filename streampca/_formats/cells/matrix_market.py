"""Reading Matrix Market text, alone or with Cell Ranger's lists of genes and barcodes beside it.

SciPy parses the text a few megabytes at a time, and the values are copied to scratch space.
"""

import io
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import product
from pathlib import PurePosixPath
from typing import IO, Any

import numpy as np
import scipy.io

from ..._errors import InputError
from ..._source.reading import Reading
from ..._stores.arrays.array import Array
from ..._stores.arrays.entries import spool_entries
from ..._stores.arrays.sparse import Entries, Lines
from ..._stores.declared_sizes import check_declared, text_array
from ..._stores.detect import Probe, is_shown
from ..._stores.files import File, file_system, suffixes, unpacked
from ..._stores.read_errors import faults
from ..._stores.tree import Node, Tree
from ..._text import size_text
from ..tables.text_cells import bounded_lines

_PIECE = 2**21  # bytes of text that are parsed at a time
_LONGEST_HEADER = 2**22  # bytes, with its comments
_LONGEST_LINE = 2**12  # characters. The format allows 1024.
_TYPES = {
    "integer": np.int32,
    "unsigned-integer": np.int32,
    "real": np.float64,
    "pattern": np.int32,
}
# The column of the list of genes that each node reads.
_GENES = {"features/id": 0, "features/name": 1, "features/feature_type": 2}
_KINDS = r"matrix|barcodes|features|genes"

# SciPy reads the start of a number and ignores the rest of its line, so each line is checked first.
# Lines are few in kind once every digit is 0.
_DIGITS_TO_0 = bytes.maketrans(b"123456789", b"0" * 9)
_PLACE, _NUMBER = rb"\s*0+\s+0+", rb"-?((0+(\.0*)?|\.0+)(e[-+]?0+)?|nan|inf|infinity)"
_PATTERN_LINE = re.compile(_PLACE + rb"\s*")
_WHOLE_LINE = re.compile(_PLACE + rb"\s+-?0+\s*")
_REAL_LINE = re.compile(_PLACE + rb"\s+" + _NUMBER + rb"\s*", re.IGNORECASE)


class MatrixMarketTree(Tree):
    """A Matrix Market file and its lists, under the names that Cell Ranger's HDF5 file uses.

    The node `matrix` is sparse, and is stored sample by sample.
    """

    format = "Matrix Market"

    def __init__(self, probe: Probe) -> None:
        self.file = (
            probe.file if probe.is_file else probe.file.inside(probe.members_with(".mtx")[0])
        )
        with _buffered(self.file) as stream:
            header = _header(stream)
        rows, columns, self._count, layout, self._field, symmetry = scipy.io.mminfo(
            io.BytesIO(header)
        )
        if (layout, symmetry) != ("coordinate", "general") or self._field == "complex":
            raise InputError(
                f"{self.file.name} is Matrix Market of the kind {layout} {self._field} {symmetry}, "
                "which cannot be read in parts. Load it with scipy.io.mmread, and give that."
            )
        self._size, self._is_cell_rangers = (rows, columns), b"%metadata_json" in header
        self._checks_lines = True
        self._own_lists, shared = _lists_beside(self.file)
        lists = shared | self._own_lists
        self._lengths = {kind: sum(1 for _ in _rows(file)) for kind, file in lists.items()}
        # A list that is not named after this matrix may belong to another.
        fitting = {kind: file for kind, file in shared.items() if self._lengths[kind] in self._size}
        lists = fitting | self._own_lists
        self._use(lists if "barcodes" in lists else self._own_lists)

    def follow(self, reading: Reading) -> None:
        if reading.as_format_2:
            self._checks_lines = False
            self._use(self._own_lists)

    def _use(self, lists: dict[str, File]) -> None:
        """Take the labels from these lists, and the matrix's orientation from their lengths."""
        self._lists, self._with_lists = lists, [self.file, *lists.values()]
        self._turned = self._has_cells_in_columns()
        self._shape = self._size[::-1] if self._turned else self._size
        if "genes" in lists and self._lengths["genes"] != self._shape[1]:
            raise self._unlike("genes")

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
            return self._column("barcodes", 0)
        return self._column("genes", _GENES[node.name.removeprefix("matrix/")])

    def array(self, node: Node) -> Array:
        return getattr(self._lines, node.base)

    def other_files(self) -> list[File]:
        return self._with_lists

    @cached_property
    def _lines(self) -> Lines:
        samples = self._shape[0]  # each sample needs an offset of eight bytes
        check_declared(self.file.name, f"{samples:,} samples", 8 * samples, self._with_lists)
        return spool_entries(self._entries(), self._shape, self.file.name, ((self.file.place, ""),))

    def _column(self, kind: str, at: int) -> np.ndarray:
        file = self._lists[kind]
        # A list may have only one column, of names.
        cells = (row[min(at, len(row) - 1)] for row in _rows(file))
        return text_array(cells, file.name, self._with_lists)

    def _has_cells_in_columns(self) -> bool:
        """Return whether the cells are the columns of the stored matrix.

        They are in Cell Ranger's files, but not in kallisto's. The lengths of the lists decide.
        Without lists, a comment that Cell Ranger writes in the header does.
        """
        rows, columns = self._size
        if "barcodes" in self._lists:
            if self._lengths["barcodes"] not in self._size:
                raise self._unlike("barcodes")
            return self._lengths["barcodes"] == columns
        return self._lengths["genes"] == rows if self._lists else self._is_cell_rangers

    def _unlike(self, kind: str) -> InputError:
        return InputError(
            f"{self._lists[kind].name} lists {self._lengths[kind]:,} {kind}, but {self.file.name} "
            f"has {self._size[0]:,} rows and {self._size[1]:,} columns. The files must be of one "
            "run, with no line of headings."
        )

    def _entries(self) -> Iterator[Entries]:
        seen = 0
        with faults(self.file.name), _buffered(self.file) as stream:
            _header(stream)
            while text := stream.read(_PIECE):
                if len(rest := stream.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                    raise ValueError(f"it has a line of over {_LONGEST_LINE:,} characters")
                piece = self._parsed(text + rest, seen)
                seen += piece.nnz
                samples, features = piece.coords[::-1] if self._turned else piece.coords
                yield samples, features, piece.data
        if seen != self._count:
            raise InputError(
                f"{self.file.name} has {seen:,} values where its header says {self._count:,}. "
                "If it is truncated, copy or make it again."
            )

    def _parsed(self, lines: bytes, seen: int) -> Any:
        """Parse some lines of values, by giving them a header of their own.

        `seen` is the count of values before these lines, which an error message needs.
        """
        counts = self._forms(lines)
        forms = [form for form in counts if form.strip()]
        field = self._checked_field(lines, forms, seen) if self._checks_lines else self._field
        kind = f"%%MatrixMarket matrix coordinate {field} general"
        header = f"{kind}\n{self._size[0]} {self._size[1]} {sum(counts[it] for it in forms)}\n"
        try:
            text = header.encode() + lines.strip() + b"\n"
            return scipy.io.mmread(io.BytesIO(text), spmatrix=False)
        except (ValueError, OverflowError) as error:
            found = re.sub(r"Line (\d+)", lambda n: f"value {seen + int(n[1]) - 2:,}", str(error))
            raise ValueError(found) from None

    def _forms(self, lines: bytes) -> Counter[bytes]:
        """Count the lines of each form, which is the line with 0 for each digit."""
        blanks = lines.translate(None, b"0123456789")
        # Most files have only lines of three whole numbers, and splitting those would take longer
        # than parsing them. SciPy refuses a line that has two blanks and lacks a number.
        is_plain = blanks == b"  \n" * (len(blanks) // 3) and lines.endswith(b"\n")
        if is_plain and self._field != "pattern" and b"\n  \n" not in b"\n" + lines:
            return Counter({b"0 0 0": len(blanks) // 3})
        return Counter(lines.translate(_DIGITS_TO_0).split(b"\n"))

    def _checked_field(self, lines: bytes, forms: list[bytes], seen: int) -> str:
        """Return the type in which SciPy reads these lines whole, or raise if there is none.

        A file of integers may have real numbers among them, since R writes 100000 as 1e+05.
        """
        is_pattern = self._field == "pattern"
        sound = _PATTERN_LINE if is_pattern else _REAL_LINE
        if all(map(sound.fullmatch, forms)):
            return self._field if is_pattern or all(map(_WHOLE_LINE.fullmatch, forms)) else "real"
        numbered = enumerate(filter(bytes.strip, lines.split(b"\n")), seen + 1)
        at, line = next(it for it in numbered if not sound.fullmatch(it[1].translate(_DIGITS_TO_0)))
        wanted = "a row and a column" if is_pattern else "a row, a column and one number"
        raise InputError(
            f"Value {at:,} of {self.file.name} is the line {line.strip().decode('latin-1')!r:.60}, "
            f"which is not {wanted}. Write the file again, with a point in any fraction."
        )


@contextmanager
def _buffered(file: File) -> Iterator[IO[bytes]]:
    """Open a file's content with a `readline` that takes a limit, which not every stream has."""
    with unpacked(file) as stream:
        yield io.BufferedReader(stream)  # type: ignore[type-var]


def _header(stream: IO[bytes]) -> bytes:
    """Read and return the header: the banner, the comments and the line of sizes."""
    header, line = bytearray(), b"%"
    while line.startswith(b"%") or line.isspace():
        header += (line := stream.readline(_LONGEST_HEADER - len(header)))
    if len(header) == _LONGEST_HEADER:
        raise ValueError(f"its header is longer than {size_text(_LONGEST_HEADER)}")
    return bytes(header)


def _rows(file: File) -> Iterator[list[str]]:
    with faults(file.name), unpacked(file) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", "replace")
        for line in bounded_lines(text, file.name, _LONGEST_LINE):
            if not line.isspace():
                yield [cell.strip('"') for cell in line.rstrip("\n").split("\t")]


def _lists_beside(matrix: File) -> tuple[dict[str, File], dict[str, File]]:
    """Find a matrix's own lists of barcodes and genes, and the lists that it may share.

    Its own have its file name, with "barcodes", "features" or "genes" for "matrix". Shared lists
    have only the start of that name, as STARsolo's barcodes.tsv has for spliced.mtx.
    """

    def stem(file: File) -> list[str]:
        name = PurePosixPath(file.name).name.lower().removesuffix("".join(suffixes(file)))
        return re.findall(r"[a-z0-9]+", re.sub(_KINDS, " ", name))

    own: dict[str, File] = {}
    shared: dict[str, File] = {}
    words = stem(matrix)
    for file in sorted(_neighbours(matrix), key=lambda file: len(stem(file))):  # the longest wins
        kinds = re.findall(_KINDS, PurePosixPath(file.name).name.lower()) or ["matrix"]
        kind = next((kind for kind in kinds[::-1] if kind != "matrix"), None)
        start = stem(file)
        if kind and suffixes(file)[0] in (".tsv", ".txt") and words[: len(start)] == start:
            (own if start == words else shared)[kind.replace("features", "genes")] = file
    return own, shared


def _neighbours(matrix: File) -> list[File]:
    """Return the files in a matrix's folder.

    If the folder cannot be listed, return the files that exist under the usual names of the lists.
    """
    folder = posixpath.dirname(matrix.path)
    names: list[str] = []
    # A web server need not list its folders, and access may be granted to single files.
    with suppress(InputError), faults(matrix.name):
        if matrix.remote:
            system, path = file_system(folder)
            names = list(map(posixpath.basename, system.ls(path, detail=False)))
        else:
            names = os.listdir(folder)  # noqa: PTH208
    if posixpath.basename(matrix.path) in names:
        return [matrix.beside(name) for name in sorted(names) if is_shown(name)]
    return [file for name in _usual_lists(matrix) if (file := matrix.beside(name)).is_file()]


def _usual_lists(matrix: File) -> Iterator[str]:
    """Yield the names that the lists usually have.

    If the matrix's name has the word "matrix", these are the names that Cell Ranger and GEO use.
    Otherwise they are kallisto's and STARsolo's.
    """
    name = posixpath.basename(matrix.name)
    stem = name[: len(name) - len("".join(suffixes(matrix)))]
    before, word, after = stem.rpartition("matrix")
    for kind, packed in product(("barcodes", "features", "genes"), ("", ".gz")):
        if word:
            yield f"{before}{kind}{after}.tsv{packed}"
        else:
            yield from (f"{stem}.{kind}.txt{packed}", f"{kind}.tsv{packed}")
