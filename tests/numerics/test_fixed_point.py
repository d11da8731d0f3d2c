"""Fixed point is used only where it keeps the promise, and its estimate is held to the truth."""

from functools import partial

import numpy as np
import pytest

import streampca
from streampca._engine import checkpoint
from streampca._numerics.kernels import fixed, panels
from tests.engine.clusters import cut_small_data, shared_client
from tests.oracle import oracle, samples, variance_error

pytestmark = [
    pytest.mark.skipif(not panels.VARIANTS, reason="no integer kernel runs here"),
    pytest.mark.filterwarnings("ignore:.* of the variance. samples? "),  # of the spikes
]

N, D = 6000, 24


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    """Round data that is small enough for a test, on any processor."""
    monkeypatch.setattr(fixed, "WORTHWHILE", 0)
    monkeypatch.setattr(panels.Variant, "outruns_float32", True)


def with_spikes(x, rng):
    x[rng.integers(len(x), size=6), rng.integers(x.shape[1], size=6)] = 300
    return x


def with_a_burst(x, rng):
    x[3000:3060, :5] += 30 * rng.standard_normal((60, 1))
    return x


def with_a_wild_row(x, rng):
    x[4321] = 100 * rng.standard_normal(x.shape[1])
    return x


CHANGES = {
    "normal": lambda x, rng: x,
    "two values": lambda x, rng: np.where(x > 0.1, 0.7, 0.1),
    "few values": lambda x, rng: np.round(3 * x) / 3,
    "rectified": lambda x, rng: np.maximum(x - 0.3, 0),
    "repeated rows": lambda x, rng: np.repeat(x[: len(x) // 40], 40, axis=0),
    "periodic rows": lambda x, rng: np.resize(x[:32], x.shape),
    "repeated features": lambda x, rng: np.tile(x[:, :8], x.shape[1] // 8),
    "sorted": lambda x, rng: x[np.argsort(x[:, 0])],
    "drifting": lambda x, rng: np.cumsum(x, axis=0),
    "spikes": with_spikes,
    "burst": with_a_burst,
    "wild row": with_a_wild_row,
    "heavy tails": lambda x, rng: x * rng.standard_t(2, x.shape),
    "heavy rows": lambda x, rng: x * rng.standard_t(2, (len(x), 1)),
    "graded": lambda x, rng: x * np.logspace(0, -6, x.shape[1]),
    "large mean": lambda x, rng: x + 1e5,
    "constant features": lambda x, rng: np.where(np.arange(x.shape[1]) % 3, x, 0.1),
    "tied": lambda x, rng: np.linalg.qr(x - x.mean(axis=0))[0],
    "tiny": lambda x, rng: x * 1e-13,
}
OPTIONS = {
    "plain": {},
    "standardized": {"standardize": True},
    "weighted": {"feature_weights": np.linspace(0, 3, D)},
    "uncentred": {"center": False},
}


def changed(name, seed=0, n=N, d=D):
    return CHANGES[name](samples(n, d, seed=seed), np.random.default_rng(seed)).astype("f4")


@pytest.mark.parametrize("name", CHANGES)
def test_the_estimate_is_honest_even_with_no_forecast(name, monkeypatch):
    monkeypatch.setattr(fixed.FixedPoint, "tuned", lambda self, first: self)
    for seed, options in enumerate(2 * list(OPTIONS.values())):
        x = changed(name, seed)
        model, truth = streampca.fit(x, 6, tol=0.5, workers=1, **options), oracle(x, 6, **options)
        assert model.info.kernel == "fixed-point"
        assert (abs(model.explained_variance / truth.variance - 1) <= model._errors).all()
        assert (abs(model.mean - truth.mean) <= 1e-6 * truth.std + 1e-12 * abs(truth.mean)).all()


def test_the_estimate_is_not_far_above_the_truth():
    ratios = []
    for seed in range(20):
        model = streampca.fit(x := changed("normal", seed), 6, tol=1e-4)
        ratios.append((model.explained_variance / oracle(x, 6).variance - 1) / model._errors)
    assert 1 / 8 < np.std(ratios) < 1 / 4
    assert abs(np.mean(ratios)) < 0.06


@pytest.mark.parametrize("name", CHANGES)
def test_it_is_given_up_where_the_promise_is_in_doubt(name):
    x = changed(name, n=20_000)
    model = streampca.fit(x, 2, tol=4e-6)
    assert variance_error(model, oracle(x)) <= model.info.error_estimate + 1e-12 <= 4e-6
    assert model.info.passes == 1 or name in ("spikes", "burst", "wild row", "tied", "heavy rows")


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_enough_samples_are_rounded_at_the_default_tolerance(dtype):
    x = samples(120_000, 32, decay=2).astype(dtype)
    model = streampca.fit(x, 1)
    assert (model.info.kernel, model.info.passes) == ("fixed-point", 1)
    assert variance_error(model, oracle(x)) <= model.info.error_estimate <= 1e-6
    assert streampca.fit(x, 8).info.kernel != "fixed-point"


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1e9), ("i4", 1e9), ("u2", 32768)])
def test_a_looser_tolerance_rounds_any_type(dtype, offset):
    x = (8000 * samples(N, D) + offset).astype(dtype)
    model = streampca.fit(x, 6, tol=1e-4)
    assert model.info.kernel == "fixed-point"
    assert variance_error(model, oracle(x)) <= model.info.error_estimate <= 1e-4
    assert variance_error(streampca.fit(x, 6), oracle(x)) < 1e-10


