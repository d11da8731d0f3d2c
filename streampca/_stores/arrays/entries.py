"""Copying sparse entries that can only be read in sequence to scratch space, sorted by sample."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ..._workspace import Workspace
from ..spool import Spooled, spool
from .sparse import PIECE, Entries, Lines, Scratch, sort_by_sample


def spool_entries(
    pieces: Iterable[Entries],
    shape: tuple[int, int],
    name: str,
    places: tuple[tuple[str, str], ...],
) -> Lines:
    """Copy pieces of entries, in any order, to scratch space, and return them as CSR rows.

    `places` names the file and the dataset from which the entries were read.
    """
    offsets, last, in_order = np.zeros(shape[0] + 1, np.int64), 0, True

    def tables() -> Iterator[np.ndarray]:
        nonlocal last, in_order
        yield np.empty((0, 3), np.int32)
        for samples, features, values in pieces:
            if len(samples):
                in_order &= last <= samples[0] and bool((samples[:-1] <= samples[1:]).all())
                last, first = samples[-1], samples.min()
                counts = np.bincount(samples - first)
                offsets[first + 1 :][: len(counts)] += counts
                yield _narrowed(np.column_stack([samples, features, values]))

    table = spool(tables(), name)
    np.cumsum(offsets, out=offsets)
    if in_order:
        data, indices = (_column(table, at) for at in (2, 1))
    else:
        data, indices = sort_by_sample(_in_pieces(table), offsets, shape[1], table.dtype, name)
    data = replace(data, sources=places, checksum=table.stamp(), resident=offsets.nbytes)
    return Lines.over(data, indices, offsets, shape[1])


def _narrowed(table: np.ndarray) -> np.ndarray:
    fits = table.dtype.kind == "i" and table.min() >= -(2**31) and table.max() < 2**31
    return table.astype(np.int32) if fits else table


def _column(table: Spooled, at: int) -> Scratch:
    return Scratch(
        name=table.name,
        shape=table.shape[:1],
        dtype=table.dtype,
        stored=table.scratch,
        offset=table.offset + at * table.dtype.itemsize,
        step=table.shape[1],
    )


def _in_pieces(table: Spooled) -> Iterator[Entries]:
    """Yield the entries of a table in pieces, each of which is sorted by sample."""
    count = table.shape[0]
    with Workspace() as workspace:
        for start in range(0, count, PIECE):
            piece = table.read(slice(start, min(start + PIECE, count)), slice(0, 3), workspace)
            samples, features, values = piece[np.argsort(piece[:, 0], kind="stable")].T
            yield samples, features, values
