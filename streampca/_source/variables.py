"""Deciding which items hold more features of the same samples, and opening each variable."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np

from .._axes import tally
from .._stores.detect import open_item
from .._stores.files import File
from .._stores.tree import Tree
from .gather import Gathered
from .join_features import side_by_side
from .own_files import is_own
from .pick import as_asked, pick_columns
from .reader import Reader
from .reading import Reading
from .same_samples import NAME, TIME, comparable, keys_of
from .samples import Samples
from .source import Source

Opener: TypeAlias = Callable[[Gathered, Reading], Source]

_UNNAMED = {"", "."}  # what files of variants have in place of a name


def variables_wanted(found: Gathered, reading: Reading) -> Sequence[str]:
    """Return the datasets to join: those that the caller names, or all that the data has."""
    if reading.datasets or reading.dataset or isinstance(found.items[0], File):
        return reading.datasets or ()
    names = dict[str, None]()
    for item in found.items:
        with nullcontext() if isinstance(item, File | Reader) else open_item(item) as opened:
            if not isinstance(opened, Reader) or opened.holds(reading.remembered_dataset or ""):
                return ()
            names.update(dict.fromkeys(own := opened.variables()))
        if not own:
            return ()
    return list(names) if len(names) > 1 else ()


def held_by(item: Any, names: Sequence[str]) -> set[str]:
    """Return those of some datasets that a file or an object has."""
    if isinstance(item, Reader):  # image files, which have no datasets
        return set()
    with open_item(item, names[0]) as opened:
        if isinstance(opened, Tree):
            within = f"{opened.start}/" if opened.start else ""
            return {name for name in names if opened.node(within + name)}
        return {name for name in names if opened and opened.holds(name)}


def joined_variables(
    found: Gathered, reading: Reading, openers: Mapping[str, Opener], names: Sequence[str] = ()
) -> Source:
    """Open each dataset from the items that have it, and join their features.

    `openers` has the function that opens each dataset. `names` gives the variables other names.
    """
    items = [it for it in found.items if not (found.glob_of(it) and is_own(it))] or found.items
    wanted = list(openers)
    holdings = [held_by(item, wanted) if items[1:] else set() for item in items]
    each, pieces = replace(reading, datasets=None, columns=None, rows=None), list[Source]()
    for name, opener in openers.items():
        # An item that has none of the datasets is opened all the same, for the error that says so.
        having = [it for it, held in zip(items, holdings, strict=True) if name in held or not held]
        own = replace(found, items=having or items)
        piece = opener(own, replace(each, dataset=name))
        dims = pieces[0].axes.sample_dims if pieces else ()
        if dims and {*dims} <= {*(piece.axes.dims or ())} and {*dims} != {*piece.axes.sample_dims}:
            piece = opener(own, replace(each, dataset=name, sample_axes=dims))
        pieces.append(piece)
    source = side_by_side(pieces, names or wanted, reading.rows, are_datasets=True)
    return as_asked(pick_columns(source, reading.columns), reading.columns)


@dataclass(frozen=True)
class Groups:
    """Items that are joined along their samples within each group, and then along the features."""

    members: list[list[int]]
    names: list[str]
    are_datasets: bool


def more_features(parts: Sequence[Source]) -> Groups | None:
    """Return the groups into which items fall if they hold other features of the same samples."""
    return (_groups_of_datasets(parts) or _groups_of_features(parts)) if parts[1:] else None


def _groups_of_datasets(parts: Sequence[Source]) -> Groups | None:
    """Group the files of quantities such as u and v, if they share a period or named samples."""
    members = defaultdict[str, list[int]](list)
    for at, part in enumerate(parts):
        members[part.features.part.variable].append(at)
    if len(members) < 2 or "" in members or not all(part.features.part.axes.dims for part in parts):
        return None
    groups = list(members.values())
    return Groups(groups, list(members), True) if _overlap(parts, groups, _meet) else None


def _groups_of_features(parts: Sequence[Source]) -> Groups | None:
    """Group the files that share feature names, such as those of each chromosome."""
    known, groups = list[set[str]](), list[list[int]]()
    for at, part in enumerate(parts):
        if not (names := part.feature_names):
            return None
        shared = [number for number, theirs in enumerate(known) if not theirs.isdisjoint(names)]
        if shared[1:]:
            return None
        if shared:
            groups[shared[0]].append(at)
        else:
            known.append(set(names) - _UNNAMED)
            groups.append([at])
    if len(groups) < 2 or not _overlap(parts, groups, _intersect):
        return None
    return Groups(groups, [PurePath(_file_of(parts[group[0]])).name for group in groups], False)


def _file_of(part: Source) -> str:
    item = part.features.part.item
    return item.name if isinstance(item, File) else part.name


def _overlap(
    parts: Sequence[Source],
    groups: list[list[int]],
    dated: Callable[[np.ndarray, np.ndarray], bool],
) -> bool:
    """Return whether every group has some of the first group's samples, by name or by time.

    `dated` says whether two lists of times overlap.
    """
    first, *others = (keys_of(Samples.joined([parts[at].samples for at in it])) for it in groups)
    for keys in others:
        kind = next((it for it in (NAME, TIME) if it in first and it in keys), None)
        if not kind or not len(first[kind]) or not len(keys[kind]):
            return False
        ((ours, theirs),) = comparable({kind: first[kind]}, keys)
        if ours[0] != theirs[0] and not (dated if kind == TIME else _intersect)(ours, theirs):
            return False
    return True


def _intersect(ours: np.ndarray, theirs: np.ndarray) -> bool:
    both = np.concatenate([tally(ours)[0], tally(theirs)[0]])
    return len(tally(both)[0]) < len(both)


def _meet(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Return whether the periods from the first to the last of two lists of times overlap."""
    ours, theirs = tally(ours)[0], tally(theirs)[0]
    return bool(ours[0] <= theirs[-1] and theirs[0] <= ours[-1])
