"""`missing="em"` in a fit and when a model is applied, and the checks of `missing="mean"`."""

import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import StreamPCAWarning
from streampca._engine.engine import Engine
from streampca._numerics.solvers import em
from streampca._protocols import View
from tests.engine.clusters import cut_small_data, shared_client
from tests.oracle import oracle, variance_error
from tests.public import main


def planted(n=1500, d=60, *, noise=0.3, hidden=0.4, seed=0, sizes=(30, 20, 15, 10, 6)):
    """Data of low rank with noise; and the same with values hidden at random."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.standard_normal((d, len(sizes))))[0].T
    x = rng.standard_normal((n, len(sizes))) * sizes @ basis + rng.normal(50, 5, d)
    x += noise * rng.standard_normal(x.shape)
    return x, np.where(rng.random(x.shape) < hidden, np.nan, x)


def fit(data, k=5, **options):
    return streampca.fit(data, k, missing="em", **options)


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


@pytest.mark.parametrize("seed", range(5))
def test_variances_and_scores_are_those_of_the_complete_data(seed):
    x, gappy = planted(seed=seed)
    model, truth = fit(gappy), oracle(x, 5)
    assert variance_error(model, truth) < min(0.02, 4 * model.info.error_estimate)
    assert_allclose(model.project(gappy).std(axis=0), truth.scores.std(axis=0), 0.02)
    assert_allclose(model.components @ model.components.T, np.eye(5), atol=1e-12)
    assert_allclose(model.total_variance, truth.total, 0.005)
    assert_allclose(model.std, truth.std, 0.02)
    assert_allclose(model.mean, truth.mean, atol=0.04)
    assert (model.info.solver, model.n_samples) == ("em", len(x))
    assert model.info.passes < 12


@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True},
        {"center": False},
        {"center": False, "standardize": True},
        {"feature_weights": np.r_[0, np.linspace(0.7, 1.4, 59)]},
    ],
    ids=lambda options: "-".join(options),
)
def test_it_scales_and_centres_as_any_fit_does(options):
    x, gappy = planted(noise=0.1)
    x[:, 7] = gappy[:, 7] = 3.0
    gappy[::3, 7] = np.nan
    k = 6 - options.get("center", True)
    model, truth = fit(gappy, k, **options), oracle(x, k, **options)
    assert variance_error(model, truth) < 0.02
    assert_allclose(model.scale, truth.scale, 0.02)
    assert rms(model.project(gappy) - model.project(x)) < 0.05 * rms(truth.scores)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_any_solver_starts_it_and_land_is_left_out(solver):
    x, gappy = planted(150, 400, noise=0.1)
    gappy[:, :50] = np.nan
    model = fit(gappy, solver=solver)
    assert variance_error(model, oracle(x[:, 50:], 5)) < 0.02
    assert solver in model.info.reason
    filled = model.denoise(gappy)
    assert np.isnan(filled[:, :50]).all() and not model.components[:, :50].any()
    assert rms((filled - x)[:, 50:]) < 0.12


def test_steps_columns_and_rows_come_first():
    x, gappy = planted(noise=0.1)
    chosen = {"columns": slice(5, 55), "rows": slice(100, None), "steps": ["log1p", "detrend"]}
    model, whole = fit(np.expm1(gappy / 9), **chosen), streampca.fit(np.expm1(x / 9), 5, **chosen)
    assert_allclose(model.explained_variance, whole.explained_variance, 0.02)
    filled = model.denoise(np.expm1(gappy / 9))
    assert rms(9 * np.log1p(filled) - x[:, 5:55]) < 0.3


def test_a_weight_is_a_repeated_sample():
    _, gappy = planted(200, 30)
    weights = np.arange(200) % 4
    weighted = fit(gappy, sample_weights=weights, tol=1e-9)
    repeated = fit(gappy.repeat(weights, axis=0), tol=1e-9)
    assert_allclose(weighted.explained_variance, repeated.explained_variance, 1e-7)
    assert_allclose(weighted.mean, repeated.mean, 1e-7)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_complete_data_gives_the_ordinary_fit(dtype):
    x = planted(200, 20)[0].astype(dtype)
    if x.dtype.kind == "f":
        x[:, 3] = np.nan
    model, plain = fit(x, 19), streampca.fit(x, 19)
    assert_array_equal(model.components, plain.components)
    assert_allclose(model.project(x), plain.project(x), atol=1e-5)
    assert model.info.solver == plain.info.solver


def test_one_gap_changes_next_to_nothing():
    x = planted(300, 30)[0]
    gappy = x.copy()
    gappy[5, 5] = np.nan
    assert variance_error(fit(gappy), oracle(x, 5)) < 3e-4


@pytest.mark.parametrize("k", [5, 7])
def test_data_without_noise_is_completed_exactly(k):
    x, gappy = planted(300, 40, noise=0)
    model = fit(gappy, k)
    assert_allclose(model.denoise(gappy), x, atol=1e-4)
    assert not model.explained_variance[5:].any()


def test_a_weak_component_is_found_beneath_strong_ones():
    x, gappy = planted(80, 600, noise=1e-4, sizes=(1000, 30, 1, 0.03))
    assert variance_error(fit(gappy, 4), oracle(x, 4)) < 0.02


def test_two_halves_that_share_few_features_are_joined(monkeypatch):
    x, gappy = planted(300, 60, hidden=0, seed=8)
    gappy[:150, :25] = gappy[150:, 35:] = np.nan
    assert variance_error(fit(gappy), oracle(x, 5)) < 0.02
    monkeypatch.setattr(em, "_ASTRAY", np.inf)  # so that it stays in the false optimum
    monkeypatch.setattr(em, "_LEAST_SUPPORT", 0)
    with pytest.warns(StreamPCAWarning, match="may be off"):
        fit(gappy, strict=False)


def test_many_components_and_sparse_data_take_the_same_way():
    x, gappy = planted(400, 90, noise=0.02, hidden=0.2, sizes=np.linspace(9, 3, 23))
    model = fit(scipy.sparse.csr_array(gappy), 23)
    assert variance_error(model, oracle(x, 23)) < 0.01
    assert rms(model.denoise(scipy.sparse.csr_array(gappy)) - x) < 0.03


def test_float32_products_give_the_same():
    gappy = planted(noise=1)[1].astype(np.float32)
    narrow, wide = fit(gappy, precision="float32"), fit(gappy)
    assert (narrow.info.kernel, wide.info.kernel) == ("float32", "float64")
    assert_allclose(narrow.explained_variance, wide.explained_variance, 1e-4)


def test_samples_and_features_with_few_values_do_not_blow_up():
    x, gappy = planted(150, 200, noise=0.5)
    gappy[:9] = gappy[:, :9] = np.nan
    for count in range(9):
        few = slice(20, 20 + count)
        gappy[count, few], gappy[few, count] = x[count, few], x[few, count]
    model = fit(gappy)
    scores, filled = model.project(gappy), model.denoise(gappy)
    assert model.n_samples == 149 and np.isnan(scores[0]).all()
    assert (abs(scores[1:9]) < 4 * np.sqrt(model.explained_variance)).all()
    assert rms((filled - x)[9:, 5:9]) < rms((x - x.mean(axis=0))[9:, 5:9])
    assert np.isnan(model.recover(scores)[0]).all() and np.isnan(model.outliers(gappy).q[0])


def test_the_gaps_in_real_anomalies_are_filled_better_than_by_means(real):
    field = xr.open_dataset(real / "ostia_monthly.nc").surface_temperature.groupby("time.month")
    x = (field - field.mean()).values
    hidden = np.random.default_rng(0).random(x.shape) < 0.4
    gappy = np.where(hidden, np.nan, x)
    with pytest.warns(StreamPCAWarning, match="are missing"):
        shrunk = streampca.fit(gappy, 5, missing="mean")
    model = fit(gappy)
    assert_allclose(model.explained_variance[:3], [1674.26, 354.22, 116.76], 0.02)
    errors = [rms((each.denoise(gappy) - x)[hidden]) for each in (model, shrunk)]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("options", [{}, {"whiten": True, "standardize": True}])
def test_a_model_of_complete_data_takes_the_expected_values_of_gaps(options):
    x, gappy = planted(300, 12)
    model = streampca.fit(x, 5, **options)
    variances, rows = model.explained_variance, model.components
    noise = (model.total_variance - variances.sum()) / 7
    covariance = rows.T * (variances - noise) @ rows + noise * np.eye(12)
    filled = (gappy - model.mean) / model.scale
    for z in filled:
        has = ~np.isnan(z)
        z[:] = covariance[:, has] @ np.linalg.solve(covariance[np.ix_(has, has)], z[has])
    filled = filled * model.scale + model.mean
    assert_allclose(model.project(gappy, missing="em"), model.project(filled), atol=1e-8)
    assert_allclose(model.denoise(gappy, missing="em"), model.denoise(filled))
    assert_allclose(model.outliers(gappy, missing="em").t2, model.outliers(filled).t2)
    lazy = model.project(da.from_array(gappy, chunks=(70, 5)), missing="em")
    assert_allclose(lazy.compute(scheduler="sync"), model.project(filled), atol=1e-8)


@pytest.mark.parametrize("shape", [(200, 20), (20, 200)])
def test_a_model_that_keeps_every_component_fills_gaps_too(shape):
    x, gappy = planted(2 * shape[0], shape[1], noise=0.1, hidden=0.3)
    model, new = streampca.fit(x[::2]), gappy[1::2]
    assert rms((model.denoise(new, missing="em") - x[1::2])[np.isnan(new)]) < 0.3


def test_a_query_may_lack_named_features():
    frame = pd.DataFrame(planted(300, 30, noise=0.1)[0]).add_prefix("gene")
    model = streampca.fit(frame, 5)
    with pytest.warns(StreamPCAWarning, match="lacks 12 of"):
        scores = model.project(frame.iloc[:, :11:-1], missing="em")
    assert rms(scores - model.project(frame)) < 0.2


def test_infinity_is_refused_with_its_place():
    _, gappy = planted(100, 30)
    model, gappy[7, 3] = fit(gappy), np.inf
    for call in (fit, model.project, model.outliers):
        with pytest.raises(ValueError, match="infinity at sample 7, feature 3"):
            call(gappy)


def test_what_it_cannot_do_is_refused():
    x, gappy = planted(40, 12)
    for call, message in [
        (lambda: fit(gappy, None), "a count"),
        (lambda: fit(gappy, 0.9), "a count"),
        (lambda: fit(gappy, passes=2), "until it settles"),
        (lambda: fit(gappy, 9), "present values can determine"),
        (lambda: fit(np.where(np.eye(40, 12), x, np.nan), 1), "do not determine one"),
        (lambda: fit(gappy, 2, feature_weights=np.arange(12) < 2), "only 2 features"),
        (lambda: fit(gappy * np.nan), "Every value"),
        (lambda: fit(iter([gappy])), "an iterable gives them once"),
        (lambda: fit(streampca.accumulate(x)), "moments do not hold them"),
        (lambda: fit(gappy, memory="20kB"), "needs .* of memory"),
        (lambda: streampca.accumulate(gappy, missing="em"), "reads the samples many times"),
        (lambda: streampca.StreamingPCA(2, missing="em").partial_fit(gappy), "`missing=`"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_what_has_not_settled_counts_as_error(monkeypatch):
    x, gappy = planted(300, 60)
    monkeypatch.setattr(em, "MOST_READS", 3)
    model = fit(gappy)
    assert variance_error(model, oracle(x, 5)) < model.info.error_estimate
    monkeypatch.setattr(em, "MOST_READS", 1)
    with pytest.raises(ValueError, match="may be off"):
        fit(gappy)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_filling_more_than_a_tenth_with_means_warns(solver):
    x = planted(50, 21)[0]
    x[:, 20] = np.nan  # an absent feature is not filled
    x[:10, :10] = np.nan
    assert not streampca.fit(x, 2, missing="mean", solver=solver).info.warnings
    x[10:20, :15] = np.nan
    with pytest.warns(StreamPCAWarning, match='25.0% of the values .* `missing="em"`'):
        model = streampca.fit(x, 2, missing="mean", solver=solver)
    assert len(model.info.warnings) == 1
    model.project(x)  # it has been said


def test_so_do_accumulating_and_applying():
    x, gappy = planted(100, 30)
    with pytest.warns(StreamPCAWarning, match='`missing="em"`'):
        streampca.accumulate(gappy, missing="mean")
    model = streampca.fit(x, 5)
    for call in (model.project, model.denoise, model.outliers):
        with pytest.warns(StreamPCAWarning, match=r'[34]\d\.\d% of the values .* `missing="em"`'):
            call(gappy, missing="mean")


@pytest.mark.parametrize("route", ["fit", "gram", "file", "moments"])
def test_a_model_does_not_fill_far_more_than_its_fit_did_unasked(route, tmp_path):
    x, some = planted(400, 30, hidden=0.2)
    many = planted(400, 30, hidden=0.6)[1]
    with pytest.warns(StreamPCAWarning, match="are missing"):
        data = streampca.accumulate(some, missing="mean") if route == "moments" else some
        model = streampca.fit(data, 5, missing="mean", solver="gram" if route == "gram" else "auto")
    if route == "file":
        model.save(tmp_path / "model.h5")
        model = streampca.load(tmp_path / "model.h5")
    for call in (model.project, model.denoise, model.outliers):
        call(some), call(x), call(many, missing="em")
        with pytest.raises(ValueError, match=r"(59|60)\.\d% .* against (19|20)\.\d% .*`missing="):
            call(many)
    model.project(many[:1])  # one sample of the fit's own kind may have as many gaps
    with pytest.warns(StreamPCAWarning, match="shrinks the scores"):
        scores = model.project(many, strict=False)
    assert_allclose(scores, model.project(np.where(np.isnan(many), model.mean, many)))


def test_gaps_that_lie_where_the_first_look_falls_are_no_false_alarm():
    x = planted(16_000, 64, hidden=0)[0]
    x[np.arange(len(x)) % 2000 < 400, :28] = np.nan
    streampca.fit(x, 2, missing="mean").project(x)


def test_a_model_of_format_2_cannot_be_doubted():
    x, gappy = planted(100, 30)
    model = streampca.fit(x, 5, missing="mean")
    with pytest.raises(ValueError, match="against 0.0%"):
        model.project(gappy)
    old = replace(model, _schema=replace(model._schema, reads_as_format_2=True))
    with pytest.warns(StreamPCAWarning, match="are missing"):
        old.project(gappy)


def test_threads_and_dask_repeat_their_bits_and_agree(tmp_path, monkeypatch):
    cut_small_data(monkeypatch)
    np.save(path := tmp_path / "x.npy", gappy := planted(400, 40)[1])
    alone = fit(gappy, workers=1)
    for resources in ({"workers": 2}, {"client": shared_client()}):
        first, second = (fit(path, **resources) for _ in range(2))
        assert_array_equal(first.components, second.components)
        assert_allclose(first.components, alone.components, atol=1e-9)
        assert_allclose(first.project(path, **resources), alone.project(gappy), atol=1e-7)


class Failing(View):
    """Counts its reads of more than a few samples, and fails at one."""

    def __init__(self, path, at=None):
        super().__init__(streampca.open(path).matrix)
        self.reads, self.at = 0, at

    def read(self, samples, features, workspace):
        self.reads += samples.stop - samples.start > 32
        if self.reads == self.at:
            raise KeyboardInterrupt
        return super().read(samples, features, workspace)


def test_it_resumes_with_the_same_bits(tmp_path):
    np.save(path := tmp_path / "x.npy", planted(400, 40)[1])
    options = {"checkpoint": tmp_path / "kept", "workers": 1}
    expected = fit(streampca.Source.bare(whole := Failing(path)), **options)
    assert whole.reads == expected.info.passes + 2  # for a fill value, and for outliers' limits
    with pytest.raises(KeyboardInterrupt):
        fit(streampca.Source.bare(Failing(path, at=6)), **options)
    model = fit(streampca.Source.bare(rest := Failing(path)), **options)
    assert_array_equal(model.components, expected.components)
    assert rest.reads == whole.reads - 4


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 100, 5), (40, 20_000, 3), (300, 120, 24)])
def test_memory_stays_within_the_plan(n, d, k, monkeypatch):
    monkeypatch.setattr(em, "_ASTRAY", 0)  # damped reads hold the most
    gappy, planned, plan = planted(n, d, sizes=np.linspace(40, 20, k))[1], [], Engine.plan

    def noted(engine, demand):
        planned.append((schedule := plan(engine, demand)).memory)
        return schedule

    def peak(call):
        tracemalloc.start()
        try:
            return call(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    options = {"memory": "30MB", "workers": 1}
    monkeypatch.setattr(Engine, "plan", noted)
    model, used = peak(lambda: fit(gappy, k, tol=0.05, **options))
    assert used <= max(planned) <= 30e6
    planned.clear()
    scores, used = peak(lambda: model.project(gappy, **options))
    assert used - scores.nbytes <= max(planned)


def test_the_shell_job_files_and_the_estimator_give_the_same(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", gappy := planted(200, 30)[1])
    model = fit(gappy)
    assert main(["fit", "x.npy", "-k", "5", "--missing", "em", "--dry-run"]) == 0
    assert re.search(r"passes +about \d+, until it settles", capsys.readouterr().out)
    assert main(["fit", "x.npy", "-k", "5", "--missing", "em", "-o", "shell.h5"]) == 0
    Path("job.toml").write_text(
        '[fit]\ndata = "x.npy"\nn_components = 5\nmissing = "em"\nout = "job.h5"\n'
        '[project]\nout = "scores.npy"\n'
    )
    assert main(["run", "job.toml"]) == 0
    for name in ("shell.h5", "job.h5"):
        assert_allclose(streampca.load(name).components, model.components, atol=1e-12)
    assert_allclose(np.load("scores.npy"), model.project(gappy), atol=1e-9)
    scores = streampca.StreamingPCA(5, missing="em").fit_transform(gappy)
    assert_allclose(scores, model.project(gappy), atol=1e-9)


def stored_data():
    """What tests/stored/v2/em.h5 was made from."""
    time, place = np.ogrid[:40, :8]
    x = 5 * np.sin(time / 3 + place) + (time * place) ** 2 % 7 / 50
    return x, np.where((time + 3 * place) % 4 == 0, np.nan, x)


def test_a_stored_model_fills_gaps():
    (x, gappy), model = stored_data(), streampca.load(Path(__file__).parents[1] / "stored/v2/em.h5")
    assert rms(model.denoise(gappy) - x) < 0.1
