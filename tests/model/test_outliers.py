import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray

import streampca
from streampca._numerics.outliers import Distances
from tests.oracle import oracle, samples

LIMITS = "t2_limit", "q_limit", "t2_empirical_limit", "q_empirical_limit"


def direct(fitted, x, k, center=True, feature_weights=None, **options):
    truth = oracle(fitted, k, center=center, feature_weights=feature_weights, **options)
    z = (
        (x - truth.mean * center)
        / truth.scale
        * (1 if feature_weights is None else feature_weights)
    )
    scores = z @ truth.components.T
    return scores**2 @ (1 / truth.variance), ((z - scores @ truth.components) ** 2).sum(axis=1)


def assert_distances(found, wanted, rtol=1e-8):
    np.testing.assert_allclose(found.t2, wanted[0], rtol=rtol)
    np.testing.assert_allclose(found.q, wanted[1], rtol=rtol)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"center": False}, {"standardize": True, "feature_weights": np.arange(12.0)}],
    ids=["plain", "uncentred", "weighted"],
)
def test_distances_are_those_of_the_space_that_was_decomposed(layout, whiten, options):
    x = samples(400, 12) * (samples(400, 12, seed=1) > 0.2)
    x[:, 3] += 50
    new = x[300:].copy()
    found = streampca.fit(x[:300], 4, whiten=whiten, **options).outliers(layout(new))
    assert_distances(found, direct(x[:300], x[300:], 4, **options))
    assert (new == x[300:]).all()


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_q_keeps_its_digits_beside_a_far_larger_signal(layout, solver):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 3)) @ rng.standard_normal((3, 40)) + 5
    x += 1e-8 * rng.standard_normal(x.shape)
    found = streampca.fit(x, 3, solver=solver).outliers(layout(x))
    assert_distances(found, direct(x, x, 3), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_narrow_input_is_measured_in_float64(dtype):
    x = samples(500, 20, dtype=dtype, offset=1e4)
    assert_distances(streampca.fit(x, 5).outliers(x), direct(x, x, 5), rtol=1e-6)


@pytest.mark.parametrize("whiten", [False, True])
def test_a_step_along_a_component_with_no_variance_shows_in_q(whiten):
    x = samples(200, 3)[:, [0, 1, 2, 2]]
    model = streampca.fit(x, whiten=whiten)
    clean, moved = model.outliers(x), model.outliers(x + np.array([0, 0, 0.1, -0.1]))
    assert clean.flagged["q_limit"] == 0
    assert clean.t2.sum() == pytest.approx(3 * 199)
    assert moved.flagged["q_limit"] == 200
    np.testing.assert_allclose(moved.q, 0.02)
    np.testing.assert_allclose(moved.t2, clean.t2)


def test_a_model_of_every_direction_leaves_no_residual():
    x = samples(200, 5)
    found = streampca.fit(x).outliers(x)
    assert not found.q.any()
    assert found.flagged["q_limit"] == found.flagged["q_empirical_limit"] == 0


def test_constant_data_has_no_outliers():
    x = np.full((20, 3), 0.1)
    assert not any(streampca.fit(x, 2).outliers(x).flagged.values())


def test_absent_features_take_no_part_and_dropped_samples_give_nan():
    x = samples(300, 8)
    x[:, 2], x[7, 5] = np.nan, np.nan
    found = streampca.fit(x, 3, missing="drop").outliers(x, alpha=0.1)
    rest = np.delete(np.delete(x, 2, axis=1), 7, axis=0)
    t2, q = direct(rest, rest, 3)
    assert_distances(found, (np.insert(t2, 7, np.nan), np.insert(q, 7, np.nan)))
    assert found.n_samples == 299
    assert found.q_empirical_limit == pytest.approx(np.quantile(q, 0.9, method="inverted_cdf"))


def test_gaps_are_refused_unless_the_model_or_the_call_allows_them():
    x = samples(300, 8)
    model = streampca.fit(x, 3)
    x[7, 5] = np.nan
    with pytest.raises(ValueError, match="NaN at sample 7, feature 5"):
        model.outliers(x)
    x[7, 6] = np.inf
    with pytest.raises(ValueError, match="infinity at sample 7, feature 6"):
        model.outliers(x, missing="mean")


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("missing", ["mean", "em"])
def test_only_samples_with_gaps_are_changed_by_allowing_them(layout, missing):
    x = samples(300, 8)
    model, gappy = streampca.fit(x, 3), x.copy()
    gappy[0], gappy[1, 2] = np.nan, np.nan
    found = model.outliers(layout(gappy), missing=missing)
    np.testing.assert_allclose(found.q[2:], direct(x, x, 3)[1][2:])
    assert np.isnan([found.t2[0], found.q[0]]).all() and found.n_samples == 299
    assert found.q[1] == pytest.approx(model.outliers(gappy[1:2], missing="em").q[0])
    scores = model.project(gappy, missing=missing)[1]
    assert found.t2[1] == pytest.approx(scores**2 @ (1 / model.explained_variance))


def spiked(n, tail, seed=0):
    deviations = np.sqrt(np.concatenate([[900, 600, 400], tail]))
    return np.random.default_rng(seed).standard_normal((n, len(deviations))) * deviations


@pytest.fixture(scope="module")
def leading():
    return streampca.fit(spiked(5000, np.ones(100)), 3, solver="krylov")


def test_on_counts_the_empirical_limits_hold_for_new_samples():
    rng = np.random.default_rng(0)
    x = rng.poisson(rng.lognormal(0, 1.2, (20_000, 2)) @ rng.random((2, 30))).astype(np.uint16)
    model = streampca.fit(x[:10_000], 2)
    seen, new = model.outliers(x[:10_000]), model.outliers(x[10_000:])
    assert seen.flagged["q_empirical_limit"] == seen.flagged["t2_empirical_limit"] == 100
    assert 60 < (new.q > seen.q_empirical_limit).sum() < 140
    assert 60 < (new.t2 > seen.t2_empirical_limit).sum() < 140


@pytest.mark.parametrize("name", ["out.h5", "out.zarr", "out.csv"])
def test_a_file_holds_the_same_values_and_limits(tmp_path, name):
    cube = samples(600, 8).reshape(20, 30, 8)
    model = streampca.fit(cube, 2, sample_axes=(0, 1))
    wanted, found = model.outliers(cube), model.outliers(cube, out=tmp_path / name)
    assert wanted.t2.shape == wanted.q.shape == (20, 30)
    assert found.flagged == wanted.flagged
    for stored, values in ((found.t2, wanted.t2), (found.q, wanted.q)):
        np.testing.assert_array_equal(np.ravel(stored), values.ravel())
        if name != "out.csv":
            assert stored.shape == (20, 30)
            assert all(stored.attrs[key] == getattr(wanted, key) for key in ("alpha", *LIMITS))
    with pytest.raises(ValueError, match="already exists"):
        model.outliers(cube, out=tmp_path / name)
    assert model.outliers(cube[:3], out=tmp_path / name, overwrite=True).q.n_samples == 90
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_results_join_the_data_in_its_file_with_its_labels(tmp_path):
    path, times = tmp_path / "data.nc", np.arange(50) * 2.0
    field = xarray.DataArray(samples(50, 6), {"time": times}, ("time", "x"), name="field")
    field.to_netcdf(path, engine="h5netcdf")
    found = streampca.fit(path, 2).outliers(path, out=path)
    with xarray.open_dataset(path, engine="h5netcdf") as file:
        assert file.q.dims == file.t2.dims == ("time",)
        assert file.q.attrs["q_limit"] == found.q_limit
        np.testing.assert_array_equal(file.field, field)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    x = np.random.default_rng(0).standard_normal((1_000_000, 2), np.float32)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = x
    model = streampca.fit(x[:1000], 1)
    model.outliers(x[:1000], out=tmp_path / "warm.h5")
    tracemalloc.start()
    found = model.outliers(tmp_path / "x.h5", out=tmp_path / "out.h5", memory="4MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
    assert found.q_empirical_limit == np.sort(found.q)[989_999]


def test_a_stopped_job_goes_on_from_its_checkpoint(tmp_path, monkeypatch):
    x = samples(3000, 400)
    model, starts, measure = streampca.fit(x[:100], 2), [], Distances.__call__
    wanted = model.outliers(x, workers=1)

    def failing_once(self, start, block, workspace):
        starts.append(start)
        if len(starts) == 3:
            raise KeyboardInterrupt
        return measure(self, start, block, workspace)

    monkeypatch.setattr(Distances, "__call__", failing_once)
    monkeypatch.setattr("streampca._engine.checkpoint.Keeper.due", lambda _: True)
    options = {"out": tmp_path / "out.h5", "checkpoint": tmp_path / "kept", "workers": 1}
    with pytest.raises(KeyboardInterrupt):
        model.outliers(x, **options)
    assert not options["out"].exists()
    found = model.outliers(x, **options)
    assert starts[3] == starts[2] > 0
    np.testing.assert_allclose(found.q, wanted.q, rtol=1e-12)
    assert not list(options["checkpoint"].iterdir())


@pytest.mark.parametrize("names", [(), ("out",), ("out", "checkpoint")])
def test_no_samples_give_no_empirical_limits(tmp_path, leading, names):
    found = leading.outliers(np.empty((0, 103)), **{name: tmp_path / name for name in names})
    assert found.q.shape == (0,)
    assert np.isnan(found.q_empirical_limit)


@pytest.mark.parametrize("alpha", [0, 1, 5, -0.1, np.nan, "0.01", None])
def test_alpha_must_be_a_share(leading, alpha):
    with pytest.raises(ValueError, match="`alpha=`"):
        leading.outliers(np.zeros((1, 103)), alpha=alpha)


def test_a_file_of_one_array_is_refused(tmp_path, leading):
    with pytest.raises(ValueError, match="one array, not t2 and q"):
        leading.outliers(np.zeros((1, 103)), out=tmp_path / "out.npy")
