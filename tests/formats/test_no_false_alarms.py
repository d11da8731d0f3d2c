"""Sound data that resembles a fault is read whole and in silence, and the real fault is not."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import streampca
from tests.oracle import oracle, samples, variance_error
from tests.public import refused

RNG = np.random.default_rng(0)
X = samples(240, 32)
SUNSHINE = np.maximum(np.sin((np.arange(240) - 6) * np.pi / 12), 0).round(9)[:, None] * (9 + X) ** 2
NARROW = RNG.normal([6, 3, 1], 0.3, (40, 3)).round(1)
ONE_HOT = pd.DataFrame({"x": X[:, 0], "state_ID": X[:, 1] > 0, "id": RNG.poisson(0.3, 240)}).astype(
    float
)
RANGED = xr.DataArray(X - X.mean(), attrs={"valid_range": [np.quantile(X - X.mean(), 0.05), 99]})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_zarr(values):
    zarr.create_array("x.zarr", data=values, chunks=(1, 32))
    return "x.zarr"


def in_hdf5(values):
    with h5py.File("x.h5", "w") as file:
        file["X"] = values
    return "x.h5"


def in_csv(values, **options):
    pd.DataFrame(values).to_csv("x.csv", index=False, **options)
    return "x.csv"


def with_zeros(rows):
    return np.where(np.isin(np.arange(240), rows)[:, None], 0, X - X.mean(axis=0))


SOUND = {
    "nights": (SUNSHINE, in_zarr),
    "empty embeddings": (with_zeros([5, 90, 200]), in_zarr),
    "two last samples of zeros": (with_zeros([238, 239]), in_hdf5),
    "one-hot columns": (ONE_HOT, lambda frame: frame),
    "the header of three unnamed columns": (NARROW, in_csv),
    "signals of patients": (
        X.reshape(240, 4, 8),
        lambda x: xr.DataArray(x, dims=("patient", "channel", "time")),
    ),
    "anomalies that inherit a valid range": (RANGED, lambda field: field),
}


@pytest.mark.parametrize("kind", SOUND)
def test_sound_data_is_fitted_whole(kind):
    values, store = SOUND[kind]
    model = streampca.fit(store(values), 2)
    assert model.n_samples == len(values) and variance_error(model, oracle(values, 2)) < 1e-9


def test_a_stale_valid_range_in_a_file_is_refused_until_it_is_replaced():
    RANGED.rename("v").to_netcdf("v.nc")
    with refused("lie outside"):
        streampca.fit("v.nc", 2, missing="mean")
    assert variance_error(streampca.fit("v.nc", 2, fill_value=-9999), oracle(RANGED, 2)) < 1e-9


def test_a_first_sample_without_noise_is_not_taken_for_a_header():
    curves = np.exp(-3 * np.linspace(0, 1, 30)) + np.r_[[[0] * 30], RNG.normal(0, 0.02, (40, 30))]
    with refused("`header=0`"):
        streampca.fit(in_csv(curves, header=False), 2)
    assert streampca.fit("x.csv", 2, header=0).n_samples == 41
