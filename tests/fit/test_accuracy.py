"""Inputs on which other PCA tools are silently wrong."""

import h5py
import numpy as np
import pytest

import streampca
from streampca._numerics.solvers import decompose
from tests.oracle import oracle, samples, variance_error


@pytest.fixture
def eager_float32(monkeypatch):
    """Take the float32 path on data small enough for a test."""
    monkeypatch.setattr("streampca._numerics.kernels.float32.WORTHWHILE", 0)


@pytest.mark.parametrize("passes", [1, 2])
@pytest.mark.parametrize(("dtype", "offset", "bound"), [("f4", 1e4, 1e-6), ("f8", 1e9, 1e-10)])
def test_a_large_mean_costs_no_accuracy(dtype, offset, bound, passes):
    x = samples(30_000, 20, dtype=dtype, offset=offset)
    model = streampca.fit(x, passes=passes)
    assert variance_error(model, oracle(x)) < bound
    assert model.info.passes == passes


@pytest.mark.usefixtures("eager_float32")
@pytest.mark.parametrize("offset", [0, 100])
def test_float32_products_are_used_where_the_bound_holds(offset):
    x = samples(30_000, 64, dtype="f4", offset=offset)
    model = streampca.fit(x, 10)
    assert (model.info.kernel, model.info.passes) == ("float32", 1)
    assert variance_error(model, oracle(x)) <= model.info.error_estimate <= 1e-6


@pytest.mark.usefixtures("eager_float32")
def test_the_float32_estimate_covers_the_leading_variance():
    for seed in range(10):
        x = samples(30_000, 64, dtype="f4", seed=seed)
        model = streampca.fit(x, 1)
        assert model.info.kernel == "float32"
        assert variance_error(model, oracle(x)) <= model.info.error_estimate


@pytest.mark.usefixtures("eager_float32")
def test_a_bias_that_the_first_samples_show_costs_no_second_read():
    x = samples(30_000, 64, dtype="f4", offset=1e4)
    model = streampca.fit(x, 10)
    assert model.info.passes == 1
    assert variance_error(model, oracle(x)) < 1e-6


def few_values(x):
    return np.where(x > 0.3, 0.7, 0.1)


def one_wild_row(x):
    x[15_005] = -60
    return x


def steep_only_at_the_end(x):
    x[-5000:, 0] *= 1e4
    return x


@pytest.mark.usefixtures("eager_float32")
@pytest.mark.parametrize(
    "change",
    [
        few_values,
        lambda x: np.vstack([x[:4096], few_values(x[4096:])]),
        one_wild_row,
        steep_only_at_the_end,
        lambda x: x * 1e25,
        lambda x: x * 1e-25,
        lambda x: np.tile(x[:, :4], 16),
        lambda x: x * np.logspace(0, -20, 64),
    ],
    ids=[
        "few values",
        "few values later",
        "one wild row",
        "steep at the end",
        "overflow",
        "underflow",
        "rank 4",
        "graded",
    ],
)
def test_float32_products_are_given_up_where_it_does_not(change):
    x = change(samples(30_000, 64)).astype("f4")
    assert variance_error(streampca.fit(x, 10), oracle(x)) < 1e-6


