"""Lays out tables, and prints errors and warnings on stderr, one line each.

Options are spelt as flags, and text from a user's file cannot control the terminal.
"""

import logging
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from .._errors import StreamPCAWarning
from .._log import say
from .._privacy import redacted
from .._system import command_line
from .._text import VARIANCE_HEADINGS, variance_rows

_OPTION = re.compile(r"`([a-z_]+)=([^`]*)`")
_FLAGS = {"client": "--scheduler", "n_components": "-k", "keep": "The step keep"}
# Control codes, marks that reverse the text's direction, and bytes of a name that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def tell(message: str, level: int = logging.ERROR) -> None:
    say(plain(respelt(message)), level)


def plain(text: str) -> str:
    """Return text without the secrets of URLs, and with all that a terminal would obey escaped."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], redacted(text))


def respelt(message: str) -> str:
    """Rewrite a message's options as flags: `missing="mean"` becomes --missing mean."""
    return _OPTION.sub(lambda match: as_flag(match[1], match[2]), message)


def as_flag(option: str, value: str) -> str:
    """Return an option as it is typed in the shell. `value` is spelt as in Python, or is empty."""
    word = option.replace("_", "-")
    if value == "False" or (option, value) == ("header", "0"):
        return f"--no-{word}"
    flag = _FLAGS.get(option, f"--{word}")
    if value in ("", "True"):
        return flag
    if value.startswith("("):
        return f"{flag} {value.strip('(,)').replace(' ', '')}"
    is_quoted = value.startswith(("'", '"'))
    return f"{flag} {command_line([value[1:-1] if is_quoted else value])}"


@contextmanager
def one_line_warnings() -> Iterator[None]:
    """Print each warning once, on one line. Several commands of a job may give the same one."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            tell(f"Warning: {message}", logging.WARNING)

    with warnings.catch_warnings():
        warnings.simplefilter("always", StreamPCAWarning)
        warnings.showwarning = show
        yield


def table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: bool = False
) -> list[str]:
    """Return the lines of a table. Cells are never wrapped or cut, so that they can be copied."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(heading, justify="right" if numbers else "left") for heading in headings)
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(headings), header_style="")
    for row in rows:
        grid.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=2**20, color_system=None)
    with console.capture() as captured:
        console.print(grid)
    lines = [line.rstrip() for line in captured.get().splitlines()]
    if any(headings):
        lines[0] = click.style(lines[0], bold=True)
    return lines


def facts_table(facts: Mapping[str, str]) -> list[str]:
    return table(("", ""), facts.items())


def variance_table(variances: Sequence[float], shares: Sequence[float]) -> list[str]:
    return table(VARIANCE_HEADINGS, variance_rows(variances, shares), numbers=True)
