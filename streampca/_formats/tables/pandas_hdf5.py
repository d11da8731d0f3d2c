"""Frames that pandas saved in HDF5, read through h5py so that no pickle is ever loaded."""

from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import h5py
import numpy as np

from ..._axes import TEXT, texts
from ..._errors import Doubt, InputError
from ..._protocols import Matrix
from ..._source.align import name_of
from ..._source.dates import date_texts
from ..._source.reader import find_column, listed
from ..._source.reading import TEXT_OPTIONS, Reading
from ..._source.selection_text import keeps_usual
from ..._source.times import Times
from ..._stores.declared_sizes import OBJECT, check_declared
from ..._stores.detect import Probe
from ..._stores.files import File
from ..._stores.hdf5.booleans import read
from ..._stores.hdf5.files import open_hdf5
from ..._stores.hdf5.filters import filters, load_filters
from ..._stores.read_errors import faults
from ..._stores.tree import Candidate, decoded
from ..._text import size_text
from ..._workspace import Workspace
from .choice import ChosenColumns, NumberType, choose_features
from .column_roles import FIRST_CELLS, spelt_numbers
from .pandas_pickles import pickled_decimals, plain_value
from .row_roles import MOST_ROWS
from .table import StoredTable, Table, nested_names

_SLAB = 1 << 20  # bytes of stored rows read at a time
_PER_COLUMN = 4 * OBJECT  # bytes of a column's name and place

_FRAMES = (b"frame", b"frame_table")


@dataclass(frozen=True)
class StoredColumn:
    """One column: entry `index` of each row of a dataset or, in a table, of one of its fields."""

    dataset: str
    field: str | None
    index: int
    kind: NumberType | None
    is_text: bool = False


class StoredFrame(StoredTable):
    def __init__(self, file: File, group: h5py.Group, reading: Reading) -> None:
        name = file.label(key := group.name.strip("/"))
        count, names, stored = _frame_layout(group, file)
        labels = names or [str(column) for column in range(len(stored))]

        def head_of(at: int) -> list[str]:
            if not (stored[at].kind or stored[at].is_text):
                return []
            dataset = group[stored[at].dataset]
            _check_held(file, dataset, 1)
            dtype = (dataset.dtype[stored[at].field] if stored[at].field else dataset.dtype).base
            values = np.empty((min(count, FIRST_CELLS), 1), dtype)
            _fill(values, group.file, (stored[at],), 0, name)
            return list(map(str, decoded(values[:, 0]).tolist()))

        chosen = choose_features(
            name, labels, lambda at: stored[at].kind, head_of, reading, named=bool(names)
        )
        super().__init__(name, count, chosen)
        if keeps_usual(reading.columns) and not reading.fitted and count <= MOST_ROWS:
            blocks = dict.fromkeys(column.dataset for column in stored if not column.kind)
            if any(2 * pickled_decimals(group[block]) > count for block in blocks):
                doubt = Doubt(
                    f"{name} has numbers in a column of text or objects, which pandas has pickled, "
                    "and which would be left out. Save that column as numbers, or pick the other "
                    "columns with `columns=`."
                )
                self.chosen = replace(chosen, warnings=(*chosen.warnings, doubt))
        self.file, self.places = file, ((file.place, key),)
        self.columns = tuple(stored[column] for column in chosen.indices)
        datasets = {column.dataset for column in self.columns}
        self.compressed = any(filters(group[dataset]) for dataset in datasets)
        self._chunk = max(_chunk_bytes(group[dataset]) for dataset in datasets)

    def read(self, samples: slice, features: slice, workspace: Workspace) -> np.ndarray:
        columns = self.columns[features]
        block = workspace.buffer(
            "stored block", (samples.stop - samples.start, len(columns)), self.dtype
        )
        with faults(self.name):
            root = workspace.opened(("pandas", self.file), lambda: open_hdf5(self.file))
            _fill(block, root, columns, samples.start, self.name)
        return block

    def footprint(self, axis: int, length: int) -> int:
        # Reading holds a slab of rows, the previous slab, the picked columns, and HDF5's cache of
        # chunks. A slab has one row at least, and a chunk is decoded whole.
        return super().footprint(axis, length) + 4 * max(_SLAB, self._chunk)


