"""One job over one matrix: plans each pass and hands it to threads or to a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._blas import blas_threads, suited_to
from .._errors import InputError
from .._protocols import SAMPLES, Block, Demand, Matrix, Pass, Sink, State, Transform
from . import checkpoint
from .loop import Task, Writing, copy_samples
from .plan import LIBRARY_BUFFERS, Capacity, OverBudget, Schedule, plan, split
from .progress import show_progress
from .resources import Resources
from .signals import stop_on_sigterm
from .threads import Threads

if TYPE_CHECKING:
    from .cluster import Cluster


class Engine:
    """Implements `Run`.

    `job` is a verb and then whatever tells this call from others on the same data: checkpoints
    made under one job are never used for another.
    """

    def __init__(self, matrix: Matrix, resources: Resources, job: tuple[Any, ...]) -> None:
        self.matrix = matrix
        self.samples = range(matrix.shape[SAMPLES])  # those that passes over samples read
        self.passes = 0  # finished
        self._resources, self._job = resources, job
        # Only stored data is watched, since the stamp of an array in memory costs a scan.
        self._stamp = matrix.stamp() if matrix.places else None
        self._folder = Path(resources.checkpoint).absolute() if resources.checkpoint else None
        self._cluster: Cluster | None = None
        if resources.client is not None:
            from . import cluster  # loads Dask

            self._cluster = cluster.Cluster(resources)
        self._executor = self._cluster or Threads(Capacity(resources.budget, resources.threads))

    @property
    def budget(self) -> int:
        return self._executor.capacity.memory

    @property
    def memory(self) -> int:
        """The budget, less what reading takes however small the blocks are."""
        reading = self.matrix.footprint(SAMPLES, 1) - LIBRARY_BUFFERS
        return max(self.budget - self.matrix.resident - max(reading, 0), 0)

    @cached_property
    def key(self) -> str | None:
        """Names this job on this data, if it is one that can be resumed."""
        return checkpoint.digest(self.matrix, self._job).hex() if self._folder else None

    def plan(self, demand: Demand) -> Schedule:
        return plan(self.matrix, demand, self._executor.capacity)

    def fits(self, demand: Demand) -> bool:
        try:
            self.plan(demand)
        except OverBudget:
            return False
        return True

    def reading_seconds(self, demand: Demand) -> float:
        """A rough price for the reads of one pass, with chunks that are fetched more than once."""
        matrix = self.matrix
        n, d = matrix.shape
        size = n * d * matrix.dtype.itemsize if matrix.nonzeros is None else 12 * matrix.nonzeros
        chunk = min(matrix.chunks[demand.axis], matrix.shape[demand.axis])
        repeats = max(chunk / self.plan(demand).block, 1)
        return size * repeats / (4e8 if matrix.compressed else 2e9)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds the whole job. Its checkpoints go when it succeeds."""
        if self._folder:
            checkpoint.prepare(self._folder)
        if self._cluster:
            self._cluster.check(self.matrix, self._stamp, self._folder)
        threads = self._resources.threads
        with stop_on_sigterm(), blas_threads(threads), suited_to(min(self.matrix.shape)):
            yield
        if self._folder:
            checkpoint.clear(self._folder, self._prefix())

    def fold(self, title: str, pass_: Pass[State], demand: Demand) -> State:
        return self._run(title, pass_, demand, identity=pass_)

    def write(
        self, title: str, transform: Transform, sink: Sink, demand: Demand, token: str | None = None
    ) -> None:
        """`token` names a sink that outlives this process, so that the pass can be resumed."""
        identity = None if token is None else (transform, token)
        self._run(title, Writing(transform, sink), demand, identity, sink.alignment)

    @contextmanager
    def confined(self, samples: range) -> Iterator[None]:
        """Passes over samples read only these meanwhile."""
        whole, self.samples = self.samples, samples
        try:
            yield
        finally:
            self.samples = whole

    def peek(self, start: int, rows: int) -> Block:
        samples = slice(start, self.matrix.block_end(SAMPLES, start, rows))
        return (self._cluster.copy_samples if self._cluster else copy_samples)(self.matrix, samples)

    def _run(
        self, title: str, pass_: Pass[State], demand: Demand, identity: Any, alignment: int = 1
    ) -> State:
        matrix, schedule = self.matrix, self.plan(demand)
        whole = self.samples if demand.axis == SAMPLES else range(matrix.shape[demand.axis])
        spans = split(matrix, demand.axis, whole, schedule.workers, alignment)
        spans = [span for span in spans if span] or [whole]
        kept = None
        if self._folder and identity is not None:
            cuts = schedule.block, schedule.rows, spans
            key = checkpoint.digest(self.key, identity, cuts)
            kept = checkpoint.Checkpoint(self._folder / f"{self._prefix()}-{self.passes}", key)
        row_bytes = matrix.shape[1 - demand.axis] * matrix.dtype.itemsize
        shown = show_progress(title, len(whole), row_bytes)
        try:
            with shown if self._resources.progress else nullcontext(lambda _: None) as advance:
                state = self._executor.run(Task(matrix, pass_, schedule, spans, kept), advance)
        except InputError:
            self._check_unchanged()  # a change explains whatever else went wrong
            raise
        self._check_unchanged()
        self.passes += 1
        return state

    def _check_unchanged(self) -> None:
        if self._stamp is not None and self.matrix.stamp() != self._stamp:
            raise InputError(
                f"{self.matrix.name} changed while it was being read. "
                "Run the job again when nothing is writing to it."
            )

    def _prefix(self) -> str:
        # Options and the data's stamp stay out of it, so that a rerun clears what they outdated.
        place = self._job[0], self.matrix.places, self.matrix.shape
        return f"streampca-{checkpoint.digest(place).hex()[:16]}"
