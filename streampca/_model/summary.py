"""`Summary`: all that a fit needs from some samples, in a form that can be added up.

The public class `Moments` wraps a summary.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .._errors import Doubt, InputError, heed
from .._numerics.kernels import coarser
from .._numerics.moments import Sums, merge
from .._source.align import Match
from .._source.items import are_other_quantities
from .file_rows import FileRows
from .schema import Schema


@dataclass(frozen=True, order=True)
class Shard:
    """Says which part of which data some moments were accumulated from."""

    source: str  # a digest that changes with the data
    index: int
    count: int
    name: str

    def __str__(self) -> str:
        return self.name if self.count == 1 else f"shard {self.index}/{self.count} of {self.name}"


@dataclass(frozen=True, eq=False)
class Summary:
    sums: Sums
    absent: np.ndarray  # (d,) the features that are missing in every sample
    schema: Schema
    shards: tuple[Shard, ...]
    missing: str
    kernel: str
    files: FileRows = field(default_factory=FileRows)
    error: float = 0.0
    """The relative error of the variances that an audit of the kernel found.

    Only the sums that `StreamingPCA.fit` keeps have an error. A pickle stores it; a file does not.
    """
    warnings: tuple[str, ...] = ()
    """What the checks of an iterable found, on its way to a fit. `Moments` do not keep them."""

    def copy(self) -> "Summary":
        return replace(self, sums=self.sums.copy())

    def faded(self, factor: float) -> "Summary":
        """Return the summary with each weight multiplied. The scatter matrix is overwritten."""
        sums = self.sums
        if factor == 1:
            return self
        if not np.isfinite(factor * max(sums.weight, float(sums.squares.max()))):
            raise InputError(f"Moments that are multiplied by {factor:g} overflow. Use less.")
        np.multiply(sums.scatter, factor, out=sums.scatter)
        return replace(self, sums=replace(sums, weight=sums.weight * factor))

    def absorb(self, other: "Summary", strict: bool = True) -> "Summary":
        """Return the sum of both summaries. This summary's scatter matrix is overwritten."""
        found, doubts = self.check_addable(other)
        heed(doubts, strict)
        sums, absent, alleles = other.sums, other.absent, self.schema.final.alleles
        if found.order is not None:
            sums, absent = sums.reordered(found.order), absent[found.order]
        if found.swapped is not None and alleles:
            sums = sums.reflected(found.swapped, alleles.ploidy)
        if self.sums.count and sums.count and (odd := self.absent != absent).any():
            raise self._mismatch(
                other, f"feature {odd.argmax()} missing throughout one and not the other"
            )
        return replace(
            self,
            schema=self._schema_with(other),
            absent=self.absent if self.sums.count else absent,
            sums=merge(self.sums, sums),
            shards=self.shards + other.shards,
            files=self.files + other.files,
            error=max(self.error, other.error),
            kernel=coarser(self.kernel, other.kernel),
        )

    def check_addable(self, other: "Summary") -> tuple[Match, tuple[str, ...]]:
        """Refuse a summary that was read in another way, or that has some of the same samples.

        Return how its features become these, and any doubts about that. Its sums are not used.
        """
        self._check_steps(other)
        matched = self._match(other)
        if self.missing != other.missing:
            raise self._mismatch(
                other, f'`missing="{self.missing}"` and `missing="{other.missing}"`'
            )
        known = {(shard.source, shard.index): shard for shard in self.shards}
        counts = {shard.source: shard for shard in self.shards}
        for shard in other.shards:
            if counts.get(shard.source, shard).count != shard.count:
                raise InputError(
                    f"Mismatched shards: {counts[shard.source]} and {shard} cut the same data in "
                    "different ways, so they overlap. Use one count of shards."
                )
            if (shard.source, shard.index) in known:
                raise InputError(f"The moments of {shard} are repeated. Give each part once.")
        if self.files.shared_with(other.files) is not None:
            raise InputError(
                f"The moments of {self.shards[0]} and of {other.shards[0]} hold some of the same "
                "rows of a file, which would be repeated. Give each part once."
            )
        return matched

    def _schema_with(self, other: "Summary") -> Schema:
        """Return this schema, with the labels, units and fill value that only the other states."""
        ours, theirs = self.schema, other.schema
        if ours.identity.is_bare and not theirs.identity.is_bare:
            ours, theirs = theirs, ours
        described = ours.identity.completed_by(theirs.identity).description
        fill_value = theirs.fill_value if ours.fill_value is None else ours.fill_value
        return replace(
            ours,
            description=described,
            fill_value=fill_value,
            filled=max(ours.filled, theirs.filled),
        )

    def _check_steps(self, other: "Summary") -> None:
        ours, theirs = self.schema.steps, other.schema.steps
        if list(map(type, ours)) != list(map(type, theirs)):
            texts = ([step.text for step in steps] for steps in (ours, theirs))
            raise self._mismatch(other, "the steps {} and {}".format(*texts))
        for step, its in zip(ours, theirs, strict=True):
            if step.text != its.text and not step.agrees(its):
                raise self._mismatch(other, f'the steps "{step.text}" and "{its.text}"')
            if not step.agrees(its):
                raise InputError(
                    f"The moments of {self.shards[0]} and of {other.shards[0]} do not match: the "
                    f'step "{step.text}" learnt other values in each. Accumulate one, and give its '
                    "moments to the others as `steps=`."
                )

    def _match(self, other: "Summary") -> tuple[Match, tuple[str, ...]]:
        ours, theirs = self.schema.final, other.schema.final
        found = ours.identity.match(theirs.identity)
        if not found or len(ours.feature_shape) != len(theirs.feature_shape):
            raise self._mismatch(
                other, f"features of shape {ours.feature_shape} and {theirs.feature_shape}"
            )
        name, owner = str(other.shards[0]), f"{self.shards[0]}, to which it is added"
        doubts = (*found.doubts(name, owner), *self._other_layer(other))
        if ours.stored is not self.schema.stored:  # a function has made new features of the old
            before = self.schema.identity.match(other.schema.identity)
            if not before or before.order is not None or before.swapped is not None:
                raise self._mismatch(other, "other features, or another order, before their steps")
            doubts += tuple(before.doubts(name, owner))
        named = ours.feature_names and theirs.feature_names
        chosen = ours.columns is not None and theirs.columns is not None and not found.unlike
        whole = ours.identity.match_stored(theirs.identity) if chosen and not named else None
        are_in_place = found.order is None and (not whole or whole.order is None)
        if chosen and not named and are_in_place and np.any(ours.columns != theirs.columns):
            raise self._mismatch(other, "different `columns=`")
        if found.swapped is not None and ours.alleles and self.schema.steps:
            raise self._mismatch(other, "counted different alleles before their steps")
        return found, doubts

    def _other_layer(self, other: "Summary") -> Iterator[Doubt]:
        """Yield a doubt if the moments are of different quantities, or layers of named genes."""
        ours, theirs = (each.schema.dataset or "X" for each in (self, other))
        named = self.schema.feature_names and other.schema.feature_names
        attrs = (each.schema.description.attrs for each in (self, other))
        differ = (named and "layers/" in ours + theirs) or are_other_quantities(*attrs)
        if ours != theirs and differ:
            yield Doubt(
                f'The moments of {self.shards[0]} are of "{ours}", and those of {other.shards[0]} '
                f'of "{theirs}". Accumulate both with the same `dataset=`.'
            )

    def _mismatch(self, other: "Summary", fault: str) -> InputError:
        return InputError(
            f"The moments of {self.shards[0]} and of {other.shards[0]} do not match: "
            f"they have {fault}. Accumulate both in the same way."
        )

    def check_whole(self) -> None:
        """Refuse a sum that has some shards of an input but lacks others."""
        groups: dict[str, list[Shard]] = defaultdict(list)
        for shard in self.shards:
            groups[shard.source].append(shard)
        partial = sorted((g for g in groups.values() if len(g) < g[0].count), key=len, reverse=True)
        if not partial:
            return
        first, found = partial[0][0], {shard.index for shard in partial[0]}
        lacking = [i for i in range(min(first.count, len(found) + 10)) if i not in found]
        listed = ", ".join(f"{i}/{first.count}" for i in lacking)
        more = first.count - len(found) - len(lacking)
        if more > 0:
            listed += f" and {more} more"
        noun = "shards" if len(lacking) > 1 else "shard"
        stray = (
            f" Mismatched: {partial[1][0]} is of other data, or of before a change."
            if len(partial) > 1
            else ""
        )
        raise InputError(
            f"Missing {noun} {listed} of {first.name}.{stray} "
            "Accumulate what is missing and merge again."
        )


def whole_if_possible(weight: float) -> int | float:
    return int(weight) if weight.is_integer() else weight
