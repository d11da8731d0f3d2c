"""Prints tables on stdout, and errors and warnings on stderr, one line each.

Options are spelt as flags, and text from a user's file cannot control the terminal.
"""

import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from .._errors import StreamPCAWarning
from .._privacy import redacted
from .._system import command_line
from .._text import VARIANCE_HEADINGS, size_text, variance_rows

if TYPE_CHECKING:
    from .._engine.engine import Preview
    from .._engine.price import Price

_OPTION = re.compile(r"`([a-z_]+)=([^`]*)`")
_STARTING = 0.5  # seconds, for Python and its imports
_UNITS = ("days", 86_400), ("h", 3600), ("min", 60), ("s", 1)
_FLAGS = {"client": "--scheduler", "n_components": "-k", "keep": "The step keep"}
# Control codes, marks that reverse the text's direction, and bytes of a name that are not UTF-8.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def tell(message: str) -> None:
    print(plain(respelt(message)), file=sys.stderr)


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
            tell(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", StreamPCAWarning)
        warnings.showwarning = show
        yield


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: bool = False
) -> None:
    """Print a table. Cells are never wrapped or cut, so that they can be copied."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(heading, justify="right" if numbers else "left") for heading in headings)
    table = Table(*columns, box=None, pad_edge=False, show_header=any(headings), header_style="")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=2**20, color_system=None)
    with console.capture() as captured:
        console.print(table)
    for number, line in enumerate(captured.get().splitlines()):
        click.secho(line.rstrip(), bold=(any(headings) and number == 0) or None)


def show_facts(facts: Mapping[str, str]) -> None:
    show_table(("", ""), facts.items())


def show_preview(preview: "Preview") -> None:
    rows = preview.rows | (_price_rows(preview.price) if preview.price.seconds else {})
    show_facts({label: respelt(text) for label, text in rows.items()})


def show_price(price: "Price") -> None:
    show_facts(_price_rows(price))


def _price_rows(price: "Price") -> dict[str, str]:
    return {
        "to read": f"{size_text(price.read)} uncompressed",
        "to write": f"{size_text(price.written)} uncompressed",
        "checkpoint": f"up to {size_text(price.checkpoint)}, if one is kept",
        "time": f"about {time_text(price.seconds + _STARTING)}",
    }


def time_text(seconds: float) -> str:
    """Return a duration as text, to two significant figures since it is only an estimate."""
    unit, length = next(each for each in _UNITS if seconds >= 2 * each[1] or each[1] == 1)
    return f"{float(f'{seconds / length:.2g}'):,g} {unit}"


def show_variance(variances: Sequence[float], shares: Sequence[float]) -> None:
    show_table(VARIANCE_HEADINGS, variance_rows(variances, shares), numbers=True)
