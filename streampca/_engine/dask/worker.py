"""The tasks that run on Dask's workers."""

import asyncio
import pickle
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from time import monotonic
from traceback import format_exception
from typing import Any

import numpy as np
from distributed import Reschedule, get_client, get_worker

from ..._blas import blas_threads
from ..._errors import StreamPCAError
from ..._protocols import SAMPLES, Block, Matrix
from ..._workspace import Workspace
from ..loop import Abandoned, Task, copy_samples, run_span

# A pass is known by its topic. `_running` has an entry for each task that is running in this
# process, and `_stopped` holds the passes that were stopped.
_running: list[str] = []
_stopped: set[str] = set()


@dataclass(frozen=True)
class Assignment:
    """The input that all tasks of a pass share.

    It is sent pickled, or Dask would search it for futures.
    """

    task: Task[Any]
    topic: str  # the topic under which workers send events to the driver
    interval: float  # seconds between reports of progress


@dataclass(frozen=True)
class Failed:
    """A pickled error, which a task returns instead of raising it.

    Dask would log a raised error, with any secrets in it.
    """

    error: bytes


class Given(Matrix):
    """Replaces a matrix that workers cannot read. Each task is given the values of its span."""

    def __init__(self, matrix: Matrix, axis: int) -> None:
        self.name, self.dtype, self.shape = matrix.name, matrix.dtype, matrix.shape
        self.axis, self.start = axis, 0
        self.values: Block = None

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        rows = (samples, features)[self.axis]
        rows = slice(rows.start - self.start, rows.stop - self.start)
        block = self.values[rows] if self.axis == SAMPLES else self.values[:, rows]
        # An array from the network may lie at any address. NumPy would then sum it in place of the
        # C code, and the last bits would differ from run to run.
        is_unaligned = isinstance(block, np.ndarray) and not block.flags.aligned
        return block.copy(order="K") if is_unaligned else block

    def stamp(self) -> str:
        return self.name


@dataclass(frozen=True)
class Returned:
    """Replaces a sink that workers cannot write to. Its blocks are the task's result."""

    blocks: dict[int, np.ndarray] = field(default_factory=dict)  # keyed by the first row
    alignment: int = 1
    portable: bool = True

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        self.blocks[start] = block.copy()


class _Monitor:
    def __init__(self, assignment: Assignment, span: range) -> None:
        self._assignment, self._span, self._done = assignment, span, 0
        self._next = monotonic() + assignment.interval

    def advance(self, rows: int) -> None:
        self._done += rows
        if (due := monotonic() >= self._next) or self._done == len(self._span):
            message = "progress", self._span.start, self._done
            get_worker().log_event(self._assignment.topic, message)
        if due:
            # No checkpoint is saved: another worker may have gone further with this span.
            if not _is_wanted() and not self.stopping():
                raise Reschedule
            self._next = monotonic() + self._assignment.interval

    def stopping(self) -> bool:
        return self._assignment.topic in _stopped


def _is_wanted() -> bool:
    """Return whether the scheduler still expects this thread's task.

    Dask never interrupts a task, so the task must ask. The answer is no if the driver was killed,
    or if this worker is closing or was cut off.
    """
    worker = get_worker()
    try:
        keys = get_client().processing([worker.address])[worker.address]
    except Exception:  # the scheduler is gone, or no longer knows this worker
        return False
    return worker.get_current_task() in keys


def fold(payload: bytes, span: range, values: Block = None) -> Any:
    """Run the pass over one span. Return its state, or its output if the driver writes that."""

    def work(assignment: Assignment) -> Any:
        task = assignment.task
        if isinstance(task.matrix, Given):
            task.matrix.start, task.matrix.values = span.start, values
        state = run_span(task, span, _Monitor(assignment, span))
        return task.sink.blocks if isinstance(task.sink, Returned) else state

    return _guarded(payload, work)


def merge(payload: bytes, left: Any, right: Any) -> Any:
    """Merge two states.

    `left` is copied first, since Dask keeps it for retries and it may be read-only.
    """
    return _guarded(payload, lambda it: it.task.pass_.merge(deepcopy(left), right), left, right)


def peek(payload: bytes, ranges: list[slice]) -> list[Block]:
    return copy_samples(pickle.loads(payload), ranges)


def _guarded(payload: bytes, work: Callable[[Assignment], Any], *states: Any) -> Any:
    """Return the result of `work`, or a `Failed` if it raises or if one of `states` has failed."""
    for state in states:
        if isinstance(state, Failed):
            return state
    assignment: Assignment = pickle.loads(payload)
    _running.append(assignment.topic)
    try:
        if assignment.topic in _stopped:
            raise Abandoned
        with blas_threads(1):
            return work(assignment)
    except Abandoned:
        return Failed(pickle.dumps(Abandoned()))  # the driver has stopped waiting for this task
    except Reschedule:
        raise
    except Exception as error:
        if not isinstance(error, StreamPCAError):
            error.add_note("On a Dask worker:\n" + "".join(format_exception(error)))
        try:
            pickle.loads(pickled := pickle.dumps(error))
        except Exception:
            pickled = pickle.dumps(StreamPCAError(f"A Dask worker failed: {error!r}"))
        # Tell the driver at once, so that it stops the other tasks.
        get_worker().log_event(assignment.topic, ("error", pickled))
        return Failed(pickled)
    finally:
        _running.remove(assignment.topic)


async def stop(topic: str) -> None:
    """Stop the tasks of a pass on this worker, and wait until none is running."""
    _stopped.add(topic)
    while topic in _running:
        await asyncio.sleep(0.01)
