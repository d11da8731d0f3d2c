"""Joining sources along their samples, and what the sources must agree on."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._errors import Doubt, InputError
from .align import line_up
from .features import Features
from .identity import Identity
from .same_samples import NAME, keys_of
from .samples import Samples
from .source import Source
from .units import same_units
from .views.joined import stacked

_MOST_WARNINGS = 5


def join_samples(parts: Sequence[Source]) -> Source:
    """Return the samples of each part in turn, with the features in the order of the first."""
    if len(parts) == 1:
        return parts[0]
    filled = [part for part in parts if part.n_samples] or parts
    first = next((part for part in filled if part.feature_names), filled[0])
    like, arranged = first.identity(), []
    for part in parts:
        if part.n_samples and part is not first:
            part = _in_order_of(first, like, part)
            like = part.completing(like)
        arranged.append(part)
    matrix = stacked([part.matrix for part in arranged])
    return Source(
        matrix,
        Samples.joined([part.samples for part in parts]),
        Features.joined([part.features for part in filled], first.feature_names),
        filled[0].sample_axes,
        common_attrs([part.attrs for part in parts]),
        joined_warnings(arranged, matrix.name),
        all(part.strict for part in parts),
        next((part.fill_value for part in parts if part.fill_value is not None), None),
    )


def with_shared_features(parts: list[Source]) -> list[Source]:
    """Return the parts with only the named features that all have, in the order of the first."""
    filled = [part for part in parts if part.n_samples]
    lists = [part.feature_names or () for part in filled]
    if len(set(lists)) < 2 or not all(lists):
        return parts
    shared = set(lists[0]).intersection(*lists[1:])
    if not (names := [name for name in lists[0] if name in shared]):
        examples = " and ".join(
            f"{it.name} has {own[0]!r}" for it, own in zip(filled[:2], lists, strict=False)
        )
        raise InputError(f"No feature is in all the files, so none is left to join: {examples}.")
    picked: list[Source] = []
    for part in parts:
        if not part.n_samples:  # a join passes over its features, whatever they are
            picked.append(part)
            continue
        own = part.feature_names or ()
        name, count = Counter(name for name in own if name in shared).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"Several features of {part.name} are named {name!r}, so they cannot be matched to "
                "those of the other files. Make the names unique."
            )
        is_first = part is filled[0]
        part = part.with_columns(line_up(names, own).positions)
        # The first part keeps its places, by which a mask in its file still finds the features.
        features = replace(part.features, picked_by_name=not is_first, places_vary=True)
        picked.append(replace(part, features=features))
    return picked


def common_attrs(attrs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the attributes that have the same value in every mapping, and any agreed units."""
    common = {
        key: value
        for key, value in attrs[0].items()
        if all(repr(other.get(key)) == repr(value) for other in attrs)
    }
    units = [each["units"] for each in attrs if "units" in each]
    if units and all(same_units(str(units[0]), str(other)) for other in units):
        common["units"] = units[0]
    return common


def _in_order_of(first: Source, like: Identity, part: Source) -> Source:
    ours, theirs = first.axes, part.axes
    found = part.match_to(like)
    alike = ours.sample_shape[1:] == theirs.sample_shape[1:] and len(ours.shape) == len(
        theirs.shape
    )
    are_named = bool(first.feature_names and part.feature_names)
    if not found or not alike:
        remedy = _remedy(first, part) if are_named else ""
        raise InputError(
            f"{part.name} has the shape {theirs.shape} ({part.n_features:,} features), but "
            f"{first.name} has {ours.shape} ({first.n_features:,} features). Files that are "
            f"joined may differ only in their number of samples.{remedy}"
        )
    if (
        ours.dims
        and ours.sample_dims != theirs.sample_dims
        and {*ours.dims} == {*(theirs.dims or ())}
    ):
        raise InputError(
            f"{part.name} has samples along {theirs.sample_dims}, but {first.name} along "
            f"{ours.sample_dims}. Files that are joined need these dimensions in the same order."
        )
    if are_named and found.unlike and found.unlike[0].what == "other names":
        found = replace(
            found, unlike=(replace(found.unlike[0], remedy=_remedy(first, part).strip()),)
        )
    is_labelled = ours.feature_names or ours.feature_grid.coords
    return part.arranged(like, found, part.name, first.name if is_labelled else "the other data")


def _remedy(first: Source, part: Source) -> str:
    """Return the advice for two files whose named features differ."""
    ours, theirs = (keys_of(each.samples).get(NAME) for each in (first, part))
    if ours is not None and theirs is not None and np.array_equal(ours, theirs):
        return " To join the features of the same samples, leave each feature in one file only."
    return ' To keep the features that all files have, give `join="inner"`, or pick `columns=`.'


def joined_warnings(parts: Sequence[Source], name: str) -> tuple[str, ...]:
    """Return the warnings of all parts. Those that differ only in their file's name become one."""
    alike: dict[str, list[str]] = defaultdict(list)
    for part in parts:
        for warning in part.warnings:
            alike[warning.replace(part.name, "").split(": ", 1)[-1]].append(warning)
    warnings = [
        type(first)(f"{first} The same holds for {len(others):,} more of the files.")
        if others
        else first
        for first, *others in map(dict.fromkeys, alike.values())
    ]
    warnings.sort(key=lambda warning: not isinstance(warning, Doubt))
    more = f"There are {len(warnings) - _MOST_WARNINGS:,} more such warnings about {name}."
    return (*warnings[:_MOST_WARNINGS], more) if warnings[_MOST_WARNINGS + 1 :] else tuple(warnings)
