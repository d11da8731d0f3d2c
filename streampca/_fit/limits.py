"""Gives a model the quantiles of T² and Q that some of its samples show."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from .._blas import blas_threads
from .._engine.engine import Engine
from .._engine.resources import Resources
from .._model import Model, schema_of
from .._model.gaussian import variances_of
from .._numerics.limits import Variances
from .._numerics.quantiles import Quantiles, tables
from .._numerics.weights import SampleWeights
from .._source.source import Source
from .._source.streams import full_batch
from .._stores.arrays.memory import InMemory
from .._workspace import Workspace
from .limit_samples import FEWEST, MOST, Look

_MOST_WAITING = 2**16  # scores that a model may hold until its limits are first needed
_RESERVOIR = 2**24  # bytes


def with_limits(
    model: Model, engine: Engine, weights: SampleWeights, held: int = 0, gappy: bool = False
) -> Model:
    """Return the model with the quantiles of T² and Q, if time and memory allow a look at samples.

    `engine` reads the fitted values after the steps, and `gappy` says that some of them were
    missing. The caller holds `held` bytes.
    """
    gappy = gappy and model.missing != "drop"
    if not model.explained_variance[0] or not (look := Look.of(model, engine, held, gappy)):
        return model
    parts = [(*measured, counts) for measured, counts in look.measured(weights)]
    if (count := sum(len(part[-1]) for part in parts)) < FEWEST:
        return model
    learn = partial(_learnt, parts, variances_of(model), look.is_narrow)
    # Finding the quantiles would slow a small fit by half, and most models never need them.
    if count * model.n_components <= _MOST_WAITING:
        return replace(model, _quantiles=cache(learn))
    return replace(model, _quantiles=partial(Quantiles, *learn(look.table_threads)))


def _learnt(
    parts: Sequence[tuple[np.ndarray, ...]], variances: Variances, is_narrow: bool, threads: int = 1
) -> Quantiles:
    """Return the quantiles of some samples. Each part holds a `Measured`, and then the weights."""
    scores, q, share, blur, weights = map(np.concatenate, zip(*parts, strict=True))
    if is_narrow and q.any():  # the fit knows the mean of Q over all the samples
        q *= variances.residual / np.average(q, weights=weights)
    # Each feature's loadings were fitted only to the samples that have it, so those count for more.
    weights /= share.mean()
    # The work is done in units of the total variance, so that no product overflows.
    n, total = variances.n, variances.total
    kept, squares = variances.kept / total, np.square(scores.T, order="C")
    squares /= total
    noise = np.maximum(1 - kept.cumsum(), 0) / np.maximum(variances.d - 1 - np.arange(len(kept)), 1)
    q, scatter, least = q / total, kept * (n - 1), variances.rounding / total
    with blas_threads(1):
        table = tables(squares, q, weights, scatter, noise * (n - 1), n, least, threads)
    with np.errstate(over="ignore"):
        table[1] *= total
    limits = np.finfo(float)
    return Quantiles(table.clip(limits.tiny, limits.max), float(blur.mean()))


@dataclass
class Reservoir:
    """Copies of some samples of a stream, drawn at random from all that have gone by."""

    resources: Resources
    samples: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    seen: int = 0

    def watching(self, batches: Iterable[Source]) -> Iterator[Source]:
        """Yield the batches, and draw from each by Vitter's (1985) algorithm R."""
        rng = np.random.default_rng(0)
        for batch in batches:
            (n, d), budget = batch.matrix.shape, self.resources.budget
            if not self.seen:
                # A quarter of the budget is set aside for a batch, which a large one does not fill.
                spare = budget // 4 - 8 * d * full_batch(batch.matrix, self.resources).shape[0]
                room = min(max(min(spare, _RESERVOIR), 0) // (8 * max(d, 1)), MOST)
                self.samples = np.empty((room, d))
            with Workspace() as workspace:
                for start in range(0, n if len(self.samples) else 0, MOST):
                    some = slice(start, min(start + MOST, n))
                    self._draw(batch.matrix.read(some, slice(0, d), workspace), rng)
            yield batch

    def _draw(self, values: np.ndarray, rng: np.random.Generator) -> None:
        room, numbers = len(self.samples), np.arange(self.seen, self.seen + len(values))
        slots = np.where(numbers < room, numbers, rng.integers(numbers + 1))
        taken = np.flatnonzero(slots < room)
        for some in np.array_split(taken, 16):  # each part is copied once more
            self.samples[slots[some]] = values[some]
        self.seen += len(values)

    def with_limits(self, model: Model) -> Model:
        """Return the stream's model with the limits that these samples give."""
        if not len(samples := self.samples[: self.seen]):
            return model
        here, steps = replace(self.resources, client=None), schema_of(model).steps
        engine = Engine(InMemory(samples, "the iterable"), here, ()).through(*steps)
        with engine.running():
            held = self.samples.nbytes + model.components.nbytes
            return with_limits(model, engine, SampleWeights(), held)
