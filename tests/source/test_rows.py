"""`rows` picks samples as `columns` does features; names join and project unlike features."""

import anndata
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import streampca
from streampca import StreamPCAWarning
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

X = samples(60, 8) * (samples(60, 8, seed=1) > -0.2)
MASK = np.arange(60) % 3 > 0
GENES = [*"abcdefgh"]


def cells(path, x=X, genes=GENES):
    obs = pd.DataFrame({"keep": MASK, "w": np.arange(60) % 4}, [f"c{i}" for i in range(60)])
    anndata.AnnData(scipy.sparse.csr_matrix(x), obs, pd.DataFrame(index=genes)).write_h5ad(path)
    return path


@pytest.mark.parametrize(
    ("rows", "index"),
    [
        ("5:50:2,-1", [*range(5, 50, 2), 59]),
        (slice(10, None), slice(10, None)),
        (range(59, 20, -2), range(59, 20, -2)),
        (MASK, MASK),
        ("obs/keep", MASK),
        ("keep", MASK),
        (["c9", "c3", "c40", "c7"], [9, 3, 40, 7]),
        (pd.Series(MASK, [f"c{i}" for i in range(60)])[::-1], MASK),
    ],
)
def test_every_spelling_in_every_call(rows, index, tmp_path):
    path, part = cells(tmp_path / "x.h5ad"), X[index]
    assert (streampca.open(path, rows=rows)[:] == part).all()
    model = streampca.fit(path, 2, rows=rows)
    assert variance_error(model, oracle(part, 2)) < 1e-10
    assert streampca.accumulate(path, rows=rows).n_samples == len(part)
    assert len(model.project(path)) == 60
    np.testing.assert_allclose(model.project(path, rows=rows), model.project(part), atol=1e-12)
    np.testing.assert_allclose(model.denoise(path, rows=rows), model.denoise(part), atol=1e-12)
    np.testing.assert_allclose(model.outliers(path, rows=rows).q, model.outliers(part).q, atol=1e-9)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csc_array, da.from_array, iter])
def test_every_solver_and_layout(layout, solver):
    data = layout(np.split(X, 4) if layout is iter else X)
    model = streampca.fit(data, 2, rows=MASK, solver=solver)
    assert variance_error(model, oracle(X[MASK], 2)) < 1e-8
    np.testing.assert_allclose(
        model.recover(s := model.project(X), rows=[4, 2]), model.recover(s)[[4, 2]]
    )


def test_weights_are_for_all_the_samples_or_for_those_picked(tmp_path):
    path, weights, rows = cells(tmp_path / "x.h5ad"), np.arange(60) % 4, np.arange(50, 5, -1)
    truth = oracle(np.repeat(X[rows], weights[rows], axis=0), 2)
    for given in "obs/w", weights, weights[rows]:
        assert (
            variance_error(streampca.fit(path, 2, rows=rows, sample_weights=given), truth) < 1e-10
        )


def test_a_mask_of_pixels_leaves_a_model_for_whole_cubes():
    cube = X.reshape(6, 10, 8)
    model = streampca.fit(cube, 2, sample_axes=(0, 1), rows=MASK.reshape(6, 10))
    assert variance_error(model, oracle(X[MASK], 2)) < 1e-10
    assert model.project(cube).shape == (6, 10, 2)


def test_a_condition_on_a_coordinate(tmp_path):
    times = pd.date_range("2000-01-01", periods=60, freq="MS")
    field = xr.DataArray(X.T, {"time": times}, ("x", "time"))
    model = streampca.fit(field, 2, sample_axes="time", rows=field.time.dt.month < 4)
    assert variance_error(model, oracle(X[times.month < 4], 2)) < 1e-10
    model.project(field, rows="0:5", out=tmp_path / "scores.nc")
    with xr.open_dataset(tmp_path / "scores.nc") as scores:
        assert (scores.time == times[:5]).all()


def test_chunks_without_a_wanted_sample_are_not_read(tmp_path):
    x = samples(3000, 512)
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        stored = file.create_dataset("X", data=x, chunks=(500, 512), compression="gzip")
        stored.id.write_direct_chunk((1000, 0), b"damaged")
    rows = np.r_[0:900:2, 1600:3000:3]
    assert variance_error(streampca.fit(path, 2, rows=rows), oracle(x[rows], 2)) < 1e-10


def test_scores_in_anndata_keep_the_names_of_their_cells(tmp_path):
    path = cells(tmp_path / "x.h5ad")
    streampca.fit(path, 2).project(path, rows="keep", out=tmp_path / "s.h5ad")
    assert list(anndata.read_h5ad(tmp_path / "s.h5ad").obs_names[:3]) == ["c1", "c2", "c4"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (60, "`rows=` has index 60, but there are 60 samples"),
        ([1, 1], "picks sample 1 more than once"),
        (MASK[1:], "a mask of 59 for 60 samples"),
        (MASK & False, "picks none"),
        ("obs/w", "not all true or false"),
        ("obs/kept", 'no dataset "obs/kept"'),
        ("c100", "names no sample"),
    ],
)
def test_refusals(rows, message, tmp_path):
    with refused(message):
        streampca.fit(cells(tmp_path / "x.h5ad"), rows=rows)


def test_files_with_other_features_are_joined_by_name(tmp_path):
    paths = [
        cells(tmp_path / "0.h5ad"),
        cells(tmp_path / "1.h5ad", 2 * X[:, 6:0:-1], GENES[6:0:-1]),
    ]
    model = streampca.fit(paths, 2, columns=["f", "b", "c"])
    assert variance_error(model, oracle(np.r_[X, 2 * X][:, [5, 1, 2]], 2)) < 1e-10
    np.testing.assert_allclose(model.project(paths), model.project(np.r_[X, 2 * X][:, [5, 1, 2]]))


@pytest.mark.parametrize("steps", [(), "asinh=1,keep=b,c,d,e,zscore"])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_query_that_lacks_features(steps, sparse, tmp_path):
    model = streampca.fit(frame := pd.DataFrame(X, columns=GENES), 2, steps=steps)
    query = frame[[*"hgedba"]]
    query = cells(tmp_path / "q.h5ad", query.values, list(query)) if sparse else query
    with refused('lacks 2 of the model\'s 8 features.*missing="mean"'):
        model.project(query)
    with pytest.warns(StreamPCAWarning, match="lacks 2 of the model's 8 features, such as 'c'"):
        scores = model.project(query, missing="mean")
    means = np.sinh(np.arcsinh(frame).mean()) if steps else frame.mean()
    np.testing.assert_allclose(scores, model.project(frame.assign(**means[["c", "f"]])), atol=1e-12)
