"""Frames that pandas saved in HDF5, read through h5py so that no pickle is ever loaded."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import h5py
import numpy as np

from ..._axes import Axes
from ..._errors import InputError, require
from ..._protocols import Matrix
from ..._workspace import Workspace
from ..reading import Reading
from . import files
from .choice import choose, find, listed
from .pandas_layout import Stored, frame_keys, frame_layout, text

_SLAB = 1 << 20  # bytes of stored rows read at a time


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredFrame(Matrix):
    name: str
    axes: Axes
    dtype: np.dtype
    doubts: tuple[str, ...]
    places: tuple[tuple[str, str], ...]
    compressed: bool
    columns: tuple[Stored, ...]

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        path, columns = self.places[0][0], self.columns[features]
        block = workspace.buffer("block", (samples.stop - samples.start, len(columns)), self.dtype)
        file = workspace.opened(("pandas", path), lambda: _opened(path))
        _fill(block, file, columns, samples.start, self.name)
        return block

    def footprint(self, axis: int, length: int) -> int:
        return super().footprint(axis, length) + 4 * _SLAB

    def stamp(self) -> str:
        return files.stamp(self.places[0][0])


def _fill(
    block: np.ndarray, file: h5py.File, columns: tuple[Stored, ...], start: int, name: str
) -> None:
    wanted: dict[str, dict[str | None, list[tuple[int, int]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for feature, column in enumerate(columns):
        wanted[column.dataset][column.field].append((feature, column.index))
    for key, fields in wanted.items():
        dataset = _decodable(file[key])
        moves = {field: np.transpose(pairs) for field, pairs in fields.items()}
        step = max(1, _SLAB * len(dataset) // dataset.nbytes)
        for row in range(0, len(block), step):
            part = block[row : row + step]
            try:
                slab = dataset[start + row : start + row + len(part)]
            except OSError as error:
                raise InputError(f"{name} is damaged near row {start + row}: {error}") from error
            for field, (features, indices) in moves.items():
                values = slab if field is None else slab[field]
                part[:, features] = values.reshape(len(part), -1)[:, indices]


def _decodable(dataset: h5py.Dataset) -> h5py.Dataset:
    if not all(map(h5py.h5z.filter_avail, dataset.filter_ids)):
        require("hdf5plugin", "filters", "This frame's compression")
        if missing := [code for code in dataset.filter_ids if not h5py.h5z.filter_avail(code)]:
            raise InputError(
                f"{dataset.name} is compressed with HDF5 filter {missing[0]}, which only PyTables "
                'reads. Save the frame with complib="zlib" or "blosc".'
            )
    return dataset


def has_frames(path: str, dataset: str | None) -> bool:
    """Whether the file holds frames, and `dataset` is not a plain array beside them."""
    try:
        with _opened(path) as file:
            return bool(frame_keys(file)) and not isinstance(file.get(dataset or "/"), h5py.Dataset)
    except OSError:
        return False  # the reader of plain HDF5 says what is wrong


def open_stored_frame(path: str, reading: Reading) -> Matrix:
    with _opened(path) as file:
        key = _key(file, path, reading.dataset)
        name = f"{files.shown(path)}:/{key}"
        count, names, stored = frame_layout(file[key], name)
        labels = names or [str(column) for column in range(len(stored))]
        choice = choose(name, labels, lambda column: stored[column].kind, reading.columns)
        columns = tuple(stored[column] for column in choice.indices)
        datasets = [_decodable(file[key]) for key in {column.dataset for column in columns}]
        compressed = any(dataset.filter_ids for dataset in datasets)
    return StoredFrame(
        name=name,
        axes=Axes((count, len(columns)), feature_names=choice.names if names else None),
        dtype=choice.dtype,
        doubts=choice.doubts,
        places=((files.absolute(path), f"/{key}"),),
        compressed=compressed,
        columns=columns,
    )


def stored_frame_candidates(path: str) -> list[tuple[str, tuple[int, ...], np.dtype]]:
    found: list[tuple[str, tuple[int, ...], np.dtype]] = []
    with _opened(path) as file:
        for key in frame_keys(file):
            count, _, stored = frame_layout(file[key], f"{files.shown(path)}:/{key}")
            if dtypes := [column.kind.dtype for column in stored if column.kind]:
                found.append((key, (count, len(dtypes)), np.result_type(*set(dtypes))))
    return found


def stored_frame_column(path: str, reading: Reading, name: str) -> np.ndarray:
    with _opened(path) as file:
        group = file[_key(file, path, reading.dataset)]
        table = f"{files.shown(path)}:{group.name}"
        count, names, stored = frame_layout(group, table)
        column = stored[find(table, names or [], name)]
        dataset = file[column.dataset]
        dtype = (dataset.dtype[column.field] if column.field else dataset.dtype).base
        if dtype.kind == "O":
            raise InputError(
                f'Column "{name}" of {table} is pickled, and streampca never loads a pickle. '
                'Save the frame with format="table", or as Parquet.'
            )
        values = np.empty((count, 1), dtype)
        _fill(values, file, (column,), 0, table)
        if categories := group.get(f"meta/{column.field}/meta/table"):
            labels = categories["values"]
            labels = text(labels, group) if labels.dtype.kind == "S" else labels.astype(str)
            return np.append(labels, "")[values[:, 0]]  # the code -1 means missing
        return text(values[:, 0], group) if dtype.kind == "S" else values[:, 0]


def _key(file: h5py.File, path: str, dataset: str | None) -> str:
    keys = frame_keys(file)
    if dataset is None and len(keys) == 1:
        return keys[0]
    if dataset is not None and dataset.strip("/") in keys:
        return dataset.strip("/")
    found = stored_frame_candidates(path)
    frames = ", ".join(f"{key} ({rows:,} × {columns:,})" for key, (rows, columns), _ in found)
    problem = "holds several frames" if dataset is None else f'has no frame "{dataset}", only'
    raise InputError(
        f"{files.shown(path)} {problem}: {frames or listed(keys)}. Name one, as in "
        f'`dataset="{keys[0]}"`.'
    )


@contextmanager
def _opened(path: str) -> Iterator[h5py.File]:
    # Through a file object, HDF5 takes no lock, and so also reads on network file systems.
    with files.opened(path) as stream, h5py.File(stream, "r") as file:
        yield file
