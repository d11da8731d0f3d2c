"""`carry` copies the input's labels into a table of results, unchanged."""

import csv
import datetime
import decimal
import tracemalloc

import anndata
import h5py
import numpy as np
import pandas
import polars
import pyarrow
import pytest
import xarray
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from PIL import Image
from pyarrow import parquet

import streampca
from streampca._source import arrow_labels, carried
from tests.engine.clusters import start
from tests.output.outputs import DATA, snapshot
from tests.public import main, refused

pytestmark = pytest.mark.filterwarnings("ignore:.*left out")

X, N = DATA[:6], 6
MODEL = streampca.fit(DATA, 2)
LABELS = pyarrow.table(
    {
        "id": [2**63 - 1, None, -(2**53) - 1, 3, 4, 5],
        "hash": pyarrow.array([2**64 - 1, 0, 1, 2, 3, 4], pyarrow.uint64()),
        "text": ["007", None, "", 'a,"b"\nc', "=1+1", "é"],
        "kind": pyarrow.array(["b", "a", None, "b", "a", "b"]).dictionary_encode(),
        "weight": pyarrow.array([0.1, None, 2, 3, 4, 5], pyarrow.float32()),
        "flag": [True, False, None, True, True, True],
        "when": pyarrow.array(range(N), pyarrow.timestamp("ns", "Asia/Tokyo")),
        "day": [datetime.date(2020, 1, 1 + at) for at in range(N)],
        "price": [decimal.Decimal("1.10")] * N,
        "key": [b"\0\xff"] * N,
        "tags": [["x"], [], None, ["y", "z"], [], []],
    }
)
TABLE = LABELS.append_column("vector", pyarrow.array(list(X)))


@pytest.fixture(autouse=True)
def _in_small_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(arrow_labels, "_MOST_ROWS", 4)
    monkeypatch.setattr(arrow_labels, "FIRST_ROWS", 2)


def labels(data, carry="index", model=MODEL, **options):
    """As the Parquet output has them, once its scores have been checked."""
    found = model.project(data, out="out.parquet", carry=carry, overwrite=True, **options)
    assert_allclose(found, np.reshape(model.project(data, **options), found.shape), atol=1e-12)
    return parquet.read_table("out.parquet").drop_columns("scores")


def lines(path):
    with open(path, encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        return list(csv.reader(file))


def test_every_type_and_null_reaches_parquet_as_it_was():
    parquet.write_table(TABLE, "in.parquet", row_group_size=5)
    for data in ("in.parquet", TABLE):
        assert labels(data, LABELS.column_names, dataset="vector").equals(LABELS)
    assert pandas.read_parquet("out.parquet")["id"][0] == 2**63 - 1
    assert_allclose(MODEL.recover("out.parquet"), MODEL.denoise(X))


def test_a_frame_keeps_its_types():
    own = {
        "id": pandas.array([2**62 + 1, None, 2, 3, 4, 5], "Int64"),
        "kind": pandas.Categorical(list("babcab"), list("cba"), ordered=True),
        "late": [None] * 5 + ["x"],
        "when": pandas.date_range("2020", periods=N, tz="UTC"),
    }
    labels(frame := pandas.DataFrame({**own, "vector": list(X)}), list(own), dataset="vector")
    assert_frame_equal(pandas.read_parquet("out.parquet")[list(own)], frame[list(own)])
    mixed = frame.assign(id=[1, "b", None, 4, 2**70, 6])
    found = labels(mixed, "id", dataset="vector")["id"].to_pylist()
    assert found == ["1", "b", None, "4", str(2**70), "6"]
    frame = polars.from_arrow(TABLE.select(["id", "text", "kind", "vector"]))
    labels(frame, "id, text,kind", dataset="vector", rows=[4, 1])
    assert polars.read_parquet("out.parquet").drop("scores").equals(frame.drop("vector")[[4, 1]])


def test_in_csv_text_stays_text_and_numbers_keep_their_digits():
    found = MODEL.project(TABLE, dataset="vector", out="out.csv", carry=LABELS.column_names)
    with open("out.csv", encoding="utf-8", newline="") as file:  # noqa: PTH123
        header, first, second, third, *_ = file
    assert header.startswith("\ufeffid,hash,") and header.endswith("tags,PC1,PC2\n")
    assert first.startswith(
        f'{2**63 - 1},{2**64 - 1},"007",b,0.1,True,1970-01-01 09:00:00+09:00,2020-01-01,1.10,'
        "00ff,['x'],"
    )
    assert second.startswith(",0,,a,,False,") and third.startswith(f'{-(2**53) - 1},1,"",,2.0,,')
    assert [row[2] for row in lines("out.csv")[4:]] == ['a,"b"\nc', "'=1+1", "é"]
    assert_array_equal(found, MODEL.project(X))
    assert_allclose(MODEL.recover("out.csv"), MODEL.denoise(X))


def test_a_label_may_look_like_more_lines_of_the_table():
    table = pyarrow.table({"text": ["a\n1,2,3", "b" * 200_000] * 3, "vector": list(X)})
    found = MODEL.project(table, dataset="vector", out="out.csv", carry="text")
    assert_array_equal(found, MODEL.project(X))
    assert list(pandas.read_csv("out.csv").text) == table["text"].to_pylist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|9007199254740993||NA|-5|6", [1, 2**53 + 1, None, None, -5, 6]),
        (f"1|2|3|4|5|{2**64 - 1}", [1, 2, 3, 4, 5, 2**64 - 1]),
        ("0.5|88|1e-05|2.0|5|6", [0.5, 88.0, 1e-5, 2.0, 5.0, 6.0]),
        *(
            (f"1|2|3|4|NA|{last}", ["1", "2", "3", "4", "NA", last])
            for last in ("007", "1.10", "1E5", "X", "+1", "1_0", str(2**70))
        ),
    ],
)
def test_a_column_of_a_text_table_is_of_numbers_only_if_no_cell_changes(cells, expected):
    frame = pandas.DataFrame(X, columns=list("abcdef"))
    frame.assign(id=cells.split("|")).to_csv("in.csv", index=False)
    found = labels("in.csv", "id", streampca.fit(frame, 2))["id"].to_pylist()
    assert list(map(repr, found)) == list(map(repr, expected))


