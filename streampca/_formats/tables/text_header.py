"""Finds the header of a text table, and the line of its first sample."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._errors import Doubt, InputError
from .text_cells import TextRow, holds_numbers, is_blank, is_missing, is_number, is_text, number

_COMPARED_ROWS = 50

# These stand in a sample for a value that was not measured: "?", "<LOD", "n.d." or "#DIV/0!".
_MARKER = re.compile(r"[?.*]+|--?|[<>].*|#.*[!?]|n\.?d\.?|ND|(?i:n\.[ad]\.?|bdl|lo[dq]|missing)")


@dataclass(frozen=True)
class TextHeader:
    row: TextRow | None  # the row that names the columns
    start: int  # the line of the first sample
    warnings: tuple[str, ...] = ()


def find_header(
    rows: Sequence[TextRow], lines: Sequence[str], width: int, name: str, may_repeat: bool
) -> TextHeader:
    """Find the header, if there is one, and the line of the first sample.

    `rows` are the rows in the first `lines` of the file, without blank lines and comments.
    `may_repeat` says that a header of numbers may come again further down.
    """
    full = [row.cells for row in rows if len(row.cells) == width]
    below = full[len(full) // 2 :][-_COMPARED_ROWS:]  # surely past any title, header and units
    numeric = [
        index
        for index, column in enumerate(zip(*below, strict=True))
        if any(map(is_number, column)) and holds_numbers(column)
    ]

    def values(row: TextRow) -> list[str]:
        return [row.cells[index] for index in numeric] if len(row.cells) == width else row.cells

    def is_sample(row: TextRow) -> bool:
        cells = values(row)
        excess = sum(map(is_number, cells)) - sum(map(is_text, cells))
        return excess > 0 or (excess == 0 and len(row.cells) == width and not is_blank(cells))

    at = next((index for index, row in enumerate(rows) if numeric and is_sample(row)), None)
    if at is None:
        return TextHeader(rows[0], rows[0].last_line + 1)
    # A lone cell is a title, unless the table is narrow. A line of "-" or "=" is no header either.
    above = [row for row in rows[:at] if len(row.cells) > 1 or width <= 2]
    above = [row for row in above if "".join(row.cells).strip("-=")]
    fitting = [row for row in above if abs(len(row.cells) - width) <= 1] or above[-1:]
    named = [row for row in fitting if any(map(is_text, values(row)))]
    quotes = [lines[row.line - 1].count('"') // 2 for row in rows[at : at + 2]]
    quoted = quotes[0] == width >= quotes[-1] + len(numeric)
    if not named and quoted and all(map(is_number, values(rows[at]))):
        named, at = [rows[at]], at + 1  # quoted numbers above bare ones are a header
    if not named:
        compared = [values(row) for row in rows[at : at + _COMPARED_ROWS]]
        return _numeric_header(rows, at, compared, name, may_repeat)
    # The header has the most distinct cells, since rows of titles have gaps and units repeat.
    header = max(named if width > 1 else named[-1:], key=lambda row: len(set(row.cells) - {""}))
    start = next(
        row
        for row in rows[rows.index(header) + 1 :]
        if row is rows[at] or not _is_units(row, values(row), rows[at])
    )
    doubts = [
        Doubt(
            f"{name}: line {row.line} may hold units, or be a sample with stray text: "
            f"{', '.join(row.cells[:5])[:60]!r}. If it is a sample, correct its cells. If not, "
            f"say `header={row.line}`."
        )
        for row in rows[rows.index(header) + 1 : rows.index(start)]
        if len(row.cells) == width and (_has_only_markers(values(row)) or _has_values(values(row)))
    ]
    texts = [cell for cell in values(header) if is_text(cell)]
    repeats_a_word = len(texts) > len(set(texts)) == 1 and _has_values(values(header))
    if repeats_a_word or _has_only_markers(texts):
        doubts.insert(0, unclear_header(header, name))
    return TextHeader(header, start.line, tuple(doubts[:1]))


def unclear_header(row: TextRow, name: str) -> Doubt:
    return Doubt(
        f"{name}, line {row.line}: it is unclear whether {', '.join(row.cells[:5])[:60]!r} names "
        f"the columns or is a sample. Say `header={row.line}` or `header=0`."
    )


def _has_only_markers(cells: list[str]) -> bool:
    texts = [cell.strip() for cell in cells if is_text(cell)]
    return bool(texts) and all(map(_MARKER.fullmatch, texts))


def _has_values(cells: list[str]) -> bool:
    """Return whether some cells have a number that is no unit, as "1" and "(1)" may be."""
    has_marker = any(_has_only_markers([cell]) for cell in cells if cell.strip() != "-")
    units = () if has_marker else ("1", "(1)")
    return any(is_number(cell) and cell.strip() not in units for cell in cells)


def _is_units(row: TextRow, values: list[str], sample: TextRow) -> bool:
    """Return whether a line under the header holds units, and is no sample with stray text."""
    texts = {cell.strip() for cell in values if is_text(cell)}
    unlabelled = sum(map(is_missing, row.cells)) > sum(map(is_missing, sample.cells))
    marked = all(text.startswith(("(", "[", "---", "===")) for text in texts)
    return bool(texts) and (len(texts) > 1 or unlabelled or marked)


def _numeric_header(
    rows: Sequence[TextRow], at: int, values: list[list[str]], name: str, may_repeat: bool
) -> TextHeader:
    """Decide whether a first line of numbers is a sample, or names such as wavelengths or years."""
    first, (top, *later) = rows[at], values
    corner = is_blank(first.cells[:1]) and not any(
        is_blank(row.cells[:1])
        for row in rows[at + 1 :]
        if not may_repeat or row.cells != first.cells
    )
    others = [cells for cells in later if cells != top]
    is_alike = could_be_a_sample(first.cells, others)
    if may_repeat and others and not is_alike and _are_names(top, others, corner):
        later = others
    are_names = _are_names(top, later, corner) if later else False
    if are_names is None:
        raise InputError(unclear_header(first, name))
    if not are_names:
        return TextHeader(None, first.line)
    is_sure = corner or not (is_alike or _is_like_other_rows(top, later))
    return TextHeader(first, first.last_line + 1, () if is_sure else (unclear_header(first, name),))


def could_be_a_sample(header: list[str], rows: Sequence[list[str]]) -> bool:
    """Return whether a sample may have the very cells of a header, as small counts or ranks may."""
    if not all(map(is_number, header)) or not all(map(_whole, rows)):
        return False
    top, rest = sorted(_numbers(header)), [sorted(_numbers(cells)) for cells in rows]
    return _lie_among(top, rest) and (len(top) < 8 or all(row == top for row in rest))


def _is_like_other_rows(first: list[str], later: list[list[str]]) -> bool:
    """Return whether a first line in order may be a curve, as most of it lies among the others."""
    top, rest = _numbers(first), [_numbers(cells) for cells in later]
    if _are_even(top) or (_whole(first) and not any(map(_whole, later))):
        return False
    rest = [row for row in rest if len(row) == len(top)]
    if not rest or not _lie_among(top, rest):
        return False
    rising = np.mean(np.diff(rest) > 0, axis=1)
    is_inside = (np.min(rest, axis=0) <= top) & (top <= np.max(rest, axis=0))
    return bool(np.mean(abs(rising - 0.5) >= 0.3) > 0.5 or is_inside.mean() > 0.8)


def _lie_among(values: list[float], rows: list[list[float]]) -> bool:
    """Return whether the median of some values lies within the range of some rows."""
    others = [value for row in rows for value in row]
    return bool(values and others) and min(others) <= float(np.median(values)) <= max(others)


def _are_even(values: list[float]) -> bool:
    steps = np.diff(values)
    return len(steps) > 2 and _in_order(values) and bool(np.allclose(steps, steps[0]))


def _are_names(first: list[str], later: list[list[str]], blank_corner: bool) -> bool | None:
    """Return whether the first line stands out from later ones as a header, or None if unclear."""
    top, rest = _numbers(first), [_numbers(cells) for cells in later]
    alone_in_order = _in_order(top) and not any(map(_in_order, rest))
    even = _are_even(top)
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
