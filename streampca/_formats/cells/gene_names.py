"""Gene symbols that occur twice, which scanpy tells apart by a number: TBCE, TBCE-1."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..._axes import texts
from ..._source.convention import Meaning


def numbered(names: Sequence[str]) -> list[str]:
    """Return the names with "-1", "-2" and so on added to each repeat, as anndata adds them.

    A number is skipped if it would give a name that is already in the list.
    """
    given, unique = set(names), []
    next_number: Counter[str] = Counter()
    for name in names:
        while (number := next_number[name]) and f"{name}-{number}" in given:
            next_number[name] += 1
        unique.append(f"{name}-{number}" if number else name)
        next_number[name] += 1
    return unique


def with_repeats_numbered(meaning: Meaning, by_default: bool) -> Meaning:
    """Number the repeated names of the features if a model's are numbered, or else `by_default`.

    The names stay as they are for a model whose own names repeat.
    """
    if meaning.feature_names is None or meaning.feature_names.ndim != 1:
        return meaning
    names, fitted = list(map(str, meaning.feature_names.tolist())), meaning.fitted_names or ()
    if len(given := set(names)) == len(names) or len(set(fitted)) < len(fitted):
        return meaning
    unique = numbered(names)
    is_wanted = by_default or not (set(unique) - given).isdisjoint(fitted)
    return replace(meaning, feature_names=texts(unique)) if is_wanted else meaning
