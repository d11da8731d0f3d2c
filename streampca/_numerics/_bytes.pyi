import numpy as np

def kernels() -> tuple[str, ...]:
    """The kernels that run on this processor, fastest first."""

def scratch_size(side: int, /) -> int:
    """The bytes of scratch that `add_tile` needs."""

def add_tile(
    kernel: str,
    out: np.ndarray,
    sums: np.ndarray,
    block: np.ndarray,
    scratch: np.ndarray,
    top: int,
    left: int,
    side: int,
    /,
) -> None:
    """Add zᵀz to out[top : top + side, left : left + side], with the GIL released.

    A tile on the diagonal skips most of what lies below it, and adds its features' Σz to `sums`.
    """
