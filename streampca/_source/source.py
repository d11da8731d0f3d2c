"""A source is data that has been opened: a matrix of values, its samples and its features."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._axes import Axes
from .._errors import refuse_doubts
from .._protocols import Matrix, View
from .._step import Stepped
from .align import Match
from .features import Features
from .identity import Identity
from .indexing import indexed
from .part import Part
from .samples import Samples
from .views.flipped import Flip
from .views.reshaped import OneSample, Padded
from .views.rows import Rows, in_stored_order, rows_at
from .views.side_by_side import columns_at

_PER_NAME = 112  # the bytes that a feature's name takes, besides its letters
_UNCOUNTED = 2**23  # the bytes of names that count as the interpreter's memory, not the budget's


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Data that has been opened, as `open` returns it: a read-only array that stays in storage.

    Indexing a source, as in `source[:10]`, reads only the samples that are needed, and
    `numpy.asarray(source)` reads all of it. Any call accepts a source as its `data`.

    The members that are not listed here are internal.

    The pickle of a source is for sending to another process. Only the same release can load it.

    Attributes
    ----------
    name : str
        What messages call the data, such as "faces.h5:/X".
    shape, ndim, dtype
        As for a NumPy array.
    attrs : mapping
        The stored attributes that are numbers or text.
    n_samples, n_features : int
    sample_shape, feature_shape : tuple of int
        The lengths of the axes that run over samples, and of the other axes.
    feature_names : tuple of str, or None
    """

    # The matrix has only values, and all labels belong to the samples and the features. Every
    # method below that gives another source changes the three together.
    matrix: Matrix
    samples: Samples
    features: Features
    sample_axes: tuple[int, ...]
    # Only the attributes that are numbers or text.
    attrs: Mapping[str, Any] = field(default_factory=dict)
    # Each job that reads the values gives these. Some of them may be a `Doubt`.
    warnings: tuple[str, ...] = ()
    strict: bool = True  # whether a `Doubt` about the data or its result is refused
    fill_value: float | None = None  # the option of that name, which the matrix already applies
    # The paths and the `Reading` that `open` was given. A source made from this one has None.
    opened_from: Any = field(default=None, init=False)

    @staticmethod
    def of(
        matrix: Matrix,
        part: Part,
        attrs: Mapping[str, Any] | None = None,
        warnings: tuple[str, ...] = (),
    ) -> "Source":
        """Return the source of one whole file or object."""
        samples, features = Samples.of(part), Features.of(part)
        return Source(matrix, samples, features, part.axes.sample_axes, attrs or {}, warnings)

    @staticmethod
    def bare(matrix: Matrix, axes: Axes | None = None) -> "Source":
        """Return a source whose only labels are those of `axes`."""
        return Source.of(matrix, Part(matrix.name, axes or Axes(matrix.shape)))

    @cached_property
    def axes(self) -> Axes:
        return Axes.of(self.samples.grid, self.features.grid, self.sample_axes)

    @property
    def name(self) -> str:
        return self.matrix.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.axes.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @property
    def n_samples(self) -> int:
        return self.matrix.shape[0]

    @property
    def n_features(self) -> int:
        return self.matrix.shape[1]

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.samples.grid.shape

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.features.grid.shape

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.features.grid.feature_names

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        kind = "" if self.matrix.nonzeros is None else "sparse "
        return (
            f"<Source {self.name}: {self.shape} {kind}{self.dtype}, "
            f"{self.n_samples:,} samples × {self.n_features:,} features>"
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A Source cannot become an array without being read into a copy.")
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        return indexed(self.matrix, self.axes, key)

    def with_rows(self, indices: np.ndarray) -> "Source":
        """Return the samples at these distinct indices, in that order, along one first axis."""
        matrix, samples = rows_at(self.matrix, indices), self.samples.at(indices)
        return replace(self, matrix=matrix, samples=samples, sample_axes=(0,))

    def in_stored_order(self) -> "Source":
        """Return the same samples in the order that is quickest to read."""
        matrix = in_stored_order(self.matrix)
        if matrix is self.matrix:
            return self
        assert self.samples.picked_from
        whole, indices = self.samples.picked_from
        return replace(self, matrix=matrix, samples=whole.at(np.sort(indices)))

    def with_slab(self, along: slice) -> "Source":
        """Return a range of the first sample axis. Unlike `with_rows`, this keeps all the axes."""
        samples = self.samples.slab(along)
        indices = samples.among(self.n_samples)
        return replace(self, matrix=Rows(self.matrix, np.asarray(indices)), samples=samples)

    def with_columns(self, indices: np.ndarray) -> "Source":
        """Return the features at these indices, in that order, along one last axis."""
        return self._with_flat(columns_at(self.matrix, indices), self.features.at(indices))

    def padded(self, names: tuple[str, ...]) -> "Source":
        """Return the source with more features, which have these names and no values."""
        return self._with_flat(Padded(self.matrix, len(names)), self.features.padded(names))

    def identity(self, places: bool = True) -> Identity:
        """Return what identifies the features. Only with `places` may a file be read for that."""
        features = self.features
        described = features.description(self.attrs, places and not features.matched_to)
        if features.matched_to:
            described = replace(features.matched_to, attrs=described.attrs)
        stored = features.stored.feature_grid
        return Identity(features.grid, stored, features.indices, described, features.alleles)

    def match_to(self, like: Identity) -> Match | None:
        """Return how the features become those of `like`, or None if their shapes do not fit."""
        return like.match(self.identity(like.has_places))

    def completing(self, like: Identity) -> Identity:
        """Return `like`, in whose order the features are, with what only this source states."""
        return like.completed_by(self.identity(like.is_bare))

    def arranged(self, like: Identity, found: Match, name: str, owner: str) -> "Source":
        """Return the source with the features of `like`, and a `Doubt` for each difference left.

        The doubts call this source `name`, and the holder of the other features `owner`.
        """
        matrix, features, sample_axes = self.matrix, self.features, self.sample_axes
        if found.order is not None:
            matrix = columns_at(matrix, found.order)
            stored = Axes.of(self.samples.grid, like.stored, tuple(range(len(sample_axes))))
            features = features.at(found.order)
            features = replace(
                features,
                as_read=features.in_file,
                grid=like.grid,
                stored=stored,
                indices=like.indices,
                matched_to=like.description,
                variables=like.description.variables,
                pieces=(),
            )
            if len(like.grid.shape) != len(self.feature_shape):
                sample_axes = tuple(range(len(sample_axes)))
        if found.swapped is not None and features.alleles:
            matrix = Stepped(matrix, Flip(found.swapped, features.alleles.ploidy))
            features = replace(features, alleles=features.alleles.flipped(found.swapped))
        source = replace(self, matrix=matrix, features=features, sample_axes=sample_axes)
        return source.warned(*found.doubts(name, owner))

    def as_one_sample(self, grid: Axes) -> "Source":
        """Return all the values as one sample, whose features lie on this grid."""
        part = replace(self.features.part, axes=grid.stacked(1), is_one_sample=True, alleles=None)
        whole = Source.of(OneSample(self.matrix, grid), part, self.attrs, self.warnings)
        return replace(whole, strict=self.strict, fill_value=self.fill_value)

    def budgeted(self) -> Matrix:
        """Return the matrix for a job, whose budget must also hold the names of many features."""
        names = self.feature_names or ()
        if (size := _PER_NAME * len(names) + sum(map(len, names)) - _UNCOUNTED) <= 0:
            return self.matrix
        view = View(self.matrix)
        view.resident += size
        return view

    def warned(self, *warnings: str) -> "Source":
        return replace(self, warnings=self.warnings + warnings) if warnings else self

    def checked(self) -> "Source":
        """Return the source, unless it is strict and one of its warnings is a `Doubt`."""
        refuse_doubts(self.warnings, self.strict)
        return self

    def _with_flat(self, matrix: Matrix, features: Features) -> "Source":
        leading = tuple(range(len(self.sample_axes)))
        return replace(self, matrix=matrix, features=features, sample_axes=leading)
