"""Reading data, a shard of it, or a stream of blocks into a `Summary`."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._engine.checkpoint import digest
from .._engine.engine import Engine, Preview
from .._engine.plan import OverBudget, OverSlot, split, suggesting_enough
from .._engine.resources import Resources
from .._errors import Doubt, InputError, heed, refuse_doubts
from .._model import Schema, Shard, Summary
from .._model.file_rows import FIRST, LAST, FileRows, name_of
from .._model.shards import checked_shard
from .._numerics import accumulate as accumulator
from .._numerics import kernels
from .._numerics.extremes import Extremes
from .._numerics.fill import Presence
from .._numerics.kernels.kernel import Kernel
from .._numerics.missing import filled_warnings, locating
from .._numerics.moments import Sums
from .._numerics.problem import Problem
from .._numerics.weights import SampleWeights
from .._options import Options
from .._privacy import without_folders
from .._protocols import SAMPLES, Demand, Matrix, View
from .._source.source import Source
from .._source.streams import full_batch, refuse_checkpoint
from .._step import Step
from .._steps import chain, offset_of
from .._text import size_text
from . import fill_values
from .checks import Sampler
from .preprocess import (
    as_if_filled,
    at_fullest,
    check_shape,
    find_presence,
    missing_demands,
    problem_of,
    ready,
    seeks_missing,
    with_filled,
)
from .steps import Learning, described, with_steps


def adds_up(options: Options) -> bool:
    """Return whether adding up the moments of separate batches gives the fit that is asked for.

    It does not if steps must learn or missing values must be filled, since both need all the data.
    """
    return (
        options.missing == "error"
        and not any(step.learns or step.needs_labels for step in with_steps(options).steps)
        and options.passes != 2
        and options.precision != "float32"
        and options.solver in ("auto", "covariance")
    )


@dataclass(frozen=True)
class Accumulation:
    """The accumulation of one shard of a source, ready to preview or to run."""

    source: Source
    options: Options
    sample_weights: Matrix | None = None
    index: int = 0
    count: int = 1
    absent: np.ndarray | None = None
    """A mask of the features that were missing throughout the earlier batches of a stream."""
    earlier: Summary | None = None
    """The moments to which the caller will add the result. They stay in memory meanwhile."""

    @staticmethod
    def of(
        source: Source,
        options: Options,
        sample_weights: Any = None,
        shard: Any = None,
        earlier: Summary | None = None,
    ) -> "Accumulation":
        index, count = checked_shard(shard)
        check_shape(source.name, 2, source.n_features, None)
        parts = ready(source, replace(options, n_components=None), sample_weights)
        return Accumulation(*parts, index, count, earlier=earlier)

    @property
    def matrix(self) -> Matrix:
        return self.source.matrix

    @property
    def passes(self) -> int:
        """The count of reads, if the steps have learnt already."""
        return len(_demands(self._problem(self.options.steps)))

    def preview(self, resources: Resources) -> Preview:
        plan = Learning(self._engine(resources), dry=True)
        problem = self._problem(steps := plan.of(self.options.steps, self.source.features))
        demands, size = _demands(problem), 8 * problem.d**2
        own = "finding missing values; accumulating" if seeks_missing(problem) else "accumulating"
        return Preview.of(
            self._planned(problem, plan.engine),
            demands,
            f"moments, {size_text(size)}",
            (size, ".h5"),
            [read.engine.price(read.demand) for read in plan.reads],
            kernel=_kernel(problem).name(),
            passes=str(len(plan.reads) + len(demands)),
            **described(steps, plan.reads, own),
        )

    def check_new(self, resources: Resources) -> None:
        """Refuse, without reading it, data that the earlier moments hold or cannot be added to."""
        if not (earlier := self.earlier):
            return
        self._engine(resources)
        source, new = self.source, self._file_rows(range(self.source.n_samples))
        if (line := new.repeated()) is not None:
            raise InputError(f"{name_of(line, source)} is repeated. Give each file once.")
        if (line := earlier.files.shared_with(new)) is not None:
            raise InputError(
                f"{_held(line, source)}, which would be repeated. Leave that file out, or pick its "
                "other rows with `rows=`."
            )
        if (line := earlier.files.shared_with(new, any_version=True)) is not None:
            doubt = Doubt(
                f"{_held(line, source)}, though the data or its weights have changed since. If "
                "they are the same samples, leave them out or pick the later ones with `rows=`. "
                "If they are others, give the file a new name."
            )
            heed([doubt], source.strict)
        schema = replace(self._schema, steps=self.options.steps)
        unread = replace(earlier, schema=schema, shards=(self._shard(),), files=FileRows())
        refuse_doubts(earlier.check_addable(unread)[1], source.strict)

    def run(self, resources: Resources) -> Summary:
        summary, extremes = self.summarize(resources)
        heed(fill_values.doubts_of(extremes, self.matrix), self.source.strict)
        return summary

    def summarize(self, resources: Resources, offset: int = 0) -> tuple[Summary, Extremes | None]:
        """Read the shard into a summary. Also return the extremes that were seen, if any.

        `offset` counts the samples of a stream's earlier batches.
        """
        engine, steps = self._engine(resources), self.options.steps
        heed(() if offset else self.source.warnings, self.source.strict)
        # Steps and means are found over all the data, so that every shard is treated alike.
        with engine.running(), locating(self.matrix, self.source.feature_names, offset=offset):
            steps = Learning(engine, SampleWeights(self.sample_weights)).of(
                steps, self.source.features
            )
            # The steps may keep more features than was planned.
            if any(step.learns for step in self.options.steps):
                replace(self, options=replace(self.options, steps=steps)).check_enough(engine)
            problem = self._problem(steps)
            read = partial(self._read, replace(self._schema, steps=steps))
            engine = engine.through(*problem.options.steps)
            return with_filled(problem, engine, read, self._pooled(problem, engine))

    def check_enough(self, engine: Engine) -> None:
        """Check the budget. A refusal suggests one that is enough for every pass."""
        with suggesting_enough(lambda memory: self.check_budget(engine.with_memory(memory))):
            self.check_budget(engine)

    def check_budget(self, engine: Engine) -> None:
        """Refuse the job if one of its passes does not fit the engine's budget."""
        problem = self._problem(
            Learning(engine, dry=True).of(self.options.steps, self.source.features)
        )
        fullest = at_fullest(problem, engine.through(*problem.options.steps))
        for demand in _demands(problem):
            fullest.plan(demand)

    def summary(
        self, problem: Problem, sums: Sums, absent: np.ndarray | None, schema: Schema, kernel: str
    ) -> Summary:
        absent = np.zeros(problem.d, bool) if absent is None else absent
        sums = replace(sums, origin=sums.origin + offset_of(problem.options.steps))
        if self.options.missing == "mean":
            schema = replace(schema, filled=problem.filled)
        schema, shards, missing = schema.without_samples(), (self._shard(),), self.options.missing
        files = self._file_rows(self._samples())
        return Summary(sums, absent, schema, shards, missing, kernel, files)

    def _pooled(self, problem: Problem, engine: Engine) -> Presence | None:
        """Return the features' means over the earlier samples and these, if gaps are sought."""
        if not (self.earlier and seeks_missing(problem)):
            return None
        found, sums = find_presence(problem, engine), self.earlier.sums
        weight = found.weight + sums.weight * ~self.earlier.absent
        step = found.mean - (mean := sums.mean - offset_of(problem.options.steps))
        mean += step * found.weight / np.where(weight > 0, weight, 1)
        return replace(found, weight=weight, mean=mean)

    def _read(
        self, schema: Schema, problem: Problem, engine: Engine
    ) -> tuple[Summary, Extremes | None]:
        heed(filled_warnings(self.options.missing, problem.filled), self.source.strict)
        kernel, engine = _kernel(problem), engine.over(self._samples())
        sums, _ = accumulator.accumulate(kernel, engine)
        summary = self.summary(problem, sums, problem.absent, schema, kernel.name())
        unfilled = engine.before_steps().through(*problem.options.steps)
        mean = np.where(summary.absent, np.nan, sums.mean)
        sampler = Sampler(unfilled, problem, mean, sums.scatter.nbytes)
        return summary, fill_values.in_sums(sampler, sums)

    @cached_property
    def _schema(self) -> Schema:
        return Schema.of(self.source)

    def _problem(self, steps: tuple[Step, ...]) -> Problem:
        options = replace(self.options, steps=chain(steps, self.matrix, centred=True))
        return replace(problem_of(self.matrix, options, self.sample_weights), absent=self.absent)

    def _planned(self, problem: Problem, engine: Engine) -> Engine:
        return as_if_filled(problem, engine.through(*problem.options.steps).over(self._samples()))

    def budgeted(self) -> Matrix:
        """Return the matrix for the job, whose budget must also hold the earlier moments."""
        matrix = self.source.budgeted()
        if self.earlier:
            matrix = View(matrix)
            matrix.resident += self.earlier.sums.scatter.nbytes + self.earlier.files.table.nbytes
        return matrix

    def _engine(self, resources: Resources) -> Engine:
        """Return the job's engine, once every pass is known to fit its budget."""
        verb = f"accumulate {self.index}/{self.count}"
        job = verb, self.options, self.sample_weights, self._schema.columns
        engine = Engine(self.budgeted(), resources, job)
        self.check_enough(engine)
        return engine

    def _samples(self) -> range:
        whole = range(self.matrix.shape[SAMPLES])
        return split(self.matrix, SAMPLES, whole, self.count)[self.index]

    def _file_rows(self, samples: range) -> FileRows:
        weights = self.sample_weights
        return FileRows.of(self.source, samples, weights.stamp() if weights else "")

    def _shard(self) -> Shard:
        name = without_folders(self.matrix.name, self.matrix.places)
        return Shard(self._identity(), self.index, self.count, name)

    def _identity(self) -> str:
        """Return a text that identifies the data, for finding repeated and mismatched shards."""
        matrix = self.matrix
        if (matrix.guessed or not matrix.places) and self.count == 1:
            return os.urandom(8).hex()  # two equal batches in memory are not a repeated shard
        weights = self.sample_weights
        return digest(
            matrix.places, matrix.shape, matrix.stamp(), weights and weights.stamp()
        ).hex()[:16]


