"""Any chain of steps gives what NumPy does, with every solver and layout."""

import pickle

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse
from distributed import Client

import streampca
from tests.engine.clusters import start
from tests.oracle import oracle, variance_error
from tests.public import refused
from tests.steps.plain import after, counts

X = counts()
GROUPS = np.arange(len(X)) % 3
RECIPE = ["total=1e4", "log1p", "variable=12", "zscore=3"]
POSITIVE = ["total", "total=50", "l2", "log1p", "sqrt", "asinh=2", "poisson", "keep=1:-1"]
SIGNED = [
    "l2",
    "snv",
    "asinh=0.5",
    "keep=2:-1",
    "zscore",
    "zscore=2",
    "detrend",
    "anomaly=batch",
    "balance",
]
SOLVERS = ["covariance", "gram", "krylov"]


def stored(path, x, sparse):
    with h5py.File(path, "w") as file:
        file["batch"] = GROUPS
        if not sparse:
            file.create_dataset("X", data=x, chunks=(16, 7))
            return path
        x, group = scipy.sparse.csr_array(x), file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": x.shape})
        group.update(data=x.data, indices=x.indices, indptr=x.indptr)
    return path


def assert_same_scores(scores, truth):
    signs = np.sign(np.sum(scores * truth.scores, axis=0))
    np.testing.assert_allclose(scores * signs, truth.scores, atol=1e-5 * abs(truth.scores).max())


@pytest.mark.parametrize("seed", range(48))
def test_any_chain_is_that_of_numpy(seed, tmp_path):
    rng = np.random.default_rng(seed)
    steps = [*map(str, rng.choice(POSITIVE, rng.integers(4)))]
    steps += ["log1p", "variable=15"] * (rng.random() < 0.3)
    steps += map(str, rng.choice(SIGNED, rng.integers(0 if steps else 1, 3), replace=False))
    x, gaps, center = counts(seed=seed), rng.random() < 0.3, rng.random() < 0.8
    if gaps:
        x[rng.integers(8, len(x), 9), rng.integers(5, 30, 9)] = np.nan
    plain = after(x, steps, GROUPS)
    truth = oracle(np.where(np.isnan(plain), np.nanmean(plain, axis=0), plain), 3, center=center)
    path = stored(tmp_path / "x.h5", x.astype("f4" if gaps else "u2"), sparse=seed % 2)
    options = {
        "solver": SOLVERS[seed % 3],
        "missing": "mean" if gaps else "error",
        "precision": "float64",
    }
    model = streampca.fit(path, 3, dataset="X", steps=steps, center=center, **options)
    assert variance_error(model, truth) < (1e-6 if seed % 3 == 2 else 1e-10), steps
    np.testing.assert_allclose(model.mean, np.nanmean(plain, axis=0), atol=1e-9)
    model.save(tmp_path / "model.h5")
    model = streampca.load(tmp_path / "model.h5")
    assert model.steps == tuple(steps)
    assert_same_scores(model.project(path, dtype=float), truth)
    t2 = truth.scores**2 @ (1 / truth.variance)
    np.testing.assert_allclose(model.outliers(path).t2, t2, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_many_blocks_and_workers_give_the_same(solver, tmp_path):
    n = 1000 if solver == "gram" else 3000
    x = np.tile(counts(n, 40), (1, 4)) + np.eye(n, 160)
    np.save(tmp_path / "x.npy", x)
    steps = ["total", "log1p", "variable=90", "zscore=4", "detrend"]
    options = {
        "solver": solver,
        "workers": 2,
        "memory": "200MB" if solver == "gram" else "12MB",
        "checkpoint": tmp_path / "c",
    }
    model = streampca.fit(tmp_path / "x.npy", 2, steps=steps, **options)
    assert variance_error(model, oracle(after(x, steps), 2)) < 1e-6


def test_on_a_cluster_and_lazily():
    steps = [*RECIPE, lambda block: block[:, :8] ** 3, "l2"]
    truth = oracle(after(after(X, RECIPE)[:, :8] ** 3, ["l2"]), 3)
    lazy = da.from_array(X, chunks=(50, 11))
    with start(1) as cluster, Client(cluster, set_as_default=False) as client:
        model = streampca.fit(lazy, 3, steps=steps, client=client)
    assert variance_error(model, truth) < 1e-10
    assert_same_scores(model.project(lazy).compute(), truth)
    assert_same_scores(pickle.loads(pickle.dumps(model)).project(X), truth)


@pytest.mark.parametrize("steps", [RECIPE, ["total"], ["poisson"], ["binomial"]])
def test_a_weight_is_a_repeated_sample(steps):
    x, weights = X % 3 if steps == ["binomial"] else X, np.arange(len(X)) % 3
    model = streampca.fit(x, 3, steps=steps, sample_weights=weights)
    assert variance_error(model, oracle(after(np.repeat(x, weights, axis=0), steps), 3)) < 1e-10


@pytest.mark.parametrize(("steps", "passes"), [(RECIPE, 2), (["l2"], 1), (["total", "zscore"], 3)])
def test_steps_share_reads(steps, passes):
    assert streampca.fit(X, 2, steps=steps, solver="covariance").info.passes == passes


def test_sparse_data_stays_sparse():
    x = scipy.sparse.random_array((3000, 300), density=0.01, format="csr", rng=0)
    assert (
        "sparse" in streampca.fit(x, 2, steps="l2,log1p,zscore=10", solver="covariance").info.kernel
    )


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "steps", ["total,log1p,zscore", "snv,detrend", "poisson", "sqrt,l2,asinh=3", "zscore,snv"]
)
def test_denoising_gives_the_original_units(steps, layout):
    model = streampca.fit(layout(X), steps=f"{steps},keep=3:20")
    np.testing.assert_allclose(model.denoise(layout(X)), X[:, 3:20], atol=1e-6)


