"""The limits of T² and Q depend on the model alone, and flag about `alpha` of data like its own."""

import pickle
from dataclasses import replace

import h5py
import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import streampca
from streampca._engine.engine import Engine
from streampca._numerics.quantiles import tables
from tests.public import refused


def gaussian(n, d=40, seed=0):
    loadings = np.random.default_rng(99).normal(size=(3, d))
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 3)) @ loadings + 0.1 * rng.normal(size=(n, d))


def counts(n, d=30, seed=0):
    loadings = np.random.default_rng(99).random((2, d))
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.lognormal(size=(n, 2)) @ loadings).astype(float)


def with_gaps(x, share):
    return np.where(np.random.default_rng(5).random(x.shape) < share, np.nan, x)


def limits(model, like, alpha=0.01):
    found = model.outliers(like[:1], alpha=alpha)
    return found.t2_limit, found.q_limit, found.q_method


def assert_about_alpha(found, names=("t2_limit", "q_limit"), within=2.0):
    for name in names:
        assert 1 / within < found.flagged[name] / found.n_samples / found.alpha < within, name


def in_gzip(x, path, chunks):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=x, chunks=chunks, compression="gzip", compression_opts=1)
    return path


FITS = {
    "covariance": lambda x: streampca.fit(x, 3),
    "krylov": lambda x: streampca.fit(x, 3, solver="krylov"),
    "uncentred": lambda x: streampca.fit(x, 3, center=False),
    "standardized": lambda x: streampca.fit(x, 3, standardize=True, whiten=True),
    "sparse steps": lambda x: streampca.fit(scipy.sparse.csr_array(x), 3, steps="zscore"),
    "iterable": lambda x: streampca.fit(iter(np.array_split(x, 7)), 3, steps="asinh=10"),
    "truncated": lambda x: streampca.fit(x, 8).truncate(3),
    "small budget": lambda x: streampca.fit(x, 3, memory="2MB"),
}


@pytest.mark.parametrize("make", [gaussian, counts])
@pytest.mark.parametrize("fit", FITS)
def test_about_alpha_of_new_samples_is_flagged(make, fit):
    model, new = FITS[fit](make(10_000)), make(5000, seed=1)
    for alpha in (0.01, 0.1):
        found = model.outliers(new, alpha=alpha)
        assert found.q_method == "sampled"
        assert_about_alpha(found)


@pytest.mark.parametrize(
    ("n", "d", "k", "solver"),
    [(600, 200, 40, "covariance"), (200, 600, 20, "gram"), (200, 600, 200, "gram")],
)
def test_the_limit_allows_for_the_noise_that_a_model_has_fitted(n, d, k, solver):
    found = streampca.fit(gaussian(n, d), k, solver=solver).outliers(
        gaussian(1000, d, 1), alpha=0.1
    )
    assert_about_alpha(found, ["q_limit"], within=3)


@pytest.mark.parametrize(
    ("name", "options", "k"),
    [
        ("usps.h5", {"dataset": "train/data"}, 40),
        ("COIL20.mat", {"dataset": "X"}, 10),
        ("CuZn_EELS_mapping_tutorial.hspy", {"sample_axes": (0, 1)}, 3),
    ],
)
def test_about_alpha_of_real_samples_is_flagged(real, name, options, k):
    source = streampca.open(real / name, **options)
    x = np.random.default_rng(0).permutation(np.reshape(source, (source.n_samples, -1)))
    fitted, new = np.array_split(x, 2)
    assert_about_alpha(streampca.fit(fitted, k).outliers(new, alpha=0.03), within=2.5)


@pytest.mark.parametrize(
    "fit", [*FITS.values(), lambda x: streampca.fit(streampca.accumulate(x), 3)]
)
def test_a_fault_in_every_sample_does_not_move_the_limits(fit):
    model, good = fit(gaussian(400)), gaussian(200, seed=1)
    found = model.outliers(good + 3 * (np.arange(40) == 7))
    assert (found.t2_limit, found.q_limit, found.q_method) == limits(model, good)
    assert found.flagged["q_limit"] > 150


