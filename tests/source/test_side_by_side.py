"""The matrix that joins others along their features keeps the contract of every matrix."""

import h5py
import numpy as np
import pytest
from scipy import sparse

import streampca
from streampca._source.views.side_by_side import SideBySide, columns_at
from streampca._stores.arrays.array import Folded
from tests.stores.contract import check_matrix, check_memory

RNG = np.random.default_rng(0)


def values(width, density=1.0, dtype=np.float32, n=50):
    return ((RNG.random((n, width)) < density) * RNG.integers(1, 9, (n, width))).astype(dtype)


def stored(tmp_path, x, **storage):
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.h5"
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=x, **storage)
    return streampca.open(path).matrix


def held(x):
    return streampca.open(sparse.csr_array(x)).matrix


CASES = {
    "one type": lambda at, n: [(x := values(w, n=n), stored(at, x)) for w in (7, 90, 3)],
    "other types and chunks": lambda at, n: [
        (x := values(70, dtype=np.int16, n=n), stored(at, x, chunks=(7, 3), compression="gzip")),
        (x := values(90, dtype=np.float64, n=n), stored(at, x, chunks=(16, 9))),
    ],
    "sparse": lambda at, n: [(x := values(w, 0.1, n=n), held(x)) for w in (40, 130)],
    "mostly sparse": lambda at, n: [
        (x := values(300, 0.05, n=n), held(x)),
        (x := values(8, n=n), stored(at, x)),
    ],
    "mostly dense": lambda at, n: [
        (x := values(40, 0.1, n=n), held(x)),
        (x := values(130, n=n), stored(at, x)),
    ],
}


@pytest.mark.parametrize("case", CASES)
def test_any_box_and_any_selection_has_the_values_of_the_parts(tmp_path, case):
    arrays, parts = zip(*CASES[case](tmp_path, 50), strict=True)
    matrix, whole = SideBySide(parts), np.hstack(arrays)
    assert (matrix.nonzeros is not None) == ("sparse" in case)
    check_matrix(matrix, whole)
    for indices in np.arange(1, whole.shape[1], 3), np.array([45, 2, 44]), np.array([0, 1]):
        check_matrix(columns_at(matrix, indices), whole[:, indices])


@pytest.mark.parametrize(("axis", "length"), [(0, 3000), (1, 60)])
@pytest.mark.parametrize("case", CASES)
def test_a_block_takes_no_more_than_its_footprint(tmp_path, case, axis, length):
    check_memory(SideBySide([part for _, part in CASES[case](tmp_path, 4000)]), axis, length)


def test_a_part_with_no_picked_feature_is_not_read(tmp_path, monkeypatch):
    parts, read, real = [stored(tmp_path, values(5)) for _ in range(3)], set(), Folded.read
    monkeypatch.setattr(Folded, "read", lambda it, *box: read.add(it.name) or real(it, *box))
    np.asarray(streampca.Source.bare(columns_at(SideBySide(parts), np.array([0, 3, 11]))))
    assert read == {parts[0].name, parts[2].name}