def _held(line: np.ndarray, source: Source) -> str:
    rows = f"{line[FIRST]}:{line[LAST] + 1}"
    return f"The moments already hold samples from rows {rows} of {name_of(line, source)}"


def _demands(problem: Problem) -> tuple[Demand, ...]:
    return missing_demands(problem) + accumulator.demands(_kernel(problem))


def _kernel(problem: Problem) -> Kernel:
    """Return the most accurate kernel, since there are no components yet to check a faster one."""
    return kernels.kernels_for(problem)[-1]


def can_stream(batch: Source, options: Options, resources: Resources) -> bool:
    """Return whether `accumulate_stream` has the memory for batches like this one."""
    try:
        _check_batches(Accumulation.of(batch, options), resources, resources.budget)
    except OverBudget:
        return False
    return True


def accumulate_stream(
    batches: Iterable[Source],
    options: Options,
    resources: Resources,
    earlier: Summary | None = None,
) -> Summary:
    """Accumulate each batch of a stream in turn, and return the sum. No batch is kept.

    A fill value is judged among the samples of all the batches, and its `Doubt` is returned in the
    summary's warnings. The caller adds the sum to any `earlier` moments.
    """
    refuse_checkpoint(resources)
    total, extremes, seen = None, None, 0
    for batch in batches:
        job = Accumulation.of(batch, options, earlier=earlier)
        if total is not None and total.absent.any():
            job = replace(job, absent=total.absent)
        with (
            suggesting_enough(partial(_check_batches, job, resources)),
            _for_one_batch(batch.matrix, resources) as left,
        ):
            part, found = job.summarize(left, seen)
        if found:
            extremes = extremes + found.after(seen) if extremes else found.after(seen)
        total = part if total is None else replace(total.absorb(part), shards=total.shards)
        seen += batch.n_samples
        del part, found
    assert total is not None
    return replace(total, warnings=fill_values.doubts_of(extremes, batch.matrix))


@contextmanager
def _for_one_batch(batch: Matrix, resources: Resources) -> Iterator[Resources]:
    """Yield the resources that are left for the pass over one batch.

    If the pass does not fit, the error is raised again in terms of the whole budget.
    """
    # The batch takes a quarter of the budget, and the sum so far stays in memory as well.
    held = 8 * batch.shape[1] ** 2
    try:
        yield replace(resources, memory=max(resources.budget * 3 // 4 - held, 1))
    except OverSlot:
        raise
    except OverBudget as refusal:
        raise OverBudget((refusal.needed + held) * 4 // 3, resources.budget) from None


def _check_batches(job: Accumulation, resources: Resources, memory: str | int) -> None:
    """Refuse a budget that is too small for the job's batch, or for a full batch at that budget."""
    resources = replace(resources, memory=memory)
    with _for_one_batch(job.matrix, resources) as left:
        for batch in (job.matrix, full_batch(job.matrix, resources)):
            own = replace(job, source=replace(job.source, matrix=batch))
            own.check_budget(Engine(own.budgeted(), left, ()))
