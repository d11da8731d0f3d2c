"""Results on stdout. Cells are plain text, and are never wrapped or cut, so they can be copied."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from .._report.variance import HEADINGS, variance_rows
from .messages import plain, respelt

if TYPE_CHECKING:
    from .._engine.preview import Preview


def show_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], numbers: bool = False
) -> None:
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
    show_facts({label: respelt(text) for label, text in preview.rows.items()})


def show_variance(variances: Sequence[float], shares: Sequence[float]) -> None:
    show_table(HEADINGS, variance_rows(variances, shares), numbers=True)


def shape_text(shape: Sequence[int]) -> str:
    return " × ".join(f"{length:,}" for length in shape)


def counted(count: float, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
