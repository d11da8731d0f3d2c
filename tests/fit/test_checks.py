"""What the sums of squares hide: variances lost in rounding, underflow and overflow."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import streampca
from streampca import StreamPCAError, StreamPCAWarning
from tests.oracle import oracle, samples, variance_error

SOLVERS = ["covariance", "gram", "krylov"]


def hidden(shape):
    """Noise under a signal of rank 1, in every sample and feature alike."""
    rng = np.random.default_rng(0)
    return 1e8 * np.outer(*map(rng.standard_normal, shape)) + rng.standard_normal(shape)


@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
@pytest.mark.parametrize("shape", [(100, 12), (12, 100)])
@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize("options", [{}, {"center": False}, {"standardize": True}])
def test_a_variance_lost_in_rounding_is_found_by_reading_again(solver, shape, k, options):
    x = hidden(shape)
    model, truth = streampca.fit(x, k, solver=solver, **options), oracle(x, **options)
    assert variance_error(model, truth) <= model.info.error_estimate <= 1e-6
    np.testing.assert_allclose(model.components[:3], truth.components[:3], atol=1e-5)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array, da.from_array])
def test_it_is_found_with_weights_and_gaps_too(solver, kind):
    x, weights = hidden((60, 8)), np.arange(60) % 3
    truth = oracle(np.repeat(x[2:], weights[2:], axis=0))
    x[1, 4] = np.nan
    x = np.c_[x, np.full(60, np.nan)]
    model = streampca.fit(kind(x), 3, solver=solver, sample_weights=weights, missing="drop")
    assert variance_error(model, truth) < 1e-6


ONE_WAY = {
    "iterable": lambda x, k, **options: streampca.fit(iter(np.split(x, 4)), k, **options),
    "one pass": lambda x, k, **options: streampca.fit(x, k, passes=1, **options),
}
"""The fits that cannot read the data again in a finer way."""


@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize("way", ONE_WAY)
def test_otherwise_a_false_zero_is_refused(way, k):
    x = hidden((100, 12))
    with pytest.raises(StreamPCAError, match=r"component 2 of .* is not 0.*`n_components=1`"):
        ONE_WAY[way](x, k)
    assert variance_error(ONE_WAY[way](x, 1), oracle(x)) < 1e-6
    with pytest.warns(StreamPCAWarning, match="may be off"):
        model = ONE_WAY[way](x, k, strict=False)
    assert model.info.error_estimate >= 1 > 1e-6 > model.truncate(1).info.error_estimate


def shares(rng):
    return rng.dirichlet(np.ones(6), 200)


def peaks(rng):
    """Spectra with no noise, whose tails are far too small to be squared."""
    return np.exp(-((np.linspace(-4, 30, 40) - rng.normal(size=(200, 1)) / 4) ** 2))


ILL_CONDITIONED = {
    "shares to 6 decimals": lambda rng: shares(rng).round(6),
    "shares to 9 decimals": lambda rng: shares(rng).round(9),
    "shares from float32": lambda rng: shares(rng).astype("f4").astype("f8"),
    "mixtures to 8 decimals": lambda rng: (shares(rng)[:, :3] @ rng.random((3, 20))).round(8),
    "powers": lambda rng: rng.random((200, 1)) ** np.arange(1, 16),
    "peaks": peaks,
    "very different units": lambda rng: rng.normal(size=(200, 8)) * np.logspace(5, -4, 8),
}
WAYS = ONE_WAY | {
    "array": streampca.fit,
    "krylov": lambda x, k: streampca.fit(x, k, solver="krylov"),
    "gram": lambda x, k: streampca.fit(x, k, solver="gram"),
    "moments": lambda x, k: streampca.fit(streampca.accumulate(x), k),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ILL_CONDITIONED)
def test_keeping_all_components_of_ill_conditioned_data_raises_no_alarm(name, way):
    x = ILL_CONDITIONED[name](np.random.default_rng(0))
    truth = oracle(x).variance
    for k in (None, x.shape[1]):
        found = WAYS[way](x, k).explained_variance
        np.testing.assert_allclose(found, truth, rtol=1e-6, atol=1e-13 * truth[0])


@pytest.mark.parametrize("way", WAYS)
def test_inaccurate_variances_that_were_asked_for_are_mended_or_refused_with_remedies(way):
    x = ILL_CONDITIONED["powers"](np.random.default_rng(0))
    if way in ("array", "gram", "krylov"):
        assert variance_error(WAYS[way](x, 9), oracle(x)) < 1e-9
        return
    with pytest.raises(StreamPCAError, match=r"`n_components=\d`.*`tol=") as caught:
        WAYS[way](x, 9)
    k = int(str(caught.value).split("`n_components=")[1][0])
    assert variance_error(WAYS[way](x, k), oracle(x)) < 1e-6


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_true_zeros_stay_zero_beside_tiny_features(solver):
    rng = np.random.default_rng(0)
    x = rng.random((30, 3)) @ peaks(rng)[:3]
    model = streampca.fit(x, 5, solver=solver)
    assert variance_error(model, oracle(x)) < 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("seed", range(12))
def test_true_zeros_raise_no_alarm(solver, seed):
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
def test_squares_that_underflow_in_float32_are_refused(solver, standardize, size):
    x = (samples(300, 8) * size).astype("f4")
    options = {"solver": solver, "standardize": standardize, "precision": "float32"}
    try:
        model = streampca.fit(x, 3, **options)
    except StreamPCAError as error:
        assert 'precision="float64"' in str(error)
        assert size < 1e-15 or "underflow" not in str(error)
    else:
        assert variance_error(model, oracle(x, standardize=standardize)) < 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
def test_so_are_values_that_float32_cannot_hold(solver):
    with pytest.raises(StreamPCAError, match='precision="float64"'):
        streampca.fit(samples(300, 8) * 1e-50, 3, solver=solver, precision="float32")


@pytest.mark.parametrize("feature", [0, 1])
def test_one_tiny_feature_is_standardised_like_the_others(feature, monkeypatch):
    monkeypatch.setattr("streampca._numerics.kernels.float32.WORTHWHILE", 0)
    x = samples(6000, 80, dtype="f4")
    x[:, feature] *= 1e-25
    model = streampca.fit(x, 3, standardize=True)
    assert variance_error(model, oracle(x, standardize=True)) < 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("units", [1e-170, 1e200, np.array([1e-200, 1, 1e250, 1e-160])], ids=str)
def test_standardised_features_may_have_any_units(solver, units):
    x = samples(100, 4, offset=3)
    truth = oracle(x, 2, standardize=True)
    model = streampca.fit(x * units, 2, standardize=True, solver=solver)
    assert variance_error(model, truth) < 1e-10
    np.testing.assert_allclose(model.std / units, truth.std)
    np.testing.assert_allclose(model.project(x * units), truth.scores, atol=1e-9)


def test_a_deviation_that_is_too_small_to_divide_by_is_refused():
    with pytest.raises(StreamPCAError, match="squares underflow"):
        streampca.fit(samples(100, 4) * [1, 1, 1, 1e-310], 2, standardize=True)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("unit", "fault"), [(1e-170, "underflow"), (1e200, "overflow")])
def test_variances_that_float64_cannot_hold_are_refused(unit, fault, way):
    with pytest.raises(StreamPCAError, match=f"squares {fault}.* Scale the data"):
        WAYS[way](samples(100, 4) * unit, 2)


@pytest.mark.parametrize(("size", "weight"), [(1e-24, 1), (1e-36, 1), (1e14, 1e-44), (1e-14, 1e40)])
@pytest.mark.parametrize("whiten", [False, True])
def test_projection_in_float32_does_not_underflow(size, weight, whiten, monkeypatch):
    monkeypatch.setattr("streampca._model.verb._FLOAT32_ABOVE", 0)
    x = (samples(300, 8) * size).astype("f4")
    model = streampca.fit(x, 3, feature_weights=np.full(8, weight), whiten=whiten)
    for call in (model.project, model.denoise):
        exact = call(x.astype("f8"))
        np.testing.assert_allclose(call(x), exact, atol=1e-5 * abs(exact).max())


@pytest.mark.parametrize(("solver", "shape"), [("covariance", (3000, 120)), ("gram", (120, 3000))])
def test_reading_again_stays_within_the_budget(solver, shape):
    x = hidden(shape)
    streampca.fit(x[:20, :20], 3, solver=solver)  # imports are no part of the budget
    tracemalloc.start()
    try:
        model = streampca.fit(x, 3, solver=solver, memory="2MB", workers=1)
        assert tracemalloc.get_traced_memory()[1] <= 2e6
    finally:
        tracemalloc.stop()
    assert variance_error(model, oracle(x)) < 1e-6
    with pytest.raises(StreamPCAError, match="enough `memory=`"):
        streampca.fit(x, 3, solver=solver, memory="1.3MB")
