"""Corners of the formats' specifications, where a file would otherwise be misread in silence."""

import os

import anndata
import dask.array as da
import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
import zarr
from scipy import sparse

import streampca
from tests.formats.test_conventions import COUNTS, GENES, SAVERS, climate
from tests.public import refused
from tests.stores.contract import check_source, read_all, warnings_of
from tests.systems import not_on_windows

pytestmark = pytest.mark.filterwarnings("ignore:::zarr", "ignore:Writing zarr v2")


def coordinate(path, dim):
    return streampca.open(path).axes.coords[dim]


@pytest.mark.parametrize("saver", SAVERS)
def test_a_packed_coordinate_is_decoded_and_written_decoded(tmp_path, saver):
    data = climate().fillna(0).assign_coords(time=[0.5, 1, np.nan, 2, 2.5, 3])
    for dim in ("lat", "time"):
        data[dim].encoding = {
            "dtype": "i2",
            "scale_factor": 0.5,
            "add_offset": 1.0,
            "_FillValue": -999,
        }
    data.lat.attrs["valid_range"] = np.int16([-182, 178])
    SAVERS[saver](data, path := tmp_path / "a")
    assert coordinate(path, "lat").values.tolist() == [-90, 0, 45]
    assert coordinate(path, "lat").attrs == {"units": "degrees_north"}
    streampca.fit(path, 2).project(path, out=tmp_path / "scores.nc")
    np.testing.assert_array_equal(xr.load_dataset(tmp_path / "scores.nc").time, data.time)


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.int8([1, -2]), {"_Unsigned": "true"}, np.uint8([1, 254])),
        (np.uint8([1, 254]), {"_Unsigned": "false"}, np.int8([1, -2])),
        (np.int64([1, 2**60 + 1]), {"_FillValue": -1}, np.int64([1, 2**60 + 1])),
        (np.int16([1, -9]), {"missing_value": -9}, np.float64([1, np.nan])),
    ],
)
def test_a_coordinate_stays_whole_unless_some_of_it_is_missing(tmp_path, stored, attrs, expected):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.create_dataset("x", data=stored).attrs.update(attrs)
        file["x"].make_scale()
        file.create_dataset("v", data=np.eye(2)).dims[1].attach_scale(file["x"])
    np.testing.assert_array_equal(coordinate(tmp_path / "a.nc", "x").values, expected, strict=True)


def test_a_netcdf_dimension_is_not_read_as_zeros(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("cell", 8)
        file.createDimension("gene", 5)
        file.createVariable("gene", "f4", ("cell", "gene"))[:] = COUNTS
    check_source(streampca.open(path, dataset="gene"), COUNTS)
    with refused(match='no dataset "cell"'):
        streampca.open(path, dataset="cell")


def test_a_scale_factor_for_each_band_is_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", data=COUNTS).attrs["scale_factor"] = [1, 2, 3, 4, 5]
    with refused(match="5 values of scale_factor"):
        streampca.open(tmp_path / "a.h5")


def test_zarrs_fill_of_zero_marks_gaps_but_not_in_coordinates_or_ome_images(tmp_path):
    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    group.create_array("0", data=COUNTS, fill_value=0).attrs["_ARRAY_DIMENSIONS"] = ["y", "x"]
    group.create_array("x", data=np.arange(5), fill_value=0).attrs["_ARRAY_DIMENSIONS"] = ["x"]
    check_source(streampca.open(tmp_path), np.where(COUNTS, COUNTS, np.nan))
    assert coordinate(tmp_path, "x").values.tolist() == [0, 1, 2, 3, 4]
    group.attrs["multiscales"] = [{"version": "0.3", "datasets": [{"path": "0"}]}]
    for data in (tmp_path, tmp_path / "0", group["0"]):
        check_source(streampca.open(data), COUNTS)


def nexus(path, **fields):
    with h5py.File(path, "w") as file:
        group = file.create_group("entry/data")
        group.attrs.update(NX_class="NXdata", signal="counts", axes=[".", "energy"])
        group.update(counts=COUNTS.astype("i2"), energy=np.arange(5), **fields)
    return path


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"counts_scaling_factor": 0.25, "counts_offset": [5]}, (COUNTS + 5) / 4),
        ({"scaling_factor": 0.25, "offset": 5.0}, (COUNTS + 5) / 4),
        ({"counts_offset": -1, "offset": 9}, COUNTS - 1),
        ({"offset": np.arange(8), "dark_offset": 3}, COUNTS),
    ],
)
def test_nexus_adds_its_offset_and_then_scales(tmp_path, fields, expected):
    path = nexus(tmp_path / "a.nxs", energy_scaling_factor=2.0, **fields)
    check_source(streampca.open(path), expected)
    assert not warnings_of(streampca.open(path))
    assert coordinate(path, "energy").values.tolist() == [0, 2, 4, 6, 8]


