"""The benchmark harness, at its tiny size. Only a few runs pay for a fresh process."""

import ctypes
import json
import runpy
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from h5py._objects import phil
from threadpoolctl import threadpool_limits

import streampca
from tests.oracle import oracle, samples

if sys.platform != "linux":
    pytest.skip("the benchmarks read memory from /proc", allow_module_level=True)

import benchmarks.oracle
from benchmarks import (
    beyond_ram,
    cgroup,
    child,
    contenders,
    extremes,
    locked,
    measure,
    page,
    report,
    sampler,
    storage,
    targets,
    whole_job,
    workloads,
)
from benchmarks.__main__ import main
from benchmarks.measure import Entry, Result
from benchmarks.suite import SUITE

TINY = workloads.EMBEDDINGS.scaled("tiny")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("bench-data")


@pytest.fixture(autouse=True)
def one_blas_thread(monkeypatch):
    """Threaded LAPACK crawls when other tests hold the cores."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    with threadpool_limits(1):
        yield


@pytest.fixture
def in_this_process(monkeypatch):
    def command(arguments, folder=None, *, module="streampca"):
        monkeypatch.setattr(sys, "argv", [module, *map(str, arguments)])
        with suppress(SystemExit):
            runpy.run_module(module, run_name="__main__")
        return Result((1.0,), peak=1)

    monkeypatch.setattr(measure, "command", command)
    monkeypatch.setattr(beyond_ram, "command", command)
    monkeypatch.setattr(measure, "in_fresh_process", child.serve)
    monkeypatch.setattr(child, "_map_memory", lambda size: None)
    monkeypatch.setattr(child, "_rehearse", lambda *arguments: None)  # the data is tiny already
    monkeypatch.setattr(contenders, "REPEAT_CALLS", 2)


def invoke(command, *arguments):
    return CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False)


def test_the_command_prints_tables_keeps_a_history_and_draws(data, tmp_path):
    common = ["narrow", "--size", "tiny", "--data", data, "--out", tmp_path]
    ballast = np.ones(300_000_000, np.uint8)  # the parent's memory must not count
    first = invoke(main, *common, "--only", "streampca", "--repeats", 1)
    assert "| error of streampca" in first.stdout
    assert "| estimate ÷ time of streampca" in first.stdout
    assert "not measured" in first.stdout
    invoke(main, *common, "--only", "numpy")

    ours, peers = json.loads((tmp_path / "results.json").read_text())
    assert [*peers["results"]] == ["numpy"]
    assert ours["results"]["streampca"]["error"] < 1e-6
    assert 10e6 < ours["results"]["streampca"]["peak"] < ballast.nbytes
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_an_unknown_contender_is_refused_with_the_known_ones(data):
    refusal = invoke(main, "faces", "--only", "sklearn", "--data", data)
    assert refusal.exit_code == 2
    assert "scikit-learn" in refusal.stderr


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(
    "name",
    [
        "embeddings",
        "lzf-images",
        "gzip-images",
        "zarr-default",
        "uint16",
        "arrays",
        "tol",
        "project-faces",
        "recover-faces",
        "project-to-memory",
        "wide",
        "sparse",
        "memory",
        "cluster",
        "checkpoint",
        "jpeg",
    ],
)
def test_every_kind_of_contender_gets_the_answer(name, data):
    results = measure.measure(SUITE[name].select("tiny"), data, repeats=1)
    for contender, result in results.items():
        assert result.times or result.note.endswith("is not installed")
        if result.times and not contender.startswith(("limit", "dask-ml", "IncrementalPCA")):
            assert result.error < (1e-2 if contender == "scikit-learn" else 1e-3), contender


@pytest.mark.usefixtures("in_this_process")
def test_both_ways_to_do_the_whole_job_write_the_right_scores_and_faces(data):
    ours, peer = measure.measure(SUITE["whole-job"].select("tiny"), data, repeats=1).values()
    assert (ours.seconds, peer.seconds) == (3, 1)  # each command counts as a second here
    assert ours.error < 1e-6
    assert peer.error < 1e-2
    for result in (ours, peer):
        assert result.figures[whole_job.GREY_LEVELS] == pytest.approx([0.5], abs=0.1)


@pytest.mark.parametrize("name", [name for name in storage.LAYOUTS if name != "csr"])
def test_every_dense_layout_holds_the_blocks_that_it_was_given(name, tmp_path):
    layout, x = storage.LAYOUTS[name], np.arange(1100 * 64, dtype=np.int32).reshape(-1, 64) // 9
    layout.write(path := tmp_path / f"x{layout.suffix}", x.shape, "int32", np.split(x, [7, 1030]))
    np.testing.assert_array_equal(storage.matrix(path)[:].reshape(x.shape), x)
    if layout.codec:
        decode = getattr(pytest.importorskip("imagecodecs"), f"{layout.codec}_decode")
        assert sum(len(decode(chunk)) for chunk in storage.compressed_chunks(path)) >= x.nbytes


def test_the_sampler_tells_a_held_lock_from_a_free_one():
    assert ctypes.c_int.from_address(sampler.gil_address()).value == 1
    lock, unset = sampler.h5py_lock_address(), ctypes.c_int(0)
    assert ctypes.c_int.from_address(lock).value == 0
    with phil, sampler.sampling([lock, ctypes.addressof(unset)]) as samples:
        pass
    assert [*samples] == [(True, False)]


def test_the_locked_share_counts_a_sample_once_and_only_within_a_pass():
    samples = {(1, 0, 0): 72, (1, 1, 0): 2, (1, 0, 1): 4, (1, 1, 1): 2, (0, 1, 0): 20}
    assert [*locked.shares(Counter(samples)).values()] == pytest.approx([10, 5, 7.5, 10, 20])


@pytest.mark.skipif(contenders.CORES < 2, reason="the sampler needs a core of its own")
@pytest.mark.usefixtures("in_this_process")
def test_locked_shares_are_shown_for_a_fit_and_for_the_control(data):
    results = measure.measure(SUITE["locked"].select("tiny", ["narrow", "control"]), data, 2)
    assert results["narrow"].error < 1e-6
    assert [len(result.figures[locked.LOCKED]) for result in results.values()] == [2, 2]
    assert "| Known % " in report.section("locked", "", results, [])


@pytest.mark.usefixtures("in_this_process")
def test_lines_are_skipped_with_the_reason_if_py_spy_cannot_run(data, tmp_path, monkeypatch):
    monkeypatch.setattr(locked.sysconfig, "get_path", lambda name: tmp_path)
    entries = SUITE["locked-lines"].select("tiny", ["narrow"])
    assert measure.measure(entries, data, 1)["narrow"].note == "skipped: py-spy is not installed"
    (tmp_path / "py-spy").write_text("#!/bin/sh\necho Permission denied")
    (tmp_path / "py-spy").chmod(0o755)
    assert measure.measure(entries, data, 1)["narrow"].note.endswith(": Permission denied")


def test_samples_of_the_gil_are_counted_by_the_innermost_line_of_streampca():
    span, add = "run_span (/a b/streampca/_engine/loop.py:7)", "add (/a b/streampca/_sum.py:9)"
    stacks = [f"{span};{add} 2", f"{span};{add};sum (/numpy/x.py:1) 3", f"{span} 1", f"{add} 50"]
    lines = locked.innermost_lines(stacks)
    assert lines == {"_sum.py:9 in add": 5, "_engine/loop.py:7 in run_span": 1}


@pytest.mark.parametrize("benchmark", SUITE.values(), ids=SUITE)
def test_every_target_can_be_judged_from_a_default_run(benchmark):
    entries = benchmark.select("tiny")
    result = Result((1.0,), peak=1, error=1e-12, passes=1, figures=defaultdict(lambda: (1.0,)))
    complete = {entry.name: result for entry in entries}
    assert all(target.judge(complete).value is not None for target in benchmark.targets)


@pytest.mark.usefixtures("in_this_process")
def test_quick_contenders_are_repeated_in_turn_and_slow_ones_run_once(data, capsys):
    entries = [
        Entry(name, contenders.numpy_fit, TINY, once=name == "slow") for name in ("a", "slow", "b")
    ]
    results = measure.measure(entries, data, repeats=2)
    assert [len(result.times) for result in results.values()] == [2, 1, 2]
    order = [line.split(",")[0].strip() for line in capsys.readouterr().err.splitlines()]
    assert order == ["a", "slow", "b", "a", "b"]


@pytest.mark.usefixtures("in_this_process")
def test_a_peers_loading_is_shown_apart_from_its_fitting(data):
    results = measure.measure(SUITE["narrow"].select("tiny", ["scikit-learn"]), data, repeats=2)
    (peer,) = results.values()
    assert all(0 < part < whole for part, whole in zip(peer.loadings, peer.times, strict=True))
    results = {"peer": Result((4.0, 5.0, 9.0), loadings=(1.0, 1.5, 6.0))}
    assert "| 1.50 + 3.00 " in report.section("peers", "", results, [])


@pytest.mark.usefixtures("in_this_process")
def test_one_row_is_projected_again_and_again(data, monkeypatch):
    shapes = []
    monkeypatch.setattr(streampca.Model, "project", lambda _, x: shapes.append(x.shape))
    results = measure.measure(SUITE["one-row"].select("tiny"), data, repeats=1)
    assert all(result.times for result in results.values())
    assert shapes == [(1, 48)] * 2


def test_a_peer_that_is_absent_too_large_or_failing_is_reported(data):
    entries = [
        Entry("absent", contenders.numpy_fit, TINY, needs="no_such_peer"),
        Entry("greedy", contenders.numpy_fit, replace(TINY, rows=10**13), copies=1),
        Entry("broken", contenders.numpy_fit, TINY, {"colour": "red"}),
    ]
    table = report.section("peers", "", measure.measure(entries, data, repeats=3), [])
    assert "skipped: no_such_peer is not installed" in table
    assert "skipped: needs about" in table
    assert "failed with exit 1: TypeError" in table


def test_targets_are_judged_on_medians_and_on_accurate_peers_only():
    results = {
        "streampca": Result((1.0, 2.0, 90.0)),
        "careful": Result((5.0,), error=1e-6),
        "sloppy": Result((1.0,), error=0.5),
        "failed": Result(note="failed: SIGKILL"),
    }
    assert targets.faster("careful", 2.5).judge(results).outcome == "met"
    assert targets.faster("careful", 2.6).judge(results).outcome == "missed"
    assert targets.faster("failed", 2).judge(results).outcome == "not measured"
    best = targets.faster_than_best(["careful", "sloppy", "failed"], 2, "streampca", error=1e-3)
    assert best.judge(results).value == 2.5


@pytest.mark.parametrize("shape", [(300, 70), (70, 300)])
@pytest.mark.parametrize("tile", [32, 4096])
def test_the_blockwise_oracle_agrees_with_the_svd(shape, tile, monkeypatch):
    monkeypatch.setattr(benchmarks.oracle, "TILE", tile)
    monkeypatch.setattr(benchmarks.oracle, "BLOCK_VALUES", 5000)
    x = samples(*shape, dtype=np.float32, offset=1e4)
    found = benchmarks.oracle.variances(x, 10)
    np.testing.assert_allclose(found, oracle(x, 10).variance, rtol=1e-12)


def test_workloads_have_the_stated_spectrum():
    (x,) = workloads.blocks(workloads.Workload(20_000, 64, "float32", k=8))
    planted = 1 / np.arange(1, 65)
    wanted = planted / planted.mean() + workloads.NOISE**2
    np.testing.assert_allclose(oracle(x).variance, wanted, rtol=0.06)
    assert x.mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.usefixtures("in_this_process")
def test_beyond_ram_finds_the_planted_spectrum_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setattr(beyond_ram, "memory_in_force", lambda: 10**6)
    monkeypatch.setattr(beyond_ram, "POOL", 256)
    invoke(beyond_ram.main, "--gigabytes", 0.003, "--scores", 16, "--data", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["results"]
    (run,) = json.loads((tmp_path / "results/results.json").read_text())
    assert [t["outcome"] for t in run["targets"] if "error" in t["claim"]] == ["met"] * 3


def test_beyond_ram_refuses_data_that_fits_in_memory(tmp_path):
    refusal = invoke(beyond_ram.main, "--gigabytes", 0.003, "--data", tmp_path)
    assert refusal.exit_code == 2
    assert "would not be beyond RAM" in refusal.stderr


@pytest.mark.parametrize("membership", ["0::/job", "4:memory:/absent"])
def test_beyond_ram_refuses_a_limit_that_cannot_be_set(membership, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(cgroup, "MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(cgroup, "MEMORY_GROUPS", tmp_path)
    refusal = invoke(beyond_ram.main, "--gigabytes", 0.003, "--limit", 1, "--data", tmp_path)
    assert refusal.exit_code == 2
    assert "No memory limit can be set" in refusal.stderr


def test_beyond_ram_checks_the_disk_first(tmp_path):
    refusal = invoke(beyond_ram.main, "--gigabytes", 1e9, "--data", tmp_path)
    assert refusal.exit_code == 2
    assert "GB free" in refusal.stderr


def test_the_extremes_get_the_right_answer(tmp_path):
    cases = ["many-files", "long-column"]
    invoke(extremes.main, *cases, "--tiny", "--data", tmp_path)
    (run,) = json.loads((tmp_path / "results/results.json").read_text())
    assert [target["outcome"] for target in run["targets"]] == ["met"] * 4


def test_the_manuals_tables_are_those_of_the_recorded_run():
    run = page.Run.read(page.RECORD)
    for path in page.PAGES:
        text = path.read_text("utf-8")
        assert "<!-- end -->" in text and run.filled(text) == text
