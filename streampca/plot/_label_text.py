"""A text file of labels. It may have no numbers, by which a table's layout is otherwise judged."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from .._errors import InputError
from .._formats.tables.table import JUDGED_ROWS
from .._formats.tables.text_cells import is_blank, lines_of, number, split_rows, usual_width
from .._stores.files import File


def text_columns(
    file: File, has_key: Callable[[set[str]], bool]
) -> tuple[list[str], Callable[[int], np.ndarray], str]:
    """The cells of the first row, what reads a column with that row, and the decimal mark.

    A label may hold blanks, so they part columns only if some words show that it `has_key`.
    """
    head = [line for line in islice(_lines(file), JUDGED_ROWS) if line.strip()]
    head = [line for line in head if not line.startswith("# ")]
    if not head:
        raise InputError(f"{file.name} is empty. Give one label on each line.")
    if not head[1:]:  # all on one line
        row = np.array(re.split(r"\s*[\t;,]\s*|\s+(?=[-\d])", head[0].strip()))
        return row[:1].tolist(), lambda _: row, "."
    delimiter = next((each for each in "\t;, " if _parts_columns(head, each)), "\t")
    if delimiter == " " and not has_key({word for line in head for word in line.split()}):
        delimiter = "\t"
    first, *others = (row.cells for row in islice(split_rows(head, delimiter, file.name), 2))
    lacking = bool(others) and len(others[0]) == len(first) + 1  # R gives row names no title
    titles = [""] * lacking + [cell.strip() for cell in first]

    def read(at: int) -> np.ndarray:
        rows = (row for row in split_rows(_lines(file), delimiter, file.name) if not row.remark)
        cells: list[str] = []
        gaps = 0  # blank lines are missing labels, unless they end the file
        for row in rows:
            if is_blank(row.cells) and (not row.cells or len(titles) > 1):
                gaps += bool(cells) and len(titles) == 1
            elif cells and len(row.cells) != len(titles):
                raise InputError(
                    f"{file.name}, line {row.line} has {len(row.cells)} cells when split at "
                    f"{delimiter!r}, and the first has {len(titles)}. Correct the line."
                )
            else:
                cells += [*[""] * gaps, row.cells[at].strip() if cells else titles[at]]
                gaps = 0
        return np.array(cells)

    return titles, read, "," if delimiter == ";" else "."


def _parts_columns(head: list[str], delimiter: str) -> bool:
    """Whether it cuts nearly all rows alike, and does not just occur in some labels."""
    with suppress(InputError):  # a quote may seem open under the wrong delimiter
        rows = list(split_rows(head, delimiter, ""))[1:]
        width = usual_width(rows)
        return width > 1 and sum(len(row.cells) == width for row in rows) >= 0.9 * len(rows)
    return False


def _lines(file: File) -> Iterator[str]:
    try:
        with lines_of(file, "utf-8-sig", 1) as lines:
            yield from lines
    except InputError as error:
        if isinstance(error.__cause__, UnicodeError):  # `encoding=` is for the data
            raise InputError(f"{file.name} is not UTF-8 text. Save it as UTF-8.") from None
        raise


def starts_with_title(cells: np.ndarray, counts: tuple[int, int]) -> bool:
    """It does above numbers, or if there is one cell too many for the samples."""
    first, rest = str(cells[0]), cells[1:]
    if number(first, ".") is None and as_numbers(rest, ".").dtype.kind == "f":
        return True
    return len(rest) in counts and (len(cells) not in counts or first not in rest)


def as_numbers(cells: np.ndarray, decimal: str) -> np.ndarray:
    """The cells as numbers if all are. True and false, and codes such as 007, stay text."""
    distinct, places = np.unique(cells, return_inverse=True)
    values = [number(cell, decimal) for cell in distinct.tolist()]
    is_code = (
        cell.lower() == "true" or (cell[0:1] == "0" and cell[1:2].isdigit()) for cell in distinct
    )
    return cells if None in values or any(is_code) else np.array(values)[places]
