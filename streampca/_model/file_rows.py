"""Which rows of which files some moments hold, so that no sample is counted twice.

The record is a table of integers with a line for each file. It holds digests, and so no names.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from .._engine.checkpoint import digest
from .._output import resolve
from .._source.samples import Samples
from .._source.source import Source
from .._stores.files import File

COLUMNS = PATH, DATASET, VERSION, FIRST, LAST, COUNT = range(6)


@dataclass(frozen=True, eq=False)
class FileRows:
    table: np.ndarray = field(default_factory=lambda: np.empty((0, len(COLUMNS)), np.int64))

    @staticmethod
    def of(source: Source, samples: range, weighting: str) -> "FileRows":
        """Describe the files that a range of a source's samples comes from.

        `weighting` is the stamp of the sample weights. It counts as part of each file's version,
        since weights of 0 may leave out any rows.
        """
        lines = (
            (_path(file), _number(dataset), _number(stamp, weighting), *rows)
            for own in (source.samples, *source.samples.beside)
            for file, dataset, stamp, rows in _files_in(source, own, samples)
        )
        return FileRows(np.fromiter(lines, (np.int64, len(COLUMNS))))

    def __len__(self) -> int:
        return len(self.table)

    def __add__(self, other: "FileRows") -> "FileRows":
        return FileRows(np.concatenate([self.table, other.table]))

    def are_among(self, files: list[File]) -> np.ndarray:
        """Mark the lines that describe one of these files, in any version."""
        return np.isin(self.table[:, PATH], list(map(_path, files)))

    def repeated(self) -> np.ndarray | None:
        """Return a line that the table has more than once, or None."""
        lines, counts = np.unique(self.table, axis=0, return_counts=True)
        return lines[counts.argmax()] if len(lines) < len(self) else None

    def shared_with(self, other: "FileRows", any_version: bool = False) -> np.ndarray | None:
        """Return a line of this table that is sure to share a row with the other table, or None."""
        keys = [PATH, DATASET] if any_version else [PATH, DATASET, VERSION]
        ours, theirs = (np.bitwise_xor.reduce(it.table[:, keys], axis=1) for it in (self, other))
        for at in np.flatnonzero(np.isin(theirs, ours)):
            lines = self.table[ours == theirs[at]]
            if (shared := _meets(lines, other.table[at]) | _meets(other.table[at], lines)).any():
                return lines[shared.argmax()]
        return None


def name_of(line: np.ndarray, source: Source) -> str:
    """Return the name of the source's file that a line describes."""
    parts = (part for own in (source.samples, *source.samples.beside) for part in own.parts)
    files = (file for part in parts for file in part.files)
    return next(file.name for file in files if _path(file) == line[PATH])


def _meets(lines: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Mark the lines that are sure to hold the first or the last row of the others.

    Of rows that are not consecutive, only the two ends are known.
    """
    first, last = lines[..., FIRST], lines[..., LAST]
    is_range = lines[..., COUNT] == last - first + 1
    ends = np.array([others[..., FIRST], others[..., LAST]]).reshape(2, -1)
    inside = is_range & (first <= ends) & (ends <= last)
    return (inside | (ends == first) | (ends == last)).any(axis=0)


def _files_in(
    source: Source, own: Samples, samples: range
) -> Iterator[tuple[File, str, str, tuple[int, ...]]]:
    """Yield each file that has some of the samples, with its dataset and its stamp.

    The last item gives the first of the file's rows that is among them, the last, and their count.
    """
    index = own.index[samples.start : samples.stop]
    index = index if isinstance(index, range) and index.step > 0 else np.sort(index)
    end = 0
    for part in own.parts:
        start, end, files = end, end + part.count, part.files
        if not files:
            continue
        # Images may be millions, so they share the stamp of all the data.
        stamp = files[0].stamp() if len(files) == 1 else source.matrix.stamp()
        dataset = part.name.removeprefix(files[0].name) if len(files) == 1 else ""
        for at, file in enumerate(files):
            low, high = (start + edge * part.count // len(files) for edge in (at, at + 1))
            left, right = bisect_left(index, low), bisect_left(index, high)
            if left < right:
                rows = index[left] - low, index[right - 1] - low, right - left
                yield file, dataset, stamp, rows


def _path(file: File) -> int:
    return _number(str(resolve(file.place)))


def _number(*texts: str) -> int:
    return int.from_bytes(digest(*texts)[:8], signed=True)
