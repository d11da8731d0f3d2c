import pickle
import subprocess
import sys
import threading
from pathlib import Path

import dask.array
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from sklearn.base import clone
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import streampca
from streampca import StreamingPCA
from tests.oracle import oracle, samples, variance_error

X = samples(200, 8, offset=3)


def assert_exact(estimator, data, k):
    truth = oracle(data, k)
    assert estimator.n_samples_seen_ == len(data)
    assert variance_error(estimator.model_, truth) < 1e-10
    np.testing.assert_allclose(estimator.components_, truth.components, atol=1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_the_checks_of_sklearn():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SCIPY_ARRAY_API", "1")  # or 1.6 cannot import them beside array-api-compat
        from sklearn.utils.estimator_checks import check_estimator

    results = check_estimator(StreamingPCA(), on_fail=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [None, 3, 0.8, "mle"])
def test_it_agrees_with_pca(k, whiten):
    ours, theirs = (kind(k, whiten=whiten, svd_solver="full") for kind in (StreamingPCA, PCA))
    scores = ours.fit_transform(X)
    np.testing.assert_allclose(scores, theirs.fit_transform(X), atol=1e-9)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    for name in [name for name in vars(theirs) if name.endswith("_")]:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    theirs.whiten = False  # with it, scikit-learn's Gaussian is not that of the data
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-9)
    assert ours.score(X) == pytest.approx(theirs.score(X))


def test_the_gaussian_of_a_scaled_model_is_in_the_units_of_the_data():
    x = X * np.arange(1, 9)
    fitted = StreamingPCA(3, standardize=True, solver="krylov").fit(x)
    gaussian = scipy.stats.multivariate_normal(fitted.mean_, fitted.get_covariance())
    np.testing.assert_allclose(fitted.score_samples(x), gaussian.logpdf(x))
    np.testing.assert_allclose(
        fitted.get_covariance() @ fitted.get_precision(), np.eye(8), atol=1e-9
    )
    assert (fitted.get_covariance().diagonal() / x.var(axis=0, ddof=1)).mean() == pytest.approx(1)


@pytest.mark.parametrize("theirs", [PCA(), IncrementalPCA()], ids=repr)
def test_it_takes_every_parameter_of_the_estimators_that_it_replaces(theirs):
    assert_exact(StreamingPCA(**theirs.get_params()).fit(X), X, None)


@pytest.mark.parametrize(
    ("svd_solver", "shape", "solver"),
    [
        ("full", (50, 8), "covariance"),
        ("full", (8, 2000), "gram"),
        ("covariance_eigh", (8, 50), "covariance"),
    ],
)
def test_svd_solver_is_mapped(svd_solver, shape, solver):
    fitted = StreamingPCA(2, svd_solver=svd_solver).fit(samples(*shape))
    assert fitted.model_.info.solver == solver


def test_random_state_and_tol_reach_the_solver():
    x = samples(300, 200)
    ours = StreamingPCA(2, solver="krylov", random_state=7, tol=1e-3).fit(x)
    wanted = streampca.fit(x, 2, solver="krylov", seed=7, tol=1e-3)
    np.testing.assert_array_equal(ours.components_, wanted.components)
    assert_exact(StreamingPCA(2, random_state=np.random.RandomState(0)).fit(X), X, 2)


@pytest.mark.parametrize("size", [1, 7, 1500])
def test_partial_fit_is_exact_for_any_batch_size(size):
    x, estimator, buffer = samples(1600, 5, offset=1e6), StreamingPCA(3), np.empty((size, 5))
    for start in range(0, len(x), size):
        batch = buffer[: len(x) - start]
        batch[:] = x[start : start + size]
        estimator.partial_fit(batch)
    assert_exact(estimator, x, 3)
    np.testing.assert_allclose(estimator.var_, IncrementalPCA().fit(x).var_)


def test_partial_fit_decomposes_only_when_the_components_are_used(monkeypatch):
    fits = []

    def counted(*args, **options):
        fits.append(args)
        return streampca.fit(*args, **options)

    monkeypatch.setattr("streampca._fit.batches.fit", counted)
    estimator = StreamingPCA(3)
    for batch in np.split(X, 10):
        estimator.partial_fit(batch)
    np.testing.assert_allclose(estimator.mean_, X.mean(axis=0))
    assert (estimator.n_samples_seen_, len(fits)) == (200, 0)
    estimator.inverse_transform(estimator.transform(X))
    assert len(fits) == 1


