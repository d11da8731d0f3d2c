"""Storage that differs from a local disk: NFS, file systems without `fallocate`, and S3."""

import errno
import os
from pathlib import Path

import fsspec
import numpy as np
import pytest

import streampca
from streampca._output.stage import stage_of, staging
from tests.engine.clusters import PROCESSES
from tests.output.outputs import DATA, Watched, load, store
from tests.public import refused
from tests.systems import linux_only

fcntl = pytest.importorskip("fcntl", reason="these are the file systems of clusters")


def like_glibc(descriptor, offset, length):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
        raise OSError(errno.EBADF, "Bad file descriptor")
    os.pwrite(descriptor, b"\0", offset + length - 1)


def like_musl(descriptor, offset, length):
    raise OSError(errno.EOPNOTSUPP, "Not supported")


@linux_only
@pytest.mark.parametrize("stand_in", [like_glibc, like_musl])
def test_writing_needs_no_fallocate(kind, tmp_path, monkeypatch, stand_in):
    monkeypatch.setattr(os, "posix_fallocate", stand_in)
    store(path := kind.path(tmp_path))
    np.testing.assert_array_equal(load(path), DATA)
    streampca.fit(DATA, 2).save(tmp_path / "model.h5")
    np.testing.assert_allclose(streampca.load(tmp_path / "model.h5").mean, DATA.mean(0))


@linux_only
def test_nothing_in_a_stage_is_open_when_it_is_removed(kind, tmp_path, monkeypatch):
    """NFS keeps a deleted file in its folder for as long as it is open."""
    rmdir = os.rmdir

    def like_nfs(path, **options):
        if any(
            os.path.realpath(it).startswith(f"{path}/") for it in Path("/proc/self/fd").iterdir()
        ):
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        rmdir(path, **options)

    monkeypatch.setattr(os, "rmdir", like_nfs)
    store(path := kind.path(tmp_path))
    assert list(tmp_path.iterdir()) == [path]


def test_a_stage_that_the_next_job_has_taken_is_not_removed(tmp_path, monkeypatch):
    """The first job has closed its lock, and the second starts before the folder is gone."""
    path, rmdir = tmp_path / "out.npy", os.rmdir
    second = staging(path)

    def late(folder, **options):
        if folder == stage_of(path):
            monkeypatch.undo()
            second.__enter__()
        rmdir(folder, **options)

    with staging(path):
        monkeypatch.setattr(os, "rmdir", late)
    with pytest.raises(ValueError, match="Another job"):
        store(path)
    second.__exit__(None, None, None)
    assert not list(tmp_path.iterdir())


def lacking(code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    return flock


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_two_jobs_stay_apart_without_flock(kind, tmp_path, monkeypatch, code):
    def second_job():
        with refused(match="Another job is writing"):
            store(path, -DATA, dataset="other")

    path = kind.path(tmp_path)
    monkeypatch.setattr(fcntl, "flock", lacking(code))
    store(path, data := Watched(second_job))
    assert not data.actions
    np.testing.assert_array_equal(load(path), DATA)
    assert list(tmp_path.iterdir()) == [path]


def die_in_the_stage(path):
    fcntl.flock = lacking(errno.ENOSYS)
    with staging(path):
        os._exit(9)


def test_a_job_that_was_killed_without_flock_keeps_no_other_out(tmp_path, monkeypatch):
    process = PROCESSES.Process(target=die_in_the_stage, args=(tmp_path / "out.h5",))
    process.start()
    process.join(60)
    assert (stage_of(tmp_path / "out.h5") / "owner").exists()
    monkeypatch.setattr(fcntl, "flock", lacking(errno.ENOSYS))
    np.testing.assert_array_equal(store(tmp_path / "out.h5"), DATA)
    assert list(tmp_path.iterdir()) == [tmp_path / "out.h5"]


@pytest.mark.parametrize("name", ["out.h5", "out.npy", "out.zarr"])
def test_where_locks_do_not_reach_other_machines_two_jobs_never_mix(tmp_path, monkeypatch, name):
    """Every lock is granted, as with Lustre's localflock, so the second job takes the stage."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    with pytest.raises(streampca.StreamPCAError):
        store(tmp_path / name, Watched(lambda: store(tmp_path / name, -DATA)), overwrite=True)
    np.testing.assert_array_equal(load(tmp_path / name), -DATA)


def test_a_folder_that_is_only_a_marker_is_empty(s3, tmp_path):
    """S3's console makes a folder as an object of no bytes, whose key ends in a slash."""
    fs, key = fsspec.filesystem("s3", use_listings_cache=False), tmp_path.name
    for name in ("out.zarr/", "out.zarr/scores/", "model.zarr/"):
        fs.call_s3("put_object", Bucket="bucket", Key=f"{key}/{name}", Body=b"")
    for overwrite in (False, True):
        found = store(f"{s3}/{key}/out.zarr", overwrite=overwrite)
        np.testing.assert_array_equal(found, DATA)
        streampca.fit(DATA, 2).save(f"{s3}/{key}/model.zarr", overwrite=overwrite)
    assert streampca.load(f"{s3}/{key}/model.zarr").n_components == 2
