"""One rule for labels: by name, in any order, and never silently by position."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import streampca
from streampca import StreamingPCA, StreamPCAWarning
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

close = np.testing.assert_allclose
NAMES = list("abcdefgh")
FRAME = pd.DataFrame(samples(40, 8), columns=NAMES, index=[f"s{i}" for i in range(40)])
FIELD = xr.DataArray(
    samples(40, 48).reshape(40, 6, 8),
    {
        "time": pd.date_range("2000", periods=40),
        "lat": np.linspace(0, 75, 6),
        "lon": np.arange(8) * 45.0,
    },
    name="v",
)
OTHERWISE = {
    "north to south": lambda x: x.isel(lat=slice(None, None, -1)),
    "from -180": lambda x: x.assign_coords(lon=(x.lon + 180) % 360 - 180).sortby("lon"),
    "transposed": lambda x: x.transpose(..., "lon", "lat"),
    "time last": lambda x: x.transpose("lon", "lat", ...),
    "rounded": lambda x: x.assign_coords(lat=(x.lat + 1e-4).astype("f4"))[..., ::-1, ::-1],
}
otherwise = pytest.mark.parametrize("change", OTHERWISE.values(), ids=OTHERWISE)
BOX = (FIELD.lat < 45) & (FIELD.lon > 100)
ELSEWHERE = FIELD.assign_coords(lat=FIELD.lat - 80)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_fits(model, values, **options):
    truth = oracle(values, 3, **options)
    assert variance_error(model, truth) < 1e-10
    close(model.components, truth.components, atol=1e-8)


@otherwise
@pytest.mark.parametrize("columns", [None, BOX], ids=["all", "box"])
def test_a_model_finds_its_features(change, columns):
    streampca.fit(FIELD, 3, columns=columns).save("model.h5")
    model = streampca.load("model.h5")
    change(FIELD).to_netcdf("other.nc")
    for data in (change(FIELD), "other.nc", change(FIELD).chunk()):
        close(model.project(data), model.project(FIELD), atol=1e-12)
    close(model.outliers("other.nc").q, model.outliers(FIELD).q)


@otherwise
def test_denoised_values_lie_where_the_data_had_them(change):
    model = streampca.fit(FIELD, 3)
    wanted = change(FIELD.copy(data=model.denoise(FIELD)))
    close(model.denoise(change(FIELD)), wanted, atol=1e-12)
    model.denoise(change(FIELD), out="clean.nc")
    xr.testing.assert_allclose(xr.load_dataarray("clean.nc"), wanted)


@otherwise
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_parts_are_put_in_the_order_of_the_first(change, solver):
    parts = [FIELD[:25], change(FIELD[25:])]
    for at, part in enumerate(parts):
        part.to_netcdf(f"part{at}.nc")
    for data in (parts, "part*.nc", iter(parts)):
        model = streampca.fit(data, 3, solver=solver)
        assert_fits(model, FIELD)
        close(model.project(change(FIELD)), model.project(FIELD), atol=1e-12)


@otherwise
@pytest.mark.parametrize("columns", [None, BOX], ids=["all", "box"])
def test_moments_are_put_in_order(change, columns):
    options = {"sample_axes": "time", "columns": columns}
    parts = FIELD[:25], change(FIELD[25:])
    wanted = FIELD if columns is None else FIELD.values[:, BOX.values]
    assert_fits(streampca.fit(sum(streampca.accumulate(x, **options) for x in parts), 3), wanted)
    assert_fits(
        StreamingPCA(3, **options).partial_fit(parts[0]).partial_fit(parts[1]).model_, wanted
    )


@otherwise
def test_weights_and_masks_are_put_in_order(change):
    weights = (2 + np.cos(FIELD.lat)) * (2 + np.sin(FIELD.lon))
    assert_fits(streampca.fit(FIELD, 3, feature_weights=change(weights)), FIELD * weights)
    kept = (FIELD * weights).values[:, BOX.values]
    assert_fits(streampca.fit(FIELD, 3, columns=change(BOX), feature_weights=change(weights)), kept)


def test_what_lies_beside_the_data_is_matched_by_its_dimensions():
    weights = (2 + np.cos(FIELD.lat)) * (2 + np.sin(FIELD.lon))
    data = FIELD.assign_coords(w=weights.T, box=BOX.T)
    data.to_netcdf("x.nc")
    for source in (data, "x.nc"):
        model = streampca.fit(source, 3, columns="box", feature_weights="w")
        assert_fits(model, (FIELD * weights).values[:, BOX.values])
    assert_fits(streampca.fit(FIELD, 3, columns=FIELD.lat > 20), FIELD[:, 2:])


def test_sample_weights_are_put_in_order():
    counts = np.arange(40) % 3
    by_time = xr.DataArray(counts, {"time": FIELD.time})[::-1]
    for weights in (by_time, by_time.to_series()):
        assert_fits(streampca.fit(FIELD, 3, sample_weights=weights), FIELD.values.repeat(counts, 0))
    by_name = pd.Series(counts, FRAME.index)[::-1]
    by_name.rename("w").to_csv("w.csv")
    anndata.AnnData(FRAME).write_h5ad("cells.h5ad")
    for data in (FRAME, "cells.h5ad"):
        for weights in (by_name, streampca.open("w.csv"), pd.Series(counts)):
            assert_fits(
                streampca.fit(data, 3, sample_weights=weights), FRAME.values.repeat(counts, 0)
            )
    counts = xr.DataArray(np.arange(48).reshape(6, 8) % 3, BOX.coords)
    model = streampca.fit(FIELD, 3, sample_axes=("lat", "lon"), sample_weights=counts.T)
    assert_fits(model, FIELD.values.reshape(40, 48).T.repeat(counts.values.ravel(), 0))


def test_named_features_are_put_in_order():
    backwards, weights = FRAME[NAMES[::-1]], pd.Series(np.arange(1.0, 9), NAMES)
    parts = [FRAME[:25], backwards[25:]]
    backwards[25:].to_csv("rest.csv", index=False)
    for data in (
        parts,
        iter(parts),
        [parts[0], "rest.csv"],
        list(map(streampca.accumulate, parts)),
    ):
        assert_fits(streampca.fit(data, 3), FRAME)
    for rest in (parts[1], "rest.csv"):
        assert_fits(StreamingPCA(3).partial_fit(parts[0]).partial_fit(rest).model_, FRAME)
    close(StreamingPCA(3).fit(FRAME).transform("rest.csv"), oracle(FRAME, 3).scores[25:])
    assert_fits(streampca.fit(FRAME, 3, feature_weights=weights[::-1]), FRAME * weights)
    assert_fits(streampca.fit(FRAME, 3, columns=(weights > 3)[::-1]), FRAME[NAMES[3:]])


@pytest.mark.parametrize(
    "call",
    [
        lambda: streampca.fit(FIELD, 3).project(ELSEWHERE),
        lambda: streampca.fit(FIELD, 3).project(ELSEWHERE.chunk()),
        lambda: streampca.fit(FIELD, 3, columns=BOX).outliers(ELSEWHERE),
        lambda: streampca.fit(FIELD[:, :1], 3).project(FIELD[:, 1:2]),
        lambda: streampca.fit([FIELD[:, :1], FIELD[:, 1:2]], 3),
        lambda: streampca.fit(iter([FIELD, ELSEWHERE]), 3),
        lambda: streampca.accumulate(FIELD) + streampca.accumulate(ELSEWHERE),
        lambda: StreamingPCA(3).partial_fit(FIELD).partial_fit(ELSEWHERE),
        lambda: streampca.fit(FIELD, 3, feature_weights=abs(ELSEWHERE.lat)),
        lambda: streampca.fit(ELSEWHERE, 3, columns=BOX),
        lambda: streampca.fit(ELSEWHERE, 3, sample_axes="lat", sample_weights=1 + FIELD.lat),
    ],
)
def test_other_labels_get_a_refusal_that_names_the_axis(call):
    with refused("other labels along 'lat'"):
        call()


def test_weights_and_masks_of_other_labels_go_by_position_without_strict():
    weights = abs(ELSEWHERE.lat)
    with pytest.warns(StreamPCAWarning, match="other labels along 'lat'"):
        model = streampca.fit(FIELD, 3, feature_weights=weights, strict=False)
    assert_fits(model, FIELD.values * weights.values[:, None])
    with pytest.warns(StreamPCAWarning, match="other labels along 'lat'"):
        assert_fits(streampca.fit(ELSEWHERE, 3, columns=BOX, strict=False), FIELD.values[:, BOX])


def test_different_variables_are_not_silently_joined():
    assert streampca.fit([FIELD, FIELD.rename("u")], 3).n_samples == 40
    numbered = FIELD.assign_coords(time=np.arange(40))  # these may as well be other samples
    with refused("different variables"):
        streampca.fit([numbered, numbered.rename("u")], 3)
    assert streampca.fit([FIELD, FIELD], 3).n_samples == 80  # two members of an ensemble


def test_weights_and_masks_of_the_transposed_shape_are_refused():
    x = FIELD.values
    with refused(r"shape \(8, 6\)"):
        streampca.fit(x, 3, feature_weights=np.ones((8, 6)))
    with refused(r"shape \(8, 6\)"):
        streampca.fit(x, 3, columns=BOX.values.T)
    with refused(r"shape \(8, 6\)"):
        streampca.fit(x, 3, sample_axes=(1, 2), sample_weights=np.ones((8, 6)))


@pytest.mark.filterwarnings("ignore:.* of the values are missing")
@pytest.mark.parametrize("how", ["covariance", "gram", "krylov", "moments"])
def test_a_weight_may_be_nan_only_where_the_feature_is_absent(how):
    def fit(x, **options):
        if how == "moments":
            return streampca.fit(streampca.accumulate(x, **options), 3, feature_weights=weights)
        return streampca.fit(x, 3, solver=how, feature_weights=weights, **options)

    weights = xr.where(BOX, np.nan, 2.0)
    assert variance_error(fit(FIELD.where(~BOX)), oracle(2 * FIELD.where(~BOX, 0))) < 1e-6
    with refused("feature 3 has nan"):
        fit(FIELD)
    with refused("feature 3 has nan"):
        fit(FIELD.where(~BOX | (FIELD.time == FIELD.time[9])), missing="mean")


def test_coslat_takes_the_latitude_that_says_it_is_one():
    true = np.linspace(-70, 70, 48).reshape(6, 8)
    indexed = FIELD.assign_coords(lat=np.arange(6))
    x = indexed.assign_coords(gphi=(("lat", "lon"), true, {"units": "degrees_north"}))
    x.to_netcdf("x.nc")
    for data in (x, "x.nc"):
        model = streampca.fit(data, 3, feature_weights="coslat")
        assert_fits(model, FIELD * np.sqrt(np.cos(np.radians(true))))
    with refused("'lat' does not look like them"):
        streampca.fit(indexed, 3, feature_weights="coslat")


def test_a_model_reads_its_dataset_where_a_file_has_it():
    x = FRAME.values
    anndata.AnnData(x**2, layers={"log": x}).write_h5ad("cells.h5ad")
    anndata.AnnData(x).write_h5ad("plain.h5ad")
    np.save("x.npy", x)
    pd.DataFrame({"one": list(x), "other": list(x**2)}).to_parquet("x.parquet")
    streampca.accumulate("cells.h5ad", dataset="layers/log").save("moments.h5")
    streampca.fit("moments.h5", 3).save("model.zarr")
    with h5py.File("cells.h5ad") as file:
        models = streampca.load("model.zarr"), streampca.fit(file["layers/log"], 3)
    scores = oracle(x, 3).scores
    for model in models:
        for data in ("cells.h5ad", "x.npy", x):
            close(model.project(data), scores)
        close(model.project("cells.h5ad", dataset="X"), model.project(x**2))
        with refused('has no "layers/log"'):
            model.project("plain.h5ad")
    close(streampca.fit("x.parquet", 3, dataset="one").project("x.parquet"), scores)


def test_joined_times_are_exact_or_else_left_out():
    def joined(*clocks):
        parts = [
            FIELD[:2].assign_coords(time=("time", [0, 1], {"units": units, "calendar": calendar}))
            for units, calendar in clocks
        ]
        streampca.fit(parts, 2).project(parts, out="scores.nc", overwrite=True)
        return xr.load_dataset("scores.nc", decode_times=False).variables.get("time")

    times = joined(("days since 2000-01-01", "noleap"), ("hours since 2001-01-01", "365_day"))
    assert (times.attrs["units"], times.values.tolist()) == (
        "hours since 2000-01-01",
        [0, 24, 8760, 8761],
    )
    assert joined(("days since 2000-01-01", "noleap"), ("days since 2000-01-01", "360_day")) is None
