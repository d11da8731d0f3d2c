"""The format version of models and moments, and the checks on a record that is read."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from math import isfinite
from typing import Any

import numpy as np

from .._errors import InputError
from .._output import Record
from .._version import __version__

FORMAT_VERSION = 3
"""The version of every record that is written. All earlier versions can be read."""


def check_version(name: str, version: float) -> None:
    """Refuse a record that a later release wrote in a newer format."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"{name} has format version {version}, and this streampca ({__version__}) "
            f"reads up to version {FORMAT_VERSION}. Upgrade streampca."
        )


@dataclasses.dataclass(frozen=True)
class Fields:
    """Reads the attributes and arrays of a record, and checks each one."""

    name: str
    record: Record
    functions: Mapping[int, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    """The steps that are a user's functions, by their position. Only a pickle has any."""
    trusted: bool = False
    """Whether to skip the checks of the values, as is done for a pickle."""

    def __post_init__(self) -> None:
        check_version(self.name, self.number("format_version", least=1))

    def damaged(self, field: str, fault: str = "is not valid") -> InputError:
        return InputError(f"{self.name} is damaged: its {field} {fault}. Get another copy of it.")

    def require(self, field: str, sound: object, fault: str = "is not valid") -> None:
        if not (sound or self.trusted):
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
        """Return an array of this shape whose dtype is of one of these kinds.

        None in `shape` allows any length. If `least` is given, every value must be finite and no
        smaller than `least`.
        """
        self.require(field, field in self.record.arrays, "is missing")
        array = self.record.arrays[field]
        fits = array.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=False)
        )
        expected = str(shape).replace("None", "any")
        self.require(field, fits, f"has shape {array.shape} where {expected} belongs")
        self.require(field, array.dtype.kind in kinds, f"has type {array.dtype}")
        if least is not None and array.size and not self.trusted:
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
        """Yield an attribute's parsed JSON.

        If the `with` block fails because the JSON has another structure, report the attribute as
        damaged.
        """
        try:
            yield json.loads(self.text(field))
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            raise self.damaged(field) from None
