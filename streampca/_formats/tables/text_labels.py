"""The label columns of a text table as Arrow arrays, for `carry`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

from ..._source.arrow_labels import FIRST_ROWS, rows_like
from ..._source.label_spool import LabelSpool
from ..._source.part import INDEX, ArrowColumns
from .labels import find_column
from .text_cells import is_missing
from .text_layout import TextLayout


def typed_columns(layout: TextLayout, names: Sequence[str]) -> dict[str, ArrowColumns]:
    """Return the columns for each name, all from one reading of the file."""
    labels = [layout.label(at) for at in range(len(layout.names))]
    places: dict[str, dict[str, int]] = {}
    for name in names:
        if name != INDEX or name in labels:
            places[name] = {name: layout.row_names + find_column(layout.name, labels, name)}
        elif layout.row_names == 1:
            places[name] = {name: 0}
        elif layout.row_names:
            places[name] = {f"level_{at}": at for at in range(layout.row_names)}
    wanted = {title: at for own in places.values() for title, at in own.items()}
    cells = cache(lambda: LabelSpool(_cells(layout, wanted), layout.name, list(wanted)))
    return {name: {title: _typed(cells, title) for title in own} for name, own in places.items()}


def _cells(layout: TextLayout, places: dict[str, int]) -> Iterator[Any]:
    """As text, with null for an empty cell."""
    import pyarrow

    rows = ([row.cells[at] or None for at in places.values()] for row in layout.samples())
    count = FIRST_ROWS
    while batch := list(islice(rows, count)):
        columns = [pyarrow.array(cells, pyarrow.string()) for cells in zip(*batch, strict=True)]
        yield (table := pyarrow.table(columns, list(places)))
        count = rows_like(table)


def _typed(cells: Callable[[], LabelSpool], name: str) -> Iterator[Any]:
    """A column is of numbers only if that changes no cell: "007" and "1.10" make it text."""
    import pyarrow

    def numbers(table: Any, kind: type, stored: Any) -> Any:
        texts = table[name].to_pylist()
        values = [None if text is None or is_missing(text) else kind(text) for text in texts]
        for text, value in zip(texts, values, strict=True):
            if value is not None and repr(value) not in (text, f"{text}.0"):
                raise ValueError(text)
        return pyarrow.array(values, stored)

    for kind, stored in (int, pyarrow.int64()), (int, pyarrow.uint64()), (float, pyarrow.float64()):
        with suppress(ValueError, OverflowError):
            if sum(len(numbers(table, kind, stored).drop_null()) for table in cells()):
                yield from (numbers(table, kind, stored) for table in cells())
                return
    yield from (table[name] for table in cells())
