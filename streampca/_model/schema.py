"""How the fitted data was laid out, so that new data is read and results are shaped alike."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._axes import Axes, Coordinate
from .._errors import InputError
from .._protocols import Matrix
from .._source import Source, as_matrix
from .._storage.opening import selection
from .._storage.reading import Fitted, Reading
from .._storage.views import Selected
from .fields import Fields


@dataclass(frozen=True, eq=False)
class Schema:
    stored: Axes
    """Of the array before `columns` applies. Its sample axes have length 0 and no labels."""

    columns: np.ndarray | None
    feature_names: tuple[str, ...] | None

    @staticmethod
    def of(matrix: Matrix) -> "Schema":
        axes, columns = selection(matrix) or (matrix.axes, None)
        shape = tuple(0 if axis in axes.sample_axes else n for axis, n in enumerate(axes.shape))
        coords = _coords(axes, axes.feature_axes)
        return Schema(
            Axes(shape, axes.sample_axes, axes.dims, coords), columns, matrix.axes.feature_names
        )

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.stored.feature_shape if self.columns is None else self.columns.shape

    @property
    def width(self) -> int:
        return self.stored.flat_shape[1] if self.columns is None else len(self.columns)

    def difference(self, other: "Schema") -> str | None:
        """In words, what keeps two sets of samples from being joined."""
        if self.feature_shape != other.feature_shape:
            return f"features of shape {self.feature_shape} and {other.feature_shape}"
        if self.feature_names and other.feature_names:
            pairs = zip(self.feature_names, other.feature_names, strict=True)
            return next(
                (f"features {a!r} and {b!r} in one place" for a, b in pairs if a != b), None
            )
        if (
            self.columns is not None
            and other.columns is not None
            and (self.columns != other.columns).any()
        ):
            return "different `columns=`"
        return None

    def open(self, data: Any, reading: Reading) -> Matrix:
        """Open data as the fitted data was opened, and check that it has the same features."""
        fitted = Fitted(self.feature_names, self.columns, self.stored.flat_shape[1])
        reading = replace(reading, fitted=fitted)
        matrix = as_matrix(data, reading)
        if reading.sample_axes is None and not isinstance(data, Source):
            axes = self._sample_axes_in(matrix.axes)
            if axes != matrix.axes.sample_axes and reading.columns is None:
                matrix = as_matrix(data, replace(reading, sample_axes=axes))
        names = matrix.axes.feature_names
        if self.feature_names and names and names != self.feature_names:
            return Selected(matrix, self._positions_in(matrix.name, names))
        picked = selection(matrix) or (names and self.feature_names)
        if self.columns is not None and not picked and matrix.shape[1] == self.stored.flat_shape[1]:
            return Selected(matrix, self.columns)
        self._check_features(matrix)
        return matrix

    def _sample_axes_in(self, axes: Axes) -> tuple[int, ...]:
        stored, ndim = self.stored, len(axes.shape)
        if stored.dims and axes.dims:
            features = {stored.dims[axis] for axis in stored.feature_axes}
            if features < set(axes.dims):
                return tuple(axis for axis, name in enumerate(axes.dims) if name not in features)
        same = replace(axes, sample_axes=stored.sample_axes)
        if ndim == len(stored.shape) and (
            same.feature_shape == stored.feature_shape or axes.flat_shape[1] != self.width
        ):
            return stored.sample_axes
        return axes.sample_axes

    def _positions_in(self, name: str, names: tuple[str, ...]) -> np.ndarray:
        assert self.feature_names
        if (
            self.columns is not None
            and len(names) == self.stored.flat_shape[1]
            and tuple(names[i] for i in self.columns) == self.feature_names
        ):
            return self.columns
        position = {feature: i for i, feature in enumerate(names)}
        if lacking := [feature for feature in self.feature_names if feature not in position]:
            raise InputError(
                f"{name} lacks {len(lacking)} of the model's {self.width} features, such as "
                f"{', '.join(map(repr, lacking[:3]))}. Its own {len(names)} begin "
                f"{', '.join(map(repr, names[:3]))}."
            )
        wanted = set(self.feature_names)
        if len(wanted) < self.width or sum(feature in wanted for feature in names) > self.width:
            raise InputError(
                f"The features of {name} are not in the model's order, and some share a name. "
                "Put them in order with `columns=`."
            )
        return np.array([position[feature] for feature in self.feature_names])

    def _check_features(self, matrix: Matrix) -> None:
        found, shape = matrix.axes.feature_shape, self.feature_shape
        if matrix.shape[1] != self.width:
            full = "" if self.columns is None else f", chosen from {self.stored.flat_shape[1]}"
            raise InputError(
                f"{matrix.name} has {matrix.shape[1]} features, but the model has "
                f"{self.width}{full}. "
                + (
                    "Give a single sample the shape (1, features)."
                    if not found
                    else "Check `dataset=`."
                )
            )
        grids = [tuple(n for n in each if n > 1) for each in (found, shape)]
        if min(map(len, grids)) > 1 and grids[0] != grids[1]:
            raise InputError(
                f"{matrix.name} has samples of shape {found}, but the model's have {shape}. "
                "Put their axes in the model's order."
            )
        named = [
            [a.dims[axis] for axis in a.feature_axes] for a in (matrix.axes, self.stored) if a.dims
        ]
        if named[1:] and named[0] != named[1] and set(named[0]) == set(named[1]):
            raise InputError(
                f"{matrix.name} has the axes {named[0]}. Put them in the model's order, {named[1]}."
            )
        for dim, theirs in _coords(matrix.axes, matrix.axes.feature_axes).items():
            ours = self.stored.coords.get(dim)
            differs = ours and not np.array_equal(ours.values, theirs.values)
            if ours and differs and np.array_equal(ours.values[::-1], theirs.values):
                raise InputError(
                    f"{matrix.name} has {dim!r} in the reverse of the model's order. Flip it."
                )

    def axes_for(self, samples: Axes) -> Axes:
        """Of recovered data for these samples: in the stored order of axes, where that can be."""
        stored, count = self.stored, len(samples.sample_axes)
        if self.columns is not None:
            return with_features(samples, len(self.columns), "feature", self.feature_names)
        at = stored.sample_axes if count == len(stored.sample_axes) else tuple(range(count))
        order = np.argsort(
            [*at, *(i for i in range(count + len(self.feature_shape)) if i not in at)]
        )
        shape = samples.sample_shape + self.feature_shape
        dims = None
        if stored.dims:
            named = samples if samples.dims or count != len(stored.sample_axes) else stored
            names = _sample_dims(named) + tuple(stored.dims[axis] for axis in stored.feature_axes)
            dims = tuple(names[i] for i in order)
        coords = {**_coords(samples, samples.sample_axes), **stored.coords} if dims else {}
        return Axes(tuple(shape[i] for i in order), at, dims, coords, self.feature_names)

    def fields(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As a file's attributes and arrays."""
        stored, dims = self.stored, self.stored.dims or ()
        labelled = {
            axis: stored.coords[dim] for axis, dim in enumerate(dims) if dim in stored.coords
        }
        axes = {
            "shape": stored.shape,
            "sample_axes": stored.sample_axes,
            "dims": stored.dims,
            "coords": {axis: dict(coordinate.attrs) for axis, coordinate in labelled.items()},
        }
        arrays = {f"coords/{axis}": coordinate.values for axis, coordinate in labelled.items()}
        if self.columns is not None:
            arrays["columns"] = self.columns
        if self.feature_names:
            arrays["feature_names"] = np.array(self.feature_names)
        return {"axes": json.dumps(axes, default=int)}, arrays

    @staticmethod
    def read(fields: Fields) -> "Schema":
        with fields.parsing("axes") as axes:
            shape, at = tuple(axes["shape"]), tuple(axes["sample_axes"])
            dims = axes["dims"] and tuple(map(str, axes["dims"]))
            fields.require(
                "axes", all(type(n) is int and n >= 0 for n in shape + at) and len(shape) <= 32
            )
            fields.require("axes", at == tuple(sorted({*at})) and at[-1] < len(shape))
            fields.require("axes", not dims or len(dims) == len(shape))
            coords = {
                dims[int(axis)]: Coordinate(
                    fields.array(f"coords/{axis}", (shape[int(axis)],), "biufU"), dict(attrs)
                )
                for axis, attrs in axes["coords"].items()
            }
        stored = Axes(shape, at, dims or None, coords)
        columns = fields.optional("columns", (None,), "iu")
        if columns is not None:
            fields.require(
                "columns", all((columns >= 0) & (columns < min(stored.flat_shape[1], 2**62)))
            )
        width = stored.flat_shape[1] if columns is None else len(columns)
        names = fields.optional("feature_names", (width,), "U")
        return Schema(stored, columns, None if names is None else tuple(names.tolist()))


def with_features(samples: Axes, width: int, dim: str, names: tuple[str, ...] | None) -> Axes:
    """The samples' axes, with their labels, and then one axis of features."""
    dims = samples.dims and (*_sample_dims(samples), dim)
    count, coords = len(samples.sample_axes), _coords(samples, samples.sample_axes)
    return Axes((*samples.sample_shape, width), tuple(range(count)), dims or None, coords, names)


def _sample_dims(axes: Axes) -> tuple[str, ...]:
    return tuple(axes.dims[axis] if axes.dims else f"sample_{axis}" for axis in axes.sample_axes)


def _coords(axes: Axes, along: tuple[int, ...]) -> dict[str, Coordinate]:
    dims = [axes.dims[axis] for axis in along] if axes.dims else []
    return {dim: axes.coords[dim] for dim in dims if dim in axes.coords}
