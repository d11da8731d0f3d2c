"""Files that are damaged, unfinished, busy or not what they seem."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import zarr

import streampca
from tests.public import refused
from tests.stores.contract import Workspace, check_source, read_all, warnings_of
from tests.stores.test_formats import CUBE, WRITERS

ROWS = CUBE.reshape(90, -1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize(
    "writer", ["hdf5", "hdf5 gzip", "npy", "npz", "matlab", "classic netcdf", "zarr zipped"]
)
def test_a_truncated_file_is_refused_at_opening(path, writer):
    WRITERS[writer](path, CUBE)
    halve(path)
    with refused(match=r"data .*truncated"):
        streampca.open(path)


@pytest.mark.parametrize(
    "writer", ["hdf5", "hdf5 chunks that split the columns", "hdf5 gzip", "npy", "classic netcdf"]
)
def test_a_file_truncated_while_it_is_read_never_gives_zeros(path, writer):
    WRITERS[writer](path, CUBE)
    source = streampca.open(path)
    stamp = source.matrix.stamp()
    with Workspace() as workspace:
        source.matrix.read(slice(0, 5), slice(0, 280), workspace)
        halve(path)
        with refused(match="truncated"):
            source.matrix.read(slice(80, 90), slice(0, 280), workspace)
    assert source.matrix.stamp() != stamp


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"fletcher32": True}])
@pytest.mark.parametrize("rows", [1, 30])
def test_a_damaged_hdf5_chunk_is_an_error(path, options, rows):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("X", data=ROWS, chunks=(rows, 280), **options)
        offset = dataset.id.get_chunk_info(1).byte_offset
    with path.open("r+b") as stream:
        stream.seek(offset + 500)
        stream.write(b"\x07" * 40)
    with refused(match=r"data:/X cannot be read.*damaged"):
        read_all(streampca.open(path))


@pytest.mark.parametrize(
    "writer", ["zarr 3", "zarr 3 raw", "zarr 3 sharded", "zarr 2", "zarr 3 transposed"]
)
def test_a_damaged_zarr_chunk_is_an_error_and_changes_the_stamp(path, writer):
    WRITERS[writer](path, CUBE)
    source = streampca.open(path)
    stamp = source.matrix.stamp()
    halve(path / ("1.0.0" if writer == "zarr 2" else "c/1/0/0"))
    assert source.matrix.stamp() != stamp
    with refused(match=r"data cannot be read.*damaged"):
        read_all(source)


def test_a_zarr_chunk_that_decodes_short_is_an_error(tmp_path, path):
    WRITERS["zarr 3"](path, CUBE)
    zarr.create_array(tmp_path / "short", data=CUBE[:5], chunks=(5, 7, 40))
    shutil.copy(tmp_path / "short/c/0/0/0", path / "c/1/0/0")
    with refused(match=r"Chunk \(1, 0, 0\) of .* cannot be read"):
        read_all(streampca.open(path))


def test_unwritten_values_read_as_fill_if_the_call_is_not_strict(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file.create_dataset("chunked", (90, 280), "f4", chunks=(30, 280), compression="gzip")[
            :30
        ] = 1
        file.create_dataset("contiguous", (90, 280), "f4")
    zarr.create_array(tmp_path / "a.zarr", shape=(90, 280), dtype="f4", chunks=(30, 280))[:30] = 1
    for name, dataset, warning, ones in [
        ("a.h5", "chunked", "60 of the 90 samples", 30),
        ("a.h5", "contiguous", "never written", 0),
        ("a.zarr", None, "60 of the 90 samples", 30),
    ]:
        source = streampca.open(tmp_path / name, dataset=dataset, strict=False)
        assert warning in warnings_of(source)[0]
        check_source(source, np.broadcast_to(np.arange(90)[:, None] < ones, (90, 280)))


@pytest.mark.parametrize(
    ("writer", "holder", "harm", "symptom"),
    [
        ("hdf5 virtual", "b.h5", os.remove, "missing|does not exist"),
        ("hdf5 virtual", "b.h5", halve, "truncated"),
        ("hdf5 external", "b.raw", os.remove, "missing|does not exist"),
        ("hdf5 external", "b.raw", halve, "truncated"),
    ],
)
def test_values_kept_in_other_files_must_be_there(path, writer, holder, harm, symptom):
    WRITERS[writer](path, CUBE)
    source = streampca.open(path)
    harm(path.parent / holder)
    with refused(match=f"{holder}.*({symptom})"):
        streampca.open(path)
    with refused(match=f"{holder}.*({symptom})"):
        read_all(source)


def test_a_link_to_an_absent_file_is_named(path):
    WRITERS["hdf5 link"](path, CUBE)
    (path.parent / "a.h5").unlink()
    for dataset in ("X", None):
        with refused(match=r"link to a.h5"):
            streampca.open(path, dataset=dataset)


@pytest.mark.parametrize("writer", ["hdf5", "zarr 3", "npy"])
def test_a_file_that_is_removed_or_replaced_after_opening_is_an_error(path, writer):
    WRITERS[writer](path, CUBE)
    source = streampca.open(path)
    path.rename(path.parent / "moved")
    with refused(match="does not exist"):
        read_all(source)
    WRITERS[writer](path, np.tile(CUBE, 2))
    with refused(match="has changed"):
        read_all(source)


def test_nothing_is_held_open_and_a_rewritten_dataset_is_found_again(path, monkeypatch):
    WRITERS["hdf5"](path, CUBE)
    monkeypatch.chdir(path.parent)
    source = streampca.open("data")
    monkeypatch.chdir("/")
    read_all(source)
    with h5py.File(path, "r+") as file:
        file.move("X", "old")
        file["X"] = -CUBE
    check_source(source, -CUBE)


@contextmanager
def held_for_writing(path):
    program = "import h5py, sys; f = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, path], **pipes) as writer:
        writer.stdout.readline()
        try:
            yield
        finally:
            writer.communicate(b"\n")


def test_a_file_held_by_a_writer_is_refused_unless_the_caller_handed_it_over(path):
    WRITERS["hdf5 lzf"](path, CUBE)
    with h5py.File(path) as file:
        handed = streampca.open(file["X"])
    with held_for_writing(path):
        with refused(match="held open for writing by another process"):
            streampca.open(path)
        check_source(handed, CUBE)


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_a_file_system_without_locks_is_read(path, monkeypatch, number):
    WRITERS["hdf5"](path, CUBE)
    original = h5py.File.__init__

    def without_locks(self, name, *args, **options):
        if isinstance(name, str) and options.get("locking") is not False:
            raise OSError(number, "unable to lock file")
        original(self, name, *args, **options)

    monkeypatch.setattr(h5py.File, "__init__", without_locks)
    np.testing.assert_array_equal(read_all(streampca.open(path)), ROWS)


def test_an_unknown_filter_is_named(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", (4, 3), "f4", compression=399, allow_unknown_filter=True)
    with refused(match="filter 399"):
        streampca.open(path)


def test_a_chunk_larger_than_a_block_is_counted_only_if_it_must_be_decoded_whole(path):
    with h5py.File(path, "w") as file:
        for compression in ("gzip", None):
            file.create_dataset(
                str(compression), (2**18, 1024), "u1", chunks=(2**18, 1024), compression=compression
            )
    assert streampca.open(path, dataset="gzip", strict=False).matrix.footprint(0, 100) > 2**28
    assert streampca.open(path, dataset="None", strict=False).matrix.footprint(0, 100) < 2**24


@pytest.mark.parametrize(
    ("content", "symptom"),
    [
        (b"", "is empty"),
        (bytes(range(256)), "no known format.*HDF5"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x80\x04\x95", "pickle"),
        (b"GRIB" + bytes(40), "GRIB. Convert"),
    ],
)
def test_an_unknown_file_is_described(tmp_path, content, symptom):
    (tmp_path / "a.h5").write_bytes(content)
    with refused(match=symptom):
        streampca.open(tmp_path / "a.h5")


def test_a_wrong_path_is_an_error_that_creates_nothing(tmp_path):
    for name, symptom in [
        ("typo.zarr", "does not exist"),
        ("*.h5", "No file matches"),
        ("", "folder"),
    ]:
        with refused(match=symptom):
            streampca.open(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_pickles_are_never_loaded(tmp_path):
    import numcodecs

    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    with refused(match="other objects"):
        streampca.open(tmp_path / "a.npy")
    zarr.create_array(
        tmp_path / "a.zarr", shape=(4, 2), dtype="f4", zarr_format=2, filters=[numcodecs.Pickle()]
    )
    with refused(match="pickles"):
        streampca.open(tmp_path / "a.zarr")


@pytest.mark.parametrize("option", ["delimiter", "decimal", "header", "encoding"])
def test_options_for_text_are_refused_elsewhere(path, option):
    WRITERS["npy"](path, CUBE)
    for data in (path, CUBE):
        with refused(match=f"`{option}=` does not apply"):
            streampca.open(data, **{option: ","})
