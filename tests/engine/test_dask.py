"""Every pass on a cluster of processes."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from time import sleep

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr
from distributed import Client

import streampca
from streampca import StreamPCAError
from streampca._engine.dask.cluster import Cluster
from streampca._engine.dask.driver import Driver
from streampca._engine.engine import Engine
from streampca._engine.resources import Resources
from streampca._protocols import Demand, View
from tests.engine.clusters import cut_small_data, shared_client, start, until
from tests.oracle import oracle, samples, variance_error
from tests.public import refused
from tests.systems import KILL

X = samples(9000, 40, offset=1e3)
SOLVERS = {"covariance": (4000, 40), "gram": (30, 3000), "krylov": (3000, 60)}


@pytest.fixture
def client(monkeypatch):
    cut_small_data(monkeypatch)
    return shared_client()


@pytest.fixture(scope="module")
def model():
    return streampca.fit(X, 5)


def stored(folder, values, **options):
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("X", data=values, **options)
    return folder / "x.h5"


def assert_right(model, truth, solver):
    assert variance_error(model, truth) < (1e-6 if solver == "krylov" else 1e-10)
    np.testing.assert_allclose(model.components, truth.components, atol=2e-3)


class Watched(View):
    """Leaves a file for each process that reads, and may act at one sample."""

    def __init__(self, path, folder, action=None):
        super().__init__(streampca.open(path).matrix)
        self.folder, self.action = folder, action

    def block_end(self, axis, start, length):
        return super().block_end(axis, start, min(length, self.shape[axis] // 8))

    def read(self, samples, features, workspace):
        (self.folder / f"read-{os.getpid()}").touch()
        if self.action and samples.start > 0.7 * self.shape[0]:
            self.action(self.folder)
        return super().read(samples, features, workspace)


def readers(folder):
    return {int(path.name[5:]) for path in folder.glob("read-*")}


@pytest.mark.parametrize("solver", SOLVERS)
def test_workers_read_a_file_for_every_solver(client, tmp_path, solver):
    x = samples(*SOLVERS[solver], offset=1e3, decay=2)
    source = streampca.Source.bare(Watched(stored(tmp_path, x), tmp_path))
    model = streampca.fit(source, 4, solver=solver, standardize=True, client=client)
    assert_right(model, oracle(x, 4, standardize=True), solver)
    assert readers(tmp_path) == set(client.run(os.getpid).values())


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("kind", ["mean", "drop", "weights", "sparse", "bytes"])
def test_data_in_memory_matches_the_oracle(client, solver, kind):
    shape = SOLVERS[solver]
    x, rng = samples(*shape, decay=2), np.random.default_rng(1)
    data, options = x, {}
    if kind in ("mean", "drop"):
        data, options = x.copy(), {"missing": kind}
        data[[3, 20, -1], [0, 7, -1]] = np.nan
        gaps = np.isnan(data)
        x = x[~gaps.any(axis=1)] if kind == "drop" else np.where(gaps, np.nanmean(data, 0), x)
    elif kind == "weights":
        options = {"sample_weights": rng.integers(0, 3, len(x))}
        x = np.repeat(x, options["sample_weights"], axis=0)
    elif kind == "sparse":
        x = x * (rng.random(shape) < 0.1)
        data = scipy.sparse.csr_array(x)
    else:
        data = x = samples(*shape, dtype=np.uint8, decay=2)
    model = streampca.fit(data, 3, solver=solver, client=client, **options)
    assert_right(model, oracle(x, 3), solver)


def test_an_open_dataset_and_a_stream_of_blocks_work(client, tmp_path):
    with h5py.File(stored(tmp_path, X, chunks=(500, 40), compression="gzip")) as file:
        assert variance_error(streampca.fit(file["X"], 5, client=client), oracle(X)) < 1e-10
    blocks = iter(np.array_split(X, 3))
    assert variance_error(streampca.fit(blocks, 5, client=client), oracle(X)) < 1e-10


def test_a_text_table_is_read_by_the_driver_for_the_workers(client, tmp_path, model):
    np.savetxt(tmp_path / "x.csv", X[:2000], delimiter=",")
    fitted = streampca.fit(tmp_path / "x.csv", 5, client=client)
    assert variance_error(fitted, oracle(X[:2000])) < 1e-10
    scores = model.project(tmp_path / "x.csv", out=tmp_path / "s.zarr", client=client)
    np.testing.assert_allclose(np.asarray(scores), model.project(X[:2000]), atol=1e-10)


def test_a_changed_file_is_read_again(client, tmp_path):
    for x in (X, X[::-1] * 2):
        model = streampca.fit(stored(tmp_path, x), 5, client=client)
        assert variance_error(model, oracle(x)) < 1e-10


@pytest.mark.parametrize("out", [None, "s.h5", "s.zarr", "s.npy", "s.csv"])
@pytest.mark.parametrize("in_memory", [False, True])
def test_every_output_is_filled(client, tmp_path, model, out, in_memory):
    data = X if in_memory else stored(tmp_path, X)
    scores = model.project(data, out=out and tmp_path / out, client=client)
    np.testing.assert_allclose(np.asarray(scores), model.project(X), atol=1e-10)


def test_workers_read_and_write_object_storage(s3, client, model):
    settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}

    def configure():
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(settings)

    client.run(configure)
    zarr.create_array(f"{s3}/dask/x.zarr", data=X, chunks=(3000, 40))
    fitted = streampca.fit(f"{s3}/dask/x.zarr", 5, client=client)
    assert variance_error(fitted, oracle(X)) < 1e-10
    scores = model.project(f"{s3}/dask/x.zarr", out=f"{s3}/dask/scores.zarr", client=client)
    np.testing.assert_allclose(np.asarray(scores), model.project(X), atol=1e-10)
    assert "dummy-secret" not in f"{client.get_events()}{client.get_worker_logs()}"


def go_wrong(folder):
    raise ZeroDivisionError


def test_errors_come_back_as_themselves(client, tmp_path):
    x = X.copy()
    x[8765, 3] = np.inf
    with refused(match="x.h5:/X has infinity at sample 8765, feature 3"):
        streampca.fit(stored(tmp_path, x), 2, client=client)
    with refused(match="sample 8999 has -1"):
        streampca.fit(X, 2, sample_weights=np.r_[np.ones(8999), -1], client=client)
    source = Watched(stored(tmp_path, X), tmp_path, go_wrong)
    with pytest.raises(ZeroDivisionError):
        streampca.fit(streampca.Source.bare(source), 2, client=client)
    until(lambda: not client.cluster.scheduler.tasks)  # it hears of the end a moment later


def test_progress_reaches_the_end(client, tmp_path, capsys):
    streampca.fit(stored(tmp_path, X), 2, client=client, progress=True)
    assert "Accumulating: 100%" in capsys.readouterr().err


@dataclass(frozen=True)
class Trail:
    value: np.ndarray


@dataclass(frozen=True)
class Tracing:
    """Its merge is neither associative nor commutative, and changes its first argument."""

    def empty(self):
        return Trail(np.zeros(2))

    def add(self, state, start, block, workspace):
        sleep(np.random.default_rng().random() / 100)  # so that spans end in any order
        return Trail(np.array([start, max(pool["num_threads"] for pool in blas_pools())]))

    def merge(self, left, right):
        left.value[0] = 3 * left.value[0] + right.value[0]
        return left


def blas_pools():
    from threadpoolctl import threadpool_info

    return [pool for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.mark.parametrize("in_memory", [False, True])
def test_states_merge_in_a_fixed_order(client, tmp_path, in_memory):
    data = np.zeros((5, 1)) if in_memory else stored(tmp_path, np.zeros((5, 1)))
    engine = Engine(streampca.open(data).matrix, Resources(None, 5, client), ("t",))
    state = engine.fold("", Tracing(), Demand(1, 8, 16))
    left = 3 * (3 * 0 + 1) + 2
    merged = 3 * (3 * left + 3) + 4 if in_memory else 3 * left + (3 * 3 + 4)
    assert state.value.tolist() == [merged, 1]
    assert state.value.flags.writeable


def test_the_scheduler_holds_only_a_few_of_the_blocks_that_the_driver_sends(client, monkeypatch):
    monkeypatch.setattr("streampca._engine.plan.CARRIED", 1)
    tasks, held = client.cluster.scheduler.tasks, []

    class Noting(View):
        def read(self, *arguments):
            client.nthreads()  # so that the scheduler has heard of what came before
            sleep(0.02)
            held.append(sum(key[0].startswith("fold") for key in list(tasks)))
            return super().read(*arguments)

    engine = Engine(Noting(streampca.open(X[:24]).matrix), Resources(client=client), ("t",))
    engine.fold("", Tracing(), Demand(1, 8, 16))
    assert len(held) == 24
    assert 0 < max(held) <= 8  # four are under way, and Dask forgets the others a moment later
    until(lambda: not tasks)


class Waiting(View):
    """The first read waits until another thread has read the last sample."""

    def __init__(self, path):
        super().__init__(streampca.open(path).matrix)
        self.begun, self.ended = path.with_name("begun"), path.with_name("ended")

    def read(self, samples, features, workspace):
        if samples.stop == self.shape[0]:
            self.ended.touch()
        if samples.start == 0:
            self.begun.touch()
            until(self.ended.exists)
        return super().read(samples, features, workspace)


def test_a_worker_that_joins_late_takes_the_spans_that_a_slow_one_leaves(tmp_path, monkeypatch):
    cut_small_data(monkeypatch)
    monkeypatch.setattr("streampca._engine.plan._LEAST", 1)
    monkeypatch.setattr("streampca._engine.dask.driver._COUNT_INTERVAL", 0.05)
    data = Waiting(stored(tmp_path, X[:, :4]))
    with (
        start(1, processes=False) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        job = pool.submit(streampca.fit, streampca.Source.bare(data), 2, client=client)
        until(data.begun.exists)
        cluster.scale(2)
        assert variance_error(job.result(), oracle(X[:, :4], 2)) < 1e-10


def test_the_plan_follows_workers_and_memory(client):
    matrix = streampca.open(np.broadcast_to(0.0, (10**6, 100))).matrix

    def planned(demand, **options):
        return Engine(matrix, Resources(client=client, **options), ("t",)).plan(demand)

    demand = Demand(4096, 800, state=10**7, per_thread=0)
    assert (planned(demand).workers, planned(demand).threads) == (2, 1)
    assert planned(demand, workers=1).workers == 1
    assert planned(demand, memory="70MB").workers == 1  # those of this machine share the budget
    with refused(match="`memory="):
        planned(demand, memory="40MB")
    with refused(match="for each thread of a Dask worker"):
        planned(Demand(4096, 800, state=10**9))


def test_every_worker_counts_and_one_without_a_limit_gets_a_share():
    with start(7, processes=False, memory_limit=0) as cluster:
        with Client(cluster, set_as_default=False) as client:
            capacity = Cluster(Resources(client=client)).capacity
            assert capacity.workers == 7
            assert 0 < 7 * capacity.slot < 2 * capacity.memory
            assert variance_error(streampca.fit(X, 5, client=client), oracle(X)) < 1e-10
        with pytest.raises(StreamPCAError, match="connection to the Dask scheduler is closed"):
            streampca.fit(X, 5, client=client)


def test_a_cluster_without_workers_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("streampca._engine.dask.members._ARRIVAL", 0.2)
    monkeypatch.setattr("streampca._engine.dask.driver._EMPTY_TIMEOUT", 0.2)
    with start(1, processes=False) as cluster, Client(cluster, set_as_default=False) as client:
        engine = Engine(streampca.open(X).matrix, Resources(client=client), ("t",))
        cluster.scale(0)
        while client.nthreads():
            sleep(0.02)
        with pytest.raises(StreamPCAError, match="lost all its workers"):
            engine.fold("", Tracing(), Demand(4096, 8, 16))
        with pytest.raises(StreamPCAError, match="has no workers"):
            streampca.fit(X, 2, client=client)


def test_only_a_client_is_taken():
    with refused(match="`client=` must be a distributed.Client"):
        streampca.fit(X, 2, client="local")


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs /proc")
def test_workers_must_see_the_same_files(client, tmp_path, monkeypatch):
    """This path leads each process to its own working folder, like a disk in each machine."""
    here, there, path = tmp_path / "here", tmp_path / "there", "/proc/self/cwd/x.h5"
    here.mkdir(), there.mkdir()
    before = Path.cwd()
    monkeypatch.chdir(stored(here, X).parent)
    client.run(os.chdir, there)
    try:
        with refused(match="worker at .* cannot see /proc/self/cwd/x.h5"):
            streampca.fit(path, 2, client=client)
        stored(there, X[1:])
        with refused(match="is another file on the Dask worker"):
            streampca.fit(path, 2, client=client)
        with refused(match="cannot see the folder"):
            streampca.fit(X, 2, client=client, checkpoint="/proc/self/cwd/kept")
    finally:
        client.run(os.chdir, before)


@pytest.mark.parametrize(("version", "words"), [(None, "no streampca"), ("0.0", "streampca 0.0")])
def test_workers_must_have_this_streampca(client, version, words):
    def pretend():
        from types import SimpleNamespace

        sys.modules["streampca._version"] = version and SimpleNamespace(__version__=version)

    client.run(pretend, workers=list(client.nthreads())[:1])
    try:
        with pytest.raises(StreamPCAError, match=f"has {words}. Install"):
            streampca.fit(X, 2, client=client)
    finally:
        client.run(lambda: sys.modules.pop("streampca._version", None) and None)


def die_once(folder):
    if not (folder / "died").exists():
        (folder / "died").write_text(str(os.getpid()))
        os.kill(os.getpid(), KILL)


def test_a_worker_killed_in_mid_pass_leaves_the_bits_alone(client, tmp_path):
    path = stored(tmp_path, X)
    calm = streampca.fit(streampca.Source.bare(Watched(path, tmp_path)), 5, client=client)
    source = streampca.Source.bare(Watched(path, tmp_path, die_once))
    model = streampca.fit(source, 5, client=client)
    assert (tmp_path / "died").exists()
    assert np.array_equal(model.components, calm.components)
    assert np.array_equal(model.explained_variance, calm.explained_variance)


def test_a_worker_killed_while_the_driver_writes_loses_no_block(client, tmp_path, model):
    source = streampca.Source.bare(Watched(stored(tmp_path, X), tmp_path, die_once))
    scores = model.project(source, client=client)
    assert (tmp_path / "died").exists()
    np.testing.assert_allclose(scores, model.project(X), atol=1e-10)


def test_the_samples_for_the_limits_of_outliers_come_in_few_tasks(client, tmp_path, monkeypatch):
    monkeypatch.setattr("streampca._fit.limit_samples._FREE", 2**16)
    monkeypatch.setattr("streampca._fit.limit_samples._OPENING", 2**10)
    asked, copy = [], Cluster.copy_samples
    monkeypatch.setattr(Cluster, "copy_samples", lambda *at: asked.append(len(at[2])) or copy(*at))
    np.save(path := tmp_path / "x.npy", x := samples(8000, 10))
    here, there = (streampca.fit(path, 3, client=it).outliers(x[:1]) for it in (None, client))
    assert max(asked) >= 8 and len(asked) < 8
    assert (there.t2_limit, there.q_limit) == pytest.approx((here.t2_limit, here.q_limit))


def test_an_error_while_a_result_is_fetched_leaves_the_client_usable(client, monkeypatch):
    def interrupt(driver):
        until(lambda: client._gather_future)  # Dask has put the fetch in its queue
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(client, "_gather_semaphore", queue := asyncio.Semaphore(0))
        patch.setattr(Driver, "_listen", interrupt)
        with Driver(Cluster(Resources(client=client))._members) as driver:
            driver.result(driver.submit(abs, -1))
    client.loop.add_callback(queue.release)
    assert client.submit(abs, -2).result(timeout=20) == 2
