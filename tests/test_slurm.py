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
from streampca._cli import main
from streampca._cli.faces import write_faces
from tests.oracle import oracle, variance_error

CONFIGS = Path(__file__).parents[1] / "configs"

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


def test_a_job_array_and_its_merge(faces):
    wait_for("--jobs", output("bash", CONFIGS / "array.sh", "faces *.h5", "2", "100"))
    logs = [log.read_text() for log in Path("logs").iterdir()]
    assert Path("model.h5").exists(), logs
    assert len(list(Path("parts").iterdir())) == 2
    assert variance_error(streampca.load("model.h5"), faces) < 1e-10


def test_the_merge_is_cancelled_when_a_task_fails(faces):
    merge = output("bash", CONFIGS / "array.sh", "absent.h5", "1", "100")
    wait_for("--jobs", merge)
    assert output("squeue", "--noheader", "--states=all", "--format=%T", "-j", merge) == "CANCELLED"
    (log,) = Path("logs").iterdir()
    assert "absent.h5 does not exist" in log.read_text()


def test_a_job_file_launches_its_workers_and_releases_them(faces):
    Path("job.toml").write_text((CONFIGS / "slurm.toml").read_text() + LOOPBACK)
    assert main(["run", "job.toml"]) == 0
    assert len(list(Path("logs").glob("*.err"))) == 2
    assert variance_error(streampca.load("model.h5"), faces) < 1e-10
    assert_allclose(streampca.open("scores.zarr"), faces.scores, atol=1e-2)
    wait_for("--name", "dask-worker")
