"""The driver's side of one pass on a cluster: it submits, listens, serves blocks and stops."""

import asyncio
import pickle
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic, sleep
from typing import Any, Self
from uuid import uuid4
from weakref import WeakSet

from .._errors import StreamPCAError
from .._workspace import Workspace
from . import remote
from .loop import Task, Writing
from .visit import visit

_ABSENCE = 20.0  # seconds for which a cluster may be empty, as while its workers restart
_ROLL_CALL = 1.0  # seconds between counts of the workers


class Desk:
    """However it is left, no task of its pass is running afterwards."""

    def __init__(
        self,
        client: Any,
        task: Task[Any] | None = None,
        advance: Callable[[int], None] = lambda rows: None,
    ) -> None:
        self.client, self.advance, self._task = client, advance, task
        self.topic = f"streampca-{uuid4().hex}"
        self._inbox: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
        self._futures: WeakSet[Any] = WeakSet()  # a strong hold would keep every state in memory
        self._progress: dict[int, int] = {}  # by span; a span that is run again counts once
        self._unwritten: set[int] = set()  # the starts of blocks that a visit failed to bring
        self._workspace, self._keys = Workspace(), 0

    def __enter__(self) -> Self:
        self.client.subscribe_topic(self.topic, lambda event: self._inbox.put(event[1]))
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._workspace, suppress(OSError):
            if self.client.status == "running":
                self.client.unsubscribe_topic(self.topic)
                if failure:
                    self._stop()

    def _stop(self) -> None:
        # `Client.cancel` cuts the connection if it meets a task that has no future of its own.
        for future in list(self._futures):
            future.release()
        while self.topic in str(self.client.processing()):
            sleep(0.01)
        visit(self.client, remote.drain, self.topic)

    def key(self, kind: str) -> tuple[str, int]:
        """Never seen before, so that Dask cannot answer with a result from before a change."""
        self._keys += 1
        return f"{kind}-{self.topic}", self._keys

    def submit(self, kind: str, *call: Any, **placement: Any) -> Any:
        future = self.client.submit(*call, key=self.key(kind), pure=False, **placement)
        self._futures.add(future)
        return future

    def compute(self, collection: Any) -> Any:
        self._futures.add(future := self.client.compute(collection))
        return future

    def result(self, future: Any) -> Any:
        """Serve the workers until the result is here. Till then its worker may die with it."""

        async def fetch() -> Any:
            return await future

        fetching = asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop)
        fetching.add_done_callback(lambda _: self._inbox.put(("done",)))
        counted = staffed = monotonic()
        try:
            while not (fetching.done() and self._inbox.empty()):
                with suppress(Empty):
                    self._handle(*self._inbox.get(timeout=0.1))
                if monotonic() > counted + _ROLL_CALL:
                    counted = monotonic()
                    staffed = counted if self.client.nthreads() else staffed
                    if counted > staffed + _ABSENCE:
                        raise StreamPCAError(
                            "The Dask cluster has lost all its workers. Look at their logs and "
                            "their time limits, and run the job again."
                        )
        finally:
            fetching.cancel()
        if isinstance(result := fetching.result(), remote.Failed):
            raise pickle.loads(result.error)
        if self._unwritten:
            raise StreamPCAError("A block from a Dask worker was lost. Run the job again.")
        return result

    def _handle(self, kind: str, *details: Any) -> None:
        if kind == "error":
            raise pickle.loads(details[0])
        if kind == "progress":
            span, done = details
            self.advance(max(done - self._progress.get(span, 0), 0))
            self._progress[span] = max(done, self._progress.get(span, 0))
        elif kind == "request":
            self._serve(*details)

    def _serve(self, address: str, ticket: str, request: tuple[Any, ...]) -> None:
        assert self._task
        verb, *at = request
        answer = b""
        if verb == "read":
            block = self._task.matrix.read(slice(*at[:2]), slice(*at[2:]), self._workspace)
            answer = pickle.dumps(block, 5)
        found = visit(self.client, remote.exchange, ticket, answer, workers=[address])
        if not found and self.client.nthreads([address]):  # a dead one's span starts again
            self._inbox.put(("request", address, ticket, request))
        if verb == "write" and found.get(address):
            assert isinstance(self._task.pass_, Writing)
            self._task.pass_.sink.write(at[0], pickle.loads(found[address]), self._workspace)
            self._unwritten.discard(at[0])
        elif verb == "write":
            self._unwritten.add(at[0])
