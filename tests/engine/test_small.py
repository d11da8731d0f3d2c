"""A small array in memory pays for no threads and no files, and gets the usual bits."""

import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streampca
from streampca._engine import resources
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

X = samples(300, 20, offset=5)


@pytest.fixture
def started(monkeypatch):
    """The threads that are started."""
    threads, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda it: threads.append(it) or start(it))
    return threads


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_it_starts_no_thread(solver, started):
    model = streampca.fit(X, 3, solver=solver)
    model.recover(model.project(X)), model.denoise(X), model.outliers(X)
    assert not started


def test_the_calling_thread_is_one_of_the_workers(started):
    x = samples(10_000, 100)
    assert variance_error(streampca.fit(x, 3, workers=2), oracle(x)) < 1e-10
    assert len(started) == 1


@pytest.mark.parametrize("sample", [10, 9990])
def test_an_error_in_either_thread_is_raised(sample):
    x = np.ones((10_000, 100))
    x[sample, 7] = np.inf
    with refused(match=f"infinity at sample {sample}, feature 7"):
        streampca.fit(x, 3, workers=2)


def test_work_that_a_signal_must_not_cut_stays_on_a_thread(started, tmp_path):
    model = streampca.fit(X, 3, checkpoint=tmp_path)
    model.project(X, out=tmp_path / "scores.npy")
    assert len(started) == 2


def test_projecting_does_not_ask_what_the_machine_has(monkeypatch):
    model = streampca.fit(X, 3)
    monkeypatch.delattr(resources, "_system")
    np.testing.assert_allclose(model.project(X[:1]), oracle(X, 3).scores[:1])


def test_it_gets_the_bits_of_a_planned_job(tmp_path):
    planned = {"memory": "1GB", "checkpoint": tmp_path}
    model = streampca.fit(X, 3)
    assert np.array_equal(model.components, streampca.fit(X, 3, **planned).components)
    assert np.array_equal(model.project(X), model.project(streampca.open(X), **planned))


def test_options_keep_their_meaning(capsys):
    model = streampca.fit(X, 3)
    with refused(match="the budget is 100 B"):
        model.project(X, memory=100)
    with refused(match="`dataset=` does not apply"):
        model.project(X, dataset="X")
    model.project(X, progress=True)
    assert capsys.readouterr().err.startswith("Projecting: 100%")


def test_what_a_model_keeps_changes_no_result_and_no_pickle():
    model = streampca.fit(X, 3, standardize=True, whiten=True)
    calls = [
        lambda model: model.denoise(X),
        lambda model: model.denoise(X, standardized=True),
        lambda model: model.project(X.astype(np.int16)),
        lambda model: model.truncate(2).project(X),
    ]
    expected = [call(pickle.loads(pickle.dumps(model))) for call in calls]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda call: call(model), calls * 5))
    assert all(map(np.array_equal, results, expected * 5))
    assert len(pickle.dumps(model)) < len(pickle.dumps(streampca.fit(X, 3))) + 200


def test_a_large_model_keeps_no_copy_of_its_components():
    x = np.random.default_rng(0).random((12, 100_000))
    model = streampca.fit(x, 11)
    tracemalloc.start()
    model.denoise(x[:1])
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < model.components.nbytes / 10
