"""safetensors, Arrow's files, Spark's vectors, bfloat16, and single columns of vectors."""

import json
import os

import dask.array as da
import fsspec
import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from pyarrow import feather
from safetensors.numpy import save, save_file

import streampca
from tests.public import refused
from tests.stores.contract import (
    check_memory,
    check_source,
    info,
    labels,
    read_all,
    warnings_of,
)

X = np.random.default_rng(0).normal(size=(50, 6)).astype("f4")
HALVED = X.astype(ml_dtypes.bfloat16)
NAN = np.nan


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i2", "i8", "f2", "f8", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn]
)
def test_each_tensor_is_found_among_others(tmp_path, dtype):
    values = abs(4 * X).astype(dtype)
    tensors = {"z": np.arange(50), "layer.0/w": values, "a": np.ones(3, "u1"), "none": X[:0, 0]}
    save_file(tensors, tmp_path / "data", {"note": "x"})
    source = streampca.open(tmp_path / "data")
    check_source(source, values.astype(float))
    assert labels(source, "z").tolist() == list(range(50))
    assert info(tmp_path / "data")["arrays"][0]["dtype"] == np.dtype(dtype).name


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"])
def test_every_value_of_every_8_bit_float(tmp_path, name):
    pytest.importorskip("safetensors", "0.8" if name.endswith("fnuz") else None)
    values = np.arange(256, dtype="u1").reshape(64, 4).view(getattr(ml_dtypes, f"float8_{name}"))
    code = "F8_" + name.removesuffix("fn").removesuffix("fnu").upper()
    header = json.dumps({"x": {"dtype": code, "shape": [64, 4], "data_offsets": [0, 256]}}).encode()
    (tmp_path / "x").write_bytes(len(header).to_bytes(8, "little") + header + values.tobytes())
    check_source(streampca.open(tmp_path / "x"), values.astype("f4"))


def test_tensors_are_chosen_joined_and_fetched(tmp_path):
    for at, part in enumerate(np.split(X, 2)):
        save_file({"a": part, "b": -part}, tmp_path / f"{at}.safetensors")
    with refused(match='several arrays.*dataset="a"'):
        streampca.open(tmp_path / "*.safetensors")
    check_source(streampca.open(tmp_path / "*.safetensors", dataset="b"), -X)
    fsspec.filesystem("memory").pipe("tensors/a", save({"a": X}))
    np.testing.assert_array_equal(read_all(streampca.open("memory://tensors/a")), X)
    os.truncate(tmp_path / "0.safetensors", 500)
    with refused(match="0.safetensors cannot be read.*incomplete"):
        streampca.open(tmp_path / "0.safetensors", dataset="a")


@pytest.mark.parametrize("version", [2, 3])
def test_bfloat16_is_read_from_zarr_as_tensorstore_writes_it(tmp_path, version):
    stored = zarr.create_array(
        tmp_path, shape=X.shape, chunks=(20, 6), dtype="u2", zarr_format=version
    )
    stored[:40] = HALVED[:40].view("u2")
    path = tmp_path / (".zarray" if version == 2 else "zarr.json")
    changes = {"dtype" if version == 2 else "data_type": "bfloat16", "fill_value": "NaN"}
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    check_source(streampca.open(tmp_path), np.r_[HALVED[:40].astype("f4"), np.full((10, 6), NAN)])


def test_bfloat16_is_read_from_the_raw_bytes_that_numpy_and_h5py_save(tmp_path):
    np.save(tmp_path / "a.npy", HALVED)
    np.savez_compressed(tmp_path / "a.npz", X=HALVED, y=np.arange(50))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(X=HALVED, y=np.arange(50))
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file.create_dataset("X", data=HALVED, chunks=(20, 6), compression="gzip")
    loaded = np.load(tmp_path / "a.npy")
    mapped = np.load(tmp_path / "a.npy", mmap_mode="r")
    for data in (*tmp_path.iterdir(), loaded, mapped, da.from_array(loaded, 20)):
        check_source(streampca.open(data), HALVED.astype("f4"))


def test_a_tensor_of_pytorch_is_read_whatever_its_type():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, requires_grad=True)
    check_source(streampca.open(tensor), X)
    check_source(streampca.open(tensor.bfloat16()), HALVED.astype("f4"))


