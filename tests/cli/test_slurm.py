"""The Slurm examples in configs/, against a real controller whose node is this machine."""

import os
import shutil
import socket
import subprocess
import sysconfig
import time
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import streampca
from tests.cli.faces import write_faces
from tests.oracle import oracle, variance_error
from tests.public import main

CONFIGS = Path(__file__).parents[2] / "configs"

# Dask listens on every interface unless told otherwise.
LOOPBACK = """
scheduler_options = { host = "127.0.0.1", dashboard_address = "127.0.0.1:0" }
worker_extra_args = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
"""


def output(*command):
    done = subprocess.run(command, check=True, capture_output=True, text=True, timeout=60)
    return done.stdout.strip()


@pytest.fixture(scope="module")
def slurm():
    # Without a configuration, Slurm's commands would look for a controller on the network.
    configured = Path(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf")).is_file()
    if not (shutil.which("sbatch") and configured):
        pytest.skip("Slurm is not installed and configured")
    try:
        nodes = output("sinfo", "--noheader", "--Node", "--format=%N").split()
    except subprocess.SubprocessError:
        pytest.skip("No Slurm controller answers")
    if set(nodes) != {socket.gethostname().partition(".")[0]}:
        pytest.skip("These tests keep to loopback, and this Slurm has other nodes")


@pytest.fixture
def faces(slurm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    write_faces("faces 1.h5", 300)
    return oracle(streampca.open("faces 1.h5"), 100)


def wait_for(*selection):
    """Until the queue has no such job."""
    for _ in range(600):
        if not output("squeue", "--noheader", *selection):
            return
        time.sleep(0.2)
    pytest.fail(f"Still queued: {output('squeue')}")


@pytest.mark.parametrize("steps", ["", "zscore"])
def test_job_arrays_fit_and_project(faces, steps):
    wait_for("--jobs", output("bash", CONFIGS / "array.sh", "faces *.h5", "2", "100", steps))
    logs = {log.name.partition("-")[0]: log.read_text() for log in Path("logs").iterdir()}
    assert {*logs} == {"accumulate", "merge", "project", *["learn"] * bool(steps)}, logs
    truth = oracle(streampca.open("faces 1.h5"), 100, standardize=True) if steps else faces
    assert variance_error(streampca.load("model.h5"), truth) < (1e-6 if steps else 1e-10)
    assert len(list(Path("scores").iterdir())) == 2, logs
    assert_allclose(streampca.open("scores/*.h5"), truth.scores, atol=1e-2)


def test_later_jobs_are_cancelled_when_a_task_fails(faces):
    last = output("bash", CONFIGS / "array.sh", "absent.h5", "1", "100")
    wait_for("--jobs", last)
    assert output("squeue", "--noheader", "--states=all", "--format=%T", "-j", last) == "CANCELLED"
    (log,) = Path("logs").iterdir()
    assert "absent.h5 does not exist" in log.read_text()


def test_a_job_file_launches_its_workers_and_releases_them(faces):
    Path("job.toml").write_text((CONFIGS / "slurm.toml").read_text() + LOOPBACK)
    assert main(["run", "job.toml"]) == 0
    assert len(list(Path("logs").glob("*.err"))) == 2
    assert variance_error(streampca.load("model.h5"), faces) < 1e-10
    assert_allclose(streampca.open("scores.zarr"), faces.scores, atol=1e-2)
    wait_for("--name", "dask-worker")
