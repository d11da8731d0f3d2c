"""The same instants give the same groups and trend however they are stored, and are kept."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

pytestmark = pytest.mark.filterwarnings("ignore:.*as labels")

N = 48
MONTH = np.arange(N) % 12
X = samples(N, 5) + 10 * np.sin(MONTH)[:, None] + np.outer(np.arange(N), np.arange(5)) / 9
STARTS = pd.date_range("2000", periods=N + 1, freq="MS")
DAYS = (STARTS - pd.Timestamp("1900")).days.to_numpy()
SINCE = {"units": "days since 1900-01-01"}


def without_means(groups):
    return X - pd.DataFrame(X).groupby(groups).transform("mean").to_numpy()


def netcdf(path, times, attrs, bounds=None):
    variables = {"t": (("time", "x"), X)}
    if bounds is not None:
        variables["time_bnds"], attrs = (("time", "nv"), bounds), attrs | {"bounds": "time_bnds"}
    xr.Dataset(variables, {"time": ("time", times, attrs)}).to_netcdf(path / "x.nc")
    return path / "x.nc"


def csv(path, form):
    dates = (STARTS[:-1] + pd.Timedelta(days=14)).strftime(form)
    pd.DataFrame(X, columns=[*"abcde"]).assign(date=dates).to_csv(path / "x.csv", index=False)
    return path / "x.csv"


def one_in_each_file(path):
    for at, sample in enumerate(xr.DataArray(X, {"time": STARTS[:-1]}, ("time", "x"), name="t")):
        sample.to_netcdf(path / f"{at:02}.nc")
    return streampca.open(str(path / "*.nc"), sample_axes=())


def pandas_hdf5(path):
    pd.DataFrame(X, STARTS[:-1], [*"abcde"]).to_hdf(path / "x.h5", key="frame")
    return path / "x.h5"


STORED = {
    "float32": lambda path: netcdf(path, DAYS[:-1].astype("f4"), SINCE),
    "at the end of bounds": lambda path: netcdf(path, DAYS[1:], SINCE, np.c_[DAYS[:-1], DAYS[1:]]),
    "months since": lambda path: netcdf(
        path, np.arange(N) + 12, {"units": "months since 1999-1-1"}
    ),
    "day first": lambda path: csv(path, "%d/%m/%Y"),
    "month first": lambda path: csv(path, "%m/%d/%Y"),
    "one in each file": one_in_each_file,
    "pandas HDF5": pandas_hdf5,
}


@pytest.mark.parametrize("stored", STORED.values(), ids=STORED)
def test_each_sample_is_in_its_own_month_and_season(tmp_path, stored):
    data = stored(tmp_path)
    for step, groups in ("anomaly=month", MONTH), ("anomaly=season", (MONTH + 1) % 12 // 3):
        model = streampca.fit(data, 2, steps=step)
        assert variance_error(model, oracle(without_means(groups), 2)) < 1e-9


@pytest.mark.parametrize("out", ["scores.nc", "scores.zarr", "scores.h5"])
@pytest.mark.parametrize("stored", ["at the end of bounds", "day first", "one in each file"])
def test_scores_keep_their_times_so_that_recover_undoes_the_steps(tmp_path, stored, out):
    data = STORED[stored](tmp_path)
    model = streampca.fit(data, 5, steps="anomaly=month,detrend")
    model.project(data, out=tmp_path / out)
    assert_allclose(model.recover(tmp_path / out), X, atol=1e-8)


@pytest.mark.parametrize("stored", ["at the end of bounds", "pandas HDF5"])
def test_labelled_scores_keep_their_times_too(tmp_path, stored):
    data = STORED[stored](tmp_path)
    model = streampca.fit(data, 5, steps="anomaly=month,detrend")
    assert_allclose(model.recover(model.project(data, keep_labels=True)), X, atol=1e-8)
    with refused('"detrend" cannot be undone'):
        model.recover(model.project(data))


def in_calendar(calendar):
    dates = [
        cftime.datetime(2000 + at // 12, at % 12 + 1, 15, calendar=calendar) for at in range(N)
    ]
    days = cftime.date2num(dates, SINCE["units"], calendar)
    return xr.DataArray(X, {"time": ("time", days, SINCE | {"calendar": calendar})}, ("time", "x"))


@pytest.mark.parametrize("fitted", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("applied", ["standard", "noleap", "360_day"])
def test_the_same_dates_have_the_same_trend_in_any_calendar(tmp_path, fitted, applied):
    streampca.fit(in_calendar(fitted), 2, steps="detrend").save(tmp_path / "model.h5")
    model = streampca.load(tmp_path / "model.h5")
    assert_allclose(model.project(in_calendar(applied)), model.project(in_calendar(fitted)))


def test_a_trend_is_found_in_times_finer_than_a_second():
    line = np.arange(200.0)[:, None] + samples(200, 3) / 1e6
    frame = pd.DataFrame(line, pd.date_range("2021-03-01", periods=200, freq="10us"))
    assert streampca.fit(frame, 1, steps="detrend").explained_variance[0] < 1e-8


def test_dates_that_may_be_either_way_round_are_refused():
    frame = pd.DataFrame(X[:12]).assign(date=[f"01/{month:02}/2020" for month in range(1, 13)])
    with refused("YYYY-MM-DD"):
        streampca.fit(frame, 2, steps="detrend")


def test_a_column_of_seasons_comes_before_the_times():
    frame = pd.DataFrame(X, STARTS[:-1]).assign(season=np.where(MONTH < 5, "wet", "dry"))
    model = streampca.fit(frame, 2, steps="anomaly=season")
    assert variance_error(model, oracle(without_means(MONTH < 5), 2)) < 1e-9


def test_a_trend_by_sample_number_holds_only_for_the_data_of_the_fit():
    model = streampca.fit(X, 2, steps="detrend", rows="10:40")
    scores = model.project(X)
    assert_allclose(scores[10:40], streampca.fit(X[10:40], 2, steps="detrend").project(X[10:40]))
    assert_allclose(model.project(X, rows="30:"), scores[30:])
    with refused("30 samples without times"):
        model.project(X[30:])


@pytest.mark.parametrize("step", ["anomaly=month", "detrend"])
def test_denoised_samples_and_lazy_scores_keep_the_times_of_bounds(tmp_path, step):
    data = STORED["at the end of bounds"](tmp_path)
    model = streampca.fit(data, 5, steps=step)
    for where in {"out": tmp_path / "d.nc"}, {"keep_labels": True}:
        denoised = model.denoise(data, **where)
        assert_allclose(model.project(denoised), model.project(data), atol=1e-8)
    assert_allclose(model.recover(model.project(data, keep_labels=True).chunk()), X, atol=1e-8)


@pytest.mark.parametrize("step", ["anomaly=month", "detrend"])
def test_a_file_with_bounds_and_its_data_array_never_give_unlike_scores(tmp_path, step):
    data = STORED["at the end of bounds"](tmp_path)
    array = xr.load_dataset(data).t
    model = streampca.fit(array, 5, steps=step)
    assert_allclose(model.project(data), model.project(array), atol=1e-8)
    assert_allclose(model.recover(model.project(data, out=tmp_path / "s.nc")), X, atol=1e-8)
    with pytest.raises(ValueError, match="lacks its bounds"):
        streampca.fit(data, 5, steps=step).project(array)


def test_bounds_that_change_no_group_are_not_needed(tmp_path):
    data = netcdf(tmp_path, DAYS[:-1], SINCE, np.c_[DAYS[:-1], DAYS[1:]])
    model = streampca.fit(data, 2, steps="anomaly=month")
    assert_allclose(model.project(xr.load_dataset(data).t), model.project(data))


@pytest.mark.parametrize("names", [["DJF", "MAM", "JJA", "SON"], ["wet", "wet", "dry", "dry"]])
def test_seasons_from_a_column_are_never_taken_from_times(names):
    plain = pd.DataFrame(X, STARTS[:-1], [*"abcde"])
    frame = plain.assign(season=np.array(names)[MONTH // 3])
    model = streampca.fit(frame, 5, steps="anomaly=season", columns=[*"abcde"])
    scores = model.project(frame, keep_labels=True)
    anomalies = model.recover(scores, step_units=True)
    assert_allclose(anomalies, without_means(frame.season.values), atol=1e-8)
    assert_allclose(model.recover(scores.assign(season=frame.season)), X, atol=1e-8)
    by_times = streampca.fit(plain, 5, steps="anomaly=season")
    assert_allclose(by_times.project(frame), by_times.project(plain))


def test_a_trend_by_number_follows_samples_in_any_order():
    model = streampca.fit(X, 2, steps="detrend")
    assert_allclose(model.project(X, rows="::-1"), model.project(X)[::-1], atol=1e-8)
