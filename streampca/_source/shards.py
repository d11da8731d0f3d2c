"""One shard of a matrix; and the marks by which the outputs of shards are joined again."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod

import numpy as np

from .._axes import Axes
from .._errors import InputError
from .._protocols import SAMPLES, Matrix
from .labels import Opened
from .views.rows import Rows

_KEYS = "streampca_shard", "streampca_shard_axis", "streampca_shard_of"
_MAKERS = "streampca_kind", "streampca_source", "streampca_model"


class OneShard(Rows):
    """A range of the first sample axis. Unlike other rows, it keeps the axes and the numbering."""

    def __init__(self, matrix: Matrix, samples: range) -> None:
        super().__init__(matrix, np.arange(samples.start, samples.stop))
        inner = samples_per_index(matrix.axes)
        self._along = slice(samples.start // inner, samples.stop // inner)
        self.axes = self.cut(matrix.axes)

    def cut(self, axes: Axes) -> Axes:
        """This shard's part of some axes that have all the samples."""
        at, shape, coords = axes.sample_axes[0], list(axes.shape), dict(axes.coords)
        shape[at] = self._along.stop - self._along.start
        if axes.dims and (labels := coords.get(axes.dims[at])):
            coords[axes.dims[at]] = replace(labels, values=labels.values[self._along])
        return replace(axes, shape=tuple(shape), coords=coords)

    def numbers(self) -> np.ndarray:
        return self.matrix.numbers()[self.indices]


def samples_per_index(axes: Axes) -> int:
    """Of the first sample axis, along which shards are cut and files are joined."""
    return prod(axes.sample_shape[1:]) or 1


@dataclass(frozen=True)
class Mark:
    """What an output's attributes say of the shard that it holds."""

    index: int
    count: int
    axis: int
    """Of the output, along which it was cut."""
    whole: str
    """A digest that all shards of one result have."""

    @staticmethod
    def of(matrix: Matrix) -> "Mark | None":
        shard, axis, whole = map(matrix.attrs.get, _KEYS)
        if shard is None:
            return None
        found = re.fullmatch(r"(\d{1,9})/(\d{1,9}) (\d{1,2})", f"{shard} {axis}")
        return Mark(int(found[1]), int(found[2]), int(found[3]), str(whole)) if found else None

    @property
    def attrs(self) -> dict[str, str | int]:
        return dict(zip(_KEYS, (str(self), self.axis, self.whole), strict=True))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def warning(self, name: str) -> str:
        return f"{name} holds only shard {self} of the samples. Give every shard to read them all."


def is_shard(matrix: Matrix) -> bool:
    """Return whether a matrix is one shard: cut from its data, or read from one shard's output."""
    return isinstance(matrix, OneShard) or Mark.of(matrix) is not None


def in_shard_order(parts: list[Matrix], named: bool) -> list[Matrix]:
    """Return the parts with each result's shards complete and in order, where the first stood.

    One shard may be read alone if it was `named`, and not all that a pattern or a folder gave.
    """
    results: dict[object, list[tuple[Mark | None, Matrix]]] = defaultdict(list)
    for at, part in enumerate(parts):
        mark = Mark.of(part)
        results[mark.whole if mark else at].append((mark, part))
    if len(parts) == 1 and mark and named:
        if mark.warning(part.name) not in part.warnings:
            part.warnings += (mark.warning(part.name),)
        return parts
    ordered = []
    for members in results.values():
        shards = [(mark, part) for mark, part in members if mark]
        ordered += _complete(shards, parts) if shards else [members[0][1]]
    return ordered


def _complete(shards: Sequence[tuple[Mark, Matrix]], parts: Sequence[Matrix]) -> list[Matrix]:
    (first, head), found = shards[0], dict[int, Matrix]()
    for mark, part in shards:
        if mark.count != first.count:
            raise InputError(
                f"Mismatched shards: {head.name} is shard {first} and {part.name} is shard {mark} "
                "of the same samples, so they overlap. Give the shards of one count."
            )
        if mark.index in found:
            raise InputError(
                f"Shard {mark} is repeated: {found[mark.index].name} and {part.name} both hold it. "
                "Give each shard once."
            )
        found[mark.index] = part
        is_table = isinstance(part, Opened) and part.is_table
        if not is_table and part.axes.sample_axes[0] != mark.axis:
            raise InputError(
                f"{part.name} is a shard along axis {mark.axis}, and would be joined along axis "
                f"{part.axes.sample_axes[0]}. Use `sample_axes={mark.axis}`."
            )
    kept = set(map(id, found.values()))
    _check_whole(first, found, [part for part in parts if id(part) not in kept])
    return [found[index] for index in range(first.count)]


def _check_whole(mark: Mark, found: dict[int, Matrix], others: Sequence[Matrix]) -> None:
    head = next(iter(found.values()))
    if (short := mark.count - len(found)) > 0:
        lacking = islice((f"{i}/{mark.count}" for i in range(mark.count) if i not in found), 10)
        stray = next((f" {part.name} is of another run." for part in others if Mark.of(part)), "")
        raise InputError(
            f"Missing shard{'s' * (short > 1)} {', '.join(lacking)}"
            f"{f' and {short - 10:,} more' * (short > 10)} to join with {head.name}.{stray} "
            "Write what is missing, from the same model, data and options."
        )
    count = sum(part.shape[SAMPLES] for part in found.values())
    for part in others:
        alike = all(part.attrs.get(key) == head.attrs.get(key) for key in _MAKERS)
        if alike and part.shape[SAMPLES] == count and not Mark.of(part):
            raise InputError(
                f"{part.name} holds all the samples of which {head.name} is a shard, so they "
                "would be read twice. Give either it or the shards."
            )
