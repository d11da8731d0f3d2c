"""Every estimate of memory is held to what tracemalloc measures."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse

import streampca
from streampca._engine.engine import Engine
from streampca._numerics.kernels import KERNELS
from streampca._numerics.problem import Problem
from streampca._options import Options
from streampca._workspace import Workspace

SUNDRIES = 150_000  # bytes of Python objects and of NumPy's casting buffers, which no plan counts


@contextmanager
def traced():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def data(kind, n, d):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 6)) @ rng.normal(size=(6, d)) + rng.normal(size=(n, d)) + 9
    if kind == "sparse":
        kept = rng.random((n, d)) < 0.05
        kept[:, 0] = True  # a full column is moved to its mean
        return scipy.sparse.csr_array(x * kept)
    if "gappy" in kind:
        x[::50, ::7] = x[:, 1] = np.nan
    return (np.clip(x - 9, -8, 8) * 4000 if "wide" in kind else x).astype(kind.split()[-1])


@pytest.mark.parametrize("shape", [(3000, 200), (100, 1200)])
@pytest.mark.parametrize("kind", KERNELS)
def test_a_kernel_stays_within_its_demand(kind, shape):
    tried = 0
    for layout in ("u1", "u2", "wide i2", "f2", "f4", "f8", "sparse"):
        x = data(layout, *shape)
        nonzeros = x.nnz * 10**4 if layout == "sparse" else None
        options = Options(n_components=3, tol=1e-4)
        problem = Problem(10**4 * shape[0], shape[1], x.dtype, options, nonzeros)
        if (kernel := kind(problem)).accepts():
            with traced(), Workspace() as workspace:
                state = kernel.add(kernel.empty(), 0, x, workspace)
                kernel.result(kernel.add(state, shape[0], x, workspace))
                peak = tracemalloc.get_traced_memory()[1]
            demand, tried = kernel.demand(), tried + 1
            estimate = demand.state + shape[0] * demand.per_row
            assert estimate / 4 < peak <= estimate + SUNDRIES, layout
    assert tried


@pytest.fixture
def planned(monkeypatch):
    """Runs a job, and gives its peak and the most that the plans of its passes allowed."""
    plan, allowed = Engine.plan, []

    def noting(engine, demand):
        schedule = plan(engine, demand)
        allowed.append(schedule.memory + min(engine.matrix.footprint(demand.axis, 1), 8 * 10**6))
        return schedule

    def run(job):
        job()  # imports and caches are not the job's
        monkeypatch.setattr(Engine, "plan", noting)
        with traced():
            job()
            return tracemalloc.get_traced_memory()[1], max(allowed) + SUNDRIES

    return run


CASES = {
    "u1": {},
    "f4": {"precision": "float32", "standardize": True},
    "f8": {"center": False},
    "sparse": {"sample_weights": np.arange(5000) % 3},
    "gappy f4": {"missing": "mean"},
    "gappy f8": {"missing": "drop"},
}


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize(
    ("solver", "shape"),
    [("covariance", (5000, 300)), ("gram", (200, 8000)), ("krylov", (500, 3000))],
)
def test_a_solver_stays_within_its_plan(planned, solver, shape, kind):
    x, options = data(kind, *shape), {**CASES[kind], "solver": solver, "workers": 1}
    if "sample_weights" in options:
        options["sample_weights"] = options["sample_weights"][: shape[0]]
    k = 6 if kind != "sparse" else 1
    peak, allowed = planned(lambda: streampca.fit(x, k, tol=1e-3, **options))
    assert peak <= allowed


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("kind", ["u1", "u2", "f4", "f8"])
@pytest.mark.parametrize(
    ("solver", "shape"),
    [("covariance", (5000, 300)), ("gram", (200, 8000)), ("krylov", (1200, 3000))],
)
def test_so_it_does_where_it_rounds(planned, solver, shape, kind, standardize, monkeypatch):
    for module in ("kernel", "fixed"):
        monkeypatch.setattr(f"streampca._numerics.kernels.{module}.WORTHWHILE", 0)
    x, options = data(kind, *shape), {"solver": solver, "standardize": standardize, "workers": 1}
    peak, allowed = planned(lambda: streampca.fit(x, 6, tol=1e-3, **options))
    assert peak <= allowed


@pytest.mark.parametrize("kind", CASES)
@pytest.mark.parametrize("method", ["project", "denoise", "outliers"])
def test_applying_a_model_stays_within_its_plan(planned, method, kind, tmp_path):
    x = data(kind, 5000, 300)
    apply = getattr(streampca.fit(x[:500], 20, missing=CASES[kind].get("missing", "error")), method)
    peak, allowed = planned(lambda: apply(x, out=tmp_path / "out.h5", overwrite=True, workers=1))
    assert peak <= allowed


@pytest.mark.parametrize("steps", [None, "binomial"])
def test_krylov_stays_within_its_plan_where_it_reads_by_features(planned, steps, tmp_path):
    x = np.rint(data("gappy f4", 300, 3000) / 9).clip(0, 2)
    np.save(path := tmp_path / "x.npy", np.asfortranarray(x))
    options = {"solver": "krylov", "steps": steps, "missing": "mean", "workers": 1}
    peak, allowed = planned(lambda: streampca.fit(path, 3, tol=1e-3, **options))
    assert peak <= allowed