def embeddings(values=X):
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    kinds = pa.array(["a", "b"] * (len(values) // 2)).dictionary_encode()
    return pa.table({"id": np.arange(len(values)), "kind": kinds, "vector": vectors})


def stream(table, path, compression=None, rows=16):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(path, table.schema, options=options) as writer:
        writer.write_table(table, rows)


ARROW = {
    "stream": stream,
    "compressed stream": lambda table, path: stream(table, path, "zstd", len(table) // 3),
    "feather": lambda table, path: feather.write_feather(table, path, chunksize=len(table) // 3),
    "one batch": lambda table, path: pl.from_arrow(table).write_ipc(path),
}


@pytest.mark.parametrize("writer", ARROW)
def test_arrow_is_read_as_a_file_or_a_stream(tmp_path, writer):
    ARROW[writer](embeddings(), path := tmp_path / "data")
    source = streampca.open(path)
    check_source(source, X)
    assert source.matrix.portable
    assert labels(source, "kind").tolist() == ["a", "b"] * 25
    assert [each["name"] for each in info(path)["arrays"] if each["default"]] == ["vector"]
    check_source(streampca.open(path, dataset="vector", columns=[4, 1]), X[:, [4, 1]])
    fsspec.filesystem("memory").pipe("arrow/a", path.read_bytes())
    np.testing.assert_array_equal(read_all(streampca.open("memory://arrow/a")), X)

    counts = [*range(49), None]
    ARROW[writer](pa.table({"x": X[:, 0], "n": counts}), path)
    check_source(streampca.open(path), np.c_[X[:, 0], np.array(counts, float)])
    with refused(match="has changed"):
        read_all(source)
    os.truncate(path, path.stat().st_size - 20)
    with refused(match="incomplete"):
        streampca.open(path)


@pytest.mark.parametrize("writer", ARROW)
def test_an_arrow_file_takes_no_more_than_its_estimate(tmp_path, writer):
    ARROW[writer](embeddings(np.ones((3000, 1000), "f4")), tmp_path / "data")
    check_memory(streampca.open(tmp_path / "data").matrix, 0, 1000)


def saved_dataset(folder, table):
    """As `save_to_disk` of Hugging Face datasets leaves it, after a `map` and a `shuffle`."""
    folder.mkdir()
    names = [f"data-0000{at}-of-00002.arrow" for at in range(2)]
    for name, part in zip(names, (table[:30], table[30:]), strict=True):
        stream(part, folder / name)
    stream(pa.table({"indices": [1, 0]}), folder / "cache-0f.arrow")
    (folder / "dataset_info.json").write_text("{}")
    (folder / "state.json").write_text(
        json.dumps({"_data_files": [{"filename": n} for n in names]})
    )


def test_a_saved_dataset_is_its_shards_without_its_caches(tmp_path):
    saved_dataset(tmp_path / "train", embeddings())
    source = streampca.open(tmp_path / "train")
    check_source(source, X)
    assert warnings_of(source) == ()
    assert labels(source, "id").tolist() == list(range(50))
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    check_source(streampca.open(tmp_path), X)
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with refused(match=f"such as {tmp_path.as_posix()}/train"):
        streampca.open(tmp_path)


def test_the_classes_of_a_dataset_are_labels(tmp_path):
    features = {"info": {"features": {"y": {"_type": "ClassLabel"}}}}
    table = pa.table({"x": X[:, 0], "y": range(50)}, metadata={"huggingface": json.dumps(features)})
    stream(table, tmp_path / "data")
    assert streampca.open(tmp_path / "data").feature_names == ("x",)


VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def spark_folder(folder, rows):
    """With an empty first part, and each vector in the smaller of its two forms."""

    def vector(row):
        if 2 * len(at := np.flatnonzero(row)) > len(row):
            return None if np.isnan(row).all() else {"type": 1, "values": row}
        return {"type": 0, "size": len(row), "indices": at, "values": row[at]}

    table = pa.table({"id": range(len(rows)), "features": pa.array(map(vector, rows), VECTOR)})
    for at, part in enumerate((table[:0], table[:3], table[3:])):
        pq.write_table(part, folder / f"part-0000{at}.snappy.parquet")
    for name in ("_SUCCESS", "._SUCCESS.crc"):
        (folder / name).touch()
    return table


@pytest.mark.parametrize("length", [4, 400])
def test_the_vectors_of_spark_are_dense_or_sparse_or_missing(tmp_path, length):
    rows = np.eye(7, length) * 3
    rows[1], rows[4], rows[5] = np.arange(length) + 1, NAN, 0
    table = spark_folder(tmp_path, rows)
    for data in (tmp_path, tmp_path / "*.parquet", table):
        check_source(streampca.open(data), rows)
    assert (streampca.open(tmp_path).matrix.nonzeros is None) == (length == 4)
    rows = np.delete(rows, 4, 0)[:, [3, 0, 1]]
    model = streampca.fit(tmp_path, 2, dataset="features", columns=[3, 0, 1], missing="drop")
    np.testing.assert_allclose(model.explained_variance, np.linalg.eigvalsh(np.cov(rows.T))[:0:-1])
    np.testing.assert_allclose(
        model.project(table[:4]), (rows[:4] - model.mean) @ model.components.T
    )


def test_a_vector_of_another_length_is_named(tmp_path):
    spark_folder(tmp_path, [np.ones(4), np.ones(4), np.zeros(5)])
    with refused(match="row 2 has a vector of 5 numbers where the first has 4"):
        read_all(streampca.open(tmp_path))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(list(X)),
        pd.Series(X.tolist(), name="v"),
        pd.Series(X.tolist(), dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
        pd.Series(list(X)).to_numpy(),
        pl.Series(X),
        pl.Series("v", X.tolist()),
        pa.array(list(X)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X),
        pa.chunked_array([list(X[:7]), list(X[7:])]),
    ],
    ids=lambda column: type(column).__module__,
)
def test_a_single_column_of_vectors_is_a_matrix(column):
    check_source(streampca.open(column), X)
    model = streampca.fit(column, 2)
    np.testing.assert_allclose(model.project(column), streampca.fit(X, 2).project(X), atol=1e-5)
