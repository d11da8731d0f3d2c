"""Finding the features that two sets have in common, where neither needs to have all of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._axes import Axes, is_text
from .._text import counted, shape_text
from .align import line_up, match, period_of
from .features import Variable
from .identity import Identity
from .times import in_units_of
from .units import same_units


def counterparts(ours: Identity, theirs: Identity) -> np.ndarray | None:
    """Return the index among `theirs` of each of our features, or −1 for one that they lack.

    Return None if the labels cannot tell, or if no feature needs to be left out of a whole grid.
    `Identity.match` then decides alone.
    """
    if ours.grid.feature_names and theirs.grid.feature_names:
        return _by_name(ours.grid.feature_names, theirs.grid.feature_names)
    here, there = (each.grid if each.indices is None else each.stored for each in (ours, theirs))
    wanted = ours.places
    if ours.description.variables and theirs.description.variables:
        places = _by_variable(ours.description.variables, theirs.description.variables)[wanted]
    elif (whole := match(here, there)) and not whole.unlike:
        if ours.indices is None and theirs.indices is None:
            return None
        places = wanted if whole.order is None else whole.order[wanted]
    elif (on_theirs := _on_other_grid(wanted, here, there)) is not None:
        places = on_theirs
    elif ours.indices is None or theirs.indices is None:
        return None
    else:  # features that were picked from unrelated grids are not the same by their position
        return np.full(len(wanted), -1)
    return line_up(places, theirs.places).positions


def _by_variable(ours: Sequence[Variable], theirs: Sequence[Variable]) -> np.ndarray:
    """Return the index of each joined feature among theirs, in the variable of the same name."""
    starts = np.cumsum([0, *(each.width for each in theirs)])
    numbers, pieces = {each.name: at for at, each in enumerate(theirs)}, []
    for variable in ours:
        places = np.full(variable.width, -1)
        if (at := numbers.get(variable.name)) is not None:
            here, there = Identity.of(variable), Identity.of(theirs[at])
            if (own := counterparts(here, there)) is not None:
                places = np.where(own < 0, -1, starts[at] + own)
            elif (whole := match(here.grid, there.grid)) and not whole.unlike:
                places = starts[at] + (
                    np.arange(variable.width) if whole.order is None else whole.order
                )
        pieces.append(places)
    return np.concatenate(pieces)


def narrowed(identity: Identity, kept: np.ndarray) -> Identity:
    """Return the identity of some of the features, in the order of `kept`."""
    return replace(
        identity,
        grid=identity.grid.selected(kept),
        indices=identity.places[kept],
        alleles=identity.alleles and identity.alleles.at(kept),
    )


def examples(identity: Identity) -> str:
    """Describe the features for a message, by their first names or by the span of their labels."""
    grid, indices = identity.stored, identity.places
    count = counted(len(indices), "feature")
    if names := identity.grid.feature_names:
        return f"{count}, such as {', '.join(map(repr, names[:3]))}"
    if variables := identity.description.variables:
        return f"{count} of {', '.join(each.name for each in variables)}"
    spans = []
    for dim, places in zip(grid.dims or (), np.unravel_index(indices, grid.shape), strict=False):
        if dim in grid.coords:
            labels = grid.coords[dim].values[[places.min(), places.max()]]
            spec = "" if is_text(labels) else "g"
            spans.append(f"{dim} from {labels[0]:{spec}} to {labels[1]:{spec}}")
    if spans:
        return f"{count}, with {' and '.join(spans)}"
    if identity.indices is None:
        return f"{count} without labels, of shape {shape_text(grid.shape)}"
    return f"{count} of {shape_text(grid.shape)}, such as {', '.join(map(str, indices[:3]))}"


def _by_name(ours: tuple[str, ...], theirs: tuple[str, ...]) -> np.ndarray:
    """Line up names. If the lists differ, a name that is repeated in either has no counterpart."""
    found = line_up(ours, theirs)
    if not found.ambiguous:
        return found.positions
    here, there = Counter(ours), Counter(theirs)
    return np.where([here[name] == there[name] == 1 for name in ours], found.positions, -1)


def _on_other_grid(indices: np.ndarray, ours: Axes, theirs: Axes) -> np.ndarray | None:
    """Turn flat indices into our grid into those of the same places in theirs, or into −1.

    Return None unless the grids have dimensions of the same names, which can all be lined up.
    """
    if not ours.dims or not theirs.dims or sorted(ours.dims) != sorted(theirs.dims):
        return None
    places = {}
    for dim, along in zip(ours.dims, np.unravel_index(indices, ours.shape), strict=True):
        if (positions := _along(_axis(ours, dim), _axis(theirs, dim), dim)) is None:
            return None
        places[dim] = positions[along]
    box = [places[dim] for dim in theirs.dims]
    flat = np.ravel_multi_index(box, theirs.shape, mode="clip")
    return np.where(np.min(box, axis=0) < 0, -1, flat)


def _axis(grid: Axes, dim: str) -> Axes:
    at = grid.feature_dims.index(dim)
    return Axes((grid.shape[at],), (), (dim,), grid.coords_along((at,)))


def _along(ours: Axes, theirs: Axes, dim: str) -> np.ndarray | None:
    """Return the position on their axis of each point of ours, or None if labels cannot tell."""
    if (whole := match(ours, theirs)) and not whole.unlike:
        return np.arange(ours.shape[0]) if whole.order is None else whole.order
    if dim not in ours.coords or dim not in theirs.coords:
        return None
    wanted = ours.coords[dim]
    found = in_units_of(wanted, theirs.coords[dim])
    units = wanted.attrs.get("units"), found.attrs.get("units")
    # Latitudes and longitudes have many spellings of their one unit.
    if not (all(str(each).lower().startswith("degree") for each in units) or same_units(*units)):
        return None
    lined_up = line_up(wanted.values, found.values, period_of(dim, wanted))
    return None if lined_up.ambiguous else lined_up.positions
