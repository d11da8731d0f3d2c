"""`carry` writes labels as arrays into HDF5 and Zarr, and as columns of `obs` into AnnData."""

import shutil
import tracemalloc
from contextlib import contextmanager

import anndata
import h5py
import numpy as np
import pandas
import pyarrow
import pytest
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from pyarrow import parquet

import streampca
from streampca._output import Extras, Layout, Target, label_arrays, staged_together, written
from streampca._source import arrow_labels
from streampca._workspace import Workspace
from tests.output.outputs import DATA, snapshot
from tests.output.test_carry import LABELS, MODEL, NAMES, TABLE, N, X, labels
from tests.public import main, refused
from tests.systems import engine_for, need_arrow_zones

pytestmark = pytest.mark.filterwarnings("ignore:.*left out", "ignore:zarr v3 autosharding")

CONTAINERS = ["out.h5", "out.zarr"]
SMALL = pyarrow.table({"id": range(N), "good": [True, False] * 3, "vector": list(X)})


@pytest.fixture(autouse=True)
def _in_small_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(arrow_labels, "FIRST_ROWS", 4)


@contextmanager
def opened(path, mode="r"):
    if path.endswith(".zarr"):
        yield zarr.open_group(path, mode=mode)
    else:
        with h5py.File(path, mode) as file:
            yield file


def read(path, name):
    with opened(path) as file:
        return file[name][...].tolist()


def make(path, **arrays):
    with opened(path, "a") as file:
        for name, values in arrays.items():
            file[name] = np.asarray(values)


@contextmanager
def unchanged(folder, match):
    before = snapshot(folder)
    with refused(match=match):
        yield
    assert snapshot(folder) == before


@pytest.mark.parametrize("out", ["out.h5", "out.nc", "out.zarr", "two.zarr"])
def test_every_type_keeps_its_meaning_for_xarray_and_for_carry(out):
    need_arrow_zones()
    if out == "two.zarr":
        zarr.consolidate_metadata(zarr.open_group(out, mode="w", zarr_format=2).store)
    stamps = pyarrow.array([1, None, 3, 4, 5, 2**60 + 1], pyarrow.timestamp("ns", "UTC"))
    table = TABLE.append_column("stamp", stamps).append_column("good", SMALL["good"])
    names = [*LABELS.column_names, "stamp", "good"]
    assert_allclose(MODEL.project(table, dataset="vector", out=out, carry=names), MODEL.project(X))

    with xarray.open_dataarray(out, engine=engine_for(out)) as scores:
        assert all(scores[name].dims == scores.dims[:1] for name in names)
        assert_array_equal(scores.text, ["007", "", "", 'a,"b"\nc', "=1+1", "é"])
        assert_array_equal(scores.kind, ["b", "a", "", "b", "a", "b"])
        assert_array_equal(scores.flag, [1, 0, np.nan, 1, 1, 1])
        assert_array_equal(scores.id.isnull(), table["id"].is_null())
        for name in ("hash", "weight", "stamp", "day", "good"):
            assert_array_equal(scores[name], table[name].to_numpy())
        assert scores.good.dtype == bool or out == "out.h5"  # netCDF4 takes h5py's for an enum
        assert list(pandas.to_datetime(scores.when.values)) == list(table["when"].to_pandas())

    if out != "out.nc":  # NetCDF has the fewest types, so it is the hardest to read back
        return
    again = labels(out, names, streampca.fit(DATA[:, :2], 1))
    for name in ("id", "hash", "good"):
        assert again[name].equals(table[name])
    assert_array_equal(again["stamp"], stamps)
    assert (again["price"][0].as_py(), again["key"][0].as_py()) == ("1.10", "00ff")
    # Another result shares the labels, which it finds to be the same.
    MODEL.outliers(table, dataset="vector", out=out, carry="id,kind,stamp,good")
    with opened(out) as file:
        assert set(file) - {"sample", "component"} == {*names, "scores", "t2", "q"}


