"""Reads a job file that may come from anywhere, quickly whatever it holds."""

import tomllib
from collections.abc import Collection
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..._errors import InputError

MOST_BYTES = 64_000
_MOST_DOTS = 200  # on a line: the parser takes quadratic time and memory over a dotted key
_DEEPEST = 8


def read_toml(path: str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if len(content) > MOST_BYTES:
        raise InputError(
            f"{path} is larger than the {MOST_BYTES:,} bytes that a job file may have. "
            "Check the path; name many inputs with a glob."
        )
    for number, line in enumerate(content.split(b"\n"), 1):
        if line.count(b".") > _MOST_DOTS:
            raise InputError(f"{path}, line {number} has over {_MOST_DOTS} dots. Split the line.")
    try:
        document = tomllib.loads(content.decode("utf-8-sig"))
        _check_values(document, _DEEPEST)
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Check the path, or save it as UTF-8."
        ) from None
    except RecursionError:
        raise InputError(f"{path} nests values more than {_DEEPEST} deep.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    return document


def _check_values(value: Any, depth: int) -> None:
    if depth < 0:
        raise RecursionError
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("an integer has more than 64 bits")
    if isinstance(value, str) and "\0" in value:
        raise ValueError("a string holds a null character")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_values(item, depth - 1)


def suggestion(word: str, known: Collection[str]) -> str:
    if close := get_close_matches(word.lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {', '.join(sorted(known))}."
