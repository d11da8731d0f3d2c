"""What only Windows does: drives and backslashes, reserved names, and files that are held open."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
from PIL import Image

import streampca
from streampca import StreamPCAError, _system
from streampca._stores.files import File
from tests.oracle import oracle, samples, variance_error
from tests.output.outputs import DATA, KINDS, Watched, load, snapshot, store
from tests.public import main, refused
from tests.systems import EMULATOR, windows_only

pytestmark = windows_only

X = samples(60, 6)
FILES = ["out.h5", "out.npy", "out.csv", "out.parquet", "out.tif"]


@pytest.fixture
def parts(tmp_path, monkeypatch):
    """A folder of two files that hold X, in the working folder."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "Private Study").mkdir()
    np.save(folder / "2.npy", X[:25])
    np.save(folder / "10.npy", X[25:])
    return folder


@pytest.mark.parametrize(
    "spelling",
    [
        "{folder}\\*.npy",
        "{slashes}/*.npy",
        "file:///{slashes}/*.npy",
        "Private Study\\*.npy",
        ".\\private study\\*.NPY",
        "**\\*.npy",
    ],
)
def test_every_spelling_of_a_glob_gives_the_files_in_order(parts, spelling):
    source = streampca.open(spelling.format(folder=parts, slashes=parts.as_posix()))
    np.testing.assert_array_equal(source, X)


def test_the_shell_expands_globs_and_stores_no_folder(parts):
    assert main(["accumulate", f"{parts}\\*.npy", "-o", "moments.h5"]) == 0
    assert main(["fit", "moments.h5", "-o", "Private Study\\model.h5"]) == 0
    assert main(["project", "Private Study\\model.h5", f"{parts}\\2.npy", "-o", "scores.h5"]) == 0
    assert variance_error(streampca.load(parts / "model.h5"), oracle(X)) < 1e-10
    for stored in ("moments.h5", parts / "model.h5", "scores.h5"):
        assert b"Private" not in Path(stored).read_bytes()


def test_folders_name_the_classes_of_images(tmp_path):
    for number, name in enumerate(["cats/a.png", "cats/b.png", "dogs/a.png"]):
        (path := tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((2, 2), number, np.uint8)).save(path)
    for given in (tmp_path / "pets", f"{tmp_path}\\pets\\*\\*.png"):
        model = streampca.fit(given, 1)
        model.project(given, out=(out := tmp_path / "s.csv"), carry="folder", overwrite=True)
        assert [line.split(",")[0].strip('"') for line in out.read_text().split()[1:]] == [
            *("cats", "cats", "dogs")
        ]


def test_a_drive_is_not_taken_for_a_dataset(tmp_path):
    with refused(match="does not exist. Check the path"):
        streampca.open(tmp_path / "absent.h5")


