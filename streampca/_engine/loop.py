"""The one loop that reads data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol

import numpy as np

from .._protocols import SAMPLES, Block, Matrix, Pass, Sink, State, Transform
from .._workspace import Workspace
from .checkpoint import Checkpoint
from .plan import Schedule
from .resources import usable_memory


@dataclass(frozen=True)
class Task(Generic[State]):
    """One pass over one matrix: all that a worker needs, in a form that pickles."""

    matrix: Matrix
    pass_: Pass[State]
    schedule: Schedule
    spans: list[range]
    checkpoint: Checkpoint | None = None

    @property
    def sink(self) -> Sink | None:
        return self.pass_.sink if isinstance(self.pass_, Writing) else None

    @property
    def driver_writes(self) -> bool:
        """Return whether, on a cluster, the output must come back to the calling process."""
        return self.sink is not None and not self.sink.portable


class Monitor(Protocol):
    """Takes a worker's reports of progress, and tells the worker when to stop."""

    def advance(self, rows: int) -> None: ...

    def stopping(self) -> bool: ...


class Abandoned(Exception):
    """The span was left unfinished because the caller asked."""


def run_span(task: Task[State], span: range, monitor: Monitor, team: int = 1) -> State:
    """Fold the pass over one span, going on from its checkpoint if there is one.

    `team` counts the spans that are known to be read on this machine.
    """
    schedule, state, done = task.schedule, task.pass_.empty(), span.start
    share = team * len(span) / max(task.matrix.shape[schedule.axis], 1)
    cacheable = task.matrix.in_memory or share * task.matrix.stored_size <= usable_memory()
    keeper = task.checkpoint.keeper(span) if task.checkpoint else None
    if keeper:
        state, done = keeper.restore(state)
        if task.sink and done < span.stop:
            # A sink may hold back the rows after a multiple of its alignment. Those were lost.
            done = max(done - done % task.sink.alignment, span.start)
        monitor.advance(done - span.start)
    with Workspace(schedule.threads, cacheable=cacheable) as workspace:
        # Blocks and slices are cut from the span's start even on resuming, for the same bits.
        for start, stop in blocks(task, span):
            if stop <= done:
                continue
            block = read(task.matrix, schedule.axis, slice(start, stop), workspace)
            for first in range(start, stop, schedule.rows):
                if (end := min(first + schedule.rows, stop)) <= done:
                    continue
                rows = block if end - first == stop - start else block[first - start : end - start]
                state = task.pass_.add(state, first, rows, workspace)
                monitor.advance(end - done)
                done, stopping = end, monitor.stopping()
                if keeper and (stopping or done == span.stop or keeper.due()):
                    keeper.save(state, done)
                if stopping:
                    raise Abandoned
            block = rows = None  # the next read may need their memory
    return state


def blocks(task: Task[State], span: range) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each block of a span."""
    start, schedule = span.start, task.schedule
    while start < span.stop:
        stop = min(task.matrix.block_end(schedule.axis, start, schedule.block), span.stop)
        yield start, stop
        start = stop


def copy_samples(matrix: Matrix, ranges: Sequence[slice]) -> list[Block]:
    with Workspace() as workspace:
        return [read(matrix, SAMPLES, samples, workspace).copy() for samples in ranges]


def read(matrix: Matrix, axis: int, rows: slice, workspace: Workspace) -> Block:
    """Read a range of samples, or a range of features as a transposed block."""
    across = slice(0, matrix.shape[1 - axis])
    if axis == SAMPLES:
        return matrix.read(rows, across, workspace)
    block = matrix.read(across, rows, workspace).T
    return block if isinstance(block, np.ndarray) else block.tocsr()


@dataclass(frozen=True)
class Nothing:
    """The empty state of a pass that writes its result to a sink."""


@dataclass(frozen=True)
class Writing:
    """The pass that transforms each block and writes the result to a sink."""

    transform: Transform
    sink: Sink

    def empty(self) -> Nothing:
        return Nothing()

    def add(self, state: Nothing, start: int, block: Block, workspace: Workspace) -> Nothing:
        self.sink.write(start, self.transform(start, block, workspace), workspace)
        return state

    def merge(self, left: Nothing, right: Nothing) -> Nothing:
        return left
