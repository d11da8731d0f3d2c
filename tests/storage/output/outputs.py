"""Writing an array as a job would, and reading it back with other people's libraries."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import zarr

from streampca._axes import Axes
from streampca._storage.output import Layout, Target, staged
from streampca._workspace import Workspace

DATA = np.random.default_rng(0).normal(size=(50, 6))


def layout_of(array, rows=8, attrs=None, **axes):
    return Layout(Axes(array.shape, **axes), array.dtype, attrs or {}, rows)


def fill(sink, array, layout):
    """Write spans that respect the sink's alignment, from several threads, last first."""
    axes = layout.axes
    flat = array.transpose(axes.sample_axes + axes.feature_axes).reshape(axes.flat_shape)
    span = -(-layout.rows // sink.alignment) * sink.alignment

    def write(first):
        with Workspace() as workspace:
            stop = min(first + span, len(flat))
            for start in range(first, stop, layout.rows):
                sink.write(start, flat[start : min(start + layout.rows, stop)], workspace)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, reversed(range(0, len(flat), span))))


def store(path, array=DATA, dataset="scores", overwrite=False, inputs=(), **options):
    layout = layout_of(array, **options)
    with staged(Target(path, dataset, overwrite), layout, inputs) as sink:
        fill(sink, array, layout)
    return sink


def load(path, dataset="scores"):
    suffix = Path(path).suffix
    if suffix == ".zarr":
        return zarr.open_group(str(path), mode="r")[dataset][...]
    if suffix == ".npy":
        return np.load(path)
    if suffix in (".csv", ".tsv"):
        return np.loadtxt(path, delimiter="," if suffix == ".csv" else "\t", skiprows=1, ndmin=2)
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


def reading(path, dataset="X", samples=50):
    """As much of an input as an output looks at."""
    return [SimpleNamespace(places=((os.fspath(path), dataset),), axes=Axes((samples, 6)))]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
