"""Finding the samples that were never written, and doubting any selection that includes them.

Storage tells which chunks it lacks, but that alone does not decide:

- A chunk that reads as missing values is like any other gap in the data.
- Features that no sample has, such as land, are constant and do no harm.
- Zarr's writers also leave out every chunk that holds only the fill value.
- A writer may have stopped within a chunk, or within a dataset that has no chunks.

For the last two, a few samples are read to see whether the fill value is usual among the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import Doubt, InputError
from .._protocols import Matrix
from .._step import Stepped
from .._stores.arrays.array import Array, Folded
from .._stores.arrays.written import Written
from .._workspace import Workspace
from .peek import can_peek, peeked, strips
from .reading import Reading

if TYPE_CHECKING:
    from .samples import Samples

_SPARSE = 0.25  # a fill that has this share of the values is a usual value of the data
_FEWEST_VALUES = 16  # fewer values may equal the fill by chance
_MOST_RUNS, _SHORT_RUN = 3, 8  # the count of runs, and the samples in one
_FAR = 6  # standard deviations
_MOST_RANGES = 40  # in a message
_NONE = np.empty((0, 2), np.int64)


@dataclass(frozen=True, eq=False)
class Unwritten:
    """The samples of one array that were never written, wholly or in part."""

    runs: np.ndarray  # (runs, 2): the start and the stop of each run of samples, in order
    fill: Any  # the value that is read for them


class _UnwrittenDoubt(Doubt):
    """A doubt that is worked out again whenever `rows` picks samples."""


def find_unwritten(stored: Folded, decoded: Matrix, reading: Reading) -> Unwritten | None:
    """Return the unwritten samples of an array, or None if it has none.

    `decoded` is the view of `stored` that applies the file's scales and missing values.
    """
    written = stored.array.written
    if not written or written.shape != stored.array.shape or reading.as_format_2:
        return None
    stored = Folded(stored.array.uncorrected, stored.axes)
    fill = stored.dtype.type(written.fill)
    read = _as_decoded(fill, decoded)[0, 0]
    if np.isnan(read) or read == reading.fill:
        return None
    touched, blank = _by_storage(written, stored.axes.sample_axes)
    complete = _longest(_complement(touched, stored.shape[0]))
    try:
        runs = _by_values(stored, fill, complete, touched, blank, written.omits_fill)
    except InputError:  # damage is reported by the job that needs those samples
        runs = touched
    return Unwritten(runs, read) if len(runs) else None


def unstored_rows(written: Written) -> Unwritten | None:
    """Return the rows of a table that have no storage, or None if all have some."""
    runs = _by_storage(written, (0,))[0]
    return Unwritten(runs, written.fill) if len(runs) else None


def sparse_doubts(name: str, values: Array) -> tuple[str, ...]:
    """Return a `Doubt` if some of the values that a sparse matrix lists were never written."""
    if not values.written or values.written.stored.all():
        return ()
    symptom = f"Some values of the sparse matrix {name} were never written."
    return (Doubt(f"{symptom} Did its writer finish? Copy or make it again."),)


def with_unwritten_doubt(
    warnings: Sequence[str], picked: "Samples", whole: "Samples"
) -> tuple[str, ...]:
    """Return the warnings with a `Doubt` only if some of the picked samples were never written.

    `whole` holds the samples from which `rows` picks.
    """
    others = tuple(it for it in warnings if not isinstance(it, _UnwrittenDoubt))
    runs = _unwritten_among(picked)
    if not len(runs):
        return others
    starts = np.cumsum([part.count for part in picked.parts])
    part = picked.parts[starts.searchsorted(picked.index[runs[0, 0]], side="right")]
    assert part.unwritten
    count, fill = int(np.diff(runs).sum()), part.unwritten.fill
    symptom = (
        f"{count:,} of the {len(picked):,} samples were never written, wholly or in part: "
        f"{part.name} has only its fill value {fill} for them. Did its writer finish?"
    )
    kept = _complement(_unwritten_among(whole), len(whole))
    if not len(kept):
        remedy = f"If that value stands for a missing one, give `fill_value={fill}`."
    else:
        ranges = ",".join(f"{start}:{stop}" for start, stop in kept[:_MOST_RANGES])
        which = "the others" if len(kept) <= _MOST_RANGES else "the first of the others"
        remedy = f'Give `rows="{ranges}"` to read only {which}.'
    return (*others, _UnwrittenDoubt(f"{symptom} {remedy}"))


def _unwritten_among(samples: "Samples") -> np.ndarray:
    """Return the runs of unwritten samples, as positions among these samples."""
    if not any(part.unwritten for part in samples.parts):
        return _NONE
    pieces, start = [], 0
    for part in samples.parts:
        if part.unwritten:
            runs = np.array([[0, 1]]) if part.is_one_sample else part.unwritten.runs
            pieces.append(start + runs)
        start += part.count
    runs, index = np.concatenate(pieces), samples.index
    if isinstance(index, range):
        return _joined(np.clip(runs - index.start, 0, len(index)))
    # An index lies within a run if an odd number of the runs' ends come at or before it.
    is_unwritten = runs.ravel().searchsorted(index, side="right") % 2
    return np.flatnonzero(np.diff(is_unwritten, prepend=0, append=0)).reshape(-1, 2)


def _as_decoded(fill: Any, matrix: Matrix) -> Any:
    """Return what a stored value becomes after the steps of a view, as a block of one value."""
    if not isinstance(matrix, Stepped):
        return np.full((1, 1), fill)
    block = _as_decoded(fill, matrix.matrix)
    return matrix.step.apply(block, slice(0, 1), slice(0, 1), Workspace())


def _by_storage(written: Written, sample_axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs of samples that lack storage for some features, and of those that lack all.

    Features that have no storage in any sample do not count.
    """
    feature_axes = tuple(axis for axis in range(written.stored.ndim) if axis not in sample_axes)
    lacking = ~written.stored & written.stored.any(axis=sample_axes, keepdims=True)
    blank = np.all(~written.stored, axis=feature_axes)
    edges = [written.edges[axis] for axis in sample_axes]
    return _flat(lacking.any(axis=feature_axes) | blank, edges), _flat(blank, edges)


