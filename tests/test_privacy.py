"""No secret of a URL, and no name of a folder, reaches a file or a message."""

import pickle
import traceback
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import streampca
from streampca._privacy import redacted, shown, without_folders
from tests.oracle import samples
from tests.public import main
from tests.stores.servers import web_server

X = samples(60, 6)
OUTPUTS = ["out.h5", "out.zarr", "out.parquet", "out.npy", "out.tif"]
QUERIES = ["HUSH", "a&token=HUSH", "auth.token=HUSH", "to=a@b&k=it's HUSH", "a/b#HUSH"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    (tmp_path / "results").mkdir()
    monkeypatch.chdir(tmp_path / "results")


def files_that_hold(word):
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert files
    return [path for path in files if word.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://key:se/cr@et@bucket/a.h5", "s3://bucket/a.h5"),
        ("s3://bucket/a.h5?versionId=1", "s3://bucket/a.h5"),
        ("https://token@host/a.h5?sig=1&b=2", "https://host/a.h5"),
        ("https://me:pa?ss@host/a.h5?to=me@lab&sig=1", "https://host/a.h5"),
        ("http://host:8000?to=me@lab&sig=1", "http://host:8000"),
        ("HTTP://host/a.h5?bare", "HTTP://host/a.h5"),
        ("zip://a.npy::http://host/a.zip#key", "zip://a.npy::http://host/a.zip"),
        ("http://host:8000/a@2x.h5", "http://host:8000/a@2x.h5"),
        ("s3://bucket/me@lab/part-?.h5", "s3://bucket/me@lab/part-?.h5"),
        ("s3://bucket/year=202?/month=1/*.pq", "s3://bucket/year=202?/month=1/*.pq"),
    ],
)
def test_only_the_secrets_of_a_url_are_hidden(url, expected):
    assert shown(url) == expected
    assert redacted(f"404 for '{url}'. Why?") == f"404 for '{expected}'. Why?"


@pytest.mark.parametrize("text", ["run?_lr=0.1.npy", "column 'Smoker?=Yes'.", "?" * 10**6], ids=len)
def test_text_that_is_no_url_stays_as_it_is(text):
    assert redacted(text) == shown(text) == text


def everything_from(data, **options):
    """Write a model, moments and each kind of output into the current folder."""
    with warnings.catch_warnings(action="ignore"):
        model, moments = streampca.fit(data, 2, **options), streampca.accumulate(data, **options)
        for name in OUTPUTS:
            model.denoise(data, out=name, shard=(0, 2) if name == "out.npy" else None, **options)
        model.outliers(data, out="outliers.h5", **options)
    model.save("model.h5")
    moments.save("moments.zarr")
    Path("objects.pickle").write_bytes(pickle.dumps((model, moments)))
    assert main(["report", "model.h5", str(data), "--no-strict", "-o", "report.html"]) == 0
    return model


@pytest.mark.parametrize("url", ["{}/x.npy?HUSH", "me:HUSH@{}/x.npy?to=a@b&k=it's HUSH"])
def test_no_secret_reaches_a_file(tmp_path, url, capsys):
    np.save(tmp_path / "x.npy", X)
    with web_server(tmp_path) as server:
        everything_from("http://" + url.format(server.address.removeprefix("http://")))
    assert not files_that_hold("HUSH")
    assert "HUSH" not in "".join(capsys.readouterr())


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize("first_failure", [0, 6])
def test_no_secret_reaches_a_traceback(tmp_path, query, status, first_failure):
    np.save(tmp_path / "x.npy", X)
    with web_server(tmp_path) as server, pytest.raises(streampca.StreamPCAError) as caught:
        server.fail(lambda number, _: number >= first_failure, status)
        streampca.fit(f"{server.address}/x.npy?{query}", 2)
    assert "HUSH" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "line",
    [
        "fit {}",
        "info {}",
        "run {}",
        "export {} -o a.csv",
        "fit x.npy -o {}",
        "fit x.npy --steps {}",
        "fit x.npy --sample-weights {}",
        "fit x.npy --checkpoint {}",
        "fit x.npy -k {}",
        "project model.h5 x.npy -o {}",
        "report model.h5 x.npy --labels {} -o a.html",
    ],
)
@pytest.mark.parametrize("url", ["http://me:HUSH@{}/a.h5?HUSH", "s3://me:HUSH/x@bucket/a.h5"])
def test_no_command_prints_a_secret(tmp_path, s3, capsys, line, url):
    np.save("x.npy", X)
    streampca.fit(X, 2).save("model.h5")
    with web_server(tmp_path) as server:
        given = url.format(server.address.removeprefix("http://"))
        assert main([*line.format(given).split(), "--debug"]) != 0
    assert "HUSH" not in "".join(capsys.readouterr())
    assert not list(Path().rglob("*HUSH*"))


def with_a_far_sample(values):
    return np.concatenate([values[:-1], np.full_like(values[-1:], -9999)])


def as_hdf5(folder):
    """A virtual dataset whose source, in another folder, has chunks that were never written."""
    (folder / "PRIVATE raw").mkdir()
    with h5py.File(source := folder / "PRIVATE raw/a.h5", "w") as file:
        file.create_dataset("X", X.shape, "f8", chunks=(1, 6))[1:] = with_a_far_sample(X)[1:]
    with h5py.File(folder / "x.h5", "w") as file:
        layout = h5py.VirtualLayout(X.shape, "f8")
        layout[:] = h5py.VirtualSource(source, "X", X.shape)
        file.create_virtual_dataset("X", layout)
    return "x.h5"


def as_tables(folder):
    for part in range(2):
        table = pd.DataFrame(with_a_far_sample(X) if part else X, columns=[*"abcdef"])
        table.assign(name="a").to_csv(folder / f"{part}.csv", index=False)
    return "*.csv"


def as_images(folder):
    pixels = np.random.default_rng(0).integers(0, 2, (40, 4, 4), np.uint16)
    pixels[-1] = 60_000
    for number, image in enumerate(pixels):
        (person := folder / f"PRIVATE person {number // 20}").mkdir(exist_ok=True)
        Image.fromarray(image).save(person / f"{number}.png")
    (folder / "consent of PRIVATE.pdf").write_bytes(b"%PDF")
    return ""


@pytest.mark.parametrize(
    ("write", "spelling"),
    [(as_hdf5, "{}/"), (as_tables, "~/"), (as_tables, "../PRIVATE home/"), (as_images, "{}/")],
)
def test_no_folder_reaches_a_file(tmp_path, monkeypatch, write, spelling):
    (home := tmp_path / "PRIVATE home").mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(home))
    model = everything_from(spelling.format(home) + write(home), strict=False)
    assert any("in sample" in warning for warning in model.info.warnings)
    assert not files_that_hold("PRIVATE")


def test_no_folder_reaches_the_model_of_an_iterable(tmp_path):
    (home := tmp_path / "PRIVATE home").mkdir()
    as_tables(home)
    with warnings.catch_warnings(action="ignore"):
        model = streampca.fit(map(streampca.open, home.iterdir()), 2, steps="zscore", strict=False)
    assert model.info.warnings and b"PRIVATE" not in pickle.dumps(model)


def test_only_folders_are_taken_out_of_a_text():
    text = 'Shard 1/3 of /data/run/a.h5:/data/X, "obs/batch" and run/table/ (m/z).'
    places = [("/data/run/a.h5", "data/X"), ("/data/run/table/0.parquet", "")]
    assert (
        without_folders(text, places) == 'Shard 1/3 of a.h5:/data/X, "obs/batch" and table/ (m/z).'
    )
