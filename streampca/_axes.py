"""How an N-d array folds into samples × features, and what its axes are called."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import Any

import numpy as np

Region = tuple[slice, ...]


@dataclass(frozen=True)
class Coordinate:
    """The labels along one named dimension, as stored: numbers or text, never objects."""

    values: np.ndarray
    attrs: Mapping[str, Any] = field(default_factory=dict)  # JSON values: units, calendar…


@dataclass(frozen=True)
class Axes:
    """Samples run over `sample_axes`, features over the other axes, both in C order."""

    shape: tuple[int, ...]
    sample_axes: tuple[int, ...] = (0,)  # ascending
    dims: tuple[str, ...] | None = None  # a name for each axis
    coords: Mapping[str, Coordinate] = field(default_factory=dict)  # by the name of the axis
    feature_names: tuple[str, ...] | None = None

    @property
    def feature_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.sample_axes)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.sample_axes)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.feature_axes)

    @property
    def flat_shape(self) -> tuple[int, int]:
        return prod(self.sample_shape), prod(self.feature_shape)

    def regions(
        self, samples: slice, block: np.ndarray, features: slice
    ) -> Iterator[tuple[Region, np.ndarray]]:
        """Pair each box of the array that `block` covers with the view of `block` that holds it.

        `block` is (samples, features), in any memory order. Each view has its box's shape, so
        `view[...] = array[region]` reads and `array[region] = view` writes.
        """
        order = np.argsort(self.sample_axes + self.feature_axes)
        for (rows, outer), (columns, inner) in product(
            _boxes(self.sample_shape, samples), _boxes(self.feature_shape, features)
        ):
            box = outer + inner
            # Splitting axes never copies.
            view = block[rows, columns].reshape([side.stop - side.start for side in box])
            yield tuple(box[axis] for axis in order), view.transpose(order)


def _boxes(shape: tuple[int, ...], flat: slice) -> Iterator[tuple[slice, Region]]:
    """Cut a range of flat indices into boxes, each with its place in the range."""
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