def _chunk_bytes(dataset: h5py.Dataset) -> int:
    """Return the bytes of a chunk or of a row, whichever is larger."""
    return max(prod(dataset.chunks or ()), prod(dataset.shape[1:])) * dataset.dtype.itemsize


def _check_held(file: File, dataset: h5py.Dataset, count: int, each: int = OBJECT) -> None:
    """Refuse to hold `count` values of a dataset, if the file is too small for that."""
    size = max(count * each, _chunk_bytes(dataset))
    what = f"{count:,} values in chunks of {size_text(_chunk_bytes(dataset))}"
    check_declared(file.label(dataset.name.strip("/")), what, size, [file])


def _whole(file: File, dataset: h5py.Dataset, field: str | None = None) -> np.ndarray:
    """Read all of an index, or of one field of a table. Its values may become objects."""
    dtype = dataset.dtype[field] if field else dataset.dtype
    _check_held(file, dataset, dataset.size, max(dtype.itemsize, OBJECT))
    return read(dataset, field=field)


def _fill(
    block: np.ndarray, root: h5py.File, columns: tuple[StoredColumn, ...], start: int, name: str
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
            slab = read(dataset, (slice(start + row, start + row + len(part)),))
            for field, (features, indices) in moves.items():
                values = slab if field is None else slab[field]
                values = values.reshape(len(part), -1)[:, indices]
                is_spelt = values.dtype.kind == "S" != block.dtype.kind
                part[:, features] = spelt_numbers(values) if is_spelt else values


def has_frames(root: h5py.File, dataset: str | None) -> bool:
    """Return whether the file holds frames, and `dataset` names no plain array beside them."""
    return bool(_frame_keys(root)) and not isinstance(root.get(dataset or "/"), h5py.Dataset)


def _frame_keys(root: h5py.File) -> list[str]:
    keys: list[str] = []

    def note(key: str, item: Any) -> None:
        if isinstance(item, h5py.Group) and item.attrs.get("pandas_type") in _FRAMES:
            keys.append(key)

    root.visititems(note)
    return keys


class StoredFrames(Table):
    format = "pandas HDF5"

    def __init__(self, probe: Probe) -> None:
        self.file, self._root, self._keys = probe.file, probe.hdf5, _frame_keys(probe.hdf5)

    def rows(self, reading: Reading) -> tuple[Matrix, ChosenColumns]:
        reading.refuse(TEXT_OPTIONS, f"{self.file.name} is not a text file")
        frame = StoredFrame(self.file, self._root[self._key(reading.dataset)], reading)
        return frame, frame.chosen

    def column(self, name: str, reading: Reading) -> np.ndarray:
        table = self.file.label(key := self._key(reading.dataset))
        count, names, stored = _frame_layout(group := self._root[key], self.file)
        column = stored[find_column(table, names or [], name)]
        dataset = self._root[column.dataset]
        dtype = (dataset.dtype[column.field] if column.field else dataset.dtype).base
        if dtype.kind == "O":
            raise InputError(
                f'Column "{name}" of {table} is pickled, and streampca never loads a pickle. '
                'Save the frame with format="table", or as Parquet.'
            )
        _check_held(self.file, dataset, count, dtype.itemsize)
        values = np.empty((count, 1), dtype)
        _fill(values, self._root, (column,), 0, table)
        kind = dataset.attrs.get(f"{column.field}_dtype" if column.field else "value_type", b"")
        if kind.startswith(b"datetime64"):
            return date_texts(_dates(values[:, 0], kind, dataset, f'Column "{name}" of {table}'))
        if categories := group.get(f"meta/{column.field}/meta/table"):
            labels = _whole(self.file, categories, "values")
            labels = _text(labels, group) if labels.dtype.kind == "S" else labels.astype(TEXT)
            return np.append(labels, "")[values[:, 0]]  # the code -1 means missing
        return _text(values[:, 0], group) if dtype.kind == "S" else values[:, 0]

    def column_names(self) -> list[str]:
        return _frame_layout(self._root[self._key(None)], self.file)[1] or []

    def text_columns(self, reading: Reading) -> list[str]:
        _, names, stored = _frame_layout(self._root[self._key(reading.dataset)], self.file)
        return [name for name, it in zip(names or (), stored, strict=False) if it.is_text]

    def holds(self, dataset: str) -> bool:
        return dataset.strip("/") in self._keys

    def row_names(self, reading: Reading) -> np.ndarray | None:
        group = self._root[self._key(reading.dataset)]
        if _index_kind(group).startswith((b"date", b"timedelta")):  # these are stored as counts
            with suppress(InputError):
                dates = self._index_dates(reading)
                return None if dates is None else date_texts(dates)
            return None
        if "table" not in group:
            labels = _index(self.file, group, "axis1")
            nested = labels and isinstance(labels[0], tuple)
            return np.array(list(map(name_of, labels)) if nested else labels) if labels else None
        fields = _attribute(group, "levels") or ["index"]
        levels = [_whole(self.file, group["table"], field) for field in fields]
        return nested_names(
            [_text(each, group) if each.dtype.kind == "S" else each for each in levels]
        )

    def row_times(self, reading: Reading) -> Times | None:
        dates = self._index_dates(reading)
        return None if dates is None else Times.of_datetimes(dates)

    def _index_dates(self, reading: Reading) -> np.ndarray | None:
        group = self._root[key := self._key(reading.dataset)]
        if not (kind := _index_kind(group)).startswith(b"datetime64"):
            return None
        index, field = (group["table"], "index") if "table" in group else (group["axis1"], None)
        name = f"The index of {self.file.label(key)}"
        return _dates(_whole(self.file, index, field), kind, index, name)

    def candidates(self) -> list[Candidate]:
        found = []
        for key in self._keys:
            count, _, stored = _frame_layout(self._root[key], self.file)
            if dtypes := [column.kind.dtype for column in stored if column.kind]:
                found.append(Candidate(key, (count, len(dtypes)), np.result_type(*set(dtypes))))
        return found

    def _key(self, dataset: str | None) -> str:
        keys = self._keys
        if dataset is None and len(keys) == 1:
            return keys[0]
        if dataset is not None and dataset.strip("/") in keys:
            return dataset.strip("/")
        frames = ", ".join(
            f"{frame.name} ({frame.shape[0]:,} × {frame.shape[1]:,})" for frame in self.candidates()
        )
        problem = "holds several frames" if dataset is None else f'has no frame "{dataset}", only'
        raise InputError(
            f"{self.file.name} {problem}: {frames or listed(keys)}. "
            f'Name one, as in `dataset="{keys[0]}"`.'
        )


def _index_kind(group: h5py.Group) -> bytes:
    index = group.get("table") or group.get("axis1") or group
    return index.attrs.get("index_kind", index.attrs.get("kind", b""))


def _dates(counts: np.ndarray, kind: bytes, dataset: h5py.Dataset, name: str) -> np.ndarray:
    """Return stored counts as datetime64. They are in UTC, so those of another zone are refused."""
    zone = dataset.attrs.get("tz", b"")
    is_zoned = zone not in (b"", b"UTC") or b"Vtz\n" in dataset.parent.attrs.get("info", b"")
    if is_zoned:
        raise InputError(
            f"{name} has dates with a time zone, which pandas pickles. Save the frame as Parquet."
        )
    return counts.astype(np.int64).view(kind.decode() if b"[" in kind else "M8[ns]")


def _frame_layout(
    group: h5py.Group, file: File
) -> tuple[int, list[str] | None, list[StoredColumn]]:
    """Return a frame's count of rows, its columns' names, and where each column is stored.

    The names are None if pandas pickled them as objects.
    """
    name = file.label(group.name.strip("/"))
    for item in group.values():
        if isinstance(item, h5py.Dataset):
            load_filters(item, name)
    try:
        count, labels, blocks = (_table if "table" in group else _fixed)(file, group)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name} is not laid out as pandas writes a frame: {error}") from error
    if labels is None or any(items is None for items, _ in blocks):
        if len(blocks) > 1:
            raise InputError(
                f"{name} keeps the order of its columns as pickled objects, which streampca never "
                "loads. Save the frame with text as its column names, or as Parquet."
            )
        return count, None, blocks[0][1]
    places: dict[Any, deque[StoredColumn]] = defaultdict(deque)
    for items, columns in blocks:
        for item, column in zip(items, columns, strict=True):
            places[item].append(column)
    return count, list(map(name_of, labels)), [places[label].popleft() for label in labels]


