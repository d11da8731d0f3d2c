"""`export` renames the dimensions and coordinates whose names NetCDF forbids."""

import pytest
import xarray
from numpy.testing import assert_array_equal

import streampca
from tests.output.outputs import DATA
from tests.public import main


def exported(data, folder):
    model = streampca.fit(data, 2)
    model.save(folder / "model.h5")
    words = ["export", str(folder / "model.h5"), "-o", str(folder / "maps.nc")]
    assert main(words) == main([*words, "--overwrite"]) == 0
    maps = xarray.load_dataset(folder / "maps.nc", engine="netcdf4")
    assert_array_equal(maps.components.values.reshape(2, -1), model.components)
    return maps


@pytest.mark.parametrize(
    ("name", "stored"),
    [("m/z", "m_z"), (".x", "x"), ("%T", "_T"), ("x ", "x_"), ("a\tb", "a_b"), ("°2 θ", "°2 θ")],
)
def test_a_dimension_gets_a_name_that_netcdf_allows(tmp_path, name, stored):
    maps = exported(xarray.DataArray(DATA, {name: range(6)}, ("scan", name)), tmp_path)
    assert maps.components.dims == ("component", stored)
    assert_array_equal(maps[stored], range(6))


def test_a_new_name_does_not_take_the_place_of_another(tmp_path):
    data = xarray.DataArray(DATA.reshape(50, 2, 3), dims=("scan", "m/z", "m_z"))
    assert exported(data, tmp_path).components.dims == ("component", "m_z_2", "m_z")


def test_maps_still_point_to_a_renamed_projection(tmp_path):
    coords = {"x": range(6), "crs/1": ((), 0, {"grid_mapping_name": "mercator"})}
    data = xarray.DataArray(DATA, coords, ("time", "x"), attrs={"grid_mapping": "crs/1"})
    maps = exported(data, tmp_path)
    assert maps[maps.components.grid_mapping].grid_mapping_name == "mercator"
