"""Each kind of index of chunks that HDF5 writes is read without the library."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
from h5py import h5d, h5f, h5p

import streampca
from streampca._errors import InputError
from streampca._stores.hdf5 import chunked
from streampca._stores.hdf5.chunked import ChunkReader
from streampca._stores.hdf5.index.metadata import Metadata
from streampca._stores.hdf5.library import LibraryReader
from tests.public import refused
from tests.stores.contract import Workspace, read_all
from tests.systems import WINDOWS

# Windows finds a function only in the library that holds it, and not through those that use it.
LIBRARY = ctypes.CDLL(str(Path(h5p.__file__).with_name("hdf5.dll")) if WINDOWS else h5p.__file__)
# The file's format, the dataset's largest shape, and the signature of the index that they lead to.
INDEXES = {
    "old tree": ("earliest", (None, None), b"TREE\1"),
    "fixed array": ("latest", (10**5, 9), b"FAHD"),
    "extensible array": ("latest", (None, 9), b"EAHD"),
    "extensible array of columns": ("latest", (10**5, None), b"EAHD"),
    "new tree": ("latest", (None, None), b"BTHD"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.h5"


@pytest.fixture
def without_library(monkeypatch):
    monkeypatch.delattr(LibraryReader, "fill")


def counted(rows, columns=7):
    return np.arange(1, 1 + rows * columns, dtype="i4").reshape(rows, columns)


def create(path, libver, *, sizes=(8, 8), user_block=0, children=None):
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_sizes(*sizes)
    creation.set_userblock(user_block)
    if children:
        assert LIBRARY.H5Pset_istore_k(ctypes.c_int64(creation.id), children // 2) >= 0
    access.set_libver_bounds(getattr(h5f, f"LIBVER_{libver.upper()}"), h5f.LIBVER_LATEST)
    return h5py.File(h5f.create(bytes(path), fcpl=creation, fapl=access))


def check_boxes(source, expected):
    """Whole samples, and a box that starts and ends within chunks, are read rightly."""
    np.testing.assert_array_equal(read_all(source), expected)
    box = slice(len(expected) // 3, len(expected) - 1), slice(3, 5)
    with Workspace() as workspace:
        np.testing.assert_array_equal(source.matrix.read(*box, workspace), expected[box])


@pytest.mark.parametrize("kind", INDEXES)
@pytest.mark.parametrize(
    ("options", "checksum"), [({}, False), ({"sizes": (4, 8), "user_block": 512}, True)]
)
def test_a_long_index_with_holes_is_read(path, without_library, kind, options, checksum):
    """The trees have three levels, and the arrays have pages, some of which are never written."""
    libver, largest, signature = INDEXES[kind]
    values, expected = counted(92_000), np.full((92_000, 7), -1, "i4")
    with create(path, libver, **options) as file:
        dataset = file.create_dataset(
            "X", values.shape, "i4", chunks=(2, 3), maxshape=largest, fillvalue=-1,
            fletcher32=checksum,
        )  # fmt: skip
        for box in np.s_[91_000:91_500, 3:], np.s_[:2800], np.s_[50_001, 6]:
            dataset[box] = expected[box] = values[box]
    assert signature in path.read_bytes()
    check_boxes(streampca.open(path, strict=False), expected)


@pytest.mark.parametrize("chunks", [(1, 7), (4, 3), (25, 2)])
@pytest.mark.parametrize("columns", [slice(0, 7), slice(4, 7)])
def test_blocks_that_follow_each_other_share_a_lookup(path, monkeypatch, chunks, columns):
    with create(path, "earliest") as file:
        file.create_dataset("X", data=counted(203), chunks=chunks, compression=1)
    matrix, find, boxes = streampca.open(path).matrix, ChunkReader.find, []
    monkeypatch.setattr(chunked, "LOOKUP", 64)
    monkeypatch.setattr(ChunkReader, "find", lambda it, box: boxes.append(box) or find(it, box))
    with Workspace() as workspace:
        for start in [*range(0, 203, 7), 190, 3]:
            block = matrix.read(rows := slice(start, start + 7), columns, workspace)
            np.testing.assert_array_equal(block, counted(203)[rows, columns])
    assert len(boxes) <= 7


@pytest.mark.parametrize("children", [4, 200])
def test_a_tree_may_have_nodes_of_any_size_and_may_have_shrunk(path, without_library, children):
    with create(path, "earliest", children=children) as file:
        file.create_dataset("X", data=counted(400, 12), chunks=(1, 2), maxshape=(None, None))
        file["X"].resize((300, 7))
    check_boxes(streampca.open(path), counted(400, 12)[:300, :7])


@pytest.mark.parametrize(
    ("chunks", "options"),
    [((30, 7), {}), ((30, 7), {"compression": 1}), ((4, 3), {"maxshape": (40, 11)})],
)
def test_chunks_without_an_index_are_read(path, without_library, chunks, options):
    at_once = h5p.create(h5p.DATASET_CREATE)
    at_once.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    with create(path, "latest") as file:
        file.create_dataset("X", data=counted(30), chunks=chunks, dcpl=at_once, **options)
    assert b"FAHD" not in path.read_bytes()
    check_boxes(streampca.open(path), counted(30))


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("tracked", [False, True])
def test_the_layout_is_found_in_a_header_of_several_blocks(path, without_library, libver, tracked):
    with create(path, libver) as file:
        options = {"track_order": tracked, "track_times": tracked}
        dataset = file.create_dataset("X", data=counted(30), chunks=(4, 7), **options)
        for at in range(7):
            dataset.attrs[f"a{at}"] = np.arange(9 * at)
            file[f"b{at}"] = at  # the header cannot grow in place
    check_boxes(streampca.open(path, dataset="X"), counted(30))


def test_a_file_that_keeps_its_index_in_a_saved_cache_is_read(path):
    access = h5p.create(h5p.FILE_ACCESS)
    access.set_libver_bounds(h5f.LIBVER_LATEST, h5f.LIBVER_LATEST)
    saves_cache = (ctypes.c_int * 3)(1, 1, -1)  # the version, the switch, and no limit of age
    assert LIBRARY.H5Pset_mdc_image_config(ctypes.c_int64(access.id), saves_cache) >= 0
    with h5py.File(h5f.create(bytes(path), fapl=access)) as file:
        file.create_dataset("X", data=counted(30), chunks=(4, 7))
    assert b"MDCI" in path.read_bytes()
    check_boxes(streampca.open(path), counted(30))


@pytest.mark.parametrize("kind", INDEXES)
def test_a_damaged_index_is_an_error_or_does_no_harm(path, kind):
    """The chunks have checksums, since an old tree has none and may misplace a chunk."""
    libver, largest, _ = INDEXES[kind]
    values, rng, errors = counted(50), np.random.default_rng(0), []
    with create(path, libver) as file:
        file.create_dataset("X", data=values, chunks=(1, 3), maxshape=largest, fletcher32=True)
    source, content = streampca.open(path), path.read_bytes()
    starts = [it.start() for it in re.finditer(b"TREE\1|[FE]A[HIDS][DB]|BT(HD|IN|LF)", content)]
    with path.open("r+b", 0) as stream, Workspace() as workspace:
        for at in (rng.choice(starts, 60) + rng.integers(0, 100, 60)).tolist():
            stream.seek(at)
            stream.write(bytes([content[at] ^ 1 << rng.integers(8)]))
            try:
                block = source.matrix.read(slice(0, 50), slice(0, 7), workspace)
            except InputError as error:
                errors.append(str(error))
            else:
                np.testing.assert_array_equal(block, values)
            stream.seek(at)
            stream.write(content[at : at + 1])
    assert any("the index of its chunks" in error for error in errors)


def test_a_tree_that_leads_to_itself_is_an_error(path):
    with create(path, "earliest", children=4) as file:
        file.create_dataset("X", data=counted(50), chunks=(1, 7))
    source, content = streampca.open(path), bytearray(path.read_bytes())
    root = content.index(b"TREE\1")
    content[root + 56 : root + 64] = root.to_bytes(8, "little")  # the address of its first child
    path.write_bytes(content)
    with refused(match="the index of its chunks has a node of the wrong kind"):
        read_all(source)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_rows_may_be_appended_between_finding_a_chunk_and_reading_it(path, monkeypatch, libver):
    values, fill = np.random.default_rng(0).integers(0, 2**30, (400, 7)), ChunkReader.fill

    def append_and_fill(*arguments):
        with suppress(StopIteration):
            dataset.resize(stop := next(lengths), 0)
            dataset[15:] = values[15:stop]  # the last chunk grows, and so moves
            file.flush()
            file[f"filler {stop}"] = np.zeros(40)  # which takes the chunk's old place
            file.flush()
        fill(*arguments)

    with create(path, libver) as file:
        dataset = file.create_dataset(
            "X", data=values[:15], chunks=(10, 7), maxshape=(None, 7), compression=1
        )
        file.flush()
        file["in the way"] = np.zeros(4000)
        source, lengths = streampca.open(dataset), iter([18, 400])
        monkeypatch.setattr(ChunkReader, "fill", append_and_fill)
        check_boxes(source, values[:15])


@pytest.mark.parametrize("kind", ["fixed array", "extensible array", "new tree"])
def test_a_lookup_of_some_columns_reads_each_block_of_the_index_once(path, monkeypatch, kind):
    libver, largest, _ = INDEXES[kind]
    with create(path, libver) as file:
        file.create_dataset("X", data=counted(600), chunks=(1, 1), maxshape=largest)
    matrix, read, addresses = streampca.open(path).matrix, Metadata.read, []

    def noted(metadata, address, size):
        addresses.append(address)
        return read(metadata, address, size)

    with Workspace() as workspace:
        matrix.read(slice(0, 1), slice(0, 1), workspace)
        monkeypatch.setattr(Metadata, "read", noted)
        block = matrix.read(slice(0, 600), slice(3, 4), workspace)
    np.testing.assert_array_equal(block, counted(600)[:, 3:4])
    assert len(addresses) == len(set(addresses)) > 3