_Blocks = tuple[int, list[Any] | None, list[tuple[Any, list[StoredColumn]]]]


def _fixed(file: File, group: h5py.Group) -> _Blocks:
    rows = group["axis1"] if "axis1" in group else group["axis1_label0"]
    count = 0 if "shape" in rows.attrs else None  # an empty array is stored as one value
    blocks = []
    for block in range(group.attrs["nblocks"]):
        values, items = group[f"block{block}_values"], _index(file, group, f"block{block}_items")
        plain = values.dtype.kind in "biuf" and ("value_type" not in values.attrs or count == 0)
        kind = NumberType(values.dtype.newbyteorder("=")) if plain else None
        width = values.shape[-1] if items is None else len(items)
        _check_held(file, values, width, _PER_COLUMN)
        blocks.append((items, [StoredColumn(values.name, None, i, kind) for i in range(width)]))
        if plain and count is None:
            count = len(values)
    return len(rows) if count is None else count, _index(file, group, "axis0"), blocks


def _index(file: File, group: h5py.Group, key: str) -> list[Any] | None:
    if group.attrs.get(f"{key}_variety") == b"multi":
        levels = []
        for level in range(group.attrs[f"{key}_nlevels"]):
            if (labels := _index(file, group, f"{key}_level{level}")) is None:
                return None
            levels.append([labels[code] for code in _whole(file, group[f"{key}_label{level}"])])
        return list(zip(*levels, strict=True))
    if group[key].dtype.kind == "O":
        return None
    values = _whole(file, group[key])
    return (_text(values, group) if values.dtype.kind == "S" else values).tolist()


