"""A scheduler and three workers on hosts of their own. `make test-hosts` runs these."""

import os
import signal
import socket
from concurrent.futures import Future
from contextlib import ExitStack
from threading import Thread

import numpy as np
import pytest
import zarr
from distributed import Client

import streampca
from streampca import StreamPCAError
from streampca._engine.engine import Engine
from streampca._protocols import View
from tests.engine.clusters import PATIENCE, cut_small_data, until
from tests.hosts.network import HUB, SCHEDULER, Host, make_hub
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

X = samples(24_000, 32, offset=1e3)
BLOCKS = 48  # so that a chunk of an output takes several
FIRST = "first"  # the worker that fails


@pytest.fixture(scope="module")
def bucket():
    import s3fs
    from moto.server import ThreadedMotoServer

    make_hub()
    server = ThreadedMotoServer(HUB, port=9000, verbose=False)
    server.start()
    for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://{HUB}:9000",
        AWS_ACCESS_KEY_ID="dummy-key",
        AWS_SECRET_ACCESS_KEY="dummy-secret",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    s3fs.S3FileSystem(skip_instance_cache=True).mkdir("bucket")
    yield "s3://bucket"
    server.stop()


@pytest.fixture(scope="module")
def hosts(bucket, tmp_path_factory):
    scratch, names = tmp_path_factory.mktemp("scratch"), ["scheduler", FIRST, "second", "third"]
    with ExitStack() as stack:
        found = {name: Host(name, at, scratch) for at, name in enumerate(names, 2)}
        for host in found.values():
            stack.callback(host.close)
        yield found


def started(hosts):
    """A client of the whole cluster, once whatever had ended runs again."""
    for host in hosts.values():
        host.connect()
        if not host.serves:
            host.start()
    client = Client(SCHEDULER, set_as_default=False, timeout=PATIENCE)
    client.wait_for_workers(3, PATIENCE)
    return client


@pytest.fixture
def client(hosts, monkeypatch):
    cut_small_data(monkeypatch)
    monkeypatch.setattr("streampca._engine.plan._LEAST", 1)
    with started(hosts) as client:
        yield client


@pytest.fixture(scope="module")
def model():
    return streampca.fit(X, 5)


