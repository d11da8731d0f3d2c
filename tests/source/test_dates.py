"""Dates in text are read as pandas reads them when it is told their format, or are refused."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streampca._source.dates import read_dates
from tests.public import refused

STRINGS = np.dtypes.StringDType()
DATES = pd.to_datetime(np.random.default_rng(0).integers(-(2**61), 2**62, 400))


def read(*cells):
    return read_dates(np.array(cells, object), '"date"')


@pytest.mark.parametrize("dtype", [str, object, STRINGS])
@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m",
        "%Y-%m-%d",
        "%Y-%m-%dT%H",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S,%f UTC",
        "%Y%m%dT%H%M%S",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y, %H:%M",
        " %d-%m-%Y ",
    ],
)
def test_spellings(form, dtype):
    texts = DATES.strftime(form)
    found = read_dates(np.array(list(texts), dtype), "date")
    assert_array_equal(found.as_labels(), pd.to_datetime(texts, format=form).values)


@pytest.mark.parametrize(
    "form",
    [
        "{0.year}-{0.month}-{0.day} {0.hour}:{0.minute}",
        "{0.month}/{0.day}/{0.year} {0.hour}:{0:%M}",
        "{0.day}.{0.month}.{0.year} {0:%I:%M%p}",
    ],
)
def test_fields_need_no_padding(form):
    assert_array_equal(read(*map(form.format, DATES)).as_labels(), DATES.floor("min").values)


def test_fractions_of_any_length_are_exact_to_the_nanosecond():
    texts = [f"2020-01-13 10:00:00.{'123456789999'[:length]}" for length in range(1, 13)]
    assert_array_equal(read(*texts).as_labels(), np.array(texts, "M8[ns]"))
    assert_array_equal(read(*DATES).as_labels(), DATES.values)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/St_Johns"])
@pytest.mark.parametrize("form", [str, pd.Timestamp.isoformat, "{:%d/%m/%Y %H:%M %z}".format])
def test_fields_are_local_and_elapsed_time_ignores_daylight_saving(zone, form):
    index = pd.date_range("2020-01-01", periods=1500, freq="7h", tz=zone)
    found = read(*map(form, index))
    for name in ("month", "dayofyear", "hour"):
        assert_array_equal(found.field(name), getattr(index, name))
    assert_allclose(
        found.days_since(2_440_588), index.values.astype("M8[s]").view("i8") / 86_400, 1e-14
    )


def test_the_end_of_a_day_is_the_start_of_the_next():
    assert read("2020-01-31 24:00", "2016-12-31T23:59:60Z").same_as(read("2020-02", "2017-01"))


@pytest.mark.parametrize(("last", "month"), [("13/02/2020", 2), ("02/13/2020", 1)])
def test_the_last_of_many_cells_can_decide_the_order(last, month):
    assert read(*["01/02/2020"] * 40_000, last).field("month")[0] == month


def test_dates_that_have_one_reading_are_not_ambiguous():
    assert read("01.02.2020", "01.03.2020").field("month").tolist() == [2, 3]
    assert read("01/01/2020", "02/02/2020").field("month").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2020", "01/02/2020"], '"01/02/2020" in row 1.*day first or.*month first'),
        (["1-2-2020", "NA"], "ambiguous"),
        (["13/01/2020", "01/13/2020"], '"01/13/2020" in row 1, whose day and month'),
        (["01/13/2020", "02/30/2020"], '"02/30/2020" in row 1, which is not a date'),
        (["2020-02-30"], '"2020-02-30" in row 0, which is not a date'),
        (["2020-02-28", "1900-02-29", "soon"], '"1900-02-29" in row 1'),
        (["soon", "2020-02-28", "2020-02-29"], '"soon" in row 0'),
        (["2020-01-01"] * 20_000 + ["2020-13-01"], '"2020-13-01" in row 20000'),
        (["2020-01-01", "2020-01-00"], "row 1"),
        (["2020-01-01", "2020-01-0ı"], "row 1"),
        (["2020-01-01 24:01"], "not a date"),
        (["2020-01-01 10:60"], "not a date"),
        (["2020-01-01 13:00 PM"], "not a date"),
        (["13/01/20"], "ambiguous because its year has two digits"),
        (["13.01.2020", "14.01.20"], '"14.01.20" in row 1.*two digits'),
    ],
)
def test_bad_and_ambiguous_dates_are_refused(cells, message):
    with refused(f'^"date" has .*{message}.*YYYY-MM-DD'):
        read(*cells)


def test_missing_cells():
    cells = ["", " ", "NA", "NaT", "nan", None, np.nan, pd.NA, pd.NaT] * 2
    assert read(*cells, "13/01/2020").missing.tolist() == [True] * len(cells) + [False]
    nullable = np.array([None, "2020-01-13"], np.dtypes.StringDType(na_object=None))
    assert read_dates(nullable, "date").missing.tolist() == [True, False]


@pytest.mark.parametrize(
    "cells",
    [
        [],
        ["NA", ""],
        ["a", "b", "2020-01-01"],
        ["2020", "2021"],
        ["2020.01", "2020.02"],
        ["1234-56-78", "2019-20"],
        ["1.2.10", "1-2-10"],
        [1.5, 2],
    ],
)
def test_other_columns_are_not_dates(cells):
    assert read(*cells) is None


@pytest.mark.parametrize("dtype", [object, STRINGS])
def test_one_long_cell_does_not_multiply_memory(dtype):
    texts = np.array(["2020-01-13"] * 5000 + ["x" * 20_000], dtype)
    tracemalloc.start()
    try:
        with refused('has "x{64}" in row 5000'):
            read_dates(texts, "date")
        assert tracemalloc.get_traced_memory()[1] < 8e6
    finally:
        tracemalloc.stop()