def _table(file: File, group: h5py.Group) -> _Blocks:
    table, blocks = group["table"], []
    for field in _attribute(group, "values_cols"):
        dtype = table.dtype[field]
        plain = table.attrs[f"{field}_dtype"].startswith((b"bool", b"int", b"uint", b"float"))
        plain &= table.attrs.get(f"{field}_meta") != b"category"
        kind = NumberType(dtype.base.newbyteorder("=")) if plain else None
        _check_held(file, table, width := max(dtype.shape, default=1), _PER_COLUMN)
        columns = [
            StoredColumn(table.name, field, i, kind, dtype.base.kind == "S") for i in range(width)
        ]
        blocks.append((_attribute(table, f"{field}_kind"), columns))
    axes = _attribute(group, "non_index_axes")
    row_names = _attribute(group, "levels") or ()  # a nested index is stored as columns
    return len(table), axes and [label for label in axes[0][1] if label not in row_names], blocks


def _attribute(item: Any, key: str) -> Any:
    value = item.attrs.get(key)
    return plain_value(value) if isinstance(value, bytes) else None


def _text(values: np.ndarray, group: h5py.Group) -> np.ndarray:
    encoding = group.attrs.get("encoding", b"utf-8").decode()
    return texts(value.decode(encoding, "replace") for value in values.ravel()).reshape(
        values.shape
    )
