"""Sums of products of sparse rows, in a time that grows with the products that are not zero."""

from typing import TYPE_CHECKING

import numpy as np

from . import tiles

if TYPE_CHECKING:
    from scipy.sparse import csr_array

try:
    from . import _sparse
except ImportError:  # installed without a compiler
    _COMPILED = False
else:
    _COMPILED = True

# A band of this many entries of `out` stays in cache while this many samples go by.
_BAND_ENTRIES = 2**15
_SAMPLES = 2**13
# SciPy makes this many entries of the product at a time.
_SCIPY_ENTRIES = 2**17


def kernel_name() -> str:
    """The fastest kernel that runs here."""
    return "sparse" if _COMPILED else "sparse-scipy"


def footprint(nonzeros: int, d: int, threads: int = 1) -> int:
    """The most bytes that `add_products` takes besides its arguments."""
    if _COMPILED:
        return threads * 40 * _SAMPLES
    return 16 * (nonzeros + d) + threads * (32 * nonzeros + 24 * max(_SCIPY_ENTRIES, d))


def add_products(out: np.ndarray, block: "csr_array", threads: int = 1) -> None:
    """Add blockᵀ block to the upper triangle of `out`, which is (d, d), C-ordered and float64.

    `block` is (n, d) float64, with each row's columns ascending and none repeated. What lies
    below the diagonal of `out` is left finite but meaningless.
    """
    if block.nnz:
        (_add_in_c if _COMPILED else _add_in_scipy)(out, block, threads)


def _add_in_c(out: np.ndarray, block: "csr_array", threads: int) -> None:
    n, d = block.shape
    # Each band visits every sample, which pays only if it finds an entry there, on average.
    height = max(_BAND_ENTRIES // d, n * d // block.nnz, 1)
    columns, values = np.ascontiguousarray(block.indices), np.ascontiguousarray(block.data)

    def add_share(thread: int) -> None:
        for first in range(0, n, _SAMPLES):
            bounds = block.indptr[first : first + _SAMPLES + 1]
            starts, ends = bounds[:-1].astype(np.int64), bounds[1:].astype(np.int64)
            for top in range(thread * height, d, threads * height):
                _sparse.add_band(out, starts, ends, columns, values, top, top + height)

    tiles.in_parallel(add_share, range(threads), threads)


def _add_in_scipy(out: np.ndarray, block: "csr_array", threads: int) -> None:
    d = block.shape[1]
    features = block.T.tocsr()
    height = max(_SCIPY_ENTRIES // d, 1)

    def add_band(top: int) -> None:
        out[top : top + height] += (features[top : top + height] @ block).toarray()

    tiles.in_parallel(add_band, range(0, d, height), threads)
