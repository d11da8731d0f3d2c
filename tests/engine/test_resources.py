import os
import subprocess
import sys

import pytest

import streampca
from streampca._engine import resources
from streampca._system import limits
from tests.oracle import samples
from tests.public import refused


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("512MB", 512 * 10**6),
        ("2GiB", 2**31),
        ("1.5 gb", 15 * 10**8),
        ("4G", 4 * 10**9),
        (1000, 1000),
        (2e9, 2 * 10**9),
        ("100B", 100),
    ],
)
def test_sizes(text, size):
    assert resources.parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["", "MB", "-1GB", "1XB", 0, -5, float("nan"), float("inf"), True, [1]]
)
def test_what_is_not_a_size_is_refused(text):
    with refused(match="`memory=` must be a size"):
        streampca.fit(samples(20, 3), memory=text)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "300000000",
                "job/step/memory.max": "max",
                "job/cpu.max": "50000 100000",
            },
        ),
        (
            "0::/job",
            {"job/memory.max": "900000000", "job/memory.high": "300000000", "cpu.max": "1 2"},
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "300000000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_defaults_follow_the_control_group(membership, files, tmp_path, monkeypatch):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    assert (resources.Resources().budget, resources.Resources().threads) == (150_000_000, 1)


@pytest.mark.parametrize("variable", ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"])
def test_defaults_follow_slurm(variable, monkeypatch):
    monkeypatch.setenv(variable, "400")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert (resources.Resources().budget, resources.Resources().threads) == (200 * 2**20, 1)


@pytest.mark.parametrize(
    ("variables", "tasks"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "4"}, 4),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x2),4,1", "SLURM_NODEID": "1"}, 8),
        ({"SLURM_STEP_TASKS_PER_NODE": "8(x2),4,1", "SLURM_NODEID": "2"}, 4),
        ({"SLURM_TASKS_PER_NODE": "4"}, 1),  # a batch script
    ],
)
def test_the_tasks_of_a_slurm_step_share_their_node(variables, tasks, monkeypatch):
    cores = resources.Resources().threads
    for name, value in {
        "SLURM_MEM_PER_NODE": "800",
        "SLURM_CPUS_ON_NODE": "4",
        **variables,
    }.items():
        monkeypatch.setenv(name, value)
    assert resources.Resources().budget == 400 * 2**20 // tasks
    assert resources.Resources().threads == min(cores, max(4 // tasks, 1))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_default_budget_heeds_a_limit_on_address_space():
    program = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (1200 * 10**6, resource.RLIM_INFINITY))
import numpy as np, streampca
from streampca._engine.resources import Resources
np.ones(Resources().budget, np.uint8)
try:
    streampca.fit(np.zeros((2, 12_000)), solver="covariance")
except streampca.StreamPCAError as error:
    print(error)
"""
    one_core = os.environ | {"SLURM_CPUS_PER_TASK": "1", "OPENBLAS_NUM_THREADS": "1"}
    said = subprocess.check_output([sys.executable, "-c", program], text=True, env=one_core)
    assert "the budget is 300 MB" in said


def test_progress_in_a_log_is_one_plain_line_for_a_short_pass(capsys):
    streampca.fit(samples(100, 3), progress=True)
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("Accumulating: 100%")


def test_loading_dask_jobqueue_leaves_ctrl_c_alone():
    program = """
import signal
from streampca._engine.dask.connect import cluster_class
signal.signal(signal.SIGINT, signal.default_int_handler)
cluster_class("slurm")
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
