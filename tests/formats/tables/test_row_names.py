"""Row names, which name the features of a table that has a sample in each column."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streampca
from streampca._source.reading import Reading
from streampca._stores.detect import open_item
from streampca._stores.files import File

DATA = np.random.default_rng(0).normal(size=(4, 12))
GENES = ("TP53", "MYC", "EGFR", "KRAS")
FRAME = pd.DataFrame(DATA, GENES, [f"cell{at}" for at in range(12)])


def saved(method, name, **options):
    def save(frame, folder):
        getattr(frame, method)(folder / name, **options)
        return folder / name

    return save


WITH_INDEX = {
    "frame": lambda frame, folder: frame,
    "arrow": lambda frame, folder: pa.table(frame),
    "csv": saved("to_csv", "t.csv"),
    "parquet": saved("to_parquet", "t.parquet"),
    "hdf5": saved("to_hdf", "t.h5", key="t", mode="w"),
    "hdf5 table": saved("to_hdf", "t.h5", key="t", mode="w", format="table"),
}
WITH_COLUMN = {
    "frame": lambda frame, folder: frame,
    "polars": lambda frame, folder: pl.from_pandas(frame),
    "csv": saved("to_csv", "t.csv", index=False),
    "numbered csv": saved("to_csv", "t.csv"),
    "parquet": saved("to_parquet", "t.parquet"),
}


def opened(data):
    return open_item(File.at(data) if hasattr(data, "is_file") else data)


@pytest.mark.parametrize("store", WITH_INDEX.values(), ids=WITH_INDEX)
@pytest.mark.parametrize(
    ("index", "names"),
    [
        (list(GENES), list(GENES)),
        ([900, 902, 904, 910], [900, 902, 904, 910]),
        (range(4), [0, 1, 2, 3]),
        (pd.MultiIndex.from_product([["a", "b"], [1, 2]]), ["a/1", "a/2", "b/1", "b/2"]),
    ],
    ids=["text", "numbers", "none", "nested"],
)
def test_row_names_name_the_features(store, index, names, tmp_path):
    data = store(FRAME.set_axis(index), tmp_path)
    with opened(data) as table:
        assert table.row_names(Reading()).tolist() == names
    expected = None if isinstance(index, range) else tuple(map(str, names))
    assert streampca.open(data, sample_axes=1).feature_names == expected


@pytest.mark.parametrize("store", WITH_COLUMN.values(), ids=WITH_COLUMN)
def test_so_does_the_only_column_of_text(store, tmp_path):
    frame = FRAME.reset_index(names="gene")
    for columns in (None, "1:"):
        source = streampca.open(store(frame, tmp_path), sample_axes=1, columns=columns)
        assert source.feature_names == GENES
    assert streampca.open(store(frame.assign(n="x"), tmp_path), sample_axes=1).feature_names is None


@pytest.mark.parametrize("store", WITH_INDEX.values(), ids=WITH_INDEX)
def test_rows_in_another_order_are_matched(store, tmp_path):
    model = streampca.fit(FRAME, 2, sample_axes=1)
    scores = model.project(store(FRAME[::-1], tmp_path))
    np.testing.assert_allclose(scores, (DATA.T - DATA.mean(1)) @ model.components.T, atol=1e-12)


def test_a_table_says_what_dataset_may_name(tmp_path):
    lists = pd.DataFrame({"v": list(DATA), "x": range(4)})
    for kind, frame, held in [
        ("frame", lists, ["v"]),
        ("arrow", lists, ["v"]),
        ("parquet", lists, ["v"]),
        ("hdf5", FRAME, ["t"]),
        ("csv", FRAME, []),
    ]:
        with opened(WITH_INDEX[kind](frame, tmp_path)) as table:
            assert [name for name in ("v", "x", "t", "cell0") if table.holds(name)] == held


@pytest.mark.parametrize("kind", ["hdf5", "hdf5 table"])
def test_dates_that_are_stored_as_counts_are_the_names_that_a_frame_has(kind, tmp_path):
    data = WITH_INDEX[kind](FRAME.set_axis(pd.date_range("2020", periods=4)), tmp_path)
    names = streampca.open(data, sample_axes=1).feature_names
    assert names == tuple(map(str, pd.date_range("2020", periods=4)))
