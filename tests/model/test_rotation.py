"""Varimax, against the search over angles in pairs that defines it."""

from itertools import combinations

import numpy as np
import pytest
import xarray as xr

import streampca
from tests.public import main, refused

RNG = np.random.default_rng(0)
PATTERNS = np.kron(np.eye(3), np.ones(5)) * RNG.uniform(0.5, 1.5, 15)
X = RNG.standard_normal((400, 3)) * [1.2, 1.1, 1] @ PATTERNS + 0.3 * RNG.standard_normal((400, 15))


def kaiser(loadings):
    """Kaiser's own method: the best angle for each pair of columns, in closed form."""
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    unit = loadings / lengths
    for _ in range(200):
        for i, j in combinations(range(unit.shape[1]), 2):
            z = unit[:, i] + 1j * unit[:, j]
            z *= np.exp(-0.25j * np.angle((z**4).sum() - (z**2).sum() ** 2 / len(z)))
            unit[:, i], unit[:, j] = z.real, z.imag
    turned = unit * lengths
    turned = turned[:, np.argsort(-(turned**2).sum(axis=0))]
    return turned * np.sign(turned[abs(turned).argmax(axis=0), range(turned.shape[1])])


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"steps": ["snv"]}])
def test_the_loadings_are_those_of_kaisers_method(options):
    model = streampca.fit(X, 2 if "steps" in options else 3, **options)
    rotated = model.rotate()
    expected = kaiser(model.components.T * np.sqrt(model.explained_variance))
    found = rotated.components.T * np.sqrt(rotated.explained_variance)
    np.testing.assert_allclose(found, expected, atol=2e-3)
    np.testing.assert_allclose(np.linalg.norm(rotated.components, axis=1), 1)
    assert rotated.explained_variance_ratio.sum() == pytest.approx(
        model.explained_variance_ratio.sum()
    )


@pytest.mark.parametrize("whiten", [False, True])
def test_scores_are_uncorrelated_and_recover_what_the_model_does(whiten):
    model = streampca.fit(X, 3, whiten=whiten)
    rotated = model.rotate()
    scores = rotated.project(X)
    variances = np.ones(3) if whiten else rotated.explained_variance
    np.testing.assert_allclose(np.cov(scores.T), np.diag(variances), atol=1e-10)
    np.testing.assert_allclose(rotated.recover(scores), model.denoise(X), atol=1e-10)
    if not whiten:
        np.testing.assert_allclose(scores @ rotated.components + model.mean, model.denoise(X))


def test_the_variances_are_those_of_xeofs(real):
    rotated = streampca.fit(real / "sst_ndjfm_anom.nc", 5).rotate()
    expected = [57.076899, 16.373953, 12.202747, 10.496623, 6.669332]
    np.testing.assert_allclose(rotated.explained_variance, expected, rtol=1e-6)


def test_absent_and_constant_features_have_no_loadings():
    data = np.c_[X, np.full(400, np.nan), np.full(400, 0.1)]
    rotated = streampca.fit(data, 3).rotate()
    np.testing.assert_allclose(rotated.components[:, -2:], 0, atol=1e-12)
    assert sorted((abs(rotated.components) > 0.1).sum(axis=1)) == [5, 5, 5]


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("idle", ["zero", "constant", "absent", "weightless", "unrelated"])
def test_features_without_loadings_have_no_say(solver, idle):
    extra = np.random.default_rng(1).standard_normal((400, 40)) / 10
    known = np.c_[X, np.ones(400)]
    extra -= known @ np.linalg.lstsq(known, extra)[0]  # exactly uncorrelated with X
    extra[:] = {"zero": 0, "constant": 0.1, "absent": np.nan}.get(idle, extra)
    weights = np.r_[np.ones(15), np.full(40, idle != "weightless")]
    found = streampca.fit(np.c_[X, extra], 3, solver=solver, feature_weights=weights).rotate()
    expected = streampca.fit(X, 3).rotate()
    np.testing.assert_allclose(found.explained_variance, expected.explained_variance, rtol=1e-4)


@pytest.mark.parametrize("sizes", [(1, 1), (4, 4), (5, 3), (20, 20, 1)])
@pytest.mark.parametrize("standardize", [False, True])
def test_clear_groups_of_features_are_found_though_horsts_iteration_swings(sizes, standardize):
    rng, k = np.random.default_rng(0), len(sizes)
    x = np.repeat(rng.standard_normal((200, k)) @ (np.eye(k) + 0.3), sizes, axis=1)
    model = streampca.fit(x + rng.normal(0, 0.01, x.shape), k, standardize=standardize)
    expected = kaiser(model.components.T * np.sqrt(model.explained_variance))
    np.testing.assert_allclose(model.rotate().explained_variance, (expected**2).sum(axis=0), 2e-3)


def test_a_rotation_that_does_not_settle_is_refused(monkeypatch):
    monkeypatch.setattr("streampca._numerics.varimax._MOST_ITERATIONS", 2)
    with refused("not settled .* `n_components=`"):
        streampca.fit(X, 3).rotate()


def test_one_component_stays_as_it_is():
    model = streampca.fit(X, 1)
    np.testing.assert_allclose(model.rotate().project(X), model.project(X))


def test_components_without_variance_are_refused():
    with refused("n_components=2"):
        streampca.fit(X[:3], 3).rotate()


@pytest.mark.parametrize("name", ["rotated.h5", "rotated.zarr"])
def test_it_is_saved_and_loaded(name, tmp_path):
    rotated = streampca.fit(X, 3).rotate()
    rotated.save(tmp_path / name)
    loaded = streampca.load(tmp_path / name)
    assert type(loaded) is streampca.RotatedModel and not isinstance(loaded, streampca.Model)
    np.testing.assert_array_equal(loaded.project(X), rotated.project(X))


def test_its_scores_are_not_taken_for_the_models(tmp_path):
    model = streampca.fit(X, 3)
    scores = model.rotate().project(X, out=tmp_path / "scores.h5")
    with pytest.raises(ValueError, match="another model"):
        model.recover(scores)


def test_the_commands_take_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    model = streampca.fit(X, 3)
    rotated = model.rotate()

    def run(words, status=0):
        assert main(words.split()) == status
        return "".join(capsys.readouterr())

    (tmp_path / "job.toml").write_text(
        'data = "x.npy"\n[fit]\nk = 3\nrotate = true\nout = "job.h5"\n[project]\nout = "job.npy"'
    )
    run("run job.toml")
    assert "3 rotated components" in run("fit x.npy -k 3 --rotate -o m.h5")
    assert "--rotate" in run("info m.h5")
    run("project m.h5 x.npy -o scores.npy")
    run("denoise m.h5 x.npy -o clean.npy")
    for name in ("maps.nc", "map.npz", "loadings.csv"):
        run(f"export m.h5 -o {name}")
    affine = np.load("map.npz")
    for scores in (np.load("scores.npy"), np.load("job.npy"), X @ affine["W"] + affine["b"]):
        np.testing.assert_allclose(scores, rotated.project(X), atol=1e-10)
    np.testing.assert_allclose(np.load("clean.npy"), model.denoise(X), atol=1e-10)
    np.testing.assert_allclose(xr.load_dataset("maps.nc").components, rotated.components, atol=1e-9)
    table = np.loadtxt("loadings.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table[:, 1:].T, rotated.components, atol=1e-9)
    assert "rotated" in run("project m.h5 x.npy -k 2 -o two.npy", status=2)
