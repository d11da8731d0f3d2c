"""Projection and recovery: the affine maps between samples and scores, a block at a time."""

from dataclasses import dataclass
from operator import mul

import numpy as np

from .._errors import InputError
from .._protocols import Block, Demand, Transform
from .._workspace import Workspace
from .blocks import shifted
from .missing import dropped
from .sweeps import round_into

_SLICE = 2**20  # values; a slice of that size stays in cache from its cast to its product


@dataclass(frozen=True)
class Affine:
    """Computes (x − origin) @ matrix + bias, in these arrays' type. A dropped sample gives NaN."""

    origin: np.ndarray
    matrix: np.ndarray
    bias: np.ndarray
    drops: bool

    @np.errstate(all="ignore")
    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        z = shifted(block, self.origin, workspace)
        if isinstance(z, np.ndarray):
            # The buffer is keyed by this map, since two maps in a row must not share one.
            shape = len(z), self.matrix.shape[1]
            result = np.matmul(z, self.matrix, out=workspace.buffer(id(self), shape, z.dtype))
        else:
            result = z @ self.matrix
        # NaN and infinity reach every output, even through a zero, so one column shows them.
        result[dropped(start, block, result[:, 0], self.drops)] = np.nan
        result += self.bias
        return result


@dataclass(frozen=True)
class Take:
    features: np.ndarray

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        return block.take(self.features, axis=1)


@dataclass(frozen=True)
class Reflect:
    """Turns each x of the masked features into `total` − x, in the result of another map."""

    mask: np.ndarray
    total: float

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        return np.subtract(self.total, block, out=block, where=self.mask)


@dataclass(frozen=True)
class Normalize:
    """Scales the result of another map to unit length, in place. A row of zeros stays so."""

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        lengths = np.sqrt(np.einsum("ij,ij->i", block, block, dtype=np.float64))
        block /= np.where(lengths == 0, 1, lengths).astype(block.dtype)[:, None]
        return block


@dataclass(frozen=True)
class Chain:
    """Applies several maps in turn, and then casts the result to the type of the output."""

    maps: tuple[Transform, ...]
    dtype: np.dtype

    def __call__(self, start: int, block: Block, workspace: Workspace) -> np.ndarray:
        for each in self.maps:
            block = each(start, block, workspace)
        if block.dtype == self.dtype:
            return block
        result = workspace.buffer("result", block.shape, self.dtype)
        if self.dtype.kind == "f":
            np.copyto(result, block, casting="unsafe")
        elif (skipped := np.isnan(block[:, 0])).any():
            raise InputError(
                f"Sample {start + skipped.argmax()} has missing values and so gives NaN, which "
                f"{self.dtype} cannot hold. Give `dtype=` a floating-point type."
            )
        else:
            round_into(block, result)
        return result


def demand(values: int, widths: tuple[int, ...], matrices: int, size: int) -> Demand:
    """Return what a pass through a chain of maps needs.

    Each input row stores `values` numbers, and `widths` gives the width of each map's result.
    `matrices` counts the numbers in the maps themselves. Every number takes `size` bytes.
    """
    centred = values * (size + 1)  # with the marks by which a NaN is found
    per_row = centred + sum(widths) * size + widths[-1] * 8  # each map's result, and the cast
    products = sum(map(mul, (values, *widths), widths))
    return Demand(
        rows=max(64, _SLICE // max(values, *widths)),
        per_row=per_row,
        constants=matrices * size,
        seconds=products * size / 1.6e11,
    )
