"""A path means one file, and its suffix promises a format."""

from itertools import product

import h5py
import numpy as np
import pytest

import streampca
from streampca import StreamPCAWarning
from tests.storage.output.outputs import DATA, files_near, load, store

MODEL = streampca.fit(DATA, 2)
STEMS = ["run[1]", "run*", "run?"]


@pytest.fixture(params=["disk", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path)
    root = request.getfixturevalue("s3") if request.param == "s3" else "memory://bucket"
    return f"{root}/{tmp_path.name}"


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


@pytest.mark.parametrize("name", ["run[1].h5", "ru?[1].zarr"])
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


@pytest.mark.parametrize("name", ["a.png", "a.csv.gz", "a.PKL", "a.txt", "a.loom", "a.h5.gz"])
def test_an_array_under_another_formats_name_gets_a_warning(tmp_path, name):
    with pytest.warns(StreamPCAWarning, match=r"plain \.h5 file.*End the name in") as caught:
        store(tmp_path / name)
    assert len(caught) == 1
    np.testing.assert_array_equal(load(tmp_path / name), DATA)


@pytest.mark.parametrize("name", ["a.pkl", "a.joblib", "a.npz", "a.npy", "a.csv", "a.h5ad"])
@pytest.mark.parametrize("saved", [MODEL, streampca.accumulate(DATA)], ids=["model", "moments"])
def test_a_model_under_another_formats_name_gets_a_warning(tmp_path, saved, name):
    with pytest.warns(StreamPCAWarning, match=f"expect \\{name[1:]} will not") as caught:
        saved.save(tmp_path / name)
    assert len(caught) == 1
    np.testing.assert_array_equal(streampca.load(tmp_path / name).mean, saved.mean)


def test_a_link_promises_what_its_own_name_says(tmp_path):
    (tmp_path / "scores.csv").symlink_to(tmp_path / "blob")
    with pytest.warns(StreamPCAWarning, match=r"expect \.csv"):
        store(tmp_path / "scores.csv")


@pytest.mark.parametrize("name", ["a", "a.hdf5", "a.nc", "a.pca", "a.v2"])
def test_a_name_that_promises_nothing_else_is_hdf5_without_a_word(tmp_path, name):
    store(tmp_path / name)
    MODEL.save(tmp_path / f"model-{name}")
    assert h5py.is_hdf5(tmp_path / name) and h5py.is_hdf5(tmp_path / f"model-{name}")
