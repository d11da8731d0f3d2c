import numpy as np
import pytest

import streampca
from streampca._numerics.kernels import panels
from streampca._numerics.solvers import krylov
from tests.oracle import oracle, samples, variance_error

N, D = 500, 300
SPECTRA = {
    "steep": 0.5 ** np.arange(D),
    "harmonic": 1 / np.arange(1, D + 1),
    "flat": np.linspace(1, 0.7, D),
    "clustered": np.r_[1 + 1e-4 * np.linspace(1, 0, 60), np.full(D - 60, 0.3)],
    "tied": np.r_[np.ones(40), np.full(D - 40, 0.5)],
    "spiked": np.r_[1.05, np.linspace(1, 0.999, D - 1)],
    "rank-deficient": np.r_[5, 4, 3, 2, np.zeros(D - 4)],
}


def planted(variances, seed=0):
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(np.c_[np.ones(N), rng.standard_normal((N, D))])[0][:, 1:]
    return left * np.sqrt(variances * (N - 1)) @ np.linalg.qr(rng.standard_normal((D, D)))[0]


@pytest.mark.parametrize("tol", [1e-2, 1e-5, 1e-9])
@pytest.mark.parametrize("name", SPECTRA)
def test_the_error_estimate_is_honest(name, tol):
    x = planted(SPECTRA[name])
    model = streampca.fit(x, 10, solver="krylov", tol=tol)
    assert variance_error(model, oracle(x)) <= model.info.error_estimate <= tol


def test_a_short_budget_restarts_the_basis_and_still_converges():
    x = planted(SPECTRA["flat"])
    roomy, short = (streampca.fit(x, 5, solver="krylov", memory=size) for size in ("1GB", "1.2MB"))
    assert short.info.passes > roomy.info.passes
    assert variance_error(short, oracle(x)) <= short.info.error_estimate <= 1e-6


def test_a_direction_that_only_the_last_samples_have_is_found():
    x = np.zeros((6000, 200))
    x[:5900, :150] = samples(5900, 150)
    x[5900:, 199] = np.resize([30, -30], 100)
    model = streampca.fit(x, 3, solver="krylov", center=False, workers=1, memory="2MB")
    assert variance_error(model, oracle(x, center=False)) < 1e-6


def test_failing_to_converge_is_refused_with_what_to_change(monkeypatch):
    monkeypatch.setattr(krylov, "_MOST_STEPS", 3)
    x = planted(SPECTRA["flat"])
    with pytest.raises(ValueError, match=r"did not converge.*`tol=`"):
        streampca.fit(x, 10, solver="krylov")
    with pytest.warns(streampca.StreamPCAWarning, match="did not converge"):
        model = streampca.fit(x, 10, solver="krylov", strict=False)
    assert 1e-6 < variance_error(model, oracle(x)) <= model.info.error_estimate


@pytest.fixture
def eager(monkeypatch):
    """Round the products of data that is small enough for a test."""
    monkeypatch.setattr("streampca._numerics.kernels.kernel.WORTHWHILE", 0)


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(
    ("name", "size", "kernel"),
    [
        ("harmonic", 1, "float32"),
        ("steep", 1, "float64"),
        ("rank-deficient", 1, "float64"),
        ("harmonic", 1e25, "float64"),
    ],
)
def test_float32_is_kept_only_where_it_reaches_the_tolerance(name, size, kernel):
    x = (planted(SPECTRA[name]) * size).astype(np.float32)
    k = 4 if name == "harmonic" else 12
    model, truth = streampca.fit(x, k, solver="krylov"), oracle(x, k)
    assert model.info.kernel == kernel
    real = truth.variance > 1e-12 * truth.variance[0]
    np.testing.assert_allclose(model.explained_variance, truth.variance * real, rtol=1e-6)


def as_bytes(x):
    return np.rint(128 + 127 * x / abs(x).max()).astype(np.uint8)


needs_extension = pytest.mark.skipif(not panels.VARIANTS, reason="no integer kernel runs here")


@needs_extension
@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("tol", [1e-3, 1e-6])
@pytest.mark.parametrize("name", SPECTRA)
def test_the_estimate_is_honest_in_fixed_point(name, tol):
    x = as_bytes(planted(SPECTRA[name]))
    model = streampca.fit(x, 10, solver="krylov", tol=tol)
    assert variance_error(model, oracle(x)) <= model.info.error_estimate <= tol
    if name == "harmonic" or (tol == 1e-3 and name != "rank-deficient"):
        assert model.info.kernel == "fixed-point"


@needs_extension
@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("dtype", ["u1", "i1", "?"])
@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True}, {"center": False}, {"feature_weights": np.linspace(0, 2, 1100)}],
)
def test_bytes_are_multiplied_in_fixed_point(dtype, options):
    x = samples(600, 1100, dtype=dtype)
    x[:, 5] = x[0, 5]
    model, truth = (
        streampca.fit(x, 4, solver="krylov", tol=1e-5, **options),
        oracle(x, 4, **options),
    )
    assert model.info.kernel == "fixed-point"
    assert variance_error(model, truth) <= model.info.error_estimate <= 1e-5
    np.testing.assert_allclose(model.std, truth.std, rtol=1e-12)
    np.testing.assert_allclose(model.components, truth.components, atol=1e-3)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(4), atol=1e-12)


@pytest.mark.usefixtures("eager")
def test_bytes_of_low_rank_go_on_to_float64():
    x = np.tile(samples(N, 4, dtype="u1"), 50)
    model = streampca.fit(x, 6, solver="krylov")
    assert model.info.kernel == "float64"
    assert variance_error(model, oracle(x)) < 1e-6


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(("offset", "kernel"), [(1e3, "float32"), (1e9, "float64")])
def test_a_looser_tolerance_multiplies_float64_in_float32(offset, kernel):
    x = planted(SPECTRA["harmonic"]) + offset
    model = streampca.fit(x, 4, solver="krylov", tol=1e-4)
    assert model.info.kernel == kernel
    assert variance_error(model, oracle(x)) <= model.info.error_estimate <= 1e-4


def test_the_seed_changes_the_bits_and_not_the_answer():
    x = samples(300, 200)
    first, second = (streampca.fit(x, 3, solver="krylov", seed=seed) for seed in (0, 1))
    assert (first.explained_variance != second.explained_variance).any()
    np.testing.assert_allclose(first.explained_variance, second.explained_variance, rtol=1e-6)


@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_the_units_do_not_matter(size):
    x = samples(200, 100) * size
    assert variance_error(streampca.fit(x, 3, solver="krylov"), oracle(x)) < 1e-6


@pytest.mark.parametrize("seed", range(6))
def test_tied_loadings_get_the_same_sign_from_any_start(seed):
    x = np.random.default_rng(0).normal(size=(300, 150)) * np.linspace(1.5, 1, 150)
    x[:, 0] = 4.5 * (np.arange(300) % 2)
    x[:, 1] = 4.5 - x[:, 0]
    assert streampca.fit(x, 1, solver="krylov", seed=seed).components[0, 0] > 0


def test_forced_float32_does_not_pass_a_small_variance_off_as_zero():
    x = planted(np.r_[np.ones(5), np.full(D - 5, 1e-9)])
    with pytest.raises(ValueError, match="component 6 of 8"):
        streampca.fit(x, 8, solver="krylov", precision="float32")


def test_a_fraction_that_outgrows_the_budget_says_so():
    with pytest.raises(ValueError, match=r"n_components=0.9` takes about \d+ components"):
        streampca.fit(planted(SPECTRA["flat"]), 0.9, solver="krylov", memory="3MB")
