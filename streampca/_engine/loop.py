"""The one loop that reads data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, Protocol

import numpy as np

from .._protocols import SAMPLES, Block, Matrix, Pass, Sink, State, Transform
from .._workspace import Workspace
from .checkpoint import Checkpoint
from .plan import Schedule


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


def run_span(task: Task[State], span: range, monitor: Monitor) -> State:
    """Fold the pass over one span, going on from its checkpoint if there is one."""
    matrix, schedule = task.matrix, task.schedule
    state, done = task.pass_.empty(), span.start
    keeper = task.checkpoint.keeper(span) if task.checkpoint else None
    if keeper:
        state, done = keeper.restore(state)
        monitor.advance(done - span.start)
    with Workspace(schedule.threads) as workspace:
        start = span.start
        while start < span.stop:
            # Blocks are cut from the span's start even on resuming, so that the bits are the same.
            stop = min(matrix.block_end(schedule.axis, start, schedule.block), span.stop)
            block = read(matrix, schedule.axis, slice(start, stop), workspace) if done < stop else 0
            while done < stop:
                end = min(done + schedule.rows, stop)
                rows = block if end - done == stop - start else block[done - start : end - start]
                state = task.pass_.add(state, done, rows, workspace)
                monitor.advance(end - done)
                done, stopping = end, monitor.stopping()
                if keeper and (stopping or done == span.stop or keeper.due()):
                    keeper.save(state, done)
                if stopping:
                    raise Abandoned
            start, block, rows = stop, None, None  # the next read may need their memory
    return state


def block_edges(task: Task[State]) -> Iterator[int]:
    """Where each block of the task ends."""
    schedule = task.schedule
    for span in task.spans:
        stop = span.start
        while stop < span.stop:
            yield (
                stop := min(task.matrix.block_end(schedule.axis, stop, schedule.block), span.stop)
            )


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
