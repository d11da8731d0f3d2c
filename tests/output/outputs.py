"""Writing a given array through the public calls, and reading it with other libraries."""

import os
import tracemalloc
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import permutations
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

import fsspec
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import strategies as st
from pyarrow import parquet

import streampca
from streampca._output import staged_together
from tests.systems import WINDOWS

DATA = np.random.default_rng(0).normal(size=(50, 6)).astype("f4").astype("f8")  # TIFF has no f8


@cache
def identity(feature_shape):
    """A model whose components are the features themselves, so that `denoise` copies exactly."""
    width = prod(feature_shape)
    samples = np.random.default_rng(0).normal(size=(2 * width + 1, *feature_shape))
    with TemporaryDirectory() as folder:
        streampca.fit(samples, width).save(path := Path(folder, "model.h5"))
        with h5py.File(path, "r+") as file:
            del file["components"], file["mean"]
            file["components"], file["mean"] = np.eye(width), np.zeros(width)
        return streampca.load(path)


def store(path, data=DATA, dataset="scores", overwrite=False, **options):
    """Write an array or a Source as it is."""
    source = data if isinstance(data, streampca.Source) else streampca.open(data)
    dtype = None if source.dtype == "f8" else source.dtype
    return identity(source.feature_shape).denoise(
        source, out=path, out_dataset=dataset, overwrite=overwrite, dtype=dtype, **options
    )


@contextmanager
def staged(target, layout, *arguments):
    """Yield the sink of a file that gets one array."""
    with staged_together([target], [layout], *arguments) as (sink,):
        yield sink


class Watched:
    """An array that calls `action` during a job, when its last sample is first read."""

    def __init__(self, action, values=DATA):
        self.actions, self.values = [action], values
        self.shape, self.dtype = values.shape, values.dtype
        self.unread = len(values)  # the samples that were left at that moment

    def __getitem__(self, region):
        first, stop, _ = region[0].indices(len(self.values))
        if stop == len(self.values) and self.actions:
            self.unread = stop - first
            self.actions.pop()()
        return self.values[region]


def load(path, dataset="scores"):
    suffix = Path(path).suffix
    if suffix == ".zarr":
        return zarr.open_group(str(path), mode="r")[dataset][...]
    if suffix == ".npy":
        return np.load(path)
    if suffix in (".csv", ".tsv"):
        return np.loadtxt(path, delimiter="," if suffix == ".csv" else "\t", skiprows=1, ndmin=2)
    if suffix in (".parquet", ".pq"):
        columns = (column.combine_chunks() for column in parquet.read_table(path).columns)
        return np.column_stack(
            [
                np.reshape(getattr(it, "values", it), (-1, getattr(it.type, "list_size", 1)))
                for it in columns
            ]
        )
    if suffix in (".tif", ".tiff"):
        return tifffile.imread(path)
    with h5py.File(path) as file:
        return file[dataset][...]


def user_file(path, **options):
    """A file with data of the user's in it, as /X."""
    if Path(path).suffix == ".zarr":
        zarr.open_group(str(path), mode="a", **options).create_array("X", data=DATA + 1)
    else:
        with h5py.File(path, "w", **options) as file:
            file["X"] = DATA + 1
    return path


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@dataclass(frozen=True)
class Kind:
    name: str
    existing: dict | None = None  # how the user's file was made

    @property
    def names_arrays(self):
        return self.name.endswith((".h5", ".zarr"))

    def path(self, folder):
        path = folder / self.name
        return path if self.existing is None else user_file(path, **self.existing)


KINDS = {
    "hdf5": Kind("out.h5"),
    "npy": Kind("out.npy"),
    "csv": Kind("out.csv"),
    "tsv": Kind("out.tsv"),
    "parquet": Kind("out.parquet"),
    "tiff": Kind("out.tif"),
    "zarr": Kind("out.zarr"),
    "into hdf5": Kind("data.h5", {}),
    "into latest hdf5": Kind("data.h5", {"libver": "latest"}),
    "into hdf5 with a user block": Kind("data.h5", {"userblock_size": 1024}),
    "into paged hdf5": Kind("data.h5", {"fs_strategy": "page", "fs_persist": True}),
    "into zarr 2": Kind("data.zarr", {"zarr_format": 2}),
    "into zarr 3": Kind("data.zarr", {"zarr_format": 3}),
}


@st.composite
def foldings(draw):
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    sample_axes = draw(st.sets(st.sampled_from(range(len(shape))), min_size=1))
    dtype = draw(st.sampled_from(["f4", "f8", "u1", "i2"]))
    array = np.random.default_rng(1).uniform(0, 100, shape).astype(dtype)
    return array, tuple(sorted(sample_axes))


def assert_holds(path, array, sample_axes):
    found = load(path)
    if path.suffix == ".tif":  # the order of its axes is ImageJ's, and has tests of its own
        wanted = array.astype("f4" if array.dtype == "f8" else array.dtype)
        turned = (wanted.transpose(order).ravel() for order in permutations(range(array.ndim)))
        assert found.dtype == wanted.dtype and any((found.ravel() == it).all() for it in turned)
        return
    if path.suffix in (".csv", ".tsv", ".parquet"):
        found = found if path.suffix == ".parquet" else found.astype(array.dtype)
        array = np.moveaxis(array, sample_axes, range(len(sample_axes))).reshape(found.shape)
    np.testing.assert_array_equal(found, array, strict=True)


def files_near(path):
    fs, folder = fsspec.url_to_fs(path.rpartition("/")[0], use_listings_cache=False)
    return {at.removeprefix(folder + "/"): fs.cat_file(at) for at in fs.find(folder)}


everywhere = pytest.mark.parametrize("store_path", ["disk", "s3"], indirect=True)


def other_things(folder):
    """Paths that lead to no model."""
    (folder / "text").write_text("a,b")
    if not WINDOWS:
        os.mkfifo(folder / "pipe")
    data = [user_file(folder / "data.h5"), user_file(folder / "data.zarr")]
    return *data, folder, folder / "text", folder / "absent", folder / "pipe"


@contextmanager
def traced():
    """Yield a function that, after the block, returns the block's peak of allocated bytes."""
    tracemalloc.start()
    try:
        yield lambda: peak
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
