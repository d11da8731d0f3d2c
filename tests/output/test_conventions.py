"""A file that gets an array still opens in the library that made it."""

import shutil
import warnings

import anndata
import h5py
import numpy as np
import pandas
import pytest
import xarray
import zarr

import streampca
from tests.output.outputs import DATA, Watched, load, store
from tests.public import refused

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Writing zarr v2")

DIMS = ("time", "site", "component")
UNITS = {"units": "days since 2000-01-01"}
COORDS = {"time": ("time", np.arange(3), UNITS), "site": np.array(["Åbo", "b", "c", "d"], object)}
CUBE = np.arange(1, 25, dtype="f4").reshape(3, 4, 2)
NAMED = xarray.DataArray(CUBE, COORDS, DIMS)
PROVENANCE = ("kind", "source", "model", "components", "version")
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
    dataset = xarray.Dataset({"sst": (DIMS, np.ones((3, 4, 5)))}, COORDS)
    if path.suffix == ".zarr":
        dataset.to_zarr(path, zarr_format=request.param)
    else:
        dataset.to_netcdf(path, engine=request.param, unlimited_dims=["time"])
    return path


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_a_new_file_has_dimensions_and_coordinates(tmp_path, name):
    store(tmp_path / name, NAMED)
    for dataset in datasets(tmp_path / name):
        assert list(dataset.data_vars) == ["scores"]
        assert dataset.scores.dims == DIMS
        attrs = dataset.scores.attrs
        assert set(attrs) == {f"streampca_{it}" for it in PROVENANCE}
        assert (attrs["streampca_kind"], attrs["streampca_components"]) == ("denoised", 8)
        np.testing.assert_array_equal(dataset.scores.sel(time="2000-01-03", site="Åbo"), CUBE[2, 0])


def test_dimensions_are_reused_unless_they_differ(field):
    store(field, NAMED)
    later = {"time": ("time", np.arange(9, 12), UNITS)}
    store(field, xarray.DataArray(CUBE, later, DIMS), dataset="later")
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
    store(field, NAMED)
    store(field, xarray.DataArray(CUBE[:2], dims=DIMS), overwrite=True)
    for dataset in datasets(field):
        assert dataset.scores.dims == ("time_2", "site", "component_2")
        assert dataset.sst.time.size == 3
    with refused(match="a dimension"):
        store(field, dataset="time", overwrite=True)


@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_a_replaced_array_takes_its_own_dimensions_with_it(tmp_path, name):
    store(tmp_path / name, NAMED)
    later = xarray.DataArray(CUBE[:2, :3, :1], {"time": [7.5, 8.5]}, DIMS)
    store(tmp_path / name, later, overwrite=True)
    for dataset in datasets(tmp_path / name):
        assert dict(dataset.sizes) == {"time": 2, "site": 3, "component": 1}
        assert (list(dataset.coords), dataset.time.values.tolist()) == (["time"], [7.5, 8.5])


def test_float16_is_kept_out_of_netcdf(tmp_path):
    NAMED.to_netcdf(tmp_path / "data.cdf", engine="netcdf4")
    with refused(match="NetCDF has no float16"):
        store(tmp_path / "data.cdf", DATA.astype("f2"))
    with refused(match="NetCDF has no float16"):
        store(tmp_path / "new.nc", DATA.astype("f2"))


def test_a_real_netcdf_file_takes_scores_and_can_still_be_added_to(real, tmp_path):
    path = shutil.copyfile(real / "ostia_monthly.nc", tmp_path / "ostia.nc")
    before = next(datasets(path))
    store(path, xarray.DataArray(np.ones((54, 2)), dims=("time", "component")))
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
    named = xarray.DataArray(DATA, {"cell": np.arange(50)}, ("cell", "component"))
    store(cells, named[:, :2], dataset="obsm/X_pca")
    store(cells, named[:, :3], dataset="obsm/X_pca", overwrite=True)
    store(cells, dataset="layers/denoised")
    store(cells, DATA[:, 0], dataset="uns/pca/t2")
    table = read_cells(cells)
    assert list(table.obsm) == ["X_pca"]
    np.testing.assert_array_equal(table.obsm["X_pca"], DATA[:, :3])
    np.testing.assert_array_equal(table.layers["denoised"], DATA)
    np.testing.assert_array_equal(table.uns["pca"]["t2"], DATA[:, 0])
    np.testing.assert_array_equal(table.X, DATA + 1)


