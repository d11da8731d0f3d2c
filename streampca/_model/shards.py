"""The part of its samples to which one job of an array applies a model."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from .._axes import Axes
from .._engine.checkpoint import digest
from .._engine.plan import split
from .._errors import InputError
from .._protocols import SAMPLES, Matrix, View
from .._source.shards import Mark, OneShard, samples_per_index


def checked_shard(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    whole = isinstance(shard, tuple | list) and all(isinstance(n, Integral) for n in shard)
    if not (whole and len(shard) == 2 and 0 <= shard[0] < shard[1]):
        raise InputError(f"`shard=` must be part i of n, with 0 ≤ i < n, not {shard!r}.")
    return int(shard[0]), int(shard[1])


def sharded(
    matrix: Matrix, axes: Axes, attrs: Mapping[str, Any], shard: Any
) -> tuple[Matrix, Axes, dict[str, Any]]:
    """The input of one shard, and the axes and attributes of its output, from those of all.

    What is made from one shard of an earlier result is that shard of a new one.
    """
    (index, count), earlier = checked_shard(shard), Mark.of(matrix)
    made = {key: value for key, value in attrs.items() if key != "streampca_source"}
    if count > 1:
        samples = range(matrix.shape[SAMPLES])
        source: Any = matrix
        own = split(matrix, SAMPLES, samples, count, samples_per_index(matrix.axes))[index]
        matrix = OneShard(matrix, own)
        axes = matrix.cut(axes)
    elif earlier:
        index, count, source, matrix = earlier.index, earlier.count, earlier.whole, View(matrix)
        matrix.warnings = tuple(it for it in matrix.warnings if it != earlier.warning(matrix.name))
    else:
        return matrix, axes, dict(attrs)
    mark = Mark(index, count, axes.sample_axes[0], digest(source, made).hex()[:16])
    return matrix, axes, {**attrs, **mark.attrs}
