"""In every kind of table, what is not data is not fitted, and what is data is not dropped."""

from dataclasses import replace
from itertools import permutations

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streampca
from tests.public import refused
from tests.stores.contract import labels, read_all, warnings_of

RNG = np.random.default_rng(0)
X = RNG.normal(5, 2, size=(24, 5)).round(3)
PLAIN = pd.DataFrame(X, columns=list("abcde"))
NAMES = [f"s{row}" for row in range(len(X))]


def saved(method, name, **options):
    def save(frame):
        getattr(frame, method)(name, **options)
        return name

    return save


def records(frame):
    texts = {name: h5py.string_dtype() for name in frame if frame[name].dtype.kind == "O"}
    with h5py.File("records.h5", "w") as file:
        file["t"] = frame.to_records(index=False, column_dtypes=texts)
    return "records.h5"


STORES = {
    "frame": lambda frame: frame,
    "polars": pl.from_pandas,
    "csv": saved("to_csv", "t.csv", index=False),
    "parquet": saved("to_parquet", "t.parquet", row_group_size=10),
    "hdf5": saved("to_hdf", "t.h5", key="t", mode="w", format="table"),
    "records": records,
}
every_store = pytest.mark.parametrize("store", STORES.values(), ids=STORES)
typed_stores = pytest.mark.parametrize("store", [STORES[name] for name in STORES if name != "csv"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(data, values, **options):
    source = streampca.open(data, **options)
    assert warnings_of(source) == ()
    np.testing.assert_array_equal(read_all(source), values)
    return source


def with_first(name, cells, frame=PLAIN):
    return pd.concat([pd.DataFrame({name: cells}), frame], axis=1)


def with_rows(*rows, first=False):
    more = pd.DataFrame([[name, *values] for name, values in rows], columns=["name", *PLAIN])
    return pd.concat([with_first("name", NAMES), more][:: -1 if first else 1], ignore_index=True)


def of_format_2(model):
    return replace(model, _schema=replace(model._schema, reads_as_format_2=True))


def scores(model, values):
    return (values - model.mean) @ model.components.T


@every_store
def test_a_column_that_numbers_the_rows_is_a_label(store):
    for name, cells in {
        "id": np.arange(1, 25),
        "PassengerId": RNG.permutation(900)[:24],
        "level_0": np.arange(24.0),
        "index": np.arange(500, 524),
    }.items():
        data = store(with_first(name, cells))
        assert labels(check(data, X), name).tolist() == cells.tolist()
        check(data, np.c_[cells, X], columns=":")


@every_store
def test_a_column_that_may_number_the_rows_is_doubted(store):
    for name, cells in {"plot": np.arange(1, 25), "user_id": np.arange(24) // 3}.items():
        with refused(match=f'"{name}" seems to.*`columns="1:"`'):
            streampca.open(data := store(with_first(name, cells)))
        check(data, X, columns="1:")


@every_store
def test_measurements_in_order_are_features(store):
    for name, cells in {
        "year": np.arange(2000, 2024),
        "depth": np.arange(24) * 5,
        "index": np.sort(X[:, 0]),
        "ID": X[:, 1],
        "acid": RNG.permutation(24),
    }.items():
        check(store(with_first(name, cells)), np.c_[cells, X])


def test_small_tables_of_counts_pass():
    rng = np.random.default_rng(1)
    for rows, columns in rng.integers(2, 9, size=(200, 2)):
        counts = rng.poisson(rng.choice([0.5, 2, 20]), size=(rows, columns))
        check(pd.DataFrame(counts).add_prefix("c"), counts)


def test_batches_of_any_length_agree_on_the_features():
    frame = with_first("id", np.arange(24))
    model = streampca.fit((frame[start : start + 23] for start in (0, 23)), 2)
    np.testing.assert_allclose(model.mean, X.mean(0))


def test_an_estimator_transforms_the_frame_that_it_was_fitted_to():
    pytest.importorskip("sklearn")
    frame, pca = with_first("id", np.arange(24)), streampca.StreamingPCA(2)
    np.testing.assert_allclose(pca.fit_transform(frame), scores(pca.model_, X))
    np.testing.assert_allclose(pca.partial_fit(frame).mean_, X.mean(0))


@every_store
def test_totals_are_no_samples(store):
    statistics = ("TOTAL:", X.sum(0).round(1)), ("Mean", X.mean(0).round(2)), ("SD", X.std(0))
    for frame in (with_rows(*statistics), with_rows(("All", X.sum(0)), first=True)):
        data = store(frame)
        assert labels(check(data, X), "name").tolist() == NAMES
        model = streampca.fit(data, 2)
        np.testing.assert_allclose(model.mean, X.mean(0))
        whole = frame[list(PLAIN)].to_numpy()
        check(data, whole[:-1], rows=":-1")
        np.testing.assert_allclose(model.project(data), scores(model, whole), atol=1e-12)


@pytest.mark.parametrize("kind", ["frame", "parquet", "hdf5"])
def test_totals_may_be_named_by_the_index(kind):
    check(STORES[kind](with_rows(("Total", X.sum(0))).set_index("name")), X)


@every_store
def test_what_may_be_totals_is_doubted(store):
    for row in ("Gesamt", X.sum(0)), ("Total", 0.7 * X.sum(0)):
        with refused(match='row 24 looks like the totals.*`rows=":-1"`'):
            streampca.open(data := store(with_rows(row)))
        check(data, X, rows=":-1")


@every_store
def test_a_sample_may_have_the_name_of_a_statistic(store):
    for name in ("Total", "Average", "Max"):
        check(store(with_rows((name, X[3]))), np.r_[X, X[3:4]])


def test_totals_of_a_table_with_a_sample_in_each_column():
    frame = with_rows(("Total", X.sum(0))).set_index("name")
    frame["Total"] = frame.sum(axis=1)
    for data in (frame, saved("to_csv", "t.csv")(frame)):
        assert check(data, X.T, sample_axes=1).feature_names == tuple(NAMES)
        model = streampca.fit(data, 2, sample_axes=1)
        np.testing.assert_allclose(model.project(data)[:5], scores(model, X.T), atol=1e-12)


def test_a_table_that_is_one_sample_keeps_its_rows():
    assert streampca.open([with_rows(("Total", X.sum(0)))] * 2, sample_axes=()).shape == (2, 25, 5)


@every_store
def test_a_second_header_of_numbers_is_doubted(store):
    for row in [400, 402, 404, 406, 408], [443, 490, 560, 665, 842]:
        with refused(match='first row of numbers looks like names.*`rows="1:"`'):
            streampca.open(data := store(with_rows(("nm", row), first=True)))
        check(data, X, rows="1:")
    check(store(with_rows(("blank", [0, 0, 100, 0, 0]), first=True)), [[0, 0, 100, 0, 0], *X])


def test_both_rows_of_a_nested_header_are_no_samples():
    nested = pd.MultiIndex.from_product([["a", "b"], [1, 2]])
    pd.DataFrame(X[:, :4], columns=nested).to_csv("t.csv", index=False)
    for data in ("t.csv", pd.read_csv("t.csv")):
        with refused(match="looks like names"):
            streampca.open(data)
    check("t.csv", X[:, :4], header=2)


@typed_stores
def test_numbers_that_are_stored_as_text(store):
    check(store(PLAIN.astype({"b": str})), X)
    check(store(PLAIN.astype(int).astype(str)), X.astype(int))
    check(store(with_first("zip", [f"{row:05}" for row in range(24)])), X)
    counts = X[:, 0].astype(int)
    with refused(match='"n" holds whole numbers as text.*`columns=`'):
        streampca.open(data := store(with_first("n", counts.astype(str))))
    check(data, np.c_[counts, X], columns=":")


@every_store
def test_numbers_within_text_are_doubted(store):
    for form in ("{} kg", "[{}, 2.5]"):
        with refused(match='"w" holds numbers within text.*`columns=`'):
            streampca.open(data := store(with_first("w", list(map(form.format, X[:, 0])))))
        check(data, X, columns="1:")


def test_a_late_cell_that_is_no_plain_number_is_named():
    frame = pd.DataFrame({"a": ["1.5"] * 200 + ["1,5"], "b": 2.0})
    with refused(match="'1,5'"):
        read_all(streampca.open(frame))


@pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("kind", [str, object])
def test_numbers_that_pandas_has_pickled_are_doubted(kind):
    with_first("name", NAMES).to_hdf("t.h5", key="names")
    check("t.h5", X)
    PLAIN.astype({"a": kind}).to_hdf("t.h5", key="t", mode="w")
    with refused(match="pickled.*`columns=`"):
        streampca.open("t.h5")
    check("t.h5", X[:, 1:], columns="1:")


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_tensors_have_their_shape_and_order(order):
    stored = RNG.normal(size=(6, 2, 3, 4))
    kind = pa.fixed_shape_tensor(pa.float64(), (2, 3, 4), permutation=order)
    flat = pa.array([*stored.reshape(6, -1), None], kind.storage_type)
    table = pa.table({"t": pa.ExtensionArray.from_storage(kind, flat)})
    logical = stored.transpose(0, *np.add(order, 1))
    np.testing.assert_array_equal(streampca.open(table)[:6], logical)
    assert np.isnan(streampca.open(table)[6]).all()
    check(table[:6], logical.reshape(6, -1)[:, [5, 1]], dataset="t", columns=[5, 1])
    old = of_format_2(streampca.fit(stored.reshape(6, -1), 2))
    np.testing.assert_allclose(old.project(table[:6]), scores(old, stored.reshape(6, -1)))


@every_store
@pytest.mark.parametrize("options", [{}, {"sample_axes": 0}])
def test_a_model_reads_the_columns_of_its_fit(store, options):
    data, values = store(with_first("id", np.arange(24))), np.c_[np.arange(24), X]
    model = streampca.fit(data, 2, columns=":")
    for each in (model, of_format_2(model), of_format_2(streampca.fit(values, 2))):
        np.testing.assert_allclose(each.project(data, **options), scores(each, values), atol=1e-12)


def test_a_model_of_format_2_reads_the_lines_of_its_fit():
    frame = with_first("name", [f"# {at}" if at % 2 else f"s{at}" for at in range(24)])
    frame.to_csv("t.csv", index=False)
    old = of_format_2(streampca.fit(PLAIN[::2], 2))
    found = old.project("t.csv", out="scores.csv", carry="name")
    np.testing.assert_allclose(found[:], scores(old, X[::2]))
    assert pd.read_csv("scores.csv")["name"].tolist() == NAMES[::2]


def test_an_output_is_read_back_whole():
    frame = with_rows(("sums", X.sum(0))).drop(columns="name").assign(id=np.arange(25))
    model = streampca.fit(frame[:-1], 6, columns=":")
    np.testing.assert_allclose(model.denoise(frame, out="t.csv")[:], frame, atol=1e-9)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"2021,2022,2023,2024\n5,9,7,1\n4,8,8,2\n6,7,9,2\n", {"header": 1}),
        (b"1,2,3,4,5,6,7,8\n5,9,7,1,2,2,1,0\n4,8,8,2,1,1,0,3\n", {"header": 0}),
        (b"x\ty\n1.234\t5\n2.345\t9\n7.000\t1\n", {"decimal": ","}),
        (b"1,5\n2,25\n7,5\n", {"delimiter": ";"}),
        ("é,y\n1,2\n4,3\n0,9\n".encode("cp1252"), {"encoding": "cp1252"}),
    ],
)
def test_a_model_remembers_the_options_that_a_text_file_needs(tmp_path, content, options):
    (tmp_path / "t.csv").write_bytes(content)
    source = streampca.open("t.csv", **options)
    streampca.fit("t.csv", 1, **options).save("model.h5")
    model, values = streampca.load("model.h5"), read_all(source)
    np.testing.assert_allclose(model.project("t.csv"), scores(model, values))
    names = source.feature_names or [f"x{at}" for at in range(values.shape[1])]
    pd.DataFrame(values, columns=names).to_csv("usual.csv")
    np.testing.assert_allclose(model.project("usual.csv"), scores(model, values))


def test_a_column_of_weights_is_not_fitted_as_a_feature_in_silence(tmp_path):
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(20, 2)), rng.integers(1, 4, 20)
    path = tmp_path / "table.csv"
    np.savetxt(path, np.c_[values, weights], delimiter=",", header="a,b,w", comments="")
    for call in (streampca.fit, streampca.accumulate):
        with refused(match='holds the weights.*columns="~w"'):
            call(path, sample_weights="w")
        found = call(path, sample_weights="w", columns="~w")
        np.testing.assert_allclose(found.mean, np.average(values, 0, weights))
