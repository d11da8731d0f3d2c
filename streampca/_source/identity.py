"""What makes two sets of features the same: their labels, units, positions and alleles.

`Identity.match` is the one rule for data that meets a model, for files and blocks that are joined,
and for moments that are added. It builds on `align.match`, which lines up the labels of axes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._axes import Auxiliary, Axes, Coordinate, is_text
from .._errors import heed
from .._text import counted
from .align import Labelled, Match, Unlike, line_up, match, period_of
from .alleles import Alleles
from .features import Description
from .units import same_units

_GEOGRAPHIC = "lat", "lon", "degree"
_ON_ONE_GRID = "Put both on one grid."


@dataclass(frozen=True, eq=False)
class Identity:
    grid: Axes
    """The axes along which the features lie, with their labels."""

    stored: Axes
    """The same before any features were picked."""

    indices: np.ndarray | None
    """The index of each feature in `stored`, or None if no features were picked."""

    description: Description
    alleles: Alleles | None

    def match(self, found: "Identity") -> Match | None:
        """Return how to turn the features found into these, or None if their shapes do not fit."""
        if not (matched := self._match_labels(found)):
            return None
        order = np.arange(self.grid.flat_shape[1]) if matched.order is None else matched.order
        unlike = matched.unlike or (*self._other_units(found), *self._other_places(found, order))
        if unlike or not self.alleles or not found.alleles:
            return replace(matched, unlike=unlike)
        if self.alleles.ploidy != found.alleles.ploidy:
            ploidies = self.alleles.ploidy, found.alleles.ploidy
            return replace(matched, unlike=(Unlike("another ploidy", *ploidies, ""),))
        swapped, other = self.alleles.compared(found.alleles.at(order))
        if other.any():
            at, names = int(other.argmax()), self.grid.feature_names
            remedy = (
                f"That holds for {counted(int(other.sum()), 'variant')}, such as "
                f"{names[at] if names else at!r}. Put both on the same strand and build, or leave "
                "such variants out."
            )
            unlike = (Unlike("other alleles", None, None, remedy),)
        return replace(matched, unlike=unlike, swapped=swapped if swapped.any() else None)

    def completed_by(self, other: "Identity") -> "Identity":
        """Return this identity with whatever only `other`, which matches it in order, states.

        Without this, a first part that has no labels would let any later parts be joined.
        """
        described = replace(
            self.description, attrs={**other.description.attrs, **self.description.attrs}
        )
        if not self.is_bare:
            return replace(self, description=described, alleles=self.alleles or other.alleles)
        if other.grid.shape != self.grid.shape:
            return replace(self, description=described)
        return replace(other, description=replace(other.description, attrs=described.attrs))

    @property
    def has_places(self) -> bool:
        """Whether a match needs the auxiliary coordinates and map projection of the other side."""
        described = self.description
        return bool(described.auxiliary or described.levels) or self._is_picked_from_grid

    @property
    def is_bare(self) -> bool:
        """Whether nothing but its position tells one feature from another."""
        return not (self.grid.feature_names or self.grid.coords or self.has_places)

    @property
    def _is_picked_from_grid(self) -> bool:
        return self.indices is not None and len(self.stored.shape) > 1

    def _match_labels(self, found: "Identity") -> Match | None:
        matched = match(self.grid, found.grid)
        if not matched or not self._is_picked_from_grid or found.indices is None:
            return matched
        # Features picked from a grid of several axes have no labels, so the grids give their order.
        if not (whole := match(self.stored, found.stored)):
            return matched
        wanted = self.indices if whole.order is None else whole.order[self.indices]
        places = line_up(np.asarray(wanted), found.indices)
        if not places.lacking.size:
            return Match(None if places.same else places.positions, whole.unlike)
        at = int(places.lacking[0])
        pair = int(np.asarray(wanted)[at]), int(found.indices[at])
        return Match(None, (Unlike("other `columns=`", *pair, "Pick the same ones."),))

    def _other_units(self, found: "Identity") -> Iterator[Unlike]:
        ours, theirs = (each.description.attrs.get("units") for each in (self, found))
        if not same_units(ours, theirs):
            remedy = "Convert the values, or correct the attribute if it is wrong."
            yield Unlike("other units", ours, theirs, remedy)

    def _other_places(self, found: "Identity", order: np.ndarray) -> Iterator[Unlike]:
        """Yield the coordinates that put a feature somewhere else, although its labels match."""
        for name, level in self.description.levels.items():
            if not np.isclose(level, its := found.description.levels.get(name, level)):
                yield Unlike(f"another {name!r}", level, its, "Give both the same level.")
        ours, theirs = self._places(), found._places()  # noqa: SLF001
        is_stored = True if found.indices is None else found.indices[order] >= 0  # not padding
        for name in (name for name in ours if name in theirs):
            a = self._of_each_feature(ours[name]).values.astype(float)
            b = found._of_each_feature(theirs[name]).values[order].astype(float)  # noqa: SLF001
            gaps = np.where(is_stored, a - b, 0)
            if period := period_of(name, ours[name].coordinate):
                gaps = (gaps + period / 2) % period - period / 2
            if (far := abs(gaps) > _slack(ours[name].coordinate.values)).any():
                at = far.argmax()
                yield Unlike(f"other values of {name!r}", a.item(at), b.item(at), _ON_ONE_GRID)
        ours_map, theirs_map = self._projection(), found._projection()  # noqa: SLF001
        for key in (key for key in ours_map if key in theirs_map):
            if not _same_parameter(key, ours_map[key], theirs_map[key]):
                pair = ours_map[key], theirs_map[key]
                yield Unlike(f"another {key} of its map projection", *pair, _ON_ONE_GRID)

    def _places(self) -> dict[str, Auxiliary]:
        """Return the coordinates that say where features lie, other than the labels of `grid`."""
        places = {
            name: each
            for name, each in self.description.on(self.stored).items()
            if len(each.dims) > 1 or (each.dims and _is_geographic(name, each.coordinate))
        }
        for dim, labels in self.stored.coords.items() if self._is_picked_from_grid else ():
            if not is_text(labels.values) and len(labels.values) > 1:
                places[dim] = Auxiliary((dim,), labels)
        return places

    def _of_each_feature(self, place: Auxiliary) -> Coordinate:
        every = np.arange(self.stored.flat_shape[1]) if self.indices is None else self.indices
        return place.at(self.stored, np.maximum(every, 0))

    def _projection(self) -> dict[str, object]:
        described = (each for each in self.description.auxiliary.values() if not each.dims)
        return {key: it for each in described for key, it in each.coordinate.attrs.items()}


def check_places(given: Labelled, grid: Axes, described: Description, name: str) -> None:
    """Doubt weights or a mask whose own coordinates put them elsewhere than the features."""
    if given.auxiliary and described.auxiliary:
        ours = Identity(grid, grid, None, Description(auxiliary=described.auxiliary), None)
        theirs = Identity(
            given.grid, given.grid, None, Description(auxiliary=given.auxiliary), None
        )
        if (found := ours.match(theirs)) and not (match(grid, given.grid) or found).unlike:
            heed(found.doubts(name, "the data"), given.strict)


def _is_geographic(name: str, labels: Coordinate) -> bool:
    hints = name, labels.attrs.get("standard_name"), labels.attrs.get("units")
    return any(str(hint).lower().startswith(_GEOGRAPHIC) for hint in hints)


def _slack(values: np.ndarray) -> float:
    """Return how far two files may round one coordinate apart: a tenth of its usual step."""
    values = values.astype(float)
    along = [values] if values.ndim > 1 else [np.unique(values)]
    steps = (abs(np.diff(each, axis=axis)) for each in along for axis in range(each.ndim))
    usual = [np.median(known) for step in steps if (known := step[np.isfinite(step)]).size]
    return float(max(max(usual, default=0) / 10, 1e-6 * np.nanmax(abs(values), initial=0)))


def _same_parameter(key: str, ours: object, theirs: object) -> bool:
    """Compare a projection's kind and numbers. Other text, such as WKT, has too many spellings."""
    a, b = np.ravel(np.asarray(ours)), np.ravel(np.asarray(theirs))
    if a.dtype.kind in "iuf" and b.dtype.kind in "iuf":
        return a.shape != b.shape or np.allclose(a, b, 1e-5, equal_nan=True)
    return key != "grid_mapping_name" or ours == theirs
