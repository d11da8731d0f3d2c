"""The element-wise work on a dense block before and after BLAS multiplies it.

`_sweeps.c` does each job in one sweep. NumPy does the same in several, for the types and memory
orders that the C lacks, and where there was no compiler.
"""

import numpy as np

try:
    from . import _sweeps
except ImportError:
    _sweeps = None  # type: ignore[assignment]

RUN = 32
"""A sum of this many float32 values is accurate even if they are all the same."""


def shift(block: np.ndarray, origin: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to block − origin. The origin has the type of `out`."""
    if _sweeps and _sweeps.shift(block, origin[None], out, None):
        return
    if block.dtype != origin.dtype and np.can_cast(block.dtype, origin.dtype):
        np.copyto(out, block)  # twice as fast as casting inside the subtraction
        block = out
    np.subtract(block, origin, out=out, casting="same_kind")


def shift_and_sum(block: np.ndarray, origin: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Set `out` to z = block − origin, and return each feature's Σz and Σz² in float64."""
    totals = np.zeros((2, len(origin)))
    if not (_sweeps and _sweeps.shift(block, origin[None], out, totals)):
        shift(block, origin, out)
        totals[:] = weighted_sum(np.ones(len(out), out.dtype), out), sum_of_squares(out)
    return totals


def weighted_sum(weights: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return weights @ z in float64.

    A long sum in float32 drifts where values repeat, so float32 sums only short runs of rows.
    """
    if z.dtype == np.float64:
        return weights @ z
    runs = len(z) // RUN
    end = runs * RUN
    sums = weights[:end].reshape(runs, 1, RUN) @ z[:end].reshape(runs, RUN, z.shape[1])
    return sums.sum(axis=(0, 1), dtype=np.float64) + weights[end:] @ z[end:]


def sum_of_squares(z: np.ndarray) -> np.ndarray:
    """Return each feature's sum of squares in float64. Only short runs are summed in float32."""
    runs, d = 0 if z.dtype == np.float64 else len(z) // RUN, z.shape[1]
    most, rest = z[: runs * RUN].reshape(RUN, runs, d), z[runs * RUN :]
    sums = np.einsum("irj,irj->rj", most, most).astype(np.float64)
    return np.ones(runs) @ sums + np.einsum("ij,ij->j", rest, rest)


def round_into(values: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the nearest whole numbers that its type holds. `values` may be overwritten."""
    if _sweeps and _sweeps.round_into(values, out):
        return
    limits = np.iinfo(out.dtype)
    highest = values.dtype.type(limits.max)
    if int(highest) > limits.max:  # the limit itself rounded up, and would wrap around
        highest = np.nextafter(highest, 0)
    np.clip(np.rint(values, out=values), limits.min, highest, out=values)
    np.copyto(out, values, casting="unsafe")
