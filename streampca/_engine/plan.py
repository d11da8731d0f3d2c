"""Plans a pass's blocks and spans from the matrix's shape and the budget. Nothing is read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import ceil

from .._errors import InputError, budget_for, enough
from .._protocols import Demand, Matrix
from .._text import size_text

# A slice may be this many times shorter than a pass prefers. Any shorter, and the pass slows by
# more than another worker gains.
_SHORTEST = 8
_FEWEST_ROWS = 8  # the fewest rows in a slice that repay its sweep over the pass's state
_SLOW_DECODING = 1e-3  # decoding counts as slow above this many seconds for a sample
# This many bytes of one reader's fixed buffers count as the interpreter's memory, as libraries do.
LIBRARY_BUFFERS = 8 * 10**6

# On a cluster:
CARRIED = 2**26  # bytes that travel with one task: enough to hide what a task costs
UNDER_WAY = 2  # such tasks for each thread, so that none waits for the driver
_LEAST = 2**24  # bytes of data that are worth a task
_STATES = 4  # a span's data is at least this many times the size of its state
_WAITING = 4  # states on a worker that wait to be merged
_SLOWEST = 3  # a thread may be this many times slower than the others without delaying a pass
_FINEST = 16  # the shortest span is one thread's share divided by this


@dataclass(frozen=True)
class Capacity:
    memory: int
    """The budget of this process, in bytes."""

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
    """The threads of each worker. There are several only if they share one state."""

    memory: int
    """The most bytes that the pass takes in this process."""

    shortest: int | None = None
    """The fewest rows that are worth a span, on a cluster with room for more spans than threads."""

    carried: int | None = None
    """On a cluster, the most rows of a span whose values or output travel with its task."""


class OverBudget(InputError):
    """A pass does not fit the memory of this process. `advice` gives other remedies."""

    def __init__(self, needed: int, allowed: int, advice: str = "") -> None:
        super().__init__(needed, allowed, advice)
        self.needed, self.allowed, self.advice = needed, allowed, advice

    def __str__(self) -> str:
        return f"{self._shortage()} {self.advice}".rstrip()

    def _shortage(self) -> str:
        return (
            f"This job needs {size_text(self.needed)} of memory and the budget is "
            f"{size_text(self.allowed)}. Use {enough(self.needed)} or more."
        )


class OverSlot(OverBudget):
    """A pass does not fit the memory of a cluster's workers."""

    def _shortage(self) -> str:
        return (
            f"This job needs {size_text(self.needed)} for each thread of a Dask worker, and has "
            f"{size_text(self.allowed)}. Give the workers more memory or fewer threads."
        )


@contextmanager
def suggesting_enough(replan: Callable[[str], object]) -> Iterator[None]:
    """Make a refusal suggest a budget that is enough for the whole job.

    A refusal knows only the first pass that does not fit, and which passes a job has depends on
    its budget. So `replan`, which plans the whole job with another `memory` and runs no pass, is
    called with each suggestion until one is accepted.
    """
    try:
        yield
    except OverBudget as first:
        last = first
        while not isinstance(last, OverSlot):
            try:
                replan(budget_for(last.needed))
            except OverBudget as refusal:
                last = refusal
                continue
            except InputError:
                pass  # a fault that is not about memory, which the next run reports
            last = OverBudget(last.needed, first.allowed, last.advice)
            break
        raise last from None


def in_one_block(matrix: Matrix, demand: Demand) -> Schedule | None:
    """Return a schedule that reads the whole matrix as one block, or None if that is too large.

    Such a pass takes so little memory that the budget need not be looked up.
    """
    length = max(matrix.shape[demand.axis], 1)
    worker = matrix.footprint(demand.axis, length) + demand.state + length * demand.per_row
    peak = max(demand.held + demand.constants + worker, demand.after)
    fits = length <= demand.rows and peak <= LIBRARY_BUFFERS
    return Schedule(demand.axis, length, length, 1, 1, peak) if fits else None


