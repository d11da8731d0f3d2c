"""The clusters that commands join, start and queue for."""

import asyncio
import json
import socket
import ssl
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import dask
import psutil
import pytest
from distributed import Security
from distributed.comm import core as comms
from distributed.comm.core import FatalCommClosedError

import streampca
from streampca import StreamPCAError
from streampca._engine.dask import connect as connecting
from streampca._engine.dask.connect import connect, launch
from tests.engine.clusters import shared_client
from tests.oracle import oracle, samples, variance_error
from tests.public import refused
from tests.systems import linux_only, need_dask


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    need_dask()
    monkeypatch.chdir(tmp_path)


X = samples(500, 6)
SLURM = {
    "cores": 1,
    "memory": "1GB",
    "scheduler_options": {"host": "127.0.0.1"},
    "worker_extra_args": ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
}


def lets_strangers_in(address):
    """Whether a scheduler or worker answers plain TCP, or TLS with another certificate."""

    async def ask(scheme, security):
        place = f"{scheme}://{address.partition('://')[2]}"
        with suppress(OSError, FatalCommClosedError):
            comm = await comms.connect(place, 0.2, **security.get_connection_args("client"))
            await comm.close()
            return True
        return False

    trusting = Security.temporary()
    arguments = trusting.get_connection_args("client")
    arguments["ssl_context"].verify_mode = ssl.CERT_NONE
    stranger = SimpleNamespace(get_connection_args=lambda _: arguments)
    return asyncio.run(ask("tcp", Security())) or asyncio.run(ask("tls", stranger))


def test_a_local_cluster_is_private_quiet_and_gone_afterwards(capfd):
    assert lets_strangers_in(shared_client().scheduler.address)
    with pytest.raises(KeyboardInterrupt), connect("local", None, "300MB") as client:
        (worker,) = map(psutil.Process, client.run(lambda: psutil.Process().pid).values())
        sockets = [*worker.net_connections(), *psutil.Process().net_connections()]
        assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
        assert not any(map(lets_strangers_in, [client.scheduler.address, *client.nthreads()]))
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


@linux_only
def test_a_refused_submission_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho no such partition >&2\nexit 1\n")
    (tmp_path / "sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    with pytest.raises(StreamPCAError, match="no such partition"), launch("slurm", 2, SLURM):
        pass


def submitted(monkeypatch, **settings):
    """The words of the worker's command that `sbatch` gets, and the mode of the folder of keys."""
    look = 'grep dask_worker "$1" >script; find . -name ".streampca-*" -printf "%m " >modes'
    Path("sbatch").write_text(f"#!/bin/sh\n{look}\nexit 1\n")
    Path("sbatch").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    with pytest.raises(StreamPCAError, match="be submitted"), launch("slurm", 1, settings):
        pass
    assert not list(Path().rglob(".streampca-*"))
    return Path("script").read_text().split(), Path("modes").read_text().split()


@linux_only
def test_a_queued_cluster_has_certificates_that_only_its_user_can_read(monkeypatch):
    words, modes = submitted(monkeypatch, **SLURM)
    assert any(word.startswith("tls://127.0.0.1:") for word in words)
    assert {"--tls-ca-file", "--tls-cert", "--tls-key"} <= {*words}
    assert modes == ["700"]


@linux_only
def test_a_job_file_may_do_without_certificates(monkeypatch):
    words, modes = submitted(monkeypatch, **SLURM, security=False)
    assert any(word.startswith("tcp://127.0.0.1:") for word in words) and not modes


@linux_only
def test_the_settings_of_the_site_are_heeded(monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    Path("keys").mkdir()
    connecting.cluster_class("slurm")  # loads dask-jobqueue's defaults
    site = {
        "jobqueue.slurm.scheduler-options": {"port": port},
        "jobqueue.slurm.worker-extra-args": ["--lifetime", "1h"],
        "jobqueue.slurm.shared-temp-directory": "keys",
    }
    with dask.config.set(site):
        settings = {key: it for key, it in SLURM.items() if key != "worker_extra_args"}
        line = " ".join(submitted(monkeypatch, **settings)[0])
    assert f"tls://127.0.0.1:{port} " in line
    assert "--dashboard-address 127.0.0.1:0 --lifetime 1h" in line
    assert f"--tls-key {Path('keys').absolute()}/" in line


@pytest.mark.parametrize("setting", [{"protocol": "tcp://"}, {"security": "yes"}])
def test_settings_that_would_drop_the_certificates_are_refused(setting):
    with refused(match="settings are wrong"), launch("slurm", 1, SLURM | setting):
        pass
