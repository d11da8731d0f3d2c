"""Deciding which items hold more features of the same samples, and opening each variable."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any, TypeAlias

import numpy as np

from .._axes import is_text
from .._errors import InputError
from .._stores.detect import open_item
from .._stores.files import File
from .._stores.tree import Tree
from .gather import Gathered
from .join_features import side_by_side
from .own_files import is_own
from .pick import as_asked, pick_columns
from .reader import Reader, only_count
from .reading import Reading
from .source import Source
from .times import is_time

Opener: TypeAlias = Callable[[Gathered, Reading], Source]

_UNNAMED = {"", "."}  # what files of variants have in place of a name


def variables_wanted(found: Gathered, reading: Reading) -> Sequence[str]:
    """Return the datasets to join: those that the caller names, or all that the data has."""
    first = found.items[0]
    if reading.datasets or reading.dataset or isinstance(first, File):
        return reading.datasets or ()
    with open_item(first) as opened:
        if not isinstance(opened, Reader) or opened.holds(reading.remembered_dataset or ""):
            return ()
        return names if len(names := opened.variables()) > 1 else ()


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
    each, pieces = replace(reading, datasets=None, columns=None, rows=None), []
    for name, opener in openers.items():
        # An item that has none of the datasets is opened all the same, for the error that says so.
        having = [it for it, held in zip(items, holdings, strict=True) if name in held or not held]
        own = replace(found, items=having or items)
        pieces.append(opener(own, replace(each, dataset=name)))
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
    return (_by_variable(parts) or _by_feature_names(parts)) if parts[1:] else None


def _by_variable(parts: Sequence[Source]) -> Groups | None:
    """Group the files of quantities such as u and v, if their samples are dated or named alike."""
    members = defaultdict[str, list[int]](list)
    for at, part in enumerate(parts):
        members[part.features.part.variable].append(at)
    if len(members) < 2 or "" in members:
        return None
    for part in parts:
        labels = part.axes.coords.get(part.axes.sample_dims[0])
        if not labels or not (is_time(labels) or is_text(labels.values)):
            return None
    groups = list(members.values())
    return Groups(groups, list(members), True) if _share_samples(parts, groups) else None


def _by_feature_names(parts: Sequence[Source]) -> Groups | None:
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
    if len(groups) < 2 or not _share_samples(parts, groups):
        return None
    return Groups(groups, [PurePath(_file_of(parts[group[0]])).name for group in groups], False)


def _file_of(part: Source) -> str:
    item = part.features.part.item
    return item.name if isinstance(item, File) else part.name


def _share_samples(parts: Sequence[Source], groups: list[list[int]]) -> bool:
    """Return whether every group has some of the first group's samples, by name or by date."""
    first, *others = (set().union(*(_labels(parts[at]) for at in group)) for group in groups)
    return not any(map(first.isdisjoint, others))


def _labels(part: Source) -> list[Any]:
    """Return what tells a part's samples apart: names other than row numbers, or else days."""
    if (names := part.samples.names()) is not None:
        return [] if only_count(names) else names.tolist()
    try:
        times = part.samples.times()
    except InputError:  # times in units that are not understood cannot be compared
        return []
    return [] if times is None else np.unique(times.days()).tolist()
