"""Judges the columns whose stored type does not say whether they are features.

Numbers may only identify the rows, and text may spell numbers. Every kind of table is judged in
the same way, by a column's name and its first cells as text.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..._errors import Doubt, InputError
from ..._stores.tree import decoded
from .text_cells import holds_numbers, is_missing, is_number, number

FIRST_CELLS = 100
"""How many cells of a column are judged."""

_FEWEST_ROWS = 10  # Fewer values may count by chance.

# The last four are what pandas, Arrow, polars and R call an index that has become a column.
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_]|row)?id)|.*[a-z]I[dD]|Unnamed: 0(\.\d+)?|(__index_)?level_\d(__)?||\.\.\.1"
)
_COUNTER = re.compile(r"(?i)index|idx|(row|sample)([ _.]?(no|nr|num|number))?|no\.|nr\.?|#")

_CODE = re.compile(r"\s*[+0]\d")
_WITH_UNIT = re.compile(r"\s*[-+]?\d+[.,]\d+ ?[^\W\d_]{1,4}\s*")
_SPELT_LIST = re.compile(r"\s*\[\s*[-+]?\d*\.\d")


def may_number_rows(name: str) -> bool:
    """Return whether a column has a name such as "id", "user_id", "index" or "row"."""
    return bool(_IDENTIFIER.fullmatch(name) or _COUNTER.fullmatch(name))


def numbers_rows(name: str, cells: Sequence[str]) -> bool:
    """Return whether a column for which `may_number_rows` holds certainly numbers the rows.

    This asks for no count of rows and no first value, so that all shards of a table agree.
    """
    values = _whole_numbers(cells)
    if values is None:
        return False
    return len(set(values)) == len(values) if _IDENTIFIER.fullmatch(name) else _count(values)


def numbering_doubt(table: str, name: str, column: int, cells: Sequence[str]) -> Doubt | None:
    """Return a doubt if a column of numbers seems to number the rows, or their groups."""
    values = _whole_numbers(cells)
    if values is None or len(values) < _FEWEST_ROWS:
        return None
    is_distinct = len(set(values)) == len(values)
    if values[0] in (0, 1) and _count(values):
        symptom = "seems to number the rows"
    elif {*values} <= {0, 1} or 2 * values.count(0) > len(values):
        return None  # a flag or a rare count, such as the one-hot column "state_ID"
    elif _IDENTIFIER.fullmatch(name) or (_COUNTER.fullmatch(name) and is_distinct):
        symptom = "seems to hold identifiers"
    else:
        return None
    others = '`columns="1:"`' if column == 0 else "`columns=`"
    return Doubt(
        f'{table}: column "{name}" {symptom}, but would count as a feature. Pick the features '
        f'with {others}, or all columns with `columns=":"`.'
    )


def _whole_numbers(cells: Sequence[str]) -> list[int] | None:
    """Return the numbers among some cells, or None unless they are all whole."""
    found = [re.fullmatch(r"\s*(-?\d{1,30})(\.0*)?\s*", cell) for cell in cells if is_number(cell)]
    values = [int(each[1]) for each in found if each]
    return values if len(values) == len(found) and (values or not cells) else None


def _count(values: list[int]) -> bool:
    return all(after == before + 1 for before, after in pairwise(values))


def spells_numbers(cells: Sequence[str]) -> bool:
    """Return whether a column of text holds only plain numbers, and no codes such as 007."""
    present = [cell for cell in cells if not is_missing(cell)]
    is_plain = all(_plain_number(cell) is not None for cell in present)
    return bool(present) and is_plain and not _are_codes(present)


def has_decimals(cells: Sequence[str]) -> bool:
    return any("." in cell for cell in cells)


def text_doubt(table: str, name: str, cells: Sequence[str]) -> Doubt | None:
    """Return a doubt if a column of text that is left out seems to hold measurements."""
    present = [cell for cell in cells if not is_missing(cell)]
    if not present or may_number_rows(name) or _are_codes(present):
        return None
    if spells_numbers(present):
        return Doubt(
            f'{table}: column "{name}" holds whole numbers as text, which may be labels or '
            "values, and would be left out. Pick the features, with it or without, by `columns=`."
        )
    dressed = [cell for cell in present if _WITH_UNIT.fullmatch(cell) or _SPELT_LIST.match(cell)]
    if not holds_numbers(present) and 2 * len(dressed) <= len(present):
        return None
    example = next(cell for cell in (*dressed, *present) if _plain_number(cell) is None)
    return Doubt(
        f'{table}: column "{name}" holds numbers within text, such as {example[:40]!r}, and would '
        "be left out. Convert it to plain numbers, or pick the other columns with `columns=`."
    )


def spelt_number(cell: str) -> float:
    """Return the value of a cell in a column for which `spells_numbers` holds."""
    if (value := _plain_number(cell)) is None:
        raise InputError(
            f"A column of numbers that are stored as text has the cell {cell[:40]!r}. "
            "Correct the cell, or leave the column out with `columns=`."
        )
    return value


def spelt_numbers(cells: np.ndarray) -> np.ndarray:
    """Return the values of an array of such cells, which may be bytes."""
    values = [spelt_number(cell) for cell in decoded(cells.ravel()).tolist()]
    return np.reshape(values, cells.shape)


def _plain_number(cell: str) -> float | None:
    return None if "," in cell else number(cell, ".")


def _are_codes(cells: Sequence[str]) -> bool:
    return any(map(_CODE.match, cells)) and not has_decimals(cells)
