"""Outputs that xarray and anndata open."""

import shutil
import warnings

import anndata
import numpy as np
import pytest
import xarray

from streampca._axes import Coordinate
from streampca._errors import InputError
from streampca._storage.output import Target, check_target
from tests.storage.output.outputs import DATA, reading, store

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Writing zarr v2")

CUBE = np.arange(24, dtype="f4").reshape(3, 4, 2)
DAYS = Coordinate(np.arange(3), {"units": "days since 2000-01-01"})
SITES = Coordinate(np.array(["Åbo", "b", "c", "d"]))
NAMED = {"dims": ("time", "site", "component"), "coords": {"time": DAYS, "site": SITES}}
WRITERS = {"netcdf4": "data.nc", "h5netcdf": "data.nc", 2: "data.zarr", 3: "data.zarr"}


def datasets(path):
    """The file as each of xarray's engines reads it, with no warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        for engine in ["zarr"] if path.suffix == ".zarr" else ["netcdf4", "h5netcdf"]:
            with xarray.open_dataset(path, engine=engine) as dataset:
                loaded = dataset.load()
            yield loaded


@pytest.fixture(params=WRITERS)
def field(request, tmp_path):
    path = tmp_path / WRITERS[request.param]
    dataset = xarray.Dataset(
        {"sst": (("time", "site", "component"), np.ones((3, 4, 5)))},
        {"time": ("time", DAYS.values, DAYS.attrs), "site": SITES.values.astype(object)},
    )
    if path.suffix == ".zarr":
        dataset.to_zarr(path, zarr_format=request.param)
    else:
        dataset.to_netcdf(path, engine=request.param, unlimited_dims=["time"])
    return path


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_a_new_file_has_dimensions_and_coordinates(tmp_path, name):
    store(tmp_path / name, CUBE, attrs={"whiten": False, "model": "m.h5"}, **NAMED)
    for dataset in datasets(tmp_path / name):
        assert list(dataset.data_vars) == ["scores"]
        assert dataset.scores.dims == NAMED["dims"]
        assert dataset.scores.attrs == {"whiten": False, "model": "m.h5"}
        np.testing.assert_array_equal(dataset.scores.sel(time="2000-01-03", site="Åbo"), CUBE[2, 0])


def test_dimensions_are_reused_unless_they_differ(field):
    store(field, CUBE, **NAMED)
    later = Coordinate(DAYS.values + 9, DAYS.attrs)
    store(field, CUBE, dataset="later", dims=NAMED["dims"], coords={"time": later})
    for dataset in datasets(field):
        assert dataset.scores.dims == ("time", "site", "component_2")
        assert dataset.later.dims == ("time_2", "site", "component_2")
        assert dataset.time_2.dt.day.values.tolist() == [10, 11, 12]
        np.testing.assert_array_equal(dataset.scores, CUBE)
        np.testing.assert_array_equal(dataset.sst, np.ones((3, 4, 5)))


def test_an_array_without_names_does_not_break_a_file_that_has_them(field):
    store(field)
    for dataset in datasets(field):
        np.testing.assert_array_equal(dataset.scores, DATA)


def test_a_shared_dimension_outlives_the_array_that_is_replaced(field):
    store(field, CUBE, **NAMED)
    store(field, CUBE[:2], overwrite=True, dims=NAMED["dims"])
    for dataset in datasets(field):
        assert dataset.scores.dims == ("time_2", "site", "component_2")
        assert dataset.sst.time.size == 3
    with pytest.raises(InputError, match="a dimension"):
        store(field, dataset="time", overwrite=True)


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_a_replaced_array_takes_its_own_dimensions_with_it(tmp_path, name):
    store(tmp_path / name, CUBE, **NAMED)
    later = {"time": Coordinate(np.array([7.5, 8.5]))}
    store(tmp_path / name, CUBE[:2, :3, :1], overwrite=True, dims=NAMED["dims"], coords=later)
    for dataset in datasets(tmp_path / name):
        assert dict(dataset.sizes) == {"time": 2, "site": 3, "component": 1}
        assert (list(dataset.coords), dataset.time.values.tolist()) == (["time"], [7.5, 8.5])


def test_a_real_netcdf_file_takes_scores_and_can_still_be_added_to(real, tmp_path):
    path = shutil.copyfile(real / "ostia_monthly.nc", tmp_path / "ostia.nc")
    before = next(datasets(path))
    store(path, np.ones((54, 2)), dims=("time", "component"))
    xarray.Dataset({"more": ("extra", [1, 2, 3])}).to_netcdf(path, mode="a", engine="netcdf4")
    for dataset in datasets(path):
        assert dataset.scores.dims == ("time", "component")
        assert dataset.surface_temperature.identical(before.surface_temperature)


@pytest.fixture(params=["cells.h5ad", "cells.zarr"])
def cells(request, tmp_path):
    path, table = tmp_path / request.param, anndata.AnnData(DATA + 1)
    (table.write_zarr if path.suffix == ".zarr" else table.write_h5ad)(path)
    return path


def read_cells(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return (anndata.read_zarr if path.suffix == ".zarr" else anndata.read_h5ad)(path)


def test_anndata_opens_its_file_with_scores_and_layers(cells):
    names = {"dims": ("cell", "component"), "coords": {"cell": Coordinate(np.arange(50))}}
    store(cells, DATA[:, :2], dataset="obsm/X_pca", **names)
    store(cells, DATA[:, :3], dataset="obsm/X_pca", overwrite=True, **names)
    store(cells, dataset="layers/denoised")
    store(cells, DATA[:, 0], dataset="uns/pca/t2")
    table = read_cells(cells)
    assert list(table.obsm) == ["X_pca"]
    np.testing.assert_array_equal(table.obsm["X_pca"], DATA[:, :3])
    np.testing.assert_array_equal(table.layers["denoised"], DATA)
    np.testing.assert_array_equal(table.uns["pca"]["t2"], DATA[:, 0])
    np.testing.assert_array_equal(table.X, DATA + 1)


def test_what_would_break_an_anndata_file_is_refused(cells):
    with pytest.raises(InputError, match='`out_dataset="obsm/X_pca"`'):
        check_target(Target(cells, "scores"), reading(cells))
    with pytest.raises(InputError, match="50 observations.* 49"):
        check_target(Target(cells, "obsm/X_pca"), reading("other.h5", samples=49))
    with pytest.raises(InputError, match="6 variables.* 50 × 2"):
        store(cells, DATA[:, :2], dataset="layers/scores")


@pytest.mark.filterwarnings("ignore:Variable names", "ignore:(?!.*X_pca).*was written with")
@pytest.mark.filterwarnings("error:.*X_pca")
@pytest.mark.parametrize(
    "name", ["pbmc68k_reduced.h5ad", "anndataR_example_csr.h5ad", "scanpy_10x-10k-subset.zarr"]
)
def test_real_anndata_files_take_scores(real, tmp_path, name):
    path, is_zarr = tmp_path / name, name.endswith(".zarr")
    (shutil.copytree if is_zarr else shutil.copyfile)(real / name, path)
    for entry in (path, *path.rglob("*")):
        entry.chmod(0o755)
    read = anndata.read_zarr if is_zarr else anndata.read_h5ad
    scores = np.ones((read(path).n_obs, 2))
    store(path, scores, dataset="obsm/X_pca", overwrite=True, rows=4096)
    np.testing.assert_array_equal(read(path).obsm["X_pca"], scores)
