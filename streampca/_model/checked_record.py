"""The format version of models and moments, and the checks on a record that is read."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import isfinite
from typing import Any

import numpy as np

from .._errors import InputError
from .._output import Record
from .._version import __version__

FORMAT_VERSION = 2
"""A file that needs nothing of it is written as version 1, which all releases open."""


@dataclass(frozen=True)
class Fields:
    """The contents of a file, each checked as it is taken."""

    name: str
    record: Record

    def __post_init__(self) -> None:
        if (version := self.number("format_version", least=1)) > FORMAT_VERSION:
            raise InputError(
                f"{self.name} has format version {version}, and this streampca ({__version__}) "
                f"reads up to version {FORMAT_VERSION}. Upgrade streampca."
            )

    def damaged(self, field: str, fault: str = "is not valid") -> InputError:
        return InputError(f"{self.name} is damaged: its {field} {fault}. Get another copy of it.")

    def require(self, field: str, sound: object, fault: str = "is not valid") -> None:
        if not sound:
            raise self.damaged(field, fault)

    def text(self, field: str) -> str:
        value = self.record.attrs.get(field)
        self.require(field, isinstance(value, str))
        return str(value)

    def number(self, field: str, least: float = 0) -> Any:
        value = self.record.attrs.get(field)
        self.require(
            field, isinstance(value, int | float) and least <= value < 1e308 and isfinite(value)
        )
        return value

    def choice(self, field: str, choices: tuple[Any, ...]) -> Any:
        value = self.record.attrs.get(field)
        self.require(field, value in choices)
        return choices[choices.index(value)]

    def array(
        self,
        field: str,
        shape: tuple[int | None, ...],
        kinds: str = "f",
        least: float | None = None,
    ) -> np.ndarray:
        """None in `shape` is any length. With `least`, every value is finite and no smaller."""
        self.require(field, field in self.record.arrays, "is missing")
        array = self.record.arrays[field]
        fits = array.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=False)
        )
        expected = str(shape).replace("None", "any")
        self.require(field, fits, f"has shape {array.shape} where {expected} belongs")
        self.require(field, array.dtype.kind in kinds, f"has type {array.dtype}")
        if least is not None and array.size:
            low, high = array.min(), array.max()
            self.require(field, low >= least and np.isfinite([low, high]).all(), "is out of range")
        return array.astype(np.float64, copy=False) if kinds == "f" else array

    def optional(
        self,
        field: str,
        shape: tuple[int | None, ...],
        kinds: str = "f",
        least: float | None = None,
    ) -> np.ndarray | None:
        return self.array(field, shape, kinds, least) if field in self.record.arrays else None

    @contextmanager
    def parsing(self, field: str) -> Iterator[Any]:
        """Yield an attribute's JSON. Whatever its shape makes go wrong counts as damage."""
        try:
            yield json.loads(self.text(field))
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self.damaged(field) from None
