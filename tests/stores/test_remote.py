"""Data at a URL opens as it does on a disk, and a server's fault is never taken for bad input."""

import json
import shutil
from pathlib import Path
from zlib import crc32

import anndata
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
import tifffile
import zarr
from numpy.random import default_rng
from PIL import Image

import streampca
from streampca import StreamPCAError, StreamPCAWarning
from tests.public import main, refused
from tests.stores import test_formats as formats
from tests.stores.servers import upload, web_server

X = np.random.default_rng(0).integers(1, 200, (4, 6)).astype("f4")
FRAME = pd.DataFrame(X, columns=[*"abcdef"])
MOMENTS = 3  # of the requests that reading makes, at which a fault is tried


def folder_of(write):
    def make(path):
        path.mkdir()
        write(path)

    return make


def images(path):
    for number, row in enumerate(X.astype("u1")):
        (path / f"s{number // 2}").mkdir(exist_ok=True)
        Image.fromarray(row.reshape(2, 3)).save(path / f"s{number // 2}/{number}.png")


def parquet_parts(path):
    (path / "_SUCCESS").touch()
    for number in range(2):
        FRAME[2 * number : 2 * number + 2].to_parquet(path / f"part-{number}.parquet", index=False)


def saved_dataset(path):
    table = pa.table(FRAME)
    with pa.ipc.new_stream(path / "data.arrow", table.schema) as writer:
        writer.write_table(table)
    (path / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data.arrow"}]}))
    (path / "dataset_info.json").write_text("{}")


def cell_ranger(path):
    scipy.io.mmwrite(path / "matrix.mtx", scipy.sparse.coo_array(X.T))
    (path / "barcodes.tsv").write_text("\n".join("ABCD"))
    (path / "genes.tsv").write_text("\n".join("abcdef"))


def zipped_zarr(path):
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=X)


