"""What labelled data says of its values and its grid, beyond the labels of its axes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._axes import Axes, Coordinate
from .._errors import InputError
from .._protocols import Matrix
from .._stores.detect import open_item
from .._stores.lazy_inputs import is_instance
from .._stores.tree import Tree, plain_attrs
from .labels import Opened, coordinates_beside, first_part, labelled, open_beside

_ATTRS = "units", "long_name", "standard_name"


@dataclass(frozen=True)
class Auxiliary:
    """A coordinate that is not that of one dimension, such as the latitude on a curved grid."""

    dims: tuple[str, ...]
    coordinate: Coordinate


@dataclass(frozen=True)
class Description:
    attrs: Mapping[str, str] = field(default_factory=dict)
    """The units and names of the quantity."""

    auxiliary: Mapping[str, Auxiliary] = field(default_factory=dict)
    """By name. One without dimensions is the map projection, which its attributes describe."""

    def __bool__(self) -> bool:
        return bool(self.attrs or self.auxiliary)

    def on(self, axes: Axes) -> dict[str, Auxiliary]:
        """Those coordinates that fit an array with these axes."""
        lengths = dict(zip(axes.dims or (), axes.shape, strict=False))
        return {
            name: each
            for name, each in self.auxiliary.items()
            if tuple(map(lengths.get, each.dims)) == each.coordinate.values.shape
        }


def describe(matrix: Matrix) -> Description:
    """With the coordinates that lie on the features of its first file or array."""
    attrs = {key: str(matrix.attrs[key]) for key in _ATTRS if key in matrix.attrs}
    first = first_part(matrix)
    if not isinstance(first, Opened) or not first.axes.dims or first.origin is None:
        return Description(attrs)
    auxiliary, features = _projection(first), set(first.axes.feature_dims)
    for name in sorted({*coordinates_beside(first)} - {*first.axes.dims}):
        with suppress(InputError):  # it is a single value, or text, or the file lacks it
            beside = open_beside(first, name)
            if (dims := beside.axes.dims) and features.issuperset(dims):
                values = labelled(beside).values.reshape(beside.axes.shape)
                auxiliary[name] = Auxiliary(dims, Coordinate(values, _own(beside.attrs)))
    return Description(attrs, auxiliary)


def _projection(part: Opened) -> dict[str, Auxiliary]:
    """The variable that CF's attribute `grid_mapping` names."""
    name, attrs = part.attrs.get("grid_mapping"), None
    if is_instance(part.origin, "xarray", "DataArray"):
        name = name or part.origin.encoding.get("grid_mapping")
        attrs = part.origin[name].attrs if name in part.origin.coords else None
    elif name:
        with open_item(part.origin, part.reading.dataset) as tree:
            node = isinstance(tree, Tree) and tree.member(part.group or "", str(name))
            attrs = node.attrs if node else None
    if attrs is None:
        return {}
    return {str(name): Auxiliary((), Coordinate(np.zeros((), np.int32), _own(plain_attrs(attrs))))}


def _own(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that name other variables of the file."""
    return {
        key: attrs[key] for key in attrs if key not in ("bounds", "coordinates", "grid_mapping")
    }
