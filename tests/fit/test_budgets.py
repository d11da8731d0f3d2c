"""The budget that a refusal suggests is enough, and a tiny sparse file needs a tiny one."""

import random
import re
from functools import partial

import anndata
import numpy as np
import pytest
import scipy.io
from scipy import sparse

import streampca
from streampca._engine.resources import parse_size
from tests.oracle import oracle, samples, variance_error
from tests.public import refused
from tests.steps.plain import counts

pytestmark = pytest.mark.filterwarnings(
    "ignore::streampca.StreamPCAWarning", "ignore:Writing zarr v2"
)


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(x, form):
    """Return a function that gives the data in this form, since an iterable gets used up."""
    match form:
        case "array":
            data = x
        case "iterable":
            return lambda: iter(np.split(x, [1, 30]))
        case "npy":
            np.save(data := "x.npy", np.asfortranarray(x))
        case "csr" | "csc":
            table = anndata.AnnData(sparse.csr_matrix(x).asformat(form))
            table.write_h5ad(data := f"{form}.h5ad", compression="gzip" if form == "csc" else None)
        case "zarr":
            anndata.AnnData(sparse.csr_matrix(x)).write_zarr(data := "x.zarr")
        case "npz":
            sparse.save_npz(data := "x.npz", sparse.csr_array(x), compressed=False)
        case "mtx":
            scipy.io.mmwrite(data := "x.mtx", sparse.coo_array(x))
        case "joined":
            half = len(x) // 2
            data = [stored(x[:half], "csr")(), stored(x[half:], "csc")()]
    return lambda: data


def suggested(message):
    return re.search(r'memory="(.*?)"', str(message))[1]


def with_suggested_budget(job, *args, **options):
    """Return the job's result under the budget that it asks for when it is given too little."""
    with refused("the budget is 100 B") as refusal:
        job(*(each() for each in args), **options, memory=100)
    return job(*(each() for each in args), **options, memory=suggested(refusal.value))


def genotypes(missing, n=45, d=40):
    """One feature is absent, which a fit finds out only once it reads."""
    x = counts(n, d).clip(0, 2)
    x[:, 5] = np.nan
    if missing != "error":
        x[::5, 3] = np.nan
    return x


FORMS = ["array", "iterable", "npy", "csr", "joined"]
STEPS = ["", "total", "snv", "l2,zscore", "poisson", "binomial", "detrend", "variable=99", "log1p"]


@pytest.mark.parametrize("missing", ["error", "mean", "drop", "em"])
@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "krylov"])
def test_a_fit_runs_in_the_budget_that_it_suggests(solver, missing):
    dice = random.Random(solver + missing)
    forms = [form for form in FORMS if (form, missing) != ("iterable", "em")]
    for form, steps in zip(dice.sample(forms, 3), dice.sample(STEPS, 3), strict=True):
        steps = steps.replace("variable", "log1p,variable")
        options = {"solver": solver, "missing": missing, "steps": steps or (), "tol": 1e-2}
        data = stored(genotypes(missing), form)
        model = with_suggested_budget(streampca.fit, data, n_components=1, workers=1, **options)
        assert model.n_samples == (36 if missing == "drop" else 45), (form, steps)


@pytest.mark.parametrize("steps", STEPS)
def test_so_do_accumulate_and_a_fit_to_its_moments(steps):
    dice = random.Random(steps)
    for form, missing in zip(dice.sample(FORMS, 2), ("error", "mean"), strict=True):
        data, options = stored(genotypes(missing), form), {"steps": steps or (), "missing": missing}
        moments = with_suggested_budget(streampca.accumulate, data, **options)
        assert with_suggested_budget(streampca.fit, lambda it=moments: it).n_samples == 45


@pytest.mark.parametrize("call", [streampca.fit, streampca.accumulate])
def test_features_that_tie_may_take_a_second_suggestion_which_is_enough(call):
    x, options = np.tile(counts(60)[:, :3], 150), {"steps": "log1p,variable=1", "missing": "mean"}
    with refused("the budget is") as refusal:
        with_suggested_budget(call, lambda: x, **options)
    assert call(x, memory=suggested(refusal.value), **options).n_features == 450


