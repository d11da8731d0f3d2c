"""What the user said about how to read the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from .._errors import InputError

SampleAxes: TypeAlias = int | str | Sequence[int | str]
Columns: TypeAlias = (
    int | str | range | slice | np.ndarray | Sequence[int | str | bool | range | slice]
)

TEXT_OPTIONS = ("delimiter", "decimal", "header", "encoding")


@dataclass(frozen=True, eq=False)
class Fitted:
    """The features of a model: their names, or their positions among `count`, where it has them."""

    names: tuple[str, ...] | None
    positions: np.ndarray | None
    count: int


@dataclass(frozen=True)
class Reading:
    """None means unsaid. `delimiter` and the three after it are for text tables."""

    dataset: str | None = None
    sample_axes: SampleAxes | None = None
    columns: Columns | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    encoding: str | None = None
    fitted: Fitted | None = None
    """Stands in for `columns` in a table that has them, so that its others are never judged."""

    def refuse(self, options: Sequence[str], reason: str) -> None:
        """Raise if one of `options` was given, so that none is ever ignored."""
        for option in options:
            if getattr(self, option) is not None:
                raise InputError(f"`{option}=` does not apply: {reason}. Leave it out.")
