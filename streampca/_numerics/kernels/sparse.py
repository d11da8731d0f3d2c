"""Sums of products of sparse rows, in a time that grows only with the non-zero products."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..._parallel import in_parallel
from ..._protocols import Block
from ..._workspace import Workspace
from ..blocks import SPARSE_SHIFT
from ..moments import Shifted, Sums
from .float64 import Float64

if TYPE_CHECKING:
    from scipy.sparse import csr_array

try:
    from . import _sparse
except ImportError:  # installed without a compiler
    _COMPILED = False
else:
    _COMPILED = True

_GROUP_SAMPLES = 2**14
# SciPy makes this many entries of the product at a time.
_SCIPY_ENTRIES = 2**17


class Sparse(Float64):
    @staticmethod
    def name() -> str:
        return "sparse" if _COMPILED else "sparse-scipy"

    @property
    def speed(self) -> float:
        return 1e9 if _COMPILED else 2e8

    @property
    def terms(self) -> float:
        return self.problem.n * self.problem.row_values**2

    def accepts(self) -> bool:
        # Above this share of non-zeros, BLAS on dense blocks is faster.
        problem, densest = self.problem, 0.22 if _COMPILED else 0.09
        return super().accepts() and problem.sparse and problem.row_values <= densest * problem.d

    def footprint(self) -> tuple[int, int]:
        d, values = self.problem.d, self.problem.row_values
        if _COMPILED:  # the C code takes one group at a time, however long the block is
            fixed, multiplying = footprint(self.problem.n * values, d), 0
        else:
            fixed, multiplying = footprint(0, d), footprint(values, d) - footprint(0, d)
        return fixed, multiplying + SPARSE_SHIFT * values + self.problem.weights.per_row(values)

    @np.errstate(all="ignore")
    def add(self, state: Sums, start: int, block: Block, workspace: Workspace) -> Sums:
        block, weights = self.problem.weights.weigh(start, block, workspace)
        if not (moved := Shifted.of(start, block, weights, workspace, origin=self.origin)):
            return state
        add_products(state.scatter, moved.z, workspace.threads)
        return moved.counted_in(state)


def footprint(nonzeros: int, d: int, threads: int = 1) -> int:
    """Return the most bytes that `add_products` takes besides its arguments."""
    if _COMPILED:
        # The entries of one group are held sorted, with their columns as int32.
        entries = min(nonzeros, _group_entries(d))
        return threads * ((8 + 4) * entries + 4 * d + 3 * 8 * _GROUP_SAMPLES)
    entry = 8 + 8  # a value and its index
    transposed, band = entry * (nonzeros + d), 2 * entry * nonzeros  # SciPy copies a band twice
    product = (entry + 8) * max(_SCIPY_ENTRIES, d)  # sparse, and then dense
    return transposed + threads * (band + product)


def add_products(out: np.ndarray, block: "csr_array", threads: int = 1) -> None:
    """Add blockᵀ block to the upper triangle of `out`, which is (d, d), C-ordered and float64.

    `block` is (n, d) float64, with each row's columns ascending and none repeated. What lies
    below the diagonal of `out` is left finite but meaningless.
    """
    if block.nnz:
        (_add_in_c if _COMPILED else _add_in_scipy)(out, block, threads)


def _add_in_c(out: np.ndarray, block: "csr_array", threads: int) -> None:
    def add_share(thread: int) -> None:
        for offsets in _groups(block.indptr, _group_entries(len(out))):
            entries = slice(offsets[0], offsets[-1])
            _sparse.add_products(
                out,
                np.ascontiguousarray(block.data[entries]),
                np.ascontiguousarray(block.indices[entries], np.int32),
                (offsets - offsets[0]).astype(np.int32),
                thread,
                threads,
            )

    in_parallel(add_share, range(threads), threads)


def _group_entries(d: int) -> int:
    """Return the most non-zeros in a group of samples, which the C code visits feature by feature.

    A group should stay in cache, and yet have enough entries to pay for its sweep of the sums.
    """
    return min(max(d * d // 8, 2**16), 2**20)


def _groups(indptr: np.ndarray, entries: int) -> Iterator[np.ndarray]:
    """Yield the part of `indptr` for each group of samples."""
    while len(indptr) > 1:
        offsets = indptr[: _GROUP_SAMPLES + 1]
        samples = max(int(np.count_nonzero(offsets[1:] - offsets[0] <= entries)), 1)
        yield offsets[: samples + 1]
        indptr = indptr[samples:]


def _add_in_scipy(out: np.ndarray, block: "csr_array", threads: int) -> None:
    d = block.shape[1]
    features = block.T.tocsr()
    height = max(_SCIPY_ENTRIES // d, 1)

    def add_band(top: int) -> None:
        out[top : top + height] += (features[top : top + height] @ block).toarray()

    in_parallel(add_band, range(0, d, height), threads)
