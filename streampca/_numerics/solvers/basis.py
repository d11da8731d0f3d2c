"""Keeps the rows of a basis orthonormal.

Rows may be a million entries long, so the work is done in place, in strips.
"""

import numpy as np

from ..._blas import matmul, suited_to

_STRIP = 2**18  # the most entries in a temporary array


def strips(rows: int, d: int) -> list[slice]:
    width = max(_STRIP // max(rows, 1), 256)
    return [slice(start, start + width) for start in range(0, d, width)]


def rotate(rows: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Compute mixing @ rows in place, and return the leading rows, which hold the result."""
    for strip in strips(*rows.shape):
        rows[: len(mixing), strip] = mixing @ rows[:, strip]
    return rows[: len(mixing)]


def deflate(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Take the span of an orthonormal basis out of the rows, and return what was taken."""
    overlap = rows @ basis.T
    for strip in strips(*rows.shape) if len(basis) else ():
        rows[:, strip] -= overlap @ basis[:, strip]
    return overlap


def orthonormalize(
    rows: np.ndarray, basis: np.ndarray, rng: np.random.Generator, keep: np.ndarray | None = None
) -> None:
    """Make the rows orthonormal, and orthogonal to `basis`, without losing their span.

    This is SVQB (Stathopoulos and Wu, 2002), repeated until a round finds little left to do.
    Rows that vanish are redrawn at random, within the features that `keep` marks.
    """
    while True:
        deflate(rows, basis)
        gram = matmul(rows, rows.T)
        lengths = np.sqrt(gram.diagonal())
        if (lost := lengths < 1e-100).any():
            for row in np.flatnonzero(lost):
                rows[row] = rng.standard_normal(rows.shape[1]) * (True if keep is None else keep)
            continue
        with suited_to(len(gram)):
            values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
        # Dependent rows are blown up from their rounding errors, and corrected by the next round.
        rotate(rows, (vectors / np.sqrt(np.maximum(values, 1e-15))).T / lengths)
        if values[0] > 0.25 and (abs(lengths - 1) < 0.25).all():
            return


def complete(components: np.ndarray, rank: int, keep: np.ndarray, seed: int) -> None:
    """Fill the rows past the rank, which the data does not determine, with orthonormal ones."""
    if rank == len(components):
        return
    rng = np.random.default_rng(seed)
    components[rank:] = 0
    for start in range(rank, len(components), 256):
        orthonormalize(components[start : start + 256], components[:start], rng, keep)


def fix_signs(components: np.ndarray, slack: np.ndarray) -> None:
    """Flip each row so that its largest entry is positive.

    If several entries are within the row's relative `slack` of the largest, the first one decides.
    """
    height = max(_STRIP // components.shape[1], 1)
    for top in range(0, len(components), height):
        rows, ties = components[top : top + height], slack[top : top + height, None]
        size = abs(rows)
        first = np.argmax(size >= size.max(axis=1, keepdims=True) * (1 - ties), axis=1)
        rows *= np.where(rows[np.arange(len(rows)), first] < 0, -1.0, 1.0)[:, None]
