import tracemalloc

import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import streampca
from streampca._protocols import FEATURES, SAMPLES
from streampca._source.views.rows import Rows
from streampca._workspace import Workspace

X = np.arange(240.0).reshape(40, 6) % 7
FORMS = {
    "dense": lambda: X,
    "sparse rows": lambda: sparse.csr_array(X),
    "sparse columns": lambda: sparse.csc_array(X),
    "joined": lambda: [X[:13], X[13:].astype("f4")],
}


def rows_of(data, indices, **options):
    return Rows(streampca.open(data, **options).matrix, np.asarray(indices))


def blocks(rows, axis, length):
    """As a pass reads them."""
    start, across = 0, slice(0, rows.shape[1 - axis])
    with Workspace() as workspace:
        while start < rows.shape[axis]:
            along = slice(start, rows.block_end(axis, start, length))
            assert start < along.stop <= start + length
            yield rows.read(*((along, across) if axis == SAMPLES else (across, along)), workspace)
            start = along.stop


@given(
    st.sampled_from(list(FORMS)),
    st.one_of(st.sets(st.integers(0, 39), min_size=1).map(sorted), st.just(range(5, 31))),
    st.sampled_from([SAMPLES, FEATURES]),
    st.integers(1, 50),
)
def test_blocks_hold_the_samples_and_stay_sparse(form, indices, axis, length):
    found = []
    for block in blocks(rows_of(FORMS[form](), indices), axis, length):
        assert sparse.issparse(block) == form.startswith("sparse")
        found.append(block.toarray() if sparse.issparse(block) else block.copy())
    np.testing.assert_array_equal(np.concatenate(found, axis), X[indices])


@pytest.mark.parametrize("indices", [[], [3, 4, 5], [0, 17, 39]])
def test_a_dask_array_stays_lazy(indices):
    lazy = rows_of(da.from_array(X, (9, 4)), indices).lazy()
    assert isinstance(lazy, da.Array)
    np.testing.assert_array_equal(lazy, X[indices])


def test_samples_keep_their_labels_and_their_shape():
    data = xr.DataArray(X.reshape(2, 20, 6), {"time": np.arange(20) * 10}, ("y", "time", "x"))
    axes = streampca.open(data, rows=[1, 7], sample_axes="time").axes
    assert (axes.shape, axes.dims) == ((2, 2, 6), ("time", "y", "x"))
    assert axes.coords["time"].values.tolist() == [10, 70]


def test_a_sample_is_located_in_its_file(tmp_path):
    np.save(tmp_path / "a.npy", X[:25])
    np.save(tmp_path / "b.npy", X[25:])
    assert rows_of(tmp_path / "*.npy", [2, 30]).locate(1) == (f"{tmp_path.as_posix()}/b.npy", 5)


def test_only_the_chunks_that_are_needed_are_read_and_each_once():
    read = []

    def chunk(block_id=None):
        read.append(block_id[0])
        return np.full((1024, 128), float(block_id[0]))  # a megabyte

    data = da.map_blocks(chunk, chunks=((1024,) * 8, (128,)), meta=np.empty((0, 0)))
    indices = np.array([5, 900, 2048, 2050, 2052, 7000])
    found = [block[:, 0].tolist() for block in blocks(rows_of(data, indices), SAMPLES, 4)]
    assert found == [[0, 0], [2, 2, 2, 6]]
    assert read == [0, 2, 6]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("rows"), np.random.default_rng(0)
    x = rng.random((24_000, 64))
    np.save(folder / "x.npy", x)
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("X", data=x, chunks=(1000, 64))
    x[:20_000][x[:20_000] > 0.1] = 0  # so the last samples are far fuller than the average
    return {"memory": x, "npy": folder / "x.npy", "h5": folder / "x.h5", "csr": sparse.csr_array(x)}


@pytest.mark.parametrize("form", ["memory", "npy", "h5", "csr"])
@pytest.mark.parametrize("step", [1, 2, 50])
@pytest.mark.parametrize(("axis", "length"), [(SAMPLES, 4000), (FEATURES, 16)])
def test_reading_takes_no_more_than_the_footprint(stored, form, step, axis, length):
    rows = rows_of(stored[form], np.arange(3, 24_000, step))
    next(blocks(rows, SAMPLES, 1))  # imports are not to be counted
    tracemalloc.start()
    for block in blocks(rows, axis, length):
        del block
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    footprint = rows.footprint(axis, length)
    assert peak <= footprint + 2**16
    if form in ("memory", "npy") and axis == SAMPLES:  # the other readers assume the worst
        assert footprint <= 2 * peak + 2**21
