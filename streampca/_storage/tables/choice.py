"""Which columns of a table are features. Every table format makes the choice here."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain, islice
from math import prod

import numpy as np

from ..._axes import Axes
from ..._errors import InputError
from ..._protocols import Matrix
from ..columns import resolve_columns
from ..reading import Columns, Fitted, Reading
from ..views import View
from .cells import holds_numbers, is_number, is_text

JUDGED_ROWS = 1000
"""How many rows tell a column of numbers from a column of labels."""


@dataclass(frozen=True)
class Kind:
    """A column that holds a number in each row or, if it has a `shape`, lists of them."""

    dtype: np.dtype
    shape: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        return prod(self.shape) if self.shape else 0


class Picked(View):
    """A table whose features have no names, and so are known by their `positions` in `count`."""

    def __init__(self, table: Matrix, positions: np.ndarray, count: int) -> None:
        super().__init__(table)
        self.positions, self.count = positions, count


@dataclass(frozen=True)
class Choice:
    """The features: some columns of the table or, if `vector` is one, some of its entries."""

    indices: np.ndarray
    dtype: np.dtype
    names: tuple[str, ...] | None
    doubts: tuple[str, ...]
    vector: int | None = None
    shape: tuple[int, ...] = ()  # of each cell of `vector`
    among: int | None = None  # how many there were to pick from, if they were picked

    def axes(self, count: int) -> Axes:
        shape = self.shape if self.shape and not self.among else (len(self.indices),)
        return Axes((count, *shape), feature_names=self.names)

    def noted(self, table: Matrix) -> Matrix:
        """The table, with what a model needs to pick the same features again."""
        return Picked(table, self.indices, self.among) if self.among and not self.names else table


def choose(
    table: str,
    names: Sequence[str],
    kind_of: Callable[[int], Kind | None],
    reading: Reading,
    vector: str | None = None,
    *,
    named: bool = True,
) -> Choice:
    """Apply `columns`, and only then ask what the columns hold; None means labels.

    In a table that is not `named`, the names are only the positions as text.
    """
    columns = reading.columns
    if vector is not None:
        column = find(table, names, vector)
        kind = kind_of(column)
        if kind is None or not kind.length:
            raise InputError(
                f'Column "{vector}" of {table} does not hold lists of numbers, so `dataset=` '
                "cannot name it. Pick plain columns with `columns=`."
            )
        entries = _resolved(columns, kind.length, None)
        among = None if columns is None else kind.length
        return Choice(entries, kind.dtype, None, (), column, kind.shape, among)
    if columns is None and reading.fitted:
        columns = _fitted_columns(reading.fitted, names, named)
    wanted = _resolved(columns, len(names), tuple(names)).tolist()
    kinds = {column: kind for column in wanted if (kind := kind_of(column))}
    vectors = {column: kind.length for column, kind in kinds.items() if kind.length}
    if not kinds:
        raise InputError(
            f"{table} has no column of numbers among {listed([names[c] for c in wanted])}."
        )
    if vectors:
        (column, length), *others = vectors.items()
        if others or length < len(kinds) - 1:
            lists = ", ".join(f'"{names[c]}" (lists of {size})' for c, size in vectors.items())
            raise InputError(
                f"{table} holds more than one matrix, among them {lists}. Name a list column, "
                f'as in `dataset="{names[column]}"`, or pick plain ones with `columns=`.'
            )
        rest = [names[c] for c in wanted if c != column]
        notice = f'{table}: read the lists in "{names[column]}" and left out {listed(rest)}.'
        doubts = (notice,) if rest else ()
        kind = kinds[column]
        return Choice(np.arange(length), kind.dtype, None, doubts, column, kind.shape)
    kept = [column for column in wanted if column in kinds]
    labels = [names[column] for column in wanted if column not in kinds]
    notice = f"{table}: left out {listed(labels)} as labels. Choose features with `columns=`."
    return Choice(
        np.array(kept),
        np.result_type(*{kind.dtype for kind in kinds.values()}),
        tuple(names[column] for column in kept) if named else None,
        (notice,) if labels else (),
        among=None if columns is None else len(names),
    )


def _fitted_columns(fitted: Fitted, names: Sequence[str], named: bool) -> Columns | None:
    if not named:
        return fitted.positions if len(names) == fitted.count else None
    ours, theirs = Counter(fitted.names or ()), Counter(names)
    return fitted.names if all(ours[name] == theirs[name] == 1 for name in ours) else None


def _resolved(columns: Columns | None, count: int, names: tuple[str, ...] | None) -> np.ndarray:
    return np.arange(count) if columns is None else resolve_columns(columns, count, names)


def find(table: str, names: Sequence[str], name: str) -> int:
    if name not in names:
        near = get_close_matches(name, names)
        hint = f"Did you mean {listed(near)}?" if near else f"It has {listed(names)}."
        raise InputError(f'{table} has no column "{name}". {hint}')
    return names.index(name)


def name_of(label: object) -> str:
    """A pandas column label as text; the levels of a nested one are joined by "/"."""
    return "/".join(map(str, label)) if isinstance(label, tuple) else str(label)


def refuse_stray_text(table: str, name: str, cells: Iterator[str]) -> None:
    """Stop at a column that is stored as text only because of a stray cell among its numbers."""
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


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(f'"{name}"' for name in names[:8]) + more or "no columns"
