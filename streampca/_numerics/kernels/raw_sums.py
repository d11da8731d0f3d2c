"""The sums of the integer kernels, which are kept about one origin from block to block."""

from dataclasses import dataclass

import numpy as np

from .. import tiles
from ..moments import Sums


@dataclass(frozen=True)
class RawSums:
    """The sums and the sums of products of z = x − origin.

    If x and the origin are whole numbers, so are all the sums, which are then exact in float64 up
    to 2⁵³.
    """

    count: int
    origin: np.ndarray  # (d,)
    sums: np.ndarray  # (d,)
    products: np.ndarray  # (d, d), the upper triangle

    @staticmethod
    def zero(d: int, origin: float = 0.0) -> "RawSums":
        return RawSums(0, np.full(d, origin), np.zeros(d), np.zeros((d, d)))

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.sums / max(self.count, 1)

    def counting(self, count: int, sums: np.ndarray) -> "RawSums":
        """Add the count and the sums of more samples, whose products are already added."""
        return RawSums(self.count + count, self.origin, self.sums + sums, self.products)

    def about(self, origin: np.ndarray) -> "RawSums":
        """Return the same sums about another origin. The products are changed in place."""
        shift = origin - self.origin
        rest = self.sums - self.count * shift
        if self.count and shift.any():
            tiles.add_outer(self.products, -np.stack([shift, rest]), np.stack([self.sums, shift]))
        return RawSums(self.count, origin, rest, self.products)

    def near_mean(self, whole: bool = False) -> "RawSums":
        """Move the origin to the mean for each feature where it is over three deviations away.

        An origin that far from the data would cost accuracy. With `whole` it stays a whole number.
        """
        far = self.sums * self.sums > 0.9 * self.count * self.products.diagonal()
        if not np.count_nonzero(far):
            return self
        return self.about(np.where(far, np.rint(self.mean) if whole else self.mean, self.origin))

    def merge(self, other: "RawSums") -> "RawSums":
        """Add `other` to these sums, about the origin of whichever has more samples.

        The products are added in place, and `other` is not changed.
        """
        origin = self.origin if self.count >= other.count else other.origin
        left = self.about(origin)
        products = np.add(left.products, other.products, out=left.products)
        right = RawSums(other.count, other.origin, other.sums, products).about(origin)
        return RawSums(left.count + right.count, origin, left.sums + right.sums, products)

    def centred(self) -> Sums:
        """Return the sums about the mean, reusing the memory.

        The origin should be near the mean.
        """
        offset = self.sums / max(self.count, 1)
        tiles.add_outer(self.products, -offset[None], self.sums[None])
        return Sums(self.count, float(self.count), self.origin, offset, self.products)
