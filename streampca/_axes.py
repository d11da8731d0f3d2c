"""How an N-d array folds into samples × features, and what its axes are called."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np

Region = tuple[slice, ...]


TEXT = np.dtypes.StringDType()
"""The type of text labels. Each takes its own length, so one long label does not widen the rest."""

_TEXTS = 2**14  # the most texts that are held as Python objects at one time


def texts(items: Iterable[str]) -> np.ndarray:
    """Return an array of text. Invalid Unicode, which some file names have, is escaped."""
    pieces: list[np.ndarray] = [np.empty(0, TEXT)]
    rest = iter(items)
    while piece := list(islice(rest, _TEXTS)):  # `np.fromiter` corrupts long texts
        try:
            pieces.append(np.array(piece, TEXT))
        except UnicodeError:
            pieces.append(
                np.array([it.encode(errors="backslashreplace").decode() for it in piece], TEXT)
            )
    return np.concatenate(pieces)


def tally(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct labels in order, each label's index among them, and their counts.

    Use this for labels that may be text. NumPy's default sort crashes the process on some orders of
    variable-width text, and asking for `return_index` makes it use the stable sort.
    """
    distinct, _, places, counts = np.unique(
        labels, return_index=True, return_inverse=True, return_counts=True
    )
    return distinct, places, counts


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "TU"


@dataclass(frozen=True)
class Coordinate:
    """Labels and their attributes. The labels are numbers or text, never objects."""

    values: np.ndarray
    attrs: Mapping[str, Any] = field(default_factory=dict)  # JSON values: units, calendar…

    def __getitem__(self, index: Any) -> "Coordinate":
        return Coordinate(self.values[index], self.attrs)


@dataclass(frozen=True)
class Auxiliary:
    """A coordinate other than a dimension's own, such as the latitude on a curved grid."""

    dims: tuple[str, ...]
    coordinate: Coordinate

    def at(self, grid: "Axes", flat: np.ndarray) -> Coordinate:
        """Return the value at each of some flat indices into a grid that has these dimensions."""
        places = dict(zip(grid.dims or (), np.unravel_index(flat, grid.shape), strict=True))
        values = self.coordinate.values[tuple(places[dim] for dim in self.dims)]
        return Coordinate(np.broadcast_to(values, len(flat)), self.coordinate.attrs)


