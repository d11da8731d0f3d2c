import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

import streampca
from streampca._engine import resources
from tests.oracle import samples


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
    with pytest.raises(ValueError, match="memory"):
        resources.parse_size(text)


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
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    assert (resources.Resources().budget, resources.Resources().threads) == (150_000_000, 1)


@pytest.mark.parametrize("variable", ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"])
def test_defaults_follow_slurm(variable, monkeypatch):
    monkeypatch.setenv(variable, "400")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert (resources.Resources().budget, resources.Resources().threads) == (200 * 2**20, 1)


def test_overlapping_jobs_leave_the_blas_threads_as_they_were():
    x = samples(20_000, 30)
    streampca.fit(x)
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(streampca.fit, [x] * 12))
    assert threadpool_info() == before


def test_progress_in_a_log_is_one_plain_line_for_a_short_pass(capsys):
    streampca.fit(samples(100, 3), progress=True)
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("Accumulating: 100%")


def test_loading_dask_jobqueue_leaves_ctrl_c_alone():
    program = """
import signal
from streampca._engine.connect import cluster_class
signal.signal(signal.SIGINT, signal.default_int_handler)
cluster_class("slurm")
print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"
