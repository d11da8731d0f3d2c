"""From shapes and a budget to blocks and spans. Nothing here reads data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import ceil

from .._errors import InputError, enough, size_text
from .._protocols import Demand, Matrix

# Below this share of its preferred slice a pass slows more than another worker gains.
_BRISK = 8
_FEWEST_ROWS = 16
# So much of one reader's fixed buffers counts as the interpreter's, like the libraries themselves.
LIBRARY_BUFFERS = 8 * 10**6


@dataclass(frozen=True)
class Capacity:
    memory: int
    """The budget of this process."""

    workers: int

    slot: int | None = None
    """On a cluster, the bytes for each worker."""

    nearby: int = 0
    """How many of a cluster's workers are on this machine, and take from `memory` too."""


@dataclass(frozen=True)
class Schedule:
    axis: int
    block: int
    """The most rows in one read."""

    rows: int
    """The most rows in one slice of a block, as a pass gets it."""

    workers: int
    threads: int
    """For each worker. More than one when threads share a state."""

    memory: int
    """The peak in this process."""


class OverBudget(InputError):
    def __init__(self, needed: int, allowed: int, message: str = "") -> None:
        self.needed = needed
        super().__init__(
            message
            or f"This job needs {size_text(needed)} of memory and the budget is "
            f"{size_text(allowed)}. Use {enough(needed)} or more."
        )


def plan(matrix: Matrix, demand: Demand, capacity: Capacity) -> Schedule:
    """The fastest schedule that fits, and no larger than speed calls for."""
    if capacity.slot is not None:
        demand = replace(demand, per_thread=None)  # a Dask task has one thread
    slot, buffers = capacity.slot or 0, min(matrix.footprint(demand.axis, 1), LIBRARY_BUFFERS)

    def sizes(block: int, rows: int, workers: int, threads: int) -> tuple[int, int]:
        """The peak in this process, and on each worker of a cluster."""
        worker = matrix.footprint(demand.axis, block) + demand.state + rows * demand.per_row
        worker += (threads - 1) * (demand.per_thread or 0)
        here, there = workers * worker - buffers, 0
        if capacity.slot is not None:
            driver, there = _on_cluster(matrix, demand, block, rows, worker - buffers)
            here = driver + min(workers, capacity.nearby) * there
        return matrix.resident + max(demand.held + demand.constants + here, demand.after), there

    options = list(_options(matrix, demand, capacity.workers))
    for option in options:
        here, there = sizes(*option)
        if here <= capacity.memory and there <= slot:
            return Schedule(demand.axis, *option, here)
    here, there = sizes(*options[-1])
    if there > slot:
        raise OverBudget(
            there,
            slot,
            f"This job needs {size_text(there)} for each thread of a Dask worker, and has "
            f"{size_text(slot)}. Give the workers more memory or fewer threads.",
        )
    raise OverBudget(here, capacity.memory)


def _on_cluster(
    matrix: Matrix, demand: Demand, block: int, rows: int, worker: int
) -> tuple[int, int]:
    """The bytes that a pass takes on the driver and on each worker. What travels is held twice."""
    sent = 0 if matrix.portable else matrix.footprint(demand.axis, block)
    if not matrix.portable and matrix.nonzeros is None:
        sent = max(sent, Matrix.footprint(matrix, demand.axis, block))
    returned = 0 if demand.state else rows * demand.per_row  # a pass without a state writes
    merging = 3 * demand.state  # both states, and their sum
    there = max(worker + 2 * sent, merging) + 2 * demand.constants
    driver = 2 * demand.state + demand.constants + 3 * sent + 2 * returned
    return driver, there + matrix.resident * matrix.portable


def _options(matrix: Matrix, demand: Demand, cores: int) -> Iterator[tuple[int, int, int, int]]:
    """Each (block, rows, workers, threads) worth trying: the fastest first, the smallest last."""
    length = max(matrix.shape[demand.axis], 1)
    chunk = min(matrix.chunks[demand.axis], length)
    best = min(demand.rows, length)
    slices = [best]
    while slices[-1] > (_FEWEST_ROWS if best > _FEWEST_ROWS else 1):
        slices.append(ceil(slices[-1] / 2))
    brisk = [rows for rows in slices if rows * _BRISK >= best]

    def teams(block: int) -> Iterator[tuple[int, int]]:
        for workers in _countdown(min(cores, ceil(length / block))):
            if demand.per_thread is not None and cores // workers > 1:
                yield workers, cores // workers
            yield workers, 1

    # Whole chunks come first, so that none is decoded twice; then parts of a chunk, in few reads.
    for parts in _doubling(chunk):
        grain = ceil(chunk / parts)
        for workers, threads in teams(max(best, grain)):
            for rows in brisk:
                block = max(rows // grain, 1) * grain
                yield block, ceil(block / ceil(block / rows)), workers, threads
        if grain <= brisk[-1]:
            break
    for rows in slices:
        yield rows, rows, 1, 1


def _countdown(count: int) -> Iterator[int]:
    while count:
        yield count
        count = count * 7 // 8


def _doubling(limit: int) -> Iterator[int]:
    return (2**power for power in range(limit.bit_length() + 1))


def split(matrix: Matrix, axis: int, whole: range, parts: int, alignment: int = 1) -> list[range]:
    """Cut a range into nearly equal spans, on chunk edges or at multiples of `alignment`."""
    cuts, chunk = [whole.start], matrix.chunks[axis]
    for part in range(1, parts):
        ideal = whole.start + len(whole) * part // parts
        if alignment > 1:
            cut = round(ideal / alignment) * alignment
        elif chunk <= 2 * len(whole) / parts and ideal:
            before = max(ideal - chunk, 0)
            cut = matrix.block_end(axis, before, max(ideal - before + chunk // 2, chunk))
        else:  # there are too few chunks to go round
            cut = ideal
        cuts.append(min(max(cut, cuts[-1]), whole.stop))
    return [range(start, stop) for start, stop in pairwise([*cuts, whole.stop])]
