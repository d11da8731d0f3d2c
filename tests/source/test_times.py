"""Times are read, moved, joined and written exactly, in every calendar."""

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca._axes import Coordinate
from streampca._source.times import CALENDAR_FIELDS, Times, in_common_units, in_units_of
from tests.public import refused

CALENDARS = ["standard", "proleptic_gregorian", "julian", "noleap", "all_leap", "360_day"]
UNITS = st.builds(
    "{} since {}-{}-{} {}:30:00".format,
    st.sampled_from(["days", "hours", "minutes", "seconds"]),
    st.sampled_from([1, 850, 1500, 1900, 2000]),
    st.integers(1, 12),
    st.integers(1, 28),
    st.integers(0, 23),
)


def times(values, units, calendar=None):
    return Coordinate(
        np.array(values), {"units": units} | ({"calendar": calendar} if calendar else {})
    )


@given(ours=UNITS, theirs=UNITS, calendar=st.sampled_from(CALENDARS))
def test_the_dates_stay_those_that_cftime_reads(ours, theirs, calendar):
    pieces = [times([0, 7], ours, calendar), times([1, 59, 1000], theirs, calendar)]
    common = in_common_units(pieces)
    assert common[0].attrs == common[1].attrs
    for before, after in zip(pieces, common, strict=True):
        assert after.values.dtype == np.int64
        dates = [cftime.num2date(each.values, **each.attrs).tolist() for each in (before, after)]
        assert dates[0] == dates[1]


@pytest.mark.parametrize(
    ("first", "piece", "expected"),
    [
        (
            times([0], "nanoseconds since 1970-01-01"),
            times([1, 2], "nanoseconds since 2020-01-01T00:00:00.000000007"),
            [1_577_836_800_000_000_008, 1_577_836_800_000_000_009],
        ),
        (
            times([0], "seconds since 1970-01-01"),
            times(np.int32([1]), "days since 2100-01-01"),
            [4_102_531_200],
        ),
        (
            times([0.0], "seconds since 1970-01-01"),
            times(np.float32([1]), "seconds since 2020-01-01"),
            [1_577_836_801.0],
        ),
        (times([0], "days since 2000-01-01"), times([6], "hours since 2000-01-02"), [1.25]),
        (times([0], "days since 2000-1-1"), times([np.nan, 1], "d since 2000-1-2"), [np.nan, 2]),
        (times([0], "hours since 2000-1-1 06"), times([0], "Hours since 2000-1-1 0:0 -6:00"), [0]),
        (
            times([0], "minutes since 2000-1-1 UTC"),
            times([0], "min since 2000-1-1T6:00+0530"),
            [30],
        ),
        (
            times([0], "months since 2000-01", "360_day"),
            times([1], "months since 2001-01", "360_day"),
            [13],
        ),
        (
            times([0], "days since 2000-01-01", "noleap"),
            times([0], "days since 2001-01-01", "365_day"),
            [365],
        ),
        (
            times([0], "days since 0001-01-01", "gregorian"),
            times([0], "days since 0001-01-01", "proleptic_gregorian"),
            [2],
        ),
    ],
)
def test_no_digit_is_lost(first, piece, expected):
    converted = in_units_of(first, piece)
    assert converted.attrs == first.attrs
    np.testing.assert_array_equal(converted.values, expected, strict=True)


@pytest.mark.parametrize(
    "piece",
    [
        times([0], "days since 2001-01-01", "noleap"),
        times([0], "days since 2001-01-01", "none"),
        times([0], "months since 2001-01-01"),
        times([0], "days since 2001-02-30"),
        times([0], "days since the flood"),
        times(["a"], "days since 2001-01-01"),
        times([0], "m"),
    ],
)
def test_what_is_no_time_of_the_same_calendar_is_left_alone(piece):
    assert in_units_of(times([0], "days since 2000-01-01"), piece) is piece


