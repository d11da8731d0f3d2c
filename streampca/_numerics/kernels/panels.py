"""Blocks packed for the integer multiplication in `c/`, whose `panels.h` has the layout."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._workspace import Workspace
from .. import tiles

WIDTH = 16
"""The features in a panel."""

_GROUP = 8  # a run has room for a multiple of this many samples
_HEADER = 5  # the lines of a run that come before its samples; the first holds the steps
_SCRATCH = 352  # the bytes that packing takes for each sample of one run
_BAND = 16  # the panels on the left that one thread takes at a time


class Variant(NamedTuple):
    name: str
    """Of the instruction set."""
    depth: int
    """The samples in a 32-bit word."""

    @property
    def wide(self) -> bool:
        """Whether a run's sums may take more than 32 bits."""
        return self == ("amx", 2)

    @property
    def speed(self) -> float:
        """As `Kernel.speed` counts it. The cores that have AVX-512 but no VNNI are old ones."""
        speeds = {"avx2": 1.5e11, "avx512": 1.2e11, "avx512-vnni-amd": 2.4e11}
        return speeds.get(self.name, (1.7e11 if self.name == "amx" else 1e11) * self.depth)


try:
    from . import _integer
except ImportError:  # installed without a compiler, or on another kind of processor
    VARIANTS: tuple[Variant, ...] = ()
else:
    VARIANTS = tuple(Variant(*each) for each in _integer.variants())


def variant_for(bits: int) -> Variant | None:
    """The fastest that runs here and holds integers of that size."""
    return next((each for each in VARIANTS if bits * each.depth <= 32), None)


@dataclass
class Packed:
    """Room for a block. `pack` or `round` fills it."""

    variant: Variant
    words: np.ndarray  # (panels, runs, header and lines, WIDTH)
    scaled: bool = False
    """Whether its numbers stand for multiples of steps. Products of others are exact."""

    @staticmethod
    def of(
        variant: Variant,
        shape: tuple[int, ...],
        run: int,
        workspace: Workspace,
        key: str = "packed",
    ) -> "Packed":
        """In the workspace's memory, with runs of at most `run` samples, a multiple of eight."""
        n, d = shape
        runs = -(-n // run)
        room = _GROUP * -(-n // (_GROUP * runs))  # as even as can be, which wastes the least
        shape = -(-d // WIDTH), runs, _HEADER + room // variant.depth, WIDTH
        size = shape[0] * runs * shape[2] * WIDTH
        memory = workspace.buffer(key, (size + WIDTH,), np.int32)
        skip = -memory.ctypes.data % 64 // 4
        return Packed(variant, memory[skip : skip + size].reshape(shape))

    @property
    def run(self) -> int:
        """The samples in each run but the last."""
        return (self.words.shape[2] - _HEADER) * self.variant.depth

    def pack(self, block: np.ndarray, origin: np.ndarray | float, tallies: int = 0) -> np.ndarray:
        """Take in z = block − origin, of whole numbers, and return 0, 1 or 4 tallies of a feature.

        They are Σz, Σz², the largest Σz² of a run up to 2³¹ − 1, and the largest of two samples.
        """
        return self._pack(block, origin, tallies, None)

    def round(
        self, block: np.ndarray, origin: np.ndarray, seed: int, steps: np.ndarray, row: int
    ) -> np.ndarray:
        """Take in z = block − origin in fixed point, and return each feature's Σz and Σ step².

        Each run raises one row of `steps` to its own: `row`, then the next, and so on round.
        """
        self.scaled = True
        bits = block if block.dtype.char in "fe" else block.view(np.uint16)  # of bfloat16
        return self._pack(bits, origin, 2, (seed, steps, row % len(steps)))

    def with_steps(self, steps: np.ndarray) -> "Packed":
        """Once packed, make each feature's whole numbers stand for multiples of a float32."""
        lines = np.pad(steps, (0, padded(len(steps)) - len(steps))).reshape(-1, 1, WIDTH)
        self.words[:, :, 0].view(np.float32)[:] = lines
        self.scaled = True
        return self

    def _pack(
        self,
        block: np.ndarray,
        origin: np.ndarray | float,
        tallies: int,
        rounding: tuple[int, np.ndarray, int] | None,
    ) -> np.ndarray:
        d = block.shape[1]
        vectors = np.zeros((1 + tallies, padded(d)))
        vectors[0, :d] = origin
        _integer.pack(self.variant, self.words, block, vectors[0], vectors[1:], rounding)
        return vectors[1:, :d]


def padded(d: int) -> int:
    """So many features, in whole panels."""
    return d + -d % WIDTH


def footprint(variant: Variant, d: int, run: int) -> tuple[int, int]:
    """The bytes of packing, and of moving the sums to another origin: fixed, and for each row."""
    per_run = padded(d) * 4 * (_HEADER + _GROUP // variant.depth)
    fixed = run * _SCRATCH + per_run + 8 * 5 * padded(d)  # with the origin and the tallies
    return fixed + tiles.outer_footprint(d), padded(d) * 4 // variant.depth + -(-per_run // run)


def add_products(out: np.ndarray, left: Packed, right: Packed) -> None:
    """Add leftᵀ right to `out`, whose rows are contiguous."""
    _integer.multiply(
        left.variant, out, left.words, right.words, False, left.scaled or right.scaled
    )


def add_symmetric(out: np.ndarray, z: Packed, threads: int = 1) -> None:
    """Add zᵀz to the upper triangle of `out`. What lies below is left finite but meaningless."""
    height = len(z.words) if threads == 1 else min(_BAND, -(-len(z.words) // (4 * threads)))

    def add_band(top: int) -> None:
        band = out[WIDTH * top : WIDTH * (top + height), WIDTH * top :]
        _integer.multiply(
            z.variant, band, z.words[top : top + height], z.words[top:], True, z.scaled
        )

    tiles.in_parallel(add_band, range(0, len(z.words), height), threads)
