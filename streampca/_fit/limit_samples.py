"""Chooses, reads and measures the samples from which a model learns its limits of T² and Q.

The choice depends only on how the data is stored and on the budget, so the bits repeat.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from .._engine.engine import Engine
from .._model import Model
from .._model.parameters import distances_of, gaps_of
from .._model.verb import row_values
from .._numerics import infer, outliers, quantiles
from .._numerics.fill import Fill
from .._numerics.outliers import Measured
from .._numerics.weights import SampleWeights
from .._parallel import in_parallel
from .._protocols import FEATURES, SAMPLES, Block, Demand, Matrix, stack_blocks
from .._steps import offset_of
from .._workspace import Workspace

FEWEST, MOST = 10, 8192  # the samples from which limits are learnt
_SCORES = 2**15  # so many scores take little time beside the smallest fit that has them
_PLACES = 64  # the most places in the data at which samples are read
_FEW_PLACES = 8  # samples from fewer places than this may well be unlike the rest
_PART = 16  # the work is about one part in so many of the fit's own
_FETCHED = 2**24  # the most bytes that the driver spends to get more runs from one task
_AT_HAND = 512  # the samples that are picked from one run of data in memory
_WORTH_A_THREAD = 2e-3  # seconds of arithmetic
_GOLDEN = (5**0.5 - 1) / 2  # steps of this size fall in with no period of the data

# These costs are given as the bytes that a pass gets through in the same time.
_FREE = 2**22  # what any fit may spend
_OPENING, _REMOTE_OPENING = 2**18, 2**24  # to start reading at a place
_REQUEST = 2**14  # to fetch one piece of a sample that is stored in many


@dataclass(frozen=True)
class Look:
    """A plan to read some runs of samples, each in one piece, and to measure `count` samples."""

    model: Model
    engine: Engine
    runs: list[range]
    count: int
    held: int
    gappy: bool

    @staticmethod
    def of(model: Model, engine: Engine, held: int, gappy: bool) -> "Look | None":
        """Return the fullest look that keeps to the budget, or None if there is none."""
        matrix, passes = engine.matrix, max(engine.passes, 1)
        count, most = _count(matrix, model.n_components, passes, gappy), 2 * _FREE
        while count >= FEWEST and (runs := _runs(matrix, count, passes, most)):
            look = Look(model, engine, runs, count, held, gappy)
            if engine.fits(look.demand):
                return look
            # Shorter reads are tried before fewer samples.
            count, most = count // 2 if most <= 2**16 else count, most // 2
        return None

    @property
    def is_narrow(self) -> bool:
        """Whether the samples come from a few places that are a small part of the data."""
        read = sum(map(len, self.runs))
        few = len(self.runs) < _FEW_PLACES and 2 * read < self.engine.matrix.shape[SAMPLES]
        return few and not self.gappy

    @property
    def demand(self) -> Demand:
        matrix, (k, d) = self.engine.matrix, self.model.components.shape
        values = row_values(matrix)
        # Only a product with sparse samples copies the components.
        constants = 8 * d * (12 + k * (matrix.nonzeros is not None))
        demand = replace(outliers.demand(values, d, k), constants=constants)
        demand = outliers.with_gaps(demand, d, k) if self.gappy else demand
        return replace(
            demand,
            per_row=demand.per_row + 4 * 8 * values,  # a sample as it is picked, joined and filled
            held=self.held + self._scores_size + self._run_size,
            after=self._tables_held + self._rows_size,
        )

    @property
    def table_threads(self) -> int:
        """How many threads may find the table of quantiles."""
        return self.engine.threads_within(self._rows_size, self._tables_held)

    def measured(self, weights: SampleWeights) -> list[tuple[Measured, np.ndarray]]:
        """Return the scores and Q of the picked samples, in parts, each with its weights.

        Samples that the fit dropped or gave no weight are left out.
        """
        model, engine, demand = self.model, self.engine, self.demand
        if np.any(offset := offset_of(engine.steps)):
            model = replace(model, mean=model.mean - offset)
        distances, gaps = distances_of(model, brief=True), gaps_of(model) if self.gappy else None
        absent = Fill.of("error", model.mean) if np.isnan(model.mean).any() else None
        rows = engine.plan(demand).rows

        def in_runs(numbers: np.ndarray) -> list[tuple[Measured, np.ndarray]]:
            parts, runs = [], [self.runs[at] for at in numbers]
            with Workspace() as workspace:
                for values, counts in _joined(self._picked(runs, rows, weights, workspace), rows):
                    if absent:
                        values = absent.apply(values, slice(None), slice(None), workspace)
                    found = outliers.measure(distances, gaps, runs[0].start, values, workspace)
                    if (dropped := np.isnan(found.q)).any():
                        found, counts = Measured(*(it[~dropped] for it in found)), counts[~dropped]
                    parts.append((found, counts))
            return parts

        each = self._run_size + engine.matrix.footprint(SAMPLES, rows)
        each += demand.state + rows * demand.per_row
        threads = engine.threads_within(each, self.held + self._scores_size + demand.constants)
        threads = min(threads, len(self.runs), ceil(self.count * demand.seconds / _WORTH_A_THREAD))
        shares = np.array_split(np.arange(len(self.runs)), threads)
        return [part for parts in in_parallel(in_runs, shares, threads) for part in parts]

    @property
    def _run_size(self) -> int:
        """The bytes to read and copy a whole run, beyond the one slice that the planner counts."""
        matrix, longest = self.engine.matrix, max(map(len, self.runs))
        size = matrix.footprint(SAMPLES, longest) - matrix.footprint(SAMPLES, 1)
        copied = longest * row_values(matrix) * matrix.dtype.itemsize
        return size if _is_at_hand(matrix) else size + copied

    @property
    def _scores_size(self) -> int:
        return 8 * self.count * (self.model.n_components + 6)

    @property
    def _tables_held(self) -> int:
        """The bytes that are held while the table is found: copies of the scores, and the table."""
        table = 8 * 24 * self.model.n_components * len(quantiles.LEVELS)
        return self.held + 5 * self._scores_size + table

    @property
    def _rows_size(self) -> int:
        """The bytes that one thread takes to find some rows of the table."""
        k = self.model.n_components
        return 8 * quantiles.height(k, self.count) * (3 * k + 8 * self.count)

    def _picked(
        self, runs: list[range], rows: int, weights: SampleWeights, workspace: Workspace
    ) -> Iterator[tuple[Block, np.ndarray]]:
        """Yield copies of the samples to measure and their weights, up to `rows` at a time."""
        share = self.count / sum(map(len, self.runs))
        blocks = self._read(runs, workspace)
        for run in runs:
            block = next(blocks)
            picked = _scattered(block.shape[0], share)
            given = _weights_at(weights, run.start + picked, workspace)
            picked, given = picked[given > 0], given[given > 0]
            for at in range(0, len(picked), rows):
                yield block[picked[at : at + rows]], given[at : at + rows]
            del block  # the next read may need its memory

    def _read(self, runs: list[range], workspace: Workspace) -> Iterator[Block]:
        engine, matrix, own = self.engine, self.engine.matrix, workspace.part("samples")
        if _is_at_hand(matrix):
            whole = slice(0, matrix.shape[1])
            return (matrix.read(slice(run.start, run.stop), whole, own) for run in runs)
        spare = engine.memory - engine.plan(self.demand).memory
        at_once = 1 + min(max(spare, 0), _FETCHED) // max(self._run_size, 1)
        return engine.peek_each(runs, own, at_once)


def _joined(
    pieces: Iterable[tuple[Block, np.ndarray]], rows: int
) -> Iterator[tuple[Block, np.ndarray]]:
    """Join consecutive pieces of samples and of their weights, into pieces of up to `rows`."""
    blocks, weights = list[Block](), list[np.ndarray]()
    for block, given in pieces:
        if blocks and sum(map(len, weights)) + len(given) > rows:
            yield stack_blocks(blocks), np.concatenate(weights)
            blocks, weights = [], []
        blocks.append(block)
        weights.append(given)
    if blocks:
        yield stack_blocks(blocks), np.concatenate(weights)


def _weights_at(weights: SampleWeights, samples: np.ndarray, workspace: Workspace) -> np.ndarray:
    """Return the weights of some samples in ascending order, read a short stretch at a time."""
    found, done = np.ones(len(samples)), 0
    while weights.given is not None and done < len(samples):
        start = int(samples[done])
        some = samples[done : np.searchsorted(samples, start + MOST // 4)]
        read = weights.read(slice(start, int(some[-1]) + 1), workspace)
        assert read is not None
        found[done : done + len(some)], done = read[some - start], done + len(some)
    return found


def _is_at_hand(matrix: Matrix) -> bool:
    """Return whether the values lie in memory as they are, so that reading them costs nothing."""
    return matrix.in_memory and not matrix.depth


def _size(matrix: Matrix) -> int:
    """Return the bytes of the data as stored, or one for each value if steps make it dense."""
    n, d = matrix.shape
    return max(matrix.stored_size, n * d if matrix.nonzeros is None else 1)


def _count(matrix: Matrix, k: int, passes: int, gappy: bool) -> int:
    """Return how many samples there is time to measure."""
    n, d = matrix.shape
    count = min(max(max(_SCORES, _size(matrix) // 2**8) // k, 128), n, MOST, max(n // 32, 4096))
    allowed = max(passes * _size(matrix) / _PART, _FREE)
    count = min(count, max(int(allowed * n / _size(matrix)), min(64, n // 4)))
    if gappy:
        count = min(count, int(max(allowed / 1e9, 0.05) / infer.seconds(k, d)))
    return count


def _runs(matrix: Matrix, count: int, passes: int, most: int) -> list[range]:
    """Return runs of up to `most` bytes that are spread over the data, or none if all cost much."""
    (n, d), size = matrix.shape, _size(matrix)
    per_sample, chunk = size / n, min(matrix.chunks[SAMPLES], n)
    if matrix.lazy() is not None:  # a read would compute a part of the Dask array again
        return []
    if _is_at_hand(matrix):  # it is cut only so that threads can share it
        places = min(ceil(count / _AT_HAND), _PLACES)
        return [range(n * at // places, n * (at + 1) // places) for at in range(places)]
    longest = max(int(most / max(per_sample, row_values(matrix) * matrix.dtype.itemsize)), 1)
    if size <= _FREE:
        return _covering(matrix, longest)
    # A compressed chunk is decoded whole. Of other chunks, only some pieces are read.
    waste = 0.0 if matrix.in_memory else chunk * per_sample
    if not matrix.compressed:
        waste = min(waste, _REQUEST * ceil(d / matrix.chunks[FEATURES]))
    is_remote = bool(matrix.places) and "://" in matrix.places[0][0]
    allowed = max(passes * size / _PART, _FREE, count * per_sample)
    cost = max(waste, per_sample, min(_REMOTE_OPENING if is_remote else _OPENING, allowed))
    if cost > 4 * max(passes * size / _PART, _FREE):
        return []
    places = min(max(int(allowed / cost), 1), _PLACES, count)
    length = min(max(ceil(count / places), int(_OPENING / per_sample)), longest)
    runs = []
    for place in range(places):
        first, last = n * place // places, n * (place + 1) // places
        start = first + int((place + 1) * _GOLDEN % 1 * max(last - first - length, 0))
        start = max(start - start % chunk, first) if matrix.compressed else start
        runs.append(range(start, min(start + length, last)))
    return runs


def _covering(matrix: Matrix, length: int) -> list[range]:
    runs, start = [], 0
    while start < matrix.shape[SAMPLES]:
        runs.append(range(start, start := matrix.block_end(SAMPLES, start, length)))
    return runs


def _scattered(length: int, share: float) -> np.ndarray:
    """Return about this share of the indices below `length`, one from each of equal parts."""
    if share >= 1:
        return np.arange(length)
    parts = np.arange(count := ceil(length * share))
    return ((parts + (parts + 1) * _GOLDEN % 1) * (length / count)).astype(np.intp)
