"""Samples that were never written are refused, and storage that is merely sparse is not."""

import re

import h5py
import netCDF4
import numpy as np
import pytest
import zarr
from h5py import h5d, h5p, h5s, h5t

import streampca
from streampca import StreamPCAWarning
from tests.public import refused

RNG = np.random.default_rng(0)
X = RNG.normal(size=(100, 8))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hdf5(boxes, values=X, name="a.h5", attrs=(), **options):
    with h5py.File(name, "w") as file:
        dataset = file.create_dataset("X", values.shape, values.dtype, **options)
        dataset.attrs.update(attrs)
        for box in boxes:
            dataset[box] = values[box]
    return name


def store(boxes, values=X, name="a.zarr", **options):
    array = zarr.create_array(name, shape=values.shape, dtype=values.dtype, **options)
    for box in boxes:
        array[box] = values[box]
    return name


def virtual(boxes, values=X, written=None):
    """Map each box to a file of its own, of which only the rows `written` are stored."""
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    for number, box in enumerate(boxes):
        part = values[box]
        name = hdf5([written or slice(None)], part, f"{number}.h5", chunks=(5, part.shape[1]))
        layout[box] = h5py.VirtualSource(name, "X", part.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    return "virtual.h5"


def unlimited():
    hdf5([S[:60]], chunks=(10, 8), maxshape=(None, 8))
    space, properties = (
        h5s.create_simple((100, 8), (h5s.UNLIMITED, 8)),
        h5p.create(h5p.DATASET_CREATE),
    )
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), block=(1, 8))
    properties.set_virtual(space, b"a.h5", b"X", space)
    with h5py.File("virtual.h5", "w") as file:
        h5d.create(file.id, b"X", h5t.NATIVE_DOUBLE, space, properties)
    return "virtual.h5"


def advised_rows(data, **options):
    with refused(match="never written") as caught:
        streampca.open(data, **options)
    return re.search('`rows="(.*)"`', str(caught.value))[1]


S = np.s_
UNFINISHED = {
    "chunks": (lambda: hdf5([S[:60]], chunks=(10, 8)), "0:60"),
    "within a chunk": (lambda: hdf5([S[:63]], chunks=(10, 4), compression="gzip"), "0:63"),
    "within the last chunk": (lambda: hdf5([S[:63]], chunks=(50, 8), compression="gzip"), "0:63"),
    "contiguous": (lambda: hdf5([S[:63]]), "0:63"),
    "another fill": (lambda: hdf5([S[:63]], fillvalue=-1), "0:63"),
    "half a row": (lambda: hdf5([S[:60], S[60:70, :4]], chunks=(10, 4)), "0:60"),
    "the middle": (lambda: hdf5([S[:20], S[50:]], chunks=(10, 8)), "0:20,50:100"),
    "unmapped": (lambda: virtual([S[:30], S[50:80]]), "0:30,50:80"),
    "a source": (lambda: virtual([S[:50], S[50:]], written=S[:40]), "0:40,50:90"),
    "interleaved": (lambda: virtual([S[::2], S[1::2]], written=S[:30]), "0:60"),
    "unlimited": (unlimited, "0:60"),
    "zarr 3": (lambda: store([S[:63]], chunks=(10, 4)), "0:63"),
    "zarr 2": (lambda: store([S[:20], S[50:]], chunks=(10, 8), zarr_format=2), "0:20,50:100"),
    "zarr, one chunk": (lambda: store([S[:63]], chunks=(100, 8)), "0:63"),
    "zarr shard": (lambda: store([S[:20], S[40:]], chunks=(10, 8), shards=(50, 8)), "0:20,40:100"),
}


@pytest.mark.parametrize("case", UNFINISHED)
def test_unwritten_rows_are_refused_with_the_rows_that_settle_it(case):
    write, rows = UNFINISHED[case]
    path = write()
    assert advised_rows(path) == rows
    np.testing.assert_array_equal(streampca.open(path, rows=rows), streampca.open(X, rows=rows))


def test_every_call_refuses_them_unless_rows_leaves_them_out():
    path, model = hdf5([S[:60]], chunks=(10, 8)), streampca.fit(X[:60], 8)
    calls = model.project, model.denoise, model.recover, model.outliers, streampca.accumulate
    for call in (*calls, lambda *data, **options: streampca.fit(*data, 2, **options)):
        for rows in (None, "50:61", [99, 0]):
            with refused(match='`rows="0:60"`'):
                call(path, rows=rows)
        call(path, rows="0:60")
    with pytest.warns(StreamPCAWarning, match="40 of the 100 samples were never written"):
        assert streampca.fit(path, 2, strict=False).n_samples == 100
    lenient = streampca.open(path, strict=False)
    np.testing.assert_allclose(model.project(lenient, rows="59,3"), model.project(X[[59, 3]]))


