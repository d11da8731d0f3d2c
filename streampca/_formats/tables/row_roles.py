"""Finds the rows at the ends of a table that are no samples: totals, and a second header.

Every kind of table is judged in the same way, by its matrix and the labels of a few rows.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ..._protocols import Matrix
from ..._workspace import Workspace

FIRST_ROWS, LAST_ROWS = 20, 4
"""How many rows at each end of a table have their labels read."""

MOST_ROWS = 100_000
"""A longer table is not searched for totals, if its last labels can only be read with all."""

LabelsAt: TypeAlias = Callable[[list[int]], Mapping[int, Sequence[str]]]
"""Returns the text cells of some rows, by row. It may leave out any row."""

_SUMS = {"total", "totals", "grand total", "sum", "all", "overall"}
_MEANS = {"mean", "average", "avg"}
_OTHER_STATISTICS = {"sd", "std", "stdev", "median", "min", "max", "count", "n"}

_COLUMNS = 8  # how many columns are compared
_SLAB = 2**16  # rows that are read at a time
_SMALL = 2**20  # values of the largest table in which totals are looked for without a label
_FEWEST_ROWS = 5  # Fewer rows may add up, or differ from the first, by chance.


def find_totals(matrix: Matrix, labels_at: LabelsAt) -> tuple[list[int], bool]:
    """Return the rows that seem to sum up the others, and whether that is certain.

    It is certain if a row has a label such as "Total" or "Mean", and its values bear that out.
    """
    n, d = matrix.shape
    if n < 3:
        return [], False
    ends = sorted({*range(min(FIRST_ROWS, n)), *range(max(n - LAST_ROWS, 0), n)})
    words = _summary_words(labels_at(ends), n)
    with np.errstate(all="ignore"):
        if words:
            return _judge_labelled(matrix, words)
        is_sum = n > _FEWEST_ROWS and n * d <= _SMALL and _ends_with_sums(_block(matrix, 0, n))
    return [n - 1] if is_sum else [], False


def _summary_words(labels: Mapping[int, Sequence[str]], n: int) -> dict[int, str]:
    """Return the first row and those of the last that are labelled as statistics, by row."""
    cells = {
        row: {cell.partition("/")[0].strip(" :").lower() for cell in labels[row]} for row in labels
    }
    uses = Counter(word for row in cells.values() for word in row)
    # "Average" is also a grade, which several rows would have.
    known = _SUMS | {word for word in _MEANS if uses[word] == 1}
    words = {0: min(found)} if (found := cells.get(0, set()) & _SUMS) else {}
    for row in range(max(n - LAST_ROWS, 1), n):
        if found := cells.get(row, set()) & known:
            words[row] = min(found)
            known = known | _OTHER_STATISTICS  # "Max" is a statistic only below a total or a mean
    return words if n - len(words) >= 2 else {}


def _judge_labelled(matrix: Matrix, words: dict[int, str]) -> tuple[list[int], bool]:
    sums, counts, lowest, highest = _statistics(matrix, list(words))
    means, spread = sums / counts, highest - lowest
    certain, likely = [], []
    for row, word in words.items():
        values = _block(matrix, row, row + 1)[0]
        given = np.isfinite(values) & (np.abs(lowest) + np.abs(highest) > 0)
        if word in _OTHER_STATISTICS or not given.any():
            continue
        # The margins allow for values that were rounded when they were saved. A column of
        # percentages or of years does not add up, so half of the columns are enough.
        adds_up = (np.abs(values - sums) < 0.01 * np.abs(sums))[given]
        off_mean = (np.abs(values - means) - 1e-9 * np.abs(means))[given]
        is_mean = (off_mean <= 0.01 * spread[given]).all()
        certain.append(is_mean or (word in _SUMS and adds_up.mean() >= 0.5))
        if word in _SUMS:
            likely.append(adds_up.any() or (values > highest + spread)[given].mean() >= 0.5)
        else:
            likely.append((off_mean <= 0.05 * spread[given]).mean() > 0.5)
    return list(words) if any(certain + likely) else [], bool(certain) and all(certain)


def _statistics(matrix: Matrix, without: list[int]) -> tuple[np.ndarray, ...]:
    """Return the sum, the count, the least and the greatest of each compared column's values."""

    def of_slabs() -> Iterator[list[np.ndarray]]:
        for start in range(0, matrix.shape[0], _SLAB):
            slab = _block(matrix, start, min(start + _SLAB, matrix.shape[0]))
            slab[[row - start for row in without if 0 <= row - start < _SLAB]] = np.nan
            counts = np.isfinite(slab).sum(0)
            yield [np.nansum(slab, 0), counts, np.fmin.reduce(slab), np.fmax.reduce(slab)]

    sums, counts, lowest, highest = np.stack(list(of_slabs()), axis=1)
    return sums.sum(0), counts.sum(0), np.fmin.reduce(lowest), np.fmax.reduce(highest)


def _ends_with_sums(block: np.ndarray) -> bool:
    """Return whether the last row is the sum of the others, and could not be so by chance."""
    given = np.isfinite(block[-1])
    last, others = block[-1, given], np.nan_to_num(block[:-1, given])
    is_telling = (np.count_nonzero(others, axis=0) >= _FEWEST_ROWS) & (
        abs(last) > abs(others).max(0)
    )
    adds_up = np.abs(last - others.sum(0)) <= 1e-6 * np.abs(others).sum(0)
    return bool(adds_up.all() and is_telling.sum() >= 2)


def starts_with_names(matrix: Matrix, names: Sequence[str] | None) -> bool:
    """Return whether the first row stands out from the next as wavelengths or years would."""
    if matrix.shape[0] <= _FEWEST_ROWS or matrix.shape[1] < 4:
        return False
    block = _block(matrix, 0, min(matrix.shape[0], 8))
    first, others = block[0], block[1:]
    if not np.isfinite(first).all() or first.min() == first.max():
        return False
    with np.errstate(all="ignore"):
        has_fractions = (block % 1 > 0).any(axis=1)
        steps = np.diff(block)
        is_even = (np.abs(steps - steps[:, :1]) < 0.05 * np.abs(steps[:, :1])).all(axis=1)
        is_far = np.abs(first).min() > 10 * np.abs(np.nan_to_num(others)).max() > 0
    alone_whole = not has_fractions[0] and has_fractions[1:].all()
    alone_even = is_even[0] and not is_even[1:].any()
    in_order = (steps[0] > 0).all() or (steps[0] < 0).all()
    return bool(
        (alone_even and (alone_whole or is_far))
        or (alone_whole and ((in_order and is_far) or _repeat((names or ())[:_COLUMNS])))
    )


def _repeat(names: Sequence[str]) -> bool:
    """Return whether names repeat, as the upper of two rows does. pandas reads those as a, a.1."""
    stems = (re.sub(r"\.\d+$", "", name) for name in names)
    return any(stem in names[:at] for at, stem in enumerate(stems))


def _block(matrix: Matrix, start: int, stop: int) -> np.ndarray:
    """Return some rows of the compared columns, as a new array of float64."""
    with Workspace() as workspace:
        columns = slice(0, min(matrix.shape[1], _COLUMNS))
        return np.array(matrix.read(slice(start, stop), columns, workspace), np.float64)
