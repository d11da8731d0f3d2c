"""Runs a pass on a Dask cluster: a task for each span, and their states merged in a fixed order."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from distributed import Client, KilledWorker
from distributed.comm.core import CommClosedError

from ..._blas import blas_threads
from ..._errors import InputError, StreamPCAError
from ..._protocols import SAMPLES, Block, Matrix, State
from ..._workspace import Workspace
from ..loop import Task, Writing, copy_samples
from ..plan import CARRIED, UNDER_WAY, shortened
from ..resources import Resources
from . import graph, worker
from .driver import Driver
from .members import Members, capacity_of

_REPORTS = 250  # the most reports of progress in a second, from all tasks together

Results: TypeAlias = Callable[[int], Iterator[tuple[int, Any]]]
"""A function that takes the row at which a pass resumes, and yields the end row and the future of
each part that is left."""


class Cluster:
    def __init__(self, resources: Resources) -> None:
        self._client, self._resources = resources.client, resources
        if not isinstance(self._client, Client) or self._client.asynchronous:
            raise InputError(
                "`client=` must be a distributed.Client that is not asynchronous, "
                f"not {type(self._client).__name__}."
            )
        with self._failures():
            self._members = Members(self._client)
        self.capacity = capacity_of(self._members.workers, resources)

    def check(self, matrix: Matrix, stamp: str | None, checkpoints: Path | None) -> None:
        with self._failures():
            self._members.require(matrix, stamp, checkpoints)

    def copy_samples(self, matrix: Matrix, ranges: list[slice]) -> list[Block]:
        """Return a copy of each range of samples, read on a worker if a pass would read there."""
        if (lazy := matrix.lazy()) is None and not matrix.portable:
            return copy_samples(matrix, ranges)
        with self._failures(), Driver(self._members) as driver:
            if lazy is None:
                # The matrix is pickled, so that Dask's logs and dashboard show none of a URL's
                # credentials.
                blocks = driver.result(driver.submit(worker.peek, pickle.dumps(matrix, 5), ranges))
            else:
                blocks = map(driver.result, driver.compute([lazy[samples] for samples in ranges]))
            return [block.copy() for block in blocks]

    def run(self, task: Task[State], advance: Callable[[int], None]) -> State:
        # Workers that join late help too, unless the user or the memory has set the count.
        workers, capacity = task.schedule.workers, self.capacity
        fixed = self._resources.workers or capacity.nearby or workers < capacity.workers
        with self._failures(), Driver(self._members, advance, workers if fixed else None) as driver:
            if task.matrix.portable and not task.driver_writes:
                state = _merged_by_workers(task, _send(task, driver), driver)
            else:
                alignment = task.sink.alignment if task.sink else 1
                spans = shortened(task.matrix, task.schedule, task.spans, alignment)
                task = replace(task, spans=spans)
                state = _merged_here(task, driver, self._results(task, driver))
            for span in task.spans:  # a result may arrive before its last report of progress
                driver.progress(span.start, len(span))
            return state

    def _results(self, task: Task[Any], driver: Driver) -> Results:
        payload = _send(replace(task, checkpoint=None), driver)
        if task.matrix.lazy() is None:
            return partial(_few_at_a_time, task, payload, driver)
        workers = task.schedule.workers
        most = workers if workers < self._members.threads.total() else None
        if task.driver_writes and not most:  # outputs may fill a quarter of the workers' memory
            most = workers * max((self.capacity.slot or 0) // (4 * CARRIED), 1)
        return partial(graph.stages, task, payload, driver, most)

    @contextmanager
    def _failures(self) -> Iterator[None]:
        lost = "The connection to the Dask scheduler is closed. Connect, and run the job again."
        if self._client.status != "running":
            raise StreamPCAError(lost)
        try:
            yield
        except KilledWorker as error:
            raise StreamPCAError(
                f"One task has been on {error.allowed_failures + 1} Dask workers as they died, the "
                f"last at {error.last_worker.address}. Look at their logs and their memory limits."
            ) from None
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or (
                self._client.status != "running" and not isinstance(error, StreamPCAError)
            ):
                raise StreamPCAError(lost) from error
            raise


def _send(task: Task[Any], driver: Driver) -> Any:
    """Send the pass to the cluster as a task.

    Dask runs a lost task again, which it cannot do for scattered data.
    """
    if not task.matrix.portable:
        task = replace(task, matrix=worker.Given(task.matrix, task.schedule.axis))
    if isinstance(task.pass_, Writing) and task.driver_writes:
        task = replace(task, pass_=replace(task.pass_, sink=worker.Returned()))
    interval = max(0.2, task.schedule.workers / _REPORTS)
    assignment = worker.Assignment(replace(task, spans=[]), driver.topic, interval)
    return driver.submit(bytes, pickle.dumps(assignment, 5))


def _merged_by_workers(task: Task[State], payload: Any, driver: Driver) -> State:
    """Let the workers read, write, save checkpoints and merge. The driver gets only one state."""
    states = (driver.start(worker.fold, payload, span) for span in task.spans)
    # Merging has priority, so that few states wait in memory.
    merge = partial(driver.submit, worker.merge, payload, priority=1)
    last = graph.tree(merge, states, len(task.spans))
    return deepcopy(driver.result(last))  # what comes off the wire may be read-only


def _merged_here(task: Task[State], driver: Driver, results: Results) -> State:
    """Merge or write each result on the driver, in order, and save the checkpoint there."""
    whole = range(task.spans[0].start, task.spans[-1].stop)
    keeper = task.checkpoint.keeper(whole) if task.checkpoint else None
    state, done = task.pass_.empty(), whole.start
    if keeper:
        state, done = keeper.restore(state)
    for span in task.spans:
        driver.progress(span.start, len(span) if span.stop <= done else 0)
    merging = False
    try:
        with Workspace() as workspace, blas_threads(1):
            for stop, future in results(done):
                result = driver.result(future)
                merging = True
                if task.sink and task.driver_writes:
                    for start in list(result):
                        task.sink.write(start, result.pop(start), workspace)
                elif done == whole.start:
                    state = deepcopy(result)
                else:
                    state = task.pass_.merge(state, result)
                done, merging, result, future = stop, False, None, None
                if keeper and keeper.due():
                    keeper.save(state, done)
    finally:
        if keeper and not merging:  # a merge that was cut short has spoilt the state
            keeper.save(state, done)
    return state


def _few_at_a_time(
    task: Task[Any], payload: Any, driver: Driver, done: int
) -> Iterator[tuple[int, Any]]:
    """Submit the spans a few at a time, and yield the end and the future of each.

    If only the driver can read the data, each span's values are sent with its task. The workers do
    not merge, since the scheduler keeps a task's arguments while another task depends on it.
    """
    under_way: deque[tuple[int, Any]] = deque()
    with Workspace() as workspace:
        for span in task.spans:
            if span.stop > done:
                future = driver.start(worker.fold, payload, span, _values(task, span, workspace))
                under_way.append((span.stop, future))
            if len(under_way) == UNDER_WAY * task.schedule.workers:
                yield under_way.popleft()
    while under_way:
        yield under_way.popleft()


def _values(task: Task[Any], span: range, workspace: Workspace) -> Block:
    """Return a span's values, or None if the workers read for themselves.

    The values are copied, since Dask sends them while the next span is read.
    """
    matrix, axis, rows = task.matrix, task.schedule.axis, slice(span.start, span.stop)
    if matrix.portable:
        return None
    across = slice(0, matrix.shape[1 - axis])
    samples, features = (rows, across) if axis == SAMPLES else (across, rows)
    return matrix.read(samples, features, workspace).copy()