def test_labels_become_columns_of_obs():
    own = {
        "type": pandas.Categorical(["B", "T", None, "T", "B", "B"], ["T", "NK", "B"], ordered=True),
        "dose": pandas.Categorical([5, 1, 1, 5, 1, 1]),
        "reads": pandas.array([2**60 + 1, None, 2, 3, 4, 5], "Int64"),
        "passed": pandas.array([True, None, False, True, True, True], "boolean"),
        "note": pandas.array(["é", None, "", "a", "b", "c"], "string"),
        "name": NAMES[::-1],
        "good": [True, False] * 3,
        "share": np.float32([0.5, np.nan, 1, 2, 3, 4]),
    }
    frame = pandas.DataFrame(own, NAMES)
    data = frame.assign(day=pandas.date_range("2020", periods=N), vector=list(X))
    options, names = {"dataset": "vector", "out": "out.h5ad"}, [*own, "day"]
    MODEL.project(data, out_dataset="obsm/X_pca", carry=names[:4], **options)
    MODEL.outliers(data, out_dataset="uns/far", carry=names[3:], **options)

    cells = anndata.read_h5ad("out.h5ad")
    assert list(cells.obs) == [*own, "day"]
    assert_frame_equal(cells.obs[list(own)], frame)
    assert list(pandas.to_datetime(cells.obs.day)) == list(data.day)
    assert_allclose(cells.obsm["X_pca"], MODEL.project(X))
    assert_allclose(cells.uns["far"]["q"], MODEL.outliers(X).q)


def test_the_categories_of_several_files_are_joined_and_a_new_h5ad_is_replaced_whole():
    kinds = [list("aabbaa"), list("cbcbcb")]
    tables = [SMALL.append_column("kind", pyarrow.array(it).dictionary_encode()) for it in kinds]
    MODEL.project(tables[0], dataset="vector", out="out.h5ad", carry="id,kind")
    MODEL.project(tables, dataset="vector", out="out.h5ad", carry="kind", overwrite=True)
    obs = anndata.read_h5ad("out.h5ad").obs
    assert_frame_equal(
        obs.reset_index(drop=True),
        pandas.DataFrame({"kind": kinds[0] + kinds[1]}, dtype="category"),
    )


def test_an_anndata_keeps_the_columns_that_it_has(tmp_path):
    path = "cells.h5ad"
    obs = pandas.DataFrame({"type": pandas.Categorical(list("BTTBBB")), "id": range(1, 7)}, NAMES)
    anndata.AnnData(X, obs).write_h5ad(path)
    options = {"out": path, "out_dataset": "obsm/X_pca", "overwrite": True}
    MODEL.project(path, carry="index,obs/type,id", **options)
    assert_frame_equal(anndata.read_h5ad(path).obs, obs)
    with unchanged(tmp_path, "part of this job's input"):
        MODEL.project(path, carry="id", rows="::-1", **options)
    with unchanged(tmp_path, "obs/id is not a label that streampca wrote.*another file.$"):
        MODEL.project(SMALL, dataset="vector", carry="id", **options)
    with unchanged(tmp_path, "has 6 rows"):
        MODEL.project(path, carry="id", rows="2:", out=path, out_dataset="uns/some")
    MODEL.project(SMALL, dataset="vector", carry="good", **options)
    with unchanged(tmp_path, "obs/good, with other values.*already exists"):
        MODEL.project(SMALL[::-1], dataset="vector", carry="good", out=path, out_dataset="obsm/b")
    MODEL.project(SMALL[::-1], dataset="vector", carry="good", **options)
    assert_frame_equal(anndata.read_h5ad(path).obs, obs.assign(good=[False, True] * 3))


def test_an_anndata_in_zarr_gets_no_new_column(tmp_path):
    root = zarr.open_group("cells.zarr", zarr_format=2, attributes={"encoding-type": "anndata"})
    for table in ("obs", "var"):
        anndata.io.write_elem(root, table, pandas.DataFrame(index=NAMES))
    with unchanged(tmp_path, "cannot add /obs/id"):
        MODEL.project(SMALL, dataset="vector", carry="id", out="cells.zarr", out_dataset="obsm/a")


@pytest.mark.parametrize("out", ["out.h5", "out.h5ad"])
def test_streampca_finds_the_labels_by_their_names(out):
    obs = pandas.DataFrame({"batch": list("ab") * 25, "good": np.arange(50) % 5 > 0})
    anndata.AnnData(DATA, obs.rename(index=str)).write_h5ad("cells.h5ad")
    model = streampca.fit("cells.h5ad", 3, steps="anomaly=obs/batch")
    model.project("cells.h5ad", out=out, carry="obs/batch,good")
    wanted = model.denoise("cells.h5ad")
    assert_allclose(model.recover(out), wanted)
    assert_allclose(model.recover(out, rows="good", out="back.h5", carry="good"), wanted[obs.good])
    assert read("back.h5", "good") == [True] * 40


