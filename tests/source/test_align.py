import numpy as np
import pytest

from streampca._source.align import line_up

GRID = np.arange(5) * 2.5


@pytest.mark.parametrize(
    ("wanted", "found", "positions", "difference"),
    [
        (tuple("abc"), tuple("abc"), [0, 1, 2], None),
        (tuple("abc"), tuple("acxb"), [0, 3, 1], 1),
        (tuple("abc"), tuple("ab"), [0, 1, -1], 2),
        ((), ("a",), [], 0),
        (GRID, (GRID + 0.2).astype("f4"), [0, 1, 2, 3, 4], None),
        (GRID, GRID[::-1] - 0.2, [4, 3, 2, 1, 0], 0),
        (GRID, GRID + 2.5, [-1, 0, 1, 2, 3], 0),
        (GRID, GRID + 1, [-1] * 5, 0),
        (GRID[:2], np.array(["0.0", "2.5"]), [-1, -1], 0),
    ],
)
def test_each_wanted_label_is_found_or_lacking(wanted, found, positions, difference):
    alignment = line_up(wanted, found)
    assert (alignment.positions.tolist(), alignment.difference) == (positions, difference)
    assert not alignment.ambiguous


def test_repeated_labels_are_ambiguous_unless_they_are_in_order():
    assert not line_up(tuple("aab"), tuple("aab")).ambiguous
    assert not line_up(tuple("ab"), tuple("xbxa")).ambiguous
    assert line_up(tuple("aab"), tuple("aba")).ambiguous
    assert line_up(tuple("ab"), tuple("baa")).ambiguous