FILES = {
    "a.npy": lambda path: np.save(path, X),
    "a.npz": lambda path: np.savez(path, X=X),
    "a.h5": lambda path: formats.hdf5(chunks=(2, 6), compression="gzip")(path, X),
    "a.h5ad": lambda path: anndata.AnnData(scipy.sparse.csr_matrix(X)).write_h5ad(path),
    "a.nc": lambda path: formats.classic_netcdf(path, X.reshape(4, 2, 3)),
    "a.mat": lambda path: scipy.io.savemat(path, {"X": X}),
    "a.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "a.parquet": lambda path: FRAME.to_parquet(path),
    "a.feather": lambda path: FRAME.to_feather(path),
    "a.safetensors": lambda path: safetensors.numpy.save_file({"X": X}, path),
    "a.tif": lambda path: tifffile.imwrite(path, X.reshape(4, 3, 2), photometric="minisblack"),
    "a.zarr": lambda path: zarr.create_array(path, data=X, chunks=(2, 6)),
    "a.zarr.zip": zipped_zarr,
}
FOLDERS = {
    "faces-v1.0": folder_of(images),
    "table": folder_of(parquet_parts),
    "table.parquet": folder_of(parquet_parts),
    "saved": folder_of(saved_dataset),
    "cells": folder_of(cell_ranger),
    "bare": folder_of(lambda path: zarr.create_array(path / "X", data=X)),
}
ON_THE_WEB = [*FILES, "cells/matrix.mtx"]
IN_S3 = [*FOLDERS, "a.zarr", "a.zarr.zip", "a.h5", "faces-v1.0/*/*.png", "table/*.parquet"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, write in (FILES | FOLDERS).items():
        write(folder / name)
    streampca.fit(X, 2).save(folder / "model.h5")
    streampca.fit(X, 2).save(folder / "model.zarr")
    streampca.accumulate(X).save(folder / "moments.h5")
    return folder


@pytest.fixture(scope="module")
def servers(folder, s3, s3_service):
    upload(folder, f"{s3}/served")
    with web_server(folder) as web:
        yield {"web": (web, web.address), "s3": (s3_service, f"{s3}/served")}


@pytest.fixture
def served(request, servers):
    server, _ = found = servers[request.param]
    server.fail(lambda *_: False)
    yield found
    server.fail(lambda *_: False)


def everywhere(on_the_web, in_s3):
    cases = [*(("web", name) for name in on_the_web), *(("s3", name) for name in in_s3)]
    return pytest.mark.parametrize(("served", "name"), cases, indirect=["served"])


def mean_of(url):
    if "model" in url:
        return streampca.load(url).mean
    return streampca.fit(url, 1, workers=1).mean if "moments" in url else read(url).mean(0)


def read(url):
    return streampca.open(url)[:].reshape(4, 6)


@everywhere(ON_THE_WEB, IN_S3)
def test_a_url_opens_as_a_path_does(folder, served, name):
    remote, local = streampca.open(f"{served[1]}/{name}"), streampca.open(f"{folder}/{name}")
    assert (remote.shape, remote.feature_names) == (local.shape, local.feature_names)
    np.testing.assert_array_equal(remote[:].reshape(4, 6), X)


@everywhere(
    [*ON_THE_WEB, "model.h5", "moments.h5"],
    ["cells", "a.zarr", "a.zarr.zip", "faces-v1.0/*/*.png", "table"],
)
def test_a_fault_of_the_server_is_neither_bad_input_nor_a_wrong_result(served, name):
    server, url = served[0], f"{served[1]}/{name}"
    mean_of(url)
    count = server.requests
    for moment in default_rng(crc32(name.encode())).permutation(count)[:MOMENTS].tolist():
        # Two in a row, since fsspec asks a web server again in another way.
        server.fail(lambda number, _: 0 <= number - moment < 2, (500, 503)[moment % 2])  # noqa: B023
        try:
            np.testing.assert_allclose(mean_of(url), X.mean(0), err_msg=f"request {moment}")
        except StreamPCAError as error:
            assert not isinstance(error, ValueError), (moment, error)


@pytest.mark.parametrize("served", ["web", "s3"], indirect=True)
def test_a_missing_or_forbidden_file_is_bad_input(served):
    server, root = served
    with refused(match="does not exist"):
        streampca.open(f"{root}/absent.h5")
    server.fail(lambda *_: True, 403)
    with refused():
        streampca.open(f"{root}/a.h5")


def test_a_server_that_is_gone_is_a_failed_run(folder):
    with web_server(folder) as server:
        pass
    with pytest.raises(StreamPCAError, match="Try again") as caught:
        streampca.open(f"{server.address}/a.h5")
    assert not isinstance(caught.value, ValueError)


@pytest.mark.parametrize("writer", ["hdf5 link", "hdf5 external", "hdf5 virtual"])
def test_a_remote_dataset_that_lies_in_other_files_is_refused(tmp_path, writer):
    formats.WRITERS[writer](tmp_path / "data.h5", formats.CUBE)
    with web_server(tmp_path) as server, refused(match="other files|a link to a.h5"):
        streampca.open(f"{server.address}/data.h5", dataset="X")


@pytest.mark.parametrize("served", ["s3"], indirect=True)
@pytest.mark.parametrize("failing", ["reading", "writing", "publishing"])
def test_after_a_fault_of_s3_the_job_goes_on(served, tmp_path, monkeypatch, capsys, failing):
    def fails(_, request):
        if failing == "reading":
            return request.range and request.range.ranges[0][0] > 10**6
        if failing == "writing":
            return request.method == "PUT" and request.path.endswith("/c/2/0")
        return "x-amz-copy-source" in request.headers

    (server, root), data = served, np.random.default_rng(0).normal(size=(12_000, 20))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("streampca._engine.checkpoint._INTERVAL", 0)
    monkeypatch.setattr("streampca._engine.checkpoint._COST", 1e9)
    monkeypatch.setattr("streampca._engine.plan._options", lambda *_: [(2000, 2000, 1, 1)])
    np.save(f"{failing}.npy", data)
    upload(tmp_path, root)
    (model := streampca.fit(data, 5)).save("model.h5")
    out = "scores.zarr" if failing == "reading" else f"{root}/{failing}.zarr"
    job = f"project model.h5 {root}/{failing}.npy -o {out} --checkpoint saved --workers 1"
    server.fail(fails)
    assert main(job.split()) == 1
    server.fail(lambda *_: False)
    assert main(job.split()) == 0
    assert "Resuming from" in capsys.readouterr().err
    np.testing.assert_allclose(streampca.open(out), model.project(data), atol=1e-12)
    assert [path.suffix for path in Path("saved").iterdir()] == [".finished"]


@pytest.mark.parametrize("name", ["a.npy", "a.h5", "a.parquet", "a.feather", "a.zarr"])
def test_a_job_does_not_resume_where_a_server_tells_no_versions(folder, tmp_path, name):
    with web_server(folder, dated=False) as server, pytest.warns(StreamPCAWarning) as caught:
        streampca.fit(f"{server.address}/{name}", 1, checkpoint=tmp_path)
    assert any("it starts again" in str(each.message) for each in caught)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_lost_chunk_of_an_output_is_noticed_anywhere(tmp_path, dtype):
    streampca.fit(X, 2).denoise(X, out=tmp_path / "out.zarr", dtype=dtype)
    (tmp_path / "out.zarr/denoised/c/0/0").unlink()
    zipped = shutil.make_archive(tmp_path / "out", "zip", tmp_path / "out.zarr")
    with web_server(tmp_path) as server:
        for place in (tmp_path / "out.zarr", zipped, f"{server.address}/out.zarr"):
            with refused(match="a chunk is missing"):
                streampca.fit(place, 1, dataset="denoised", missing="mean")


def test_a_store_on_the_web_is_read_with_its_query(folder):
    with web_server(folder) as server:
        server.fail(lambda _, request: request.args.get("sig") != "a/b+c=", 403)
        np.testing.assert_array_equal(read(f"{server.address}/a.zarr?sv=1&sig=a%2Fb%2Bc%3D"), X)


def test_a_remote_glob_may_look_like_a_query(tmp_path):
    for at, half in enumerate(np.split(X, 2)):
        with fsspec.open(f"memory://{tmp_path.name}/run{at}_lr=0.1.npy", "wb") as file:
            np.save(file, half)
    np.testing.assert_array_equal(read(f"memory://{tmp_path.name}/run?_lr=0.1.npy"), X)
