"""Refuses to put results beside the wrong names, in a file that names its rows or its columns.

An array that is added to such a file, as to an AnnData, gets the file's names by position.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._axes import TEXT
from .._errors import Doubt, heed
from .._privacy import shown
from .._source.convention import Conventions, read_labels
from .._source.part import Part
from .._source.samples import Samples
from .._source.tree_source import TreePart
from .._stores.detect import open_item
from .._stores.files import File
from .._stores.tree import Node, Tree, decoded
from .paths import resolve
from .writer import Destination, Indexes, Layout

_AT_ONCE = 2**15  # the most names that are read at a time


@dataclass(frozen=True)
class _Names:
    """Some names, which stay in their file if its format can read them in slices."""

    vector: Any
    place: tuple[str, str] | None = None  # the file, and the path within it

    def __len__(self) -> int:
        return self.vector.shape[0]

    def at(self, indices: np.ndarray) -> np.ndarray:
        """Return the names at some indices, as text."""
        names, pieces = np.empty(len(indices), TEXT), indices // _AT_ONCE
        for piece in np.unique(pieces):
            wanted = pieces == piece
            first, last = int(indices[wanted].min()), int(indices[wanted].max())
            names[wanted] = decoded(self.vector[first : last + 1])[indices[wanted] - first]
        return names

    def only_count(self) -> bool:
        """Return whether the names count from 0 or from 1, perhaps anew for each joined table."""
        first = "".join(self.at(np.arange(min(len(self), 1))))
        if first not in ("0", "1"):
            return False
        number = 0
        for start in range(0, len(self), _AT_ONCE):
            for name in self.at(np.arange(start, min(start + _AT_ONCE, len(self)))).tolist():
                number = int(first) if name == first else number + 1
                if name != str(number):
                    return False
        return True


def check_sample_names(out: Destination, indexes: Collection[Indexes]) -> None:
    """Doubt an output whose samples are not those that the destination names, row by row."""
    if out.source is None or len(out.source.sample_shape) != 1:
        return
    for path in dict.fromkeys(each.samples for each in indexes if each.samples):
        with _stored(out, path) as theirs:
            if theirs is None or len(theirs) != out.source.n_samples:
                continue
            found = _first_difference(out.source.samples, theirs)
        if found:
            row, name, wanted = found
            doubt = Doubt(
                f"Row {row:,} of the result is the sample {name!r}, but {shown(out.place)}:/{path} "
                f"has {wanted!r} there. Give the samples in that file's order, or write to a new "
                "file."
            )
            heed([doubt], out.source.strict)


def check_feature_names(
    out: Destination, indexes: Mapping[str, Indexes], layouts: Mapping[str, Layout]
) -> None:
    """Doubt an array whose features are not those that the destination names, column by column."""
    for dataset, index in indexes.items():
        axes = layouts[dataset].axes
        if not (index.features and axes.feature_names and axes.sample_axes == (0,)):
            continue
        ours = _Names(np.array(axes.feature_names, TEXT))
        with _stored(out, index.features) as theirs:
            if theirs is None or len(theirs) != len(ours):
                continue
            if ours.only_count() or theirs.only_count():
                continue
            both = (index.spelt(each.at(np.arange(len(each))).tolist()) for each in (ours, theirs))
            pairs = enumerate(zip(*both, strict=True))
            found = next(((at, one, other) for at, (one, other) in pairs if one != other), None)
        if found:
            column, name, wanted = found
            doubt = Doubt(
                f"Column {column:,} of the result is the feature {name!r}, but "
                f"{shown(out.place)}:/{index.features} has {wanted!r} there. Write to a new file."
            )
            heed([doubt], out.source is None or out.source.strict)


def _first_difference(samples: Samples, theirs: _Names) -> tuple[int, str, str] | None:
    """Return a row in which the samples have another name than `theirs`, and both names."""
    index = samples.index
    order = range(len(index)) if isinstance(index, range) else np.argsort(index)
    ascending = index if isinstance(index, range) else index[order]
    are_numbers, end = None, 0
    for part in samples.parts:
        begin, end = end, end + part.count
        first, last = bisect_left(ascending, begin), bisect_left(ascending, end)
        if first == last:
            continue
        with _names_of(part) as ours:
            if ours is None or len(ours) != part.count:
                continue
            # Even row numbers tell which sample is which, within the file that they number.
            is_own = ours.place == theirs.place
            if not is_own:
                are_numbers = theirs.only_count() if are_numbers is None else are_numbers
                if are_numbers or ours.only_count():
                    continue
            for start in range(first, last, _AT_ONCE):
                window = slice(start, min(start + _AT_ONCE, last))
                rows, stored = np.asarray(order[window]), np.asarray(ascending[window]) - begin
                differs = stored != rows if is_own else ours.at(stored) != theirs.at(rows)
                if (at := np.flatnonzero(differs)[:1]).size:
                    return rows[at].item(), ours.at(stored[at])[0], theirs.at(rows[at])[0]
    return None


@contextmanager
def _names_of(part: Part) -> Iterator[_Names | None]:
    """Yield the names of a part's samples, or None if they have none."""
    if isinstance(part, TreePart) and part.axes.sample_axes == (0,):
        with open_item(part.item, part.dataset) as tree:
            assert isinstance(tree, Tree)
            conventions = Conventions.of(tree, [part.node])
            if path := conventions.first(lambda it: it.index_node(part.node)):
                yield _names_in(conventions, path, part.item)
                return
    names = part.names()
    yield None if names is None else _Names(names)


@contextmanager
def _stored(out: Destination, path: str) -> Iterator[_Names | None]:
    """Yield the names at a path of the destination, or None if there are none."""
    file = File.at(out.place)
    with open_item(file) as tree:
        assert isinstance(tree, Tree)
        yield _names_in(Conventions.of(tree, [Node(path)]), path, file)


def _names_in(conventions: Conventions, path: str, item: Any) -> _Names | None:
    tree = conventions.tree
    place = (shown(resolve(item.path)), path) if isinstance(item, File) else None
    for node in map(tree.node, (path, f"{path}/values")):  # a nullable index is a group
        if node and node.dtype is not None and len(node.shape) == 1:
            return _Names(tree.vector(node), place)
    names = conventions.first(lambda it: it.read_labels(path))
    names = read_labels(tree, path) if names is None else names
    return None if names is None or names.ndim != 1 else _Names(names, place)
