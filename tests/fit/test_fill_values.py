"""A fill value that the data does not declare is refused, but data that resembles one is not."""

import re

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse

import streampca
from streampca import StreamingPCA, StreamPCAError, StreamPCAWarning
from tests.oracle import oracle, samples, variance_error

SOLVERS = ["covariance", "gram", "krylov"]


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    """Search the data whole, or only where a few samples show signs, as large data is searched."""
    if request.param == "large":
        monkeypatch.setattr("streampca._fit.fill_values._SMALL", 0)


def with_fill(where=350, value=-9999, dtype="f8", n=500):
    x = (30 * samples(n, 12) + 200).astype(dtype)
    x[where] = value
    return x


def refusal(value=-9999, sample=350):
    number = re.escape(str(value))
    return pytest.raises(
        StreamPCAError, match=f"has {number} in sample {sample},.*`fill_value={number}`.*`missing="
    )


KINDS = {
    "array": lambda x: x,
    "sparse": scipy.sparse.csr_array,
    "dask": lambda x: da.from_array(x, (200, 8)),
    "iterable": lambda x: iter(np.split(x, 10)),
}
CALLS = {
    "fit": lambda data, **options: streampca.fit(data, 2, **options),
    "accumulate": lambda data, **options: streampca.fit(streampca.accumulate(data, **options), 2),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("value", "dtype"), [(-9999, "f8"), (1e20, "f4"), (65535, "u2")])
def test_a_sample_of_fill_values_is_refused_and_the_remedy_is_right(value, dtype, kind, call):
    x = with_fill(value=value, dtype=dtype)
    with refusal(value):
        CALLS[call](KINDS[kind](x))
    model = CALLS[call](KINDS[kind](x), fill_value=value, missing="drop")
    assert variance_error(model, oracle(np.delete(x, 350, axis=0))) < 1e-10


FAULTS = {
    "any number in whole samples": (np.s_[[350, 351]], 5000.25, "f8"),
    "a third of the samples": (np.s_[350:], -9999, "f8"),
    "a decimal in float32": (np.s_[350], -999.9, "f4"),
    "the least float32": (np.s_[350], np.finfo("f4").min, "f4"),
    "the least float64": (np.s_[350], np.finfo("f8").min, "f8"),
    "NetCDF's default": (np.s_[350::9, 2], np.float32(9.96921e36), "f4"),
    "one value": (np.s_[350, 3], -9999, "f8"),
    "half a sample": (np.s_[350, :6], -32768, "i2"),
    "scattered": (np.s_[350 + np.arange(24), np.arange(24) % 12], 9999, "i4"),
}


@pytest.mark.usefixtures("size")
@pytest.mark.parametrize("kind", ["array", "sparse"])
@pytest.mark.parametrize("name", FAULTS)
def test_each_form_of_fill_value_is_named(name, kind):
    where, value, dtype = FAULTS[name]
    x = with_fill(where, value, dtype)
    with refusal(value) as caught:
        streampca.fit(KINDS[kind](x), 2)
    named = float(re.findall(r"fill_value=(.*?)`", str(caught.value))[0])
    model = streampca.fit(KINDS[kind](x), 2, fill_value=named, missing="drop")
    assert variance_error(model, oracle(x[(x != value).all(axis=1)])) < 1e-10


@pytest.mark.parametrize("call", CALLS)
def test_scattered_fill_values_are_found_in_a_dask_array(call):
    with refusal():
        CALLS[call](KINDS["dask"](with_fill(FAULTS["scattered"][0])))


@pytest.mark.usefixtures("size")
@pytest.mark.parametrize(
    "options",
    [
        *({"solver": solver} for solver in SOLVERS),
        {"standardize": True},
        {"center": False},
        {"missing": "mean"},
        {"missing": "drop"},
        {"missing": "em"},
        {"steps": "zscore"},
        {"steps": "keep=0:5,detrend"},
    ],
    ids=str,
)
def test_no_option_hides_a_fill_value(options):
    x = with_fill()
    if "steps" not in options:
        x[:, 3] = np.nan
    if "missing" in options:
        x[7::50, 5] = np.nan
    with refusal():
        streampca.fit(x, 1, **options)


@pytest.mark.usefixtures("size")
def test_a_feature_of_small_units_is_searched_beside_large_ones():
    x = with_fill(np.s_[350::50, 0], -99)
    x[:, 0], x[:, 1] = np.where(x[:, 0] > 0, x[:, 0] / 100, -99), 1e4 * x[:, 1]
    with refusal(-99):
        streampca.fit(x, 2, standardize=True)


@pytest.mark.usefixtures("size")
def test_values_that_take_no_part_are_not_searched():
    x = with_fill()
    streampca.fit(x, 2, sample_weights=np.arange(500) != 350)
    streampca.fit(x, 2, steps=lambda block: np.maximum(block, 150))
    x[350, 0] = np.nan
    assert streampca.fit(x, 2, missing="drop").n_samples == 499
    x = with_fill(np.s_[350, 0])
    streampca.fit(x, 2, feature_weights=np.arange(12) != 0)
    streampca.fit(x, 2, steps="keep=1:12")


