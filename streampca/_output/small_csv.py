"""Writes the small CSV and TSV tables of `export`, and spells the cells of every CSV output."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from .paths import PathLike
from .stage import replacing

# This matches the start of a formula, in ASCII or full-width signs. A signed number is harmless.
_FORMULA = re.compile(r"(?![+-][0-9.]+\Z)([\t\r\n]|\s*[=+\-@＝＋－＠])")
# Without quotes, such text would be split, trimmed, or taken for a missing cell or a comment.
_BREAKS = re.compile(r'[,;|"]|^(\s|#|```|sep=|\Z)|\s\Z')
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
# A spreadsheet takes such text for a number, a date or a truth value, as it does 007 and SEPT2.
_CONVERTED = re.compile(
    r"(?i)[-+$€£(]?[\d.][\d\s.:/-]*(e[-+]?\d+|%|\)|[ap]m)?|true|false|nan?|[-+]?inf"
    rf"|{_MONTH}[ -]?\d+|\d+[ -]?{_MONTH}[ -]?\d*"
)


def write_csv(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], overwrite: bool
) -> None:
    """Write a small table of text and numbers, with tabs if the name ends in ".tsv"."""
    with replacing(path, overwrite) as file:
        file.write_bytes(_encoded(header, rows, delimiter_of(file)))


def _encoded(header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str) -> bytes:
    lines = [header_cells(lambda: header), *([cell_text(it, delimiter) for it in r] for r in rows)]
    text = "".join(delimiter.join(cells) + "\n" for cells in lines)
    return byte_order_mark(text.isascii()) + text.encode(errors="backslashreplace")


def delimiter_of(path: Path) -> str:
    """Return a tab for a name that ends in ".tsv", and otherwise a comma."""
    return "\t" if path.suffix.lower() == ".tsv" else ","


def byte_order_mark(is_ascii: bool) -> bytes:
    """Return the bytes that start a file. Excel reads UTF-8 only after a byte-order mark."""
    return b"" if is_ascii else codecs.BOM_UTF8


def header_cells(names: Callable[[], Iterable[str]]) -> Iterator[str]:
    """Yield the cells of a header. `names` is called twice, since there may be millions.

    If a name reads as a number, all are quoted, which tells readers that the line is not a sample.
    """
    has_numbers = any(map(_CONVERTED.fullmatch, names()))
    return (_text_cell(name, has_numbers) for name in names())


def cell_text(value: object, delimiter: str) -> str:
    """Return a value as the text of a cell, which a spreadsheet will not run as a formula.

    Between commas, text that reads as a number or a date is quoted. Between tabs it is not, since
    programs that read such files, as plink2 does, take quotes for part of an id.
    """
    if not isinstance(value, str):
        return "" if value is None else str(value).replace("nan", "NaN")
    return _text_cell(value, delimiter == "," and bool(_CONVERTED.fullmatch(value)))


def defused(text: str) -> str:
    """Return text with a leading apostrophe if a spreadsheet would otherwise run it."""
    return f"'{text}" if _FORMULA.match(text) else text


def _text_cell(text: str, quoted: bool) -> str:
    text = defused(text)
    if quoted or _BREAKS.search(text) or not text.isprintable():
        return '"' + text.replace('"', '""') + '"'
    return text