@pytest.mark.parametrize("calendar", CALENDARS)
def test_the_scores_of_a_series_of_files_have_its_dates(tmp_path, calendar):
    values, dates = np.random.default_rng(0).normal(size=(5, 3)), []
    for year in (1500, 1501):
        attrs = {"units": f"days since {year}-1-1 0:0:0", "calendar": calendar}
        data = xr.Dataset({"v": (("time", "x"), values)}, {"time": ("time", range(5), attrs)})
        data.to_netcdf(tmp_path / f"in{year}.nc")
        dates += cftime.num2date(range(5), **attrs).tolist()
    streampca.fit(values, 2).project(tmp_path / "in*.nc", out=tmp_path / "scores.nc")
    time = xr.load_dataset(tmp_path / "scores.nc", decode_times=False).time
    assert cftime.num2date(time.values, time.units, time.calendar).tolist() == dates


def read(values, units, calendar=None, bounds=None):
    return Times.of(times(values, units, calendar), bounds)


def written(found):
    return [text.replace("T", " ")[:19] for text in found.as_labels().astype(str)]


def assert_same_fields_and_days(ours, theirs):
    assert ours.same_as(theirs)
    assert_array_equal(ours.days(), theirs.days())
    for name in CALENDAR_FIELDS:
        assert_array_equal(ours.field(name), theirs.field(name))


@pytest.mark.filterwarnings("ignore::cftime.CFWarning")
@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("origin", ["1582-10-04 18:30", "1582-10-15", "0001-01-01", "-0400-02-28"])
def test_fields_days_and_labels_are_those_of_cftime(calendar, origin):
    minutes = np.r_[np.random.default_rng(0).integers(-(10**9), 10**9, 60), 0:60_000:1000]
    dates = cftime.num2date(minutes, f"minutes since {origin}", calendar)
    found = read(minutes, f"minutes since {origin}", calendar)
    for name in "month", "hour":
        assert found.field(name).tolist() == [getattr(date, name) for date in dates]
    passed = [(date - date.replace(month=1, day=1)).days for date in dates]
    assert (found.field("dayofyear") - 1).tolist() == passed
    days = [date.toordinal() + date.hour / 24 + date.minute / 1440 for date in dates]
    assert_allclose(found.days(), days, rtol=0, atol=1e-9)
    if found.calendar != "standard":
        assert found.as_labels().tolist() == [date.isoformat(" ") for date in dates]
    stored = found.as_coordinate()
    assert_same_fields_and_days(Times.of(stored), found)
    assert cftime.num2date(stored.values, **stored.attrs).tolist() == dates.tolist()


@pytest.mark.parametrize("unit", ["Y", "M", "W", "D", "h", "m", "s", "10ms", "us", "ns"])
def test_datetimes_of_any_unit_are_those_of_pandas(unit):
    dates = np.random.default_rng(0).integers(-(2**62), 2**62, 300).view("M8[ns]")
    dates = dates.astype(f"M8[{unit}]")
    index = pd.DatetimeIndex(dates.astype("M8[ns]"))
    found = Times.of_datetimes(dates)
    for name in CALENDAR_FIELDS:
        assert_array_equal(found.field(name), getattr(xr.DataArray(index).dt, name))
    assert found.as_labels().dtype == ("M8[ns]" if unit == "ns" else "M8[us]")
    assert_array_equal(found.as_labels(), index.values)
    assert_same_fields_and_days(Times.of(found.as_coordinate()), found)


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f4", "i2", "u2", ">i4", "u8"])
@pytest.mark.parametrize("unit", ["years", "months", "weeks", "days", "hours", "s", "ns"])
def test_whole_numbers_of_any_type_are_the_same_times(dtype, unit):
    units = f"{unit} since 1900-01-31 06:00"
    assert read(np.arange(2000).astype(dtype), units).same_as(read(np.arange(2000.0), units))


@pytest.mark.parametrize(
    "days",
    [
        lambda hours: hours / 24,
        lambda hours: (hours / 24).astype("f4"),
        lambda hours: hours.astype("f4") * np.float32(1 / 24),
        lambda hours: np.nextafter(hours / 24, -np.inf),
        lambda hours: np.round(hours / 24, 6),
        lambda hours: hours[0] / 24 + np.r_[0, np.full(len(hours) - 1, 1 / 24).cumsum()],
    ],
)
@pytest.mark.parametrize("first", [-100, 500_000])
def test_noise_in_floats_does_not_change_the_hour(days, first):
    hours = first + np.arange(5000)
    assert read(days(hours), "days since 1950-1-1").same_as(read(hours, "hours since 1950-1-1"))


