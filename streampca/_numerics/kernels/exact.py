"""Exact sums of products of 8-bit and 16-bit integers.

They are multiplied as integers where the C code runs and 32 bits hold a run's sums. Otherwise BLAS
multiplies them, in a floating-point type that has the digits for it.
"""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from ..._protocols import Block
from ..._workspace import Workspace
from .. import tiles
from ..blocks import origin_of
from ..moments import Sums
from . import panels
from .kernel import Kernel
from .products import ByteProducts
from .raw_sums import RawSums

# Room for NumPy's casting buffers and the list of tiles.
_SUNDRY_BYTES = 2**18


class Exact(Kernel[RawSums]):
    bits: ClassVar[int]
    floats: ClassVar[type]
    """The floating-point type in which BLAS multiplies when the integer code cannot."""

    @property
    def speed(self) -> float:
        variant = panels.variant_for(self.bits)
        return variant.speed if variant else 8e10

    def accepts(self) -> bool:
        problem = self.problem
        return (
            problem.dtype.kind in "biu"
            and 8 * problem.dtype.itemsize == self.bits
            and not problem.sparse
            and problem.weights.given is None
            and problem.options.precision == "auto"
            and problem.options.passes != 2
        )

    def add(self, state: RawSums, start: int, block: Block, workspace: Workspace) -> RawSums:
        for top in range(0, len(block), self._rows):
            state = self._add_rows(state, block[top : top + self._rows], workspace)
        return state

    def merge(self, left: RawSums, right: RawSums) -> RawSums:
        return left.merge(right)

    def result(self, state: RawSums) -> tuple[Sums, None]:
        """Centre the sums.

        The whole part of the mean is taken out first, which is exact and leaves at most half a unit
        to round.
        """
        return state.about(np.rint(state.mean)).centred(), None

    @property
    def _rows(self) -> int:
        """Return how many rows are packed at a time.

        They must repay one sweep over the d × d sums, and still fit in cache.
        """
        return 1024 * max(2, 2**10 // self.problem.d)

    @abstractmethod
    def _add_rows(self, state: RawSums, block: Block, workspace: Workspace) -> RawSums: ...

    def _add_as_floats(self, state: RawSums, block: Block, workspace: Workspace) -> RawSums:
        z = workspace.buffer("packed", block.shape, self.floats)
        np.copyto(z, block)
        z -= state.origin.astype(self.floats)
        tiles.add_products(state.products, z, workspace.threads)
        return state.counting(len(block), z.sum(axis=0))

    def _floats_footprint(self) -> tuple[int, int]:
        d, size = self.problem.d, np.dtype(self.floats).itemsize
        return tiles.footprint(d, size) + _SUNDRY_BYTES, size * d


class Int8(Exact):
    """Sums 8-bit data about the middle of its type's range, so that every value fits an int8."""

    bits, floats = 8, np.float32

    @staticmethod
    def name() -> str:
        return variant.name if (variant := panels.variant_for(8)) else "float32-exact"

    def footprint(self) -> tuple[int, int]:
        if variant := panels.variant_for(self.bits):
            return panels.footprint(variant, self.problem.d, 512 * variant.depth)
        return self._floats_footprint()

    def empty(self) -> RawSums:
        return RawSums.zero(self.problem.d, 128.0 * (self.problem.dtype == np.uint8))

    @property
    def _rows(self) -> int:
        """Return how many rows are multiplied at a time.

        Without the C code it is 1024: products of bytes are at most 2¹⁴, so float32 sums that many
        exactly.
        """
        return super()._rows if panels.variant_for(self.bits) else 1024

    def _add_rows(self, state: RawSums, block: Block, workspace: Workspace) -> RawSums:
        if not (variant := panels.request_variant(self.bits)):
            return self._add_as_floats(state, block, workspace)
        z = panels.Packed.of(variant, block.shape, 512 * variant.depth, workspace)
        (sums,) = z.pack(block, state.origin, tallies=1)
        panels.add_symmetric(state.products, z, workspace.threads)
        return state.counting(len(block), sums)

    def products(self, width: int) -> ByteProducts | None:
        problem = self.problem
        counted = isinstance(problem.options.n_components, int) and problem.planned < width
        if panels.variant_for(16) and counted and self.accepts() and self.rounding_pays(width):
            return ByteProducts(problem)
        return None


class Int16(Exact):
    """Sums 16-bit data about a point near the mean, in the longest runs that do not overflow."""

    bits, floats = 16, np.float64
    _RUNS = 512, 128, 32  # samples in a run; shorter runs would be no faster than float64

    @staticmethod
    def name() -> str:
        return "int16"

    def accepts(self) -> bool:
        return super().accepts() and panels.variant_for(self.bits) is not None

    def footprint(self) -> tuple[int, int]:
        variant = panels.variant_for(self.bits)
        assert variant
        packing = panels.footprint(variant, self.problem.d, self._RUNS[0])[0]
        fixed, per_row = self._floats_footprint()  # the packed runs lie in the same buffer
        return fixed + packing, per_row

    def empty(self) -> RawSums:
        return RawSums.zero(self.problem.d)

    def _add_rows(self, state: RawSums, block: Block, workspace: Workspace) -> RawSums:
        if state.count:
            state = state.near_mean(whole=True)
        else:
            state = state.about(np.rint(origin_of(block, None, np.float64)))
        added = self._add_as_integers(state, block, workspace)
        return added or self._add_as_floats(state, block, workspace)

    def _add_as_integers(
        self, state: RawSums, block: Block, workspace: Workspace
    ) -> RawSums | None:
        """Add the block with the C code, or return None if its values are too large for that."""
        variant = panels.request_variant(self.bits)
        assert variant
        for run in self._RUNS:
            z = panels.Packed.of(variant, block.shape, run, workspace)
            sums, _, squares, peaks = z.pack(block, state.origin, tallies=4)
            if peaks.max() >= 2**28:  # the sum of two values might not fit an int16
                break
            # By Cauchy and Schwarz, no sum of products is larger than the sums of squares.
            if variant.wide or squares.max() < 2**31 - 1:
                panels.add_symmetric(state.products, z, workspace.threads)
                return state.counting(len(block), sums)
        return None