@dataclass(frozen=True)
class Axes:
    """Samples run over `sample_axes`, features over the other axes, both in C order."""

    shape: tuple[int, ...]
    sample_axes: tuple[int, ...] = (0,)  # ascending
    dims: tuple[str, ...] | None = None  # a name for each axis
    coords: Mapping[str, Coordinate] = field(default_factory=dict)  # by the name of the axis
    feature_names: tuple[str, ...] | None = None

    @staticmethod
    def of(samples: "Axes", features: "Axes", sample_axes: tuple[int, ...]) -> "Axes":
        """Combine a grid of samples and a grid of features into the axes of one array.

        This is the inverse of `sample_grid` and `feature_grid`.
        """
        shape = samples.shape + features.shape
        others = [axis for axis in range(len(shape)) if axis not in sample_axes]
        order = sorted(range(len(shape)), key=[*sample_axes, *others].__getitem__)
        dims, coords = None, {}
        if samples.dims:
            names = samples.dims + (features.dims or default_dims("feature", len(others)))
            dims, coords = tuple(names[at] for at in order), {**samples.coords, **features.coords}
        return Axes(
            tuple(shape[at] for at in order), sample_axes, dims, coords, features.feature_names
        )

    @property
    def feature_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.sample_axes)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.sample_axes)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.feature_axes)

    @cached_property
    def flat_shape(self) -> tuple[int, int]:
        return prod(self.sample_shape), prod(self.feature_shape)

    @property
    def sample_dims(self) -> tuple[str, ...]:
        return tuple(self.dims[at] if self.dims else f"sample_{at}" for at in self.sample_axes)

    @property
    def feature_dims(self) -> tuple[str, ...]:
        """The names of the feature axes, or `()` if the axes have no names."""
        return tuple(self.dims[axis] for axis in self.feature_axes) if self.dims else ()

    @property
    def feature_grid(self) -> "Axes":
        """The axes of one sample, with their labels."""
        coords = self.coords_along(self.feature_axes)
        return Axes(self.feature_shape, (), self.feature_dims or None, coords, self.feature_names)

    @property
    def sample_grid(self) -> "Axes":
        """The axes of one feature, with their labels."""
        dims = self.sample_dims if self.dims else None
        return Axes(self.sample_shape, (), dims, self.coords_along(self.sample_axes))

    @property
    def unlabelled(self) -> "Axes":
        return Axes(self.shape, self.sample_axes)

    @property
    def without_samples(self) -> "Axes":
        """The same axes, but with sample axes that have length 0 and no labels."""
        shape = tuple(0 if axis in self.sample_axes else n for axis, n in enumerate(self.shape))
        return replace(self, shape=shape, coords=self.coords_along(self.feature_axes))

    @property
    def flattened(self) -> tuple[bool, bool]:
        """Whether the samples lie on several axes, and whether the features do."""
        return len(self.sample_axes) > 1, len(self.feature_axes) > 1

    @property
    def stamp(self) -> str:
        """The text to add to an array's stamp, so that the stamp depends on the sample axes."""
        return "" if self.sample_axes == (0,) else f" samples along {self.sample_axes}"

    def coords_along(self, axes: tuple[int, ...]) -> dict[str, Coordinate]:
        dims = [self.dims[axis] for axis in axes] if self.dims else []
        return {dim: self.coords[dim] for dim in dims if dim in self.coords}

    def with_features(self, width: int, dim: str, names: tuple[str, ...] | None) -> "Axes":
        """Return the sample axes with their labels, followed by one new axis of features."""
        dims = (*self.sample_dims, dim) if self.dims else None
        leading, coords = tuple(range(len(self.sample_axes))), self.coords_along(self.sample_axes)
        return Axes((*self.sample_shape, width), leading, dims, coords, names)

    def with_samples(self, samples: "Axes") -> "Axes":
        """Return axes with the features of these axes and the samples of `samples`.

        The order of the axes is kept if both have the same number of sample axes. Otherwise the
        sample axes come first.
        """
        count = len(samples.sample_axes)
        at = self.sample_axes if count == len(self.sample_axes) else tuple(range(count))
        shape = samples.sample_shape + self.feature_shape
        order = np.argsort([*at, *(axis for axis in range(len(shape)) if axis not in at)])
        dims, coords = None, {}
        if self.dims:
            named = samples if samples.dims or count != len(self.sample_axes) else self
            dims = tuple((named.sample_dims + self.feature_dims)[axis] for axis in order)
            coords = samples.coords_along(samples.sample_axes) | self.coords_along(
                self.feature_axes
            )
        return Axes(tuple(shape[axis] for axis in order), at, dims, coords, self.feature_names)

    def stacked(self, count: int) -> "Axes":
        """Return the axes of `count` samples, each of which is a whole array with these axes."""
        dims = ("sample", *self.dims) if self.dims and "sample" not in self.dims else None
        names = self.feature_names if len(self.shape) == 1 else None
        return Axes((count, *self.shape), (0,), dims, self.coords if dims else {}, names)

    def selected(self, indices: np.ndarray) -> "Axes":
        """Return the axes after picking some features, which then lie along one last axis.

        That axis keeps its name and its labels if the features had only one axis before.
        """
        names = self.feature_names and tuple(self.feature_names[index] for index in indices)
        dims, coords = None, {}
        if self.dims:
            sample_dims = [self.dims[axis] for axis in self.sample_axes]
            last = self.dims[self.feature_axes[0]] if len(self.feature_axes) == 1 else "feature"
            dims = (*sample_dims, last)
            coords = {dim: self.coords[dim] for dim in sample_dims if dim in self.coords}
            if len(self.feature_axes) == 1 and last in self.coords:
                coords[last] = self.coords[last][indices]
        leading = tuple(range(len(self.sample_axes)))
        return Axes((*self.sample_shape, len(indices)), leading, dims, coords, names)

    def regions(
        self, samples: slice, block: np.ndarray, features: slice
    ) -> Iterator[tuple[Region, np.ndarray]]:
        """Pair each box of the array that `block` covers with the view of `block` that holds it.

        `block` is (samples, features), in any memory order. Each view has its box's shape, so
        `view[...] = array[region]` reads and `array[region] = view` writes.
        """
        if len(self.shape) == 2 and self.sample_axes == (0,) and block.size:  # nothing is folded
            yield (samples, features), block
            return
        order = np.argsort(self.sample_axes + self.feature_axes)
        for (rows, outer), (columns, inner) in product(
            _boxes(self.sample_shape, samples), _boxes(self.feature_shape, features)
        ):
            box = outer + inner
            # Splitting axes never copies.
            view = block[rows, columns].reshape([side.stop - side.start for side in box])
            yield tuple(box[axis] for axis in order), view.transpose(order)


def default_dims(stem: str, count: int) -> tuple[str, ...]:
    """Return names for some axes that have none, such as "feature_0" and "feature_1"."""
    return (stem,) if count == 1 else tuple(f"{stem}_{at}" for at in range(count))


def _boxes(shape: tuple[int, ...], flat: slice) -> Iterator[tuple[slice, Region]]:
    """Cut a range of flat indices into boxes. Yield each box's part of the range, and the box."""
    at = flat.start
    while at < flat.stop:
        box, size = [], 1
        for axis, length in enumerate(shape):
            stride = prod(shape[axis + 1 :])
            index = at // stride % length
            count = min((flat.stop - at) // stride, length - index) if at % stride == 0 else 0
            box.append(slice(index, index + max(count, 1)))
            if count:
                box += [slice(0, rest) for rest in shape[axis + 1 :]]
                size = count * stride
                break
        yield slice(at - flat.start, at - flat.start + size), tuple(box)
        at += size