class Held(View):
    """Logs who reads. If `holds`, the first worker's second read waits until it is let go."""

    def __init__(self, values, folder, holds=False):
        if not (folder / "x.npy").exists():
            np.save(folder / "x.npy", values)
        super().__init__(streampca.open(folder / "x.npy").matrix)
        self.log, self.holding, self.holds = folder / "reads", folder / "holding", holds
        self.log.write_text("")

    def block_end(self, axis, start, length):
        return super().block_end(axis, start, min(length, self.shape[axis] // BLOCKS))

    def read(self, samples, features, workspace):
        with self.log.open("a") as log:
            print(host := socket.gethostname(), file=log)
        if self.holds and host == FIRST and self.readers.count(FIRST) == 2:
            self.holding.touch()
            until(lambda: not self.holding.exists())
        return super().read(samples, features, workspace)

    @property
    def readers(self):
        return self.log.read_text().split()


def in_background(call, *arguments, **options):
    """On a thread that cannot keep the tests from ending."""
    future = Future()

    def run():
        try:
            future.set_result(call(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def fail(host, fault):
    host.cut_off() if fault == "cut off" else os.kill(host.server.pid, signal.SIGSTOP)


def come_back(host, data):
    """The worker goes on with its span, until it learns that the cluster has given it up."""
    host.connect()
    os.kill(host.server.pid, signal.SIGCONT)
    data.holding.unlink()
    until(lambda: not host.serves)


def bits(model):
    return np.c_[model.components, model.explained_variance]


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_the_results_are_those_of_one_machine(client, bucket, tmp_path, model, place):
    root = bucket if place == "bucket" else tmp_path
    zarr.create_array(f"{root}/x.zarr", data=X, chunks=(6000, 32))
    fitted = streampca.fit(f"{root}/x.zarr", 5, client=client)
    assert variance_error(fitted, oracle(X)) < 1e-10
    np.testing.assert_allclose(fitted.components, model.components, atol=1e-9)
    scores = model.project(f"{root}/x.zarr", out=f"{root}/scores.zarr", client=client)
    np.testing.assert_allclose(np.asarray(scores), model.project(X), atol=1e-10)
    recovered = model.recover(scores, out=tmp_path / "recovered.h5", client=client)
    np.testing.assert_allclose(np.asarray(recovered), model.denoise(X), atol=1e-10)


def test_every_host_reads_a_part(client, tmp_path):
    streampca.fit(streampca.Source.bare(data := Held(X, tmp_path)), 5, client=client)
    assert set(data.readers) == {FIRST, "second", "third"}


def test_a_scratch_folder_serves_only_what_the_driver_carries(client, hosts, model):
    scratch = hosts[FIRST].scratch
    np.save(scratch / "x.npy", X)
    with refused(match="cannot see .*x.npy"):
        streampca.fit(scratch / "x.npy", 5, client=client)
    for host in hosts.values():
        np.save(host.sees(scratch / "x.npy"), X[1:])
    with refused(match="is another file on the Dask worker"):
        streampca.fit(scratch / "x.npy", 5, client=client)
    with refused(match="cannot see the folder"):
        streampca.fit(X, 5, client=client, checkpoint=scratch / "kept")
    with pytest.raises(StreamPCAError, match="every worker sees the same file system"):
        model.project(X, out=scratch / "scores.zarr", client=client)
    assert not (scratch / "scores.zarr").exists()
    scores = model.project(X, out=scratch / "scores.h5", client=client)
    np.testing.assert_allclose(np.asarray(scores), model.project(X), atol=1e-10)


def test_a_fit_outlives_a_worker_that_is_cut_off(client, hosts, tmp_path):
    options = {"client": client, "checkpoint": tmp_path / "kept"}
    calm = streampca.fit(streampca.Source.bare(Held(X, tmp_path)), 5, **options)
    data = Held(X, tmp_path, holds=True)
    job = in_background(streampca.fit, streampca.Source.bare(data), 5, **options)
    until(data.holding.exists)
    fail(hosts[FIRST], "cut off")
    assert np.array_equal(bits(job.result(PATIENCE)), bits(calm))
    come_back(hosts[FIRST], data)
    assert not list(options["checkpoint"].iterdir())


@pytest.mark.parametrize(
    ("fault", "out", "back"),
    [
        ("cut off", "out.zarr", "before it is published"),
        ("stalled", "s3://bucket/out.zarr", "afterwards"),
        ("stalled", "out.h5", "afterwards"),
    ],
)
def test_a_worker_that_comes_back_harms_no_output(
    client, hosts, tmp_path, monkeypatch, model, fault, out, back
):
    data, out = Held(X, tmp_path, holds=True), out if "://" in out else tmp_path / out
    if back != "afterwards":  # the engine calls this when a pass has ended
        monkeypatch.setattr(Engine, "_check_unchanged", lambda _: come_back(hosts[FIRST], data))
    job = in_background(model.project, streampca.Source.bare(data), out=out, client=client)
    until(data.holding.exists)
    fail(hosts[FIRST], fault)
    job.result(PATIENCE)
    monkeypatch.undo()
    if back == "afterwards":
        come_back(hosts[FIRST], data)
    np.testing.assert_allclose(np.asarray(streampca.open(out)), model.project(X), atol=1e-10)


def test_a_job_resumes_after_the_scheduler_restarts(client, hosts, tmp_path, capsys):
    kept = tmp_path / "kept"
    calm = streampca.fit(streampca.Source.bare(Held(X, tmp_path)), 5, client=client)
    data = Held(X, tmp_path, holds=True)
    job = in_background(
        streampca.fit, streampca.Source.bare(data), 5, client=client, checkpoint=kept
    )
    until(lambda: data.holding.exists() and list(kept.glob("*.checkpoint")))
    hosts["scheduler"].kill()
    hosts["scheduler"].start()
    with pytest.raises(StreamPCAError, match="connection to the Dask scheduler"):
        job.result(PATIENCE)
    data.holding.unlink()
    until(lambda: sum(host.serves for host in hosts.values()) == 1)  # workers end with a scheduler

    with started(hosts) as again:
        data = Held(X, tmp_path)
        resumed = streampca.fit(streampca.Source.bare(data), 5, client=again, checkpoint=kept)
    assert np.array_equal(bits(resumed), bits(calm))
    assert 0 < len(data.readers) < BLOCKS
    assert f"Resuming from {kept}: pass 1" in capsys.readouterr().err
