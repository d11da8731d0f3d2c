"""Maps and results come back with their labels, as xarray and pandas see them."""

import dask
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import streampca
from tests.public import main, refused

RNG = np.random.default_rng(0)
LAND = RNG.random((4, 5)) < 0.2
LATITUDE = np.linspace(40, 50, 20).reshape(4, 5)
FIELD = xr.DataArray(
    np.where(LAND, np.nan, 280 + RNG.standard_normal((24, 4, 5))),
    {
        "time": pd.date_range("2000", periods=24, freq="MS"),
        "y": ("y", [0.0, 10, 20, 30], {"units": "km"}),
        "lat": (("y", "x"), LATITUDE, {"units": "degrees_north"}),
        "crs": ((), 0, {"grid_mapping_name": "polar_stereographic"}),
    },
    ("time", "y", "x"),
    "sst",
    {"units": "K", "long_name": "Sea temperature", "grid_mapping": "crs"},
)
TABLE = pd.DataFrame(
    RNG.standard_normal((24, 4)),
    pd.MultiIndex.from_product([["a", "b"], range(12)], names=["site", "visit"]),
    [400, 410, 420, 430],
)


@pytest.fixture(params=["array", "turned", "field.nc", "field.zarr"])
def field(request, tmp_path):
    if "." not in request.param:
        return FIELD if request.param == "array" else FIELD.transpose("y", "time", "x")
    path = tmp_path / request.param
    if path.suffix == ".nc":
        FIELD.to_netcdf(path)
    else:
        FIELD.to_zarr(path, consolidated=False)
    return path


def test_maps_lie_on_the_grid_and_outlive_the_data(field, tmp_path):
    model = streampca.fit(field, 3, sample_axes="time")
    model.save(tmp_path / "model.h5")
    maps = streampca.load(tmp_path / "model.h5").to_xarray()
    xr.testing.assert_identical(maps, model.to_xarray())
    assert maps.components.dims == ("component", "y", "x")
    np.testing.assert_array_equal(maps.components.isnull(), np.broadcast_to(LAND, (3, 4, 5)))
    np.testing.assert_array_equal(maps.components.fillna(0), model.components.reshape(3, 4, 5))
    xr.testing.assert_allclose(maps["mean"], FIELD.mean("time"))
    assert (maps["mean"].units, maps.explained_variance.units) == ("K", "(K)^2")
    assert (maps.y.units, maps.lat.units) == ("km", "degrees_north")
    assert maps[maps.components.grid_mapping].grid_mapping_name == "polar_stereographic"
    np.testing.assert_allclose(maps.sampling_error, model.explained_variance * (2 / 24) ** 0.5)


def test_features_that_were_not_chosen_are_missing():
    mask = LATITUDE > 45
    model = streampca.fit(FIELD, 2, columns=mask)
    np.testing.assert_array_equal(model.to_xarray().components[0].notnull(), mask & ~LAND)
    for data in (FIELD, FIELD.chunk(time=7)):
        clean = model.denoise(data, keep_labels=True)
        assert clean.dims == FIELD.dims and clean.lat.equals(FIELD.lat)
        np.testing.assert_allclose(clean.values[:, mask], model.denoise(FIELD))
        assert np.isnan(clean.values[:, ~mask]).all()


def test_named_features_label_their_loadings():
    model = streampca.fit(TABLE.rename(columns="nm{}".format), 2, steps=["keep=1:3"])
    loadings = model.to_xarray().components
    assert loadings.feature.values.tolist() == ["nm400", "nm410", "nm420", "nm430"]
    np.testing.assert_array_equal(loadings.dropna("feature"), model.components)


def test_units_are_given_only_where_they_hold():
    def units(**options):
        maps = streampca.fit(FIELD, 2, **options).to_xarray()
        return maps["mean"].attrs.get("units"), maps.explained_variance.attrs.get("units")

    assert units(steps=["anomaly=month"]) == ("K", "(K)^2")
    assert units(standardize=True) == ("K", None)
    assert units(steps=["sqrt"]) == (None, None)


def test_a_dimension_of_the_data_may_be_called_component():
    wind = xr.DataArray(RNG.random((9, 2, 3)), {"component": ["u", "v"]}, ("t", "component", "x"))
    maps = streampca.fit(wind, 3).to_xarray()
    assert maps.components.sel(component=1, feature_component="v").shape == (3,)


