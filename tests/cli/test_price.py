"""The price that a dry run gives. The benchmarks hold its time against the clock."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import streampca
from streampca._engine import checkpoint, resources
from streampca._engine.resources import parse_size
from tests.oracle import samples

UNITS = {"s": 1, "min": 60, "h": 3600, "days": 86_400}
SLURM = '[cluster]\nkind = "slurm"\nmemory = "32GB"\n'


def facts(text):
    return dict(re.findall(r"^(\S.*?)  +(.*)$", text, re.MULTILINE))


def size(text):
    return parse_size(re.search(r"[\d.]+ [kMGTP]?B", text)[0])


def seconds(rows):
    _, number, unit = rows["time"].split()
    return float(number.replace(",", "")) * UNITS[unit]


def unwritten(shape, dtype="float32", **layout):
    """A file of any size that takes no room. Reading it needs `strict=False`."""
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", shape, dtype, **layout)


def tables(cli, text):
    Path("job.toml").write_text('data = "x.h5"\nstrict = false\n' + text)
    _, *parts = re.split(r"^(\[\w+\]|In all)$", cli("run job.toml --dry-run").out, flags=re.M)
    return dict(zip(parts[::2], map(facts, parts[1::2]), strict=True))


@pytest.mark.parametrize(
    ("command", "read", "written"),
    [
        ("fit x.npy -k 5", 8 * 1000 * 50, 8 * 8 * 50),
        ("fit x.npy -k 5 --steps zscore --missing mean", 3 * 8 * 1000 * 50, 8 * 8 * 50),
        ("fit x.npy -k 5 --solver gram", 2 * 8 * 1000 * 50, 8 * 8 * 50),
        ("fit moments.h5 -k 5", 8 * 50 * 50, 8 * 8 * 50),
        ("accumulate x.npy --shard 1/4", 8 * 250 * 50, 8 * 50 * 50),
        ("project model.h5 x.npy -o s.zarr", 8 * 1000 * 50, 8 * 1000 * 5),
        ("project model.h5 x.npy --shard 0/2 --dtype float32", 8 * 500 * 50, 4 * 500 * 5),
        ("recover model.h5 scores.npy", 8 * 1000 * 5, 8 * 1000 * 50),
        ("denoise model.h5 x.npy --rows :100", 8 * 100 * 50, 8 * 100 * 50),
        ("outliers model.h5 x.npy", 8 * 1000 * 50, 8 * 1000 * 2),
    ],
)
def test_each_command_counts_its_bytes(cli, command, read, written):
    np.save("x.npy", x := samples(1000, 50))
    (model := streampca.fit(x, 5)).save("model.h5")
    np.save("scores.npy", model.project(x))
    streampca.accumulate(x).save("moments.h5")
    rows = facts(cli(f"{command} --dry-run").out)
    assert (size(rows["to read"]), size(rows["to write"])) == (read, written)
    assert 0 < seconds(rows) < 2


@pytest.mark.parametrize(
    ("shape", "options"),
    [((9000, 200), "--solver covariance"), ((200, 3000), "--solver gram")],
)
def test_the_checkpoint_is_about_as_large_as_was_said(cli, monkeypatch, shape, options):
    np.save("x.npy", samples(*shape))
    command = f"fit x.npy -k 5 {options} --workers 2 --checkpoint kept"
    said = size(facts(cli(f"{command} --dry-run").out)["checkpoint"])
    assert not Path("kept").exists()
    monkeypatch.setattr(checkpoint, "clear", lambda *_: None)
    cli(command)
    assert 0.8 * said < sum(path.stat().st_size for path in Path("kept").iterdir()) <= 1.01 * said


def test_the_time_is_for_the_jobs_workers_whatever_this_machine_has(cli, monkeypatch):
    unwritten((2_000_000, 1024))
    job = 'memory = "8GB"\nworkers = {}\n[fit]\nk = 10\n'
    one, eight = (tables(cli, job.format(workers))["[fit]"] for workers in (1, 8))
    assert eight["workers"] == "8"
    assert 4 < seconds(one) / seconds(eight) < 8
    monkeypatch.setattr(resources, "usable_cores", lambda: 96)
    assert tables(cli, job.format(8))["[fit]"] == eight


@pytest.mark.parametrize(
    ("cluster", "threads"),
    [
        ('[cluster]\nscheduler = "local"\nworkers = 3', 3),
        (SLURM + "workers = 50\ncores = 4\nprocesses = 1", 200),
        (SLURM + "workers = 5\ncores = 8\nprocesses = 4", 16),  # two whole jobs
        (SLURM + "workers = 4\ncores = 16", 16),  # one job, of four processes
    ],
)
def test_a_clusters_threads_come_from_its_settings(cli, cluster, threads):
    unwritten((10**9, 1024))
    rows = tables(cli, f"[fit]\nk = 10\n{cluster}")["[fit]"]
    assert rows["workers"] == str(threads)
    assert size(rows["checkpoint"]) >= threads * 8 * 1024**2


def test_workers_that_are_too_small_are_refused_before_they_are_queued_for(cli):
    unwritten((10**6, 8000))
    cluster = SLURM.replace("32GB", "1GB") + "workers = 2\ncores = 1"
    fit = '[fit]\nsolver = "covariance"\nk = 5\n'
    Path("job.toml").write_text(f'data = "x.h5"\nstrict = false\n{fit}{cluster}')
    assert "for each thread of a Dask worker" in cli("run job.toml", status=2).err


def test_calls_that_wait_for_a_model_are_priced_as_they_will_be(cli):
    with h5py.File("x.h5", "w") as file:
        file["X"] = abs(samples(2000, 50))
    fit = '[fit]\nk = 5\nsteps = "log1p,variable=20,zscore"\nout = "m.h5"\n'
    before = tables(cli, fit + '[project]\nout = "s.h5"\n[recover]\nout = "r.zarr"')
    cli("fit x.h5 -k 5 --steps log1p,variable=20,zscore -o m.h5")
    cli("project m.h5 x.h5 -o s.h5")
    for name, data in [("project", "x.h5"), ("recover", "s.h5")]:
        after = facts(cli(f"{name} m.h5 {data} --dry-run").out)
        for row in ("to read", "to write", "blocks"):
            assert before[f"[{name}]"][row] == after[row]
    total = before.pop("In all")
    parts = sum(size(rows["to read"]) for rows in before.values())
    assert size(total["to read"]) == pytest.approx(parts, rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        'missing = "em"\nrotate = true',
        'steps = "total,poisson"\ncenter = false',
        'steps = "anomaly=batch,detrend,snv"',
        'steps = "keep=3:,binomial"\nmissing = "mean"\ncolumns = ":9"',
    ],
)
def test_any_model_has_a_stand_in(cli, options):
    with h5py.File("x.h5", "w") as file:
        file["X"], file["batch"] = np.random.default_rng(0).random((60, 12)), np.arange(60) % 3
    job = (
        f'[fit]\nk = 2\n{options}\nout = "m.h5"\n[project]\nout = "s.csv"\n[recover]\nout = "r.h5"'
        "\nstep_units = true"
    )
    assert size(tables(cli, job)["[project]"]["to write"]) == 8 * 60 * 2


def test_one_writer_holds_up_a_cluster_and_zarr_does_not(cli):
    unwritten((10**9, 1024))
    job = '[fit]\nk = 100\nout = "m.h5"\n[project]\nout = "s.{}"\n' + SLURM + "workers = 500"
    zarr, hdf5 = (tables(cli, job.format(suffix))["[project]"] for suffix in ("zarr", "h5"))
    assert seconds(hdf5) > 10 * seconds(zarr)


def test_a_bed_file_is_not_priced_as_a_request_for_each_variant(cli):
    people, variants = 4000, 20_000
    Path("x.fam").write_text("".join(f"f p{i} 0 0 0 -9\n" for i in range(people)))
    Path("x.bim").write_text("".join(f"1 v{i} 0 {i + 1} A C\n" for i in range(variants)))
    with Path("x.bed").open("wb") as file:
        file.write(b"\x6c\x1b\x01")
        file.truncate(3 + variants * people // 4)
    unwritten((people, variants))
    streampca.fit(samples(10, variants), 2).save("m.h5")
    bed, by_row = (
        seconds(facts(cli(f"project m.h5 {name} -o s.h5 --memory 32MB --no-strict --dry-run").out))
        for name in ("x.bed", "x.h5")
    )
    assert bed < 3 * by_row
