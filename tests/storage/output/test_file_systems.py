"""Storage that differs from a local disk: NFS, file systems without `fallocate`, and S3."""

import errno
import fcntl
import os
from pathlib import Path

import fsspec
import numpy as np
import pytest

import streampca
from streampca._storage.output.stage import staging
from tests.storage.output.outputs import DATA, load, store

linux = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux")


def like_glibc(descriptor, offset, length):
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
        raise OSError(errno.EBADF, "Bad file descriptor")
    os.pwrite(descriptor, b"\0", offset + length - 1)


def like_musl(descriptor, offset, length):
    raise OSError(errno.EOPNOTSUPP, "Not supported")


@linux
@pytest.mark.parametrize("stand_in", [like_glibc, like_musl])
def test_writing_needs_no_fallocate(kind, tmp_path, monkeypatch, stand_in):
    monkeypatch.setattr(os, "posix_fallocate", stand_in)
    store(path := kind.path(tmp_path))
    np.testing.assert_array_equal(load(path), DATA)
    streampca.fit(DATA, 2).save(tmp_path / "model.h5")
    np.testing.assert_allclose(streampca.load(tmp_path / "model.h5").mean, DATA.mean(0))


@linux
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

    def late(folder):
        monkeypatch.undo()
        second.__enter__()
        rmdir(folder)

    with staging(path):
        monkeypatch.setattr(os, "rmdir", late)
    with pytest.raises(ValueError, match="Another job"):
        store(path)
    second.__exit__(None, None, None)
    assert not list(tmp_path.iterdir())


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
