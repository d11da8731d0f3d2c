"""Treats dense and sparse blocks alike, and moves them to an origin near their mean.

That move is what keeps sums of squares accurate. The origin need not be the mean itself. What is
left over is small beside the standard deviation, so it can be taken out of the products afterwards
at no cost in accuracy. That lets the origin be a float32, and lets it stay zero in the columns
where a sparse block is mostly zeros.
"""

from copy import copy

import numpy as np
from numpy.typing import DTypeLike

from .._protocols import Block
from .._workspace import Workspace
from . import sweeps

# The mean of every seventh row is within √7 standard deviations of the mean of all.
_STRIDE = 7

SPARSE_SHIFT = 48
"""The most bytes that shifting a sparse block takes for each non-zero. The block and the repeated
origin are each held in float64 with indices, and their difference has room for both."""


def dense(block: Block) -> np.ndarray:
    return block if isinstance(block, np.ndarray) else block.toarray()


def values_of(block: Block) -> np.ndarray:
    """Return a dense block itself, or the stored values of a sparse one."""
    return block if isinstance(block, np.ndarray) else block.data


def with_values(block: Block, values: np.ndarray) -> Block:
    """Return the block with other values, which must be laid out as `values_of` gives them."""
    if isinstance(block, np.ndarray):
        return values
    block = copy(block)  # the constructor would check the indices again
    block.data = values
    return block


def equal_to(values: np.ndarray, number: float) -> np.ndarray:
    """Return a mask of the values that equal a number.

    A float32 of −999.9 equals the float64 only once that has been rounded in the same way.
    """
    with np.errstate(over="ignore"):
        return values == (values.dtype.type(number) if values.dtype.kind == "f" else number)


def by_feature(block: Block, vector: np.ndarray) -> np.ndarray:
    """Arrange one number for each feature so that it broadcasts to `values_of(block)`."""
    return vector if isinstance(block, np.ndarray) else vector[block.indices]


def by_sample(block: Block, vector: np.ndarray) -> np.ndarray:
    """Arrange one number for each sample so that it broadcasts to `values_of(block)`."""
    if isinstance(block, np.ndarray):
        return vector[:, None]
    return np.repeat(vector, np.diff(block.indptr))


def scaled(block: Block, factors: np.ndarray, workspace: Workspace) -> Block:
    """Multiply the block by factors from `by_feature` or `by_sample`, in the factors' type."""
    out = buffer_like(block, factors.dtype, workspace)
    return with_values(block, np.multiply(values_of(block), factors, out=out))


def origin_of(block: Block, weights: np.ndarray | None, dtype: DTypeLike) -> np.ndarray:
    """Return a point (d,) of type `dtype` near the mean of the block."""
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
    crowded = np.bincount(block.indices, by_sample(block, shares), d) > 0.5
    return (shares @ block * crowded if crowded.any() else np.zeros(d)).astype(dtype)


def origin_for(mean: np.ndarray, std: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Return the mean as an origin, but with 0 wherever 0 is within one standard deviation."""
    return np.where(abs(mean) > std, mean, 0).astype(dtype)


def shifted(block: Block, origin: np.ndarray, workspace: Workspace) -> Block:
    """Return block − origin, in the origin's type.

    The result may be the block itself, so never write to it.
    """
    if not isinstance(block, np.ndarray):
        return _shifted_sparse(block.astype(origin.dtype, copy=False), origin)
    if (
        block.dtype == origin.dtype
        and block.flags.forc
        and block.flags.aligned
        and not np.count_nonzero(origin)
    ):
        return block
    z = buffer_like(block, origin.dtype, workspace)
    sweeps.shift(block, origin, z)
    return z


def buffer_like(block: Block, dtype: DTypeLike, workspace: Workspace) -> np.ndarray:
    """Return the worker's buffer for new values, laid out as `values_of(block)` is."""
    if not isinstance(block, np.ndarray):
        return workspace.buffer("shifted", block.data.shape, dtype)
    if abs(block.strides[0]) < abs(block.strides[1]):
        return workspace.buffer("shifted", block.shape[::-1], dtype).T
    return workspace.buffer("shifted", block.shape, dtype)


def _shifted_sparse(block: Block, origin: np.ndarray) -> Block:
    moved, rows = np.flatnonzero(origin), block.shape[0]
    if not moved.size:
        return block
    parts = np.tile(origin[moved], rows), np.tile(moved, rows), np.arange(rows + 1) * moved.size
    return block - type(block)(parts, shape=block.shape)