def test_a_sparse_matlab_matrix_may_be_all_zeros(tmp_path):
    scipy.io.savemat(tmp_path / "5.mat", {"X": sparse.csc_array((8, 5))})
    with h5py.File(tmp_path / "73.mat", "w", userblock_size=512) as file:
        file["X/jc"] = np.zeros(6, "u8")
        file["X"].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(8))
    with (tmp_path / "73.mat").open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for name in ("5.mat", "73.mat"):
        check_source(streampca.open(tmp_path / name), np.zeros((8, 5)))
        check_source(streampca.open(tmp_path / name, sample_axes=1), np.zeros((5, 8)))


@pytest.mark.parametrize("form", ["h5ad", "zarr"])
@pytest.mark.parametrize("name", [None, "symbol"])
def test_the_indices_of_anndata_may_be_categorical(tmp_path, form, name):
    cells = anndata.AnnData(COUNTS, layers={"X": 2 * COUNTS})
    cells.var.index = pd.CategoricalIndex(GENES, GENES[::-1], name=name)
    cells.obs.index = pd.CategoricalIndex(list("abcdefgh"))
    getattr(cells, f"write_{form}")(path := tmp_path / f"a.{form}")
    for dataset in (None, "layers/X"):
        assert streampca.open(path, dataset=dataset).feature_names == GENES


@pytest.mark.parametrize("attribute", ["Gene", "var_names"])
def test_loom_escapes_the_names_of_its_genes(tmp_path, attribute):
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file.update({"matrix": np.eye(2), "col_attrs/CellID": [1, 2]})
        file[f"row_attrs/{attribute}"] = np.array([b"&#945;Tub", b"Act"])
    assert streampca.open(tmp_path / "a.loom").feature_names == ("αTub", "Act")


@pytest.mark.parametrize(
    ("dtype", "cause"),
    [
        ("c8", "complex numbers"),
        ([("Re", "f4"), ("Im", "f4")], "complex numbers"),
    ],
)
def test_a_matrix_that_is_not_real_is_named_and_its_labels_do_not_stand_in(tmp_path, dtype, cause):
    values, labels = np.zeros((8, 5), dtype), np.arange(8)
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", X=values, y=labels)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(X=values, y=labels)
    zarr.save_group(tmp_path / "a.zarr", X=values, y=labels, zarr_format=2)
    for data in (values, *tmp_path.iterdir()):
        with refused(match=cause):
            streampca.open(data)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_the_small_floats_of_ml_dtypes_are_read_as_float32(tmp_path, name):
    values = COUNTS.astype(getattr(pytest.importorskip("ml_dtypes"), name))
    values.tofile(tmp_path / "raw")
    mapped = np.memmap(tmp_path / "raw", values.dtype, "r", shape=values.shape)
    for data in (values, mapped, da.from_array(values, chunks=4), xr.DataArray(values)):
        np.testing.assert_array_equal(read_all(streampca.open(data)), COUNTS, strict=True)
    np.testing.assert_allclose(
        streampca.fit(values, 2).explained_variance, streampca.fit(COUNTS, 2).explained_variance
    )


@not_on_windows("pipes in folders")
def test_a_pipe_and_a_device_are_no_folders(tmp_path):
    os.mkfifo(tmp_path / "a.csv")
    for path, what in [(tmp_path / "a.csv", "a pipe"), (os.devnull, "a device")]:
        with refused(match=f"is {what}.*Save its content to a file"):
            streampca.open(path)