@pytest.mark.parametrize(("n", "bad"), [(30, 1), (2000, 60)])
def test_gross_outliers_in_the_fit_do_not_set_the_limit(n, bad):
    x = gaussian(n)
    x[:bad] += 0.5 * np.random.default_rng(1).normal(size=(bad, 40))
    found = streampca.fit(x, 3).outliers(x)
    assert (found.q[:bad] > found.q_limit).all()
    assert found.flagged["q_limit"] <= bad + 0.02 * n


@pytest.mark.parametrize(
    ("missing", "fitted", "share"),
    [("em", 0, 0.1), ("em", 0, 0.6), ("em", 0.3, 0.5), ("mean", 0, 0.08), ("mean", 0.08, 0.08)],
)
def test_one_limit_serves_samples_with_gaps(missing, fitted, share):
    model = streampca.fit(with_gaps(gaussian(2000), fitted), 3, missing=missing)
    new = with_gaps(gaussian(2000, seed=1), share)
    assert_about_alpha(model.outliers(new, alpha=0.05), within=2.5)
    bad = new + np.random.default_rng(2).normal(0, 0.4, new.shape)
    assert model.outliers(bad).flagged["q_limit"] > 1900


@pytest.mark.parametrize("k", [3, 20, 40])
def test_a_sample_with_too_few_values_to_judge_is_not_flagged(k):
    found = streampca.fit(gaussian(2000), k).outliers(
        with_gaps(gaussian(500, seed=1), 0.9), missing="em"
    )
    assert found.n_samples > 480 and found.flagged["q_limit"] <= 10


@pytest.mark.parametrize("left_out", ["weight 0", "small weight", "dropped"])
def test_samples_count_as_they_did_in_the_fit(left_out):
    x, weights = gaussian(4000), np.ones(4000)
    x[::2] *= 3
    if left_out == "dropped":
        x[::2, 0] = np.nan
    else:
        weights[::2] = 1e-4 * (left_out == "small weight")
    model = streampca.fit(x, 3, sample_weights=weights, missing="drop")
    assert_about_alpha(model.outliers(gaussian(4000, seed=1), alpha=0.05))


def test_the_limit_is_that_of_leaving_each_sample_out():
    x = gaussian(39, 100)
    left_out = [streampca.fit(np.delete(x, at, 0), 3).outliers(x[at]).q for at in range(39)]
    assert limits(streampca.fit(x, 3), x, 0.5)[1] == pytest.approx(np.median(left_out), rel=0.01)


def test_limits_rise_as_alpha_falls_and_follow_the_units():
    x = counts(300)
    models = [streampca.fit(x * unit, 3) for unit in (1, 1e-100, 1e100)]
    found = np.array([[limits(it, x * 0, 10.0**-e)[:2] for e in range(1, 9)] for it in models])
    assert (np.diff(found, axis=1) > 0).all()
    np.testing.assert_allclose(found[1:, :, 1] / [[1e-200], [1e200]], found[[0, 0], :, 1])


def test_many_components_are_tabled_as_a_few_are(monkeypatch):
    squares = np.random.default_rng(0).chisquare(1, (7, 50))
    given = squares, np.ones(50), np.ones(50), np.arange(90.0, 20, -10), np.ones(7), 50, 1e-15
    whole = tables(*given)
    monkeypatch.setattr("streampca._numerics.quantiles._PIECE", 3 * 57)
    np.testing.assert_allclose(tables(*given), whole)


