"""Faults at each step of adding to an HDF5 file, which only a patch can bring about."""

import fcntl
import shutil
import signal

import h5py
import numpy as np
import pytest

from streampca import StreamPCAError
from streampca._storage.output import hdf5, hdf5_check
from tests.public import refused
from tests.storage.output.outputs import DATA, Watched, load, store, user_file


@pytest.fixture
def path(tmp_path):
    return user_file(tmp_path / "data.h5")


def test_a_reader_that_stays_is_given_up_on(path, monkeypatch):
    monkeypatch.setattr(hdf5_check, "_LONGEST_WAIT", 0)
    with path.open("rb") as reader, refused(match="open in another"):
        store(path, Watched(lambda: fcntl.flock(reader, fcntl.LOCK_SH)))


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
        store(path, np.ones((5000, 6)))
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
