"""Putting the outputs of shards back in order, by the marks in their attributes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from .._errors import InputError
from .source import Source

_KEYS = "streampca_shard", "streampca_shard_axis", "streampca_shard_of"
_MAKERS = "streampca_kind", "streampca_source", "streampca_model"


@dataclass(frozen=True)
class Mark:
    """What an output's attributes say of the shard that it holds.

    `streampca_shard` is the index and the count, as in "3/16". `streampca_shard_axis` is `axis`,
    and `streampca_shard_of` is `whole`.
    """

    index: int
    count: int
    axis: int
    """The axis of the output along which it was cut into shards."""
    whole: str
    """A digest that is the same for all the shards of one result."""

    @staticmethod
    def of(source: Source) -> "Mark | None":
        shard, axis, whole = map(source.attrs.get, _KEYS)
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


def in_shard_order(parts: list[Source], named: bool) -> list[Source]:
    """Return the parts with each result's shards in order, at the position of its first shard.

    Missing shards are an error. One shard may be read alone only if it was `named` directly, and
    not found through a glob or a folder.
    """
    results: dict[object, list[tuple[Mark | None, Source]]] = defaultdict(list)
    for at, part in enumerate(parts):
        mark = Mark.of(part)
        results[mark.whole if mark else at].append((mark, part))
    if len(parts) == 1 and mark and named:
        return (
            parts
            if mark.warning(part.name) in part.warnings
            else [part.warned(mark.warning(part.name))]
        )
    ordered = []
    for members in results.values():
        shards = [(mark, part) for mark, part in members if mark]
        ordered += _complete(shards, parts) if shards else [members[0][1]]
    return ordered


def _complete(shards: Sequence[tuple[Mark, Source]], parts: Sequence[Source]) -> list[Source]:
    (first, head), found = shards[0], dict[int, Source]()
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
        if not part.features.part.is_table and part.sample_axes[0] != mark.axis:
            raise InputError(
                f"{part.name} is a shard along axis {mark.axis}, and would be joined along axis "
                f"{part.sample_axes[0]}. Use `sample_axes={mark.axis}`."
            )
    kept = set(map(id, found.values()))
    _check_whole(first, found, [part for part in parts if id(part) not in kept])
    return [found[index] for index in range(first.count)]


def _check_whole(mark: Mark, found: dict[int, Source], others: Sequence[Source]) -> None:
    head = next(iter(found.values()))
    if (short := mark.count - len(found)) > 0:
        lacking = islice((f"{i}/{mark.count}" for i in range(mark.count) if i not in found), 10)
        stray = next((f" {part.name} is of another run." for part in others if Mark.of(part)), "")
        noun = "shards" if short > 1 else "shard"
        more = f" and {short - 10:,} more" if short > 10 else ""
        raise InputError(
            f"Missing {noun} {', '.join(lacking)}{more} to join with {head.name}.{stray} "
            "Write what is missing, from the same model, data and options."
        )
    count = sum(part.n_samples for part in found.values())
    for part in others:
        alike = all(part.attrs.get(key) == head.attrs.get(key) for key in _MAKERS)
        if alike and part.n_samples == count and not Mark.of(part):
            raise InputError(
                f"{part.name} holds all the samples of which {head.name} is a shard, so they "
                "would be read twice. Give either it or the shards."
            )
