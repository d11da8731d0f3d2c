import pickle

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from scipy import sparse

from streampca import open
from tests.public import refused

CUBE = np.arange(120.0).reshape(6, 4, 5)


def test_a_source_describes_itself_and_pickles(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", data=CUBE).attrs["units"] = np.bytes_("K")
    source = pickle.loads(pickle.dumps(open(tmp_path / "a.h5", sample_axes=(0, 1))))
    assert (source.shape, source.ndim, source.dtype, len(source)) == (CUBE.shape, 3, float, 6)
    assert (source.n_samples, source.sample_shape) == (24, (6, 4))
    assert (source.n_features, source.feature_shape, source.feature_names) == (5, (5,), None)
    assert source.attrs == {"units": "K"}
    assert "a.h5:/X: (6, 4, 5) float64, 24 samples × 5 features" in repr(source)
    np.testing.assert_array_equal(source, CUBE)
    assert np.asarray(source, "f4").dtype == "f4"


def check_indexing(key, sample_axes):
    result = open(CUBE, sample_axes=sample_axes)[key]
    np.testing.assert_array_equal(result, CUBE[key], strict=True)
    assert result.flags.owndata


@given(basic_indices(CUBE.shape, allow_newaxis=True), st.sampled_from([0, 1, (0, 2), (0, 1, 2)]))
def test_basic_indexing_is_numpys(key, sample_axes):
    check_indexing(key, sample_axes)


@pytest.mark.parametrize(
    "key",
    [
        [4, 0, 4, -1],
        [],
        CUBE[:, 0, 0] > 30,
        CUBE > 100,
        ([1, 2], slice(None), [0, 3]),
        (2, ..., [[0, 3]]),
        (slice(None, None, -2), CUBE[0] > 7),
    ],
)
@pytest.mark.parametrize("sample_axes", [0, (1, 2)])
def test_advanced_indexing_is_numpys(key, sample_axes):
    check_indexing(key, sample_axes)


@pytest.mark.parametrize("key", [6, (0, -5), (0, 0, 0, 0), 1.5, "a", [True, False]])
def test_a_wrong_index_is_an_index_error(key):
    with pytest.raises(IndexError):
        open(CUBE)[key]


def test_indexing_reads_only_the_samples_that_it_needs():
    class Vast:
        shape, dtype = (10**12, 3), np.dtype(int)

        def __getitem__(self, region):
            return np.add.outer(*(np.arange(side.start, side.stop) for side in region))

    assert open(Vast())[[5, -1], 2].tolist() == [7, 10**12 + 1]


def test_a_sparse_source_gives_dense_values():
    source = open(sparse.csr_array(CUBE[:, 0] % 3))
    np.testing.assert_array_equal(source[::2, 1:4:2], CUBE[::2, 0, 1:4:2] % 3, strict=True)


def test_sources_are_data_again_but_their_axes_are_settled():
    source = open(CUBE)
    np.testing.assert_array_equal(open([source, CUBE], columns="1:3")[6:], CUBE[:, 0, 1:3])
    with refused(match="`sample_axes=` does not apply"):
        open(source, sample_axes=1)
