"""Model and moments files: those of every released format open, and damaged ones are refused."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import streampca
from streampca._steps import STEPS as STEP_CLASSES
from streampca._steps.values import Log1p
from tests.model.dated_cases import CASES
from tests.oracle import oracle
from tests.steps.plain import after

STORED = Path(__file__).parents[1] / "stored"
ARRAYS = ["components", "explained_variance", "mean", "std", "scale", "feature_weights"]
# Every step that stores a number or an array.
STEPS = (
    "keep=1:-1",
    "total",
    "poisson",
    "variable=5",
    "binomial",
    "anomaly=month",
    "detrend",
    "zscore=2",
)


def field():
    """Return the data of the version 1 files. It uses no random numbers, so it never changes."""
    values = (np.arange(10 * 2 * 3.0) ** 2 % 17).reshape(10, 2, 3)
    values[:, 0, 0] = np.nan
    return xr.DataArray(values, dims=("time", "lat", "lon"), coords={"lat": [0.0, 60.0]})


# A fit on this processor may differ in its last bits from the one that made the stored scores.
REFITTED = pytest.mark.filterwarnings("ignore:.* was projected with another model")


@pytest.mark.parametrize(
    "name", ["model.h5", "model.zarr", pytest.param("moments.h5", marks=REFITTED)]
)
def test_files_of_version_1_open_whole(name):
    model = streampca.load(STORED / "v1" / name)
    if isinstance(model, streampca.Moments):
        model = streampca.fit(model, 2, standardize=True, whiten=True, feature_weights="coslat")
    weights = np.sqrt([1, 1, 0.5, 0.5, 0.5])
    truth = oracle(
        field().values.reshape(10, 6)[:, 1:], 2, standardize=True, feature_weights=weights
    )
    scores = truth.scores / np.sqrt(truth.variance)
    assert (model.feature_shape, model.n_samples) == ((2, 3), 10)
    np.testing.assert_allclose(model.explained_variance_ratio, truth.variance / truth.total)
    np.testing.assert_allclose(model.project(field()), scores)
    stored = STORED / "v1/scores.h5"
    if name == "moments.h5":  # a new fit is another model, if only in its last bits
        stored = streampca.open(stored)[:]
    np.testing.assert_allclose(model.recover(stored), model.denoise(field()))


def series():
    """Return the data to which the files of versions 2 and 3 were fitted, with `STEPS`."""
    times = np.datetime64("2000-01-01", "ns") + np.timedelta64(5, "D") * np.arange(18)
    values = (np.arange(18 * 9.0) ** 2 % 23).reshape(18, 9) * np.arange(1, 10)
    return xr.DataArray(values, dims=("time", "x"), coords={"time": times})


@pytest.mark.parametrize("version", ["v2", "v3"])
@pytest.mark.parametrize("name", ["model.h5", "moments.h5"])
def test_stored_files_repeat_their_steps(name, version):
    model, data = streampca.load(STORED / version / name), series()
    if isinstance(model, streampca.Moments):
        model = streampca.fit(model, 2)
    scores = streampca.open(STORED / "v2/scores.h5")[:]
    assert model.steps == STEPS
    truth = oracle(after(data.values, STEPS, data.time.dt.month.values), 2)
    np.testing.assert_allclose(scores, truth.scores, atol=1e-9)
    # A part of the data would give other scores if any step learnt again.
    np.testing.assert_allclose(model.project(data[10:]), scores[10:], atol=1e-9)


def test_a_stored_rotation_keeps_its_maps_and_scores():
    data, loaded = series(), streampca.load(STORED / "v2/rotated.h5")
    rotated = streampca.fit(data, 2).rotate()
    np.testing.assert_allclose(loaded.to_xarray().components, rotated.to_xarray().components)
    np.testing.assert_allclose(loaded.project(data), rotated.project(data), atol=1e-9)


@pytest.mark.parametrize("read", [streampca.fit, streampca.accumulate])
def test_even_the_plainest_file_has_the_present_version(read, tmp_path):
    read(series()).save(tmp_path / "saved.h5")
    with h5py.File(tmp_path / "saved.h5") as file:
        assert file.attrs["format_version"] == 3


@dataclass(frozen=True, eq=False)
class Noted(Log1p):
    note: str | None = None
    number: float = 0.0


@pytest.mark.parametrize(
    ("stored", "is_valid"),
    [
        ({"note": "noleap", "number": 2.5}, True),
        ({"note": 1}, False),
        ({"number": "noleap"}, False),
        ({"number": np.nan}, False),
        ({"other": "noleap"}, False),
    ],
)
def test_a_step_holds_text_only_in_a_field_for_text(stored, is_valid, tmp_path, monkeypatch):
    monkeypatch.setitem(STEP_CLASSES, "log1p", Noted)
    streampca.fit(series(), 2, steps="log1p").save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["steps"] = json.dumps([{"text": "log1p"} | stored])
    if not is_valid:
        with pytest.raises(ValueError, match="its steps is not valid"):
            streampca.load(tmp_path / "model.h5")
        return
    streampca.load(tmp_path / "model.h5").save(tmp_path / "again.h5")
    with h5py.File(tmp_path / "again.h5") as file:
        assert json.loads(file.attrs["steps"]) == [{"text": "log1p"} | stored]


@pytest.mark.parametrize("name", ["model.h5", "model.zarr"])
def test_a_model_comes_back_bit_for_bit(name, tmp_path):
    model = streampca.fit(field(), 2, columns=[5, 1, 2], missing="drop", feature_weights=[1, 2, 3])
    model.save(tmp_path / name)
    loaded = streampca.load(tmp_path / name)
    for array in ARRAYS:
        np.testing.assert_array_equal(getattr(loaded, array), getattr(model, array))
    assert (loaded.info, loaded.missing) == (model.info, "drop")
    np.testing.assert_array_equal(loaded.project(field()), model.project(field()))
    with pytest.raises(ValueError, match="overwrite=True"):
        model.save(tmp_path / name)
    model.truncate(1).save(tmp_path / name, overwrite=True)
    assert streampca.load(tmp_path / name).n_components == 1


def edited(name, folder, key, value):
    path = shutil.copy(STORED / "v1" / name, folder / name)
    with h5py.File(path, "r+") as file:
        place = file.attrs if key in file.attrs else file
        del place[key]
        if value is not None:
            place[key] = value
    return path


def axes(**changes):
    return json.dumps(
        {"shape": [0, 2, 3], "sample_axes": [0], "dims": None, "coords": {}} | changes
    )


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("model.h5", "format_version", 4, "format version 4.*Upgrade"),
        ("moments.h5", "format_version", 4, "format version 4.*Upgrade"),
        ("model.h5", "mean", np.zeros(5), r"mean has shape \(5,\) where \(6,\)"),
        ("model.h5", "components", np.zeros((0, 6)), "components"),
        ("model.h5", "components", np.full((2, 6), np.nan), "out of range"),
        ("model.h5", "scale", np.zeros(6), "scale is out of range"),
        ("model.h5", "axes", axes(shape=[0, 10**12, 10**12]), "components has shape"),
        ("model.h5", "axes", axes(sample_axes=[7]), "axes"),
        ("model.h5", "axes", "[" * 100_000, "axes"),
        ("moments.h5", "scatter", np.eye(7), "scatter has shape"),
        ("moments.h5", "shards", '[["a", 3, 2, "x"]]', "shards"),
    ],
    ids=lambda value: value[:14] if isinstance(value, str) else "",
)
def test_a_wrong_field_is_named(name, key, value, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        streampca.load(edited(name, tmp_path, key, value))


def test_an_absurd_count_of_shards_is_refused_at_once(tmp_path):
    with pytest.raises(ValueError, match="Missing shards 1/1000000000000, .* more"):
        streampca.fit(edited("moments.h5", tmp_path, "shards", json.dumps([["a", 0, 10**12, "x"]])))


NONSENSE = [None, -1, 0, 0.5, np.nan, np.inf, 2**62, "", "text", "null", "[]", "{}", "[[1]]"]
NONSENSE += [np.zeros(shape) for shape in [(0,), (2,), (6,), (6, 6), (2, 6), (1, 1, 1)]]
NONSENSE += [
    np.arange(6),
    np.array([b"a"] * 6),
    axes(dims=["a"]),
    axes(coords={"9": {}}),
    axes(shape=[]),
]


@settings(max_examples=150)
@given(
    name=st.sampled_from(["model.h5", "moments.h5"]),
    value=st.sampled_from(NONSENSE),
    data=st.data(),
)
@pytest.mark.filterwarnings("ignore")
def test_any_damaged_field_is_refused_or_harmless(name, value, data, tmp_path_factory):
    with h5py.File(STORED / "v1" / name) as file:
        key = data.draw(st.sampled_from(sorted([*file.attrs, *file])))
    with suppress(streampca.StreamPCAError):
        loaded = streampca.load(edited(name, tmp_path_factory.mktemp("damaged"), key, value))
        model = streampca.fit(loaded, 2) if isinstance(loaded, streampca.Moments) else loaded
        assert model.denoise(field()).shape == (10, 2, 3)


@pytest.mark.filterwarnings("ignore:.*as labels")
@pytest.mark.parametrize("case", CASES)
def test_a_model_of_format_2_reads_times_as_its_release_did(tmp_path, case):
    folder, data = STORED / "v2" / "dated", CASES[case][0](tmp_path)
    streampca.load(folder / f"{case}.h5").save(tmp_path / "again.h5")
    with np.load(folder / "scores.npz") as scores:
        for path in folder / f"{case}.h5", tmp_path / "again.h5":
            np.testing.assert_allclose(streampca.load(path).project(data), scores[case], atol=1e-9)
