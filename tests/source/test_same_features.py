"""Each way in which features can differ, crossed with each call that combines two sets of them."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import streampca
from streampca import StreamPCAWarning, accumulate, fit
from streampca._source.units import same_units
from tests.oracle import oracle, samples, variance_error
from tests.public import main, refused

X = samples(30, 24)
ROW, COLUMN = np.mgrid[:4, :6].astype(float)
FIELD = xr.DataArray(
    X.reshape(30, 4, 6),
    {"time": np.arange(30), "lat": [0.0, 10, 20, 30], "lon": np.arange(6) * 60.0},
    name="v",
    attrs={"units": "m s-1"},
)
CURVED = xr.DataArray(
    FIELD.values,
    {"lat": (("y", "x"), 40 + ROW + COLUMN / 9), "lon": (("y", "x"), COLUMN - 3)},
    ("time", "y", "x"),
    name="v",
)
STATIONS = xr.DataArray(X, {"lat": ("station", np.arange(24.0))}, ("time", "station"), name="v")
FRAME = pd.DataFrame(X).add_prefix("gene")
RENAMED = FRAME.rename(columns={"gene7": "7-Sep"})
NORTH = np.broadcast_to(np.arange(4)[:, None] > 1, (4, 6))


def in_zone(meridian):
    attrs = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": meridian}
    return FIELD.assign_coords(crs=((), 0, attrs)).assign_attrs(grid_mapping="crs")


def at_level(level):
    return FIELD.expand_dims(level=[level], axis=1)


def filed(data, name):
    data.to_netcdf(name)
    return name


def sideways(frame):
    return streampca.open(frame.T, sample_axes=1)


DIFFERENT = {
    "region": (lambda: (FIELD, FIELD.assign_coords(lat=FIELD.lat - 50)), "along 'lat'"),
    "level": (lambda: (at_level(500), at_level(850)), "850 for 500"),
    "single level": (
        lambda: (FIELD.assign_coords(level=500), FIELD.assign_coords(level=850)),
        "850.0 for 500.0",
    ),
    "units": (lambda: (FIELD, FIELD.assign_attrs(units="km/h")), "'km/h' for 'm s-1'"),
    "curved grid": (lambda: (CURVED, CURVED.assign_coords(lon=CURVED.lon + 1)), "of 'lon'"),
    "curved grid in files": (
        lambda: (filed(CURVED, "a.nc"), filed(CURVED.assign_coords(lat=-CURVED.lat), "b.nc")),
        "of 'lat'",
    ),
    "stations": (lambda: (STATIONS, STATIONS.assign_coords(lat=-STATIONS.lat)), "of 'lat'"),
    "map projection": (lambda: (in_zone(9.0), in_zone(15.0)), "15.0 for 9.0"),
    "part of a grid": (
        lambda: (streampca.open(FIELD, columns=NORTH), streampca.open(FIELD, columns=~NORTH)),
        "other `columns=`",
    ),
    "part of another grid": (
        lambda: (
            streampca.open(FIELD, columns=NORTH),
            streampca.open(FIELD[:, :3], columns="0:12"),
        ),
        "of 'lat'",
    ),
    "name": (lambda: (FRAME, RENAMED), "'gene7'"),
    "name in Arrow": (lambda: (pa.table(FRAME), pa.table(RENAMED)), "'gene7'"),
    "name of a row": (lambda: (sideways(FRAME), sideways(RENAMED)), "'gene7'"),
}
SAME = {
    "spelling of units": lambda: (FIELD, FIELD.assign_attrs(units="m/s")),
    "no units": lambda: (FIELD, FIELD.drop_attrs()),
    "another name": lambda: (FIELD, FIELD.rename("speed").assign_coords(time=FIELD.time + 30)),
    "member": lambda: tuple(FIELD.expand_dims(member=[at], axis=1) for at in (1, 2)),
    "rounded": lambda: (CURVED, CURVED.assign_coords(lat=CURVED.lat.round(2).astype("f4"))),
    "longitudes from 0": lambda: (CURVED, CURVED.assign_coords(lon=CURVED.lon % 360)),
    "transposed": lambda: (CURVED, CURVED.transpose("time", "x", "y")),
    "same projection": lambda: (in_zone(9.0), in_zone(9)[:, ::-1]),
    "rows in another order": lambda: (sideways(FRAME), sideways(FRAME.iloc[:, ::-1])),
}
# Each call gives a model of both sets of samples, or the scores of the second in the first's model.
CALLS = {
    "project": lambda a, b, **how: fit(a, 3).project(b, **how),
    "stored model": lambda a, b, **how: stored(fit(a, 3)).project(b, **how),
    "outliers": lambda a, b, **how: fit(a, 3).outliers(b, **how).t2,
    "denoise": lambda a, b, **how: fit(a, 3).denoise(b, **how),
    "blocks": lambda a, b, **how: fit(a, 3).project(iter([b, b, b]), **how)[:30],
    "list": lambda a, b, **how: fit([a, b], 3, **how),
    "iterable": lambda a, b, **how: fit(iter([a, b, a, b]), 3, **how),
    "moments": lambda a, b, **how: fit([accumulate(a), accumulate(b)], 3, **how),
}


def stored(model):
    model.save("model.h5", overwrite=True)
    return streampca.load("model.h5")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", DIFFERENT)
def test_features_that_differ_are_refused_or_without_strict_go_by_position(kind, call):
    pair, words = DIFFERENT[kind]
    a, b = pair()
    # Moments are added in the order of their names, so the two values may come either way round.
    with refused(f"({words}|{' '.join(words.split()[::-1])}).*`strict=False`"):
        CALLS[call](a, b)
    with warnings.catch_warnings(record=True, action="always") as given:
        found = CALLS[call](a, b, strict=False)
    assert [each.category for each in given] == [StreamPCAWarning]
    first, second = (np.reshape(streampca.open(each), (30, -1)) for each in (a, b))
    if kind == "name of a row":
        first = second = X
    if call in ("list", "moments"):
        assert variance_error(found, oracle(np.r_[first, second], 3)) < 1e-10
    elif call in ("project", "blocks"):
        np.testing.assert_allclose(found, fit(first, 3).project(second), atol=1e-10)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", SAME)
def test_the_same_features_in_another_form_pass_in_silence(kind, call):
    found = CALLS[call](*SAME[kind]())
    if call in ("list", "moments"):
        assert variance_error(found, oracle(np.r_[X, X], 3)) < 1e-10
    elif call == "iterable":
        assert variance_error(found, oracle(np.tile(X, (4, 1)), 3)) < 1e-10
    elif call == "denoise":
        np.testing.assert_allclose(np.sort(found, None), np.sort(fit(X, 3).denoise(X), None))
    else:
        np.testing.assert_allclose(found, CALLS[call](X, X), atol=1e-10)


@pytest.mark.parametrize(
    "spellings",
    [
        ("K", "kelvin", "degK", "deg_K"),
        ("degC", "Celsius", "degrees_C", "deg C", "°C", "degree_Celsius"),
        ("m/s", "m s-1", "m s**-1", "m.s^-1", "meters per second"),
        ("kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "kg m**-2 s**-1"),
        ("1", "kg/kg", "dimensionless", "(0 - 1)", "kg kg-1"),
        ("hPa", "millibars", "mb"),
        ("%", "percent"),
        ("W m-2", "Wm-2", "W/m^2", "W/m²", "W m⁻²"),
        ("uV", "µV"),
        ("psu", "PSU"),
        ("1e-4", "0.0001"),
        ("pA",),
    ],
)
def test_units_are_the_same_only_in_their_own_spellings(spellings):
    assert all(same_units(spellings[0], other) for other in (*spellings, "", None, "unknown"))
    assert not any(
        same_units(each, other) for each in spellings for other in ("Pa", "mm/day", "1e-3")
    )


def test_a_source_that_is_not_strict_stays_so():
    model, other = fit(FIELD, 3), streampca.open(FIELD.assign_attrs(units="K"), strict=False)
    with pytest.warns(StreamPCAWarning, match="other units"):
        np.testing.assert_allclose(model.project(other), model.project(X))


def test_the_shell_names_and_takes_no_strict(capsys):
    fit(FIELD, 3).save("model.h5")
    words = ["project", "model.h5", filed(FIELD.assign_attrs(units="K"), "k.nc"), "-o", "s.npy"]
    assert main([*words, "--dry-run"]) == main(words) == 2
    assert "--no-strict" in capsys.readouterr().err
    assert main([*words, "--no-strict"]) == 0
    np.testing.assert_allclose(np.load("s.npy"), oracle(X, 3).scores, atol=1e-10)


@pytest.mark.parametrize("name", ["s.h5", "s.zarr", "s.parquet"])
def test_scores_are_recovered_only_by_their_model_and_at_their_length(name):
    model = fit(X, 3)
    model.project(X, out=name)
    np.testing.assert_allclose(stored(model).recover(name), model.denoise(X))
    with refused("another model"):
        fit(X[1:], 3).recover(name)
    model.project(X, out=name, normalize=True, overwrite=True)
    with refused("normalize=True"):
        model.recover(name)
    with pytest.warns(StreamPCAWarning, match="normalize=True"):
        assert model.recover(name, strict=False).shape == X.shape


@pytest.mark.parametrize("verb", ["project", "denoise", "outliers"])
def test_features_may_be_lacking_only_if_that_call_says_so(verb):
    call, fewer = getattr(fit(FRAME, 3, missing="mean"), verb), FRAME.drop(columns="gene7")
    with refused("lacks 1 of the model's 24 features.*this call `missing="):
        call(fewer)
    with pytest.warns(StreamPCAWarning, match="lacks 1 of") as given:
        found = call(iter([fewer[:10], fewer[10:]]), missing="mean")
    assert len(given) == 1
    wanted = call(FRAME.assign(gene7=np.nan), missing="mean")
    np.testing.assert_allclose(getattr(found, "q", found), getattr(wanted, "q", wanted))


@pytest.mark.parametrize("call", [list, iter, lambda parts: [*map(accumulate, parts)]])
@pytest.mark.parametrize("kind", ["region", "units", "curved grid", "name"])
def test_a_first_part_without_labels_does_not_let_the_others_differ(kind, call):
    a, b = DIFFERENT[kind][0]()
    with refused("`strict=False`"):
        fit(call([np.asarray(a), a, b]), 3)


def test_a_sum_that_starts_without_names_puts_later_names_in_order():
    total = accumulate(X) + accumulate(FRAME) + accumulate(FRAME.iloc[:, ::-1])
    assert variance_error(fit(total, 3), oracle(np.tile(X, (3, 1)), 3)) < 1e-10


def test_units_that_only_some_parts_state_are_the_models():
    with refused("other units"):
        fit([FIELD, FIELD.drop_attrs()], 3).project(FIELD.assign_attrs(units="K"))


def test_moments_are_compared_as_they_were_before_a_function_made_new_features():
    with refused("before their steps"):
        accumulate(FRAME, steps=[np.diff]) + accumulate(FRAME.iloc[:, ::-1], steps=[np.diff])


def test_moments_of_different_layers_are_not_added():
    cells = anndata.AnnData(X, layers={"counts": X**2})
    with refused('"X".*"layers/counts"'):
        accumulate(cells) + accumulate(cells, dataset="layers/counts")


@pytest.mark.parametrize("option", ["feature_weights", "columns"])
def test_weights_and_masks_of_another_curvilinear_region_are_refused(option):
    mask = (CURVED.lat > 41).transpose()
    assert fit(CURVED, 3, **{option: mask}).n_samples == 30
    with refused("other values of 'lon'"):
        fit(CURVED, 3, **{option: mask.assign_coords(lon=mask.lon + 9)})


def test_partial_fit_without_strict_goes_by_position():
    estimator = streampca.StreamingPCA(3, strict=False).partial_fit(FIELD)
    with pytest.warns(StreamPCAWarning, match="other units"):
        assert estimator.partial_fit(FIELD.assign_attrs(units="K")).n_samples_ == 60


def test_scores_are_recovered_by_the_numbers_of_their_components():
    model = fit(FIELD, 4)
    scores = model.project(FIELD, keep_labels=True)
    np.testing.assert_allclose(model.recover(scores[:, ::-1]), model.denoise(FIELD))
    with refused("along 'component'"):
        model.truncate(2).recover(scores[:, 2:])


def test_scores_of_different_models_are_not_joined():
    model = fit(X, 3)
    model.project(X, out="own.h5")
    fit(X[1:], 3).project(X, out="other.h5")
    with refused("scores of different models"):
        model.recover(["own.h5", "other.h5"])


def test_stations_that_are_lacking_are_not_taken_to_have_moved():
    named = STATIONS.assign_coords(station=list(FRAME))
    model = fit(named, 3)
    with pytest.warns(StreamPCAWarning, match="lacks 4 of"):
        scores = model.project(named[:, 4:], missing="mean")
    np.testing.assert_allclose(scores, model.project(np.c_[[model.mean[:4]] * 30, X[:, 4:]]))
