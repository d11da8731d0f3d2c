"""The labels of an iterable, which are copied from each block because it may soon be gone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from .._axes import Auxiliary, Axes, Coordinate
from .._errors import InputError
from .align import Labelled
from .carried import Carried
from .features import Features
from .file_labels import LabelsInTurn
from .label_spool import LabelSpool
from .part import SAMPLE_TIME, ArrowColumns, NoSuchLabel, Part
from .samples import Samples
from .selection_text import FAMILY, has_names, label_in, terms
from .times import Times

# The copies of this many blocks are merged into one, since a block may be a single sample.
_AT_ONCE = 64


@dataclass(frozen=True)
class Needed:
    """The labels that a job will ask for. The coordinate of the samples' axis is always copied."""

    columns: tuple[str, ...] = ()
    names: bool = False  # the names of the samples, and their pandas index
    times: bool = False
    coordinates: bool = False
    carry: str | Sequence[str] | None = None
    picked_by: tuple[str, ...] = ()  # the labels that `rows` may name
    known_files: tuple[str, ...] = ()  # the labels that a model's steps have for files

    def picking(self, rows: Any) -> "Needed":
        """Return these needs, plus any labels by which `rows` may pick samples."""
        labels = list(map(label_in, terms(rows)))
        labels += [name.rpartition(".")[0] for name in labels if "." in name]  # of "time.month"
        labels += [*terms(rows), SAMPLE_TIME, FAMILY] if has_names(rows) else []
        by_name = has_names(rows) or hasattr(rows, "iloc")
        return replace(self, picked_by=tuple(dict.fromkeys(labels)), names=self.names or by_name)


class LabelCopier:
    """Copies the needed labels of each block of a stream, and joins them at the end."""

    def __init__(self, name: str, needed: Needed) -> None:
        self._name, self._needed = name, needed
        self._merged: list[Samples] = []
        self._latest: list[Samples] = []
        self._carried: LabelSpool | None = None
        self._file_labels = LabelsInTurn(needed.known_files)
        self._name_files: dict[str, None] = {}

    def add(self, samples: Samples) -> None:
        """Copy the labels of the next block."""
        samples = replace(samples, parts=tuple(map(self._told_apart, samples.parts)))
        self._name_files |= dict.fromkeys(samples.name_files)
        if self._needed.carry is not None:
            carried = Carried(samples, self._name, self._needed.carry)
            if self._carried is None:
                self._carried = carried.read()
            else:
                self._carried.extend(carried.tables())
        if len(samples.grid.shape) > 1:
            samples = samples.at(np.arange(len(samples)))
        self._latest.append(Samples.of(self._copy(samples)))
        if len(self._latest) == _AT_ONCE:
            self._merged.append(Samples.of(self._copy(Samples.joined(self._latest))))
            self._latest = []

    def samples(self) -> Samples:
        """Return the samples of all the blocks so far."""
        whole = self._copy(Samples.joined(self._merged + self._latest))
        samples = Samples.of(replace(whole, carried=self._carried))
        return replace(samples, name_files=tuple(self._name_files))

    def _told_apart(self, part: Part) -> Part:
        """Return a part whose label `file` differs from that of every other file so far."""
        label = self._file_labels.of(part.place)
        return replace(part, file_label=label) if label else part

    def _copy(self, samples: Samples) -> "_Copy":
        needed, grid = self._needed, samples.grid
        columns: dict[str, np.ndarray | str] = {}
        for name in needed.columns:
            try:
                columns[name] = samples.column(name).copy()
            except NoSuchLabel as error:  # this is an error only if the label is asked for later
                columns[name] = str(error)
        picked_by: dict[str, Coordinate | Times | InputError] = {}
        for name in needed.picked_by:
            try:
                found = samples.labels(name)
                picked_by[name] = _copied(found) if isinstance(found, Coordinate) else found
            except InputError as error:
                picked_by[name] = type(error)(str(error))  # a traceback would keep the block
        coords = {dim: _copied(labels) for dim, labels in grid.coords.items()}
        auxiliary = samples.coordinates() if needed.coordinates else {}
        return _Copy(
            self._name,
            Axes(grid.shape, (0,), grid.dims, coords),
            columns,
            picked_by,
            copy(samples.names()) if needed.names else None,
            samples.pandas_index() if needed.names else None,
            samples.times() if needed.times else None,
            {
                name: replace(it, coordinate=_copied(it.coordinate))
                for name, it in auxiliary.items()
            },
        )


def _copied(labels: Coordinate) -> Coordinate:
    return replace(labels, values=labels.values.copy())


@dataclass(frozen=True, eq=False)
class _Copy(Part):
    columns: Mapping[str, np.ndarray | str]  # for a missing column, the error's message
    picked_by: Mapping[str, Coordinate | Times | InputError]
    sample_names: np.ndarray | None
    index: Any
    sample_times: Times | None
    auxiliary: dict[str, Auxiliary]
    carried: LabelSpool | None = None

    def times(self) -> Times | None:
        return super().times() if self.sample_times is None else self.sample_times

    def labels(self, name: str) -> Coordinate | Times:
        if isinstance(found := self.picked_by.get(name), InputError):
            raise type(found)(str(found))
        return super().labels(name) if found is None else found

    @contextmanager
    def arrow_columns(self, names: Sequence[str]) -> Iterator[ArrowColumns]:
        """Yield the columns that were copied for `carry`. `names` always names the same columns."""
        tables = self.carried
        assert tables is not None
        yield {name: _column(tables, name) for name in tables.schema.names}

    def stored_names(self) -> np.ndarray | None:
        return self.sample_names

    def stored_index(self) -> Any:
        return self.index

    def stored_labels(self, name: str) -> Auxiliary:
        if (values := self.columns.get(name)) is None:
            return super().stored_labels(name)
        if isinstance(values, str):
            raise NoSuchLabel(values)
        return Auxiliary((), Coordinate(values))

    def stored_coordinates(self, dims: Sequence[str]) -> dict[str, Auxiliary]:
        return self.auxiliary


def _column(tables: LabelSpool, name: str) -> Iterator[Any]:
    return (table[name] for table in tables)


def copied_features(features: Features) -> Features:
    """Return the features of a block, with their coordinates and map projection in memory."""
    part = features.part
    if not part.axes.dims:
        return features
    own = {each.name: getattr(part, each.name) for each in fields(Part)}
    on_grid, projection = part.stored_coordinates(part.axes.feature_dims), part.stored_projection()
    return replace(features, part=_Grid(**own, part=part, on_grid=on_grid, projection=projection))


@dataclass(frozen=True, eq=False)
class _Grid(Part):
    part: Part  # any other labels are read from the block itself, if it still exists
    on_grid: dict[str, Auxiliary]
    projection: dict[str, Auxiliary]

    def stored_labels(self, name: str) -> Auxiliary:
        return self.on_grid[name] if name in self.on_grid else super().stored_labels(name)

    def stored_feature_labels(self, name: str) -> Labelled:
        if name in self.on_grid:
            return super().stored_feature_labels(name)
        return self.part.stored_feature_labels(name)

    def stored_coordinate_names(self) -> list[str]:
        return list(self.on_grid)

    def stored_coordinates(self, dims: Sequence[str]) -> dict[str, Auxiliary]:
        return self.on_grid

    def stored_projection(self) -> dict[str, Auxiliary]:
        return self.projection
