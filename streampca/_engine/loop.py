"""The one loop that reads data."""

from collections.abc import Iterator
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


class Monitor(Protocol):
    """A worker's line to the caller."""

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
    cacheable = share * task.matrix.stored_size <= usable_memory()
    keeper = task.checkpoint.keeper(span) if task.checkpoint else None
    if keeper:
        state, done = keeper.restore(state)
        monitor.advance(done - span.start)
    try:
        with Workspace(schedule.threads, cacheable=cacheable) as workspace:
            # Blocks are cut from the span's start even on resuming, so that the bits are the same.
            for start, stop in blocks(task, span):
                if stop <= done:
                    continue
                block = read(task.matrix, schedule.axis, slice(start, stop), workspace)
                while done < stop:
                    end = min(done + schedule.rows, stop)
                    whole = end - done == stop - start
                    rows = block if whole else block[done - start : end - start]
                    state = task.pass_.add(state, done, rows, workspace)
                    monitor.advance(end - done)
                    done = end
                    if monitor.stopping():
                        raise Abandoned
                    if keeper and (done == span.stop or keeper.due()):
                        keeper.save(state, done)
                block = rows = None  # the next read may need their memory
    except Abandoned:  # also from a read or a write that was waiting for a cluster's driver
        if keeper:
            keeper.save(state, done)
        raise
    return state


def blocks(task: Task[State], span: range) -> Iterator[tuple[int, int]]:
    """The start and stop of each block of a span."""
    start, schedule = span.start, task.schedule
    while start < span.stop:
        stop = min(task.matrix.block_end(schedule.axis, start, schedule.block), span.stop)
        yield start, stop
        start = stop


def copy_samples(matrix: Matrix, samples: slice) -> Block:
    with Workspace() as workspace:
        return read(matrix, SAMPLES, samples, workspace).copy()


def read(matrix: Matrix, axis: int, rows: slice, workspace: Workspace) -> Block:
    """A range of samples or, transposed, of features."""
    across = slice(0, matrix.shape[1 - axis])
    if axis == SAMPLES:
        return matrix.read(rows, across, workspace)
    block = matrix.read(across, rows, workspace).T
    return block if isinstance(block, np.ndarray) else block.tocsr()


@dataclass(frozen=True)
class Nothing:
    """The state of a pass whose result is in its sink."""


@dataclass(frozen=True)
class Writing:
    """The pass that transforms each block into a sink."""

    transform: Transform
    sink: Sink

    def empty(self) -> Nothing:
        return Nothing()

    def add(self, state: Nothing, start: int, block: Block, workspace: Workspace) -> Nothing:
        self.sink.write(start, self.transform(start, block, workspace), workspace)
        return state

    def merge(self, left: Nothing, right: Nothing) -> Nothing:
        return left
