"""Turns a carried column into an array that HDF5 or Zarr can store, a box of samples at a time.

The encodings are those of the CF conventions, which xarray and streampca both read.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from .._axes import TEXT, Region, is_text, texts
from .._errors import InputError
from .._source.label_spool import LabelSpool
from .writer import box

_BOX_BYTES = 2**20
_PER_TEXT = 100  # the bytes that Python takes for a string, besides its characters
_UNITS = {
    "D": "days",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}


@dataclass(frozen=True)
class LabelArray:
    """An array with a value for each sample, which is never whole in memory."""

    shape: tuple[int, ...]
    dtype: np.dtype
    pieces: Callable[[], Iterator[np.ndarray]]  # yields the values in C order
    attrs: Mapping[str, Any] = field(default_factory=dict)  # JSON scalars

    @cached_property
    def text_sizes(self) -> list[tuple[int, int]]:
        """The count of texts in each piece, and their bytes in UTF-8. Empty for numbers."""
        pieces = filter(len, self.pieces()) if self.dtype == TEXT else ()
        return [(len(piece), len("".join(piece.tolist()).encode())) for piece in pieces]

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of a box that takes about a megabyte."""
        widths = (_PER_TEXT + size // count for count, size in self.text_sizes)
        return box(self.shape, _BOX_BYTES // max(widths, default=self.dtype.itemsize))

    def boxes(self) -> Iterator[tuple[Region, np.ndarray]]:
        """Yield the region and the values of each chunk in turn."""
        sides = list(zip(self.shape, self.chunks, strict=True))
        pieces, rest = self.pieces(), np.empty(0, self.dtype)
        for index in np.ndindex(*(-(-length // side) for length, side in sides)):
            region = tuple(
                slice(at * side, min((at + 1) * side, length))
                for at, (length, side) in zip(index, sides, strict=True)
            )
            shape = [each.stop - each.start for each in region]
            while len(rest) < prod(shape):
                rest = np.concatenate([rest, next(pieces)], dtype=self.dtype)
            yield region, rest[: prod(shape)].reshape(shape)
            rest = rest[prod(shape) :]


@dataclass(frozen=True)
class Column:
    """One carried column, and the shape of the samples that it labels."""

    spool: LabelSpool
    name: str
    shape: tuple[int, ...]
    times_as_text: bool = False
    attrs: Mapping[str, Any] = field(default_factory=dict)  # such as the units of numbers

    @property
    def type(self) -> Any:
        """The column's type in Arrow."""
        return self.spool.schema.field(self.name).type

    @property
    def dtype(self) -> np.dtype:
        """The type of the values that `pieces` yields."""
        return _numpy_type(self.type, self.times_as_text)

    @property
    def has_nulls(self) -> bool:
        return self.name in self.spool.with_nulls

    def arrow_pieces(self) -> Iterator[Any]:
        return (chunk for table in self.spool for chunk in table[self.name].chunks)

    def pieces(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the values and the mask of nulls for a few thousand samples at a time."""
        return (as_numpy(piece, self.times_as_text) for piece in self.arrow_pieces())

    def filled(self, dtype: np.dtype, fill: Any, /, **attrs: Any) -> LabelArray:
        """Return the column as an array of some type, with `fill` in place of each null."""

        def pieces() -> Iterator[np.ndarray]:
            for values, nulls in self.pieces():
                values = values.astype(dtype)
                values[nulls] = fill
                yield values

        own = {key: it for key, it in self.attrs.items() if key != "units" or dtype != TEXT}
        return LabelArray(self.shape, np.dtype(dtype), pieces, own | attrs)

    def as_array(self, has_booleans: bool = True) -> LabelArray:
        """Return the column as one array. NetCDF has no booleans, and so gets 0 and 1."""
        dtype, byte = self.dtype, np.dtype(np.int8)
        if dtype.kind == "M":
            units = f"{_UNITS[np.datetime_data(dtype)[0]]} since 1970-01-01"
            counts, not_a_time = np.dtype(np.int64), -(2**63)
            return self.filled(counts, not_a_time, units=units, calendar="proleptic_gregorian")
        if dtype.kind in "biu" and self.has_nulls:
            fill = -1 if dtype.kind == "b" else self._unused_integer()
            return self.filled(byte if dtype.kind == "b" else dtype, fill, _FillValue=fill)
        if dtype.kind == "b" and not has_booleans:
            return self.filled(byte, 0, dtype="bool")
        return self.filled(dtype, {"T": "", "f": np.nan}.get(dtype.kind, 0))

    def _unused_integer(self) -> int:
        """Return a number at one end of the column's type that no sample has."""
        low, high = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        free = [low, low + 1, high] if low else [high, high - 1, low]
        for values, nulls in self.pieces():
            free = [number for number in free if number not in values[~nulls]]
        if not free:
            raise InputError(
                f'`carry=` finds no {self.dtype} to mark the missing values of "{self.name}", '
                "which has the least and the greatest. Give it a wider type, or write a table."
            )
        return free[0]


def as_numpy(cells: Any, times_as_text: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of an Arrow array, and a mask of its nulls, whose values mean nothing.

    Categories are spelt out. Arrow's own conversion would round integers that have nulls, and some
    of its paths import pandas, which takes 40 MB.
    """
    from pyarrow import types

    if types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    dtype, own = (
        _numpy_type(cells.type, times_as_text),
        slice(cells.offset, cells.offset + len(cells)),
    )
    if dtype == TEXT:
        is_time = types.is_timestamp(cells.type) or types.is_date(cells.type)
        items = (cells.cast("string") if is_time else cells).to_pylist()
        return texts(map(_text, items)), np.array([it is None for it in items], bool)
    if not len(cells):
        return np.empty(0, dtype), np.empty(0, bool)

    def bits(buffer: Any) -> np.ndarray:
        return np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")[own].view(bool)

    valid, data = cells.buffers()
    nulls = ~bits(valid) if cells.null_count else np.zeros(len(cells), bool)
    if dtype.kind == "b":
        return bits(data), nulls
    stored = f"{dtype.kind.replace('M', 'i')}{cells.type.bit_width // 8}"
    return np.frombuffer(data, stored, own.stop)[own].astype(dtype, copy=False), nulls


def are_equal(ours: Any, theirs: Any, times_as_text: bool) -> bool:
    """Return whether two Arrow arrays hold the same labels, whatever their exact types."""
    (one, gaps), (other, other_gaps) = (
        _with_gaps(*as_numpy(it, times_as_text)) for it in (ours, theirs)
    )
    kinds = {it.dtype.kind if it.dtype.kind in "TM" else "number" for it in (one, other)}
    if not np.array_equal(gaps, other_gaps):
        return False
    return bool(gaps.all()) or (len(kinds) == 1 and np.array_equal(one[~gaps], other[~gaps]))


def _with_gaps(values: np.ndarray, nulls: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values, and a mask that also counts NaN and empty text as missing."""
    return values, nulls | (values == "" if is_text(values) else values != values)


def _numpy_type(kind: Any, times_as_text: bool) -> np.dtype:
    """Return the type for labels of an Arrow type. Any that NumPy lacks becomes text.

    So does a time in a zone other than UTC, since only text shows both its instant and its clock.
    """
    from pyarrow import types

    if types.is_dictionary(kind):
        kind = kind.value_type
    if types.is_boolean(kind) or types.is_integer(kind):
        return np.dtype(str(kind))
    if types.is_floating(kind):  # NetCDF has no float16
        return np.dtype(np.float64 if kind.bit_width == 64 else np.float32)
    if types.is_timestamp(kind) and kind.tz in (None, "UTC") and not times_as_text:
        return np.dtype(f"M8[{kind.unit}]")
    if types.is_date(kind) and not times_as_text:
        return np.dtype("M8[D]" if kind.bit_width == 32 else "M8[ms]")
    return TEXT


def _text(value: Any) -> str:
    """Return a label as text. A null character is escaped, since it would end a string in HDF5."""
    if isinstance(value, bytes):
        return value.hex()
    return "" if value is None else str(value).replace("\0", r"\x00")
