"""Where the data of a text table starts, and which line above it names the columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..._errors import InputError
from .cells import holds_numbers, is_missing, is_number, is_text, number
from .records import Record, is_blank

_COMPARED_ROWS = 50


@dataclass(frozen=True)
class Top:
    header: Record | None
    start: int  # the line of the first sample
    doubts: tuple[str, ...] = ()


def find_top(rows: Sequence[Record], lines: Sequence[str], width: int, name: str) -> Top:
    """`rows` are the records in the first `lines` of the file, without blank lines and remarks."""
    full = [row.cells for row in rows if len(row.cells) == width]
    below = full[len(full) // 2 :][-_COMPARED_ROWS:]  # surely past any title, header and units
    numeric = [
        index
        for index, column in enumerate(zip(*below, strict=True))
        if any(map(is_number, column)) and holds_numbers(column)
    ]

    def values(row: Record) -> list[str]:
        return [row.cells[index] for index in numeric] if len(row.cells) == width else row.cells

    def is_sample(row: Record) -> bool:
        cells = values(row)
        excess = sum(map(is_number, cells)) - sum(map(is_text, cells))
        return excess > 0 or (excess == 0 and len(row.cells) == width and not is_blank(cells))

    at = next((index for index, row in enumerate(rows) if numeric and is_sample(row)), None)
    if at is None:
        return Top(rows[0], rows[0].last_line + 1)
    # A lone cell is a title, unless the table is as narrow, and a rule is no header either.
    above = [row for row in rows[:at] if len(row.cells) > 1 or width <= 2]
    above = [row for row in above if "".join(row.cells).strip("-=")]
    fitting = [row for row in above if abs(len(row.cells) - width) <= 1] or above[-1:]
    named = [row for row in fitting if any(map(is_text, values(row)))]
    quotes = [lines[row.line - 1].count('"') // 2 for row in rows[at : at + 2]]
    quoted = quotes[0] == width >= quotes[-1] + len(numeric)
    if not named and quoted and all(map(is_number, values(rows[at]))):
        named, at = [rows[at]], at + 1  # numbers in quotes, over bare ones
    if not named:
        compared = [values(row) for row in rows[at : at + _COMPARED_ROWS]]
        return _numeric_top(rows, at, compared, name)
    # Titles and group names have gaps, and units repeat; the header does neither.
    header = max(named if width > 1 else named[-1:], key=lambda row: len(set(row.cells) - {""}))
    start = next(
        row
        for row in rows[rows.index(header) + 1 :]
        if row is rows[at] or not _is_units(row, values(row), rows[at])
    )
    skipped = [row.line for row in rows if row.line < start.line and row is not header]
    return Top(header, start.line, _skipping(skipped, name))


def _is_units(row: Record, values: list[str], sample: Record) -> bool:
    """Whether a line under the header is more header, and not a sample with stray text."""
    texts = {cell.strip() for cell in values if is_text(cell)}
    unlabelled = sum(map(is_missing, row.cells)) > sum(map(is_missing, sample.cells))
    marked = all(text.startswith(("(", "[", "---", "===")) for text in texts)
    return bool(texts) and (len(texts) > 1 or unlabelled or marked)


def _numeric_top(rows: Sequence[Record], at: int, values: list[list[str]], name: str) -> Top:
    """The first line has numbers: a sample, or names such as wavelengths, years or 0, 1, 2."""
    first, skipped = rows[at], _skipping([row.line for row in rows[:at]], name)
    corner = is_blank(first.cells[:1]) and not any(is_blank(r.cells[:1]) for r in rows[at + 1 :])
    are_names = _are_names(values[0], values[1:], corner) if len(values) > 1 else False
    if are_names is None:
        raise InputError(
            f"{name}, line {first.line}: it is unclear whether {', '.join(first.cells[:5])[:60]!r} "
            f"names the columns or is a sample. Say `header={first.line}` or `header=0`."
        )
    if not are_names:
        return Top(None, first.line, skipped)
    notice = (
        f"{name}: took the numbers on line {first.line} for column names. "
        "If they are a sample, use `header=0`."
    )
    return Top(first, first.last_line + 1, (*skipped, notice))


def _are_names(first: list[str], later: list[list[str]], blank_corner: bool) -> bool | None:
    """Whether the first line stands out from the later ones as a header; None if only a little."""
    top, rest = _numbers(first), [_numbers(cells) for cells in later]
    steps = np.array([after - before for before, after in pairwise(top)])
    alone_in_order = _in_order(top) and not any(map(_in_order, rest))
    even = len(steps) > 2 and _in_order(top) and np.allclose(steps, steps[0])
    counts = top == list(range(len(top)))  # what pandas calls columns that have no names
    alone_whole = _whole(first) and len(set(top)) == len(top) > 1 and not any(map(_whole, later))
    if (
        (alone_in_order and len(top) >= 8)
        or (counts and alone_whole and len(top) > 2)
        or (blank_corner and top and (counts or even or alone_whole))
    ):
        return True
    sizes = [abs(value) for row in rest for value in row]
    far_off = len(rest) > 4 and len(top) > 1 and min(map(abs, top)) > 10 * max(sizes, default=0) > 0
    if (
        any(map(is_text, first))
        or (alone_in_order and even)
        or (counts and len(top) > 2)
        or (alone_whole and len(rest) > 4)
        or far_off
    ):
        return None
    return False


def _numbers(cells: list[str]) -> list[float]:
    return [number(cell, ".") or number(cell, ",") or 0.0 for cell in cells if is_number(cell)]


def _in_order(values: list[float]) -> bool:
    return len(set(values)) == len(values) > 1 and sorted(values) in (values, values[::-1])


def _whole(cells: list[str]) -> bool:
    return not any("." in cell or "," in cell for cell in cells)


def _skipping(lines: list[int], name: str) -> tuple[str, ...]:
    if not lines:
        return ()
    which = f"line {lines[0]}" if len(lines) == 1 else f"text on lines {lines[0]} to {lines[-1]}"
    return (f"{name}: skipped {which}, above the samples. `header=` names the header's line.",)
