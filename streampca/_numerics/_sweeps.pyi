"""Each function returns False, and changes nothing, if it has no loop for its arrays.

There are loops for matrices with contiguous rows, of floats or of integers of 8 or 16 bits.
"""

import numpy as np

def shift(
    block: np.ndarray, origin: np.ndarray, out: np.ndarray, totals: np.ndarray | None, /
) -> bool:
    """Set `out` (n, d) to z = block − origin. The origin (1, d) has the type of `out`.

    Each feature's Σz and Σz² are added to the two rows of `totals`, which is float64.
    """

def round_into(values: np.ndarray, out: np.ndarray, /) -> bool:
    """Set `out` to the nearest whole numbers that its type holds."""