@pytest.mark.parametrize("steps", [(), "l2,log1p"])
def test_so_does_a_stream_whose_batches_grow_with_the_budget(steps):
    data = stored(genotypes("error", 300, 20), "iterable")
    assert with_suggested_budget(streampca.accumulate, data, steps=steps).n_samples == 300


@pytest.mark.parametrize("form", ["array", "iterable", "csr"])
@pytest.mark.parametrize(("missing", "steps"), [("error", ()), ("em", "total,zscore")])
def test_so_does_a_model(missing, steps, form):
    x = genotypes(missing)
    model, data = streampca.fit(x, 2, missing=missing, steps=steps), stored(x, form)
    assert with_suggested_budget(model.project, data).shape == (45, 2)
    assert with_suggested_budget(model.denoise, data, out="out.npy").shape == x.shape
    assert with_suggested_budget(model.outliers, data).q.shape == (45,)
    if form == "csr":
        with_suggested_budget(model.annotate, data)
        assert anndata.read_h5ad(data()).obsm["X_pca"].shape == (45, 2)
    scores = stored(np.ones((45, 2)), form)
    recover = partial(model.recover, step_units=True)
    assert with_suggested_budget(recover, scores, out="back.npy").shape == x.shape


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_any_larger_budget_is_enough_too(solver):
    """Solvers take more when they are offered more, and must not then be refused."""
    x, options = genotypes("error", 40, 40), {"solver": solver, "tol": 1e-2, "workers": 1}
    with refused() as refusal:
        streampca.fit(x, 1, memory=100, **options)
    least = parse_size(suggested(refusal.value))
    # At 4.2 times its matrix, a direct solver changes to a faster eigendecomposition.
    for memory in (*np.geomspace(least, 3 * least, 6), max(4.2 * 8 * 40**2 + 1, least)):
        assert streampca.fit(x, 1, memory=int(memory), **options).n_samples == 40


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("d", [10, 64])
def test_a_suggestion_holds_even_if_it_changes_how_a_stream_is_read(d, dtype):
    x = counts(300, d).astype(dtype)
    assert (
        with_suggested_budget(streampca.fit, stored(x, "iterable"), n_components=2).n_samples == 300
    )


def test_the_budget_that_a_warning_suggests_buys_the_finer_method():
    x = samples(200, 100) * np.logspace(0, -7, 100)
    np.savez_compressed("x.npz", x=x)  # it is loaded whole, which takes from the budget
    (warning,) = with_suggested_budget(
        streampca.fit, lambda: "x.npz", solver="covariance", strict=False
    ).info.warnings
    model = streampca.fit("x.npz", solver="covariance", memory=suggested(warning))
    assert model.info.warnings == ()
    assert variance_error(model, oracle(x)) < 1e-6


VIEWS = {
    "whole": {},
    "rows": {"rows": "0:150:2"},
    "shuffled": {"rows": list(range(150, 0, -2))},
    "columns": {"columns": "::-2"},
    "both, with steps": {"rows": "::3", "columns": "2:", "steps": "total,log1p,variable=20,zscore"},
}


@pytest.mark.parametrize("form", ["csr", "csc", "zarr", "npz", "mtx", "joined"])
def test_a_tiny_sparse_file_needs_a_tiny_budget(form):
    x = counts(200, 50).astype("f4")
    data = stored(x, form)()
    for view, options in VIEWS.items():
        for solver in ("auto", "gram"):
            with refused("the budget is 100 B") as refusal:
                streampca.fit(data, 2, solver=solver, memory=100, **options)
            assert parse_size(suggested(refusal.value)) < 4e6, (view, solver)
    model = streampca.fit(data, 2, rows="::2", missing="em", memory="4MB")
    assert model.outliers(data, rows="::2", memory="4MB").n_samples == 100
