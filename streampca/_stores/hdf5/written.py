"""Finding the parts of an HDF5 dataset that were never written."""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, TypeAlias

import h5py
import numpy as np
from h5py import h5s

from ..arrays.chunks import chunk_count
from ..arrays.written import Written, is_cheap_to_decode
from .array import shape_and_type
from .booleans import read
from .filters import filters
from .library import is_filled

Box: TypeAlias = Sequence[tuple[int, int]]  # the start and the stop along each axis
Line: TypeAlias = range | list[int]  # the ascending indices that a selection has along one axis
Sources: TypeAlias = Mapping[tuple[str, str], Written]
"""The record of each source of a virtual dataset, by the file and the dataset that it names."""


def stored_parts(dataset: h5py.Dataset, sources: Sources) -> Written:
    """Return the record of the parts of a dataset that have storage, or a source that has."""
    shape, fill = dataset.shape, _fill(dataset)
    if dataset.is_virtual:
        return _mapped_parts(dataset, sources)
    if not dataset.chunks:
        if dataset.external or dataset.id.get_storage_size():
            return Written.whole(shape, fill)
        return Written.of_boxes(shape, [], [], fill)
    if dataset.id.get_num_chunks() >= chunk_count(shape, dataset.chunks):
        return Written.whole(shape, fill)
    corners = array("q")
    dataset.id.chunk_iter(lambda chunk: corners.extend(chunk.chunk_offset))
    starts = np.array(corners, np.int64).reshape(-1, len(shape))
    return Written.of_boxes(shape, starts, starts + dataset.chunks, fill)


def if_unfinished(dataset: h5py.Dataset, sources: Sources, is_local: bool) -> Written | None:
    """Return a dataset's record, or None if there is no sign that its writer stopped early."""
    if not dataset.shape or not dataset.size or dataset.dtype.base.kind not in "biuf":
        return None
    written = stored_parts(dataset, sources)
    if written.stored.all() and not (is_local and _ends_in(dataset, written.fill)):
        return None
    shape = shape_and_type(dataset)[0]  # each element may be an array
    inner = [np.array([0, length]) for length in shape[dataset.ndim :]]
    stored = written.stored.reshape(written.stored.shape + (1,) * len(inner))
    return Written((*written.edges, *inner), stored, written.fill)


def _fill(dataset: h5py.Dataset) -> Any:
    return dataset.fillvalue if is_filled(dataset) and not dataset.dtype.shape else 0


def _ends_in(dataset: h5py.Dataset, fill: Any) -> bool:
    """Return whether a matrix's last value is the fill, if it is cheap to read."""
    if dataset.ndim < 2 or dataset.is_virtual or dataset.external:
        return False
    if dataset.chunks and filters(dataset):
        count = chunk_count(dataset.shape, dataset.chunks)
        if not is_cheap_to_decode(prod(dataset.chunks) * dataset.dtype.itemsize, count):
            return False
    try:
        return bool((read(dataset, tuple(slice(n - 1, n) for n in dataset.shape)) == fill).all())
    except OSError:  # a damaged chunk is reported by the job that needs it
        return False


def _mapped_parts(dataset: h5py.Dataset, sources: Sources) -> Written:
    shape, fill, boxes = dataset.shape, _fill(dataset), list[Box]()
    for mapping in dataset.virtual_sources():
        source = sources.get((mapping.file_name, mapping.dset_name))
        if source is None:  # a pattern of names, whose sources decide the dataset's length
            return Written.whole(shape, fill)
        boxes += _mapped(source, mapping.src_space, mapping.vspace, shape)
        if not source.stored.all() and source.fill == source.fill:  # a NaN would do no harm
            fill = source.fill
    corners = np.array(boxes, np.int64).reshape(-1, len(shape), 2)
    return Written.of_boxes(shape, corners[..., 0], corners[..., 1], fill)


def _mapped(source: Written, taken: Any, placed: Any, shape: tuple[int, ...]) -> Iterator[Box]:
    """Yield the boxes of a virtual dataset that one mapping fills with stored values.

    The mapping copies the selection `taken` of the source to the selection `placed`.
    """
    here, there = _lines(placed, shape), _lines(taken, source.shape)
    if here is None:
        blocks = placed.get_select_hyper_blocklist() if source.stored.all() else ()
        yield from (list(zip(first, last + 1, strict=True)) for first, last in blocks)
        return
    # The two selections may differ in their axes of length 1.
    ours, theirs = _long_axes(here), _long_axes(there or [])
    is_alike = [*ours.values()] == [*theirs.values()]
    if there is None or not (is_alike or (_is_unlimited(placed) and len(ours) == len(theirs))):
        # The mapping changes the shape, so a gap in the source cannot be placed more exactly.
        yield from product(*map(_runs, here)) if source.stored.all() else ()
        return
    for starts, stops in zip(*source.boxes(), strict=True):
        parts = [
            slice(bisect_left(line, start), bisect_left(line, stop))
            for line, start, stop in zip(there, starts, stops, strict=True)
        ]
        if all(part.start < part.stop for part in parts):
            lines = list(here)
            for own, other in zip(ours, theirs, strict=True):
                lines[own] = here[own][parts[other]]
            yield from product(*map(_runs, lines))


def _long_axes(lines: list[Line]) -> dict[int, int]:
    """Return the length of each axis of a selection, leaving out those of length 1."""
    return {axis: len(line) for axis, line in enumerate(lines) if len(line) != 1}


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS:
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*counts, *blocks)


def _lines(space: Any, shape: tuple[int, ...]) -> list[Line] | None:
    """Return a selection as its indices along each axis, or None if it is not such a grid."""
    if space.get_select_type() == h5s.SEL_NONE:
        return [range(0) for _ in shape]
    if space.get_select_type() == h5s.SEL_ALL:
        return [range(length) for length in shape]
    if not space.is_regular_hyperslab() or len(space.shape) != len(shape):
        return None
    lines: list[Line] = []
    for start, stride, count, block, length in zip(
        *space.get_regular_hyperslab(), shape, strict=True
    ):
        stop = length if h5s.UNLIMITED in (count, block) else start + (count - 1) * stride + block
        if count == 1 or stride == block:
            lines.append(range(start, stop))
        else:
            lines.append([at + i for at in range(start, stop, stride) for i in range(block)])
    return lines


def _runs(line: Line) -> Box:
    if isinstance(line, range):
        return [(line.start, line.stop)] if line else []
    return [(at, at + 1) for at in line]