def test_the_sample_is_named_by_its_file(tmp_path):
    for at, part in enumerate(np.split(with_fill(), 2)):
        with h5py.File(tmp_path / f"{at}.h5", "w") as file:
            file.create_dataset("X", data=part, compression="gzip")
    with pytest.raises(StreamPCAError, match=r"1.h5:/X has -9999 in sample 100,"):
        streampca.fit(tmp_path / "*.h5", 1)


@pytest.mark.parametrize("kind", ["array", "iterable"])
def test_without_strict_it_is_one_warning_that_the_model_keeps(kind):
    x = with_fill(np.s_[350::400], n=3000)
    with pytest.warns(StreamPCAWarning, match="has -9999 in sample 350") as caught:
        model = streampca.fit(KINDS[kind](x), 2, strict=False, memory="300kB")
    assert model.info.warnings == (str(caught.pop().message),) and not caught.list
    assert variance_error(model, oracle(x)) < 1e-8


def test_batches_and_shards_that_hold_nothing_else_are_refused():
    x = with_fill(np.s_[1500:], n=3000)
    with refusal(sample=1500):
        streampca.fit(iter(np.split(x, 30)), 2, memory="300kB")
    with refusal(sample=1500):
        streampca.accumulate(x, shard=(1, 2))
    estimator = StreamingPCA(2).partial_fit(x[:10])
    with refusal(sample=0):
        estimator.partial_fit(x[-1:])
    assert estimator.n_samples_seen_ == 10


def test_a_sample_that_is_far_only_in_its_own_batch_passes():
    x = with_fill(350, 400, n=3000)
    x[2000:] *= 2
    streampca.fit(iter(np.split(x, 30)), 2, memory="300kB")


@pytest.mark.parametrize("passes", [1, 2])
def test_a_count_of_passes_is_kept(passes, monkeypatch):
    monkeypatch.setattr("streampca._fit.fill_values._SMALL", 0)
    with pytest.warns(StreamPCAWarning, match="as a fill value would.* leave out `passes=`"):
        model = streampca.fit(with_fill(), 2, passes=passes, strict=False)
    assert model.info.passes == passes
    x = with_fill(350, 1e4 * np.arange(12))
    assert streampca.fit(x, 1, passes=passes).info.passes == passes


def changed(x, where, value):
    x[where] = value
    return x


def dark(rng, dtype):
    return rng.poisson(20, (600, 16)).astype(dtype)


SOUND = {
    "heavy tails": lambda rng: rng.standard_cauchy((600, 4)),
    "heavy tails in whole numbers": lambda rng: np.rint(rng.standard_cauchy((60, 2000))),
    "a rare cell type": lambda rng: rng.poisson(changed(np.ones((600, 30)), np.s_[::50, :3], 2e3)),
    "an outlier": lambda rng: changed(rng.normal(size=(600, 5)), 7, 1e6 * rng.normal(size=5)),
    "one wild value": lambda rng: changed(rng.normal(size=(600, 5)), np.s_[7, 2], 1e9),
    "huge units": lambda rng: 1e25 * rng.lognormal(0, 3, (600, 5)),
    "black images": lambda rng: changed(dark(rng, "u2") + 3000, np.s_[::100], 0),
    "white images": lambda rng: changed(dark(rng, "f4"), np.s_[::100], 255),
    "white images from 0 to 1": lambda rng: changed(dark(rng, "f4") / 255, np.s_[::100], 1),
    "saturated pixels": lambda rng: changed(dark(rng, "u2"), rng.random((600, 16)) < 0.01, 65535),
    "clipped readings": lambda rng: changed(dark(rng, "f8"), np.s_[::20, :8], 4095),
    "sparse counts": lambda rng: scipy.sparse.csr_array(1000 * rng.poisson(0.01, (600, 30))),
    "a flat fee": lambda rng: changed(np.zeros((600, 2)), np.s_[::9, 0], 999),
    "prices": lambda rng: rng.choice([19, 49, 99, 999], (600, 2)),
    "a constant mask": lambda rng: changed(rng.normal(size=(600, 8)), np.s_[:, :5], -9999),
}


@pytest.mark.usefixtures("size")
@pytest.mark.parametrize("name", SOUND)
def test_sound_data_passes_in_silence(name):
    for seed in range(2):
        assert not streampca.fit(SOUND[name](np.random.default_rng(seed)), 1).info.warnings


ORDINARY = {
    "one direction": lambda rng: rng.normal(size=(3000, 1)) + rng.random((3000, 6)) / 1e4,
    "skewed": lambda rng: 100 * rng.lognormal(size=(3000, 4)),
    "counts": lambda rng: rng.negative_binomial(0.1, 0.05, (3000, 20)),
    "a trend": lambda rng: np.arange(3000)[:, None] ** 3.0 * rng.normal(1, 0.01, (3000, 5)),
    "a random walk": lambda rng: rng.normal(size=(3000, 2)).cumsum(axis=0),
    "two classes": lambda rng: rng.normal(size=(3000, 5)) + 1000 * (rng.random((3000, 1)) < 0.2),
    "very few": lambda rng: rng.normal(size=(4, 3)),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_data_is_read_once(name, monkeypatch):
    monkeypatch.setattr("streampca._fit.fill_values._SMALL", 0)
    for seed in range(10):
        assert streampca.fit(ORDINARY[name](np.random.default_rng(seed)), 1).info.passes == 1
