"""Adding to an HDF5 file of the user's."""

import os
import shutil
import threading

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse

import streampca
from tests.output.outputs import DATA, Watched, load, store, user_file
from tests.public import refused
from tests.systems import not_on_windows, reading


@pytest.fixture
def path(tmp_path):
    return user_file(tmp_path / "data.h5")


def test_the_array_is_contiguous_and_says_what_made_it(path):
    streampca.fit(path, 3).project(path, out=path, out_dataset="pca/run 1/scores")
    with h5py.File(path) as file:
        array = file["pca/run 1/scores"]
        assert array.chunks is None
        assert (array.attrs["streampca_kind"], array.attrs["streampca_components"]) == ("scores", 3)
        assert array.attrs["streampca_source"] == "data.h5:/X"
        assert list(file) == ["X", "pca"]


def test_replacing_a_files_only_array_does_not_grow_it(tmp_path):
    path = tmp_path / "out.h5"
    store(path)
    path.chmod(0o640)
    before = path.stat()
    store(path, -DATA, overwrite=True)
    assert (path.stat().st_size, path.stat().st_mode) == (before.st_size, before.st_mode)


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
    with refused(match="is the input|cannot name"):
        store(path, streampca.open(path, dataset="X"), name, overwrite=True)


@pytest.mark.parametrize("name", ["external", "virtual"])
def test_the_input_is_known_behind_another_file(path, name):
    front = path.with_name("front.h5")
    with h5py.File(front, "w") as file:
        file["external"] = h5py.ExternalLink(path.name, "X")
        layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
        layout[...] = h5py.VirtualSource(path.name, "X", DATA.shape)
        file.create_virtual_dataset("virtual", layout)
    with refused(match="is the input"):
        store(path, streampca.open(front, dataset=name), "X", overwrite=True)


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
        anndata.io.write_elem(file, "sparse", scipy.sparse.csr_matrix(DATA))
        file["group/data"] = [1]
        file["outside"] = h5py.ExternalLink("other.h5", "/")
    with refused(match=cause):
        store(path, streampca.open(path, dataset="sparse"), name, overwrite=True)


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
    with refused(match=cause):
        store(shutil.copyfile(real / name, tmp_path / name), overwrite=True)


@pytest.mark.parametrize("name", ["pipe", "memory://new.h5"])
@not_on_windows("named pipes in folders")
def test_a_place_that_cannot_hold_hdf5_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    with refused(match="not a regular|only Zarr"):
        store(name, overwrite=True)


def test_the_refusal_of_a_suffix_lists_those_that_are_written(tmp_path):
    with refused() as caught:
        store(tmp_path / "new.xlsx")
    assert str(caught.value).endswith('".zarr", ".npy", ".csv", ".parquet" or ".tif".')


def test_a_truncated_file_is_left_alone(path):
    os.truncate(path, 3000)
    with refused(match="damaged"):
        store(path)


def test_a_file_that_is_open_for_reading_here_is_refused(path):
    array = h5py.File(path)["X"]  # the dataset alone keeps it open
    with refused(match="open for reading in this program"):
        store(path)
    array.file.close()


def test_a_file_that_is_open_for_writing_here_gets_the_array(path):
    with h5py.File(path, "r+") as file:
        file["before"] = [1]
        store(path)
        store(path, file["X"], "copy")
        np.testing.assert_array_equal(file["copy"], DATA + 1)
        np.testing.assert_array_equal(file["scores"], DATA)
        file["after"] = [2]
    np.testing.assert_array_equal(load(path), DATA)
    assert (load(path, "before"), load(path, "after")) == (1, 2)


def test_a_held_file_is_refused_before_the_work(path):
    with reading(path), refused(match="open in another program"):
        store(path, Watched(lambda: pytest.fail("the work began")))


def test_a_reader_that_comes_during_the_job_is_waited_for(path):
    store(path, Watched(lambda: threading.Timer(0.2, reading(path).close).start()))
    np.testing.assert_array_equal(load(path), DATA)
