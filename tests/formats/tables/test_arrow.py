"""Arrow tables, record batches and polars frames in memory."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streampca
from tests.public import refused
from tests.stores.contract import check_memory, check_source, labels, warnings_of

NAN = np.nan
DATA = np.random.default_rng(0).normal(size=(30, 4))


def in_chunks(columns):
    table = pa.table(columns)
    return pa.concat_tables([table[:2], table[2:2], table[2:]])


KINDS = {
    "table": in_chunks,
    "record batch": pa.record_batch,
    "polars": lambda columns: pl.from_arrow(in_chunks(columns), rechunk=False),
}


@pytest.fixture(params=KINDS.values(), ids=KINDS)
def held(request):
    return request.param


def test_numbers_are_named_features_and_the_rest_are_labels(held):
    columns = {
        "city": ["Oslo", None, "Rio"],
        "count": [1, None, 3],
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
        "wet": [True, False, True],
        "day": pa.array([1, 2, 3], pa.date32()),
        "size": np.float32([0.5, 1.5, 2.5]),
    }
    source = streampca.open(held(columns))
    check_source(source, [[1, 1, 0.5], [NAN, 0, 1.5], [3, 1, 2.5]])
    assert source.feature_names == ("count", "wet", "size")
    assert warnings_of(source) == ()
    assert labels(source, "city").tolist() == ["Oslo", "", "Rio"]
    assert labels(source, "kind").tolist() == ["a", "b", "a"]
    check_source(streampca.open(held(columns), columns="size,3"), [[0.5, 1], [1.5, 0], [2.5, 1]])


def test_a_model_finds_its_columns_in_any_order(held):
    model = streampca.fit(held(dict(zip("wxyz", DATA.T, strict=True))), 2)
    turned = held(dict(zip("zyxw", DATA.T[::-1], strict=True)))
    expected = (DATA - DATA.mean(0)) @ model.components.T
    np.testing.assert_allclose(model.project(turned), expected, atol=1e-12)


@pytest.mark.parametrize("kind", [pa.list_(pa.int8()), pa.list_(pa.int8(), 2)])
def test_a_column_of_lists_is_the_matrix(held, kind):
    table = held({"id": range(4), "v": pa.array([[1, 2], [3, 4], None, [5, None]], kind)})
    check_source(streampca.open(table), [[1, 2], [3, 4], [NAN, NAN], [5, NAN]])
    check_source(streampca.open(table, dataset="v", columns=[1]), [[2], [4], [NAN], [NAN]])
    assert streampca.open(table[:2]).dtype == np.int8


def test_empty_and_uneven_lists(held):
    check_source(streampca.open(held({"v": [[1, 2], [], [3, 4]]})), [[1, 2], [NAN, NAN], [3, 4]])
    with refused(match="row 2 has 1 numbers"):
        streampca.open(held({"v": [[1, 2], [3, 4], [5]]}))[:]


def test_stray_text_is_named(held):
    with refused(match='row 1, column "x"'):
        streampca.open(held({"x": ["1", "?", "3"], "y": [1, 2, 3]}))


def test_a_table_is_never_copied_whole(held):
    columns = dict(zip("abcdefgh", np.ones((8, 100_000)), strict=True))
    matrix = streampca.open(held(columns)).matrix
    assert matrix.footprint(0, 1000) < matrix.stored_size
    check_memory(matrix, 0, 10_000)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_the_stamp_follows_the_values(make):
    first, same, other = (
        streampca.open(make({"x": [1.0, 2.0], "y": [3, last]})).matrix.stamp() for last in (4, 4, 5)
    )
    assert first == same != other


def test_what_an_array_could_hold_is_still_read():
    twice = pa.table(list(DATA.T), names=list("aabb"))
    check_source(streampca.open(twice), DATA)
    wide = pl.DataFrame({"x": pl.Series([1, 2], dtype=pl.Int128), "y": [3, 4]})
    check_source(streampca.open(wide), [[1, 3], [2, 4]])
    model = streampca.fit(pd.DataFrame(DATA, columns=list("wxyz")), 2)
    np.testing.assert_allclose(model.project(pl.DataFrame(DATA)), model.project(DATA))


def test_polars_keeps_its_names_without_pyarrow(monkeypatch):
    monkeypatch.setattr("streampca._format_table.find_spec", lambda name: None)
    source = streampca.open(pl.DataFrame(DATA, schema=list("wxyz")))
    assert source.feature_names == tuple("wxyz")
    check_source(source, DATA)


def test_a_polars_series_is_one_feature():
    check_source(streampca.open(pl.Series([1, None, 3])), [[1], [NAN], [3]])