@pytest.mark.parametrize("path", CONTAINERS)
def test_adding_to_the_file_that_holds_the_label(path, tmp_path):
    make(path, X=X, id=np.arange(N), **{"meta/age": np.arange(N) + 20})
    MODEL.project(path, out=path, carry="id,meta/age")
    with opened(path) as file:
        assert (set(file), dict(file["id"].attrs)) == ({"X", "id", "meta", "scores"}, {})
    with unchanged(tmp_path, "id is part of this job's input"):
        MODEL.project(path, out=path, carry="id", rows="::-1", overwrite=True)
    for rows in ("2:4", "::-1"):
        MODEL.project(
            path, out=path, out_dataset="pca/scores", carry="id", rows=rows, overwrite=True
        )
    found = MODEL.recover(path, dataset="pca/scores", carry="id", keep_labels=True)
    assert list(found["id"]) == [5, 4, 3, 2, 1, 0]  # and not those of /id
    assert read(path, "id") == list(range(N))


@pytest.mark.parametrize("out", CONTAINERS)
def test_labels_are_replaced_with_their_result_unless_another_has_them(out, tmp_path):
    options = {"dataset": "vector", "out": out, "overwrite": True}
    MODEL.project(SMALL, carry="id,good", **options)
    MODEL.project(SMALL, carry="id", rows="3:", **options)
    with opened(out) as file:
        assert set(file) - {"sample", "component"} == {"id", "scores"}
    assert read(out, "id") == [3, 4, 5]
    MODEL.outliers(SMALL, carry="id", rows="3:", **options)
    with unchanged(tmp_path, "labels /(t2|q)"):
        MODEL.project(SMALL, carry="id", rows=":3", **options)
    MODEL.project(SMALL, rows=":3", **options)
    assert read(out, "id") == [3, 4, 5]


@pytest.mark.parametrize("out", CONTAINERS)
def test_a_users_array_of_a_labels_name_is_never_replaced(out, tmp_path):
    make(out, id=np.ones(3), **{"good/part": np.ones(2)})
    for carry, overwrite in ("id", False), ("id", True), ("good", True):
        with unchanged(tmp_path, "^(?!.*overwrite=).*not a label that streampca wrote"):
            MODEL.project(SMALL, dataset="vector", out=out, carry=carry, overwrite=overwrite)
    MODEL.project(SMALL, dataset="vector", out=out, carry="id", out_dataset="pca/NAME")
    assert (read(out, "id"), read(out, "pca/id")) == ([1, 1, 1], list(range(N)))


@pytest.mark.parametrize("out", ["out.nc", "out.zarr"])
def test_a_dimension_gives_way_to_a_label_and_a_coordinate_is_written_once(out):
    table = SMALL.rename_columns(["component", "sample", "vector"])
    MODEL.project(table, dataset="vector", out=out, carry="component,sample")
    with xarray.open_dataarray(out, engine=engine_for(out)) as scores:
        assert scores.dims == ("sample_2", "component_2")
        assert_array_equal(scores.component, range(N))
    assert_allclose(MODEL.recover(out), MODEL.denoise(X))

    times = xarray.date_range("2000", periods=N, calendar="360_day")
    field = xarray.DataArray(X, {"time": times, "run": ("time", NAMES)}, ("time", "site"), "sst")
    field.coords["lat"] = "time", np.arange(N), {"units": "degrees_north"}
    field.to_dataset().assign(depth=("time", np.arange(N))).to_netcdf("sst.nc")
    for rows in ("2:", None):
        options = {"carry": "time,run,lat,depth", "rows": rows, "overwrite": True}
        MODEL.denoise("sst.nc", dataset="sst", out=f"new_{out}", **options)
    with xarray.open_dataarray(f"new_{out}", engine=engine_for(out)) as clean:
        assert (set(clean.coords), list(clean.time.values)) == (
            {"time", "run", "lat", "depth"},
            list(times),
        )
        assert (clean.depth.dims, clean.lat.units) == (("time",), "degrees_north")


