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
from .features import Description, Variable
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

    @staticmethod
    def of(variable: Variable) -> "Identity":
        stored, indices = variable.stored.feature_grid, variable.indices
        grid = stored if indices is None else stored.selected(indices)
        grid = replace(grid, feature_names=variable.feature_names)
        return Identity(grid, stored, indices, variable.description, None)

    def match(self, found: "Identity") -> Match | None:
        """Return how to turn the features found into these, or None if their shapes do not fit."""
        matched = self._match_labels(found)
        return matched and self.verify(found, matched)

    def verify(self, found: "Identity", matched: Match) -> Match:
        """Complete a match of the labels with any difference in units, places or alleles."""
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
        is_labelled = self.grid.feature_names or self.grid.coords or self.description.variables
        return not (is_labelled or self.has_places)

    @property
    def _is_picked_from_grid(self) -> bool:
        return self.indices is not None and len(self.stored.shape) > 1

    def match_stored(self, found: "Identity") -> Match | None:
        """Match the features as they were before any were picked, one variable at a time."""
        ours = self.description.variables
        theirs = found.description.variables
        if not ours or not theirs:
            return match(self.stored, found.stored)
        names, its_names = ([each.name for each in side] for side in (ours, theirs))
        if len(names) != len(its_names):
            return None
        unlike, orders = list[Unlike](), []
        if (by_name := line_up(names, its_names)).lacking.size:
            unlike.append(Unlike("other variables", names, its_names, "Choose with `dataset=`."))
        starts = np.cumsum([0, *(each.width for each in theirs)])
        for variable, at in zip(
            ours, range(len(ours)) if unlike else by_name.positions, strict=True
        ):
            if not (own := Identity.of(variable).match(Identity.of(theirs[at]))):
                return None
            unlike += [replace(it, what=f"{it.what} in {variable.name!r}") for it in own.unlike]
            orders.append(
                starts[at] + (np.arange(variable.width) if own.order is None else own.order)
            )
        order = np.concatenate(orders)
        return Match(order if (np.diff(order) != 1).any() else None, tuple(unlike))

    def _match_labels(self, found: "Identity") -> Match | None:
        matched = match(self.grid, found.grid)
        are_joined = self.description.variables and found.description.variables
        if are_joined and not (self.grid.feature_names and found.grid.feature_names):
            if not matched or not (whole := self.match_stored(found)):
                return None
            return whole if self.indices is found.indices is None else self._picked(found, whole)
        if not matched or not self._is_picked_from_grid or found.indices is None:
            return matched
        # Features picked from a grid of several axes have no labels, so the grids give their order.
        whole = match(self.stored, found.stored)
        return self._picked(found, whole) if whole else matched

    def _picked(self, found: "Identity", whole: Match) -> Match:
        """Match the picked features, given the match of all the stored ones."""
        wanted = self.places if whole.order is None else whole.order[self.places]
        theirs = found.places
        places = line_up(wanted, theirs)
        if not places.lacking.size:
            return Match(None if places.same else places.positions, whole.unlike)
        at = int(places.lacking[0])
        pair = int(wanted[at]), int(theirs[at])
        return Match(None, (Unlike("other `columns=`", *pair, "Pick the same ones."),))

    @property
    def places(self) -> np.ndarray:
        """The index of each feature in `stored`. Unlike `indices`, this is never None."""
        return np.arange(self.stored.flat_shape[1]) if self.indices is None else self.indices

    def _other_units(self, found: "Identity") -> Iterator[Unlike]:
        known = _units(found.description)
        for name, ours in _units(self.description).items():
            if not same_units(ours, theirs := known.get(name)):
                remedy = "Convert the values, or correct the attribute if it is wrong."
                yield Unlike(
                    f"other units in {name!r}" if name else "other units", ours, theirs, remedy
                )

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
        return place.at(self.stored, np.maximum(self.places, 0))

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


def _units(described: Description) -> dict[str, str | None]:
    """Return the units of each variable by its name, and those of all the values under ""."""
    each = {it.name: it.description for it in described.variables} | {"": described}
    return {name: it.attrs.get("units") for name, it in each.items()}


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
