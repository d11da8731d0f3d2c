"""Packs blocks for the integer multiplication in `c/`. The layout is in `c/panels.h`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._parallel import in_parallel
from ..._workspace import Workspace
from .. import tiles

WIDTH = 16
"""The number of features in a panel."""

_GROUP = 8  # a run has room for a multiple of this many samples
_HEADER = 5  # the lines of a run that come before its samples; the first holds the steps
_SCRATCH = 352  # the bytes that packing takes for each sample of one run
_BAND = 16  # the panels on the left that one thread takes at a time


class Variant(NamedTuple):
    name: str
    """The name of the instruction set."""
    depth: int
    """The number of samples in a 32-bit word."""

    @property
    def wide(self) -> bool:
        """Return whether a run's sums may take more than 32 bits."""
        return self == ("amx", 2)

    @property
    def speed(self) -> float:
        """Return the speed in the unit of `Kernel.speed`.

        AVX-512 without VNNI is slower than AVX2 here, since only old cores have it.
        """
        speeds = {"avx2": 1.5e11, "avx512": 1.2e11, "avx512-vnni-amd": 2.4e11}
        return speeds.get(self.name, (1.7e11 if self.name == "amx" else 1e11) * self.depth)

    @property
    def outruns_float32(self) -> bool:
        """Return whether this variant multiplies faster than BLAS does in float32.

        With AVX-512 but no VNNI, both do 32 multiplications in a cycle. The integers then lose,
        since they must first be rounded and packed.
        """
        return self.name != "avx512"

    @property
    def fastest_run(self) -> int:
        """Return the samples in a rounded run, beyond which a longer run gains nothing.

        AVX2's loop reads a run four times, so it slows once two runs overflow the L1 cache.
        """
        return 256 if self.name == "avx2" else 512


try:
    from . import _integer
except ImportError:  # installed without a compiler, or on another kind of processor
    VARIANTS: tuple[Variant, ...] = ()
else:
    VARIANTS = tuple(Variant(*each) for each in _integer.variants())


def variant_for(bits: int) -> Variant | None:
    """Return the fastest variant that this processor runs for integers of `bits` bits."""
    return next((each for each in VARIANTS if bits * each.depth <= 32), None)


def request_variant(bits: int) -> Variant | None:
    """Return the fastest variant for `bits` bits that the system lets this process multiply with.

    Linux grants AMX only on request, and that changes the process for good. So this is called by
    the worker that is about to multiply a block, and plans use `variant_for`. A variant that is
    refused is no longer offered by either.
    """
    global VARIANTS
    while (variant := variant_for(bits)) and not _integer.request(variant):
        VARIANTS = tuple(each for each in VARIANTS if each.name != variant.name)
    return variant


@dataclass
class Packed:
    """Memory for one block in the packed layout. `pack` or `round` fills it."""

    variant: Variant
    words: np.ndarray  # (panels, runs, header and lines, WIDTH)
    scaled: bool = False
    """True if the integers stand for multiples of a step. Otherwise their products are exact."""

    @staticmethod
    def of(
        variant: Variant,
        shape: tuple[int, ...],
        run: int,
        workspace: Workspace,
        key: str = "packed",
    ) -> "Packed":
        """Make room in the workspace for a block of this shape.

        Each run holds at most `run` samples, which must be a multiple of eight.
        """
        n, d = shape
        runs = -(-n // run)
        # Runs of nearly equal length waste the least room.
        room = _GROUP * -(-n // (_GROUP * runs))
        shape = -(-d // WIDTH), runs, _HEADER + room // variant.depth, WIDTH
        size = shape[0] * runs * shape[2] * WIDTH
        memory = workspace.buffer(key, (size + WIDTH,), np.int32)
        skip = -memory.__array_interface__["data"][0] % 64 // 4
        return Packed(variant, memory[skip : skip + size].reshape(shape))

    @property
    def run(self) -> int:
        """Return the number of samples in each run but the last."""
        return (self.words.shape[2] - _HEADER) * self.variant.depth

    def pack(self, block: np.ndarray, origin: np.ndarray | float, tallies: int = 0) -> np.ndarray:
        """Pack the whole numbers z = block − origin, and return 0, 1 or 4 tallies for each feature.

        The tallies are Σz, Σz², the largest Σz² of a run up to 2³¹ − 1, and the largest Σz² of two
        samples.
        """
        return self._pack(block, origin, tallies, None)

    def round(
        self, block: np.ndarray, origin: np.ndarray, seed: int, steps: np.ndarray, row: int
    ) -> np.ndarray:
        """Round z = block − origin to fixed point, and return each feature's Σz and Σ step².

        Each run records its steps in one row of `steps`, where they exceed what is there. The first
        run uses `row`, and later runs use the following rows, wrapping around.
        """
        self.scaled = True
        # bfloat16 is passed to the C code as its bits.
        bits = block if block.dtype.char in "fe" else block.view(np.uint16)
        return self._pack(bits, origin, 2, (seed, steps, row % len(steps)))

    def with_steps(self, steps: np.ndarray) -> "Packed":
        """Make each feature's packed integers stand for multiples of its float32 step."""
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
    """Round a count of features up to whole panels."""
    return d + -d % WIDTH


def footprint(variant: Variant, d: int, run: int) -> tuple[int, int]:
    """Return the bytes to pack rows and to move the sums' origin: fixed, and for each row."""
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
    if threads == 1:
        _integer.multiply(z.variant, out, z.words, z.words, True, z.scaled)
        return
    height = min(_BAND, -(-len(z.words) // (4 * threads)))

    def add_band(top: int) -> None:
        band = out[WIDTH * top : WIDTH * (top + height), WIDTH * top :]
        _integer.multiply(
            z.variant, band, z.words[top : top + height], z.words[top:], True, z.scaled
        )

    in_parallel(add_band, range(0, len(z.words), height), threads)
