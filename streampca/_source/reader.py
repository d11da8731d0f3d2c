"""What a format implements if it is not a `Tree` of arrays, as tables and images are not."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from .._errors import InputError
from .._stores.tree import Candidate
from .part import NoSuchLabel
from .reading import Reading
from .samples import Samples
from .source import Source


class NoSamples(InputError):
    """A file has a header and no samples. It is passed over if other files are joined to it."""


@dataclass(frozen=True)
class LabelTable:
    """The columns of a file of labels. Each is read on demand, while the file is open."""

    name: str
    titles: Sequence[str]  # "" stands for the row names
    read: Callable[[int], np.ndarray]

    parse: Callable[[np.ndarray], np.ndarray] | None = None
    """Turns the cells of a text file into numbers, if all are numbers. None for other files.

    A text file's columns are read as text, and begin with their titles, because only the samples
    can tell whether a first line such as "cat" is a header or a label.
    """

    def place_of(self, title: str) -> int:
        return find_column(self.name, self.titles, title)

    def starts_with_title(self, cells: np.ndarray, samples: Samples, is_named: bool) -> bool:
        """Return whether a column that is matched to the samples by position has a header cell.

        `is_named` says that the user asked for the column by its title.
        """
        if self.parse is None:
            return False
        first, rest = cells.item(0), cells[1:]
        is_word = self.parse(cells[:1]).dtype.kind != "f" and not first.isdigit()
        if is_named or "" in self.titles or (is_word and self.parse(rest).dtype.kind == "f"):
            return True
        fits_with, fits_without = (samples.among(len(it)) is not None for it in (rest, cells))
        if fits_with and fits_without and first not in rest:
            raise InputError(
                f"It is unclear whether {first!r} in {self.name} is a header or a label, since "
                f'either fits the samples. If it is a header, say `labels="{self.name}:{first}"`. '
                "If it is a label, add a header above it."
            )
        return fits_with and not fits_without


class Reader(ABC):
    """An open file or object. The source that it gives outlives it.

    To read a new format that is not a `Tree`, write `source`, and add a row to `FILES` or `OBJECTS`
    in `_format_table.py`. A format of named columns derives from `Table` instead, which writes
    `source` for it. Check the size of whatever is read whole with `_stores/declared_sizes.py`.
    """

    format: str  # as `streampca info` names it

    picks_columns = False
    """Whether `source` itself applies `columns`, as a table does so as to read no others."""

    has_whole_samples = False
    """Whether its files are one sample each already, so that `sample_axes=()` changes nothing."""

    @abstractmethod
    def source(self, item: Any, reading: Reading) -> Source:
        """Return the data. `item` is the `File` or object, from which labels can be read later."""

    def holds(self, dataset: str) -> bool:
        """Return whether `dataset` may have this name, as that of a column of lists or a frame."""
        return False

    def variables(self) -> list[str]:
        """Return the datasets that are joined if the caller names none, if there are several."""
        return []

    def candidates(self) -> list[Candidate]:
        """Return all that could be read as the matrix, for `streampca info`."""
        return []

    def label_table(self, name: str, known: Set[str]) -> LabelTable:
        """Return the row names and all columns, for use as labels. None need hold numbers.

        `name` is for messages. `known` has words that the caller looks for, such as the names of
        samples. Blanks separate the columns of a text file only if that reveals such a word.
        """
        raise InputError(f"{name} is {self.format}, from which labels cannot be read.")


def only_count(names: np.ndarray) -> bool:
    """Return whether row names are 0, 1, 2 or 1, 2, 3, as pandas and R give them by default."""
    counts = (np.arange(first, first + len(names)) for first in (0, 1))
    return any(np.array_equal(names, count.astype(names.dtype)) for count in counts)


def find_column(table: str, names: Sequence[str], name: str) -> int:
    if name not in names:
        near = get_close_matches(name, names)
        hint = f"Did you mean {listed(near)}?" if near else f"It has {listed(names)}."
        raise NoSuchLabel(f'{table} has no column "{name}". {hint}')
    return names.index(name)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(f'"{name}"' for name in names[:8]) + more or "no columns"
