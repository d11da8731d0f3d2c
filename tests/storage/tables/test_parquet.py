import os
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streampca
from streampca._errors import InputError
from streampca._storage.reading import Reading
from streampca._storage.tables import is_table, open_table, parquet, table_candidates, table_column
from tests.storage.contract import check_matrix, read_all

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
        monkeypatch.setattr(parquet, "_PER_COLUMN", 1)
        monkeypatch.setattr(parquet, "_BATCH", 1)
    path = save({f"c.{index}": column for index, column in enumerate(DATA.T)}, row_group_size=rows)
    assert is_table(path)
    matrix = open_table(path, Reading())
    assert (matrix.dtype, matrix.portable, matrix.doubts) == (np.float32, True, ())
    check_matrix(matrix, DATA)
    check_matrix(open_table(path, Reading(columns=["c.7", 2])), DATA[:, [7, 2]])


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 19)]
)
def test_a_list_column_is_the_matrix(save, monkeypatch, kind):
    monkeypatch.setattr(parquet, "_BATCH", 5000)
    path = save({"id": range(700), "e": pa.array(list(DATA), kind)}, row_group_size=300)
    matrix = open_table(path, Reading())
    assert matrix.dtype == np.float32
    assert 'left out "id"' in matrix.doubts[0]
    check_matrix(matrix, DATA)
    check_matrix(open_table(path, Reading(dataset="e", columns="3:5")), DATA[:, 3:5])
    assert table_candidates(path) == [("e", (700, 19), np.float32), ("", (700, 1), np.int64)]


def test_lists_of_lists_and_tensors_are_samples_with_a_shape(save):
    cube = DATA[:9, :6].reshape(9, 2, 3).copy()
    check_matrix(
        open_table(save({"e": pa.FixedShapeTensorArray.from_numpy_ndarray(cube)}), Reading()), cube
    )
    cells = [None, [None, [1, 2, 3]], *cube[2:].tolist()]
    cube[0], cube[1] = NAN, [[NAN] * 3, [1, 2, 3]]
    matrix = open_table(save({"e": cells}, row_group_size=4), Reading())
    assert matrix.axes.feature_shape == (2, 3)
    check_matrix(matrix, cube)
    with pytest.raises(InputError, match="row 9 has 1 numbers where the first list has 3"):
        read_all(open_table(save({"e": [*cells, [[1, 2, 3], [4]]]}), Reading()))


def test_a_folder_of_parts_names_the_pattern_that_joins_them(tmp_path):
    pd.DataFrame({"x": [1.0, 2], "k": ["a", "b"]}).to_parquet(tmp_path, partition_cols=["k"])
    with pytest.raises(InputError, match=r"/\*\*/\*\.parquet"):
        streampca.open(tmp_path)
    assert streampca.open(tmp_path / "**/*.parquet")[:].tolist() == [[1], [2]]


@pytest.mark.parametrize("statistics", [True, False])
def test_nulls_are_missing(save, statistics):
    columns = {"i": [1, None], "b": [None, True], "d": [Decimal("1.5"), None], "t": [True, False]}
    matrix = open_table(save(columns, write_statistics=statistics), Reading())
    check_matrix(matrix, [[1, NAN, 1.5, 1], [NAN, 1, NAN, 0]])
    path = save({"e": [None, [1, 2], [], [None, 4]]}, write_statistics=statistics)
    check_matrix(open_table(path, Reading()), [[NAN, NAN], [1, 2], [NAN, NAN], [NAN, 4]])


@pytest.mark.parametrize("dtype", ["u1", "i8", "f2", "?"])
def test_types_are_kept(save, dtype):
    data = np.array([[0, 1], [1, 1]], dtype)
    matrix = open_table(save({"a": data[:, 0], "b": data[:, 1]}), Reading())
    assert matrix.dtype == dtype
    check_matrix(matrix, data)


def test_a_shard_without_rows(save):
    check_matrix(open_table(save({"a": np.empty(0)}), Reading()), np.empty((0, 1)))


def test_labels_and_the_pandas_index_are_left_out(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 2, 3], "zip": ["007", "008", None]}, index=[5, 9, 2])
    frame["day"], frame["kind"] = pd.Timestamp("2020-01-01"), pd.Categorical(["a", "b", "a"])
    frame["cluster"] = pd.Categorical([1, 2, 1])
    frame.to_parquet(path := tmp_path / "no_suffix")
    matrix = open_table(path, Reading())
    check_matrix(matrix, [[1], [2], [3]])
    assert '"zip", "day", "kind", "cluster"' in matrix.doubts[0]
    assert table_column(path, Reading(), "kind").tolist() == ["a", "b", "a"]
    assert table_column(path, Reading(), "x").tolist() == [1, 2, 3]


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
    with pytest.raises(InputError, match=message):
        open_table(save(columns), Reading(**options))


def test_a_list_of_another_length_is_named(save):
    matrix = open_table(save({"e": [[1, 2], [3, 4], [5]]}, row_group_size=2), Reading())
    with pytest.raises(InputError, match="t.parquet:e, row 2 has 1 numbers"):
        check_matrix(matrix, [[1, 2], [3, 4], [5, 0]])


def test_a_truncated_file_is_named_and_changes_the_stamp(save):
    path = save({"a": DATA[:, 0]})
    matrix = open_table(path, Reading())
    stamp = matrix.stamp()
    os.truncate(path, 1000)
    assert matrix.stamp() != stamp
    with pytest.raises(InputError, match="t.parquet cannot be read"):
        open_table(path, Reading())
