"""PyTables stores booleans in a type that h5py cannot read, wherever they stand."""

import h5py
import numpy as np
import pandas as pd
import pytest
import tables

import streampca
from streampca._stores.hdf5.booleans import read
from tests.stores.contract import check_source, labels

FLAGS = np.random.default_rng(0).random((310, 150)) < 0.5
DATA = np.random.default_rng(1).normal(size=(4, 3))
FORMATS = pytest.mark.parametrize("format", ["fixed", "table"])


def in_chunks(shape, level):
    return lambda file: file.create_carray(
        "/", "X", obj=FLAGS, chunkshape=shape, filters=tables.Filters(level)
    )


def as_rows(file):
    file.create_carray("/", "X", tables.BoolAtom(150), (310,))[:] = FLAGS


WRITERS = {
    "contiguous": lambda file: file.create_array("/", "X", FLAGS),
    "small chunks": in_chunks((7, 11), 0),
    "large compressed chunks": in_chunks((200, 100), 1),
    "elements that are arrays": as_rows,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_an_array_is_zeros_and_ones(tmp_path, write):
    with tables.open_file(tmp_path / "a.h5", "w") as file:
        write(file)
    check_source(streampca.open(tmp_path / "a.h5"), FLAGS)
    with h5py.File(tmp_path / "a.h5") as file:
        check_source(streampca.open(file["X"]), FLAGS)


def test_labels_and_attributes_beside_the_data(tmp_path):
    path, flags = tmp_path / "a.h5", [True, False, False, True]
    with tables.open_file(path, "w") as file:
        file.create_array("/", "X", DATA).attrs.cleaned = True
        file.create_array("/", "treated", np.array(flags))
        file.create_array("/", "finished", np.True_)
        file.set_node_attr("/", "finished", True)
    assert labels(streampca.open(path), "treated").tolist() == flags
    model = streampca.fit(path, 2)
    model.project(path, out=tmp_path / "s.csv", carry="treated")
    assert pd.read_csv(tmp_path / "s.csv")["treated"].tolist() == flags
    model.project(path, out=path, out_dataset="scores")
    with h5py.File(path) as file:
        assert file["scores"][()] == pytest.approx(model.project(DATA))
        assert read(file["finished"]) == 1


@FORMATS
def test_a_frame_that_was_grouped_by_a_flag(tmp_path, format):
    index = pd.MultiIndex.from_product([["a", "b"], [False, True]], names=["site", "treated"])
    pd.DataFrame(DATA, index).to_hdf(path := tmp_path / "f.h5", key="f", format=format)
    check_source(streampca.open(path), DATA)
    turned = streampca.open(path, sample_axes=1)
    assert turned.feature_names == ("a/0", "a/1", "b/0", "b/1")


def test_categories_that_are_flags(tmp_path):
    frame = pd.DataFrame({"x": DATA[:, 0], "ok": pd.Categorical([True, None, False, True])})
    frame.to_hdf(path := tmp_path / "f.h5", key="f", format="table", data_columns=["ok"])
    assert labels(streampca.open(path), "ok").tolist() == ["1", "", "0", "1"]
