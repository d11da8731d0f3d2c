"""Runs a pass on a Dask cluster: one long task for each span, under a fixed tree of merges."""

import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker
from distributed.comm.core import CommClosedError

from .._errors import InputError, StreamPCAError
from .._protocols import Block, Matrix, State
from . import graph, remote, survey
from .desk import Desk
from .loop import Task, Writing, blocks, copy_samples
from .resources import Resources

_REPORTS = 500  # of progress in a second, from all tasks together


class Cluster:
    def __init__(self, resources: Resources) -> None:
        self._client = client = resources.client
        if not isinstance(client, Client) or client.asynchronous:
            raise InputError(
                "`client=` must be a distributed.Client that is not asynchronous, "
                f"not {type(client).__name__}."
            )
        with self._failures():
            self._workers = survey.find_workers(client)
        self.capacity = survey.capacity_of(self._workers, resources)
        # Each worker's first thread comes before any worker's second.
        most = max(worker.threads for worker in self._workers)
        self._seats = [w.address for at in range(most) for w in self._workers if at < w.threads]

    def check(self, matrix: Matrix, stamp: str | None, checkpoints: Path | None) -> None:
        """Refuse a job whose data or checkpoints the workers do not see as the driver does."""
        with self._failures():
            if stamp is not None and matrix.portable:
                survey.check_data(self._client, self._workers, matrix, stamp)
            if checkpoints:
                survey.check_checkpoints(self._client, self._workers, checkpoints)

    def copy_samples(self, matrix: Matrix, samples: slice) -> Block:
        if (lazy := matrix.lazy()) is None:
            return copy_samples(matrix, samples)
        with self._failures(), Desk(self._client) as desk:
            return desk.result(desk.compute(lazy[samples])).copy()

    def run(self, task: Task[State], advance: Callable[[int], None]) -> State:
        client, lazy = self._client, task.matrix.lazy()
        with self._failures(), Desk(client, task, advance) as desk:
            if lazy is None:
                last = self._spans(task, desk)
            else:
                pieces = graph.pieces(task, self.capacity)
                # Dask decides how much of one graph runs at once, so a limit takes many graphs.
                most = self.capacity.workers if self.capacity.workers < len(self._seats) else None
                payload = self._send(replace(task, spans=pieces, checkpoint=None), desk)
                last = graph.submit(replace(task, spans=pieces), lazy, payload, desk, most)
            return deepcopy(desk.result(last))  # what comes off the wire may be read-only

    def _spans(self, task: Task[Any], desk: Desk) -> Any:
        payload = self._send(task, desk)
        # Left to itself, Dask would start every span on the one worker that has the payload.
        states = [
            desk.submit("span", remote.fold, payload, span, workers=seat, allow_other_workers=True)
            for span, seat in zip(task.spans, cycle(self._seats))
        ]
        return graph.tree(partial(desk.submit, "merge", remote.merge, payload), states)

    def _send(self, task: Task[Any], desk: Desk) -> Any:
        """The pass as the result of a task. Unlike scattered data, that outlives its worker."""
        if not task.matrix.portable:
            edges = [stop for span in task.spans for _, stop in blocks(task, span)]
            task = replace(task, matrix=remote.Outline(task.matrix, edges))
        if isinstance(task.pass_, Writing) and not task.pass_.sink.portable:
            task = replace(task, pass_=replace(task.pass_, sink=remote.Courier()))
        order = remote.Order(task, desk.topic, max(0.2, len(self._seats) / _REPORTS))
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            return desk.submit("pass", bytes, pickle.dumps(order, 5))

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
