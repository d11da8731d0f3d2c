"""Another library's lazy array knows the files behind it."""

import os
from contextlib import ExitStack

import dask
import dask.array as da
import h5py
import netCDF4
import numpy as np
import pytest
import tables
import xarray as xr
import zarr

import streampca
from streampca import StreamPCAWarning
from tests.public import refused

DATA = np.random.default_rng(0).normal(size=(200, 40))
FIELD = xr.DataArray(DATA, {"time": np.arange(200)}, ("time", "x"), name="v")

OPENERS = {
    "open_zarr": ("a.zarr", "v", lambda keep: xr.open_zarr("a.zarr", consolidated=False).v),
    "lazy zarr": (
        "a.zarr",
        "v",
        lambda keep: xr.open_zarr("a.zarr", chunks=None, consolidated=False).v,
    ),
    "from_zarr": ("a.zarr", "v", lambda keep: da.from_zarr("a.zarr", "v")),
    "zarr": ("a.zarr", "v", lambda keep: da.from_array(zarr.open("a.zarr", mode="r")["v"])),
    "open_dataset": ("a.nc", "v", lambda keep: keep(xr.open_dataset("a.nc")).v[2:].T),
    "h5netcdf": ("a.nc", "v", lambda keep: keep(xr.open_dataset("a.nc", engine="h5netcdf")).v),
    "scipy": ("a.cdf", "v", lambda keep: keep(xr.open_dataset("a.cdf", engine="scipy")).v),
    "anomalies": (
        "a.nc",
        "v",
        lambda keep: (v := keep(xr.open_mfdataset("a*.nc")).v) - v.mean("time"),
    ),
    "h5py": ("a.nc", "v", lambda keep: np.sin(da.from_array(keep(h5py.File("a.nc"))["v"], 50) * 2)),
    "netCDF4": ("a.nc", "v", lambda keep: keep(netCDF4.Dataset("a.nc"))["v"]),
    "netCDF4 classic": ("a.cdf", "v", lambda keep: keep(netCDF4.Dataset("a.cdf"))["v"]),
    "netCDF4 in Dask": (
        "a.nc",
        "v",
        lambda keep: da.from_array(keep(netCDF4.Dataset("a.nc"))["v"], lock=True),
    ),
    "PyTables": ("a.h5", "v", lambda keep: keep(tables.open_file("a.h5")).root.v),
    "reversed memmap": ("a.npy", "", lambda keep: np.load("a.npy", "r")[::-1]),
    "delayed": (
        "a.npy",
        "",
        lambda keep: da.from_delayed(dask.delayed(np.load, pure=True)("a.npy"), DATA.shape, "f8"),
    ),
    "source": ("a.npy", "", lambda keep: da.from_array(streampca.open("a.npy"), name="a")),
}


@pytest.fixture
def keep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield stack.enter_context


def write(name):
    if name == "a.npy":
        np.save(name, DATA)
    elif name == "a.h5":
        with h5py.File(name, "w") as file:
            file["v"] = DATA
    elif name == "a.zarr":
        FIELD.to_zarr(name, consolidated=False)
    else:
        FIELD.to_netcdf(name, engine="scipy" if name == "a.cdf" else "netcdf4")


@pytest.mark.parametrize(("name", "dataset", "opener"), OPENERS.values(), ids=OPENERS)
def test_the_stamp_follows_the_file(tmp_path, keep, name, dataset, opener):
    write(name)
    matrix = (source := streampca.open(data := opener(keep))).matrix
    assert (matrix.places, matrix.guessed) == ((((tmp_path / name).as_posix(), dataset),), False)
    np.testing.assert_allclose(
        streampca.fit(source, 1).mean, np.asarray(data[:]).mean(0), atol=1e-12
    )
    before = matrix.stamp()
    assert streampca.open(data).matrix.stamp() == before
    os.utime("a.zarr/v/c/0/0" if name == "a.zarr" else name, (0, 0))
    assert matrix.stamp() != before


@pytest.mark.parametrize("kind", ["open_zarr", "lazy zarr", "from_zarr"])
def test_an_output_never_replaces_it(keep, kind):
    name, _, opener = OPENERS[kind]
    write(name)
    model = streampca.fit(data := opener(keep), 2)
    with refused(match="is the input of this job"):
        model.project(data, out=name, out_dataset="v", overwrite=True)
    beside = model.project(data, out=name, out_dataset="scores")
    np.testing.assert_allclose(beside[:], model.project(DATA), atol=1e-12)


def test_a_file_that_is_open_for_writing_is_read_as_it_stands(keep):
    netcdf = keep(netCDF4.Dataset("a.nc", "w"))
    dims = [netcdf.createDimension(name, size) for name, size in FIELD.sizes.items()]
    (variable := netcdf.createVariable("v", "f8", dims, zlib=True))[:] = DATA
    leaf = keep(tables.open_file("a.h5", "w")).create_carray("/", "v", obj=DATA)
    for data in (variable, leaf):
        np.testing.assert_allclose(streampca.fit(data, 1, solver="krylov").mean, DATA.mean(0))


def test_parts_of_one_variable_differ_though_they_are_mostly_equal(keep):
    (FIELD * (FIELD.x == 39) * (FIELD.time % 100 == 10) * FIELD.time).to_netcdf("a.nc")
    variable = keep(xr.open_dataarray("a.nc"))
    total = streampca.accumulate(variable[:100]) + streampca.accumulate(variable[100:])
    np.testing.assert_allclose(streampca.fit(total, 1).mean, variable.mean("time"))


def test_chunks_in_memory_count_whatever_their_name():
    first, other = (da.from_array(values, 50, name="same") for values in (DATA, DATA + 1))
    assert streampca.open(first).matrix.stamp() != streampca.open(other).matrix.stamp()
    assert not streampca.open(da.random.normal(size=(9, 3)) + first[:9, :3]).matrix.guessed


class Opaque:
    shape, dtype, ndim = DATA.shape, DATA.dtype, 2

    def __getitem__(self, region):
        return DATA[region]


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: da.from_array(data, name="a")])
def test_nothing_is_kept_to_resume_where_the_files_are_unknown(tmp_path, monkeypatch, wrap):
    monkeypatch.setattr("streampca._engine.checkpoint.clear", lambda *_: None)
    with pytest.warns(StreamPCAWarning, match="it starts again"):
        streampca.fit(wrap(Opaque()), 2, checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_does_not_outlive_a_change(keep, monkeypatch):
    monkeypatch.setattr("streampca._engine.checkpoint.clear", lambda *_: None)
    write("a.zarr")
    data = da.from_zarr("a.zarr", "v") * 2
    streampca.fit(data, 2, checkpoint="kept")
    zarr.open("a.zarr", mode="r+")["v"][20, 20] += 200
    expected = 2 * (DATA.mean(0) + (np.arange(40) == 20))
    np.testing.assert_allclose(streampca.fit(data, 2, checkpoint="kept").mean, expected)


@pytest.mark.parametrize("argument", ["a*.nc", "memory://a.nc", "./"])
def test_a_task_that_finds_its_own_files_makes_the_stamp_a_guess(argument):
    array = da.from_delayed(dask.delayed(xr.open_mfdataset)(argument), DATA.shape, "f8")
    assert streampca.open(array).matrix.guessed