def test_partial_fit_goes_on_from_fit_and_fit_starts_afresh():
    estimator = StreamingPCA(3).fit(X[:50]).partial_fit(X[50:51])
    estimator.partial_fit(scipy.sparse.csr_array(X[51:100]))
    estimator = pickle.loads(pickle.dumps(estimator.partial_fit(X[100:120])))
    assert_exact(estimator.partial_fit(X[120:]), X, 3)
    assert_exact(estimator.fit(X[:30]), X[:30], 3)


def test_partial_fit_refuses_what_it_cannot_do_exactly():
    wide = StreamingPCA(2).fit(samples(5, 2000))
    for estimator in (wide, StreamingPCA(missing="mean"), StreamingPCA(solver="krylov")):
        with pytest.raises(ValueError, match='solver="covariance"'):
            estimator.partial_fit(samples(5, 2000))


def test_a_bad_batch_is_refused_at_once_and_changes_nothing():
    estimator, bad = StreamingPCA(3).partial_fit(X[:100]), X[100:110].copy()
    bad[4, 2] = np.nan
    for batch, cause in ((bad, "NaN at sample 4"), (bad[4:5], "missing"), (X[:, :3], "3 features")):
        with pytest.raises(ValueError, match=cause):
            estimator.partial_fit(batch)
    assert_exact(estimator.partial_fit(X[100:]), X, 3)


def test_too_few_samples_are_not_yet_a_fit():
    estimator = StreamingPCA(3).partial_fit(X[:1])
    assert not estimator.var_.any()
    assert "transform" in dir(estimator)
    with pytest.raises(NotFittedError, match="has 2 samples"):
        estimator.partial_fit(X[1:2]).transform(X)
    with pytest.raises(ValueError, match="too many"):
        StreamingPCA(9).partial_fit(X).transform(X)


def test_files_and_lazy_arrays_are_data(tmp_path):
    path = tmp_path / "x.h5"
    with h5py.File(path, "w") as file:
        file["x"], file["other"] = X.reshape(200, 2, 4), X[:, :5]
    estimator = StreamingPCA(3, dataset="x", memory="20MB")
    np.testing.assert_allclose(estimator.fit_transform(path), oracle(X, 3).scores, atol=1e-9)
    assert estimator.n_features_in_ == 8
    assert estimator.inverse_transform(estimator.transform(X)).shape == (200, 2, 4)
    more = streampca.open(X[:9].reshape(9, 2, 4))
    assert_exact(estimator.partial_fit(more), np.vstack([X, X[:9]]), 3)
    assert_exact(clone(estimator).partial_fit(str(path)), X, 3)
    assert_exact(StreamingPCA(3).fit(dask.array.from_array(X, 50)), X, 3)
    assert_exact(StreamingPCA(3, columns=range(5)).fit(iter(np.split(X, 4))), X[:, :5], 3)


def test_masked_values_are_missing():
    masked = np.ma.masked_greater(X, 4.5)
    fitted = StreamingPCA(3, missing="drop").fit(masked)
    assert_exact(fitted, X[~masked.mask.any(axis=1)], 3)


def test_sample_weights_are_frequencies():
    weights = np.arange(200) % 3
    fitted = StreamingPCA(3).fit(X[:90], sample_weights=weights[:90])
    assert_exact(fitted.partial_fit(X[90:], sample_weights=weights[90:]), X.repeat(weights, 0), 3)


