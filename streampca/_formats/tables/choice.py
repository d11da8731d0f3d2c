"""The choice of a table's columns as features, which all table formats share."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from math import prod

import numpy as np

from ..._errors import InputError
from ..._source.pick import resolve_columns
from ..._source.reader import find_column, listed
from ..._source.reading import Columns, Fitted, Reading
from ..._source.selection_text import has_names, only_leaves_out
from . import column_roles as roles
from .text_cells import holds_numbers, is_number, is_text

JUDGED_ROWS = 1000
"""How many rows are read to decide whether a column holds numbers or labels."""


@dataclass(frozen=True)
class NumberType:
    """The type of a column that has a number in each row or, with a `shape`, lists of them."""

    dtype: np.dtype
    shape: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        return prod(self.shape) if self.shape else 0


@dataclass(frozen=True)
class ChosenColumns:
    """The features: some columns of the table or, if `vector` is one, some of its entries."""

    indices: np.ndarray
    dtype: np.dtype
    names: tuple[str, ...] | None
    warnings: tuple[str, ...]
    vector: int | None = None
    shape: tuple[int, ...] = ()  # the shape of each cell of `vector`
    among: int | None = None  # how many there were to pick from, if they were picked

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.shape if self.shape and not self.among else (len(self.indices),)


def choose_features(
    table: str,
    names: Sequence[str],
    kind_of: Callable[[int], NumberType | None],
    head_of: Callable[[int], Sequence[str]],
    reading: Reading,
    vector: str | None = None,
    *,
    named: bool = True,
    prefix: str = "",
) -> ChosenColumns:
    """Choose the columns of numbers among those that `reading` picks, or the list column `vector`.

    `kind_of` gives None for a column of labels, and is asked only about the picked columns.
    `head_of` gives a column's first cells as text, or none if it holds neither numbers nor text.
    In a table that is not `named`, the names are only the positions as text.
    `prefix` is what comes before the name of a list column in `dataset`.
    """
    columns = reading.columns
    if vector is not None:
        column = find_column(table, names, vector)
        kind = kind_of(column)
        if kind is None or not kind.length:
            raise InputError(
                f'Column "{vector}" of {table} does not hold lists of numbers, so `dataset=` '
                "cannot name it. Pick plain columns with `columns=`."
            )
        entries = _resolved(columns, kind.length, None, reading.strict)
        among = None if columns is None else kind.length
        return ChosenColumns(entries, kind.dtype, None, (), column, kind.shape, among)
    # With `sample_axes`, the columns may be samples.
    if columns is None and reading.fitted and reading.sample_axes is None:
        columns = _fitted_columns(reading.fitted, names, named)
    wanted = _resolved(columns, len(names), tuple(names), reading.strict).tolist()
    # Columns that are merely not left out are judged as they would be without `columns`.
    are_asked = columns is not None and (not only_leaves_out(columns) or columns in names)
    kinds = {column: kind for column in wanted if (kind := kind_of(column))}
    vectors = {column: kind.length for column, kind in kinds.items() if kind.length}
    warnings: tuple[str, ...] = ()
    if vectors:
        (column, length), *others = vectors.items()
        if others or length < len(kinds) - 1:
            lists = ", ".join(f'"{names[c]}" (lists of {size})' for c, size in vectors.items())
            raise InputError(
                f"{table} holds more than one matrix, among them {lists}. Name a list column, "
                f'as in `dataset="{prefix}{names[column]}"`, or pick plain ones with `columns=`.'
            )
        rest = [names[c] for c in kinds if c != column and not roles.may_number_rows(names[c])]
        warning = (
            f'{table}: read the lists in "{names[column]}" and left out the numbers in '
            f'{listed(rest)}. `dataset="{prefix}{names[column]}"` asks for that.'
        )
        warnings = (warning,) if rest and not reading.fitted else ()
        kind = kinds[column]
        return ChosenColumns(np.arange(length), kind.dtype, None, warnings, column, kind.shape)
    head_of = cache(head_of)
    if not reading.as_format_2:
        known = set(reading.fitted.names or ()) if reading.fitted else set()
        asked = {c for c in wanted if are_asked or names[c] in known}
        kinds = _by_content(names, wanted, kinds, head_of, asked)
    kept = [column for column in wanted if column in kinds]
    if not kept:
        raise InputError(
            f"{table} has no column of numbers among {listed([names[c] for c in wanted])}."
        )
    labels = [column for column in wanted if column not in kinds]
    if labels and are_asked and has_names(reading.columns):
        left_out = listed([names[column] for column in labels])
        warnings = (f"{table}: `columns=` picks {left_out}, but labels are left out.",)
    if not are_asked and not reading.fitted:
        warnings = _doubts(table, names, kept, labels, head_of)
    return ChosenColumns(
        np.array(kept),
        np.result_type(*{kind.dtype for kind in kinds.values()}),
        tuple(names[column] for column in kept) if named else None,
        warnings,
        among=None if columns is None else len(names),
    )


def _by_content(
    names: Sequence[str],
    wanted: list[int],
    stored: dict[int, NumberType],
    head_of: Callable[[int], Sequence[str]],
    asked: set[int],
) -> dict[int, NumberType]:
    """Return the types of the features, given those of the columns that are `stored` as numbers.

    Text that spells numbers is added. A column that numbers the rows is left out, unless it is
    among those that were `asked` for.
    """
    kinds = {}
    for column in wanted:
        name, is_asked = names[column], column in asked
        is_suspect = not is_asked and roles.may_number_rows(name)
        if is_suspect and roles.numbers_rows(name, head_of(column)):
            continue
        if column in stored:
            kinds[column] = stored[column]
            continue
        # Beside true numbers, whole numbers are often made text so as to serve as labels.
        cells = head_of(column)
        if roles.spells_numbers(cells) and (is_asked or not stored or roles.has_decimals(cells)):
            kinds[column] = NumberType(np.dtype(np.float64))
    return kinds


def _doubts(
    table: str,
    names: Sequence[str],
    kept: list[int],
    labels: list[int],
    head_of: Callable[[int], Sequence[str]],
) -> tuple[str, ...]:
    """Return the first doubt about a feature that may be a label, or a label that may be one."""
    suspects = [c for c in kept if c == kept[0] or roles.may_number_rows(names[c])]
    doubts = chain(
        (roles.numbering_doubt(table, names[c], c, head_of(c)) for c in suspects if kept[1:]),
        (roles.text_doubt(table, names[c], head_of(c)) for c in labels),
    )
    return tuple(islice(filter(None, doubts), 1))


def _fitted_columns(fitted: Fitted, names: Sequence[str], named: bool) -> Columns | None:
    if not named:
        return fitted.positions if len(names) == fitted.count else None
    ours, theirs = Counter(fitted.names or ()), Counter(names)
    return fitted.names if all(ours[name] == theirs[name] == 1 for name in ours) else None


def _resolved(
    columns: Columns | None, count: int, names: tuple[str, ...] | None, strict: bool
) -> np.ndarray:
    return np.arange(count) if columns is None else resolve_columns(columns, count, names, strict)


def refuse_stray_text(table: str, name: str, cells: Iterator[str]) -> None:
    """Refuse a column that is stored as text only because of a stray cell among its numbers."""
    head = list(islice(cells, JUDGED_ROWS))
    if any(map(is_number, head)) and holds_numbers(head):
        for row, cell in enumerate(chain(head, cells)):
            if is_text(cell):
                raise stray_text(f"{table}, row {row}", name, cell)


def stray_text(place: str, column: str, cell: str, hint: str = "") -> InputError:
    return InputError(
        f'{place}, column "{column}": {cell[:40]!r} is not a number, in a column of numbers. '
        "Correct the cell, empty it if it is missing, or leave the column out with `columns=`."
        + hint
    )