def plan(matrix: Matrix, demand: Demand, capacity: Capacity) -> Schedule:
    """Return the fastest schedule that fits. It takes no more memory than its speed requires."""
    on_cluster = capacity.slot is not None
    if on_cluster:
        demand = replace(demand, per_thread=None)  # a Dask task has one thread
    slot, buffers = capacity.slot or 0, min(matrix.footprint(demand.axis, 1), LIBRARY_BUFFERS)
    lazy = on_cluster and not matrix.portable and matrix.lazy() is not None

    def sizes(it: Schedule) -> tuple[int, int]:
        """Return the peak bytes in this process, and on each worker of a cluster."""
        worker = matrix.footprint(demand.axis, it.block) + demand.state + it.rows * demand.per_row
        worker += (it.threads - 1) * (demand.per_thread or 0)
        here, there = it.workers * worker - buffers, 0
        if on_cluster:
            driver, there = _on_cluster(matrix, lazy, demand, it, worker - buffers)
            here = driver + min(it.workers, capacity.nearby) * there
        return matrix.resident + max(demand.held + demand.constants + here, demand.after), there

    def fits(it: Schedule) -> bool:
        here, there = sizes(it)
        return here <= capacity.memory and there <= slot

    for option in _options(matrix, demand, capacity.workers):
        if fits(schedule := Schedule(demand.axis, *option, 0)):
            if on_cluster:
                schedule = next(filter(fits, _for_cluster(matrix, demand, schedule)))
            return replace(schedule, memory=sizes(schedule)[0])
    here, there = sizes(schedule)
    if there > slot:
        raise OverSlot(there, slot)
    # The need is given for a slice of the usual least length, even if a shorter one would do: a
    # stream's next block may be longer, and single rows are slow.
    usual, _ = sizes(replace(schedule, block=_FEWEST_ROWS, rows=_FEWEST_ROWS))
    raise OverBudget(max(here, usual), capacity.memory)


def _on_cluster(
    matrix: Matrix, lazy: bool, demand: Demand, schedule: Schedule, worker: int
) -> tuple[int, int]:
    """Return the bytes that a pass takes on the driver and on each worker."""
    axis, length = demand.axis, schedule.carried or _least_carried(matrix, schedule)
    sent = 0 if matrix.portable else matrix.footprint(axis, length)
    if not matrix.portable and matrix.nonzeros is None:
        sent = max(sent, Matrix.footprint(matrix, axis, length))
    # A pass without a state writes output, which may have to come back to the driver.
    returned = 0 if demand.state else length * demand.per_row
    merging = 3 * demand.state  # both states, and their sum
    there = max(worker + UNDER_WAY * (sent + returned), merging) + 2 * demand.constants
    there += _WAITING * demand.state if schedule.shortest else 0
    # What travels is held twice. The driver's own read counts, and so does what the scheduler
    # keeps of the tasks under way, since that may run in the driver's process.
    driver = 2 * (demand.state + returned) + demand.constants
    driver += 0 if matrix.portable else demand.state  # the sum so far
    driver += 0 if lazy else (2 + UNDER_WAY * schedule.workers) * sent
    return driver, there + matrix.resident * matrix.portable


def _least_carried(matrix: Matrix, schedule: Schedule) -> int:
    return schedule.rows if matrix.portable else schedule.block


