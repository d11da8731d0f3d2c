import pickle
from decimal import Decimal

import h5py
import numpy as np
import pandas as pd
import pytest

import streampca
from streampca._formats.tables.pandas_pickles import plain_value
from tests.public import refused
from tests.stores.contract import arrays_in, check_source, info, labels, warnings_of

NAN = np.nan
DATA = np.random.default_rng(0).normal(size=(30, 4))
FORMATS = pytest.mark.parametrize("format", ["fixed", "table"])


def mixed():
    return pd.DataFrame(
        {
            "x": [1.5, NAN],
            "name": ["é", "b"],
            "count": [3, 4],
            "day": pd.to_datetime(["2020", "2021"]),
            "größe": [5.0, 6.0],
            "flag": [True, False],
        },
        index=[10, 20],
    )


def check_mixed(source):
    assert source.feature_names == ("x", "count", "größe", "flag")
    assert warnings_of(source) == ()
    check_source(source, [[1.5, 3, 5, 1], [NAN, 4, 6, 0]])


@pytest.mark.parametrize("backend", [None, "numpy_nullable", "pyarrow"])
def test_a_frame_gives_its_numbers_in_order(backend):
    frame = mixed().convert_dtypes(dtype_backend=backend) if backend else mixed()
    check_mixed(streampca.open(frame))
    assert labels(streampca.open(frame), "name").tolist() == ["é", "b"]
    assert labels(streampca.open(frame), "count").tolist() == [3, 4]


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None], "Int8"),
        pd.array([True, None], "boolean"),
        pd.array([1, None], "int32[pyarrow]"),
        pd.arrays.SparseArray([1, NAN]),
        np.array([Decimal(1), pd.NA], object),
    ],
)
def test_missing_values_of_any_type_are_nan(column):
    check_source(streampca.open(pd.DataFrame({"a": column})), [[1], [NAN]])


def test_a_column_of_arrays_is_the_matrix():
    frame = pd.DataFrame({"text": "t", "e": [*DATA.astype("f4"), None]})
    check_source(streampca.open(frame), np.vstack([DATA.astype("f4"), [NAN] * 4]))


@pytest.mark.parametrize("column", [[1.5, "?", 2], ["1.5", "?", "2"], [[1, 2], [3], [4, 5]]])
def test_a_stray_cell_is_named_and_its_column_can_be_left_out(column):
    frame = pd.DataFrame({"a": [1, 2, 3], "b": column})
    with refused(match='row 1, column "b"'):
        streampca.open(frame)
    check_source(streampca.open(frame, columns="a"), [[1], [2], [3]])


@FORMATS
@pytest.mark.parametrize("complib", [None, "zlib", "blosc:lz4"])
def test_a_stored_frame_gives_its_numbers_in_order(tmp_path, format, complib):
    path, frame = tmp_path / "f.h5", mixed()
    if complib and format == "fixed":  # pandas 2 cannot compress dates there with PyTables 3.12
        frame["day"] = frame["day"].astype(str)
    frame.to_hdf(path, key="a/b", format=format, complib=complib, complevel=complib and 3)
    assert info(path)["format"] == "pandas HDF5"
    check_mixed(streampca.open(path))
    assert arrays_in(path) == [("a/b", (2, 4), np.float64)]


@FORMATS
@pytest.mark.parametrize(
    ("axes", "names"),
    [
        ({}, ("0", "1", "2", "3")),
        (
            {"columns": pd.MultiIndex.from_product([["a", "b"], [1, 2]])},
            ("a/1", "a/2", "b/1", "b/2"),
        ),
        (
            {"columns": [*"abcd"], "index": pd.MultiIndex.from_product([range(5), range(6)])},
            (*"abcd",),
        ),
    ],
)
def test_nested_and_numbered_axes(tmp_path, format, axes, names):
    pd.DataFrame(DATA, **axes).to_hdf(tmp_path / "f.h5", key="f", format=format)
    source = streampca.open(tmp_path / "f.h5")
    assert source.feature_names == names
    check_source(source, DATA)


def test_data_columns_and_categories(tmp_path):
    path, frame = tmp_path / "f.h5", mixed().assign(kind=pd.Categorical([None, "v"]))
    frame.to_hdf(path, key="f", format="table", data_columns=["count", "name"])
    check_mixed(streampca.open(path))
    for name, values in {"kind": ["", "v"], "name": ["é", "b"], "count": [3, 4]}.items():
        assert labels(streampca.open(path), name).tolist() == values


def test_one_of_several_frames_must_be_named(tmp_path):
    path = tmp_path / "f.h5"
    pd.DataFrame(DATA).to_hdf(path, key="train")
    pd.DataFrame(DATA[:0]).to_hdf(path, key="test")
    with h5py.File(path, "a") as file:
        file["plain"] = DATA
    with refused(match=r"test \(0 × 4\), train \(30 × 4\)"):
        streampca.open(path)
    check_source(streampca.open(path, dataset="/train", columns="2:"), DATA[:, 2:])
    check_source(streampca.open(path, dataset="test"), DATA[:0])
    plain = streampca.open(path, dataset="plain")
    assert plain.feature_names is None
    check_source(plain, DATA)


def test_plain_hdf5_is_not_a_table(tmp_path):
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file["group/X"] = DATA
    assert info(tmp_path / "f.h5")["format"] == "HDF5"


def test_a_pickle_in_the_file_is_never_run(tmp_path):
    path, trace = tmp_path / "f.h5", tmp_path / "ran"
    pd.DataFrame(DATA).to_hdf(path, key="f", format="table")
    with h5py.File(path, "a") as file:
        file["f"].attrs["non_index_axes"] = np.bytes_(f"cos\nmkdir\n(V{trace}\ntR.".encode())
    source = streampca.open(path)
    assert source.feature_names is None
    check_source(source, DATA)
    assert not trace.exists()


def test_plain_values_are_recovered_from_their_opcodes():
    shared = "日本\n"
    value = [(1, [shared, (shared, -2.5)]), None, 10**30, (), []]
    assert plain_value(pickle.dumps(value, 0)) == value
    assert plain_value(pickle.dumps(value, 0)[:-9]) is None


def test_a_real_table(real):
    path = real / "pandas_table_deeplabcut.h5"
    source = streampca.open(path)
    assert source.feature_names[2].endswith("/snout/likelihood")
    with h5py.File(path) as file:
        check_source(source, file["df_with_missing/table"]["values_block_0"])
