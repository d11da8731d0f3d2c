"""Where the data of a text table starts, and which line above it names the columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..._errors import InputError
from .cells import holds_numbers, is_missing, is_number, is_text, number
from .records import Record


@dataclass(frozen=True)
class Top:
    header: Record | None
    start: int  # the line of the first sample
    doubts: tuple[str, ...] = ()


def find_top(rows: Sequence[Record], width: int, name: str) -> Top:
    """`rows` are the first records of the file, without blank lines and remarks."""
    full = [row.cells for row in rows if len(row.cells) == width]
    below = full[len(full) // 2 :]  # surely past any title, header and units
    numeric = [
        index
        for index, column in enumerate(zip(*below, strict=True))
        if any(map(is_number, column)) and holds_numbers(column)
    ]
    if not numeric:
        return Top(rows[0], rows[0].line + 1)

    def values(row: Record) -> list[str]:
        """The cells in the columns of numbers. R writes no header cell over its row names."""
        cells = [""] * (width - len(row.cells)) + row.cells
        return [cells[index] for index in numeric]

    def is_sample(row: Record) -> bool:
        fits = len(row.cells) == width
        cells = values(row) if fits else row.cells
        numbers, texts = sum(map(is_number, cells)), sum(map(is_text, cells))
        return numbers > texts or (fits and numbers == texts > 0)

    at = next(index for index, row in enumerate(rows) if is_sample(row))
    # A lone cell is a title, unless the table is as narrow.
    above = [row for row in rows[:at] if len(row.cells) > 1 or width <= 2]
    fitting = [row for row in above if abs(len(row.cells) - width) <= 1] or above[-1:]
    named = [row for row in fitting if len(row.cells) != width or any(map(is_text, values(row)))]
    if not named:
        return _numeric_top(rows, at, [values(row) for row in rows[at:]], name)
    # Titles and group names have gaps, and units repeat; the header does neither.
    header = max(named if width > 1 else named[-1:], key=lambda row: len(set(row.cells) - {""}))
    after = [row for row in rows if row.line > header.line]
    start = after[1] if _is_units(after[0], values(after[0]), rows[at]) else after[0]
    skipped = [row.line for row in rows if row.line < start.line and row is not header]
    return Top(header, start.line, _skipping(skipped, name))


def _is_units(row: Record, values: list[str], sample: Record) -> bool:
    """Whether the line under the header is more header, and not a sample with stray text."""
    texts = {cell for cell in values if is_text(cell)}
    unlabelled = sum(map(is_missing, row.cells)) > sum(map(is_missing, sample.cells))
    bracketed = all(text.strip().startswith(("(", "[")) for text in texts)
    return row.line < sample.line and bool(texts) and (len(texts) > 1 or unlabelled or bracketed)


def _numeric_top(rows: Sequence[Record], at: int, values: list[list[str]], name: str) -> Top:
    """The first line has numbers: a sample, or names such as wavelengths, years or 0, 1, 2."""
    first, skipped = rows[at], [row.line for row in rows[:at]]
    steps = _steps(values[0])
    ordered = len(steps) > 0 and _is_ordered(steps)
    unique = ordered and not any(_is_ordered(_steps(cells)) for cells in values[1:])
    cells = [cell.strip() for cell in values[0]]
    counts = len(cells) > 1 and cells == [str(index) for index in range(len(cells))]
    fractions = any("." in cell or "," in cell for row in values[1:] for cell in row)
    corner = not first.cells[0].strip() and all(row.cells[0].strip() for row in rows[at + 1 :])
    even = len(steps) > 2 and np.allclose(steps, steps[0])
    if len(values) > 1 and (
        (unique and len(steps) >= 7)
        or (counts and fractions and len(cells) > 2)
        or (corner and ordered and (even or all(map(str.isdigit, filter(None, cells)))))
        or (corner and cells in (["0"], ["", "0"]))
    ):
        notice = (
            f"{name}: took the numbers on line {first.line} for column names. "
            "If they are a sample, use `header=0`."
        )
        return Top(first, first.line + 1, (*_skipping(skipped, name), notice))
    if len(values) > 1 and (
        any(map(is_text, cells)) or (unique and even) or (counts and (fractions or len(cells) > 2))
    ):
        raise InputError(
            f"{name}, line {first.line}: it is unclear whether {', '.join(first.cells[:5])[:60]!r} "
            f"names the columns or is a sample. Say `header={first.line}` or `header=0`."
        )
    return Top(None, first.line, _skipping(skipped, name))


def _steps(cells: list[str]) -> np.ndarray:
    values = (number(cell, ".") or number(cell, ",") or 0 for cell in cells if is_number(cell))
    return np.array([after - before for before, after in pairwise(values)])


def _is_ordered(steps: np.ndarray) -> bool:
    return bool((steps > 0).all() or (steps < 0).all())


def _skipping(lines: list[int], name: str) -> tuple[str, ...]:
    if not lines:
        return ()
    which = f"line {lines[0]}" if len(lines) == 1 else f"text on lines {lines[0]} to {lines[-1]}"
    return (f"{name}: skipped {which}, above the samples. `header=` names the header's line.",)
