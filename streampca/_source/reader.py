"""What a format implements if it is not a `Tree` of arrays, as tables and images are not."""

from abc import ABC, abstractmethod
from typing import Any

from .._errors import InputError
from .._stores.tree import Candidate
from .reading import Reading
from .source import Source


class NoSamples(InputError):
    """A file has a header and no samples. It is passed over if other files are joined to it."""


class Reader(ABC):
    """An open file or object. The source that it gives outlives it."""

    format: str  # as `streampca info` names it

    picks_columns = False
    """Whether `source` itself applies `columns`, as a table does so as to read no others."""

    has_whole_samples = False
    """Whether its files are one sample each already, so that `sample_axes=()` changes nothing."""

    @abstractmethod
    def source(self, item: Any, reading: Reading) -> Source:
        """Return the data. `item` is the `File` or object, from which labels can be read later."""

    def candidates(self) -> list[Candidate]:
        """Return all that could be read as the matrix, for `streampca info`."""
        return []
