"""A few features cost little, however many lie between them."""

import h5py
import numpy as np
import pytest
from scipy import sparse

import streampca
from tests.stores.contract import check_memory, check_source

WIDE = np.random.default_rng(0).integers(0, 99, (6, 300_000)).astype(np.float64)


@pytest.mark.parametrize("columns", [[0, 150_000, 299_999], [299_999, 5, 150_000, 2], [7, 8, 9]])
@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_distant_features_take_less_than_one_whole_sample(tmp_path, name, columns):
    if name == "a.npy":
        np.save(tmp_path / name, WIDE)
    else:
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("X", data=WIDE, chunks=(3, 1000))
    source = streampca.open(tmp_path / name, columns=columns)
    check_source(source, WIDE[:, columns])
    matrix = source.matrix
    assert matrix.footprint(0, 6) < matrix.matrix.footprint(0, 1)
    for axis in (0, 1):
        check_memory(matrix, axis, 3)


def test_what_lies_between_is_not_read():
    read = []

    class Counted:
        shape, dtype = WIDE.shape, WIDE.dtype

        def __getitem__(self, region):
            read.append(WIDE[region].size)
            return WIDE[region]

    columns = [0, 3, 150_000, 299_999]
    np.testing.assert_array_equal(streampca.open(Counted(), columns=columns)[:], WIDE[:, columns])
    assert sum(read) < 100


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("columns", [slice(0, 20), slice(20, 320)], ids=["full", "nearly empty"])
def test_the_count_of_nonzeros_is_that_of_the_chosen_features(tmp_path, kind, columns):
    density = np.where(np.arange(1000) < 20, 0.5, 0.01)
    values = (np.random.default_rng(0).random((2000, 1000)) < density).astype(np.float32)
    sparse.save_npz(tmp_path / "a.npz", kind(values))
    matrix = streampca.open(tmp_path / "a.npz", columns=columns).matrix
    assert matrix.nonzeros == pytest.approx(values[:, columns].sum(), rel=0.1)
    check_memory(matrix, 0, 500)
