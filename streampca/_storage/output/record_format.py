"""What a record is in any container, and the limits on one that comes from elsewhere."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

KIND = "streampca_kind"
CONTENTS = "streampca_arrays"  # so that arrays which are added to the file later are told apart

MOST_ARRAYS = 256
MOST_ATTRS = 256
MOST_TEXT = 16 * 2**20  # bytes in one attribute or metadata file


@dataclass(frozen=True)
class Record:
    attrs: Mapping[str, Any]  # JSON scalars
    arrays: Mapping[str, np.ndarray]  # of real numbers or text; a name may hold "/"


def listed_arrays(attrs: Mapping[str, Any]) -> list[str]:
    """The names of the record's own arrays, from the root attributes of any file."""
    names = json.loads(attrs.get(CONTENTS, "[]"))
    if not isinstance(names, list) or len(names) > MOST_ARRAYS:
        raise ValueError(f"it does not list its arrays, or lists more than {MOST_ARRAYS}")
    if not all(
        isinstance(name, str) and not {"", ".", ".."} & {*name.split("/")} for name in names
    ):
        raise ValueError("it lists an array that lies outside it")
    return list(dict.fromkeys(names))


def check_stored(name: str, declared: int, stored: int) -> None:
    if declared > stored:
        raise ValueError(
            f"{name} declares {declared:,} bytes but stores {stored:,}; "
            "its arrays must be whole and uncompressed"
        )
