"""Running a call of `project`, `recover` or `denoise`, on data or on a stream of blocks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from .._engine.resources import Resources
from .._errors import InputError, Said
from .._numerics import maps
from .._output import Extras, PathLike, Target
from .._source.copied_labels import Needed
from .._source.reading import Reading
from .._source.source import Source
from .._source.streams import Stream, blocks_of, is_stream, refuse_checkpoint
from .._steps import labels_needed
from .._stores.arrays.memory import InMemory
from .application import Application
from .carried_result import with_carried
from .few_rows import mapped_at_once
from .labelled import concatenated, labelled_result
from .verb import Verb

_MEMORY = Target(None, "")
_DEFAULTS = Resources()


@dataclass(frozen=True)
class Call:
    """One call of `project`, `recover` or `denoise`, with all its options."""

    verb: Verb
    options: Mapping[str, Any]  # the options of `open`
    resources: Resources
    shard: tuple[int, int] | None = None
    carry: str | Sequence[str] | None = None

    def result(self, data: Any, target: Target, keep_labels: bool) -> Any:
        check_keep_labels(keep_labels, target.path)
        is_bare = target.path is None and self.shard is None and self.carry is None
        if is_bare and not keep_labels and (few := self._at_once(data)) is not None:
            return few
        schema, reading = self.verb.model._schema, Reading.given(self.options)
        if is_stream(data):
            needed = replace(
                labels_needed(schema.steps),
                names=keep_labels or target.names_samples,
                coordinates=target.names_arrays,
                carry=self.carry,
            )
            by_position = any(step.by_position for step in schema.steps)
            if not by_position and reading.rows is None and self.shard is None:
                return self._of_stream(data, reading, target, None if keep_labels else needed)
            data, reading = whole_stream(self.verb.open, data, reading, self.resources, needed)
        job = self.verb.job(data, reading, self.shard)
        carrying = self._carrying(job)  # refuses an unknown label before the work
        if keep_labels:
            return self._labelled(job.run(target, self.resources), job, data)
        return carrying.run(target, self.resources)

    def _labelled(self, values: Any, job: Application, data: Any) -> Any:
        result = labelled_result(values, job, data, self.verb.model._schema)
        return with_carried(result, self._carrying(job).extras.carried, job.axes, job.alone)

    def _at_once(self, data: Any) -> np.ndarray | None:
        is_default = self.options.keys() <= {"strict"} and self.resources == _DEFAULTS
        return mapped_at_once(self.verb, data) if is_default else None

    def _carrying(self, job: Application) -> Application:
        return replace(job, extras=Extras.carrying(job.source, self.carry))

    def _of_stream(
        self, stream: Any, reading: Reading, target: Target, needed: Needed | None
    ) -> Any:
        """Map each block as it comes. Only the results and the `needed` labels are kept.

        Without `needed`, each result becomes a labelled object, and those are joined.
        """
        refuse_checkpoint(self.resources)
        mapped = self._mapped(stream, reading)
        _, job, _ = head = next(mapped)
        mapped = chain([head], mapped)
        if needed is None:
            parts = [self._labelled(*each) for each in mapped]
            return concatenated(parts, job.axes.sample_dims[0])
        blocks = (_as_source(values, its_job) for values, its_job, _ in mapped)
        needed = replace(needed, columns=(), times=job.keeps_times and target.names_arrays)
        results = Stream(blocks, self.resources, needed).spooled()
        width = results.n_features
        copying = replace(
            job,
            source=results,
            steps=(),
            transform=lambda: maps.Chain((), job.dtype),
            demand=maps.demand(width, (width,), 0, job.dtype.itemsize),
            axes=results.axes,
            variables={name: it.with_samples(results.axes) for name, it in job.variables.items()},
            attrs={**job.attrs, "streampca_source": results.name},
        )
        return self._carrying(copying).run(target, self.resources)

    def _mapped(
        self, stream: Any, reading: Reading
    ) -> Iterator[tuple[np.ndarray, Application, Any]]:
        """Map each block in this process.

        One block is too small to be worth sending to a cluster.
        """
        here = Resources(self.resources.memory, self.resources.workers)
        said = Said()
        for number, block in enumerate(blocks_of(stream, reading.strict)):
            try:
                job = replace(self.verb.job(block, reading), alone=False, said=said)
                if (values := self._at_once(block)) is None:
                    values = job.write(_MEMORY, here)
            except InputError as error:
                raise InputError(f"In block {number} of the iterable: {error}") from None
            assert values is not None
            yield values, job, block


def check_keep_labels(keep_labels: bool, out: PathLike | None) -> None:
    if keep_labels and out is not None:
        raise InputError(
            "`keep_labels=True` is for a result in memory, and a file keeps its labels anyway. "
            "Leave out that or `out=`."
        )


def whole_stream(
    opener: Callable[[Any, Reading], Source],
    stream: Any,
    reading: Reading,
    resources: Resources,
    needed: Needed,
) -> tuple[Source, Reading]:
    """Copy a stream to scratch space. Return the copy, and the options that are still to apply."""
    refuse_checkpoint(resources)
    each = replace(reading, rows=None)
    opened = (opener(block, each) for block in blocks_of(stream, reading.strict))
    whole = Stream(opened, resources, needed.picking(reading.rows)).spooled()
    return whole, Reading(rows=reading.rows)


def _as_source(values: np.ndarray, job: Application) -> Source:
    """Return the result for one block, with the labels of the samples that it was made from."""
    axes = job.axes
    flat = values.transpose(axes.sample_axes + axes.feature_axes).reshape(axes.flat_shape)
    bare = Source.bare(InMemory(flat, job.source.name), axes)
    return replace(bare, samples=job.source.samples, strict=job.source.strict)
