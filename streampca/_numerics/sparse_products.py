"""Sums of products of sparse rows, in a time that grows with the products that are not zero."""

from typing import TYPE_CHECKING

import numpy as np

from streampca._numerics import tiles

if TYPE_CHECKING:
    from scipy.sparse import csr_array

try:
    from streampca._numerics import _sparse
except ImportError:  # installed without a compiler
    _COMPILED = False
else:
    _COMPILED = True

# SciPy makes this many entries of the product at a time.
_SCIPY_ENTRIES = 2**17


def kernel_name() -> str:
    """The fastest kernel that runs here."""
    return "sparse" if _COMPILED else "sparse-scipy"


def footprint(nonzeros: int, d: int, threads: int = 1) -> int:
    """The most bytes that `add_products` takes besides its arguments."""
    if _COMPILED:
        return threads * 8 * nonzeros
    return 16 * (nonzeros + d) + threads * (32 * nonzeros + 24 * max(_SCIPY_ENTRIES, d))


def add_products(out: np.ndarray, block: "csr_array", threads: int = 1) -> None:
    """Add blockᵀ block to the upper triangle of `out`, which is (d, d), C-ordered and float64.

    `block` is (n, d) float64, with each row's columns ascending and none repeated. What lies
    below the diagonal of `out` is left finite but meaningless.
    """
    d = block.shape[1]
    features = block.T.tocsr()
    height = max(_SCIPY_ENTRIES // d, 1)

    def add_band(top: int) -> None:
        out[top : top + height] += (features[top : top + height] @ block).toarray()

    tiles.in_parallel(add_band, range(0, d, height), threads)
