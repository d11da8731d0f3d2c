import json
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose

import streampca
from tests.oracle import oracle


def described(cli, path):
    return json.loads(cli(f"info {path} --json").out, parse_constant=pytest.fail)


def test_arrays_are_listed_with_their_storage_and_the_default(cli):
    with h5py.File("f.h5", "w") as file:
        file.create_dataset("a/faces", (2000, 4, 4), "u1", chunks=(100, 4, 4), compression="gzip")
        file["labels"] = np.arange(2000)
    faces, labels = described(cli, "f.h5")["arrays"]
    assert faces == {
        "name": "a/faces",
        "shape": [2000, 4, 4],
        "dtype": "uint8",
        "chunks": [100, 4, 4],
        "compression": "gzip",
        "sparse": False,
        "default": True,
        "made_by": None,
    }
    assert not labels["default"]
    line = " ".join(cli("info f.h5").out.splitlines()[2].split())
    assert line == "a/faces 2,000 × 4 × 4 uint8 100 × 4 × 4 gzip read by default"


@pytest.mark.parametrize("out", ["data.h5", "s.zarr"])
def test_an_output_says_what_made_it(cli, x, out):
    cli("fit data.h5 -k 2 -o model.h5")
    cli(f"project model.h5 data.h5 -o {out}")
    made = described(cli, out)["arrays"][-1]["made_by"]
    assert (made["kind"], made["source"], made["components"]) == ("scores", "data.h5:/X", 2)
    assert "scores of data.h5:/X" in cli(f"info {out}").out


@pytest.mark.parametrize("name", ["model.h5", "model.zarr"])
def test_a_model_shows_its_options_solver_and_variances(cli, x, name):
    table = cli(f"fit data.h5 -k 3 --standardize --solver gram -o {name}").out.splitlines()[:-1]
    model = described(cli, name)
    assert (model["kind"], model["n_samples"], model["solver"]) == ("model", 120, "gram")
    assert_allclose(model["explained_variance"], oracle(x, 3, standardize=True).variance)
    text = cli(f"info {name}").out
    assert "--standardize" in text
    assert text.splitlines()[-4:] == table


def test_a_stored_warning_is_respelt(cli, x):
    model = streampca.fit(x)
    replace(model, info=replace(model.info, warnings=('Use `precision="float64"`.',))).save("m.h5")
    assert "Use --precision float64." in cli("info m.h5").out


def test_moments_name_their_shard(cli, x):
    cli("accumulate data.h5 --shard 1/4 -o part.h5")
    assert described(cli, "part.h5")["shards"] == [{"data": "data.h5:/X", "index": 1, "count": 4}]
    assert "shard 1/4 of data.h5:/X" in cli("info part.h5").out


def test_json_has_no_nan(cli, x):
    with h5py.File("data.h5", "a") as file:
        file["X"].attrs.update(streampca_kind="scores", streampca_components=np.nan)
    assert described(cli, "data.h5")["arrays"][0]["made_by"]["components"] is None


def test_names_stay_whole_and_stay_text(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    names = ["[bold]a[red] :smile:", "long " * 60 + "end", "温度 é"]
    with h5py.File("f.h5", "w") as file:
        for name in [*names, "\x1b]0;title\x07\nnext"]:
            file[name] = np.ones((3, 2))
    for text in cli("info f.h5").out, cli("fit f.h5", 2).err:
        assert all(name in text for name in [*names, r"\x1b]0;title\x07\nnext"])
        assert "\x1b" not in text


def test_a_missing_or_unknown_file_is_refused(cli):
    Path("a.bin").write_bytes(b"\x89PNG\0\0\0\0")
    assert "does not exist" in cli("info absent.h5", 2).err
    assert "PNG" in cli("info a.bin", 2).err


@pytest.mark.parametrize("words", ["'part*.npy'", "part0.npy part1.npy part2.npy"])
def test_several_files_are_described_as_fit_would_read_them(cli, x, words):
    for number, part in enumerate(np.split(x, 3)):
        np.save(f"part{number}.npy", part)
    streampca.fit(x, 6).denoise(x, out="part00.npy")
    found = described(cli, words)
    assert (found["n_files"], found["n_samples"], found["arrays"][0]["shape"]) == (3, 120, [40, 6])
    assert "3 files: 10 samples × 6 features" in cli(f"info {words} --rows 0:10").out
    np.save("part2.npy", x[:, :2])
    assert "cannot be read as one matrix" in cli(f"info {words}").out


def test_each_of_several_records_is_described(cli, x):
    for shard in (0, 1):
        cli(f"accumulate data.h5 --shard {shard}/2 -o part{shard}.h5")
    assert [each["n_samples"] for each in described(cli, "'part*.h5'")["files"]] == [60, 60]


def test_text_is_listed_and_is_never_the_default(cli, x):
    with h5py.File("data.h5", "a") as file:
        file["person"] = np.array(["p1", "p2"] * 60, h5py.string_dtype())
        file["code"], file["title"] = np.array([b"ab"] * 120), "not an array"
    found = [(it["name"], it["dtype"], it["default"]) for it in described(cli, "data.h5")["arrays"]]
    assert found == [("X", "float64", True), ("code", "text", False), ("person", "text", False)]


def test_a_model_names_the_datasets_that_it_was_fitted_to(cli, x):
    cli("accumulate data.h5 -o moments.h5")
    with h5py.File("wind.h5", "w") as file:
        file["u"], file["v"] = x, x**2
    np.save("data.npy", x)
    pandas.DataFrame({"vector": list(x)}).to_parquet("data.parquet")
    for data, names in [
        ("data.h5", ["X"]),
        ("moments.h5", ["X"]),
        ("wind.h5 -d v", ["v"]),
        ("wind.h5 -d u -d v", ["u", "v"]),
        ("data.parquet", ["vector"]),
        ("data.npy", []),
    ]:
        cli(f"fit {data} -k 1 -o model.h5 --overwrite")
        assert described(cli, "model.h5")["datasets"] == names
        lines = [line.split(None, 1) for line in cli("info model.h5").out.splitlines()]
        assert (["dataset", ", ".join(names)] in lines) == bool(names)


@pytest.mark.parametrize(
    ("name", "default", "shape"),
    [
        ("ORL.mat", "X", [400, 1024]),
        ("anndataR_example_csr.h5ad", "X", [50, 100]),
        ("ostia_monthly.nc", "surface_temperature", [54, 18, 432]),
        ("scanpy_10x-10k-subset.zarr", "X", [10000, 1000]),
        ("USArrests.csv", "", [50, 4]),
    ],
)
def test_real_files(cli, real, name, default, shape):
    (array,) = (array for array in described(cli, f"'{real / name}'")["arrays"] if array["default"])
    assert (array["name"], array["shape"]) == (default, shape)