def test_coarse_floats_that_are_exact_are_not_rounded():
    for quarters in ([1], [3], range(8)):
        days = 2_450_000 + np.array(quarters) / 4
        assert_array_equal(read(days.astype("f4"), "days since 0-1-1", "noleap").days(), days)


@pytest.mark.parametrize(
    ("start", "step", "units"),
    [
        (1_577_836_800 * 10**9, 10_000, "nanoseconds since 1970-01-01"),
        (1_577_836_800, 1e-5, "seconds since 1970-01-01"),
        (0, 1e-5 / 86_400, "days since 2020-01-01"),
    ],
)
def test_a_series_at_100_kilohertz_keeps_its_steps(start, step, units):
    found = read(start + step * np.arange(-500, 500), units)
    assert_allclose(np.diff(found.days_since(found.days().mean())), 1e-5 / 86_400, rtol=1e-5)


def test_days_since_has_the_bits_of_plain_subtraction_where_that_is_exact():
    days = np.random.default_rng(0).integers(-(10**6), 10**6, 500) / 8
    for calendar, day_0 in ("standard", 2_415_021), ("noleap", 693_500):
        found, middle = read(days, "days since 1900-01-01", calendar), (days + day_0).mean()
        assert_array_equal(found.days(), days + day_0)
        assert_array_equal(found.days_since(middle), days + day_0 - middle)


@pytest.mark.parametrize(
    ("values", "units", "calendar", "dates"),
    [
        ([0, 13, -1], "months since 2000-01", None, ["2000-01-01", "2001-02-01", "1999-12-01"]),
        ([0.5, 1.5], "months since 2001-01-01", None, ["2001-01-16 12", "2001-02-15 00"]),
        ([1, 2], "months since 2000-01-31 06:00", "365", ["2000-02-28 06", "2000-03-31 06"]),
        ([1.5], "months since 1960-01-01", "360", ["1960-02-16 00"]),
        ([1, 4, 0.5], "years since 2000-02-29", None, ["2001-02-28", "2004-02-29", "2000-08-29"]),
        ([60.083, 60.167], "Years since 1900", "JULIAN", ["1960-02-01 00", "1960-03-01 00"]),
        (np.float32([1960 + 1 / 12]), "years since 0-1-1", "noleap", ["1960-02-01 00"]),
        ([-(10**6)], "years since 1950-01-01", None, ["-998051-01-01"]),
    ],
)
def test_months_and_years_are_those_of_the_calendar(values, units, calendar, dates):
    for text, date in zip(written(read(values, units, calendar)), dates, strict=True):
        assert text.startswith(date)


def test_a_time_with_bounds_is_at_their_middle():
    bounds = np.array([[0, 31], [59, 31], [np.nan, 90], [90, 120]])
    found = read([31, 59, 75, np.nan], "days since 0001-01-01", "noleap", bounds)
    assert_array_equal(found.days_since(365), [15.5, 45, 75, 105])
    with refused(r"bounds of 3 times .* shape \(4, 2\)"):
        read([1, 2, 3], "days since 2000-01-01", bounds=bounds)


@pytest.mark.parametrize(
    ("values", "units", "calendar", "cause"),
    [
        ([0], "fortnights since 2000-01-01", None, 'unknown unit "fortnights"'),
        ([0], "days since 2000-01-01", "none", 'unknown calendar "none"'),
        ([0], "days since the flood", None, '"the flood", which is not a date'),
        ([0], "days since 2000-02-29", "noleap", "not a date of the noleap calendar"),
        ([0], "days since 1582-10-10", None, "not a date of the standard calendar"),
        ([0, 9.97e36], "days since 2000-01-01", None, "too far to be a date"),
    ],
)
def test_times_that_cannot_be_understood_are_refused(values, units, calendar, cause):
    with refused(cause):
        read(values, units, calendar)


def test_other_coordinates_are_not_times():
    assert read([0], "m") is None
    assert read(["a"], "days since 2000-01-01") is None


