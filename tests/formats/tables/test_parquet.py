import os
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streampca
from tests.public import refused
from tests.stores.contract import (
    arrays_in,
    check_source,
    info,
    labels,
    read_all,
    warnings_of,
)

NAN = np.nan
DATA = np.random.default_rng(0).normal(size=(700, 19)).astype(np.float32)


@pytest.fixture
def save(tmp_path):
    def save(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "t.parquet", **options)
        return tmp_path / "t.parquet"

    return save


@pytest.mark.parametrize("rows", [50, 333, None])
@pytest.mark.parametrize("large", [False, True])
def test_plain_columns_in_any_row_groups(save, monkeypatch, rows, large):
    if large:
        monkeypatch.setattr("streampca._formats.tables.parquet._PER_COLUMN", 1)
        monkeypatch.setattr("streampca._formats.tables.parquet._BATCH", 1)
    path = save({f"c.{index}": column for index, column in enumerate(DATA.T)}, row_group_size=rows)
    assert info(path)["format"] == "Parquet"
    source = streampca.open(path)
    assert (source.dtype, source.matrix.portable, warnings_of(source)) == (np.float32, True, ())
    check_source(source, DATA)
    check_source(streampca.open(path, columns=["c.7", 2]), DATA[:, [7, 2]])


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 19)]
)
def test_a_list_column_is_the_matrix(save, monkeypatch, kind):
    monkeypatch.setattr("streampca._formats.tables.parquet._BATCH", 5000)
    path = save({"id": range(700), "e": pa.array(list(DATA), kind)}, row_group_size=300)
    source = streampca.open(path)
    assert source.dtype == np.float32
    assert warnings_of(source) == ()
    check_source(source, DATA)
    check_source(streampca.open(path, dataset="e", columns="3:5"), DATA[:, 3:5])
    assert arrays_in(path) == [("e", (700, 19), np.float32), ("", (700, 1), np.int64)]


def test_lists_of_lists_and_tensors_are_samples_with_a_shape(save):
    cube = DATA[:9, :6].reshape(9, 2, 3).copy()
    check_source(
        streampca.open(save({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(cube)})), cube
    )
    cells = [None, [None, [1, 2, 3]], *cube[2:].tolist()]
    cube[0], cube[1] = NAN, [[NAN] * 3, [1, 2, 3]]
    source = streampca.open(save({"e": cells}, row_group_size=4))
    assert source.feature_shape == (2, 3)
    check_source(source, cube)
    with refused(match="row 9 has 1 numbers where the first list has 3"):
        read_all(streampca.open(save({"e": [*cells, [[1, 2, 3], [4]]]})))


def test_a_folder_of_parts_is_one_table(tmp_path):
    pd.DataFrame({"x": [1.0, 2], "k": ["a", "b"]}).to_parquet(tmp_path, partition_cols=["k"])
    assert streampca.open(tmp_path)[:].tolist() == [[1], [2]]
    pd.DataFrame({"x": [3]}).to_parquet(tmp_path / "more.parquet")
    with refused(match=r"other columns or types.*/\*\*/\*\.parquet"):
        streampca.open(tmp_path)
    assert streampca.open(tmp_path / "**/*.parquet")[:].tolist() == [[1], [2], [3]]


@pytest.mark.parametrize("statistics", [True, False])
def test_nulls_are_missing(save, statistics):
    columns = {"i": [1, None], "b": [None, True], "d": [Decimal("1.5"), None], "t": [True, False]}
    source = streampca.open(save(columns, write_statistics=statistics))
    check_source(source, [[1, NAN, 1.5, 1], [NAN, 1, NAN, 0]])
    path = save({"e": [None, [1, 2], [], [None, 4]]}, write_statistics=statistics)
    check_source(streampca.open(path), [[NAN, NAN], [1, 2], [NAN, NAN], [NAN, 4]])


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "?"])
def test_types_are_kept(save, dtype):
    data = np.array([[0, 1], [1, 1]], dtype)
    source = streampca.open(save({"a": data[:, 0], "b": data[:, 1]}))
    assert source.dtype == dtype
    check_source(source, data)


def test_a_shard_without_rows(save):
    check_source(streampca.open(save({"a": np.empty(0)})), np.empty((0, 1)))


def test_labels_and_the_pandas_index_are_left_out(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 3], "zip": ["007", "008", None]}, index=[5, 9, 2])
    frame["day"], frame["kind"] = pd.Timestamp("2020-01-01"), pd.Categorical(["a", "b", "a"])
    frame["cluster"] = pd.Categorical([1, 2, 1])
    frame.to_parquet(path := tmp_path / "no_suffix")
    source = streampca.open(path)
    check_source(source, [[1], [2], [3]])
    assert warnings_of(source) == ()
    assert labels(streampca.open(path), "kind").tolist() == ["a", "b", "a"]
    assert labels(streampca.open(path), "x").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [[1.0]], "b": [[2.0]]}, {}, '`dataset="a"`'),
        ({"a": [1.0]}, {"dataset": "a"}, "does not hold lists"),
        ({"a": [1.0]}, {"dataset": "b"}, 'no column "b"'),
        ({"a": [1.0]}, {"delimiter": ";"}, "does not apply"),
        ({"a": [1, 2, 3], "b": ["1.5", "?", "2"]}, {}, 'row 1, column "b"'),
    ],
)
def test_what_cannot_be_opened_is_named(save, columns, options, message):
    with refused(match=message):
        streampca.open(save(columns), **options)


def test_a_list_of_another_length_is_named(save):
    source = streampca.open(save({"e": [[1, 2], [3, 4], [5]]}, row_group_size=2))
    with refused(match="t.parquet:e, row 2 has 1 numbers"):
        check_source(source, [[1, 2], [3, 4], [5, 0]])


def test_a_truncated_file_is_named_and_changes_the_stamp(save):
    path = save({"a": DATA[:, 0]})
    source = streampca.open(path)
    stamp = source.matrix.stamp()
    os.truncate(path, 1000)
    assert source.matrix.stamp() != stamp
    with refused(match="t.parquet cannot be read"):
        streampca.open(path)


def test_a_footer_is_parsed_once_and_shards_are_read_in_turn(save, monkeypatch):
    path = save({f"c{at}": column for at, column in enumerate(DATA.T)}, row_group_size=50)
    source, parsed, reader = streampca.open(path), [], pq.ParquetFile

    def counting(stream, metadata, **options):
        parsed.append(metadata is None)
        return reader(stream, metadata=metadata, **options)

    monkeypatch.setattr(pq, "ParquetFile", counting)
    mean = streampca.fit(source, 2, solver="krylov").mean
    np.testing.assert_allclose(mean, DATA.mean(0, dtype=float), atol=1e-6)
    assert set(parsed) == {False}
    check_source(streampca.open([path, path]), np.vstack([DATA, DATA]))
