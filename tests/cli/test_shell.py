"""Help, exit statuses, messages and signals."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import streampca
from streampca._system import TERMINATE
from tests.systems import WINDOWS, not_on_windows

PROGRAM = [sys.executable, "-m", "streampca"]
COMMANDS = [
    *("info", "fit", "project", "recover", "accumulate", "denoise", "outliers", "annotate"),
    *("compare", "report", "export", "run", "demo"),
]


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from importlib.metadata import entry_points\n"
        "main = entry_points(group='console_scripts')['streampca'].load()\n"
        f"for words in [[], *([name] for name in {COMMANDS})]: assert main([*words, '-h']) == 0\n"
        "sys.exit(' '.join({'numpy', 'rich', 'h5py'} & sys.modules.keys()) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_examples_that_parse(cli, name):
    examples = re.findall(r"^ +streampca (.+)", cli(f"{name} --help").out, re.MULTILINE)
    assert examples
    for folder in map(Path, ["streampca-demo", "faces"]):  # so that the demo stops at once too
        folder.mkdir()
        (folder / "faces.h5").touch()
    for example in examples:
        assert re.search("does not exist|No such file|No file|not made by", cli(example, 2).err)


def test_no_command_gives_the_list_with_each_summary_whole(cli):
    listed = cli("", 2).err.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in listed] == COMMANDS
    assert not any(line.endswith("...") for line in listed)


def test_version(cli):
    assert cli("--version").out == f"streampca {streampca.__version__}\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fitt data.h5", "No such command"),
        ("fit", "Missing argument"),
        ("fit data.h5 --standardise", "--standardize"),
        ("fit data.h5 -o ''", "cannot name a file"),
        ("fit absent.h5", "absent.h5 does not exist"),
        ("fit data.h5 -d Y", "Choose with --dataset from: X (120, 6)"),
        ("fit data.h5 -k 7", "-k 7 is too many"),
        ("fit data.h5 -k 1.5", "-k must be a count"),
        ("fit data.h5 --tol nan", "--tol must lie between"),
        ("fit data.h5 --memory lots", "--memory must be a size"),
        ("fit data.h5 --memory 10", "--memory"),
        ("fit data.h5 --workers 1000000", "--workers"),
        ("fit data.h5 --header --no-header", "not both"),
        ("fit data.h5 --scheduler absent.json", "--scheduler must be"),
        ("fit data.h5 --missing mean --passes 1", "cannot keep to --passes 1"),
        ("fit data.h5 0.95 --tol 5", "use -k 0.95."),
        ("fit data.h5 --header --no-header -k 0", "not both"),
        ("accumulate data.h5", "Missing option '-o'"),
        ("accumulate data.h5 --shard 4/4 -o p.h5", "from 0 to N - 1"),
        ("project data.h5 data.h5 -o s.h5", "not a model"),
        ("project data.h5 data.h5 s.h5", "'--out'. See `streampca project --help`."),
        ("export m.h5 data.h5", "(data.h5). See `streampca export --help`."),
        ("fit data.h5 -k", "See `streampca fit --help`."),
        ("fit data.h5 0.95", "use -k 0.95."),
        ("fit --header data.h5", "Give 1 for the first line"),
        ("report m.h5 data.h5 -o r.html --checkpoint kept", "No such option"),
        ("demo data.h5/faces", "Name another folder"),
    ],
)
def test_a_wrong_call_exits_with_2_and_says_why(cli, x, line, words):
    said = cli(line, 2)
    (message,) = said.err.splitlines()
    assert words in message
    assert said.out == ""
    assert list(Path().iterdir()) == [Path("data.h5")]


@pytest.mark.parametrize(
    ("option", "flag"),
    [
        ('missing="mean"', "--missing mean"),
        ("overwrite=True", "--overwrite"),
        ("center=False", "--no-center"),
        ("out_dataset=", "--out-dataset"),
        ("client=", "--scheduler"),
        ("n_components=5", "-k 5"),
        ("header=0", "--no-header"),
        ("header=3", "--header 3"),
        ("sample_axes=(0, 1)", "--sample-axes 0,1"),
        ("sample_axes=(1,)", "--sample-axes 1"),
        ('dataset="a b/$(c)"', "--dataset {0}a b/$(c){0}".format('"' if WINDOWS else "'")),
    ],
)
def test_options_are_respelt_as_flags(cli, x, option, flag):
    model = streampca.fit(x)
    replace(model, info=replace(model.info, warnings=(f"Use `{option}`.",))).save("m.h5")
    assert json.loads(cli("info m.h5 --json").out)["warnings"] == [f"Use {flag}."]


@pytest.mark.parametrize("name", ["project", "recover", "denoise", "outliers", "report"])
def test_a_model_given_last_is_pointed_out(cli, x, name):
    cli("fit data.h5 -o 'my model.h5'")
    said = cli(f"{name} data.h5 'my model.h5' -o out.html", 2).err
    assert said == "Error: data.h5 is not a model, but my model.h5 is. Give the model first.\n"


def test_a_model_named_like_an_export_is_refused(cli, x):
    assert "streampca export" in cli("fit data.h5 -o model.csv", 2).err
    assert cli("fit data.h5 -o model.h5").err == ""


def test_a_warning_is_one_line(cli):
    Path("t.csv").write_text("name,a,b\nx,1,2\ny,3,5\nz,4,4\n")
    said = cli("fit t.csv --columns name,a,b").err
    assert re.fullmatch(r'Warning: t.csv: --columns .*"name".*\n', said)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (streampca.StreamPCAError("A worker died."), "Error: A worker died."),
        (OSError(28, "No space left on device"), "No space left"),
        (BrokenPipeError(32, "Broken pipe"), "Broken pipe"),
        (MemoryError(), "--memory"),
        (ZeroDivisionError("oops"), "Unexpected ZeroDivisionError: oops. Run again with --debug"),
    ],
)
def test_a_failed_run_exits_with_1_and_a_traceback_only_on_request(
    cli, x, monkeypatch, error, words
):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(streampca.Model, "__init__", fail)
    (line,) = cli("fit data.h5", 1).err.splitlines()
    assert words in line
    assert "Traceback" in cli("--debug fit data.h5", 1).err
    assert "Traceback" in cli("fit data.h5 --debug", 1).err


@pytest.mark.parametrize("number", [signal.SIGINT, TERMINATE])
def test_a_stopped_job_says_how_to_go_on(cli, x, monkeypatch, request, number):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in the background
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(streampca.Model, "__init__", lambda *_, **__: signal.raise_signal(number))
    assert cli("fit data.h5 -o m.h5", 128 + number).err == f"Stopped by {number.name}.\n"
    assert "same command again" in cli("fit data.h5 -o m.h5 --checkpoint c", 128 + number).err
    assert not Path("m.h5").exists()


def test_a_signal_that_an_import_turns_into_an_error_is_still_a_stop(cli, x, monkeypatch):
    def fail(*_, **__):
        raise ImportError("initialization failed") from KeyboardInterrupt()

    monkeypatch.setattr(streampca.Model, "__init__", fail)
    assert cli("fit data.h5", 130).err == "Stopped by SIGINT.\n"


@not_on_windows("named pipes in folders")
def test_a_process_that_is_stopped_before_its_job_begins_exits_in_order(tmp_path):
    os.mkfifo(job := tmp_path / "job.toml")
    process = subprocess.Popen([*PROGRAM, "run", job], stderr=subprocess.PIPE, text=True)
    with job.open("w"):  # opens once the process is reading
        process.terminate()
    assert process.communicate(timeout=60)[1].endswith(" Stopped by SIGTERM.\n")
    assert process.returncode == 143


def test_a_closed_pipe_is_quiet_and_the_model_is_kept(tmp_path, x):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*PROGRAM, "fit", "data.h5", "-o", "model.h5"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
    assert streampca.load(tmp_path / "model.h5").n_components == 6


@not_on_windows("pseudo-terminals")
def test_a_terminal_gets_a_bar_even_in_a_narrow_encoding(tmp_path, x):
    np.save(tmp_path / "温度.npy", x)
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "latin-1"}
    command = [*PROGRAM, "fit", "温度.npy", "-o", "温度.h5"]
    process = subprocess.Popen(
        command, cwd=tmp_path, stdout=terminal, stderr=terminal, env=environment
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Linux ends a terminal's output with an error
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert process.wait() == 0, shown
    assert b"100%" in shown
    assert rb"Wrote \u6e29\u5ea6.h5" in shown
