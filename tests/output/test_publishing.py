"""A finished output gets its name whole or not at all, on the disk, and as private as before."""

import errno
import itertools
import os
import shutil
import stat
from pathlib import Path

import anndata
import fsspec
import numpy as np
import pytest
import xarray
import zarr

import streampca
from streampca import StreamPCAError
from streampca._output.stage import stage_of
from tests.output.outputs import DATA, Watched, files_near, snapshot, store
from tests.systems import WINDOWS, not_on_windows

pytestmark = pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:Writing zarr v2", "ignore:zarr v3 auto"
)

OLD, NEW = streampca.fit(DATA, 2), streampca.fit(DATA, 3)
as_root = pytest.mark.skipif(WINDOWS or os.geteuid() != 0, reason="only root may give files away")
with_modes = not_on_windows("modes of files")


def components_in(path):
    """How many components each result in an AnnData has. Reading it checks that it is whole."""
    table = (anndata.read_h5ad if str(path).endswith("h5ad") else anndata.read_zarr)(path)
    np.testing.assert_array_equal(table.X, DATA)
    found = [*table.obsm.values(), *table.varm.values()]
    found += [it["variance"] for it in table.uns.values()]
    assert all(np.isfinite(it).all() and it.any() for it in found)
    return [it.shape[-1] for it in found]


def annotated(path, zarr_format=None):
    if zarr_format:
        root = zarr.open_group(str(path), mode="w", zarr_format=zarr_format)
        with anndata.settings.override(zarr_write_format=zarr_format):
            anndata.io.write_elem(root, "/", anndata.AnnData(DATA))
        zarr.consolidate_metadata(str(path))
    else:
        anndata.AnnData(DATA).write_h5ad(path)
    OLD.annotate(path)
    return path


@pytest.fixture(params=[None, 2, 3], ids=["h5ad", "zarr 2", "zarr 3"])
def cells(request, tmp_path):
    (tmp_path / "work").mkdir()
    name = "cells.zarr" if request.param else "cells.h5ad"
    return annotated(tmp_path / "work" / name, request.param)


def before_each(patch, owner, names, action):
    """Call `action` with the arguments of each call of these functions, before it is made."""

    def preceded(real):
        def call(*arguments, **options):
            action(*arguments)
            return real(*arguments, **options)

        return call

    for name in names:
        patch.setattr(owner, name, preceded(getattr(owner, name)))


def failing_at(moment, counts=lambda *arguments: True):
    calls = itertools.count()

    def action(*arguments):
        if counts(*arguments) and next(calls) == moment:
            raise OSError(errno.EIO, "Input/output error")

    return action


def test_a_kill_at_any_moment_leaves_a_file_that_opens_with_results_of_one_run(cells, tmp_path):
    states = []

    def keep_a_copy(*_):
        now = cells.read_bytes() if cells.is_file() else snapshot(cells)
        if not states or now != states[-1][0]:
            copy = shutil.copyfile if cells.is_file() else shutil.copytree
            states.append((now, copy(cells, tmp_path / f"{len(states)}{cells.suffix}")))

    with pytest.MonkeyPatch.context() as patch:
        before_each(
            patch,
            os,
            ["replace", "rename", "write" if WINDOWS else "pwrite", "unlink"],
            keep_a_copy,
        )
        NEW.annotate(cells, overwrite=True)
    found = [components_in(copy) for _, copy in states]
    assert (found[0], found[-1]) == ([2, 2, 2], [3, 3, 3])
    assert all(len(set(each)) <= 1 for each in found)
    assert len(found) == 2 or cells.is_dir()


def test_an_error_at_any_rename_leaves_every_byte_as_it_was(cells):
    def touches_the_file(*paths):
        return any(Path(path).is_relative_to(cells) for path in paths)

    before = snapshot(cells.parent)
    for moment in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            before_each(patch, os, ["replace"], failing_at(moment, touches_the_file))
            try:
                NEW.annotate(cells, overwrite=True)
                break
            except StreamPCAError:
                assert snapshot(cells.parent) == before
    assert moment == (8 if cells.is_dir() else 1)
    assert components_in(cells) == [3, 3, 3]


def test_an_error_in_object_storage_brings_the_old_results_back(tmp_path):
    url = annotated(f"memory://{tmp_path.name}/cells.zarr", 3)
    before, system = files_near(url), type(fsspec.filesystem("memory"))

    def touches_the_store(_, *paths):
        return "/cells.zarr/" in str(paths[-1 if isinstance(paths[-1], str) else 0])

    for moment in itertools.count(step=3):
        with pytest.MonkeyPatch.context() as patch:
            calls = ["cp_file", "rm_file", "pipe_file"]
            before_each(patch, system, calls, failing_at(moment, touches_the_store))
            try:
                NEW.annotate(url, overwrite=True)
                break
            except StreamPCAError:
                assert files_near(url) == before
    assert moment > 20
    assert components_in(url) == [3, 3, 3]


def test_an_array_that_cannot_be_put_back_is_not_listed(tmp_path):
    def refuse_copies(_, source, target):
        if "/out.zarr/" in target:
            raise OSError(errno.EIO, "Input/output error")

    url = f"memory://{tmp_path.name}/out.zarr"
    xarray.Dataset({"other": ("z", [1, 2])}).to_zarr(url)
    OLD.project(DATA, out=url)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StreamPCAError):
        before_each(patch, type(fsspec.filesystem("memory")), ["cp_file"], refuse_copies)
        NEW.project(DATA, out=url, overwrite=True)
    assert list(zarr.open_consolidated(url, mode="r")) == ["other"]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dataset", ["scores", "pca/scores"])
