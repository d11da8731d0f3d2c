"""The label `file`, which says from which file a sample came."""

import posixpath
from collections import Counter
from collections.abc import Container, Iterable

FILE = "file"


def file_labels(places: Iterable[str]) -> dict[str, str]:
    """Return the name of each file, with as few of its folders as tell it from the other files."""
    labels: dict[str, str] = {}
    rest, depth = {place: _steps(place) for place in places}, 1
    while rest:
        ends = {place: "/".join(steps[-depth:]) for place, steps in rest.items()}
        distinct = {tuple(steps): ends[place] for place, steps in rest.items()}
        counts = Counter(distinct.values())
        labels |= {place: end for place, end in ends.items() if counts[end] == 1}
        rest, depth = {place: rest[place] for place in rest if place not in labels}, depth + 1
    return labels


def unused_label(place: str, taken: Container[str]) -> str:
    """Return a label for a file of an iterable, whose earlier files cannot get other labels."""
    steps = _steps(place)
    ends = ("/".join(steps[-depth:]) for depth in range(1, len(steps) + 1))
    return next((end for end in ends if end not in taken), "/".join(steps))


def _steps(place: str) -> list[str]:
    return posixpath.normpath(place).split("/")