def test_limits_survive_files_pickles_truncation_and_rotation(tmp_path):
    x = counts(1000)
    model = streampca.fit(x, 5)
    model.truncate(2).save(tmp_path / "two.h5")
    model.rotate().save(tmp_path / "rotated.h5")
    assert limits(pickle.loads(pickle.dumps(model)), x) == limits(model, x)
    assert limits(streampca.fit(x, 5), x) == limits(model, x)
    assert limits(streampca.load(tmp_path / "rotated.h5")._model, x) == limits(model, x)
    assert limits(streampca.load(tmp_path / "two.h5"), x) == limits(model.truncate(2), x)
    assert limits(model.truncate(2), x)[:2] == pytest.approx(limits(streampca.fit(x, 2), x)[:2])
    with h5py.File(tmp_path / "two.h5", "r+") as file:
        file["quantiles"][1, 1, -1] = 1e-9
        del file["quantiles"].attrs["crc32"]
    with refused("damaged: its quantiles"):
        streampca.load(tmp_path / "two.h5")


@pytest.mark.parametrize(
    ("rows", "method"), [(500, "sampled"), (2000, "sampled"), (8000, "gaussian")]
)
def test_only_a_small_part_of_large_data_is_read_again(tmp_path, monkeypatch, rows, method):
    monkeypatch.setattr("streampca._fit.limit_samples._FREE", 2**16)
    monkeypatch.setattr("streampca._fit.limit_samples._OPENING", 2**12)
    monkeypatch.setattr("streampca._fit.fill_values._SMALL", 0)
    x, read, first = gaussian(8000, 10), [], Engine._first_block
    monkeypatch.setattr(
        Engine, "_first_block", lambda it, at: read.append(len(at)) or first(it, at)
    )
    model = streampca.fit(in_gzip(x, tmp_path / "x.h5", (rows, 5)), 3)
    assert model.info.passes == 1 and sum(read) < 1000
    found = model.outliers(x, alpha=0.05)
    assert found.q_method == method
    assert_about_alpha(found)


@pytest.mark.parametrize(("n", "d", "k"), [(4000, 40, 3), (4000, 40, 10), (200, 300, 3)])
def test_moments_give_limits_that_hold_for_gaussian_data(n, d, k):
    x = gaussian(n, d)
    model = streampca.fit(streampca.accumulate(x), k)
    found = model.outliers(gaussian(4000, d, 1), alpha=0.05)
    assert found.q_method == "gaussian"
    assert_about_alpha(found, ["q_limit"])
    f = scipy.stats.f.ppf(0.95, k, n - k)
    assert found.t2_limit == pytest.approx(k * (n**2 - 1) / (n * (n - k)) * f)
    model.outliers(np.concatenate([x, 3 * x]))  # faults are no reason for doubt


def test_gaussian_limits_are_refused_for_data_that_shows_them_wrong(tmp_path):
    x = counts(2000)
    model = streampca.fit(streampca.accumulate(x), 2)
    with refused("only for Gaussian data.* Fit again.* `strict=False`"):
        model.outliers(x, out=tmp_path / "out.h5")
    assert not list(tmp_path.iterdir())
    with pytest.warns(streampca.StreamPCAWarning, match="only for Gaussian data"):
        assert model.outliers(x, strict=False).flagged["q_empirical_limit"] == 20
    assert np.isfinite(streampca.StreamingPCA(2).partial_fit(x).score(x))


def test_with_only_the_leading_variances_the_limit_is_a_bound():
    x = gaussian(2000)
    found = replace(streampca.fit(x, 3), _quantiles=None, _spectrum=None).outliers(x)
    assert (found.q_method, found.flagged["q_limit"]) == ("bound", 0)


@pytest.mark.parametrize("stored", ["memory", "sparse", "file"])
def test_the_limits_do_not_depend_on_the_workers(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("streampca._fit.limit_samples._WORTH_A_THREAD", 1e-9)
    monkeypatch.setattr("streampca._numerics.quantiles._PIECE", 2**12)
    data = x = counts(20_000)
    if stored == "sparse":
        data = scipy.sparse.csr_array(x)
    elif stored == "file":
        data = in_gzip(x, tmp_path / "x.h5", (100, 30))
    one, four = (limits(streampca.fit(data, 20, workers=n), x) for n in (1, 4))
    assert one[2] == four[2] == limits(streampca.fit(x[:500], 20), x)[2]
    np.testing.assert_allclose(one[:2], four[:2], rtol=1e-9)
