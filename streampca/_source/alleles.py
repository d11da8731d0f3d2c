"""Which allele each variant of some genotypes counts.

Variants are matched by name, and swapped alleles are flipped. Both sets are taken to be on the same
strand, so a change of strand in an A/T or C/G variant is mistaken for a swap.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from zlib import crc32

import numpy as np

_UNKNOWN = "", "0", "."  # how PLINK and VCF spell an allele that was never seen


@dataclass(frozen=True, eq=False)
class Alleles:
    codes: np.ndarray
    """Each variant has a row with the code of its counted allele and the code of its other allele.

    A code is the CRC-32 of the allele's letters, which may number thousands. It is 0 for an allele
    that is not known.
    """

    ploidy: int

    autosomal: np.ndarray | None = None
    """A mask of the variants that lie on neither a sex chromosome nor the mitochondrion."""

    def at(self, indices: np.ndarray) -> "Alleles":
        autosomal = None if self.autosomal is None else self.autosomal[indices]
        return Alleles(self.codes[indices], self.ploidy, autosomal)

    def padded(self, count: int) -> "Alleles":
        """Return these alleles, and then those of `count` variants of which nothing is known."""
        return Alleles(np.pad(self.codes, ((0, count), (0, 0))), self.ploidy)

    def flipped(self, swapped: np.ndarray) -> "Alleles":
        """Return the alleles with the other one counted wherever the mask `swapped` is true."""
        return replace(self, codes=np.where(swapped[:, None], self.codes[:, ::-1], self.codes))

    def compared(self, found: "Alleles") -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the variants whose alleles are swapped, and of those that differ."""
        same, swapped = (
            ((self.codes == theirs) | (self.codes == 0) | (theirs == 0)).all(axis=1)
            for theirs in (found.codes, found.codes[:, ::-1])
        )
        return swapped & ~same, ~swapped & ~same


def allele_codes(alleles: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(_code, alleles), np.uint32)


@lru_cache(64)
def _code(allele: str) -> int:
    return 0 if allele in _UNKNOWN else crc32(allele.upper().encode())
