"""Adding to an HDF5 file changes a copy of it, which needs room and must not be out of date."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

import h5py
import numpy as np
import pytest

from streampca import StreamPCAError
from streampca._output import hdf5_check
from tests.output.outputs import DATA, Watched, identity, load, snapshot, store, user_file
from tests.public import main, refused
from tests.systems import not_on_windows, reading


@pytest.fixture
def path(tmp_path):
    return user_file(tmp_path / "data.h5")


def test_a_reader_that_stays_is_given_up_on(path, monkeypatch):
    monkeypatch.setattr(hdf5_check, "_LONGEST_WAIT", 0)
    with ExitStack() as readers, refused(match="open in another"):
        store(path, Watched(lambda: readers.enter_context(reading(path))))


def test_not_a_byte_of_the_file_itself_is_written(path):
    os.link(path, backup := path.with_name("backup.h5"))
    before = backup.read_bytes()
    store(path)
    assert backup.read_bytes() == before
    np.testing.assert_array_equal(load(path), DATA)
    np.testing.assert_array_equal(load(path, "X"), DATA + 1)


def test_links_to_other_files_outlive_the_copy(path):
    user_file(path.with_name("other.h5"))
    with h5py.File(path, "r+") as file:
        file["linked"] = h5py.ExternalLink("other.h5", "X")
        layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
        layout[...] = h5py.VirtualSource("other.h5", "X", DATA.shape)
        file.create_virtual_dataset("virtual", layout)
    store(path)
    for name in ("linked", "virtual"):
        np.testing.assert_array_equal(load(path, name), DATA + 1)


def add_a_note(path):
    with h5py.File(path, "r+", locking=False) as file:
        file["note"] = [7]


def test_what_another_program_adds_during_the_job_is_kept(path):
    store(path, Watched(lambda: add_a_note(path)))
    assert load(path, "note") == 7
    np.testing.assert_array_equal(load(path), DATA)


def test_a_copy_that_has_gone_out_of_date_is_not_published(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: add_a_note(path))
    with pytest.raises(StreamPCAError, match="Another program changed"):
        store(path)
    with h5py.File(path) as file:
        assert list(file) == ["X", "note"]


@not_on_windows("need of the lock")
def test_the_file_is_locked_until_its_copy_has_its_name(path, monkeypatch):
    replace = os.replace

    def checked(source, target):
        with pytest.raises(BlockingIOError):
            reading(path)
        replace(source, target)

    monkeypatch.setattr(os, "replace", spy := mock.Mock(side_effect=checked))
    store(path)
    spy.assert_called_once()


@pytest.fixture
def large(path, monkeypatch):
    """A file of 1 MB on a disk that has room for small outputs, but not for a copy of it."""
    with h5py.File(path, "r+") as file:
        file["large"] = np.ones(10**6, "u1")
    usage = shutil.disk_usage(path)._replace(free=500_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return path


def test_without_room_for_the_copy_the_job_does_not_start(large, monkeypatch, capsys):
    monkeypatch.setattr(hdf5_check, "has_reflinks", lambda _: False)
    before = snapshot(large.parent)
    with pytest.raises(StreamPCAError, match="added to a copy.*a file of its own"):
        store(large, Watched(lambda: pytest.fail("the work began")))
    assert snapshot(large.parent) == before
    identity((6,)).save(model := large.with_name("model.h5"))
    assert main(["project", str(model), str(large), "-d", "X", "-o", str(large), "--dry-run"]) == 1
    assert "a file of its own" in capsys.readouterr().err


@not_on_windows("reflinks here")
def test_a_reflink_needs_no_room(large, monkeypatch):
    monkeypatch.setattr(
        "streampca._system.posix._reflink", lambda path, to: to.write(path.read_bytes())
    )
    monkeypatch.delattr(shutil, "copyfile")
    np.testing.assert_array_equal(store(large), DATA)


def test_threads_may_write_to_different_files(tmp_path):
    paths = [user_file(tmp_path / f"{number}.h5") for number in range(8)]
    identity((6,))

    def write(number):
        for times in range(4):
            store(paths[number], DATA * number * times, overwrite=True)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(8)))
    for number, path in enumerate(paths):
        np.testing.assert_array_equal(load(path), DATA * number * 3)
