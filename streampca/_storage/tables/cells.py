"""What one cell of text means: a number, a missing value, or neither."""

import re
from collections.abc import Iterable
from math import nan

_SPELLED = dict.fromkeys(("", "na", "nan", "n/a", "#n/a", "<na>", "null", "none", "\\n"), nan)
_SPELLED |= {"true": 1.0, "false": 0.0}

_TYPESET = str.maketrans("−－．，", "--.,")  # float() takes full-width digits as they are
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([,'’\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([.'’\s]\d{3})+(,\d*)?"),
}
_PLAIN = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")
_DRESSED = re.compile(r"[-+(<>≤≥$€£¥₹'\s]*[.,]?\d+([.,]\d{3})*([.,]\d*)?[)%$€£;,\s-]*")


def number(cell: str, decimal: str) -> float | None:
    """The value under one decimal mark: NaN if it is missing, None if it is text."""
    text = cell.strip().translate(_TYPESET)
    if (spelled := _SPELLED.get(text.lower())) is not None:
        return spelled
    if _GROUPED[decimal].fullmatch(text):
        text = "".join(char for char in text if char.isdigit() or char in ("-", decimal))
    # Python would take the label "2024_01" for 202401.
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None


def is_missing(cell: str) -> bool:
    return _SPELLED.get(cell.strip().lower()) is nan


def is_number(cell: str) -> bool:
    """Whether the cell is meant as a number, under either decimal mark or dressed as "12%"."""
    if _PLAIN.fullmatch(cell):
        return True
    return not is_missing(cell) and (
        number(cell, ".") is not None
        or number(cell, ",") is not None
        or _DRESSED.fullmatch(cell) is not None
    )


def is_text(cell: str) -> bool:
    return not is_missing(cell) and not is_number(cell)


def holds_numbers(cells: Iterable[str]) -> bool:
    """Whether a column is numbers, perhaps with stray text, and not labels with stray numbers."""
    numbers: list[str] = []
    texts: list[str] = []
    for cell in cells:
        if not is_missing(cell):
            (numbers if is_number(cell) else texts).append(cell)
    # Counting distinct cells catches a column that is mostly one marker, such as "<LOD".
    return len(numbers) >= len(texts) or len(set(numbers)) >= len(set(texts))
