"""Dask arrays as input, with a cluster and without."""

import os
import tracemalloc
from collections import Counter

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import streampca
from tests.engine.clusters import cut_small_data, shared_client
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

X = samples(15000, 36, offset=1e3, decay=2)
TRUTH = oracle(X, 4)


@pytest.fixture(params=["threads", "cluster"])
def client(request, monkeypatch):
    cut_small_data(monkeypatch)
    return shared_client() if request.param == "cluster" else None


@pytest.fixture(scope="module")
def model():
    return streampca.fit(X, 4)


def logged(folder, values, chunks):
    """An array that logs each chunk as it is computed."""
    array = da.from_array(values, chunks=chunks)
    (folder / "log").touch()

    def noted(chunk, block_id=None):
        with (folder / "log").open("a") as file:
            file.write(f"{os.getpid()} {block_id}\n")
        return chunk

    return array.map_blocks(noted, meta=array._meta)


def computed(folder):
    """The processes that computed chunks, and the distinct counts of times that one was."""
    lines = [line.split(" ", 1) for line in (folder / "log").read_text().splitlines()]
    return {int(pid) for pid, _ in lines}, set(Counter(chunk for _, chunk in lines).values())


@pytest.mark.parametrize(
    "chunks", [(2000, -1), (4000, 15), (-1, 9), (-1, -1), ((1, 7000, 0, 2, 7997), (35, 1))], ids=str
)
def test_each_chunk_is_computed_once_in_any_chunking(client, tmp_path, chunks):
    model = streampca.fit(logged(tmp_path, X, chunks), 4, client=client)
    assert variance_error(model, TRUTH) < 1e-10
    processes, times = computed(tmp_path)
    assert times == {1}
    assert (os.getpid() in processes) == (client is None)


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_each_chunk_is_computed_once_for_each_pass(client, tmp_path, solver):
    x = samples(60, 4000, decay=2) if solver == "gram" else X
    array = logged(tmp_path, x, (len(x) // 3, 1500))
    model = streampca.fit(array, 4, solver=solver, client=client)
    assert variance_error(model, oracle(x, 4)) < 1e-6
    assert computed(tmp_path)[1] == {model.info.passes}


def test_a_reduction_in_the_graph_is_not_repeated_for_each_block(client, tmp_path):
    array = logged(tmp_path, np.tile(X, (2, 1)), (5000, -1))
    model = streampca.fit(array - array.mean(axis=0), 4, client=client)
    assert variance_error(model, oracle(np.tile(X, (2, 1)), 4)) < 1e-10
    assert max(computed(tmp_path)[1]) <= 2


def test_a_large_array_with_a_reduction_gets_a_warning(monkeypatch):
    monkeypatch.setattr("streampca._stores.arrays.dask_array._LARGE", X.nbytes // 100)
    field = xr.DataArray(X[:1200], {"time": np.arange(1200.0)}, ["time", "x"]).chunk(time=200)
    trend = xr.polyval(field.time.chunk(time=200), field.polyfit("time", 1).polyfit_coefficients)
    for lazy in (field - trend, field - field.mean("time")):
        with pytest.warns(streampca.StreamPCAWarning, match="reduction.*`steps="):
            streampca.fit(lazy, 4)
    for lazy in (np.log(field), field - field.mean("x"), field.chunk(time=600, x=9)):
        assert not streampca.open(lazy).warnings


def test_unknown_sizes_masks_and_more_axes(client):
    array = da.from_array(X, chunks=(4000, 20))
    model = streampca.fit(array[array[:, 0] > 1e3], 4, client=client)
    assert variance_error(model, oracle(X[X[:, 0] > 1e3], 4)) < 1e-10

    masked = np.ma.masked_array(X, np.arange(X.size).reshape(X.shape) == 40)
    model = streampca.fit(da.from_array(masked, chunks=5000), 4, missing="drop", client=client)
    assert variance_error(model, oracle(np.delete(X, 1, 0), 4)) < 1e-10

    cube = da.from_array(X.reshape(-1, 6, 6).transpose(1, 0, 2), chunks=(4, 6000, 4))
    assert variance_error(streampca.fit(cube, 4, sample_axes=1, client=client), TRUTH) < 1e-10


def test_persisted_arrays_and_their_views(client, model):
    array = shared_client().persist(da.from_array(X, chunks=(4000, 20)))
    assert variance_error(streampca.fit(array, 4, client=client), TRUTH) < 1e-10
    joined = streampca.fit([array[:5000] * 1, X[5000:]], 4, client=client)
    assert variance_error(joined, TRUTH) < 1e-10
    some = streampca.fit(array, 4, columns=[9, 2, 30, 4, 5], client=client)
    assert variance_error(some, oracle(X[:, [9, 2, 30, 4, 5]], 4)) < 1e-10
    scores = shared_client().compute(model.project(array)).result()
    np.testing.assert_allclose(scores, model.project(X), atol=1e-10)


def test_lists_and_columns_of_dask_arrays_stay_on_the_cluster(tmp_path):
    array, columns = logged(tmp_path, X, (5000, 20)), [9, 2, 30, 4, 5]
    parts = [array[:5000], array[5000:]]
    model = streampca.fit(parts, 4, columns=columns, client=shared_client())
    scores = shared_client().compute(model.project(parts)).result()
    np.testing.assert_allclose(scores, oracle(X[:, columns], 4).scores, atol=1e-8)
    assert os.getpid() not in computed(tmp_path)[0]


def test_shards_and_a_limit_on_workers(client):
    array = da.from_array(X, chunks=(2000, -1))
    parts = [streampca.accumulate(array, shard=(i, 2), workers=1, client=client) for i in (0, 1)]
    assert variance_error(streampca.fit(parts[0] + parts[1], 4), TRUTH) < 1e-10


@pytest.mark.parametrize("out", ["s.h5", "s.zarr"])
def test_projecting_to_a_file(client, tmp_path, model, out):
    array = logged(tmp_path, X, (1700, 20))
    scores = model.project(array, out=tmp_path / out, client=client)
    np.testing.assert_allclose(np.asarray(scores), model.project(X), atol=1e-10)
    # Two threads' parts of a Zarr output meet where its chunks do, and not where the input's do.
    assert computed(tmp_path)[1] <= ({1, 2} if out == "s.zarr" and not client else {1})


def test_an_error_names_its_sample(client, model):
    x = X.copy()
    x[12345, 6] = np.nan
    array = da.from_array(x, chunks=(2000, 10))
    with refused(match="NaN at sample 12345, feature 6"):
        streampca.fit(array, 4, client=client)
    with refused(match="NaN at sample 12345, feature 6"):
        model.project(array).compute()


def test_an_error_in_the_graph_comes_back(client):
    array = da.from_array(X, chunks=5000).map_blocks(lambda block: block.reshape(7), meta=X[:0])
    with pytest.raises(ValueError, match="cannot reshape"):
        streampca.fit(array, 4, client=client)


def test_results_are_lazy_and_keep_their_shapes(tmp_path):
    faces = X.reshape(-1, 6, 6).astype(np.float32)
    model, array = streampca.fit(faces, 4), logged(tmp_path, faces, (4000, 4, 6))
    scores, denoised = model.project(array), model.denoise(array)
    recovered = model.recover(scores, dtype="int16")
    assert computed(tmp_path) == (set(), set())
    assert (scores.chunks[0], scores.dtype) == (array.chunks[0], np.float32)
    np.testing.assert_allclose(scores.compute(), model.project(faces), atol=1e-5)
    np.testing.assert_allclose(denoised.compute(), model.denoise(faces), rtol=1e-6)
    assert np.array_equal(recovered.compute(), model.recover(scores.compute(), dtype="int16"))
    assert model.project(array[:0]).compute().shape == (0, 4)
    assert model.project(array, memory="1MB").chunksize[0] < 4000
    with refused(match="nothing to resume"):
        model.project(array, checkpoint=tmp_path)


def test_without_a_cluster_the_budget_holds():
    array = da.random.default_rng(0).random((400_000, 32), chunks=(8000, 16))  # 100 MB
    streampca.fit(array[:100], 2)  # imports
    tracemalloc.start()
    try:
        streampca.fit(array, 2, memory="16MB")
        assert tracemalloc.get_traced_memory()[1] < 16e6
    finally:
        tracemalloc.stop()
