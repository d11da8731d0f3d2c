"""Every solver, crossed with shapes, types and options, against the oracle."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import streampca
from streampca._numerics.solvers import decompose, lanczos, tridiagonal
from tests.oracle import oracle, samples, variance_error

SOLVERS = ["covariance", "gram", "krylov"]
SHAPES = {"tall": (400, 30), "wide": (30, 400), "square": (150, 150)}
OPTIONS = {
    "plain": {},
    "standardized": {"standardize": True},
    "uncentred": {"center": False},
    "uncentred-standardized": {"center": False, "standardize": True},
    "whitened": {"whiten": True},
}


def data_of(kind, n, d):
    if kind == "sparse":
        rng = np.random.default_rng(1)
        counts = rng.poisson(0.15 / np.arange(1, d + 1) ** 0.3, (n, d)) * rng.uniform(1, 3, d)
        return scipy.sparse.csr_array(counts.astype(np.float32))
    return samples(n, d, dtype=kind, offset=2)


def promise(solver, dtype):
    narrow = np.dtype(dtype).kind == "f" and np.dtype(dtype).itemsize < 8
    return 1e-6 if solver == "krylov" or narrow else 1e-10


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("kind", ["float64", "float32", "uint8", "sparse"])
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_fit_project_and_recover_match_the_oracle(solver, shape, kind, options):
    x = data_of(kind, *shape)
    whiten, center = options.get("whiten"), options.get("center", True)
    truth = oracle(x, 6, center=center, standardize=options.get("standardize", False))
    model = streampca.fit(x, 6, solver=solver, **options)

    assert model.info.solver == solver
    assert variance_error(model, truth) <= min(
        promise(solver, x.dtype), 2 * model.info.error_estimate
    )
    assert model.total_variance == pytest.approx(truth.total, rel=1e-12)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(model.mean, truth.mean, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(model.std, truth.std, rtol=1e-12, atol=1e-14)
    near = 5e-3 if solver == "krylov" else 1e-8
    np.testing.assert_allclose(model.components, truth.components, atol=near)

    scores = model.project(x, dtype="float64")
    expected = truth.scores / np.sqrt(truth.variance) if whiten else truth.scores
    np.testing.assert_allclose(scores, expected, atol=near * abs(expected).max())
    recovered = truth.scores @ truth.components * truth.scale + truth.mean * center
    np.testing.assert_allclose(model.recover(scores), recovered, atol=near * abs(recovered).max())


@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
@pytest.mark.parametrize("solver", SOLVERS)
def test_all_components_recover_the_data(solver, shape):
    x = samples(*shape, offset=5)
    model = streampca.fit(x, solver=solver)
    assert model.n_components == 20
    assert variance_error(model, oracle(x)) < promise(solver, x.dtype)
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(20), atol=1e-12)
    np.testing.assert_allclose(model.denoise(x), x, atol=1e-9)


@pytest.mark.parametrize("fraction", [0.2, 0.7, 0.95])
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fraction_keeps_the_fewest_components_that_reach_it(solver, fraction):
    x = samples(500, 400, decay=1.3)
    truth = oracle(x)
    model = streampca.fit(x, fraction, solver=solver)
    assert (
        model.n_components == np.searchsorted(np.cumsum(truth.variance), fraction * truth.total) + 1
    )
    assert variance_error(model, truth) < promise(solver, x.dtype)


@pytest.mark.parametrize("solver", SOLVERS)
def test_variances_beyond_the_rank_are_zero_and_whiten_to_zero(solver):
    x = np.tile(samples(80, 4, offset=3), 10)
    model = streampca.fit(x, 7, solver=solver, whiten=True)
    assert (model.explained_variance[4:] == 0).all()
    np.testing.assert_allclose(model.components @ model.components.T, np.eye(7), atol=1e-12)
    np.testing.assert_allclose(model.project(x).var(axis=0, ddof=1), [1] * 4 + [0] * 3, atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_constant_data_has_no_variance(solver):
    model = streampca.fit(np.full((20, 30), 0.1), 3, solver=solver, standardize=True)
    assert model.explained_variance.tolist() == model.explained_variance_ratio.tolist() == [0] * 3
    assert not model.project(np.full((2, 30), 0.1)).any()


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_sparse_column_with_a_huge_mean_is_centred_exactly(solver):
    dense = data_of("sparse", 300, 60).toarray().astype(np.float64)
    dense[:, 7] = 1e9 + np.random.default_rng(0).standard_normal(300)
    x, truth = scipy.sparse.csr_array(dense), oracle(dense, 5)
    model = streampca.fit(x, 5, solver=solver, tol=1e-11)
    assert variance_error(model, truth) < 1e-10
    np.testing.assert_allclose(model.project(x), truth.scores, atol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_forced_float32_says_how_far_off_it_may_be(solver):
    x = samples(400, 60, dtype=np.float32, decay=5)
    with pytest.raises(ValueError, match=r'precision="float64".*`tol=') as refusal:
        streampca.fit(x, 12, solver=solver, precision="float32")
    tol = float(str(refusal.value).split("`tol=")[1].split("`")[0])
    assert streampca.fit(x, 12, solver=solver, precision="float32", tol=tol).info.warnings == ()
    with pytest.warns(streampca.StreamPCAWarning, match='precision="float64"'):
        model = streampca.fit(x, 12, solver=solver, precision="float32", strict=False)
    assert model.info.kernel == "float32"
    assert 1e-9 < variance_error(model, oracle(x)) <= 3 * model.info.error_estimate
    assert "may be off" in model.info.warnings[0]


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_same_call_gives_the_same_bits(solver):
    x = samples(9000, 24) if solver != "gram" else samples(24, 140_000)
    first, second = (streampca.fit(x, 4, solver=solver, workers=3) for _ in range(2))
    assert first.components.tobytes() == second.components.tobytes()


@given(
    solver=st.sampled_from(SOLVERS),
    dtype=st.sampled_from(["f8", ">f8", "f4", "f2", "u1", "i1", ">i2", "u4", "i8", "?"]),
    offset=st.sampled_from([0, 1, 1e3, 1e6, 1e12]),
    cuts=st.lists(st.integers(0, 120), max_size=6),
    ordered=st.booleans(),
    workers=st.integers(1, 4),
    memory=st.sampled_from([None, "3MB"]),
    passes=st.sampled_from(["auto", 2]),
    standardize=st.booleans(),
)
def test_any_chunking_type_offset_and_worker_count_keeps_the_promise(
    solver, dtype, offset, cuts, ordered, workers, memory, passes, standardize
):
    offset = min(offset, {"f2": 1, "f4": 1e3}.get(dtype, offset))
    x = samples(120, 9, dtype=dtype, offset=offset)
    x = x[np.argsort(x[:, 0])] if ordered else x
    model = streampca.fit(
        np.split(x, sorted(cuts)),
        4,
        solver=solver,
        passes="auto" if solver == "krylov" else passes,
        standardize=standardize,
        workers=workers,
        memory=memory,
    )
    assert variance_error(model, oracle(x, standardize=standardize)) <= promise(solver, dtype)


@pytest.mark.parametrize("unit", [1e-300, 1, 1e300])
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(
    "values",
    [1 / np.arange(1, 61), np.ones(60), np.repeat([3.0, 2, 1], [7, 9, 44]), np.arange(60) < 4],
    ids=["falling", "equal", "tied", "rank 4"],
)
def test_the_leading_pairs_alone_are_as_good_as_all(values, rotated, unit):
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(60, 60)))[0]
    matrix = (basis * values) @ basis.T if rotated else np.diag(1.0 * values)
    given = matrix * unit
    pairs = tridiagonal.leading(given, lambda _: 12)
    np.testing.assert_array_equal(given, matrix * unit)
    np.testing.assert_allclose(pairs.spectrum / unit, values, rtol=1e-12)
    np.testing.assert_array_equal(pairs.values, pairs.spectrum[:12])
    vectors = pairs.vectors[pairs.values > 0]
    np.testing.assert_allclose(vectors @ vectors.T, np.eye(len(vectors)), atol=1e-14)
    np.testing.assert_allclose(vectors @ matrix, values[: len(vectors), None] * vectors, atol=1e-14)


@pytest.mark.parametrize("wrong", [[0, 0], [1, 0]], ids=["repeated", "swapped"])
def test_leading_vectors_that_fail_their_check_are_found_again(wrong, monkeypatch):
    right = tridiagonal.lapack.dstein
    monkeypatch.setattr(tridiagonal.lapack, "dstein", lambda *a: (right(*a)[0][:, wrong], 0))
    x = samples(300, 120)
    model = streampca.fit(x, 2, solver="covariance")
    np.testing.assert_allclose(model.components, oracle(x, 2).components, atol=1e-10)


def test_iterating_on_a_flat_spectrum_is_given_up_within_a_few_steps(monkeypatch):
    taken, steps = [], lanczos.steps

    def counted(*arguments):
        for ritz in steps(*arguments):
            taken.append(len(ritz.values))
            yield ritz

    monkeypatch.setattr(decompose, "_ITERATE_FROM", 0)
    monkeypatch.setattr(lanczos, "steps", counted)
    x = np.random.default_rng(0).normal(size=(900, 500))
    model = streampca.fit(x, 5, solver="covariance")
    assert 3 <= len(taken) <= 5  # of the 12 that it may take
    assert variance_error(model, oracle(x)) < 1e-10


@pytest.mark.parametrize(
    ("shape", "k", "memory", "solver"),
    [
        ((1_000_000, 1024), 100, None, "covariance"),
        ((1000, 1_000_000), 50, "1GB", "gram"),
        ((16_000, 65_536), 50, "1GB", "krylov"),
        ((100_000, 8000), 10, "200MB", "krylov"),
    ],
)
def test_auto_follows_shape_and_budget(shape, k, memory, solver, planned):
    preview = planned(shape, "uint8", k, memory=memory)
    assert preview["solver"].startswith(f"{solver} (estimated")


def test_auto_avoids_column_blocks_of_a_file_compressed_by_row(planned):
    shape, budget = (1000, 200_000), "400MB"
    assert planned(shape, "uint8", 5, memory=budget)["solver"].startswith("gram")
    by_row = planned(shape, "float64", 5, memory=budget, chunks=(1, shape[1]), compression="gzip")
    assert by_row["solver"].startswith("krylov")


@pytest.mark.parametrize(
    ("files", "shape", "layout", "solver"),
    [
        # A block of features takes three small reads from each sample.
        (8, (365, 180, 360), {}, "krylov"),
        # Gzipped day by day, they are one block of features, which one core must read.
        (12, (365, 180, 360), {"chunks": (1, 180, 360), "compression": "gzip"}, "krylov"),
        # The same files, in chunks that hold all the times of a few features.
        (8, (365, 180, 360), {"chunks": (365, 10, 360), "compression": "gzip"}, "gram"),
        # With few samples, the small reads are few too.
        (8, (12, 360, 720), {}, "gram"),
        # Each block of features opens every file.
        (150, (4, 65_536), {"chunks": (4, 1024)}, "krylov"),
        (1, (600, 65_536), {"chunks": (4, 1024)}, "gram"),
    ],
)
def test_auto_prices_the_reads_of_joined_files(files, shape, layout, solver, planned):
    preview = planned(shape, "float64", 10, None, files, **layout)
    assert preview["solver"].startswith(solver)


def test_what_no_solver_can_do_is_refused_with_the_size_that_would_serve(planned):
    with pytest.raises(
        ValueError, match=r'needs [\d.]+ GB.*memory="[\d.]+GB".*n_components'
    ) as refusal:
        planned((50_000, 50_000), "float32", None, memory="1GB")
    enough = str(refusal.value).split('"')[1]
    assert planned((50_000, 50_000), "float32", None, memory=enough)["passes"]


@pytest.fixture
def planned(tmp_path):
    """The plan for files of any size, none of which is written."""
    import h5py

    from streampca._engine.resources import Resources
    from streampca._fit.fit import prepare
    from streampca._options import Options
    from streampca._source.reading import Reading

    def plan(shape, dtype, k, memory, files=1, **layout):
        paths = [tmp_path / f"{number}.h5" for number in range(files)]
        for path in paths:
            with h5py.File(path, "w") as file:
                file.create_dataset("X", shape, dtype, **layout)
        resources = Resources(memory or "8GB", workers=2)
        job = prepare(paths, Reading(strict=False), Options(n_components=k), None, None, resources)
        return job.preview().rows

    return plan