def test_frames_keep_their_names(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdefgh"), index=range(5, 205))
    frame.to_csv(tmp_path / "x.csv", index=False)
    for data in (frame, tmp_path / "x.csv"):
        estimator = StreamingPCA(2).set_output(transform="pandas").fit(data)
        assert estimator.feature_names_in_.tolist() == list("abcdefgh")
        scores = estimator.transform(frame)
        assert scores.columns.tolist() == ["streamingpca0", "streamingpca1"]
        assert scores.index.equals(frame.index)
        with pytest.raises(ValueError, match="same order"):
            estimator.transform(frame[list("hgfedcba")])


def test_a_search_over_a_pipeline_finds_the_components_that_matter():
    labels = oracle(X).scores[:, 2] > 0
    pipeline = make_pipeline(StreamingPCA(), LogisticRegression())
    search = GridSearchCV(pipeline, {"streamingpca__n_components": [1, 4]}, cv=2).fit(X, labels)
    assert search.best_params_ == {"streamingpca__n_components": 4}
    assert search.best_score_ > 0.85


def test_a_client_is_shared_by_clones_and_left_out_of_pickles():
    estimator = StreamingPCA(2, client=threading.Lock())  # which, like a client, cannot be copied
    assert clone(estimator).client is estimator.client
    assert pickle.loads(pickle.dumps(estimator)).client is None


def test_without_sklearn_only_its_use_fails_and_says_how_to_install_it():
    program = """
import sys, streampca
model = streampca.fit([[0, 1], [1, 0], [3, 3]])
assert "sklearn" not in sys.modules
sys.modules["sklearn"] = None
from streampca import *
for use in (StreamingPCA, model.to_sklearn):
    try:
        use()
    except StreamPCAError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count('pip install ".[sklearn]"') == 2, done.stderr


def test_the_manual_names_every_method_and_attribute():
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
    own = {name for name in vars(StreamingPCA) if not name.startswith(("_", "set_"))}
    assert {name for name in own if f"`{name}`" not in page} == set()


@pytest.mark.parametrize(
    ("shape", "dtype", "solver", "kernel"),
    [((16_000, 512), "f4", "covariance", "float32"), ((30, 900), "f8", "gram", "float64")],
)
def test_fit_is_the_function_and_can_be_continued(shape, dtype, solver, kernel):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=shape) * np.linspace(2, 1, shape[1]) ** 4).astype(dtype)
    estimator, model = StreamingPCA(5).fit(x), streampca.fit(x, 5)
    assert estimator.model_.info == model.info
    assert (model.info.solver, model.info.kernel) == (solver, kernel)
    assert (estimator.components_ == model.components).all()

    more = estimator.partial_fit(3 * x[:20]).model_
    truth = np.linalg.eigvalsh(np.cov(np.vstack([x, 3 * x[:20]]).T))[::-1][:5]
    assert abs(more.explained_variance / truth - 1).max() <= more.info.error_estimate + 1e-13 < 1e-6


def test_it_takes_all_that_the_function_takes(tmp_path):
    class Loader:
        def __iter__(self):
            return iter(np.split(X, 4))

    streampca.accumulate(X).save(tmp_path / "moments.h5")
    cubes = X.reshape(len(X), 2, -1)
    moments = streampca.accumulate(X)
    for data in (cubes, np.split(X, 2), Loader(), moments, tmp_path / "moments.h5"):
        assert_exact(StreamingPCA(3).fit(data), X, 3)
    assert_exact(StreamingPCA(3).partial_fit(moments).partial_fit(X, None, False), [*X, *X], 3)
    np.testing.assert_allclose(StreamingPCA(3).fit_transform(cubes), oracle(X, 3).scores)
    assert_exact(StreamingPCA(3, sample_axes=()).fit(list(cubes)), X, 3)
    assert_exact(StreamingPCA(3).fit(pd.DataFrame(X).assign(id="a")), X, 3)
    assert_exact(StreamingPCA(3, dataset="v").fit(pd.DataFrame({"v": list(X)})), X, 3)


def test_whitening_can_be_changed_after_the_fit():
    estimator, scores = StreamingPCA(3).fit(X), oracle(X, 3).scores
    whitened = estimator.set_params(whiten=True).transform(X)
    np.testing.assert_allclose(whitened, scores / scores.std(axis=0, ddof=1))
    recovered = estimator.inverse_transform(whitened)
    np.testing.assert_allclose(
        estimator.set_params(whiten=False).inverse_transform(scores), recovered
    )


def test_hyperspy_gets_arrays_that_it_may_rescale():
    pca = StreamingPCA(2).fit(np.random.default_rng(0).random((9, 4)))
    last = pca[-1] if hasattr(pca, "steps") else pca  # as its `decomposition` does
    last.components_ *= 2
    np.testing.assert_array_equal(last.components_, 2 * pca.components_)
