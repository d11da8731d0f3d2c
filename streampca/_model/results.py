"""From a call of `project`, `recover` or `denoise` to what it returns, for a stream too."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from .._engine.resources import Resources
from .._errors import InputError
from .._numerics import maps
from .._output import Extras, Target
from .._protocols import Matrix
from .._source.reading import Reading
from .._source.source import Source
from .._source.streams import blocks_of, is_stream, refuse_checkpoint, regrouped, spooled
from .._steps.regress import Detrend
from .._stores.arrays.memory import InMemory
from .apply import Application
from .labelled import concatenated, labelled_result
from .parameters import Parameters

_MEMORY = Target(None, "")


@dataclass(frozen=True)
class Call:
    model: Parameters
    make: Callable[..., Application]
    reading: Reading
    resources: Resources
    shard: tuple[int, int] | None = None

    def result(self, data: Any, target: Target, keep_labels: bool) -> Any:
        if keep_labels and target.path is not None:
            raise InputError(
                "`keep_labels=True` is for a result in memory, and a file keeps its labels anyway. "
                "Leave out that or `out=`."
            )
        reading = self.reading
        if is_stream(data):
            if not self._needs_whole_stream:
                return self._of_stream(data, target, keep_labels)
            data, reading = whole_stream(self._open, data, reading, self.resources)
        job = self.make(self.model, data, reading, shard=self.shard)
        values = job.run(target, self.resources)
        return labelled_result(values, job, data, self.model._schema) if keep_labels else values

    def _open(self, block: Any, reading: Reading) -> Matrix:
        """Open a block of a stream as this call does, be it of samples or of scores."""
        return self.make(self.model, block, reading).matrix

    @property
    def _needs_whole_stream(self) -> bool:
        """Whether a sample's result depends on its place among the others."""
        by_number = any(
            isinstance(step, Detrend) and not step.dated for step in self.model._schema.steps
        )
        return by_number or self.reading.rows is not None or self.shard is not None

    def _of_stream(self, stream: Any, target: Target, keep_labels: bool) -> Any:
        """Each block is mapped as it comes, and only the results wait in scratch space."""
        refuse_checkpoint(self.resources)
        mapped = self._mapped(stream)
        _, job, _ = head = next(mapped)
        mapped = chain([head], mapped)
        if keep_labels:
            parts = [labelled_result(*each, self.model._schema) for each in mapped]
            return concatenated(parts, job.axes.sample_dims[0])
        flat = (_as_matrix(values, its_job) for values, its_job, _ in mapped)
        results = spooled(regrouped(flat, self.resources))
        width = results.shape[1]
        copying = replace(
            job,
            matrix=results,
            steps=(),
            transform=lambda: maps.Chain((), job.dtype),
            demand=maps.demand(width, (width,), 0, job.dtype.itemsize),
            axes=results.axes,
            attrs={**job.attrs, "streampca_source": results.name},
        )
        return copying.run(target, self.resources)

    def _mapped(self, stream: Any) -> Iterator[tuple[np.ndarray, Application, Any]]:
        """Here, since a block is not worth sending to a cluster."""
        here = Resources(self.resources.memory, self.resources.workers)
        carried = None  # the first block's labels, to which those of the others are added
        for number, block in enumerate(blocks_of(stream)):
            try:
                job = replace(self.make(self.model, block, self.reading), alone=False)
                values = replace(job, extras=Extras()).write(_MEMORY, here)
                if carried:
                    carried.append(job.matrix)
                elif carried := job.extras.carried:
                    carried.read()
            except InputError as error:
                raise InputError(f"In block {number} of the iterable: {error}") from None
            assert values is not None
            yield values, job, block


def whole_stream(
    opener: Callable[[Any, Reading], Matrix], stream: Any, reading: Reading, resources: Resources
) -> tuple[Source, Reading]:
    """Return a stream's opened blocks in scratch space, and what is left of how to read them."""
    refuse_checkpoint(resources)
    each = replace(reading, rows=None)
    opened = (opener(block, each) for block in blocks_of(stream))
    return Source(spooled(regrouped(opened, resources))), Reading(rows=reading.rows)


def _as_matrix(values: np.ndarray, job: Application) -> Matrix:
    axes = job.axes
    flat = values.transpose(axes.sample_axes + axes.feature_axes).reshape(axes.flat_shape)
    return InMemory(flat, job.matrix.name, axes, {})
