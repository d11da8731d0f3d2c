"""Updates a symmetric matrix's upper triangle, one tile at a time.

Tiles keep temporaries small, let threads share one matrix without locks, and stay far below the
width (about 15,000) at which OpenBLAS's threaded symmetric product crashes.
"""

import numpy as np

from .._blas import matmul
from .._parallel import in_parallel

_TILE = 1024


def add_products(out: np.ndarray, z: np.ndarray, threads: int = 1) -> None:
    """Add zᵀz, multiplied in z's own type, to the upper triangle of `out`."""

    def add(tile: tuple[slice, slice]) -> None:
        # On the diagonal NumPy sees one array twice and calls syrk. It releases the GIL.
        with np.errstate(all="ignore"):  # callers look for overflow in the result
            out[tile] += matmul(z[:, tile[0]].T, z[:, tile[1]])

    in_parallel(add, _upper_tiles(len(out), _TILE), threads)


def add_outer(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    """Add leftᵀ right, a symmetric matrix of low rank, to the upper triangle of `out`."""
    for rows, columns in _upper_tiles(len(out), _TILE // 4):
        out[rows, columns] += matmul(left[:, rows].T, right[:, columns])


def mirror(matrix: np.ndarray) -> None:
    """Copy the upper triangle onto the lower."""
    for rows, columns in _upper_tiles(len(matrix), _TILE // 4):
        tile = matrix[rows, columns]
        matrix[columns, rows] = (
            np.where(np.tri(len(tile), dtype=bool), tile.T, tile) if rows == columns else tile.T
        )


def footprint(d: int, itemsize: int, threads: int = 1) -> int:
    """Return the bytes that `add_products` takes, or one tile of `add_outer` if that is more."""
    return max(threads * min(d, _TILE) ** 2 * itemsize, 8 * min(d, _TILE // 4) ** 2)


def outer_footprint(d: int) -> int:
    """Return the bytes that `add_outer` takes: a tile, and NumPy's buffers for adding it."""
    return 8 * min(d, _TILE // 4) ** 2 + 2**17


def _upper_tiles(d: int, size: int) -> list[tuple[slice, slice]]:
    sides = [slice(start, start + size) for start in range(0, d, size)]
    return [(rows, columns) for i, rows in enumerate(sides) for columns in sides[i:]]
