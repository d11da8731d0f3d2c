"""All that a fit needs from the data, in a form that adds up."""

import json
import os
from collections import defaultdict
from dataclasses import astuple, dataclass, replace

import numpy as np

from .._errors import InputError
from .._numerics import tiles
from .._numerics.spread import Spread, merge
from .._storage.output import Record, write_record
from .fields import Fields, header
from .schema import Schema


@dataclass(frozen=True, order=True)
class Shard:
    """Which part of which data some moments cover."""

    source: str  # a digest that changes with the data
    index: int
    count: int
    name: str

    def __str__(self) -> str:
        return self.name if self.count == 1 else f"shard {self.index}/{self.count} of {self.name}"


@dataclass(frozen=True, eq=False, repr=False)
class Moments:
    """The count, mean and scatter matrix of some samples, as `accumulate` returns them.

    Moments add with `+`, and `fit` takes them in place of the data, with any `n_components`,
    scaling and feature weights.
    """

    _spread: Spread
    _absent: np.ndarray  # (d,) the features that are missing in every sample
    _schema: Schema
    _shards: tuple[Shard, ...]
    _missing: str
    _kernel: str

    def __repr__(self) -> str:
        return f"<streampca.Moments of {self.n_samples:,} samples × {self.n_features} features>"

    @property
    def n_samples(self) -> int | float:
        return whole_if_possible(self._spread.weight)

    @property
    def n_features(self) -> int:
        return len(self._absent)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self._schema.feature_shape

    @property
    def mean(self) -> np.ndarray:
        return np.where(self._absent, np.nan, self._spread.mean)

    @property
    def std(self) -> np.ndarray:
        spare = self._spread.weight - 1
        return np.where(
            self._absent, np.nan, np.sqrt(self._spread.squares / (spare if spare > 0 else np.nan))
        )

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        return self._copy()._absorb(other)

    def __radd__(self, other: int) -> "Moments":
        """Lets `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the moments as plain HDF5 arrays, or as Zarr if `path` ends in ".zarr"."""
        spread = self._spread
        tiles.mirror(spread.scatter)
        attrs, arrays = self._schema.fields()
        attrs |= header("moments") | {
            "count": spread.count,
            "weight": spread.weight,
            "missing": self._missing,
            "kernel": self._kernel,
            "shards": json.dumps([astuple(shard) for shard in self._shards]),
        }
        arrays |= {name: getattr(spread, name) for name in ("origin", "offset", "scatter")}
        write_record(
            path, Record(attrs, arrays | {"absent": self._absent.view(np.uint8)}), overwrite
        )

    @staticmethod
    def _read(fields: Fields) -> "Moments":
        schema = Schema.read(fields)
        d = schema.width
        spread = Spread(
            int(fields.number("count")),
            float(fields.number("weight")),
            fields.array("origin", (d,), least=-np.inf),
            fields.array("offset", (d,), least=-np.inf),
            fields.array("scatter", (d, d), least=-np.inf),
        )
        with fields.parsing("shards") as listed:
            shards = tuple(Shard(str(source), i, n, str(name)) for source, i, n, name in listed)
            fields.require(
                "shards",
                shards
                and all(
                    type(s.index) is type(s.count) is int and 0 <= s.index < s.count for s in shards
                ),
            )
        absent = fields.array("absent", (d,), "biu") > 0
        missing = fields.text("missing", ("error", "mean", "drop"))
        return Moments(spread, absent, schema, shards, missing, fields.text("kernel"))

    def _copy(self) -> "Moments":
        return replace(self, _spread=replace(self._spread, scatter=self._spread.scatter.copy()))

    def _absorb(self, other: "Moments") -> "Moments":
        """The sum, in the memory of these moments."""
        fault = self._schema.difference(other._schema)
        if not fault and self._missing != other._missing:
            fault = f'`missing="{self._missing}"` and `missing="{other._missing}"`'
        both = self._spread.count and other._spread.count
        if not fault and both and (odd := self._absent != other._absent).any():
            fault = f"feature {odd.argmax()} missing throughout one and not the other"
        if fault:
            raise InputError(
                f"The moments of {self._shards[0]} and of {other._shards[0]} do not match: "
                f"they have {fault}. Accumulate both in the same way."
            )
        known = {(shard.source, shard.index): shard for shard in self._shards}
        counts = {shard.source: shard for shard in self._shards}
        for shard in other._shards:
            if counts.get(shard.source, shard).count != shard.count:
                raise InputError(
                    f"Mismatched shards: {counts[shard.source]} and {shard} cut the same data in "
                    "different ways, so they overlap. Use one count of shards."
                )
            if (shard.source, shard.index) in known:
                raise InputError(f"The moments of {shard} are repeated. Give each part once.")
        return replace(
            self,
            _absent=self._absent if self._spread.count else other._absent,
            _spread=merge(self._spread, other._spread),
            _shards=self._shards + other._shards,
            _kernel=self._kernel if self._kernel == other._kernel else "float64",
        )

    def _check_whole(self) -> None:
        groups: dict[str, list[Shard]] = defaultdict(list)
        for shard in self._shards:
            groups[shard.source].append(shard)
        partial = sorted((g for g in groups.values() if len(g) < g[0].count), key=len, reverse=True)
        if not partial:
            return
        first, found = partial[0][0], {shard.index for shard in partial[0]}
        lacking = [i for i in range(min(first.count, len(found) + 10)) if i not in found]
        listed = ", ".join(f"{i}/{first.count}" for i in lacking)
        more = first.count - len(found) - len(lacking)
        stray = (
            f" Mismatched: {partial[1][0]} is of other data, or of before a change."
            if len(partial) > 1
            else ""
        )
        raise InputError(
            f"Missing shard{'s' * (len(lacking) > 1)} {listed}{f' and {more} more' * (more > 0)} "
            f"of {first.name}.{stray} Accumulate what is missing and merge again."
        )


def whole_if_possible(weight: float) -> int | float:
    return int(weight) if weight.is_integer() else weight
