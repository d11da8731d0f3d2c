"""Parquet outputs, as pyarrow, pandas and polars read them; and scores of unit length."""

import re

import numpy as np
import pandas
import polars
import pyarrow
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import parquet

import streampca
from tests.output.outputs import DATA, load, snapshot
from tests.public import refused

MODEL = streampca.fit(DATA, 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8"])
def test_scores_are_one_column_of_lists_that_recover_reads(out, dtype):
    found, scores = MODEL.project(DATA, out=out, dtype=dtype), MODEL.project(DATA, dtype=dtype)
    lists = pyarrow.list_(pyarrow.from_numpy_dtype(dtype), 3)
    assert parquet.read_schema(out) == pyarrow.schema({"scores": lists})
    assert_array_equal(np.stack(pandas.read_parquet(out).scores), scores, strict=True)
    assert_array_equal(np.asarray(found), scores, strict=True)
    assert_array_equal(MODEL.recover(out), MODEL.recover(scores))


def test_the_file_says_what_made_it(out):
    MODEL.project(DATA, out=out, out_dataset="pcs")
    assert_array_equal(polars.read_parquet(out)["pcs"].to_numpy(), MODEL.project(DATA))
    assert pandas.read_parquet(out).attrs["streampca_kind"] == "scores"
    with pytest.raises(ValueError, match="another model"):
        streampca.fit(DATA[:30], 3).recover(out)
    found = MODEL.outliers(DATA, out=out, overwrite=True)
    frame = pandas.read_parquet(out)
    assert (list(frame), frame.attrs["q_limit"]) == (["t2", "q"], found.q_limit)
    assert_array_equal(np.ravel(found.q), frame.q)


def test_named_features_come_back_as_columns(out):
    frame = pandas.DataFrame(DATA, columns=list("abcdef"))
    streampca.fit(frame, 6).denoise(frame, out=out)
    pandas.testing.assert_frame_equal(pandas.read_parquet(out), frame)


def test_row_groups_fit_the_budget(out):
    data = np.tile(DATA, (2000, 1))
    MODEL.project(data, out=out, memory="8MB")
    assert parquet.read_metadata(out).num_row_groups == 5
    assert_allclose(load(out), MODEL.project(data), atol=1e-12)


def test_too_many_columns_for_the_budget_are_refused_before_the_work(out):
    names = {"gene": list(map(str, range(9000)))}
    wide = xarray.DataArray(np.tile(DATA[:5], 1500), names, ("cell", "gene"))
    model = streampca.fit(wide, 2)
    with refused(match="the budget is 16 MB") as refusal:
        model.denoise(wide, out=out, memory="16MB")
    assert not snapshot(out.parent)
    suggested = re.search('memory="(.*?)"', str(refusal.value))[1]
    assert model.denoise(wide, out=out, memory=suggested).shape == (5, 9000)


def test_normalized_scores_have_unit_length(out):
    model = streampca.fit(DATA, 3, center=False, missing="drop")
    data = np.vstack([DATA, np.zeros(6), np.full(6, np.nan)])
    scores, units = model.project(data), model.project(data, normalize=True)
    assert_allclose(units[:50], scores[:50] / np.linalg.norm(scores[:50], axis=1, keepdims=True))
    assert_array_equal(units[50:], [[0] * 3, [np.nan] * 3])
    model.project(data, out=out, normalize=True)
    assert_array_equal(load(out), units)
    with pytest.raises(ValueError, match="`normalize=True`"):
        model.recover(out)
    with refused(match="int8 cannot hold"):
        model.project(data, normalize=True, dtype="int8")
