"""The one rule for matching the labels of data to a model, other data, weights or a mask.

Dimensions are matched by name. If an axis has the same labels in another order, it is reordered. If
it has different labels, that is a `Doubt`. An axis without labels is matched by position.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import Any, TypeAlias

import numpy as np

from .._axes import TEXT, Auxiliary, Axes, Coordinate, is_text, texts
from .._errors import Doubt, heed
from .times import in_units_of, is_time

Labels: TypeAlias = Sequence[Any] | np.ndarray

SPATIAL = {"lat", "latitude", "lon", "longitude", "rlat", "rlon", "y", "x", "nj", "south_north"}
"""The usual names of the dimensions of a map."""

VERTICAL = {"level", "lev", "plev", "depth", "height"}

_EAST = {"lon", "longitude", "degrees_east", "degree_east", "degrees_e", "degree_e"}


def as_text(labels: np.ndarray) -> np.ndarray:
    """Return labels as text in which equal values are spelt alike: both 1 and 1.0 become "1"."""
    spelt = labels.astype(TEXT)
    stems = np.strings.rstrip(np.strings.rstrip(spelt, "0"), ".")
    digits = np.strings.isdecimal(np.strings.lstrip(stems, "-"))
    return np.where(digits & (np.strings.count(spelt, ".") == 1), stems, spelt)


def name_of(label: object) -> str:
    """Return a label of pandas as text. The levels of a nested one are joined by "/"."""
    return "/".join(map(str, label)) if isinstance(label, tuple) else str(label)


def index_texts(cells: Any) -> np.ndarray:
    """Return a pandas index or column as text, with "" for what is missing."""
    names = texts(map(name_of, cells))
    if getattr(cells, "nlevels", 1) == 1:
        names[np.asarray(cells.isna())] = ""
    return names


@dataclass(frozen=True)
class Alignment:
    """How a list of labels that were found relates to the list that is wanted."""

    positions: np.ndarray
    """The index of each wanted label among the labels found, or −1 if it is absent."""
    difference: int | None
    """The first index at which the two lists differ, or None if they are the same throughout."""
    ambiguous: bool = False
    """Whether a wanted label occurs twice on either side, so that `positions` is only a guess."""

    @property
    def same(self) -> bool:
        return self.difference is None

    @property
    def lacking(self) -> np.ndarray:
        """The indices of the wanted labels that were not found."""
        return np.flatnonzero(self.positions < 0)


def line_up(wanted: Labels, found: Labels, period: float | None = None) -> Alignment:
    """Find each wanted label among the labels found.

    Text and integers must be equal. Other numbers may differ by a tenth of the grid's step, since
    files round a grid in different ways. With a `period`, they may also differ by whole periods.
    """
    wanted, found = (
        each if isinstance(each, np.ndarray) else np.array(each, object) for each in (wanted, found)
    )
    if np.array_equal(wanted, found):
        return Alignment(np.arange(len(wanted)), None)
    kinds = {wanted.dtype.kind, found.dtype.kind}
    if kinds <= set("iuf") and ("f" in kinds or period) and len(wanted):
        wanted, found = _nearest_points(wanted.astype(float), found.astype(float), period)
    ours, theirs = wanted.tolist(), found.tolist()
    if ours == theirs:
        return Alignment(np.arange(len(ours)), None)
    differs = (at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    position, counts = {label: at for at, label in enumerate(theirs)}, Counter(theirs)
    return Alignment(
        np.array([position.get(label, -1) for label in ours], np.intp),
        next(differs, min(len(ours), len(theirs))),
        ambiguous=len(set(ours)) < len(ours) or any(counts[label] > 1 for label in ours),
    )


def _nearest_points(
    wanted: np.ndarray, found: np.ndarray, period: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Replace the wanted and the found values by the index of their point on the wanted grid.

    A found value that is near no point becomes −1.
    """
    points, numbers = np.unique(wanted, return_inverse=True)
    steps = np.diff(points)
    if len(steps):
        slack = np.fmin(np.r_[np.inf, steps], np.r_[steps, np.inf]) / 10
    else:
        slack = 1e-6 * abs(points)  # a lone point may have been rounded to float32
    if period:
        start = points[0] - slack[0]
        inside = (start <= found) & (found <= points[-1] + slack[-1])
        found = np.where(inside, found, start + (found - start) % period)
    nearest = np.searchsorted(points[:-1] + steps / 2, found)
    near = abs(points[nearest] - found) <= slack[nearest]
    near |= np.isnan(found) & np.isnan(points[-1])
    return numbers, np.where(np.isnan(found) & near, len(points) - 1, np.where(near, nearest, -1))


