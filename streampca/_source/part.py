"""One file or object of a source, and the labels that lie beside its values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np

from .._axes import TEXT, Auxiliary, Axes, Coordinate, is_text, texts
from .._errors import InputError
from .._protocols import Matrix
from .._stores.arrays.array import block_dtype
from .._stores.arrays.memory import InMemory
from .._stores.files import File
from .._text import nearest
from .align import Labelled
from .alleles import Alleles
from .arrow_labels import arrow_pieces, coordinate_pieces
from .dates import read_dates
from .file_labels import FILE, file_labels
from .reading import AS_STORED, Conversion
from .times import Times, is_time
from .unwritten import Unwritten

ArrowColumns: TypeAlias = dict[str, Iterable[Any]]
"""Columns of labels by name, each as a series of Arrow arrays."""

INDEX = "index"
"""The name that stands for the samples' own names."""

SAMPLE_TIME = "sample_time"
"""The name of a coordinate in which results keep their times, if their axes do not give them."""

_TIME_NAMES = "time", "date", "datetime", "timestamp"


class NoSuchLabel(InputError):
    """The data has no label of the name that was asked for, or none with a value per sample."""


@dataclass(frozen=True, eq=False)
class Part:
    """Reads the labels of all the samples of one file or object, when they are asked for.

    This class knows only the labels in `axes`, as for a plain array. A format with more labels
    derives from it, and overrides the methods whose names begin with `stored_`.
    """

    name: str
    axes: Axes
    _: KW_ONLY
    item: Any = None  # the `File` or the caller's object, if labels can be read from it
    dataset: str | None = None  # the dataset that the caller named, which a model remembers
    conversion: Conversion = AS_STORED
    text_options: Mapping[str, Any] = field(default_factory=dict)  # a model remembers these too
    is_table: bool = False
    is_images: bool = False
    is_one_sample: bool = False  # whether the whole file or object is one sample
    alleles: Alleles | None = None  # if the features are the variants of genotypes
    unwritten: Unwritten | None = None
    file_label: str | None = None  # the label `file`, if the file's name alone does not serve

    @property
    def count(self) -> int:
        return self.axes.flat_shape[0]

    @property
    def files(self) -> Sequence[File]:
        """The files that each hold an equal share of the samples, in turn, if they are known."""
        return [self.item] if isinstance(self.item, File) else ()

    @property
    def place(self) -> str | None:
        """The path of the file, or its URL without any secrets. None for an object."""
        return self.item.place if isinstance(self.item, File) else None

    @property
    def variable(self) -> str:
        """The name by which `dataset` would ask for the array, or "" if it has none."""
        return ""

    def names(self) -> np.ndarray | None:
        """Return the name of each sample as text, or None if the samples have no names."""
        if self.is_one_sample:
            is_file = isinstance(self.item, File)
            return texts([PurePath(self.item.name).name]) if is_file else None
        if (names := self.stored_names()) is not None and len(names) == self.count:
            return names.astype(TEXT, copy=False)
        grid = self.axes.sample_grid
        named = (each.values for each in grid.coords.values() if is_text(each.values))
        return next(named, None) if len(grid.shape) == 1 else None

    def column(self, name: str) -> Coordinate:
        """Return a number or a text for each sample, from a coordinate, a dataset or a column."""
        grid, found = self.axes.sample_grid, self._labels(name)
        if found.dims and found.dims != grid.dims:
            return found.at(grid, np.arange(self.count))
        values = found.coordinate.values
        if values.size != self.count:
            raise NoSuchLabel(
                f'"{name}" has {values.size:,} values, but {self.name} has {self.count:,} '
                "samples. Name a dataset with one value for each."
            )
        if values.squeeze().ndim > 1 < len(grid.shape) and values.shape != grid.shape:
            raise InputError(
                f'"{name}" has the shape {values.shape}, but the samples of {self.name} have '
                f"{grid.shape}. Put its axes in that order."
            )
        return Coordinate(values.ravel(), found.coordinate.attrs)

    def labels(self, name: str) -> Coordinate | Times:
        """Return a column to pick samples by, as times if it counts from a date.

        A name such as "time" that no column has stands for the samples' own times. Times are as
        they are stored, and not at the middle of their bounds.
        """
        if (dates := self.stored_dates(name)) is not None:
            return dates
        try:
            with self.suggesting_labels(name, of_samples=True):
                found = self.column(name)
        except NoSuchLabel:
            if name.lower() in (SAMPLE_TIME, *_TIME_NAMES) and (own := self.times()) is not None:
                return own.without_bounds()
            raise
        times = Times.of(found)
        return found if times is None else times

    @contextmanager
    def suggesting_labels(self, name: str, of_samples: bool) -> Iterator[None]:
        """Add the names of the nearest labels to the error for a label that does not exist."""
        try:
            yield
        except NoSuchLabel as error:
            grid = self.axes.sample_grid if of_samples else self.axes.feature_grid
            known = list(dict.fromkeys([*grid.coords, *self.stored_label_names(of_samples)]))
            if not known or name in known:
                raise
            raise NoSuchLabel(f"{error} {nearest(name, known, 'labels')}") from None

    def is_named_by_dates(self) -> bool:
        """Return whether the names are known to be dates, which are slow to write as text."""
        return False

    def column_matrix(self, name: str) -> Matrix:
        """Return a column of numbers as an n × 1 matrix. A subclass may leave it in storage."""
        values, label = self.column(name).values, f"{name} of {self.name}"
        return InMemory(values.astype(block_dtype(values.dtype, label))[:, None], label)

    def times(self) -> Times | None:
        """Return the time of each sample, or None if the samples have no times.

        After the coordinate `sample_time` of streampca's own results, the first of these counts: a
        coordinate of a sample axis, a table's row labels, any other coordinate, and a column or
        dataset named "time", "date", "datetime" or "timestamp".
        """
        return self._times

    @cached_property
    def _times(self) -> Times | None:
        coordinates = self.stored_coordinate_names()
        for name in (name for name in coordinates if name.startswith(SAMPLE_TIME)):
            with suppress(NoSuchLabel):
                return self._times_in(name)
        for dim, labels in self.axes.sample_grid.coords.items():
            if is_time(labels) and (times := self._times_in(dim)) is not None:
                return times
        if (times := self.stored_times()) is not None:
            return times
        for name in (*coordinates, *_TIME_NAMES, *map(str.title, _TIME_NAMES)):
            with suppress(NoSuchLabel):
                if (times := self._times_in(name)) is not None:
                    return times
        return None

    @contextmanager
    def arrow_columns(self, names: Sequence[str]) -> Iterator[ArrowColumns]:
        """Yield labels in their stored types and a few thousand at a time, for `carry`."""
        asked = [name for name in names if name != FILE or self._may_store(name)]
        with self.stored_arrow_columns(asked) as stored:
            columns: ArrowColumns = {}
            for name in names:
                if name in stored:
                    columns |= stored[name]
                else:
                    columns |= self._index() if name == INDEX else {name: self._pieces(name)}
            yield columns

    def stored_names(self) -> np.ndarray | None:
        """Return the names that the format gives the samples, as numbers or as text."""
        return None

    def stored_labels(self, name: str) -> Auxiliary:
        """Return the whole array of this name that is stored beside the values.

        The result has `dims` only if all its axes have names.
        """
        raise NoSuchLabel(
            f'"{name}" would name a dataset beside the data, but {self.name} is not in a file.'
        )

    def stored_feature_labels(self, name: str) -> Labelled:
        """Return a whole array beside the values that may describe the features."""
        found = self.stored_labels(name)
        values, dims = found.coordinate.values, found.dims
        coords = {dim: self.axes.coords[dim] for dim in dims if dim in self.axes.coords}
        return Labelled(
            values, Axes(values.shape, (), dims or None, coords), found.coordinate.attrs
        )

    def stored_label_names(self, of_samples: bool) -> list[str]:
        """Return the names that may be labels of the samples or of the features, for a message."""
        return self.stored_coordinate_names()

    def stored_coordinate_names(self) -> list[str]:
        """Return the names of the coordinates, other than the dimensions' own."""
        return []

    def stored_coordinates(self, dims: Sequence[str]) -> dict[str, Auxiliary]:
        """Return the auxiliary coordinates that are single values or lie on some of `dims`."""
        return {}

    def stored_projection(self) -> dict[str, Auxiliary]:
        """Return the variable whose attributes describe the map projection, if there is one."""
        return {}

    def stored_bounds(self, name: str) -> np.ndarray | None:
        """Return the start and the end of each interval of a coordinate, if they are stored."""
        return None

    def stored_times(self) -> Times | None:
        """Return the times that the names of the samples give, as a frame's index of dates does."""
        names = self.names() if self.is_table else None
        return None if names is None else read_dates(names, f"The index of {self.name}")

    def stored_dates(self, name: str) -> Times | None:
        """Return a column whose type is one of dates, which is quicker than reading it as text."""
        return None

    def stored_index(self) -> Any:
        """Return the samples' pandas index, if the object has one."""
        return None

    @contextmanager
    def stored_arrow_columns(self, names: Sequence[str]) -> Iterator[dict[str, ArrowColumns]]:
        """Yield Arrow columns for each name that the format can read in its own types."""
        yield {}

    def index_advice(self) -> str:
        """Return the end of a sentence that suggests columns to carry in place of an index."""
        return ""

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle the part without the caller's object, which may be large or may not pickle."""
        if self.item is None or isinstance(self.item, File):
            return super().__reduce_ex__(protocol)
        return Part, (self.name, self.axes)

    def _may_store(self, name: str) -> bool:
        """Return False if the format says, without reading it, that it has no such column."""
        with suppress(NoSuchLabel), self.stored_arrow_columns([name]):
            return True
        return False

    def _labels(self, name: str) -> Auxiliary:
        """Return the named labels, with `dims` only if they lie on the samples' dimensions."""
        grid = self.axes.sample_grid
        if name in grid.coords:
            return Auxiliary((name,), grid.coords[name])
        lengths = dict(zip(grid.dims or (), grid.shape, strict=False))
        if name in lengths and len(lengths) > 1:
            return Auxiliary((name,), Coordinate(np.arange(lengths[name])))
        try:
            found = self.stored_labels(name)
        except NoSuchLabel:
            if name != FILE or self.place is None:
                raise
            label = texts([self.file_label or file_labels([self.place])[self.place]])
            return Auxiliary((), Coordinate(label.repeat(self.count)))
        if tuple(map(lengths.get, found.dims)) == found.coordinate.values.shape:
            return found
        return Auxiliary((), found.coordinate)

    def _times_in(self, name: str) -> Times | None:
        if (dates := self.stored_dates(name)) is not None:
            return dates
        found, grid = self._labels(name), self.axes.sample_grid
        labels = found.coordinate
        if not found.dims and labels.values.size != self.count:
            return None
        if is_text(labels.values):
            times = read_dates(labels.values, f'"{name}" of {self.name}')
        else:
            times = Times.of(labels, self.stored_bounds(name) if is_time(labels) else None)
        if times is None or not found.dims:
            return times
        places = Coordinate(np.arange(len(times)).reshape(labels.values.shape))
        return times[Auxiliary(found.dims, places).at(grid, np.arange(self.count)).values]

    def _pieces(self, name: str) -> Iterable[Any]:
        found = self._labels(name)
        if found.dims:
            return coordinate_pieces(found, self.axes.sample_grid)
        column = self.column(name)
        return arrow_pieces(column.values, column.attrs)

    def _index(self) -> ArrowColumns:
        """Return a column that names the samples, or one for each axis that they lie along."""
        with suppress(NoSuchLabel):
            return {INDEX: self._pieces(INDEX)}
        if (names := self.names()) is not None:
            stored = None if self.is_one_sample else self.stored_names()
            is_stored = stored is not None and len(stored) == self.count
            return {INDEX: arrow_pieces(stored if is_stored else names)}
        dims = self.axes.sample_grid.dims or ()
        if len(dims) > 1:
            return {dim: self._pieces(dim) for dim in dims}
        for dim in dims:
            with suppress(NoSuchLabel):
                return {INDEX: self._pieces(dim)}
        if (times := self.times()) is not None:
            return {INDEX: arrow_pieces(times.as_labels())}
        raise InputError(
            f'`carry="index"` copies the names of samples, but those of {self.name} have none. '
            f"Name a column or a dataset instead{self.index_advice()}."
        )