def _flat(cells: np.ndarray, edges: Sequence[np.ndarray]) -> np.ndarray:
    """Return the runs of flat indices that some cells of a grid cover."""
    own, *inner = edges
    if not inner:
        return _joined(np.stack([own[:-1][cells], own[1:][cells]], axis=1))
    size, pieces = prod(int(each[-1]) for each in inner), [_NONE]
    for at, line in enumerate(cells):
        if line.all():
            pieces.append(own[None, at : at + 2] * size)
        elif line.any():
            starts = np.arange(own[at], own[at + 1]) * size
            pieces.append((starts[:, None, None] + _flat(line, inner)).reshape(-1, 2))
    return _joined(np.concatenate(pieces))


def _by_values(
    matrix: Matrix,
    fill: Any,
    complete: range,
    touched: np.ndarray,
    blank: np.ndarray,
    omits_fill: bool,
) -> np.ndarray:
    """Correct the runs that lack storage, by the values of the longest run that is `complete`."""
    if not complete or not can_peek(matrix):
        return _NONE if omits_fill and not len(blank) else touched
    stop = _end_of_values(matrix, fill, complete)
    if stop == complete.stop and not (omits_fill and len(touched)):
        return touched
    usual = _Usual.of(list(peeked(matrix, range(complete.start, stop), 16)), fill)
    tail = np.array([[stop, complete.stop]])
    with_tail = _joined(np.concatenate([touched, tail]))
    if len(touched) and not omits_fill:
        return touched if usual.has_blanks else with_tail
    if len(touched) and not len(blank):  # a part of a sample is more likely to be only the fill
        return with_tail if usual.is_far else _NONE
    lengths = np.diff(with_tail)
    is_chance = matrix.shape[1] == 1 or lengths.sum() * matrix.shape[1] < _FEWEST_VALUES
    # A writer that stops leaves a few long runs. Nights, dry days and silences come and go.
    is_like_data = not usual.is_far and (len(lengths) > _MOST_RUNS or lengths.max() < _SHORT_RUN)
    if usual.is_sparse or usual.has_blanks or is_chance or is_like_data:
        return _NONE
    return with_tail


def _end_of_values(matrix: Matrix, fill: Any, samples: range) -> int:
    """Return where the samples that hold only the fill begin, at the end of a range.

    The search takes steps that double, so it reads few samples. It never passes the first one.
    """
    # For most samples the first value settles the matter.
    ranges = [slice(0, 1), *strips(matrix)]
    with Workspace() as workspace:

        def is_blank(at: int) -> bool:
            blocks = (matrix.read(slice(at, at + 1), it, workspace) for it in ranges)
            return all((block == fill).all() for block in blocks)

        stop, step = samples.stop, 1
        while stop - step > samples.start and is_blank(stop - step):
            stop, step = stop - step, 2 * step
        while step := step // 2:
            if stop - step > samples.start and is_blank(stop - step):
                stop -= step
    return stop


@dataclass(frozen=True)
class _Usual:
    """How the fill value compares with a few samples that were written."""

    is_sparse: bool  # whether it is common in the features that have other values too
    has_blanks: bool  # whether some of the samples have no other value
    is_far: bool

    @staticmethod
    def of(blocks: list[np.ndarray], fill: Any) -> "_Usual":
        blocks = [it for block in blocks if (it := block[:, (block != fill).any(axis=0)]).size]
        # In a mask, whole samples of either value are usual.
        if not blocks or blocks[0].dtype == bool:
            return _Usual(is_sparse=True, has_blanks=True, is_far=False)
        values = np.concatenate([block.ravel() for block in blocks]).astype(float)
        has_blanks = any((block == fill).all(axis=1).any() for block in blocks)
        values = np.ma.masked_invalid(values)
        with np.errstate(over="ignore"):
            is_far = bool(abs(values.mean() - float(fill)) > _FAR * values.std())
        return _Usual(bool((values == fill).mean() >= _SPARSE), has_blanks, is_far)


def _joined(runs: np.ndarray) -> np.ndarray:
    """Return runs that do not overlap in order, without empty ones and with neighbours joined."""
    ends, counts = np.unique(runs[runs[:, 0] < runs[:, 1]], return_counts=True)
    return ends[counts == 1].reshape(-1, 2)


def _complement(runs: np.ndarray, count: int) -> np.ndarray:
    return _joined(np.concatenate([[0], runs.ravel(), [count]]).reshape(-1, 2))


def _longest(runs: np.ndarray) -> range:
    return range(*runs[np.diff(runs).argmax()].tolist()) if len(runs) else range(0)
