"""Frames that pandas saved in HDF5, read through h5py so that no pickle is ever loaded."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import h5py
import numpy as np

from ..._axes import Axes
from ..._errors import InputError
from ..._protocols import Matrix
from ..._workspace import Workspace
from ..files import File, faults
from ..formats.hdf5_file import filters, load_filters, open_hdf5
from ..reading import Reading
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
    file: File
    columns: tuple[Stored, ...]

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        columns = self.columns[features]
        block = workspace.buffer("block", (samples.stop - samples.start, len(columns)), self.dtype)
        with faults(self.name):
            root = workspace.opened(("pandas", self.file), lambda: open_hdf5(self.file))
            _fill(block, root, columns, samples.start, self.name)
        return block

    def footprint(self, axis: int, length: int) -> int:
        return super().footprint(axis, length) + 4 * _SLAB

    def stamp(self) -> str:
        return self.file.stamp()


def _fill(
    block: np.ndarray, root: h5py.File, columns: tuple[Stored, ...], start: int, name: str
) -> None:
    wanted: dict[str, dict[str | None, list[tuple[int, int]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for feature, column in enumerate(columns):
        wanted[column.dataset][column.field].append((feature, column.index))
    for key, fields in wanted.items():
        dataset = root[key]
        load_filters(dataset, name)
        moves = {field: np.transpose(pairs) for field, pairs in fields.items()}
        step = max(1, _SLAB * len(dataset) // max(dataset.nbytes, 1))
        for row in range(0, len(block), step):
            part = block[row : row + step]
            slab = dataset[start + row : start + row + len(part)]
            for field, (features, indices) in moves.items():
                values = slab if field is None else slab[field]
                part[:, features] = values.reshape(len(part), -1)[:, indices]


def has_frames(file: File, dataset: str | None) -> bool:
    """Whether the file holds frames, and `dataset` is not a plain array beside them."""
    with _opened(file) as root:
        return bool(frame_keys(root)) and not isinstance(root.get(dataset or "/"), h5py.Dataset)


def open_stored_frame(file: File, reading: Reading) -> Matrix:
    with _opened(file) as root:
        key = _key(root, file, reading.dataset)
        name = f"{file.name}:/{key}"
        count, names, stored = frame_layout(root[key], name)
        labels = names or [str(column) for column in range(len(stored))]
        choice = choose(name, labels, lambda at: stored[at].kind, reading, named=bool(names))
        columns = tuple(stored[column] for column in choice.indices)
        compressed = any(filters(root[key]) for key in {column.dataset for column in columns})
    table = StoredFrame(
        name=name,
        axes=choice.axes(count),
        dtype=choice.dtype,
        doubts=choice.doubts,
        places=((file.place, key),),
        compressed=compressed,
        file=file,
        columns=columns,
    )
    return choice.noted(table)


def stored_frame_candidates(file: File) -> list[tuple[str, tuple[int, ...], np.dtype]]:
    found: list[tuple[str, tuple[int, ...], np.dtype]] = []
    with _opened(file) as root:
        for key in frame_keys(root):
            count, _, stored = frame_layout(root[key], f"{file.name}:/{key}")
            if dtypes := [column.kind.dtype for column in stored if column.kind]:
                found.append((key, (count, len(dtypes)), np.result_type(*set(dtypes))))
    return found


def stored_frame_column(file: File, reading: Reading, name: str) -> np.ndarray:
    with _opened(file) as root:
        group = root[_key(root, file, reading.dataset)]
        table = f"{file.name}:{group.name}"
        count, names, stored = frame_layout(group, table)
        column = stored[find(table, names or [], name)]
        dataset = root[column.dataset]
        dtype = (dataset.dtype[column.field] if column.field else dataset.dtype).base
        if dtype.kind == "O":
            raise InputError(
                f'Column "{name}" of {table} is pickled, and streampca never loads a pickle. '
                'Save the frame with format="table", or as Parquet.'
            )
        values = np.empty((count, 1), dtype)
        _fill(values, root, (column,), 0, table)
        if categories := group.get(f"meta/{column.field}/meta/table"):
            labels = categories["values"]
            labels = text(labels, group) if labels.dtype.kind == "S" else labels.astype(str)
            return np.append(labels, "")[values[:, 0]]  # the code -1 means missing
        return text(values[:, 0], group) if dtype.kind == "S" else values[:, 0]


def _key(root: h5py.File, file: File, dataset: str | None) -> str:
    keys = frame_keys(root)
    if dataset is None and len(keys) == 1:
        return keys[0]
    if dataset is not None and dataset.strip("/") in keys:
        return dataset.strip("/")
    found = stored_frame_candidates(file)
    frames = ", ".join(f"{key} ({rows:,} × {columns:,})" for key, (rows, columns), _ in found)
    problem = "holds several frames" if dataset is None else f'has no frame "{dataset}", only'
    raise InputError(
        f'{file.name} {problem}: {frames or listed(keys)}. Name one, as in `dataset="{keys[0]}"`.'
    )


@contextmanager
def _opened(file: File) -> Iterator[h5py.File]:
    with faults(file.name), open_hdf5(file) as root:
        yield root
