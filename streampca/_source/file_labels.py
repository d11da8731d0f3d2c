"""The label `file`, which says from which file a sample came."""

import posixpath
from collections import Counter
from collections.abc import Iterable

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


class LabelsInTurn:
    """Labels files one at a time, so that no later file changes the label of an earlier one.

    A file gets the longest of the `known` labels that its path ends in, or else its name. If
    another file has taken that label, folders are added to it.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known, self._taken = set(known), set[str]()
        self._labels: dict[str, str] = {}

    def of(self, place: str | None) -> str | None:
        """Return the label of the file at this place, or None for data that is in no file."""
        if place is None:
            return None
        if place not in self._labels:
            steps = _steps(place)
            ends = ["/".join(steps[-depth:]) for depth in range(1, len(steps) + 1)]
            first = max((at for at, end in enumerate(ends) if end in self._known), default=0)
            label = next((end for end in ends[first:] if end not in self._taken), ends[-1])
            self._labels[place] = label
            self._taken.add(label)
        return self._labels[place]


def _steps(place: str) -> list[str]:
    return posixpath.normpath(place).split("/")