@pytest.mark.parametrize(
    "name", ["nul.h5", "CON", "aux.zarr", "com1.csv", "a?.npy", "12:30.h5", "out.h5.", "nul/a.h5"]
)
def test_a_name_that_windows_reserves_is_refused_before_the_work(tmp_path, name):
    with refused(match="cannot name a file: Windows"):
        store(f"{tmp_path}/{name}", Watched(lambda: pytest.fail("the work began")))
    with refused(match="cannot name a file: Windows"):
        streampca.fit(X).save(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dataset", ["aux", "pca/a:b", "..\\..\\outside", "C:"])
def test_a_zarr_array_needs_a_name_that_a_folder_may_have(tmp_path, dataset):
    with refused(match="cannot hold"):
        store(tmp_path / "out.zarr", Watched(lambda: pytest.fail("the work began")), dataset)
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(store(tmp_path / "out.h5", dataset=dataset), DATA)


@pytest.mark.parametrize("dataset", ["13SIM1:image", "aux/signal"])
def test_the_name_of_an_hdf5_input_need_not_suit_a_folder(tmp_path, dataset):
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file[dataset] = X
    model = streampca.fit(path, 2)
    np.testing.assert_allclose(model.project(path, out=tmp_path / "s.zarr"), model.project(X))


@pytest.mark.parametrize("name", FILES)
def test_a_scanner_that_opens_an_output_for_a_moment_does_not_stop_the_job(tmp_path, name):
    def scan():
        threading.Timer(0.3, path.open("rb").close).start()

    store(path := tmp_path / name)
    scan()
    np.testing.assert_array_equal(store(path, Watched(scan), overwrite=True), DATA)


@pytest.mark.parametrize("name", FILES)
def test_an_output_that_is_open_is_refused_before_the_work(tmp_path, name):
    store(path := tmp_path / name)
    before = snapshot(tmp_path)
    with path.open("rb"), refused(match="is open in another program"):
        store(path, Watched(lambda: pytest.fail("the work began")), overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_model_that_is_open_is_refused(tmp_path):
    streampca.fit(X, 2).save(path := tmp_path / "model.h5")
    with path.open("rb"), refused(match="is open in another program"):
        streampca.fit(X, 3).save(path, overwrite=True)
    assert streampca.load(path).n_components == 2


def test_a_file_that_the_caller_has_locked_is_read_only_through_its_handle(tmp_path, monkeypatch):
    """Windows fails any other read of a locked file. Wine does not, so the test forbids them."""
    for method in ("open", "start"):
        monkeypatch.setattr(File, method, lambda *_: pytest.fail("a second handle was opened"))
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file["X"] = X
        model = streampca.fit(file["X"])
        np.testing.assert_allclose(model.project(path, out=path), model.project(X), atol=1e-10)
    anndata.AnnData(X).write_h5ad(path := tmp_path / "cells.h5ad")
    with h5py.File(path, "r+") as file:
        model.project(file["X"], out=path, out_dataset="obsm/X_own")
        model.annotate(path)
        for name in ("X_own", "X_pca"):
            np.testing.assert_allclose(file["obsm"][name], model.project(X), atol=1e-5)


def test_a_store_with_an_open_chunk_stays_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("streampca._system.windows._PATIENCE", 0.1)
    store(path := tmp_path / "out.zarr")
    with (path / "scores/c/0/0").open("rb"):
        try:
            store(path, -DATA, overwrite=True)
            expected = -DATA  # Wine renames a folder that holds an open file
        except StreamPCAError:
            expected = DATA
    np.testing.assert_array_equal(load(path), expected)


def test_a_file_is_replaced_once_a_scanner_lets_go_and_not_before(tmp_path, monkeypatch):
    (old := tmp_path / "old").write_text("old")
    (new := tmp_path / "new").write_text("new")
    with ExitStack() as scanner:
        scanner.enter_context(old.open())
        with monkeypatch.context() as patch, pytest.raises(PermissionError, match="has open"):
            patch.setattr("streampca._system.windows._PATIENCE", 0.1)
            _system.replace(new, old)
        threading.Timer(0.2, scanner.close).start()
        _system.replace(new, old)
    assert old.read_text() == "new"


@pytest.mark.parametrize("kind", KINDS)
def test_no_file_stays_open_after_a_job(tmp_path, kind):
    result = store(path := KINDS[kind].path(tmp_path))
    model = streampca.fit(result, 2)
    model.project(result)
    assert [it for it in tmp_path.rglob("*") if it.is_file() and _system.is_in_use(it)] == []
    assert list(tmp_path.iterdir()) == [path]


def test_a_pipe_in_the_ansi_code_page_takes_any_name(tmp_path):
    np.save(tmp_path / "温度.npy", X)
    command = [sys.executable, "-m", "streampca", "fit", "温度.npy", "-o", "温度.h5", "--progress"]
    narrow = os.environ | {"PYTHONUTF8": "0", "PYTHONIOENCODING": "cp437"}
    done = subprocess.run(command, cwd=tmp_path, env=narrow, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert rb"Wrote \u6e29\u5ea6.h5" in done.stdout
    assert streampca.load(tmp_path / "温度.h5").n_components == 6


# Presses a key in the job's own console, when the job begins to write.
PRESSING = """
import ctypes, sys, time
from streampca._cli import main
from streampca._engine.loop import Writing
def add(*arguments, real=Writing.add):
    ctypes.windll.kernel32.GenerateConsoleCtrlEvent(int(sys.argv[1]), 0)
    time.sleep(2)
    return real(*arguments)
Writing.add = add
ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(("key", "name"), [("CTRL_C", "SIGINT"), ("CTRL_BREAK", "SIGBREAK")])
def test_a_key_in_the_console_stops_a_job_and_leaves_nothing(parts, key, name):
    if EMULATOR and key == "CTRL_BREAK":
        pytest.skip("Wine does not deliver Ctrl-Break")
    streampca.fit(X, 2).save("model.h5")
    before, event = snapshot(parts.parent), getattr(signal, f"{key}_EVENT")
    job = ["project", "model.h5", "Private Study\\*.npy", "-o", "scores.h5"]
    done = subprocess.run(
        [sys.executable, "-c", PRESSING, str(int(event)), *job],
        capture_output=True,
        text=True,
        creationflags=subprocess.CREATE_NO_WINDOW,
        timeout=100,
    )
    assert (done.returncode, done.stderr) == (128 + getattr(signal, name), f"Stopped by {name}.\n")
    assert snapshot(parts.parent) == before