@pytest.mark.parametrize("rows", [None, "3:15", [17, 0, 7, 6, 13], np.arange(18) % 5 == 0])
def test_labels_follow_their_samples_through_globs_and_rows(rows, monkeypatch):
    monkeypatch.setattr(carried, "_WINDOW", 500)
    for part, stored in enumerate([pyarrow.int8(), pyarrow.int64(), pyarrow.int32()]):
        ids = np.arange(part * N, (part + 1) * N)
        table = pyarrow.table({"id": pyarrow.array(ids, stored), "vector": list(DATA[ids])})
        parquet.write_table(table, f"in_{part}.parquet", row_group_size=5)
    wanted = streampca.open(np.arange(18), rows=rows)[:]
    assert_array_equal(labels("in_*.parquet", "id", dataset="vector", rows=rows)["id"], wanted)
    options = {"dataset": "vector", "rows": rows, "carry": ["id"]}
    found = MODEL.outliers("in_*.parquet", out="out.tsv", **options)
    frame = pandas.read_csv("out.tsv", sep="\t")
    assert (list(frame), list(frame.id)) == (["id", "t2", "q"], list(wanted))
    assert_allclose([frame.q, np.ravel(found.q)], [MODEL.outliers(DATA[wanted]).q] * 2)


def test_a_cluster_and_a_stream_give_the_same_table():
    parquet.write_table(TABLE, "in.parquet", row_group_size=2)
    wanted = LABELS.select(["id", "text"])
    with start(2, processes=False) as cluster, Client(cluster, set_as_default=False) as client:
        assert labels("in.parquet", "id,text", dataset="vector", client=client).equals(wanted)
    stream = parquet.ParquetFile("in.parquet").iter_batches(4)
    found = MODEL.project(stream, dataset="vector", out="stream.parquet", carry="id,text")
    assert parquet.read_table("stream.parquet").drop_columns("scores").equals(wanted)
    assert_allclose(found, MODEL.project(X))


NAMES = [f"s{at}" for at in range(N)]


@pytest.mark.parametrize("index", [NAMES, range(3, 9), pandas.date_range("2020", periods=N)])
def test_index_is_a_frames_index_wherever_it_is_kept(index):
    frame = pandas.DataFrame(X, index, list("abcdef"))
    frame.to_parquet("in.parquet")
    for data in (frame, "in.parquet"):
        assert labels(data).to_pydict() == {"index": list(index)}


def test_index_is_the_row_names_or_the_column_names_of_a_text_table():
    frame = pandas.DataFrame(X, NAMES, list("abcdef"))
    frame.to_csv("in.csv")
    frame.T.to_csv("sideways.csv")
    assert labels("in.csv").to_pydict() == {"index": NAMES}
    model = streampca.fit("sideways.csv", 2, sample_axes=1)
    assert labels("sideways.csv", model=model).to_pydict() == {"index": NAMES}
    frame.index = pandas.MultiIndex.from_product([["p", "q"], [1, 2, 3]], names=["who", "visit"])
    assert labels(frame).to_pydict() == {"who": list("pppqqq"), "visit": [1, 2, 3] * 2}


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize("path", ["cells.h5ad", "cells.zarr"])
def test_cells_come_with_their_barcodes_and_annotations(path):
    own = {
        "type": pandas.Categorical(["B", "T", None, "T", "B", "B"], ["T", "B"], ordered=True),
        "reads": pandas.array([2**60 + 1, None, 2, 3, 4, 5], "Int64"),
        "share": np.float32(X[:, 0]),
    }
    table = anndata.AnnData(X, obs := pandas.DataFrame(own, pandas.Index(NAMES, name="barcode")))
    (table.write_zarr if path.endswith(".zarr") else table.write_h5ad)(path)
    labels(path, ["index", *own])
    found = pandas.read_parquet("out.parquet").drop(columns="scores")
    assert_frame_equal(found, obs.rename_axis("index").reset_index())


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_index_is_the_times_of_a_field(calendar):
    times = xarray.date_range("2000-02-27 06:00", periods=N, calendar=calendar)
    field = xarray.DataArray(X, {"time": times, "run": ("time", NAMES)}, ("time", "site"), "sst")
    field[:2].to_netcdf("sst_1.nc")
    field[2:].to_netcdf("sst_2.nc")
    wanted = list(times) if calendar == "standard" else list(map(str, times))
    for data in (field, field.chunk(time=4), "sst_*.nc"):
        assert labels(data, "index,run").to_pydict() == {"index": wanted, "run": NAMES}