def test_export_writes_the_maps_and_replaces_only_its_own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = streampca.fit(FIELD, 3)
    model.save("model.h5")
    FIELD.to_netcdf("data.nc")

    def export(*words):
        return main(["export", "model.h5", "-o", *words])

    assert export("maps.nc", "-k", "2") == export("maps.nc", "--overwrite") == 0
    xr.testing.assert_equal(xr.load_dataset("maps.nc"), model.to_xarray())
    assert export("maps.nc") == export("data.nc", "--overwrite") == 2
    model.project(FIELD, out="maps.nc")
    assert export("maps.nc", "--overwrite") == 2


def test_scores_and_fields_keep_their_labels(field):
    model = streampca.fit(field, 3, sample_axes="time")
    scores = model.project(field, keep_labels=True)
    assert scores.dims == ("time", "component") and scores.indexes["time"].equals(
        FIELD.indexes["time"]
    )
    np.testing.assert_array_equal(scores, model.project(field))
    maps = model.to_xarray()
    expected = (xr.dot(scores, maps.components, dim="component") + maps["mean"]).transpose(
        *FIELD.dims
    )
    for result in (model.recover(scores, keep_labels=True), model.denoise(field, keep_labels=True)):
        xr.testing.assert_allclose(result.transpose(*FIELD.dims), expected)
        assert result.units == "K"
    assert "units" not in model.denoise(field, standardized=True, keep_labels=True).attrs


def test_scores_are_known_by_their_dimension():
    model = streampca.fit(FIELD, 3)
    scores = model.project(FIELD, rows=":3", keep_labels=True)
    np.testing.assert_array_equal(model.recover(scores.T), model.recover(scores))


def test_a_dask_array_stays_lazy():
    def refuse(*_, **__):
        raise AssertionError("computed")

    model, lazy = streampca.fit(FIELD, 3), FIELD.chunk(time=5).assign_coords(lat=FIELD.lat)
    with dask.config.set(scheduler=refuse):
        scores, clean = (f(lazy, keep_labels=True) for f in (model.project, model.denoise))
    assert scores.chunks and clean.chunks
    xr.testing.assert_allclose(clean, model.denoise(FIELD, keep_labels=True))


def test_the_samples_own_coordinates_follow_rows():
    data = FIELD.assign_coords(season=FIELD.time.dt.season)
    model = streampca.fit(data, 2)
    scores = model.project(data, rows=[7, 2], keep_labels=True)
    assert scores.season.values.tolist() == ["JJA", "MAM"]
    alone = model.project(data.isel(time=7), keep_labels=True)
    xr.testing.assert_allclose(alone, scores.isel(time=0))


def test_stacked_dimensions_can_be_unstacked():
    stacked = FIELD.drop_vars("lat").stack(cell=("y", "x"))
    clean = streampca.fit(stacked, 2).denoise(stacked, keep_labels=True)
    np.testing.assert_allclose(clean.unstack(), streampca.fit(FIELD, 2).denoise(FIELD))


def test_a_frame_keeps_its_index_and_columns():
    model = streampca.fit(TABLE, 4)
    scores = model.project(TABLE, rows="20:", keep_labels=True)
    assert scores.index.equals(TABLE.index[20:]) and list(scores) == ["PC1", "PC2", "PC3", "PC4"]
    pd.testing.assert_frame_equal(model.denoise(TABLE, keep_labels=True), TABLE)
    recovered = model.recover(scores, keep_labels=True)
    pd.testing.assert_frame_equal(recovered, TABLE.iloc[20:].rename(columns=str))
    one = model.project(TABLE.iloc[20], keep_labels=True)
    np.testing.assert_allclose(one[["PC1", "PC4"]], scores.iloc[0, [0, 3]])


def test_other_tables_give_frames_too(tmp_path):
    table = TABLE.set_axis([f"s{i}" for i in range(24)]).rename(columns="nm{}".format)
    table.to_csv(tmp_path / "table.csv")
    model = streampca.fit(table, 2)
    expected = model.project(table, keep_labels=True)
    pd.testing.assert_frame_equal(model.project(tmp_path / "table.csv", keep_labels=True), expected)
    polars = model.project(pl.from_pandas(table), keep_labels=True)
    np.testing.assert_allclose(polars["PC2"], expected["PC2"])


def test_labels_are_not_asked_of_a_file(tmp_path):
    with refused("keep_labels"):
        streampca.fit(TABLE, 2).project(TABLE, out=tmp_path / "scores.h5", keep_labels=True)