def _for_cluster(matrix: Matrix, demand: Demand, schedule: Schedule) -> Iterator[Schedule]:
    """Yield the schedule with each length of spans worth trying, from the longest.

    The last one takes no more memory than the given schedule.
    """
    length, least = max(matrix.shape[demand.axis], 1), _least_carried(matrix, schedule)
    output = 0 if demand.state else demand.per_row
    row = max(matrix.shape[1 - demand.axis] * matrix.dtype.itemsize, output, 1)
    if matrix.nonzeros is not None:
        row = max(matrix.stored_size // length, output, 1)
    shortest = max(max(_LEAST, _STATES * demand.state) // row, schedule.block)
    most = min(max(CARRIED, _STATES * demand.state) // row, ceil(length / schedule.workers))
    for times in _countdown(max(ceil(most / least), 1)):
        if matrix.portable:
            yield replace(schedule, shortest=shortest, carried=times * least)
        yield replace(schedule, carried=times * least)


def _options(matrix: Matrix, demand: Demand, cores: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield each (block, rows, workers, threads) worth trying, from fastest to smallest."""
    length = max(matrix.shape[demand.axis], 1)
    chunk = min(matrix.chunks[demand.axis], length)
    # Data of only a few slices is cut finer, down to half a slice, so that more cores have a part.
    # If decoding is slow, as for photographs, each core has a part however short.
    least = 1 if matrix.decoding > _SLOW_DECODING else ceil(demand.rows / 2)
    best = min(demand.rows, length, max(ceil(length / cores), least))
    # A pass without a state may take single rows, and so may data of only a few.
    slices, fewest = [best], _FEWEST_ROWS if demand.state and best > 2 * _FEWEST_ROWS else 1
    while slices[-1] > fewest:
        slices.append(max(ceil(slices[-1] / 2), fewest))
    fast = [rows for rows in slices if rows * _SHORTEST >= best]

    def teams(block: int) -> Iterator[tuple[int, int]]:
        for workers in _countdown(min(cores, ceil(length / block))):
            if demand.per_thread is not None and cores // workers > 1:
                yield workers, cores // workers
            yield workers, 1

    # Whole chunks come first, so that none is decoded twice; then parts of a chunk, in few reads.
    for parts in _doubling(chunk):
        grain = ceil(chunk / parts)
        for workers, threads in teams(max(best, grain)):
            for rows in fast:
                block = max(rows // grain, 1) * grain
                yield block, ceil(block / ceil(block / rows)), workers, threads
        if grain <= fast[-1]:
            break
    for rows in slices:
        yield rows, rows, 1, 1


def _countdown(count: int) -> Iterator[int]:
    while count:
        yield count
        count = count * 7 // 8


def _doubling(limit: int) -> Iterator[int]:
    return (2**power for power in range(limit.bit_length() + 1))


def spans_of(matrix: Matrix, schedule: Schedule, whole: range, alignment: int = 1) -> list[range]:
    """Cut a range of rows into the spans that the workers take.

    Usually each worker gets one. On a cluster with room for more, long spans come first and ever
    shorter ones follow. Each is so small a part of what is left that a slow thread finishes it
    before the others run out of work.
    """
    share = len(whole) / schedule.workers
    if not schedule.shortest or share < 2 * schedule.shortest:
        spans = split(matrix, schedule.axis, whole, schedule.workers, alignment)
    else:
        least, cuts, at = max(schedule.shortest, share / _FINEST), [], float(whole.start)
        while (left := whole.stop - at) >= 1.5 * least:
            at += (size := max(left / (_SLOWEST * schedule.workers), least))
            cuts.append(_on_edge(matrix, schedule.axis, int(at), size, alignment))
        spans = _cut(whole, cuts)
    return [span for span in spans if span] or [whole]


def split(matrix: Matrix, axis: int, whole: range, parts: int, alignment: int = 1) -> list[range]:
    """Cut a range into nearly equal spans, on chunk edges or at multiples of `alignment`."""
    ideal = (whole.start + len(whole) * part // parts for part in range(1, parts))
    return _cut(whole, [_on_edge(matrix, axis, at, len(whole) / parts, alignment) for at in ideal])


def shortened(
    matrix: Matrix, schedule: Schedule, spans: list[range], alignment: int
) -> list[range]:
    """Cut the same rows into spans that are short enough to be sent with their tasks.

    The spans hold whole blocks where they can.
    """
    assert schedule.carried
    whole, cuts = range(spans[0].start, spans[-1].stop), []
    start = stop = whole.start
    while stop < whole.stop:
        end = matrix.block_end(schedule.axis, stop, min(schedule.block, schedule.carried))
        if end - start > schedule.carried and (edge := stop - stop % alignment) > start:
            cuts.append(start := edge)
        stop = end
    return _cut(whole, cuts)


def _on_edge(matrix: Matrix, axis: int, ideal: int, span: float, alignment: int) -> int:
    """Return where to end a span, near `ideal`: on a multiple of `alignment` or a chunk's edge."""
    chunk = matrix.chunks[axis]
    if alignment > 1:
        return round(ideal / alignment) * alignment
    if chunk > 2 * span or not ideal:  # there are too few chunks to go round
        return ideal
    before = max(ideal - chunk, 0)
    return matrix.block_end(axis, before, max(ideal - before + chunk // 2, chunk))


def _cut(whole: range, cuts: list[int]) -> list[range]:
    edges = accumulate([whole.start, *cuts, whole.stop], lambda a, b: min(max(a, b), whole.stop))
    return [range(start, stop) for start, stop in pairwise(edges)]