def test_recovery_stops_at_a_step_that_needs_the_sample():
    model = streampca.fit(X, steps="log1p,zscore")
    np.testing.assert_allclose(model.recover(model.project(X)), X, atol=1e-8)
    model = streampca.fit(X, steps="total=10,log1p,zscore")
    recovered = model.recover(model.project(X), step_units=True)
    np.testing.assert_allclose(recovered, after(X, ["total=10"]), atol=1e-8)


def test_a_function_cannot_be_saved_or_undone(tmp_path):
    model = streampca.fit(X, steps=[np.cbrt, "zscore"])
    assert model.steps == (np.cbrt, "zscore")
    with refused('"cbrt" is a function'):
        model.save(tmp_path / "model.h5")
    assert not list(tmp_path.iterdir())
    with refused('"cbrt" cannot be undone.*`step_units=True`'):
        model.denoise(X)
    np.testing.assert_allclose(model.denoise(X, step_units=True), np.cbrt(X), atol=1e-8)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("steps", ["zscore,keep=2:9", "keep=1:20,binomial", "variable=9,zscore"])
def test_affine_steps_are_folded_into_scikit_learn(steps, center):
    model = streampca.fit(x := X % 3, 3, steps=steps, center=center, whiten=True)
    np.testing.assert_allclose(model.to_sklearn().transform(x), model.project(x), atol=1e-10)


@pytest.mark.parametrize("steps", ["log1p", "zscore=3", "detrend"])
def test_other_steps_are_not(steps):
    with refused(f'"{steps}" is not an affine map'):
        streampca.fit(X, 2, steps=steps).to_sklearn()


def test_feature_weights_are_for_the_features_before_or_after_the_steps():
    weights = np.arange(1.0, 31)
    truth = oracle(X[:, 5:15], 3, feature_weights=weights[5:15])
    for given in weights, weights[5:15]:
        model = streampca.fit(X, 3, steps="keep=5:15", feature_weights=given)
        assert variance_error(model, truth) < 1e-10


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_shards_learn_once_and_add_up(layout, tmp_path):
    x = layout(X)
    streampca.accumulate(x, steps=RECIPE, shard=(0, 2)).save(first := tmp_path / "0.h5")
    parts = [first, streampca.accumulate(x, steps=first, shard=(1, 2))]
    model, truth = streampca.fit(parts, 3), oracle(after(X, RECIPE), 3)
    assert variance_error(model, truth) < 1e-10
    assert_same_scores(model.project(X), truth)


def test_moments_add_only_if_their_steps_agree():
    ours = streampca.accumulate(X[:60], steps="zscore")
    with refused('"zscore" learnt other values.*steps='):
        ours + streampca.accumulate(X[60:], steps="zscore")
    with refused(r"the steps \['zscore'\] and \[\]"):
        ours + streampca.accumulate(X[60:])
    with refused("cannot change"):
        streampca.fit(ours, steps="l2")
    with refused("the model has 30"):
        streampca.accumulate(X[:, :9], steps=ours)
    assert (ours + streampca.accumulate(X[60:], steps=ours)).n_samples == len(X)


@pytest.mark.parametrize("steps", [["l2", "log1p"], RECIPE])
def test_a_stream(steps):
    model = streampca.fit(iter(np.split(X, 3)), 3, steps=steps)
    assert variance_error(model, oracle(after(X, steps), 3)) < 1e-10


def test_the_estimator():
    estimator = streampca.StreamingPCA(3, steps=RECIPE, rows="10:").fit(X)
    assert variance_error(estimator.model_, oracle(after(X[10:], RECIPE), 3)) < 1e-10
    assert estimator.transform(X).shape == (len(X), 3)
    estimator = streampca.StreamingPCA(3, steps=["l2"]).fit(X[:50]).partial_fit(X[50:])
    assert variance_error(estimator.model_, oracle(after(X, ["l2"]), 3)) < 1e-10
    with refused("learn nothing"):
        streampca.StreamingPCA(steps="zscore").partial_fit(X)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_large_float32_data_keeps_the_promise(offset):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((160_000, 64)) / np.arange(1, 65) + offset).astype(np.float32)
    model = streampca.fit(x, 60, steps="l2")
    assert variance_error(model, oracle(after(x, ["l2"]), 60)) < 1e-6


def test_poisson_scaling_finds_the_rank_of_counts_with_peaks():
    rng, energy = np.random.default_rng(0), np.arange(300)
    spectra = 2 + 400 * np.exp(-(((energy - np.c_[[60, 150, 220]]) / 8) ** 2))
    x = rng.poisson(rng.gamma(2, 0.3, (4000, 3)) @ spectra)
    assert streampca.fit(x, "gavish-donoho", center=False).n_components > 20
    assert streampca.fit(x, "gavish-donoho", steps="poisson", center=False).n_components == 3
