"""Cutting out the shard of the samples to which one job of a job array applies a model.

Machines may mount the data in different folders, so a shard knows its input by the file's name,
shape, size and time of change. Two inputs that agree in all of these are taken for the same one.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from numbers import Integral
from typing import Any

from .._axes import Axes
from .._engine.checkpoint import digest
from .._engine.plan import split
from .._errors import InputError
from .._protocols import SAMPLES
from .._source.shards import Mark
from .._source.source import Source


def checked_shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    whole = isinstance(shard, tuple | list) and all(isinstance(n, Integral) for n in shard)
    if not (whole and len(shard) == 2 and 0 <= shard[0] < shard[1]):
        raise InputError(f"`shard=` must be part i of n, with 0 ≤ i < n, not {shard!r}.")
    return int(shard[0]), int(shard[1])


def sharded(
    source: Source, axes: Axes, attrs: Mapping[str, Any], shard: Any
) -> tuple[Source, Axes, dict[str, Any]]:
    """Return the source of one shard, and the axes and attributes of its output.

    The arguments describe the whole job. If the source is itself one shard of an earlier result,
    the output is marked as the same shard of a new result.
    """
    (index, count), earlier = checked_shard(shard), Mark.of(source)
    made = {key: value for key, value in attrs.items() if key != "streampca_source"}
    whole: Any = source.matrix, source.axes
    if count > 1:
        inner = prod(source.sample_shape[1:]) or 1  # shards are cut along the first sample axis
        own = split(source.matrix, SAMPLES, range(source.n_samples), count, inner)[index]
        source = source.with_slab(slice(own.start // inner, own.stop // inner))
        axes = axes.with_samples(source.axes)
    elif earlier:
        index, count, whole = earlier.index, earlier.count, earlier.whole
        others = tuple(it for it in source.warnings if it != earlier.warning(source.name))
        source = replace(source, warnings=others)
    else:
        return source, axes, dict(attrs)
    mark = Mark(index, count, axes.sample_axes[0], digest(whole, made).hex()[:16])
    return replace(source, attrs={**source.attrs, **mark.attrs}), axes, {**attrs, **mark.attrs}
