"""A model is applied to an iterable, and a loader may yield its labels too."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import streampca
from streampca import StreamingPCA, StreamPCAWarning
from tests.public import refused

RNG = np.random.default_rng(0)
X = RNG.standard_normal((90, 4)) @ RNG.standard_normal((4, 12)) + RNG.random((90, 12))
Y = RNG.integers(3, size=90)
MODEL = streampca.fit(X, 3)
CUTS = [slice(0, 1), slice(1, 40), slice(40, 40), slice(40, 90)]


def blocks(values=X):
    return (values[cut] for cut in CUTS)


@pytest.mark.parametrize("verb", ["project", "denoise"])
@pytest.mark.parametrize("values", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
def test_a_stream_gives_what_its_samples_do(verb, values, tmp_path):
    apply = getattr(MODEL, verb)
    np.testing.assert_allclose(apply(blocks(values)), apply(X), atol=1e-12)
    written = apply(blocks(values), out=tmp_path / "out.h5")
    np.testing.assert_allclose(written[:], apply(X), atol=1e-12)
    np.testing.assert_allclose(apply(blocks(values), rows="3:70"), apply(X[3:70]), atol=1e-12)


def test_scores_and_outliers_stream_too():
    scores = MODEL.project(X)
    np.testing.assert_allclose(MODEL.recover(blocks(scores)), MODEL.recover(scores))
    np.testing.assert_allclose(MODEL.outliers(blocks()).q, MODEL.outliers(X).q)


def test_a_generator_may_reuse_its_buffer():
    def reusing():
        buffer = np.empty((30, 12))
        for start in range(0, 90, 30):
            buffer[:] = X[start : start + 30]
            yield buffer

    np.testing.assert_allclose(MODEL.project(reusing()), MODEL.project(X), atol=1e-12)


@pytest.mark.parametrize(
    "item",
    [
        lambda x, y: (x, y),
        lambda x, y: [x, y],  # as torch's DataLoader gives them
        lambda x, y: (x, np.eye(3)[y]),
        lambda x, y: (x, list(map(str, y)), y),
        lambda x, y: (x, {"class": y}),
    ],
)
def test_a_loader_may_yield_labels(item):
    def loader():
        return (item(X[cut], Y[cut]) for cut in CUTS if X[cut].size)

    np.testing.assert_allclose(streampca.fit(loader(), 3).components, MODEL.components, atol=1e-9)
    np.testing.assert_allclose(MODEL.project(loader()), MODEL.project(X), atol=1e-12)
    np.testing.assert_allclose(StreamingPCA(3).fit_transform(loader()), MODEL.project(X), atol=1e-9)


def test_a_dataset_may_yield_one_sample_and_its_class():
    images = X.reshape(90, 3, 4)
    model = streampca.fit(zip(images, Y.tolist(), strict=True), 3, sample_axes=())
    scores = model.project(zip(images, Y, strict=True))
    np.testing.assert_allclose(scores, MODEL.project(X), atol=1e-9)
    assert model.denoise(iter(images)).shape == images.shape


def test_pairs_of_one_shape_are_refused_unless_they_are_one_array():
    with refused("x for x, y"):
        streampca.fit(iter([(X[:45], X[45:])]), 3)
    with pytest.warns(StreamPCAWarning, match="x for x, y"):
        assert streampca.fit(iter([(X[:45], X[45:])]), 3, strict=False).n_samples == 90
    assert streampca.fit(iter([(X, X)]), 3).n_samples == 90


def test_fit_transform_reads_a_shuffling_loader_once():
    class Loader:
        def __iter__(self):
            orders.append(np.random.default_rng(len(orders)).permutation(90))
            return blocks(X[orders[-1]])

    orders = []
    scores = StreamingPCA(3).fit_transform(Loader())
    (order,) = orders
    np.testing.assert_allclose(scores, MODEL.project(X[order]), atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"passes": 2}], ids=["one read", "spooled"])
def test_a_model_of_a_stream_remembers_its_columns(options):
    columns = [7, 0, 3, 5]
    model = streampca.fit(blocks(), 2, columns=columns, **options)
    expected = streampca.fit(X[:, columns], 2).project(X[:, columns])
    np.testing.assert_allclose(model.project(blocks()), expected, atol=1e-9)
    np.testing.assert_allclose(model.project(blocks(), rows=":9"), expected[:9], atol=1e-9)
    estimator = StreamingPCA(2, columns=columns, **options)
    np.testing.assert_allclose(estimator.fit_transform(blocks()), expected, atol=1e-9)
    np.testing.assert_allclose(estimator.transform(blocks()), expected, atol=1e-9)


def test_a_trend_by_sample_number_runs_on_through_the_blocks():
    model = streampca.fit(X, 3, steps=["detrend"])
    np.testing.assert_allclose(model.project(blocks()), model.project(X), atol=1e-12)


def test_a_stream_keeps_its_times(tmp_path):
    field = xr.DataArray(X, {"time": pd.date_range("2000", periods=90, freq="MS")}, ("time", "x"))
    whole = streampca.fit(field, 3, steps=["anomaly=month"])
    model = streampca.fit(blocks(field), 3, steps=["anomaly=month"])
    np.testing.assert_allclose(model.explained_variance, whole.explained_variance)
    expected = model.project(field, keep_labels=True)
    xr.testing.assert_allclose(model.project(blocks(field), keep_labels=True), expected)
    model.project(blocks(field), out=tmp_path / "scores.zarr")
    written = xr.open_zarr(tmp_path / "scores.zarr", consolidated=False)
    np.testing.assert_array_equal(written.time, field.time)


def test_a_stream_of_frames_keeps_its_index():
    frame = pd.DataFrame(X, [f"s{i}" for i in range(90)], list("abcdefghijkl"))
    model = streampca.fit(frame, 3)
    scores = model.project(blocks(frame[frame.columns[::-1]]), keep_labels=True)
    pd.testing.assert_frame_equal(scores, model.project(frame, keep_labels=True))
    assert MODEL.project(blocks(), keep_labels=True).index.tolist() == list(range(90))


def test_a_bad_block_is_named_and_nothing_is_written(tmp_path):
    bad = X.copy()
    bad[45, 2] = np.nan
    with refused("block 3 of the iterable.*sample 5, feature 2"):
        MODEL.project(blocks(bad), out=tmp_path / "scores.h5")
    with refused("used up"):
        MODEL.project(iter([]))
    with refused("cannot resume"):
        MODEL.project(blocks(), out=tmp_path / "scores.zarr", checkpoint=tmp_path / "progress")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("steps", "options"), [("detrend", {}), ((), {"rows": "3:20"}), ((), {"shard": (1, 2)})]
)
def test_scores_that_must_all_be_gathered_first_are_recovered(steps, options):
    x = np.random.default_rng(0).normal(size=(30, 8))
    model = streampca.fit(x, 2, steps=steps)
    scores, options = model.project(x), {**options, "step_units": True}
    found = model.recover(iter([scores[:9], scores[9:]]), **options)
    np.testing.assert_allclose(found, model.recover(scores, **options))