@pytest.mark.parametrize("out", CONTAINERS)
def test_labels_have_the_shape_of_the_samples_and_follow_shards(out, monkeypatch):
    monkeypatch.setattr(label_arrays, "_BOX_BYTES", 150)  # so that the last chunk is short
    cube, phase = DATA[:48].reshape(8, 6, 6), np.arange(48).reshape(8, 6)
    make("cube.h5", cube=cube, phase=phase)
    model = streampca.fit("cube.h5", 2, dataset="cube", sample_axes=(0, 1))
    for at in range(2):
        model.project("cube.h5", out=f"{1 - at}_{out}", carry="phase", shard=(at, 2))
    assert streampca.open(f"*_{out}").shape == (8, 6, 2)  # the labels are not taken for the data
    model.recover(f"*_{out}", out=out, carry="phase")
    assert read(out, "phase") == phase.tolist()
    assert_allclose(streampca.open(out), model.denoise(cube))


@pytest.mark.parametrize("out", [*CONTAINERS, "out.nc"])
def test_arrays_that_are_written_together_share_their_labels(out):
    source = streampca.open(SMALL, dataset="vector")
    shapes = {"u": (N, 2, 3), "v": (N, 4)}
    targets, extras = [Target(out, name) for name in shapes], Extras.carrying(source, "id")
    layouts = [Layout(type(source.axes)(it), X.dtype, {}, N) for it in shapes.values()]
    with staged_together(targets, layouts, [source], extras=extras) as sinks, Workspace() as space:
        for sink, width in zip(sinks, (6, 4), strict=True):
            sink.write(0, X[:, :width].copy(), space)
    with xarray.open_dataset(out, engine=engine_for(out)) as both:
        assert_array_equal(both.u.id, range(N))
        assert_array_equal(both.v.id, range(N))
    assert_array_equal(written(targets[1], layouts[1].axes, extras), X[:, :4])


def test_a_stream_a_stopped_job_and_the_shell(monkeypatch, tmp_path):
    def stop(*arguments):
        raise KeyboardInterrupt

    MODEL.denoise(iter(SMALL.to_batches(4)), dataset="vector", out="stream.h5", carry="id")
    assert read("stream.h5", "id") == list(range(N))
    parquet.write_table(SMALL, "in.parquet")
    options = {"dataset": "vector", "out": "out.zarr", "checkpoint": "progress"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("streampca._output.zarr.publish_nodes", stop)
        MODEL.project("in.parquet", carry="id", **options)
    assert not (tmp_path / "out.zarr").exists()
    assert_allclose(MODEL.project("in.parquet", carry="id", **options), MODEL.project(X))
    assert read("out.zarr", "id") == list(range(N))
    shutil.rmtree("out.zarr")
    (tmp_path / "job.toml").write_text(
        'data = "in.parquet"\ndataset = "vector"\n[fit]\nn_components = 2\nout = "model.h5"\n'
        '[project]\nout = "out.zarr"\ncarry = "id"\n[recover]\nout = "back.h5"\ncarry = "id"\n'
    )
    assert main(["run", "job.toml"]) == 0
    line = "outliers model.h5 in.parquet --carry id -o back.h5 --out-dataset far"
    assert main(line.split()) == 0
    assert read("back.h5", "id") == read("back.h5", "far/id") == list(range(N))


@pytest.mark.parametrize("out", CONTAINERS)
def test_labels_are_never_all_in_memory(out, monkeypatch):
    monkeypatch.setattr(arrow_labels, "_PIECE", 2**19)
    monkeypatch.setattr(label_arrays, "_BOX_BYTES", 2**19)
    make("in.h5", X=np.tile(DATA, (40, 1)), text=np.full(2000, b"x" * 5000))
    tracemalloc.start()
    MODEL.project("in.h5", out=out, carry="text")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6  # the labels take 10 MB


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"scores": range(N)}, 'an array "scores" of its own'),
        ({"a/b": range(N), "a_b": range(N)}, 'both "a/b" and "a_b"'),
        ({"zarr.json": range(N)}, "cannot name an array"),
        ({"n": pyarrow.array([0, 254, 255, None, 1, 2], pyarrow.uint8())}, "no uint8 to mark"),
    ],
)
def test_what_cannot_be_an_array_is_refused(columns, message, tmp_path):
    table = pyarrow.table({**columns, "vector": list(X)})
    for out in CONTAINERS:
        with unchanged(tmp_path, message):
            MODEL.project(table, dataset="vector", out=out, carry=list(columns))
