"""What a batch job tells of itself, as a log and as JSON, and what it does when it is requeued."""

import json
import logging
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import streampca
from streampca._engine import engine
from streampca._system import TERMINATE
from tests.oracle import oracle

JOB = 'data = "data.h5"\n[fit]\nk = 3\nout = "model.h5"\n[project]\nout = "scores.zarr"\n'


@pytest.fixture
def job(x, tmp_path):
    (tmp_path / "job.toml").write_text('checkpoint = "kept"\n' + JOB)


def logged(err):
    """Returns the messages of a log, each of which must have its time."""
    lines = [re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (.*)", it) for it in err.splitlines()]
    assert all(lines), err
    return [line[1] for line in lines]


def as_json(cli, line):
    return json.loads(cli(f"{line} --json").out, parse_constant=pytest.fail)


def state_of_files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def test_the_log_has_the_version_the_plan_and_each_table(cli, job):
    lines = logged(cli("run job.toml").err)
    assert lines[0].startswith(f"streampca {streampca.__version__} runs job.toml")
    started = lines.index("[fit] started.")
    assert any(line.startswith("Plan of [fit], solver: covariance") for line in lines[:started])
    assert any(line.startswith("Plan of [project], memory") for line in lines[:started])
    assert lines[started + 1].startswith("Accumulating: 100%")
    ends = re.findall(r"\[(\w+)\] finished after [\d.]+ s\. .*: ([\d.]+) ([MG])B", "\n".join(lines))
    assert [name for name, *_ in ends] == ["fit", "project"]
    assert all(float(size) > 20 or unit == "G" for _, size, unit in ends)
    assert lines[-1] == "The job has finished."


def test_a_terminal_a_dry_run_and_no_log_get_no_log(cli, job, monkeypatch):
    assert cli("run job.toml --dry-run").err == cli("run job.toml --no-log").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert cli("run job.toml").err == ""
    assert logged(cli("run job.toml --log").err)
    assert not logging.getLogger("streampca").handlers


def test_the_log_says_where_a_signal_stopped_the_job(cli, job, monkeypatch):
    run_on_threads = engine.run_on_threads

    def stop_projecting(*args, **options):
        if Path("model.h5").exists():
            signal.raise_signal(TERMINATE)
        return run_on_threads(*args, **options)

    monkeypatch.setattr(engine, "run_on_threads", stop_projecting)
    *_, progress, table, last = logged(cli("run job.toml", 128 + TERMINATE).err)
    assert progress.startswith("Projecting: 0%")
    assert table.startswith("[project] stopped after")
    assert last.startswith(f"Stopped by {TERMINATE.name} in [project]. Run the same command")


def test_errors_and_warnings_are_in_the_log_and_names_stay_text(cli, x):
    x[::3, 0] = x[1::3, 1] = np.nan
    np.save("gaps.npy", x)
    Path("job.toml").write_text('[fit]\ndata = "gaps.npy"\n')
    *_, table, error = logged(cli("run job.toml", 2).err)
    assert table.startswith("[fit] failed after") and error.startswith("Error: gaps.npy has NaN")
    Path("job.toml").write_text('[fit]\ndata = "gaps.npy"\nmissing = "mean"')
    assert any(line.startswith("Warning:") for line in logged(cli("run job.toml").err))
    with h5py.File("odd.h5", "w") as file:
        file["a\nb %s"] = np.eye(3)
    Path("job.toml").write_text('[fit]\ndata = "odd.h5"')
    assert any(r"odd.h5:/a\nb %s" in line for line in logged(cli("run job.toml").err))


def test_a_program_that_logs_gets_the_progress_in_its_log(x, caplog, capsys):
    with caplog.at_level(logging.INFO, "streampca"):
        streampca.fit(x, 2, progress=True)
    assert caplog.messages[0].startswith("Accumulating: 100%")
    assert capsys.readouterr().err == ""


def test_a_finished_job_does_nothing_until_it_is_told_to_overwrite(cli, job):
    cli("run job.toml")
    before = state_of_files()
    assert cli("run job.toml").out.count("finished in an earlier run") == 2
    assert state_of_files() == before
    assert cli("run job.toml --overwrite").out.count("Wrote") == 2


def test_a_finished_job_runs_only_a_table_that_is_added_to_it(cli, job):
    cli("run job.toml")
    with Path("job.toml").open("a") as file:
        file.write('[export]\nout = "variance.csv"')
    assert cli("run job.toml").out.splitlines()[-1].startswith("Wrote variance.csv")


@pytest.mark.parametrize(
    "line",
    [
        "fit data.h5 -k 2 -o out.h5",
        "accumulate data.h5 --shard 0/2 -o out.h5",
        "project model.h5 data.h5 -o data.h5",
        "outliers model.h5 data.h5 -o out.csv",
    ],
)
def test_a_finished_command_with_a_checkpoint_does_nothing(cli, x, line):
    streampca.fit(x, 2).save("model.h5")
    first, before = as_json(cli, f"{line} --checkpoint kept"), state_of_files()
    assert "finished in an earlier run" in cli(f"{line} --checkpoint kept --memory 1GB").out
    assert as_json(cli, f"{line} --checkpoint kept") == first
    assert state_of_files() == before
    assert "already" in cli(line, 2).err
    assert "already" in cli(f"{line} --checkpoint kept --rows 0:100", 2).err
    assert "Wrote" in cli(f"{line} --checkpoint kept --overwrite").out


def test_a_job_is_not_finished_once_its_output_is_gone_or_its_record_damaged(cli, x):
    line = "fit data.h5 -k 2 -o model.h5 --checkpoint kept"
    cli(line)
    Path("model.h5").unlink()
    assert "Wrote" in cli(line).out
    for path in Path("kept").iterdir():
        path.write_bytes(b"\xff[")
    assert "already exists" in cli(line, 2).err


def test_a_report_is_outdated_by_its_file_of_labels(cli, x):
    Path("labels.csv").write_text("kind\n" + "a\nb\n" * 60)
    report = '[report]\nlabels = "labels.csv:kind"\nout = "r.html"'
    Path("job.toml").write_text('checkpoint = "kept"\n' + JOB + report)
    cli("run job.toml")
    Path("labels.csv").write_text("kind\n" + "a\nbb\n" * 60)
    assert "r.html already exists" in cli("run job.toml", 2).err


def test_results_as_json(cli, x):
    fit = as_json(cli, "fit data.h5 -k 3 -o model.h5")
    assert_allclose(fit["explained_variance"], oracle(x, 3).variance)
    assert fit | {"feature_names": None} == as_json(cli, "info model.h5")
    assert as_json(cli, "fit data.h5 -k 1")["file"] is None

    (scores,) = as_json(cli, "project model.h5 data.h5 -o s.h5")["outputs"]
    assert scores == {"file": "s.h5", "dataset": "scores", "shape": [120, 3], "dtype": "float64"}

    far, truth = as_json(cli, "outliers model.h5 data.h5"), streampca.load("model.h5").outliers(x)
    assert (far["q_limit"], far["flagged"]) == (truth.q_limit, truth.flagged)

    same = as_json(cli, "compare model.h5 model.h5")
    assert same["matches"] == [0, 1, 2]
    assert_allclose(same["cosines"], 1)


@pytest.mark.parametrize(
    "line",
    [
        "fit data.h5 -k 2",
        "accumulate data.h5",
        "project model.h5 data.h5",
        "denoise model.h5 data.h5",
        "outliers model.h5 data.h5",
        "recover model.h5 scores.h5",
    ],
)
def test_a_dry_run_gives_its_figures_as_numbers(cli, x, line):
    (model := streampca.fit(x, 6)).save("model.h5")
    model.project(x, out="scores.h5")
    plan = as_json(cli, f"{line} --memory 50MB --workers 1 --dry-run")
    assert (plan["n_samples"], plan["workers"], plan["to_read"]) == (120, 1, x.nbytes)
    assert 0 < plan["memory"] <= plan["budget"] == 50_000_000
    assert plan["seconds"] > 0 and "120 samples" in plan["plan"]["data"]


@pytest.mark.parametrize(
    "table",
    [
        '[export]\nout = "table.csv"',
        '[denoise]\ndata = "table.csv"\nout = "table.csv"',
        '[outliers]\nmodel = "other.h5"\ndata = "data.h5"\nout = "table.csv"',
    ],
)
def test_the_input_of_a_finished_table_is_never_replaced(cli, x, table):
    np.savetxt("table.csv", x, delimiter=",")
    streampca.fit(x, 2).save("other.h5")
    job = 'checkpoint = "kept"\noverwrite = true\n[fit]\ndata = "table.csv"\nout = "model.h5"\n'
    Path("job.toml").write_text(job)
    cli("run job.toml")
    Path("job.toml").write_text(job + table)
    assert "input" in cli("run job.toml", 2).err
    assert_allclose(np.loadtxt("table.csv", delimiter=","), x)


@pytest.mark.parametrize(
    ("data", "model", "scores"),
    [
        ("*.h5", "0model.h5", "a.h5"),
        ("*.h5", "m.h5", "data.h5"),
        ("faces", "faces/m.h5", "faces/s.csv"),
    ],
)
def test_a_job_stays_finished_if_its_outputs_lie_among_its_data(cli, x, data, model, scores):
    Path("faces").mkdir()
    for number, row in enumerate(x[:5]):
        Image.fromarray(np.uint8(10 * abs(row.reshape(2, 3)))).save(f"faces/{number}.png")
    tables = f'[fit]\nk = 2\nout = "{model}"\n[project]\nout = "{scores}"'
    Path("job.toml").write_text(f'data = "{data}"\ncheckpoint = "faces/kept"\n{tables}')
    cli("run job.toml")
    assert cli("run job.toml").out.count("earlier run") == 2
    os.utime("faces/0.png" if data == "faces" else "data.h5", (0, 0))
    assert "[fit]" in cli("run job.toml", 2).err.splitlines()[-1]


def test_renaming_an_input_outdates_a_command(cli, x):
    np.save("part1.npy", x)
    cli(line := "fit 'part*.npy' -k 1 -o model.h5 --checkpoint kept")
    assert "earlier run" in cli(f"{line} --dry-run").out
    Path("part1.npy").rename("part2.npy")
    assert "already exists" in cli(line, 2).err


def test_only_the_tables_that_depend_on_a_lost_output_run_again(cli, job):
    with Path("job.toml").open("a") as file:
        file.write('[recover]\nout = "r.h5"\noverwrite = true\n[export]\nout = "v.csv"')
    first = as_json(cli, "run job.toml")["tables"]
    assert all(each["peak_memory"] > 2e7 and each["seconds"] > 0 for each in first)
    shutil.rmtree("scores.zarr")
    again = [each["status"] for each in as_json(cli, "run job.toml")["tables"]]
    assert again == ["finished earlier", "finished", "finished", "finished earlier"]
    Path("v.csv").unlink()
    assert "earlier" not in cli("run job.toml --overwrite").out