def test_what_would_break_an_anndata_file_is_refused(cells):
    with refused(match='`out_dataset="obsm/X_pca"`'):
        store(cells, streampca.open(cells))
    with refused(match="50 observations.* 49"):
        store(cells, Watched(lambda: pytest.fail("the work began"), DATA[:49]), "obsm/X_pca")
    with refused(match="6 variables.* 50 × 2"):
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
    store(path, scores, dataset="obsm/X_pca", overwrite=True)
    np.testing.assert_array_equal(read(path).obsm["X_pca"], scores)


def test_an_anndata_within_a_file_is_respected_too(tmp_path):
    with h5py.File(path := tmp_path / "cells.h5mu", "w") as file:
        anndata.io.write_elem(file.require_group("mod"), "rna", anndata.AnnData(DATA + 1))
    with refused(match="mod/rna is an AnnData"):
        store(path, dataset="mod/rna/scores")
    store(path, xarray.DataArray(DATA, dims=("cell", "component")), "mod/rna/obsm/X_pca")
    with h5py.File(path) as file:
        np.testing.assert_array_equal(anndata.io.read_elem(file["mod/rna"]).obsm["X_pca"], DATA)


@pytest.mark.parametrize("cells", [50, 6])
def test_a_loom_file_takes_layers_as_genes_by_cells(tmp_path, cells):
    with h5py.File(path := tmp_path / "cells.loom", "w") as file:
        file.update(
            {"matrix": DATA[:cells].T + 1, "row_attrs/a": range(6), "col_attrs/b": range(cells)}
        )
    found = store(path, DATA[:cells], "layers/denoised")
    np.testing.assert_array_equal(found, DATA[:cells])
    np.testing.assert_array_equal(load(path, "layers/denoised"), DATA[:cells].T)
    store(path, xarray.DataArray(DATA[:cells, :2], dims=("cell", "pc")), "col_attrs/X_pca")
    with h5py.File(path) as file:
        assert list(file["col_attrs"]) == ["X_pca", "b"]
    for name in ("layers/scores", "col_attrs/short", "row_attrs/short", "col_graphs/a", "attrs/a"):
        with refused(match="cells and 6 genes|a Loom file"):
            store(path, DATA[:5, :2], name)


def test_a_hyperspy_file_gets_no_signal_without_axes(real, tmp_path):
    path = shutil.copyfile(real / "CuZn_EELS_mapping_tutorial.hspy", tmp_path / "map.hspy")
    with h5py.File(path) as file:
        (signal,) = file["Experiments"]
    for name in ("denoised/data", f"{signal}/data", f"{signal}/axis-0/more"):
        with refused(match="a HyperSpy file"):
            store(path, dataset=f"Experiments/{name}", overwrite=True)
    np.testing.assert_array_equal(store(path, dataset="pca/denoised"), DATA)


def test_a_file_of_cell_ranger_2_gets_no_second_genome(tmp_path):
    with h5py.File(path := tmp_path / "cells.h5", "w") as file:
        file.update({f"hg19/{name}": [0] for name in ("barcodes", "genes", "indptr")})
    with refused(match="Cell Ranger 2"):
        store(path)


def test_a_part_of_something_else_is_not_replaced(tmp_path):
    pandas.DataFrame(DATA).to_hdf(path := tmp_path / "data.h5", key="frame")
    with h5py.File(path, "r+") as file:
        file.update({f"sparse/{name}": [0] for name in ("data", "indices", "indptr")})
        file["plot/counts"] = DATA + 1
        file["plot"].attrs["NX_class"] = "NXdata"
    for name, whole in (
        ("frame/axis0", "pandas"),
        ("sparse/data", "sparse"),
        ("plot/counts", "NeXus"),
    ):
        with refused(match=f"part of (a )?{whole}"):
            store(path, DATA[:9], name, overwrite=True)
    np.testing.assert_array_equal(store(path, DATA, "plot/counts", overwrite=True), DATA)
    np.testing.assert_array_equal(pandas.read_hdf(path), DATA)


def test_a_level_of_an_ome_zarr_image_keeps_its_shape(tmp_path):
    root = zarr.create_group(path := tmp_path / "image.zarr", attributes={"ome": {}})
    root.create_array("0", data=DATA)
    with refused(match="OME-Zarr"):
        store(path, DATA[:, :2], "0", overwrite=True)


def test_a_model_within_a_store_is_not_replaced(tmp_path):
    store(tmp_path / "data.zarr")
    streampca.fit(DATA, 2).save(path := tmp_path / "data.zarr" / "model.zarr")
    with refused(match="part of the model"):
        store(path, dataset="components", overwrite=True)
