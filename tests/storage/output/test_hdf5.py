"""Adding to an HDF5 file of the user's."""

import fcntl
import os
import shutil
import signal
import threading

import h5py
import numpy as np
import pytest

from streampca._errors import InputError, StreamPCAError
from streampca._storage.output import Target, check_target, hdf5, hdf5_check, staged
from tests.storage.output.outputs import DATA, fill, layout_of, load, reading, store, user_file


@pytest.fixture
def path(tmp_path):
    return user_file(tmp_path / "data.h5")


def lock(path):
    """Hold a file as libhdf5 does in a process that reads it."""
    handle = path.open("rb")
    fcntl.flock(handle, fcntl.LOCK_SH)
    return handle


def test_the_array_is_contiguous_and_says_what_made_it(path):
    attrs = {"made_by": "é", "k": 3, "whiten": True, "tol": 0.5, "seed": None, "input": "\udcff"}
    store(path, dataset="pca/run 1/scores", attrs=attrs, inputs=reading(path))
    with h5py.File(path) as file:
        array = file["pca/run 1/scores"]
        assert array.chunks is None
        assert dict(array.attrs) == {
            "made_by": "é",
            "k": 3,
            "whiten": 1,
            "tol": 0.5,
            "input": r"\udcff",
        }
        assert list(file) == ["X", "pca"]


def test_replacing_a_files_only_array_does_not_grow_it(tmp_path):
    path = tmp_path / "out.h5"
    store(path)
    path.chmod(0o640)
    size = path.stat().st_size
    store(path, -DATA, overwrite=True)
    assert (path.stat().st_size, path.stat().st_mode & 0o777) == (size, 0o640)


def test_the_attributes_of_a_file_outlive_its_only_array(tmp_path):
    path = tmp_path / "out.h5"
    store(path)
    with h5py.File(path, "r+") as file:
        file.attrs["note"] = "mine"
    store(path, -DATA, overwrite=True)
    with h5py.File(path) as file:
        assert file.attrs["note"] == "mine"


@pytest.mark.parametrize("name", ["hard", "soft", "group/../X"])
def test_the_input_is_known_by_its_other_names(path, name):
    with h5py.File(path, "r+") as file:
        file["hard"], file["soft"] = file["X"], h5py.SoftLink("/X")
    with pytest.raises(InputError, match="is the input|cannot name"):
        check_target(Target(path, name, True), reading(path))


@pytest.mark.parametrize("name", ["external", "virtual"])
def test_the_input_is_known_behind_another_file(path, name):
    front = path.with_name("front.h5")
    with h5py.File(front, "w") as file:
        file["external"] = h5py.ExternalLink(path.name, "X")
        layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
        layout[...] = h5py.VirtualSource(path.name, "X", DATA.shape)
        file.create_virtual_dataset("virtual", layout)
    with pytest.raises(InputError, match="is the input"):
        check_target(Target(path, "X", True), reading(front, name))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sparse", "is the input"),
        ("sparse/data", "is the input"),
        ("group", "a group, not an array"),
        ("X/scores", "not a group"),
        ("outside/scores", "not a group of this file"),
    ],
)
def test_a_name_that_is_not_an_arrays_place_is_refused(path, name, cause):
    user_file(path.with_name("other.h5"))
    with h5py.File(path, "r+") as file:
        file["sparse/data"] = file["group/data"] = [1]
        file["outside"] = h5py.ExternalLink("other.h5", "/")
    with pytest.raises(InputError, match=cause):
        check_target(Target(path, name, True), reading(path, "sparse"))


