"""Map projections, which CF's attribute `grid_mapping` names.

The attribute is either the name of one variable, or has the long form "osgb: x y wgs84: lat lon",
which lists the coordinates of each projection. A projection is kept as a coordinate without
dimensions, and that list is kept as its attribute `coordinates`.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._axes import Auxiliary, Coordinate

_LISTED = "coordinates"


def parse_grid_mapping(text: str) -> dict[str, list[str]]:
    """Return the coordinates that the attribute lists for each projection, by its name."""
    if ":" not in text:
        return {text.strip(): []} if text.strip() else {}
    found: dict[str, list[str]] = {}
    listed: list[str] = []
    for word in text.replace(":", ": ").replace(" :", ":").split():
        if word.endswith(":"):
            listed = found.setdefault(word[:-1], [])
        else:
            listed.append(word)
    return found


def renamed_grid_mapping(text: str, names: Mapping[str, str]) -> str:
    """Return the attribute with the new names of any variables that were renamed."""
    return _text(
        {
            names.get(name, name): [names.get(each, each) for each in listed]
            for name, listed in parse_grid_mapping(text).items()
        }
    )


def projections(text: str, attrs_of: Callable[[str], Any]) -> dict[str, Auxiliary]:
    """Return the projections that an attribute names.

    `attrs_of` returns the plain attributes of a variable, or None if there is no such variable.
    """
    found = {}
    for name, listed in parse_grid_mapping(text).items():
        if (attrs := attrs_of(name)) is not None:
            own = {
                key: attrs[key] for key in attrs if key not in ("bounds", _LISTED, "grid_mapping")
            }
            own |= {_LISTED: " ".join(listed)} if listed else {}
            found[name.rpartition("/")[2]] = Auxiliary((), Coordinate(np.zeros((), np.int32), own))
    return found


def grid_mapping_of(auxiliary: Mapping[str, Auxiliary], coords: Collection[str]) -> dict[str, str]:
    """Return the attribute `grid_mapping` for an array with these coordinates, or `{}`.

    `coords` names the dimensions that have coordinates.
    """
    known = {*auxiliary, *coords}
    mappings = {
        name: [it for it in each.coordinate.attrs.get(_LISTED, "").split() if it in known]
        for name, each in auxiliary.items()
        if not each.dims
    }
    return {"grid_mapping": _text(mappings)} if mappings else {}


def as_variable(each: Auxiliary) -> Auxiliary:
    """Return a coordinate as a file should store it, without a projection's list of coordinates."""
    attrs = {key: value for key, value in each.coordinate.attrs.items() if key != _LISTED}
    return replace(each, coordinate=Coordinate(each.coordinate.values, attrs))


def _text(mappings: Mapping[str, list[str]]) -> str:
    long = (f"{name}: {' '.join(listed)}" for name, listed in mappings.items() if listed)
    return " ".join(long) or next(iter(mappings))
