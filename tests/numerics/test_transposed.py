"""The Krylov solver on wide data that is stored feature by feature."""

import numpy as np
import pytest
from bed_reader import to_bed

import streampca
from streampca._numerics.solvers import transposed
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

N, D = 70, 300


@pytest.fixture(autouse=True)
def _solved_as_the_transpose(monkeypatch):
    solve, calls = transposed.solve, []
    monkeypatch.setattr(transposed, "solve", lambda *given: calls.append(1) or solve(*given))
    monkeypatch.setattr(transposed, "_SLICE", 0)
    monkeypatch.setattr("streampca._numerics.kernels.kernel.WORTHWHILE", 0)
    yield
    assert calls


def stored(folder, x):
    np.save(folder / "x.npy", np.asfortranarray(x))
    return folder / "x.npy"


def check(model, truth):
    assert variance_error(model, truth) <= model.info.error_estimate <= 1e-6
    np.testing.assert_allclose(model.components, truth.components, atol=2e-3)
    np.testing.assert_allclose(model.total_variance, truth.total)


@pytest.mark.parametrize(
    "options",
    [{}, {"center": False}, {"standardize": True}, {"feature_weights": np.arange(D) % 3}],
    ids=lambda options: "".join(options),
)
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_it_gives_the_components_of_the_data(tmp_path, options, dtype):
    x = samples(N, D, dtype=dtype, offset=0.1)
    check(
        streampca.fit(stored(tmp_path, x), 4, solver="krylov", **options), oracle(x, 4, **options)
    )


def test_samples_are_weighed_or_dropped_and_a_fraction_is_counted(tmp_path):
    x, weights = samples(N, D, offset=1e6, decay=2), np.arange(N) % 3
    x[4, 9] = np.nan
    options = {"solver": "krylov", "sample_weights": weights, "missing": "drop", "steps": "zscore"}
    model = streampca.fit(stored(tmp_path, x), 0.7, **options)
    direct = streampca.fit(x, 0.7, **options | {"solver": "covariance"})
    np.testing.assert_allclose(model.explained_variance, direct.explained_variance, 1e-6)
    with refused(match="NaN at sample 4, feature 9"):
        streampca.fit(tmp_path / "x.npy", 2, solver="krylov")


@pytest.mark.parametrize("options", [{}, {"precision": "float64", "tol": 1e-9}])
def test_genotypes_with_missing_calls(tmp_path, options):
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.beta(2, 3, (4, D))[rng.integers(4, size=N)]).astype(float)
    calls[rng.random(calls.shape) < 0.02] = np.nan
    p = np.nanmean(calls, axis=0) / 2
    z = np.nan_to_num((calls - 2 * p) / np.sqrt(2 * p * (1 - p)))
    calls[:, :2], z[:, :2] = (2, np.nan), 0
    to_bed(path := tmp_path / "a.bed", calls)
    model = streampca.fit(path, 3, steps="binomial", missing="mean", solver="krylov", **options)
    check(model, truth := oracle(z, 3))
    assert model.info.kernel == options.get("precision", "float32")
    np.testing.assert_allclose(model.project(path), truth.scores, atol=0.01)
    with refused(match="-1 at sample 0, feature 1.*genotypes from 0 to 2"):
        streampca.fit(stored(tmp_path, np.nan_to_num(calls, nan=-1)), 3, steps="binomial")
