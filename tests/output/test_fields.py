"""Recovered and denoised fields keep their units and coordinates, as xarray reads them."""

import numpy as np
import pytest
import xarray
from xarray.testing import assert_allclose, assert_identical

import streampca
from tests.systems import engine_for

RNG = np.random.default_rng(0)
QUANTITY = {"units": "K", "long_name": "Sea surface temperature"}
FIELD = xarray.DataArray(
    RNG.normal(280, 1, (14, 3, 4)),
    {
        "time": xarray.date_range("2000-01-01", periods=14, freq="MS"),
        "y": ("y", [0.0, 10, 20], {"units": "km"}),
        "lat": (("y", "x"), RNG.uniform(40, 60, (3, 4)), {"units": "degrees_north"}),
        "lon": (("x", "y"), RNG.uniform(0, 20, (4, 3)), {"units": "degrees_east"}),
        "crs": ((), np.int32(0), {"grid_mapping_name": "polar_stereographic"}),
        "depth": ((), 5.0, {"units": "m"}),
        "member": ("time", np.arange(14) % 3),
    },
    ("time", "y", "x"),
    "sst",
    QUANTITY | {"grid_mapping": "crs"},
)


@pytest.fixture(params=["out.nc", "out.zarr"])
def out(request, tmp_path):
    return tmp_path / request.param


@pytest.fixture
def stored(tmp_path):
    FIELD.to_netcdf(tmp_path / "sst.nc")
    return tmp_path / "sst.nc"


def assert_is_the_field(found, field=FIELD):
    assert_allclose(found.variable, field.variable)
    assert_identical(found.coords.to_dataset(), field.coords.to_dataset())
    assert found.attrs.items() >= field.attrs.items()


def test_a_denoised_and_a_recovered_field_share_their_coordinates(stored, out, tmp_path):
    streampca.fit(stored, 12).save(tmp_path / "model.h5")
    model = streampca.load(tmp_path / "model.h5")
    model.denoise(stored, out=out)
    model.project(stored, out=tmp_path / "scores.nc")
    for _ in range(2):
        model.recover(tmp_path / "scores.nc", out=out, overwrite=True)
    found = xarray.load_dataset(out, engine=engine_for(out))
    assert sorted(found.data_vars) == ["denoised", "recovered"]
    assert_is_the_field(found.denoised)
    assert_is_the_field(found.recovered)


@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
def test_the_inputs_own_coordinates_serve_an_array_beside_it(tmp_path, name):
    path = tmp_path / name
    FIELD.to_netcdf(path) if name == "in.nc" else FIELD.to_zarr(path, zarr_format=2)
    streampca.fit(path, 12).denoise(path, out=path)
    assert_is_the_field(xarray.load_dataset(path, engine=engine_for(path)).denoised)


def test_a_field_in_another_order_keeps_its_own(tmp_path):
    out = tmp_path / "out.nc"
    turned = FIELD.isel(y=[2, 1, 0]).transpose("time", "x", "y")
    streampca.fit(FIELD, 12).denoise(turned, out=out, rows="2:9")
    assert_is_the_field(xarray.load_dataarray(out, engine=engine_for(out)), turned[2:9])


def test_other_coordinates_of_the_same_name_are_left_alone(out):
    moved = FIELD.assign_coords(lat=FIELD.lat + 1)
    streampca.fit(FIELD, 2).denoise(FIELD, out=out)
    streampca.fit(moved, 2).denoise(moved, out=out, out_dataset="moved")
    found = xarray.load_dataset(out, engine=engine_for(out))
    assert_identical(found.lat.variable, FIELD.lat.variable)
    assert_identical(found.lat_2.variable, moved.lat.variable)
    assert "lat_2" in found.moved.encoding["coordinates"].split()


def test_chosen_features_keep_their_places_on_the_grid(tmp_path):
    out = tmp_path / "out.nc"
    mask = (FIELD.lat > 48).values
    streampca.fit(FIELD, mask.sum(), columns=mask).denoise(FIELD, out=out)
    found = xarray.load_dataarray(out, engine=engine_for(out))
    np.testing.assert_allclose(found, FIELD.values[:, mask])
    np.testing.assert_array_equal(found.lon, FIELD.lon.values.T[mask])
    np.testing.assert_array_equal(found.y, 10 * mask.nonzero()[0])


@pytest.mark.parametrize(
    ("steps", "standardized", "expected"),
    [
        (["detrend"], False, ["units"]),
        (["l2"], False, []),
        (["sqrt"], False, [*QUANTITY]),
        ([], True, []),
    ],
)
def test_units_are_given_only_where_they_hold(tmp_path, steps, standardized, expected):
    model = streampca.fit(FIELD, 2, steps=steps, standardize=standardized)
    options = {"standardized": standardized, "step_units": True}
    model.recover(model.project(FIELD), out=tmp_path / "out.nc", **options)
    attrs = xarray.load_dataarray(tmp_path / "out.nc").attrs
    assert [key for key in QUANTITY if key in attrs] == expected
