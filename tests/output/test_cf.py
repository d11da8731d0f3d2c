"""New NetCDF files, exports and added variables, as the netCDF4 library reads them."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

import streampca
from tests.public import main

VALUES = np.random.default_rng(0).normal(size=(12, 3, 4))
VALUES[:, 0, 0] = np.nan


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fitted(grid_mapping="crs"):
    variables = {
        "v": (("time", "y", "x"), VALUES, {"grid_mapping": grid_mapping}),
        "crs": ((), 0, {"grid_mapping_name": "transverse_mercator"}),
        "wgs": ((), 0, {"grid_mapping_name": "latitude_longitude"}),
    }
    coords = {"y": np.arange(3.0), "x": np.arange(4.0), "time": np.arange(12)}
    coords |= {"lat": (("y", "x"), VALUES[0]), "lon": (("y", "x"), VALUES[1])}
    xr.Dataset(variables, coords, {"Conventions": "CF-1.7"}).to_netcdf("field.nc")
    return streampca.fit("field.nc", 2)


def exported(model):
    model.save("model.h5")
    assert main(["export", "model.h5", "-o", "maps.nc"]) == 0
    return "maps.nc"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("out", ["new.nc", "field.nc", "new.h5"])
def test_nan_is_declared_missing(out, dtype):
    fitted().denoise("field.nc", out=out, dtype=dtype)
    with netCDF4.Dataset(out) as file:
        assert file["denoised"]._FillValue.dtype == dtype
        np.testing.assert_array_equal(file["denoised"][:].mask, np.isnan(VALUES))
        assert np.ma.count_masked(file["lat"][:]) == 1
        assert "_FillValue" not in file["x"].ncattrs() or out == "field.nc"


def test_new_files_name_their_conventions_and_others_keep_theirs():
    model = fitted()
    for out in ("new.nc", "field.nc", "new.h5"):
        model.project("field.nc", out=out)
    model.denoise(VALUES, out="plain.nc")
    for path, named in [("new.nc", 9), ("plain.nc", 9), (exported(model), 9), ("field.nc", 7)]:
        with netCDF4.Dataset(path) as file:
            assert file.Conventions == f"CF-1.{named}"
    with netCDF4.Dataset("plain.nc") as file:
        assert np.ma.count_masked(file["denoised"][:]) == 12
    with h5py.File("new.h5") as file:
        assert not file.attrs


@pytest.mark.parametrize("text", ["crs", "crs: x y", "crs: x y wgs: lat lon"])
def test_either_form_of_grid_mapping_is_kept(text):
    model = fitted(text)
    model.denoise("field.nc", out="new.nc")
    model.denoise("field.nc", out="field.nc")
    model.recover(model.project("field.nc", out="scores.nc"), out="back.nc")
    outputs = {"new.nc": "denoised", "field.nc": "denoised", "back.nc": "recovered"}
    for path, name in (outputs | {exported(model): "components"}).items():
        with netCDF4.Dataset(path) as file:
            assert file[name].grid_mapping == text
            assert {*text.replace(":", "").split()} <= {*file.variables}
            assert file["crs"].ncattrs() == ["grid_mapping_name"]
    field = xr.load_dataset("field.nc", decode_coords="all").v
    assert streampca.fit(field, 2).to_xarray().components.grid_mapping == text
    assert model.denoise(field, keep_labels=True).grid_mapping == text


def test_the_long_form_follows_coordinates_that_are_renamed():
    xr.Dataset({"crs": 1}, {"x": [7.0]}).to_netcdf("other.nc")
    fitted("crs: x y").denoise("field.nc", out="other.nc")
    with netCDF4.Dataset("other.nc") as file:
        assert file["denoised"].grid_mapping == "crs_2: x_2 y"
