"""What runs on Dask's workers, and their line to the driver.

A task talks to the driver by Dask's events, which are small and pass through the scheduler. Blocks
that only the driver can read or store wait in a mailbox, which the driver visits by `Client.run`.
A task waits until it has been served, so each has at most one block under way.
"""

import asyncio
import ctypes
import os
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import count
from queue import Empty, SimpleQueue
from time import monotonic
from traceback import format_exception
from typing import Any, Generic
from uuid import uuid4

import numpy as np
from distributed import Reschedule, get_worker

from .._blas import blas_threads
from .._errors import StreamPCAError
from .._protocols import SAMPLES, Block, Matrix, State
from .._workspace import Workspace
from .checkpoint import Keeper
from .loop import Abandoned, Task, Writing, run_span

_mailbox: dict[str, tuple[bytes, SimpleQueue[bytes]]] = {}
_PROCESS, _tickets = uuid4().hex, count()

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


@dataclass(frozen=True)
class Order(Generic[State]):
    """A task as it travels: pickled once, since Dask would search its fields for futures."""

    task: Task[State]
    topic: str  # of the driver's events
    interval: float  # seconds between reports of progress


@dataclass(frozen=True)
class Failed:
    """Stands for a state. Dask logs a task that raises, with arguments that may hold secrets."""

    error: bytes


class Line:
    """Implements `Monitor` for the task that this thread runs."""

    def __init__(self, order: Order[Any], span: range) -> None:
        self._order, self._span, self._worker = order, span, get_worker()
        self._dask_task = self._worker.state.tasks[self._worker.get_current_task()]
        self._done, self._next = 0, monotonic() + order.interval

    def advance(self, rows: int) -> None:
        self._done += rows
        if monotonic() >= self._next or self._done == len(self._span):
            self._next = monotonic() + self._order.interval
            self.tell("progress", self._span.start, self._done)

    def stopping(self) -> bool:
        # Dask cancels the task when the driver lets go of it, even by being killed.
        return self._dask_task.state == "cancelled" or self._worker.status.name == "closing"

    def tell(self, *message: Any) -> None:
        self._worker.log_event(self._order.topic, message)

    def ask(self, request: tuple[Any, ...], parcel: bytes = b"") -> bytes:
        ticket, answers = f"{_PROCESS}-{next(_tickets)}", SimpleQueue[bytes]()
        _mailbox[ticket] = parcel, answers
        try:
            self.tell("request", self._worker.address, ticket, request)
            while not self.stopping():
                with suppress(Empty):
                    return answers.get(timeout=0.1)
            raise Abandoned
        finally:
            del _mailbox[ticket]


def exchange(ticket: str, answer: bytes) -> bytes | None:
    """The driver's visit: it leaves an answer and takes the parcel, if the task still waits."""
    if waiting := _mailbox.get(ticket):
        waiting[1].put(answer)
    return waiting[0] if waiting else None


class Outline(Matrix):
    """Stands for a matrix that cannot travel: its shape, and where its blocks end."""

    def __init__(self, matrix: Matrix, edges: list[int]) -> None:
        self.name, self.dtype, self.edges = matrix.name, matrix.dtype, np.array(edges)
        self.axes = type(matrix.axes)(matrix.shape)
        self.fetch: Any = None  # from two slices to a block, set where it is read

    def block_end(self, axis: int, start: int, length: int) -> int:
        return min(int(self.edges[self.edges.searchsorted(start, "right")]), start + length)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> Block:
        return self.fetch(samples, features)

    def stamp(self) -> str:
        return self.name


@dataclass(frozen=True)
class Courier:
    """Stands for a sink that only the driver can write to."""

    line: Line | None = None
    alignment: int = 1
    portable: bool = True

    def write(self, start: int, block: np.ndarray, workspace: Workspace) -> None:
        assert self.line
        self.line.ask(("write", start), pickle.dumps(block, 5))


def fold(payload: bytes, span: range, values: np.ndarray | None = None) -> Any:
    """The state of one span. `values` are its rows, if Dask has computed them."""
    order: Order[Any] = pickle.loads(payload)
    task, line = order.task, Line(order, span)

    def from_driver(samples: slice, features: slice) -> Block:
        return pickle.loads(
            line.ask(("read", samples.start, samples.stop, features.start, features.stop))
        )

    def from_values(*ranges: slice) -> Block:
        assert values is not None
        rows = ranges[task.schedule.axis]
        rows = slice(rows.start - span.start, rows.stop - span.start)
        return values[rows] if task.schedule.axis == SAMPLES else values[:, rows]

    if isinstance(task.matrix, Outline):
        task.matrix.fetch = from_driver if values is None else from_values
    if isinstance(task.pass_, Writing) and isinstance(task.pass_.sink, Courier):
        task = replace(task, pass_=replace(task.pass_, sink=Courier(line)))
    return _guarded(order, lambda: run_span(task, span, line))


def merge(payload: bytes, left: Any, right: Any) -> Any:
    """Two states as one. `left` is copied: Dask keeps it for retries, perhaps read-only."""
    order: Order[Any] = pickle.loads(payload)
    return _guarded(order, lambda: order.task.pass_.merge(deepcopy(left), right), left, right)


def keep(payload: bytes, state: Any, keeper: Keeper, done: int) -> Any:
    """Save a state on its way."""
    return _guarded(pickle.loads(payload), lambda: keeper.save(state, done), state) or state


def _guarded(order: Order[Any], work: Callable[[], Any], *states: Any) -> Any:
    """The result of `work`, unless it fails or one of the states that it needs has."""
    for state in states:
        if isinstance(state, Failed):
            return state
    try:
        with blas_threads(1), _reusing_memory():
            return work()
    except Abandoned:
        raise Reschedule from None  # for another worker, if this one is closing
    except Exception as error:
        if not isinstance(error, StreamPCAError):
            error.add_note("On a Dask worker:\n" + "".join(format_exception(error)))
        try:
            pickle.loads(parcel := pickle.dumps(error))
        except Exception:
            parcel = pickle.dumps(StreamPCAError(f"A Dask worker failed: {error!r}"))
        get_worker().log_event(order.topic, ("error", parcel))  # so that the others stop now
        return Failed(parcel)


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Dask's nanny has glibc give back whatever is freed, so every temporary faults in afresh."""
    nannys = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if nannys.isdigit() else None
    if mallopt:
        mallopt(_M_MMAP_THRESHOLD, 2**23)
        mallopt(_M_TRIM_THRESHOLD, 2**24)
    try:
        yield
    finally:
        if mallopt:
            mallopt(_M_MMAP_THRESHOLD, 2**17)  # glibc's default
            mallopt(_M_TRIM_THRESHOLD, int(nannys))


async def drain(token: str, dask_worker: Any) -> None:
    """Return when this worker runs no task of a cancelled pass, and will start none."""
    live = {"waiting", "ready", "constrained", "executing", "cancelled", "resumed"}
    tasks = dask_worker.state.tasks
    while any(task.state in live and token in str(key) for key, task in tasks.items()):
        await asyncio.sleep(0.01)