def test_the_rows_count_through_all_files_and_sample_axes():
    hdf5([S[:]], name="1.h5")
    hdf5([S[:60]], name="2.h5", chunks=(10, 8))
    store([S[:80]], name="3.zarr", chunks=(10, 8))
    assert advised_rows(["1.h5", "2.h5", "3.zarr"]) == "0:160,200:280"
    assert advised_rows(["1.h5", "2.h5"], sample_axes=()) == "0:1"
    cube = X.reshape(10, 10, 8)
    path = hdf5([S[:6], S[6:8, :5]], cube, chunks=(2, 5, 8))
    assert advised_rows(path, sample_axes=(0, 1)) == "0:65,70:75"
    assert advised_rows(hdf5([S[:, :60]], X.T, chunks=(8, 10)), sample_axes=1) == "0:60"


def test_a_zarr_chunk_that_is_lost_from_values_far_from_the_fill_is_refused():
    path = store([S[:10], S[10:20, :4], S[20:]], X + 100, chunks=(10, 4))
    assert advised_rows(path) == "0:10,20:100"


@pytest.mark.parametrize("write", [hdf5, store])
def test_an_array_with_nothing_written_is_refused(write):
    with refused(match="100 of the 100 samples were never written"):
        streampca.open(write([]))


def test_a_sparse_matrix_with_unwritten_values_is_refused():
    with h5py.File("a.h5", "w") as file:
        file.update({"X/indices": np.arange(20) % 2, "X/indptr": np.arange(21)})
        file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": (20, 2)})
        file.create_dataset("X/data", (20,), "f4", chunks=(5,))[:10] = 1
    with refused(match="never written"):
        streampca.open("a.h5")


def with_zeros(box, values=X):
    values = values.copy()
    values[box] = 0
    return values


def netcdf():
    with netCDF4.Dataset("a.nc", "w") as file:
        dims = file.createDimension("time", 100), file.createDimension("x", 8)
        file.createVariable("v", "f4", dims, chunksizes=(10, 8))[:60] = X[:60]
    return "a.nc"


COUNTS = RNG.poisson(0.4, X.shape)
SOUND = {
    "land": lambda: hdf5([S[:, :4]], chunks=(10, 4)),
    "zarr land": lambda: store([S[:, :4]], X + 100, chunks=(10, 4)),
    "gaps between modules": lambda: virtual([S[:, :3], S[:, 5:]]),
    "NaN": lambda: hdf5([S[:60]], chunks=(10, 8), fillvalue=np.nan),
    "declared": lambda: hdf5([S[:60]], fillvalue=-9, attrs={"missing_value": -9}),
    "outside the valid range": lambda: hdf5([S[:60]], fillvalue=-9, attrs={"valid_min": -8}),
    "default of NetCDF": netcdf,
    "zarr declared": lambda: store(
        [S[:60]], chunks=(10, 8), fill_value=-9, attributes={"missing_value": -9}
    ),
    "sparse": lambda: store([S[:]], with_zeros(S[60:], COUNTS), chunks=(10, 8)),
    "sparse, contiguous": lambda: hdf5([S[:]], with_zeros(S[90:], COUNTS)),
    "blocks on the diagonal": lambda: store([S[:50, :4], S[50:, 4:]], chunks=(50, 4)),
    "a block of zeros": lambda: store([S[:]], with_zeros(S[:10, :4]), chunks=(10, 4)),
    "a mask": lambda: store([S[:60]], np.ones(X.shape, bool), chunks=(10, 8)),
    "one last sample of zeros": lambda: hdf5([S[:]], with_zeros(S[99])),
    "a black corner": lambda: hdf5([S[:]], with_zeros(S[:, [0, 7]])),
}


@pytest.mark.parametrize("case", SOUND)
def test_sound_storage_passes_in_silence(case):
    assert not streampca.open(SOUND[case]()).warnings


def test_fill_value_makes_the_unwritten_values_missing():
    model = streampca.fit(hdf5([S[:60]], chunks=(10, 8)), 2, fill_value=0, missing="drop")
    np.testing.assert_allclose(model.mean, X[:60].mean(axis=0))
