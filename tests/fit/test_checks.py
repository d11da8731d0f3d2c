"""What the sums of squares hide: a few wild samples, variances lost in rounding, and underflow."""

import warnings

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse

import streampca
from streampca import StreamPCAWarning
from tests.oracle import oracle, samples, variance_error

SOLVERS = ["covariance", "gram", "krylov"]


def warned(call, *args, **options):
    """The result, and the text of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StreamPCAWarning)
        result = call(*args, **options)
    return result, "\n".join(str(each.message) for each in caught)


def with_fill(rows=700, value=-9999.0, n=1000, d=20):
    x = samples(n, d, offset=15)
    x[rows] = value
    return x


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("value", [-9999, 1e20])
def test_a_row_of_fill_values_is_named(solver, value):
    model, said = warned(streampca.fit, with_fill(value=value), 3, solver=solver)
    assert said.startswith("One sample makes over 99.9% of the variance: sample 700 of the array.")
    assert "\n".join(model.info.warnings) == said


def test_samples_are_named_by_their_files(tmp_path):
    for at, part in enumerate(np.split(with_fill([100, 690, 700]), 2)):
        with h5py.File(tmp_path / f"{at}.h5", "w") as file:
            file.create_dataset("X", data=part, compression="gzip")
    named = r"3 samples .*: sample 100 of .*0.h5:/X; samples 190, 200 of .*1.h5:/X\."
    with pytest.warns(StreamPCAWarning, match=named):
        streampca.fit(tmp_path / "*.h5", 1)


def test_samples_of_a_dask_array_are_named():
    with pytest.warns(StreamPCAWarning, match="One sample .*sample 700 of"):
        streampca.fit(da.from_array(with_fill(), (300, 8)), 1)


def test_header_rows_are_named_with_no_further_pass():
    x = samples(1000, 20)
    x[:2] = np.linspace(400, 700, 20), np.linspace(900, 100, 20)
    with pytest.warns(StreamPCAWarning, match="2 samples make .*: samples 0, 1 of the array"):
        assert streampca.fit(x, 3).info.passes == 1


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}, {"workers": 2}])
def test_fill_values_in_many_features_are_counted(options):
    x = samples(70_000, 30, dtype="f4")
    x[np.arange(300) * 200 + 99, np.arange(300) % 30] = -9999
    with pytest.warns(StreamPCAWarning, match="300 samples make .*; and 295 more"):
        assert streampca.fit(x, 2, **options).info.passes == 2


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("missing", ["error", "mean", "drop"])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_missing_values_and_sparse_data_hide_nothing(kind, missing, solver):
    x = with_fill()
    x[:, 3] = np.nan
    x[::50, 5] = np.nan if missing != "error" else 0
    x[700, 5] = 0
    with pytest.warns(StreamPCAWarning, match="One sample .*sample 700 of"):
        streampca.fit(kind(x), 1, missing=missing, solver=solver)


@pytest.mark.parametrize("passes", [1, 2])
def test_a_count_of_passes_is_kept(passes):
    with pytest.warns(StreamPCAWarning, match="A few samples seem .* Leave out `passes=`"):
        assert streampca.fit(with_fill(), 2, passes=passes).info.passes == passes


def test_the_remedies_work():
    x = with_fill(0)
    streampca.fit(x, 2, sample_weights=np.arange(1000) != 0)
    x[0, 0] = np.nan
    assert streampca.fit(x, 2, missing="drop").n_samples == 999
    x[0] = [1e9, *x[1, 1:]]
    assert streampca.fit(x, 2, feature_weights=np.arange(20) != 0).info.passes == 1


def test_streams_and_moments_name_them_too():
    x, named = with_fill(2700, n=3000), "One sample .*sample 2700 of"
    with pytest.warns(StreamPCAWarning, match=named):
        assert streampca.fit(iter(np.split(x, 30)), 2, memory="400kB").info.passes == 1
    with pytest.warns(StreamPCAWarning, match=named):
        streampca.accumulate(iter(np.split(x, 30)), memory="400kB")
    with pytest.warns(StreamPCAWarning, match=named):
        second = streampca.accumulate(x, shard=(1, 2))
    moments = streampca.accumulate(x, shard=(0, 2)) + second
    with pytest.warns(StreamPCAWarning, match=named):
        assert streampca.fit(moments, 2).info.warnings


def test_a_sample_that_dominates_only_its_own_batch_is_not_named():
    x = samples(3000, 20)
    x[:1000] /= 1000
    x[100] = 3
    assert not streampca.fit(iter(np.split(x, 30)), 2, memory="400kB").info.warnings


ORDINARY = {
    "one direction": lambda rng: (
        rng.normal(size=(3000, 1)) * np.ones(6) + rng.random((3000, 6)) / 1e4
    ),
    "heavy tails": lambda rng: rng.lognormal(size=(3000, 4)),
    "counts": lambda rng: rng.negative_binomial(0.1, 0.05, (3000, 20)),
    "a trend": lambda rng: np.arange(3000)[:, None] ** 3.0 * rng.normal(1, 0.01, (3000, 5)),
    "a random walk": lambda rng: rng.normal(size=(3000, 2)).cumsum(axis=0),
    "two classes": lambda rng: rng.normal(size=(3000, 5)) + 1000 * (rng.random((3000, 1)) < 0.2),
    "rare events": lambda rng: rng.random((3000, 5)) * (rng.random((3000, 1)) < 0.01),
    "very few": lambda rng: rng.normal(size=(4, 3)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_data_gets_no_warning_and_no_further_pass(name):
    for seed in range(20):
        info = streampca.fit(ORDINARY[name](np.random.default_rng(seed)), 1).info
        assert (info.passes, info.warnings) == (1, ())


def hidden(shape):
    """Noise under a signal of rank 1, in every sample and feature alike."""
    rng = np.random.default_rng(0)
    return 1e9 * np.outer(*map(rng.standard_normal, shape)) + rng.standard_normal(shape)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("shape", [(300, 20), (20, 300)])
@pytest.mark.parametrize("options", [{}, {"center": False}, {"standardize": True}])
def test_a_variance_lost_in_rounding_is_not_silently_zero(solver, shape, options):
    x = hidden(shape)
    assert oracle(x, **options).variance[1] > 0
    with pytest.warns(StreamPCAWarning, match="component 2 of 3 may be off"):
        model = streampca.fit(x, 3, solver=solver, **options)
    assert model.info.error_estimate >= 1 > 1e-6 > model.truncate(1).info.error_estimate


def test_nor_is_it_in_a_stream():
    with pytest.warns(StreamPCAWarning, match="given as 0 is not 0"):
        streampca.fit(iter(np.split(hidden((300, 20)), 3)), 3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(12))
def test_true_zeros_get_no_warning(solver, seed):
    rng = np.random.default_rng(seed)
    n, d = [(200, 30), (30, 200)][seed % 2]
    x = rng.normal(size=(n, 4)) * np.logspace(0, -(seed % 4), 4) @ rng.normal(size=(4, d))
    x += [0, 10, 1e6][seed % 3]
    model = streampca.fit(x, 7, solver=solver, standardize=seed > 5)
    assert np.count_nonzero(model.explained_variance) == 4
    one_hot = np.eye(6, dtype=np.uint8)[rng.integers(0, 6, 200)]
    assert streampca.fit(one_hot, solver=solver).explained_variance[5] == 0


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("size", [1e-15, 1e-19, 1e-21, 1e-24, 1e-36])
def test_squares_that_underflow_in_float32_give_a_warning(solver, standardize, size):
    x = (samples(300, 8) * size).astype("f4")
    options = {"solver": solver, "standardize": standardize, "precision": "float32"}
    model, said = warned(streampca.fit, x, 3, **options)
    right = variance_error(model, oracle(x, standardize=standardize)) < 1e-6
    assert right or 'precision="float64"' in said
    assert size < 1e-15 or "underflow" not in said


@pytest.mark.parametrize("solver", SOLVERS)
def test_so_do_values_that_float32_cannot_hold(solver):
    _, said = warned(streampca.fit, samples(300, 8) * 1e-50, 3, solver=solver, precision="float32")
    assert 'precision="float64"' in said


@pytest.mark.parametrize("feature", [0, 1])
def test_one_tiny_feature_is_standardised_like_the_others(feature, monkeypatch):
    monkeypatch.setattr("streampca._numerics.kernels.float32.WORTHWHILE", 0)
    x = samples(6000, 80, dtype="f4")
    x[:, feature] *= 1e-25
    model = streampca.fit(x, 3, standardize=True)
    assert variance_error(model, oracle(x, standardize=True)) < 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
def test_squares_that_underflow_in_float64_give_a_warning(solver):
    _, said = warned(streampca.fit, samples(100, 4) * 1e-170, 2, standardize=True, solver=solver)
    assert "underflow, so variances are lost. Scale the data up." in said


@pytest.mark.parametrize(("size", "weight"), [(1e-24, 1), (1e-36, 1), (1e14, 1e-44), (1e-14, 1e40)])
@pytest.mark.parametrize("whiten", [False, True])
def test_projection_in_float32_does_not_underflow(size, weight, whiten, monkeypatch):
    monkeypatch.setattr("streampca._model.verb._FLOAT32_ABOVE", 0)
    x = (samples(300, 8) * size).astype("f4")
    model = streampca.fit(x, 3, feature_weights=np.full(8, weight), whiten=whiten)
    for call in (model.project, model.denoise):
        exact = call(x.astype("f8"))
        np.testing.assert_allclose(call(x), exact, atol=1e-5 * abs(exact).max())
