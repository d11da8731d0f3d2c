"""`anomaly` and `detrend` find each sample's time wherever users keep it."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import streampca
from streampca._axes import Coordinate
from streampca._source.times import Times
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

TIMES = pd.date_range("1999-12-20", periods=90, freq="173h").delete(slice(30, 50))
X = samples(70, 6) + np.outer(np.arange(70), np.arange(6)) / 9
FIELD = xr.DataArray(X.reshape(70, 2, 3), {"time": TIMES}, ("time", "y", "x"), name="t")


def expected(field):
    anomalies = field.groupby("time.month") - field.groupby("time.month").mean()
    line = xr.polyval(field.time, anomalies.polyfit("time", 1).polyfit_coefficients)
    return oracle((anomalies - line).values.reshape(field.sizes["time"], -1), 3)


def in_files(folder):
    for at, part in enumerate((FIELD[:25], FIELD[25:])):  # each counts from its own first day
        part.to_netcdf(folder / f"{at}.nc")
    return str(folder / "*.nc")


def one_in_each_file(folder):
    for at, part in enumerate(FIELD):
        part.to_netcdf(folder / f"{at:02}.nc")
    return streampca.open(str(folder / "*.nc"), sample_axes=())


def in_csv(folder):
    pd.DataFrame(X, TIMES, [*"abcdef"]).to_csv(folder / "x.csv", index_label="date")
    return folder / "x.csv"


@pytest.mark.filterwarnings("ignore:.*as labels")
@pytest.mark.parametrize(
    "saved",
    [
        lambda _: FIELD,
        lambda _: streampca.open(FIELD.transpose("y", "x", "time"), sample_axes="time"),
        lambda _: pd.DataFrame(X, TIMES),
        lambda _: pd.DataFrame(X).assign(time=TIMES.tz_localize("Asia/Tokyo")),
        in_files,
        one_in_each_file,
        in_csv,
    ],
)
def test_seasons_and_trends(saved, tmp_path):
    model = streampca.fit(saved(tmp_path), 3, steps="anomaly=month,detrend")
    assert variance_error(model, expected(FIELD)) < 1e-8


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap"])
@pytest.mark.parametrize("group", ["month", "dayofyear", "hour"])
def test_calendars(group, calendar):
    times = xr.date_range("2000-01-01", periods=70, freq="1756h", calendar=calendar)
    field = xr.concat(
        [FIELD.assign_coords(time=times), 2 * FIELD.assign_coords(time=times)], "time"
    )
    groups = field.groupby(f"time.{group}")
    truth = oracle((groups - groups.mean()).values.reshape(140, -1), 3)
    assert variance_error(streampca.fit(field, 3, steps=f"anomaly={group}"), truth) < 1e-10


def test_later_times_meet_the_same_seasons_and_trend(tmp_path):
    model = streampca.fit(FIELD, 3, steps="anomaly=month,detrend")
    FIELD[60:].to_netcdf(tmp_path / "late.nc")
    late = model.project(FIELD)[60:]
    np.testing.assert_allclose(model.project(tmp_path / "late.nc"), late, atol=1e-7)
    np.testing.assert_allclose(model.project(FIELD, rows="60:"), late, atol=1e-7)


def test_times_or_groups_that_are_not_there():
    with refused('"anomaly=month" needs a time coordinate'):
        streampca.fit(X, steps="anomaly=month")
    with refused('"detrend" needs a time coordinate'):
        streampca.fit(FIELD, 2, steps="detrend").project(FIELD.values)
    with refused("never saw the group '3', to which sample 10 of .* belongs.*rows="):
        streampca.fit(FIELD[:10], 2, steps="anomaly=month").project(FIELD)


@pytest.mark.parametrize(
    "calendar", ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]
)
def test_months_and_days_are_those_of_cftime(calendar):
    """Over seven centuries, in no order, and across the days that 1582 lost."""
    days = np.r_[np.random.default_rng(0).uniform(-100_000, 160_000, 3000), 260:310]
    attrs = {"units": "days since 1582-01-01", "calendar": calendar}
    times, dates = Coordinate(days, attrs), cftime.num2date(days, **attrs)
    assert Times.of(times).field("month").tolist() == [date.month for date in dates]
    passed = [(date - date.replace(month=1, day=1)).days for date in dates]
    assert (Times.of(times).field("dayofyear") - 1).tolist() == passed
