"""The clusters that commands join, start and queue for."""

import json
import socket

import psutil
import pytest

import streampca
from streampca import StreamPCAError
from streampca._engine.dask import connect as connecting
from streampca._engine.dask.connect import connect, launch
from tests.engine.clusters import shared_client
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

X = samples(500, 6)
SLURM = {
    "cores": 1,
    "memory": "1GB",
    "scheduler_options": {"host": "127.0.0.1"},
    "worker_extra_args": ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
}


def test_a_local_cluster_is_private_quiet_and_gone_afterwards(capfd):
    with pytest.raises(KeyboardInterrupt), connect("local", None, "300MB") as client:
        (worker,) = map(psutil.Process, client.run(lambda: psutil.Process().pid).values())
        sockets = [*worker.net_connections(), *psutil.Process().net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        worker.terminate()  # as when the whole process group is signalled
        assert variance_error(streampca.fit(X, client=client), oracle(X)) < 1e-10
        assert worker.is_running()
        raise KeyboardInterrupt
    assert not worker.is_running()
    assert capfd.readouterr().err == ""


def test_a_scheduler_is_joined_by_address_or_file(tmp_path):
    address = shared_client().scheduler.address
    (tmp_path / "scheduler.json").write_text(json.dumps({"address": address}))
    for scheduler in (address, str(tmp_path / "scheduler.json")):
        with connect(scheduler, None, None) as client:
            assert client.nthreads() == shared_client().nthreads()


def test_a_scheduler_that_is_not_there_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(connecting, "_ANSWER", 0.2)
    (tmp_path / "notes.txt").write_text("[]")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unheard.getsockname()[1]}"
        for scheduler, words in [
            (f"tcp://{place}", "No Dask scheduler answers"),
            (f"pigeon://{place}", "cannot use"),
            (str(tmp_path / "missing.json"), "none of these"),
            (str(tmp_path / "notes.txt"), "none of these"),
        ]:
            with pytest.raises(StreamPCAError, match=words), connect(scheduler, None, None):
                pass


def test_wrong_settings_are_named_without_the_others():
    settings = SLURM | {"colour": "red", "job_script_prologue": ["export KEY=hush"]}
    with refused(match="colour") as caught, launch("slurm", 1, settings):
        pass
    assert "hush" not in str(caught.value)


def test_a_refused_submission_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho no such partition >&2\nexit 1\n")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(StreamPCAError, match="no such partition"), launch("slurm", 2, SLURM):
        pass