def test_index_is_the_place_of_a_pixel_or_the_name_of_a_file():
    cube = xarray.DataArray(X.reshape(2, 3, 6), {"y": [0.5, 1.5]}, ("y", "x", "energy"))
    found = labels(cube, model=streampca.fit(cube, 2, sample_axes=(0, 1)))
    assert found.to_pydict() == {"y": [0.5] * 3 + [1.5] * 3, "x": [0, 1, 2] * 2}
    for name, sample in zip(NAMES, X, strict=True):
        np.save(name, sample)
    assert labels("s*.npy").to_pydict() == {"index": [f"{name}.npy" for name in NAMES]}


def test_images_come_with_their_files_and_folders(tmp_path):
    names = [f"{person}/{at}.png" for person in ("ann", "bo") for at in (1, 2)]
    for name, pixels in zip(names, np.uint8(20 * abs(DATA[:4])), strict=True):
        (path := tmp_path / "people" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.reshape(2, 3)).save(path)
    found = labels("people", "index,folder", streampca.fit("people", 2), rows="2:")
    assert found.to_pydict() == {"index": names[2:], "folder": ["bo", "bo"]}


def test_labels_are_never_all_in_memory(monkeypatch):
    monkeypatch.setattr(arrow_labels, "_MOST_ROWS", 2**14)
    monkeypatch.setattr(arrow_labels, "_PIECE", 2**17)
    with h5py.File("in.h5", "w") as file:
        file["X"], file["text"] = np.tile(DATA, (40, 1)), np.full(2000, b"x" * 5000)
    table = pyarrow.table({"text": [f"{at:5000}" for at in range(2000)], "v": list(DATA) * 40})
    parquet.write_table(table, "in.parquet", write_batch_size=64)
    MODEL.save("model.h5")
    for data, dataset in (("in.h5", "X"), ("in.parquet", "v")):
        tracemalloc.start()
        assert (
            main(
                [
                    "project",
                    "model.h5",
                    data,
                    "-d",
                    dataset,
                    "-o",
                    f"{dataset}.csv",
                    "--carry",
                    "text",
                ]
            )
            == 0
        )
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 6e6  # the labels take 10 MB


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE, {"carry": "idd"}, 'no column "idd". Did you mean "id"'),
        (
            TABLE,
            {"carry": "index"},
            'have none. Name a column or a dataset instead, such as "text"',
        ),
        (TABLE, {"carry": 3}, "takes names of columns"),
        (TABLE, {"carry": "id", "out": "out.npy"}, r'no room.*"\.h5", "\.zarr", .* or "\.h5ad"'),
        (TABLE, {"carry": "id", "out": "out.tif"}, "no room"),
        (TABLE, {"carry": "id", "out": None}, "keep_labels=True"),
        (TABLE, {"carry": "id", "out_dataset": "id"}, 'a column "id" of its own'),
        ([TABLE, TABLE.drop_columns("id")], {"carry": "id"}, 'no column "id"'),
        ([TABLE, TABLE.set_column(0, "id", TABLE["weight"])], {"carry": "id"}, "unlike types"),
        (X, {"carry": "id", "dataset": None}, "not in a file"),
    ],
)
def test_what_cannot_be_carried_is_refused(data, options, message, tmp_path):
    with refused(match=message):
        MODEL.project(data, **{"dataset": "vector", "out": "out.parquet", **options})
    assert not snapshot(tmp_path)


def test_the_flags_and_the_keys_of_a_job_file(tmp_path):
    parquet.write_table(TABLE.select(["id", "text", "vector"]), "in.parquet")
    (tmp_path / "job.toml").write_text(
        'data = "in.parquet"\n[fit]\nn_components = 2\nout = "model.h5"\n'
        '[project]\nout = "job.parquet"\ncarry = ["id", "text"]\nnormalize = true\n'
    )
    assert main(["run", "job.toml"]) == 0
    line = "project model.h5 in.parquet --carry id,text --normalize -o shell.parquet"
    assert main(line.split()) == 0
    table = parquet.read_table("job.parquet")
    assert table.equals(parquet.read_table("shell.parquet"))
    assert table.column_names == ["id", "text", "scores"]
    assert_allclose(np.linalg.norm(table["scores"].to_pylist(), axis=1), 1)
    assert main(["outliers", "model.h5", "in.parquet", "--carry", "id", "-o", "far.csv"]) == 0
    assert [row[0] for row in lines("far.csv")[:3]] == ["id", str(2**63 - 1), ""]
