"""Exact sums of products of 8-bit data: in integers where `_bytes.c` runs, else in float32."""

import numpy as np
from numpy.typing import DTypeLike

from .._workspace import Workspace
from . import tiles

try:
    from . import _bytes
except ImportError:  # installed without a compiler, or on another kind of processor
    _KERNELS: tuple[str, ...] = ()
else:
    _KERNELS = _bytes.kernels()

# The side of the largest tile: packing costs 1/side of the time, and 2 kB for each feature.
_TILE = 1024
# |z| <= 2⁷, so every partial sum of this many products is within the 2²⁴ that float32 counts to.
_EXACT_ROWS = 1024
# Room, for each thread, for NumPy's casting buffers and the list of tiles.
_SUNDRY_BYTES = 2**18


def kernel_name() -> str:
    """The fastest kernel that runs here."""
    return _KERNELS[0] if _KERNELS else "float32-exact"


def origin(dtype: DTypeLike) -> int:
    """What is taken from each value to bring it into the range of int8."""
    return 128 if np.dtype(dtype) == np.uint8 else 0


def footprint(rows: int, d: int, threads: int = 1) -> int:
    """The most bytes that `add_products` takes besides its arguments."""
    if _KERNELS:
        return threads * (_bytes.scratch_size(min(d, _TILE)) + _SUNDRY_BYTES)
    floats = 4 * (min(rows, _EXACT_ROWS) + 1) * d
    return floats + tiles.footprint(d, 4, threads) + threads * _SUNDRY_BYTES


def add_products(
    out: np.ndarray, sums: np.ndarray, block: np.ndarray, workspace: Workspace, threads: int = 1
) -> None:
    """With z = block − origin, add zᵀz to the upper triangle of `out` and Σz to `sums`, exactly.

    `block` is (n, d) uint8, int8 or bool with any strides; `out` (d, d) and `sums` (d,) are
    C-ordered float64. What lies below the diagonal of `out` is left finite but meaningless.
    """
    add = _add_as_integers if _KERNELS else _add_as_floats
    add(out, sums, block, workspace, threads)


def _add_as_integers(
    out: np.ndarray, sums: np.ndarray, block: np.ndarray, workspace: Workspace, threads: int
) -> None:
    d = block.shape[1]
    # Threads take turns at the tiles, so there must be several for each.
    across = max(-(-d // _TILE), 1 if threads == 1 else 2 * threads)
    side = 32 * max(-(-d // (32 * across)), 1)  # whole panels
    corners = [(top, left) for top in range(0, d, side) for left in range(top, d, side)]
    scratch = workspace.buffer("packed bytes", (threads, _bytes.scratch_size(side)), np.uint8)

    def add_share(thread: int) -> None:
        for top, left in corners[thread::threads]:
            _bytes.add_tile(kernel_name(), out, sums, block, scratch[thread], top, left, side)

    tiles.in_parallel(add_share, range(threads), threads)


def _add_as_floats(
    out: np.ndarray, sums: np.ndarray, block: np.ndarray, workspace: Workspace, threads: int
) -> None:
    for start in range(0, len(block), _EXACT_ROWS):
        rows = block[start : start + _EXACT_ROWS]
        z = workspace.buffer("bytes as floats", rows.shape, np.float32)
        np.subtract(rows, origin(rows.dtype), out=z, dtype=np.float32)
        sums += z.sum(axis=0)
        tiles.add_products(out, z, threads)