@pytest.mark.parametrize(
    "found",
    [
        read([0.5, np.nan, 40], "days since 2000-01-01"),
        read([12, -(2**63), 960], "hours since 2000-01-01"),
        Times.of_datetimes(np.array(["2000-01-01T12", "NaT", "2000-02-10"], "M8[ns]")),
    ],
)
def test_missing_times_stay_missing(found):
    assert found.missing.tolist() == [False, True, False]
    assert_array_equal(found.days_since(720_000, "360_day"), [0.5, np.nan, 39])
    assert found.field("season").tolist() == ["DJF", "", "DJF"]
    assert found.field("month").tolist() == [1, -1, 2]
    assert np.isnat(found.as_labels()).tolist() == [False, True, False]
    assert_array_equal(found.as_coordinate().values, [12, np.nan, 960], strict=True)
    for part in found, found[1:2], found[:0]:
        assert_same_fields_and_days(Times.of(part.as_coordinate()), part)


@pytest.mark.parametrize("ours", CALENDARS)
@pytest.mark.parametrize("theirs", CALENDARS)
def test_another_calendar_has_the_same_dates_without_jumps(ours, theirs):
    dates = [(year, month, 27, 18) for year in (1900, 2000, 2001) for month in range(1, 13)]
    units = "hours since 1999-01-01"

    def dated(calendar):
        each = [cftime.datetime(*date, calendar=calendar) for date in dates]
        return read(cftime.date2num(each, units, calendar), units, calendar)

    assert_array_equal(dated(ours).days(theirs), dated(theirs).days())
    hourly = read(np.arange(20_000), units, ours)
    steps = 24 * np.diff(hourly.days(theirs))
    assert 0.33 < steps.min() <= steps.max() < 3.01
    joined = Times.joined([dated(theirs), hourly])
    assert joined.calendar == dated(theirs).calendar
    assert_array_equal(joined[len(dates) :].days(), hourly.days(theirs))
    for name in ("month", "hour"):
        assert_array_equal(joined[len(dates) :].field(name), hourly.field(name))


def test_picking_and_joining():
    found = read([0, 1, 2, 3], "days since 2000-01-01")
    joined = Times.joined([found[np.array([3, 0])], read([12], "hours since 2000-01-02")])
    assert len(joined) == 3
    assert joined.same_as(read([3, 0, 1.5], "days since 2000-01-01", "proleptic_gregorian"))
    assert not joined.same_as(found[:3])
    assert not found.same_as(found[:3])
    assert not found.same_as(read([0, 1, 2, 3], "days since 1999-12-19", "julian"))


@pytest.mark.parametrize(
    ("step", "unit"),
    [("3D", "days"), ("90min", "minutes"), ("10ms", "milliseconds"), ("7ns", "nano")],
)
def test_xarray_reads_the_coordinate(step, unit):
    index = pd.date_range("2021-03-05", periods=50, freq=step)
    stored = Times.of_datetimes(index.values).as_coordinate()
    assert stored.values.dtype == np.int64
    assert stored.attrs["units"].startswith(unit)
    decoded = xr.decode_cf(xr.Dataset(coords={"time": ("time", stored.values, stored.attrs)}))
    assert_array_equal(decoded.time, index)


def test_labels_in_a_model_calendar_show_fractions_of_seconds():
    found = read([0, 1500, 1_000_000, np.nan], "ns since 2000-02-30", "360_day")
    ends = ["", ".000001500", ".001000"]
    assert found.as_labels().tolist() == [*(f"2000-02-30 00:00:00{end}" for end in ends), ""]


def test_the_coordinate_keeps_the_local_clock_across_daylight_saving():
    index = pd.date_range("2020-01-01", periods=2000, freq="7h", tz="America/St_Johns")[::-1]
    found = Times.of_datetimes(index.values, index.tz_localize(None).values - index.values)
    assert_array_equal(found.field("hour"), index.hour)
    stored = found.as_coordinate()
    assert_same_fields_and_days(Times.of(stored), found)
    assert Times.of(Coordinate(stored.values[900:], stored.attrs)).same_as(found[900:])


def test_the_coordinate_of_one_instant_in_two_zones_follows_the_local_clocks():
    found = Times.of_datetimes(np.zeros(2, "M8[s]"), np.array([1, 9], "m8[h]"))
    assert Times.of(found.as_coordinate()).field("hour").tolist() == [1, 9]