@dataclass(frozen=True)
class Unlike:
    """One way in which things differ that were to be matched."""

    what: str  # such as "other units"
    wanted: Any  # an example, or None
    found: Any
    remedy: str

    def doubt(self, name: str, owner: str) -> Doubt:
        example = "" if self.wanted is None else f": {self.found!r} for {self.wanted!r}"
        return Doubt(f"{name} has {self.what} than {owner}{example}. {self.remedy}".rstrip())


@dataclass(frozen=True)
class Match:
    """How the values on one grid must be reordered to fit another."""

    order: np.ndarray | None = None
    """For each wanted value in C order, its flat index among those found, or None if none moves."""
    unlike: tuple[Unlike, ...] = ()
    swapped: np.ndarray | None = None
    """A mask of the variants that were found to count their other allele, if there are any."""

    def doubts(self, name: str, owner: str) -> tuple[Doubt, ...]:
        return tuple(unlike.doubt(name, owner) for unlike in self.unlike)


def match(wanted: Axes, found: Axes, broadcast: bool = False) -> Match | None:
    """Match two grids, such as `Axes.feature_grid` gives. Return None if their shapes do not fit.

    With `broadcast`, `found` may lack some axes. If its axes have names, it may lack any. Otherwise
    NumPy's rules for broadcasting apply.
    """
    same_names = wanted.feature_names and wanted.feature_names == found.feature_names
    if same_names and wanted.shape == found.shape:
        return Match()
    pairs = _paired_axes(wanted, found, broadcast)
    if pairs is None:
        flat = any(sum(length > 1 for length in grid.shape) <= 1 for grid in (wanted, found))
        return Match() if flat and prod(wanted.shape) == prod(found.shape) else None
    unlike, offsets = [], []
    for axis, length in enumerate(wanted.shape):
        if (other := pairs.get(axis)) is None:
            offsets.append(np.zeros(length, np.intp))
            continue
        positions = _positions(wanted, axis, found, other)
        if isinstance(positions, Unlike):
            unlike.append(positions)
            positions = np.arange(length)
        offsets.append(positions * prod(found.shape[other + 1 :]))
    strides = (prod(wanted.shape[axis + 1 :]) for axis in range(len(offsets)))
    in_place = all(
        (o == np.arange(len(o)) * s).all() for o, s in zip(offsets, strides, strict=True)
    )
    return Match(None if in_place else np.ravel(sum(np.ix_(*offsets))), tuple(unlike))


def is_transposed(wanted: Axes, found: Axes) -> bool:
    """Return whether both have the same dimensions, but different ones were taken for samples."""
    same = bool(wanted.dims and found.dims) and {*(wanted.dims or ())} == {*(found.dims or ())}
    return same and {*wanted.sample_dims} != {*found.sample_dims}


