"""Reading PLINK's .bed file of genotypes, with the people in its .fam and variants in its .bim."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..._axes import Region
from ..._errors import InputError, require
from ..._stores.arrays.array import Array
from ..._stores.declared_sizes import text_array
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.tree import Node, Tree
from ..._workspace import Workspace
from ..tables.text_cells import lines_of

# The columns of the .fam and of the .bim, by the names that bed-reader gives them.
LISTS = {
    ".fam": ("fid", "iid", "father", "mother", "sex", "pheno"),
    ".bim": ("chromosome", "sid", "cm_position", "bp_position", "allele_1", "allele_2"),
}
_CAPITALS = {"FID": "fid", "IID": "iid"}  # plink2 looks for these in a table of covariates
_NUMBERS = "pheno", "cm_position"
# A read decodes up to `_AHEAD` times the calls asked for, but reads ahead only to `_BAND` calls.
_AHEAD, _BAND = 16, 2**26


class PlinkTree(Tree):
    """A PLINK data set, with the node `genotypes` and a node for each column of the .fam and .bim.

    A genotype is the count of allele 1, as it is in PLINK.
    """

    format = "PLINK"

    def __init__(self, probe: Probe) -> None:
        self.file, self._by_variant = probe.file, bool(probe.head[2])
        if self.file.remote:
            raise InputError(
                f"{self.file.name} is PLINK, read from disk. Download it with its .bim and .fam."
            )
        self._columns: dict[str, np.ndarray] = {}
        self._shape = n, d = len(self._column("iid")), len(self._column("sid"))
        lines, calls = (d, n) if self._by_variant else (n, d)
        if (size := probe.stream.seek(0, os.SEEK_END)) != (needed := 3 + lines * -(-calls // 4)):
            raise InputError(
                f"{self.file.name} has {size:,} bytes, but the {n:,} people of its .fam and the "
                f"{d:,} variants of its .bim take {needed:,}. It is truncated, or they are of "
                "another set."
            )

    def node(self, name: str) -> Node | None:
        if name == "genotypes":
            return Node(name, {}, self._shape, np.dtype(np.int8))
        lengths = zip(LISTS.values(), self._shape, strict=True)
        column = _CAPITALS.get(name, name)
        return next(
            (Node(column, {}, (n,), np.dtype(str)) for own, n in lengths if column in own), None
        )

    def children(self, name: str) -> list[str]:
        return [] if name else ["genotypes"]

    def values(self, node: Node) -> np.ndarray:
        text = self._column(node.name)
        if node.name not in _NUMBERS:
            return text
        try:
            numbers = np.where(text == "NA", "nan", text).astype(float)
        except ValueError:  # a phenotype may be a category
            return text
        if node.name != "pheno":
            return numbers
        # A missing phenotype is −9. Among controls (1) and cases (2), 0 is missing too.
        are_cases = 2 in numbers and np.isin(numbers[~np.isnan(numbers)], (-9, 0, 1, 2)).all()
        return np.where((numbers == -9) | (are_cases & (numbers == 0)), np.nan, numbers)

    def array(self, node: Node) -> Array:
        return _Bed(
            name=self.file.name,
            shape=self._shape,
            dtype=np.dtype(np.int8),
            file=self.file,
            fortran=self._by_variant,
            gathers=True,
            decoding=1.5e-9,
        )

    def other_files(self) -> list[File]:
        return list(map(self._list, LISTS))

    def _list(self, suffix: str) -> File:
        return self.file.beside(Path(self.file.path).with_suffix(suffix).name)

    def _column(self, name: str) -> np.ndarray:
        """Return a column of the .fam or the .bim as text.

        bed-reader is not used, since it splits only at tabs and PLINK also allows spaces.
        """
        suffix = next(suffix for suffix, names in LISTS.items() if name in names)
        file = self._list(suffix)
        if not file.is_file():
            raise InputError(f"{self.file.name} needs {file.name} beside it, which does not exist.")
        if name not in self._columns:
            at = LISTS[suffix].index(name)
            self._columns[name] = text_array(_cells(file, at), file.name, [self.file, file])
        return self._columns[name]


def _cells(file: File, at: int) -> Iterator[str]:
    """Yield one column of a .fam or a .bim."""
    with lines_of(file, "utf-8", 1) as lines:
        for number, line in enumerate(lines, 1):
            if len(cells := line.split(None, at + 1)) > at:
                yield cells[at]
            elif cells:
                raise ValueError(f"line {number:,} has only {len(cells)} of its 6 columns")


class _Band:
    """The calls that a worker last decoded, with the array and the box that they came from."""

    of: "_Bed | None" = None
    region: Region = ()
    calls: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class _Bed(Array):
    """The genotypes in a .bed file, which bed-reader decodes.

    Each read decodes more than was asked for, and keeps the rest for the next reads. That is
    quicker, since even a read of a few people visits every one of its variants.
    """

    def fill(self, region: Region, out: np.ndarray, workspace: Workspace) -> None:
        band = workspace.opened("PLINK band", lambda: nullcontext(_Band()))
        sides = zip(region, band.region, strict=False)
        if band.of is not self or any(a.start < b.start or a.stop > b.stop for a, b in sides):
            band.of, band.calls, band.region = None, out, self._extended(region, out.size)
            band.calls, band.of = workspace.opened(self, self._open).read(band.region, "int8"), self
        sides = zip(region, band.region, strict=True)
        out[...] = band.calls[tuple(slice(a.start - b.start, a.stop - b.start) for a, b in sides)]

    def _extended(self, region: Region, size: int) -> Region:
        """Return a box extended to more people or, if it has all the people, to more variants."""
        axis = int(region[0] == slice(0, self.shape[0]))
        start, stop = region[axis].start, region[axis].stop
        stop = min(start + (stop - start) * self._ahead(size) // max(size, 1), self.shape[axis])
        return (*region[:axis], slice(start, stop), *region[axis + 1 :])

    def scratch(self, size: int) -> int:
        """Count the calls decoded ahead, and bed-reader's indices of people and variants."""
        return min(self._ahead(size), prod(self.shape)) + 48 * sum(self.shape)

    def _ahead(self, size: int) -> int:
        return max(size, min(_AHEAD * size, _BAND))

    def _open(self) -> AbstractContextManager[Any]:
        assert self.file
        library = require("bed_reader", "genotypes", f"Reading {self.name}")
        return library.open_bed(Path(self.file.path), *self.shape, num_threads=1)
