"""Times of different units and origins are joined exactly, in every calendar."""

import cftime
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import streampca
from streampca._axes import Coordinate
from streampca._source.times import in_common_units, in_units_of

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
