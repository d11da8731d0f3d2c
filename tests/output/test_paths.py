"""A path means one file, and its suffix promises a format."""

from itertools import product
from uuid import uuid4

import h5py
import numpy as np
import pytest

import streampca
from streampca._output.stage import stage_of
from tests.output.outputs import DATA, files_near, load, store, user_file
from tests.public import refused
from tests.systems import WINDOWS, symlink

MODEL = streampca.fit(DATA, 2)
STEMS = ["run[1]"] if WINDOWS else ["run[1]", "run*", "run?"]  # Windows allows no * or ?
MODEL_NAMES = ["run[1].h5", "run[1].zarr" if WINDOWS else "ru?[1].zarr"]


@pytest.fixture(params=["disk", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path)
    root = request.getfixturevalue("s3") if request.param == "s3" else "memory://bucket"
    return f"{root}/{uuid4()}"


def others(folder, stem):
    return {at: it for at, it in files_near(f"{folder}/").items() if not at.startswith(stem)}


@pytest.mark.parametrize(
    ("folder", "stem"), [*product(["disk", "memory"], STEMS), ("s3", "ru?[1]")], indirect=["folder"]
)
def test_a_store_whose_name_looks_like_a_glob_is_only_itself(folder, stem):
    store(f"{folder}/run1.zarr", -DATA)
    before = others(folder, stem)
    store(f"{folder}/{stem}.zarr", np.ones((200_000, 6), "u1"))  # more chunks than what follows
    found = store(f"{folder}/{stem}.zarr", overwrite=True)
    np.testing.assert_array_equal(found, DATA)
    assert others(folder, stem) == before  # nor is a stage left
    assert len(files_near(f"{folder}/")) == 2 * len(before)


@pytest.mark.parametrize("folder", ["disk", "memory"], indirect=True)
def test_a_dataset_whose_name_looks_like_a_glob_is_only_itself(folder):
    store(path := f"{folder}/out.zarr", -DATA, "a1")
    store(path, 2 * DATA, "a[1]")
    np.testing.assert_array_equal(store(path, DATA, "a[1]", overwrite=True), DATA)
    np.testing.assert_array_equal(load(path, "a1"), -DATA)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_a_model_whose_name_looks_like_a_glob_is_only_itself(folder, name):
    MODEL.save(f"{folder}/run1.{name.partition('.')[2]}")
    before = others(folder, name)
    MODEL.save(f"{folder}/{name}")
    MODEL.truncate(1).save(f"{folder}/{name}", overwrite=True)
    assert streampca.load(f"{folder}/{name}").n_components == 1
    assert others(folder, name) == before
    assert (f"{name}/zarr.json" in files_near(f"{folder}/")) == name.endswith(".zarr")


@pytest.mark.parametrize("suffix", [".h5", ".npy", ".csv"])
@pytest.mark.parametrize("stem", STEMS)
def test_a_file_and_its_checkpoints_may_look_like_globs(tmp_path, stem, suffix):
    store(tmp_path / f"run1{suffix}", -DATA)
    found = store(tmp_path / f"{stem}{suffix}", checkpoint=tmp_path / stem)
    np.testing.assert_array_equal(found, DATA)
    np.testing.assert_array_equal(load(tmp_path / f"run1{suffix}"), -DATA)
    assert not list((tmp_path / stem).iterdir())


MISLEADING = "a.png a.csv.gz a.PKL a.txt a.loom a.h5.gz a.mat a.zarr.zip a.v2 a/ a.h5/ a.csv/"


@pytest.mark.parametrize("name", MISLEADING.split())
@pytest.mark.parametrize("call", [MODEL.project, MODEL.denoise, MODEL.outliers])
def test_a_name_that_promises_another_format_is_refused(tmp_path, call, name):
    with refused(match="would not be in the format|names a folder"):
        call(DATA, out=f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.pkl", "a.joblib", "a.npz", "a.npy", "a.csv", "a.h5ad", "a/"])
@pytest.mark.parametrize("saved", [MODEL, streampca.accumulate(DATA)], ids=["model", "moments"])
def test_a_model_is_not_saved_under_another_formats_name(tmp_path, saved, name):
    with refused(match="would not be in the format|names a folder"):
        saved.save(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("link", "target"), [("scores.csv", "blob"), ("scores.h5", "blob.txt")])
def test_a_link_and_its_target_both_promise_a_format(tmp_path, link, target):
    symlink(tmp_path / link, tmp_path / target)
    with refused(match="would not be in the format"):
        store(tmp_path / link)


@pytest.mark.parametrize("name", ["a", "a.H5", "a.hdf5", "a.he5", "a.nc"])
def test_hdf5_is_written_under_its_own_suffixes_or_none(tmp_path, name):
    store(tmp_path / name)
    assert h5py.is_hdf5(tmp_path / name)


def test_a_model_may_have_a_suffix_that_promises_nothing(tmp_path):
    MODEL.save(tmp_path / "faces.model")
    assert h5py.is_hdf5(tmp_path / "faces.model")


def test_an_existing_hdf5_file_may_have_any_name(tmp_path):
    store(user_file(tmp_path / "data.dat"))
    np.testing.assert_array_equal(load(tmp_path / "data.dat"), DATA)
    MODEL.save(tmp_path / "model.h5")
    MODEL.truncate(1).save((tmp_path / "model.h5").rename(tmp_path / "a.pkl"), overwrite=True)
    assert streampca.load(tmp_path / "a.pkl").n_components == 1


def test_a_store_may_be_named_as_a_folder(tmp_path):
    np.testing.assert_array_equal(store(f"{tmp_path}/out.zarr/"), DATA)
    MODEL.save(f"{tmp_path}/model.zarr/")
    assert streampca.load(tmp_path / "model.zarr").n_components == 2


def test_the_stage_of_a_long_name_keeps_whole_characters(tmp_path):
    name = "温" * 70 + ".npy"
    assert stage_of(tmp_path / name).name.startswith("." + "温" * 66 + ".")
    np.testing.assert_array_equal(store(tmp_path / name), DATA)