def repeating_in_one_stretch(rows, n):
    """Ordinary samples, but for one feature that repeats where the audit does not look."""
    x = samples(n, rows.shape[1])
    x[n // 3 : 2 * n // 3, 0] = 5 * np.resize(rows[:, 0], n // 3)
    return x


@pytest.mark.usefixtures("eager_float32")
@pytest.mark.parametrize("period", [2, 7, 14])
@pytest.mark.parametrize(
    "make",
    [
        lambda rows, n: rows[np.arange(n) % len(rows)],
        lambda rows, n: rows[np.arange(n) // 1000 % len(rows)],
        lambda rows, n: rows[np.arange(n) % len(rows)] * np.logspace(0, -8, rows.shape[1]),
        repeating_in_one_stretch,
    ],
    ids=["periodic", "in runs", "in few features", "in one stretch"],
)
def test_rows_that_repeat_keep_the_bound_in_float32(make, period):
    for seed in range(3):
        x = make(np.random.default_rng(seed).normal(size=(period, 16)), 30_000).astype("f4")
        truth = np.linalg.eigvalsh(np.cov(x.T, dtype="f8"))[-1]
        assert streampca.fit(x, 1).explained_variance[0] == pytest.approx(truth, rel=1e-6)


def test_the_mean_of_more_rows_than_float32_can_count_is_right():
    x = np.broadcast_to(np.float32([0.1, 0.3, 1.1]), (2**25 // 3 + 5000, 3)).reshape(-1, 1)
    model = streampca.fit(x)
    assert model.mean[0] == pytest.approx(x[:3].mean(dtype="f8"), rel=1e-12)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">i2", "?"])
def test_extreme_integers_do_not_overflow(dtype, order):
    low, high = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    share = np.array([0.5, 0.999, 0.001])
    x = np.where(np.random.default_rng(0).random((300_000, 3)) < share, high, low).astype(
        dtype, order
    )
    assert variance_error(streampca.fit(x), oracle(x)) < 1e-11  # on Arm the oracle is 3e-12 off


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("dtype", ["u2", "i2"])
def test_16_bit_values_keep_their_digits_after_an_unusual_start(dtype, workers):
    x = np.iinfo(dtype).max - 200 + samples(200_000, 6, dtype="u1").astype(int) // 2
    x[:5000, 0] = np.iinfo(dtype).min
    x[:, 1] += np.linspace(-9000, 0, len(x)).astype(int)
    model = streampca.fit(x.astype(dtype), workers=workers, memory="2MB")
    assert variance_error(model, oracle(x)) < 1e-11


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2"])
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_nearly_constant_integers_keep_their_digits(solver, dtype):
    x = np.full((200, 300), np.iinfo(dtype).max, dtype)
    x[:, ::3] = np.iinfo(dtype).min + 9
    x[np.arange(5), np.arange(5)] -= np.uint8([1, 2, 3, 4, 5])
    assert variance_error(streampca.fit(x, 5, solver=solver), oracle(x)) < 1e-13


def graded(n=2000):
    rng = np.random.default_rng(0)
    mixed = rng.standard_normal((n, 50)) @ (np.eye(50) + 0.2 * rng.standard_normal((50, 50)))
    return mixed * np.logspace(6, -6, 50)  # the oracle itself needs the largest first


@pytest.mark.parametrize("n", [2000, 45])
def test_columns_of_very_different_scales_keep_their_small_variances(n):
    x = graded(n)
    model = streampca.fit(x[:, np.random.default_rng(1).permutation(50)], 40)
    assert variance_error(model, oracle(x)) < 1e-10
    assert model.info.error_estimate < 1e-10


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_solvers_that_cannot_see_small_scales_read_again(solver):
    x = graded(200)
    assert variance_error(streampca.fit(x, 35, solver=solver), oracle(x)) < 1e-6


def test_the_krylov_solver_refuses_small_scales_if_no_other_fits_the_budget():
    x = samples(40, 1500) * np.logspace(0, -600, 1500)
    with pytest.raises(ValueError, match=r'component \d+ of 20 may be off.*solver="covariance"'):
        streampca.fit(x, 20, solver="krylov", memory="8MB")


@pytest.mark.parametrize(("passes", "bounds"), [("auto", (0, 1e-8)), (1, (1e-6, 0.1))])
def test_the_error_estimate_covers_nearly_dependent_columns(passes, bounds):
    x = samples(500, 4)
    x[:, 3] = x[:, 2] + 1e-6 * x[:, 3]
    model = streampca.fit(x, passes=passes)
    assert bounds[0] < model.info.error_estimate < bounds[1]
    assert variance_error(model, oracle(x)) <= model.info.error_estimate
    assert model.truncate(3).info.error_estimate < 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_dependent_columns_give_an_exact_zero_without_centring_or_in_float32(seed):
    x = np.exp(samples(100, 4, seed=seed))
    assert streampca.fit(np.c_[x, x[:, 0]], center=False).explained_variance[4] == 0
    shares = (x / x.sum(axis=1, keepdims=True)).astype(np.float32)
    assert streampca.fit(shares).explained_variance[3] == 0


def test_without_centring_a_large_mean_does_not_hide_the_rest():
    x = samples(500, 8, offset=1e4)
    assert variance_error(streampca.fit(x, center=False), oracle(x, center=False)) < 1e-10


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("values", [[0.1], [0.3, 0.1 + 0.2]])
def test_a_constant_column_has_scale_one(values, solver):
    x = samples(1000, 4)
    x[:, 1] = np.resize(values, 1000)
    model = streampca.fit(x, standardize=True, solver=solver)
    assert (model.scale[1], model.explained_variance[3]) == (1, 0)
    later = model.mean + np.array([0, 0.01, 0, 0])
    assert abs(model.project(later[None])).max() == pytest.approx(0.01)


def test_tied_variances_still_give_every_component():
    model = streampca.fit(np.tile(np.eye(40), (5, 1)), 10)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(10), atol=1e-12)
    np.testing.assert_allclose(model.explained_variance, 5 / 199)


def test_the_ellipse_exercise():
    points = 2 * np.random.RandomState(0).random_sample((1000, 2)) - 1
    points = points[points[:, 0] ** 2 + 4 * points[:, 1] ** 2 <= 1]
    model = streampca.fit(points, standardize=True)
    assert model.n_samples == 370
    np.testing.assert_allclose(model.explained_variance, [1.04955086, 0.95044914], atol=5e-9)
    np.testing.assert_allclose(model.components * np.sqrt(2), [[1, 1], [1, -1]])


@pytest.mark.parametrize("chunks", [None, (1, 12), (100, 5), (301, 1)])
def test_chunking_changes_neither_values_nor_signs(chunks, tmp_path):
    x = samples(301, 12)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", data=x, chunks=chunks)
    scores = streampca.fit(tmp_path / "x.h5", memory="40kB").project(tmp_path / "x.h5")
    np.testing.assert_allclose(scores, oracle(x).scores, atol=1e-10)


def test_a_read_only_memmap_is_left_as_it_is(tmp_path):
    x = samples(5000, 10, dtype="f4", offset=3)
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert variance_error(streampca.fit(mapped, memory="100kB"), oracle(x)) < 1e-10
    np.testing.assert_array_equal(mapped, x)


def test_few_very_wide_samples_need_memory_like_the_data():
    x = np.random.default_rng(0).integers(0, 256, (103, 207_400), np.uint8)
    model = streampca.fit(x, 5, memory="64MB")
    centred = x - x.mean(axis=0)
    assert model.info.solver == "gram"
    expected = np.linalg.eigvalsh(centred @ centred.T)[::-1][:5] / 102
    np.testing.assert_allclose(model.explained_variance, expected, rtol=1e-10)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("k", [5, 0.5])
def test_threads_share_one_matrix_and_iterate_when_memory_is_short(k, dtype):
    x = samples(200, 1500, dtype=dtype)
    x = np.vstack([x, x[::-1], x[::2], x, x, x])
    model = streampca.fit(x, k, solver="covariance", workers=2, memory="38MB")
    assert model._spectrum is None
    assert variance_error(model, oracle(x)) < 1e-10


@pytest.mark.parametrize(("decay", "k"), [(1, 5), (0, 5), (0, 0.9)])
def test_iterating_on_a_covariance_falls_back_where_it_is_slow(decay, k, monkeypatch):
    monkeypatch.setattr(decompose, "_ITERATE_FROM", 0)
    x = samples(900, 600, decay=decay)
    model, truth = streampca.fit(x, k, solver="covariance"), oracle(x)
    assert (model._spectrum is None) == (decay == 1)
    assert variance_error(model, truth) < 1e-10
    np.testing.assert_allclose(model.components[:5], truth.components[:5], atol=1e-7)


@pytest.mark.parametrize("kind", ["steep", "flat", "tied", "low rank", "constant", "tiny", "huge"])
def test_a_few_components_of_many_features_come_with_the_whole_spectrum(kind):
    x = {
        "steep": samples(400, 150, decay=2),
        "flat": samples(400, 150, decay=0),
        "tied": np.tile(np.eye(150), (2, 1)),
        "low rank": np.tile(samples(400, 3), 50),
        "constant": np.ones((400, 150)),
        "tiny": samples(400, 150) * 1e-140,
        "huge": samples(400, 150) * 1e140,
    }[kind]
    model, truth = streampca.fit(x, 8, solver="covariance"), oracle(x)
    np.testing.assert_allclose(model._spectrum, truth.variance, atol=1e-13 * truth.variance[0])
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(8), atol=1e-12)
    found = model.project(x).var(axis=0, ddof=1)
    np.testing.assert_allclose(found, truth.variance[:8], atol=1e-13 * truth.variance[0])
