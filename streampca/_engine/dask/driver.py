"""Manages the tasks of one pass from the driver: places them, waits for them, and stops them.

The spans of a worker that dies are run again elsewhere, with the same bits if the processors are
alike. For a worker that stalls or is cut off, that happens only once the scheduler gives it up,
which can take one to two times Dask's `distributed.scheduler.worker-ttl`. If that worker comes
back, it stops after its slice. It may first store a chunk in the stage of a Zarr output, and so
make that hidden folder appear again, which is safe to delete.

A read has no time limit. If one never returns, as on a dead mount, the job waits until the user
ends that worker.
"""

import asyncio
import pickle
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, Self
from uuid import uuid4
from weakref import WeakSet

import dask

from ..._errors import StreamPCAError
from . import worker
from .members import Members

_EMPTY_TIMEOUT = 20.0  # seconds for which a cluster may be empty, as while its workers restart
# Seconds to wait for a worker to stop. A worker that takes longer can do no harm.
_STOP_TIMEOUT = 30.0
_COUNT_INTERVAL = 1.0  # seconds between counts of the workers
_ANY_SIZE = {"distributed.admin.large-graph-warning-threshold": "1PB"}


class Driver:
    """A context manager for the tasks of one pass.

    However it exits, no worker that still answers runs one of those tasks afterwards.
    """

    def __init__(
        self,
        members: Members,
        advance: Callable[[int], None] = lambda rows: None,
        most: int | None = None,
    ) -> None:
        """Prepare a pass. If `most` is given, `start` keeps at most that many threads busy."""
        self._members, self._client = members, members.client
        self._advance, self._most = advance, most
        self.topic = f"streampca-{uuid4().hex}"
        self._events: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        # The references are weak, since a future that is kept keeps its state in memory.
        self._futures: WeakSet[Any] = WeakSet()
        self._started: dict[Any, str] = {}  # the worker of each unfinished call of `start`
        # The rows done are kept by span, so that a span that is run again counts once.
        self._progress: Counter[int] = Counter()
        self._keys, self._counted, self._last_seen = 0, monotonic(), monotonic()

    def __enter__(self) -> Self:
        events = self._events  # Dask never drops a handler, so this one must not refer to `self`
        self._client.subscribe_topic(self.topic, lambda event: events.put(event[1]))
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._client.status != "running":
            return
        # `Client.cancel` cuts the connection if it meets a task that has no future of its own.
        for future in list(self._futures):
            future.release()
        with suppress(OSError):
            self._client.unsubscribe_topic(self.topic)
            if failure:
                self._client.run(
                    worker.stop, self.topic, on_error="ignore", callback_timeout=_STOP_TIMEOUT
                )

    def key(self, kind: str) -> tuple[str, int]:
        """Return a new task key, so that Dask cannot reuse a result from outdated data."""
        self._keys += 1
        return f"{kind}-{self.topic}", self._keys

    def submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        key = self.key(function.__name__)
        with dask.config.set(_ANY_SIZE):
            future = self._client.submit(function, *arguments, key=key, pure=False, **options)
        self._futures.add(future)
        return future

    def compute(self, collections: list[Any]) -> list[Any]:
        self._futures.update(futures := self._client.compute(collections))
        return futures

    def start(self, *call: Any) -> Any:
        """Submit a call when a thread is free, to that thread's worker.

        Left to itself, Dask would queue all calls on the one worker that has their arguments.
        """
        while not (free := self._free_threads()):
            self._listen()
        address = max(free, key=free.__getitem__)
        future = self.submit(*call, workers=address, allow_other_workers=True)
        future.add_done_callback(self._wake)
        self._started[future] = address
        return future

    def result(self, future: Any) -> Any:
        """Wait for a future's result.

        Unlike `Future.result`, this passes on progress and other tasks' errors meanwhile, and
        notices if the cluster has lost all its workers.
        """

        async def fetch() -> Any:
            # A client's fetches share one task. If that is cancelled, all later fetches fail.
            return await asyncio.shield(future)

        fetching = asyncio.run_coroutine_threadsafe(fetch(), self._client.loop.asyncio_loop)
        fetching.add_done_callback(self._wake)
        try:
            while not (fetching.done() and self._events.empty()):
                self._listen()
        finally:
            fetching.cancel()
        if isinstance(result := fetching.result(), worker.Failed):
            raise pickle.loads(result.error)
        if isinstance(result, CancelledError):  # Dask returns this error instead of raising it
            raise result
        return result

    def progress(self, span_start: int, rows: int) -> None:
        self._advance(more := max(rows - self._progress[span_start], 0))
        self._progress[span_start] += more

    def _free_threads(self) -> Counter[str]:
        for future in [future for future in self._started if future.done()]:
            del self._started[future]
            if future.status in ("error", "cancelled"):
                self.result(future)  # this raises the task's error
        if len(self._started) == self._most:
            return Counter()
        return self._members.threads - Counter(self._started.values())

    def _wake(self, future: Any) -> None:
        self._events.put(("done",))

    def _listen(self) -> None:
        """Wait a moment for an event, and keep count of the workers."""
        with suppress(Empty):
            match self._events.get(timeout=0.1):
                case "error", error:
                    raise pickle.loads(error)
                case "progress", span_start, rows:
                    self.progress(span_start, rows)
        if monotonic() > self._counted + _COUNT_INTERVAL:
            self._members.update()
            self._counted = monotonic()
            if self._members.threads:
                self._last_seen = self._counted
            elif self._counted > self._last_seen + _EMPTY_TIMEOUT:
                raise StreamPCAError(
                    "The Dask cluster has lost all its workers. Look at their logs and their time "
                    "limits, and run the job again."
                )
