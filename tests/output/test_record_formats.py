"""Every kind of attribute and array that a record can hold, in both of its formats."""

import tracemalloc

import numpy as np
import pytest

from streampca._output import Record, read_record, record_kind, write_record
from tests.output.outputs import DATA, load, other_things

RECORD = Record(
    {"streampca_kind": "model", "n": 2**40, "tol": 0.1, "on": True, "no": None, "empty": ""}
    | {"long": "é" * 70_000},
    {
        "components": DATA.T,
        "weights": np.arange(3, dtype="u1"),
        "kept": np.array([True, False]),
        "total": np.array(2.5),
        "none": np.zeros((0, 3)),
        "axes/names": np.array(["é", "", "=1"]),
        "axes/none": np.array([], str),
    },
)


@pytest.fixture(params=["model.h5", "model.zarr"])
def path(request, tmp_path):
    write_record(tmp_path / request.param, Record(RECORD.attrs, {}), False)
    return tmp_path / request.param


def test_a_record_reads_back_with_or_without_streampca(path):
    write_record(path, RECORD, True)
    assert record_kind(path) == "model"
    found = read_record(path)
    assert {key: (it, type(it)) for key, it in found.attrs.items()} == {
        key: (it, type(it)) for key, it in RECORD.attrs.items()
    }
    assert list(found.arrays) == list(RECORD.arrays)
    for name, array in RECORD.arrays.items():
        np.testing.assert_array_equal(found.arrays[name], array, strict=True)
    np.testing.assert_array_equal(load(path, "components"), DATA.T)


def test_a_large_array_is_not_copied(path):
    array = np.ones((3000, 4000)).T
    tracemalloc.start()
    write_record(path, Record({"streampca_kind": "model"}, {"scatter": array}), True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 4


def test_other_things_have_no_kind(tmp_path, s3):
    for path in (*other_things(tmp_path), f"{s3}/absent.h5", f"{s3}/absent.zarr"):
        assert record_kind(path) is None
