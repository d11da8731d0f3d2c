import h5py
import numpy as np
import pytest
import scipy.sparse

import streampca
from tests.oracle import oracle, samples, variance_error

X = samples(500, 10, offset=1e6)


@pytest.fixture
def parts(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", data=X, chunks=(200, 10))
    for index in range(4):  # more shards than chunks, so one is empty
        streampca.accumulate(tmp_path / "x.h5", shard=(index, 4)).save(tmp_path / f"part{index}.h5")
    return [tmp_path / f"part{index}.h5" for index in range(4)]


def test_shards_merge_in_any_order_without_the_data(parts, tmp_path):
    (tmp_path / "x.h5").unlink()
    model = streampca.fit(tmp_path / "part*.h5", 4, standardize=True)
    assert model.info.passes == 0
    assert variance_error(model, oracle(X, standardize=True)) < 1e-10
    np.testing.assert_array_equal(
        streampca.fit(parts[::-1], 4, standardize=True).components, model.components
    )


def test_a_missing_repeated_or_mismatched_shard_is_named(parts, tmp_path):
    with pytest.raises(ValueError, match="Missing shard 2/4 of .*x.h5"):
        streampca.fit([parts[0], parts[1], parts[3]])
    with pytest.raises(ValueError, match="part1.h5: .*shard 1/4 .* repeated"):
        streampca.fit([*parts, parts[1]])
    with pytest.raises(ValueError, match="Mismatched.*shard 0/2"):
        streampca.fit([*parts, streampca.accumulate(tmp_path / "x.h5", shard=(0, 2))])
    with pytest.raises(ValueError, match="Missing shard 3/4.*Mismatched: shard 3/4"):
        streampca.fit([*parts[:3], streampca.accumulate(X + 1, shard=(3, 4))])
    with pytest.raises(ValueError, match=r"shape \(9,\) and \(10,\)"):
        streampca.accumulate(X[:, :9]) + streampca.load(parts[0])
    with pytest.raises(ValueError, match="already hold .* of .*x.h5"):
        streampca.fit([*parts, tmp_path / "x.h5"])


@pytest.mark.parametrize("dtype", ["f8", "u1"])
def test_tomorrows_data_adds_on_and_leaves_both_parts_as_they_were(dtype):
    x = samples(300, 7, dtype=dtype)
    today, tomorrow = streampca.accumulate(x[:299]), streampca.accumulate(x[299:])
    for center in (True, False):
        model = streampca.fit(sum([today, tomorrow]), center=center)
        assert variance_error(model, oracle(x, center=center)) < 1e-10
        assert variance_error(streampca.fit(today), oracle(x[:299])) < 1e-10
    np.testing.assert_allclose(today.std, x[:299].std(axis=0, ddof=1))


@pytest.mark.parametrize("missing", ["error", "mean", "drop"])
def test_shards_treat_gaps_and_weights_as_one_fit_does(missing):
    x, weights = X.copy(), np.arange(500) % 3 + 1
    x[:, 2] = np.nan
    if missing != "error":
        x[:250, 4] = np.nan
    options = {"missing": missing, "sample_weights": weights}
    model = streampca.fit([streampca.accumulate(x, shard=(i, 2), **options) for i in range(2)], 5)
    np.testing.assert_allclose(
        model.project(x), streampca.fit(x, 5, **options).project(x), atol=1e-8
    )


@pytest.mark.parametrize(
    "options", [{"dataset": "X"}, {"solver": "gram"}, {"sample_weights": [1]}, {"missing": "drop"}]
)
def test_options_that_moments_cannot_honour_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        streampca.fit(streampca.accumulate(X), **options)


@pytest.mark.parametrize("shard", [(2, 2), (-1, 2), (0, 0), 3, (0.5, 2)])
def test_a_wrong_shard_is_refused(shard):
    with pytest.raises(ValueError, match="shard"):
        streampca.accumulate(X, shard=shard)


def reusing_one_buffer(x, rows):
    buffer = np.empty((rows, *x.shape[1:]))
    yield buffer[:0]
    for start in range(0, len(x), rows):
        buffer[:] = x[start : start + rows]
        yield buffer


@pytest.mark.parametrize(
    "options", [{}, {"memory": "60kB"}, {"passes": 2}, {"solver": "gram"}, {"missing": "mean"}]
)
@pytest.mark.parametrize("rows", [1, 100])
def test_an_iterable_of_blocks_is_fitted(rows, options):
    model = streampca.fit(reusing_one_buffer(X.reshape(500, 2, 5), rows), 4, **options)
    assert model.feature_shape == (2, 5)
    assert variance_error(model, oracle(X)) < 1e-10


def test_blocks_may_differ_in_type():
    x = samples(90, 5, dtype="u1")
    blocks = [x[:30], scipy.sparse.csr_array(x[30:60]), x[60:] + 0.5]
    truth = oracle(np.vstack([x[:60], x[60:] + 0.5]))
    assert variance_error(streampca.fit(streampca.accumulate(iter(blocks))), truth) < 1e-10


def test_faults_in_an_iterable_are_located():
    x = X.copy()
    x[:, 0] = x[471, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at sample 471, feature 3"):
        streampca.fit(reusing_one_buffer(x, 50), memory="60kB")
    with pytest.raises(ValueError, match="Block 1 .* shape"):
        streampca.fit(iter([X, X[:, :3]]))
    with pytest.raises(ValueError, match="used up"):
        streampca.fit(iter([]))


def test_the_budget_that_a_stream_asks_for_is_enough():
    x = samples(300, 200)
    with pytest.raises(ValueError, match="budget is 400 kB") as refusal:
        streampca.accumulate(iter(np.split(x, 3)), memory="400kB")
    enough = str(refusal.value).split('"')[1]
    assert streampca.accumulate(iter(np.split(x, 3)), memory=enough).n_samples == 300


def test_a_short_wide_stream_gets_the_solver_that_suits_it():
    assert streampca.fit(iter(np.split(samples(20, 3000), 4)), 3).info.solver == "gram"
