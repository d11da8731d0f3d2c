"""Writes the small CSV and TSV tables of `export`, and spells the cells of every CSV output."""

import codecs
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from .paths import PathLike
from .stage import replacing

# This matches the start of a formula, in ASCII or full-width signs. A signed number is harmless.
_FORMULA = re.compile(r"(?![+-][0-9.]+\Z)([\t\r\n]|\s*[=+\-@＝＋－＠])")


def write_csv(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], overwrite: bool
) -> None:
    """Write a small table of text and numbers, with tabs if the name ends in ".tsv"."""
    with replacing(path, overwrite) as file:
        file.write_bytes(_encoded([header, *rows], delimiter_of(file)))


def _encoded(rows: Iterable[Sequence[object]], delimiter: str) -> bytes:
    text = "".join(delimiter.join(map(cell_text, row)) + "\n" for row in rows)
    return byte_order_mark(text.isascii()) + text.encode(errors="backslashreplace")


def delimiter_of(path: Path) -> str:
    """Return a tab for a name that ends in ".tsv", and otherwise a comma."""
    return "\t" if path.suffix.lower() == ".tsv" else ","


def byte_order_mark(is_ascii: bool) -> bytes:
    """Return the bytes that start a file. Excel reads UTF-8 only after a byte-order mark."""
    return b"" if is_ascii else codecs.BOM_UTF8


def cell_text(value: object) -> str:
    """Return a value as the text of a cell, which a spreadsheet will not run as a formula."""
    if not isinstance(value, str):
        return "" if value is None else str(value).replace("nan", "NaN")
    # Text is always quoted, since CSV has no other way to say that SEPT2 or 1E5 is a name.
    return '"' + ("'" if _FORMULA.match(value) else "") + value.replace('"', '""') + '"'
