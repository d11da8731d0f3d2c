"""CSV and TSV as an output, for programs and for spreadsheets."""

import codecs
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._axes import Axes
from .publish import check_plain_file, publish, replacing
from .raw import spool
from .target import Draft, Layout, PathLike, Places

_CELLS_AT_ONCE = 20_000
# What a spreadsheet would run, in ASCII or full width. A signed number is harmless.
_FORMULA = re.compile(r"(?![+-][0-9.]+\Z)([\t\r\n]|\s*[=+\-@＝＋－＠])")


def check(path: Path, overwrite: bool, places: Places) -> None:
    check_plain_file(path, overwrite, places, "a text file", _is_text)


def _is_text(head: bytes) -> bool:
    return b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def begin(path: Path, stage: Path, layouts: Mapping[str, Layout]) -> Draft:
    """Lines have no fixed place, so the numbers are spooled and spelled out at the end."""
    tables = [replace(layout, axes=Axes(layout.axes.flat_shape)) for layout in layouts.values()]
    sinks = spool(stage, tables, path)
    header = [column for name, layout in layouts.items() for column in _columns(name, layout.axes)]
    delimiter, draft = _delimiter(path), stage / "draft"

    def commit() -> None:
        with ExitStack() as stack:
            out = stack.enter_context(draft.open("wb"))
            files = [stack.enter_context(sink.file.open("rb")) for sink in sinks]
            out.write(_encoded([header], delimiter))
            rows = max(_CELLS_AT_ONCE // len(header), 1)
            for _ in range(0, tables[0].axes.shape[0], rows):
                parts = []
                for file, table in zip(files, tables, strict=True):
                    width = table.axes.shape[1]
                    values = np.fromfile(file, table.dtype, rows * width).reshape(-1, width)
                    parts.append(values.astype(str))  # the shortest digits that round-trip
                lines = "".join(delimiter.join(row) + "\n" for row in np.hstack(parts).tolist())
                out.write(lines.replace("nan", "NaN").encode())
        publish(draft, path, stage)

    return Draft(sinks, commit)


def write_csv(
    path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], overwrite: bool
) -> None:
    """Write a small table of text and numbers, with tabs if the name ends in ".tsv"."""
    with replacing(path, overwrite) as draft:
        draft.write_bytes(_encoded([header, *rows], _delimiter(draft)))


def _columns(name: str, axes: Axes) -> Sequence[str]:
    if not axes.feature_axes:
        return [name]
    return axes.feature_names or [f"{name}_{column}" for column in range(axes.flat_shape[1])]


def _delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _encoded(rows: Iterable[Sequence[object]], delimiter: str) -> bytes:
    text = "".join(delimiter.join(map(_cell, row)) + "\n" for row in rows)
    # Excel reads UTF-8 only after a byte-order mark.
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value).replace("nan", "NaN")
    # Always in quotes, which is all that CSV has to say that SEPT2 or 1E5 is a name.
    return '"' + ("'" if _FORMULA.match(value) else "") + value.replace('"', '""') + '"'
