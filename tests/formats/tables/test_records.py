"""HDF5 datasets of records."""

from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
import tables

import streampca
from tests.public import refused
from tests.stores.contract import arrays_in, check_memory, check_source, info, labels, read_all

X = np.random.default_rng(0).normal(size=(30, 3))
FACTOR = h5py.enum_dtype({"wild": 1, "bred": 2}, "i4")


def table(**fields):
    kinds = [(name, each.dtype, each.shape[1:]) for name, each in fields.items()]
    records = np.zeros(len(next(iter(fields.values()))), kinds)
    for name, each in fields.items():
        records[name] = each
    return records


MIXED = table(
    x=X[:, 0].astype(">f8"),
    name=np.array([f"é{row}" for row in range(30)], h5py.string_dtype()),
    count=np.int32([-(2**31), *range(58, 0, -2)]),
    kind=np.array([1, 2] * 15, FACTOR),
    site=np.array([b"north"] * 30),
    wet=X[:, 1] > 0,
)
VALUES = np.c_[X[:, 0], [np.nan, *range(58, 0, -2)], X[:, 1] > 0]


@pytest.fixture
def save(tmp_path):
    def save(arrays, **options):
        with h5py.File(tmp_path / "t.h5", "w") as file:
            for name, values in arrays.items():
                file.create_dataset(name, data=values, **options)
        return tmp_path / "t.h5"

    return save


@pytest.mark.parametrize("options", [{}, {"chunks": (7,), "compression": "gzip"}])
def test_fields_are_columns(save, options):
    source = streampca.open(path := save({"a/frame": MIXED}, **options))
    assert (source.feature_names, source.warnings) == (("x", "count", "wet"), ())
    check_source(source, VALUES)
    check_source(streampca.open(path, dataset="a", columns="wet,0"), VALUES[:, [2, 0]])
    found = [labels(source, name)[1] for name in ("name", "kind", "site", "count")]
    assert found == ["é1", "bred", "north", 58]
    assert arrays_in(path) == [("a/frame", (30, 3), np.float64)]
    with h5py.File(path) as file:
        check_source(streampca.open(file["a/frame"]), VALUES)


def test_workers_may_close_a_file_while_others_read_it(save):
    source = streampca.open(save({"t": MIXED}, chunks=(7,), compression="gzip"))
    with ThreadPoolExecutor(4) as threads:
        for values in threads.map(read_all, [source] * 60):
            np.testing.assert_array_equal(values, VALUES)


def test_records_beside_an_array_are_read_only_if_named(save):
    path = save({"about": MIXED, "x": X})
    assert info(path)["format"] == "HDF5"
    check_source(streampca.open(path), X)
    model = streampca.fit(path, 1, dataset="about", columns="x,wet")
    np.testing.assert_allclose(model.project(path), model.project(VALUES[:, [0, 2]]))


def test_one_of_several_tables_must_be_named(save):
    with refused(match='several tables.*`dataset="a"`'):
        streampca.open(path := save({"a": MIXED, "b": MIXED[:0]}))
    check_source(streampca.open(path, dataset="b"), VALUES[:0])


def test_a_field_of_vectors_is_the_matrix(save):
    check_source(streampca.open(save({"t": table(id=np.arange(30), v=X)})), X)
    with refused(match='`dataset="t/u"`'):
        streampca.open(path := save({"t": table(u=X, v=-X)}))
    check_source(streampca.open(path, dataset="t/v", columns="1:"), -X[:, 1:])


def test_a_table_of_pytables_with_an_index(tmp_path):
    with tables.open_file(tmp_path / "t.h5", "w") as file:
        file.create_table("/", "t", table(x=X[:, 0], wet=X[:, 1] > 0)).cols.x.create_index()
    check_source(streampca.open(tmp_path / "t.h5"), VALUES[:, [0, 2]])


def test_complex_numbers_are_not_dropped(save):
    with refused(match='Field "z".*`columns=`'):
        streampca.open(path := save({"t": table(x=X[:, 0], z=X[:, 1] * 1j)}))
    check_source(streampca.open(path, columns="x"), X[:, :1])


def test_a_long_table_is_read_in_slabs(save):
    path = save({"t": table(**dict(zip("abcdefgh", np.ones((8, 200_000)), strict=True)))})
    matrix = streampca.open(path, columns="a,b").matrix
    assert matrix.footprint(0, 100_000) < path.stat().st_size
    check_memory(matrix, 0, 100_000)


def test_records_that_were_never_written_are_refused_until_rows_leaves_them_out(tmp_path):
    records = table(a=X[:, 0], b=X[:, 1], c=X[:, 2])
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("t", (50,), records.dtype, chunks=(10,))[:30] = records
    with h5py.File(path) as file:
        for data in (path, file["t"]):
            with refused('20 of the 50 samples were never written.*`rows="0:30"`'):
                streampca.fit(data, 1)
    np.testing.assert_array_equal(streampca.open(path, rows="0:30")[:], X)
