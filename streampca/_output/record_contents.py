"""What a record holds, and the limits that reading one enforces.

A *record* is the file of a model or of moments.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

UNFINISHED = "unfinished"  # the kind of a store while it is uploaded
# This attribute lists a record's own arrays, to tell them from any that are added to its file.
CONTENTS = "streampca_arrays"
MOST_ARRAYS = 256
MOST_ATTRS = 256
MOST_PADDING = 1024  # the factor by which padding to its longest string may enlarge stored text
MOST_TEXT = 16 * 2**20  # bytes in one attribute or metadata file


@dataclass(frozen=True)
class Record:
    """The contents of a model or moments file."""

    attrs: Mapping[str, Any]  # JSON scalars
    arrays: Mapping[str, np.ndarray]  # of real numbers or text; a name may hold "/"


def listed_arrays(attrs: Mapping[str, Any]) -> list[str]:
    """Return the names of a record's arrays, given a group's attributes. Other groups list none."""
    names = json.loads(attrs.get(CONTENTS, "[]"))
    if not isinstance(names, list) or len(names) > MOST_ARRAYS:
        raise ValueError(f"it does not list its arrays, or lists more than {MOST_ARRAYS}")
    if not all(
        isinstance(name, str) and not {"", ".", ".."} & {*name.split("/")} for name in names
    ):
        raise ValueError("it lists an array that lies outside it")
    return list(dict.fromkeys(names))


def check_stored(name: str, declared: int, stored: int) -> None:
    """Refuse an array that declares more bytes than its file stores for it."""
    if declared > stored:
        raise ValueError(
            f"{name} declares {declared:,} bytes but stores {stored:,}; "
            "its arrays must be whole and uncompressed"
        )
