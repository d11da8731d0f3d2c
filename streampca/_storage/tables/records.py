"""A text file as lines, and lines as records: cells with the number of their line."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from ..._errors import InputError, size_text
from ..files import File, faults
from .cells import is_number
from .packing import unpacked

LONGEST_LINE = 1 << 26  # characters: millions of columns

REMARKS = ("# ", "## ", "#\n", "```", "sep=")  # the last is for Excel


class Record(NamedTuple):
    line: int
    cells: list[str]
    last_line: int


@contextmanager
def lines_of(file: File, encoding: str, first: int) -> Iterator[Iterator[str]]:
    """The lines from number `first` on, counted from 1."""
    with faults(file.name), unpacked(file) as stream, io.TextIOWrapper(stream, encoding) as text:
        try:
            yield islice(_bounded(text, file.name), first - 1, None)
        except UnicodeError as error:
            raise InputError(
                f"{file.name} is not {encoding.removesuffix('-sig').upper()} text. "
                'Say how it was saved, as in `encoding="cp1252"` (Windows) or '
                '`encoding="utf-16"` (Excel\'s "Unicode text").'
            ) from error


def _bounded(text: io.TextIOWrapper, name: str) -> Iterator[str]:
    while line := text.readline(LONGEST_LINE):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{name} has a line over {size_text(LONGEST_LINE)}: it is no table.")
        yield line


def take(lines: Iterator[str], size: int, fewest: int, most: int) -> list[str]:
    """The next lines, of about `size` characters."""
    taken = []
    for line in islice(lines, most):
        taken.append(line)
        size -= len(line)
        if size <= 0 and len(taken) >= fewest:
            break
    return taken


def records(lines: Iterable[str], delimiter: str, name: str, first: int = 1) -> Iterator[Record]:
    """Split lines, the first of which has the number `first`. " " means any run of blanks."""
    lines = ("\n" if line.startswith(REMARKS) else line for line in lines)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = first
    try:
        for cells in reader:
            last = first + reader.line_num - 1
            if last > line and _swallowed_a_row(cells, delimiter):
                raise csv.Error("a cell runs on into the next rows")
            yield Record(line, cells, last)
            line = last + 1
    except csv.Error as error:
        raise InputError(f"{name}, line {line}: {error}. Is a quote left open?") from error


def _swallowed_a_row(cells: list[str], delimiter: str) -> bool:
    """A label may hold line breaks, but what follows one does not look like a row of numbers."""
    later = (line.split(delimiter) for cell in cells for line in cell.split("\n")[1:])
    return any(len(row) > 1 and 2 * sum(map(is_number, row)) >= len(row) for row in later)


def is_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))
