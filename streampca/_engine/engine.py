"""The engine plans each pass of a job, and previews it or runs it on threads or a cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._blas import blas_threads, suited_to
from .._errors import InputError, warn
from .._protocols import SAMPLES, Block, Demand, Matrix, Pass, Sink, State, Transform
from .._signals import stop_on_sigterm
from .._step import Step, stepped, trace
from .._text import size_text
from .._workspace import Workspace
from . import checkpoint
from .loop import Task, Writing, copy_samples, read
from .plan import LIBRARY_BUFFERS, Capacity, OverBudget, Schedule, in_one_block, plan, spans_of
from .price import Price, Pricing
from .progress import say_resumed, show_progress
from .resources import Resources
from .threads import run_on_threads

if TYPE_CHECKING:
    from .dask.cluster import Cluster

# A pass over this many bytes in memory takes only a millisecond or two.
_SMALL = 2**20
_UNSHOWN: AbstractContextManager[Callable[[int], None]] = nullcontext(lambda rows: None)


class Engine:
    """Runs the passes of one job over one matrix.

    Solvers see it as a `Run`. `job` holds a verb, and then whatever tells this call from others on
    the same data. Checkpoints that were made under one job are never used for another.
    `writes_file` says that a sink will be a file.
    """

    def __init__(
        self, matrix: Matrix, resources: Resources, job: tuple[Any, ...], writes_file: bool = False
    ) -> None:
        # `through` applies steps to `matrix`, but never to `_stored`.
        self.matrix = self._stored = matrix
        self.samples = range(matrix.shape[SAMPLES])  # the samples that a pass by samples reads
        self.steps: tuple[Step, ...] = ()
        # The titles of the finished passes. Copies made by `through` and `over` share the list.
        self._finished: list[str] = []
        self._resources = resources
        # Only stored data is watched, since the stamp of an array in memory costs a scan.
        self._stamp = matrix.stamp() if matrix.places else None
        self._folder = Path(resources.checkpoint).absolute() if resources.checkpoint else None
        self._starts_again = bool(self._folder) and checkpoint.is_guessed((matrix, job))
        if self._starts_again:
            self._folder = None
        self.key: str | None = None
        """A hash of this job and its data, or None if the job cannot be resumed."""
        if self._folder:
            self.key = checkpoint.digest(matrix, job).hex()
            # The prefix leaves out the options and the stamp. So a run with other options, or on
            # changed data, still deletes the outdated checkpoints.
            place = checkpoint.digest((job[0], matrix.places, matrix.shape))
            self._prefix = f"streampca-{place.hex()[:16]}"
        self._cluster: Cluster | None = None
        if resources.client is not None:
            from .dask import cluster  # loads Dask

            self._cluster = cluster.Cluster(resources)
        # With nothing to save or to clean up, a job can be stopped at any point.
        self._stoppable = matrix.in_memory and not (self._folder or self._cluster or writes_file)
        self._small = self._stoppable and matrix.stored_size <= _SMALL
        self._schedules: dict[Demand, Schedule] = {}

    def through(self, *steps: Step) -> "Engine":
        """Return an engine for the same job, whose passes read the matrix after these steps."""
        if not steps:
            return self
        engine = copy(self)
        engine.matrix, engine.steps = stepped(self.matrix, steps), self.steps + steps
        engine._schedules = {}  # noqa: SLF001
        return engine

    def before_steps(self) -> "Engine":
        engine = copy(self)
        engine.matrix, engine.steps, engine._schedules = self._stored, (), {}  # noqa: SLF001
        return engine

    def over(self, samples: range) -> "Engine":
        """Return an engine for the same job, whose passes by samples read only these samples."""
        engine = copy(self)
        engine.samples = samples
        return engine

    def with_memory(self, memory: str) -> "Engine":
        """Return an engine for the stored matrix under another budget, to plan with."""
        return Engine(self._stored, replace(self._resources, memory=memory, checkpoint=None), ())

    @property
    def passes(self) -> int:
        return len(self._finished)

    @property
    def budget(self) -> int:
        return self._capacity.memory

    @cached_property
    def _capacity(self) -> Capacity:
        if self._cluster:
            return self._cluster.capacity
        resources = self._resources
        if resources.planned:
            return replace(resources.planned, memory=resources.budget)
        return Capacity(resources.budget, resources.threads)

    @property
    def memory(self) -> int:
        """Return the budget, less the memory that reading takes however small the blocks are."""
        reading = self.matrix.footprint(SAMPLES, 1) - LIBRARY_BUFFERS
        return max(self.budget - self.matrix.resident - max(reading, 0), 0)

    def plan(self, demand: Demand) -> Schedule:
        if (schedule := self._schedules.get(demand)) is None:
            if self._small and self._resources.memory is None:
                schedule = in_one_block(self.matrix, demand)
            schedule = schedule or plan(self.matrix, demand, self._capacity)
            self._schedules[demand] = schedule
        return schedule

    def fits(self, demand: Demand) -> bool:
        try:
            self.plan(demand)
        except OverBudget:
            return False
        return True

    def threads_within(self, each: int, held: int) -> int:
        """Return how many threads may share work outside a pass.

        Each thread takes `each` bytes, beside `held` bytes for all. A small job is done before
        threads would start, and the driver of a cluster may not have its machine to itself.
        """
        if self._small or self._cluster:
            return 1
        return max(min(self._resources.threads, (self.memory - held) // each), 1)

    @property
    def pricing(self) -> Pricing:
        return Pricing(self._stored, self.matrix, self._capacity)

    def price(self, demand: Demand) -> Price:
        """Estimate the time and the bytes of one pass."""
        spans = self._spans(demand)
        return self.pricing.pass_(demand, self.plan(demand), sum(map(len, spans)), len(spans))

    def seconds(self, demand: Demand) -> float:
        return self.price(demand).seconds

    def running(self) -> AbstractContextManager[None]:
        """Return the context that surrounds the whole job.

        It deletes the job's checkpoints if the job succeeds.
        """
        return blas_threads(1) if self._small else self._running()

    @contextmanager
    def _running(self) -> Iterator[None]:
        if self._folder:
            checkpoint.prepare(self._folder)
        if self._starts_again:
            warn(
                f"`checkpoint=` is not used, since a change to {self.matrix.name} or its weights "
                "could not be noticed. If this job stops, it starts again. Give the data as a file "
                "to make it resumable."
            )
        if self._cluster:
            self._cluster.check(self._stored, self._stamp, self._folder)
        threads = self._resources.threads
        with stop_on_sigterm(), blas_threads(threads), suited_to(min(self.matrix.shape)):
            yield
        if self._folder:
            checkpoint.clear(self._folder, self._prefix)

    def fold(self, title: str, pass_: Pass[State], demand: Demand) -> State:
        return self._run(title, pass_, demand, identity=pass_)

    def write(
        self, title: str, transform: Transform, sink: Sink, demand: Demand, token: str | None = None
    ) -> None:
        """Run a pass that transforms each block and writes it to the sink.

        The pass can be resumed only if `token` is given, to name a sink that outlives this process.
        """
        identity = None if token is None else (transform, token)
        self._run(title, Writing(transform, sink), demand, identity, sink.alignment)

    def peek(self, start: int, rows: int) -> Block:
        """Return a copy of up to `rows` samples from `start`, without running a pass."""
        return self._copies([self._first_block(range(start, start + rows))])[0]

    def peek_each(
        self, runs: Sequence[range], workspace: Workspace, at_once: int
    ) -> Iterator[Block]:
        """Yield the first block of each run of samples. The next block may overwrite it.

        A cluster is asked for `at_once` runs in each task, since a task takes longer than a read.
        """
        ranges = [self._first_block(run) for run in runs]
        if self._cluster:
            for at in range(0, len(ranges), at_once):
                yield from self._copies(ranges[at : at + at_once])
        else:
            yield from (read(self.matrix, SAMPLES, samples, workspace) for samples in ranges)

    def _first_block(self, run: range) -> slice:
        return slice(run.start, self.matrix.block_end(SAMPLES, run.start, len(run)))

    def _copies(self, ranges: list[slice]) -> list[Block]:
        return (self._cluster.copy_samples if self._cluster else copy_samples)(self.matrix, ranges)

    def _run(
        self, title: str, pass_: Pass[State], demand: Demand, identity: Any, alignment: int = 1
    ) -> State:
        matrix, schedule, spans = self.matrix, self.plan(demand), self._spans(demand, alignment)
        rows, kept = sum(map(len, spans)), None
        if self._folder and identity is not None:
            cuts = schedule.block, schedule.rows, schedule.carried, spans
            key = checkpoint.digest(self.key, self.steps, identity, cuts)
            kept = checkpoint.Checkpoint(self._folder / f"{self._prefix}-{self.passes}", key)
            if done := kept.rows_done():
                say_resumed(self._folder, self.passes + 1, title, done, rows)
        row_bytes = self._stored.shape[1 - demand.axis] * self._stored.dtype.itemsize
        task, shows = Task(matrix, pass_, schedule, spans, kept), self._resources.progress
        try:
            with show_progress(title, rows, row_bytes) if shows else _UNSHOWN as advance:
                if self._cluster:
                    state = self._cluster.run(task, advance)
                else:
                    state = run_on_threads(task, advance, first_here=self._stoppable)
        except InputError as error:
            trace(error, matrix.feature_numbers)
            self._check_unchanged()  # if the data has changed, report that instead
            raise
        self._check_unchanged()
        self._finished.append(title)
        return state

    def _spans(self, demand: Demand, alignment: int = 1) -> list[range]:
        axis, matrix = demand.axis, self.matrix
        whole = self.samples if axis == SAMPLES else range(matrix.shape[axis])
        return spans_of(matrix, self.plan(demand), whole, alignment)

    def _check_unchanged(self) -> None:
        if self._stamp is not None and self._stored.stamp() != self._stamp:
            raise InputError(
                f"{self.matrix.name} changed while it was being read. "
                "Run the job again when nothing is writing to it."
            )


@dataclass(frozen=True)
class Preview:
    """What a job would do, worked out without reading. `rows` is a table of labels and text."""

    rows: dict[str, str]
    price: Price = Price()  # noqa: RUF009 (it is frozen)
    figures: dict[str, int] = field(default_factory=dict)
    """The counts and the bytes that the rows tell of, for programs."""

    @staticmethod
    def of(
        engine: Engine,
        demands: tuple[Demand, ...],
        output: str,
        written: tuple[int, str] = (0, ""),
        before: Sequence[Price] = (),
        **rows: str,
    ) -> "Preview":
        """Describe a job whose own passes have these demands.

        `written` gives the output's size in bytes and its suffix. `before` gives the prices of the
        passes in which the steps learn.
        """
        matrix, schedules = engine.matrix, [engine.plan(demand) for demand in demands]
        main = max(schedules, key=lambda schedule: schedule.memory)
        n, d = matrix.shape
        length = len(engine.samples) if main.axis == SAMPLES else d
        unit = "samples" if main.axis == SAMPLES else "features"
        shared = f", of {main.threads} threads each" if main.threads > 1 else ""
        ends = engine.pricing.opening() + engine.pricing.writing(*written, main.workers)
        return Preview(
            {
                "data": f"{matrix.name}: {n:,} samples × {d:,} features, {matrix.dtype}",
                "passes": str(len(demands)),
                **rows,
                "blocks": f"{ceil(length / main.block):,} of up to {main.block:,} {unit}",
                "workers": f"{main.workers}{shared}",
                "memory": f"{size_text(main.memory)} of a budget of {size_text(engine.budget)}",
                "output": output,
            },
            sum([*before, *map(engine.price, demands)], ends),
            {
                "n_samples": n,
                "n_features": d,
                "workers": main.workers,
                "memory": ceil(main.memory),
                "budget": engine.budget,
            },
        )