def test_the_job_after_a_kill_lists_all_that_its_result_needs(tmp_path, zarr_format, dataset):
    def result(path, consolidated):
        group = dataset.rpartition("/")[0] or None
        return xarray.open_zarr(path, group=group, consolidated=consolidated, chunks=None).scores

    def keep_a_copy(_, target):
        if Path(target).is_relative_to(path):
            killed.append(shutil.copytree(path, tmp_path / f"{len(killed)}.zarr"))

    times = 100 + np.arange(50)
    series = xarray.DataArray(DATA, {"time": times, "day": ("time", times % 7)}, ("time", "site"))
    model, path, killed = streampca.fit(series, 2), tmp_path / "out.zarr", []
    xarray.Dataset({"other": ("z", [1, 2])}).to_zarr(path, zarr_format=zarr_format)
    with pytest.MonkeyPatch.context() as patch:
        before_each(patch, os, ["replace"], keep_a_copy)
        model.project(series, out=path, out_dataset=dataset)
    assert len(killed) > 2
    for each in killed:
        model.project(series, out=each, out_dataset=dataset, overwrite=True)
        listed = result(each, consolidated=True)
        np.testing.assert_array_equal(listed[listed.dims[0]], times)
        np.testing.assert_array_equal(listed, result(path, consolidated=False))
        assert any(name.startswith("day") for name in listed.coords)


def test_a_read_only_array_is_refused_before_the_work(tmp_path, monkeypatch):
    store(path := tmp_path / "out.zarr", dataset="kept")
    monkeypatch.setattr(os, "access", lambda at, _: Path(at) != path / "kept")
    with pytest.raises(ValueError, match="kept: it is read-only"):
        store(path, dataset="kept", overwrite=True)


def test_scores_never_stand_beside_the_times_of_other_scores(tmp_path):
    def series(start):
        return xarray.DataArray(DATA + start, {"time": start + np.arange(50)}, ("time", "site"))

    def check(*_):
        with xarray.open_zarr(path, consolidated=False) as found:
            starts = [round(float(it[0, 0] - DATA[0, 0])) for it in found.data_vars.values()]
            assert starts in ([], found.time[:1].values.tolist() if "time" in found else [])
        looks.append(starts)

    path, looks = tmp_path / "out.zarr", []
    store(path, series(0))
    with pytest.MonkeyPatch.context() as patch:
        before_each(patch, os, ["replace"], check)
        store(path, series(100), overwrite=True)
    assert [0] in looks and [] in looks and [100] in looks


@not_on_windows("way to flush a folder")
def test_every_new_file_is_flushed_before_it_is_named(kind, tmp_path, monkeypatch):
    path, flushed, named = kind.path(tmp_path), set(), []

    def check(source, target):
        if Path(target).is_relative_to(path):
            named.append(target)
            assert {it.stat().st_ino for it in (source, *source.rglob("*"))} <= flushed

    before_each(monkeypatch, os, ["fsync"], lambda it: flushed.add(os.fstat(it).st_ino))
    before_each(monkeypatch, os, ["replace"], check)
    store(path)
    assert named


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


@pytest.mark.parametrize("left_open", [False, True])
@with_modes
def test_a_stage_is_private(kind, tmp_path, left_open):
    path, modes = kind.path(tmp_path), []
    if left_open:
        stage_of(path).mkdir(0o755)
    store(path, Watched(lambda: modes.append(access(stage_of(path))[2])))
    assert modes == [0o700]


def test_a_new_output_has_the_usual_mode(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    for name, like in [("a.h5", "file"), ("a.csv", "file"), ("a.zarr", "folder")]:
        store(tmp_path / name)
        assert access(tmp_path / name) == access(tmp_path / like)


def give_away(path):
    """Make all of a file or store private to a group and, for root, to another user."""
    for entry in (path, *path.rglob("*")):
        entry.chmod(0o770 if entry.is_dir() else 0o660)
        if os.geteuid() == 0:
            os.chown(entry, 1234, 5678)
    return {entry: access(entry) for entry in (path, *path.rglob("*"))}


@with_modes
def test_what_is_replaced_keeps_its_owner_and_mode(kind, tmp_path):
    store(path := kind.path(tmp_path))
    before, time = give_away(path), path.stat().st_mtime_ns
    store(path, -DATA, overwrite=True)
    assert {entry: access(entry) for entry in before} == before
    assert path.stat().st_mtime_ns > time


@pytest.mark.parametrize("name", ["model.h5", "model.zarr"])
@with_modes
def test_a_replaced_model_keeps_its_owner_and_mode(tmp_path, name):
    OLD.save(tmp_path / name)
    before = give_away(tmp_path / name)
    NEW.save(tmp_path / name, overwrite=True)
    assert {entry: access(entry) for entry in before} == before


@as_root
def test_a_group_that_cannot_be_kept_leaves_its_rights_to_no_other(tmp_path, monkeypatch):
    def forbidden(*_):
        raise PermissionError

    store(path := tmp_path / "out.h5")
    give_away(path)
    monkeypatch.setattr(os, "chown", forbidden)
    store(path, dataset="more")
    assert access(path) == (0, os.getegid(), 0o600)


@as_root
def test_a_file_that_only_its_owner_may_rename_is_refused_before_the_work(tmp_path, monkeypatch):
    store(path := tmp_path / "out.h5")
    give_away(path)
    tmp_path.chmod(0o1777)
    monkeypatch.setattr(os, "geteuid", lambda: 4321)
    with pytest.raises(ValueError, match="only its owner may replace it"):
        store(path, dataset="more")