def _paired_axes(wanted: Axes, found: Axes, broadcast: bool) -> dict[int, int] | None:
    """Map each wanted axis to an axis of `found`, or return None if the shapes do not fit.

    An axis of length 1 needs no partner.
    """
    by_name = line_up(wanted.dims or (), found.dims or ())
    named = () if by_name.ambiguous else enumerate(by_name.positions.tolist())
    pairs = {axis: other for axis, other in named if other >= 0}
    ours = [axis for axis, n in enumerate(wanted.shape) if n != 1 and axis not in pairs]
    theirs = [axis for axis, n in enumerate(found.shape) if n != 1 and axis not in pairs.values()]
    if len(ours) == len(theirs):
        pairs |= dict(zip(ours, theirs, strict=True))
    elif not broadcast or (theirs and pairs):
        return None
    else:
        pairs |= {axis + len(wanted.shape) - len(found.shape): axis for axis in theirs}
    if broadcast:
        pairs = {a: b for a, b in pairs.items() if a < 0 or found.shape[b] != 1}
    fits = all(a >= 0 and wanted.shape[a] == found.shape[b] for a, b in pairs.items())
    return pairs if fits else None


def _positions(wanted: Axes, axis: int, found: Axes, other: int) -> np.ndarray | Unlike:
    ours, length = _labels(wanted, axis, names=True), wanted.shape[axis]
    theirs = _labels(found, other, names=bool(wanted.feature_names))
    if not ours or not theirs:
        return np.arange(length)
    a, b = ours.values, in_units_of(ours, theirs).values
    if is_text(a) != is_text(b):
        with suppress(ValueError):  # a table's header may give wavelengths as text
            a, b = a.astype(float), b.astype(float)
    dim = wanted.dims[axis] if wanted.dims else None
    if length == 1 and not is_text(a) and not _is_place(dim, ours):
        return np.arange(length)
    alignment = line_up(a, b, period_of(dim, ours))
    if alignment.difference is None or not (alignment.lacking.size or alignment.ambiguous):
        return alignment.positions
    at = int(alignment.lacking[0]) if alignment.lacking.size else alignment.difference
    if wanted.feature_names:
        spare = line_up(b, a).lacking
        pair = a.item(at), b.item(spare[0] if spare.size else at)
        return Unlike("other names", *pair, "Give both the same names.")
    remedy = "Put both on one grid, or give both the same labels."
    return Unlike(f"other labels along {dim!r}", a.item(at), b.item(at), remedy)


def period_of(name: str | None, labels: Coordinate) -> float | None:
    """Return 360 for a longitude, and None for any other coordinate."""
    hints = name, labels.attrs.get("standard_name"), labels.attrs.get("units")
    return 360 if _EAST & {str(hint).lower() for hint in hints} else None


def _is_place(dim: str | None, labels: Coordinate) -> bool:
    """Return whether an axis says where a feature is, as a level does and a date or a run does not.

    Files often keep their one date, or their member of an ensemble, on an axis of length 1.
    """
    has_units = str(labels.attrs.get("units", "1")) not in ("", "1") and not is_time(labels)
    return has_units or str(dim).lower() in SPATIAL | VERTICAL


def _labels(grid: Axes, axis: int, names: bool) -> Coordinate | None:
    """Return the labels of an axis. With `names`, feature names are preferred to a coordinate."""
    coordinate = grid.coords.get(grid.dims[axis]) if grid.dims else None
    if grid.feature_names and len(grid.shape) == 1 and (names or not coordinate):
        return Coordinate(texts(grid.feature_names))
    return coordinate


@dataclass(frozen=True, eq=False)
class Labelled:
    """Weights or a mask, together with the grid and the labels that they came with."""

    values: np.ndarray
    grid: Axes
    attrs: Mapping[str, Any] = field(default_factory=dict)
    numbered: bool = False
    """Whether the labels are only pandas' default row numbers, which need not match the data's."""
    strict: bool = True
    """Whether other labels than the data's are refused, rather than matched by position."""
    auxiliary: Mapping[str, Auxiliary] = field(default_factory=dict)
    """The coordinates other than the dimensions' own, such as those of a curvilinear grid."""

    def on(self, grid: Axes, name: str, owner: str, broadcast: bool = False) -> np.ndarray | None:
        """Return the values for another grid as a flat array, or None if the shapes do not fit."""
        if not (found := match(grid, self.grid, broadcast)):
            return None
        heed(() if self.numbered else found.doubts(name, owner), self.strict)
        return self.values.ravel() if found.order is None else self.values.ravel()[found.order]
