"""Computes an iterative solver's two products: a block Z by vectors P, and the scores by Z."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..._protocols import Block
from ..._workspace import Workspace
from ..blocks import SPARSE_SHIFT, origin_for, shifted
from ..moments import Sums, add_block, merge
from ..problem import Problem
from . import panels


@dataclass(frozen=True)
class Probe:
    """The vectors P (b, d) in the form in which they are multiplied.

    Each row of P is its row of `values` times its entry in `steps`.
    """

    values: np.ndarray
    steps: np.ndarray  # (b,)

    def times(self, vector: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j->i", self.values, vector, dtype=np.float64) * self.steps


@dataclass(frozen=True)
class FloatProducts:
    """Multiplies in floating point: by BLAS, or by SciPy for sparse blocks."""

    problem: Problem
    dtype: np.dtype

    @property
    def name(self) -> str:
        return self.dtype.name

    @property
    def speed(self) -> float:
        """Return roughly how many multiplications one core does in a second."""
        return 2e9 if self.problem.sparse else 1.6e11 / self.dtype.itemsize

    def footprint(self, width: int) -> tuple[int, int, int]:
        """Return the best rows for a slice, the bytes for each row, and the fixed bytes."""
        problem, size, values = self.problem, self.dtype.itemsize, self.problem.row_values
        rows = 2**14 if problem.sparse else max(256, min(2**20 // values, 2**22 // width))
        return rows, values * (SPARSE_SHIFT if problem.sparse else size), size * problem.d * width

    @property
    def statistics_per_row(self) -> int:
        """Return the extra bytes for each row that `add_statistics` takes to work in float64."""
        return 0 if self.problem.sparse else self.problem.d * (8 - self.dtype.itemsize)

    def origin(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        return origin_for(mean, std, self.dtype)

    def probe(self, rows: np.ndarray, factor: np.ndarray | None) -> Probe:
        if factor is not None:
            rows = np.multiply(rows, factor, out=np.empty(rows.shape, self.dtype))
        return Probe(rows.astype(self.dtype, copy=False), np.ones(len(rows)))

    def add_statistics(
        self, sums: Sums, start: int, block: Block, weights: np.ndarray | None, workspace: Workspace
    ) -> Sums:
        return add_block(sums, start, block, weights, workspace)

    def shifted(self, block: Block, origin: np.ndarray, workspace: Workspace) -> "_Floats":
        return _Floats(shifted(block, origin, workspace))


@dataclass(frozen=True)
class _Floats:
    z: Block

    def scores(self, probe: Probe) -> np.ndarray:
        """Return the scores Z Pᵀ (n, b)."""
        return self.z @ probe.values.T

    def add_image(self, out: np.ndarray, scores: np.ndarray, factor: np.ndarray | None) -> None:
        """Add scoresᵀ Z, with each feature times its factor, to `out` (b, d)."""
        image = scores.T @ self.z
        out += image if factor is None else np.multiply(image, factor, out=image)


# A byte less its origin is at most 255. Added to the other factor, it must fit an int16; and then a
# run's products fit 32 bits.
_LARGEST, _RUN = 2**15 - 256, 256
_BAND = 1024  # features that are packed at a time


@dataclass(frozen=True)
class ByteProducts:
    """Multiplies bytes as they are, by vectors and scores that are rounded to 16 bits.

    That leaves noise of 3e-5 in each, and about 3e-5 / √n in a variance.
    """

    problem: Problem

    name = "fixed-point"
    dtype = np.dtype(np.float64)
    statistics_per_row = 0

    @property
    def variant(self) -> panels.Variant:
        """Return this process's variant, which on a cluster may differ from the driver's."""
        variant = panels.variant_for(16)
        assert variant
        return variant

    @property
    def speed(self) -> float:
        return self.variant.speed / 3  # the bytes are packed twice for few vectors

    def footprint(self, width: int) -> tuple[int, int, int]:
        d, band = self.problem.d, min(self.problem.d, _BAND)
        fixed, per_row = panels.footprint(self.variant, band, _RUN)
        vectors = panels.footprint(self.variant, width, _RUN)[1]
        rows = max(1024, min(2**22 // d, 2**20 // width))
        return rows, per_row + vectors + 2 * width, fixed + vectors * (band + _RUN) + 32 * band

    def origin(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        return np.rint(mean)

    def probe(self, rows: np.ndarray, factor: np.ndarray | None) -> Probe:
        return _rounded(rows, factor)

    def add_statistics(
        self, sums: Sums, start: int, block: Block, weights: np.ndarray | None, workspace: Workspace
    ) -> Sums:
        n, d = block.shape
        total, squares = np.empty((2, d))
        for band in _bands(d):
            z = panels.Packed.of(self.variant, block[:, band].shape, _RUN, workspace)
            total[band], squares[band] = z.pack(block[:, band], 0, 4)[:2]
        whole = np.rint(total / n)  # taking it out is exact
        rest = total - n * whole
        scatter = squares - whole * (total + rest) - rest**2 / n
        return merge(sums, Sums(n, float(n), whole, rest / n, scatter))

    def shifted(self, block: Block, origin: np.ndarray, workspace: Workspace) -> "_Bytes":
        panels.request_variant(16)
        return _Bytes(self.variant, block, origin, workspace)


@dataclass(frozen=True)
class _Bytes:
    variant: panels.Variant
    block: np.ndarray
    origin: np.ndarray
    workspace: Workspace

    def scores(self, probe: Probe) -> np.ndarray:
        """Return the scores Z Pᵀ (n, b).

        The sum here runs over the features, so their origin cannot be taken out in packing. It is
        subtracted afterwards.
        """
        out = np.zeros((len(probe.values), len(self.block)))
        for band in _bands(self.block.shape[1]):
            left = self._packed(probe.values[:, band].T, 0, "vectors")
            panels.add_products(out, left, self._packed(self.block[:, band].T, 0))
        out *= probe.steps[:, None]
        out -= probe.times(self.origin)[:, None]
        return out.T

    def add_image(self, out: np.ndarray, scores: np.ndarray, factor: np.ndarray | None) -> None:
        rounded = _rounded(scores.T, None)
        left = self._packed(rounded.values.T, 0, "vectors").with_steps(rounded.steps)
        for band in _bands(self.block.shape[1]):
            z = self._packed(self.block[:, band], self.origin[band])
            panels.add_products(
                out[:, band], left, z if factor is None else z.with_steps(factor[band])
            )

    def _packed(
        self, values: np.ndarray, origin: np.ndarray | float, key: str = "packed"
    ) -> panels.Packed:
        packed = panels.Packed.of(self.variant, values.shape, _RUN, self.workspace, key)
        packed.pack(values, origin)
        return packed


def _rounded(rows: np.ndarray, factor: np.ndarray | None) -> Probe:
    """Round rows · factor to 16 bits, a few rows at a time so that they stay in cache."""
    probe = Probe(np.empty(rows.shape, np.int16), np.empty(len(rows)))
    height = max(2**14 // rows.shape[1], 1)
    for top in range(0, len(rows), height):
        some = rows[top : top + height] * (1.0 if factor is None else factor)
        steps = np.maximum(some.max(axis=1), -some.min(axis=1)) / (_LARGEST - 1)
        some *= 1 / np.where(steps > 0, steps, 1)[:, None]
        probe.values[top : top + height] = np.rint(some, out=some)
        probe.steps[top : top + height] = steps
    return probe


def _bands(d: int) -> list[slice]:
    return [slice(first, first + _BAND) for first in range(0, d, _BAND)]


Products: TypeAlias = FloatProducts | ByteProducts
