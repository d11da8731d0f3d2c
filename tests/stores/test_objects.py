"""Arrays that the caller already holds."""

import io
import pickle
import tempfile

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr

import streampca
from tests.public import refused
from tests.stores.contract import Workspace, check_source, read_all
from tests.systems import WINDOWS

CUBE = np.random.default_rng(0).normal(size=(30, 4, 6))
ROWS = CUBE.reshape(30, -1)


class Sliceable:
    shape, dtype = CUBE.shape, "a type of its own"

    def __getitem__(self, key):
        return CUBE[key]


@pytest.mark.parametrize(
    "data",
    [
        CUBE.astype(">f8"),
        np.asfortranarray(CUBE),
        CUBE.astype(object),
        np.ma.array(CUBE),
        ROWS.view(np.matrix),
        CUBE.tolist(),
        list(ROWS),
        Sliceable(),
        da.from_array(CUBE, chunks=((7, 20, 3), 3, 6)),
        zarr.create_array({}, data=CUBE, chunks=(8, 4, 6)),
    ],
    ids=lambda data: type(data).__name__,
)
def test_an_array_of_any_sort_keeps_the_contract(data):
    check_source(streampca.open(data), CUBE)


@pytest.mark.parametrize("values", [CUBE, CUBE[::2], ROWS.T, ROWS[::-1, 3:9], ROWS[:, 0]])
def test_blocks_of_a_numpy_array_are_read_only_views(values):
    source = streampca.open(values)
    check_source(source, values)
    block = source.matrix.read(slice(2, 9), slice(0, source.n_features), Workspace())
    assert np.shares_memory(block, values)
    assert not block.flags.writeable
    assert values.flags.writeable


def test_the_stamp_of_an_array_follows_any_of_its_values():
    values = CUBE.copy()
    source = streampca.open(values)
    before = source.matrix.stamp()
    values[17, 2, 3] += 1
    assert source.matrix.stamp() != before


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_masked_values_are_missing(dtype):
    values = np.ma.masked_less((10 * CUBE).astype(dtype), 0)
    check_source(streampca.open(values), values.astype(float).filled(np.nan))


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x[5:, 1:3], lambda x: x.T, lambda x: np.asarray(x)[::3]]
)
def test_a_memmap_is_read_from_its_file(tmp_path, view):
    mapped = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", float, CUBE.shape)
    mapped[...] = CUBE
    source = streampca.open(view(mapped))
    assert source.matrix.portable
    assert len(pickle.dumps(source.matrix)) < 1500
    check_source(source, view(CUBE))


def test_a_memmap_that_its_file_does_not_show_is_read_from_memory(tmp_path):
    np.save(tmp_path / "a.npy", CUBE)
    private, shared = (np.load(tmp_path / "a.npy", mmap_mode=mode) for mode in "cr")
    private[-1] = 0
    check_source(streampca.open(private), np.concatenate([CUBE[:-1], 0 * CUBE[-1:]]))
    if not WINDOWS:  # where a mapped file cannot be replaced
        np.save(tmp_path / "b.npy", -CUBE)
        (tmp_path / "b.npy").replace(tmp_path / "a.npy")
    check_source(streampca.open(shared), CUBE)
    with tempfile.TemporaryFile() as stream:
        nameless = np.memmap(stream, float, "w+", shape=CUBE.shape)
        nameless[...] = CUBE
        check_source(streampca.open(nameless), CUBE)


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunks": (30, 4, 600)}])
def test_an_open_dataset_shows_its_unflushed_writes_and_travels_as_a_path(tmp_path, options):
    values = np.tile(CUBE, 100)
    with h5py.File(tmp_path / "a.h5", "w", locking=False) as file:
        dataset = file.create_dataset("X", data=values, **options)
        source = streampca.open(dataset)
        dataset[3] = values[3] = 7
        check_source(source, values)
        assert len(pickle.dumps(source.matrix)) < 2000
        check_source(streampca.open(file), values)
        assert file
    check_source(source, values)
    with refused(match="closed"):
        streampca.open(dataset)


@pytest.mark.parametrize("where", ["core", "bytes", "deleted"])
def test_a_dataset_with_no_path_is_read_in_this_process(tmp_path, where):
    if WINDOWS and where == "deleted":
        pytest.skip("Windows deletes no open file")
    options = {"driver": "core", "backing_store": False} if where == "core" else {}
    with h5py.File(io.BytesIO() if where == "bytes" else tmp_path / "a.h5", "w", **options) as file:
        (tmp_path / "a.h5").unlink(missing_ok=True)
        file["X"] = CUBE
        source = streampca.open(file["X"])
        assert not source.matrix.portable
        check_source(source, CUBE)


def test_an_open_zarr_array_travels_as_a_path(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", name="g/X", data=CUBE)
    source = streampca.open(array)
    assert source.matrix.places == (((tmp_path / "a.zarr").as_posix(), "g/X"),)
    check_source(source, CUBE)


def test_blocks_of_a_dask_array_follow_its_chunks():
    source = streampca.open(da.from_array(ROWS, chunks=((7, 20, 3), -1)))
    assert [source.matrix.block_end(0, start, 22) for start in (0, 7, 27)] == [7, 27, 30]


@pytest.mark.parametrize(
    ("data", "symptom"),
    [
        (np.array([["a", "b"]]), "strings"),
        (np.array([["1", 2]], object), "strings"),
        (CUBE + 1j, "complex"),
        (np.zeros(3, "f4,f4"), "records"),
        (np.float64(3), "single value"),
        ([[1, 2], [3]], "rectangular"),
        ([], "empty"),
        ({"X": CUBE}, "dict"),
        (None, "NoneType"),
    ],
)
def test_what_is_not_an_array_of_real_numbers_is_refused_with_the_cause(data, symptom):
    with refused(match=symptom):
        read_all(streampca.open(data))
