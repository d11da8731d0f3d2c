"""Moving a block to an origin near its mean, which is what keeps sums of squares accurate.

The origin need not be the mean itself. What is left over is small beside the spread, so it can be
taken out of the products afterwards at no cost in accuracy. That lets the origin be a float32, and
lets it stay zero in the columns where a sparse block is mostly zeros.
"""

import numpy as np
from numpy.typing import DTypeLike

from .._protocols import Block
from .._workspace import Workspace

# The mean of every seventh row is within √7 standard deviations of the mean of all.
_STRIDE = 7


def origin_of(block: Block, weights: np.ndarray | None, dtype: DTypeLike) -> np.ndarray:
    """A point (d,) of type `dtype` near the middle of the block."""
    if isinstance(block, np.ndarray) and weights is None:
        return block[::_STRIDE].mean(axis=0, dtype=np.float64).astype(dtype)
    weights = np.ones(block.shape[0]) if weights is None else weights
    shares = weights / weights.sum()
    if isinstance(block, np.ndarray):
        return np.einsum("i,ij->j", shares, block, dtype=np.float64, casting="same_kind").astype(
            dtype
        )
    # In a column that is at least half zeros, the mean is no larger than the standard deviation.
    d = block.shape[1]
    stored = np.repeat(shares, np.diff(block.indptr))
    crowded = np.bincount(block.indices, stored, d) > 0.5
    return (shares @ block * crowded if crowded.any() else np.zeros(d)).astype(dtype)


def origin_for(mean: np.ndarray, std: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The origin for data whose statistics are known: zero wherever zero is near enough."""
    return np.where(abs(mean) > std, mean, 0).astype(dtype)


def shifted(block: Block, origin: np.ndarray, workspace: Workspace) -> Block:
    """block − origin, in the origin's type. It may be the block itself: never write to it."""
    if not isinstance(block, np.ndarray):
        return _shifted_sparse(block.astype(origin.dtype, copy=False), origin)
    if (
        block.dtype == origin.dtype
        and block.flags.forc
        and block.flags.aligned
        and not origin.any()
    ):
        return block
    z = buffer_like(block, origin.dtype, workspace)
    if block.dtype != origin.dtype and np.can_cast(block.dtype, origin.dtype):
        np.copyto(z, block)  # twice as fast as casting inside the subtraction
        block = z
    return np.subtract(block, origin, out=z, casting="same_kind")


def buffer_like(block: np.ndarray, dtype: DTypeLike, workspace: Workspace) -> np.ndarray:
    """The worker's buffer for shifted values, in the block's own memory order."""
    if abs(block.strides[0]) < abs(block.strides[1]):
        return workspace.buffer("shifted", block.shape[::-1], dtype).T
    return workspace.buffer("shifted", block.shape, dtype)


def _shifted_sparse(block: Block, origin: np.ndarray) -> Block:
    moved, rows = np.flatnonzero(origin), block.shape[0]
    if not moved.size:
        return block
    parts = np.tile(origin[moved], rows), np.tile(moved, rows), np.arange(rows + 1) * moved.size
    return block - type(block)(parts, shape=block.shape)
