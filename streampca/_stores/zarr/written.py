"""Finding the chunks of a Zarr array that are not stored."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest

from ..._internals import on_zarr_loop
from ..arrays.array import block_dtype, convert, is_real
from ..arrays.chunks import Index, chunk_count
from ..arrays.written import Written, is_cheap_to_decode
from .array import ABSENT, fill_of, shard_settings

_KEY = re.compile(r"(?:c[./])?(\d+(?:[./]\d+)*)")
_LAST_SHARDS = 8  # the shards whose indexes are read, since a writer that stops leaves gaps there
_LONGEST_INDEX = 2**16  # chunks


def stored_parts(item: Any, keys: Sequence[str], is_local: bool) -> Written | None:
    """Return an array's record, or None if all its chunks are stored and are costly to look into.

    `keys` lists all that is stored under the array's path, relative to that path.
    """
    if not item.ndim or not prod(item.shape) or not is_real(item.dtype):
        return None
    fill, sides = _fill(item), item.shards or item.chunks
    if np.isnan(fill):
        return None
    found = [re.split("[./]", it[1]) for key in keys if (it := _KEY.fullmatch(key))]
    indices = np.array([it for it in found if len(it) == item.ndim], np.int64)
    indices = indices.reshape(-1, item.ndim)
    indices = indices[np.lexsort(indices.T[::-1])]
    starts = indices * sides
    stops = starts + sides
    settings = shard_settings(item)
    if settings and prod(settings["per_shard"]) <= _LONGEST_INDEX:
        last = [
            index * sides + _chunks_in(item, index, **settings) * item.chunks
            for index in indices[-_LAST_SHARDS:]
        ]
        starts = np.concatenate([starts[:-_LAST_SHARDS], *last])
        stops = np.concatenate([stops[:-_LAST_SHARDS], *(each + item.chunks for each in last)])
    written = Written.of_boxes(item.shape, starts, stops, fill)
    if written.stored.all() and not (is_local and _is_cheap_to_read(item)):
        return None
    return replace(written, omits_fill=True)


def _fill(item: Any) -> Any:
    """Return the fill value in the type in which the array is read."""
    fill = np.empty(1, block_dtype(item.dtype, item.path))
    convert(fill, np.array([fill_of(item)], item.dtype))
    return fill[0]


def _chunks_in(item: Any, shard: np.ndarray, per_shard: Index, index_first: bool) -> np.ndarray:
    """Return the position within a shard of each chunk that it stores, as (chunks, axes)."""
    size = 16 * prod(per_shard) + 4  # an offset and a length for each chunk, and a checksum
    path = item.store_path / item.metadata.encode_chunk_key(tuple(shard.tolist()))
    wanted = RangeByteRequest(0, size) if index_first else SuffixByteRequest(size)
    table = on_zarr_loop(path.get(byte_range=wanted))
    if table is None or len(table) != size:  # a damaged shard is reported by the job that needs it
        return np.argwhere(np.ones(per_shard))
    offsets = np.frombuffer(table.to_bytes()[:-4], "<u8")[::2]
    return np.argwhere(offsets.reshape(per_shard) != ABSENT)


def _is_cheap_to_read(item: Any) -> bool:
    size, count = prod(item.chunks) * item.dtype.itemsize, chunk_count(item.shape, item.chunks)
    return is_cheap_to_decode(size, count)
