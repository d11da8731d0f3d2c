"""From data, or a shard of it, or a stream of blocks, to `Moments`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from .._engine.checkpoint import digest
from .._engine.engine import Engine
from .._engine.plan import OverBudget, split
from .._engine.preview import Preview
from .._engine.resources import Resources
from .._errors import InputError, size_text, warn
from .._model.locating import locating
from .._model.moments import Moments, Shard
from .._model.schema import Schema
from .._numerics import scatter
from .._numerics.gaps import Gaps, Intake
from .._numerics.problem import Options, Problem
from .._protocols import SAMPLES, Demand, Matrix
from .._source import as_matrix
from .._storage.reading import Columns, Reading, SampleAxes
from .missing import census_demands, settled, with_gaps
from .options import check_shape, checked
from .stream import batches, is_stream, spooled
from .weights import sample_weights_of


def accumulate(
    data: Any,
    *,
    dataset: str | None = None,
    shard: tuple[int, int] | None = None,
    sample_axes: SampleAxes | None = None,
    columns: Columns | None = None,
    missing: str = "error",
    sample_weights: Any = None,
    memory: str | int | None = None,
    workers: int | None = None,
    client: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Moments:
    """Read data once into moments, which add with `+` and which `fit` takes in place of the data.

    Parameters
    ----------
    shard : (i, n), optional
        Read only part i, from 0, of n nearly equal parts.
    data, dataset, sample_axes, columns, missing, sample_weights
        As for `fit`.
    memory, workers, client, checkpoint, progress
        As for `fit`.
    """
    options, reading = checked(Options(missing=missing)), Reading(dataset, sample_axes, columns)
    resources = Resources(memory, workers, client, checkpoint, progress)
    if is_stream(data):
        if shard is None and missing == "error" and sample_weights is None:
            return accumulate_stream(batches(data, reading, resources), options, resources)
        data, reading = spooled(batches(data, reading, resources)), Reading()
    return Accumulation.of(as_matrix(data, reading), options, sample_weights, shard).run(resources)


def problem_of(matrix: Matrix, options: Options, sample_weights: Any) -> Problem:
    intake = Intake(weights=sample_weights_of(matrix, sample_weights))
    return Problem(*matrix.shape, matrix.dtype, options, matrix.nonzeros, intake)


@dataclass(frozen=True)
class Accumulation:
    """One shard of one matrix, ready to preview or to read."""

    matrix: Matrix
    problem: Problem
    index: int = 0
    count: int = 1

    @staticmethod
    def of(
        matrix: Matrix, options: Options, sample_weights: Any = None, shard: Any = None
    ) -> "Accumulation":
        shard = (0, 1) if shard is None else shard
        whole = isinstance(shard, tuple | list) and all(isinstance(n, Integral) for n in shard)
        if not (whole and len(shard) == 2 and 0 <= shard[0] < shard[1]):
            raise InputError(f"`shard=` must be part i of n, with 0 ≤ i < n, not {shard!r}.")
        check_shape(matrix.name, 2, matrix.shape[1], None)
        problem = problem_of(matrix, replace(options, n_components=None), sample_weights)
        return Accumulation(matrix, problem, int(shard[0]), int(shard[1]))

    def preview(self, resources: Resources) -> Preview:
        engine, size = self._engine(resources), size_text(8 * self.problem.d**2)
        with engine.confined(self._samples()):
            return Preview.of(engine, self._demands(), f"moments, {size}", kernel=self._kernel)

    def run(self, resources: Resources, offset: int = 0) -> Moments:
        """`offset` counts the samples of a stream that came before this matrix."""
        engine = self._engine(resources)
        for demand in self._demands():
            engine.plan(demand)  # refuses what cannot fit, before any pass
        for doubt in self.matrix.doubts if not offset else ():
            warn(doubt)

        def work(problem: Problem) -> Moments:
            # Gaps are settled over all the data, so that every shard treats them alike.
            with engine.confined(self._samples()):
                spread = scatter.accumulate(problem, engine, self._kernel)
            absent = problem.intake.gaps.absent
            absent = np.zeros(problem.d, bool) if absent is None else absent
            shard = Shard(self._source(), self.index, self.count, self.matrix.name)
            schema = Schema.of(self.matrix)
            return Moments(spread, absent, schema, (shard,), problem.options.missing, self._kernel)

        with engine.running(), locating(self.matrix, offset=offset):
            return settled(self.problem, engine, work)

    @property
    def _kernel(self) -> str:
        return scatter.kernel_for(self.problem)

    def _demands(self) -> tuple[Demand, ...]:
        return census_demands(self.problem) + scatter.demands(self.problem, self._kernel)

    def _engine(self, resources: Resources) -> Engine:
        job = f"accumulate {self.index}/{self.count}", self.problem
        return Engine(self.matrix, resources, job)

    def _samples(self) -> range:
        whole = range(self.problem.n)
        return split(self.matrix, SAMPLES, whole, self.count)[self.index]

    def _source(self) -> str:
        """Tells this data from other data, for finding repeated and mismatched shards."""
        matrix = self.matrix
        if not matrix.places and self.count == 1:
            return os.urandom(8).hex()  # two batches in memory may well be equal
        weights = self.problem.intake.weights
        return digest(
            matrix.places, matrix.shape, matrix.stamp(), weights and weights.stamp()
        ).hex()[:16]


def accumulate_stream(
    matrices: Iterable[Matrix], options: Options, resources: Resources
) -> Moments:
    """Each batch is accumulated as it comes, and let go."""
    if resources.checkpoint is not None:
        raise InputError(
            "An iterable cannot be read again, so it cannot resume. Leave out `checkpoint=`."
        )
    total, seen = None, 0
    for matrix in matrices:
        job = Accumulation.of(matrix, options)
        if total is not None and total._absent.any():
            gaps = Gaps(absent=total._absent, presumed=True)
            job = replace(job, problem=with_gaps(job.problem, gaps))
        # A quarter of the budget is the batch's, and the sum so far is held meanwhile.
        held = 8 * matrix.shape[1] ** 2
        try:
            part = job.run(
                replace(resources, memory=max(resources.budget * 3 // 4 - held, 1)), seen
            )
        except OverBudget as refusal:
            raise OverBudget((refusal.needed + held) * 4 // 3, resources.budget) from None
        total = part if total is None else replace(total._absorb(part), _shards=total._shards)
        seen += matrix.shape[0]
        del part
    assert total is not None
    return total
