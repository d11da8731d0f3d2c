"""The private interfaces of other libraries still do what is asked of them."""

import asyncio
import gc
import sys
import threading

import dask.array as da
import h5py
import numpy as np
import pytest
import tables
import xarray as xr
import zarr
from zarr.storage import FsspecStore, MemoryStore

from streampca import _internals as internals

X = np.arange(6.0).reshape(3, 2)


def test_a_coroutine_runs_on_the_loop_on_which_zarr_calls_a_store():
    loops = set()

    class Noting(MemoryStore):
        async def set(self, *arguments):
            loops.add(asyncio.get_running_loop())
            await super().set(*arguments)

    async def this_loop():
        return asyncio.get_running_loop()

    zarr.create_array(Noting(), data=X)
    assert loops == {internals.on_zarr_loop(this_loop())}


def test_the_objects_of_a_store_are_listed_afresh():
    store = FsspecStore.from_url("memory://internals.zarr")
    array = zarr.create_array(store, name="x", shape=(3, 2), chunks=(2, 2), dtype="f8")
    assert len(internals.stored_objects(store, "x")) == 1
    array[:] = X
    assert [info["size"] > 0 for info in internals.stored_objects(store, "x").values()] == [1] * 3


def test_a_dask_array_tells_the_class_of_its_chunks():
    assert type(internals.empty_chunk(da.from_array(X))) is np.ndarray
    assert np.ma.isMaskedArray(internals.empty_chunk(da.ma.masked_less(da.from_array(X), 1)))


@pytest.mark.parametrize(
    ("engine", "group"), [("netcdf4", "inner"), ("h5netcdf", "inner"), ("scipy", None)]
)
def test_a_lazy_variable_leads_to_its_file_and_stays_lazy(tmp_path, engine, group):
    xr.Dataset({"x": (("a", "b"), X)}).to_netcdf(tmp_path / "x.nc", engine=engine, group=group)
    with xr.open_dataset(tmp_path / "x.nc", engine=engine, group=group) as file:
        variable = file["x"].variable
        inside = [internals.unloaded_values(variable)]
        while not (wrappers := [item for item in inside if hasattr(item, "datastore")]):
            inside = [item for item in gc.get_referents(*inside) if not isinstance(item, type)]
            assert inside
        path, dataset = internals.netcdf_place(wrappers[0])
        assert (str(path), dataset.strip("/")) == (
            str(tmp_path / "x.nc"),
            "inner/x" if group else "x",
        )
        assert not internals.is_loaded(variable)
        assert internals.is_loaded(variable.load())


def test_a_pytables_array_leads_to_its_file(tmp_path):
    with tables.open_file(tmp_path / "x.h5", "w") as file:
        assert internals.pytables_place(file.create_array("/", "x", X)) == (file, "/x")


def test_a_zip_store_reads_an_open_file(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "a.zip", mode="w") as store:
        zarr.create_array(store, data=X)
    with (tmp_path / "a.zip").open("rb") as stream:
        np.testing.assert_array_equal(zarr.open_array(internals.zip_store(stream), mode="r"), X)


@pytest.mark.skipif(sys.platform != "linux", reason="other builds may hide them")
@pytest.mark.parametrize("name", ["gzip", "zstd"])
def test_the_functions_of_a_decompressor_are_found(name):
    assert len({0, *internals.decompressor_functions(name)}) == 4


def test_h5py_waits_for_its_lock(tmp_path):
    thread = threading.Thread(target=lambda: h5py.File(tmp_path / "a.h5", "w").close())
    with internals.h5py_lock():
        thread.start()
        thread.join(0.05)
        assert not (tmp_path / "a.h5").exists()
    thread.join()
    assert h5py.is_hdf5(tmp_path / "a.h5")
