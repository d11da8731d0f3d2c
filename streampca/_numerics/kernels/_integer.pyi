"""A packed array is int32 (panels, runs, 5 + lines, 16), and starts on a cache line.

Where there are D entries for d features, D is d rounded up to whole panels.
"""

import numpy as np

def variants() -> list[tuple[str, int]]:
    """The name and depth of each that runs on this processor, fastest first."""

def request(variant: tuple[str, int], /) -> bool:
    """Ask the system to let this process multiply with a variant, and return whether it may.

    Only AMX needs permission. `multiply` asks too, and raises an error if it is refused.
    """

def pack(
    variant: tuple[str, int],
    packed: np.ndarray,
    block: np.ndarray,
    origin: np.ndarray,
    tallies: np.ndarray,
    rounding: tuple[int, np.ndarray, int] | None,
    /,
) -> None:
    """Pack z = block − origin. The block (n, d) has any strides, and the origin (D,) is float64.

    Without `rounding`, the block is of 8-bit or 16-bit integers. The tallies, zeros on entry, are
    (0, D), (1, D) or (4, D): Σz; Σz²; the largest Σz² of a run, which stops at 2³¹ − 1; and the
    largest Σz² of two samples.

    With it, the block is of float32, float16, or the bits of bfloat16 as uint16. The tallies (2, D)
    are Σz and Σ step². `rounding` holds the dither's seed, a float32 table (m, D), and a row of it.
    That row is raised to the first run's steps, the next to the second's, and so on round.
    """

def multiply(
    variant: tuple[str, int],
    out: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    upper: bool,
    scaled: bool,
    /,
) -> None:
    """Add leftᵀ right to float64 `out`, or with `upper` only its tiles on and above the diagonal.

    Only with `scaled` do the runs' steps and means count. Without it the sums are exact.
    """
