"""Labels are compared by their values, and each takes only its own length."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow
import pytest
import xarray as xr

import streampca
from streampca._axes import texts
from streampca._source.align import as_text
from streampca._source.arrow_labels import from_numpy
from tests.oracle import samples


def test_equal_numbers_are_spelt_alike_and_codes_are_left_alone():
    assert as_text(np.array([1.0, 10.0, 0.0, -2.0, 1.5])).tolist() == ["1", "10", "0", "-2", "1.5"]
    assert as_text(texts(["1.00", "007", "100", "v1.0"])).tolist() == ["1", "007", "100", "v1.0"]


def test_a_batch_is_the_same_whether_a_file_has_it_as_a_number_or_as_text():
    x = samples(40, 3)
    parts = (
        pd.DataFrame(x[:20]).assign(b=[1.0, 2.0] * 10),
        pd.DataFrame(x[20:]).assign(b=[*"12X2"] * 5),
    )
    whole = pd.DataFrame(x).assign(b=[*"12"] * 10 + [*"12X2"] * 5)
    joined, wanted = (streampca.fit(it, columns="0:3", steps="anomaly=b") for it in (parts, whole))
    np.testing.assert_allclose(joined.explained_variance, wanted.explained_variance)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_one_long_label_does_not_widen_the_others(tmp_path, suffix):
    names = ["é" * 5000, *(f"s{at}" for at in range(1, 5000))]
    frame = pd.DataFrame(samples(5000, 3), names, [*"abc"]).assign(g=["y" * 5000] + ["a"] * 4999)
    getattr(frame, f"to_{suffix[1:]}")(path := tmp_path / f"x{suffix}")
    source = streampca.open(path, columns="a,b,c")
    tracemalloc.start()
    try:
        model = streampca.fit(source, 2, steps="anomaly=g", rows=names[:50])
        scores = model.project(source, rows=names[:2], keep_labels=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(scores.index) == names[:2]
    assert peak < 20e6  # With a fixed width, each copy of a column would take 100 MB.


def test_the_names_of_many_features_count_towards_the_budget():
    values = np.ones((4, 200_000), "f4").cumsum(0)
    named = xr.DataArray(values, {"v": [f"{at:0100}" for at in range(200_000)]}, ("s", "v"))
    streampca.fit(values, 1, memory="40MB")
    with pytest.raises(streampca.StreamPCAError, match="memory="):
        streampca.fit(named, 1, memory="40MB")


def test_stored_scores_number_their_components_as_the_maps_do(tmp_path):
    field = xr.DataArray(samples(20, 4), dims=("time", "x"))
    model = streampca.fit(field, 3)
    model.project(field, out=tmp_path / "scores.nc")
    stored = xr.load_dataset(tmp_path / "scores.nc")
    assert stored.component.values.tolist() == model.to_xarray().component.values.tolist()


@pytest.mark.parametrize(
    "values",
    [
        np.arange(22)[::2],
        np.arange(11, dtype="f4"),
        np.arange(11) % 3 == 0,
        np.array(["2020-01-01"] * 10 + ["NaT"], "M8[us]"),
        texts(["", "é" * 300, *"abcdefghi"]),
    ],
)
@pytest.mark.parametrize("mask", [None, np.arange(11) % 4 == 2])
def test_an_arrow_array_made_from_buffers_is_the_one_that_pyarrow_makes(values, mask):
    given = values.tolist() if values.dtype.kind == "T" else values
    found, wanted = from_numpy(values, mask), pyarrow.array(given, mask=mask)
    found.validate(full=True)
    assert (found.type, found.to_pylist()[:10]) == (wanted.type, wanted.to_pylist()[:10])
    assert found[10].is_valid == (values.dtype.kind != "M" and mask is None)


def test_text_labels_in_an_order_that_crashes_numpys_sort_are_grouped_and_matched():
    """Two sorted runs of text drive NumPy's default sort into a heapsort that it cannot do."""
    names = sorted(f"c{at}" for at in range(1500))
    x = np.random.default_rng(0).normal(size=(3000, 4))
    frame = pd.DataFrame(x, columns=list("abcd")).assign(pair=names * 2)
    model = streampca.fit(frame, 1, steps="anomaly=pair")
    within = (x[:1500] - x[1500:]) / 2
    np.testing.assert_allclose(model.total_variance, 2 * (within**2).sum() / 2999)
    table = frame[:1500].set_index("pair")
    joined = streampca.open([table[["a", "b"]], table[["c", "d"]][::-1]])
    np.testing.assert_array_equal(joined, x[:1500])