@pytest.mark.parametrize(
    "options",
    [{"precision": "float32"}, {"precision": "float64"}, {"passes": 1}, {"missing": "drop"}],
)
def test_options_that_it_cannot_keep_rule_it_out(options):
    model = streampca.fit(changed("normal"), 3, tol=1e-3, **options)
    assert model.info.kernel == options.get("precision", "float64")


@pytest.mark.parametrize("size", [1e-30, 1e-18, 1e18, 1e30])
def test_values_beyond_its_range_go_to_float64(size):
    x = changed("normal")
    x[3000:] *= size
    x[:3000] *= min(size, 1)
    model = streampca.fit(x, 3, tol=1e-4)
    assert variance_error(model, oracle(x)) <= model.info.error_estimate + 1e-12 <= 1e-4


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("sample", [1, 3000, N - 1])
def test_values_that_are_not_finite_are_located(dtype, value, word, sample):
    x = changed("normal").astype(dtype)
    x[sample, 17] = value
    with pytest.raises(ValueError, match=f"{word} at sample {sample}, feature 17"):
        streampca.fit(x, 3, tol=1e-3, workers=2)


def test_absent_features_and_gaps_are_filled_first():
    x = changed("normal")
    x[:, 3] = x[::7, 5] = np.nan
    model, exact = (streampca.fit(x, 3, missing="mean", tol=tol) for tol in (1e-4, 1e-6))
    assert model.info.kernel == "fixed-point"
    np.testing.assert_allclose(model.explained_variance, exact.explained_variance, rtol=1e-4)


def test_a_job_that_resumes_gives_the_same_bits(tmp_path, monkeypatch):
    x, add, added = changed("drifting", n=30_000), fixed.FixedPoint.add, []
    job = partial(streampca.fit, x, 3, tol=1e-4, workers=1, memory="1MB")
    whole = job()

    def failing_once(kernel, state, start, *others):
        added.append(start)
        if len(added) == 3:
            raise MemoryError
        return add(kernel, state, start, *others)

    monkeypatch.setattr(fixed.FixedPoint, "add", failing_once)
    monkeypatch.setattr(checkpoint.Keeper, "due", lambda self: True)
    with pytest.raises(MemoryError):
        job(checkpoint=tmp_path)
    resumed = job(checkpoint=tmp_path)
    assert added[2] == added[3] > 0
    assert resumed.info == whole.info
    assert (resumed.components == whole.components).all()


def test_a_cluster_repeats_its_bits(tmp_path, monkeypatch):
    cut_small_data(monkeypatch)
    np.save(tmp_path / "x.npy", x := changed("sorted", n=40_000))
    job = partial(streampca.fit, tmp_path / "x.npy", 3, tol=1e-4, client=shared_client())
    first, second = job(), job()
    assert (first.info.kernel, first.info.passes) == ("fixed-point", 1)
    assert (first.components == second.components).all()
    assert variance_error(first, oracle(x)) <= first.info.error_estimate


@pytest.mark.parametrize("memory", ["150kB", "300kB", "500kB", "1MB", "3MB"])
def test_a_short_budget_takes_a_kernel_that_fits(memory):
    model = streampca.fit(x := changed("normal"), 3, tol=1e-4, solver="covariance", memory=memory)
    assert variance_error(model, oracle(x)) <= 1e-4


@pytest.mark.parametrize("dtype", ["f4", "u1", "i2"])
@pytest.mark.parametrize("options", OPTIONS)
def test_the_gram_solver_squares_the_error(dtype, options):
    x, options = samples(100, 50 * D, dtype=dtype), dict(OPTIONS[options])
    if "feature_weights" in options:
        options["feature_weights"] = np.tile(options["feature_weights"], 50)
    model = streampca.fit(x, 10, solver="gram", tol=1e-6 if dtype == "f4" else 2e-6, **options)
    assert (model.info.kernel == "fixed-point") == (dtype == "f4" or bool(options))
    assert variance_error(model, oracle(x, **options)) <= model.info.error_estimate + 1e-13 < 1e-6
    assert model.info.passes == 2


@pytest.mark.parametrize("name", CHANGES)
def test_the_gram_solver_keeps_the_promise(name):
    x = changed(name, d=48).T
    model = streampca.fit(x, 6, solver="gram")
    assert variance_error(model, oracle(x)) <= model.info.error_estimate + 1e-12 < 1e-6
