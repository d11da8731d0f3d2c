"""What each format and view says that reading takes, against what tracemalloc measures.

The data is large enough that a block or a copy left out of an estimate fails the test. What the
HDF5 and Arrow libraries allocate for themselves is not seen here; the benchmarks measure that.
"""

from functools import partial

import dask.array as da
import fsspec
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xarray as xr
import zarr
from scipy import sparse

import streampca
from tests.stores.contract import check_memory
from tests.stores.test_formats import WRITERS, by_stream, hdf5, zarr_array
from tests.stores.test_sparse import write as write_sparse

TILE = np.random.default_rng(0).integers(0, 9, (30, 4000)).astype("f4")
LARGE = np.tile(TILE, (50, 1))  # 24 MB, which compress quickly
TALL = LARGE.reshape(-1, 40)
SMALL = LARGE[:400]
CELLS = SMALL[:100].reshape(-1, 20, 20)
COUNTS = sparse.csr_array(np.where(SMALL > 3, SMALL, 0))


def check(data, **options):
    streampca.open(data, **options)[:1]  # imports are not the reader's memory
    for axis in (0, 1):
        matrix = streampca.open(data, **options).matrix
        check_memory(matrix, axis, matrix.shape[axis] // 2)


def packed(path, values):
    with h5py.File(path, "w") as file:
        file["X"] = values.astype("i2")
        file["X"].attrs.update(_FillValue=3, scale_factor=0.5)


def virtual(path, values):
    hdf5()(path.parent / "part.h5", values)
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[:] = h5py.VirtualSource("part.h5", "X", values.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)


def netcdf(path, values):
    with scipy.io.netcdf_file(path, "w") as file:
        file.createDimension("t", len(values))
        file.createDimension("x", values.shape[1])
        file.createVariable("X", "f", ("t", "x"))[:] = values


def matlab_73(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("X", data=values.T, chunks=(1000, 500), compression="lzf")
        file["X"].attrs["MATLAB_class"] = np.bytes_("single")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")


def sparse_hdf5(kind, path, values):
    matrix = kind(COUNTS)
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": matrix.shape})
        group.update(data=matrix.data, indices=matrix.indices.astype("i8"), indptr=matrix.indptr)


def parquet_lists(path, values):
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    pq.write_table(pa.table({"e": lists}), path, use_dictionary=False, compression="none")


def frame():
    return pd.DataFrame(TALL).rename(columns=str)


FILES = {
    "hdf5": hdf5(),
    "hdf5 big-endian": hdf5(dtype=">f4"),
    "hdf5 chunked": hdf5(chunks=(500, 1500)),
    "hdf5 gzip": hdf5(chunks=(500, 3000), compression=1, shuffle=True, fletcher32=True),
    "hdf5 small chunks": hdf5(chunks=(3, 1000), compression="lzf"),
    "hdf5 tiny chunks": lambda path, _: hdf5(chunks=(2, 3, 5), shuffle=True)(path, CELLS),
    "hdf5 by the library": lambda path, _: hdf5(chunks=(100, 3000), scaleoffset=0)(path, SMALL),
    "hdf5 virtual": virtual,
    "hdf5 packed": packed,
    "zarr": zarr_array(chunks=(500, 3000)),
    "zarr gzip": zarr_array(chunks=(500, 3000), compressors=zarr.codecs.GzipCodec(level=1)),
    "zarr sharded": zarr_array(chunks=(250, 2000), shards=(1000, 4000)),
    "zarr by the library": zarr_array(chunks=(100, 2000), zarr_format=2, order="F"),
    "zarr by the library, large chunks": zarr_array(chunks=(600, 4000), zarr_format=2, order="F"),
    "npy": WRITERS["npy"],
    "npy fortran big-endian": WRITERS["npy fortran big-endian"],
    "npz compressed": by_stream(lambda file, _: np.savez_compressed(file, X=SMALL)),
    "netcdf": netcdf,
    "matlab": by_stream(lambda file, _: scipy.io.savemat(file, {"X": SMALL}, do_compression=True)),
    "matlab struct": by_stream(lambda file, _: scipy.io.savemat(file, {"s": {"X": SMALL, "k": 1}})),
    "matlab sparse": by_stream(lambda file, _: scipy.io.savemat(file, {"X": COUNTS.astype(float)})),
    "matlab 7.3": matlab_73,
    "csr": partial(sparse_hdf5, sparse.csr_array),
    "csc": partial(sparse_hdf5, sparse.csc_array),
    "csr npz": by_stream(lambda file, _: sparse.save_npz(file, COUNTS)),
    "parquet": lambda path, _: frame().to_parquet(path, row_group_size=50_000),
    "parquet lists": parquet_lists,
    "pandas fixed": lambda path, _: frame().to_hdf(path, key="f"),
    "pandas table": lambda path, _: frame().to_hdf(path, key="f", format="table", index=False),
    "text": lambda path, _: path.write_text(("1.5," * 99 + "2\n") * 2500),
}


@pytest.mark.parametrize("writer", FILES)
def test_a_format_takes_no_more_than_its_estimate(tmp_path, writer):
    FILES[writer](path := tmp_path / "data", LARGE)
    check(path)


def test_a_url_takes_no_more_than_its_estimate():
    with fsspec.open(url := "memory://estimates/a.npy", "wb") as stream:
        np.save(stream, SMALL)
    check(url)
    fsspec.filesystem("memory").rm_file(url)


OBJECTS = {
    "array": lambda: (SMALL, {}),
    "masked": lambda: (np.ma.masked_equal(SMALL.astype("i2"), 3), {}),
    "across gaps": lambda: (SMALL.reshape(20, 20, -1), {"sample_axes": 1}),
    "dask": lambda: (da.from_array(SMALL, (70, 1500)) + 1, {}),
    "packed DataArray": lambda: (xr.DataArray(SMALL, attrs={"_FillValue": 3}), {}),
    "csr": lambda: (COUNTS, {}),
    "csc": lambda: (COUNTS.tocsc(), {}),
    "frame": lambda: (frame().astype({"0": "i8"}), {}),
    "nullable frame": lambda: (frame().astype({"0": "Int8"}), {}),
    "frame of arrays": lambda: (pd.DataFrame({"e": list(SMALL)}), {}),
    "sideways": lambda: (frame(), {"sample_axes": 1}),
    "selected": lambda: (SMALL, {"columns": "::-3"}),
    "selected, fortran": lambda: (np.asfortranarray(SMALL), {"columns": "::3"}),
    "selected, sparse": lambda: (COUNTS, {"columns": "::-2"}),
    "joined": lambda: ([SMALL.astype("u1"), SMALL.astype(">f4"), SMALL], {}),
    "joined, sparse": lambda: ([COUNTS, COUNTS[:50].astype("f8"), COUNTS], {}),
    "joined, sparse both ways": lambda: ([COUNTS.tocsc(), COUNTS.astype("f8"), COUNTS], {}),
    "rows, sparse": lambda: (COUNTS, {"rows": "::2"}),
    "rows, sparse by columns": lambda: (COUNTS.tocsc(), {"rows": "::2"}),
    "few shuffled rows, sparse": lambda: (COUNTS, {"rows": list(range(399, 0, -20))}),
    "joined, partly sparse": lambda: ([SMALL, COUNTS.astype("f8")], {}),
}


@pytest.mark.parametrize("kind", OBJECTS)
def test_an_object_or_view_takes_no_more_than_its_estimate(kind):
    data, options = OBJECTS[kind]()
    check(data, **options)


@pytest.mark.parametrize("columns", [None, "::3", "100:3000"])
def test_files_of_several_formats_joined_take_no_more_than_their_estimate(tmp_path, columns):
    for writer in (writers := ["hdf5 packed", "npy fortran big-endian", "zarr", "csr"]):
        FILES[writer](tmp_path / writer, SMALL)
    check([tmp_path / writer for writer in writers], columns=columns)


@pytest.mark.parametrize(
    "writer",
    [
        "hdf5 gzip",
        "hdf5 lzf",
        "zarr 3 sharded",
        "zarr 2 fortran",
        "npy fortran big-endian",
        "sparse",
    ],
)
@pytest.mark.parametrize("columns", [None, "::3"])
def test_the_estimate_for_small_files_covers_the_objects_too(tmp_path, writer, columns):
    values = np.random.default_rng(0).random((600, 7, 40), "f4")
    if writer == "sparse":
        write_sparse(tmp_path / "a", sparse.csr_array(values.reshape(600, -1)))
    else:
        WRITERS[writer](tmp_path / "a", values)
    matrix = streampca.open([tmp_path / "a"] * 2, columns=columns).matrix
    for axis in (0, 1):
        check_memory(matrix, axis, matrix.shape[axis] // 2, uncounted=0)
