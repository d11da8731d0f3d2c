"""Where pandas keeps each column of a frame in an HDF5 file, in its fixed and table formats."""

from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from ..._errors import InputError
from ..formats.hdf5_file import load_filters
from .choice import Kind, name_of
from .pickled import plain_value

_FRAMES = (b"frame", b"frame_table")


@dataclass(frozen=True)
class Stored:
    """One column: entry `index` of each row of a dataset or, in a table, of one of its fields."""

    dataset: str
    field: str | None
    index: int
    kind: Kind | None


def frame_keys(file: h5py.File) -> list[str]:
    keys: list[str] = []

    def note(key: str, item: Any) -> None:
        if _is_frame(item):
            keys.append(key)

    if "PYTABLES_FORMAT_VERSION" in file.attrs:  # walking a large file is slow
        file.visititems(note)
    return keys


def _is_frame(item: Any) -> bool:
    return isinstance(item, h5py.Group) and item.attrs.get("pandas_type") in _FRAMES


def frame_layout(group: h5py.Group, name: str) -> tuple[int, list[str] | None, list[Stored]]:
    """The count of rows, then the columns' names (None if they are objects) and places."""
    for item in group.values():
        if isinstance(item, h5py.Dataset):
            load_filters(item, name)
    try:
        count, labels, blocks = _table(group) if "table" in group else _fixed(group)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{name} is not laid out as pandas writes a frame: {error}") from error
    if labels is None or any(items is None for items, _ in blocks):
        if len(blocks) > 1:
            raise InputError(
                f"{name} keeps the order of its columns as pickled objects, which streampca never "
                "loads. Save the frame with text as its column names, or as Parquet."
            )
        return count, None, blocks[0][1]
    places: dict[Any, deque[Stored]] = defaultdict(deque)
    for items, columns in blocks:
        for item, column in zip(items, columns, strict=True):
            places[item].append(column)
    return count, list(map(name_of, labels)), [places[label].popleft() for label in labels]


_Layout = tuple[int, list[Any] | None, list[tuple[Any, list[Stored]]]]


def _fixed(group: h5py.Group) -> _Layout:
    rows = group["axis1"] if "axis1" in group else group["axis1_label0"]
    count = 0 if "shape" in rows.attrs else None  # an empty array is stored as one value
    blocks = []
    for block in range(group.attrs["nblocks"]):
        values, items = group[f"block{block}_values"], _index(group, f"block{block}_items")
        plain = values.dtype.kind in "biuf" and ("value_type" not in values.attrs or count == 0)
        kind = Kind(values.dtype.newbyteorder("=")) if plain else None
        width = values.shape[-1] if items is None else len(items)
        blocks.append((items, [Stored(values.name, None, i, kind) for i in range(width)]))
        if plain and count is None:
            count = len(values)
    return len(rows) if count is None else count, _index(group, "axis0"), blocks


def _index(group: h5py.Group, key: str) -> list[Any] | None:
    if group.attrs.get(f"{key}_variety") == b"multi":
        levels = []
        for level in range(group.attrs[f"{key}_nlevels"]):
            if (labels := _index(group, f"{key}_level{level}")) is None:
                return None
            levels.append([labels[code] for code in group[f"{key}_label{level}"][()]])
        return list(zip(*levels, strict=True))
    if group[key].dtype.kind == "O":
        return None
    values = group[key][()]
    return (text(values, group) if values.dtype.kind == "S" else values).tolist()


def _table(group: h5py.Group) -> _Layout:
    table, blocks = group["table"], []
    for field in _attribute(group, "values_cols"):
        dtype = table.dtype[field]
        plain = table.attrs[f"{field}_dtype"].startswith((b"bool", b"int", b"uint", b"float"))
        plain &= table.attrs.get(f"{field}_meta") != b"category"
        kind = Kind(dtype.base.newbyteorder("=")) if plain else None
        columns = [Stored(table.name, field, i, kind) for i in range(max(dtype.shape, default=1))]
        blocks.append((_attribute(table, f"{field}_kind"), columns))
    axes = _attribute(group, "non_index_axes")
    row_names = _attribute(group, "levels") or ()  # a nested index is stored as columns
    return len(table), axes and [label for label in axes[0][1] if label not in row_names], blocks


def _attribute(item: Any, key: str) -> Any:
    value = item.attrs.get(key)
    return plain_value(value) if isinstance(value, bytes) else None


def text(values: np.ndarray, group: h5py.Group) -> np.ndarray:
    return np.strings.decode(values, group.attrs.get("encoding", b"utf-8").decode(), "replace")