def test_overwriting_a_link_leaves_what_it_led_to(path):
    with h5py.File(path, "r+") as file:
        file["scores"], file["dangling"] = h5py.SoftLink("/X"), h5py.SoftLink("/gone")
    for name in ("scores", "dangling"):
        store(path, dataset=name, overwrite=True)
        np.testing.assert_array_equal(load(path, name), DATA)
    np.testing.assert_array_equal(load(path, "X"), DATA + 1)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ex7data1.mat", "MATLAB"),
        ("matjl_array.mat", "MATLAB"),
        ("sst_ndjfm_anom.nc", "classic NetCDF"),
        ("pbmc68k_reduced.zarr.zip", "zip"),
    ],
)
def test_formats_that_cannot_be_added_to_are_named(real, tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        check_target(Target(shutil.copyfile(real / name, tmp_path / name), "scores", True), [])


@pytest.mark.parametrize("name", ["new.mat", "new.zarr.zip", "pipe", "memory://new.h5"])
def test_a_name_that_promises_something_else_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with pytest.raises(InputError, match="writes no|not a regular|only Zarr"):
        check_target(Target(name, "scores", True), [])


def test_a_truncated_file_is_left_alone(path):
    os.truncate(path, 3000)
    with pytest.raises(InputError, match="damaged"):
        store(path)


def test_a_file_that_is_open_for_reading_here_is_refused(path):
    array = h5py.File(path)["X"]  # the dataset alone keeps it open
    with pytest.raises(InputError, match="open for reading in this program"):
        store(path)
    array.file.close()


def test_a_file_that_is_open_for_writing_here_gets_the_array(path):
    with h5py.File(path, "r+") as file:
        file["before"] = [1]
        store(path, inputs=reading(path))
        np.testing.assert_array_equal(file["scores"], DATA)
        file["after"] = [2]
    np.testing.assert_array_equal(load(path), DATA)
    assert (load(path, "before"), load(path, "after")) == (1, 2)


def test_a_held_file_is_refused_before_the_work(path):
    with lock(path), pytest.raises(InputError, match="open in another program"):
        check_target(Target(path, "scores"), [])


def test_a_reader_that_comes_during_the_job_is_waited_for(path, monkeypatch):
    layout = layout_of(DATA)
    with staged(Target(path, "scores"), layout, []) as sink:
        fill(sink, DATA, layout)
        threading.Timer(0.1, lock(path).close).start()
    np.testing.assert_array_equal(load(path), DATA)
    monkeypatch.setattr(hdf5_check, "_PATIENCE", 0)
    with pytest.raises(InputError, match="open in another"), staged(Target(path, "b"), layout, []):
        reader = lock(path)
    reader.close()


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("failing", [1, 2, 3])
def test_a_failure_at_any_step_of_the_commit_is_undone(tmp_path, monkeypatch, libver, failing):
    path = user_file(tmp_path / "data.h5", libver=libver)
    before, real_apply, steps = (path.read_bytes(), path.stat().st_mtime_ns), hdf5.apply, []

    def apply(descriptor, changes):
        steps.append(real_apply(descriptor, changes))
        if len(steps) == failing:
            raise OSError(5, "Input/output error")

    monkeypatch.setattr(hdf5, "apply", apply)
    with pytest.raises(StreamPCAError, match="Cannot write .*data.h5: Input/output error"):
        store(path)
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_kill_while_the_array_is_copied_in_harms_nothing(tmp_path, monkeypatch, libver):
    path, killed = user_file(tmp_path / "data.h5", libver=libver), tmp_path / "killed.h5"
    clean, real_copy = shutil.copyfile(path, tmp_path / "clean.h5"), hdf5._copy
    with monkeypatch.context() as patch:
        patch.setattr(hdf5, "_copy", lambda *call: (real_copy(*call), shutil.copy(path, killed)))
        store(path, np.ones((5000, 6)), rows=5000)
    with h5py.File(killed) as file:
        assert list(file) == ["X"]
        np.testing.assert_array_equal(file["X"], DATA + 1)
    store(killed)
    store(clean)
    np.testing.assert_array_equal(load(killed), DATA)
    assert killed.stat().st_size == clean.stat().st_size


def test_ctrl_c_waits_for_the_last_patch(path, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # ignored in the background
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    real_apply, steps = hdf5.apply, []

    def apply(descriptor, changes):
        steps.append(changes)
        if len(steps) == 2:
            signal.raise_signal(signal.SIGINT)
        real_apply(descriptor, changes)

    monkeypatch.setattr(hdf5, "apply", apply)
    with pytest.raises(KeyboardInterrupt):
        store(path)
    np.testing.assert_array_equal(load(path), DATA)
